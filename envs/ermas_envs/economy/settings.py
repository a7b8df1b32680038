"""The economy as the commands see it: its defaults, planners, sizes and files."""

import zlib
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from ermas_envs.economy import maps
from ermas_envs.economy.keys import SAEZ_BUFFER, EconomyKeys
from ermas_envs.economy.roles import legend_of, role_of
from ermas_envs.economy.scripts import scripts_of
from ermas_envs.errors import InputError
from ermas_envs.protocol import Game, GameSpec, Legend, Script

TAX = "components.PeriodicBracketTax"
FORMULAS: dict[str, dict[str, Any]] = {
    "free_market": {f"{TAX}.disable_taxes": True},
    "us_federal": {f"{TAX}.tax_model": "us-federal-single-filer-2018-scaled"},
    "saez": {f"{TAX}.tax_model": "saez", f"{TAX}.saez_fixed_elas": 3.0},
}
"""The paper's three tax policies that are not learned."""

_PER_MEMBER = (
    "seed",
    "resource_regen_prob",
    "starting_agent_coin",
    "isoelastic_eta",
    "energy_cost",
    "energy_warmup_constant",
    "mixing_weight_gini_vs_coin",
)
_PER_MEMBER_IN_COMPONENTS = {
    "Build": {"build_labor"},
    "ContinuousDoubleAuction": {"order_labor"},
    "Gather": {"move_labor", "collect_labor"},
    "PeriodicBracketTax": {"saez_fixed_elas", "tax_annealing_schedule"},
}


def _bracket_rates(settings: EconomyKeys, rates: list[float]) -> list[float]:
    """For the planner `rates:R`, a flat tax, or `rates:R1,…,Rn`, with a rate for each bracket."""
    if len(rates) not in (1, settings.brackets):
        raise InputError(
            f"it has {len(rates)} rates, but there are {settings.brackets} tax brackets. Give one "
            "rate for each, or one for all."
        )
    if wrong := [rate for rate in rates if not 0 <= rate <= 1]:
        raise InputError(f"the rate {wrong[0]:g} is not from 0 to 1. Write 30% as 0.3.")
    return rates * settings.brackets if len(rates) == 1 else rates


class EconomySettings(EconomyKeys):
    """Agents gather, trade and build on a map, and the planner taxes their incomes."""

    # The values of this game's published ERMAS run.
    config_defaults: ClassVar[Mapping[str, Any]] = {
        "general.episodes": 50_000,
        "general.remap": True,
        "ermas.epsilon": 0.0,
        "ermas.initial_lambda": 20.0,
        "ermas.regret": "probe",
        "ermas.alpha_lr": 0.01,
        "ermas.inner_main_iterations": 2,
        "ermas.inner_me_iterations": 5,
        "agent_policy.lr": 0.0003,
        "agent_policy.gamma": 0.998,
        "agent_policy.lambda": 0.98,
        "agent_policy.model.custom_model": "ppo_conv_lstm_old_style",
        "agent_policy.sharing": "shared",
        "planner_policy.lr": 0.0001,
        "planner_policy.gamma": 0.998,
        "planner_policy.lambda": 0.98,
        "planner_policy.entropy_coeff": 0.125,
        "planner_policy.model.custom_model": "ppo_conv_lstm_old_style",
        "planner_policy.model.custom_model_config": {"fc_dim": 256, "lstm_cell_size": 256},
        "planner_policy.model.max_seq_len": 50,
        "trainer.num_workers": 15,
        "trainer.train_batch_size": 12_000,
        "trainer.sgd_minibatch_size": 3000,
        "trainer.evaluation_num_episodes": 5,
        "trainer.evaluation_num_workers": 4,
        "trainer.metrics_smoothing_episodes": 60,
    }
    keeps_its_learner: ClassVar[bool] = True
    changed_defaults: ClassVar[tuple[str, ...]] = ("env.env_layout_file",)
    training_aids: ClassVar[Mapping[str, Any]] = {
        "energy_warmup_constant": 0.0,
        "dense_log_frequency": None,
        "eta_spread": 0.0,
        "eta_together": False,
        f"{TAX}.tax_annealing_schedule": None,
    }
    planner_keys: ClassVar[Mapping[str, Any]] = {
        f"{TAX}.disable_taxes": False,
        f"{TAX}.tax_model": "model_wrapper",
        f"{TAX}.fixed_bracket_rates": None,
        f"{TAX}.rule_knots": None,
        f"{TAX}.rule_growth": None,
        f"{TAX}.pareto_weight_type": "inverse_income",
        f"{TAX}.saez_fixed_elas": None,
    }
    trained_weights: ClassVar[Path | None] = Path(__file__).resolve().with_name("trained")
    built_in_planners: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        **FORMULAS,
        "rates:R": {
            f"{TAX}.tax_model": "fixed-bracket-rates",
            f"{TAX}.fixed_bracket_rates": _bracket_rates,
        },
    }

    def spec(self) -> GameSpec:
        slots = self.auction.slots if self.auction else 1
        size = 14 * self.cells + self.n_agents * (640 + 16 * slots) + 16 * SAEZ_BUFFER
        roles = role_of(self, "agent"), role_of(self, "planner")
        return GameSpec(self.n_agents, self.episode_length, *roles, size)

    def game_class(self) -> type[Game]:
        from ermas_envs.economy.game import EconomyGame

        return EconomyGame

    def batch_key(self) -> Hashable:
        exclude: dict[str, Any] = dict.fromkeys(_PER_MEMBER, True)
        exclude["components"] = {"__all__": _PER_MEMBER_IN_COMPONENTS}
        return self.model_dump_json(exclude=exclude)

    def task_keys(self) -> tuple[str, ...]:
        inner = [
            f"components.{entry.name}.{key}"
            for entry in self.components
            for key in sorted(_PER_MEMBER_IN_COMPONENTS[entry.name])
        ]
        return ("active_agents", *_PER_MEMBER, *inner)

    def locate_files(self, find: Callable[[str], Path | None]) -> Self:
        found = {key: find(name) for key, name in self._file_names().items()}
        paths = {key: str(path.absolute()) for key, path in found.items() if path}
        located = self.model_copy(update=paths)
        located.terrain()
        located.wages()
        return located

    def input_files(self) -> dict[str, Path]:
        paths = {key: Path(name) for key, name in self._file_names().items()}
        return {key: path for key, path in paths.items() if path.is_absolute()}

    def behaviour(self) -> list[float]:
        """Where Foundation is not installed, the name of one of its maps means a generated one."""
        return [zlib.crc32(self.terrain().tobytes())]

    def _file_names(self) -> dict[str, str]:
        names = {"env_layout_file": self.env_layout_file, "wages_file": self.wages_file}
        return {key: name for key, name in names.items() if name}

    def shows_planner(self) -> bool:
        """Agents see the rates in force, but not the rule behind them."""
        return not self.hides_planner()

    def hides_planner(self) -> bool:
        return self.tax is not None and self.tax.follows_rule

    def scripts(self) -> Mapping[str, Script]:
        return scripts_of(self)

    def legend(self) -> Legend:
        return legend_of(self)

    def notices(self) -> list[str]:
        if self.env_layout_file == maps.OWN_MAP or not maps.is_generated(self.env_layout_file):
            return []
        return [
            f"The map {self.env_layout_file} belongs to the ai-economist package, which is not "
            "installed. Using a generated map of the same kind."
        ]

    def stretched(self, factor: float) -> Self:
        """A copy whose tax annealing and labour warm-up last `factor` times as long."""
        data = self.model_dump()
        data["energy_warmup_constant"] *= factor
        for component in data["components"]:
            tax = component.get("PeriodicBracketTax")
            if tax and tax["tax_annealing_schedule"]:
                start, slope = tax["tax_annealing_schedule"]
                tax["tax_annealing_schedule"] = start * factor, slope / factor
        return self.model_validate(data)
