"""The folder of an audit: `audit.json`, `audit.png` and the witnesses."""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ermas.auditing.findings import Findings
from ermas.auditing.plot import plot_curve
from ermas.runs.directory import package_versions
from ermas.runs.files import locked_directory, write_json, writing
from ermas_envs.errors import InputError

FORMAT_VERSION = 1
RECORD_FILE, PLOT_FILE = "audit.json", "audit.png"

logger = logging.getLogger("ermas")


def choose_folder(out: Path | None, home: Path | None) -> Path | None:
    """`out` if given, else `home` if it can be written. None means that nothing is kept."""
    if out is not None:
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


@contextmanager
def working_in(folder: Path | None) -> Iterator[Path]:
    """`folder`, locked, or else a temporary one."""
    if folder is None:
        with tempfile.TemporaryDirectory(prefix="ermas-audit-") as temporary:
            yield Path(temporary)
    else:
        with locked_directory(folder):
            yield folder


def save_audit(folder: Path, findings: Findings, audited: dict[str, Any]) -> None:
    stale = set(_earlier_files(folder)) - set(findings.files)
    for name, write in findings.files.items():
        write(folder / name)
    record = {
        "format_version": FORMAT_VERSION,
        "audited": audited,
        "method": findings.method,
        "objective": findings.objective,
        "curve": findings.curve,
        "notes": findings.notes,
        **findings.details,
        "files": list(findings.files),
        "versions": package_versions(),
    }
    write_json(folder / RECORD_FILE, record)
    name = Path(audited["target"]).name or Path(audited["target"]).resolve().name
    plot_curve(findings.curve, findings.objective, name, folder / PLOT_FILE)
    with writing(folder):
        for path in folder.iterdir():
            if path.name in stale:
                path.unlink()


def read_audit(folder: Path) -> dict[str, Any]:
    path = folder / RECORD_FILE
    try:
        record = dict(json.loads(path.read_bytes()))
        newer = record["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path}: is not the record of an audit. Run ermas audit again."
        ) from error
    if newer:
        raise InputError(f"{path}: has a newer format. Use the ermas that wrote it.")
    return record


def _earlier_files(folder: Path) -> list[str]:
    try:
        return list(read_audit(folder).get("files", []))
    except InputError:
        return []
