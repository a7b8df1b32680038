"""Read a normal-form game from a `.nfg`, `.npy` or `.npz` file, and write `.nfg`."""

import codecs
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.normal_form.nfg import format_nfg, parse_nfg
from ermas_envs.normal_form.table import MAX_PAYOFF_ENTRIES, NormalForm

GAME_SUFFIXES = (".nfg", ".npy", ".npz")
MAX_TEXT_BYTES = 2**31


def read_game(path: str | Path) -> NormalForm:
    """Arrays have shape [A_0, …, A_{n−1}, n], or [n, A_0, …] where only that reading fits."""
    path = Path(path)
    try:
        if path.suffix.lower() in (".npy", ".npz"):
            return _read_arrays(path)
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: the file is over 2 GiB. Save the payoffs as .npy.")
        return parse_nfg(_decode(path.read_bytes()), str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot read the game: {error.strerror or error}.") from error


def write_nfg(game: NormalForm, path: str | Path) -> None:
    Path(path).write_text(format_nfg(game), encoding="utf-8")


def _decode(data: bytes) -> str:
    """Only names can be outside ASCII, so taking what is not UTF-8 as Latin-1 harms no payoff."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            text = data.decode("utf-8")
        except UnicodeDecodeError:
            text = data.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_arrays(path: Path) -> NormalForm:
    with path.open("rb") as file:
        try:
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            return NormalForm.from_payoffs(
                _players_last(_read_archive(file) if is_archive else _read_array(file))
            )
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        except Exception as error:  # NumPy, zipfile and zlib raise a dozen kinds for damaged files.
            raise InputError(
                f"{path}: this is not a complete NumPy file. Save it again with numpy.save."
            ) from error


def _read_archive(file: IO[bytes]) -> NDArray[Any]:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        if len(names) != 1 and "payoffs.npy" not in names:
            raise InputError(
                f"the archive holds {len(names)} arrays. Save a single one, or name it `payoffs`."
            )
        with archive.open(names[0] if len(names) == 1 else "payoffs.npy") as member:
            return _read_array(member)


def _read_array(file: IO[bytes]) -> NDArray[Any]:
    first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in "biuf":
        raise InputError(f"payoffs must be real numbers, not {dtype}.")
    if math.prod(shape) > MAX_PAYOFF_ENTRIES:
        raise InputError(f"an array of shape {shape} has over {MAX_PAYOFF_ENTRIES:,} payoffs.")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _players_last(payoffs: NDArray[Any]) -> NDArray[Any]:
    players = payoffs.ndim - 1
    if players > 0 and payoffs.shape[0] == players != payoffs.shape[-1]:
        return np.moveaxis(payoffs, 0, -1)
    return payoffs
