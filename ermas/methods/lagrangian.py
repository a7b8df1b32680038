"""ERMAS on the whole Lagrangian: the method `ermas`.

The planner π wants the best return against the worst play σ in which every agent's regret is at
most ε. With a multiplier λ_i and a deviation d_i for each agent, that is the saddle point

    max over π, λ, d   min over σ   L = U_p(π, σ) + Σ_i λ_i·[U_i(π, d_i, σ_−i) − U_i(π, σ) − ε]

σ is a lottery over teams of agents, and d_i is agent i's probe. Everyone follows the policy
gradient of L, from episodes of each team as it is and with each probe, on the same random numbers.
Arrays are [runs, teams, agents] unless they say otherwise.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from ermas.config import Config
from ermas.config.defaults import reward_sizes
from ermas.engine.interface import Floats
from ermas.engine.native import NativeEngine
from ermas.engine.pairs import Objectives
from ermas.methods.base import Method, Metrics, check_robustness, team_shares
from ermas.regret.measure import probed_agents
from ermas.regret.pool import start_probes_from_scripts
from ermas_envs.protocol import SettingError

EXPLORATION, TEMPERATURE = 0.5, 0.02
"""The defaults of these keys of the `ermas` section."""
LEAST_MULTIPLIER, MAX_MULTIPLIER = 0.01, 100.0
"""In the unit of `ermas.initial_lambda`."""
MULTIPLIER_TRAVEL, MULTIPLIER_STEPS = 7.5, (0.005, 0.1)
"""How far ln λ can fall in a whole run, and the least and largest step that this may give."""
EXPLORED_SHARES = (0.01, 0.25)
"""For exploration, ε counts as no less and no more than these shares of the agents' stakes."""
SMOOTHING, SLOW_SMOOTHING = 0.2, 0.03
"""The weight of each update in the running means of returns, and of the teams' weights."""
SCRIPT_CHECKS, CHECKED_AGENTS = 4, 8
"""So many times in a run, so many agents' probes are compared with the game's scripts."""
AVERAGED_FROM = 0.5
"""The result is the planner's mean after this share of the budget, since saddle dynamics circle."""
NARROWED_BY, LAST_CONCENTRATION, FINAL_SHARPENING = 0.7, 150.0, 60.0
"""A continuous commitment is drawn from a Beta distribution that narrows from uniform to this
concentration, by this share of the budget. The result is that much narrower again."""


def lagrangian(planner_return: Floats, regret: Floats, multipliers: Floats, eps: Floats) -> Floats:
    """L = U_p + Σ_i λ_i·(regret_i − ε), for each team: [runs, teams]."""
    return np.asarray(planner_return + (multipliers * (regret - eps)).sum(axis=-1))


def joint_rewards(multipliers: Floats, probed: list[int], members: int) -> Floats:
    """The weights of the players' rewards in L: [runs, teams, members, players].

    The team's own episodes count r_p − Σ_i λ_i·r_i, and those with probe i count λ_i·r_i.
    """
    runs, teams, agents = multipliers.shape
    mix = np.zeros((runs, teams, members, agents + 1))
    mix[:, :, 0, -1] = 1.0
    for member, agent in enumerate(probed, start=1):
        mix[:, :, 0, agent] = -multipliers[..., agent]
        mix[:, :, member, agent] = multipliers[..., agent]
    return mix


def seat_weights(
    team_weights: Floats, is_selfish: NDArray[np.bool_], probed: list[int], shape: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """Each seat's weight on its own return and on L, both [runs, teams, members, players].

    The planner climbs L, and the team descends it in all its seats, also beside a probe. A probe
    climbs its own return, and so does a selfish team. A team counts by its weight in the lottery.
    """
    own, joint = np.zeros(shape), np.zeros(shape)
    joint[..., -1] = team_weights[..., None]
    joint[:, ~is_selfish, :, :-1] = -1.0
    own[:, is_selfish, 0, :-1] = 1.0
    for member, agent in enumerate(probed, start=1):
        own[:, :, member, agent], joint[:, :, member, agent] = team_weights, 0.0
    return own, joint


def updated_multipliers(multipliers: Floats, regret: Floats, eps: Floats, step: float) -> Floats:
    """ln λ ← ln λ + step·(regret − ε)/|ε|, with that ratio kept from −1 to 3."""
    with np.errstate(over="ignore"):
        excess = (regret - eps) / np.maximum(abs(eps), np.finfo(float).tiny)
    return np.asarray(multipliers * np.exp(step * excess.clip(-1.0, 3.0)))


class Lagrangian(Method):
    """Its settings are the config's `ermas` section. Teams with the same ε form one lottery."""

    title = "ERMAS"
    has_epsilon = sees_responses = pairs_probes = True
    planner_state = ("planner_sum", "worst_case_sum")
    engine: NativeEngine

    def __init__(self, engine: NativeEngine):
        super().__init__(engine)
        configs, (runs, teams, _) = engine.configs, self.shape
        self._config, self.ermas = configs[0], configs[0].ermas
        fractions, self._length = (
            self._config.team_fractions,
            self._config.env.spec().episode_length,
        )
        self.checks_regret = teams == 1  # In a lottery, ε bounds no single team's regret.
        self._is_selfish, self._alike = fractions == 0, fractions[:, None] == fractions
        self._shares = team_shares(fractions, self.ermas.robustness) @ self._alike
        """[teams]: the planner's weight on each team's lottery."""
        sizes = np.array([reward_sizes(each.tasks()[-1]) for each in configs])
        self._agent_size, self._planner_size = sizes.T[..., None, None]
        given = np.array([each.epsilon for each in configs])[:, None, None]
        # A sampled regret cannot be steered to exactly 0: λ would follow its noise.
        least = EXPLORED_SHARES[0] * self._agent_size * self._length
        self.epsilon = np.where(given == 0, least, given) * fractions[:, None]
        self._unit = self._planner_size / self._agent_size
        first = self._unit * self.per_run("initial_lambda") * ~self._is_selfish[:, None]
        self.state |= {
            "multipliers": np.broadcast_to(first, self.shape).copy(),
            "regret": np.zeros(self.shape),
            "planner_return": np.zeros((runs, teams)),
            "lottery": np.tile(1 / self._alike.sum(axis=1), (runs, 1)),
            "usual_lottery": np.zeros((runs, teams)),
            "age": np.zeros((runs, teams), np.int64),
            "starts_hostile": np.tile(np.arange(teams) % 2 == 1, (runs, 1)),
            "planner_sum": np.zeros(tuple(engine.planner_weights().shape)),
            "worst_case_sum": np.zeros((runs, 1)),
            "count": np.zeros((runs, 1)),
        }
        if self._config.general.train_planner:
            engine.move_planner(self._first_planner())

    def iterate(self, iteration: int) -> Metrics:
        period = math.ceil(self._updates / self.ermas.inner_main_iterations / SCRIPT_CHECKS)
        if iteration % period == 0:
            agents = probed_agents(iteration // period, self.engine.layout.present, CHECKED_AGENTS)
            start_probes_from_scripts(self.engine, agents, self._alike, iteration)
        logged = [self.update() for _ in range(self.ermas.inner_main_iterations)]
        self.state["age"] += 1
        if self._progress >= 1 and self._config.general.train_planner:
            self.engine.move_planner(self._mean_planner())
        return {name: np.mean([each[name] for each in logged], axis=0) for name in logged[0]}

    def update(self) -> Metrics:
        """One step of everyone: the policies, the multipliers and the lottery."""
        state, probed = self.state, self._probed()
        # 1. Play, and move the planner, the teams and the probes along the gradient of L.
        returns = self.engine.train_in_pairs(probed, self.objectives(probed))
        if self._config.general.train_planner:
            self._narrow_commitment()
        # 2. Estimate each team's regrets, and the planner's return with it.
        gains = [returns[:, :, k, i] - returns[:, :, 0, i] for k, i in enumerate(probed, start=1)]
        self._smooth("regret", np.stack(gains, axis=-1), (..., probed))
        self._smooth("planner_return", returns[:, :, 0, -1], ...)
        # 3. Raise λ where the lottery's regret is above ε, and lower it elsewhere.
        regret = self._over_lottery(state["regret"])
        step = float(np.clip(MULTIPLIER_TRAVEL / self._updates, *MULTIPLIER_STEPS))
        new = updated_multipliers(state["multipliers"], regret, self.epsilon, step)
        new = new.clip(LEAST_MULTIPLIER * self._unit, MAX_MULTIPLIER * self._unit)
        is_fixed = (self.per_run("freeze_alpha") != 0) | self._is_selfish[:, None]
        state["multipliers"][..., probed] = np.where(is_fixed, state["multipliers"], new)[
            ..., probed
        ]
        # 4. Weigh the teams by a soft minimum of L.
        values = lagrangian(state["planner_return"], state["regret"], self._present(), self.epsilon)
        state["lottery"] = self._soft_minimum(values)
        state["usual_lottery"] += SLOW_SMOOTHING * (state["lottery"] - state["usual_lottery"])
        metrics = self._metrics(regret, self._over_lottery(values[..., None])[..., 0])
        self._add_to_means(metrics["worst_case"])
        return metrics

    def objectives(self, probed: list[int]) -> Objectives:
        """A sample of the agents stands for all. Half of the new teams begin with a λ of 0, which
        leads them to bad equilibria that a team near ε would not find."""
        state, layout = self.state, self.engine.layout
        is_hostile = state["starts_hostile"] & (state["age"] == 0)
        multipliers = self._present() * ~is_hostile[..., None]
        mix = joint_rewards(multipliers * layout.present / len(probed), probed, layout.members)
        mix /= self._scale(multipliers)[..., None, None]
        weights = layout.teams * self._shares * state["lottery"]
        own, joint = seat_weights(weights, self._is_selfish, probed, mix.shape)
        limits = (share * self._agent_size for share in EXPLORED_SHARES)
        per_step = (self.epsilon.max(axis=1, keepdims=True) / self._length).clip(*limits)
        share = EXPLORATION if self.ermas.exploration is None else self.ermas.exploration
        slack = np.broadcast_to(share * per_step[..., None], mix.shape)
        return Objectives(
            mix, own, joint, slack, np.broadcast_to(1 / self._unit[..., None], mix.shape)
        )

    def restart_a_team(self, turn: int, key: int) -> None:
        """Of the teams that have had time to learn, the one that counts least gets new agents.

        Selfish teams count alike, and so take turns, as all do with `ermas.restart_in_turn`.
        """
        state, runs = self.state, np.arange(self.shape[0])
        time_to_learn = self.shape[1] // 2 * (self.ermas.team_restart_iterations or 1)
        is_older = state["age"] >= state["age"].max(axis=1, keepdims=True).clip(max=time_to_learn)
        use = state["usual_lottery"] * self._alike.sum(axis=1)
        use[:, self._is_selfish] = np.finfo(float).max
        team = np.where(is_older, use, np.inf).argmin(axis=1)
        if self.ermas.restart_in_turn or self._is_selfish[turn % self.shape[1]]:
            team[:] = turn % self.shape[1]
        self.engine.restart_team(team, key)
        state["age"][runs, team], state["usual_lottery"][runs, team] = 0, 0.0
        state["starts_hostile"][runs, team] = turn % 2 == 0
        state["lottery"] = self._normalised(np.log(state["lottery"].clip(1e-300)))

    def mean_over_teams(self, values: Floats) -> Floats:
        """As the planner weighs them. A team far beyond ε, such as a new one, hardly counts."""
        weights = self._shares * self.state["lottery"]
        return np.asarray((weights[..., None, None] * values).sum(axis=1))

    def fitness_weights(self, runs: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        multipliers = self.state["multipliers"][runs].mean(axis=(0, 1))
        return multipliers / (1 + multipliers), -1 / (1 + multipliers)

    def summary(self, run: int) -> dict[str, Any]:
        is_capped = self.state["multipliers"] >= 0.9 * MAX_MULTIPLIER * self._unit
        is_capped &= self.per_run("freeze_alpha") == 0
        is_slack = self.state["multipliers"] <= 2 * LEAST_MULTIPLIER * self._unit
        return {
            "estimated_worst_case": (self.state["worst_case_sum"] / self.state["count"])[
                run, 0
            ].item(),
            "lambda_is_at_cap": bool(is_capped[run].any()),
            "epsilon_is_slack": bool(is_slack[run, :, : self.engine.layout.present].all()),
        }

    @classmethod
    def remarks(cls, summary: Mapping[str, Any]) -> list[str]:
        return [
            "These returns are with the agents that it trained against. λ is what the planner "
            "loses for each further unit of an agent's regret."
        ]

    @classmethod
    def concerns(cls, summary: Mapping[str, Any]) -> list[str]:
        texts = {
            "lambda_is_at_cap": "λ is at its cap: no team got its regret down to ε. The planner "
            "has trained against agents who are less rational than intended. Train for longer, or "
            "raise ermas.epsilon.",
            "epsilon_is_slack": "as far as the probes can tell, no team's regret reaches ε, even "
            "when it does its worst to the planner. The planner has trained against purely hostile "
            "agents, and a larger ermas.epsilon would change nothing.",
        }
        return [text for key, text in texts.items() if summary.get(key)]

    @classmethod
    def check(cls, config: Config) -> None:
        _ = config.epsilon  # A share is refused in a game where nothing is at stake.
        check_robustness(config)
        general = config.general
        if not general.train_agents:
            raise SettingError(("general", "train_agents"), "must be true in the method ermas.")
        if general.num_training_agents != -1:
            problem = "must be -1 in the method ermas, whose L sums over all the agents."
            raise SettingError(("general", "num_training_agents"), problem)
        if not config.env.spec().agent.has_choice:
            raise SettingError("env", "has agents with one action only. Use the method ppo.")

    # The lottery.

    def _soft_minimum(self, values: Floats) -> Floats:
        stakes = self._scale(self._present()) * self._planner_size[..., 0] * self._length
        scores = -values / ((self.ermas.temperature or TEMPERATURE) * stakes)
        return self._normalised(np.where(self._is_selfish, 0.0, scores))

    def _normalised(self, scores: Floats) -> Floats:
        """A softmax within each lottery. A team in its first iteration counts only if all are."""
        is_new = (self.state["age"] == 0) & ((self.state["age"] > 0) @ self._alike)
        scores = np.where(is_new | ~np.isfinite(scores), -1e300, scores)
        by_lottery = softmax(np.where(self._alike, scores[:, None], -np.inf), axis=-1)
        return np.asarray(by_lottery.diagonal(axis1=1, axis2=2).copy())

    def _over_lottery(self, values: Floats) -> Floats:
        """For each team, the mean of `values` over the lottery that it belongs to."""
        weighted = self.state["lottery"][..., None] * values
        return np.asarray((self._alike[..., None] * weighted[:, None]).sum(axis=2))

    # The planner.

    def _first_planner(self) -> torch.Tensor:
        """A new planner starts uniform, so that chance does not choose its local optimum."""
        weights, model = self.engine.planner_weights(), self.engine.models["planner"]
        is_new = [not each.general.restore_tf_weights_planner for each in self.engine.configs]
        for name, view in model.named(weights).items():
            if name.startswith("logits/"):
                view[is_new] = 0.0
        return weights

    def _narrow_commitment(self) -> None:
        """Left to itself, a continuous commitment would narrow so soon that the agents could not
        learn how to answer the values around it."""
        weights, model = self.engine.planner_weights(), self.engine.models["planner"]
        if model.role.commits and model.role.bounds and model.size:
            narrowed = min(self._progress / NARROWED_BY, 1.0)
            spreads = slice(model.role.logits + 1, None, 2)
            model.named(weights)["logits/kernel"][..., spreads] = 0.0
            model.named(weights)["logits/bias"][..., spreads] = narrowed * math.log(
                LAST_CONCENTRATION / 2
            )
            self.engine.move_planner(weights)

    def _add_to_means(self, worst_case: Floats) -> None:
        state, kept = self.state, self._progress > AVERAGED_FROM
        weights = self.engine.planner_weights().cpu().numpy()
        state["planner_sum"] = kept * state["planner_sum"] + weights
        state["worst_case_sum"] = kept * state["worst_case_sum"] + worst_case[:, None]
        state["count"] = kept * state["count"] + 1

    def _mean_planner(self) -> torch.Tensor:
        mean = self.state["planner_sum"] / self.state["count"]
        weights, model = (
            self.engine.planner_weights().new_tensor(mean),
            self.engine.models["planner"],
        )
        if model.role.commits and model.role.bounds and model.size:
            spreads = slice(model.role.logits + 1, None, 2)
            model.named(weights)["logits/bias"][..., spreads] += math.log(FINAL_SHARPENING)
        return weights

    # Bookkeeping.

    @property
    def _progress(self) -> float:
        return self.engine.timesteps / (self._config.general.episodes * self._length)

    @property
    def _updates(self) -> float:
        """In the whole run."""
        trainer = self._config.trainer
        steps = self.shape[1] * trainer.envs * trainer.steps_per_env
        return self._config.general.episodes * self._length / steps

    def _probed(self) -> list[int]:
        """If agents take turns, the turn changes between episodes, and at most every 5 updates."""
        layout, trainer = self.engine.layout, self._config.trainer
        steps = self.engine.timesteps // (layout.teams * trainer.envs)
        length = trainer.steps_per_env if trainer.short_episodes else self._length
        turn = steps // (length * math.ceil(5 * trainer.steps_per_env / length))
        return probed_agents(turn, layout.present, layout.probing)

    def _present(self) -> Floats:
        """The multipliers, with 0 for the agents who are absent."""
        is_present = np.arange(self.shape[2]) < self.engine.layout.present
        return np.where(is_present, self.state["multipliers"], 0.0)

    def _scale(self, multipliers: Floats) -> Floats:
        """[runs, teams]: how many times as large as the planner's rewards the terms of L are."""
        return np.asarray(1 + (multipliers / self._unit).sum(axis=-1))

    def _smooth(self, name: str, latest: Floats, at: Any) -> None:
        is_first = self.engine.timesteps <= self.shape[1] * self._config.trainer.train_batch_size
        self.state[name][at] += (1.0 if is_first else SMOOTHING) * (latest - self.state[name][at])

    def _metrics(self, regret: Floats, values: Floats) -> Metrics:
        """Those of the lottery with the largest ε."""
        team = int(self._config.team_fractions.argmax())
        return {
            "worst_case": values[:, team],
            "regret": regret[:, team, None],
            "lambda": self.state["multipliers"][:, team, None].copy(),
        }
