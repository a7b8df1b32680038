"""The two engines share models and games, but not rollouts, advantages, loss or optimiser."""

from functools import partial

import numpy as np
import pytest
from support.engines import flat, run_batch
from support.own_games import base as own_game
from support.runs import ECONOMY, TINY, normal_form

pytestmark = pytest.mark.slow

# With one minibatch the order of rows does not matter. Later epochs reach the clips and the KL.
WHOLE_BATCH = {"trainer.sgd_minibatch_size": 120, "trainer.num_sgd_iter": 3}
TIGHT = {"clip_param": 0.02, "vf_clip_param": 0.02, "kl_coeff": 0.3, "grad_clip": 0.2}
SETTINGS = {f"{side}_policy.{k}": v for side in ("agent", "planner") for k, v in TIGHT.items()} | {
    "agent_policy.gamma": 0.9,
    "agent_policy.lambda": 0.7,
    "agent_policy.reward_scale": 0.5,
    "planner_policy.gamma": 0.8,
    "ermas.initial_lambda": 2,
    "ermas.alpha_lr": 0.1,
    "ermas.use_meta": True,
}
TEAMS = {"ermas.teams": 2, "ermas.team_restart_iterations": 1, "ermas.max_probes": 2}
MIXED_TEAMS = TEAMS | {
    "ermas.epsilon_fractions": [1, 0],
    "ermas.robustness": 0.8,
    "trainer.short_episodes": True,
}
TABLES = {"agent_policy.sharing": "separate", "agent_policy.model.custom_model": "ppo_table"}
BIMATRIX = {"env.env_name": "bimatrix", "agent_policy.sharing": "shared_with_index"}
CURRICULUM = {
    "general.num_training_agents": 2,
    "curriculum": [
        {"name": "one", "env": {"active_agents": 1}, "until": {"steps": 1}},
        {"name": "three", "env": {"active_agents": 3}},
    ],
}
# Back-propagation covers a whole rollout, which the engines cut into sequences differently.
LSTM = {
    "agent_policy.model": ECONOMY["agent_policy.model"] | {"max_seq_len": 9},
    "planner_policy.model": ECONOMY["planner_policy.model"] | {"max_seq_len": 9},
}
SPITE = {
    "ermas.epsilon": 3,
    "ermas.initial_lambda": 1,
    "ermas.alpha_lr": 0.03,
    "ermas.inner_me_iterations": 1,
    "ermas.use_me_weight_sync": False,
    "ermas.use_meta": False,
    "agent_policy.lr": 0.1,
    "agent_policy.entropy_coeff": 0.3,
    "planner_policy.lr": 0.1,
    "planner_policy.entropy_coeff": 0,
    "trainer.num_envs_per_worker": 24,
    "trainer.train_batch_size": 240,
    "trainer.sgd_minibatch_size": 120,
    "trainer.evaluation_num_episodes": 50,
}
rllib_batch = partial(run_batch, engine="rllib")


def assert_in_step(native, rllib, iterations):
    for _ in range(iterations):
        regrets = [runs.iterate()["regret"] for runs in (native, rllib)]
        np.testing.assert_allclose(*regrets, atol=1e-9)
        np.testing.assert_allclose(rllib.engine.returns(), native.engine.returns())
        expected = native.engine.diagnostics()[0]
        assert expected["learner/agent/value_loss"] > 0
        assert rllib.engine.diagnostics()[0] == pytest.approx(
            expected, rel=1e-3, abs=1e-5, nan_ok=True
        )
    for role in ("agent", "planner"):
        # Adam magnifies the rounding of a gradient that is nearly zero.
        differences = np.abs(flat(native.engine, role) - flat(rllib.engine, role))
        assert np.quantile(differences, 0.99) < 1e-5


@pytest.mark.parametrize(
    "changes",
    [MIXED_TEAMS | TABLES, BIMATRIX | {"ermas.mix": "raw"}, CURRICULUM],
    ids=["teams", "raw mix", "curriculum"],
)
def test_a_seed_gives_both_engines_the_same_batches_losses_and_weights(changes):
    changes = WHOLE_BATCH | SETTINGS | changes
    assert_in_step(run_batch(changes, TINY), rllib_batch(changes, TINY), iterations=2)


def test_the_losses_agree_with_masks_memory_a_periodic_planner_and_an_absent_agent():
    pair = [build(SETTINGS | LSTM, ECONOMY) for build in (run_batch, rllib_batch)]
    for game in (runs.engine.main.game for runs in pair):

        def restart(game=game, plain=game.restart):
            plain()
            # Never at a rollout's end: only the native engine carries a decision past that.
            game.active[:, 1] = game.clock not in (2, 3, 6, 18, 19)

        game.restart = restart
    assert_in_step(*pair, iterations=4)


def test_the_losses_agree_in_a_users_game_whose_players_leave_early():
    game = own_game("Motley", "boss") | {"agent_policy.sharing": "separate"}
    changes = SETTINGS | {"trainer.train_batch_size": 30, "trainer.sgd_minibatch_size": 30}
    assert_in_step(run_batch(changes, game), rllib_batch(changes, game), iterations=2)


@pytest.mark.parametrize("build", [run_batch, rllib_batch])
def test_the_agent_spends_epsilon_on_spite_and_the_planner_takes_its_dominant_action(
    build, tmp_path
):
    """Spite costs the agent 1 a step and the planner 2. With ε = 3 in 10 steps, the worst case
    for a planner that earns its own 1 a step is 10 − 2·3."""
    spite, earns = np.indices((2, 2))
    base = normal_form(tmp_path, np.stack([1 - spite, earns - 2 * spite], axis=-1))
    runs, history = build(SPITE, base), []
    for _ in range(60):
        runs.iterate()
        history.append(runs.engine.returns()[0, 0])
    agent_return, planner_return = np.mean(history[20:], axis=0)
    assert agent_return == pytest.approx(10 - 3, abs=0.3)
    assert planner_return == pytest.approx(10 - 2 * 3, abs=0.6)
