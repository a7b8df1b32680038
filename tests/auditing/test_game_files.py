import json

import numpy as np
import pytest
from support.brute_force import cheapest_lottery, exactly, gain_rows

import ermas
from ermas.cli import main
from ermas_envs.normal_form.files import write_nfg
from ermas_envs.normal_form.table import NormalForm

CHICKEN = np.array([[[6, 6], [2, 7]], [[7, 2], [0, 0]]], float)


@pytest.fixture
def chicken(tmp_path):
    labels = (("swerve", "dare"), ("$x^$", "$x^$"))
    write_nfg(NormalForm(CHICKEN, ("Row", "$\\bad{$"), labels), tmp_path / "chicken.nfg")
    return tmp_path / "chicken.nfg"


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(["audit", *map(str, arguments)])
    return stop.value.code, *capsys.readouterr()


def test_json_is_all_that_is_printed_and_nothing_is_written(chicken, capsys):
    status, out, err = run(capsys, chicken, "--epsilon", "-1,0,0.5,2", "--json")
    curve = json.loads(out)["curve"]
    assert status == 0 and "proven infeasible" in err
    assert [point["worst_case"] for point in curve] == pytest.approx([None, 7.2, 5.4, 0])
    assert list(curve[1]) == ["epsilon", "worst_case", "lower_bound", "max_regret", "kind"]
    assert list(chicken.parent.iterdir()) == [chicken]


def test_the_table_says_what_is_exact_and_what_is_infeasible(chicken, capsys):
    lines = run(capsys, chicken, "--epsilon", "-1", "--epsilon", "0")[1].splitlines()
    assert lines[2].split() == ["-1", "(-35%)", "infeasible"]
    assert lines[3].split() == ["0", "7.2", "(exact)"]


@pytest.mark.slow
@pytest.mark.usefixtures("plots")
def test_each_action_of_the_planner_gets_a_curve_and_witnesses(chicken, tmp_path):
    result = ermas.audit(chicken, [0, 1], planner=2, out=tmp_path / "out")
    # Against swerving, Row dares unless it may lose 1. Against daring it swerves, or half the time.
    assert [point["worst_case"] for point in result.curve] == pytest.approx([2, 2, 7, 3.5])
    assert len({point["action"] for point in result.curve}) == 2
    assert json.loads((tmp_path / "out/audit.json").read_text())["curve"] == result.curve
    with np.load(tmp_path / "out/witnesses.npz") as witnesses:
        np.testing.assert_allclose(witnesses[result.curve[3]["witness"]], [0.5, 0.5])


def test_a_strategy_fixes_the_planner(tmp_path):
    np.save(tmp_path / "game.npy", CHICKEN)
    (point,) = ermas.audit(
        tmp_path / "game.npy", 0, planner=2, strategy="0.5,0.5", layout="players_last"
    ).curve
    assert point["worst_case"] == pytest.approx(6.5)  # Swerving pays Row 4, and daring 3.5.


def test_fractions_can_leave_an_agent_exactly_indifferent(chicken):
    (point,) = ermas.audit(chicken, "0/1", planner=2, strategy="2/3,1/3").curve
    assert point["worst_case"] == pytest.approx(4 / 3)  # Row earns 14/3 either way, and dares.


def test_names_in_a_game_file_cannot_steer_the_terminal(tmp_path, capsys):
    name = "a\x1b[2J\nb"
    write_nfg(NormalForm(CHICKEN, (name, ""), ((name, ""), ("", ""))), tmp_path / "game.nfg")
    out = run(capsys, tmp_path / "game.nfg", "--planner", "1")[1]
    assert "\x1b" not in out and "payoff of a [2J b (" in out and "0 (a [2J b)" in out


def test_an_extensive_form_game_is_told_how_to_convert_it(tmp_path):
    (tmp_path / "tree.efg").write_text('EFG 2 R "" { "a" }\nt "" 1 "" { 1 }')
    with pytest.raises(ermas.InputError, match=r"extensive-form.*to_nfg"):
        ermas.audit(tmp_path / "tree.efg")


def test_shares_are_of_the_payoffs_deviation_and_are_printed_in_both_forms(chicken, capsys):
    base = round(np.std([6, 2, 7, 0]), 3)
    assert [p["epsilon"] for p in ermas.audit(chicken).curve] == pytest.approx(
        [0, base / 20, base / 5]
    )
    lines = run(capsys, chicken, "--epsilon", "1,10%")[1].splitlines()
    assert lines[1].split()[:3] == ["ε", "per", "round"]
    assert [line.split()[:2] for line in lines[2:4]] == [["0.2861", "(10%)"], ["1", "(35%)"]]
    (point,) = json.loads(run(capsys, chicken, "--epsilon", "10%", "--json")[1])["curve"]
    assert (point["epsilon"], point["share"], point["unit"]) == (0.2861, 0.1, "round")


def test_a_share_of_nothing_is_refused(tmp_path):
    np.save(tmp_path / "flat.npy", np.full((3, 3, 2), 0.1))
    with pytest.raises(ermas.InputError, match="do not vary"):
        ermas.audit(tmp_path / "flat.npy", "5%")
    assert [point["epsilon"] for point in ermas.audit(tmp_path / "flat.npy").curve] == [0]


def test_a_list_that_could_be_one_number_says_how_it_was_read(chicken, caplog):
    assert [point["epsilon"] for point in ermas.audit(chicken, "1,500").curve] == [1, 500]
    assert "For one, write 1500" in caplog.text


def test_the_layout_of_an_array_is_asked_for_where_it_matters(tmp_path, capsys):
    row = np.array([[4, 0], [6, 2]])
    np.save(path := tmp_path / "dilemma.npy", [row, row.T])
    status, out, err = run(capsys, path)
    assert (status, out) == (2, "") and "--layout players_first" in " ".join(err.split())
    _, out, err = run(capsys, path, "--layout", "players_first", "--epsilon", "0", "--json")
    assert json.loads(out)["curve"][0]["worst_case"] == 4 and "layout" not in err


def test_the_correlated_concept_rules_out_a_dominated_action(tmp_path, capsys):
    """Rock, paper, scissors with a worse copy of rock. Coarse play may use the copy, which no
    agent would once it may deviate from that action alone."""
    row = np.array([[0, 0, 3, 0], [3, 0, 0, 3], [0, 3, 0, 0], [-1, -1, 2, -1]])
    uses_copy = np.indices((4, 4)).max(axis=0) == 3
    np.save(path := tmp_path / "game.npy", np.stack([row, row.T, -1 * uses_copy], -1)[:, :, None])
    agents = exactly(np.stack([row, row.T], -1).astype(float))
    coarse = cheapest_lottery(exactly(-1.0 * uses_copy.ravel()), gain_rows(agents), 0)
    options = "--planner", "3", "--strategy", "1", "--epsilon", "0", "--json"
    assert json.loads(run(capsys, path, *options)[1])["curve"][0]["worst_case"] == coarse < 0
    out = tmp_path / "out"
    printed = run(capsys, path, *options, "--concept", "correlated", "--out", out)[1]
    (point,) = json.loads(printed)["curve"]
    assert (point["worst_case"], point["kind"]) == (0, "exact") and "upper_limit" not in point
    assert json.loads((out / "audit.json").read_text())["concept"] == "correlated"


def test_a_forbidden_cell_does_not_hide_the_only_equilibrium(tmp_path):
    """Row's second action is dominant, and Column's best reply to it pays 6 and 5."""
    payoffs = np.array([[[1, 3], [0, 1], [2, 2]], [[4, -1e12], [3, 2], [6, 5]]])
    np.save(tmp_path / "game.npy", payoffs)
    (point,) = ermas.audit(tmp_path / "game.npy", 0, layout="players_last").curve
    assert (point["worst_case"], point["lower_bound"], point["max_regret"]) == (11, 11, 0)


@pytest.mark.slow
@pytest.mark.usefixtures("plots")
def test_the_record_holds_the_witness_with_its_labels(chicken, tmp_path):
    ermas.audit(chicken, 0, out=tmp_path / "out")
    (worst,) = json.loads((tmp_path / "out/audit.json").read_text())["behaviour"]["worst_case"]
    assert worst["support"]["size"] == 3
    assert worst["support"]["profiles"][2] == {
        "probability": 0.2,
        "actions": ["1 (dare)", "1 ($x^$)"],
    }
    swerves = {"player": "Row", "labels": ["0 (swerve)", "1 (dare)"], "frequencies": [0.4, 0.6]}
    assert worst["actions"][0] == swerves
    assert (tmp_path / "out/audit.pdf").read_bytes().startswith(b"%PDF")


def test_the_sampler_agrees_with_the_program_and_is_named_in_the_record(chicken, tmp_path):
    (point,) = ermas.audit(chicken, 0.5, method="sampler", out=tmp_path).curve
    assert json.loads((tmp_path / "audit.json").read_text())["method"] == "per-deviation sampler"
    assert point["worst_case"] == pytest.approx(5.4, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epsilon", "ten"], "write numbers"),
        (["--epsilon", "1,000"], "a thousand as 1000"),
        (["--epsilon", "0,05"], "decimals with a point"),
        (["--planner", "1", "--strategy", "1,000"], "a thousand as 1000"),
        (["--epsilon", "x%"], "like 5%"),
        (["--layout", "players_first"], "has no layout"),
        (["other.nfg"], "one audit holds one game"),
        (["--epsilon", "1/0"], "write numbers"),
        (["--epsilon", "nan"], "finite"),
        (["--epsilon", ""], "one or more"),
        (["--planner", "3"], "Players count from 1"),
        (["--strategy", "1,0"], "with --planner"),
        (["--planner", "1", "--strategy", "1"], "has 2 actions"),
        (["--planner", "1", "--strategy", "1,1"], "summing to 1"),
        (["--set", "env.seed=1"], "is a game file"),
        (["--method", "guess"], "choose from"),
    ],
)
def test_bad_options_get_one_line_and_write_nothing(chicken, capsys, arguments, message):
    status, out, err = run(capsys, chicken, "--out", chicken.parent / "out", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert not (chicken.parent / "out").exists()
