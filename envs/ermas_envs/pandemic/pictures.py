"""The picture of one episode: cases, deaths, stringency, unemployment and subsidies over time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ermas_envs.pandemic.keys import PandemicKeys
from ermas_envs.pandemic.roles import LEVELS

MOST_REGIONS_DRAWN = 60
_REGION, _NATION, _OFFER, _VACCINES = "#9db8d9", "#1d3f6e", "#c2571a", "#3d7d34"


def draw_episode(log: Mapping[str, Any], settings: PandemicKeys, path: Path) -> None:
    """`log` is the recorder's."""
    weights, days = settings.regions().weights(), np.arange(len(log["subsidy"]))
    paid = log["subsidy"][:, None] * (log["stringency"] - 1) / (LEVELS - 1)
    panels = {
        "Cases: infected, in % of people": 100 * log["infected"],
        "Deaths so far, per million": 1e6 * log["dead"],
        "Susceptible, in % of people": 100 * log["susceptible"],
        f"Stringency, from 1 to {LEVELS}": log["stringency"],
        "Unemployment, in %": 100 * log["unemployment"],
        "Subsidy paid, in dollars per head and year": paid,
    }
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True)
    every = -(-len(weights) // MOST_REGIONS_DRAWN)
    has_vaccines = settings.daily_vaccines_per_million_people > 0
    for axes, (title, values) in zip(grid.flat, panels.items(), strict=True):
        lines = axes.plot(days, values[:, ::every], color=_REGION, linewidth=0.6, alpha=0.6)
        lines[0].set_label("each region" if every == 1 else f"one region in {every}")
        axes.plot(days, values @ weights, color=_NATION, linewidth=2, label="the nation")
        if has_vaccines and 0 <= (first := settings.first_vaccine_day) < days[-1]:
            axes.axvline(first, color=_VACCINES, linestyle=":", label="vaccines begin")
        axes.set_title(title, fontsize="medium")
        axes.set_xlim(0, days[-1])
    stringency, _, subsidy = grid[1]
    stringency.set_ylim(0.5, LEVELS + 0.5)
    subsidy.plot(days[1:], log["subsidy"][1:], color=_OFFER, label="subsidy at full closure")
    most = settings.max_annual_subsidy_per_person or 1.0
    subsidy.set_ylim(-0.03 * most, 1.03 * most)
    for axes in grid[1]:
        axes.set_xlabel("Day")
    figure.legend(*subsidy.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.suptitle(" ".join(settings.caveats), fontsize="medium")
    figure.savefig(path, dpi=100)
