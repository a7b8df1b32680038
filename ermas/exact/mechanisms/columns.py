"""A mechanism with several agents as the linear program sees it: its plays are joint policies.

The program's multipliers put a price on every joint policy, and alternating best responses look for
cheap ones. Where all policies can be listed, the cheapest is found, and the result is exact.
"""

import math

import numpy as np

from ermas.exact.arrays import Floats, Ints
from ermas.exact.mechanisms import policies as loops
from ermas.exact.mechanisms.profiles import Tables
from ermas.exact.program import Columns

LISTING_WORK = 5000
"""All policies are listed if that takes at most so many operations for each start."""


class JointPolicies:
    """`starts` is the number of random starts of the best responses, in each round."""

    def __init__(self, tables: Tables, starts: int):
        self._tables, self._profiles, self._starts = tables, tables.profiles, starts
        self.regrets, self.cost_range = tables.regrets, tables.objective_range
        self._work, self._random = loops.new_work(tables.profiles), np.random.default_rng(0)
        types, others = self._profiles.types, self._profiles.agents - 1
        response = types**others * types * self._profiles.actions + len(self._work.chances)
        listing = types * others * math.log(self._profiles.actions) + math.log(response)
        self.finds_cheapest = bool(types == 1 or listing <= math.log(LISTING_WORK * starts))

    def columns(self, plays: Ints) -> Columns:
        """Agents who share a role each add their own entries to its deviations."""
        tables, (count, agents, types) = self._tables, plays.shape
        roles, actions = self._profiles.roles, self._profiles.actions
        costs, means = np.zeros(count), np.zeros((*plays.shape, actions))
        loops.measure(self._work, tables.objective, tables.utility, plays, costs, means)
        means *= tables.shares[..., None] * roles / agents
        played = np.take_along_axis(means, plays[..., None], axis=-1)
        sizes = np.where(plays[..., None] == np.arange(actions), 0.0, -means - played)
        advice = len(self.regrets.owner) // (roles * types)
        decisions = np.arange(roles * types).reshape(roles, types) * advice + plays % advice
        deviations = self.regrets.starts[decisions][..., None] + np.arange(actions)
        shape, gains = (count, -1), means - played
        return Columns(deviations.reshape(shape), gains.reshape(shape), sizes.reshape(shape), costs)

    def priced(self, multipliers: Floats, in_use: Ints | None) -> tuple[Ints, Floats]:
        profiles, cost = self._profiles, self._tables.penalised(multipliers)
        if profiles.types == 1:
            return profiles.cells[:, :, None], cost
        if self.finds_cheapest:
            policies = _all_policies(profiles.agents, profiles.types, profiles.actions)
        else:
            policies = self._first_guesses(self._tables.per_type(multipliers).sum(axis=2), in_use)
        totals = np.zeros(len(policies))
        improve = loops.complete if self.finds_cheapest else loops.descend
        improve(self._work, cost[profiles.joined], policies, totals)
        distinct = np.unique(totals, return_index=True)[1][: self._starts]
        policies = policies[distinct]
        if profiles.counted:
            policies = np.array([policy[np.lexsort(policy.T)] for policy in policies])
        return policies, totals[distinct]

    def _first_guesses(self, multipliers: Floats, in_use: Ints | None) -> Ints:
        """Policies in use and variations of them, random ones, and draws from the multipliers.

        Agents who play as they would deviate gain nothing by it, so such draws lead within ε.
        """
        random, count, (_, types, actions) = self._random, self._starts, multipliers.shape
        shape = (count // 4, self._profiles.agents, types)
        chances = multipliers + 1e-12 * (multipliers.max() or 1.0)
        drawn = (chances / random.exponential(size=(*shape, actions))).argmax(axis=-1)
        scattered = random.integers(actions, size=shape)
        scattered[::2] = scattered[::2, :, :1]  # Whatever the type,
        scattered[::4] = scattered[::4, :1]  # and whoever the agent.
        in_use = scattered if in_use is None else in_use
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
