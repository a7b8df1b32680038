"""One figure: every design under every ε, the designs themselves, and how each type deviates."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ermas.designing.tables import Row, by_design, constraints_on
from ermas.display.plots import drawing
from ermas_envs.mechanism.parameters import FIGURE_SUFFIXES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = "os^D"

Looks = Mapping[str, dict[str, Any]]


def plot_design(record: Row, title: str, path: Path) -> None:
    designs = by_design(record)
    looks = _looks(list(designs), len(record["rows"]))
    sliced = list(dict.fromkeys(each["parameter"] for each in record["slices"]))
    with drawing(path, title, 11, 8) as figure:
        grid = figure.add_gridspec(2, 2)
        _draw_comparison(figure.add_subplot(grid[0, 0]), record, looks)
        if sliced:
            rows, columns = 1 + (len(sliced) > 2), min(len(sliced), 2)
            panels = grid[0, 1].subgridspec(rows, columns)
            for index, name in enumerate(sliced):
                _draw_slices(figure.add_subplot(panels[index]), record, name, looks, index == 0)
        elif record["schedules"]:
            _draw_schedules(figure.add_subplot(grid[0, 1]), record, looks)
        else:
            _draw_array(figure.add_subplot(grid[0, 1]), record, looks)
        _draw_deviations(
            figure.add_subplot(grid[1, 0]), figure.add_subplot(grid[1, 1]), record, looks
        )
        for axes in figure.axes:
            axes.grid()
            axes.set_axisbelow(True)
        legend = figure.axes[0].get_legend_handles_labels()
        figure.legend(*legend, loc="outside lower center", ncols=min(len(designs), 5))


def _looks(names: list[str], epsilons: int) -> Looks:
    """ε has an order, so its colours have one too. The baselines are green."""
    from matplotlib import colormaps

    looks = [{"color": "black", "linestyle": "--", "zorder": 3}]
    looks += [{"color": colormaps["plasma"](x)} for x in np.linspace(0.15, 0.8, epsilons)]
    shades = np.linspace(0.7, 1.0, len(names) - len(looks))
    looks += [{"color": colormaps["Greens"](x), "linestyle": "-."} for x in shades]
    return dict(zip(names, looks, strict=True))


def _draw_under_every_epsilon(axes: "Axes", record: Row, looks: Looks, *keys: str) -> None:
    """`keys` name the nominal value, the worst case and its bound. A cross breaks a constraint."""
    x = np.arange(1 + len(record["rows"]))
    for place, (name, rows) in enumerate(by_design(record).items()):
        worst, bound = (
            np.array([rows[0][keys[0]], *(row.get(key) for row in rows)], float) for key in keys[1:]
        )
        label = f"Design for {name}" if 0 < place < len(x) else name if place else "Nominal design"
        colour = looks[name]["color"]
        axes.plot(x, worst, marker=".", label=label, **looks[name])
        axes.plot(x[place : place + 1], worst[place : place + 1], "o", color=colour, markersize=9)
        axes.fill_between(x, bound, worst, color=colour, alpha=0.15, lw=0)
        breaks = [False, *(not row.get("feasible", True) for row in rows)]
        axes.plot(x[breaks], worst[breaks], "x", color=colour, markersize=9)
    axes.set_xticks(x, ["nominal", *(f"{row['epsilon']:.3g}" for row in record["rows"])])
    axes.set_xlabel("Nominal play, then the worst case at each ε")


def _draw_comparison(axes: "Axes", record: Row, looks: Looks) -> None:
    _draw_under_every_epsilon(axes, record, looks, "nominal", "worst_case", "lower_bound")
    title = "Every design under every ε"
    if any(row["kind"] == "bound" for row in record["comparison"]):
        title += ", shaded down to the proven floor"
    elif not all(row.get("feasible", True) for row in record["comparison"]):
        title += " (× breaks a constraint)"
    axes.set(title=title, ylabel="Objective")


def _draw_figure(axes: "Axes", record: Row, looks: Looks) -> None:
    """The first one with a constraint, or else the first one."""
    mechanism = record["mechanism"]
    name = [*(each[0] for each in mechanism["constraints"]), *mechanism["figures"]][0]
    _draw_under_every_epsilon(axes, record, looks, *(name + end for end in FIGURE_SUFFIXES))
    constraints = constraints_on(record, name)
    for constraint in constraints:
        axes.axhline(constraint.limit, color="red", linewidth=1)
    title = " and ".join(map(str, constraints)) or f"{name}, in the objective's worst case"
    axes.set(title=title[:60], ylabel=name[:40])


def _draw_slices(axes: "Axes", record: Row, parameter: str, looks: Looks, is_first: bool) -> None:
    own = [each for each in record["slices"] if each["parameter"] == parameter]
    designs = by_design(record).items()
    for place, (curve, (name, rows)) in enumerate(zip(own, designs, strict=False)):
        axes.plot(curve["at"], np.array(curve["values"], float), linewidth=1.2, **looks[name])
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


def _draw_array(axes: "Axes", record: Row, looks: Looks) -> None:
    """The parameter with the fewest numbers."""
    first = record["comparison"][0]
    name = min(record["mechanism"]["parameters"], key=lambda each: np.size(first[each]))
    for design, rows in by_design(record).items():
        axes.plot(np.ravel(rows[0][name]), marker=".", **looks[design])
    axes.set(title="The designs", xlabel="Place in the array", ylabel=name[:40])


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
    elif labels.min() >= 0 and labels.max() > 8 * np.median(labels):
        axes.set_xscale("log", nonpositive="mask")
        axes.xaxis.set_major_formatter("{x:,.10g}")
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
    if record["mechanism"]["figures"]:
        _draw_figure(actions, record, looks)
    elif record["crowding"]:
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
