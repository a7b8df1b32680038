"""Pictures of one episode: the map as an animation, and taxes and incomes as charts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ermas_envs.economy import arrays as at
from ermas_envs.economy.maps import LAND, STONE, WATER, WOOD, Terrain

_GROUND = {STONE: "#dcdce0", WOOD: "#d3e6c8", LAND: "#faf6ec", WATER: "#a5cdee"}
_UNITS = {STONE: "#6b6b76", WOOD: "#3d7d34"}
_INK = "#222222"
_MAP_PIXELS, _LEGEND_PIXELS, _LINE_PIXELS = 450, 170, 18
_LISTED_AGENTS = 16


def _agent_colours(pay: Sequence[float]) -> list[str]:
    """Lighter for more skill."""
    ranks = np.argsort(np.argsort(pay, kind="stable"))
    return [to_hex(colormaps["plasma"](0.85 * rank / (len(pay) - 1))) for rank in ranks]


def _draw_cells(
    pen: ImageDraw.ImageDraw, terrain: Terrain, grid: NDArray[Any], side: int, colours: list[str]
) -> None:
    def box(row: int, column: int, margin: int) -> tuple[int, int, int, int]:
        left, top = column * side, row * side
        return left + margin, top + margin, left + side - 1 - margin, top + side - 1 - margin

    for row, column in np.argwhere(terrain != LAND):
        pen.rectangle(box(row, column, 0), _GROUND[terrain[row, column]])
    for row, column in np.argwhere(grid[..., at.STOCK] > 0):
        pen.rectangle(box(row, column, side // 4), _UNITS[terrain[row, column]])
    for row, column in np.argwhere(grid[..., at.OWNER] != at.NOBODY):
        left, top, right, bottom = box(row, column, side // 6)
        eaves, ridge = (top + bottom) // 2, ((left + right) // 2, top)
        outline = [(left, bottom), (left, eaves), ridge, (right, eaves), (right, bottom)]
        pen.polygon(outline, colours[grid[row, column, at.OWNER]])
    for row, column in np.argwhere(grid[..., at.OCCUPANT] != at.NOBODY):
        pen.ellipse(box(row, column, 0), colours[grid[row, column, at.OCCUPANT]], _INK, 2)


def _draw_legend(
    pen: ImageDraw.ImageDraw, left: int, step: int, grid: NDArray[Any], pay: Sequence[float]
) -> None:
    colours = _agent_colours(pay)
    lines = [(_UNITS[STONE], "stone"), (_UNITS[WOOD], "wood"), (_GROUND[WATER], "water")]
    for agent in np.argsort(pay)[::-1][:_LISTED_AGENTS]:
        houses = np.count_nonzero(grid[..., at.OWNER] == agent)
        lines.append((colours[agent], f"{agent}: pay {pay[agent]:.1f}, {houses} houses"))
    pen.text((left, 6), f"step {step}", _INK)
    for line, (colour, label) in enumerate(lines, 2):
        top = line * _LINE_PIXELS
        pen.rectangle((left, top, left + 10, top + 10), colour)
        pen.text((left + 16, top), label, _INK)


def draw_map(
    terrain: Terrain, frames: Sequence[tuple[int, NDArray[Any]]], pay: Sequence[float], path: Path
) -> None:
    """An animated GIF of (step, grid) frames. Agents are discs, and houses have their colour."""
    side, colours = max(4, _MAP_PIXELS // max(terrain.shape)), _agent_colours(pay)
    height, width = side * terrain.shape[0], side * terrain.shape[1]
    images = []
    for step, grid in frames:
        image = Image.new("P", (width + _LEGEND_PIXELS, max(height, _MAP_PIXELS)), "white")
        pen = ImageDraw.Draw(image)
        pen.rectangle((0, 0, width - 1, height - 1), _GROUND[LAND])
        _draw_cells(pen, terrain, grid, side, colours)
        _draw_legend(pen, width + 10, step, grid, pay)
        images.append(image)
    durations = [80] * (len(images) - 1) + [2000]
    images[0].save(path, save_all=True, append_images=images[1:], duration=durations, loop=0)


def _plot_schedule(axes: Axes, collections: Sequence[Mapping[str, Any]]) -> None:
    axes.set(title="Tax schedule", ylabel="Marginal rate", ylim=(0, 1.02))
    if not collections:
        axes.set_xticks([])
        axes.text(0.5, 0.5, "No taxes were collected", ha="center", transform=axes.transAxes)
        return
    rates = np.array([entry["schedule"] for entry in collections])
    edges = np.arange(rates.shape[1] + 1)
    axes.stairs(rates.mean(axis=0), edges, fill=True, color="#9db8d9", label="mean")
    for number, schedule in enumerate(rates):
        label = None if number else "each period"
        axes.plot(edges[:-1] + 0.5, schedule, ".", color=_INK, alpha=0.5, label=label)
    axes.set_xticks(edges[:-1], [f"{cutoff:.4g}" for cutoff in collections[0]["cutoffs"]])
    axes.set(xlabel="Income in a period (coin)", xlim=(0, edges[-1]))
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False)


def _wealth(state: Mapping[str, Any]) -> float:
    return float(state["inventory"]["Coin"] + state["escrow"]["Coin"])


def draw_taxes(log: Mapping[str, Sequence[Any]], pay: Sequence[float], path: Path) -> None:
    """The tax schedule, and each agent's income in the episode before and after tax."""
    collections = [entry for entry in log.get("PeriodicTax", ()) if entry]
    agents = [str(agent) for agent in np.argsort(pay, kind="stable")]
    after = np.array([_wealth(log["states"][-1][a]) - _wealth(log["states"][0][a]) for a in agents])
    net_tax = [sum(c[a]["tax_paid"] - c[a]["lump_sum"] for c in collections) for a in agents]
    figure = Figure(figsize=(10, 4), layout="constrained")
    schedule, incomes = figure.subplots(1, 2)
    _plot_schedule(schedule, collections)
    places = np.arange(len(agents))
    incomes.bar(places - 0.2, after + net_tax, 0.4, color="#b5b5bd", label="before tax")
    incomes.bar(places + 0.2, after, 0.4, color="#35639c", label="after tax and transfers")
    shown = places[:: -(-len(agents) // 10)]
    incomes.set_xticks(shown, [f"{sorted(pay)[place]:.1f}" for place in shown])
    incomes.set(title="Income in the episode", xlabel="Agents, by pay per house", ylabel="Coin")
    incomes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
