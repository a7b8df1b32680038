"""Textbook designs, within the error of each one's grid."""

import numpy as np
import pytest
from support.mechanisms import auction, posted_price, roads

import ermas
from ermas.exact.mechanisms.search.representatives import representatives
from ermas.exact.mechanisms.solvers import solver_for

pytestmark = pytest.mark.usefixtures("no_plots")


def design(tmp_path, mechanism, epsilons):
    return ermas.design(tmp_path, mechanism, epsilons, effort="quick", progress=False)


@pytest.mark.parametrize(
    ("regret", "discount"), [("average", lambda e: (2 * e) ** 0.5), ("each_type", lambda e: e)]
)
def test_posted_price(tmp_path, regret, discount):
    result = design(tmp_path, posted_price(1001, regret=regret), [0, 0.005, 0.02])
    assert result.nominal_design == pytest.approx({"price": 0.5, "nominal": 0.25}, abs=2e-3)
    for row in result.rows:
        price = (1 - discount(row["epsilon"])) / 2
        assert row["price"] == pytest.approx(price, abs=3e-3)
        assert row["worst_case"] == pytest.approx(price**2, abs=1e-3)
        assert row["lower_bound"] == pytest.approx(row["worst_case"])
        assert row["nominal"] == pytest.approx(price * (1 - price), abs=2e-3)


def test_myersons_reserve(tmp_path):
    values = (np.arange(40) + 0.5) / 40
    truthful = auction("second", types=values, actions=[0], intended=lambda _, types: types)
    found = design(tmp_path, truthful, [0]).nominal_design
    assert found["reserve"] == pytest.approx(1 / 2, abs=1 / 40)
    assert found["nominal"] == pytest.approx(5 / 12, abs=0.5 / 40)


def test_flat_tax(tmp_path):
    def outcome(parameters, wage, hours):
        revenue = parameters["rate"] * wage * hours
        return wage * hours - revenue - hours**2 / 2, revenue.sum(axis=-1)

    wages, hours = np.linspace(1, 2, 25), np.linspace(0, 2, 801)
    tax = ermas.Mechanism(outcome, {"rate": (0, 1)}, wages, actions=hours, regret="each_type")
    for row in design(tmp_path, tax, [0, 0.02]).rows:
        loss = (2 * row["epsilon"]) ** 0.5 * wages.mean() / (2 * (wages**2).mean())
        assert row["rate"] == pytest.approx(1 / 2 - loss, abs=0.01)


def test_saezs_top_rate(tmp_path):
    """Earnings fall to (1 − rate)^e times their potential, whose tail is Pareto."""
    tail, elasticity, threshold = 2.5, 0.5, 2.0

    def outcome(parameters, potential, effort):
        tax = parameters["rate"] * np.maximum(potential * effort - threshold, 0)
        cost = potential * effort ** (1 + 1 / elasticity) / (1 + 1 / elasticity)
        return potential * effort - tax - cost, tax.sum(axis=-1)

    potentials, efforts = np.geomspace(2, 2000, 150), np.linspace(0.55, 1, 301)
    tax = ermas.Mechanism(outcome, {"rate": (0.1, 0.68)}, potentials, potentials**-tail, efforts)
    (row,) = design(tmp_path, tax, [0]).rows
    assert row["rate"] == pytest.approx(1 / (1 + tail * elasticity), abs=0.02)


def test_the_toll_of_four_drivers(tmp_path):
    result = design(tmp_path, roads(), [0])
    assert result.nominal_design["nominal"] == pytest.approx(-3)
    assert 1 / 4 < result.nominal_design["toll"] < 1 / 2
    assert 1 / 4 < result.rows[0]["toll"] < 1 / 2
    solver = solver_for(roads())
    best_cases = [solver.nominal({"toll": toll}) for toll in (0.24, 0.26, 0.49, 0.51)]
    assert [value > -3 - 1e-9 for value in best_cases] == [False, True, True, False]


def test_three_prices_for_three_markets_of_many_households(tmp_path, monkeypatch):
    """Values are uniform up to 1, 2 and 3, so each price is half of that."""

    def outcome(parameters, types, buys):
        price = np.select([types["market"] == name for name in parameters], [*parameters.values()])
        return buys * (types["value"] - price), (buys * price).sum(axis=-1)

    monkeypatch.setattr("ermas.exact.mechanisms.search.searcher.MOST_TYPES", 1000)
    values = np.outer([1, 2, 3], np.linspace(0, 1, 2000)).ravel()
    table = {"market": np.repeat([*"abc"], 2000), "value": values}
    mechanism = ermas.Mechanism(outcome, dict.fromkeys("abc", (0, 3)), table, actions=[0, 1])
    result = design(tmp_path, mechanism, [0])
    assert [result.rows[0][name] for name in "abc"] == pytest.approx([0.5, 1, 1.5], abs=0.05)
    assert result.rows[0]["worst_case"] == pytest.approx(0.5, abs=1e-3)
    assert "representative types" in result.notes[-1]


def test_representatives_keep_the_mean_of_a_long_tail():
    values = np.random.default_rng(0).pareto(1.5, 20_000)
    sample = representatives(posted_price(types=values).population, 200)
    assert len(sample) == 200
    assert sample.weights @ sample.columns["type"] == pytest.approx(values.mean(), rel=2e-3)
