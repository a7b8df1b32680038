"""Methods that a config names: the examples, and the messages for ones that are wrong."""

import textwrap
from pathlib import Path

import numpy as np
import pytest
from support.engines import flat, run_batch
from support.runs import (
    assert_same_run,
    child,
    normal_form,
    rows,
    train,
    wait_for_rows,
    write_config,
)

import ermas

EXAMPLES = Path(__file__).parents[2] / "examples"
WORST_TEAM = {"method.code": f"{EXAMPLES / 'worst_team.py'}:WorstTeam", "ermas.teams": 3}


def own_method(folder, body):
    head = "import numpy as np\nfrom ermas.methods import Method\nclass Mine(Method):\n"
    (folder / "mine.py").write_text(head + textwrap.indent(body, "    "))
    return {"method.code": f"{folder / 'mine.py'}:Mine"}


@pytest.mark.slow
def test_example_method_resumes_after_a_kill_and_is_compared_with_ermas(tmp_path):
    changes = WORST_TEAM | {"general.episodes": 144 * 40, "general.ckpt_frequency_steps": 1440}
    killed = write_config(tmp_path / "killed", changes)
    with child(killed) as process:
        wait_for_rows(process, killed, 5)
    assert not (killed / "summary.json").exists()
    train(killed, changes), train(tmp_path / "straight", changes), train(tmp_path / "ermas")
    assert_same_run(killed, tmp_path / "straight")
    assert rows(killed)[0]["largest_team_weight"] == 1 < rows(killed)[-1]["largest_team_weight"]
    planners = {"worst": killed, "ermas": tmp_path / "ermas"}
    options = {"overrides": {"general.episodes": 24}, "device": "cpu", "progress": False}
    result = ermas.evaluate(tmp_path / "test", planners, {"spite": [1]}, **options)
    assert [row["method"] for row in result.rows] == ["worst", "worst", "ermas", "ermas"]


def test_team_weights_scale_the_planners_advantages_team_by_team():
    objectives = []
    for weights in ([1, 1], [0, 2]):
        engine = run_batch({"ermas.teams": 2}).engine
        engine.set_team_weights(np.array([weights], float))
        engine.train()
        objectives.append(engine.main.trajectories["planner"].rows.objective.reshape(2, -1))
    assert objectives[0][0].any()
    np.testing.assert_allclose(objectives[1], objectives[0] * [[0], [2]], rtol=1e-6)


def test_a_methods_own_loss_is_the_one_that_policies_descend(tmp_path):
    body = """
from ermas.engine.ppo import ppo_loss
def iterate(self, k):
    self.engine.train()
    return {}
@staticmethod
def loss(*arguments, plain=ppo_loss):
    loss, terms = plain(*arguments)
    return -loss, terms
"""
    own, ppo = (run_batch(each).engine for each in (own_method(tmp_path, body), {"method": "ppo"}))
    own.train(), ppo.train()
    first = flat(run_batch({"method": "ppo"}).engine, "planner")
    steps = [(flat(engine, "planner") - first).ravel() for engine in (own, ppo)]
    assert np.corrcoef(steps)[0, 1] < -0.9


def test_cartel_example_makes_prisoners_cooperate_where_ermas_does_not(tmp_path):
    # The planner has one action, and gains when the agents cooperate, which is their action 0.
    own = np.array([[3, 0], [4, 1]])
    payoffs = np.stack([own, own.T, own + own.T], axis=-1)[:, :, None]
    changes = {"ermas.initial_lambda": 0.1, "ermas.use_me_trainers": False, "ermas.use_meta": False}
    changes |= {"general.episodes": 600, "agent_policy.lr": 0.1, "ermas.mix": "raw"}
    base = normal_form(tmp_path, payoffs)
    cartel = {"method.code": f"{EXAMPLES / 'cartel.py'}:Cartel"}
    assert train(tmp_path / "a", changes | cartel, base).summary["evaluation/agent_0"] > 27
    assert train(tmp_path / "b", changes, base).summary["evaluation/agent_0"] < 13


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", r"mine.py:3: Mine: must define iterate"),
        ("def iterate(self, k):\n    return 1 / 0", r"ZeroDivisionError at .*mine.py:5"),
        ("def iterate(self, k):\n    return {}", r"mine.py:4: .*must call engine.train"),
        ("def iterate(self, k):\n    self.engine.train()", r"mine.py:4: .*returned NoneType"),
        (
            "def iterate(self, k):\n    self.engine.train()\n    return {'x': np.ones(7)}",
            r"mine.py:4: .*the metric x as a NumPy array of the shape",
        ),
        (
            "def iterate(self, k):\n    self.engine.set_objective(np.ones(2), np.ones(2))",
            r"mine.py:5: the weights must have the shape \[runs, teams, agents\], here \[1, 1, 3\]",
        ),
        (
            "def iterate(self, k):\n    self.engine.set_target(lambda r: r.planner[0])\n"
            "    self.engine.train()",
            r"mine.py:6: the target must be a tensor \[environments, steps, 1\]",
        ),
    ],
)
def test_a_faulty_method_gets_one_message_with_its_line(tmp_path, body, message):
    with pytest.raises(ermas.InputError, match=message):
        train(tmp_path / "run", own_method(tmp_path, body))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method.code": "nowhere:Method"}, "there is no module nowhere"),
        ({"method.code": "math:sqrt"}, "must be a subclass of"),
        (WORST_TEAM | {"method.settings.focuss": 1}, "settings of WorstTeam are: focus"),
        (WORST_TEAM | {"method.settings.focus": -1}, "method.settings.focus: .*greater than"),
    ],
)
def test_a_missing_method_or_setting_is_refused_before_anything_is_written(
    tmp_path, changes, message
):
    with pytest.raises(ermas.InputError, match=message):
        train(tmp_path / "run", changes)
    assert not (tmp_path / "run").exists()
