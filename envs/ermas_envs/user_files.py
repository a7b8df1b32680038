"""What a user's code depends on: the modules that it imports, the data that it opens and, if it has
no file, the values that it holds."""

import ast
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name, source_from_cache
from logging import Logger
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

OUR_PACKAGES = ("ermas", "ermas_envs", "ermas_rllib")
_OUR_FOLDERS = [
    Path(__file__).parent,
    *(Path(__file__).parents[1] / name for name in OUR_PACKAGES),
    Path(__file__).parents[1].with_name("ermas"),
]
_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr", "/System")

_opened: ContextVar[tuple[set[Path], set[Path]] | None] = ContextVar("opened", default=None)


def is_library(path: Path) -> bool:
    """Whether the file belongs to Python, to an installed package or to ermas."""
    return (
        not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
        or any(map(path.is_relative_to, _OUR_FOLDERS))
    )


def is_reserved(package: str) -> bool:
    """Whether a user's module must not take the place of this top-level one."""
    return package in sys.stdlib_module_names or package in OUR_PACKAGES


def file_names(module: str) -> list[str]:
    """The relative paths at which a dotted module may lie, in Python's order of preference."""
    stem = module.replace(".", "/")
    return [f"{stem}/__init__.py", f"{stem}.py"]


def import_root(module: str, file: Path) -> Path:
    """The folder from which `file` is imported as `module`."""
    depth = module.count(".") + (file.name == "__init__.py")
    return file.parents[min(depth, len(file.parents) - 1)]


def imported_modules(module: str, root: Path | None) -> dict[str, Path | None]:
    """`module` and all that it imports, directly or not, each with its file if that is the user's.

    This reads the source and runs nothing, so imports inside functions count too.
    """
    found: dict[str, Path | None] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if not name or name in found:
            continue
        is_hidden = is_reserved(name.partition(".")[0]) and not (root and name == module)
        file = found[name] = None if is_hidden else _own_file(name, root)
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        if file:
            waiting += _imports(file.read_bytes(), name if file.name == "__init__.py" else parent)
    return found


def _own_file(module: str, root: Path | None) -> Path | None:
    """Besides `root`, a user's modules may lie on PYTHONPATH or in an editable installation."""
    folders, package = [root] if root else [], module.partition(".")[0]
    with suppress(ImportError, ValueError):
        # `find_spec` alone would prefer a loaded module, which may be another folder's.
        if spec := PathFinder.find_spec(package) or find_spec(package):
            places = map(Path, spec.submodule_search_locations or [spec.origin or ""])
            folders += [place.absolute().parent for place in places if not is_library(place)]
    files = (folder / name for folder in folders for name in file_names(module))
    return next(filter(os.path.isfile, files), None)


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> list[str]:
    """Every name in the source that may be a module. Importing the file reports its faults."""
    names = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import():
                    names += [alias.name for alias in node.names]
                case ast.ImportFrom():
                    with suppress(ImportError):
                        base = resolve_name("." * node.level + (node.module or ""), package)
                        names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
                case ast.Call(
                    ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                    [ast.Constant(str(name)), *_],
                ) if not name.startswith("."):
                    names.append(name)
    return names


@contextmanager
def files_opened(root: Path | None) -> Iterator[tuple[set[Path], set[Path]]]:
    """After the block, the sets hold the user's files that it only read, and all that it wrote.

    `root` is the folder of the user's module. Files that compiled libraries open are not seen.
    """
    _listen()
    read: set[Path] = set()
    written: set[Path] = set()
    token = _opened.set((read, written))
    try:
        yield read, written
    finally:
        _opened.reset(token)
    read -= written | {path for path in read if not _is_input(path, root)}


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so one is added on first use, and idles in between."""
    sys.addaudithook(_note_open)


def _note_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (opened := _opened.get()) is None or isinstance(arguments[0], int):
        return
    name = os.fsdecode(arguments[0])
    with suppress(ValueError):
        name = source_from_cache(name) if name.endswith(".pyc") else name
    read, written = opened
    writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
    (written if writes else read).add(Path(os.path.abspath(name)))  # noqa: PTH100


def _is_input(path: Path, root: Path | None) -> bool:
    """Away from the user's module, libraries also read their own code, caches and settings."""
    if is_library(path) or not os.path.isfile(path):  # noqa: PTH113
        return False
    return bool(root and path.is_relative_to(root)) or not (
        path.suffix == ".py"
        or any(part.startswith(".") or part.endswith("-info") for part in path.parts)
        or any(map(path.is_relative_to, _SYSTEM_FOLDERS))
    )


def named(known: dict[str, Path], more: Iterable[Path], root: Path | None) -> dict[str, Path]:
    """With `more` files. One outside `root` may not move with it, so only its own name counts."""
    files = dict(known)
    for path in sorted(set(more) - set(known.values())):
        is_inside = root is not None and path.is_relative_to(root)
        name = path.relative_to(root or "").as_posix() if is_inside else f"../{path.name}"
        while name in files:
            name = f"../{name}"
        files[name] = path
    return dict(sorted(files.items()))


def description(code: Any) -> str:
    """Text that changes with the code of an object that has no file, and the values it holds."""
    waiting, words = [code], []
    seen: dict[int, tuple[int, Any]] = {}  # It keeps each object alive, so that no id is reused.
    while waiting:
        value = waiting.pop()
        if (parts := _parts_of(value)) is None:
            words.append(_text_of(value))
        elif id(value) in seen:
            words.append(f"#{seen[id(value)][0]}")
        else:
            if not isinstance(value, tuple):  # Whether equal tuples are one object is chance.
                seen[id(value)] = len(words), value
            words.append(f"{type(value).__name__}({len(parts)})")
            waiting += parts
    return " ".join(words)


def _parts_of(value: Any) -> list[Any] | None:
    """What `value` is made of, or None if `_text_of` says it all."""
    match value:
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType():
            outer, code = inspect.getclosurevars(value), value.__code__
            used = {} if is_library(Path(code.co_filename)) else outer.globals
            return [code, value.__defaults__, value.__kwdefaults__, outer.nonlocals, used]
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case type() if value.__module__ == "__main__" or "<" in value.__qualname__:
            own = [item for item in vars(value).items() if item[0] != "__firstlineno__"]
            return [*value.__bases__, *own]
        case type() | ModuleType() | Logger():
            return None
        case tuple() | list():
            return list(value)
        case dict():
            return list(value.items())
    if hasattr(type(value), "tolist"):  # An array or a tensor
        return None
    if hasattr(type(value), "to_numpy"):  # A data frame
        return [list(getattr(value, "columns", ())), value.to_numpy()]
    if "__wrapped__" in (held := getattr(value, "__dict__", {})):  # A cached or compiled function
        return [held["__wrapped__"]]
    return [type(value), held] if hasattr(value, "__dict__") else None


def _text_of(value: Any) -> str:
    """`repr` without addresses, and without leaving out the middle of a long array."""
    if hasattr(type(value), "tolist"):
        value = value.tolist()
    shown = sorted(map(repr, value)) if isinstance(value, set | frozenset) else value
    return re.sub(r" at 0x\w+", "", repr(shown), flags=re.IGNORECASE)
