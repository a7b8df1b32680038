"""Finding a config: in a run directory, or among the presets."""

from difflib import get_close_matches
from pathlib import Path

from ermas_envs.errors import InputError

DEFAULT_PRESET = "coop_bimatrix_3/default"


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
    paths = set(_preset_folder().glob("*/*.yaml")) - set(figure_presets().values())
    return sorted(f"{path.parent.name}/{path.stem}" for path in paths)


def figure_presets() -> dict[str, Path]:
    """The files behind `ermas reproduce`, by name. They are not training configs."""
    return {path.stem: path for path in sorted(_preset_folder().glob("figures/*.yaml"))}


def preset_path(name: str) -> Path:
    """The file of `family/name`, which may also be written `yamls/family/name.yaml`."""
    short = Path(name).as_posix().removeprefix("yamls/").removesuffix(".yaml")
    names = preset_names()
    if short not in names:
        close = get_close_matches(short, names, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"The presets are {', '.join(names)}."
        raise InputError(f"{name}: there is no such file or preset. {advice}")
    return _preset_folder() / f"{short}.yaml"
