"""Curricula in whole runs."""

import json

import lz4.frame
import numpy as np
import pytest
from support.engines import Runs
from support.resuming import train_with_stops
from support.runs import ECONOMY, TINY, assert_same_run, checkpoint, configure, rows, train

from ermas.config import config_from_dict, load_config
from ermas.exact.markov.regret import independent_regret
from ermas_envs.errors import InputError
from ermas_envs.grid.settings import NMatrixSettings


def two_four_three(steps, **last):
    return [
        {"name": "pair", "env": {"active_agents": 2}, "until": {"steps": steps}},
        {"name": "all", "until": {"steps": steps}},
        {"name": "three", "env": {"active_agents": 3, **last}},
    ]


GRID = TINY | {
    "env.n_agents": 4,
    "general.episodes": 12 * 6,
    "general.ckpt_frequency_steps": 120,
    "ermas.use_meta": True,
    "ermas.log_exact_regret": True,
    "agent_policy.sharing": "separate",
    "curriculum": two_four_three(240, perturb=0.5),
}
TOWN = ECONOMY | {
    "env.dense_log_frequency": 1,
    "general.episodes": 8,
    "general.ckpt_frequency_steps": 14,
    "curriculum": two_four_three(56, components=[{"Gather": {"move_labor": 3}}]),
}


def agents_in(row, prefix):
    return [agent for agent in range(4) if f"{prefix}{agent}" in row]


def new_batch(changes):
    config = configure(changes, GRID)
    return Runs([config])


def test_the_n_matrix_game_goes_from_2_to_4_to_3_agents_and_resumes_exactly(tmp_path, monkeypatch):
    summary = train(tmp_path / "a", base=GRID).summary
    for row, count in zip(rows(tmp_path / "a"), [2, 2, 4, 4, 3, 3], strict=True):
        assert row["curriculum/active_agents"] == count
        for name in ("reward", "regret", "regret_se", "exact_regret", "lambda"):
            assert agents_in(row, f"{name}/agent_") == list(range(count))
    assert agents_in(summary, "evaluation/agent_") == [0, 1, 2]
    train_with_stops(tmp_path / "b", {}, GRID, monkeypatch, [2, 3, 4, 6])
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
def test_the_economy_goes_from_2_to_4_to_3_agents_and_resumes_exactly(tmp_path, monkeypatch):
    summary = train(tmp_path / "a", base=TOWN).summary
    logged = rows(tmp_path / "a")
    for row, count in zip(logged, [2] * 4 + [4] * 4 + [3] * 4, strict=True):
        assert agents_in(row, "reward/agent_") == agents_in(row, "lambda/agent_") == [*range(count)]
        assert agents_in(row, "regret/agent_") == [(row["iteration"] - 1) % count]
        # An episode of this stage ends in its third iteration.
        has_ended = (row["iteration"] - 1) % 4 >= 2
        assert agents_in(row, "util/") == [*range(count)] * has_ended
    assert agents_in(summary, "evaluation/util/") == [0, 1, 2]
    log = json.loads(lz4.frame.decompress((tmp_path / "a/dense_logs/final.lz4").read_bytes()))
    assert list(log["states"][0]) == list(log["rewards"][0]) == ["0", "1", "2", "p"]
    train_with_stops(tmp_path / "b", {}, TOWN, monkeypatch, [3, 5, 11])
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_an_absent_agent_keeps_its_weights_its_probe_and_its_multiplier():
    runs = new_batch({})
    bank, slots = runs.engine.learners["agent"].bank, runs.engine.layout.slots[0, 0].reshape(2, 4)
    for count in [2, 2, 4, 4, 3, 3]:
        weights, multipliers = bank.weights.clone(), runs.method.state["multipliers"].copy()
        runs.iterate()
        present = np.arange(4) < count
        assert ((bank.weights != weights).any(1).numpy()[slots] == present).all()
        assert ((runs.method.state["multipliers"] != multipliers)[0, 0] == present).all()


def test_a_shared_policy_learns_only_from_the_agents_who_are_present():
    runs = new_batch(
        {"agent_policy.sharing": "shared_with_index", "general.num_training_agents": 3}
    )
    for expected in [[0, 1]] * 2 + [[0, 1, 2]] * 3:
        runs.iterate()
        assert np.flatnonzero(runs.engine.main.seating.learns[0, :4]).tolist() == expected


def test_exact_regret_is_that_of_the_smaller_game():
    runs = new_batch(
        {f"{role}_policy.model.custom_model": "ppo_table" for role in ("agent", "planner")}
        | {"agent_policy.lr": 0.3, "planner_policy.lr": 0.3}
    )
    runs.iterate()

    def policies(role):
        learner = runs.engine.learners[role]
        learner.tabulate(np.arange(learner.bank.count))
        tables = learner.tables
        by_cell = np.exp(tables.arrays.log_probs.astype(float)).reshape(-1, 3, 3, 3, 3, 3, 3)
        chances = by_cell[:, :, :, 0, 0].reshape(-1, 27, 3)
        return chances / chances.sum(-1, keepdims=True)

    small = NMatrixSettings(n_agents=2, env_width=3, max_time=9).markov()
    expected = independent_regret(small, policies("agent")[:2], policies("planner")[0])[1]
    runs.iterate()
    logged = [runs.rows[0].get(f"exact_regret/agent_{agent}", np.nan) for agent in range(4)]
    np.testing.assert_allclose(logged, [*expected, np.nan, np.nan], rtol=1e-4)


def triggered_by(**until):
    stages = [{"name": "first", "until": until}, {"name": "last", "env": {"active_agents": 2}}]
    return {"curriculum": stages, "ermas.log_exact_regret": False}


def test_a_metric_ends_a_stage_when_its_mean_passes_the_threshold(tmp_path, monkeypatch):
    changes = triggered_by(metric="iteration", above=2.5, window=3)
    train(tmp_path / "a", changes, GRID)
    assert [row["curriculum/stage"] for row in rows(tmp_path / "a")] == [0, 0, 0, 0, 1, 1]
    train_with_stops(tmp_path / "b", changes, GRID, monkeypatch, [4])
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_each_point_of_a_sweep_follows_its_own_metric(tmp_path):
    changes = triggered_by(metric="lambda/agent_0", below=5, steps=480)
    runs = train(tmp_path, changes | {"ermas.initial_lambda": {"SWEEP": [1, 9]}}, GRID).runs
    stages = [[row["curriculum/stage"] for row in rows(run.path)] for run in runs]
    assert stages == [[0, 1, 1, 1, 1, 1], [0, 0, 0, 0, 1, 1]]


def test_points_with_different_curricula_train_as_they_would_alone(tmp_path):
    curricula = [two_four_three(120), two_four_three(240)]
    runs = train(tmp_path / "both", {"curriculum": {"SWEEP": curricula}}, GRID).runs
    train(tmp_path / "alone", {"curriculum": curricula[1]}, GRID)
    assert_same_run(runs[1].path, tmp_path / "alone")


def test_a_misspelt_metric_is_refused_while_the_directory_can_still_be_used(tmp_path):
    with pytest.raises(
        InputError, match=r"does not log reward/planer\. Did you mean reward/planner"
    ):
        train(tmp_path, triggered_by(metric="reward/planer", above=0), GRID)
    train(tmp_path, triggered_by(metric="reward/planner", above=-1e9), GRID)
    assert checkpoint(tmp_path).iteration == 6


def test_a_budget_that_ends_before_the_last_stage_warns(tmp_path, caplog):
    train(tmp_path, {"general.episodes": 1}, GRID)
    assert "ended in the curriculum's stage pair" in caplog.text
    caplog.clear()
    train(tmp_path, base=GRID)
    assert "ended in" not in caplog.text


def test_only_a_fitness_that_a_round_logs_can_end_a_stage(tmp_path):
    pbt = {"pbt": {"population": 2, "interval": 2, "planner_policy": {"lr": [0.01, 0.1]}}}
    with pytest.raises(InputError, match="Did you mean pbt/member_0/planner/fitness"):
        train(tmp_path, triggered_by(metric="pbt/best/planner/fitness", above=0) | pbt, GRID)
    train(tmp_path, triggered_by(metric="pbt/member_1/planner/fitness", above=-1e9) | pbt, GRID)
    assert [row["curriculum/stage"] for row in rows(tmp_path)][:3] == [0, 0, 1]


@pytest.mark.parametrize(
    ("game", "stage", "message"),
    [
        ("nmatrix", "env: {env_width: 9}", "env.env_width: cannot change once"),
        ("nmatrix", "env: {n_agents: 2}", "n_agents: cannot change .* may change active_agents"),
        ("nmatrix", "env: {active_agents: 5}", "active_agents is 5, but n_agents is 3"),
        ("nmatrix", "env: {active_agents: yes}", "active_agents must be a whole number"),
        ("nmatrix", "env: {perturbb: 1}", r"perturbb is not a key .* Did you mean perturb\?"),
        ("bimatrix", "env: {active_agents: 1}", "active_agents is not a key"),
        ("aie", "env: {components: [{Build: {build_labor: -1}}]}", "build_labor must be at least"),
        ("aie", "env: {components: {ContinuousDoubleAuction: {max_bid_ask: 5}}}", "cannot change"),
        ("nmatrix", "until: {metric: perf/iteration_s, above: 1}", "depends on the clock"),
        ("nmatrix", "until: {metric: regret/agent_3, above: 1}", "never logged in this stage"),
        ("nmatrix", "until: {metric: reward/planner}", "needs a threshold"),
        ("nmatrix", "until: {}", "until needs steps"),
    ],
)
def test_a_bad_stage_is_refused_with_its_line(tmp_path, game, stage, message):
    until = "" if stage.startswith("until") else "    until: {steps: 5}\n"
    text = f"env: {{env_name: {game}}}\ncurriculum:\n  - name: a\n    {stage}\n{until}  - name: b\n"
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"config.yaml:4: curriculum\.0\..*{message}"):
        load_config(tmp_path / "config.yaml")


def test_a_stage_that_counts_episodes_is_told_to_count_steps():
    with pytest.raises(InputError, match=r"until\.episodes.*Give steps"):
        configure(triggered_by(episodes=10), GRID)


def test_a_curriculum_is_dumped_updated_and_reduced_to_its_last_game():
    config = configure({"curriculum": two_four_three(5, episode_dr=True, dr="1e-1")}, GRID)
    assert config_from_dict(config.to_dict()) == config
    assert config.updated({"curriculum.pair.until.steps": 9}).curriculum[0].until.steps == 9
    assert (
        config.plain_run().env
        == configure(
            {"curriculum": [], "env.active_agents": 3, "env.episode_dr": True, "env.dr": 0.1}, GRID
        ).env
    )
