"""Figure 4, with the training settings in fig4.yaml.

Taxpayers first learn under a new tax schedule and risk aversion in each episode. This is repeated
with many seeds. A planner then learns against several trainings at once, one for each team.

Each seed of the test has a further training of taxpayers, named in the column taxpayers. They adapt
to every policy under every condition, and are then measured.

A trial whose condition changes only the game is checked. It is sound if no agent gains beyond its
95% margin by doing nothing, by going back to its starting policy or by following a script. If not,
the agent with the surest gain switches to that deviation, and the trial is checked on new episodes,
up to soundness.most_switches times. The results after the last switch count, sound or not.

An oracle is the rule that plain PPO finds when it trains under the test condition itself.

Welfare is equality × productivity, and productivity is the sum of the agents' coin.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Self

from pydantic import model_validator

from ermas.config import Config
from ermas.config.tree import Tree, leaves, merge
from ermas.display.intervals import estimate
from ermas.evaluation.measuring import final_returns
from ermas.evaluation.plots import KEY, add_legend, draw_comparison, look
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import (
    Rows,
    column_means,
    each_condition,
    lead_tables,
    mean_table,
)
from ermas.figures import settings
from ermas.figures.cost import training_steps
from ermas.figures.presenting import Tables, plot, present_audit
from ermas.figures.settings import Candidate, Seeds, Split
from ermas.figures.shipping import Shipped, ship
from ermas.figures.soundness import Soundness, check_agents, soundness_tables
from ermas.figures.study import Study, Trained
from ermas.trials.conditions import NOMINAL, parse_conditions
from ermas_envs.economy.checks import check_warm_up
from ermas_envs.protocol import SettingError

TITLE = "Figure 4: tax policies against unseen taxpayers in the Gather-Trade-Build economy"
CAVEATS = [
    "The methods randomisation and ermas_randomised train on the whole range of risk aversion that "
    "they are tested on. The others train only at the nominal value.",
    "Each learned method chooses between two starts, on one seed and one training of taxpayers. "
    "The other settings were chosen by hand, and are hardly tuned.",
    "Agents adapt briefly, so under a large entropy_coeff they may still be getting noisier.",
    "After a switch, nobody learns further, and the Saez formula keeps its earlier incomes. "
    "Validation and the audit start from the agents as they adapted, without switches.",
]

# The nominal condition has 0.23 and 0.003.
CONDITIONS = {"isoelastic_eta": [0.11, 0.19, 0.27, 0.35], "entropy_coeff": [0.025, 0.25, 2.5]}
VALIDATION_CONDITIONS = {"isoelastic_eta": [0.14, 0.32]}
WORST_CASES = {"risk aversion": ["isoelastic_eta"], "noise": ["entropy_coeff"]}

WELFARE = "equality_x_productivity"
MEASURES = {WELFARE: "welfare", "equality": "equality", "productivity": "productivity"}
COLUMNS = {
    "Build/total_builds": "houses",
    "Trade/n_trades": "trades",
    "PeriodicTax/avg_effective_tax_rate": "effective_tax_rate",
    "PeriodicTax/avg_bracket_rate/": "tax_rate/",
    "PeriodicTax/bracket_occupancy/": "bracket_share/",
    "gain/": "gain/",
    "schedule/tax_cap": "tax_cap",
    "schedule/labor_weight": "labor_weight",
}
"""How the names of the game's metrics that `results.csv` keeps begin, there and in the game."""


class Settings(settings.Settings):
    phase_one: Tree
    """How taxpayers learn. This and the next are each laid over `config`."""
    planners: Tree
    """What all the learned methods share."""
    taxpayers: Seeds
    """The trainings of taxpayers with which planners learn."""
    validation_taxpayers: Seeds
    test_taxpayers: Seeds
    oracles: bool = False
    """Also train the chosen `ppo` under each test condition, and test it only there."""
    soundness: Soundness | None = None
    trained: Shipped = Shipped()

    @model_validator(mode="after")
    def _test_agents_are_unseen(self) -> Self:
        for key in ("validation_taxpayers", "test_taxpayers"):
            if set(getattr(self, key).seed_range) & set(self.taxpayers.seed_range):
                raise SettingError(key, "planners train with these seeds. Choose others.")
        return self


def run(study: Study[Settings]) -> None:
    given = study.settings
    winners = study.choose(given.candidates(given.planners), partial(validate, study))
    methods = [train(study, each, given.test.seed_range) for each in winners]
    rows = test(study, methods, given.test, given.test_taxpayers)
    study.rows["results"] = rows + (test_oracles(study, winners) if given.oracles else [])
    study.audit_tested(winners, rows)
    agents = {
        name: taxpayers(study, getattr(given, name)) for name in ("taxpayers", "test_taxpayers")
    }
    changes = {"general.restore_tf_weights_agents": "trained:test_taxpayers"}
    ship(study, given.trained, agents, methods, changes | dict(leaves(given.trained.test_agents)))


def check(config: Config) -> None:
    steps = training_steps(config) // (config.ermas.teams * config.trainer.envs)
    check_warm_up(config.env.stretched(config.schedule_stretch), config.trainer.envs, steps)


def taxpayers(study: Study[Settings], trainings: Seeds) -> Trained:
    config = merge(study.settings.config, study.settings.phase_one)
    return study.train(Candidate("phase_one", "", config), trainings.seed_range)


def train(study: Study[Settings], candidate: Candidate, seeds: Sequence[int]) -> Trained:
    if candidate.planner:
        return study.train(candidate, seeds)
    return study.train(
        candidate, seeds, agents=study.as_teams(taxpayers(study, study.settings.taxpayers))
    )


def validate(study: Study[Settings], candidates: Sequence[Candidate], split: Split) -> list[Row]:
    """A policy that does not learn is a baseline, and is chosen for nominal agents alone."""
    rows = []
    for each in candidates:
        own = split.model_copy(update={"conditions": {}}) if each.planner else split
        trained = train(study, each, split.seed_range)
        rows += test(study, [trained], own, study.settings.validation_taxpayers)
    return rows


def test_oracles(study: Study[Settings], winners: Sequence[Candidate]) -> list[Row]:
    """One planner for each condition, which meets every seed's taxpayers."""
    given, rows = study.settings, []
    if (ppo := next((each for each in winners if each.method == "ppo"), None)) is None:
        return []
    for condition in parse_conditions(given.test.against, study.nominal({}))[1:]:  # Not nominal
        # Taxpayers see their risk aversion, but must learn to be noisy.
        adapts = f"general.train_agents={not condition.changes[0].startswith('env.')}"
        candidate = ppo.changed([*condition.changes, adapts])._replace(method="oracle")
        trained = train(study, candidate, given.test.seed_range[:1])
        runs = {seed: run for seed in given.test.seed_range for run in trained.runs.values()}
        oracle = [Trained(candidate, runs)]
        rows += test(study, oracle, given.test, given.test_taxpayers, condition.name)
    return [row | {"oracle": 1} for row in rows]


def test(
    study: Study[Settings],
    methods: list[Trained],
    split: Split,
    own: Seeds,
    only: str | None = None,
) -> list[Row]:
    """Each seed's policies meet the same taxpayers, who are one of the trainings `own`."""
    given, rows = study.settings, []
    checks = given.soundness if own == given.test_taxpayers else None
    trainings = list(taxpayers(study, own).runs.items())
    for seed, commits in product(split.seed_range if trainings else (), (False, True)):
        training, agents = trainings[seed % len(trainings)]
        start: Tree = {"general.restore_tf_weights_agents": agents}
        start |= {"general.planner_commits": True} if commits else {}
        one_seed = Split(first_seed=seed, conditions=split.conditions)
        playing = [m for m in methods if seed in m.runs and commits != bool(m.candidate.planner)]
        for row in study.evaluate(playing, one_seed, start, only):
            rows.append(columns(check_agents(row, checks)) | {"taxpayers": training})
    if checks:
        for name in (each.candidate.method for each in methods):
            episodes = 60 * checks.episodes * split.seeds // (5 if only else 1)
            study.begin_other("check", name, episodes, checks, only)
    return rows


def columns(row: Row) -> Row:
    """Of the game's many metrics, only welfare and those in `COLUMNS` stay."""
    agents = row["_trial"].job.config.env.spec().n_agents

    def welfare(metrics: Row) -> Row:
        product = agents * metrics["social_welfare/coin_eq_times_productivity"]
        factors = {name: metrics[f"social/{name}"] for name in ("equality", "productivity")}
        return {"planner_return": metrics["planner_return"], WELFARE: product, **factors}

    kept = welfare(row) | {key: value for key, value in row.items() if "/" not in key}
    for start, name in COLUMNS.items():
        kept |= {key.replace(start, name): row[key] for key in row if key.startswith(start)}
    if row["planner_steps"]:
        in_training = welfare(final_returns(Path(row["_source"])))
        kept |= {f"training/{key}": value for key, value in in_training.items()}
    return kept


def with_shares(rows: Rows) -> list[Row]:
    """`share` is welfare in per cent of the condition's highest mean, oracles aside."""
    shared = []
    for condition in distinct(rows, "condition"):
        own = where(rows, condition=condition)
        methods = distinct(where(own, oracle=0) or own, "method")
        best = max(fmean(row[WELFARE] for row in where(own, method=m)) for m in methods)
        shared += [row | {"share": 100 * row[WELFARE] / best if best else None} for row in own]
    return shared


def present(study: Study[Settings]) -> Tables:
    rows = with_shares(study.rows["results"])
    methods, each = distinct(rows, "method"), each_condition(rows)
    nominal = where(rows, condition=NOMINAL)
    rates = {key: f"{float(key[9:]):g}" for key in rows[0] if key.startswith("tax_rate/")}
    with plot(study, "results", KEY, 14, 12.5) as figure:
        panels = figure.subplot_mosaic([["welfare"] * 2, ["share"] * 2, ["rates", "trade-off"]])
        draw_comparison(panels["welfare"], rows, each, methods, WELFARE)
        panels["welfare"].set(title="With unseen taxpayers", ylabel="Equality × productivity")
        draw_comparison(panels["share"], rows, each, methods, "share")
        panels["share"].set(title="As a share of the best policy's welfare", ylabel="Per cent")
        by_bracket = [r | {"condition": rates[k], "rate": r[k]} for r in nominal for k in rates]
        draw_comparison(panels["rates"], by_bracket, each_condition(by_bracket), methods, "rate")
        panels["rates"].set(title="Tax schedules, in the nominal condition", ylim=(-0.03, 1.03))
        panels["rates"].set(xlabel="Bracket, by its lowest income", ylabel="Mean marginal rate")
        axes = panels["trade-off"]
        for method in distinct(nominal, "method"):
            own, style = where(nominal, method=method), look(method, methods)
            xs, ys = ([row[key] for row in own] for key in ("productivity", "equality"))
            axes.scatter(xs, ys, s=12, color=style["color"], alpha=0.45, lw=0)
            x, y = estimate(xs), estimate(ys)
            axes.errorbar(x.mean, y.mean, y.margin, x.margin, **style, ms=5, elinewidth=1)
        axes.set(title="Equality against productivity, in the nominal condition")
        axes.set(xlabel="Productivity (all agents' coin)", ylabel="Equality")
        axes.grid()
        add_legend(figure, methods)

    headline = [
        mean_table(rows, each, WELFARE, "Equality × productivity with unseen taxpayers"),
        mean_table(rows, each, "share", "Welfare in per cent of the best policy's"),
        *lead_tables(rows, each, WELFARE, "ermas"),
    ]
    headline = [table.transposed("method") for table in headline] + soundness_tables(rows)
    in_training = {f"training/{key}": name for key, name in MEASURES.items()}
    details = [
        column_means(
            "With unseen agents", rows, MEASURES | {"share": "share, %"}, ["method", "condition"]
        ),
        column_means("With the agents that each policy trained with", nominal, in_training),
        column_means(
            "Tax rate by each bracket's lowest income, with nominal agents", nominal, rates
        ),
        column_means(
            "Validation", study.rows["validation"], MEASURES, ["method", "setting", "condition"]
        ),
    ]
    return Tables(headline + present_audit(study), details)
