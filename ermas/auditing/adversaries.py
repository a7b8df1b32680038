"""The jobs that train a selfish team, and a team of adversaries for each ε."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ermas.auditing.request import Request
from ermas.auditing.subjects import Seated
from ermas.config import Config
from ermas.evaluation.trials import FrozenCopy, fingerprint, frozen_copy, safe_name
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Checkpoint, Weights
from ermas.runs.formats import WEIGHT_FILES, encode_checkpoint, sha256
from ermas.training.jobs import Job
from ermas.training.starts import fit_weights
from ermas_envs.errors import InputError

TEAMS, SELFISH = "teams", "selfish"
FRESH_FACTOR = 4
"""Agents that start from nothing train this many times as long."""


class Budget(NamedTuple):
    share: float
    """Of the run's episodes, for each team."""
    probe_factor: int
    """How many times as long as the training probes a checking probe trains."""
    least_probe_iterations: int
    check_episodes: int


TEAM_BUDGETS = {
    "quick": Budget(0.05, 2, 10, 32),
    "standard": Budget(0.25, 5, 100, 128),
    "thorough": Budget(1.0, 10, 500, 512),
}


@dataclass(frozen=True)
class Teams:
    """The configs to train, and the weights that they start from. Creating one writes nothing."""

    configs: dict[str, Config]
    agents: Weights | None
    planner: Weights

    def jobs(self, folder: Path) -> dict[str, Job]:
        """Copies the weights under `folder`. A job's path changes whenever its result would."""
        copies = {}
        if self.planner.tensors:
            copies["planner"] = frozen_copy(folder, self.planner, self.configs[SELFISH])
        if self.agents:
            copies["agents"] = _agents_copy(folder, self.agents)
        for copy in copies.values():
            copy.write()
        paths = {f"general.restore_tf_weights_{k}": str(copy.path) for k, copy in copies.items()}
        configs = {name: config.updated(paths) for name, config in self.configs.items()}
        return {
            name: Job(config, folder / TEAMS / f"{safe_name(name)}-{fingerprint(config)}")
            for name, config in configs.items()
        }


def plan_teams(subject: Seated, request: Request, epsilons: Sequence[float]) -> Teams:
    base = subject.config.updated(_learning(subject))
    if not (base.agent_policy.lr and Blueprint.of(base, "agent").build().size):
        raise InputError(
            f"{subject.description['target']}: its agents cannot learn, so no team can be trained "
            "or probed. Give them a network and a learning rate with --set agent_policy.…"
        )
    agents = _own_agents(subject, base)
    fresh = agents is None and base.general.restore_tf_weights_agents is None
    share = TEAM_BUDGETS[request.effort].share * (FRESH_FACTOR if fresh else 1)
    episodes = request.episodes or math.ceil(share * base.general.episodes)
    base = base.updated({"general.episodes": episodes, "general.schedule_episodes": None})
    configs = {SELFISH: base}
    for epsilon in epsilons:
        aim = {"ermas.use_ermas": True, "ermas.epsilon": epsilon}
        configs[f"epsilon={epsilon!r}"] = base.updated(aim)
    return Teams(configs, agents, subject.planner)


def _learning(subject: Seated) -> dict[str, Any]:
    """The run's outer loop, driven by probes. Its learning rate is held at its peak, since a probe
    with a rate that has decayed would find nothing, and its entropy bonus at its last value."""
    trained = subject.config
    loop = trained.to_dict()["ermas"] | {"use_ermas": False, "use_me_trainers": True}
    loop |= {"freeze_alpha": False, "team_restart_iterations": None}
    loop |= {"regret": "probe", "log_exact_regret": False}
    steps = trained.general.episodes * trained.env.spec().episode_length
    rates = trained.agent_policy.lr_schedule or [(0, trained.agent_policy.lr)]
    policy: dict[str, Any] = {"lr_schedule": None, "entropy_coeff_schedule": None}
    policy["lr"] = max(rate for _, rate in rates)
    policy["entropy_coeff"] = trained.scheduled("agent", "entropy_coeff", steps)
    if trained.agent_policy.sharing == "shared_with_index":
        policy["sharing"] = "shared_with_index"
    changes = {f"ermas.{key}": value for key, value in loop.items()}
    return changes | {f"agent_policy.{key}": value for key, value in policy.items()}


def _own_agents(subject: Seated, config: Config) -> Weights | None:
    """None if there are none, if others were named, or if the network was changed."""
    if not subject.teams or config.general.restore_tf_weights_agents:
        return None
    try:
        fit_weights(subject.teams[0], config, "agent")
    except InputError:
        return None
    return subject.teams[0]


def _agents_copy(folder: Path, agents: Weights) -> FrozenCopy:
    files = encode_checkpoint(Checkpoint(0, 0, 0, agents, Weights({}, {}), {}), keep=False)
    content = files[WEIGHT_FILES["agent"]]
    return FrozenCopy(folder.absolute() / "agents" / f"{sha256(content)[:12]}.safetensors", content)
