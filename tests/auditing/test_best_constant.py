"""The best constant action, and a run's standing beside it, in games with known answers."""

import numpy as np
import pytest
from support.runs import PLAIN_PPO, normal_form, train, values

import ermas
from ermas.auditing.constants import search_constants
from ermas.planners import StoredPlanner
from ermas.worst_cases.standing import running_worst_case
from ermas.worst_cases.standing import standing as stand
from ermas_envs.protocol import Role

BRIEF = {"general.episodes": 12, "ermas.epsilon": 0}
OPTIONS = {"device": "cpu", "progress": False}


def standing_of(run):
    planner = StoredPlanner(run)
    found = stand(planner.trained, planner.weights)
    assert running_worst_case(planner.trained)(planner.weights) == found.planner.value
    return found


@pytest.fixture
def bonus(tmp_path):
    """A worker shirks or works, for a bonus of 0, 0.3 or 0.6. Work costs it 0.2, and yields 1.

    So at a regret of e in each of 10 rounds, a bonus b is worth 10·(1 − b)·(1 − e/(b − 0.2)).
    """
    bonuses = np.array([0, 0.3, 0.6])
    payoffs = np.stack([np.zeros((3, 2)), np.stack([bonuses - 0.2, 1 - bonuses], axis=-1)])
    return normal_form(tmp_path, payoffs) | {"env.layout": "players_last"}


def test_each_epsilon_has_its_own_best_constant(bonus, tmp_path):
    config = values(base=bonus)
    result = ermas.audit("best_constant", [0, 0.8], config=config, out=tmp_path / "out", **OPTIONS)
    assert [point["constant"] for point in result.curve] == ["constant:1", "constant:2"]
    assert [point["worst_case"] for point in result.curve] == pytest.approx([7, 3.2])
    assert "The best constant at ε = 0.8 is constant:2" in " ".join(result.notes)
    (fixed,) = ermas.audit("best_constant:0", [0.8], config=config, **OPTIONS).curve
    assert (fixed["constant"], fixed["worst_case"]) == ("constant:1", pytest.approx(1.4))


@pytest.mark.slow
def test_an_evaluation_takes_the_best_constant_at_the_epsilon_of_training(bonus, tmp_path):
    config = values(BRIEF | {"ermas.epsilon": 0.8}, bonus)
    planners = ["best_constant", "best_constant:0", "constant:2"]
    result = ermas.evaluate(tmp_path / "out", planners, config=config, **OPTIONS)
    found, rational, named = result.rows
    assert (found["constant"], rational["constant"]) == ("constant:2", "constant:1")
    assert found["planner_return"] == named["planner_return"]
    assert result.caveats[0].startswith("best_constant is constant:2, the best constant at ε = 0.8")


@pytest.mark.parametrize("source", ["best_constant:", "best_constant:-1", "best_constant:1,2"])
def test_a_bad_epsilon_is_refused(bonus, tmp_path, source):
    with pytest.raises(ermas.InputError, match="one ε of 0 or more"):
        ermas.evaluate(tmp_path / "out", [source], config=values(base=bonus))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_run_stands_beside_the_uniform_planner_and_the_best_constant(bonus, tmp_path):
    train(tmp_path / "run", BRIEF, bonus)
    standing = standing_of(tmp_path / "run")
    (audited,) = ermas.audit(tmp_path / "run", [0], **OPTIONS).curve
    assert standing.planner == (pytest.approx(audited["worst_case"]), "exact", None)
    assert standing.uniform == (pytest.approx(7), "exact", None)
    assert standing.best_constant == (pytest.approx(7), "exact", "constant:1")
    assert standing.best_possible.value == pytest.approx(8, abs=0.02)


@pytest.mark.slow
def test_the_floors_of_a_grid_run_are_below_the_audits_witnesses(tmp_path):
    train(tmp_path, BRIEF | {"env.n_agents": 1, "env.perturb": 1})
    standing = standing_of(tmp_path)
    planners = [tmp_path, "uniform", *(f"constant:{action}" for action in range(3))]
    own, uniform, *constants = ermas.audit(planners, [0], effort="quick", **OPTIONS).curve
    best = max(constants, key=lambda point: point["lower_bound"])
    assert standing.best_constant.constant == best["planner"]
    for found, point in zip(standing[1:4], (own, uniform, best), strict=True):
        assert found.value == pytest.approx(point["lower_bound"], rel=0.01)
        assert found.value <= point["worst_case"] + 1e-6


def contract():
    def outcome(parameters, types, works):
        return works * (parameters["x"] - 0.2), (works * (1 - parameters["x"])).sum(-1)

    return ermas.Mechanism(outcome, {"x": (0, 1)}, actions=[0, 1])


@pytest.mark.slow
def test_a_mechanism_is_solved_at_its_planners_mean_and_at_the_best_parameters(tmp_path):
    def worst_case(name):
        bonus = float(name.removeprefix("constant:"))
        return (1 - bonus) * (1 - 0.02 / (bonus - 0.2))

    changes = {"general.episodes": 16, "ermas.epsilon": 0.02, "ermas.use_ermas": True}
    changes |= {"trainer.num_envs_per_worker": 2, "trainer.evaluation_num_episodes": 8}
    changes |= {"trainer.train_batch_size": 16, "trainer.sgd_minibatch_size": 16}
    train(tmp_path, changes, {"env.factory": contract, "trainer.seed": 0})
    standing, best = standing_of(tmp_path), 0.2 + (0.02 * 0.8) ** 0.5
    assert standing.planner.value == pytest.approx(worst_case(standing.planner.constant))
    assert standing.best_constant.value == pytest.approx(worst_case(f"{best}"), abs=1e-4)
    (point,) = ermas.audit("constant:0.6", [0.02], config=tmp_path, **OPTIONS).curve
    assert (point["worst_case"], point["kind"]) == (pytest.approx(worst_case("0.6")), "exact")


@pytest.mark.slow
def test_adversary_teams_estimate_the_same_best_constant(bonus, tmp_path):
    config = values(PLAIN_PPO, bonus)
    result = ermas.audit("best_constant", [0.1], config=config, method="teams", effort="quick")
    assert result.curve[0]["constant"] == "constant:1"
    assert "an estimate, from quick audits of 3 constants" in " ".join(result.notes)


def test_the_search_closes_in_on_a_peak_within_its_budget():
    role = Role((), (5,), bounds=((0.0, 2.0),))
    tried = search_constants(role, lambda a: -0.1 * abs(a[0] - 2) - abs(a[1] - 0.9), "standard")
    assert len(tried) <= 20
    assert max(tried, key=tried.get) == pytest.approx((2, 0.9), abs=0.04)
