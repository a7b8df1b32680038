"""What kernels need from the process around them: a disk cache, and threads."""

import importlib
import logging
import os
import subprocess
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba.core.caching import CacheImpl

from ermas_envs import kernel_cache
from ermas_envs.device import CPU
from ermas_envs.kernel_cache import cache_on_disk, code_name
from ermas_envs.kernels import Kernel, rule

MODULES = {
    "kernel_body": "import kernel_sizes\nfrom kernel_helper import helper\n"
    "def body(x): return helper(x) + kernel_sizes.WIDTH\n",
    "kernel_helper": "from kernel_steps import STEP\ndef helper(x): return x + STEP\n",
    "kernel_sizes": "WIDTH = 3\nHEIGHT = 4\n",
    "kernel_steps": "STEP = 1\n",
    "kernel_neighbour": "def other(x): return x\n",
}


@pytest.mark.parametrize(
    ("module", "old", "new", "is_reached"),
    [
        ("kernel_helper", "x + STEP", "x - STEP", True),
        ("kernel_steps", "1", "2", True),
        ("kernel_sizes", "3", "5", True),
        ("kernel_sizes", "4", "5", False),
        ("kernel_neighbour", "return x", "return -x", False),
    ],
)
def test_only_an_edit_to_what_it_reaches_renames_a_kernel(
    tmp_path, monkeypatch, module, old, new, is_reached
):
    def name(folder, sources):
        folder.mkdir()
        for each, source in sources.items():
            (folder / f"{each}.py").write_text(source)
            sys.modules.pop(each, None)
        monkeypatch.syspath_prepend(folder)
        kernel_cache._source.cache_clear()
        return code_name(importlib.import_module("kernel_body").body)

    edited = MODULES | {module: MODULES[module].replace(old, new)}
    assert (name(tmp_path / "a", MODULES) != name(tmp_path / "b", edited)) == is_reached


def test_cached_code_is_not_used_for_a_named_tuple_whose_fields_have_moved(tmp_path, monkeypatch):
    def width(size):
        return size.width

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    for fields, hits in [("width height", 0), ("height width", 0), ("width height", 1)]:
        compiled = cache_on_disk(numba.njit(width))
        assert compiled(namedtuple("Size", fields)(width=3, height=4)) == 3
        assert len(compiled.stats.cache_hits) == hits


@rule
def _double(index, values):
    values[index] *= 2


def test_kernels_run_where_no_folder_can_keep_them(monkeypatch, caplog):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError, match="no locator available"):
        numba.njit(_double, cache=True)
    kernel_cache._warn_of_compiling.cache_clear()
    with caplog.at_level(logging.WARNING, "ermas"):
        Kernel(_double)(CPU, 3, values := np.arange(3))
    assert values.tolist() == [0, 2, 4]
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


IN_A_NEW_PROCESS = """
from numba.core.caching import CacheImpl

locators, CacheImpl._locator_classes = CacheImpl._locator_classes, []
from ermas_envs.threads import thread_count
CacheImpl._locator_classes = locators
threads = thread_count()
import torch
print(threads, torch.get_num_threads())
"""


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import torch"])
def test_importing_needs_no_cache_and_kernels_leave_torch_its_number_of_threads(first):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    environment.pop("MKL_NUM_THREADS", None)
    command = [sys.executable, "-c", first + IN_A_NEW_PROCESS]
    assert subprocess.check_output(command, env=environment).split() == [b"2", b"1"]
