"""On a worker: train a batch's runs in a scratch folder, and send what they write to the driver."""

import socket
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numba
import torch

from ermas.cluster.payload import PackedRun, Payload, unpacked, worker_config
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.directory import RunDirectory
from ermas.runs.files import plain
from ermas.runs.metrics import METRICS_FILE, Row
from ermas.training.jobs import Job
from ermas.training.loop import train_batch
from ermas.training.processes import environments_shared_out

SECONDS_BETWEEN_MESSAGES = 0.5


class Entry(NamedTuple):
    """One write to a run directory."""

    run: Path
    kind: Literal["row", "file", "checkpoint", "summary"]
    content: Any


class Outbox:
    """Sends entries to the driver in order, so a checkpoint never overtakes its rows and files."""

    def __init__(self, mailbox: Any, number: int):
        self._mailbox, self._number = mailbox, number
        self._entries: list[Entry] = []
        self.send()

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        if entry.kind != "row" or time.monotonic() - self._sent_at >= SECONDS_BETWEEN_MESSAGES:
            self.send()

    def send(self) -> None:
        # Not the queue's own `put`: a task that waits in `ray.get` lends its CPUs to others.
        self._mailbox.actor.put.remote((self._number, self._entries)).future().result()
        self._entries, self._sent_at = [], time.monotonic()


class RelayedDirectory(RunDirectory):
    """Stands in for the run directory. It keeps only the rows, which the summary needs."""

    def __init__(self, folder: Path, run: PackedRun, outbox: Outbox):
        super().__init__(folder / run.name)
        self.origin, self._outbox = run.path, outbox
        self.path.mkdir(parents=True)
        (self.path / METRICS_FILE).write_bytes(run.rows)

    def log(self, row: Row) -> None:
        super().log(row)
        self._outbox.add(Entry(self.origin, "row", plain(row)))

    def save(self, checkpoint: Checkpoint, keep: bool = False) -> Path:
        self._hand_over_files()
        self._outbox.add(Entry(self.origin, "checkpoint", (checkpoint, keep)))
        return self.path

    def write_summary(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        self._hand_over_files()
        complete = {**summary, "perf/host": socket.gethostname()}
        self._outbox.add(Entry(self.origin, "summary", complete))
        return complete

    def _hand_over_files(self) -> None:
        for path in sorted(self.path.rglob("*")):
            if path.is_file() and path != self.path / METRICS_FILE:
                name = path.relative_to(self.path).as_posix()
                self._outbox.add(Entry(self.origin, "file", (name, path.read_bytes())))
                path.unlink()


def train_payload(payload: Payload, mailbox: Any) -> dict[Path, str]:
    """Train the batch, and return the error of each run that diverged."""
    outbox, errors = Outbox(mailbox, payload.number), dict[Path, str]()
    numba.set_num_threads(min(payload.needs.threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(payload.needs.threads)
    with (
        tempfile.TemporaryDirectory(prefix="ermas-batch-") as scratch,
        unpacked(payload.inputs, Path(scratch, "inputs")) as copies,
    ):
        for number, group in enumerate(payload.groups):
            jobs, directories = [], []
            for index, run in enumerate(group):
                config, folder = worker_config(run, copies), Path(scratch, f"{number}-{index}")
                starts = {run.path: run.start}
                jobs.append(Job(config, run.path, starts=starts, checkpoint=run.checkpoint))
                directories.append(RelayedDirectory(folder, run, outbox))
            with environments_shared_out(jobs[0], payload.needs.cpus):
                outcomes = train_batch(jobs, payload.options, directories)
            errors |= {outcome.path: outcome.error for outcome in outcomes if outcome.error}
    outbox.send()
    return errors
