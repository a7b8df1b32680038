"""All that a worker needs to train a batch. It never sees the run directories or their inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.formats import sha256
from ermas.runs.metrics import METRICS_FILE
from ermas.training.jobs import Options
from ermas.training.session import OpenRun
from ermas_envs.device import Device
from ermas_envs.errors import InputError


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
    files: dict[str, bytes]
    """The files that the games read, by the path in the config."""
    options: Options
    cpus: int


def pack(number: int, groups: Sequence[Sequence[OpenRun]], options: Options, cpus: int) -> Parcel:
    files: dict[str, bytes] = {}

    def take(name: str) -> Path | None:
        if not (Path(name).is_absolute() and Path(name).is_file()):
            return None
        if name not in files:
            files[name] = Path(name).read_bytes()
        return Path(name)

    for run in (run for group in groups for run in group):
        run.config.env.locate_files(take)
    unseen = replace(options, progress=False, use_wandb=False, use_tensorboard=False)
    unseen = replace(unseen, device=Device(options.device.name), cluster=None)
    return Parcel(number, [[_packed(run) for run in own] for own in groups], files, unseen, cpus)


def _packed(run: OpenRun) -> PackedRun:
    path, config = run.directory.path, run.config
    rows = (path / METRICS_FILE).read_bytes() if (path / METRICS_FILE).exists() else b""
    name = path.resolve().name
    return PackedRun(path, name, config, run.start, run.checkpoint, rows, config.env.notices())


def unpack_files(parcel: Parcel, folder: Path) -> dict[str, Path]:
    copies = {}
    for name, content in parcel.files.items():
        copy = copies[name] = folder / sha256(name.encode(errors="replace"))[:12] / Path(name).name
        copy.parent.mkdir(parents=True)
        copy.write_bytes(content)
    return copies


def config_here(run: PackedRun, copies: dict[str, Path]) -> Config:
    """The run's config, naming the copies of its files."""
    env = run.config.env.locate_files(copies.get)
    if differences := set(env.notices()) ^ set(run.notices):
        raise InputError(
            "its game would differ from the driver's. Install the same packages on every node. "
            f"Only one of the two says: {' '.join(sorted(differences))}"
        )
    return run.config.model_copy(update={"env": env})
