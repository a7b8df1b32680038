"""Figure 4, with the training settings in fig4.yaml.

Taxpayers first learn under a new tax schedule in each episode. A planner then learns against them,
and every learned method fine-tunes that planner for the same steps, summed over teams.

Each policy is tested by taxpayers of other trainings, who adapt to it under each condition. The
seeds take those trainings in turn, and the column test_agents_seed names each trial's. Where seeds
share a training, the intervals leave out how trainings vary.

A trial whose condition changes only the game is checked. It is sound if no rank of pay gains
beyond its 95% margin by doing nothing, and in the nominal condition the regret found is under 10%
of mean utility. If not, it is repeated with twice the adaptation, and its last result counts.

Welfare is equality × productivity, and productivity is the sum of the agents' coin.
"""

from collections.abc import Sequence
from functools import partial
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
    baseline_of,
    column_means,
    each_condition,
    gain_tables,
    mean_table,
)
from ermas.figures import settings
from ermas.figures.cost import training_steps
from ermas.figures.presenting import Tables, plot, present_audit
from ermas.figures.settings import Candidate, Method, Seeds, Split
from ermas.figures.shipping import Shipped, ship
from ermas.figures.soundness import Soundness, check_agents
from ermas.figures.study import Study, Trained
from ermas.trials.conditions import NOMINAL
from ermas_envs.economy.checks import check_warm_up
from ermas_envs.economy.game import EconomyGame
from ermas_envs.protocol import SettingError

TITLE = "Figure 4: tax policies against unseen taxpayers in the Gather-Trade-Build economy"
CAVEATS = [
    "The training of the taxpayers was revised until the test's own taxpayers passed the checks, "
    "and the length of their adaptation was chosen so that they pass at the test's highest risk "
    "aversion. The rule's form was chosen on other trainings of taxpayers. Of the learned methods, "
    "only ermas has several candidates. The other settings were chosen by hand, and are hardly "
    "tuned.",
    "The methods randomisation and ermas_randomised train on the whole range of risk aversion that "
    "they are tested on. The others train only at the nominal value.",
]

# The nominal condition has 0.23 and 0.003. The paper budget in fig4.yaml has more conditions.
CONDITIONS = {"isoelastic_eta": [0.11, 0.35], "entropy_coeff": [0.25]}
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
    "schedule/tax_cap": "tax_cap",
    "schedule/labor_weight": "labor_weight",
}
"""How the names of the game's metrics that `results.csv` keeps begin, there and in the game."""


class Settings(settings.Settings):
    phase_one: Tree
    """How taxpayers learn. This and the next two are each laid over `config`."""
    planner: Method
    """How the planner learns that all the learned methods start from."""
    fine_tuning: Tree
    """What those methods share."""
    taxpayers: Seeds
    """The trainings of taxpayers with which planners learn."""
    validation_taxpayers: Seeds
    test_taxpayers: Seeds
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
    methods = given.candidates(given.fine_tuning)
    # A policy that does not learn is a baseline, and is chosen for nominal agents alone.
    fixed = study.choose([own for own in methods if own[0].planner], partial(judge_fixed, study))
    rows, winners, tuned = judge_fixed(study, fixed, given.test), [], []
    if learned := [own for own in methods if not own[0].planner]:
        first = given.planner.expanded("planner", given.config)[: given.most_candidates]
        (planner,) = study.choose([first], partial(judge_learned, study, None))
        winners = study.choose(learned, partial(judge_learned, study, planner))
        tuned = [fine_tune(study, planner, each, given.test) for each in winners]
        rows += test(study, tuned, given.test, {"general.planner_commits": True})
    study.rows["results"] = sorted(rows, key=lambda row: list(given.methods).index(row["method"]))
    study.audit_tested(fixed + winners, rows)
    agents = {
        name: taxpayers(study, getattr(given, name)) for name in ("taxpayers", "test_taxpayers")
    }
    changes = {"general.restore_tf_weights_agents": "trained:test_taxpayers"}
    ship(study, given.trained, agents, tuned, changes | dict(leaves(given.trained.test_agents)))


def check(config: Config) -> None:
    steps = training_steps(config) // (config.ermas.teams * config.trainer.envs)
    check_warm_up(config.env.stretched(config.schedule_stretch), config.trainer.envs, steps)


def taxpayers(study: Study[Settings], trainings: Seeds) -> Trained:
    config = merge(study.settings.config, study.settings.phase_one)
    return study.train(Candidate("phase_one", "", config), trainings.seed_range)


def train_planner(study: Study[Settings], planner: Candidate, split: Split) -> Trained:
    trainings = list(taxpayers(study, study.settings.taxpayers).runs.values())
    runs: dict[int, str] = {}
    for turn, agents in enumerate(trainings):
        seeds = [seed for seed in split.seed_range if seed % len(trainings) == turn]
        runs |= study.train(planner, seeds, agents=agents).runs
    return Trained(planner, runs)


def fine_tune(study: Study[Settings], planner: Candidate, own: Candidate, split: Split) -> Trained:
    runs: dict[int, str] = {}
    for seed, start in sorted(train_planner(study, planner, split).runs.items()):
        runs |= study.train(own, [seed], agents=start, planner=start).runs
    return Trained(own, runs)


def judge_fixed(study: Study[Settings], policies: Sequence[Candidate], split: Split) -> list[Row]:
    if split != study.settings.test:
        split = split.model_copy(update={"conditions": {}})
    return test(study, [study.train(each, split.seed_range) for each in policies], split, {})


def judge_learned(
    study: Study[Settings], planner: Candidate | None, candidates: Sequence[Candidate], split: Split
) -> list[Row]:
    """The candidates fine-tune `planner`. Without one, they are such planners themselves."""
    methods = [
        fine_tune(study, planner, each, split) if planner else train_planner(study, each, split)
        for each in candidates
    ]
    return test(study, methods, split, {"general.planner_commits": True})


def test(study: Study[Settings], methods: list[Trained], split: Split, changes: Tree) -> list[Row]:
    """Each seed's planners meet the same taxpayers."""
    given, rows = study.settings, []
    own = given.test_taxpayers if split == given.test else given.validation_taxpayers
    trainings = list(taxpayers(study, own).runs.items()) if methods else []
    for seed in split.seed_range if trainings else ():
        training, agents = trainings[seed % len(trainings)]
        start = changes | {"general.restore_tf_weights_agents": agents}
        one_seed = Split(first_seed=seed, conditions=split.conditions)
        playing = {each.candidate.method: each for each in methods if seed in each.runs}
        for row in study.evaluate(list(playing.values()), one_seed, start):
            again = partial(adapt_longer, study, playing[row["method"]], one_seed, start)
            row = check_agents(row, given.soundness, EconomyGame.ranks_of_pay, again)
            rows.append(columns(row) | {"test_agents_seed": training})
    if checks := given.soundness:
        for name in (each.candidate.method for each in methods):
            study.begin_other("check", name, 30 * checks.episodes * split.seeds, checks)
    return rows


def adapt_longer(
    study: Study[Settings], method: Trained, split: Split, start: Tree, row: Row
) -> list[Row]:
    episodes = 2 * row["_trial"].job.config.general.episodes
    return study.evaluate([method], split, start | {"general.episodes": episodes}, row["condition"])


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
    """Welfare in per cent: `share` of the best policy's in the same condition and seed, and
    `relative` to the baseline's mean. The best policy has the highest mean, and is no oracle."""
    shared = []
    for condition in distinct(rows, "condition"):
        own = where(rows, condition=condition)
        means = {
            m: fmean(r[WELFARE] for r in where(own, method=m)) for m in distinct(own, "method")
        }
        winner = max(distinct(where(own, oracle=0) or own, "method"), key=means.__getitem__)
        best = {row["seed"]: row[WELFARE] for row in where(own, method=winner)}
        for row in own:
            scales = {"share": best.get(row["seed"]), "relative": means.get(baseline_of(rows))}
            shared.append(
                row | {k: 100 * row[WELFARE] / s if s else None for k, s in scales.items()}
            )
    return shared


def present(study: Study[Settings]) -> Tables:
    rows = with_shares(study.rows["results"])
    methods, each = distinct(rows, "method"), each_condition(rows)
    nominal, lowest = where(rows, condition=NOMINAL), {"lowest": list(each)}
    rates = {key: f"{float(key[9:]):g}" for key in rows[0] if key.startswith("tax_rate/")}
    with plot(study, "results", KEY, 14, 12.5) as figure:
        panels = figure.subplot_mosaic([["welfare"] * 2, ["share"] * 2, ["rates", "trade-off"]])
        draw_comparison(panels["welfare"], rows, each, methods, WELFARE)
        panels["welfare"].set(title="With unseen taxpayers", ylabel="Equality × productivity")
        draw_comparison(panels["share"], rows, each | lowest, methods, "share")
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

    groups = study.worst_cases(rows) | {"all conditions": list(each)}
    headline = [
        mean_table(rows, each, WELFARE, "Equality × productivity with unseen agents"),
        *gain_tables(rows, each, "relative", "Gain in welfare, in per cent,"),
        mean_table(rows, groups, "share", "Each seed's lowest share of the best welfare, in %"),
        *gain_tables(rows, groups, "share", "Gain in that share"),
    ]
    headline = [table.transposed("method") for table in headline]
    checked = [row | {"sound": bool(row["sound"])} for row in rows if row.get("sound") is not None]
    checks = {"sound": "sound trials", "agent_return": "utility", "regret_at_least": "regret found"}
    if checked:
        headline.append(column_means("The test agents", checked, checks))
    in_training = {f"training/{key}": name for key, name in MEASURES.items()}
    details = [
        column_means(
            "With unseen agents", rows, MEASURES | {"share": "share, %"}, ["method", "condition"]
        ),
        column_means("With the agents that each policy trained with", nominal, in_training),
        column_means(
            "Tax rate by each bracket's lowest income, with nominal agents", nominal, rates
        ),
        column_means("Validation", study.rows["validation"], MEASURES, ["setting", "condition"]),
    ]
    return Tables(headline + present_audit(study), details)
