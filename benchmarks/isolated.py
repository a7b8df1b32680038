"""Run one measurement in a process of its own, so that its peak memory and start-up are its own."""

import json
import logging
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil


def _resident_bytes(process: psutil.Process, family: bool) -> int:
    total = 0
    with suppress(psutil.Error):
        for member in [process, *(process.children(recursive=True) if family else [])]:
            total += member.memory_info().rss
    return total


class MeasurementError(RuntimeError):
    """A measurement's process failed, or ran out of time."""


def isolated(
    function: str,
    *arguments: Any,
    family: bool = False,
    deadline: float = math.inf,
    checkout: Path | None = None,
) -> dict[str, Any]:
    """Call `module:function`, and end it at `deadline`, a value of `time.monotonic`.

    `family` counts the memory of the processes that it starts too. With a `checkout`, the
    function measures the ermas that lies there.
    """
    with tempfile.TemporaryDirectory() as folder:
        output, started, peak = Path(folder) / "result.json", time.time(), 0
        command = [
            sys.executable,
            "-m",
            "benchmarks.isolated",
            function,
            json.dumps(arguments),
            str(output),
            *([str(checkout)] if checkout else []),
        ]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    process.kill()
                    raise MeasurementError("ran out of time")
                peak = max(peak, _resident_bytes(process, family))
                time.sleep(0.5 if family else 0.1)
        if process.returncode:
            raise MeasurementError(f"{function} failed with status {process.returncode}")
        result = json.loads(output.read_text())
    result = result if isinstance(result, dict) else {"steps_per_s": result}
    return result | {"peak_gb": peak / 1e9, "started_at": started}


if __name__ == "__main__":
    for other in sys.argv[4:]:  # This package is imported already, so it stays this one.
        sys.path[:0] = [str(Path(other, folder)) for folder in ("", "envs", "patches")]
    logging.getLogger("ermas").setLevel(logging.ERROR)  # Its advice would break up the tables.
    module, name = sys.argv[1].split(":")
    value = getattr(import_module(module), name)(*json.loads(sys.argv[2]))
    Path(sys.argv[3]).write_text(json.dumps(value))
