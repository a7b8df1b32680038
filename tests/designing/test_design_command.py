"""What `design` and `audit` write and print, resuming, and bad input."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.mechanisms import posted_price, sale
from support.runs_wandb import wandb_rows

import ermas
from ermas import InputError, Mechanism
from ermas.cli import main
from ermas.exact.mechanisms.assessment import Assessor
from ermas.exact.mechanisms.solvers import solver_for
from ermas.reporting.command import write_report

EXAMPLES = Path(__file__).parents[2] / "examples"
MODULE = """
import ermas

def outcome(parameters, types, buys):
    price = parameters["price"]
    return buys * (types["value"] - price), (buys * (price - 0.0)).sum(axis=-1)

def shop():
    return ermas.Mechanism(outcome, {"price": (0, 10)}, "values.csv", "count", [0, 1])
"""


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as end:
        main([str(each) for each in arguments])
    return end.value.code, *capsys.readouterr()


def design(folder, mechanism, epsilons=(0.01,), **options):
    return ermas.design(folder, mechanism, epsilons, effort="quick", progress=False, **options)


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.py").write_text(MODULE)
    (tmp_path / "values.csv").write_text("Survey\n\nName;VALUE;Count\nAnn;2;1\nBo;5,5;2\nCy;9;0\n")
    (tmp_path / "config.yaml").write_text("env: {factory: 'shop:shop'}\n")
    return tmp_path


@pytest.mark.slow
def test_one_command_leads_from_a_csv_file_to_the_tables_the_plot_and_the_page(shop, capsys):
    arguments = ["--run-dir", shop, "--epsilon", "0,5%", "--effort", "quick"]
    status, out, _ = run(capsys, "design", *arguments)
    assert status == 0
    assert "5.4999" in out
    rows = json.loads((shop / "design.json").read_text())["rows"]
    assert (rows[0]["price"], rows[0]["worst_case"]) == pytest.approx((5.4999, 5.4999 * 2 / 3))
    assert rows[1]["share"] == pytest.approx(0.05)
    comparison = pd.read_csv(shop / "comparison.csv")
    assert list(comparison.groupby("epsilon")["worst_case"].max()) == pytest.approx(
        [row["worst_case"] for row in rows]
    )
    assert comparison.loc[0, ["design", "price", "worst_case"]].tolist() == ["nominal", 5.5, 0]
    by_type = pd.read_csv(shop / "deviations.csv").query("epsilon > 0")
    assert by_type["weight"] @ by_type["regret"] == pytest.approx(rows[1]["epsilon"])
    assert (shop / "design.png").stat().st_size > 10_000
    page = write_report(shop).read_text()
    assert all(part in page for part in ("5.4999", "data:image/png", "Each type at ε = 0"))

    given = ["--parameters", f"price={rows[1]['price']}", "--epsilon", "5%", "--json"]
    status, out, _ = run(capsys, "audit", shop / "config.yaml", *given)
    assert json.loads(out)["curve"][0]["worst_case"] == pytest.approx(rows[1]["worst_case"])


@pytest.mark.usefixtures("no_plots")
@pytest.mark.slow
def test_a_changed_file_or_function_is_never_answered_from_an_old_result(shop):
    def best():
        (row,) = design(shop / "out", shop / "config.yaml", [0]).rows
        return row["price"], round(row["worst_case"], 2)

    assert best() == (5.4999, 3.67)
    (shop / "values.csv").write_text("value,count\n2,1\n7,2\n")
    assert best() == (6.9999, 4.67)
    (shop / "shop.py").write_text(MODULE.replace("0.0", "-9.0"))
    assert best() == (1.9999, 11.0)


@pytest.mark.usefixtures("no_plots")
@pytest.mark.slow
def test_an_interrupted_search_continues_and_ends_like_an_unbroken_one(tmp_path, monkeypatch):
    estimate, calls, stop = Assessor.estimate, [], [None]

    def counted(*arguments, **options):
        if len(calls) == stop[0]:
            raise KeyboardInterrupt
        calls.append(1)
        return estimate(*arguments, **options)

    monkeypatch.setattr(Assessor, "estimate", counted)
    whole, total = design(tmp_path / "whole", posted_price()), len(calls)
    stop[0] = total + total // 2
    with pytest.raises(KeyboardInterrupt):
        design(tmp_path / "broken", posted_price())
    stop[0] = None
    assert design(tmp_path / "broken", posted_price()).comparison == whole.comparison
    assert len(calls) == 2 * total
    for file in (tmp_path / "broken").glob("searches/*/*/*.json"):
        file.write_text('{"values": [[')
    assert design(tmp_path / "broken", posted_price()).comparison == whole.comparison


@pytest.mark.usefixtures("no_plots")
def test_the_saved_witness_has_the_reported_value_and_regret(tmp_path):
    (row,) = design(tmp_path, posted_price()).rows
    saved = np.load(tmp_path / "witnesses.npz")
    buys = saved["epsilon=0.01/probabilities"] @ saved["epsilon=0.01/policies"][:, 0]
    surplus = saved["types/type"] - row["price"]
    assert row["price"] * buys.mean() == pytest.approx(row["worst_case"])
    assert (np.maximum(surplus, 0) - buys * surplus).mean() == pytest.approx(0.01)
    with pytest.raises(InputError, match="holds a design and its witnesses"):
        ermas.audit(posted_price(), [0], parameters=row, out=tmp_path)


@pytest.mark.slow
def test_wandb_gets_a_row_for_each_epsilon(tmp_path):
    rows = design(tmp_path, posted_price(), [0, 0.01], use_wandb=True).rows
    logged = [row for row in wandb_rows(tmp_path) if "worst_case" in row]
    assert [row["worst_case"] for row in logged] == [row["worst_case"] for row in rows]


@pytest.mark.parametrize(
    ("example", "parameters", "worst"),
    [
        ("auctions", {"reserve": 0.5}, 0.375),
        ("toll", {"toll": 0.375}, -3.25),
    ],
)
def test_the_examples_have_their_known_worst_cases(tmp_path, example, parameters, worst):
    shutil.copytree(EXAMPLES / example, tmp_path / example)
    result = ermas.audit(tmp_path / example / "config.yaml", [0], parameters=parameters)
    assert result.curve[0]["worst_case"] == pytest.approx(worst)


def nan_above_half(parameters, types, actions):
    return np.sqrt(0.5 - parameters["price"] + 0 * types), actions.sum(axis=-1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"price": (1, 0)}}, r"the range of price, \(1, 0\), is empty"),
        ({"parameters": {"price": (0, np.inf)}}, "give price two finite ends"),
        ({"parameters": {"epsilon": (0, 1)}}, "'epsilon' cannot be a parameter's name"),
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"weights": [1]}, "one number for each of the 2 types"),
        ({"types": [1, "n/a"]}, r"types\[1\] is 'n/a'"),
        ({"types": [1, np.nan]}, r"types\[1\] is nan"),
        ({"types": "absent.csv"}, "absent.csv: cannot read"),
        ({"types": {"v": [1]}, "weights": "w"}, "there is no column 'w'. They have v"),
        ({"actions": []}, "actions: give a list of one or more"),
        ({"agents": 0}, "agents=0"),
        ({"regret": "max"}, "choose 'average' or 'each_type'"),
        ({"outcome": lambda *_: 1 / 0}, r"price=0.5, outcome raised ZeroDivisionError at .*py:\d+"),
        ({"outcome": lambda p, t, a: (t, a)}, r"\(2048, 1\) and \(2048, 1\) instead of.*price=0.5"),
        ({"outcome": lambda p, t, a: t}, "does not return two arrays"),
        ({"outcome": nan_above_half}, r"py:\d+: nan_above_half: .* of NaN for type .*price=1\."),
        ({"outcome": lambda p, t, a: (t - t.mean(), a[:, 0])}, "different results for the same"),
        ({"intended": lambda p, t: t[:, 0]}, "Return an action for each type"),
        ({"schedule": lambda p: [1, 2]}, "returns no curve"),
    ],
)
def test_a_faulty_mechanism_is_refused_before_anything_is_written(tmp_path, changes, message):
    arguments = {"outcome": sale, "parameters": {"price": (0, 1)}, "types": [0.2, 0.8]}
    with pytest.raises(InputError, match=message):
        design(tmp_path / "out", Mechanism(**arguments | {"actions": [0, 1]} | changes))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("worth,count\n1,1\n", "values.csv:1: there is no column 'value'"),
        ("value,count\n1,1\n\nabc,1\n", "values.csv:4: the column value holds 'abc'"),
        ("value,count\n1,1\n2,-1\n", "values.csv:3: the column count holds -1"),
    ],
)
def test_a_fault_in_the_types_is_named_with_its_line(shop, capsys, text, message):
    (shop / "values.csv").write_text(text)
    status, _, errors = run(capsys, "design", "--run-dir", shop)
    assert status == 2
    assert message in errors


@pytest.mark.parametrize(
    ("parameters", "message"),
    [("cost=1", "no parameter cost"), ("price=2", "from 0 to 1"), (None, "price is missing")],
)
def test_an_audit_names_the_parameter_at_fault(parameters, message):
    with pytest.raises(InputError, match=message):
        ermas.audit(posted_price(), [0], parameters=parameters)


def test_another_commands_folder_and_a_negative_epsilon_are_refused(tmp_path):
    with pytest.raises(InputError, match="must be 0 or more"):
        design(tmp_path, posted_price(), [-1])
    with pytest.raises(InputError, match=r"--set ermas\.epsilon: has no effect"):
        design(tmp_path, EXAMPLES / "toll/config.yaml", overrides=["ermas.epsilon=1"])
    (tmp_path / "resolved.yaml").touch()
    with pytest.raises(InputError, match="of another command"):
        design(tmp_path, posted_price())


def test_equal_rows_count_as_one_type_whatever_the_unused_columns_hold():
    def outcome(parameters, types, actions):
        return sale(parameters, types["value"], actions)

    table = pd.DataFrame({"id": range(9000), "value": [0.2, 0.8, 0.8] * 3000, "note": None})
    mechanism = Mechanism(outcome, {"price": (0, 1)}, table, actions=[0, 1], agents=3)
    assert solver_for(mechanism).nominal({"price": 0.5}) == pytest.approx(3 * 0.5 * 2 / 3)
