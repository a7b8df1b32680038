"""A run's metrics as TensorBoard scalars, written without importing TensorFlow or torch."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ermas.runs.files import strict_json
from ermas.runs.metrics import Row, axis_of, numbers


class TensorBoardMirror:
    def __init__(self, run: Path) -> None:
        folder = run / "tensorboard"
        self.is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        path = folder / f"events.out.tfevents.{seconds}.{nanoseconds:09d}"
        self._writer = RecordWriter(path.open("wb"))
        self._step: int | None = None
        self._write(Event(file_version="brain.Event:2"))

    def log(self, row: Row) -> None:
        values = numbers(row)
        step = int(values.pop(axis_of(row)))
        if self._step is None:
            # Tells readers to drop what a killed run wrote from this step on.
            self._write(Event(step=step, session_log=SessionLog(status=SessionLog.START)))
        self._step = step
        scalars = [Summary.Value(tag=key, simple_value=value) for key, value in values.items()]
        self._write(Event(step=step, summary=Summary(value=scalars)))

    def summarise(self, summary: Row) -> None:
        """Show the summary on the Text tab."""
        text = Summary.Value(tag="summary")
        text.metadata.plugin_data.plugin_name = "text"
        text.tensor.dtype = "DT_STRING"
        text.tensor.string_val.append(f"```\n{strict_json(summary, indent=2)}\n```".encode())
        self._write(Event(step=self._step or 0, summary=Summary(value=[text])))

    def close(self, failed: bool) -> None:
        self._writer.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        self._writer.write(event.SerializeToString())
        self._writer.flush()
