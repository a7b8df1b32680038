"""Finding a config: in a run directory, or among the presets."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any

from ermas.config.recorded import RESOLVED_FILE
from ermas_envs.errors import InputError

DEFAULT_PRESET = "coop_bimatrix_3/default"

Source = str | PathLike[str] | Mapping[str, Any]
Changes = Sequence[str] | Mapping[str, Any]


def find_config(run_dir: Path | str) -> Path | None:
    """The directory's `config.yaml` or `config.yml`."""
    paths = [Path(run_dir) / name for name in ("config.yaml", "config.yml")]
    try:
        found = [path for path in paths if path.exists() or path.is_symlink()]
    except OSError as error:
        raise InputError(f"{run_dir}: cannot read this directory: {error.strerror}.") from None
    if len(found) > 1:
        raise InputError(f"{run_dir}: holds both config.yaml and config.yml. Keep one.")
    return found[0] if found else None


def _preset_folder() -> Path:
    package = Path(__file__).resolve().parents[1]
    installed = package / "presets"
    return installed if installed.is_dir() else package.parent / "yamls"


def preset_names() -> list[str]:
    """Each preset as `family/name`."""
    return sorted(f"{path.parent.name}/{path.stem}" for path in _preset_folder().glob("*/*.yaml"))


def preset_path(name: str) -> Path:
    """The file of `family/name`, which may also be written `yamls/family/name.yaml`."""
    short = Path(name).as_posix().removeprefix("yamls/").removesuffix(".yaml")
    names = preset_names()
    if short not in names:
        close = get_close_matches(short, names, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"The presets are {', '.join(names)}."
        raise InputError(f"{name}: there is no such file or preset. {advice}")
    return _preset_folder() / f"{short}.yaml"


def is_unused(run_dir: Path) -> bool:
    try:
        return not run_dir.exists() or all(p.name.startswith(".") for p in run_dir.iterdir())
    except OSError as error:
        raise InputError(f"{run_dir}: cannot be a run directory: {error.strerror}.") from error


def config_source(run_dir: Path | None, config: Source | None) -> Path | Mapping[str, Any]:
    """`config` if given, else the directory's own, else in a new directory the default."""
    if isinstance(config, Mapping):
        return config
    if config is not None:
        path = Path(config).expanduser()
        if path.is_dir():
            return find_config(path) or path
        is_file = path.exists() or path.is_symlink()
        return path if is_file else preset_path(str(config))
    if run_dir is None or is_unused(run_dir):
        return preset_path(DEFAULT_PRESET)
    if own := find_config(run_dir):
        return own
    if (run_dir / RESOLVED_FILE).exists():
        return run_dir / RESOLVED_FILE
    raise InputError(
        f"{run_dir}: is not empty, but has no config.yaml. Put one there, pass --config, or "
        "choose a new directory to run the built-in default."
    )
