"""Runs in which the planner commits, through every command."""

import numpy as np
import pytest
from support.engines import run_batch
from support.leader_games import leader, promise
from support.resuming import train_with_stops
from support.runs import ECONOMY, assert_same_run, rows, train

import ermas
from ermas.export.command import describe
from ermas.export.policy import find_policy
from ermas.methods.team_baseline import centre_commitments
from ermas.reporting.playing import play_checkpoint
from ermas_envs import parallel_env
from ermas_envs.errors import InputError

QUIET = {"device": "cpu", "progress": False}
LONGER = {"general.episodes": 2400, "trainer.num_workers": 4, "trainer.train_batch_size": 480}
LONGER |= {"trainer.sgd_minibatch_size": 120}
TEAMS = {"method": "ermas_paper", "ermas.teams": 2, "ermas.inner_main_iterations": 1}
TEAMS |= {"ermas.inner_me_iterations": 1}
SEEN = {"player": np.ones(1)}


@pytest.fixture(scope="module")
def promised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("promise")
    train(folder / "run", LONGER, promise(folder))
    return folder / "run"


def test_a_planner_that_commits_gives_up_its_dominant_action(promised, tmp_path):
    train(tmp_path / "run", LONGER | {"general.planner_commits": False}, promise(tmp_path))
    assert ermas.load_planner(tmp_path / "run").probabilities(SEEN)[0] > 0.8
    assert ermas.load_planner(promised).probabilities(SEEN)[1] > 0.8


def test_loaded_agents_answer_each_commitment(promised):
    section, agents = promise(promised.parent)["env"], ermas.load_agents(promised)
    env = parallel_env(section, planner_commits=True)
    for action in (0, 1):
        env.reset()
        assert agents.act(env.step({"p": action})[0], greedy=True) == {"0": action}
    with pytest.raises(InputError, match="planner_commits=True"):
        agents.act(parallel_env(section).reset()[0])


def test_a_loaded_planner_keeps_its_action_until_reset(tmp_path):
    train(tmp_path / "run", {"general.episodes": 4}, promise(tmp_path))
    planner, batch = ermas.load_planner(tmp_path / "run", seed=0), np.ones((64, 1))
    first = planner.act(batch)
    assert set(first) == {0, 1} and (planner.act(batch) == first).all()
    planner.reset(np.arange(64) < 32)
    changed = planner.act(batch) != first
    assert changed[:32].any() and not changed[32:].any()
    assert describe(find_policy(tmp_path / "run", None, ()), "torch")["commits"]


@pytest.mark.slow
def test_each_planner_is_evaluated_as_it_was_trained(promised, tmp_path, caplog):
    plain = promise(promised.parent) | {"general": {"episodes": 1200}}
    changes = {key: value for key, value in LONGER.items() if key.startswith("trainer")}
    planners = {"trained": promised, "coin": "uniform"}
    ermas.evaluate(tmp_path, planners, config=plain, overrides=changes, seeds=1, **QUIET)
    trials = {path.parts[-3]: path.read_text() for path in tmp_path.glob("trials/*/*/resolved.*")}
    assert "planner_commits: true" in trials["method-trained"]
    assert "planner_commits: null" in trials["method-coin"]
    assert caplog.text.count("plays with commitment") == 1


@pytest.mark.slow
def test_an_audit_is_exact_only_if_seeing_the_commitment_tells_the_agents_nothing(tmp_path):
    """An agent who sees the coin matches it, for 15. A blind one may always play 0, for 5."""
    config, options = promise(tmp_path), {"effort": "quick", "episodes": 1600, **QUIET}
    coin = ermas.audit("uniform", [0.5], config=config, overrides=LONGER, **options)
    assert "commits to, so the figures are estimates" in coin.notes[0]
    assert coin.curve[0]["worst_case"] > 10
    assert "add constant:0" in coin.notes[1]
    certain = ermas.audit("constant:1", [0], config=config, **QUIET)
    assert certain.curve[0]["worst_case"] == certain.curve[0]["lower_bound"] == pytest.approx(20)


@pytest.mark.slow
def test_a_run_resumes_exactly_in_the_middle_of_commitments(tmp_path, monkeypatch):
    monkeypatch.setattr("ermas.training.loop.SECONDS_BETWEEN_CHECKPOINTS", 0)
    changes = TEAMS | {"general.episodes": 10, "ermas.regret": "probe"}
    train(tmp_path / "whole", changes, leader("Rent"))
    train_with_stops(tmp_path / "stopped", changes, leader("Rent"), monkeypatch, [2, 4])
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")


@pytest.mark.parametrize("model", ["ppo_fc", "ppo_table"])
def test_a_grid_game_trains_under_commitment_and_its_regret_is_an_estimate(
    tmp_path, monkeypatch, model
):
    grid = leader("") | {"env": {"env_name": "bimatrix", "max_time": 19}}
    changes = TEAMS | {"agent_policy.model.custom_model": model, "general.episodes": 8}
    summary = train(tmp_path, changes, grid).summary
    assert not summary["final_regret_is_exact"]
    assert rows(tmp_path)[-1]["learner/planner/grad_norm"] > 0
    monkeypatch.setattr("ermas.reporting.playing.MOST_WORK", 0)
    played = play_checkpoint(tmp_path)[0]["adversarial"]
    assert played["visits"] and played["actions"][-1]["player"] == "planner"


def test_agents_from_a_stage_without_commitment_start_out_ignoring_it(tmp_path):
    blind = {"name": "blind", "share": 1, "general": {"planner_commits": False}}
    seeing = {"name": "seeing", "share": 1, "general": {"train_agents": False}}
    changes = {"stages": [blind, seeing], "agent_policy.sharing": "shared_with_index"}
    train(tmp_path, changes, leader("Levy"))
    before, after = (ermas.load_agents(tmp_path / "stages" / name) for name in ("blind", "seeing"))
    seen = {"0": {"observation": np.ones(1), "planner_commitment": np.ones(12)}}
    assert after.probabilities(seen)["0"] == pytest.approx(before.probabilities(seen)["0"])
    back = {"general.planner_commits": False, "general.restore_tf_weights_agents": str(tmp_path)}
    with pytest.raises(InputError, match="trained with the planner's commitment"):
        train(tmp_path / "back", back, leader("Levy"))


def test_the_rllib_engine_refuses_commitment(tmp_path):
    pytest.importorskip("ray")
    with pytest.raises(InputError, match=r"general\.planner_commits: needs --engine native"):
        ermas.train(tmp_path / "run", promise(tmp_path), engine="rllib")


@pytest.mark.parametrize(
    ("game", "general", "warns"),
    [
        ("Levy", {}, True),
        ("Levy", {"planner_commits": False}, False),
        ("Levy", {"train_planner": False}, False),
        ("Announced", {}, False),
        ("Rent", {}, False),
        ("promise", {}, True),
    ],
)
def test_training_warns_only_of_a_planner_that_learns_unseen(
    tmp_path, caplog, game, general, warns
):
    config = promise(tmp_path) if game == "promise" else leader(game)
    ermas.train(tmp_path / "run", config | {"general": general | {"episodes": 1}}, **QUIET)
    assert caplog.text.count("general.planner_commits") == warns


def test_each_team_is_the_baseline_of_its_own_open_commitments():
    changes = TEAMS | {"general.planner_commits": True, "ermas.use_meta": False}
    changes |= {"env.starting_agent_coin": 20, "env.observations": "compact"}
    changes |= {f"{r}_policy.model": {"custom_model": "ppo_linear"} for r in ("agent", "planner")}
    engine = run_batch(changes | {"trainer.train_batch_size": 38}, ECONOMY).engine
    engine.train()
    rewards = engine.main.trajectories["planner"].tensors.rewards[:, 0, 0]
    rewards[:] = rewards.new_tensor([1, 3, 100, 110])
    centre_commitments(engine)
    assert rewards.tolist() == [-1, 1, -5, 5]
