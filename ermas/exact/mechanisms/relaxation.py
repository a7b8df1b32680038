"""A proven floor for several agents, from a linear program over σ(joint action | joint type).

Every lottery over joint policies gives such a σ, in which the others' types and actions are
independent of an agent's own type. The program asks only for that and for regret within ε, so it
is a relaxation. `_floor` turns any multipliers into a bound, so none rests on a solver's accuracy.
"""

import numpy as np
from scipy import sparse

from ermas.exact.arrays import Floats, Ints
from ermas.exact.highs import MARGIN, Proposer, solve_program
from ermas.exact.mechanisms.profiles import Tables
from ermas.exact.program import Mix, Multipliers, Program, balanced, floor
from ermas.exact.regrets import ROUNDING

SIMPLEX_PROFILES, SIMPLEX_ENTRIES = 13_000, 300_000
"""Up to here the program is solved in full."""
LARGEST_LOSS, LARGEST_COST = 1e8, 1e4
"""What HiGHS is shown of a penalty, in the units of the witness's program."""
BALANCING_WORK, FEWEST_STEPS, MOST_STEPS = 1e8, 100, 600


def lower_bound(tables: Tables, epsilon: float, program: Program, mix: Mix) -> float:
    """It starts from the multipliers of `mix`, and stops once it meets the program's witness."""
    advice = len(tables.regrets.owner) // tables.shares.size
    is_small = len(tables.objective) <= SIMPLEX_PROFILES
    is_small &= tables.utility.size * advice <= SIMPLEX_ENTRIES
    steps = (
        0 if is_small else np.clip(BALANCING_WORK / tables.utility.size, FEWEST_STEPS, MOST_STEPS)
    )
    transfers = _balanced(tables, mix.multipliers.deviations, int(steps))
    bound = _floor(tables, epsilon, mix.multipliers, transfers)
    is_met = program.witness is not None and bound >= mix.cost - mix.tolerance / 2
    if not is_met and is_small and (duals := _solved(tables, epsilon, program.proposer, mix)):
        return max(bound, _floor(tables, epsilon, *duals))
    return bound


def _floor(tables: Tables, epsilon: float, multipliers: Multipliers, transfers: Floats) -> float:
    """`transfers` [roles, others, types] are centred, so that their mean is 0 in any play. Then
    each joint type takes its cheapest joint action."""
    profiles = tables.profiles
    centred = transfers - (transfers @ profiles.weights)[..., None]
    centred -= ROUNDING * np.abs(transfers).max(axis=-1, keepdims=True)
    cost = tables.penalised(multipliers.deviations)
    cost += profiles.gathered(centred.repeat(profiles.actions, -1))
    numbers, chances = profiles.joint_types
    cheapest = np.full(len(chances), np.inf)
    np.minimum.at(cheapest, numbers, cost)
    return floor(chances @ cheapest[:, None], multipliers, epsilon)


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


def _solved(
    tables: Tables, epsilon: float, scale: Proposer, mix: Mix
) -> tuple[Multipliers, Floats] | None:
    """The best multipliers and transfers, for the tables with their penalties cut down to size.

    The variables are σ for each profile, the probability of each role's others, and each decision's
    best utility. The rows are Σσ = 1, the independence, each deviation, and each regret.
    """
    profiles, regrets = tables.profiles, tables.regrets
    (roles, others, types, actions), count = tables.utility.shape, len(tables.objective)
    numbers, chances = profiles.joint_types
    joined = profiles.joined.reshape(tables.utility.shape)
    advice = len(regrets.owner) // (roles * types)
    owners = regrets.owner[::advice].reshape(roles, 1, types, 1)
    utility = tables.utility / scale.units[owners]
    excess = np.ones(count)
    np.maximum.at(excess, joined, -utility / LARGEST_LOSS)
    utility = utility.clip(-LARGEST_LOSS)
    objective = tables.objective / scale.cost_unit
    is_penalty = np.abs(objective) > LARGEST_COST
    objective = np.where(is_penalty, (objective - MARGIN * np.abs(objective)) / excess, objective)
    objective = objective.clip(-100 * LARGEST_LOSS, 100 * LARGEST_LOSS)
    # σ times this is the probability of the others and of the action, given the own type.
    given_type = (profiles.share * chances[numbers][profiles.joined]).reshape(utility.shape)
    given_type /= profiles.weights[:, None]

    def sums(
        entries: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]
    ) -> sparse.csr_array:
        values, *places = (each.ravel() for each in np.broadcast_arrays(entries, rows, columns))
        return sparse.csr_array((values, places), shape=shape)

    cases, marginals = np.arange(roles * others * types), np.arange(roles * others)
    decisions, rows = np.arange(len(regrets.owner)), np.arange(regrets.deviations)
    shares, by_type = (
        tables.shares[:, None, :, None],
        rows.reshape(roles, 1, types, advice, actions),
    )
    if advice == 1:  # A deviation's utility then depends on the others alone, which is sparser.
        columns = marginals.reshape(roles, others, 1, 1)
        deviating = [None, sums(utility, by_type[..., 0, :], columns, (len(rows), len(marginals)))]
    else:
        entries = given_type[..., None] * utility[..., None, :]
        deviating = [sums(entries, by_type, joined[..., None], (len(rows), count)), None]
    blocks = [
        [sums(np.ones(count), numbers, np.arange(count), (len(chances), count)), None, None],
        [
            sums(given_type, cases.reshape(roles, others, types, 1), joined, (len(cases), count)),
            sums(-np.ones(1), cases, cases // types, (len(cases), len(marginals))),
            None,
        ],
        [*deviating, sums(-np.ones(1), rows, regrets.decision, (len(rows), len(decisions)))],
        [
            sums(-shares * given_type * utility, owners, joined, (regrets.count, count)),
            None,
            sums(shares.repeat(advice), regrets.owner, decisions, (regrets.count, len(decisions))),
        ],
    ]
    matrix, middle = sparse.block_array(blocks, format="csr"), len(chances) + len(cases)
    right = np.repeat([1.0, 0.0], [len(chances), len(cases) + len(rows)])
    right = np.append(right, (epsilon / scale.units).clip(None, 1e12))
    result = solve_program(
        np.pad(objective * chances[numbers], (0, matrix.shape[1] - count)),
        *(matrix[middle:], right[middle:], matrix[:middle], right[:middle]),
        [(0, None)] * count + [(None, None)] * (matrix.shape[1] - count),
        presolve=True,
    )
    if not result.success:
        return None
    duals = -scale.cost_unit * result.ineqlin.marginals
    totals, best = duals[len(rows) :] / scale.units, regrets.best(mix.gains.means)
    multipliers = balanced(regrets, duals[: len(rows)], totals, best)
    transfers = -scale.cost_unit * result.eqlin.marginals[len(chances) :]
    transfers = transfers.reshape(roles, others, types) / profiles.weights
    if advice == 1:  # This program charged a deviation to the others, and `penalised` to a profile.
        transfers -= tables.deviating(multipliers.deviations)[..., 0]
    return multipliers, transfers
