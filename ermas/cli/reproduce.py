"""`ermas reproduce`"""

from typing import Annotated

import typer

from ermas.cli import options
from ermas.cli.evaluate import exit_on, print_tables
from ermas_envs.errors import InputError

FigureName = Annotated[
    str, typer.Argument(metavar="FIGURE", help="A name such as fig3, all, or a script of your own.")
]
Budget = Annotated[
    str, typer.Option("--budget", metavar="quick|standard|paper", help="How much to compute.")
]
ListRuns = Annotated[
    bool, typer.Option("--list", help="Show the runs and a time estimate, and write nothing.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in test.seeds=16."),
]


def reproduce(
    figure: FigureName,
    run_dir: options.RunDir = None,
    budget: Budget = "standard",
    list_runs: ListRuns = False,
    overrides: Overrides = None,
    device: options.DeviceName = "auto",
    use_wandb: options.UseWandb = False,
    ray: options.RayAddress = None,
    ray_cpus: options.RayCpus = None,
    ray_gpus: options.RayGpus = None,
    ray_retries: options.RayRetries = None,
) -> None:
    """Make every run behind a figure of the paper, and then the figure."""
    from ermas.figures import command

    if list_runs:
        print_tables(
            each.work_table() for each in command.load_figures(figure, budget, overrides or ())
        )
        return
    if run_dir is None:
        raise InputError("Say where the results go, as in: ermas reproduce fig3 --run-dir fig3.")
    results = command.reproduce(
        figure,
        run_dir,
        budget,
        overrides=overrides or (),
        device=device,
        use_wandb=use_wandb,
        ray=options.ray_choice(ray, ray_cpus, ray_gpus, ray_retries),
    )
    for result in results:
        print_tables(result.tables)
        for caveat in result.caveats:
            print(f"Caveat: {caveat}")
        print(f"Results, plots and method.md: {result.folder}")
    if budget == "quick":
        print("The quick budget only shows that the pipeline works.")
    exit_on([error for result in results for error in result.errors])
