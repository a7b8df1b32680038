"""The teams among which an estimated audit chooses, and their returns and regrets."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ermas.auditing.adversaries import HOSTILE_TEAM, SELFISH_TEAM, Adversaries
from ermas.auditing.behaviour import Behaviour
from ermas.auditing.playing import mixed_team_returns, play_team
from ermas.config import Config
from ermas.display.intervals import estimate
from ermas.engine.interface import Floats, Start, flat_weights
from ermas.engine.native import NativeEngine
from ermas.engine.states import below, prefixed
from ermas.exact.lottery import cheapest_lottery
from ermas.models.blueprint import Blueprint
from ermas.regret.policies import DO_NOTHING, constant_actions, constant_policy
from ermas.regret.pool import checked_agents, measure_regret
from ermas.runs.checkpoints import Checkpoint, Weights
from ermas_envs.device import CPU, Device
from ermas_envs.protocol import State

Team = dict[str, Any]
"""An entry of `teams` in `audit.json`."""

Profile = tuple[int, ...]
"""The number of each agent's constant action."""

UNTOUCHED_TEAM = "the agents before the audit"
MOST_CROSSED_AGENTS, MOST_PROFILES = 3, 1024
MOST_PROFILE_EPISODES = 200
ALIKE = 0.03
"""Teams count as one if their frequencies, and their returns' shares of the range, are so close."""
Z_95 = 1.96


class Teams:
    """A trained ladder, and teams that need no training. A team is a tensor [policies, size]."""

    def __init__(self, adversaries: Adversaries, ladder: Checkpoint, start: Weights | None):
        """`start` holds the agents from which the ladder's teams began, unless they were new."""
        self._adversaries, self._ladder = adversaries, ladder
        self._config = adversaries.probing_config()
        self._model = Blueprint.of(self._config, "agent").build()
        self._trained = self._by_rung(ladder.agents)
        # Teams start by exploring again, and may never win back all the skill that this costs.
        self._untouched = {UNTOUCHED_TEAM: self._by_rung(start)[SELFISH_TEAM]} if start else {}

    def measure(self, device: Device) -> list[Team]:
        """Each distinct team's return, regrets and behaviour. Empty if a probe diverged."""
        teams = self._constant() | dict(reversed(self._trained.items())) | self._crossed()
        teams |= self._untouched
        engine, episodes = self._engine(teams), self._adversaries.episodes_to_watch(len(teams))
        played = _distinct({name: play_team(engine, k, episodes) for k, name in enumerate(teams)})
        config, start, state = self._seat({name: teams[name] for name in played})
        effort = self._adversaries.effort(len(played))
        regret = measure_regret([config], [start], device, effort, [state])
        agents = range(config.env.agents_present()) if regret.is_exact else checked_agents(config)
        values, errors = regret.value[0][:, agents], regret.standard_error[0][:, agents]
        if not np.isfinite(values).all():
            return []
        measured = []
        for k, name in enumerate(played):
            returns = played[name].pop("episode_returns")
            mean, margin = estimate(returns)
            team: Team = {"team": name, "planner_return": mean, "episodes": effort.episodes}
            team["episode_returns"] = returns
            team["interval"] = [mean - (margin or 0.0), mean + (margin or 0.0)]
            regrets, margins = values[k].clip(0), Z_95 * errors[k]
            team |= regret_figures(regrets, margins, regret.is_exact)
            team |= {"regrets": regrets.tolist(), "regret_margins": margins.tolist()}
            team["deviation"] = regret.deviation[0, k, agents[values[k].argmax()]]
            team["still_improving"] = bool(regret.still_improving[0, k].any())
            measured.append(team | {"behaviour": played[name]})
        return sorted(measured, key=lambda team: team["team"] != SELFISH_TEAM)

    def _by_rung(self, agents: Weights) -> dict[str, Tensor]:
        flat, rungs = torch.from_numpy(flat_weights(self._model, agents)), self._adversaries.rungs
        return dict(zip(rungs, flat.chunk(len(rungs)), strict=True))

    def _crossed(self) -> dict[str, Tensor]:
        """Each agent has its own ε to spend, so a lottery may need one to be hostile alone."""
        teams, selfish = {}, self._trained[SELFISH_TEAM]
        for agent in range(len(selfish) if 1 < len(selfish) <= MOST_CROSSED_AGENTS else 0):
            teams[f"only agent {agent} is hostile"] = team = selfish.clone()
            team[agent] = self._trained[HOSTILE_TEAM][agent]
        return teams

    def _constant(self) -> dict[str, Tensor]:
        """Doing nothing, and the constant actions that do most harm for their regret."""
        like, actions = self._trained[SELFISH_TEAM], constant_actions(self._model.role)
        alike = {name: constant_policy(self._model, like, own) for name, own in actions.items()}
        teams, names = {DO_NOTHING: alike[DO_NOTHING]}, list(alike)
        for profile in self._harmful_profiles(alike):
            chosen = [names[action] for action in profile[: len(like)]]
            name = "; ".join(chosen) if len(set(chosen)) > 1 else chosen[0]
            teams[name] = torch.stack([alike[own][agent] for agent, own in enumerate(chosen)])
        return teams

    def _harmful_profiles(self, alike: Mapping[str, Tensor]) -> list[Profile]:
        """From a few episodes of each profile, with regret over the constant actions alone."""
        spec, budget, actions = self._config.env.spec(), self._adversaries.budget, range(len(alike))
        most = min(MOST_PROFILES, self._adversaries.check_steps // spec.episode_length)
        if len(actions) == 1 or spec.n_agents * len(actions) > most:
            return []
        profiles = [(action,) * spec.n_agents for action in actions]
        if len(actions) ** spec.n_agents <= most and len(alike[DO_NOTHING]) > 1:
            profiles = list(itertools.product(actions, repeat=spec.n_agents))
        agents = range(self._config.env.agents_present())
        deviations = [
            (*profile[:agent], action, *profile[agent + 1 :])
            for profile, agent, action in itertools.product(profiles, agents, actions)
        ]
        rows = {profile: row for row, profile in enumerate(dict.fromkeys(profiles + deviations))}
        if len(rows) > most:
            return []
        episodes = self._adversaries.check_steps // (len(rows) * (spec.episode_length + 8))
        episodes = min(max(episodes, 1), MOST_PROFILE_EPISODES)
        returns = mixed_team_returns(self._engine(alike), np.array(list(rows)), episodes)
        deviating = returns[np.reshape([rows[each] for each in deviations], (-1, len(actions)))]
        best = deviating.max(axis=1).reshape(len(profiles), len(agents), -1)[:, agents, agents]
        own = returns[: len(profiles)]
        drawn = _on_envelope(own[:, -1], best - own[:, agents])
        return [profiles[k] for k in drawn[: budget.constant_teams]]

    def _seat(self, teams: Mapping[str, Tensor]) -> tuple[Config, Start, State]:
        """One run of all these teams. What outlives episodes is as the selfish team left it."""
        ladder = self._ladder
        named = self._model.named(torch.cat(list(teams.values())))
        tensors = {name: tensor.contiguous().numpy() for name, tensor in named.items()}
        agents = Weights(tensors, ladder.agents.description | {"teams": len(teams)})
        config = self._config.updated({"ermas.teams": len(teams)})
        trained, kept = self._adversaries.config.trainer.envs, config.trainer.envs
        game = {}
        for key, array in below("main/game", ladder.state).items():
            own = np.split(array, len(self._trained))[-1]
            game[key] = np.concatenate([own[: len(own) * kept // trained or None]] * len(teams))
        return config, Start(agents, ladder.planner), prefixed("main/game", game)

    def _engine(self, teams: Mapping[str, Tensor]) -> NativeEngine:
        config, start, state = self._seat(teams)
        engine = NativeEngine([config], [start], CPU)
        engine.main.game.load_state(below("main/game", state))
        return engine


def regret_figures(regrets: Floats, margins: Floats, is_exact: bool) -> Team:
    """From each agent's regret and half its 95% interval. Each end is the largest over agents."""
    ends = (max(0.0, float((regrets + sign * margins).max())) for sign in (-1, 1))
    return {
        "max_regret": float(regrets.max()),
        "regret_interval": list(ends),
        "regret_kind": "exact" if is_exact else "estimate",
    }


def _on_envelope(returns: Floats, regrets: Floats) -> list[int]:
    """The teams that the worst lotteries draw as ε rises, the most used first.

    Shapes: [teams], [teams, agents].
    """
    largest, used = regrets.max(axis=1), np.zeros(len(returns))
    least, most = largest.min(), largest[returns == returns.min()].min()
    for epsilon in least + (most - least) * np.linspace(0, 1, 12) ** 2:
        if lottery := cheapest_lottery(returns, regrets.T, np.full(regrets.shape[1], epsilon)):
            used += lottery.weights
    return [int(team) for team in np.argsort(-used, kind="stable") if used[team] > 1e-6]


def _distinct(played: Mapping[str, Behaviour]) -> dict[str, Behaviour]:
    """Of teams that play alike, only the first is worth measuring. The selfish one always is."""
    returns = np.array(
        [[each["planner_return"], each["agents_return"]] for each in played.values()]
    )
    shares = (returns - returns[0]) / np.maximum(np.ptp(returns, axis=0), np.finfo(float).tiny)
    kept: dict[str, dict[Sequence[str], float]] = {}
    for (name, behaviour), (planner, agents) in zip(played.items(), shares, strict=True):
        own: dict[Sequence[str], float] = {"planner": planner, "agents": agents}
        for entry in behaviour["actions"]:
            keys = ((entry["player"], entry["action"], label) for label in entry["labels"])
            own.update(zip(keys, entry["frequencies"], strict=True))
        gaps = (
            max(abs(own.get(key, 0) - other.get(key, 0)) for key in own | other)
            for other in kept.values()
        )
        if name == SELFISH_TEAM or all(gap > ALIKE for gap in gaps):
            kept[name] = own
    return {name: played[name] for name in kept}
