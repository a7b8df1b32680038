"""A proven floor for several agents, from a linear program over σ(joint action | joint type).

Every lottery over joint policies gives such a σ, in which the others' types and actions are
independent of an agent's own type. The program asks only for that and for regret within ε, so it
is a relaxation. `floor` turns any multipliers into a bound, so none rests on a solver's accuracy.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from ermas.exact.mechanisms.columns import PRECISE, allowance, regret_rows, repaired
from ermas.exact.mechanisms.profiles import Tables
from ermas_envs.mechanism.population import Floats, Ints

SIMPLEX_PROFILES = 13_000
"""Up to here the program is solved in full."""
BALANCING_WORK, FEWEST_STEPS, MOST_STEPS = 1e8, 100, 600


def lower_bound(
    tables: Tables, epsilon: float, each_type: bool, multipliers: Floats, target: float
) -> float:
    """In the tables' units. It starts from a witness's `multipliers`, and stops at `target`."""
    epsilon /= tables.utility_unit
    is_small = len(tables.objective) <= SIMPLEX_PROFILES
    steps = (
        0 if is_small else np.clip(BALANCING_WORK / tables.utility.size, FEWEST_STEPS, MOST_STEPS)
    )
    bound = floor(tables, epsilon, multipliers, _balanced(tables, multipliers, int(steps)))
    if bound < target and is_small and (duals := _solved(tables, epsilon, each_type)):
        return max(bound, floor(tables, epsilon, *duals))
    return bound


def floor(tables: Tables, epsilon: float, multipliers: Floats, transfers: Floats) -> float:
    """Weak duality. `transfers` [roles, others, types] are centred, so that their mean is 0 in any
    play. Then each joint type takes its cheapest joint action."""
    profiles = tables.profiles
    centred = transfers - (transfers @ profiles.weights)[..., None]
    cost = tables.penalised(multipliers) + profiles.gathered(centred.repeat(profiles.actions, -1))
    numbers, chances = profiles.joint_types
    cheapest = np.full(len(chances), np.inf)
    np.minimum.at(cheapest, numbers, cost)
    return float(chances @ cheapest) - allowance(multipliers, profiles.weights, epsilon)


def _balanced(tables: Tables, multipliers: Floats, steps: int) -> Floats:
    """Transfers that raise the floor, by min-sum diffusion.

    If some types' cheapest actions avoid a profile of the others, and other types' use it, cost
    moves from the first kind to the second.
    """
    profiles, cost = tables.profiles, tables.penalised(multipliers)
    numbers, chances = profiles.joint_types
    joined = profiles.joined.reshape(tables.utility.shape)
    joint_type = numbers[joined[..., 0]]
    transfers = np.zeros(joint_type.shape)
    for _ in range(steps):
        least, cheapest = cost[joined].min(axis=-1), np.full(len(chances), np.inf)
        np.minimum.at(cheapest, joint_type.ravel(), least.ravel())
        slack = least - cheapest[joint_type]
        change = ((slack @ profiles.weights)[..., None] - slack) / profiles.roles
        transfers += change
        cost += profiles.gathered(change.repeat(profiles.actions, -1))
    return transfers


def _solved(tables: Tables, epsilon: float, each_type: bool) -> tuple[Floats, Floats] | None:
    """The best multipliers and transfers.

    The variables are σ for each profile, the probability of each role's others, and each type's
    regret. The rows are Σσ = 1, the independence, each deviation, and the limits of ε.
    """
    profiles, utility = tables.profiles, tables.utility
    (roles, others, types, actions), count = utility.shape, len(tables.objective)
    numbers, chances = profiles.joint_types
    joined = profiles.joined.reshape(utility.shape)
    # σ times this is the probability of the others and of the action, given the own type.
    given_type = (profiles.share * chances[numbers][profiles.joined]).reshape(utility.shape)
    given_type /= profiles.weights[:, None]

    def sums(entries: Floats, rows: Ints) -> sparse.csr_array:
        places = np.broadcast_to(rows, utility.shape).ravel(), joined.ravel()
        return sparse.csr_array((entries.ravel(), places), shape=(rows.size, count))

    marginals = sums(given_type, np.arange(roles * others * types).reshape(roles, -1, types, 1))
    playing = sums(given_type * utility, np.arange(roles * types).reshape(roles, 1, types, 1))
    deviating = sparse.block_diag([sparse.csr_array(own.reshape(others, -1).T) for own in utility])
    spread, limits = regret_rows(profiles.weights, roles, actions, each_type)
    blocks = [
        [sparse.csr_array((np.ones(count), (numbers, np.arange(count)))), None, None],
        [marginals, -sparse.kron(sparse.eye_array(roles * others), np.ones((types, 1))), None],
        [None, deviating, -spread],
        [-limits @ playing, None, limits],
    ]
    matrix = sparse.block_array(blocks, format="csr")
    heights = [len(chances), marginals.shape[0] + spread.shape[0], limits.shape[0]]
    right, middle = np.repeat([1.0, 0.0, epsilon], heights), len(chances) + marginals.shape[0]
    result = linprog(
        np.pad(tables.objective * chances[numbers], (0, matrix.shape[1] - count)),
        *(matrix[middle:], right[middle:], matrix[:middle], right[:middle]),
        bounds=[(0, None)] * count + [(None, None)] * (matrix.shape[1] - count),
        options=PRECISE,
    )
    if not result.success:
        return None
    deviations = -result.ineqlin.marginals[: spread.shape[0]].reshape(roles, types, actions)
    multipliers = repaired(deviations / profiles.weights[:, None], each_type)
    transfers = -result.eqlin.marginals[len(chances) :].reshape(roles, others, types)
    # The program charges a deviation to the others alone, and `penalised` to each profile.
    return multipliers, transfers / profiles.weights - tables.deviating(multipliers)
