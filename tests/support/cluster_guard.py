"""Runs first in every worker of the test cluster, as `sitecustomize`.

It keeps the worker out of the driver's folder, and kills it where a test has set a trap.
"""

import os
import signal
import sys
from pathlib import Path

DRIVER = os.environ.get("GUARD_DRIVER", "")
NOTES = Path(os.environ.get("GUARD_NOTES", ""))
_EVENTS = ("open", "os.", "shutil.", "glob.", "pathlib.", "tempfile.")


def _note(name, text):
    with (NOTES / name).open("a") as file:
        print(text, file=file)


def _refuse_the_drivers(path):
    if isinstance(path, str | bytes | os.PathLike) and os.fsdecode(path).startswith(DRIVER):
        _note("trespasses", os.fsdecode(path))
        raise PermissionError(f"{path} is on another machine")


def _count_row(path):
    """The trap `kill-RUN-N` kills the worker once, as it is about to log row N of RUN."""
    run, row = path.parent.name, path.read_bytes().count(b"\n") + 1
    _note("rows", f"{run} {row} {sys.modules['ray'].get_runtime_context().get_node_id()}")
    if (trap := NOTES / f"kill-{run}-{row}").exists():
        trap.unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def _watch(event, arguments):
    if event.startswith(_EVENTS):
        for argument in arguments:
            _refuse_the_drivers(argument)
        if event == "open" and str(arguments[0]).endswith("metrics.jsonl") and arguments[1] == "a":
            _count_row(Path(arguments[0]))


def _guarded_stat(path, *arguments, stat=os.stat, **keywords):
    _refuse_the_drivers(path)
    return stat(path, *arguments, **keywords)


if DRIVER and any("default_worker" in word for word in sys.orig_argv):
    sys.addaudithook(_watch)
    os.stat = _guarded_stat
