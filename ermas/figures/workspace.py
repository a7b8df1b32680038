"""A figure's directory, which remembers what it holds and how long that has taken."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ermas.evaluation.batches import Batches
from ermas.evaluation.results import RESULTS_FILE
from ermas.runs.files import write_json
from ermas.runs.sources import RESOLVED_FILE
from ermas.training.jobs import Options
from ermas_envs.errors import InputError

RECORD_FILE = ".figure.json"
QUICK_WARNING = "Quick budget: this only shows that the pipeline works. Do not quote it."


class Workspace:
    """Creating one writes nothing."""

    def __init__(self, folder: Path, figure: str, budget: str, options: Options, command: str = ""):
        self.folder, self.figure, self.budget = folder, figure, budget
        self.options, self.command = options, command
        self.batches = Batches(options, self.save)
        record = self._record()
        if record and (record.get("figure"), record.get("budget")) != (figure, budget):
            raise InputError(
                f"{folder}: holds {record.get('figure')} at the {record.get('budget')} budget. "
                "Choose another directory, so that its results are kept."
            )
        if not record and any((folder / name).exists() for name in (RESULTS_FILE, RESOLVED_FILE)):
            raise InputError(f"{folder}: holds other results. Choose a new directory.")
        self._earlier: float = record.get("seconds", 0.0)
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        """Over all resumes. A kill loses only the time of the batch that it interrupts."""
        self._started = self._started or time.monotonic()
        return self._earlier + time.monotonic() - self._started

    def save(self) -> None:
        record = {"figure": self.figure, "budget": self.budget, "seconds": self.seconds}
        write_json(self.folder / RECORD_FILE, record)

    def titled(self, *lines: str) -> str:
        return "\n".join([*lines, *([QUICK_WARNING] if self.budget == "quick" else [])])

    def _record(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.folder / RECORD_FILE).read_bytes()))
        return {}
