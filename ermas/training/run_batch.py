"""The runs that train together in one engine: their method, curriculum, rows and checkpoints."""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ermas.config import Config
from ermas.engine.interface import Floats, Start
from ermas.methods.loading import blaming_method, check_iteration, method_class, target_regret
from ermas.regret.exact import exact_regret
from ermas.regret.pool import Effort, measure_regret
from ermas.runs.checkpoints import Checkpoint
from ermas.runs.directory import RunDirectory
from ermas.runs.metrics import STEP_AXIS
from ermas.training.curriculum import Curriculum
from ermas.training.engines import build_engine
from ermas.training.jobs import Options
from ermas.training.worst_case_log import WorstCaseLog
from ermas.worst_cases.standing import standing
from ermas_envs.protocol import ROLES

FINAL_EVALUATION = -1

Rows = list[dict[str, Any]]


class RunBatch:
    """Lists have an entry for each run directory."""

    def __init__(self, configs: Sequence[Config], starts: Sequence[Start], options: Options):
        self.configs, self.options = configs, options
        self.engine = build_engine(configs, starts, options)
        with blaming_method(configs[0]):
            self.method = method_class(configs[0])(self.engine)
        self.curriculum = Curriculum(configs, self.engine)
        self.iteration, self._episode_length = 0, configs[0].env.spec().episode_length

    @property
    def episodes(self) -> int:
        """How much of the budget is used up."""
        return self.method.episodes(self._episode_length)

    @property
    def steps(self) -> int:
        """What checkpoints are named and spaced by."""
        return self.method.progress

    @property
    def finished(self) -> bool:
        return self.episodes >= self.configs[0].general.episodes

    def iterate(self) -> tuple[Rows, list[bool]]:
        """One outer iteration: the rows of `metrics.jsonl`, and which runs can go on."""
        engine, settings = self.engine, self.configs[0].ermas
        self._started_at, episodes_before = time.perf_counter(), self.episodes
        self._steps_before = engine.timesteps, engine.probe_timesteps
        self.curriculum.advance(engine.timesteps)
        period = settings.team_restart_iterations
        with blaming_method(self.configs[0]):
            if period and self.iteration and self.iteration % period == 0:
                self.method.restart_a_team(self.iteration // period - 1, self.iteration)
            exact = {"exact_regret": exact_regret(engine)} if settings.log_exact_regret else {}
            metrics = self.method.iterate(self.iteration)
        has_sampled = engine.timesteps > self._steps_before[0]
        check_iteration(self.method, metrics, has_sampled)
        self.iteration += 1
        rows: Rows = [self.position() | self.curriculum.metrics() for _ in self.configs]
        if has_sampled:
            self._add_training(rows)
        for name, values in {**metrics, **exact}.items():
            self._add(rows, name, values)
        rows, finite = [row | self._speed() for row in rows], engine.finite().tolist()
        if "worst_case" in metrics:
            self._worst_cases.add(rows, episodes_before, finite)
        return rows, finite

    @cached_property
    def _worst_cases(self) -> WorstCaseLog:
        return WorstCaseLog(self.configs, self.engine)

    def _add_training(self, rows: Rows) -> None:
        """The returns of the latest episodes, the learners' statistics and the game's metrics."""
        engine, returns = self.engine, self.engine.returns()
        self._add(rows, "reward", returns)
        if engine.layout.teams > 1:
            self._add(rows, "teams/worst_planner_reward", returns[..., -1].min(axis=1))
        if (is_selfish := self.configs[0].team_fractions == 0).any():
            self._add(rows, "teams/selfish_planner_reward", returns[:, is_selfish, -1])
        for row, diagnostics in zip(rows, engine.diagnostics(), strict=True):
            row |= diagnostics

    def position(self) -> dict[str, Any]:
        return {
            "iteration": self.iteration,
            "timesteps_total": self.engine.timesteps,
            "episodes_total": self.episodes,
            self.method.axis: self.steps,
        }

    def shown(self, directory: int) -> int:
        """The engine's run whose episodes the directory shows."""
        return directory

    def final_metrics(self) -> Rows:
        """For each run, returns and the game's metrics in new episodes of the final policies."""
        self.curriculum.warn_if_unfinished()
        episodes = self.configs[0].trainer.final_episodes
        evaluation = self.engine.evaluate([], FINAL_EVALUATION, episodes)
        returns = self.method.mean_over_teams(evaluation.returns[:, :, 0])
        rows: Rows = [
            {f"evaluation/{key}": value for key, value in metrics.items()}
            for metrics in evaluation.metrics
        ]
        self._add(rows, "evaluation", returns)
        self._final_team_returns = evaluation.returns[:, :, 0, :, -1].mean(axis=-1)
        for run, row in enumerate(rows):
            row |= self.method.summary(run)
        if (episodes := returns.shape[1]) > 1:
            error = returns.std(axis=1, ddof=1, keepdims=True) / math.sqrt(episodes)
            self._add(rows, "evaluation_se", error)
        return rows

    def final_checks(self, directory: int) -> dict[str, Any]:
        """The slower figures of a summary: ε, the planner's standing and the agents' regret."""
        run = self.shown(directory)
        config, checks = self.configs[run], dict[str, Any]()
        if (epsilon := target_regret(config)) is not None:
            checks["epsilon"] = epsilon
            if isinstance(share := config.ermas.epsilon, str):
                checks["epsilon_share"] = share
            if config.general.train_planner and (
                found := standing(config, self.engine.weights(run, "planner"))
            ):
                _, *planners = found._asdict().items()
                checks["standing"] = {name: each._asdict() for name, each in planners if each}
            elif self._worst_cases.is_proven(run):
                checks["worst_case_is_proven"] = True
        return checks | (self._final_regret(directory) if self.method.checks_regret else {})

    def _final_regret(self, directory: int) -> dict[str, Any]:
        """The final agents' regret: exact where the game has tables, and else a lower bound."""
        engine, run = self.engine, self.shown(directory)
        task = self.curriculum.task(run)
        config = self.configs[run].model_copy(update={"env": task, "curriculum": ()})
        start = Start(*(engine.weights(run, role) for role in ROLES))
        states = [engine.save()[run]]
        regret = measure_regret([config], [start], engine.device, Effort.for_run(config), states)
        rows: Rows = [{"final_regret_is_exact": regret.is_exact}]
        self._add(rows, "final_regret", regret.value)
        if not regret.is_exact:
            self._add(rows, "final_regret_se", regret.error_of_mean)
        if config.ermas.epsilon_fractions and (epsilon := target_regret(config)) is not None:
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
        self.iteration = checkpoints[0].iteration
        self.engine.timesteps = checkpoints[0].timesteps if self.method.axis == STEP_AXIS else 0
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
        speed = {"perf/steps_per_s": steps / seconds} if steps else {}
        return speed | {"perf/iteration_s": seconds}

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
