"""Curricula on users' environments that offer `get_task` and `set_task`."""

import pytest
from support.own_games import Seasonal, advance, base, section, started
from support.runs import assert_same_run, configure, rows, train
from support.short_trials import short_trials  # noqa: F401

from ermas_envs.errors import InputError


def curriculum(*tasks):
    stages = [{"name": f"stage {k}", "env": {"task": task}} for k, task in enumerate(tasks)]
    return {"curriculum": [s | {"until": {"steps": 1}} for s in stages[:-1]] + stages[-1:]}


def test_each_stage_changes_the_first_task_and_the_run_resumes_exactly(tmp_path):
    stages = curriculum({"prize": 3, "active_agents": 1}, {"thrifty": True}, {"prize": 2})
    train(tmp_path / "whole", stages, base("Staged"))
    logged = rows(tmp_path / "whole")
    assert [row["reward/planner"] for row in logged] == [15, 2.5, 10]
    assert ["regret/agent_1" in row for row in logged] == [False, True, True]
    train(tmp_path / "resumed", stages | {"general.episodes": 8}, base("Staged"))
    train(tmp_path / "resumed", stages, base("Staged"))
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")


def test_a_task_may_be_one_value():
    first, game = (started(section("Levelled") | {"task": task}) for task in (2, 7))
    numbers = game.observe("agent").features[0].argmax(-1)[:, None]
    assert advance(game, numbers)[0, 0] == 7
    game.set_task(configure(curriculum(7, 2), base("Levelled")).tasks()[1:])
    game.reset(first.done.astype(int))
    assert advance(game, numbers)[0, 0] == 2


def test_an_environment_whose_task_nobody_changes_is_never_given_one(monkeypatch):
    monkeypatch.setattr(Seasonal, "tasks", [])
    advance(started(section("Seasonal")))
    assert Seasonal.tasks == []


def test_a_stage_sets_nested_entries_and_the_task_keeps_its_kinds_of_values():
    changes = {"storms": {3: 0.25}, "goal": [4, 5], "bids": [{"high": 2}]}
    game = started(section("Seasonal"))
    game.set_task(configure(curriculum({}, changes), base("Seasonal")).tasks()[1:])
    task = Seasonal.tasks[-1]
    assert task.pop("costs").tolist() == [1, 1]
    assert task == {"storms": {3: 0.25}, "goal": (4, 5), "bids": [{"high": 2}]}


def test_a_new_task_does_not_report_the_figures_of_the_last():
    game = started(section("Levelled", episode_length=1))
    advance(game)
    assert game.metrics()[0]["game/episode_length"] == 1
    game.set_task([game.settings[0].model_copy(update={"task": 7})])
    assert game.metrics() == [{}]


def test_a_batched_game_takes_its_own_tasks(tmp_path):
    game = base("batched", env_name="nmatrix", env_width=3, max_time=4)
    train(tmp_path, curriculum({"active_agents": 2}, {}), game)
    assert [row["curriculum/active_agents"] for row in rows(tmp_path)] == [2, 3, 3]


@pytest.mark.parametrize(
    ("factory", "changes", "message"),
    [
        ("Guess", {"env.task": {"prize": 2}}, "env.task needs an environment with get_task"),
        ("Staged", {"env.task": {"price": 2}}, "cannot set task.price. Choose from task.prize"),
        ("Staged", curriculum({}, {"price": 2}), "Did you mean task.prize"),
        ("Staged", curriculum({}, {"prize": "much"}), r"set_task\(.*much.*\) raised TypeError"),
        ("Staged", curriculum({}, {"active_agents": 3}), "must be from 1 to 2"),
    ],
)
def test_a_task_that_cannot_be_played_is_refused_before_training(factory, changes, message):
    with pytest.raises(InputError, match=message):
        configure(changes, base(factory))
