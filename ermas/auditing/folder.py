"""Carrying an audit out, and its folder: `audit.json`, `audit.png` and the witnesses."""

import io
import json
import logging
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.auditing.findings import AuditResult, Findings
from ermas.auditing.plot import plot_curve
from ermas.runs.cache import read_cached
from ermas.runs.directory import package_versions
from ermas.runs.files import locked_directory, write_atomically, write_json, writing
from ermas.runs.results import commands_in, keeping_earlier_results
from ermas_envs.errors import InputError

FORMAT_VERSION = 2
RECORD_FILE, PLOT_FILE = "audit.json", "audit.png"
SILENT_SECONDS, SECONDS_BETWEEN_LINES = 3.0, 10.0

logger = logging.getLogger("ermas")


def choose_folder(out: Path | None, home: Path | None) -> Path | None:
    """`out` if given, else `home` if it can be written. None means that nothing is kept."""
    if out is not None:
        if "design" in commands_in(out):
            raise InputError(f"{out}: holds a design and its witnesses. Choose another --out.")
        if (out / PLOT_FILE).exists() and not (out / RECORD_FILE).exists():
            raise InputError(f"{out}: holds an {PLOT_FILE} of other results. Choose another --out.")
        return out
    if home is None:
        return None
    try:
        with tempfile.TemporaryFile(dir=next(p for p in (home, *home.parents) if p.exists())):
            return home
    except OSError as error:
        logger.warning("%s: %s. Nothing is saved: pass --out DIR for that.", home, error.strerror)
        return None


def run_audit(
    work: Callable[[Path], Findings],
    audited: dict[str, Any],
    notes: Sequence[str],
    folder: Path | None,
    identity: str | None = None,
    plots: bool = True,
) -> AuditResult:
    """Do the work and save it, unless `folder` holds a complete result of the same `identity`."""
    with _working_in(folder) as place:
        record, findings = _stored_record(place, identity), None
        if record is None:
            findings = work(place)
            record = _record(findings, identity)
        background = record.get("background", [])
        record |= {"audited": audited, "notes": [*notes, *record["method_notes"], *background]}
        if folder is not None:
            _save(folder, record, findings.files if findings else {}, plots)
    curve, objective, teams = record["curve"], record["objective"], record.get("teams", [])
    return AuditResult(curve, objective, audited, record["notes"], folder, [], teams, background)


@contextmanager
def doing(task: str, is_shown: bool) -> Iterator[None]:
    """Says what is being done, if it takes more than a few seconds, and for as long as it does."""
    done, started = threading.Event(), time.monotonic()

    def report(wait: float = SILENT_SECONDS) -> None:
        while is_shown and not done.wait(wait):
            logger.info("%s: %.0f s so far", task, time.monotonic() - started)
            wait = SECONDS_BETWEEN_LINES

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def save_arrays(arrays: NDArray[Any] | Mapping[str, Any], path: Path) -> None:
    """One as a .npy file, or several by name as a .npz file."""
    content = io.BytesIO()
    if isinstance(arrays, Mapping):
        np.savez_compressed(content, **arrays)
    else:
        np.save(content, arrays)
    write_atomically(path, content.getvalue())


@contextmanager
def _working_in(folder: Path | None) -> Iterator[Path]:
    """`folder`, locked, or else a temporary one."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="ermas-audit-") as temporary:
            yield Path(temporary)
    else:
        with locked_directory(folder):
            yield folder


def _stored_record(folder: Path, identity: str | None) -> dict[str, Any] | None:
    record = read_cached(folder / RECORD_FILE)
    if identity is None or not isinstance(record, dict) or record.get("identity") != identity:
        return None
    return record if all((folder / name).is_file() for name in record["files"]) else None


def _record(findings: Findings, identity: str | None) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "identity": identity,
        "method": findings.method,
        "objective": findings.objective,
        "curve": findings.curve,
        "method_notes": findings.notes,
        "background": findings.background,
        **findings.details,
        "files": list(findings.files),
        "versions": package_versions(),
    }


def _save(
    folder: Path, record: dict[str, Any], files: Mapping[str, Callable[[Path], None]], plots: bool
) -> None:
    """The audit that this one replaces moves to `earlier/`, with its witnesses."""
    old_files = {*_earlier_files(folder), PLOT_FILE, PLOT_FILE.replace(".png", ".pdf")}
    with keeping_earlier_results(folder, [RECORD_FILE], old_files):
        for name, write in files.items():
            write(folder / name)
        write_json(folder / RECORD_FILE, record)
        with writing(folder):
            for path in folder.iterdir():
                if path.name in old_files and path.name not in record["files"]:
                    path.unlink()
        if plots:
            target = Path(record["audited"]["target"])
            name = target.name or target.resolve().name
            plot_curve(record["curve"], record["objective"], name, folder / PLOT_FILE)


def read_audit(folder: Path) -> dict[str, Any]:
    return read_record(folder / RECORD_FILE, "audit", FORMAT_VERSION)


def read_record(path: Path, command: str, version: int) -> dict[str, Any]:
    """What `command` saved, in a format up to `version`."""
    try:
        record = dict(json.loads(path.read_bytes()))
        is_newer = record["format_version"] > version
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path}: is not the record of ermas {command}. Run that command again."
        ) from error
    if is_newer:
        raise InputError(f"{path}: has a newer format. Use the ermas that wrote it.")
    return record


def _earlier_files(folder: Path) -> list[str]:
    try:
        return list(read_audit(folder).get("files", []))
    except InputError:
        return []
