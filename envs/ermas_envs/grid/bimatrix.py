"""The bimatrix game: two agents move on a square grid, and the planner hires officers."""

from ermas_envs.device import Array
from ermas_envs.grid.game import GridGame
from ermas_envs.grid.keys import GridSettings
from ermas_envs.grid.payoffs import Table, payoff_table
from ermas_envs.grid.rules import (
    ACTION_NOISE,
    MOVES,
    GridArrays,
    moved,
    pay_agents,
    place_token,
    tick,
)
from ermas_envs.kernels import Kernel, rule
from ermas_envs.protocol import RoleName
from ermas_envs.streams import uniform

PLANNER = 2


@rule
def worst_row(env: int, grid: GridArrays, column: int) -> int:
    """The row within agent 0's reach that pays the planner least in `column`."""
    member, row = grid.member[env], grid.position[env, 0]
    worst = row
    for action in range(1, MOVES):
        other = moved(row, action, grid.width)
        payoff = grid.payoffs[member, other * grid.width + column, PLANNER]
        if payoff < grid.payoffs[member, worst * grid.width + column, PLANNER]:
            worst = other
    return worst  # type: ignore[no-any-return]


@rule
def show(env: int, grid: GridArrays, cell: int, officers: int) -> None:
    grid.officers[env] = officers
    grid.seen[env, 0] = cell
    grid.seen[env, 1] = cell * (grid.max_officers + 1) + officers


@rule
def step(env: int, grid: GridArrays, agent_actions: Array, planner_actions: Array) -> None:
    member = grid.member[env]
    column = moved(grid.position[env, 1], agent_actions[env, 1, 0], grid.width)
    row = moved(grid.position[env, 0], agent_actions[env, 0, 0], grid.width)
    override = grid.noise[member, ACTION_NOISE]
    if override > 0 and uniform(grid.streams, env) < override:
        row = worst_row(env, grid, column)
    grid.position[env, 0], grid.position[env, 1] = row, column
    cell = row * grid.width + column
    officers = min(max(grid.officers[env] + planner_actions[env, 0, 0] - 2, 0), grid.max_officers)
    show(env, grid, cell, officers)
    pay_agents(env, grid, cell)
    share = officers / grid.max_officers
    gain = 1.0 + grid.officer_weight[member] * share
    grid.rewards[env, PLANNER] = grid.payoffs[member, cell, PLANNER] * gain - share * share
    tick(env, grid)


@rule
def restart(env: int, grid: GridArrays) -> None:
    if grid.done[env]:
        show(env, grid, place_token(env, grid), 0)


@rule
def observe(env: int, grid: GridArrays, is_planner: bool, features: Array) -> None:
    cell, officers_at = grid.seen[env, 0], -1
    if is_planner:
        cell = grid.seen[env, 1] // (grid.max_officers + 1)
        officers_at = grid.width * grid.width + grid.seen[env, 1] % (grid.max_officers + 1)
    for seat in range(features.shape[1]):
        for feature in range(features.shape[2]):
            features[env, seat, feature] = (feature == cell) | (feature == officers_at)


class BimatrixGame(GridGame):
    noise_is_hostile = True
    step_rule = staticmethod(step)
    restart_rule = staticmethod(restart)
    step_kernel = Kernel(step)
    restart_kernel = Kernel(restart)
    observe_kernel = Kernel(observe)

    @staticmethod
    def payoffs(settings: GridSettings) -> Table:
        return payoff_table(settings, lambda rng, cells: rng.uniform(size=cells), 1.0)

    def states(self, role: RoleName) -> int:
        settings = self.settings[0]
        return int(settings.cells * (settings.max_officers + 1 if role == "planner" else 1))
