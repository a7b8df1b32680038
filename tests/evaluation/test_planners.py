"""Every kind of planner source, through the commands that take one."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.runs import ECONOMY, PLAIN_PPO, configure, values

import ermas
from ermas.export.command import export_planner
from ermas.planners import find_planner
from ermas.regret.exact import Strategies
from ermas_envs import parallel_env

EXAMPLE = Path(__file__).parents[2] / "examples/planner.py"
GRID = values(PLAIN_PPO | {"env.n_agents": 1, "general.episodes": 12})
TAXES = values(PLAIN_PPO, ECONOMY)
CELLS = [(agent, planner) for agent in range(3) for planner in range(3)]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table_of(source):
    config, weights = find_planner(source).place_in(configure({"env.n_agents": 1}))
    return Strategies(config.env).planner(weights)


def evaluate(planners, config=GRID):
    return ermas.evaluate("out", planners, config=config, device="cpu", progress=False)


@pytest.mark.slow
def test_the_example_function_and_its_table_are_one_planner_in_every_command():
    follow = runpy.run_path(str(EXAMPLE))["follow"]
    table = np.array([follow({"oa": np.array(cell)}) for cell in CELLS])
    np.save("table.npy", table)
    np.savetxt("table.csv", table, delimiter=",", header="stay,up,down")
    sources = [f"{EXAMPLE}:follow", "table.npy", "table.csv"]
    for source in sources:
        np.testing.assert_allclose(table_of(source), table, atol=1e-6)
        planner = ermas.load_planner(source, config=GRID)
        np.testing.assert_allclose(planner.probabilities(CELLS), table, atol=1e-6)
    first, *others, uniform = evaluate([*sources, "uniform"]).rows
    assert [row["planner_return"] for row in others] == [first["planner_return"]] * 2
    assert first["planner_return"] != uniform["planner_return"]
    options = {"config": GRID, "effort": "quick", "progress": False}
    audits = [
        ermas.audit(source, [0], out=f"audit{k}", **options)
        for k, source in enumerate(sources[::2])
    ]
    bounds = [audit.curve[0]["lower_bound"] for audit in audits]
    assert bounds[0] == pytest.approx(bounds[1], abs=1e-3)


def test_the_example_planner_does_follow_the_agents():
    planner = ermas.load_planner(f"{EXAMPLE}:follow", config=GRID)
    env = parallel_env(GRID["env"])
    for seed in range(5):
        observations, _ = env.reset(seed=seed)
        for _ in range(2):
            observations, *_ = env.step({"0": 0, "p": planner.act(observations["p"], greedy=True)})
        assert len(set(observations["p"]["oa"])) == 1


@pytest.mark.slow
def test_rates_a_constant_and_a_function_set_the_same_tax_schedule():
    rising = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    planners = {
        "rates": "rates:" + ",".join(map(str, rising)),
        "constant": "constant:1,3,5,7,9,11,13",
        "function": f"{EXAMPLE}:rising_rates",
        "flat": "rates:0.25",
    }
    rows = evaluate(planners, TAXES).rows
    rates = [[value for key, value in row.items() if "/avg_bracket_rate/" in key] for row in rows]
    np.testing.assert_allclose(rates, [rising] * 3 + [[0.25] * 7], atol=1e-6)


def test_a_function_beside_the_config_is_tested_again_once_it_is_edited():
    Path("study").mkdir()
    Path("study/config.yaml").write_text(json.dumps(GRID))
    rows = []
    for action in (0, 0, 2):
        source = f"def act(observation):\n    return [move == {action} for move in range(3)]\n"
        Path("study/edited_rule.py").write_text(source + "#" * action)
        planners = {"rule": "edited_rule:act", "constant": f"constant:{action}"}
        rule, constant = evaluate(planners, "study/config.yaml").rows
        assert rule["planner_return"] == constant["planner_return"]
        rows.append(rule)
    assert rows[0] == rows[1] and rows[0]["planner"] != rows[2]["planner"]
    assert len(list(Path("out/trials/method-rule").iterdir())) == 2


def test_a_run_against_a_function_gives_that_function_after_the_project_has_moved():
    Path("old").mkdir()
    Path("old/moving_rule.py").write_text("def act(observation):\n    return [0.2, 0.8, 0]\n")
    model = {"custom_model": "function", "custom_model_config": {"function": "moving_rule:act"}}
    Path("old/config.yaml").write_text(json.dumps(GRID | {"planner_policy": {"model": model}}))
    ermas.train("old/run", "old/config.yaml", device="cpu", progress=False)
    Path("old").rename("new")
    np.testing.assert_allclose(table_of("new/run"), [[0.2, 0.8, 0]] * 9)
    np.testing.assert_allclose(ermas.load_planner("new/run").probabilities([0, 0]), [0.2, 0.8, 0])


def test_a_function_may_be_given_itself_and_cannot_be_exported():
    np.testing.assert_allclose(table_of(lambda observation: (0.2, 0.8, 0)), [[0.2, 0.8, 0]] * 9)
    with pytest.raises(ermas.InputError, match="is Python code"):
        export_planner(f"{EXAMPLE}:follow", config=GRID)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return [0.5, 0.5]", r"bad.py:2: .* must be 3 probabilities, not 2 numbers"),
        ("return 1", r"bad.py:2: .* must be 3 probabilities, not 1 number"),
        ("return [0.5, 0.5, float('nan')]", r"bad.py:2: .*\[0.5, 0.5, nan\] .* not finite"),
        ("return [0.5, 0.5, 0.5]", r"bad.py:2: in what act returns for \{'oa': .* sum to 1"),
        ("return [1.5, -0.5, 0]", r"bad.py:2: .* negative"),
        ("pass", r"bad.py:2: .*None is not a number"),
        ("return {0: 1}", r"bad.py:2: .*is not a number"),
        ("return seen['cell']", r"raised KeyError at .*bad.py:3: 'cell'. It was given \{'oa'"),
        ("return (", r"SyntaxError at .*bad.py:3"),
    ],
)
def test_a_bad_function_gets_one_line_with_its_place_before_anything_is_written(body, cause):
    Path("bad.py").write_text(f"\ndef act(seen):\n    {body}\n")
    with pytest.raises(ermas.InputError, match=cause) as refused:
        evaluate(["bad:act"])
    assert "\n" not in str(refused.value) and not Path("out").exists()


def test_a_function_that_fails_only_later_gets_the_same_message():
    Path("late.py").write_text(
        "def act(seen):\n    return [1, 0] + [0] * int(sum(seen['oa']) < 4)\n"
    )
    with pytest.raises(ermas.InputError, match=r"late.py:1: .*\[2(.0)?, 2(.0)?\].* not 2 numbers"):
        evaluate(["late:act"])


@pytest.mark.parametrize(
    "text",
    [
        "0.25,0.75,0",
        "\ufeffMy planner\r\n\r\nstay,up,down\r\n0.25, 0.75, 0,\r\n,,,\r\n",
        'down;stay;up\n"0,25";0,75;0\n',
        "2.5e-1\t0.75\t0\n",
        "stay,up,down\n25%,75%,0%\n",
        "0,1,2\n0.25,0.75,0.0\n",
        ",0,1,2\n0,0.25,0.75,0.0\n",
        "state,stay,up,down\nany,0.25,0.75,0\n",
    ],
)
def test_one_row_serves_every_state_however_it_was_saved(text):
    Path("row.CSV").write_bytes(text.encode())
    np.testing.assert_allclose(table_of("row.CSV"), [[0.25, 0.75, 0]] * 9, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "a,b,c\n" + "1,0,0\n" * 8 + "1,1,0\n",
            r"line 10: the probabilities \[1, 1, 0\] do not sum",
        ),
        ("1,0,0\n" * 8 + "nan,1,0\n", "table.csv:9: the column 1 holds 'nan'"),
        ("1,0,0\n" * 8, "has 8 rows. Give one for each of its 9 states"),
        ("1,0\n", "must be 3 probabilities, not 2"),
        ("1,0,0\n1,0\n", "table.csv:2: has 2 values"),
        ("1,0,0\n1,,0\n", "table.csv:2: the column 2 is empty"),
        ("", "holds no numbers"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(text, cause):
    Path("table.csv").write_text(text)
    with pytest.raises(ermas.InputError, match=cause):
        table_of("table.csv")


@pytest.mark.parametrize(
    ("source", "config", "cause"),
    [
        ("nowhere_at_all:act", GRID, "there is no module nowhere_at_all"),
        (f"{EXAMPLE}:folow", GRID, "Did you mean follow"),
        (f"{EXAMPLE}:STAY", GRID, "is not a function"),
        (str(EXAMPLE), GRID, "is not a planner.*module:function"),
        ("constant:1,2", GRID, "it has 2 values"),
        ("constant:0.5", GRID, "0.5 is none of the planner's actions, 0 to 2"),
        ("constant:up", GRID, "write numbers"),
        ("rates:0.3", GRID, "which this game does not have"),
        ("rates:0.1,0.2", TAXES, "2 rates, but there are 7 tax brackets"),
        ("rates:30", TAXES, "Write 30% as 0.3"),
        ("rates:nan", TAXES, "not from 0 to 1"),
    ],
)
def test_a_source_that_is_missing_or_does_not_fit_is_refused(source, config, cause):
    with pytest.raises(ermas.InputError, match=cause):
        evaluate([source], config)
