"""Find and load a user's `module:name`, and report what goes wrong in it.

A reference is `package.module:name` or `path/to/file.py:name`. Locating one that lies beside a
config gives `/folder/module.py:name`, or `/folder/package.module:name` inside a package. A located
reference loads from any working directory.
"""

import functools
import hashlib
import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from difflib import get_close_matches
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, TypeVar, cast

from pydantic import AfterValidator, BeforeValidator

from ermas_envs import user_files
from ermas_envs.errors import InputError
from ermas_envs.keys import texts_in, with_texts

Find = Callable[[str], Path | None]
"""From a path as it was written to the file that it means, or None."""
Base = TypeVar("Base")
Function = TypeVar("Function", bound=Callable[..., Any])

_REFERENCE = re.compile(r"(.+\.py|(.*[/\\])?\w+(\.\w+)*):\w+(\.\w+)*")
_IN_MEMORY = "__main__"
"""The module in the reference of an object that no other process can import."""


class Reference(str):
    """The value of a `UserCode` field."""


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def checked_reference(text: str) -> Reference:
    if not is_reference(text):
        raise ValueError("write it as module:name, as in my_module:MyClass")
    return Reference(text)


def as_text(value: Any) -> Any:
    """A config in Python may give a class or function in place of its reference."""
    return reference_to(value) if callable(value) else value


UserCode = Annotated[str, BeforeValidator(as_text), AfterValidator(checked_reference)]
"""A config's `module:name`. Loading the config locates it, and its files count as inputs."""


def references_in(section: Any) -> Iterator[Reference]:
    return (text for text in texts_in(section) if isinstance(text, Reference))


def with_located_code(section: Any, find: Find) -> Any:
    return with_texts(section, lambda text: locate(text, find) if type(text) is Reference else text)


def within(folder: Path) -> Find:
    """Finds files from `folder`. A name that no file can have gives None too."""
    return lambda name: folder / name if os.path.isfile(folder / name) else None  # noqa: PTH113


def among(paths: Iterable[Path]) -> Find:
    """Finds the first of these files whose path ends in the given name."""

    def find(name: str) -> Path | None:
        end = tuple(part for part in Path(name).parts if part != "..")
        return next((path for path in paths if end and path.parts[-len(end) :] == end), None)

    return find


def file_of(reference: str, find: Find | None = None) -> Path | None:
    """The module's file, if it lies where `find` looks: by default, in the working directory."""
    folder, module = os.path.split(reference.rpartition(":")[0])
    names = [module] if module.endswith(".py") else user_files.file_names(module)
    paths = (os.path.join(folder, name) for name in names if module != _IN_MEMORY)  # noqa: PTH118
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


def reference_to(code: Any) -> Reference:
    """A reference that loads this very class or function here, and its source elsewhere."""
    module = sys.modules.get(getattr(code, "__module__", ""))
    name, file = getattr(code, "__qualname__", ""), Path(getattr(module, "__file__", None) or "")
    versions = {}
    if not (module and file.is_file() and _attribute(module, name) is code):
        digest = hashlib.sha256(user_files.description(code).encode()).hexdigest()[:8]
        reference = f"{_IN_MEMORY}:{re.sub(r'[^0-9A-Za-z]', '', name.split('.')[-1])}_{digest}"
    elif module.__name__ == "__main__":
        reference = f"{file.absolute()}:{name}"
    elif user_files.is_library(file):
        reference = f"{module.__name__}:{name}"
    else:
        reference = at_file(f"{module.__name__}:{name}", file.absolute())
        versions = _versions([file])  # After an edit, the reference means the new code.
    if reference not in _given or _given[reference][0] is not code:
        _clear_caches()
    _given[reference] = code, versions
    return Reference(reference)


def was_given(reference: str) -> bool:
    """Whether it names a class or function that was passed in Python."""
    return reference in _given


# Loading


class Source:
    """A module that a reference names, and the user's files behind it."""

    def __init__(self, reference: str):
        name, file = _module_name(reference), file_of(reference)
        self._folder = file and user_files.import_root(name, file)
        _search_in(self._folder)
        modules = user_files.imported_modules(name, self._folder)
        is_namesake = bool(file and file.parent == self._folder and _is_taken(name))
        self._imports = {key: modules[key] for key in modules if key != name or not is_namesake}
        self.prefer()
        roots = {key: user_files.import_root(key, path) for key, path in modules.items() if path}
        self.root = roots.get(name, self._folder)
        """The folder that it is imported from. None for an installed library."""
        with user_files.files_opened(self.root) as (read, _):
            # Code that was passed in Python has run already, perhaps as a script.
            self.module = None if was_given(reference) else _execute(reference, file, is_namesake)
        code = {
            path.relative_to(roots[key]).as_posix(): path for key, path in modules.items() if path
        }
        self._files = user_files.named(code, read, self.root)
        self.versions = _versions(self._files.values())

    def files(self, data: Iterable[Path] = ()) -> dict[str, Path]:
        """Its modules, the files that they read on import, and `data`, by their paths from `root`.

        From now on, an edit of `data` counts as one of the code.
        """
        files = user_files.named(self._files, data, self.root)
        self.versions = _versions(files.values()) | self.versions
        return files

    def prefer(self) -> None:
        """Make its imports give its own files, and not a library or another folder's namesake."""
        _search_in(self._folder)
        for name, file in self._imports.items():
            package = name.partition(".")[0]
            own = self._folder and file and PathFinder.find_spec(package, [str(self._folder)])
            if own and own.origin != getattr(PathFinder.find_spec(package), "origin", None):
                sys.path.insert(0, str(self._folder))  # As for an edited copy of a library
            loaded = _file_of_module(name)
            if loaded and (loaded.resolve() != file.resolve() if file else _is_in_roots(loaded)):
                for module in [each for each in sys.modules if each.partition(".")[0] == package]:
                    del sys.modules[module]


_sources: dict[tuple[str, Path | None, bool], Source] = {}
"""The latest in use comes last."""
_given: dict[str, tuple[Any, dict[Path, Any]]] = {}
"""The classes and functions that were passed in Python, each with the version of its file."""
_roots: list[str] = []
"""The folders that were added to `sys.path`, the latest in use first."""
_caches: list[Any] = []


def source_of(reference: str) -> Source:
    if not is_reference(reference):
        raise InputError(f"{reference}: write it as module:name, as in my_module:MyClass.")
    if (key := (_module_name(reference), file_of(reference), was_given(reference))) not in _sources:
        _sources[key] = Source(reference)
    elif key != next(reversed(_sources)):  # Another module was used since, with other neighbours.
        _sources[key] = _sources.pop(key)
        _sources[key].prefer()
    return _sources[key]


def input_files(reference: str) -> dict[str, Path]:
    return source_of(reference).files()


def load(reference: str) -> Any:
    """The object that `reference` names. Any fault is an `InputError`."""
    if was_given(reference):
        return _given[reference][0]
    module, name = source_of(reference).module, reference.rpartition(":")[2]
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


def cached(function: Function) -> Function:
    """`functools.cache` for what a user's code has shown. It is cleared when such code changes."""
    _caches.append(functools.cache(function))
    return cast(Function, _caches[-1])


def _attribute(module: ModuleType | None, dotted_name: str) -> Any:
    with suppress(AttributeError):
        return attrgetter(dotted_name)(module)


def _search_in(root: Path | None) -> None:
    """Users' folders go at the end of `sys.path`, where they hide no library. `root` leads them."""
    others = [folder for folder in sys.path if folder not in _roots]
    if root and str(root) not in others:
        _roots[:] = dict.fromkeys([str(root), *_roots])
    sys.path[:] = [*others, *(each for each in _roots if each in sys.path or each == str(root))]
    invalidate_caches()


def _is_in_roots(file: Path) -> bool:
    return any(map(file.is_relative_to, _roots)) and not user_files.is_library(file)


def _is_taken(name: str) -> bool:
    """Whether a library has this name, as `platform` does, or no module can have it."""
    if not name.isidentifier() or user_files.is_reserved(name):
        return True
    spec = PathFinder.find_spec(name)
    return bool(spec and spec.origin and user_files.is_library(Path(spec.origin)))


def _execute(reference: str, file: Path | None, is_namesake: bool) -> ModuleType:
    """A library's namesake is imported under another name."""
    name, written = _module_name(reference), reference.rpartition(":")[0]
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
            if not (file and is_namesake):
                return import_module(name)
            alias = f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
            spec: Any = spec_from_file_location(alias, file)
            sys.modules[alias] = module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            advice = "Put it beside the config or in the working directory, or install it."
            raise InputError(f"there is no module {name}. {advice}") from error
        advice = f"Install {error.name}, or put it beside that module."
        raise InputError(f"{raised(f'importing {name}', error)} {advice}") from error
    except (Exception, SystemExit) as error:
        raise raised(f"importing {name}", error) from error
    finally:
        sys.dont_write_bytecode = writes_none


def _file_of_module(name: str) -> Path | None:
    """Asking a lazy module for an attribute would load it."""
    file = inspect.getattr_static(sys.modules.get(name), "__file__", None)
    return Path(file) if isinstance(file, str) and name != "__main__" else None


def _versions(paths: Iterable[Path]) -> dict[Path, tuple[int, int] | None]:
    """Each file's time and size, or None if it is gone."""
    return {p: (p.stat().st_mtime_ns, p.stat().st_size) if p.exists() else None for p in paths}


def _forget_edited() -> None:
    for reference, (_, versions) in list(_given.items()):
        if _versions(versions) != versions:
            del _given[reference]
    for key, source in list(_sources.items()):
        if edited := dict(_versions(source.versions).items() - source.versions.items()):
            del _sources[key]
            _clear_caches()
            stale = {*edited, *(path for path in source.versions if source.root in path.parents)}
            for name in [name for name in list(sys.modules) if _file_of_module(name) in stale]:
                del sys.modules[name]


def _clear_caches() -> None:
    for cache in _caches:
        cache.cache_clear()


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
