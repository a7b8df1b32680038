"""`ermas design`"""

import json
from typing import Annotated

from typer import Option

from ermas.cli import options
from ermas.cli.audit import Epsilons
from ermas.cli.evaluate import print_tables
from ermas_envs.errors import InputError

AsJson = Annotated[bool, Option("--json", help="Print only the designs, as JSON.")]
Effort = Annotated[
    str, Option("--effort", metavar="quick|standard|thorough", help="How long to search.")
]
UseWandb = Annotated[
    bool, Option("--use-wandb", help="Log the results to W&B; offline without a login.")
]


def design(
    run_dir: options.RunDir = None,
    config: options.ConfigSource = None,
    epsilons: Epsilons = None,
    overrides: options.Overrides = None,
    effort: Effort = "standard",
    seed: options.Seed = None,
    as_json: AsJson = False,
    use_wandb: UseWandb = False,
) -> None:
    """Find the parameters of a mechanism that do best in the worst case, at each ε."""
    from ermas.designing import command

    if run_dir is None:
        raise InputError("--run-dir: is missing. Say where the results go.")
    result = command.design(
        run_dir,
        config,
        epsilons or None,
        overrides=overrides or (),
        effort=effort,
        seed=seed or 0,
        use_wandb=use_wandb,
    )
    if as_json:
        keys = ("rows", "nominal_design", "comparison")
        print(json.dumps({key: getattr(result, key) for key in keys}, indent=2))
        return
    print_tables(result.tables)
    print(*result.notes, sep="\n")
    print(
        f"Results: {result.folder / 'design.json'}\nPlot: {result.folder / 'design.png'} and .pdf"
    )
