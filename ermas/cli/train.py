"""`ermas train`"""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from ermas.cli import options
from ermas.cli.terminal import FAILED, logger, number, print_table
from ermas_envs.errors import InputError

PLANNERS = {
    "planner": "this planner",
    "uniform": "the uniform planner",
    "best_constant": "the best constant",
    "best_possible": "the best possible",
}
KINDS = {"exact": "exact", "bound": "guaranteed", "estimate": "estimate"}
LEVEL = 0.02
"""Two planners are level if they differ by at most this share of the range of those shown."""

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
    from ermas import train_command as training
    from ermas.config.presets import config_source

    choices: dict[str, Any] = {"overrides": overrides or (), "bindings": bindings or ()}
    choices |= {"seed": seed, "seeds": seeds}
    if dry_run:
        source = config_source(run_dir and run_dir.expanduser(), config)
        choices |= {"run_dir": run_dir and run_dir.expanduser(), "published": engine == "rllib"}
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
    if "points" in result.summary:
        _print_sweep(result.run_dir, result.summary)
    else:
        _print_standing(result.run_dir, result.summary)
        _print_run(result.run_dir, result.summary, result.remarks)
    if errors := [run.error for run in result.runs if run.error]:
        for error in errors:
            logger.error("%s", error)
        raise typer.Exit(FAILED)


def _print_standing(run_dir: Path, summary: Mapping[str, Any]) -> None:
    """The planner's worst case beside those of planners that need no training."""
    if (epsilon := summary.get("epsilon")) is None:
        return
    agents = f"against agents whose regret is at most ε = {epsilon:g}"
    if not (standing := summary.get("standing")):
        if summary.get("worst_case_is_proven") and "worst_case" in summary:
            print(f"The planner's worst case {agents} is at least {number(summary['worst_case'])}.")
        elif "estimated_worst_case" in summary:
            estimate = number(summary["estimated_worst_case"])
            print(f"The planner's worst case {agents} is about {estimate}, going by its teams.")
        audit = [
            "ermas",
            "audit",
            str(run_dir),
            "uniform",
            "best_constant",
            f"--epsilon={epsilon:g}",
        ]
        print(f"To set it beside a uniform and a constant planner, run: {shlex.join(audit)}\n")
        return
    print(f"The planner's worst return {agents}. Higher is better.")
    rows = [
        [
            name,
            number(own["value"]),
            KINDS[own["kind"]] + f", at {own['constant']}" * bool(own["constant"]),
        ]
        for key, name in PLANNERS.items()
        if (own := standing.get(key))
    ]
    print_table(["planner", "worst case", "kind"], rows)
    values = {key: own["value"] for key, own in standing.items()}
    margin = LEVEL * (max(values.values()) - min(values.values()))
    verdicts = []
    for key in ("uniform", "best_constant"):
        lead = values["planner"] - values[key]
        verdict = "beats" if lead > margin else "LOST to" if lead < -margin else "is level with"
        verdicts.append(
            f"{verdict} {PLANNERS[key]}" + f" by {number(abs(lead))}" * (abs(lead) > margin)
        )
    print(f"This planner {verdicts[0]}, and {verdicts[1]}.")
    if values["planner"] < max(values["uniform"], values["best_constant"]) - margin:
        print(
            "It may be in a local optimum. Try several seeds, as with --seeds 5, or train longer."
        )
    print()


def _print_run(run_dir: Path, summary: Mapping[str, Any], remarks: Sequence[str]) -> None:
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
    for remark in remarks:
        print(remark)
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
