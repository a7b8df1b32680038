"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from ermas.cluster.settings import LOCAL, RETRIES, RaySettings
from ermas_envs.errors import InputError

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
AcceptChanges = Annotated[
    bool, Option("--accept-changes", help="Resume although a file that the run reads was edited.")
]
RayAddress = Annotated[
    str | None,
    Option(
        "--ray",
        metavar="[ADDRESS]",
        help="Train on a Ray cluster: HOST:PORT, ray://HOST:PORT or auto. Without an address, on "
        "a private Ray on this machine.",
    ),
]
RayCpus = Annotated[
    int | None, Option("--ray-cpus", metavar="N", help="The CPUs that each batch asks for.")
]
RayGpus = Annotated[
    float | None,
    Option("--ray-gpus", metavar="SHARE", help="The share of a GPU that it asks for. Default: 1."),
]
RayRetries = Annotated[
    int | None,
    Option(
        "--ray-retries",
        metavar="N",
        help=f"How often in a row it may lose its worker. Default: {RETRIES}.",
    ),
]

_ADDRESS = re.compile(r"auto|local|\w+://.*|(?!constant:)[^/\\]+:[0-9]+")
_WITH_ARGUMENT = ("audit", "reproduce")


def with_ray_address(arguments: list[str]) -> list[str]:
    """Give a bare `--ray` its value, since Typer has no options whose value is optional."""
    completed = list(arguments)
    for index, word in enumerate(arguments):
        following = arguments[index + 1] if index + 1 < len(arguments) else "-"
        is_argument = arguments[0] in _WITH_ARGUMENT and not _ADDRESS.fullmatch(following)
        if word == "--ray" and (following.startswith("-") or is_argument):
            completed[index] = f"--ray={LOCAL}"
    return completed


def ray_choice(
    address: str | None, cpus: int | None, gpus: float | None, retries: int | None
) -> RaySettings | None:
    if address is not None:
        return RaySettings(address.strip(), cpus, gpus, RETRIES if retries is None else retries)
    for name, value in {"--ray-cpus": cpus, "--ray-gpus": gpus, "--ray-retries": retries}.items():
        if value is not None:
            raise InputError(f"{name}: applies only with --ray. Add that, or leave this out.")
    return None
