"""The pool of deviations, exact regret in repeated games, and multipliers without units."""

import itertools
import logging
from pathlib import Path

import numpy as np
import pytest
from support.engines import always, run_batch
from support.runs import PLAIN_PPO, checkpoint, configure, normal_form, rows, train

import ermas
from ermas.config import load_config
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.regret.exact import exact_regret
from ermas.regret.policies import DO_NOTHING, constant_actions, constant_policy
from ermas.regret.pool import Effort, measure_regret
from ermas.training.starts import fit_weights, load_weights
from ermas_envs import parallel_env
from ermas_envs.device import CPU
from ermas_envs.protocol import ROLES

# The agent's action 1 pays it 0.5 more, and costs the planner 2.
TEMPTING = np.array([[[1.0, 2.0]], [[1.5, 0.0]]])
# Here it costs the agent 0.5 instead, so the worst agent with regret ε takes it ε/5 of the time.
COSTLY = np.array([[[1.5, 2.0]], [[1.0, 0.0]]])
NO_META = {"ermas.use_meta": False}


def pooled(engine, effort):
    start = Start(*(engine.weights(0, role) for role in ROLES))
    return measure_regret(engine.configs, [start], CPU, effort, exact=False)


@pytest.mark.parametrize("sharing", ["shared", "shared_with_index", "separate"])
def test_exact_regret_of_a_repeated_game_matches_enumeration(tmp_path, sharing):
    payoffs = np.random.default_rng(0).normal(size=(2, 3, 4, 3))
    base = normal_form(tmp_path, payoffs) | {"agent_policy.sharing": sharing}
    summary = train(tmp_path / "run", {}, base).summary
    agents, planner = ermas.load_agents(tmp_path / "run"), ermas.load_planner(tmp_path / "run")
    game = {"env_name": "normal_form", "game_file": base["env.game_file"]}
    seen, _ = parallel_env(game).reset(seed=0)
    mixed = [*agents.probabilities(seen).values(), planner.probabilities(seen["p"])]
    for agent in range(2):
        values = np.zeros(payoffs.shape[agent])
        for joint in itertools.product(*map(range, payoffs.shape[:3])):
            others = np.prod([mixed[k][joint[k]] for k in range(3) if k != agent])
            values[joint[agent]] += others * payoffs[(*joint, agent)]
        expected = 10 * (values.max() - values @ mixed[agent][: len(values)])
        assert summary[f"final_regret/agent_{agent}"] == pytest.approx(expected, rel=1e-4)
    assert summary["final_regret_is_exact"]


def test_the_pool_finds_the_regret_that_a_saturated_probe_misses(tmp_path):
    engine = run_batch({"ermas.regret": "probe"}, normal_form(tmp_path, TEMPTING)).engine
    always(engine, "agent", [0], 0)
    engine.probe([0], 10)
    assert np.ptp(engine.evaluate([0], 0).returns[..., 0]) == 0
    regret = pooled(engine, Effort(2, 8))
    assert (regret.value.item(), regret.deviation.item()) == (5, "always 1")
    assert regret.constant_gain.item() == 5 and not regret.is_exact


def test_the_running_pool_finds_it_too_and_remembers_it(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ermas.methods.ermas_paper.exact_obstacle", lambda config: "as if it had none"
    )
    changes = NO_META | {"ermas.regret": "pool", "agent_policy.lr": 0}
    runs = run_batch(changes, normal_form(tmp_path, TEMPTING))
    always(runs.engine, "agent", [0], 0)
    assert [runs.iterate()["regret"].item() for _ in range(3)] == [5, 5, 5]


@pytest.mark.slow
def test_even_without_scripts_a_taxpayer_gains_by_working_while_others_idle(
    monkeypatch,
):
    """A working team's policy counts on trade, and must first learn to do without."""
    monkeypatch.setattr("ermas_envs.economy.settings.scripts_of", lambda settings: {})
    changes = {"method": "ermas_paper", "ermas.teams": 2, "ermas.max_checked_agents": 1}
    changes |= {"agent_policy.lr": 0.001, "trainer.num_workers": 2}
    changes |= {"trainer.train_batch_size": 8000}
    # A run of Figure 4 whose taxpayers can learn to work alone. Not all trainings of them can.
    stored = Path(__file__).parent / "rule_planner"
    config = load_config(stored / "resolved.yaml", overrides=changes).points[0].config
    start = Start(*(fit_weights(load_weights(str(stored), r), config, r) for r in ROLES))
    engine = NativeEngine([config], [start], CPU)
    model, weights = engine.models["agent"], engine.agent_weights([0])[:, :, 0]
    weights[:, 0] = constant_policy(model, weights[:, 0], constant_actions(model.role)[DO_NOTHING])
    engine.set_agent_weights(0, weights)
    regret = pooled(engine, Effort(24, 32))
    assert regret.deviation[0, 0, 0] == "probe from another team"
    assert regret.value[0, 0, 0] > 15


def test_luck_in_choosing_among_many_deviations_is_not_counted_as_regret(tmp_path):
    # Every action is worth 0 against a uniform planner, but some are lucky in any few episodes.
    signs = np.random.default_rng(0).permuted(np.tile([1.0, -1.0], (30, 4)), axis=1)
    base = normal_form(tmp_path, np.stack([signs, 0 * signs], axis=-1))
    changes = {"planner_policy.model.custom_model": "random", "ermas.teams": 64}
    regret = pooled(run_batch(changes, base).engine, Effort(1, 8))
    assert (regret.deviation != "none").mean() > 0.9
    assert abs(regret.value.mean()) < 3 * regret.value.std() / 8


def test_the_pool_comes_close_to_the_exact_regret_of_a_grid_game_from_below():
    batch = {"trainer.train_batch_size": 2000, "trainer.sgd_minibatch_size": 500}
    engine = run_batch(batch | {"env.max_time": 49}).engine
    regret, exact = pooled(engine, Effort(60, 400)), exact_regret(engine)
    assert (regret.value > 0.8 * exact).all()
    assert (regret.value < exact + 3 * regret.standard_error).all()


def test_the_relative_rule_gives_the_same_run_at_any_scale_and_steers_regret_to_epsilon(tmp_path):
    logs = []
    for scale in (1, 1024):
        (tmp_path / str(scale)).mkdir()
        base = normal_form(tmp_path / str(scale), scale * COSTLY) | NO_META
        changes = {"ermas.alpha_lr": None, "ermas.regret": "pool", "ermas.epsilon": 2 * scale}
        changes |= {"general.episodes": 3600, "agent_policy.reward_scale": 1 / scale}
        train(tmp_path / str(scale) / "run", changes, base)
        logs.append(rows(tmp_path / str(scale) / "run"))
    small, large = ([row["lambda/agent_0"] for row in log] for log in logs)
    np.testing.assert_allclose(small, large, rtol=1e-4)
    assert np.mean([row["regret/agent_0"] for row in logs[0][100:]]) == pytest.approx(2, abs=0.3)


def test_regret_does_not_overshoot_when_an_agent_leaves_a_sure_action(tmp_path):
    # The agent loses 3 a round by the action that costs the planner 1.
    np.save(tmp_path / "game.npy", np.array([[[0.0, 0.0]], [[3.0, 1.0]]]))
    game = {
        "env_name": "normal_form",
        "game_file": str(tmp_path / "game.npy"),
        "layout": "players_last",
        "episode_length": 10,
    }
    base = {f"env.{key}": value for key, value in game.items()}
    base |= {"method": "ermas_paper", "ermas.epsilon": 1, "general.episodes": 14_000}
    base |= {"trainer.seed": 1, "trainer.num_workers": 2, "trainer.train_batch_size": 400}
    train(tmp_path / "run", {"trainer.sgd_minibatch_size": 200}, base)
    regrets = [row["regret/agent_0"] for row in rows(tmp_path / "run")]
    assert 1 < max(regrets[np.argmin(regrets) :]) < 2


@pytest.mark.parametrize("seed", range(4))
def test_a_constant_in_a_players_payoffs_changes_no_weight(tmp_path, seed):
    generator = np.random.default_rng(seed)
    payoffs = generator.integers(-9, 9, (*generator.integers(2, 4, 3), 3))
    offsets = generator.integers(-9, 9, 3) * 10 ** generator.integers(3, 12, 3)
    for name, table in {"plain": payoffs, "offset": payoffs + offsets}.items():
        (tmp_path / name).mkdir()
        train(tmp_path / name / "run", {}, normal_form(tmp_path / name, table))
    plain, offset = (checkpoint(tmp_path / name / "run").state for name in ("plain", "offset"))
    for name in ("agent_bank/weights", "planner_bank/weights", "multipliers"):
        np.testing.assert_allclose(offset[name], plain[name], atol=1e-6)


def test_epsilon_may_be_a_share_of_the_stakes(tmp_path):
    base = normal_form(tmp_path, TEMPTING)
    # The agent's payoffs have a standard deviation of 0.25, over 10 rounds.
    assert configure({"ermas.epsilon": "20%"}, base).epsilon == 0.5
    assert train(tmp_path / "run", {"ermas.epsilon": "20%"}, base).summary["epsilon"] == 0.5
    with pytest.raises(ermas.InputError, match=r"ermas.epsilon: .*do not vary at all"):
        train(tmp_path / "flat", {"ermas.epsilon": "5%"}, normal_form(tmp_path, np.ones((2, 2, 2))))
    with pytest.raises(ermas.InputError, match=r"ermas.epsilon: .*a number, or a share"):
        configure({"ermas.epsilon": "five%"})


def test_a_run_ends_by_saying_that_regret_exceeds_epsilon_or_the_planner_is_uniform(
    tmp_path, caplog
):
    changes = {"ermas.epsilon": 0.01, "planner_policy.model.custom_model": "ppo_table"}
    with caplog.at_level(logging.WARNING, "ermas"):
        summary = train(tmp_path / "short", changes).summary
    assert summary["final_regret/agent_0"] > 1 and summary["planner_is_nearly_uniform"]
    assert "regret is above ε" in caplog.text and "close to uniform" in caplog.text
    base = normal_form(tmp_path, [[[0, 0], [0, 1]]]) | PLAIN_PPO | {"planner_policy.lr": 0.3}
    assert not train(tmp_path / "learned", {}, base).summary["planner_is_nearly_uniform"]
