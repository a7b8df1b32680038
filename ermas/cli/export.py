"""`ermas export`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ermas.cli import options

PlannerSource = Annotated[
    str,
    Argument(
        metavar="DIR", help="A run, a checkpoint, a weight file, a table, uniform or constant:K."
    ),
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="keras|saved_model|torch",
        help="Default: torch, or keras if --output ends in .keras.",
    ),
]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "--out",
        metavar="PATH",
        help="The model, or a directory for it. Default: DIR/export for a run, or else here.",
    ),
]
Force = Annotated[bool, Option("--force", help="Replace what is there.")]


def export(
    source: PlannerSource,
    format_name: Format = None,
    output: Output = None,
    force: Force = False,
    config: options.ConfigSource = None,
    overrides: options.Overrides = None,
) -> None:
    """Write the planner as a model that runs without ermas, and print its path.

    PATH.json describes its inputs and outputs. A planner that does not come from a run
    needs --config, which says what the game is.
    """
    from ermas.export.command import export_planner

    changes = overrides or ()
    print(
        export_planner(source, format_name, output, config=config, overrides=changes, force=force)
    )
