"""`ermas eval`"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ermas.cli import options
from ermas.cli.terminal import FAILED, logger, print_table
from ermas.cli.train import DryRun
from ermas_envs.errors import InputError

if TYPE_CHECKING:
    from ermas.display.tables import Table

Planners = Annotated[
    list[str] | None,
    typer.Option(
        "--planner",
        metavar="NAME=SOURCE",
        help="A run, a sweep, a checkpoint, a weight file, module:function, a .npy or .csv table "
        "of probabilities, trained:NAME, trained:all, uniform, constant:K, best_constant, or in "
        "the economy free_market, us_federal, saez or rates:R. Repeatable: the same NAME again "
        "adds seeds.",
    ),
]
Against = Annotated[
    list[str] | None,
    typer.Option(
        "--against",
        metavar="KEY=V1,V2",
        help="One condition for each value, beside the nominal one. KEY is a config key, a "
        "deviation such as spite, or your own as module:Class. Repeatable.",
    ),
]


def evaluate(
    run_dir: options.RunDir = None,
    planners: Planners = None,
    against: Against = None,
    config: options.ConfigSource = None,
    overrides: options.Overrides = None,
    bindings: options.Bindings = None,
    seed: options.Seed = None,
    seeds: options.Seeds = None,
    device: options.DeviceName = "auto",
    use_wandb: options.UseWandb = False,
    dry_run: DryRun = False,
    ray: options.RayAddress = None,
    ray_cpus: options.RayCpus = None,
    ray_gpus: options.RayGpus = None,
    ray_retries: options.RayRetries = None,
) -> None:
    """Freeze each planner, train unseen agents against it under each condition, and compare."""
    from ermas.evaluation import command
    from ermas.evaluation.tables import verdict

    choices: dict[str, Any] = {"planners": planners or (), "against": against or ()}
    choices |= {"config": config, "overrides": overrides or (), "bindings": bindings or ()}
    choices |= {"seed": seed, "seeds": seeds}
    if dry_run:
        folder = (run_dir or Path()).expanduser()
        _, trials, searches = command.plan(folder, strict=False, **choices)
        if searches:
            logger.warning("A dry run does not search for best_constant, and shows another one.")
        print(json.dumps([trial.job.config.to_dict() for trial in trials], indent=2))
        return
    if run_dir is None:
        raise InputError("Say where the results go, as in: ermas eval --run-dir comparison.")
    choices["ray"] = options.ray_choice(ray, ray_cpus, ray_gpus, ray_retries)
    result = command.evaluate(run_dir, device=device, use_wandb=use_wandb, **choices)
    print(verdict(result.rows), end="\n\n")
    print_tables(result.tables)
    for caveat in result.caveats:
        print(caveat)
    print(f"Results: {result.run_dir / 'results.csv'}\nPlot: {result.run_dir / 'results.png'}")
    exit_on(result.errors)


def print_tables(tables: Iterable["Table"]) -> None:
    for table in tables:
        print(table.title)
        print_table(table.header, table.rows, table.labels)
        print()


def exit_on(errors: list[str]) -> None:
    for error in errors:
        logger.error("%s", error)
    if errors:
        raise typer.Exit(FAILED)
