"""A job is one run to train; an outcome is what became of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ermas.config import Config
from ermas_envs.device import CPU, Device


@dataclass(frozen=True)
class Job:
    config: Config
    path: Path
    where: Callable[[str], str] | None = None
    """From a dotted key to its `file:line`, for messages."""
    hands_on: bool = False
    """Whether it is a stage that another follows."""


@dataclass(frozen=True)
class Options:
    """How to run jobs. Only `engine` changes a result on the CPU."""

    device: Device = CPU
    use_wandb: bool = False
    use_tensorboard: bool = False
    progress: bool = True
    plots: bool = True
    """Whether each run ends with pictures."""
    group: str | None = None
    """The W&B group."""
    engine: str = "native"


@dataclass(frozen=True)
class Outcome:
    path: Path
    summary: dict[str, Any] = field(default_factory=dict)
    """What `summary.json` holds. Empty if the run failed."""
    error: str | None = None
