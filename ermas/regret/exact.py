"""The exact regret of stored or training policies, in games that have tables."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.deviating import Deviations
from ermas.engine.distributions import masked
from ermas.engine.interface import Engine, Floats, flat_weights
from ermas.engine.policy_tables import observation_table
from ermas.exact.markov.regret import independent_regret
from ermas.models.blueprint import Blueprint
from ermas.regret.measure import Regret, RegretMeasure
from ermas.runs.checkpoints import Weights
from ermas_envs.commitment.game import CommittedGame
from ermas_envs.commitment.settings import CommittedSettings
from ermas_envs.device import CPU
from ermas_envs.protocol import ROLES, FiniteGame, Game, GameSettings, RoleName

MAX_TRANSITIONS = 20_000_000
"""States × joint actions."""


def exact_obstacle(config: Config) -> str | None:
    """Why regret cannot be exact under this config, if it cannot."""
    size = config.env.markov_size()
    if size is None and config.env.payoffs() is None:
        return "this game has no table of its states"
    if size is not None and config.general.planner_commits:
        return "the planner commits, and the game's table of states leaves the commitment out"
    if size is not None and size[0] * size[1] > MAX_TRANSITIONS:
        return f"states × joint actions is {size[0] * size[1]:,}, over {MAX_TRANSITIONS:,}"
    if any(Blueprint.of(config, role).build().memory_size for role in ROLES):
        return "a recurrent policy is no function of the state"
    return None


class ExactRegret(RegretMeasure):
    """For a config without an `exact_obstacle`. It always measures every agent."""

    def measure(self, agents: list[int], key: int) -> Regret:
        value = exact_regret(self.engine)
        return Regret(value, 0 * value, True)


def exact_regret(engine: Engine[Any]) -> Floats:
    """[runs, teams, agents], for the engine's current policies. Absent agents get NaN."""
    layout = engine.layout
    regret = np.full((layout.runs, layout.teams, layout.agents), np.nan)
    for run, config in enumerate(engine.configs):
        agents, planner = (engine.weights(run, role) for role in ROLES)
        settings, deviations = engine.team_settings(run), Deviations(config.deviations)
        if not all(np.isfinite(t).all() for w in (agents, planner) for t in w.tensors.values()):
            continue  # This run has diverged.
        if settings[0].markov_size() is None:
            regret[run] = _normal_form_regret(settings[0], agents, planner, deviations)
            continue
        games = [strategies_of(each) for each in settings]
        planner_policy, teams = games[0].planner(planner), games[0].agents(agents, deviations)
        for team, (each, policies) in enumerate(zip(games, teams, strict=True)):
            own = independent_regret(each.game, policies, planner_policy)[1]
            regret[run, team, : len(own)] = own
    return regret


class Strategies:
    """One game's `MarkovGame`, and the way from weights to action probabilities in its states."""

    def __init__(self, settings: GameSettings):
        self.game = settings.markov()
        batched = settings.game_class()([settings], 1, CPU)
        assert isinstance(batched, FiniteGame)
        self._batched = batched

    def agents(self, weights: Weights, deviations: Deviations | None = None) -> Floats:
        """[teams, agents who are present, states, actions]"""
        table = policy_table(self._batched, "agent", weights, deviations)
        return table[:, : self.game.n_agents, self.game.seen[:, 0]]

    def planner(self, weights: Weights) -> Floats:
        """[states, actions]"""
        return np.asarray(
            policy_table(self._batched, "planner", weights)[0, 0, self.game.seen[:, 1]]
        )


strategies_of = lru_cache(maxsize=64)(Strategies)


def policy_table(
    game: FiniteGame, role: RoleName, weights: Weights, deviations: Deviations | None = None
) -> Floats:
    """[teams, seats, observations, actions]: the probabilities at each numbered observation."""
    sees_index = Blueprint.from_json(weights.description["model"]).sees_index
    table = probabilities(weights, observation_table(game, role, sees_index), None, deviations)
    teams, seats = weights.description["teams"], game.spec.n_agents if role == "agent" else 1
    table = table.reshape(teams, -1, game.states(role), table.shape[-1])
    return np.broadcast_to(table, (teams, seats, *table.shape[2:]))


@torch.no_grad()
def probabilities(
    weights: Weights,
    features: NDArray[np.float32],
    masks: NDArray[np.uint8] | None = None,
    deviations: Deviations | None = None,
) -> Floats:
    """[policies, observations, actions], of feed-forward policies with one discrete action."""
    model = Blueprint.from_json(weights.description["model"]).build()
    if model.size:
        flat = torch.from_numpy(flat_weights(model, weights)).double()
    else:
        flat = torch.zeros(weights.description["teams"], 0)
    inputs = torch.from_numpy(features).double()[None, :, None].expand(len(flat), -1, -1, -1)
    logits = model.forward(model.named(flat), inputs, critic=False).logits[:, :, 0].double()
    allowed = None if masks is None else torch.from_numpy(masks).expand_as(logits)
    logits = deviations.outputs(logits, allowed, model.role) if deviations else logits
    return masked(logits, allowed).softmax(-1).numpy()


def _normal_form_regret(
    settings: GameSettings, agents: Weights, planner: Weights, deviations: Deviations
) -> Floats:
    """[teams, agents]. Under commitment, it is the mean over the planner's actions,
    since an agent who sees the action may deviate differently under each."""
    game = settings.game_class()([settings], 1, CPU)
    payoffs = (settings.inner if isinstance(settings, CommittedSettings) else settings).payoffs()
    assert payoffs is not None
    strategy = probabilities(planner, game.observe("planner").features[0])[0, 0]
    if not isinstance(game, CommittedGame):
        return _regret_against(strategy, game, payoffs, agents, deviations)
    regrets = []
    for action in range(len(strategy)):
        game.reset(np.zeros(1, np.int64))
        game.commit(np.full((1, 1, 1), action, np.int32))
        own = payoffs[..., action, None, :]
        regrets.append(_regret_against(np.ones(1), game, own, agents, deviations))
    return np.tensordot(strategy, regrets, 1)


def _regret_against(
    planner_strategy: Floats, game: Game, payoffs: Floats, agents: Weights, deviations: Deviations
) -> Floats:
    """Nobody remembers past rounds, so the best deviation is one fixed action."""
    seats, (features, masks) = np.arange(game.spec.n_agents), game.observe("agent")
    features = features[0]
    if Blueprint.from_json(agents.description["model"]).sees_index:
        features = np.concatenate([features, np.eye(len(seats), dtype=np.float32)], axis=1)
    table = probabilities(agents, features, None if masks is None else masks[0], deviations)
    table = table.reshape(agents.description["teams"], -1, *table.shape[1:])
    regret = np.empty((len(table), len(seats)))
    for team, agent in np.ndindex(regret.shape):
        strategies = [*table[team, seats % table.shape[1], seats], planner_strategy]
        gains = np.moveaxis(payoffs[..., agent], agent, 0)
        gains = gains - gains[strategies[agent].argmax()]  # So that no constant costs precision.
        for strategy in reversed(strategies[:agent] + strategies[agent + 1 :]):
            gains = gains @ strategy[: gains.shape[-1]]
        regret[team, agent] = max(gains.max() - gains @ strategies[agent][: len(gains)], 0.0)
    return game.spec.episode_length * regret
