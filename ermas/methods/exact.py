"""The exact method: ERMAS's problem with expectations in place of samples, in games with tables.

The equations are in `exact_markov.py` and `exact_normal.py`. This file fits them to a run: the
engine only holds the resulting policies, so that they are saved and played like any others.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ermas.config import Config
from ermas.engine.interface import Engine, Floats
from ermas.exact.markov.audit import SIZE_LIMIT, fits_exactly
from ermas.exact.normal_form.solver import MAX_PROGRAM_ENTRIES
from ermas.methods.base import Method, Metrics
from ermas.methods.exact_markov import MarkovAscent, Memory
from ermas.methods.exact_normal import StrategySearch
from ermas.models.base import Model
from ermas.runs.metrics import SWEEP_AXIS
from ermas_envs.protocol import ROLES, RoleName, SettingError

ROBUSTNESS, EPISODES_PER_SWEEP = 0.5, 25
"""The defaults of these keys of the `ermas` section."""
SWEEPS_PER_ITERATION = 20
INSTEAD = "Use method: ermas, which samples."


def episodes_per_sweep(config: Config) -> int:
    return config.ermas.episodes_per_sweep or EPISODES_PER_SWEEP


def sweep_budget(config: Config) -> int:
    return -(-config.general.episodes // episodes_per_sweep(config))


class Exact(Method):
    """It never calls `engine.train()`, and counts sweeps in place of steps."""

    title, axis = "Exact ERMAS", SWEEP_AXIS
    has_epsilon = sees_responses = True

    def __init__(self, engine: Engine[Any]):
        super().__init__(engine)
        self._runs = range(engine.layout.runs)
        self._learners = [_learner(config) for config in engine.configs]
        memories = [self._learners[run].first_memory(self._first_logits(run)) for run in self._runs]
        for name in memories[0]:
            self.state[f"exact/{name}"] = np.stack([memory[name] for memory in memories])
        self.state["sweeps"] = np.zeros((len(self._runs), 1), np.int64)

    @property
    def progress(self) -> int:
        return int(self.state["sweeps"][0, 0])

    def episodes(self, length: int) -> int:
        return self.progress * episodes_per_sweep(self.engine.configs[0])

    def iterate(self, iteration: int) -> Metrics:
        budget = sweep_budget(self.engine.configs[0])
        counts = range(self.progress, min(self.progress + SWEEPS_PER_ITERATION, budget))
        metrics = []
        for run, learner in enumerate(self._learners):
            memory = self._memory(run)
            for count in counts:
                learner.sweep(memory, count, count / budget)
            metrics.append(learner.metrics(memory))
        self.state["sweeps"] += len(counts)
        self._hand_over()
        stacked = {name: np.stack([own[name] for own in metrics]) for name in metrics[0]}
        absent = np.full(self.engine.layout.agents - self.engine.layout.present, -1)
        for name in stacked.keys() & {"reward", "hostile"}:  # The tables leave out absent agents.
            stacked[name] = np.insert(stacked[name], absent, np.nan, axis=2)
        return stacked

    def restart_a_team(self, turn: int, key: int) -> None:
        """Its teams restart on their own schedule."""

    def summary(self, run: int) -> dict[str, Any]:
        """`guarantee` is a proven floor under the planner's return in every ε-CCE."""
        return {"guarantee": self._learners[run].guarantee(self._memory(run))}

    @classmethod
    def remarks(cls, summary: Mapping[str, Any]) -> list[str]:
        return [
            "These agents are the selfish teams. Against any agents within ε, the planner's return "
            f"is proven to be at least {summary['guarantee']:.4g}."
        ]

    @classmethod
    def check(cls, config: Config) -> None:
        if obstacle := _obstacle(config):
            raise SettingError("method", f"cannot be exact: {obstacle}. {INSTEAD}")
        table = "ppo_table" if config.env.markov_size() else "ppo_linear"
        general, ermas = config.general, config.ermas
        needs: dict[str, tuple[bool, str]] = {
            "ermas.epsilon": (config.epsilon >= 0, "0 or more"),
            "ermas.log_exact_regret": (not ermas.log_exact_regret, "false"),
            "general.planner_commits": (not general.planner_commits, "false"),
            "general.train_planner": (general.train_planner, "true"),
            "general.train_agents": (general.train_agents, "true"),
            "general.restore_tf_weights_agents": (not general.restore_tf_weights_agents, "null"),
            "agent_policy.sharing": (config.agent_policy.sharing == "separate", "separate"),
        }
        for role in ROLES:
            is_table = config.policy(role).model.architecture == table
            needs[f"{role}_policy.model.custom_model"] = is_table, table
        for section in ("curriculum", "pbt", "deviations"):
            needs[section] = not getattr(config, section), "left out"
        if unmet := {key: value for key, (is_met, value) in needs.items() if not is_met}:
            (key, value), *others = unmet.items()
            also = "".join(f" {key} must be {value}." for key, value in others)
            raise SettingError(tuple(key.split(".")), f"must be {value} in the exact method.{also}")

    def _memory(self, run: int) -> Memory:
        """Views of the run's part of `state`."""
        return {name.removeprefix("exact/"): values[run] for name, values in self.state.items()}

    def _rows(self, run: int, role: RoleName) -> NDArray[np.int32]:
        """The row of the role's table of logits that each state reads."""
        learner = self._learners[run]
        if isinstance(learner, StrategySearch):
            return np.zeros(1, np.int32)
        return learner.game.seen[:, int(role == "planner")]

    def _first_logits(self, run: int) -> Floats:
        model, tensors = self.engine.models["planner"], self.engine.weights(run, "planner").tensors
        tables = (
            tensors[name].reshape(-1, model.role.outputs)
            for name in tensors
            if name.startswith("logits/")
        )
        logits = sum(tables, np.zeros((1, model.role.outputs)))
        return np.asarray(logits[self._rows(run, "planner")])

    def _hand_over(self) -> None:
        """Give the engine the planner, and the selfish teams."""
        engine, planners, teams = self.engine, [], []
        for run in self._runs:
            planner, agents = self._learners[run].tables(self._memory(run))
            planners.append(_weights(engine.models["planner"], self._rows(run, "planner"), planner))
            teams.append(_weights(engine.models["agent"], self._rows(run, "agent"), agents))
        engine.set_planner_weights(torch.stack(planners).numpy())
        for agent, weights in enumerate(torch.stack(teams).unbind(2)):
            engine.set_agent_weights(agent, weights)


def _weights(model: Model, rows: NDArray[np.int32], logits: Floats) -> torch.Tensor:
    """Flat weights [..., size] that give `logits` [..., states, actions]."""
    flat = torch.zeros(math.prod(logits.shape[:-2]), model.size)
    for name, view in model.named(flat).items():
        if name in ("logits/table", "logits/bias"):
            table = view.numpy().reshape(len(flat), -1, logits.shape[-1])
            table[:, rows] = logits.reshape(len(flat), *logits.shape[-2:])
    return flat.reshape(*logits.shape[:-2], model.size)


def _learner(config: Config) -> MarkovAscent | StrategySearch:
    game, given = config.env, config.ermas.robustness
    robustness = ROBUSTNESS if given is None else given
    aims = config.epsilon, robustness, config.ermas.teams, config.trainer.seed or 0
    if (payoffs := game.payoffs()) is not None:
        return StrategySearch(payoffs, game.spec().episode_length, *aims)
    return MarkovAscent(game.markov(), *aims)


def _obstacle(config: Config) -> str | None:
    game = config.env
    if config.general.planner_commits:
        return "the planner commits, and the game's tables leave the commitment out"
    if game.markov_size() is not None:
        return None if fits_exactly(game) else f"this game is past the limits ({SIZE_LIMIT})"
    if (payoffs := game.payoffs()) is None:
        return "this game has no table of its states or payoffs"
    actions = payoffs.shape[:-2]
    if (entries := math.prod(actions) * sum(actions)) > MAX_PROGRAM_ENTRIES:
        return f"profiles × deviations is {entries:,}, over the limit of {MAX_PROGRAM_ENTRIES:,}"
    return None
