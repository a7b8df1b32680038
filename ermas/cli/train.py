"""`ermas train`"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from ermas.cli import options
from ermas.cli.terminal import FAILED, logger, number, print_table
from ermas_envs.errors import InputError

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the resolved configs as JSON, and write nothing.")
]


def train(
    run_dir: options.RunDir = None,
    config: options.ConfigSource = None,
    overrides: options.Overrides = None,
    bindings: options.Bindings = None,
    seed: options.Seed = None,
    seeds: options.Seeds = None,
    device: options.DeviceName = "auto",
    use_wandb: options.UseWandb = False,
    use_tensorboard: options.UseTensorboard = False,
    dry_run: DryRun = False,
    accept_changes: options.AcceptChanges = False,
    engine: options.EngineName = "native",
    ray: options.RayAddress = None,
    ray_cpus: options.RayCpus = None,
    ray_gpus: options.RayGpus = None,
    ray_retries: options.RayRetries = None,
) -> None:
    """Run DIR/config.yaml, or resume it. A new directory gets the built-in default."""
    from ermas.training import command as training

    choices: dict[str, Any] = {"overrides": overrides or (), "bindings": bindings or ()}
    choices |= {"seed": seed, "seeds": seeds}
    if dry_run:
        source = training.config_source(run_dir and run_dir.expanduser(), config)
        loaded = training.load_and_warn(source, strict=False, **choices)
        print(json.dumps([point.config.to_dict() for point in loaded.points], indent=2))
        return
    if run_dir is None:
        raise InputError("Say where the results go, as in: ermas --run-dir run. See ermas --help.")
    choices |= {"device": device, "use_wandb": use_wandb, "use_tensorboard": use_tensorboard}
    choices["ray"] = options.ray_choice(ray, ray_cpus, ray_gpus, ray_retries)
    result = training.train(
        run_dir, config, engine=engine, accept_changes=accept_changes, **choices
    )
    (_print_sweep if "points" in result.summary else _print_run)(result.run_dir, result.summary)
    if errors := [run.error for run in result.runs if run.error]:
        for error in errors:
            logger.error("%s", error)
        raise typer.Exit(FAILED)


def _print_run(run_dir: Path, summary: Mapping[str, Any]) -> None:
    columns = {"evaluation": "return", "evaluation_se": "± s.e."}
    if (is_exact := summary.get("final_regret_is_exact")) is None:
        columns |= {"regret": "regret (at least)", "exact_regret": "regret (exact)"}
    else:
        columns["final_regret"] = "regret (exact)" if is_exact else "regret (at least)"
    columns |= {"final_regret_se": "± s.e.", "lambda": "λ"}
    columns = {k: v for k, v in columns.items() if any(key.startswith(f"{k}/") for key in summary)}
    agents = sum(key.startswith("evaluation/agent_") for key in summary)
    rows = [
        [player.replace("_", " "), *(number(summary.get(f"{k}/{player}")) for k in columns)]
        for player in ["planner", *(f"agent_{agent}" for agent in range(agents))]
    ]
    print_table(["player", *columns.values()], rows)
    if groups := summary.get("teams_by_epsilon"):
        print("Those are means over all teams. By their ε:")
        regret = "largest regret (exact)" if is_exact else "largest regret (at least)"
        rows = [
            [number(group["epsilon"]) if group["epsilon"] else "selfish", str(group["teams"])]
            + [number(group[key]) for key in ("planner_return", "largest_regret")]
            for group in groups
        ]
        print_table(["ε", "teams", "planner's return", regret], rows)
    if (epsilon := summary.get("epsilon")) is not None:
        share = f", which is {summary['epsilon_share']}" if "epsilon_share" in summary else ""
        print(f"Returns and regrets are sums over an episode. ε is {epsilon:g} per episode{share}.")
    if "guarantee" in summary:
        print(
            "These agents are the selfish teams. Against any agents within ε, the planner's return "
            f"is proven to be at least {number(summary['guarantee'])}."
        )
    print(f"{_effort(summary)}. Seed {summary['seed']}.")
    last = run_dir / "stages" / summary["stages"][-1] if "stages" in summary else run_dir
    if (best := summary.get("pbt/best_member")) is not None:
        print(f"The best member is {best}. Its descent: {last / 'lineage.json'}")
    print(f"Curves: {run_dir / 'curves.png'}")
    if pictures := sorted(last.glob("dense_logs/final-*")):
        print("Pictures:", ", ".join(map(str, pictures)))


def _effort(summary: Mapping[str, Any]) -> str:
    if "sweeps_total" in summary:
        return f"{_counted(summary['sweeps_total'], 'sweep')}, and no sampled steps in training"
    return (
        f"{_counted(summary['iteration'], 'iteration')} and "
        f"{_counted(summary['episodes_total'], 'episode')}, "
        f"{'the last stage ' if 'stages' in summary else ''}"
        f"at {number(summary['perf/steps_per_s'])} steps/s"
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _print_sweep(run_dir: Path, summary: Mapping[str, Any]) -> None:
    rows = [
        [point["name"], "failed" if point["error"] else number(point.get("evaluation/planner"))]
        for point in summary["points"]
    ]
    print_table(["point", "planner's return"], rows)
    print(f"Runs: {run_dir / 'points'}")
