"""All that a worker needs to train a batch. It never sees the run directories or their inputs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ermas.cluster.resources import Needs
from ermas.config import Config
from ermas.engine.interface import Start
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.metrics import METRICS_FILE
from ermas.training.jobs import Options
from ermas.training.session import OpenRun
from ermas_envs.device import Device
from ermas_envs.errors import InputError
from ermas_envs.external.settings import CustomSettings
from ermas_envs.protocol import SettingError


@dataclass(frozen=True)
class PackedRun:
    path: Path
    """On the driver, so only good for messages."""
    name: str
    config: Config
    start: Start
    checkpoint: Checkpoint | None
    rows: bytes
    notices: list[str]


@dataclass(frozen=True)
class Parcel:
    number: int
    """Tells this attempt's messages from those of every other."""
    groups: list[list[PackedRun]]
    """Each group shares an engine."""
    files: dict[str, bytes] | None
    """What the games read or import, by its path on the driver. None for a private Ray, whose
    workers use the files in place, and so also find the data that a user's module opens."""
    options: Options
    needs: Needs

    @property
    def imports_users_code(self) -> bool:
        return any(isinstance(run.config.env, CustomSettings) for g in self.groups for run in g)


def pack(
    number: int, groups: Sequence[Sequence[OpenRun]], options: Options, needs: Needs
) -> Parcel:
    files = None
    if not (options.cluster and options.cluster.is_private):
        names = {name for group in groups for run in group for name in _files_of(run.config)}
        files = {name: Path(name).read_bytes() for name in names}
    unseen = replace(options, progress=False, use_wandb=False, use_tensorboard=False)
    unseen = replace(unseen, device=Device(options.device.name), cluster=None)
    return Parcel(number, [[_packed(run) for run in own] for own in groups], files, unseen, needs)


def _files_of(config: Config) -> list[str]:
    names = []

    def note(name: str) -> Path | None:
        if not (Path(name).is_absolute() and Path(name).is_file()):
            return None
        names.append(name)
        return Path(name)

    try:
        env = config.env.locate_files(note)
    except SettingError as error:
        raise InputError(f"env.{'.'.join(map(str, error.key))}: {error}") from error
    return [*names, *map(str, env.source_files() if isinstance(env, CustomSettings) else ())]


def _packed(run: OpenRun) -> PackedRun:
    path, config = run.directory.path, run.config
    rows = (path / METRICS_FILE).read_bytes() if (path / METRICS_FILE).exists() else b""
    name = path.resolve().name
    return PackedRun(path, name, config, run.start, run.checkpoint, rows, config.env.notices())


def unpack_files(files: dict[str, bytes], folder: Path) -> dict[str, Path]:
    """The copies keep their places relative to each other, so that modules find their packages."""
    copies = {}
    for name, content in files.items():
        copy = copies[name] = folder.joinpath(*Path(os.path.normpath(name)).parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    return copies


def config_here(run: PackedRun, copies: dict[str, Path] | None) -> Config:
    """The run's config, naming the copies of its files."""
    if copies is None:
        return run.config
    env = run.config.env.locate_files(copies.get)
    if differences := set(env.notices()) ^ set(run.notices):
        raise InputError(
            "its game would differ from the driver's. Install the same packages on every node. "
            f"Only one of the two says: {' '.join(sorted(differences))}"
        )
    return run.config.model_copy(update={"env": env})
