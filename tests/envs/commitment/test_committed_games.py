"""What the planner and the agents see and are credited with under commitment."""

from pathlib import Path

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test
from support.engines import run_batch
from support.leader_games import leader, promise

from ermas.config import config_from_dict, load_config, stage_configs
from ermas.methods.exact import Exact
from ermas.regret.exact import exact_obstacle, exact_regret
from ermas_envs import parallel_env
from ermas_envs.errors import InputError, SettingError

COMMITS = {"general.planner_commits": True}
SAEZ = {"env_name": "aie", "components": ["Build", {"PeriodicBracketTax": {"tax_model": "saez"}}]}


def test_every_episode_is_credited_once_and_whole_to_its_commitment():
    """Episodes differ in length, and most outlast a rollout of 5 steps."""
    changes = {"trainer.train_batch_size": 20, "planner_policy.gamma": 0.5}
    engine = run_batch(changes | {"planner_policy.reward_scale": 1}, leader("Rent")).engine
    batch, trajectory = engine.main, engine.main.trajectories["planner"]
    played, credited, steps = [], [], np.zeros(batch.game.size)

    def after_step(*_):
        steps[:] += 1
        for env in np.flatnonzero(batch.game.done):
            rent = batch.game.rewards[env, -1]
            played.append((env, rent, rent * steps[env]))
            steps[env] = 0

    for _ in range(30):
        batch.play(5, after_step)
        rows = trajectory.rows
        for env, row in np.argwhere(rows.active[:, : trajectory.complete]):
            credited.append((env, rows.actions[env, row, 0], rows.rewards[env, row, 0]))
            assert rows.discounts[env, row] == 0
    assert max(total for *_, total in credited) > 3 * 5
    for env in range(batch.game.size):
        expected, found = ([each for each in log if each[0] == env] for log in (played, credited))
        assert len(expected) - 1 <= len(found) and found == expected[: len(found)]


def test_the_agents_see_the_commitment_and_the_game_is_given_it_later():
    env = parallel_env(leader("Levy")["env"], planner_commits=True)
    for rate in (3, 10):
        seen, infos = env.reset()
        assert not seen["0"]["planner_commitment"].any() and seen["p"]["action_mask"].all()
        assert infos == {"0": {"decides": False}, "p": {"decides": True}}
        seen, rewards, *_ = env.step({"p": rate})
        assert seen["0"]["planner_commitment"] == pytest.approx([*np.eye(11)[rate], rate / 5 - 1])
        assert rewards == {"0": 0, "p": 0}
        env.step({"0": 1})
        assert env.step({"p": 0})[1] == pytest.approx({"0": 1 - rate / 10, "p": rate / 10})


def test_a_continuous_commitment_is_shown_as_its_place_in_its_range():
    env = parallel_env(leader("Duopoly")["env"], planner_commits=True)
    env.reset()
    seen = env.step({"p": np.array([0.525])})[0]
    assert seen["0"]["planner_commitment"] == pytest.approx([0.5])
    assert env.step({"0": np.array([0.1])})[1]["p"] == pytest.approx(0.375 * 0.525)


def test_a_commitment_that_a_mask_forbids_gives_way_for_that_step_only():
    env = parallel_env(leader("Holiday")["env"], planner_commits=True)
    env.reset()
    env.step({"p": 3})
    assert [env.step({"0": 0})[1]["p"] for _ in range(3)] == [3, 1, 3]


def test_a_committed_game_passes_pettingzoos_test(tmp_path):
    parallel_api_test(parallel_env(promise(tmp_path)["env"], planner_commits=True), 30)


def test_exact_regret_lets_an_agent_deviate_differently_under_each_commitment(tmp_path):
    """Against a fair coin that it cannot see, a uniform agent would have no regret."""
    engine = run_batch(base=promise(tmp_path)).engine
    for learner in engine.learners.values():
        learner.bank.weights.zero_()
    assert exact_regret(engine).item() == pytest.approx(10 * 0.5)


def test_a_grid_game_has_no_exact_regret_under_commitment():
    grid = {"env": {"env_name": "nmatrix", "n_agents": 2}, "general": {"planner_commits": True}}
    assert "commits" in exact_obstacle(config_from_dict(grid))


def test_the_exact_method_refuses_commitment(tmp_path):
    config = config_from_dict(promise(tmp_path))
    with pytest.raises(SettingError, match="cannot be exact: the planner commits"):
        Exact.check(config)


def test_the_planners_entropy_bonus_falls_to_its_setting_unless_it_has_a_schedule(tmp_path):
    config = config_from_dict(promise(tmp_path)).updated({"general.episodes": 100})
    bonus = [config.scheduled("planner", "entropy_coeff", step) for step in (0, 400, 800, 2000)]
    assert bonus == pytest.approx([1, 0.1, 0.01, 0.01])
    own = config.updated({"planner_policy.entropy_coeff_schedule": [[0, 0.3]]})
    assert own.scheduled("planner", "entropy_coeff", 0) == 0.3


def test_a_planner_that_is_a_formula_cannot_commit():
    with pytest.raises(InputError, match=r"general\.planner_commits: .* by a formula"):
        config_from_dict({"env": SAEZ, "general": {"planner_commits": True}})


def test_nobody_commits_in_a_stage_without_taxes():
    staged = Path(__file__).parents[2] / "released" / "aie_ermas.yaml"
    config = load_config(staged, overrides=COMMITS, published=True).points[0].config
    commits = {name: each.general.planner_commits for name, each in stage_configs(config)}
    assert commits == {"agents": False, "planner": True, "ermas": True}
