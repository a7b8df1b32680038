"""A job is one run to train; an outcome is what became of it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ermas.config import Config
from ermas.engine.interface import Start
from ermas.runs.checkpoints import Checkpoint
from ermas_envs.device import CPU, Device


class RunFailedError(RuntimeError):
    """Training started, but could not reach its budget."""


class LostWorkerError(RunFailedError):
    """A process that helped a run was killed or crashed. The run can go on from its checkpoint."""


@dataclass(frozen=True)
class Job:
    config: Config
    path: Path
    where: Callable[[str], str] | None = None
    """From a dotted key to its `file:line`, for messages."""
    hands_on: bool = False
    """Whether it is a stage that another follows."""
    starts: Mapping[Path, Start] = field(default_factory=dict, compare=False, repr=False)
    """The weights that checking it, or its stages, has loaded. These are not checked again."""
    checkpoint: Checkpoint | None = field(default=None, compare=False, repr=False)
    """The point from which it continues, once its directory is open."""

    @property
    def start(self) -> Start:
        checkpoint = self.checkpoint
        return (
            Start(checkpoint.agents, checkpoint.planner) if checkpoint else self.starts[self.path]
        )


@dataclass(frozen=True)
class Options:
    """How to run jobs. Only `engine` changes a result on the CPU."""

    device: Device = CPU
    use_wandb: bool = False
    use_tensorboard: bool = False
    progress: bool = True
    plots: bool = True
    """Whether each run ends with pictures, and a robust method's with a check of its regret."""
    group: str | None = None
    """The W&B group."""
    engine: str = "native"
    cluster: "Executor | None" = None
    """With one, batches train on its workers, and `device` is theirs."""


@dataclass(frozen=True)
class Outcome:
    path: Path
    summary: dict[str, Any] = field(default_factory=dict)
    """What `summary.json` holds. Empty if the run failed."""
    error: str | None = None


class Executor(Protocol):
    """Trains batches somewhere else than in this process, as a Ray cluster does."""

    def workers(self, options: Options) -> int:
        """How many batches it can train at once."""

    def train(
        self, batches: Sequence[list[Job]], options: Options, alone: bool
    ) -> Iterator[list[Outcome]]:
        """The outcomes of each batch, as it ends. See `ermas.training.runner` for `alone`."""
