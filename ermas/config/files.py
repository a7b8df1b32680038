"""The paths in a config: placeholders, relative paths, weights and the games' own files."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ermas.config.messages import blame, explain
from ermas.config.recorded import recorded_paths
from ermas.config.schema import CONSTANT, WEIGHT_KEYS, GeneralSettings
from ermas.config.trained import is_trained, trained_runs
from ermas.config.tree import KeyPath, Tree, locate, refusal
from ermas_envs import user_code
from ermas_envs.errors import InputError
from ermas_envs.protocol import GameSettings, SettingError

Bindings = Iterable[str] | Mapping[str, str | Path]

_PLACEHOLDER = re.compile(r"(YOUR|AIE)_[A-Z0-9_]+")
_PUBLISHED_NAME = re.compile(r"(agent|planner)\.tf\.weights\.global-step-(\d+|latest)")


def _absolute(folder: Path, text: str | Path) -> Path:
    # Path.expanduser raises for a name such as "~old", which may be an ordinary folder.
    return Path(os.path.normpath(folder.resolve() / os.path.expanduser(text)))  # noqa: PTH111


def _exists(path: Path) -> bool:
    """False, rather than an exception, for a name that is too long or may not be read."""
    return os.path.exists(path)  # noqa: PTH110


def _parse_bindings(bindings: Bindings) -> dict[str, Path]:
    if isinstance(bindings, Mapping):
        bindings = [f"{name}={path}" for name, path in bindings.items()]
    bound: dict[str, Path] = {}
    for binding in bindings:
        name, _, text = (part.strip() for part in binding.partition("="))
        if not name or not text:
            raise InputError(f"--bind {binding}: write it as PLACEHOLDER=PATH.")
        path = _absolute(Path.cwd(), text)
        if bound.setdefault(name, path) != path:
            raise InputError(f"--bind {binding}: {name} is already bound to {bound[name]}.")
    return bound


class Files:
    """Makes the paths of one file's points absolute, and gathers the warnings."""

    def __init__(
        self,
        folder: Path | None,
        bindings: Bindings,
        strict: bool,
        source: str,
        named: Iterable[str] = (),
    ):
        """`folder` is the config's. `named` holds the texts of a config that is located already."""
        self.folder = folder
        self.recorded = {text: Path(text) for text in named if Path(text).is_absolute()}
        self.recorded |= recorded_paths(folder) if folder else {}
        self.bindings = _parse_bindings(bindings)
        self.unused = set(self.bindings)
        self.strict, self.source = strict, source
        self.warnings: list[str] = []
        self._games: dict[str, GameSettings] = {}
        self._weights: dict[str, str] = {}

    def find(self, text: str) -> Path | None:
        return next((path for path in self._candidates(text) if _exists(path)), None)

    def find_file(self, text: str) -> Path | None:
        return next(filter(os.path.isfile, self._candidates(text)), None)

    def game(self, env: GameSettings, tree: Tree) -> GameSettings:
        """The settings with their files located and checked."""
        identity = env.model_dump_json()
        if identity not in self._games:
            try:
                self._games[identity] = env.locate_files(self.find)
            except SettingError as error:
                raise explain(error, type(env), tree, ("env",), self.source) from None
            except InputError as error:
                raise blame(tree, ("env",), str(error), self.source) from None
            self.warnings += self._games[identity].notices()
        return self._games[identity]

    def weights(self, general: GeneralSettings, tree: Tree) -> GeneralSettings:
        """The section with each weight path bound and absolute."""
        given = {key: text for key in WEIGHT_KEYS if (text := getattr(general, key))}
        for key, text in given.items():
            if text not in self._weights:
                path = self._weight_path(text, tree, ("general", key))
                self._weights[text] = self._weights[path] = path
        return general.model_copy(update={key: self._weights[text] for key, text in given.items()})

    def _candidates(self, text: str) -> list[Path]:
        if "\0" in text:
            return []
        first, _, rest = text.replace("\\", "/").partition("/")
        if first in self.bindings:
            self.unused.discard(first)
            return [self.bindings[first] / rest.lstrip("/")]
        spellings = dict.fromkeys([text, text.replace("\\", "/")])
        return [path for spelling in spellings for path in self._places(spelling)]

    def _places(self, text: str) -> list[Path]:
        """A run copies its config but not the files beside it, so its records say where to look."""
        if text in self.recorded:
            return [self.recorded[text]]
        own = self.folder and _absolute(self.folder, text)
        recorded = user_code.among(self.recorded.values())(text)
        neighbours = dict.fromkeys(path.parent for path in self.recorded.values())
        beside = [_absolute(folder, text) for folder in neighbours]
        places = [own, recorded, _absolute(Path.cwd(), text), *filter(_exists, beside)]
        return [place for place in places if place]

    def _weight_path(self, text: str, tree: Tree, key: KeyPath) -> str:
        if text.startswith(CONSTANT):
            return text
        if is_trained(text):
            try:
                trained_runs(text)
            except InputError as error:
                self._report(tree, key, str(error))
            return text
        first = re.split(r"[/\\]", text)[0]
        candidates = self._candidates(text)
        is_unbound = _PLACEHOLDER.fullmatch(first) and first not in self.bindings
        if is_unbound and not self.find(first):
            self._report(tree, key, f"{first} is a placeholder. Add --bind {first}=PATH.")
            return text
        if not candidates:
            raise blame(tree, key, "is not a valid path.", self.source)
        path = min(candidates, key=_missing_parts)
        if not _may_hold_weights(path):
            problem = f"there is nothing at {path}. Give a run directory or a weight file."
            self._report(tree, key, problem)
        return str(path)

    def _report(self, tree: Tree, key: KeyPath, problem: str) -> None:
        place, name, _ = locate(tree, key)
        error = refusal(place or self.source, f"{name}: {problem}")
        if self.strict:
            raise error
        self.warnings.append(str(error))


def _missing_parts(path: Path) -> int:
    return sum(not _exists(prefix) for prefix in [path, *path.parents])


def _may_hold_weights(path: Path) -> bool:
    """A published file name may stand for the weights of the run whose folder holds it.

    So may `ckpts`, which a run with stages lacks.
    """
    folder = path.parent if _PUBLISHED_NAME.fullmatch(path.name) else path
    has_parts = any(_exists(folder.parent / name) for name in ("stages", "points"))
    return _exists(folder) or (folder.name == "ckpts" and has_parts)
