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
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator

from ermas_envs import user_files
from ermas_envs.errors import InputError

Find = Callable[[str], Path | None]
"""From a path as it was written to the file that it means, or None."""
Stamp = tuple[int, int] | None
"""A file's time and size, or None if it is gone."""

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
    imports: dict[str, Path | None]
    """The modules that it imports, each with its file if that is the user's."""
    stamps: dict[Path, Stamp]
    """Of those files, and of the data that it has read."""
    files: dict[str, Path]


_loaded: dict[tuple[str, Path | None, bool], _Loaded] = {}
"""The latest in use comes last."""
_given: dict[str, tuple[Any, dict[Path, Stamp]]] = {}
"""The classes and functions that were passed in Python, each with the file that it came from."""
_replaced: list[str] = []
_roots: list[str] = []
"""The folders that were added to `sys.path`, the latest in use first."""


def load(reference: str) -> Any:
    """The object that `reference` names. Any fault is an `InputError`."""
    if reference in _given:
        return _given[reference][0]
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
    files = user_files.named(loaded.files, data, loaded.root)
    loaded.stamps = _stamps(files.values()) | loaded.stamps
    return files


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
    elif key != next(reversed(_loaded)):  # Another module was used since, with other neighbours.
        _loaded[key] = loaded = _loaded.pop(key)
        _search_in(loaded.root if file else None)
        _prefer(loaded.imports, loaded.root if file else None)
    return _loaded[key]


def _import_anew(reference: str, name: str, file: Path | None) -> _Loaded:
    root = file and user_files.import_root(name, file)
    _search_in(root)
    is_namesake = bool(file and file.parent == root and _is_taken(name))
    modules = user_files.imported_modules(name, root)
    imports = {key: path for key, path in modules.items() if not (is_namesake and key == name)}
    _prefer(imports, root)
    if own_file := modules[name]:
        root = user_files.import_root(name, own_file)
    with user_files.files_opened(root) as (read, _):
        if reference in _given:
            module = ModuleType(name)  # It has run already, perhaps as a script.
        else:
            module = _execute(reference, name, file, is_namesake)
    code = {
        path.relative_to(user_files.import_root(key, path)).as_posix(): path
        for key, path in modules.items()
        if path
    }
    files = user_files.named(code, read, root)
    return _Loaded(module, root, imports, _stamps(files.values()), files)


def _search_in(root: Path | None) -> None:
    """Users' folders go at the end of `sys.path`, where they hide no library. `root` leads them."""
    others = [folder for folder in sys.path if folder not in _roots]
    if root and str(root) not in others:
        _roots[:] = dict.fromkeys([str(root), *_roots])
    sys.path[:] = [*others, *(each for each in _roots if each in sys.path or each == str(root))]
    invalidate_caches()


def _prefer(imports: dict[str, Path | None], root: Path | None) -> None:
    """Make these imports give these files, and not a library or another folder's namesake."""
    for name, file in imports.items():
        package = name.partition(".")[0]
        own = root and file and PathFinder.find_spec(package, [str(root)])
        if own and own.origin != getattr(PathFinder.find_spec(package), "origin", None):
            sys.path.insert(0, str(root))  # As for an edited copy of a library
        present = _file_of_module(name)
        is_users = present and any(map(present.is_relative_to, _roots))
        is_other = present and file and present.resolve() != file.resolve()
        if is_other or (present and is_users and not file and not user_files.is_library(present)):
            for module in [each for each in sys.modules if each.partition(".")[0] == package]:
                del sys.modules[module]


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
    if not name.isidentifier() or user_files.is_reserved(name):
        return True
    spec = PathFinder.find_spec(name)
    return bool(spec and spec.origin and user_files.is_library(Path(spec.origin)))


def _import_under_alias(file: Path) -> ModuleType:
    alias = f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    spec = spec_from_file_location(alias, file)
    assert spec is not None and spec.loader is not None
    sys.modules[alias] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _file_of_module(name: str) -> Path | None:
    """Asking a lazy module for an attribute would load it."""
    file = inspect.getattr_static(sys.modules.get(name), "__file__", None)
    return Path(file) if isinstance(file, str) and name != "__main__" else None


def _stamps(paths: Iterable[Path]) -> dict[Path, Stamp]:
    return {p: (p.stat().st_mtime_ns, p.stat().st_size) if p.exists() else None for p in paths}


def _forget_edited() -> None:
    for reference, (_, stamps) in list(_given.items()):
        if _stamps(stamps) != stamps:
            del _given[reference]
    for key, loaded in list(_loaded.items()):
        if edited := {path for path, _ in _stamps(loaded.stamps).items() - loaded.stamps.items()}:
            del _loaded[key]
            _replaced.append(key[0])
            stale = edited | {path for path in loaded.stamps if loaded.root in path.parents}
            for name in [name for name in list(sys.modules) if _file_of_module(name) in stale]:
                del sys.modules[name]


# Classes and functions that are passed in Python


def reference_to(code: Any) -> Reference:
    """A reference that loads this very class or function here, and its source elsewhere."""
    module = sys.modules.get(getattr(code, "__module__", ""))
    name = getattr(code, "__qualname__", "")
    file = getattr(module, "__file__", None)
    named, stamps = _attribute(module, name), {}
    if not (module and file and named is code and Path(file).is_file()):
        digest = hashlib.sha256(user_files.description(code).encode()).hexdigest()[:8]
        reference = f"{_IN_MEMORY}:{re.sub(r'[^0-9A-Za-z]', '', name.split('.')[-1])}_{digest}"
    elif module.__name__ == "__main__":
        reference = f"{Path(file).absolute()}:{name}"
    elif user_files.is_library(Path(file)):
        reference = f"{module.__name__}:{name}"
    else:
        reference = at_file(f"{module.__name__}:{name}", Path(file).absolute())
        stamps = _stamps([Path(file)])  # After an edit, the reference means the new code.
    if reference not in _given or _given[reference][0] is not code:
        _replaced.append(reference)
    _given[reference] = code, stamps
    return Reference(reference)


def was_given(reference: str) -> bool:
    """Whether it names a class or function that was passed in Python."""
    return reference in _given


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
