"""Figures, constraints, scenarios, samples, distributions and baselines, through the commands."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.mechanisms import auction, brute_force, counted_sales, random_mechanism, sale
from support.runs_wandb import wandb_rows

import ermas
from ermas import InputError, Mechanism
from ermas.auditing.mechanisms import find_mechanism
from ermas.cli import main
from ermas.designing.holdout import _held_out
from ermas.exact.mechanisms.assessment import Assessor
from ermas.exact.mechanisms.search.climbing import Climber
from ermas.exact.mechanisms.search.searcher import best_parameters
from ermas.reporting.command import write_report

EXAMPLES = Path(__file__).parents[2] / "examples"


def design(folder, mechanism, epsilons=(0.005,), **options):
    return ermas.design(folder, mechanism, epsilons, effort="quick", progress=False, **options)


def uniform(generator, count):
    return generator.random(count)


@pytest.mark.parametrize("agents", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_scenarios_and_both_ends_of_a_constraint_meet_brute_force(agents, seed):
    games = [random_mechanism(10 * seed + k, agents, 2, 3, "average") for k in range(4)]
    weights = games[0].population.weights

    def outcome(parameters, types, actions):
        utilities, objective = games[parameters["world"]].outcome({}, types, actions)
        return utilities, objective, {"cost": games[3].outcome({}, types, actions)[1]}

    def lowest(world, pick):
        def picked(_, *play):
            utilities, objective, figures = outcome({"world": world}, *play)
            return utilities, pick(objective, figures["cost"])

        plain = Mechanism(picked, {"x": (0, 1)}, range(2), weights, range(3), agents)
        return brute_force(plain, {}, 0.05)

    def audited(ends):
        options = {"constraints": {"cost": ends}, "scenarios": {"world": [0, 1, 2]}}
        given = Mechanism(outcome, {"x": (0, 1)}, range(2), weights, range(3), agents, **options)
        return ermas.audit(given, [0.05], parameters={"x": 0}).curve[0]

    picks = [lambda value, _: value, lambda _, cost: cost, lambda _, cost: -cost]
    values, lows, highs = (np.array([lowest(k, pick) for k in range(3)]) for pick in picks)
    low, high = lows.min(), -highs.min()
    held, broken = audited((low - 1e-4, high + 1)), audited((low - 1, high - 1e-4))
    assert held["worst_case"] == pytest.approx(values.min(), abs=1e-6)
    assert held["scenario"] == {"world": values.argmin()}
    assert (held["cost_worst"], held["cost_bound"]) == pytest.approx((low, low), abs=1e-6)
    assert (broken["cost_worst"], broken["cost_bound"]) == pytest.approx((high, high), abs=1e-6)
    assert (held["feasible"], broken["feasible"]) == (True, False)


@pytest.mark.slow
def test_a_quota_holds_in_its_worst_case_and_an_epsilon_too_large_for_it_says_so(tmp_path):
    """A share √(2ε) of the buyers may stay away. At ε = 0.08 that alone breaks the quota."""
    options = {"constraints": {"sales": (0.7, None)}, "scenarios": {"cost": [0, 0.1]}}
    baselines = {"<today>": {"price": 0.5}}
    mechanism = counted_sales(1001, **options)
    result = design(tmp_path, mechanism, [0.005, 0.08], baselines=baselines, use_wandb=True)
    row, impossible = result.rows
    assert row["price"] == pytest.approx(0.2, abs=2e-3)
    assert row["sales_worst"] == row["sales_bound"] == pytest.approx(0.7, abs=1e-4)
    assert row["sales_worst"] >= 0.7
    assert row["worst_case"] == pytest.approx(0.07, abs=2e-3)
    assert row["scenario"] == {"cost": 0.1}
    assert row["sales_nominal"] == pytest.approx(0.8, abs=2e-3)
    assert row["surplus_worst"] == pytest.approx(0.32 - 0.005, abs=2e-3)
    assert result.nominal_design["price"] == pytest.approx(0.3, abs=2e-3)
    assert (impossible["kind"], impossible["worst_case"]) == ("infeasible", None)
    assert "no design that meets the constraints at ε = 0.08" in result.notes[0]
    today = next(each for each in result.comparison if each["design"] == "<today>")
    assert (today["sales_worst"], today["feasible"]) == (pytest.approx(0.4, abs=2e-3), False)

    (point,) = ermas.audit(mechanism, [0.005], parameters=row).curve
    assert all(point[key] == row[key] for key in ("worst_case", "sales_worst", "scenario"))
    page = write_report(tmp_path).read_text()
    assert all(part in page for part in ("gain over &lt;today&gt;", "sales ≥ 0.7", "cost=0.1"))
    assert json.loads(pd.read_csv(tmp_path / "designs.csv")["scenario"][0]) == {"cost": 0.1}
    logged = next(each for each in wandb_rows(tmp_path) if "sales_worst" in each)
    assert logged["sales_worst"] == row["sales_worst"]
    assert logged["<today>/worst_case"] == today["worst_case"]


@pytest.mark.usefixtures("no_plots")
def test_a_baseline_starts_the_search(tmp_path):
    def outcome(parameters, _, actions):
        return 0 * actions, 1.0 * (abs(parameters["x"] - 0.123456) < 1e-7) + 0 * actions[..., 0]

    needle = Mechanism(outcome, {"x": (0, 1)}, actions=[0, 1])
    assert design(tmp_path, needle).rows[0]["worst_case"] == 0
    assert design(tmp_path, needle, baselines={"hint": {"x": 0.123456}}).rows[0]["worst_case"] == 1
    assert (
        json.loads((tmp_path / "earlier/1/design.json").read_text())["rows"][0]["worst_case"] == 0
    )


@pytest.mark.parametrize(
    ("options", "baseline", "message"),
    [
        ({"constraints": {"tax": (0, None)}}, None, "no figure 'tax', .* only sales, surplus"),
        ({"constraints": {"sales": (1, 0)}}, None, r"\(1, 0\) for sales. Give the lower end"),
        ({"constraints": {"sales": 0}}, None, r"0 for sales. Give the lower end"),
        ({"constraints": {"sales": (2, None)}}, None, "no design .* sales may be 0.65.*sales ≥ 2"),
        ({"scenarios": {"price": [1]}}, None, "'price' is also a parameter's name"),
        ({"scenarios": {"cost": 1}}, None, "give cost a list"),
        ({"scenarios": dict.fromkeys("abcd", range(10))}, None, "10,000 combinations"),
        ({"weights": np.ones((3, 2)), "agents": 2}, None, r"shape \(3, 2\).*shape \(3, 3\)"),
        ({"weights": np.ones((3, 3))}, None, r"shape \(3, 3\). Give one for each of the 3 types"),
        ({"weights": -np.eye(3), "agents": 2}, None, "none negative"),
        ({"concept": "nash"}, None, "choose 'coarse' or 'correlated'"),
        ({"sample": True}, None, "have 3 rows, and at least 6"),
        ({"types": uniform, "agents": 2}, None, "serves one agent"),
        ({"types": lambda generator, _: generator.random(5)}, None, "returns 5 types"),
        ({}, {"price": 2}, r"baselines\['old'\] price=2: must be a number from 0 to 1"),
        ({}, {"price": [0, 1]}, "must be a number"),
        ({}, {"cost": 0}, "there is no parameter cost"),
    ],
)
def test_bad_input_gets_its_cause(tmp_path, options, baseline, message):
    with pytest.raises(InputError, match=message):
        design(tmp_path, counted_sales(3, **options), baselines=baseline and {"old": baseline})
    assert not (tmp_path / "design.json").exists()


@pytest.mark.usefixtures("no_plots")
@pytest.mark.slow
def test_a_distribution_gives_estimates_with_their_true_standard_error(tmp_path, monkeypatch):
    mechanism, generator = counted_sales(types=uniform), np.random.default_rng(1)
    draws = [Assessor(mechanism.drawn(generator, 1000)) for _ in range(150)]
    spread = np.std([each.estimate(np.array([0.4]), 0.02)[0] for each in draws])
    stated = draws[0].prove(np.array([0.4]), [0.02]).details[0]["worst_case_se"]
    assert stated == pytest.approx(spread, rel=0.15)

    for module in ("assessment", "search.searcher"):
        monkeypatch.setattr(f"ermas.exact.mechanisms.{module}.MOST_DRAWS", 20_000)
    monkeypatch.setattr("ermas.exact.mechanisms.search.searcher.MOST_TYPES", 1000)
    result = design(tmp_path, mechanism, [0.02])
    (row,) = result.rows
    assert (row["kind"], row["price"]) == ("estimate", pytest.approx(0.4, abs=0.03))
    assert row["worst_case"] == pytest.approx(0.16, abs=3 * row["worst_case_se"])
    assert any("20,000 newly drawn types" in note for note in result.notes)


@pytest.mark.usefixtures("no_plots")
def test_held_out_types_show_that_a_design_only_fits_its_sample(tmp_path):
    """The planner is paid for guessing a value. A good guess for the sample fits nobody else."""

    def outcome(parameters, values, actions):
        return 0 * actions, 1.0 * (abs(values - parameters["guess"]) < 0.03)[..., 0]

    values = np.linspace(0.05, 0.95, 10)
    result = design(tmp_path, Mechanism(outcome, {"guess": (0, 1)}, values, None, [0], sample=True))
    assert result.rows[0]["worst_case"] == pytest.approx(0.1)
    assert result.rows[0]["out_of_sample"] == 0
    assert any("cover only the sample's 10 types" in note for note in result.notes)


def test_a_small_fold_does_not_flatter_an_auction():
    """Within a fold a bidder meets its own value, which raises the second price from 1/4 to 3/8.

    The two different values of a fold are a fair draw from the population.
    """

    def outcome(_, values, actions):
        return 0.0 * actions, values.min(axis=-1)

    mechanism = Mechanism(outcome, {"x": (0, 1)}, [0.25, 0.75], None, [0], agents=2)
    assert Assessor(mechanism).estimate(np.zeros(1), 0.0) == pytest.approx([3 / 8])
    assert _held_out(mechanism, np.arange(2), [np.zeros(1)], [0.0]) == pytest.approx([1 / 4])


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_with_several_agents_a_constraint_is_proven(tmp_path):
    second_price = auction("second").outcome

    def outcome(parameters, values, bids):
        sold = bids.max(axis=-1) >= parameters["reserve"]
        return *second_price(parameters, values, bids), {"sold": sold}

    grid, quota = [0.25, 0.5, 0.75, 1], {"sold": (0.9, None)}
    mechanism = Mechanism(
        outcome, {"reserve": (0, 1)}, grid, None, [0, *grid], 2, constraints=quota
    )
    (row,) = design(tmp_path, mechanism, [0]).rows
    assert row["reserve"] == pytest.approx(0.5, abs=1e-3)
    assert row["sold_bound"] == pytest.approx(15 / 16)


def test_a_row_of_a_matrix_is_a_type_with_several_values():
    def outcome(parameters, values, buys):
        return sale(parameters, values.sum(axis=-1), buys)

    bundle = Mechanism(outcome, {"price": (0, 2)}, lambda g, n: g.random((n, 2)), actions=[0, 1])
    (point,) = ermas.audit(bundle, [0], parameters={"price": 0.8}).curve
    assert point["worst_case"] == pytest.approx(0.8 * (1 - 0.8**2 / 2), abs=0.003)
    assert point["kind"] == "estimate"


@pytest.mark.parametrize(("concept", "revenue"), [("coarse", 1 - 2 / np.e), ("correlated", 0.9)])
def test_the_concept_decides_a_first_price_auction_of_known_values(concept, revenue):
    known = auction("first", types=[1.0], actions=np.linspace(0, 1, 21), concept=concept)
    (point,) = ermas.audit(known, [0], parameters={"reserve": 0}).curve
    assert point["worst_case"] == pytest.approx(revenue, abs=0.03)


def example(name, **kwargs):
    changes = {f"env.kwargs.{key}": value for key, value in kwargs.items()}
    return find_mechanism(EXAMPLES / name / "config.yaml", changes)[0]


@pytest.mark.slow
def test_the_menu_for_two_goods_earns_the_known_optimum_and_resumes(tmp_path, monkeypatch, capsys):
    menu = example("menu")
    (row,) = design(tmp_path, menu, [0]).rows
    values = np.indices((500, 500)).reshape(2, -1).T / 500 + 0.001
    prices = np.append(0, row["price"])
    utilities = values @ np.vstack([[0, 0], row["chance"]]).T - prices
    assert prices[utilities.argmax(axis=1)].mean() == pytest.approx(0.5492, rel=0.003)

    given = ",".join(f"{name}={row[name]}" for name in ("chance", "price"))
    config = str(EXAMPLES / "menu/config.yaml")
    with pytest.raises(SystemExit):
        main(["audit", config, "--parameters", given, "--epsilon", "0", "--json"])
    (point,) = json.loads(capsys.readouterr().out)["curve"]
    assert all(
        point[key] == row[key] for key in ("worst_case", "worst_case_se", "goods sold_worst")
    )

    monkeypatch.setattr(Climber, "climb", lambda *_: pytest.fail("The climbs were stored."))
    assert design(tmp_path, menu, [0]).rows == [row]


def test_current_law_raises_its_own_revenue_if_everyone_is_rational():
    tax = example("income_tax", count=300)
    (point,) = ermas.audit(tax, [0], parameters="current law").curve
    assert point["revenue_worst"] == pytest.approx(tax.constraints[0].limit, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("elasticity", [0.25, 0.5])
def test_the_tax_examples_top_rate_is_saezs(elasticity):
    """With rational people, a known elasticity and a Pareto tail with a = 2."""
    rates = best_parameters(example("income_tax", elasticities=[elasticity]), 0.0, "quick")["rate"]
    assert rates[-1] == pytest.approx(1 / (1 + 2 * elasticity), abs=0.03)
