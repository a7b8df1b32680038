"""The agents' types and their frequencies, from an array, a table or a file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ermas_envs.errors import InputError
from ermas_envs.tables import MOST_NAMES
from ermas_envs.tables.numbers import is_number

UNNAMED = "type"
"""The column of types that were given as a plain array."""

MOST_WORDS = 64

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


class Columns(Mapping[str, NDArray[Any]]):
    """Converts a column when it is first asked for, so unused ones may hold anything."""

    def __init__(self, names: Sequence[str], convert: Callable[[str], NDArray[Any]]):
        self._names, self._convert = names, convert
        self.used: dict[str, NDArray[Any]] = {}

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self.used:
            self.used[name] = self._convert(name)
        return self.used[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True, eq=False)
class Population:
    columns: Mapping[str, NDArray[Any]]
    weights: Floats
    """They add up to 1."""
    has_names: bool
    file: Path | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, types: Ints) -> Any:
        """What an outcome function gets as `types`, for these type numbers."""
        if self.has_names:
            return Columns(list(self.columns), lambda name: self.columns[name][types])
        if UNNAMED in self.columns:
            return self.columns[UNNAMED][types]
        return np.stack([column[types] for column in self.columns.values()], axis=-1)

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """What a learning agent sees of its type: each number's quantile, from −1 to 1, and each
        word as a one-hot. Quantiles keep a long tail from dwarfing the rest."""
        parts = []
        for column in self.columns.values() or [np.zeros(len(self))]:
            values, numbers = np.unique(column, return_inverse=True)
            shares = np.bincount(numbers, self.weights)
            if column.dtype.kind == "U" and len(values) <= MOST_WORDS:
                parts.append(np.eye(len(values))[numbers])
            else:
                parts.append((2 * np.cumsum(shares) - shares - 1)[numbers, None])
        return np.hstack(parts).astype(np.float32)

    def subset(self, types: Ints, weights: Floats) -> Self:
        columns = {name: column[types] for name, column in self.columns.items()}
        return replace(self, columns=_UsedColumns(columns), weights=weights / weights.sum())

    def distinct(self) -> Self:
        """Only the columns in use, sorted, with equal types merged and absent ones left out."""
        columns = self.columns.used if isinstance(self.columns, Columns) else self.columns
        present = np.flatnonzero(self.weights)
        keys = [column[present] for column in columns.values()] or [np.zeros(len(present))]
        order = np.lexsort(keys[::-1])
        differs = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
        starts = np.flatnonzero(np.append(True, differs))
        weights = np.add.reduceat(self.weights[present[order]], starts)
        return replace(self, columns=columns).subset(present[order][starts], weights)


class _UsedColumns(dict[str, NDArray[Any]]):
    def __missing__(self, name: str) -> NDArray[Any]:
        raise InputError(
            f"The column {name!r} of the types is read only at some parameters. Read it in every "
            "call of the outcome function."
        )


def read_population(types: Any, weights: Any, folders: Sequence[Path]) -> Population:
    """A relative path is looked up in each of `folders`."""
    if isinstance(types, str | PathLike):
        from ermas_envs.tables.table import TableFile

        paths = [folder / Path(types).expanduser() for folder in folders]
        path = next(filter(Path.exists, paths), paths[0])
        table = TableFile(path)
        given = table.numbers(weights, minimum=0) if isinstance(weights, str) else weights
        columns = Columns(table.names, table.values)
        return Population(columns, _frequencies(given, len(table)), True, path.absolute())
    names = _names(types)
    if names is None:
        if isinstance(weights, str):
            raise InputError(f"weights={weights!r} names a column, but the types have no columns.")
        if isinstance(types, np.ndarray) and types.ndim == 2 and types.size:
            parts = {f"{UNNAMED}[{k}]": _values(x, f"types[:, {k}]") for k, x in enumerate(types.T)}
            return Population(parts, _frequencies(weights, len(types)), False)
        values = _values([0.0] if types is None else types, "types")
        return Population({UNNAMED: values}, _frequencies(weights, len(values)), False)
    lengths = {np.size(types[name]) for name in names}
    if len(lengths) != 1:
        raise InputError("types: give at least one column, and make all equally long.")
    column = partial(_table_column, types, names)
    given = column(weights) if isinstance(weights, str) else weights
    return Population(Columns(names, column), _frequencies(given, lengths.pop()), True)


def _names(types: Any) -> list[str] | None:
    """The columns of a mapping, a data frame or a structured array."""
    names = types if isinstance(types, Mapping) else getattr(types, "columns", None)
    if isinstance(types, np.ndarray):
        names = types.dtype.names
    return None if names is None else list(names)


def _table_column(table: Any, names: list[str], name: str) -> NDArray[Any]:
    if name not in names:
        known = ", ".join(map(str, names[:MOST_NAMES]))
        raise InputError(f"types: there is no column {name!r}. They have {known}.")
    return _values(table[name], f"types[{name!r}]")


def _values(given: Any, subject: str) -> NDArray[Any]:
    """A copy, as numbers or as words."""
    values = np.array(given, dtype=None if hasattr(given, "dtype") else object)
    if values.ndim != 1 or not len(values):
        raise InputError(f"{subject}: give a list of one or more values, not {str(given)[:60]}.")
    if values.dtype.kind not in "biuf":
        items = values.tolist()
        if all(isinstance(item, str) and not is_number(item) for item in items):
            return np.array(items)
        for index, item in enumerate(items):
            if not isinstance(item, int | float | np.number | np.bool_):
                raise InputError(f"{subject}[{index}] is {item!r}. Give only numbers, or words.")
        values = np.array(items)
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
        raise InputError(f"{subject}[{index}] is {values[index]}. Give finite numbers.")
    # Small and unsigned integers would wrap around in the user's arithmetic.
    return values.astype({"f": np.float64, "b": np.bool_}.get(values.dtype.kind, np.int64))


def action_values(given: Any) -> NDArray[Any]:
    values = _values(given, "actions")
    return values[np.sort(np.unique(values, return_index=True)[1])]


def _frequencies(given: Any, types: int) -> Floats:
    if not types:
        raise InputError("types: the table has no rows.")
    weights = np.ones(types) if given is None else _values(given, "weights")
    if len(weights) != types or weights.dtype.kind == "U":
        raise InputError(f"weights: give one number for each of the {types:,} types.")
    for index in np.flatnonzero(weights < 0)[:1]:
        raise InputError(f"weights[{index}] is {weights[index]:g}. A weight cannot be negative.")
    if not weights.any():
        raise InputError("weights: all are 0. Give some type a positive weight.")
    shares = weights / weights.max()
    return np.asarray(shares / shares.sum())
