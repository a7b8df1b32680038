"""The learner's defaults follow a user's game, and a run keeps those that it started with."""

import numpy as np
import pytest
from support.own_games import LEARNER, Guess, Uneven, started
from support.runs import PLAIN_PPO, configure, rows, values

import ermas
from ermas.runs.inputs import load_run_config


class Rescaled(Guess):
    def __init__(self, times=1.0, plus=0.0, steps=5):
        super().__init__(steps)
        self.times, self.plus = times, plus

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {name: self.times * each + self.plus for name, each in rewards.items()}, *rest


class PaidByTheStep(Uneven):
    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, {name: each + 1000 for name, each in rewards.items()}, *rest


def defaults(**kwargs):
    return configure(base={"env.factory": Rescaled, "env.kwargs": kwargs})


def test_the_reward_scale_makes_returns_about_one():
    # Five steps that each pay 1 with probability 1/3 have a mean square of (5/3)² + 5·2/9.
    expected = 1 / np.sqrt(25 / 9 + 10 / 9)
    for times in (1, 1000):
        config = defaults(times=times)
        for policy in (config.agent_policy, config.planner_policy):
            assert policy.reward_scale * times == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("steps", "gamma", "episodes"), [(2, 1, 400), (30, 0.99, 53)])
def test_rollouts_hold_whole_episodes_and_short_ones_are_not_discounted(steps, gamma, episodes):
    config = defaults(steps=steps)
    assert config.trainer.steps_per_env % steps == 0
    assert (config.planner_policy.gamma, config.trainer.evaluation_num_episodes) == (
        gamma,
        episodes,
    )


def test_a_constant_is_subtracted_only_where_episodes_have_one_length():
    offsets = started({"factory": Rescaled, "kwargs": {"plus": 1e6}}).reward_offsets
    assert offsets - 1e6 == pytest.approx(np.full((1, 3), 1 / 3), abs=0.1)
    assert started({"factory": PaidByTheStep}).reward_offsets is None


@pytest.mark.slow
@pytest.mark.parametrize(("times", "plus"), [(1e-6, 0), (1000, 1e9)])
def test_the_default_learner_learns_whatever_the_units_of_the_rewards(tmp_path, times, plus):
    env = {"factory": Rescaled, "kwargs": {"times": times, "plus": plus}}
    config = {"env": env, "general": {"episodes": 1600}}
    summary = ermas.train(tmp_path, config, seed=0, device="cpu", progress=False).summary
    assert (summary["evaluation/planner"] - 5 * plus) / times > 4.5  # Guessing earns 5/3.


def test_a_run_and_its_new_seeds_keep_the_defaults_that_it_started_with(tmp_path):
    def train(episodes, seeds, **overrides):
        config = values(
            {"env.factory": Rescaled, "general.episodes": episodes}, LEARNER | PLAIN_PPO
        )
        run = tmp_path / ("sweep" if seeds else "run")
        options = {"seeds": seeds, "overrides": overrides, "device": "cpu", "progress": False}
        return [each.path for each in ermas.train(run, config, **options).runs]

    earlier_defaults = {"planner_policy.lr": 0.001, "agent_policy.reward_scale": 1.0}
    for before, after in [(None, None), (1, 2)]:
        train(4, before, **earlier_defaults)
        for run in train(8, after):
            config = load_run_config(run)
            assert (config.planner_policy.lr, config.agent_policy.reward_scale) == (0.001, 1)
            assert len(rows(run)) == 2
