"""The search: wide ranges, many parameters, constraints, and what it says about its result."""

import numpy as np
import pytest
from support.mechanisms import counted_sales, posted_price, sale

from ermas import Mechanism
from ermas.exact.mechanisms import one_agent
from ermas.exact.mechanisms.assessment import Assessor
from ermas.exact.mechanisms.search import smoothing
from ermas.exact.mechanisms.search.differences import Differences
from ermas.exact.mechanisms.search.searcher import EFFORTS, Searcher

VALUES = np.linspace(0, 1, 201)


def search(mechanism, epsilon, **options):
    found = Searcher(mechanism, EFFORTS["quick"], 0).run(epsilon, **options)
    return found, Assessor(mechanism).estimate(found.point, epsilon)


@pytest.mark.parametrize("ends", [(0, 1e4), (-1e6, 1e6), (0.1, 300), (0, 1e8)])
def test_a_wide_range_gives_the_price_that_a_narrow_one_does(ends):
    found, (revenue,) = search(Mechanism(sale, {"price": ends}, VALUES, actions=[0, 1]), 0.005)
    assert found.point == pytest.approx([0.45], abs=0.005)
    assert revenue == pytest.approx(0.2025, abs=1e-4)


def test_a_narrow_peak_far_from_zero_is_found():
    def outcome(parameters, values, buys):
        return sale({"price": parameters["price"] - 7321}, values, buys)

    found, (profit,) = search(Mechanism(outcome, {"price": (0, 1e4)}, VALUES, None, [0, 1]), 0.005)
    assert found.point == pytest.approx([7321.45], abs=0.005)
    assert profit == pytest.approx(0.2025, abs=1e-4)


@pytest.mark.parametrize("top", [1, 5000])
def test_a_two_part_tariff_takes_the_low_types_whole_surplus(top):
    """Demand is value − price. The best price is the mean value less the lowest."""

    def outcome(parameters, values, amount):
        paid = parameters["fee"] * (amount > 0) + parameters["price"] * amount
        return values * amount - amount**2 / 2 - paid, paid.sum(axis=-1)

    ranges, amounts = dict.fromkeys(["fee", "price"], (0, top)), np.linspace(0, 1.2, 241)
    found, (profit,) = search(Mechanism(outcome, ranges, [1, 1.2], None, amounts), 0.0)
    assert found.point == pytest.approx([0.405, 0.1], abs=0.05)
    assert profit == pytest.approx(0.505, abs=1e-3)


def test_a_range_is_where_the_worst_case_stays_within_the_tolerance():
    """Revenue falls by the square of the distance from 0.45. The other parameter does nothing."""
    ranges = {"price": (0, 1), "unused": (2, 4)}
    found, _ = search(Mechanism(sale, ranges, np.linspace(0, 1, 1001), None, [0, 1]), 0.005)
    assert found.tolerance == pytest.approx(0.2025e-3, rel=0.01)
    reach = found.tolerance**0.5
    assert found.low == pytest.approx([0.45 - reach, 2], abs=2e-3)
    assert found.high == pytest.approx([0.45 + reach, 4], abs=2e-3)


def test_progress_rises_to_the_budget_only_when_the_work_ends(monkeypatch):
    searcher, events = Searcher(posted_price(), 0.25, 0, with_slices=True), []
    estimate = searcher.assessor.estimate
    counted = lambda *given, **named: events.append(None) or estimate(*given, **named)  # noqa: E731
    monkeypatch.setattr(searcher.assessor, "estimate", counted)
    searcher.run(0.01, show=events.append)
    shown = [each for each in events if each is not None]
    assert shown == sorted(shown)
    assert shown[-1] == searcher.budget
    assert None not in events[events.index(searcher.budget) :]


def markets(count, **options):
    """In market k, values are evenly spread up to 1 + k/count."""

    def outcome(parameters, types, buys):
        surplus, revenue = sale({"price": parameters["price"][types["k"]]}, types["value"], buys)
        return surplus, revenue, {"sales": buys.sum(axis=-1)}

    tops = 1 + np.arange(count) / count
    types = {"k": np.arange(count).repeat(40), "value": np.outer(tops, VALUES[5::5]).ravel()}
    return Mechanism(outcome, {"price": (0, 2, count)}, types, None, [0, 1], **options), tops


@pytest.mark.parametrize("count", [6, 40])
def test_prices_under_a_quota_nearly_reach_the_dual_bound(count):
    mechanism, tops = markets(count, constraints={"sales": (0.7, None)})
    revenue, slack = search(mechanism, 0.0)[1]
    prices, sales = np.outer(tops, VALUES[5::5]), np.arange(40, 0, -1) / 40
    bounds = [((prices + x) * sales).max(axis=1).mean() - 0.7 * x for x in np.linspace(0, 1, 500)]
    assert slack >= -1e-12
    assert 0.985 * min(bounds) < revenue <= min(bounds)


def test_two_constraints_that_both_bind():
    def outcome(parameters, _, actions):
        x, y, z = parameters["x"][:, None] + 0 * actions[..., 0]
        return 0 * actions, -(x**2) - y**2 - z**2, {"first": x + y, "second": y + z}

    constraints = {"first": (1, None), "second": (1, None)}
    mechanism = Mechanism(outcome, {"x": (0, 2, 3)}, actions=[0, 1], constraints=constraints)
    found, (value, *slacks) = search(mechanism, 0.1)
    assert min(slacks) >= -1e-12
    assert value == pytest.approx(-2 / 3, abs=1e-3)
    assert found.point == pytest.approx([1 / 3, 2 / 3, 1 / 3], abs=0.02)


def test_forty_prices_of_quality_earn_what_mussa_and_rosen_derive():
    """With uniform values and a cost of q²/2, the best profit is 1/12."""

    def outcome(parameters, values, level):
        price, quality = np.append(0, parameters["price"])[level], level / 40
        return values * quality - price, (price - quality**2 / 2).sum(axis=-1)

    values = (np.arange(400) + 0.5) / 400
    mechanism = Mechanism(outcome, {"price": (0, 50, 40)}, values, None, range(41))
    assert search(mechanism, 0.0)[1] == pytest.approx([1 / 12], rel=0.01)


@pytest.mark.parametrize("regret", ["average", "each_type"])
def test_a_cold_smoothed_worst_case_is_the_exact_one(regret):
    utility, value = np.random.default_rng(0).random((2, 6, 50))
    weights, each_type = np.full(50, 0.02), regret == "each_type"
    tables = one_agent.Tables(value.T, (utility.max(axis=0) - utility).T, np.zeros((50, 1)))
    exact = one_agent.solve(tables, weights, 0.1, each_type)[1]
    if each_type:
        smoothed = smoothing.regret_of_each_type(utility, value, weights, 1e-9, 0.1).mean
    else:
        smoothed = max(
            smoothing.average_regret(utility, value, weights, 1e-9, 0.1, multiplier)[0].mean
            for multiplier in np.linspace(0.5, 3, 500)
        )
    assert smoothed == pytest.approx(exact, abs=1e-4)


SMOOTHINGS = {
    "rational": lambda *tables: smoothing.rational(*tables, 0.1),
    "average": lambda *tables: smoothing.average_regret(*tables, 0.1, 0.05, 2.0)[0],
    "each type": lambda *tables: smoothing.regret_of_each_type(*tables, 0.1, 0.2),
}


@pytest.mark.parametrize("kind", SMOOTHINGS)
@pytest.mark.parametrize(("layout", "calls"), [("action", 2), ("type", 2), ("dense", 15)])
def test_gradients_match_differences_of_the_smoothed_value(kind, layout, calls):
    def outcome(parameters, types, actions):
        x = parameters["x"]
        price = {"action": x[actions], "type": x[types], "dense": np.sort(x)[actions]}[layout]
        return np.sin(types * actions) - price * np.cos(actions), (price**2 * actions)[..., 0]

    mechanism = Mechanism(outcome, {"x": (0, 1, 14)}, range(14), None, range(14))
    generator, types = np.random.default_rng(0), np.arange(14)

    def smoothed(point):
        actions, owners = (each.reshape(-1, 1) for each in np.indices((14, 14)))
        tables = (each.reshape(14, 14) for each in outcome({"x": point}, owners, actions))
        return SMOOTHINGS[kind](*tables, mechanism.population.weights)

    point, differences = generator.random(14), Differences(mechanism, generator)
    given = point, np.ones(14), {}, types, [smoothed(point)], [0], generator
    expected = [
        (smoothed(point + h).mean - smoothed(point - h).mean) / 2e-7 for h in 1e-7 * np.eye(14)
    ]
    assert differences.gradients(*given)[0] == pytest.approx(expected, abs=1e-5)
    assert differences.calls == calls


def test_a_constraint_keeps_a_margin_that_holds_on_new_types(monkeypatch):
    """With ε = 0.005, a tenth of the buyers may stay away, so a price of 0.2 sells to 70%."""
    monkeypatch.setattr("ermas.exact.mechanisms.search.searcher.MOST_TYPES", 1000)
    uniform = lambda generator, count: generator.random(count)  # noqa: E731
    mechanism = counted_sales(types=uniform, constraints={"sales": (0.7, None)})
    (price,) = Searcher(mechanism, 0.05, 0).run(0.005).point
    assert 0.194 < price < 0.2
