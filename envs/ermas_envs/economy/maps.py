"""Maps: our own, a user's file, one of Foundation's files, or a generated map of the same kind."""

import difflib
import random
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.text_files import decode

STONE, WOOD, LAND, WATER = range(4)
"""Kinds of terrain. A source has the number of its good."""
MAX_MAP_BYTES = 1_000_000

Terrain = NDArray[np.int8]

_SYMBOLS = {"S": STONE, "W": WOOD, "@": WATER}
_FOUNDATION_FOLDER = "ai_economist/foundation/scenarios/simple_wood_and_stone/map_txt"


class _Kind(NamedTuple):
    side: int
    stone: int
    wood: int
    walls: str = "none"
    regions: str = "quadrants"


OWN_MAP, FOUNDATIONS_DEFAULT = "quadrants", "quadrant_25x25_20each_30clump.txt"
NAMED_MAPS = {
    OWN_MAP: _Kind(25, 20, 20, "open"),
    "closed_quadrant_25x25_20each_30clump.txt": _Kind(25, 20, 20, "closed"),
    "env-pure_and_mixed-15x15.txt": _Kind(15, 12, 23, "open"),
    "env-pure_and_mixed-25x25.txt": _Kind(25, 45, 43, "open"),
    "env-pure_and_mixed-40x40.txt": _Kind(40, 36, 27),
    FOUNDATIONS_DEFAULT: _Kind(25, 20, 20, "open"),
    "quadrant_25x25_20each_30clump_no_water.txt": _Kind(25, 20, 20),
    "quadrant_40x40_50each.txt": _Kind(40, 51, 49, "open"),
    "quadrant_40x40_50each_no_water.txt": _Kind(40, 51, 49),
    "quadrant_8x8_4each_8clump.txt": _Kind(9, 9, 13, "open"),
    "top_wood_bottom_stone_14x14.txt": _Kind(14, 9, 9, regions="halves"),
    "uniform_25x25_25each_65clump.txt": _Kind(25, 24, 27, regions="anywhere"),
}


def foundation_file(name: str) -> Path | None:
    """Foundation's map of this name, if that package is installed. It is not imported."""
    try:
        package = metadata.distribution("ai-economist")
    except metadata.PackageNotFoundError:
        return None
    path = Path(str(package.locate_file(f"{_FOUNDATION_FOLDER}/{name}")))
    return path if path.is_file() else None


def is_generated(name: str) -> bool:
    return name in NAMED_MAPS and foundation_file(name) is None


def load_map(name: str, size: tuple[int, int] | None = None) -> Terrain:
    """The terrain [rows, columns] that a map's name or path stands for.

    A space is land, so only the expected `size` tells it from stray blanks after a row or the map.
    """
    if is_generated(name):
        return generate_map(name)
    path = foundation_file(name) if name in NAMED_MAPS else None
    rows = _rows(_read(path or Path(name)))
    if size and (fitted := _without_stray_blanks(rows, *size)):
        rows = fitted
    return _terrain(rows, name)


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MAP_BYTES + 1)
    except (FileNotFoundError, ValueError):
        nearest = difflib.get_close_matches(path.name, NAMED_MAPS, 1, 0)[0]
        raise InputError(
            f"there is no map file {str(path)!r}. Give a path, or a name such as {nearest}."
        ) from None
    except OSError as error:
        raise InputError(f"cannot read the map {path}: {error.strerror}.") from None
    if len(content) > MAX_MAP_BYTES:
        raise InputError(f"the map {path} is larger than 1 MB. Is it the right file?")
    return decode(content)


def _rows(text: str) -> list[str]:
    """Rows end with a semicolon or, in a file that has none, with the line."""
    text = text.strip("\n")
    if ";" in text:
        text = re.sub(r";[ \t]+\n(?!;)", ";", text).replace("\n", "").replace(";", "\n")
    return text.split("\n")


def _without_stray_blanks(rows: list[str], height: int, width: int) -> list[str] | None:
    """The rows at this size, or None unless all that is cut, or filled in, is blank."""
    surplus = [row[width:] for row in rows[:height]] + rows[height:]
    kept = [row[:width] if row.strip() or not row else " " * width for row in rows[:height]]
    fits = [len(row) for row in kept] == [width] * height
    return kept if fits and not "".join(surplus).strip() else None


def _terrain(rows: list[str], name: str) -> Terrain:
    while rows and not rows[-1].strip() and (not rows[-1] or len(rows[-1]) != len(rows[0])):
        rows.pop()
    if not rows:
        raise InputError(f"the map {name} is empty. Write rows of W, S, @ and '.' for land.")
    widths = [len(row) for row in rows]
    usual = max(widths, key=widths.count)
    for number, width in enumerate(widths, 1):
        if width != usual:
            raise InputError(
                f"the map {name} is ragged: row {number} has {width} cells, where others have "
                f"{usual}. Make all rows equally long, with '.' for land."
            )
    return np.array([[_SYMBOLS.get(symbol, LAND) for symbol in row] for row in rows], np.int8)


def generate_map(name: str) -> Terrain:
    """A map with the named one's size, kind of walls and numbers of sources. Always the same."""
    kind = NAMED_MAPS[name]
    terrain = np.full((kind.side, kind.side), LAND, np.int8)
    if kind.walls != "none":
        wall = np.full(kind.side, WATER, np.int8)
        if kind.walls == "open":
            start, stop = round(kind.side * 0.2), round(kind.side * 0.36)
            wall[start:stop] = wall[kind.side - stop : kind.side - start] = LAND
        terrain[kind.side // 2] = terrain[:, kind.side // 2] = wall
    generator = random.Random(kind.side)
    for region, good, count in _clumps(kind, terrain):
        _grow(region, good, count, generator)
    return terrain


def _clumps(kind: _Kind, terrain: Terrain) -> list[tuple[Terrain, int, int]]:
    """Views of the terrain, each with a good and how many of its sources lie there."""
    half = kind.side // 2
    if kind.regions == "anywhere":
        return [(terrain, WOOD, kind.wood), (terrain, STONE, kind.stone)]
    if kind.regions == "halves":
        return [(terrain[:half], WOOD, kind.wood), (terrain[half:], STONE, kind.stone)]
    wood, stone = round(0.55 * kind.wood), round(0.4 * kind.stone)
    return [
        (terrain[:half, :half], WOOD, wood),
        (terrain[:half, :half], STONE, stone),
        (terrain[:half, half + 1 :], WOOD, kind.wood - wood),
        (terrain[half + 1 :, :half], STONE, kind.stone - stone),
    ]


def _grow(region: Terrain, good: int, count: int, generator: random.Random) -> None:
    """Place three sources anywhere, then each of the others near an earlier one."""
    for placed in range(count):
        free = np.argwhere(region == LAND)
        if placed >= 3:
            gaps = np.abs(free[:, None] - np.argwhere(region == good)).sum(2).min(1)
            free = free[gaps <= max(2, gaps.min())]
        region[tuple(free[int(generator.random() * len(free))])] = good


def corner_cells(n_agents: int, height: int, width: int) -> list[tuple[int, int]]:
    """Where each rank of skill starts, lowest first, under `fixed_four_skill_and_loc`."""
    right = width - 1
    corners = [(0, right), (height - 1, 0), (0, 0), (min(height, width) - 1, right)]
    groups = [int(rank * (4 / n_agents)) for rank in range(n_agents)]
    cells = []
    for rank, group in enumerate(groups):
        row, column = corners[group]
        down, across = divmod(rank - groups.index(group), 4)
        cells.append((row - down if row else down, column - across if column else across))
    return cells
