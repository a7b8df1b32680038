"""Each planner's exact worst case against its return with selfish agents, in a game with tables."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from ermas.auditing.headroom import headroom
from ermas.display.intervals import estimate
from ermas.display.plots import drawing
from ermas.display.tables import Table
from ermas.evaluation.plots import add_legend, colours_of, look
from ermas.evaluation.results import Row
from ermas.evaluation.tables import mean_text
from ermas.exact.markov.audit import worst_of_all_play
from ermas.figures.workspace import Workspace
from ermas.regret.exact import strategies_of
from ermas.runs.cache import cached
from ermas.training.jobs import Job
from ermas.training.starts import load_weights
from ermas_envs.protocol import GameSettings

FRONTIER_FILE, FRONTIER_PLOT, WORST_CASE_FILE = "frontier.csv", "frontier.png", "worst_case.json"


_headroom = lru_cache(maxsize=16)(headroom)


def measure(job: Job, settings: GameSettings) -> Row:
    """The worst case of a finished run's planner in this game, and its share of what is to win."""

    def compute() -> Row:
        strategies, room = strategies_of(settings), _headroom(settings)
        planner = strategies.planner(load_weights(str(job.path), "planner"))
        own = worst_of_all_play(strategies.game, planner)
        share = 100 * room.share(own) if room.limit > room.uniform else None
        ends = {"uniform": room.uniform, "best_possible": room.limit}
        return {"worst_case": own, "share": share, **ends}

    return cached(job.path / WORST_CASE_FILE, compute)


def frontier_table(rows: Sequence[Row]) -> Table:
    groups = pd.DataFrame(rows).fillna({"table": "-"}).groupby(["table", "method"], sort=False)
    columns = ("worst_case", "share", "nominal")
    body = [
        [str(table), str(method), *(mean_text(list(own[column])) for column in columns)]
        for (table, method), own in groups
    ]
    title = (
        "The exact worst case over all joint play, and its share of the distance from the uniform "
        "planner's to the best possible. Mean ± 95%"
    )
    header = ["table", "method", "worst case", "share, %", "nominal return"]
    return Table(title, header, sorted(body, key=lambda line: line[0]), labels=2)


def plot_frontier(
    rows: Sequence[Row], curve_of: Mapping[str, str], title: str, workspace: Workspace
) -> None:
    """A panel for each payoff table. `curve_of` names the method whose line a point lies on."""
    frame = pd.DataFrame(rows).fillna({"table": "-"})
    frame["curve"] = frame["method"].replace(curve_of)
    colours = colours_of([{"method": curve} for curve in frame["curve"]])
    tables = frame.groupby("table", sort=False)
    key = (
        "Up and to the right is better. Bars are 95% t-intervals. A line joins one method's values "
        "of ermas.robustness."
    )
    heading, width = workspace.titled(title, key), 4 + 3.8 * len(tables)
    with drawing(workspace.folder / FRONTIER_PLOT, heading, width, 6) as figure:
        panels = figure.subplots(1, len(tables), squeeze=False)[0]
        for axes, (table, own) in zip(panels, tables, strict=True):
            for name, style in [("uniform", ":"), ("best_possible", "--")]:
                level = own[name].iloc[0]
                axes.axhline(level, color="black", linestyle=style, linewidth=1)
                place = {"xycoords": ("axes fraction", "data"), "va": "bottom", "size": "small"}
                axes.annotate(name.replace("_", " "), (0.01, level), **place)
            for curve, points in own.groupby("curve", sort=False):
                settings = points.sort_values("robustness").groupby("method", sort=False)
                (x, across), (y, up) = (
                    np.array([estimate(list(each[column])) for _, each in settings], float).T
                    for column in ("nominal", "worst_case")
                )
                axes.errorbar(x, y, up, across, **look(colours[str(curve)]), elinewidth=0.8)
                for (_, each), *place_of in zip(settings, x, y, strict=True) if len(x) > 1 else ():
                    label = f"{each['robustness'].iloc[0]:g}"
                    axes.annotate(label, place_of, (4, -11), textcoords="offset points", size=8)
            axes.set(title=f"Table {table}", xlabel="Return with selfish agents")
            axes.grid()
        panels[0].set_ylabel("Exact worst case")
        add_legend(figure, colours)
