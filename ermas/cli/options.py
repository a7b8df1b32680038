"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

RunDir = Annotated[
    Path | None,
    Option("--run-dir", metavar="DIR", help="Where the results go, and resume from."),
]
ConfigSource = Annotated[
    str | None,
    Option("--config", metavar="FILE_OR_PRESET", help="A YAML file, or a preset's name."),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="SECTION.KEY=VALUE", help="Change one value. Repeatable."),
]
Bindings = Annotated[
    list[str] | None,
    Option("--bind", metavar="PLACEHOLDER=PATH", help="Fill in a placeholder. Repeatable."),
]
Seed = Annotated[int | None, Option("--seed", metavar="N", help="The seed, or the first one.")]
Seeds = Annotated[int | None, Option("--seeds", metavar="K", help="Repeat with K seeds.")]
DeviceName = Annotated[str, Option("--device", metavar="auto|cpu|cuda", help="Where to compute.")]
EngineName = Annotated[
    str,
    Option("--engine", metavar="native|rllib", help="What runs PPO: our own engine, or RLlib."),
]
UseWandb = Annotated[
    bool, Option("--use-wandb", help="Mirror the metrics to W&B; offline without a login.")
]
UseTensorboard = Annotated[
    bool, Option("--use-tensorboard", help="Mirror the metrics to TensorBoard.")
]
