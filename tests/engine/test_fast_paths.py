"""Table rollouts and the fused update against step-by-step play and the update in torch."""

import inspect

import numpy as np
import pytest
from scipy.special import polygamma
from support.engines import claim_threads, learn, run_batch, scripted, set_multipliers
from support.runs import TINY

from ermas.engine import assembly
from ermas.engine.fast.beta import digammas
from ermas.engine.fast.dense_learner import DenseLearner
from ermas.engine.fast.table_learner import TableLearner
from ermas.engine.ppo import RoleLearner
from ermas.engine.softmax import exp_below_zero
from ermas_envs.economy.game import EconomyGame
from ermas_envs.protocol import Field, Role

pytestmark = pytest.mark.threads

MODELS = {
    "linear": {"custom_model": "ppo_linear"},
    "fc": {"custom_model": "ppo_fc"},
    "tabular": {"custom_model": "ppo_table"},
    "trunk": {
        "custom_model": "ppo_fc",
        "custom_model_config": {"shared_n": [9, 5], "pre_logits_n": [], "pre_values_n": [4, 3]},
    },
}
# Small limits and several epochs, so that every clip is reached. The value's limit is no multiple
# of the rate, or Adam's first step would put a linear critic exactly on the kink of the loss.
CLIPPING = {
    "lr": 0.01,
    "clip_param": 0.05,
    "vf_clip_param": 0.053,
    "kl_coeff": 0.3,
    "grad_clip": 0.5,
}


def test_the_kernels_are_marked_as_up_to_date_with_the_update_in_torch():
    assert assembly.update_digest() == assembly.UPDATE_IN_KERNELS


def test_an_edit_to_the_update_in_torch_switches_the_kernels_off(monkeypatch, tmp_path):
    edited = tmp_path / "ppo.py"
    edited.write_text(inspect.getsource(assembly.ppo).replace("means[:, 0]", "2 * means[:, 0]"))
    monkeypatch.setattr(assembly.ppo, "__file__", str(edited))
    monkeypatch.setattr(assembly, "kernels_compute", assembly.kernels_compute.__wrapped__)
    assert {type(each) for each in run_batch().engine.learners.values()} == {RoleLearner}


def engines(monkeypatch, changes, base=TINY):
    """The same run with fused tables, with tables in torch, and step by step."""
    fused = run_batch(changes, base).engine
    monkeypatch.setattr("ermas.engine.assembly.can_fuse", lambda model: False)
    tables = run_batch(changes, base).engine
    plain = run_batch(changes | {"trainer.fast_paths": False}, base).engine
    learners = [engine.learners["agent"] for engine in (fused, tables, plain)]
    assert [type(each) for each in learners] == [TableLearner, RoleLearner, RoleLearner]
    assert [bool(each.tables) for each in learners] == [True, True, False]
    return fused, tables, plain


@pytest.mark.parametrize("game", ["nmatrix", "bimatrix"])
@pytest.mark.parametrize("sharing", ["shared", "shared_with_index", "separate"])
def test_a_table_rollout_records_what_stepwise_play_does(monkeypatch, game, sharing):
    changes = {"env.env_name": game, "agent_policy.sharing": sharing, "ermas.teams": 2}
    *fast, plain = engines(monkeypatch, changes | {"env.dr": 0.3, "env.action_perturb": 0.2})
    for engine in (*fast, plain):
        engine.main.play(15), engine.main.play(15)
    for engine in fast:
        np.testing.assert_array_equal(engine.returns(), plain.returns())
        np.testing.assert_array_equal(
            engine.evaluate([1], 3).returns, plain.evaluate([1], 3).returns
        )
        for role in ("agent", "planner"):
            found, expected = (e.main.trajectories[role].rows for e in (engine, plain))
            for name in ("actions", "log_probs", "values", "rewards", "discounts", "active"):
                np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("sharing", ["shared", "shared_with_index", "separate"])
def test_the_fused_update_equals_the_one_in_torch(monkeypatch, model, sharing):
    monkeypatch.setattr("ermas.engine.fast.table_learner.ROWS_PER_PART", 50)
    changes = {"agent_policy.sharing": sharing, "trainer.num_sgd_iter": 3, "ermas.teams": 2}
    for section in ("agent_policy", "planner_policy"):
        changes |= {f"{section}.{k}": v for k, v in (CLIPPING | {"model": MODELS[model]}).items()}
    *fast, plain = engines(monkeypatch, changes)
    for engine in (*fast, plain):
        engine.probe([0, 1, 2], 1)
        set_multipliers(engine, [[[0, 1, 9], [2, 3, 4]]])
        engine.train()
    for engine in fast:
        for role in ("agent", "planner"):
            found, expected = (e.learners[role].bank.state() for e in (engine, plain))
            assert (expected["steps"] == 9).all()
            for name in ("weights", "statistics", "hyper", "steps"):
                np.testing.assert_allclose(found[name], expected[name], 1e-3, 2e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "tabular"])
@pytest.mark.parametrize("sharing", ["shared", "shared_with_index", "separate"])
def test_normal_form_tables_play_and_learn_as_torch_does(monkeypatch, tmp_path, model, sharing):
    """The agents have 2, 1 and 4 actions, so two of them are masked, and one has no choice."""
    np.save(tmp_path / "game.npy", np.random.default_rng(0).normal(size=(2, 1, 4, 3, 4)))
    env = {"env_name": "normal_form", "game_file": str(tmp_path / "game.npy"), "episode_length": 7}
    agents = CLIPPING | {"model": MODELS[model], "sharing": sharing}
    trainer = {"seed": 0, "num_workers": 1, "train_batch_size": 120, "sgd_minibatch_size": 40}
    base = {"env": env, "agent_policy": agents, "planner_policy": CLIPPING, "trainer": trainer}
    changes = {"method": "ermas_paper", "ermas.teams": 2, "trainer.num_sgd_iter": 2}
    *fast, plain = engines(monkeypatch, changes, base)
    for engine in (*fast, plain):
        engine.probe([0, 1, 2], 1)
        set_multipliers(engine, [[[0, 1, 9], [2, 3, 4]]])
        engine.train()
    for engine in fast:
        assert_same_learning(engine, plain)
        np.testing.assert_array_equal(*(e.evaluate([1], 3).returns for e in (engine, plain)))


def test_a_fused_update_does_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr("ermas.engine.fast.table_learner.ROWS_PER_PART", 20)
    states = []
    for threads in (1, 3):
        claim_threads(monkeypatch, threads)
        runs = run_batch({"ermas.teams": 2})
        runs.iterate(), runs.iterate()
        states.append(runs.save()[0].state)
    np.testing.assert_equal(*states)


def economy(model, multi_action=False, **tax):
    tax = {"PeriodicBracketTax": {"period": 5, "tax_annealing_schedule": [-1, 0.5]} | tax}
    components = [{"Build": {}}, {"ContinuousDoubleAuction": {}}, {"Gather": {}}, tax]
    env = {"env_name": "aie", "observations": "compact", "components": components}
    env |= {
        "episode_length": 20,
        "starting_agent_coin": 4,
        "multi_action_mode_agents": multi_action,
    }
    policy = CLIPPING | {"model": model}
    trainer = {"seed": 0, "num_workers": 1, "train_batch_size": 92, "sgd_minibatch_size": 46}
    trainer |= {"num_sgd_iter": 3, "evaluation_num_episodes": 2}
    return {"env": env, "agent_policy": policy, "planner_policy": dict(policy), "trainer": trainer}


def assert_same_learning(fast, plain):
    for role in ("agent", "planner"):
        found, expected = (e.learners[role].bank.state() for e in (fast, plain))
        assert expected["steps"].any()
        for name in ("weights", "statistics", "hyper", "steps"):
            np.testing.assert_allclose(found[name], expected[name], 1e-3, 2e-4, err_msg=name)


def layers(shared, logits, values):
    sizes = {"shared_n": shared, "pre_logits_n": logits, "pre_values_n": values}
    return {"custom_model": "ppo_fc", "custom_model_config": sizes}


DENSE_CASES = {
    "a trunk alone": (economy(layers([64, 64], [], [])), {}),
    "every tile of the product": (economy(layers([113], [33], [7, 18])), {}),
    "linear, several heads": (economy(MODELS["linear"], multi_action=True), {}),
    "own policies": (economy(MODELS["trunk"]), {"agent_policy.sharing": "separate"}),
    "the index": (economy(MODELS["fc"]), {"agent_policy.sharing": "shared_with_index"}),
    "commitment": (economy(MODELS["trunk"]), {"general.planner_commits": True}),
    "some agents frozen": (economy(MODELS["trunk"]), {"general.num_training_agents": 2}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", DENSE_CASES)
def test_dense_kernels_play_and_learn_as_torch_does(case, monkeypatch):
    monkeypatch.setattr("ermas.engine.fast.dense_learner.ROWS_PER_SHARD", 40)
    base, changes = DENSE_CASES[case]
    changes = changes | {"method": "ermas_paper", "ermas.teams": 2}
    fast, plain = (
        run_batch(changes | {"trainer.fast_paths": each}, base).engine for each in (True, False)
    )
    assert [type(each.learners["agent"]) for each in (fast, plain)] == [DenseLearner, RoleLearner]
    np.testing.assert_array_equal(*(each.evaluate([1], 3).returns for each in (fast, plain)))
    for engine in (fast, plain):
        set_multipliers(engine, [[[0, 1, 9, 2], [2, 3, 4, 0]]])
        engine.probe([0, 1, 2, 3], 1)
        engine.train()
    assert_same_learning(fast, plain)
    found, expected = (each.main.state() for each in (fast, plain))
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0.1, 5.0])
def test_dense_kernels_sample_and_learn_continuous_actions_as_torch_does(spread):
    """A wide `spread` of the outputs reaches every limit on the shapes of the Beta distribution."""
    agents = Role((Field("clock", (2,)),), (3, 4), True, bounds=((-1.0, 2.0), (0.0, 0.1)))
    planner = Role((Field("clock", (2,)),), (), bounds=((5.0, 9.0),))
    banks = []
    for kind in (DenseLearner, RoleLearner):
        batch = scripted(6, 8, 5, sits_out=(2,), learner=kind, roles=(agents, planner))
        for learner in batch.learners.values():
            noise = np.random.default_rng(0).normal(0, spread / 3, learner.bank.weights.shape)
            learner.bank.weights.numpy()[:] = noise
        batch.play(6)
        for role, learner in batch.learners.items():
            learn(learner, batch.trajectories[role])
        banks.append([batch.game.taken, *(each.bank.state() for each in batch.learners.values())])
    (taken, *found), (expected_taken, *expected) = banks
    np.testing.assert_allclose(taken, expected_taken, atol=1e-4)
    for own, other in zip(found, expected, strict=True):
        scale = abs(other["momentum"]).max(axis=1, keepdims=True)  # It is a tenth of the gradient.
        np.testing.assert_allclose(own["momentum"] / scale, other["momentum"] / scale, atol=1e-3)
        np.testing.assert_allclose(own["statistics"], other["statistics"], 1e-3, 1e-3)


def test_the_digamma_series_match_the_library():
    points = np.geomspace(0.05, 1e5, 200)
    expected = np.stack([polygamma(0, points), polygamma(1, points)], axis=1)
    np.testing.assert_allclose([digammas(x) for x in points], expected, rtol=1e-8, atol=1e-10)


@pytest.mark.slow
def test_dense_results_do_not_depend_on_threads_groups_or_repeated_launches(monkeypatch):
    monkeypatch.setattr("ermas.engine.fast.dense_learner.ROWS_PER_SHARD", 20)

    def state(threads):
        claim_threads(monkeypatch, threads)
        runs = run_batch({"method": "ermas_paper"}, economy(MODELS["trunk"]))
        runs.iterate(), runs.iterate()
        return runs.save()[0].state

    expected = state(1)
    np.testing.assert_equal(state(3), expected)
    monkeypatch.setattr("ermas_envs.economy.game.EconomyGame.independent_steps", False)
    np.testing.assert_equal(state(2), expected)


@pytest.mark.slow
def test_python_code_that_a_subclass_adds_to_a_step_is_never_skipped():
    class Counting(EconomyGame):
        steps = 0

        def step(self, *actions):
            self.steps += 1
            super().step(*actions)

    engine = run_batch(base=economy(MODELS["trunk"])).engine
    game = engine.main.game
    assert game.independent_steps
    game.__class__ = Counting
    engine.train()
    assert game.steps == engine.main.steps


def test_the_vector_exponential_matches_the_library():
    points = -np.geomspace(1e-6, 30, 300, dtype=np.float32)
    found = np.array([exp_below_zero(x) for x in points])
    np.testing.assert_allclose(found, np.exp(points.astype(float)), rtol=1e-4)
    np.testing.assert_allclose(found, np.exp(points.astype(float)), rtol=0, atol=1e-6)
