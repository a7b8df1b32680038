import json

import numpy as np
import pytest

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
    assert lines[2].split() == ["-1", "infeasible", "-", "-", "exact"]
    assert lines[3].split() == ["0", "7.2", "7.2", "0", "exact"]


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
    (point,) = ermas.audit(tmp_path / "game.npy", 0, planner=2, strategy="0.5,0.5").curve
    assert point["worst_case"] == pytest.approx(6.5)  # Swerving pays Row 4, and daring 3.5.


def test_fractions_can_leave_an_agent_exactly_indifferent(chicken):
    (point,) = ermas.audit(chicken, "0/1", planner=2, strategy="2/3,1/3").curve
    assert point["worst_case"] == pytest.approx(4 / 3)  # Row earns 14/3 either way, and dares.


def test_names_in_a_game_file_cannot_steer_the_terminal(tmp_path, capsys):
    name = "a\x1b[2J\nb"
    write_nfg(NormalForm(CHICKEN, (name, ""), ((name, ""), ("", ""))), tmp_path / "game.nfg")
    out = run(capsys, tmp_path / "game.nfg", "--planner", "1")[1]
    assert "\x1b" not in out and "payoff of a [2J b\n" in out and "1 (a [2J b)" in out


def test_a_file_of_another_kind_is_told_what_can_be_audited(chicken):
    with pytest.raises(ermas.InputError, match=r"neither a planner nor a \.nfg"):
        ermas.audit(chicken.rename(chicken.with_suffix(".efg")))


def test_the_default_epsilons_are_shares_of_the_range(chicken):
    assert [point["epsilon"] for point in ermas.audit(chicken).curve] == [0, 0.35, 1.4]


def test_the_sampler_agrees_with_the_program(chicken):
    (point,) = ermas.audit(chicken, 0.5, method="sampler").curve
    assert point["worst_case"] == pytest.approx(5.4, abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epsilon", "ten"], "write numbers"),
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
