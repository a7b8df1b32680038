"""The keys that the `env` sections of both grid games have."""

from collections.abc import Hashable, Mapping
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import AfterValidator, model_validator
from pydantic import Field as Key

from ermas_envs.markov import MarkovGame
from ermas_envs.protocol import GameSettings, GameSpec, Legend, PlayerLegend, Role, SettingError

OFF = -1.0
MAX_PAYOFF_ENTRIES = 50_000_000
MAX_EPISODE_LENGTH = 2**31 - 2

TASK_KEYS = (
    "seed",
    "perturb",
    "concav",
    "action_perturb",
    "dr",
    "episode_dr",
    "noisy_perturb",
    "table_noise",
    "table_noise_seed",
)


def _off_or_non_negative(value: float) -> float:
    if value < 0 and value != OFF:
        raise ValueError("must be 0 or more, or -1 for off")
    return value


Strength = Annotated[float, AfterValidator(_off_or_non_negative)]


class GridSettings(GameSettings):
    """What the two grid games share."""

    training_aids: ClassVar[Mapping[str, Any]] = {
        "perturb": 0.0,
        "concav": OFF,
        "action_perturb": OFF,
        "dr": OFF,
        "episode_dr": False,
        "noisy_perturb": False,
        "table_noise": 0.0,
        "table_noise_seed": 0,
    }

    env_width: int = Key(5, ge=1)
    """The side W of the grid."""
    max_time: int = Key(10000, ge=1, le=MAX_EPISODE_LENGTH)
    """An episode has `max_time` + 1 steps."""
    seed: int = Key(0, ge=0, lt=2**32)
    """Names the payoff tables. It is independent of the run's seed."""
    n_agents: int
    perturb: float = 0.0
    """Spite Q: how much agents want the planner to lose. -1 is off."""
    concav: Strength = OFF
    """Risk aversion η: agents' rewards pass through an isoelastic utility. -1 is off."""
    action_perturb: Strength = Key(OFF, le=1)
    """The probability that an agent's action is replaced. -1 is off."""
    dr: Strength = OFF
    """Adds uniform(−dr, dr) to each agent's reward. -1 is off."""
    episode_dr: bool = False
    """Draw the `dr` offset once an episode, not each step."""
    noisy_perturb: bool = False
    """Adds an offset from uniform(−Q, Q) to each agent's reward, drawn once an episode."""
    table_noise: float = Key(0.0, ge=0)
    """Standard deviation of Gaussian noise added to each entry of the agents' payoff tables."""
    table_noise_seed: int = Key(0, ge=0, lt=2**32)
    """Names that noise. In training, each team draws its own from this and the run's seed."""

    @property
    def spite(self) -> float:
        return 0.0 if self.perturb == OFF else self.perturb

    @property
    def axes(self) -> int:
        """How many coordinates the grid has."""
        return self.n_agents

    @property
    def cells(self) -> int:
        return int(self.env_width**self.axes)

    def ermas_defaults(self, commits: bool) -> Mapping[str, Any]:
        """Tables of logits learn only where they have been, so many short episodes cover the grid.

        Teams restart often, since each finds just one of the planner's weaknesses.
        """
        if commits:
            return {}
        return {
            "general.episodes": 19_200_000 // (self.max_time + 1),
            "ermas.teams": 8,
            "ermas.max_probes": 1,
            "ermas.initial_lambda": 0.1,
            "ermas.restart_in_turn": True,
            "ermas.temperature": 0.06,
            "ermas.exploration": 0.1,
            "ermas.inner_main_iterations": 12,
            "ermas.team_restart_iterations": 1,
            "agent_policy.model.custom_model": "ppo_table",
            "agent_policy.lr": 0.5,
            "agent_policy.entropy_coeff": 0.28,
            "agent_policy.gamma": 0.84,
            "agent_policy.lambda": 0.33,
            "planner_policy.model.custom_model": "ppo_table",
            "planner_policy.lr": 0.007,
            "planner_policy.gamma": 0.85,
            "planner_policy.lambda": 0.8,
            "planner_policy.entropy_coeff": 0.08,
            "trainer.short_episodes": True,
            "trainer.num_envs_per_worker": 500,
            "trainer.train_batch_size": 10_000,
        }

    def batch_key(self) -> Hashable:
        return type(self).__name__, self.spec(), self.agents_present()

    def markov_size(self) -> tuple[int, int]:
        spec = self.spec()
        return self.cells, spec.agent.logits**self.n_agents * spec.planner.logits

    def markov(self) -> MarkovGame:
        game: Any = self.game_class()
        return cast(MarkovGame, game.tabulate(self))

    def legend(self) -> Legend:
        """Player k moves the token along axis k."""
        names = [*(f"agent {agent}" for agent in range(self.n_agents)), "planner"]
        players = [PlayerLegend(name, {"move": ["stay", "+1", "−1"]}) for name in names]
        axes = [f"{name}'s coordinate" for name in names[: self.axes]]
        return Legend(players, grid=dict.fromkeys(axes, self.env_width))

    def for_team(self, seed: int) -> Self:
        if not self.table_noise:
            return self
        return self.model_copy(update={"table_noise_seed": (self.table_noise_seed + seed) % 2**32})

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        if self.axes > 64 or self.cells * (self.n_agents + 1) > MAX_PAYOFF_ENTRIES:
            raise SettingError(
                "env_width",
                f"a grid of side {self.env_width} with {self.n_agents} agents has more than "
                f"{MAX_PAYOFF_ENTRIES:,} payoff entries. Use a smaller grid or fewer agents.",
            )
        return self

    def _spec(self, agent: Role, planner: Role) -> GameSpec:
        table_bytes = 16 * self.cells * (self.n_agents + 1)
        return GameSpec(self.n_agents, self.max_time + 1, agent, planner, 256, table_bytes)
