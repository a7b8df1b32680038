"""Training, resuming, evaluating and auditing on users' environments."""

from pathlib import Path

import numpy as np
import pytest
from support.own_games import base
from support.runs import (
    PLAIN_PPO,
    TINY,
    assert_same_arrays,
    assert_same_run,
    checkpoint,
    configure,
    rows,
    train,
)
from support.short_trials import short_trials  # noqa: F401

import ermas
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.trials.conditions import parse_conditions
from ermas_envs.device import CPU
from ermas_envs.errors import InputError

EXAMPLE = Path(__file__).parents[3] / "examples" / "marketplace"
QUIET = {"device": "cpu", "progress": False}


def interrupted(run, game):
    train(run, {"general.episodes": 4}, game)
    return train(run, base=game)


def test_every_player_learns_to_use_its_observation(tmp_path):
    changes = {"general.episodes": 500, "agent_policy.gamma": 0, "planner_policy.gamma": 0}
    changes |= {"agent_policy.lr": 0.02, "planner_policy.lr": 0.02}
    changes |= {"trainer.num_envs_per_worker": 20, "trainer.train_batch_size": 200}
    changes |= {"trainer.sgd_minibatch_size": 50, "trainer.evaluation_num_episodes": 20}
    summary = train(tmp_path, PLAIN_PPO | changes, base("Guess")).summary
    assert min(summary[f"evaluation/{name}"] for name in ("agent_0", "agent_1", "planner")) > 4.5


@pytest.mark.parametrize("sharing", ["separate", "shared", "shared_with_index"])
def test_ermas_respects_masks_and_absences(tmp_path, sharing):
    """The environment raises on any action that it did not ask for or allow."""
    summary = train(tmp_path, {"agent_policy.sharing": sharing}, base("Motley", "boss")).summary
    assert 20 <= summary["evaluation/agent_0"] <= 24
    assert 2 <= summary["evaluation/agent_1"] <= 8
    assert 500 <= summary["evaluation/planner"] <= 503
    assert np.isfinite([summary["regret/agent_0"], summary["regret/agent_1"]]).all()


def test_a_rollout_in_which_a_player_never_acts_does_no_harm(tmp_path):
    sizes = {"trainer.train_batch_size": 3, "trainer.sgd_minibatch_size": 1, "general.episodes": 3}
    train(tmp_path, sizes, base("Motley", "boss"))
    assert all(np.isfinite(array).all() for array in checkpoint(tmp_path).agents.tensors.values())


def test_evaluation_counts_one_whole_episode_whatever_its_length():
    config = configure({"trainer.evaluation_num_episodes": 30}, base("Uneven", max_steps=6))
    evaluation = NativeEngine([config], [Start()], CPU).evaluate([0, 1], 0)
    assert evaluation.returns.shape == (1, 1, 3, 30, 3)
    assert (evaluation.returns == 1).all()
    assert 3 < evaluation.metrics[0]["game/episode_length"] < 5


@pytest.mark.parametrize(
    "game",
    [base("Guess", noise="numpy"), base("Uneven", max_steps=6), base("Saved")],
    ids=["global generator", "uneven episodes", "save_state"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(tmp_path, game, caplog):
    train(tmp_path / "whole", base=game)
    interrupted(tmp_path / "resumed", game)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    assert "did not repeat" not in caplog.text


@pytest.mark.parametrize("game", [base("Guess", noise="unseeded"), base("Inflating")])
def test_without_a_way_to_repeat_episodes_resuming_warns_and_keeps_the_training(
    tmp_path, game, caplog
):
    train(tmp_path, {"general.episodes": 8}, game)
    saved, first_rows = checkpoint(tmp_path), rows(tmp_path)
    engine = NativeEngine([configure(base=game)], [Start()], CPU)
    engine.restore([saved.state])
    assert "did not repeat" in caplog.text
    learned = [name for name in saved.state if "bank" in name]
    assert_same_arrays(
        *({n: state[n] for n in learned} for state in (engine.save()[0], saved.state))
    )
    train(tmp_path, base=game)
    assert rows(tmp_path)[:2] == first_rows
    assert [row["timesteps_total"] for row in rows(tmp_path)] == [21, 42, 63]


def test_runs_that_were_saved_apart_resume_together():
    configs = [configure({"trainer.seed": seed}, base("Guess")) for seed in (1, 2)]
    engines = [NativeEngine([config], [Start()], CPU) for config in configs]
    engines[1].train()
    states = [engine.save()[0] for engine in engines]
    together = NativeEngine(configs, [Start()] * 2, CPU)
    together.restore(states)
    records = "main/game/records"
    assert states[0][records].shape != states[1][records].shape
    assert np.array_equal(together.save()[1][records], states[1][records])


@pytest.mark.parametrize("as_game", [False, True])
def test_a_batched_game_from_a_factory_trains_as_the_game_itself(tmp_path, as_game):
    own = {key[4:]: value for key, value in TINY.items() if key.startswith("env.")}
    changes = {"ermas.log_exact_regret": True}
    written = configure(changes).to_dict()
    written["env"] = {"factory": "support.own_games:batched", "kwargs": own | {"as_game": as_game}}
    ermas.train(tmp_path / "factory", written, **QUIET)
    train(tmp_path / "direct", changes)
    assert_same_run(tmp_path / "factory", tmp_path / "direct")


@pytest.mark.parametrize("key", ["prize", "kwargs.prize", "env.kwargs.prize"])
def test_a_condition_may_name_an_argument_that_the_config_leaves_out(key):
    bench = configure(base=base("Guess"))
    assert parse_conditions([f"{key}=3"], bench)[1].applied(bench).env.kwargs == {"prize": 3}
    with pytest.raises(InputError, match="Did you mean prize"):
        parse_conditions(["prise=3"], bench)


@pytest.mark.slow
def test_the_example_is_trained_evaluated_audited_and_reported(tmp_path, monkeypatch):
    run, small = tmp_path / "run", {k: v for k, v in base("Guess").items() if "env." not in k}
    ermas.train(run, EXAMPLE / "config.yaml", overrides=small | {"env.kwargs.days": 5}, **QUIET)
    assert 0 < rows(run)[-1]["game/fee"] < 0.9
    monkeypatch.chdir(tmp_path)
    against = ["cost=100", "entropy_coeff=0.5"]
    result = ermas.evaluate("test", {"mine": run}, against=against, seeds=1, **QUIET)
    earned = {row["condition"]: row["agent_return"] for row in result.rows}
    assert earned.keys() == {"nominal", *against}
    assert earned["cost=100"] < earned["nominal"] - 1
    found = ermas.audit(run, [1000], effort="quick", episodes=4, probe_iterations=1, **QUIET)
    assert found.curve[0]["kind"] == "estimate"
    assert 0 < found.curve[0]["worst_case"] < 5 * 12
    with pytest.raises(SystemExit, match="0"):
        ermas.cli.main(["report", str(run)])
    assert "marketplace:Marketplace" in (run / "report.html").read_text()


def test_ermas_trains_on_an_environment_that_ships_with_pettingzoo(tmp_path):
    game = base("pettingzoo.classic.rps.rps:parallel_env", "player_1", max_cycles=5)
    summary = train(tmp_path, base=game | {"env.kwargs.screen_height": 14}).summary
    assert summary["evaluation/game/episode_length"] == 5
    assert all(row["reward/planner"] == -row["reward/agent_0"] for row in rows(tmp_path))
    assert any(row["reward/planner"] for row in rows(tmp_path))
    assert "lambda/agent_0" in summary
