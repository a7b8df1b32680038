"""Read a normal-form game from a `.nfg`, `.npy` or `.npz` file, and write `.nfg`."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any, Literal, get_args

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.normal_form.nfg import format_nfg, parse_nfg
from ermas_envs.normal_form.table import MAX_PAYOFF_ENTRIES, NormalForm
from ermas_envs.text_files import decode

GAME_SUFFIXES = (".nfg", ".npy", ".npz")
OTHER_GAMBIT_FORMATS = {
    ".efg": "an extensive-form game",
    ".agg": "an action-graph game",
    ".bagg": "a Bayesian action-graph game",
    ".gbt": "a workbook",
}
_HEADERS = {"EFG": ".efg", "#AGG": ".agg", "#BAGG": ".bagg"}
MAX_TEXT_BYTES = 2**31

Layout = Literal["players_last", "players_first"]


class TwoLayoutsError(InputError):
    """An array is one game with its players first, and another with its players last."""


def read_game(
    path: str | Path, layout: Layout | None = None, option: str = 'layout="{}"'
) -> NormalForm:
    """An array is [A_0, …, A_{n−1}, n] (`players_last`) or [n, A_0, …] (`players_first`).

    Without `layout` its shape decides. Where that leaves two different games, the error asks for
    `option`, with {} in place of the layout.
    """
    path = Path(path)
    if layout not in (None, *get_args(Layout)):
        raise InputError(f"there is no layout {layout!r}. Choose players_last or players_first.")
    try:
        if path.suffix.lower() in (".npy", ".npz"):
            return _read_arrays(path, layout, option)
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"{path}: the file is over 2 GiB. Save the payoffs as .npy.")
        text = decode(path.read_bytes())
        _refuse_other_formats(path, text)
        if layout is not None:
            raise InputError(f"{path}: is not a NumPy array, so it has no layout. Leave that out.")
        return parse_nfg(text, str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot read the game: {error.strerror or error}.") from error


def write_nfg(game: NormalForm, path: str | Path) -> None:
    Path(path).write_text(format_nfg(game), encoding="utf-8")


def _refuse_other_formats(path: Path, text: str) -> None:
    """The file's first word decides, or else its suffix."""
    first_word = next(iter(text[:1000].split()), "")
    suffix = _HEADERS.get(first_word, path.suffix.lower())
    if first_word != "NFG" and suffix in OTHER_GAMBIT_FORMATS:
        convert = f"pygambit.read_{suffix[1:]}({path.name!r}).to_nfg('converted.nfg')"
        raise InputError(
            f"{path}: is {OTHER_GAMBIT_FORMATS[suffix]} of Gambit's ({suffix}), and only its "
            f"strategic form (.nfg) can be read. Convert it with the package pygambit: {convert}"
        )


def _read_arrays(path: Path, layout: Layout | None, option: str) -> NormalForm:
    with path.open("rb") as file:
        try:
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            payoffs = _read_archive(file) if is_archive else _read_array(file)
            return _in_layout(payoffs, layout, option)
        except InputError as error:
            raise type(error)(f"{path}: {error}") from error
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


def _in_layout(payoffs: NDArray[Any], layout: Layout | None, option: str) -> NormalForm:
    players = payoffs.ndim - 1
    first_fits = players > 0 and payoffs.shape[0] == players
    if layout == "players_first" and not first_fits:
        raise InputError(
            f"an array of shape {payoffs.shape} does not have its players first, as (2, 3, 4) "
            "would for a 3×4 game."
        )
    if first_fits and (layout == "players_first" or (not layout and payoffs.shape[-1] != players)):
        return NormalForm.from_payoffs(np.moveaxis(payoffs, 0, -1))
    game = NormalForm.from_payoffs(payoffs)
    if first_fits and not layout and not np.array_equal(payoffs, np.moveaxis(payoffs, 0, -1)):
        raise TwoLayoutsError(
            f"an array of shape {payoffs.shape} can be read as two different games. If you saved "
            f"np.array([A, B]), give {option.format('players_first')}. If its last axis holds the "
            f"players, give {option.format('players_last')}."
        )
    return game
