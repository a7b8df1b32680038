"""Play frozen teams, and count what their players do. All teams meet the same random numbers."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.auditing.behaviour import Behaviour, action_frequencies, visit_maps
from ermas.engine.bank import Slots
from ermas.engine.env_batch import EnvBatch
from ermas.engine.interface import Floats
from ermas.engine.native import NativeEngine
from ermas.engine.seating import Seating
from ermas_envs.commitment.game import CommittedGame
from ermas_envs.device import CPU, Array
from ermas_envs.protocol import FiniteGame, Game, Legend, PlayerLegend
from ermas_envs.streams import derive

HISTOGRAM_BINS = 10


def play_team(engine: NativeEngine, team: int, episodes: int) -> Behaviour:
    """`engine` holds one run, on the CPU."""
    settings = engine.team_settings(0)[team]
    batch = _seated(engine, team, engine.layout.agent_slots[0, team, None], episodes)
    record = _Record(batch.game, settings.legend())
    batch.play_episodes(record.after_step)
    returns, metrics = batch.returns()[0], batch.game.metrics()[0]
    return {
        "planner_return": returns[:, -1].mean(),
        "planner_return_se": returns[:, -1].std(ddof=1) / np.sqrt(episodes),
        "episode_returns": returns[:, -1].tolist(),
        "agents_return": returns[:, : settings.agents_present()].mean(),
        "metrics": {key: value for key, value in metrics.items() if np.isfinite(value)},
        "actions": record.frequencies(),
        "visits": record.visits(),
    }


def mixed_team_returns(engine: NativeEngine, sources: NDArray[np.int64], episodes: int) -> Floats:
    """Mean returns [members, players]. Agent i of member m comes from team `sources[m, i]`."""
    slots = engine.layout.agent_slots[0, sources, np.arange(engine.layout.agents)]
    batch = _seated(engine, 0, slots, episodes)
    batch.play_episodes()
    return np.asarray(batch.returns().mean(axis=1))


def _seated(engine: NativeEngine, team: int, agents: Slots, episodes: int) -> EnvBatch:
    """The game of `team`, with a member for each row of agents' policies."""
    settings, members = engine.team_settings(0)[team], len(agents)
    game = settings.game_class()([settings] * members, episodes, CPU)
    batch = EnvBatch(game, engine.learners, 1, first_only=True)
    policy = np.column_stack([agents, np.zeros(members, agents.dtype)])
    batch.seat(Seating(policy, np.zeros(policy.shape, bool)))
    game.follow(engine.main.game, np.full(members, team))
    batch.reset(derive(0, np.zeros(members, np.int64)))
    return batch


class _Record:
    """Every decision in each environment's first episode, and the cells that it reaches."""

    def __init__(self, game: Game, legend: Legend):
        self._game, self._legend = game, legend
        self._playing = np.ones(game.size, bool)
        self._deciding = self._next_to_decide()
        self._actions: list[list[NDArray[Any]]] = [[] for _ in legend.players]
        self._cells: list[NDArray[np.int32]] = []

    def after_step(self, agent_actions: Array, planner_actions: Array) -> None:
        by_player = [*agent_actions.swapaxes(0, 1), planner_actions[:, 0]]
        for taken, actions, decided in zip(self._actions, by_player, self._deciding.T, strict=True):
            taken.append(actions[decided])
        game = self._game.inner if isinstance(self._game, CommittedGame) else self._game
        if self._legend.grid and isinstance(game, FiniteGame):
            self._cells.append(game.arrays.seen[self._playing, 0])
        self._playing &= self._game.done == 0
        self._deciding = self._next_to_decide()

    def frequencies(self) -> list[dict[str, Any]]:
        spec, entries = self._game.spec, []
        for index, player in enumerate(self._legend.players):
            role = spec.agent if index < spec.n_agents else spec.planner
            if not len(taken := np.concatenate(self._actions[index])):
                continue
            choices, values = np.hsplit(taken, [len(role.heads)])
            low, high = np.reshape(role.bounds, (-1, 2)).T
            entries += _discrete(player, choices) + _continuous(
                player, (values - low) / (high - low)
            )
        return entries

    def visits(self) -> list[dict[str, Any]]:
        if not self._cells:
            return []
        shape = tuple(self._legend.grid.values())
        counts = np.bincount(np.concatenate(self._cells), minlength=int(np.prod(shape)))
        return visit_maps((counts / counts.sum()).reshape(shape))

    def _next_to_decide(self) -> NDArray[np.bool_]:
        deciding = (self._game.active != 0) & self._playing[:, None]
        deciding[:, -1] &= self._game.planner_acts
        return np.asarray(deciding)


def _discrete(player: PlayerLegend, choices: NDArray[Any]) -> list[dict[str, Any]]:
    entries = []
    for (action, labels), taken in zip(player.heads.items(), choices.T, strict=False):
        groups = {label: group for group, label in enumerate(dict.fromkeys(labels))}
        group_of = np.array([groups[label] for label in labels])
        shares = np.bincount(group_of[taken.astype(int)], minlength=len(groups)) / len(taken)
        entries.append(action_frequencies(player.name, shares, list(groups)) | {"action": action})
    return entries


def _continuous(player: PlayerLegend, shares: NDArray[Any]) -> list[dict[str, Any]]:
    """Histograms. `shares` are the actions as shares of their ranges."""
    entries = []
    for (action, (low, high)), taken in zip(player.bounds.items(), shares.T, strict=False):
        counts, edges = np.histogram(taken.clip(0, 1), HISTOGRAM_BINS, (0, 1))
        ends = [f"{edge:.4g}" for edge in low + edges * (high - low)]
        labels = [f"{left} to {right}" for left, right in pairwise(ends)]
        entry = action_frequencies(player.name, counts / len(taken), labels)
        entries.append(entry | {"action": action, "mean": low + taken.mean() * (high - low)})
    return entries
