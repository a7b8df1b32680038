"""Probes, multipliers, the meta step, teams and schedules."""

import numpy as np
import pytest
from support.engines import always, flat, probe_weights, run_batch, set_multipliers
from support.runs import PLAIN_PPO, assert_same_arrays, normal_form

from ermas.regret.measure import mean_and_error, paired_gains

STAY, UP, DOWN = range(3)
SHARINGS = pytest.mark.parametrize("sharing", ["shared", "shared_with_index", "separate"])
SYNC = pytest.mark.parametrize("sync", [True, False])
EXACT = {"ermas.regret": "exact", "ermas.use_me_trainers": False}


@SYNC
def test_probes_face_the_current_planner_and_the_current_others(sync):
    engine = run_batch({"agent_policy.sharing": "separate"}).engine
    for action, edge in ((UP, 2), (DOWN, 0)):
        always(engine, "planner", [0], action)
        always(engine, "agent", [1], action)
        engine.probe([0, 1, 2], 1, sync)
        # The probes of agents 0 and 2, five steps or more into an episode.
        cells = engine.save()[0]["probes/game/position"].reshape(3, 8, 4)[[0, 2]]
        assert (cells[..., [1, 3]] == edge).all()
        engine.probe([0, 1, 2], 1, sync)


@SYNC
@SHARINGS
def test_probing_moves_only_the_probes_that_were_asked_for(sync, sharing):
    changes = {"ermas.max_probes": 1, "agent_policy.sharing": sharing}
    engine = run_batch(changes).engine
    before, probes = engine.save()[0], probe_weights(engine)
    agents, planner = flat(engine, "agent"), flat(engine, "planner")
    engine.probe([1], 2, sync)
    engine.evaluate([1], 0)
    assert (probe_weights(engine) != probes).any(axis=1).tolist() == [False, True, False]
    assert (flat(engine, "agent") == agents).all() and (flat(engine, "planner") == planner).all()
    main = [name for name in before if name.startswith(("main/", "planner_bank/"))]
    assert_same_arrays(*({k: state[k] for k in main} for state in (before, engine.save()[0])))


@SYNC
def test_a_probe_starts_from_its_agent_only_with_weight_sync(sync):
    runs = run_batch({"ermas.use_me_weight_sync": sync, "agent_policy.sharing": "separate"})
    engine = runs.engine
    engine.probe([0, 1, 2], 1)
    engine.train()
    own = probe_weights(engine)
    engine.set_hyperparameter("agent", "lr", np.zeros(1))
    runs.iterate()
    assert (probe_weights(engine) == (flat(engine, "agent") if sync else own)).all()


def test_a_probe_ignores_the_multipliers():
    engines = [run_batch().engine for _ in range(2)]
    set_multipliers(engines[0], np.zeros((1, 1, 3)))
    for engine in engines:
        engine.probe([0, 1, 2], 2)
    assert (probe_weights(engines[0]) == probe_weights(engines[1])).all()


def test_evaluation_pairs_episodes_and_seats_each_probe_for_its_own_agent_only():
    runs = run_batch({"trainer.evaluation_num_episodes": 6})
    engine, rewards = runs.engine, runs.configs[0].env.markov().rewards.reshape(3, 3, 3, 3, 4)
    returns = engine.evaluate([0, 1, 2], 0).returns[0, 0]
    assert (returns == returns[0]).all() and len(np.unique(returns[0, :, 0])) == 6
    assert (engine.evaluate([0, 1, 2], 1).returns[0, 0] != returns).all()
    always(engine, "planner", [0], UP)
    always(engine, "agent", engine.layout.slots.ravel(), UP)
    always(engine, "agent", [engine.layout.probe_slots[0, 0, 1]], DOWN)
    returns = engine.evaluate([0, 1, 2], 0).returns[0, 0]
    for member, corner in enumerate([(2, 2, 2, 2), (2, 2, 2, 2), (2, 0, 2, 2), (2, 2, 2, 2)]):
        # The first step reaches any cell, and the other nine are spent in the corner.
        first = returns[member] - 9 * rewards[corner]
        assert np.isclose(first[:, None], rewards.reshape(-1, 4)).all(-1).any(-1).all()


def test_regret_is_the_mean_paired_gain_with_its_standard_error():
    returns = np.zeros((1, 1, 2, 4, 3))
    returns[0, 0, :, :, 1] = [[10, 20, 30, 40], [11, 23, 31, 43]]
    regret, error = mean_and_error(paired_gains(returns, [1]))
    np.testing.assert_allclose([regret[0, 0], error[0, 0]], [[2], [3**-0.5]])


@pytest.mark.parametrize(("epsilon", "direction"), [(-30.0, 1), (30.0, -1)])
def test_lambda_rises_when_regret_exceeds_epsilon_and_falls_otherwise(epsilon, direction):
    runs = run_batch({"ermas.epsilon": epsilon, "ermas.alpha_lr": 0.02})
    for _ in range(3):
        before, regret = runs.method.state["multipliers"].copy(), runs.iterate()["regret"]
        np.testing.assert_allclose(
            runs.method.state["multipliers"], before + 0.02 * (regret - epsilon)
        )
        assert (np.sign(runs.method.state["multipliers"] - before) == direction).all()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"ermas.epsilon": -1e6}, 100),
        ({"ermas.epsilon": 1e6}, 0),
        ({"ermas.initial_lambda": 10000, "ermas.freeze_alpha": True}, 10000),
        ({"ermas.initial_lambda": 10000, "ermas.use_me_trainers": False}, 10000),
    ],
)
def test_only_updates_keep_lambda_between_0_and_100(changes, expected):
    runs = run_batch(changes)
    runs.iterate()
    assert (runs.method.state["multipliers"] == expected).all()
    shares = runs.engine.main.trajectories["agent"].rows.objective_weights
    np.testing.assert_allclose(shares * (1 + expected), [[expected, -1]] * 24, rtol=1e-6)


def test_lambda_is_fixed_without_probes_even_where_regret_could_be_exact(tmp_path):
    base = normal_form(tmp_path, np.arange(24).reshape(2, 2, 2, 3))
    changes = {"ermas.initial_lambda": 3, "ermas.use_me_trainers": False, "ermas.use_meta": False}
    runs = run_batch(changes, base)
    runs.iterate()
    assert (runs.method.state["multipliers"] == 3).all()


@pytest.mark.parametrize(("frozen", "key"), [("planner", "planner"), ("agent", "agents")])
def test_frozen_weights_stay_identical_while_the_others_learn(frozen, key):
    runs = run_batch({f"general.train_{key}": False, "ermas.use_meta": frozen == "planner"})
    before = {role: flat(runs.engine, role) for role in ("agent", "planner")}
    runs.iterate(), runs.iterate()
    for role, weights in before.items():
        assert (flat(runs.engine, role).tobytes() == weights.tobytes()) == (role == frozen)


@SHARINGS
@pytest.mark.parametrize(("multiplier", "beta"), [(3.0, 0.6), (50.0, 2.0)])
def test_the_meta_step_leaves_each_probe_in_turn_and_spares_the_critic(sharing, multiplier, beta):
    changes = {"agent_policy.sharing": sharing, "ermas.initial_lambda": multiplier}
    changes |= {"ermas.freeze_alpha": True, "ermas.metascale": 0.2}
    without, stepped = (run_batch(changes | {"ermas.use_meta": on}) for on in (False, True))
    without.iterate(), stepped.iterate()
    tensors = without.engine.weights(0, "agent").tensors
    critic = np.concatenate([[("values" in name)] * t[0].size for name, t in tensors.items()])
    expected = flat(without.engine, "agent")
    for agent, probe in enumerate(probe_weights(without.engine)):
        own = expected[agent % len(expected)]
        own += beta * (own - probe) * ~critic
    np.testing.assert_allclose(flat(stepped.engine, "agent"), expected, atol=1e-5)


def test_probes_rotate_evenly_and_only_probed_agents_change_lambda():
    runs, turns = run_batch({"ermas.max_probes": 2}), np.zeros(3)
    for _ in range(3):
        before, regrets = runs.method.state["multipliers"].copy(), runs.iterate()
        probed, (row,) = np.isfinite(regrets["regret"][0, 0]), runs.rows
        assert (
            probed.sum() == 2
            and ((runs.method.state["multipliers"] != before)[0, 0] == probed).all()
        )
        assert [f"regret/agent_{agent}" in row for agent in range(3)] == probed.tolist()
        assert row["perf/steps_per_s"] * row["perf/iteration_s"] == pytest.approx(120 * (1 + 2 * 2))
        turns += probed
    assert turns.tolist() == [2, 2, 2]


def test_evenly_spaced_agents_supply_a_shared_policys_gradient():
    changes = {"env.num_players": 4, "env.env_width": 2, "general.num_training_agents": 2}
    engine = run_batch(PLAIN_PPO | changes).engine
    assert set(engine.main.trajectories["agent"].blocks[0].lanes.ravel() % 4) == {0, 2}
    always(engine, "agent", [0], UP)
    engine.main.play(5)
    assert (engine.save()[0]["main/game/position"][:, :4] == 1).all()


def test_separate_policies_all_learn_whatever_num_training_agents_is():
    changes = {"agent_policy.sharing": "separate", "general.num_training_agents": 1}
    engine = run_batch(PLAIN_PPO | changes).engine
    before = flat(engine, "agent")
    engine.train()
    assert (flat(engine, "agent") != before).any(axis=1).all()


def test_one_planner_learns_from_all_teams_and_the_oldest_team_restarts():
    changes = {"ermas.teams": 3, "ermas.team_restart_iterations": 2, "agent_policy.lr": 0.0}
    runs, restarted = run_batch(changes | {"ermas.epsilon": -100.0, "ermas.alpha_lr": 0.1}), []
    assert runs.engine.main.trajectories["planner"].blocks[0].lanes.shape == (1, 3 * 8)
    assert len(np.unique(flat(runs.engine, "agent"), axis=0)) == 3
    ages = np.zeros(3)
    for _ in range(9):
        before = flat(runs.engine, "agent")
        runs.iterate()
        new = (flat(runs.engine, "agent") != before).any(axis=1)
        restarted.append(np.flatnonzero(new).tolist())
        ages = np.where(new, 1, ages + 1)
        # Probes that cannot learn have no regret, so λ grows by α·100 an iteration.
        np.testing.assert_allclose(runs.method.state["multipliers"][0].T, [8 + 10 * ages] * 3)
    assert restarted == [[], [], [0], [], [1], [], [2], [], [0]]


@pytest.mark.parametrize("stretch", [1, 2])
def test_schedules_are_piecewise_linear_in_steps_and_stretch_with_the_budget(stretch):
    changes = {
        "agent_policy.lr_schedule": [[120, 0.004], [360, 0.002]],
        "planner_policy.entropy_coeff_schedule": [[0, 0.0], [240, 1.0]],
        "general.episodes": 100 * stretch,
        "general.schedule_episodes": 100,
    }
    runs, found = run_batch(PLAIN_PPO | changes), []
    for _ in range(5 * stretch):
        runs.iterate()
        figures = runs.engine.diagnostics()[0]
        found.append([figures["learner/agent/lr"], figures["learner/planner/entropy_coeff"]])
    expected = [[0.004, 0], [0.004, 0.5], [0.003, 1], [0.002, 1], [0.002, 1]]
    np.testing.assert_allclose(found[::stretch], expected, rtol=1e-6)


@SHARINGS
def test_exact_regret_is_the_best_deviations_gain_and_drives_lambda(sharing):
    changes = {"env.num_players": 2, "agent_policy.sharing": sharing, "ermas.epsilon": 1.0}
    runs = run_batch(EXACT | changes)
    always(runs.engine, "planner", [0], STAY)
    always(runs.engine, "agent", runs.engine.layout.slots.ravel(), STAY)
    rewards, expected = runs.configs[0].env.markov().rewards.reshape(3, 3, 3, 3), []
    for agent in range(2):
        pay = np.moveaxis(rewards[..., agent], agent, 0)
        value = np.zeros_like(pay)
        for _ in range(10):
            value = np.stack([(pay + value)[max(x - 1, 0) : x + 2].max(axis=0) for x in range(3)])
        expected.append((value - 10 * pay).mean())
    runs.iterate()
    (row,) = runs.rows
    for agent, regret in enumerate(expected):
        assert row[f"exact_regret/agent_{agent}"] == pytest.approx(regret)
        assert row[f"lambda/agent_{agent}"] == pytest.approx(8 + 0.01 * (regret - 1))


def test_logging_exact_regret_changes_nothing_else():
    logged, plain = run_batch({"ermas.log_exact_regret": True}), run_batch()
    logged.iterate(), plain.iterate()
    for key in ("exact_regret/agent_0", "exact_regret/agent_2"):
        assert logged.rows[0][key] > 0 and key not in plain.rows[0]
    assert_same_arrays(logged.save()[0].state, plain.save()[0].state)
