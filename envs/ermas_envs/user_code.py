"""Find and load a user's `module:name`, and report what goes wrong in it.

A reference is `package.module:name` or `path/to/file.py:name`. Locating one that lies beside a
config gives `/folder/module.py:name`, or `/folder/package.module:name` inside a package. A located
reference loads from any working directory.
"""

import hashlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from logging import Logger
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator

from ermas_envs import user_files
from ermas_envs.errors import InputError

Find = Callable[[str], Path | None]
"""From a path as it was written to the file that it means, or None."""

_REFERENCE = re.compile(r"(.+\.py|(.*[/\\])?\w+(\.\w+)*):\w+(\.\w+)*")
Base = TypeVar("Base")

_IN_MEMORY = "__main__"
"""The module in the reference of an object that no other process can import."""


class Reference(str):
    """The value of a `UserCode` field."""

    __slots__ = ()


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def checked_reference(text: str) -> Reference:
    if not is_reference(text):
        raise ValueError("write it as module:name, as in my_module:MyClass")
    return Reference(text)


UserCode = Annotated[
    str,
    BeforeValidator(lambda value: reference_to(value) if callable(value) else value),
    AfterValidator(checked_reference),
]
"""A config's `module:name`. Loading the config locates it, and its files count as inputs."""


def references_in(value: Any) -> Iterator[Reference]:
    """Every `UserCode` value in a section, at any depth."""
    if isinstance(value, Reference):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from references_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from references_in(item)


def with_located_code(value: Any, find: Find) -> Any:
    """A section with every `UserCode` value in it located. It is the same object if it has none."""
    if not any(references_in(value)):
        return value
    if isinstance(value, Reference):
        return locate(value, find)
    if isinstance(value, BaseModel):
        parts = {key: part for key, part in value if any(references_in(part))}
        return value.model_copy(update=with_located_code(parts, find))
    if isinstance(value, dict):
        return {key: with_located_code(part, find) for key, part in value.items()}
    return type(value)(with_located_code(item, find) for item in value)


def within(folder: Path) -> Find:
    """Finds files from `folder`. A name that no file can have gives None too."""
    return lambda name: folder / name if os.path.isfile(folder / name) else None  # noqa: PTH113


def among(paths: Iterable[Path]) -> Find:
    """Finds the first of these files whose path ends in the given name."""

    def find(name: str) -> Path | None:
        ending = tuple(part for part in Path(name).parts if part != "..")
        return next(
            (path for path in paths if ending and path.parts[-len(ending) :] == ending), None
        )

    return find


def file_of(reference: str, find: Find | None = None) -> Path | None:
    """The module's file, if it lies where `find` looks: by default, in the working directory."""
    written = reference.rpartition(":")[0]
    if written == _IN_MEMORY:
        return None
    folder, module = os.path.split(written)
    names = [module] if module.endswith(".py") else user_files.file_names(module)
    paths = (os.path.join(folder, name) for name in names)  # noqa: PTH118
    return next(filter(None, map(find or within(Path.cwd()), paths)), None)


def locate(reference: str, find: Find | None = None) -> Reference:
    """The reference with its folder, if `find` finds the module. An installed one stays as it is.

    Modules that were edited since they were loaded are forgotten here and nowhere else, so that an
    edit takes effect in the next command and never in the middle of a run.
    """
    _forget_edited()
    file = file_of(reference, find)
    return at_file(reference, file) if file else Reference(reference)


def at_file(reference: str, file: Path) -> Reference:
    """The located form of a reference whose module is `file`."""
    module, name = _module_name(reference), reference.rpartition(":")[2]
    root = user_files.import_root(module, file)
    return Reference(f"{file if file.parent == root else root / module}:{name}")


def _module_name(reference: str) -> str:
    return Path(reference.rpartition(":")[0]).name.removesuffix(".py")


# Loading


@dataclass
class _Loaded:
    """A module that a reference names, and what is known to be behind it."""

    module: ModuleType
    root: Path | None
    """The folder that it is imported from. None for an installed library."""
    packages: dict[str, Path | None]
    """The top-level modules that it imports, each with `root` if it lies there."""
    files: dict[str, Path]
    stamps: dict[Path, tuple[int, int] | None] = field(default_factory=dict)


_loaded: dict[tuple[str, Path | None, bool], _Loaded] = {}
_given: dict[str, Any] = {}
"""The classes and functions that were passed in Python, by their references."""
_given_stamps: dict[str, tuple[Path, tuple[int, int] | None]] = {}
"""The file that each of them came from. Once that is edited, its reference means the new code."""
_replaced: list[str] = []


def load(reference: str) -> Any:
    """The object that `reference` names. Any fault is an `InputError`."""
    if reference in _given:
        return _given[reference]
    module, name = _import(reference).module, reference.rpartition(":")[2]
    with redirect_stdout(sys.stderr), blamed(f"importing {reference}"):
        found = _attribute(module, name)
    if found is None:
        public = {each for each in dir(module) if not each.startswith("_")}
        close = get_close_matches(name, public - {name}, n=1)
        advice = f"Did you mean {close[0]}?" if close else "Name one that it defines."
        raise InputError(f"{_module_name(reference)} has no function or class {name}. {advice}")
    return found


def load_subclass(reference: str, base: type[Base]) -> type[Base]:
    found = load(reference)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise refusal(reference, found, f"must be a subclass of {base.__module__}.{base.__name__}.")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise refusal(reference, found, f"must define {' and '.join(missing)}.")
    return found


def _attribute(owner: Any, dotted_name: str) -> Any:
    for name in dotted_name.split("."):
        owner = getattr(owner, name, None)
    return owner


def input_files(reference: str, data: Iterable[Path] = ()) -> dict[str, Path]:
    """The user's modules behind `reference`, the files that they read on import, and `data`.

    Each is named by its path from the folder that it is imported from.
    """
    loaded = _import(reference)
    known = set(loaded.files.values())
    files = loaded.files | _named([path for path in data if path not in known], loaded.root)
    loaded.stamps = {path: _stamp(path) for path in files.values()} | loaded.stamps
    return dict(sorted(files.items()))


def root_of(reference: str) -> Path | None:
    """The folder from which the module is imported. None for an installed library."""
    return _import(reference).root


def edits() -> int:
    """A count that rises whenever loaded code is replaced. Caches of its results compare it."""
    return len(_replaced)


def _import(reference: str) -> _Loaded:
    name, file = _module_name(reference), file_of(reference)
    if not is_reference(reference):
        raise InputError(f"{reference}: write it as module:name, as in my_module:MyClass.")
    if (key := (name, file, reference in _given)) not in _loaded:
        _loaded[key] = _import_anew(reference, name, file)
    _OwnModulesFirst.prefer(_loaded[key].packages)
    return _loaded[key]


def _import_anew(reference: str, name: str, file: Path | None) -> _Loaded:
    root = file and user_files.import_root(name, file)
    if root and str(root) not in sys.path:
        sys.path.append(str(root))  # At the end, where it hides no library.
    invalidate_caches()
    is_namesake = bool(file and file.parent == root and _is_taken(name))
    imported = user_files.imported_modules(name, root)
    beside = {
        each.partition(".")[0] for each in imported if root and user_files.file_in(root, each)
    }
    packages = {
        package: root if package in beside else None
        for package in imported
        if "." not in package and not user_files.is_reserved(package)
        if not (is_namesake and package == name)
    }
    _OwnModulesFirst.prefer(packages)
    with user_files.files_opened(root or _import_root(name)) as (read, _):
        if reference in _given:
            module = ModuleType(name)  # It has run already, perhaps as a script.
        else:
            module = _execute(reference, name, file, is_namesake)
    own = {key: path for key, path in user_files.imported_modules(name, root).items() if path}
    files = {
        path.relative_to(user_files.import_root(key, path)).as_posix(): path
        for key, path in own.items()
    }
    root = root or _import_root(name)
    files |= _named(read - set(files.values()), root)
    return _Loaded(module, root, packages, files, {path: _stamp(path) for path in files.values()})


def _execute(reference: str, name: str, file: Path | None, is_namesake: bool) -> ModuleType:
    written = reference.rpartition(":")[0]
    if name == _IN_MEMORY:
        raise InputError(
            f"{reference} was a class or function of a running Python program, which no other can "
            "import. Use this run from that program, or train with one at the top of a module."
        )
    if file is None and written != name:
        raise InputError(f"there is no file {written}. Put it back, or give its new place.")
    # Python would take stale bytecode for an edit that keeps the file's size and second.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, bool(file)
    try:
        with redirect_stdout(sys.stderr):
            return _import_under_alias(file) if file and is_namesake else import_module(name)
    except (Exception, SystemExit) as error:
        problem = raised(f"importing {name}", error)
        if not isinstance(error, ModuleNotFoundError):
            raise problem from error
        if f"{name}.".startswith(f"{error.name}."):
            advice = "Put it beside the config or in the working directory, or install it."
            raise InputError(f"there is no module {name}. {advice}") from error
        advice = f"Install {error.name}, or put it beside that module."
        raise InputError(f"{problem} {advice}") from error
    finally:
        sys.dont_write_bytecode = writes_none


def _is_taken(name: str) -> bool:
    """Whether a library has this name, as `platform` does, or no module can have it."""
    with suppress(ImportError, ValueError):
        if name.isidentifier() and not user_files.is_reserved(name):
            spec = find_spec(name)
            return bool(spec and spec.origin and user_files.is_library(Path(spec.origin)))
    return True


def _import_under_alias(file: Path) -> ModuleType:
    alias = f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    spec = spec_from_file_location(alias, file)
    assert spec is not None and spec.loader is not None
    sys.modules[alias] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_root(name: str) -> Path | None:
    file = user_files.imported_modules(name, None)[name]
    return file and user_files.import_root(name, file)


def _named(paths: Iterable[Path], root: Path | None) -> dict[str, Path]:
    """A file outside `root` may not move with it, so only its own name counts."""
    named: dict[str, Path] = {}
    for path in sorted(paths):
        is_inside = root is not None and path.is_relative_to(root)
        name = path.relative_to(root or "").as_posix() if is_inside else f"../{path.name}"
        while name in named:
            name = f"../{name}"
        named[name] = path
    return named


class _OwnModulesFirst:
    """An import finder. A module that a user's code imports from its own folder outranks an
    installed one, such as an edited copy of a library, and one from another user's folder."""

    roots: dict[str, Path] = {}  # noqa: RUF012

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(cls.roots[name])]) if name in cls.roots else None

    @classmethod
    def prefer(cls, packages: dict[str, Path | None]) -> None:
        """From now on, import each package from its folder, or as usual if it has none."""
        if cls not in sys.meta_path:
            sys.meta_path.insert(0, cls)
        for name, root in packages.items():
            if cls.roots.get(name) == root:
                continue
            cls.roots.pop(name, None)
            cls.roots |= {name: root} if root else {}
            wanted = PathFinder.find_spec(name, [str(root)] if root else None)
            present = [each for each in sys.modules if each.partition(".")[0] == name]
            if wanted and not all(_comes_from(sys.modules[each], wanted) for each in present):
                for module in present:
                    del sys.modules[module]


def _comes_from(module: ModuleType, package: ModuleSpec) -> bool:
    """Whether a loaded module is that package, or lies in it. A bare folder has no file."""
    file = inspect.getattr_static(module, "__file__", None)
    places = [file] if file else inspect.getattr_static(module, "__path__", ())
    homes = package.submodule_search_locations or [package.origin or ""]
    return all(any(Path(place).is_relative_to(home) for home in homes) for place in places)


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return path.stat().st_mtime_ns, path.stat().st_size
    return None


def _forget_edited() -> None:
    for reference, (file, stamp) in list(_given_stamps.items()):
        if _stamp(file) != stamp:
            del _given[reference], _given_stamps[reference]
    for key, loaded in list(_loaded.items()):
        edited = {path for path, stamp in loaded.stamps.items() if _stamp(path) != stamp}
        if not edited:
            continue
        del _loaded[key]
        _replaced.append(key[0])
        beside = {path for path in loaded.stamps if loaded.root in path.parents}
        stale = set(map(str, edited | beside))
        for name, module in list(sys.modules.items()):
            if name != "__main__" and inspect.getattr_static(module, "__file__", None) in stale:
                del sys.modules[name]


# Classes and functions that are passed in Python


def reference_to(code: Any) -> Reference:
    """A reference that loads this very class or function here, and its source elsewhere."""
    module = sys.modules.get(getattr(code, "__module__", ""))
    name = getattr(code, "__qualname__", "")
    file = getattr(module, "__file__", None)
    named = _attribute(module, name)
    if not (module and file and named is code and Path(file).is_file()):
        digest = hashlib.sha256(description(code).encode()).hexdigest()[:8]
        reference = f"{_IN_MEMORY}:{re.sub(r'[^0-9A-Za-z]', '', name.split('.')[-1])}_{digest}"
    elif module.__name__ == "__main__":
        reference = f"{Path(file).absolute()}:{name}"
    elif user_files.is_library(Path(file)):
        reference = f"{module.__name__}:{name}"
    else:
        reference = at_file(f"{module.__name__}:{name}", Path(file).absolute())
        _given_stamps[reference] = Path(file), _stamp(Path(file))
    if _given.get(reference) is not code:
        _given[reference] = code
        _replaced.append(reference)
    return Reference(reference)


def was_given(reference: str) -> bool:
    """Whether it names a class or function that was passed in Python."""
    return reference in _given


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
            used = {} if user_files.is_library(Path(code.co_filename)) else outer.globals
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


# Errors


@contextmanager
def blamed(subject: str) -> Iterator[None]:
    """Turn an exception in a user's code into one line that gives their file and line.

    `subject` is the reference, or what the code was doing, such as "reset".
    """
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise raised(subject, error) from error


def refusal(reference: str, culprit: Any, problem: str) -> InputError:
    """An error that gives the file and line where the `culprit`, a class or function, begins."""
    place = reference
    with suppress(OSError, TypeError):
        file, line = inspect.getsourcefile(culprit), inspect.getsourcelines(culprit)[1]
        place = f"{file}:{line}: {reference.rpartition(':')[2]}"
    return InputError(f"{place}: {problem}")


def raised(subject: str, error: BaseException) -> InputError:
    """What `blamed` raises, for loops that are too hot for a context manager."""
    if isinstance(error, InputError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    frames_in_files = [frame for frame in frames if not frame.filename.startswith("<frozen")]
    own = [frame for frame in frames_in_files if not user_files.is_library(Path(frame.filename))]
    foreign = [frame for frame in frames_in_files if "site-packages" in Path(frame.filename).parts]
    last = next(reversed(own or foreign), None)
    place, text = f" at {last.filename}:{last.lineno}" if last else "", str(error)
    if isinstance(error, SyntaxError) and error.filename:
        place, text = f" at {error.filename}:{error.lineno}", error.msg
    text = " ".join((text or (frames and frames[-1].line) or "").split()).rstrip(".")
    return InputError(f"{subject} raised {type(error).__name__}{place}{text and ': '}{text}.")
