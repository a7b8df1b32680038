"""A dense simplex for the tiny program that is solved at every state and time.

    minimise  cost·x + Σ_i price_i · max(floor_i, max_a gains[i, a]·x)   over distributions x.

A high price makes `floor` a limit on each agent's gain from deviating, and a floor of −∞ makes the
gain a cost. With one agent and no cost it is a zero-sum game. Every pure x is feasible, so there is
no first phase. Callers evaluate x themselves, so rounding here cannot make a result wrong.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas.exact.arrays import Floats
from ermas.exact.compiled import compiled

PIVOT_TOLERANCE = 1e-9
COST_TOLERANCE = 1e-8
SMALLEST_PROBABILITY = 1e-13
BLAND_AFTER = 40
MAX_PIVOTS = 2000


class Program(NamedTuple):
    """The inputs, the solution `x`, and working space."""

    cost: Floats
    gains: Floats
    price: Floats
    floor: Floats
    x: Floats
    tableau: Floats
    """Rows: each deviation, Σx = 1, the objective. Columns: x, each excess, the right side."""
    basic: NDArray[np.int64]
    nonbasic: NDArray[np.int64]
    pivot_row: Floats


def new_program(agents: int, actions: int, choices: int) -> Program:
    rows, columns = agents * actions + 1, choices + agents
    width = -(-(columns + 1) // 16) * 16  # Whole vectors leave the row operations no remainder.
    return Program(
        np.zeros(choices),
        np.zeros((agents, actions, choices)),
        np.ones(agents),
        np.full(agents, -np.inf),
        np.zeros(choices),
        np.zeros((rows + 1, width)),
        np.zeros(rows, np.int64),
        np.zeros(columns, np.int64),
        np.zeros(width),
    )


@compiled
def solve(program: Program) -> None:
    """Fill `program.x`. Bland's rule takes over if degeneracy stalls the steepest one."""
    _start(program, _best_pure_choice(program))
    for count in range(MAX_PIVOTS):
        column = _entering(program, count > BLAND_AFTER)
        row = _leaving(program, column, count > BLAND_AFTER) if column >= 0 else -1
        if row < 0:
            break
        _pivot(program, row, column)
    x, total = program.x, 0.0
    x[:] = 0.0
    for row in range(len(program.basic)):
        value = program.tableau[row, len(program.nonbasic)]
        if program.basic[row] < len(x) and value > SMALLEST_PROBABILITY:
            x[program.basic[row]] = value
            total += value
    for choice in range(len(x)):
        x[choice] = x[choice] / total if total > 0 else 1 / len(x)


@compiled
def read_multipliers(program: Program, multipliers: Floats) -> None:
    """After `solve`, the duals of the deviations, scaled to a distribution."""
    columns, total = len(program.nonbasic), 0.0
    multipliers[:] = 0.0
    for column in range(columns):
        if program.nonbasic[column] >= columns and program.tableau[-1, column] > 0:
            multipliers[program.nonbasic[column] - columns] = program.tableau[-1, column]
            total += program.tableau[-1, column]
    for row in range(len(multipliers)):
        multipliers[row] = multipliers[row] / total if total > 0 else 1 / len(multipliers)


@compiled
def _best_pure_choice(program: Program) -> int:
    agents, actions, choices = program.gains.shape
    total, largest = program.x, program.pivot_row
    for choice in range(choices):
        total[choice] = program.cost[choice]
    for agent in range(agents):
        largest[:choices] = program.floor[agent]
        for action in range(actions):
            for choice in range(choices):
                largest[choice] = max(largest[choice], program.gains[agent, action, choice])
        for choice in range(choices):
            total[choice] += program.price[agent] * largest[choice]
    best = 0
    for choice in range(choices):
        if total[choice] < total[best]:
            best = choice
    return best


@compiled
def _start(program: Program, first: int) -> None:
    """The tableau of the pure choice `first`."""
    tableau, gains = program.tableau, program.gains
    agents, actions, choices = gains.shape
    right, rows = choices + agents, agents * actions
    for row in range(rows + 2):
        for column in range(choices, right + 1):
            tableau[row, column] = 0.0
    for column in range(right):
        program.nonbasic[column] = column
    for choice in range(choices):
        tableau[rows, choice] = 1.0
        tableau[rows + 1, choice] = program.cost[choice] - program.cost[first]
    tableau[rows, first], tableau[rows, right], program.basic[rows] = 0.0, 1.0, first
    for agent in range(agents):
        floor = program.floor[agent]
        if floor == -np.inf:
            floor = 0.0
            for choice in range(choices):
                floor = min(floor, gains[agent, 0, choice] - 1)
        tableau[rows + 1, choices + agent] = program.price[agent]
        for action in range(actions):
            row, gain = agent * actions + action, gains[agent, action, first]
            for choice in range(choices):
                tableau[row, choice] = gains[agent, action, choice] - gain
            tableau[row, choices + agent], tableau[row, right] = -1.0, floor - gain
            program.basic[row] = right + row
    for agent in range(agents):
        tightest = agent * actions
        for row in range(agent * actions, (agent + 1) * actions):
            if tableau[row, right] < tableau[tightest, right]:
                tightest = row
        if tableau[tightest, right] < 0:
            _pivot(program, tightest, choices + agent)


@compiled
def _entering(program: Program, bland: bool) -> int:
    last = len(program.basic)
    best, steepest = -1, -COST_TOLERANCE
    for column in range(len(program.nonbasic)):
        slope = program.tableau[last, column]
        if slope < steepest:
            if not bland:
                best, steepest = column, slope
            elif best < 0 or program.nonbasic[column] < program.nonbasic[best]:
                best = column
    return best


@compiled
def _leaving(program: Program, column: int, bland: bool) -> int:
    """Harris's test: of the rows that nearly tie, the one with the largest pivot."""
    tableau, right = program.tableau, len(program.nonbasic)
    limit, best = np.inf, -1
    for row in range(len(program.basic)):
        if tableau[row, column] > PIVOT_TOLERANCE:
            limit = min(limit, (max(tableau[row, right], 0.0) + 1e-13) / tableau[row, column])
    for row in range(len(program.basic)):
        entry = tableau[row, column]
        if entry > PIVOT_TOLERANCE and tableau[row, right] <= limit * entry * (1 + 1e-15):
            earlier = program.basic[row] < program.basic[best]
            if best < 0 or (earlier if bland else entry > tableau[best, column]):
                best = row
    if best >= 0:
        tableau[best, right] = max(tableau[best, right], 0.0)
    return best


@compiled
def _pivot(program: Program, row: int, column: int) -> None:
    tableau, scaled = program.tableau, program.pivot_row
    inverse = 1 / tableau[row, column]
    for entry in range(len(scaled)):
        scaled[entry] = tableau[row, entry] * inverse
    for other in range(len(tableau)):
        factor = tableau[other, column]
        if factor != 0:
            for entry in range(len(scaled)):
                tableau[other, entry] -= factor * scaled[entry]
            tableau[other, column] = -factor * inverse
    for entry in range(len(scaled)):
        tableau[row, entry] = scaled[entry]
    tableau[row, column] = inverse
    program.basic[row], program.nonbasic[column] = program.nonbasic[column], program.basic[row]
