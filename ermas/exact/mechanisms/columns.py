"""A witness for several agents, by column generation over joint pure policies.

The master program mixes the policies found so far:

    minimise Σ_k w_k·objective_k  with  Σ_k w_k·gain_k(t, a) ≤ regret(t),  and regret within ε.

Its multipliers put a price on every joint policy, and alternating best responses look for cheap
ones. Where all policies can be listed, the cheapest is found, and the result is exact.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from ermas.exact.mechanisms import policies as loops
from ermas.exact.mechanisms.profiles import Tables
from ermas.exact.mechanisms.witness import Witness
from ermas_envs.mechanism.population import Floats, Ints

FEASIBLE = 1e-8
"""By how much a witness's regret may pass ε, in `Tables.utility_unit`."""
PENALTIES = (1e2, 1e4, 1e6, 1e8)
"""The price of regret beyond ε. It rises whenever the search ends beyond ε."""
PRECISE = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
LISTING_WORK = 5000
"""All policies are listed if that takes at most so many operations for each of `Effort.starts`."""
NEW_COLUMNS, IDLE_ROUNDS = 30, 3


class Effort(NamedTuple):
    starts: int
    """Random starts of the best responses, in each round."""
    rounds: int
    gap: float
    """The search ends once no policy promises more than this, in `Tables.objective_unit`."""


class Found(NamedTuple):
    witness: Witness | None
    value: float
    """The witness's objective, in the tables' units."""
    bound: float
    """−∞ unless all policies were listed."""
    multipliers: Floats


class _Mix(NamedTuple):
    weights: Floats
    total: float
    """The objective, with the penalty."""
    multipliers: Floats
    excess: float


def allowance(multipliers: Floats, weights: Floats, epsilon: float) -> float:
    """The most that the multipliers times the gains can come to in ε-rational play.

    With average regret they must add up to the same number for each of a role's types.
    """
    return float(epsilon * (multipliers.sum(axis=-1) @ weights).sum())


def repaired(multipliers: Floats, each_type: bool) -> Floats:
    """The nearest multipliers for which `allowance` holds, whatever a solver's rounding did."""
    multipliers = np.maximum(multipliers, 0.0)
    if each_type:
        return multipliers
    sums = multipliers.sum(axis=-1, keepdims=True)
    shares = np.where(sums > 0, multipliers, 1.0)
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True) * sums.mean(1, keepdims=True))


def regret_rows(
    weights: Floats, roles: int, actions: int, each_type: bool
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """From each type's regret to the rows of its deviations, and to the rows that ε limits."""
    spread = sparse.kron(sparse.eye_array(roles * len(weights)), np.ones((actions, 1)), "csr")
    own = sparse.eye_array(len(weights)) if each_type else weights[None]
    return spread, sparse.kron(sparse.eye_array(roles), own, "csr")


class ColumnGeneration:
    def __init__(self, tables: Tables, epsilon: float, each_type: bool):
        self._tables, self._profiles = tables, tables.profiles
        self._epsilon, self._each_type = epsilon / tables.utility_unit, each_type
        self._work, self._random = loops.new_work(tables.profiles), np.random.default_rng(0)
        roles, _, types, actions = tables.utility.shape
        self._shape = (roles, types, actions)
        self._spread, self._limits = regret_rows(tables.profiles.weights, roles, actions, each_type)
        self._policies = np.zeros((0, tables.profiles.agents, types), np.int64)
        self._values, self._gains = np.zeros(0), np.zeros((0, roles * types * actions))
        self._idle = np.zeros(0, np.int64)
        self._watched = np.zeros(roles * types * actions, bool)

    def run(self, effort: Effort, start: Ints | None = None) -> Found:
        """`start` holds joint policies to begin with, such as those of a smaller ε's witness."""
        self._add(self._priced(np.zeros(self._shape), effort.starts)[0][:NEW_COLUMNS])
        self._add(self._policies if start is None else start)
        penalties, bound = list(PENALTIES), -math.inf
        found = Found(None, math.inf, bound, np.zeros(self._shape))
        for _ in range(effort.rounds):
            if (mix := self._master(penalties[0])) is None:
                break
            value = float(mix.weights @ self._values)
            if mix.excess <= FEASIBLE and value <= found.value + FEASIBLE:
                used = mix.weights > 0
                witness = Witness(mix.weights[used], self._policies[used], self._profiles.counted)
                found = Found(witness, value, bound, mix.multipliers)
            self._retire(mix)
            tolerance = effort.gap if mix.excess <= FEASIBLE else 1e-9
            policies, prices = self._priced(mix.multipliers, effort.starts)
            if self._lists_all(effort.starts):
                bound = max(bound, prices[0])
            cheap = policies[prices < mix.total - tolerance][:NEW_COLUMNS]
            if not self._add(cheap):
                if mix.excess <= FEASIBLE or len(penalties) == 1:
                    break
                penalties.pop(0)
        return found._replace(bound=bound)

    def _lists_all(self, starts: int) -> bool:
        (_, types, actions), others = self._shape, self._profiles.agents - 1
        response = types**others * types * actions + len(self._work.chances)
        listing = types * others * math.log(actions) + math.log(response)
        return bool(types == 1 or listing <= math.log(LISTING_WORK * starts))

    def _prices(self, multipliers: Floats) -> Floats:
        weights = self._profiles.weights
        allowed = allowance(multipliers, weights, self._epsilon)
        return self._values + self._gains @ (multipliers * weights[:, None]).ravel() - allowed

    def _add(self, policies: Ints) -> bool:
        """Returns whether any is new."""
        known = {policy.tobytes() for policy in self._policies}
        if self._profiles.counted:
            policies = np.array([policy[np.lexsort(policy.T)] for policy in policies])
        new = {key: policy for policy in policies if (key := policy.tobytes()) not in known}
        if not new:
            return False
        policies = np.array(list(new.values()))
        values, gains = np.zeros(len(new)), np.zeros((len(new), *self._shape))
        tables = self._tables
        loops.measure(self._work, tables.objective, tables.utility, policies, values, gains)
        self._policies = np.concatenate([self._policies, policies])
        self._values = np.concatenate([self._values, values])
        self._gains = np.concatenate([self._gains, gains.reshape(len(new), -1)])
        self._idle = np.concatenate([self._idle, np.zeros(len(new), np.int64)])
        return True

    def _retire(self, mix: _Mix) -> None:
        """Drop the policies that have long been too dear, which keeps the master small."""
        is_dear = (mix.weights == 0) & (self._prices(mix.multipliers) > mix.total + 1e-9)
        self._idle = np.where(is_dear, self._idle + 1, 0)
        kept = self._idle <= IDLE_ROUNDS
        self._policies, self._values = self._policies[kept], self._values[kept]
        self._gains, self._idle = self._gains[kept], self._idle[kept]

    def _master(self, penalty: float) -> _Mix | None:
        """Most deviations never bind, so each joins the program only once it is a type's best."""
        weights = np.full(len(self._values), 1 / len(self._values))
        if not self._watched.any():
            self._watch(weights)
        while True:
            rows, count = np.flatnonzero(self._watched), len(self._values)
            limits, regrets = self._limits.shape
            matrix = np.zeros((len(rows) + limits, count + regrets + 1))
            matrix[: len(rows), :count] = self._gains[:, rows].T
            matrix[np.arange(len(rows)), count + rows // self._shape[-1]] = -1
            matrix[len(rows) :, count:-1] = self._limits.toarray()
            matrix[len(rows) :, -1] = -1
            result = linprog(
                np.concatenate([self._values, np.zeros(regrets), [penalty]]),
                matrix,
                np.repeat([0, self._epsilon], [len(rows), limits]),
                np.repeat([[1.0, 0.0]], [count, regrets + 1], axis=1),
                [1.0],
                [(0, None)] * count + [(None, None)] * regrets + [(0, None)],
                options=PRECISE | {"presolve": False},
            )
            if not result.success:
                return None
            weights = np.where(result.x[:count] > 1e-13, result.x[:count], 0.0)
            weights /= weights.sum()
            if not self._watch(weights):
                break
        multipliers = np.zeros(self._shape)
        multipliers.flat[rows] = -result.ineqlin.marginals[: len(rows)]
        multipliers = repaired(multipliers / self._profiles.weights[:, None], self._each_type)
        regret = (weights @ self._gains).reshape(-1, self._shape[-1]).max(axis=-1)
        excess = float((self._limits @ regret).max()) - self._epsilon
        return _Mix(weights, float(result.fun), multipliers, excess)

    def _watch(self, weights: Floats) -> bool:
        """Add the deviations that gain more than the watched ones, and say if there are any."""
        gains = (weights @ self._gains).reshape(-1, self._shape[-1])
        watched = np.where(self._watched.reshape(gains.shape), gains, -np.inf).max(axis=-1)
        missed = (gains > watched[:, None] + 1e-10) & (gains >= np.sort(gains)[:, -2:][:, :1])
        self._watched |= missed.ravel()
        return bool(missed.any())

    def _priced(self, multipliers: Floats, starts: int) -> tuple[Ints, Floats]:
        """Cheap joint policies, in rising order of their price."""
        profiles, cost = self._profiles, self._tables.penalised(multipliers)
        cost -= allowance(multipliers, profiles.weights, self._epsilon)
        if profiles.types == 1:
            order = np.argsort(cost)[:NEW_COLUMNS]
            return profiles.cells[order][:, :, None], cost[order]
        if lists_all := self._lists_all(starts):
            policies = _all_policies(profiles.agents, profiles.types, profiles.actions)
        else:
            policies = self._starts(multipliers, starts)
        totals = np.zeros(len(policies))
        improve = loops.complete if lists_all else loops.descend
        improve(self._work, cost[profiles.joined], policies, totals)
        order = np.unique(totals, return_index=True)[1]
        return policies[order], totals[order]

    def _starts(self, multipliers: Floats, count: int) -> Ints:
        """Policies in use and variations of them, random ones, and draws from the multipliers.

        Agents who play as they would deviate gain nothing by it, so such draws lead within ε.
        """
        random, (_, types, actions) = self._random, self._shape
        shape = (count // 4, self._profiles.agents, types)
        drawn = ((multipliers + 1e-12) / random.exponential(size=(*shape, actions))).argmax(axis=-1)
        scattered = random.integers(actions, size=shape)
        scattered[::2] = scattered[::2, :, :1]  # Whatever the type,
        scattered[::4] = scattered[::4, :1]  # and whoever the agent.
        in_use = self._policies[self._idle == 0] if len(self._policies) else scattered
        varied = self._varied(random.choice(in_use, count // 2))
        return np.concatenate([random.permutation(in_use)[: count // 4], varied, drawn, scattered])

    def _varied(self, policies: Ints) -> Ints:
        """Shuffle the agents, and give one random action to a run of each one's types."""
        random, (count, agents, types) = self._random, policies.shape
        order = random.random((count, agents, 1)).argsort(axis=1)
        first, last = np.sort(random.integers(types + 1, size=(2, count, agents, 1)), axis=0)
        inside = (first <= np.arange(types)) & (np.arange(types) < last)
        action = random.integers(self._profiles.actions, size=(count, agents, 1))
        return np.where(inside, action, np.take_along_axis(policies, order, axis=1))


def _all_policies(agents: int, types: int, actions: int) -> Ints:
    """Every joint policy in which the first agent takes its first action."""
    places = types * (agents - 1)
    digits = np.arange(actions**places)[:, None] // actions ** np.arange(places) % actions
    return np.pad(digits.reshape(-1, agents - 1, types), [(0, 0), (1, 0), (0, 0)])
