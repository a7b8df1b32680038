"""The linear program of the worst ε-equilibrium, for normal forms and mechanisms alike.

    minimise    Σ_k w_k·cost_k                    over lotteries w of pure plays k
    subject to  Σ_k w_k·gain_k(d) ≤ best(D)       for each deviation d of each decision D
                Σ_D best(D) ≤ ε                   for each regret

It is solved for a few plays (columns) and deviations (rows), and those that its solution overlooked
are added until there are none. HiGHS only proposes. A lottery is a witness once it passes
`recheck`, and a floor comes from multipliers by weak duality, with an allowance for rounding.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ermas.exact.arrays import Bools, Floats, Ints
from ermas.exact.highs import Proposal, Proposer
from ermas.exact.points import GAP_TOLERANCE
from ermas.exact.regrets import (
    ROUNDING,
    Gains,
    Regrets,
    gap_tolerance,
    recheck,
)

MOST_RISES = 12
"""Of the price of regret beyond ε. It rises whenever a search ends there."""
FEW_DEVIATIONS = 128
"""So many join the program at once."""
NEW_PLAYS, IDLE_ROUNDS = 30, 3
MOST_ENTRIES, FEWEST_PLAYS = 300_000, 4
"""Of the gains that are added in one round."""


class Columns(NamedTuple):
    """Each play has equally many entries, [plays, entries]. Those of one deviation add up."""

    deviations: Ints
    gains: Floats
    sizes: Floats
    """The absolute values of the payoffs behind each gain."""
    costs: Floats
    """[plays]"""

    def mixed(self, weights: Floats, deviations: int) -> Gains:
        used = weights > 0
        places, shares = self.deviations[used].ravel(), weights[used, None]
        entries = ((shares * each[used]).ravel() for each in (self.gains, self.sizes))
        return Gains._make(np.bincount(places, each, deviations) for each in entries)

    def prices(self, multipliers: Floats) -> Floats:
        return np.asarray(self.costs + np.vecdot(self.gains, multipliers[self.deviations]))

    def matrix(self, is_wanted: Bools) -> Floats:
        """The gains as [the wanted deviations, plays]."""
        rows, plays = np.cumsum(is_wanted) - 1, len(self.costs)
        entries = np.nonzero(is_wanted[self.deviations])
        places = rows[self.deviations[entries]] * plays + entries[0]
        sums = np.bincount(places, self.gains[entries], (rows[-1] + 1) * plays)
        return np.asarray(sums, np.float64).reshape(-1, plays)


class Multipliers(NamedTuple):
    deviations: Floats
    """Those of each decision add up to the multiplier of its regret."""
    regrets: Floats


class Game(Protocol):
    """Plays are the rows of an array of integers."""

    regrets: Regrets
    cost_range: float
    """An ordinary difference between two costs."""
    finds_cheapest: bool
    """Whether `priced` always includes the cheapest of all plays."""

    def columns(self, plays: Ints) -> Columns: ...

    def priced(self, multipliers: Floats, in_use: Ints | None) -> tuple[Ints, Floats]:
        """Cheap plays, and for each its cost + gains·multipliers, less any error of rounding."""


class Effort(NamedTuple):
    rounds: int
    gap: float = GAP_TOLERANCE / 10
    """The search ends once no play promises more than this, in the solver's units."""
    work: float = math.inf
    """Or once the programs that it solved have so many entries in all."""


@dataclass(frozen=True, eq=False)
class Mix:
    """A solution of the program for the plays and deviations found so far."""

    plays: Ints
    weights: Floats
    costs: Floats
    gains: Gains
    multipliers: Multipliers
    tolerance: float
    """How far below `cost` a floor may be, and still meet it."""

    @property
    def cost(self) -> float:
        return float(self.weights @ self.costs)


def floor(prices: Floats, multipliers: Multipliers, epsilon: float) -> float:
    """Weak duality: no ε-equilibrium costs less than the cheapest price, less ε·Σ multipliers."""
    return float(prices.min() - (epsilon + ROUNDING * abs(epsilon)) * multipliers.regrets.sum())


def balanced(regrets: Regrets, deviations: Floats, totals: Floats, best: Ints) -> Multipliers:
    """Multipliers that add up to their regrets' `totals`, whatever a solver's rounding did.

    A decision without any gives all to its deviation in `best`.
    """
    shares, totals = np.maximum(deviations, 0.0), np.maximum(totals, 0.0)
    shares[best] += np.add.reduceat(shares, regrets.starts) == 0
    factors = totals[regrets.owner] / np.add.reduceat(shares, regrets.starts)
    return Multipliers(shares * factors[regrets.decision], totals)


class Program:
    """Solves it. Afterwards the worst case lies between `floor` and the cost of `witness`.

    `start` holds plays to begin with, such as those of a smaller ε's witness.
    """

    def __init__(self, game: Game, epsilon: float, effort: Effort, start: Ints | None = None):
        self._game, self._regrets, self._epsilon = game, game.regrets, epsilon
        self.witness: Mix | None = None
        self.last: Mix | None = None
        """The last solution, which may be beyond ε."""
        self.floor, self._work = -math.inf, 0
        self.proposer = Proposer(game.regrets, epsilon, game.cost_range)

        deviations = game.regrets.deviations
        plays = self._cheapest(Multipliers(np.zeros(deviations), np.zeros(1)), math.inf)
        self._plays = _distinct(plays if start is None else np.concatenate([start, plays]))
        self._columns, self._idle = game.columns(self._plays), np.zeros(len(self._plays))
        gains = self._columns.mixed(np.ones(len(self._plays)), deviations)
        self._watched = np.full(deviations, deviations <= FEW_DEVIATIONS)
        self._watched[game.regrets.best(gains.means)] = self._watched[game.regrets.obedient] = True
        self._generate(effort)

    @property
    def is_exact(self) -> bool:
        return self.witness is not None and self.witness.cost - self.floor <= self.witness.tolerance

    def _generate(self, effort: Effort) -> None:
        """A search that makes no progress for a fifth of its rounds counts as ended."""
        rises, lowest, waited = 0, math.inf, 0
        for _ in range(effort.rounds):
            if self._work > effort.work or (mix := self._solve_restricted()) is None:
                break
            is_witness = self._consider(mix)
            gap = (effort.gap if is_witness else 1e-9) * self.proposer.cost_unit
            cheaper = self._cheapest(mix.multipliers, below=self._retire(mix) - gap)
            waited += 1
            if is_witness and mix.cost < lowest - gap:
                lowest, waited = mix.cost, 0
            is_stalled = 5 * waited >= effort.rounds
            if self._add(cheaper) and not is_stalled:
                continue
            is_done = is_witness and (is_stalled or not len(cheaper))
            if is_done or self.is_exact or rises == MOST_RISES:
                break
            if is_witness and self._game.finds_cheapest:
                self._cheapest(self._nudged(mix), -math.inf)
            self.proposer.raise_price()
            rises, waited = rises + 1, 0

    def _solve_restricted(self) -> Mix | None:
        """The best lottery over the plays found so far, against every deviation."""
        columns, changes_of_unit = self._columns, 0
        self._weights = np.full(len(columns.costs), 1 / len(columns.costs))
        while True:
            matrix = columns.matrix(self._watched)
            self._work += int(np.count_nonzero(matrix))
            proposal = self.proposer.propose(columns.costs, matrix, np.flatnonzero(self._watched))
            self._weights = proposal.weights if proposal else self._weights
            gains = columns.mixed(self._weights, self._regrets.deviations)
            if changes_of_unit < 3 and self._change_units(gains, proposal):
                changes_of_unit += 1
            elif proposal is None:
                return None
            elif not self._watch(gains):
                return self._mix(gains, proposal)

    def _change_units(self, gains: Gains, proposal: Proposal | None) -> bool:
        """Play beyond ε says nothing about which costs matter."""
        regrets, costs, cost_size = self._regrets, self._columns.costs, self.proposer.cost_unit
        if proposal is None or proposal.is_within:
            ordinary = gap_tolerance(self._weights, costs, self._game.cost_range) / GAP_TOLERANCE
            cost_size = max(ordinary, float(self._weights @ np.abs(costs)) / 1000)
        return self.proposer.follow(
            regrets.total(gains.sizes[regrets.best(gains.means)]), cost_size
        )

    def _mix(self, gains: Gains, proposal: Proposal) -> Mix:
        regrets, best = self._regrets, self._regrets.best(gains.means)
        # A deviation whose loss was cut down to size may only seem to bind.
        least = gains.means[best] - self.proposer.units[regrets.owner] / 1000
        binding = proposal.deviations * (gains.means >= least[regrets.decision])
        # The multipliers of a decision that no play here reaches are free to choose.
        is_reached = np.zeros(len(best), bool)
        is_reached[regrets.decision[self._columns.deviations]] = True
        likeliest = regrets.likeliest(gains)
        multipliers = balanced(
            regrets, binding * is_reached[regrets.decision], proposal.regrets, likeliest
        )
        self._watched[likeliest[~is_reached]] = True
        used = proposal.weights > 0
        weights, costs = proposal.weights[used], self._columns.costs[used]
        tolerance = gap_tolerance(weights, costs, self._game.cost_range)
        return Mix(self._plays[used], weights, costs, gains, multipliers, tolerance)

    def _watch(self, gains: Gains) -> bool:
        """Add deviations that gain more than the watched ones, if that takes a regret past ε."""
        regrets, means = self._regrets, gains.means
        watched = regrets.largest(np.where(self._watched, means, -np.inf))
        allowed = np.maximum(regrets.total(watched), self._epsilon)
        is_passed = regrets.of(means - ROUNDING * gains.sizes) > allowed
        halfway = np.where(is_passed[regrets.owner], (watched + regrets.largest(means)) / 2, np.inf)
        missed = (means >= halfway[regrets.decision]) & (means > watched[regrets.decision])
        self._watched |= missed
        return bool(missed.any())

    def _consider(self, mix: Mix) -> bool:
        """Keep it if it is the worst witness so far, and say whether it is a witness at all."""
        self.last, lottery = mix, (mix.weights, mix.costs, self._game.cost_range)
        is_witness = recheck(self._regrets, mix.gains, self._epsilon, *lottery)
        if is_witness and (not self.witness or mix.cost <= self.witness.cost + mix.tolerance / 100):
            self.witness = mix
        return is_witness

    def _retire(self, mix: Mix) -> float:
        """Drop the plays that have long been too dear. Returns the price of those in use."""
        prices = self._columns.prices(mix.multipliers.deviations)
        price = float(self._weights @ prices)
        is_dear = (self._weights == 0) & (prices > price + 1e-9 * self.proposer.cost_unit)
        self._idle = np.where(is_dear, self._idle + 1, 0)
        kept = self._idle <= IDLE_ROUNDS
        self._plays, self._idle = self._plays[kept], self._idle[kept]
        self._columns = Columns._make(each[kept] for each in self._columns)
        return price

    def _cheapest(self, multipliers: Multipliers, below: float) -> Ints:
        """The best few plays whose price is `below`. The prices may also raise the floor."""
        in_use = self._plays[self._idle == 0] if self.last else None
        plays, prices = self._game.priced(multipliers.deviations, in_use)
        if self._game.finds_cheapest:
            self.floor = max(self.floor, floor(prices, multipliers, self._epsilon))
        wanted = max(NEW_PLAYS, len(self.last.plays) if self.last else 0)
        wanted = min(wanted, len(prices), max(MOST_ENTRIES // self._regrets.actions, FEWEST_PLAYS))
        order = np.argpartition(prices, wanted - 1)[:wanted]
        return plays[order[prices[order] < below]]

    def _add(self, plays: Ints) -> bool:
        """Returns whether any is new."""
        new = _distinct(np.concatenate([self._plays, plays]))[len(self._plays) :]
        if len(new):
            pairs = zip(self._columns, self._game.columns(new), strict=True)
            self._columns = Columns._make(map(np.concatenate, pairs))
            self._plays = np.concatenate([self._plays, new])
            self._idle = np.append(self._idle, np.zeros(len(new)))
        return bool(len(new))

    def _nudged(self, mix: Mix) -> Multipliers:
        """A play with a huge regret needs only a tiny multiplier, which HiGHS takes for 0."""
        least = mix.tolerance / 10 / self.proposer.units / self._regrets.count
        deviations, totals = mix.multipliers
        best = self._regrets.best(mix.gains.means)
        return balanced(self._regrets, deviations, np.maximum(totals, least), best)


def _distinct(plays: Ints) -> Ints:
    """In the order of their first appearance."""
    return np.array(list({play.tobytes(): play for play in plays}.values()))
