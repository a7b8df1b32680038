"""The exact method in a Markov game: the planner follows exact policy gradients against selfish
teams and against one hostile opponent.

The hostile side is the audit's bound, for multipliers μ ≥ 0 and security values that depend on π:

    G(π, μ) = min over joint play of [U_p − Σ μ_i·U_i] + Σ μ_i·(security_i − ε)

The planner's policy π and μ both climb it. Rewards are standardised, so no constant has a unit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ermas.exact.markov_audit import proven_floors
from ermas.exact.markov_limit import best_worst_case
from ermas.exact.sweeps import Sweeper, Team
from ermas.exact.tables import Floats, reward_spreads
from ermas_envs.markov import MarkovGame

Memory = dict[str, Floats]

RESTART, HOSTILE_ENDING, SELFISH_ENDING = 0.02, 0.002, 0.03
"""An occupancy's chance of a restart, and 1 − γ for each side. Short episodes raise them."""
PLANNER_STEP, OCCUPANCY_MEMORY, FIRST_SMOOTHING = 0.1, 0.97, 0.01
FIRST_TEMPERATURE, LAST_TEMPERATURE = 0.02, 0.002
MULTIPLIER_STEP, LARGEST_MULTIPLIER = 0.02, 30.0
SELFISH_STEP, PAYOFF_NOISE, TEAM_LIFE = 0.5, 0.3, 200
TEAM_TEMPERATURES = 0.1, 0.4
SHAPING, MOST_SHAPING = 1.0, 3.0
IDLE_DEFENCE = 10
"""While μ_i is 0, agent i's security value adds no gradient, and gets one sweep in this many."""


class Gradient(NamedTuple):
    """Sums over the opponents, with their weights w and their recent occupancies d."""

    direct: Floats
    """[S, A_p]: Σ w·d(s)·A(s, a). Times π(a|s), it is the policy gradient in the logits."""
    shaping: Floats
    """[S, A_p]: the same for the planner's effect on what the selfish teams learn."""
    visits: Floats
    """[S]: Σ w·d(s). Dividing by it makes rare states learn as fast as common ones."""


class MarkovAscent:
    """One run. All that changes is in `memory`, which checkpoints hold."""

    def __init__(self, game: MarkovGame, epsilon: float, robustness: float, teams: int, seed: int):
        self.game, self.robustness, self.teams, self.seed = game, robustness, teams, seed
        self._means, self._spreads = game.rewards.mean(axis=0), reward_spreads(game.rewards)
        standardised = replace(game, rewards=(game.rewards - self._means) / self._spreads)
        ending = 1 / max(game.horizon, 2)
        restart = max(RESTART, ending)
        self._hostile = Sweeper(standardised, 1 - max(HOSTILE_ENDING, ending), restart)
        self._selfish = Sweeper(standardised, 1 - max(SELFISH_ENDING, ending), restart)
        self._rewards = np.ascontiguousarray(standardised.rewards.T)
        self._views = np.unique(game.seen[:, 0], return_inverse=True)[1]
        self._epsilon, self._allowance = epsilon, epsilon / game.horizon / self._spreads[:-1]

    def first_memory(self, logits: Floats) -> Memory:
        """Rows of `values` and `occupancy`: the hostile opponent, each defence, the teams."""
        states, agents, actions = self.game.states, self.game.n_agents, self._selfish.tables.actions
        opponents = 1 + agents + self.teams
        return {
            "logits": logits,
            "multipliers": np.zeros(agents),
            "values": np.zeros((opponents, states)),
            "occupancy": np.tile(self.game.start, (opponents, 1)),
            "recent_occupancy": np.full((opponents, states), 1 / states),
            "team_rewards": np.zeros((self.teams, agents, states)),
            "team_values": np.zeros((self.teams, agents, states)),
            "team_logits": np.zeros((self.teams, agents, states, actions)),
            "team_influence": np.zeros((self.teams, states, agents)),
        }

    def sweep(self, memory: Memory, count: int, progress: float) -> None:
        """Sweep number `count`, from 0. `progress` is the share of the budget that is spent."""
        if count == 0 and self.robustness and not memory["logits"].any():
            # Gradients alone creep along the ridges of a max-min problem.
            memory["logits"][:] = np.log(best_worst_case(self.game).policy + FIRST_SMOOTHING)
        for team in range(self.teams):
            if count == 0 or count % TEAM_LIFE == team * TEAM_LIFE // self.teams:
                self._restart(memory, team, count)
        temperature = FIRST_TEMPERATURE * (LAST_TEMPERATURE / FIRST_TEMPERATURE) ** progress
        gradient = self.gradient(memory, temperature, count % IDLE_DEFENCE == 0)
        visits = np.maximum(gradient.visits, 1e-100)[:, None]
        shaping = np.clip(SHAPING * gradient.shaping / visits, -MOST_SHAPING, MOST_SHAPING)
        step = gradient.direct / visits + shaping
        memory["logits"] += PLANNER_STEP * (1 - progress) * step
        self._update_multipliers(memory)

    def gradient(self, memory: Memory, temperature: float, all_defend: bool) -> Gradient:
        """Sweep every opponent once."""
        rewards, values, multipliers = self._rewards, memory["values"], memory["multipliers"]
        policy, hostile, selfish = self.planner(memory), self._hostile, self._selfish
        direction, visits = np.zeros_like(policy), np.zeros(len(policy))
        hostile.set_planner(policy)
        selfish.set_planner(policy)

        def meet(sweeper: Sweeper, row: int, play: Floats, reward: Floats, weight: float) -> Floats:
            occupancy, recent = memory["occupancy"][row], memory["recent_occupancy"][row]
            worth = sweeper.follow(play, reward, values[row], occupancy)
            value: Floats = np.einsum("sa,sa->s", worth, policy)
            recent += (1 - OCCUPANCY_MEMORY) * (occupancy - recent)
            direction[:] += (weight * recent)[:, None] * (worth - value[:, None])
            visits[:] += weight * recent
            return value

        spread = _combined_spread(multipliers)
        combined = (rewards[-1] - multipliers @ rewards[:-1]) / spread
        play = hostile.hostile(combined, values[0], temperature)
        meet(hostile, 0, play, combined, self.robustness)
        for agent, multiplier in enumerate(multipliers / spread):
            if all_defend or multiplier > 0:
                play = hostile.defence(agent, rewards[agent], values[1 + agent])
                meet(hostile, 1 + agent, play, rewards[agent], self.robustness * multiplier)
        shaping, weight = np.zeros_like(policy), (1 - self.robustness) / self.teams
        for number, softness in enumerate(np.geomspace(*TEAM_TEMPERATURES, self.teams)):
            team = Team(*(memory[f"team_{name}"][number] for name in Team._fields[:-1]), softness)
            play, row = selfish.selfish(team, SELFISH_STEP), number - self.teams
            if weight:
                recent = memory["recent_occupancy"][row]
                shaping += weight * selfish.shaping(team, play, rewards[-1], values[row], recent)
            values[row] = meet(selfish, row, play, rewards[-1], weight)
        shaping -= np.einsum("sa,sa->s", shaping, policy)[:, None]
        return Gradient(direction, shaping, visits)

    def planner(self, memory: Memory) -> Floats:
        """[S, A_p]"""
        return np.asarray(softmax(memory["logits"], axis=1))

    def tables(self, memory: Memory) -> tuple[Floats, Floats]:
        """The planner's logits [S, A_p], and the teams' [teams, N, S, A]."""
        return memory["logits"], memory["team_logits"]

    def metrics(self, memory: Memory) -> dict[str, Floats]:
        """A return here is the episode length times the mean reward under an occupancy."""
        means = self._hostile.mean_rewards(memory["occupancy"])
        returns = self.game.horizon * (self._means + self._spreads * means)
        multipliers = memory["multipliers"] * self._spreads[-1] / self._spreads[:-1]
        return {"reward": returns[-self.teams :], "hostile": returns[:1], "mu": multipliers[None]}

    def guarantee(self, memory: Memory) -> float:
        """The audit's proven floor under the planner's return, over whole episodes."""
        return proven_floors(self.game, self.planner(memory), [self._epsilon])[0]

    def _restart(self, memory: Memory, team: int, count: int) -> None:
        """New agents, whose payoffs are a little different, settle somewhere else."""
        random, rewards = np.random.default_rng([self.seed, team, count]), self._rewards[:-1]
        noise = random.normal(0, PAYOFF_NOISE, rewards.shape)[:, self._views]
        memory["team_rewards"][team] = rewards + noise
        for name in ("team_values", "team_logits", "team_influence"):
            memory[name][team] = 0

    def _update_multipliers(self, memory: Memory) -> None:
        """μ ← max(0, μ + α·(security − ε − U)), per step of the game."""
        multipliers, agents = memory["multipliers"], np.arange(self.game.n_agents)
        means = self._hostile.mean_rewards(memory["occupancy"])
        shortfall = means[1 + agents, agents] - self._allowance - means[0, :-1]
        step = MULTIPLIER_STEP * _combined_spread(multipliers)
        multipliers[:] = np.clip(multipliers + step * shortfall, 0, LARGEST_MULTIPLIER)


def _combined_spread(multipliers: Floats) -> float:
    """The spread of r_p − Σ μ_i·r_i, if the standardised rewards are independent."""
    return float(np.sqrt(1 + multipliers @ multipliers))
