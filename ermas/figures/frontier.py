"""In a grid game: each planner's exact worst case, against its return with selfish agents."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ermas.auditing.headroom import headroom
from ermas.display.intervals import estimate
from ermas.evaluation.plots import add_legend, look
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import column_means
from ermas.exact.markov.audit import worst_of_all_play
from ermas.figures import settings
from ermas.figures.presenting import Tables, plot, present_comparison
from ermas.figures.settings import Candidate
from ermas.figures.study import Study
from ermas.regret.exact import strategies_of
from ermas.runs.cache import cached
from ermas.training.starts import load_weights
from ermas.trials.conditions import NOMINAL
from ermas_envs.protocol import GameSettings


class Settings(settings.Settings):
    frontier: dict[str, tuple[float, ...]] = {}  # noqa: RUF012
    """Further values of `ermas.robustness` for some methods. They appear only on the frontier."""


def measure_frontier(study: Study[Any], winners: Sequence[Candidate], rows: list[Row]) -> list[Row]:
    """Each planner's exact worst case over all joint play, beside its nominal return."""
    further, curve_of = [], {}
    for winner in winners:
        for value in study.settings.frontier.get(winner.method, ()):
            name = f"{winner.method}_{value:g}"
            further.append(winner.changed({"ermas.robustness": value})._replace(method=name))
            curve_of[name] = winner.method
    robustness = {
        c.method: c.config.get("ermas", {}).get("robustness") for c in [*winners, *further]
    }
    nominal_only = study.settings.test.model_copy(update={"conditions": {}, "regret_seeds": 0})
    rows, points = rows + study.compare(further, nominal_only), []
    for row in where(rows, condition=NOMINAL, test_agents="separate", oracle=0):
        method, game = row["method"], row["_trial"].job.config.env
        point = {key: row[key] for key in ("method", "table", "seed")}
        point |= {"curve": curve_of.get(method, method), "robustness": robustness[method]}
        record = row["_trial"].job.path / "worst_case.json"
        point |= cached(record, partial(worst_case, game, row["_trial"].job.path))
        points.append(point | {"nominal": row["planner_return"]})
    return points


_headroom = lru_cache(maxsize=16)(headroom)


def worst_case(game: GameSettings, trial: Path) -> Row:
    """Of a trial's planner, and its share of the way from the uniform planner's to the best."""
    strategies, room = strategies_of(game), _headroom(game)
    own = worst_of_all_play(
        strategies.game, strategies.planner(load_weights(str(trial), "planner"))
    )
    share = 100 * room.share(own) if room.limit > room.uniform else None
    return {"worst_case": own, "share": share, "uniform": room.uniform, "best_possible": room.limit}


def present_with_frontier(study: Study[Any]) -> Tables:
    tables, rows = present_comparison(study), study.rows["frontier"]
    methods, payoff_tables = distinct(rows, "curve"), distinct(rows, "table")
    key = (
        "Up and to the right is better. Bars are 95% t-intervals. A line joins one method's values "
        "of ermas.robustness."
    )
    with plot(study, "frontier", key, 4 + 3.8 * len(payoff_tables), 6) as figure:
        for place, table in enumerate(payoff_tables, start=1):
            axes, own = figure.add_subplot(1, len(payoff_tables), place), where(rows, table=table)
            for name, style in [("uniform", ":"), ("best_possible", "--")]:
                axes.axhline(own[0][name], color="black", linestyle=style, linewidth=1)
                label, across_and_up = name.replace("_", " "), axes.get_yaxis_transform()
                axes.text(0.01, own[0][name], label, transform=across_and_up, va="bottom")
            for method in distinct(own, "curve"):
                values = sorted(distinct(curve := where(own, curve=method), "robustness"))
                points = [where(curve, robustness=value) for value in values]
                (x, across), (y, up) = (
                    np.array(
                        [estimate([row[column] for row in seeds]) for seeds in points], float
                    ).T
                    for column in ("nominal", "worst_case")
                )
                axes.errorbar(x, y, up, across, **look(method, methods), elinewidth=0.8)
                for value, at in (
                    zip(values, zip(x, y, strict=True), strict=True) if len(values) > 1 else ()
                ):
                    axes.annotate(f"{value:g}", at, (4, -11), textcoords="offset points", size=8)
            axes.set(title=f"Table {table}", xlabel="Return with selfish agents")
            axes.set(ylabel="Exact worst case" if place == 1 else "")
            axes.grid()
        add_legend(figure, methods)
    title = (
        "The exact worst case over all joint play, and its share of the distance from the uniform "
        "planner's to the best possible"
    )
    columns = {"worst_case": "worst case", "share": "share, %", "nominal": "nominal return"}
    by_table = sorted(rows, key=lambda row: payoff_tables.index(row["table"]))
    tables.headline.append(column_means(title, by_table, columns, ["table", "method"]))
    return tables
