"""The rules that both grid games share."""

from typing import NamedTuple

from ermas_envs.device import Array
from ermas_envs.kernels import rule
from ermas_envs.streams import below, uniform

MOVES = 3


class GridArrays(NamedTuple):
    """The first axis is the environment, or for the tables the member."""

    position: Array
    officers: Array
    clock: Array
    offsets: Array
    """Each agent's reward offset for this episode."""
    streams: Array
    seen: Array
    rewards: Array
    done: Array
    member: Array
    payoffs: Array
    noise: Array
    """Per member: the columns below."""
    officer_weight: Array
    present: Array
    """Per member: how many agents take part. The others' coordinates stay 0."""
    width: int
    max_officers: int
    episode_length: int


ACTION_NOISE, STEP_OFFSET, EPISODE_OFFSET, SPITE_OFFSET = range(4)


@rule
def moved(coordinate: int, action: int, width: int) -> int:
    """0 stays, 1 adds one and 2 takes one off. Coordinates clamp at the edges."""
    return min(max(coordinate + (action & 1) - (action >> 1), 0), width - 1)


@rule
def symmetric(streams: Array, env: int, half_width: float) -> float:
    return (2.0 * uniform(streams, env) - 1.0) * half_width


@rule
def place_token(env: int, grid: GridArrays) -> int:
    """Start an episode in a uniform cell, and return the cell's row-major index."""
    cell, member = 0, grid.member[env]
    for axis in range(grid.position.shape[1]):
        is_absent = grid.present[member] <= axis < grid.offsets.shape[1]
        coordinate = 0 if is_absent else below(grid.streams, env, grid.width)
        grid.position[env, axis] = coordinate
        cell = cell * grid.width + coordinate
    for agent in range(grid.present[member]):
        offset = symmetric(grid.streams, env, grid.noise[member, EPISODE_OFFSET])
        offset += symmetric(grid.streams, env, grid.noise[member, SPITE_OFFSET])
        grid.offsets[env, agent] = offset
    grid.clock[env] = 0
    grid.done[env] = 0
    return cell


@rule
def pay_agents(env: int, grid: GridArrays, cell: int) -> None:
    member = grid.member[env]
    half_width = grid.noise[member, STEP_OFFSET]
    for agent in range(grid.present[member]):
        reward = grid.payoffs[member, cell, agent] + grid.offsets[env, agent]
        if half_width > 0:
            reward += symmetric(grid.streams, env, half_width)
        grid.rewards[env, agent] = reward


@rule
def tick(env: int, grid: GridArrays) -> None:
    grid.clock[env] += 1
    grid.done[env] = grid.clock[env] >= grid.episode_length
