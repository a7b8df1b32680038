"""ERMAS as it was published: the method `ermas_paper`. Its planner climbs its own return alone.

From Zhao, Trott, Xiong and Zheng, "Learning to Play General-Sum Games Against Multiple Boundedly
Rational Agents", AAAI 2023. Arrays are [runs, teams, agents].
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.interface import Engine, Floats
from ermas.methods.base import Method, Metrics, check_robustness, team_shares
from ermas.methods.team_baseline import centre_commitments
from ermas.regret.exact import ExactRegret, exact_obstacle
from ermas.regret.measure import ProbeGain, RegretMeasure, probed_agents
from ermas.regret.pool import RunningPool
from ermas.runs.metrics import per_agent
from ermas_envs.protocol import SettingError

MAX_MULTIPLIER = 100.0
MAX_META_STEP = 2.0
LEAST_MULTIPLIER = 0.01
RELATIVE_STEP, DAMPING, MAX_EXCESS = 0.2, 0.6, 3.0
CATCHING_UP = 1.03


def objective_weights(multipliers: Floats) -> tuple[Floats, Floats]:
    """Agent i maximises (λ·U_i − U_p)/(1 + λ). These are the weights on U_i and on U_p."""
    return multipliers / (1 + multipliers), -1 / (1 + multipliers)


def published_update(
    multipliers: Floats, regret: Floats, epsilon: Floats, step_size: Floats
) -> Floats:
    """Dual ascent: λ ← clip(λ + α·(regret − ε), 0, 100). The step size α has units."""
    return np.clip(multipliers + step_size * (regret - epsilon), 0.0, MAX_MULTIPLIER)


def relative_excess(regret: Floats, epsilon: Floats) -> Floats:
    """(regret − ε)/|ε|, kept from −1 to 3. It stays the same when all rewards and ε are scaled."""
    with np.errstate(over="ignore"):
        excess = (regret - epsilon) / np.maximum(abs(epsilon), np.finfo(float).tiny)
    return np.asarray(np.clip(excess, -1.0, MAX_EXCESS))


def relative_update(
    multipliers: Floats,
    excess: Floats,
    last_excess: Floats,
    waits: NDArray[np.bool_] | bool = False,
) -> Floats:
    """ln λ ← ln λ + 0.2·excess + 0.6·(excess − last excess), with λ from 0.01 to 100.

    The last term damps the swings of dual ascent (Stooke, Achiam and Abbeel, 2020). It is the only
    term for an agent whose λ `waits`.
    """
    step = np.where(waits, 0.0, RELATIVE_STEP * excess) + DAMPING * (excess - last_excess)
    updated = np.maximum(multipliers, LEAST_MULTIPLIER) * np.exp(step)
    return np.asarray(np.clip(updated, LEAST_MULTIPLIER, MAX_MULTIPLIER))


def is_catching_up(excess: Floats, last_excess: Floats) -> NDArray[np.bool_]:
    """Whether regret is below ε but grew by over 3%, so that λ need not fall any further.

    An agent that is nearly sure of its action leaves it slowly. If λ went on falling meanwhile,
    regret would overshoot ε several times over.
    """
    return (excess < 0) & (1 + excess > CATCHING_UP * (1 + last_excess))


def meta_step_size(multipliers: Floats, metascale: Floats) -> Floats:
    """β = min(metascale·λ, 2)."""
    return np.minimum(metascale * multipliers, MAX_META_STEP)


def first_multipliers(initial: Floats, fractions: Floats) -> Floats:
    """λ = initial + (1 − f)/f for a team at the fraction f of ε, and 100 for a selfish team."""
    with np.errstate(divide="ignore"):
        return np.asarray(initial + np.minimum((1 - fractions) / fractions, MAX_MULTIPLIER))


class Ermas(Method):
    """Its settings are the config's `ermas` section."""

    title, has_epsilon = "Published ERMAS", True

    def __init__(self, engine: Engine[Any]):
        super().__init__(engine)
        config = engine.configs[0]
        self.ermas = config.ermas
        self._fractions = fractions = config.team_fractions[:, None]
        self.epsilon = (
            np.array([each.epsilon for each in engine.configs])[:, None, None] * fractions
        )
        self._first = first_multipliers(self.per_run("initial_lambda"), fractions)
        self.state["multipliers"] = np.broadcast_to(self._first, self.shape).copy()
        if self.ermas.alpha_lr is None:
            self.state["excess"] = np.zeros(self.shape)
        # Without probes there is no pool, and λ stays fixed unless exact regret was asked for.
        has_pool = self.ermas.regret == "pool" and config.uses_probes
        self._is_exact = self.ermas.regret == "exact" or (has_pool and not exact_obstacle(config))
        self._measure: RegretMeasure = ExactRegret(engine) if self._is_exact else ProbeGain(engine)
        if has_pool and not self._is_exact:
            self._measure = RunningPool(engine, self.state)

    def iterate(self, iteration: int) -> Metrics:
        engine, settings = self.engine, self.ermas
        probed = probed_agents(iteration, engine.layout.present, engine.layout.probing)
        # 1. Train a probe for each agent.
        if probed:
            engine.probe(probed, settings.inner_me_iterations, settings.use_me_weight_sync)
        # 2. Estimate regret.
        metrics = self.estimate_regret(probed, iteration)
        # 3. Update the multipliers.
        if (regret := metrics.get("exact_regret", metrics.get("regret"))) is not None:
            self.state["multipliers"] = self.updated_multipliers(regret)
        # 4. Train the agents and the planner.
        engine.set_objective(*self.objective_weights(self.state["multipliers"]))
        if settings.robustness is not None:
            shares = team_shares(self._fractions.T, settings.robustness)
            engine.set_team_weights(shares * self.shape[1])
        for _ in range(settings.inner_main_iterations):
            engine.train()
            centre_commitments(engine)
        # 5. Step away from the profitable deviations.
        for agent in probed if settings.use_meta else ():
            self.meta_step(agent)
        return metrics | {"lambda": self.state["multipliers"]}

    def estimate_regret(self, probed: list[int], iteration: int) -> Metrics:
        """`regret` of the probed agents, with its `regret_se` or else also as `exact_regret`."""
        if not (probed or self._is_exact):
            return {}
        regret = self._measure.measure(probed, iteration)
        more = (
            {"exact_regret": regret.value}
            if regret.is_exact
            else {"regret_se": regret.error_of_mean}
        )
        return {"regret": regret.value} | more

    def updated_multipliers(self, regret: Floats) -> Floats:
        """λ stays as it is in a selfish team, and for an agent that was not probed (NaN)."""
        old = self.state["multipliers"]
        if self.ermas.alpha_lr is None:
            excess, last = relative_excess(regret, self.epsilon), self.state["excess"]
            self.state["excess"] = np.where(np.isnan(excess), last, excess)
            # A sampled regret also rises by chance, so λ waits only for an exact one.
            new = relative_update(old, excess, last, self._is_exact & is_catching_up(excess, last))
        else:
            new = published_update(old, regret, self.epsilon, self.per_run("alpha_lr"))
        is_fixed = (self.per_run("freeze_alpha") != 0) | (self._fractions == 0)
        return np.where(np.isnan(regret) | is_fixed, old, new)

    def objective_weights(self, multipliers: Floats) -> tuple[Floats, Floats]:
        """Override this, or call `engine.set_target`, to change what adversaries maximise."""
        return objective_weights(multipliers)

    def meta_step(self, agent: int) -> None:
        """θ ← θ + β·(θ − θ_probe), for the agent's policy but not its critic."""
        engine = self.engine
        own, probe = engine.agent_weights([agent]), engine.probe_weights([agent])
        beta = meta_step_size(self.state["multipliers"], self.per_run("metascale"))
        beta = np.where(self._fractions == 0, 0.0, beta)  # A selfish team keeps its best replies.
        stepped = own + own.new_tensor(beta[..., agent, None, None]) * (own - probe)
        in_policy = engine.models["agent"].policy_mask.to(own.device)
        engine.set_agent_weights(agent, torch.where(in_policy, stepped, own)[:, :, 0])

    @classmethod
    def check(cls, config: Config) -> None:
        _ = config.epsilon  # A share is refused in a game where nothing is at stake.
        if config.ermas.regret == "exact" and (obstacle := exact_obstacle(config)):
            problem = f"regret cannot be exact: {obstacle}. Use pool or probe."
            raise SettingError(("ermas", "regret"), problem)
        check_robustness(config)

    @classmethod
    def concerns(cls, summary: Mapping[str, Any]) -> list[str]:
        problem = (
            "an agent's regret is above ε, so the planner has trained against agents who are less "
            "rational than intended. ermas audit gives its worst case at exactly ε."
        )
        return super().concerns(summary) + [problem] * _exceeds_epsilon(summary)

    def team_restarted(self, team: int) -> None:
        self.state["multipliers"][:, team] = self._first[:, team]
        if self.ermas.alpha_lr is None:
            self.state["excess"][:, team] = 0

    def fitness_weights(self, runs: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """At the mean λ. By its own λ, a member would score for that and not for its play."""
        return self.objective_weights(self.state["multipliers"][runs].mean(axis=(0, 1)))


def _exceeds_epsilon(summary: Mapping[str, Any]) -> bool:
    if summary.get("final_regret_is_exact") and (groups := summary.get("teams_by_epsilon")):
        return any(group["largest_regret"] > summary["epsilon"] for group in groups)
    errors, epsilon = per_agent(summary, "final_regret_se"), summary.get("epsilon", np.inf)
    regrets = per_agent(summary, "final_regret").items()
    return any(regret - 2 * errors.get(agent, 0) > epsilon for agent, regret in regrets)
