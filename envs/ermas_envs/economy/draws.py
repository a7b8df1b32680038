"""All the economy's randomness. Kernels fill these buffers, and the rules only read them."""

import math
from typing import NamedTuple

from ermas_envs.device import Array
from ermas_envs.economy.arrays import ETA, LOGNORMAL, PARETO, PAY, PRESENT
from ermas_envs.kernels import Kernel, rule
from ermas_envs.streams import below, fill_uniform, uniform


class StepDraws(NamedTuple):
    turns: Array
    """int32 [environments, agents]: the order in which agents move"""
    luck: Array
    """float64 [environments, agents]: uniform, for a second unit when collecting"""
    regrowth: Array
    """float64 [environments, sources]: uniform"""


class EpisodeDraws(NamedTuple):
    cells: Array
    """int32 [environments, agents]: distinct dry cells"""
    skills: Array
    """float64 [environments, agents, 2]: at building, and at gathering"""
    ranking: Array
    """int32 [environments, agents]: the agent of each rank, for fixed skills and corners"""


@rule
def _shuffle(env: int, streams: Array, order: Array, count: int) -> None:
    """A uniform permutation, by the inside-out Fisher–Yates shuffle."""
    for index in range(count):
        other = below(streams, env, index + 1)
        order[index] = order[other]
        order[other] = index


@rule
def _fill_uniform(env: int, streams: Array, draws: Array) -> None:
    fill_uniform(streams, env, draws[env])


@rule
def _skill(
    env: int, streams: Array, kind: int, shape: float, normal: tuple[float, float], plain: float
) -> float:
    """Lomax with this `shape`, the exponential of a `normal` (mean, deviation), or `plain`."""
    if kind == PARETO:
        return math.pow(1 - uniform(streams, env), -1 / shape) - 1
    if kind == LOGNORMAL:
        radius = math.sqrt(-2 * math.log(1 - uniform(streams, env)))
        angle = 2 * math.pi * uniform(streams, env)
        return math.exp(normal[0] + normal[1] * radius * math.cos(angle))
    return plain


@rule
def _free_cell(env: int, streams: Array, dry: Array, taken: Array, count: int) -> int:
    while True:
        cell: int = dry[below(streams, env, dry.shape[0])]
        clashes = 0
        for other in range(count):
            clashes += taken[other] == cell
        if clashes == 0:
            return cell


@rule
def _draw_step(env: int, streams: Array, parameters: Array, draws: StepDraws) -> None:
    count = int(parameters[env, PRESENT])
    _shuffle(env, streams, draws.turns[env], count)
    fill_uniform(streams, env, draws.luck[env, :count])
    _fill_uniform(env, streams, draws.regrowth)


@rule
def _draw_episode(
    env: int,
    streams: Array,
    parameters: Array,
    draws: EpisodeDraws,
    dry: Array,
    kinds: tuple[int, int],
    shuffles: bool,
) -> None:
    count = int(parameters[env, PRESENT])
    for agent in range(count):
        draws.cells[env, agent] = _free_cell(env, streams, dry, draws.cells[env], agent)
        draws.skills[env, agent, 0] = _skill(env, streams, kinds[0], 4.0, (-1.0, 0.5), 1.0)
        draws.skills[env, agent, 1] = _skill(env, streams, kinds[1], 3.0, (-2.022, 0.938), 0.0)
        draws.ranking[env, agent] = agent
    if shuffles:
        _shuffle(env, streams, draws.ranking[env], count)


@rule
def _draw_wages(
    env: int, streams: Array, parameters: Array, levels: Array, shares: Array, accounts: Array
) -> None:
    """Each agent's pay is the first level whose cumulative share is above a uniform draw."""
    for agent in range(int(parameters[env, PRESENT])):
        draw, low, high = uniform(streams, env), 0, levels.shape[0] - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if shares[middle] > draw else (middle + 1, high)
        accounts[env, agent, PAY] = levels[low]


@rule
def _draw_eta(env: int, streams: Array, ranges: Array, eta: Array, parameters: Array) -> None:
    eta[env] = ranges[env, 0] + ranges[env, 1] * (2 * uniform(streams, env) - 1)
    parameters[env, ETA] = eta[env]


@rule
def _share_eta(env: int, envs: int, eta: Array, parameters: Array) -> None:
    """Each environment takes the η that the first of its member drew."""
    if env % envs:
        eta[env] = parameters[env, ETA] = eta[env - env % envs]


share_eta = Kernel(_share_eta)
draw_wages = Kernel(_draw_wages)
draw_eta = Kernel(_draw_eta)
draw_step = Kernel(_draw_step)
draw_episode = Kernel(_draw_episode)
draw_uniform = Kernel(_fill_uniform)
