"""Show what the players do, with each kind of agents in a column of its own.

The input has the form of the `behaviour` entry of `audit.json`.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ermas.auditing.behaviour import Behaviour
from ermas.evaluation.tables import Table
from ermas.reporting.page import Bars, Block, Cards, Heatmap
from ermas.reporting.reading import figure

MOST_CARDS, MOST_MAPS, MOST_CELLS = 24, 4, 12
MOST_BARS, RARE = 12, 0.01
"""Of more choices than this, those that are rarer than `RARE` share one bar."""

ByColumn = Mapping[str, Any]


def behaviour_blocks(behaviours: Mapping[str, Behaviour]) -> list[Block]:
    """`behaviours` has each kind of agents under a short name."""
    if not behaviours:
        return []
    blocks: list[Block] = [f"{column}: {each['name']}." for column, each in behaviours.items()]
    blocks.append(_outcomes(behaviours))
    actions: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for column, each in behaviours.items():
        for entry in each.get("actions", []):
            actions[entry["player"], entry.get("action", "")][column] = entry
    # The planner is listed last, and shown first.
    last = next(reversed(actions), [None])[0]
    shown = sorted(actions, key=lambda key: key[0] != last)[:MOST_CARDS]
    if shown:
        columns = list(behaviours)
        cards = [_bars(": ".join(filter(None, key)), columns, actions[key]) for key in shown]
        blocks += [Cards(cards), "Each bar is a share of that player's decisions."]
    if len(shown) < len(actions):
        blocks.append(f"These are {len(shown)} of the players' {len(actions):,} actions.")
    blocks += _visits(behaviours)
    supports = {column: each["support"] for column, each in behaviours.items() if "support" in each}
    return blocks + [_support(*each) for each in supports.items()]


def _outcomes(behaviours: Mapping[str, Behaviour]) -> Table:
    columns = [
        {"planner's return": each.get("planner_return"), **each.get("outcomes", {})}
        for each in behaviours.values()
    ]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(figure(column.get(name)) for column in columns)] for name in names]
    return Table("", ["", *behaviours], rows)


def _bars(title: str, columns: list[str], entries: ByColumn) -> Bars:
    shares = {
        column: dict(zip(entry["labels"], entry["frequencies"], strict=True))
        for column, entry in entries.items()
    }
    labels = list(dict.fromkeys(label for own in shares.values() for label in own))
    is_schedule = any(entry.get("is_policy") for entry in entries.values())
    if len(labels) > MOST_BARS and not is_schedule:
        labels = [k for k in labels if max(own.get(k, 0) for own in shares.values()) >= RARE]
    rows = [(label, [shares.get(column, {}).get(label) for column in columns]) for label in labels]
    rest = {c: 1 - sum(own.get(label, 0) for label in labels) for c, own in shares.items()}
    if max(rest.values()) >= RARE / 2 and not is_schedule:
        rows.append(("all others", [max(rest[c], 0) if c in rest else None for c in columns]))
    means = [entries.get(column, {}).get("mean") for column in columns]
    footer = ["mean", *map(figure, means)] if any(mean is not None for mean in means) else []
    return Bars(title, columns, rows, footer)


def _visits(behaviours: Mapping[str, Behaviour]) -> list[Block]:
    """A row of maps for each pair of the grid's axes."""
    rows: dict[int, list[Heatmap]] = defaultdict(list)
    for column, each in behaviours.items():
        for index, visits in enumerate(each.get("visits", [])[:MOST_MAPS]):
            shares = np.array(visits["shares"])
            firsts = np.arange(0, len(shares), -(-len(shares) // MOST_CELLS))
            shares = np.add.reduceat(np.add.reduceat(shares, firsts, axis=0), firsts, axis=1)
            down, across = visits.get("names") or (f"coordinate {k}" for k in visits["axes"])
            note = f"Down: {down}. Across: {across}."
            rows[index].append(Heatmap(column, shares.tolist(), list(map(str, firsts)), note))
    title = "Where they go: the percentage of steps spent in each cell."
    return [title, *map(Cards, rows.values())] if rows else []


def _support(column: str, support: Mapping[str, Any]) -> Table:
    profiles, players = support["profiles"], support["players"]
    title = f"Joint actions, {column}"
    if len(profiles) < support["size"]:
        title += f" (the likeliest {len(profiles)} of {support['size']:,})"
    rows = [[*each["actions"], f"{each['probability']:.4g}"] for each in profiles]
    return Table(title, [*players, "probability"], rows, len(players))
