import subprocess
import sys

import pytest

CALLEE = "from ermas.exact.compiled import compiled\n@compiled\ndef inner(): return {}\n"
CALLER = """
from callee import compiled, inner
@compiled
def outer(): return inner()
print(outer(), len(outer.stats.cache_hits))
"""


@pytest.mark.slow
def test_the_cache_serves_until_a_callee_in_another_file_changes(tmp_path):
    def result_and_cache_hits():
        command = [sys.executable, "-c", "import caller"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    assert result_and_cache_hits() == ["1", "0"]
    assert result_and_cache_hits() == ["1", "1"]
    (tmp_path / "callee.py").write_text(CALLEE.format(22))
    assert result_and_cache_hits() == ["22", "0"]
