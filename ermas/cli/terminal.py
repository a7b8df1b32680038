"""Messages, tables and exit statuses."""

import functools
import io
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer

from ermas_envs.errors import InputError

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130

logger = logging.getLogger("ermas")


class _Messages(logging.Handler):
    """Looks `sys.stderr` up each time, so that messages appear above a live progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        if record.levelno == logging.WARNING:
            if text in self._warned:
                return
            self._warned.add(text)
            text = f"warning: {text}"
        print(text, file=sys.stderr, flush=True)


@contextmanager
def messages_on_stderr() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has an ε.
    handler, level = _Messages(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def exit_status(command: Callable[..., None]) -> Callable[..., None]:
    """Turn the failures that users can cause or expect into one message and a status."""

    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            command(**arguments)
        except InputError as error:
            logger.error("%s", error)
            raise typer.Exit(BAD_INPUT) from None
        except RuntimeError as error:
            from ermas import RunFailedError  # It loads torch, which some commands do without.

            if not isinstance(error, RunFailedError):
                raise
            logger.error("%s", error)
            raise typer.Exit(FAILED) from None
        except MemoryError as error:
            logger.error("Out of memory. %s", error)
            raise typer.Exit(FAILED) from None
        except KeyboardInterrupt:
            logger.error("Interrupted. The same command continues from the last checkpoint.")
            raise typer.Exit(INTERRUPTED) from None

    return guarded


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> None:
    """Plain text that is never wrapped or cut. The first `labels` columns align left."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = [
            cell.ljust(width) if index < labels else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print("  ".join(cells).rstrip())
