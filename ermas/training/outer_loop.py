"""The ERMAS outer loop, for a batch of runs. Plain PPO is the same loop with only step 4."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ermas.config import Config
from ermas.engine.interface import Engine, Floats
from ermas.engine.layout import Layout
from ermas.runs.checkpoints import Checkpoint
from ermas.training.curriculum import Curriculum
from ermas.training.exact_regret import ExactRegret, wants_exact_regret
from ermas.training.multipliers import (
    estimate_regret,
    meta_step_size,
    probed_agents,
    update_multipliers,
)
from ermas.training.schedules import apply_schedules


class Regrets(NamedTuple):
    """Arrays [runs, teams, agents], or None for what is not measured."""

    probe: Floats | None
    standard_error: Floats | None
    exact: Floats | None


class OuterLoop:
    def __init__(self, configs: Sequence[Config], engine: Engine):
        self.configs, self.engine = configs, engine
        config = configs[0]
        self.settings, self.layout = config.ermas, Layout(config, len(configs))
        self.iteration = self.timesteps = 0
        self._episode_length = config.env.spec().episode_length
        self._batch = self.layout.teams * config.trainer.envs * config.trainer.steps_per_env
        self._inner = self.settings.inner_main_iterations if self.settings.use_ermas else 1
        self._exact = ExactRegret(configs, engine) if wants_exact_regret(config) else None
        self._epsilon, self._metascale = self._per_run("epsilon"), self._per_run("metascale")
        self._step_size = np.where(self._per_run("freeze_alpha"), np.nan, self._per_run("alpha_lr"))
        self._initial = self._per_run("initial_lambda")
        self.multipliers = np.tile(self._initial, (1, self.layout.teams, self.layout.agents))
        self.curriculum = Curriculum(configs, engine, self.layout)

    def iterate(self) -> Regrets:
        engine, settings = self.engine, self.settings
        self.curriculum.advance(self.timesteps)
        self._restart_oldest_team()
        apply_schedules(engine, self.configs, self.timesteps)
        probed = probed_agents(self.iteration, self.layout.present, self.layout.probing)
        regret = error = None
        if probed:
            # 1. Probe.
            engine.probe(probed, settings.inner_me_iterations)
            # 2. Estimate regret.
            regret, error = estimate_regret(engine.evaluate(probed, self.iteration).returns, probed)
        exact = self._exact.measure() if self._exact else None
        if settings.use_ermas:
            # 3. Update the multipliers.
            if (signal := exact if settings.regret == "exact" else regret) is not None:
                self.multipliers = update_multipliers(
                    self.multipliers, signal, self._epsilon, self._step_size
                )
            engine.set_multipliers(self.multipliers)
        # 4. Train.
        for _ in range(self._inner):
            apply_schedules(engine, self.configs, self.timesteps)
            engine.train()
            self.timesteps += self._batch
        # 5. Step away from the profitable deviations.
        for agent in probed if settings.use_meta else ():
            engine.step_away(agent, meta_step_size(self.multipliers, self._metascale)[..., agent])
        self.iteration += 1
        return Regrets(regret, error, exact)

    @property
    def episodes(self) -> int:
        """The episodes' worth of steps that a run's teams have trained on, probes aside."""
        return self.timesteps // self._episode_length

    @property
    def finished(self) -> bool:
        return self.episodes >= self.configs[0].general.episodes

    @property
    def steps_per_iteration(self) -> int:
        """The steps that one run learns from in an outer iteration, probes included."""
        return self._batch * (self._inner + self.layout.probing * self.settings.inner_me_iterations)

    def save(self) -> list[Checkpoint]:
        return [
            Checkpoint(
                self.iteration,
                self.timesteps,
                self.episodes,
                self.engine.weights(run, "agent"),
                self.engine.weights(run, "planner"),
                state | {"multipliers": self.multipliers[run]} | self.curriculum.state(),
            )
            for run, state in enumerate(self.engine.save())
        ]

    def restore(self, checkpoints: Sequence[Checkpoint]) -> None:
        self.iteration, self.timesteps = checkpoints[0].iteration, checkpoints[0].timesteps
        self.multipliers = np.stack([each.state["multipliers"] for each in checkpoints])
        self.curriculum.restore(checkpoints[0].state)
        self.engine.restore([each.state for each in checkpoints])

    def _restart_oldest_team(self) -> None:
        period = self.settings.team_restart_iterations
        if period and self.iteration and self.iteration % period == 0:
            team = (self.iteration // period - 1) % self.layout.teams
            self.engine.restart_team(team, self.iteration)
            self.multipliers[:, team] = self._initial[:, 0]

    def _per_run(self, key: str) -> Floats:
        """[runs, 1, 1]"""
        return np.array([getattr(each.ermas, key) for each in self.configs], float)[:, None, None]
