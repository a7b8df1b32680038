"""A test is played in the game itself: without training aids, and with the actions as typed."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import ermas
from ermas.config import config_from_dict
from ermas.evaluation.command import plan
from ermas.trials.nominal import nominal_config
from ermas_envs.adapters.foundation import make_scenario
from ermas_envs.device import CPU
from ermas_envs.grid.settings import NMatrixSettings

BRIEF = {"general": {"episodes": 8}}
BRIEF["trainer"] = {"num_workers": 1, "num_envs_per_worker": 4, "evaluation_num_episodes": 4}
BRIEF["trainer"] |= {"train_batch_size": 8, "sgd_minibatch_size": 8}


def returns(folder, env, planners, **options):
    options |= {"config": BRIEF | {"env": env}, "device": "cpu", "progress": False}
    return [row["planner_return"] for row in ermas.evaluate(folder, planners, **options).rows]


def labour(annealing):
    taxes = {"period": 2, "tax_annealing_schedule": annealing}
    components = [{"SimpleLabor": {}}, {"PeriodicBracketTax": taxes}]
    sizes = {"n_agents": 2, "world_size": [1, 1], "episode_length": 2, "labor_cost": 0.01}
    return {"scenario_name": "one-step-economy", "components": components, **sizes}


def capped_labour():
    return make_scenario(labour([100, 0.01]))


def test_foundation_is_tested_without_its_cap_on_taxes(tmp_path):
    def allows_high_rate(env):
        config = BRIEF | {"env": env}
        (trial,) = plan(tmp_path, ["constant:17"], (), config, (), (), None, None).trials
        game = trial.job.config.env.game_class()([trial.job.config.env], 1, CPU)
        game.reset(np.zeros(1, np.int64))
        return game.observe("planner").mask[0, 0, 17]

    direct = {"factory": "ai_economist.foundation:make_env_instance"}
    assert allows_high_rate(direct | {"kwargs": labour([100, 0.01])})
    assert allows_high_rate({"factory": capped_labour})
    assert not capped_labour().reset()["p"]["action_mask"][17]


def test_a_high_tax_in_foundation_scores_as_in_the_game_that_never_had_a_cap(tmp_path):
    def top_and_zero(annealing):
        env = {"factory": "ai_economist.foundation:make_env_instance", "kwargs": labour(annealing)}
        return returns(
            tmp_path / str(annealing), env, ["constant:17", "constant:1"], regret_seeds=0
        )

    top, zero = top_and_zero([100, 0.01])
    assert [top, zero] == top_and_zero(None) and top > 1.05 * zero


class Fee(ParallelEnv):
    """The planner earns the fee that it names, and a `subsidy` that only helps it to learn."""

    training_aids = {"subsidy": 0}  # noqa: RUF012
    possible_agents, episode_length, metadata = ("a", "p"), 1, {}

    def __init__(self, subsidy=0, dtype="float64"):
        self.subsidy, self.dtype = subsidy, np.dtype(dtype).type

    def observation_space(self, player):
        return Discrete(1)

    def action_space(self, player):
        return Box(-1, 3, (), self.dtype) if player == "p" else Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        rewards, self.agents = {"a": actions["a"], "p": float(actions["p"]) + self.subsidy}, []
        return dict.fromkeys(rewards, 0), rewards, dict.fromkeys(rewards, True), {}, {}


def test_an_aid_that_a_users_game_declares_is_off_unless_it_is_asked_for(tmp_path):
    env = {"factory": Fee, "kwargs": {"subsidy": 10}}
    assert returns(tmp_path, env, ["constant:1"], against=["subsidy=5"]) == [1, 6]


def spiteful_grid():
    return NMatrixSettings(env_width=3, max_time=1, n_agents=1, perturb=1.0)


def test_a_built_in_game_keeps_its_aids_behind_a_factory():
    config = config_from_dict({"env": {"factory": spiteful_grid}})
    assert nominal_config(config).env.batched().perturb == 0


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_continuous_action_reaches_the_game_as_typed(tmp_path, dtype):
    np.save(table := tmp_path / "fee.npy", [0.7])
    planners = {"constant": "constant:0.001", "table": table, "function": lambda _: 1 / 3}
    paid = returns(tmp_path / "out", {"factory": Fee, "kwargs": {"dtype": dtype}}, planners)
    assert paid == np.array([0.001, 0.7, 1 / 3], dtype).tolist()


def posted_price():
    def outcome(parameters, values, buys):
        buys = buys * (values >= parameters["price"])
        return buys * (values - parameters["price"] + 0.5), (buys * parameters["price"]).sum(-1)

    return ermas.Mechanism(outcome, {"price": (0, 1)}, [0.6], actions=[1])


def test_a_price_that_equals_the_buyers_value_sells(tmp_path):
    assert returns(tmp_path, {"factory": posted_price}, ["constant:0.6"]) == [0.6]
