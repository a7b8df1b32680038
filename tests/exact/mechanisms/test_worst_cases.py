"""The worst case at given parameters, against brute force and published figures."""

import numpy as np
import pytest
from support.mechanisms import auction, brute_force, posted_price, random_mechanism, roads

from ermas import InputError, Mechanism
from ermas.exact.mechanisms import as_normal_form, columns, relaxation
from ermas.exact.mechanisms.assessment import Assessor
from ermas.exact.mechanisms.by_type import deviations
from ermas.exact.mechanisms.solvers import solver_for

EPSILONS = [0.0, 0.03, 0.2]


def points(mechanism, epsilons=EPSILONS, **parameters):
    return solver_for(mechanism).prove(parameters or {"x": 0.0}, epsilons)


@pytest.mark.parametrize("seed", range(8))
def test_one_agent_meets_brute_force(seed):
    mechanism = random_mechanism(seed, 1, 4, 3, "average")
    for point in points(mechanism):
        truth = brute_force(mechanism, {}, point.epsilon)
        assert (point.worst_case, point.lower_bound) == pytest.approx((truth, truth), abs=1e-9)
        assert point.kind == "exact"
        assert point.max_regret <= point.epsilon + 1e-12


def test_with_regret_for_each_type_everyone_within_epsilon_of_the_price_walks_away():
    (point,) = points(posted_price(11, regret="each_type"), [0.2], price=0.3)
    assert point.worst_case == point.lower_bound == pytest.approx(0.3 * 5 / 11)


@pytest.mark.parametrize("regret", ["average", "each_type"])
@pytest.mark.parametrize("identical", [False, True])
@pytest.mark.parametrize("shape", [(2, 2, 3), (2, 3, 2), (3, 2, 2), (3, 1, 4)])
def test_the_floor_and_the_witness_enclose_brute_force(monkeypatch, shape, identical, regret):
    mechanism = random_mechanism(sum(shape) + identical, *shape, regret, identical)
    assert solver_for(mechanism).counted == identical
    monkeypatch.setattr(as_normal_form, "MOST_PAYOFFS", 0)
    truths = [brute_force(mechanism, {}, epsilon) for epsilon in EPSILONS]
    for point, truth in zip(points(mechanism), truths, strict=True):
        assert (point.worst_case, point.lower_bound) == pytest.approx((truth, truth), abs=1e-6)
    # As in larger games: without a list of all policies, and then without the full program.
    for module, limit in [(columns, "LISTING_WORK"), (relaxation, "SIMPLEX_PROFILES")]:
        monkeypatch.setattr(module, limit, 1e-9)
        monkeypatch.setattr(relaxation, "MOST_STEPS", 30)
        for point, truth in zip(points(mechanism), truths, strict=True):
            assert point.lower_bound - 1e-7 <= truth <= point.worst_case + 1e-7
            assert point.max_regret <= point.epsilon + 1e-7


@pytest.mark.parametrize("regret", ["average", "each_type"])
@pytest.mark.parametrize("identical", [False, True])
@pytest.mark.parametrize(
    ("shape", "joint", "concept"),
    [
        ((2, 2, 3), True, "coarse"),
        ((3, 2, 2), True, "coarse"),
        ((2, 2, 3), False, "correlated"),
        ((3, 1, 3), False, "correlated"),
        ((2, 3, 2), True, "correlated"),
    ],
)
def test_correlated_types_and_equilibria_meet_brute_force(
    monkeypatch, shape, joint, concept, identical, regret
):
    mechanism = random_mechanism(sum(shape), *shape, regret, identical, joint, concept=concept)
    assert solver_for(mechanism).counted == identical
    monkeypatch.setattr(as_normal_form, "MOST_PAYOFFS", 0)
    truths = [brute_force(mechanism, {}, epsilon) for epsilon in EPSILONS]
    for point, truth in zip(points(mechanism), truths, strict=True):
        assert (point.worst_case, point.lower_bound) == pytest.approx((truth, truth), abs=1e-6)
    monkeypatch.setattr(columns, "LISTING_WORK", 1e-9)
    for point, truth in zip(points(mechanism), truths, strict=True):
        assert point.lower_bound - 1e-7 <= truth <= point.worst_case + 1e-7
        assert point.max_regret <= point.epsilon + 1e-7


def test_a_buyer_and_a_seller_have_types_of_their_own():
    """The seller has type 0. The buyer's value is 1 or 2, and each of them may refuse the trade."""

    def outcome(parameters, values, accepts):
        trade, sign = accepts.all(axis=-1, keepdims=True), np.array([-1, 1])
        return trade * sign * (values - parameters["x"]), 1.0 * trade[..., 0]

    joint = [[0, 1, 3], [0, 0, 0], [0, 0, 0]]
    options = {"agents": 2, "intended": lambda p, values: (values == 0) | (values > p["x"])}
    trade = Mechanism(outcome, {"x": (0, 2)}, [0, 1, 2], joint, [0, 1], **options)
    design = Assessor(trade).prove(np.array([1.5]), [0.0])
    value, (actions,) = design.nominal, design.nominal_actions
    assert value == pytest.approx(0.75) and actions.tolist() == [[1, 0, 0], [0, 0, 1]]
    (point,) = points(trade, [0.0], x=1.5)
    assert point.worst_case == 0  # Both refuse.
    rows = [(r["agent"], r["type"], r["weight"]) for r in deviations(trade, point, actions)]
    assert rows == [(0, 0, 1), (1, 1, 0.25), (1, 2, 0.75)]


def test_bidders_who_know_the_value_pay_more_in_a_correlated_equilibrium():
    options = {"types": [1.0], "actions": np.arange(21) / 20}
    (coarse,) = points(auction("first", **options), [0.0], reserve=0.0)
    (correlated,) = points(auction("first", concept="correlated", **options), [0.0], reserve=0.0)
    assert coarse.worst_case == pytest.approx(1 - 2 / np.e, abs=0.04) and coarse.kind == "exact"
    assert correlated.worst_case == pytest.approx(0.9) and correlated.kind == "exact"


@pytest.mark.parametrize(
    ("rule", "reserve", "revenues"),
    [
        ("second", 0.0, [0, 0]),
        ("second", 0.5, [0.375, 0.310]),
        ("second", 0.6, [0.384, 0.297]),
        ("first", 0.0, [0.172, 0.148]),
        ("first", 0.5, [0.411, 0.313]),
    ],
)
def test_auctions_with_ten_values_are_solved_exactly(rule, reserve, revenues):
    found = points(auction(rule), [0, 0.01], reserve=reserve)
    assert [point.worst_case for point in found] == pytest.approx(revenues, abs=6e-4)
    assert [point.lower_bound for point in found] == pytest.approx(revenues, abs=6e-4)


@pytest.mark.parametrize("toll", [0.1, 0.3, 0.45])
def test_correlated_play_of_four_drivers_meets_brute_force(toll):
    for point in points(roads(), toll=toll):
        assert point.worst_case == pytest.approx(
            brute_force(roads(), {"toll": toll}, point.epsilon)
        )


def test_forty_drivers_are_counted():
    """Without a toll, the bridge is never slower, and at worst all take it."""
    solver = solver_for(roads(40))
    assert solver.prove({"toll": 0.0}, [0.0])[0].worst_case == pytest.approx(-40)
    assert solver.nominal({"toll": 0.49}) == pytest.approx(-30)
    assert "assume" in solver.notes[0]


def test_an_asymmetry_that_random_trials_miss_is_found():
    def outcome(_, types, actions):
        rare = (actions[..., 0] == 1) & (actions[..., 1] == 0) & (_["x"] == 0.25)
        return 0.0 * actions, -1.0 * rare

    mechanism = Mechanism(outcome, {"x": (0, 1)}, actions=[0, 1], agents=2)
    assert solver_for(mechanism).counted
    assert points(mechanism, [0.0], x=0.25)[0].worst_case == -1


@pytest.mark.parametrize("agents", [1, 2])
def test_units_and_large_penalties_change_nothing(agents):
    plain = random_mechanism(1, agents, 2, 3, "average")

    def outcome(parameters, types, actions):
        utilities, objective = plain.outcome(parameters, types, np.minimum(actions, 2))
        return 1e5 + 1e3 * utilities - 1e12 * (actions == 3), 1e-6 * objective

    weights = plain.population.weights
    scaled = Mechanism(outcome, {"x": (0, 1)}, range(2), weights, range(4), agents)
    for one, other in zip(points(plain), points(scaled, [0.0, 30, 200]), strict=True):
        assert other.worst_case * 1e6 == pytest.approx(one.worst_case, abs=1e-5)
        assert other.lower_bound * 1e6 == pytest.approx(one.worst_case, abs=1e-5)


def test_too_large_a_mechanism_is_refused_with_the_way_to_learn_it():
    large = [
        posted_price(100_000, actions=np.linspace(0, 1, 1000)),
        auction("first", types=np.linspace(0, 1, 1000)),
        auction("first", agents=12),
    ]
    for mechanism in large:
        with pytest.raises(InputError, match=r"types × actions may be at most .*ermas train"):
            solver_for(mechanism)
