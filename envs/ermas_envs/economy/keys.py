"""The keys of the economy's `env` section, with their checks. The rules are built from these."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field as Key
from pydantic import model_validator

from ermas_envs.economy import maps
from ermas_envs.economy.components import (
    COMPONENT_NAMES,
    MAX_STEPS,
    ON_FOUNDATION,
    US_CUTOFFS,
    AuctionSettings,
    BuildSettings,
    Component,
    GatherSettings,
    TaxSettings,
    normalise,
)
from ermas_envs.economy.wages import Wages, read_wages
from ermas_envs.errors import InputError
from ermas_envs.protocol import GameSettings, SettingError
from ermas_envs.tasks import check_active_agents

MAX_COMPACT_CELLS = 64 * 64
SAEZ_BUFFER = 500

Side = Annotated[int, Key(ge=1, le=256)]
PlannerReward = Literal[
    "coin_eq_times_productivity",
    "inv_income_weighted_coin_endowments",
    "inv_income_weighted_utility",
]

_REFERENCE_COMPONENTS = tuple(Component.model_validate({name: {}}) for name in COMPONENT_NAMES)


class EconomyKeys(GameSettings):
    """`EconomySettings` adds what connects these values to the game and to the commands."""

    env_name: Literal["aie"] = "aie"
    scenario_name: Literal["layout_from_file/simple_wood_and_stone"] | None = None
    """Foundation's name for this economy. If given, missing keys take Foundation's defaults."""
    components: tuple[Component, ...] = _REFERENCE_COMPONENTS
    """The rules in force, in the order in which they run in each step."""
    n_agents: int = Key(4, ge=2, le=1000)
    """The number of agents."""
    active_agents: int | None = Key(None, ge=2)
    """Only the first so many agents take part, in the economy of that many. Null is all."""
    world_size: tuple[Side, Side] = (25, 25)
    """The map's rows and columns."""
    episode_length: int = Key(1000, ge=1, le=MAX_STEPS)
    """Steps in an episode."""
    seed: int | None = Key(None, ge=0, lt=2**63)
    """Mixed into the seed of each environment."""
    env_layout_file: str = Key(maps.OWN_MAP, min_length=1)
    """The path of a map, `quadrants`, or the name of one of Foundation's. With `scenario_name`,
    the default is Foundation's."""
    resource_regen_prob: float = Key(0.01, ge=0, le=1)
    """The chance in each step that an empty source refills."""
    fixed_four_skill_and_loc: bool = True
    """Fix each rank's building pay and starting corner. False with `scenario_name`."""
    shuffle_ranks: bool = True
    """Deal those ranks anew in each episode, so that an agent's regret is a mean over the ranks.
    With false, agent k has rank k, and ε holds for each rank."""
    starting_agent_coin: float = Key(0, ge=0)
    """Each agent's coin at the start of an episode."""
    wages_file: str | None = Key(None, min_length=1)
    """A CSV file with a column `wage`, and perhaps `weight`. Pay for a house follows that
    distribution, in place of `Build`'s."""
    wage_scale: float = Key(1.0, gt=0)
    """Coin for each unit of that file's wages."""

    observations: Literal["full", "compact"] = "full"
    """`full` is Foundation's observation, with maps. `compact` is a short vector for an MLP."""
    multi_action_mode_agents: bool = False
    """Whether an agent acts with all its heads in a step, or with one."""
    multi_action_mode_planner: bool = True
    """Whether the planner sets every bracket's rate in a period, or one."""
    flatten_observations: bool = True
    """Join the entries of a full observation, maps aside, into `flat`."""
    flatten_masks: bool = True
    """Must be true: a mask is one vector."""
    collate_agent_step_and_reset_data: bool = False
    """Must be false."""
    allow_observation_scaling: bool = True
    """Scale holdings and price history by 0.01, and time to [0, 1], in full observations."""
    planner_gets_spatial_info: bool = True
    """Whether the planner's full observation has the maps and the agents' locations."""
    full_observability: bool = False
    """Whether an agent's full observation has the whole map, not a window."""
    mobile_agent_observation_range: int = Key(5, ge=0, le=256)
    """How many cells an agent's window extends each way."""
    dense_log_frequency: int | None = Key(None, ge=1)
    """Episodes between dense logs. Null writes none."""
    world_dense_log_frequency: int = Key(50, ge=1)
    """Steps between the maps in a dense log."""

    isoelastic_eta: float = Key(0.23, ge=0, le=1)
    """Risk aversion η: coin C is worth (C^(1−η) − 1)/(1 − η), and ln max(C, 1) at η = 1."""
    eta_spread: float | None = Key(None, ge=0)
    """Each episode draws η uniformly from within this distance of `isoelastic_eta`, and scales the
    agents' rewards by 2000^(η − `isoelastic_eta`). Unless this is null, agents observe η."""
    eta_together: bool = False
    """All of a team's environments draw the same η, so that a planner that commits can tell the
    effect of its choice from that of η."""
    observe_incentives: bool = False
    """Agents also observe what coin and a house are now worth to them, after tax. Compact
    observations then count open orders up to 5, whatever the limit."""
    accrual_rewards: bool = False
    """Agents' rewards count taxes and transfers as they fall due. An episode's sum is the same."""
    energy_cost: float = Key(0.21, ge=0)
    """The utility lost per unit of labour."""
    energy_warmup_constant: float = Key(0, ge=0)
    """K: the cost of labour is weighted by 1 − exp(−n/K). 0 is no warm-up."""
    energy_warmup_method: Literal["decay", "auto"] = "decay"
    """What n counts in each environment: episodes, or steps with a positive mean agent reward."""
    planner_reward_type: PlannerReward = "coin_eq_times_productivity"
    """The planner's objective."""
    mixing_weight_gini_vs_coin: float = Key(0, ge=0, le=1)
    """λ: `coin_eq_times_productivity` is (λ + (1 − λ)·equality)·mean coin."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        scenario = data.get("scenario_name")
        if scenario not in (None, built_in := "layout_from_file/simple_wood_and_stone"):
            problem = f"{scenario} is not the built-in economy, which is {built_in}."
            raise SettingError("scenario_name", f"{problem} {ON_FOUNDATION}")
        is_foundation = scenario is not None
        components = normalise(data.get("components", COMPONENT_NAMES), is_foundation)
        theirs = {"fixed_four_skill_and_loc": False, "env_layout_file": maps.FOUNDATIONS_DEFAULT}
        return {**(theirs if is_foundation else {}), **data, "components": components}

    @model_validator(mode="after")
    def _is_supported(self) -> Self:
        check_active_agents(self.active_agents, self.n_agents)
        if not self.flatten_masks:
            raise SettingError("flatten_masks", "masks by head are not supported. Set it to true.")
        if self.collate_agent_step_and_reset_data:
            raise SettingError(
                "collate_agent_step_and_reset_data", "is not supported. Set it to false."
            )
        if self.wages_file and not self.build:
            raise SettingError(
                "wages_file", "wages are the pay for a house. Add a Build component."
            )
        if self.wage_scale != 1 and not self.wages_file:
            raise SettingError("wage_scale", "scales the wages of env.wages_file. Name that file.")
        if (spread := self.eta_spread) and not spread <= self.isoelastic_eta <= 1 - spread:
            raise SettingError(
                "eta_spread",
                f"η would range from {self.isoelastic_eta - spread:g} to "
                f"{self.isoelastic_eta + spread:g}, but must stay from 0 to 1. Make this smaller.",
            )
        has_ranks = self.wages_file or (self.build and self.build.skill_dist == "pareto")
        if self.fixed_four_skill_and_loc and not has_ranks:
            raise SettingError(
                "fixed_four_skill_and_loc",
                "needs a Build component with skill_dist: pareto. Add that, or set this to false.",
            )
        if self.observations == "compact" and self.cells > MAX_COMPACT_CELLS:
            raise SettingError(
                "world_size",
                f"compact observations allow {MAX_COMPACT_CELLS:,} cells, not {self.cells:,}. "
                "Use a smaller map, or observations: full.",
            )
        return self

    def _component(self, name: str) -> Any:
        return next(filter(None, (getattr(entry, name) for entry in self.components)), None)

    @property
    def build(self) -> BuildSettings | None:
        return self._component("Build")  # type: ignore[no-any-return]

    @property
    def auction(self) -> AuctionSettings | None:
        return self._component("ContinuousDoubleAuction")  # type: ignore[no-any-return]

    @property
    def gather(self) -> GatherSettings | None:
        return self._component("Gather")  # type: ignore[no-any-return]

    @property
    def tax(self) -> TaxSettings | None:
        return self._component("PeriodicBracketTax")  # type: ignore[no-any-return]

    @property
    def cells(self) -> int:
        return self.world_size[0] * self.world_size[1]

    @property
    def brackets(self) -> int:
        return len(self.tax.cutoffs() if self.tax else US_CUTOFFS)

    def agents_present(self) -> int:
        return self.active_agents or self.n_agents

    def wages(self) -> Wages | None:
        """Raises `SettingError`."""
        try:
            return read_wages(Path(self.wages_file), self.wage_scale) if self.wages_file else None
        except InputError as error:
            raise SettingError("wages_file", str(error)) from None

    def terrain(self) -> maps.Terrain:
        """The map, checked against the other settings. Raises `SettingError`."""
        try:
            terrain = maps.load_map(self.env_layout_file, self.world_size)
        except InputError as error:
            raise SettingError("env_layout_file", str(error)) from None
        if terrain.shape != self.world_size:
            raise SettingError(
                "world_size",
                f"is {list(self.world_size)}, but the map {self.env_layout_file} is "
                f"{list(terrain.shape)}. Make them agree.",
            )
        dry = {
            (row, column) for row, column in zip(*(terrain != maps.WATER).nonzero(), strict=True)
        }
        if self.n_agents > len(dry):
            raise SettingError(
                "n_agents",
                f"there are {self.n_agents} agents, but the map has {len(dry)} free cells. "
                "Use fewer agents or a larger map.",
            )
        if self.fixed_four_skill_and_loc:
            starts = maps.corner_cells(self.n_agents, *self.world_size)
            if len(dry.intersection(starts)) < self.n_agents:
                raise SettingError(
                    "fixed_four_skill_and_loc",
                    f"the map's corners lack free cells for {self.n_agents} agents. "
                    "Set this to false, or use fewer agents.",
                )
        return terrain
