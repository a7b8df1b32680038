"""The pandemic game as the commands see it: its defaults, planners, sizes and files."""

from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from ermas_envs.errors import InputError
from ermas_envs.pandemic import roles
from ermas_envs.pandemic.keys import PandemicKeys
from ermas_envs.protocol import Game, GameSpec, Legend, SettingError

FIXED_SUBSIDY = "fixed_annual_subsidy_per_person"
_SHAPING = ("env_name", "n_agents", "episode_length", "subsidy_interval", "num_subsidy_levels")
_NOT_IN_TASKS = (*_SHAPING, FIXED_SUBSIDY, "regions_file", "dense_log_frequency")


def _one_amount(settings: PandemicKeys, numbers: list[float]) -> float:
    """For the planner `subsidy:D`."""
    if len(numbers) != 1:
        raise InputError(
            f"it has {len(numbers)} numbers. Give one amount without commas, as in subsidy:8000."
        )
    return numbers[0]


class PandemicSettings(PandemicKeys):
    """Regions choose how far to close in an epidemic, and the planner pays them for it."""

    config_defaults: ClassVar[Mapping[str, Any]] = {
        "general.episodes": 2000,
        "ermas.epsilon": 5.0,
        "ermas.initial_lambda": 1.0,
        "ermas.inner_main_iterations": 10,
        "ermas.inner_me_iterations": 1,
        "ermas.max_probes": 4,
        "ermas.max_checked_agents": 4,
        "agent_policy.lr": 0.005,
        "agent_policy.gamma": 0.999,
        "agent_policy.lambda": 0.97,
        "agent_policy.vf_loss_coeff": 0.5,
        "agent_policy.entropy_coeff": 0.05,
        "agent_policy.reward_scale": 0.1,
        "agent_policy.sharing": "shared",
        "agent_policy.model.custom_model": "ppo_fc",
        "agent_policy.model.custom_model_config": {
            "shared_n": [64, 64],
            "pre_logits_n": [],
            "pre_values_n": [],
        },
        "planner_policy.lr": 0.01,
        "planner_policy.gamma": 1.0,
        "planner_policy.lambda": 0.8,
        "planner_policy.entropy_coeff": 0.01,
        "planner_policy.reward_scale": 0.1,
        "planner_policy.minibatches": 2,
        "trainer.num_workers": 2,
        "trainer.train_batch_size": 4320,
        "trainer.sgd_minibatch_size": 540,
        "trainer.evaluation_num_episodes": 16,
    }
    keeps_its_learner: ClassVar[bool] = True
    training_aids: ClassVar[Mapping[str, Any]] = {"dense_log_frequency": None}
    planner_keys: ClassVar[Mapping[str, Any]] = {FIXED_SUBSIDY: None}
    built_in_planners: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "no_subsidy": {FIXED_SUBSIDY: 0.0},
        "subsidy:D": {FIXED_SUBSIDY: _one_amount},
    }
    caveats: ClassVar[tuple[str, ...]] = (
        "The pandemic game is a textbook model that is fitted to no data. It is a test problem, "
        "and no guide to policy.",
    )

    def spec(self) -> GameSpec:
        count = self.n_agents or len(self.regions().populations)
        players = roles.agent_role(), roles.planner_role(self)
        return GameSpec(count, self.episode_length, *players, 64 * count + 1024, 16 * count)

    def game_class(self) -> type[Game]:
        from ermas_envs.pandemic.game import PandemicGame

        return PandemicGame

    def batch_key(self) -> Hashable:
        return self.env_name, self.spec()

    def task_keys(self) -> tuple[str, ...]:
        return tuple(key for key in type(self).model_fields if key not in _NOT_IN_TASKS)

    def locate_files(self, find: Callable[[str], Path | None]) -> Self:
        if self.regions_file is None:
            return self
        if (path := find(self.regions_file)) is None:
            raise SettingError("regions_file", f"there is no file {self.regions_file!r}.")
        located = self.model_copy(update={"regions_file": str(path.absolute())})
        try:
            located.regions()
        except InputError as error:
            raise SettingError("regions_file", str(error)) from error
        return located

    def check_learnable(self) -> None:
        for key in ("seed", "reproduction_number", "contact_rate_spread"):
            if self.regions_file and getattr(self, key) != type(self).model_fields[key].default:
                raise SettingError(key, "has no effect, since regions_file gives the regions.")

    def input_files(self) -> dict[str, Path]:
        return {"regions_file": Path(self.regions_file)} if self.regions_file else {}

    def shows_planner(self) -> bool:
        return True

    def legend(self) -> Legend:
        return roles.legend_of(self)
