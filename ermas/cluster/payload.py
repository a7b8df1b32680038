"""What the driver sends to a worker for one batch. The worker needs no access to its disk."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ermas.cluster.resources import Needs
from ermas.config import Config
from ermas.engine.interface import Start
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.metrics import METRICS_FILE
from ermas.training.jobs import Job, Options
from ermas_envs.device import Device
from ermas_envs.errors import InputError
from ermas_envs.external.settings import CustomSettings
from ermas_envs.keys import with_texts
from ermas_envs.user_code import references_in, with_located_code


@dataclass(frozen=True)
class PackedRun:
    path: Path
    """The run directory on the driver. The worker uses it only as a name."""
    name: str
    config: Config
    start: Start
    checkpoint: Checkpoint | None
    rows: bytes
    notices: list[str]


@dataclass(frozen=True)
class Inputs:
    """The files that a batch reads or imports. All paths are the driver's."""

    files: dict[Path, bytes]
    working_directory: Path
    import_roots: list[Path]
    """The folders from which the user's modules are imported."""

    @classmethod
    def of(cls, configs: Sequence[Config]) -> "Inputs":
        named = {pair for config in configs for pair in _input_files(config)}
        # A module's name among the inputs is its path from its import root.
        modules = [(Path(name).parts, path) for name, path in named if name.endswith(".py")]
        roots = {path.parents[len(parts) - 1] for parts, path in modules if ".." not in parts}
        return cls({path: path.read_bytes() for _, path in named}, Path.cwd(), sorted(roots))


@dataclass(frozen=True)
class Payload:
    number: int
    """Tells this attempt's messages from those of every other."""
    groups: list[list[PackedRun]]
    """Each group shares an engine."""
    inputs: Inputs | None
    """None for a private Ray, whose workers use the files where they are."""
    options: Options
    needs: Needs

    @property
    def imports_users_code(self) -> bool:
        configs = [run.config for group in self.groups for run in group]
        return any(isinstance(c.env, CustomSettings) or any(references_in(c)) for c in configs)


def pack(
    number: int, groups: Sequence[Sequence[Job]], options: Options, needs: Needs, in_place: bool
) -> Payload:
    """`in_place` says that the worker can read the driver's files."""
    inputs = None if in_place else Inputs.of([run.config for group in groups for run in group])
    # The driver shows the progress and feeds the mirrors.
    options = replace(options, progress=False, use_wandb=False, use_tensorboard=False)
    options = replace(options, device=Device(options.device.name), cluster=None)
    packed = [[_packed(run) for run in group] for group in groups]
    return Payload(number, packed, inputs, options, needs)


def _packed(run: Job) -> PackedRun:
    path, config = run.path, run.config
    rows = (path / METRICS_FILE).read_bytes() if (path / METRICS_FILE).exists() else b""
    name = path.resolve().name
    return PackedRun(path, name, config, run.start, run.checkpoint, rows, config.env.notices())


def _input_files(config: Config) -> Iterator[tuple[str, Path]]:
    """Each task of a curriculum may read files of its own."""
    for files in [config.input_files(), *(task.input_files() for task in config.tasks())]:
        yield from ((name, Path(os.path.normpath(path))) for name, path in files.items())


@contextmanager
def unpacked(inputs: Inputs | None, folder: Path) -> Iterator[dict[str, Path]]:
    """Copy the inputs into `folder`, and work there as the driver works among the originals.

    The copies keep their places relative to each other and to the working directory, so relative
    paths and imports find them. Gives each copy by its path on the driver.
    """
    if inputs is None:
        yield {}
        return

    def copy_of(path: Path) -> Path:
        return folder.joinpath(*path.parts[1:])

    for path, content in inputs.files.items():
        copy_of(path).parent.mkdir(parents=True, exist_ok=True)
        copy_of(path).write_bytes(content)
    copy_of(inputs.working_directory).mkdir(parents=True, exist_ok=True)
    sys.path += [str(copy_of(root)) for root in inputs.import_roots]
    try:
        with chdir(copy_of(inputs.working_directory)):
            yield {str(path): copy_of(path) for path in inputs.files}
    except InputError as error:  # The user knows the files by their paths on the driver.
        raise InputError(str(error).replace(str(folder), "")) from error


def worker_config(run: PackedRun, copies: dict[str, Path]) -> Config:
    """The run's config, naming the copies of its files."""
    moved = with_texts(run.config, lambda text: _copy_of(text, copies))
    config: Config = with_located_code(moved, copies.get)
    notices = config.env.notices()
    for original, copy in copies.items():
        notices = [notice.replace(str(copy), original) for notice in notices]
    if differences := set(notices) ^ set(run.notices):
        raise InputError(
            "its game would differ from the driver's. Install the same packages on every node. "
            f"Only one of the two says: {' '.join(sorted(differences))}"
        )
    return config


def _copy_of(text: str, copies: dict[str, Path]) -> str:
    return str(copies[path]) if (path := os.path.normpath(text)) in copies else text
