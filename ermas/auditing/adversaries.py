"""Train a ladder of adversary teams against a frozen planner: one team for each fixed λ.

No team is steered to an ε. λ is the harm to the planner for which an agent gives up a unit of its
own return. Both are counted in standard deviations of the rewards under random play, so the same
ladder spans hostile to selfish play at any scale of rewards.
"""

import math
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated
from ermas.config import Config
from ermas.engine.native import NativeEngine
from ermas.methods import Method, Metrics
from ermas.methods.ermas_paper import objective_weights
from ermas.models.blueprint import Blueprint
from ermas.regret.policies import scaled_policy
from ermas.regret.pool import SOFTENED, Effort, most_checked
from ermas.runs.checkpoints import Weights
from ermas.training.jobs import Job
from ermas.training.starts import fit_weights
from ermas.trials.planning import agents_copy, fingerprint, frozen_copy
from ermas_envs.errors import InputError
from ermas_envs.protocol import Section
from ermas_envs.stakes import stakes_of

TEAMS = "teams"
SELFISH = 1e6
HOSTILE_TEAM, CONVERTED_TEAM, SELFISH_TEAM = "hostile", "selfish after a hostile start", "selfish"
HOSTILE_START, AT_FULL_RATE, WITH_ENTROPY = 0.1, 0.5, 0.7
"""Shares of the training."""
MOST_SEPARATE_POLICIES, FEWEST_ENVS = 8, 4
WATCHED_TEAMS = 4
"""Watching so many teams takes as many steps as one measurement of all regrets."""
LONG_EPISODE = 1000
"""From so many steps on, small batches and a high entropy bonus undo what agents have learned."""
SHORT_ENTROPY, SHORT_MINIBATCHES = 0.1, 4
"""The learner's first entropy bonus, and its minibatches, where episodes are short."""


class Budget(NamedTuple):
    multipliers: tuple[float, ...]
    """The rungs between hostile and selfish. With long episodes, every second one is used."""
    share: float
    """Each team trains for this share of `general.episodes`, or for `least_iterations`."""
    least_iterations: int
    batch: int
    """Where episodes are short, about how many steps a team takes in a PPO iteration."""
    constant_teams: int
    probe_iterations: int
    least_episodes: int
    check_steps: int
    """All teams and their deviations together are measured on so many steps, or on
    `least_episodes` each."""


TEAM_BUDGETS = {
    "quick": Budget((0.5, 1, 2, 4, 8), 0.05, 60, 256, 6, 12, 16, 16_000),
    "standard": Budget((0.25, 0.5, 1, 1.4, 2, 2.8, 4, 8, 16), 0.25, 150, 512, 12, 50, 64, 80_000),
    "thorough": Budget(
        tuple(round(2 ** (k / 2), 2) for k in range(-4, 11)), 1, 400, 2048, 24, 250, 256, 200_000
    ),
}


class Ladder(Method):
    """Each agent of team k maximises (λ_k·U_i − U_p)/(1 + λ_k).

    The last team but one is hostile at first, so that it may settle in a bad equilibrium.
    """

    class Settings(Section):
        multipliers: tuple[float, ...]
        hostile_steps: int
        centres_rewards: bool

    engine: NativeEngine

    def __init__(self, engine: NativeEngine):
        super().__init__(engine)
        if self.settings.centres_rewards:
            felt = engine.learners["agent"].deviations.rewards
            engine.main.replace_rewards(0, lambda rewards: self._centred(felt(rewards)))
            engine.set_target(lambda rewards: self._centred(rewards.planner))

    def iterate(self, iteration: int) -> Metrics:
        if iteration == 0:
            self._soften()
        multipliers = np.array(self.settings.multipliers, float)
        if self.engine.timesteps < self.settings.hostile_steps:
            multipliers[-2] = 0.0
        self.engine.set_objective(*objective_weights(multipliers[None, :, None]))
        self.engine.train()
        return {}

    def _centred(self, rewards: Tensor) -> Tensor:
        """[environments, steps, players], less each step's mean over the team's environments.

        A critic that cannot see the time makes large errors at an episode's end, unless rewards
        average 0. Where episodes do not end together, a shift would change which play is best.
        """
        teams, trajectory = self.engine.layout.teams, self.engine.main.trajectories["agent"]
        ends = (trajectory.tensors.discounts[:, : self.engine.main.steps] == 0).unflatten(
            0, (teams, -1)
        )
        together = (ends == ends[:, :1]).flatten(1).all(dim=1)[:, None, None, None]
        by_team: Tensor = rewards.unflatten(0, (teams, -1))
        centred: Tensor = by_team - together * by_team.mean(dim=1, keepdim=True)
        return centred.flatten(0, 1)

    def _soften(self) -> None:
        """Trained agents have stopped exploring. Recurrent ones would lose too much skill."""
        engine, model = self.engine, self.engine.models["agent"]
        if engine.configs[0].general.restore_tf_weights_agents and not model.memory_size:
            for agent in range(engine.layout.policies):
                softened = scaled_policy(model, engine.agent_weights([agent]), SOFTENED)
                engine.set_agent_weights(agent, softened[:, :, 0])


class Adversaries:
    """The plan for training teams in the game of `nominal`, and for measuring them."""

    def __init__(self, nominal: Config, request: Request):
        self._request, self.budget = request, TEAM_BUDGETS[request.effort]
        self._length = nominal.env.spec().episode_length
        is_recurrent = Blueprint.of(nominal, "agent").build().memory_size > 0
        longest = min(nominal.trainer.steps_per_env, LONG_EPISODE - 1)
        is_short = self._length <= longest and not is_recurrent
        self._batch = self.budget.batch if is_short else None
        self.config = config = _with_batch(_with_learner(nominal, is_short), self._batch)
        """The frozen planner's game, and how its agents learn."""
        between = self.budget.multipliers[:: 1 if is_short else 2]
        self.rungs = {HOSTILE_TEAM: 0.0} | {f"λ = {each:g}": each for each in between}
        """Each team's λ, by its name."""
        self.rungs |= {CONVERTED_TEAM: SELFISH, SELFISH_TEAM: SELFISH}
        steps = self.budget.least_iterations * config.trainer.envs * config.trainer.steps_per_env
        wanted = max(self.budget.share * config.general.episodes, steps / self._length)
        self.episodes = request.episodes or math.ceil(wanted)
        """For each team."""
        self._steps = self.episodes * len(self.rungs) * self._length
        self.check_steps = min(self.budget.check_steps, self._steps)
        """Brief training is measured briefly."""

    def probing_config(self) -> Config:
        """A probe faces frozen players, and needs only half the batch."""
        return _with_batch(self.config, self._batch and self._batch // 2)

    def effort(self, teams: int) -> Effort:
        """For measuring so many teams. Building and resetting an episode cost about two steps."""
        budget, members = self.budget, teams * (1 + most_checked(self.config))
        episodes = self.check_steps // (members * (self._length + 2))
        return Effort(
            self._request.probe_iterations or budget.probe_iterations,
            max(episodes, budget.least_episodes, self._request.check_episodes),
        )

    def episodes_to_watch(self, teams: int) -> int:
        """On which each team's return is measured. That takes no deviations, so it affords more."""
        affordable = self.check_steps // (WATCHED_TEAMS * (self._length + 2))
        return max(min(affordable, 8 * self.budget.least_episodes), self.effort(teams).episodes)

    def job(self, folder: Path, planner: Weights, agents: Weights | None) -> Job:
        """Copies the weights under `folder`. The job's path changes whenever its result would."""
        copies = {}
        if planner.tensors:
            copies["planner"] = frozen_copy(folder, planner, self.config)
        if agents:
            copies["agents"] = agents_copy(folder, agents)
        for copy in copies.values():
            copy.write()
        paths = {f"general.restore_tf_weights_{k}": str(copy.path) for k, copy in copies.items()}
        config = self._training_config().updated(paths)
        return Job(config, folder / TEAMS / f"ladder-{fingerprint(config)}")

    def _training_config(self) -> Config:
        """The learning rate and the entropy bonus fall, since their noise is regret."""
        config, steps = self.config, self._steps
        rate, bonus = config.agent_policy.lr, config.agent_policy.entropy_coeff
        minibatch = config.trainer.sgd_minibatch_size or config.trainer.train_batch_size
        if is_short := self._batch is not None:
            bonus = max(bonus, SHORT_ENTROPY)
            minibatch = max(
                minibatch, math.ceil(config.trainer.train_batch_size / SHORT_MINIBATCHES)
            )
        *agents, planner = stakes_of(config.env).std
        unit = planner / fmean(agents) if planner and any(agents) else 1.0
        settings = {
            "multipliers": [unit * each for each in self.rungs.values()],
            "hostile_steps": math.ceil(HOSTILE_START * steps),
            "centres_rewards": is_short and config.trainer.envs >= FEWEST_ENVS,
        }
        rates = [[0, rate], [math.ceil(AT_FULL_RATE * steps), rate], [steps, rate / 5]]
        bonuses = [[0, bonus], [math.ceil(WITH_ENTROPY * steps), 0.0]]
        return config.updated(
            {
                "method": {"code": f"{__name__}:{Ladder.__name__}", "settings": settings},
                "ermas.teams": len(self.rungs),
                "ermas.use_me_trainers": False,
                "general.episodes": steps // self._length,
                "agent_policy.lr_schedule": rates,
                "agent_policy.entropy_coeff_schedule": bonuses,
                "trainer.sgd_minibatch_size": minibatch,
            }
        )


def _with_learner(config: Config, is_short: bool) -> Config:
    """The run's own, with its rate held at its peak and its entropy bonus at its last value.

    With short episodes, a small team gets a policy for each agent.
    """
    spec, policy = config.env.spec(), config.agent_policy
    steps = config.general.episodes * spec.episode_length
    changes: dict[str, Any] = {
        "general.schedule_episodes": None,
        "ermas.mix": "raw",
        "agent_policy.lr": max(rate for _, rate in policy.lr_schedule or [(0, policy.lr)]),
        "agent_policy.lr_schedule": None,
        "agent_policy.entropy_coeff": config.scheduled("agent", "entropy_coeff", steps),
        "agent_policy.entropy_coeff_schedule": None,
    }
    if is_short and spec.n_agents <= MOST_SEPARATE_POLICIES and policy.sharing == "shared":
        changes["agent_policy.sharing"] = "separate"
    return config.updated(changes)


def _with_batch(config: Config, steps: int | None) -> Config:
    """PPO iterations of about so many steps, in whole episodes, unless they are smaller already."""
    if steps is None:
        return config
    trainer, length = config.trainer, config.env.spec().episode_length
    envs = min(max(steps // length, FEWEST_ENVS), trainer.envs)
    batch = envs * length * max(round(steps / (envs * length)), 1)
    if batch >= trainer.train_batch_size:
        return config
    sizes = {
        "num_workers": envs,
        "num_envs_per_worker": 1,
        "train_batch_size": batch,
        "sgd_minibatch_size": math.ceil(batch / trainer.minibatches),
    }
    return config.updated({f"trainer.{key}": value for key, value in sizes.items()})


def fitting_agents(seated: Seated, config: Config) -> Weights | None:
    """None if there are none, if others were named, or if the network was changed."""
    if not seated.teams or config.general.restore_tf_weights_agents:
        return None
    try:
        fit_weights(seated.teams[0], config, "agent")
    except InputError:
        return None
    return seated.teams[0]
