"""The exact method in a Markov game: the planner follows exact policy gradients against selfish
teams and against one hostile opponent.

The hostile side is the audit's bound, for multipliers μ ≥ 0 and security values that depend on π:

    G(π, μ) = min over joint play of [U_p − Σ μ_i·U_i] + Σ μ_i·(security_i − ε)

The planner's policy π and μ both climb it. Rewards are standardised, so no constant has a unit.
"""

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ermas.exact.arrays import Floats
from ermas.exact.compiled import in_threads
from ermas.exact.markov.audit import proven_floors
from ermas.exact.markov.limit import best_worst_case
from ermas.exact.markov.sweeps import Sweeper, Team
from ermas.exact.markov.tables import reward_spreads
from ermas_envs.markov import MarkovGame

Memory = dict[str, Floats]

RESTART, HOSTILE_ENDING, SELFISH_ENDING = 0.02, 0.002, 0.03
"""An occupancy's chance of a restart, and 1 − γ for each side. Short episodes raise them."""
PLANNER_STEP, MULTIPLIER_STEP, SELFISH_STEP = 0.1, 0.02, 0.5
FIRST_SMOOTHING, OCCUPANCY_MEMORY, LARGEST_MULTIPLIER = 0.01, 0.97, 30.0
FIRST_TEMPERATURE, LAST_TEMPERATURE = 0.02, 0.002
"""Of the hostile opponent's soft minimum, over the run."""
TEAM_TEMPERATURES = 0.1, 0.4
"""Of the sharpest team's softmax, and of the noisiest's."""
PAYOFF_NOISE, TEAM_LIFE = 0.3, 200
"""Each team plays a variation of the game, for so many sweeps."""
TEAM_ARRAYS = ("rewards", "values", "logits", "influence")
MOST_SHAPING = 3.0
THREADED_ENTRIES = 50_000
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
        self._temperatures = np.geomspace(*TEAM_TEMPERATURES, teams)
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
        shaping = np.clip(gradient.shaping / visits, -MOST_SHAPING, MOST_SHAPING)
        step = gradient.direct / visits + shaping
        memory["logits"] += PLANNER_STEP * (1 - progress) * step
        self._update_multipliers(memory)

    def gradient(self, memory: Memory, temperature: float, all_defend: bool) -> Gradient:
        """Sweep every opponent once."""
        policy, multipliers = self.planner(memory), enumerate(memory["multipliers"])
        self._hostile.set_planner(policy)
        self._selfish.set_planner(policy)
        jobs = [partial(self._attack, memory, temperature)]
        jobs += [partial(self._defend, memory, i) for i, mu in multipliers if all_defend or mu > 0]
        jobs += [partial(self._learn, memory, team) for team in range(self.teams)]
        is_large = self.game.next_state.size >= THREADED_ENTRIES
        parts = in_threads(lambda job: job(), jobs) if is_large else [job() for job in jobs]
        direct, shaping, visits = (reduce(np.add, each) for each in zip(*parts, strict=True))
        return Gradient(direct, shaping - np.einsum("sa,sa->s", shaping, policy)[:, None], visits)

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

    def _attack(self, memory: Memory, temperature: float) -> Gradient:
        """Of G's first term. All of G is divided by the spread of that term's reward."""
        multipliers = memory["multipliers"]
        reward = (self._rewards[-1] - multipliers @ self._rewards[:-1]) / _combined_spread(
            multipliers
        )
        play = self._hostile.hostile(reward, memory["values"][0], temperature)
        return self._meet(self._hostile, memory, 0, play, reward, self.robustness)[0]

    def _defend(self, memory: Memory, agent: int) -> Gradient:
        """Of μ_i·security_i: a planner gains by making an agent harder to punish."""
        multipliers, reward = memory["multipliers"], self._rewards[agent]
        weight = self.robustness * (multipliers[agent] / _combined_spread(multipliers))
        play = self._hostile.defence(agent, reward, memory["values"][1 + agent])
        return self._meet(self._hostile, memory, 1 + agent, play, reward, weight)[0]

    def _learn(self, memory: Memory, number: int) -> Gradient:
        """Of the planner's return with one selfish team, which takes a step of its own."""
        arrays = {name: memory[f"team_{name}"][number] for name in TEAM_ARRAYS}
        team, row = Team(**arrays, temperature=self._temperatures[number]), number - self.teams
        reward, values = self._rewards[-1], memory["values"][row]
        play, weight = self._selfish.selfish(team, SELFISH_STEP), (1 - self.robustness) / self.teams
        shaping = self._selfish.shaping(team, play, reward, values, memory["recent_occupancy"][row])
        gradient, values[:] = self._meet(self._selfish, memory, row, play, reward, weight)
        return gradient._replace(shaping=weight * shaping)

    @staticmethod
    def _meet(
        sweeper: Sweeper, memory: Memory, row: int, play: Floats, reward: Floats, weight: float
    ) -> tuple[Gradient, Floats]:
        """The direct gradient against `play`, and V(s). It moves the opponent's occupancy on."""
        occupancy, recent = memory["occupancy"][row], memory["recent_occupancy"][row]
        worth = sweeper.follow(play, reward, memory["values"][row], occupancy)
        value = np.einsum("sa,sa->s", worth, sweeper.policy)
        # The latest occupancy swings with the advantages, which would bias their product.
        recent += (1 - OCCUPANCY_MEMORY) * (occupancy - recent)
        direct = (weight * recent)[:, None] * (worth - value[:, None])
        return Gradient(direct, np.zeros_like(direct), weight * recent), value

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
