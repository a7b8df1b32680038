"""Writing that survives a kill or a full disk, and a lock that gives a directory one writer."""

import errno
import io
import json
import logging
import math
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock, SoftFileLease, Timeout

from ermas_envs.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOCK_FILE = ".lock"
LEASE_FILE = ".lease"
LEASE_SECONDS = 20.0

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
"""How NFS without a lock service, and Lustre mounted without `flock`, answer a request to lock."""

_leased: set[Path] = set()
"""The directories on which this process holds a lease."""

logger = logging.getLogger("ermas")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure of the file system into an `InputError` that names `path` and the cause."""
    try:
        yield
    except OSError as error:
        advice = "Free some space" if error.errno in _NO_SPACE else "Choose a writable directory"
        raise InputError(
            f"{path}: cannot write: {error.strerror or error}. Earlier results are intact. "
            f"{advice}, then run the command again."
        ) from error


@contextmanager
def locked_directory(path: Path) -> Iterator[None]:
    """Create `path`, check that it is writable, and keep other processes out of it.

    The operating system holds the lock, so it ends with the process, however that ends. On a file
    system without locks, a lease takes its place.
    """
    with ExitStack() as stack:
        with writing(path):
            if path.exists() and not path.is_dir():
                raise InputError(f"{path}: is a file. Give a directory, new or existing.")
            path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=path, buffering=0) as probe:
                probe.write(b"\n")
            try:
                _lock(path, stack)
            except Timeout:
                raise InputError(
                    f"{path}: another process is using this directory. "
                    "Wait for it to end, or choose another directory."
                ) from None
        yield


def _lock(path: Path, stack: ExitStack) -> None:
    # filelock's own fallback is a marker file that outlives a job killed on another machine.
    lock = FileLock(path / LOCK_FILE, timeout=0, thread_local=False, fallback_to_soft=False)
    try:
        stack.enter_context(lock)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        _lease(path.resolve(), stack)


def _lease(path: Path, stack: ExitStack) -> None:
    """Hold a marker file that a thread keeps renewing, and that expires if the process dies.

    The lease on a sweep covers its points, so that resuming it waits for only one to expire.
    """
    if _leased.intersection(path.parents):
        return
    lease = SoftFileLease(path / LEASE_FILE, lease_duration=LEASE_SECONDS, thread_local=False)
    try:
        lease.acquire(timeout=0)
    except Timeout:
        logger.warning("%s may be in use. Waiting %g s to find out.", path, LEASE_SECONDS)
        lease.acquire(timeout=1.25 * LEASE_SECONDS)
    stack.callback(lease.release)
    _leased.add(path)
    stack.callback(_leased.discard, path)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Afterwards, or after a kill or a power cut, `path` holds all of the old or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(partial, content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
        sync_directory(path.parent)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, strict_json(value, indent=2) + "\n")


def save_figure(figure: "Figure", png_path: Path) -> None:
    """Write `figure` to `png_path`, and as a PDF of the same name beside it."""
    import matplotlib

    png, pdf = io.BytesIO(), io.BytesIO()
    # Font type 42 embeds TrueType fonts. Many journals refuse the default, Type 3.
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        figure.savefig(png, format="png", dpi=110)
        figure.set_layout_engine("none")  # The layout is done, and takes as long as the drawing.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomically(png_path, png.getvalue())
    write_atomically(png_path.with_suffix(".pdf"), pdf.getvalue())


def write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync_directory(path: Path) -> None:
    """Make renames in `path` durable. Windows and some network file systems cannot."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def strict_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(plain(value), indent=indent, allow_nan=False)


def plain(value: Any) -> Any:
    """`value` in JSON's own types. NaN and the infinities, which JSON lacks, become None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
