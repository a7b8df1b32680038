"""One figure: every design under every ε, the mechanism itself, and how each type deviates."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ermas.designing.tables import Row, by_design
from ermas.display.plots import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = "os^D"

Looks = Mapping[str, dict[str, Any]]


def plot_design(record: Row, title: str, path: Path) -> None:
    designs = by_design(record)
    looks = _looks(list(designs))
    sliced = list(dict.fromkeys(each["parameter"] for each in record["slices"]))
    with drawing(path, title, 11, 8) as figure:
        grid = figure.add_gridspec(2, 2)
        _draw_comparison(figure.add_subplot(grid[0, 0]), record, looks)
        if sliced:
            rows, columns = 1 + (len(sliced) > 2), min(len(sliced), 2)
            panels = grid[0, 1].subgridspec(rows, columns)
            for index, name in enumerate(sliced):
                _draw_slices(figure.add_subplot(panels[index]), record, name, looks, index == 0)
        else:
            _draw_schedules(figure.add_subplot(grid[0, 1]), record, looks)
        _draw_deviations(
            figure.add_subplot(grid[1, 0]), figure.add_subplot(grid[1, 1]), record, looks
        )
        for axes in figure.axes:
            axes.grid()
            axes.set_axisbelow(True)
        legend = figure.axes[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside lower center", ncols=min(len(designs), 5))


def _looks(names: list[str]) -> Looks:
    """ε has an order, so its colours have one too."""
    from matplotlib import colormaps

    shades = colormaps["plasma"](np.linspace(0.15, 0.8, len(names) - 1))
    looks = {name: {"color": tuple(shade)} for name, shade in zip(names[1:], shades, strict=True)}
    return {names[0]: {"color": "black", "linestyle": "--", "zorder": 3}, **looks}


def _draw_comparison(axes: "Axes", record: Row, looks: Looks) -> None:
    x = np.arange(len(looks))
    for place, (name, rows) in enumerate(by_design(record).items()):
        worst, floor = (
            np.array([rows[0]["nominal"], *(row[key] for row in rows)], float)
            for key in ("worst_case", "lower_bound")
        )
        label = f"Design for {name}" if place else "Nominal design"
        axes.plot(x, worst, marker=".", label=label, **looks[name])
        axes.plot(place, worst[place], "o", color=looks[name]["color"], markersize=9)
        axes.fill_between(x, floor, worst, color=looks[name]["color"], alpha=0.15, lw=0)
    axes.set_xticks(x, ["nominal", *(f"{row['epsilon']:.3g}" for row in record["rows"])])
    has_gaps = any(row["kind"] != "exact" for row in record["comparison"])
    axes.set_title("Every design under every ε" + has_gaps * ", shaded down to the proven floor")
    axes.set_xlabel("Nominal play, then the worst case at each ε")
    axes.set_ylabel("Objective")


def _draw_slices(axes: "Axes", record: Row, parameter: str, looks: Looks, is_first: bool) -> None:
    own = [each for each in record["slices"] if each["parameter"] == parameter]
    for place, (curve, (name, rows)) in enumerate(zip(own, by_design(record).items(), strict=True)):
        axes.plot(curve["at"], curve["values"], linewidth=1.2, **looks[name])
        value = rows[place - 1]["worst_case"] if place else rows[0]["nominal"]
        axes.plot(rows[0][parameter], value or 0.0, "o", color=looks[name]["color"], markersize=9)
    axes.set_xlabel(parameter[:40])
    if is_first:
        is_alone = len(record["mechanism"]["parameters"]) == 1
        axes.set_title(
            "The nominal objective, and the worst case at each ε"
            if is_alone
            else "Near each design"
        )
        axes.set_ylabel("Objective")


def _draw_schedules(axes: "Axes", record: Row, looks: Looks) -> None:
    for name, columns in record["schedules"].items():
        axes.plot(*columns.values(), **looks[name])
    horizontal, vertical = columns
    axes.set(title="The designs", xlabel=horizontal[:60], ylabel=vertical[:60])


def _draw_types(axes: "Axes", record: Row, looks: Looks, column: str) -> None:
    """Under each ε's own design. Agents who differ have their own markers."""
    rows = pd.DataFrame(record["deviations"]).astype({"nominal_action": float})
    rows["regret"] = rows["regret"].where(rows["regret"].abs() > 1e-12, 0.0)
    agents, labels = list(rows["agent"].unique()[: len(MARKERS)]), rows["type"].unique()
    has_bars = len(labels) == 1 or isinstance(labels[0], str)
    groups = rows[rows["agent"].isin(agents)].groupby(["epsilon", "agent"], sort=False)
    for place, (_, own) in enumerate(groups):
        look = _look_at(record, looks, own["epsilon"].iloc[0])
        marker = MARKERS[agents.index(own["agent"].iloc[0])]
        x = own["type"].to_numpy()
        if has_bars:
            width = 0.8 / groups.ngroups
            x = np.arange(len(own)) + (place + 0.5) * width - 0.4
            axes.bar(x, own[column], 0.9 * width, alpha=0.6, **look)
        style: dict[str, Any] = {"marker": marker, "markersize": 4, "markevery": len(own) // 25 + 1}
        axes.plot(x, own[column], linestyle="" if has_bars else "-", **style, **look)
        if column == "worst_action":
            axes.plot(
                x, own["nominal_action"], "k_" if has_bars else ":", **({} if has_bars else look)
            )
    if has_bars:
        ticks = ["everyone"] if len(labels) == 1 else [label[:12] for label in labels]
        axes.set_xticks(range(len(ticks)), ticks, rotation=90 * (len(ticks) > 6))
    elif labels.min() > 0 and labels.max() > 8 * np.median(labels):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(record["mechanism"]["type_name"][:60])
    if len(agents) > 1:
        for agent, marker in zip(agents, MARKERS, strict=False):
            axes.plot([], [], marker, color="grey", label=f"Agent {agent}")
        axes.legend()


def _draw_crowding(axes: "Axes", record: Row, looks: Looks) -> None:
    table = pd.DataFrame(record["crowding"]).pivot(
        index="mean_action", columns="epsilon", values="probability"
    )
    x, width = np.arange(len(table)), 0.8 / table.shape[1]
    for place, epsilon in enumerate(table):
        look = _look_at(record, looks, epsilon)
        axes.bar(x + (place + 0.5) * width - 0.4, table[epsilon].fillna(0), 0.9 * width, **look)
    axes.set_xticks(x, [f"{value:.3g}" for value in table.index], rotation=90 * (len(x) > 10))


def _draw_deviations(actions: "Axes", regrets: "Axes", record: Row, looks: Looks) -> None:
    words = ", ".join(f"{w} = {k}" for k, w in enumerate(record["mechanism"]["action_words"] or ()))
    label = f"Mean action ({words[:40]})" if words else "Mean action"
    if record["crowding"]:
        _draw_crowding(actions, record, looks)
        actions.set(
            title="Joint play in each design's worst case", xlabel=label, ylabel="Probability"
        )
    elif record["deviations"]:
        _draw_types(actions, record, looks, "worst_action")
        title = "Each design's worst case, and its nominal play (dotted)"
        actions.set(title=title, ylabel=label)
    if record["deviations"]:
        _draw_types(regrets, record, looks, "regret")
        regrets.set(title="What deviating costs each type", ylabel="Regret")


def _look_at(record: Row, looks: Looks, epsilon: Any) -> dict[str, Any]:
    return list(looks.values())[1 + [row["epsilon"] for row in record["rows"]].index(epsilon)]
