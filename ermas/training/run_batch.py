"""The runs that train together in one engine: their method, curriculum, rows and checkpoints."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ermas.config import Config
from ermas.engine.interface import Floats, Start
from ermas.methods import Metrics
from ermas.methods.exact_regret import exact_regret
from ermas.methods.loading import blaming_method, check_iteration, method_class
from ermas.methods.regret import Effort, measure_regret
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.directory import RunDirectory
from ermas.training.curriculum import Curriculum
from ermas.training.engines import build_engine
from ermas.training.jobs import Options
from ermas_envs.protocol import ROLES

FINAL_EVALUATION = -1
NEARLY_UNIFORM = 0.05
"""A planner is flagged if it has lost less than this share of the uniform policy's entropy."""

Rows = list[dict[str, Any]]


class RunBatch:
    """An outer iteration is `begin_iteration`, then `method.iterate`, then `end_iteration`.

    Lists have an entry for each run directory.
    """

    def __init__(self, configs: Sequence[Config], starts: Sequence[Start], options: Options):
        self.configs, self.options = configs, options
        self.engine = build_engine(configs, starts, options)
        with blaming_method(configs[0]):
            self.method = method_class(configs[0])(self.engine)
        self.curriculum = Curriculum(configs, self.engine)
        self.iteration, self._episode_length = 0, configs[0].env.spec().episode_length

    @property
    def episodes(self) -> int:
        """The episodes' worth of steps that a run's teams have trained on, probes aside."""
        return self.engine.timesteps // self._episode_length

    @property
    def steps(self) -> int:
        """What checkpoints are named and spaced by."""
        return self.engine.timesteps

    @property
    def finished(self) -> bool:
        return self.episodes >= self.configs[0].general.episodes

    def begin_iteration(self) -> None:
        """Move the curriculum on, and restart the oldest team if that is due."""
        engine, settings = self.engine, self.configs[0].ermas
        self._started_at = time.perf_counter()
        self._steps_before = engine.timesteps, engine.probe_timesteps
        self.curriculum.advance(engine.timesteps)
        period = settings.team_restart_iterations
        if period and self.iteration and self.iteration % period == 0:
            team = (self.iteration // period - 1) % engine.layout.teams
            engine.restart_team(team, self.iteration)
            with blaming_method(self.configs[0]):
                self.method.team_restarted(team)
        self._exact = {"exact_regret": exact_regret(engine)} if settings.log_exact_regret else {}

    def end_iteration(self, metrics: Metrics) -> tuple[Rows, list[bool]]:
        """From the method's metrics, the rows of `metrics.jsonl`, and which runs can go on."""
        engine = self.engine
        check_iteration(self.method, metrics, engine.timesteps > self._steps_before[0])
        self.iteration += 1
        finite, returns = engine.finite().tolist(), engine.returns()
        rows: Rows = [self.position() | self.curriculum.metrics() for _ in self.configs]
        self._add(rows, "reward", returns)
        for name, values in {**metrics, **self._exact}.items():
            self._add(rows, name, values)
        if engine.layout.teams > 1:
            self._add(rows, "teams/worst_planner_reward", returns[..., -1].min(axis=1))
        if (is_selfish := self.configs[0].team_fractions == 0).any():
            self._add(rows, "teams/selfish_planner_reward", returns[:, is_selfish, -1])
        speed = self._speed()
        pairs = zip(rows, engine.diagnostics(), strict=True)
        return [row | diagnostics | speed for row, diagnostics in pairs], finite

    def position(self) -> dict[str, Any]:
        return {
            "iteration": self.iteration,
            "timesteps_total": self.engine.timesteps,
            "episodes_total": self.episodes,
        }

    def shown(self, directory: int) -> int:
        """The engine's run whose episodes the directory shows."""
        return directory

    def final_metrics(self) -> Rows:
        """For each run, returns and the game's metrics in new episodes of the final policies."""
        self.curriculum.warn_if_unfinished()
        episodes = self.configs[0].trainer.final_episodes
        evaluation = self.engine.evaluate([], FINAL_EVALUATION, episodes)
        returns = evaluation.returns[:, :, 0].mean(axis=1)
        rows: Rows = [
            {f"evaluation/{key}": value for key, value in metrics.items()}
            for metrics in evaluation.metrics
        ]
        self._add(rows, "evaluation", returns)
        self._final_team_returns = evaluation.returns[:, :, 0, :, -1].mean(axis=-1)
        for row, diagnostics in zip(rows, self.engine.diagnostics(), strict=True):
            if (entropy := diagnostics.get("learner/planner/entropy")) is not None:
                # The uniform distribution of a continuous action has an entropy of 0.
                most = sum(map(math.log, self.engine.models["planner"].role.heads))
                row["planner_is_nearly_uniform"] = most - entropy < NEARLY_UNIFORM * (most or 1)
        if (episodes := returns.shape[1]) > 1:
            error = returns.std(axis=1, ddof=1, keepdims=True) / math.sqrt(episodes)
            self._add(rows, "evaluation_se", error)
        return rows

    def final_regret(self, directory: int) -> dict[str, Any]:
        """The final agents' regret: exact where the game has tables, and else a lower bound."""
        engine, run = self.engine, self.shown(directory)
        task = self.curriculum.task(run)
        config = self.configs[run].model_copy(update={"env": task, "curriculum": ()})
        start = Start(*(engine.weights(run, role) for role in ROLES))
        states = [engine.save()[run]]
        regret = measure_regret([config], [start], engine.device, Effort.for_run(config), states)
        rows: Rows = [{"final_regret_is_exact": regret.is_exact}]
        if (epsilon := self.configs[run].target_regret) is not None:
            rows[0]["epsilon"] = epsilon
            if isinstance(share := config.ermas.epsilon, str):
                rows[0]["epsilon_share"] = share
        self._add(rows, "final_regret", regret.value)
        if not regret.is_exact:
            squares = (regret.standard_error**2).sum(axis=1, keepdims=True)
            self._add(rows, "final_regret_se", np.sqrt(squares) / engine.layout.teams)
        if config.ermas.epsilon_fractions and epsilon is not None:
            planner_returns, fractions = self._final_team_returns[run], config.team_fractions
            rows[0]["teams_by_epsilon"] = [
                {
                    "epsilon": fraction * epsilon,
                    "teams": int((fractions == fraction).sum()),
                    "planner_return": float(planner_returns[fractions == fraction].mean()),
                    "largest_regret": float(np.nanmax(regret.value[0, fractions == fraction])),
                }
                for fraction in sorted(set(fractions.tolist()))
            ]
        return rows[0]

    def write_results(self, directory: RunDirectory) -> None:
        """Write what a finished directory holds besides its summary and pictures."""

    def save(self) -> list[Checkpoint]:
        return [
            Checkpoint(
                self.iteration,
                self.steps,
                self.episodes,
                self.engine.weights(run, "agent"),
                self.engine.weights(run, "planner"),
                state
                | {name: np.array(values[run]) for name, values in self.method.state.items()}
                | self.curriculum.state(),
            )
            for run, state in enumerate(self.engine.save())
        ]

    def restore(self, checkpoints: Sequence[Checkpoint]) -> None:
        states = [each.state for each in checkpoints]
        self.iteration, self.engine.timesteps = checkpoints[0].iteration, checkpoints[0].timesteps
        if self.engine.main.game.spec.open_ended and 0 < checkpoints[0].episodes != self.episodes:
            # The typical length was measured again. The budget keeps the unit that it started with.
            self._episode_length = self.engine.timesteps // checkpoints[0].episodes
        for name in self.method.state:
            self.method.state[name] = np.stack([state[name] for state in states])
        self.curriculum.restore(states[0])
        self.engine.restore(states)

    def _speed(self) -> dict[str, float]:
        """Of this iteration so far. It counts the steps that one run learned from, with probes."""
        steps = self.engine.timesteps + self.engine.probe_timesteps - sum(self._steps_before)
        seconds = time.perf_counter() - self._started_at
        return {"perf/steps_per_s": steps / seconds, "perf/iteration_s": seconds}

    def _add(self, rows: Rows, name: str, values: Floats) -> None:
        """Add [runs], or the means over teams of [runs, teams] or [runs, teams, players].

        NaN and the agents who are absent are left out.
        """
        layout, means = self.engine.layout, values.mean(axis=1) if values.ndim > 1 else values
        columns = {name: means}
        if means.ndim > 1:
            columns = {f"{name}/agent_{agent}": means[:, agent] for agent in range(layout.present)}
            columns |= {f"{name}/planner": means[:, -1]} if means.shape[1] > layout.agents else {}
        for key, column in columns.items():
            for row, value in zip(rows, column.tolist(), strict=True):
                if not math.isnan(value):
                    row[key] = value
