"""Show what the players do, with each kind of agents in a column of its own.

The input has the form of the `behaviour` entry of `audit.json`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ermas.auditing.behaviour import Behaviour
from ermas.display.tables import Table
from ermas.reporting.charts import Chart, heatmap
from ermas.reporting.page import Bars, Block, Cards
from ermas.reporting.reading import figure
from ermas_envs.protocol import Legend

MOST_CARDS, MOST_MAPS, MOST_CELLS, MOST_OUTCOMES = 24, 4, 12, 12
MOST_BARS, RARE = 12, 0.01
"""Of more choices than this, those that are rarer than `RARE` share one bar."""

Entry = Mapping[str, Any]
"""One of a behaviour's `actions`."""


def behaviour_blocks(
    behaviours: Mapping[str, Behaviour], legend: Legend, objective: str = "the planner's return"
) -> list[Block]:
    """`behaviours` has each kind of agents under a short name."""
    if not behaviours:
        return []
    blocks: list[Block] = [f"{column}: {each['name']}." for column, each in behaviours.items()]
    blocks += [_outcomes(behaviours, legend, objective), *_actions(behaviours, legend)]
    blocks += _visits(behaviours, list(legend.grid))
    supports = {column: each["support"] for column, each in behaviours.items() if "support" in each}
    return blocks + [_support(*each) for each in supports.items()]


def _outcomes(behaviours: Mapping[str, Behaviour], legend: Legend, objective: str) -> Table:
    """A game that names no outcomes has its first few metrics shown."""
    known = dict.fromkeys(key for each in behaviours.values() for key in each.get("metrics", {}))
    shown = legend.outcomes or {key: key for key in list(known)[:MOST_OUTCOMES]}
    names = {"planner_return": objective, "planner_return_se": "± s.e."}
    names |= {"agents_return": "the agents' mean return", **shown}
    columns = [each | each.get("metrics", {}) for each in behaviours.values()]
    rows = [
        [name, *(figure(column.get(key)) for column in columns)]
        for key, name in names.items()
        if any(key in column for column in columns)
    ]
    return Table("", ["", *behaviours], rows)


def _actions(behaviours: Mapping[str, Behaviour], legend: Legend) -> list[Block]:
    """A card for each action of each player, the planner's first."""
    columns, planner = list(behaviours), legend.players[-1].name if legend.players else None
    entries: dict[tuple[str, str], dict[str, Entry]] = defaultdict(dict)
    for column, each in behaviours.items():
        for entry in _named(each.get("actions", []), legend):
            if not (legend.policy and entry["player"] == planner):
                entries[entry["player"], entry.get("action", "")][column] = entry
    shown = sorted(entries, key=lambda key: key[0] != planner)[:MOST_CARDS]
    cards = [_bars(": ".join(filter(None, key)), columns, entries[key]) for key in shown]
    if legend.policy and any("metrics" in each for each in behaviours.values()):
        title, keys = legend.policy
        metrics = [each.get("metrics", {}) for each in behaviours.values()]
        rows = [(label, [own.get(key) for own in metrics]) for key, label in keys.items()]
        cards.insert(0, Bars(title, columns, rows))
    note = "A player's bars show how often it takes each action."
    if len(shown) < len(entries):
        note += f" These are {len(shown)} of the players' {len(entries):,} actions."
    return [Cards(cards), note] if cards else []


def _named(entries: list[Entry], legend: Legend) -> Iterator[Entry]:
    """An audit numbers players, actions and choices. Give them the game's words."""
    words: dict[str, tuple[str, str, Sequence[str]]] = {}
    for seat, player in enumerate(legend.players):
        numbered = "planner" if player is legend.players[-1] else f"agent {seat}"
        actions = [*player.heads.items(), *((name, ()) for name in player.bounds)]
        for index, (action, labels) in enumerate(actions):
            key = f"{numbered}, action {index}" if len(actions) > 1 else numbered
            words[key] = player.name, action, labels
    for entry in entries:
        if "action" in entry or entry["player"] not in words:
            yield entry
            continue
        name, action, labels = words[entry["player"]]
        label_of = {str(choice): label for choice, label in enumerate(labels)}
        shares = dict.fromkeys(labels, 0.0)
        for choice, share in zip(entry["labels"], entry["frequencies"], strict=True):
            label = label_of.get(choice, choice)
            shares[label] = shares.get(label, 0.0) + share
        named = {"labels": list(shares), "frequencies": list(shares.values())}
        yield {"player": name, "action": action} | named


def _bars(title: str, columns: list[str], entries: Mapping[str, Entry]) -> Bars:
    shares = {
        column: dict(zip(entry["labels"], entry["frequencies"], strict=True))
        for column, entry in entries.items()
    }
    labels = list(dict.fromkeys(label for own in shares.values() for label in own))
    if len(labels) > MOST_BARS:
        labels = [k for k in labels if max(own.get(k, 0) for own in shares.values()) >= RARE]
    rows = [(label, [shares.get(column, {}).get(label) for column in columns]) for label in labels]
    rest = {c: 1 - sum(own.get(label, 0) for label in labels) for c, own in shares.items()}
    if max(rest.values()) >= RARE / 2:
        rows.append(("all others", [max(rest[c], 0) if c in rest else None for c in columns]))
    means = [entries.get(column, {}).get("mean") for column in columns]
    footer = ["mean", *map(figure, means)] if any(mean is not None for mean in means) else []
    return Bars(title, columns, rows, footer)


def _visits(behaviours: Mapping[str, Behaviour], axes: list[str]) -> list[Block]:
    """A row of maps for each pair of the grid's axes."""
    rows: dict[int, list[Chart]] = defaultdict(list)
    for column, each in behaviours.items():
        for index, visits in enumerate(each.get("visits", [])[:MOST_MAPS]):
            shares = np.array(visits["shares"])
            firsts = np.arange(0, len(shares), -(-len(shares) // MOST_CELLS))
            shares = np.add.reduceat(np.add.reduceat(shares, firsts, axis=0), firsts, axis=1)
            down, across = (axes[k] if axes else f"coordinate {k}" for k in visits["axes"])
            rows[index].append(heatmap(column, shares, list(map(str, firsts)), down, across))
    title = "Where they go: the percentage of steps spent in each cell."
    return [title, *map(Cards, rows.values())] if rows else []


def _support(column: str, support: Mapping[str, Any]) -> Table:
    profiles, players = support["profiles"], support["players"]
    title = f"Joint actions, {column}"
    if len(profiles) < support["size"]:
        title += f" (the likeliest {len(profiles)} of {support['size']:,})"
    rows = [[*each["actions"], f"{each['probability']:.4g}"] for each in profiles]
    return Table(title, [*players, "probability"], rows, len(players))
