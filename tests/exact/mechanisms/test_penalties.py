"""Seeded property tests: a large penalty never loosens what counts as a witness or as exact."""

from fractions import Fraction

import numpy as np
import pytest
from support.brute_force import assert_encloses, cheapest_lottery, exactly
from support.mechanisms import auction, written_out

from ermas import Mechanism
from ermas.exact.mechanisms import as_normal_form, columns
from ermas.exact.mechanisms.solvers import solver_for

SHAPES = [(2, 1, 4), (3, 1, 3), (2, 2, 2), (2, 1, 5)]
REGRETS = ["average", "each_type"]
PLACES = ["own utility", "both", "objective", "most actions", "all utilities", "random cells"]


def with_penalty(seed, place, regret="average"):
    """Payoffs and weights are multiples of 1/8, so that there are many ties."""
    random, (agents, types, actions) = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    penalty = 10.0 ** random.choice([6, 9, 12, 15, 30])
    cells = np.moveaxis(np.indices([types * actions] * agents), 0, -1)
    utility, objective = random.integers(9, size=cells.shape), random.integers(9, size=cells.shape)
    utility, objective = utility / 8, objective[..., 0] / 8
    is_closed = cells % actions == actions - 1
    if place in ("own utility", "both"):
        utility -= penalty * is_closed
    if place in ("objective", "both"):
        objective += random.choice([-1, -1, 1]) * penalty * is_closed.sum(axis=-1)
    if place == "most actions":
        utility -= penalty * np.maximum(cells % actions - 1, 0) * (1 + random.random(cells.shape))
    if place == "all utilities":
        utility -= min(penalty, 1e12) * is_closed.sum(axis=-1, keepdims=True)
    if place == "random cells":
        utility.flat[random.choice(utility.size, 3)] -= penalty
        objective.flat[random.choice(objective.size, seed % 2)] -= penalty

    def outcome(_, own_types, own_actions):
        rows = tuple((own_types * actions + own_actions).T)
        return utility[rows], objective[rows]

    options = {"agents": agents, "regret": regret}
    weights = [3, 5][:types]
    return Mechanism(outcome, {"x": (0, 1)}, range(types), weights, range(actions), **options)


def checked_points(mechanism):
    objective, gains = written_out(mechanism, {}, lambda x: exactly(np.round(x * 2**30) / 2**30))
    points = solver_for(mechanism).prove({"x": 0.0}, [0, 0.0625])
    for point in points:
        assert_encloses(point, cheapest_lottery(objective, gains, point.epsilon), 1e-9)
        if (witness := point.witness) is not None:
            digits = witness.policies.reshape(len(witness.policies), -1).T
            played = np.ravel_multi_index(digits, [len(mechanism.actions)] * len(digits))
            regret = max(gains[:, played] @ exactly(witness.probabilities))
            assert regret <= Fraction(point.epsilon) + Fraction(1e-8)
    return points


@pytest.mark.parametrize("place", PLACES)
def test_witness_and_floor_are_true_wherever_the_penalty_is(place):
    points = [point for seed in range(8) for point in checked_points(with_penalty(seed, place))]
    assert {point.kind for point in points} == {"exact"}


@pytest.mark.parametrize("place", PLACES)
def test_they_are_true_in_floating_point_and_without_a_list_of_all_policies(monkeypatch, place):
    monkeypatch.setattr(as_normal_form, "MOST_PAYOFFS", 0)
    monkeypatch.setattr(columns, "LISTING_WORK", 1e-9)
    mechanisms = (with_penalty(seed, place, REGRETS[seed // 4]) for seed in range(8))
    points = [point for mechanism in mechanisms for point in checked_points(mechanism)]
    assert sum(point.witness is not None for point in points) >= 12


@pytest.mark.parametrize("penalty", [1e3, 1e9, 1e30])
@pytest.mark.parametrize("planner_pays", [False, True])
def test_a_closed_road_changes_no_equilibrium(penalty, planner_pays):
    def outcome(parameters, _, roads):
        on_bridge = roads == "bridge"
        time = np.where(on_bridge, on_bridge.mean(axis=-1, keepdims=True), 1.0)
        fine = penalty * (roads == "closed")
        utilities = -time - parameters["toll"] * on_bridge - fine
        return utilities, -(time + planner_pays * fine).sum(axis=-1)

    roads = Mechanism(outcome, {"toll": (0, 1)}, actions=["detour", "bridge", "closed"], agents=4)
    (point,) = solver_for(roads).prove({"toll": 0.375}, [0])
    assert (point.worst_case, point.max_regret) == pytest.approx((-3.25, 0), abs=1e-9)
    assert point.kind == "exact"


@pytest.mark.parametrize(("penalty", "planner_pays"), [(1e9, 0), (1e30, 0), (1e9, 1), (1e15, -1)])
def test_a_fine_for_overbidding_acts_as_a_ban(penalty, planner_pays):
    """This auction is too large for fractions. Nobody overbids in its worst case anyway."""
    plain = auction("first")

    def outcome(parameters, values, bids):
        utilities, revenue = plain.outcome(parameters, values, bids)
        fine = penalty * np.maximum(bids - values, 0)
        return utilities - fine, revenue - planner_pays * fine.sum(axis=-1)

    fined = Mechanism(outcome, {"reserve": (0, 1)}, np.arange(1, 11) / 10, None, plain.actions, 2)
    (point,) = solver_for(fined).prove({"reserve": 0.5}, [0])
    assert (point.worst_case, point.lower_bound) == pytest.approx((0.411, 0.411), abs=1e-4)
    assert point.max_regret <= 1e-12
