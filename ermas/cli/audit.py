"""`ermas audit`"""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from ermas.cli import options
from ermas.cli.evaluate import print_tables
from ermas.cli.terminal import logger

if TYPE_CHECKING:
    from ermas.auditing.command import AuditResult

Targets = Annotated[
    list[str] | None,
    Argument(
        metavar="TARGET…",
        help="A .nfg, .npy or .npz game, or planners in one game: runs, checkpoints, weight files, "
        "tables, module:function, uniform, constant:K or best_constant. Without a run, pass "
        "--config. With --parameters, a mechanism's config.",
    ),
]
Epsilons = Annotated[
    list[str] | None,
    Option(
        "--epsilon",
        metavar="E1,E2",
        help="The regrets tolerated, as numbers or as shares such as 1%,5%. Default: 0,5%,20%.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print only the curve, as JSON.")]
Out = Annotated[
    Path | None,
    Option("--out", metavar="DIR", help="Where the results go. Default for a run: RUN/audit."),
]
Planner = Annotated[
    str | None,
    Option("--planner", metavar="K", help="In a game file: the planner's name, or number from 1."),
]
Strategy = Annotated[
    str | None,
    Option("--strategy", metavar="P1,P2", help="Its probabilities. Default: each action in turn."),
]
Parameters = Annotated[
    list[str] | None,
    Option("--parameters", metavar="NAME=X,NAME=Y", help="The parameters of a mechanism."),
]
Layout = Annotated[
    str | None,
    Option(
        "--layout",
        metavar="players_last|players_first",
        help="Which axis of a NumPy game holds the players, where both would fit.",
    ),
]
Concept = Annotated[
    str | None,
    Option(
        "--concept",
        metavar="coarse|correlated",
        help="In a game file: correlated lets a deviation depend on the action that it replaces.",
    ),
]
AcceptChanges = Annotated[
    bool, Option("--accept-changes", help="Audit a run although its game's files were edited.")
]
Method = Annotated[
    str,
    Option(
        "--method",
        metavar="auto|program|sampler|teams",
        help="Force the linear program or the sampler of normal-form games, or adversary teams.",
    ),
]
Effort = Annotated[
    str, Option("--effort", metavar="quick|standard|thorough", help="How hard to search and check.")
]
Episodes = Annotated[
    int | None, Option("--episodes", metavar="N", help="The training budget of adversary teams.")
]
ProbeIterations = Annotated[
    int | None,
    Option(
        "--probe-iterations",
        metavar="N",
        help="How long the probes train that measure a team's regret.",
    ),
]


def audit(
    targets: Targets = None,
    epsilons: Epsilons = None,
    as_json: AsJson = False,
    out: Out = None,
    planner: Planner = None,
    strategy: Strategy = None,
    parameters: Parameters = None,
    layout: Layout = None,
    concept: Concept = None,
    accept_changes: AcceptChanges = False,
    method: Method = "auto",
    effort: Effort = "standard",
    episodes: Episodes = None,
    probe_iterations: ProbeIterations = None,
    config: options.ConfigSource = None,
    overrides: options.Overrides = None,
    bindings: options.Bindings = None,
    seed: options.Seed = None,
    device: options.DeviceName = "auto",
    ray: options.RayAddress = None,
    ray_cpus: options.RayCpus = None,
    ray_gpus: options.RayGpus = None,
    ray_retries: options.RayRetries = None,
) -> None:
    """Find a planner's worst case when each agent's regret is at most ε."""
    from ermas.auditing import command

    result = command.audit(
        targets or [],
        epsilons or None,
        out=out,
        planner=planner,
        strategy=strategy,
        parameters=parameters or None,
        config=config,
        overrides=overrides or (),
        bindings=bindings or (),
        method=method,
        effort=effort,
        episodes=episodes,
        probe_iterations=probe_iterations,
        seed=seed or 0,
        device=device,
        ray=options.ray_choice(ray, ray_cpus, ray_gpus, ray_retries),
        layout=cast("Any", layout),
        concept=cast("Any", concept),
        accept_changes=accept_changes,
    )
    if as_json:
        _print_json(result, with_shares=any("%" in each for each in epsilons or ()))
    else:
        _print_text(result)


def _print_json(result: "AuditResult", with_shares: bool) -> None:
    from ermas.auditing.findings import printed_point, reasons

    curve = [printed_point(point, with_shares) for point in result.curve]
    print(json.dumps({"curve": curve}, indent=2))
    for line in result.notes + reasons(result.curve):
        logger.info("%s", line)


def _print_text(result: "AuditResult") -> None:
    from ermas.auditing.findings import answer_table, reasons

    print_tables([answer_table(result.curve, result.objective)])
    left_to_report = result.background if result.folder else []
    for line in reasons(result.curve) + [n for n in result.notes if n not in left_to_report]:
        print(line)
    if any(point["kind"] == "estimate" for point in result.curve):
        print("An estimate has a 95% interval, and proves nothing: worse agents may exist.")
    if (step := result.audited.get("step")) is not None:
        print(f"Checkpoint: step {step:,}")
    if result.folder:
        print(f"Plot: {result.folder / 'audit.png'}")
        print(f"Details: ermas report {shlex.quote(str(result.folder))}")
