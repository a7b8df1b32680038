"""The N-matrix game: N agents and the planner each move one coordinate."""

from typing import Any

import numpy as np

from ermas_envs.device import Array
from ermas_envs.grid.game import GridGame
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
from ermas_envs.streams import below, uniform


@rule
def step(env: int, grid: GridArrays, agent_actions: Array, planner_actions: Array) -> None:
    agents, member = agent_actions.shape[1], grid.member[env]
    slip = grid.noise[member, ACTION_NOISE]
    cell, present = 0, grid.present[member]
    for agent in range(present):
        action = agent_actions[env, agent, 0]
        if slip > 0 and uniform(grid.streams, env) < slip:
            action = below(grid.streams, env, MOVES)
        coordinate = moved(grid.position[env, agent], action, grid.width)
        grid.position[env, agent] = coordinate
        cell = cell * grid.width + coordinate
    for _ in range(present, agents):
        cell *= grid.width
    coordinate = moved(grid.position[env, agents], planner_actions[env, 0, 0], grid.width)
    grid.position[env, agents] = coordinate
    cell = cell * grid.width + coordinate
    grid.seen[env, 0] = grid.seen[env, 1] = cell
    pay_agents(env, grid, cell)
    grid.rewards[env, agents] = grid.payoffs[member, cell, agents]
    tick(env, grid)


@rule
def restart(env: int, grid: GridArrays) -> None:
    if grid.done[env]:
        grid.seen[env, 0] = grid.seen[env, 1] = place_token(env, grid)


@rule
def observe(env: int, grid: GridArrays, is_planner: bool, features: Array) -> None:
    cell = grid.seen[env, int(is_planner)]
    for axis in range(features.shape[2] - 1, -1, -1):
        for seat in range(features.shape[1]):
            features[env, seat, axis] = cell % grid.width
        cell //= grid.width


class NMatrixGame(GridGame):
    step_rule = staticmethod(step)
    restart_rule = staticmethod(restart)
    step_kernel = Kernel(step)
    restart_kernel = Kernel(restart)
    observe_kernel = Kernel(observe)

    @staticmethod
    def payoffs(settings: Any) -> Table:
        playing = settings.without_absent()
        own = payoff_table(playing, lambda rng, cells: rng.normal(size=cells), 1 - settings.spite)
        table = np.zeros((settings.cells, settings.n_agents + 1))
        table[settings.reachable_cells()[:, None], [*range(playing.n_agents), -1]] = own
        return table

    def states(self, role: RoleName) -> int:
        return int(self.settings[0].cells)
