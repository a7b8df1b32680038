"""File systems without locks. `flock` is made to answer as it does on them."""

import errno
import fcntl
import os

import pytest
from support.run_samples import start_child, train

from ermas.runs import files
from ermas.runs.files import LEASE_FILE, locked_directory, writing
from ermas_envs.errors import InputError

SECONDS = 1.5
HOLD_ON_ANOTHER_MACHINE = f"""
import errno, fcntl, socket
def flock(*_): raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from ermas.runs import files
files.LEASE_SECONDS = {SECONDS}
with files.locked_directory(path): print(flush=True); input()
"""


def refuse_locks(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(files, "LEASE_SECONDS", SECONDS)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_run_trains_without_locks_despite_the_marker_of_an_earlier_version(
    tmp_path, monkeypatch, code
):
    refuse_locks(monkeypatch, code)
    (tmp_path / ".lock").write_text("4242\nanother-node\n")
    for iterations in (1, 2):
        assert len(list(train(tmp_path, iterations).rows())) == iterations
    assert not (tmp_path / LEASE_FILE).exists()


@pytest.mark.slow
def test_a_job_on_another_machine_keeps_others_out_until_it_is_killed(
    tmp_path, monkeypatch, caplog
):
    refuse_locks(monkeypatch, errno.ENOSYS)
    with start_child(HOLD_ON_ANOTHER_MACHINE, tmp_path) as child:
        assert child.stdout.readline() == "\n"
        with pytest.raises(InputError, match="another process"):
            train(tmp_path, 1)
        child.kill()
    assert "another-node" in (tmp_path / LEASE_FILE).read_text()
    assert len(list(train(tmp_path, 1).rows())) == 1
    assert "may be in use" in caplog.text


def test_the_lease_on_a_sweep_covers_its_points(tmp_path, monkeypatch):
    refuse_locks(monkeypatch, errno.ENOLCK)
    with locked_directory(tmp_path), locked_directory(tmp_path / "points/a"):
        assert list(tmp_path.rglob(LEASE_FILE)) == [tmp_path / LEASE_FILE]


@pytest.mark.parametrize(("code", "is_full"), [(errno.ENOSPC, True), (errno.EROFS, False)])
def test_only_a_full_disk_is_blamed_on_space(tmp_path, code, is_full):
    with pytest.raises(InputError) as refusal, writing(tmp_path):
        raise OSError(code, os.strerror(code))
    assert ("Free some space" in str(refusal.value)) == is_full
