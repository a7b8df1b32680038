"""The weights that come with the package: `trained:NAME`, or `trained:NAME/SEED` for one seed."""

from pathlib import Path

from ermas_envs.errors import InputError
from ermas_envs.registry import GAME_NAMES, settings_class

PREFIX = "trained:"
TEST_FILE, ORIGIN_FILE = "test.yaml", "origin.json"


def _folder() -> Path:
    return next(filter(None, (settings_class(game).trained_weights for game in GAME_NAMES)))


def is_trained(source: object) -> bool:
    return isinstance(source, str) and source.strip().startswith(PREFIX)


def run_folder(folder: Path, name: str, seed: int | str) -> Path:
    """Each name is laid out as a sweep over seeds."""
    return folder / name / "points" / f"seed={seed}"


def trained_names() -> dict[str, list[int]]:
    """Each name and its seeds."""
    found: dict[str, list[int]] = {}
    for run in _folder().glob(run_folder(Path(), "*", "*").as_posix()):
        if (seed := run.name.removeprefix("seed=")).isdecimal():
            found.setdefault(run.parents[1].name, []).append(int(seed))
    return {name: sorted(seeds) for name, seeds in sorted(found.items())}


def trained_runs(source: str) -> list[Path]:
    """The runs that `source` names, by seed."""
    name, _, seed = source.strip().removeprefix(PREFIX).strip().partition("/")
    names = trained_names()
    if name not in names:
        choices = ", ".join(PREFIX + each for each in names)
        raise InputError(f"{source}: no such trained weights. Choose from {choices}.")
    seeds = [each for each in names[name] if seed in ("", str(each))]
    if not seeds:
        choices = ", ".join(map(str, names[name]))
        raise InputError(f"{source}: no such seed. Those of {PREFIX}{name} are {choices}.")
    return [run_folder(_folder(), name, each) for each in seeds]


def trained_test() -> Path:
    """The config of the test that the trained planners took."""
    return _folder() / TEST_FILE
