"""Advantages against their definitions as forward sums."""

import numpy as np
import pytest
from support.engines import run_batch, scripted
from support.runs import PLAIN_PPO

from ermas.engine.advantages import compute_advantages

STEPS, LENGTH = 10, 6


def gae(rewards, values, gamma, lam):
    """A_t = Σ_k (γλ)^k·δ_{t+k}, to the end of the episode or of the rollout."""
    ends = [(t + 1) % LENGTH == 0 for t in range(STEPS)]
    errors = [rewards[t] + gamma * values[t + 1] * (not ends[t]) - values[t] for t in range(STEPS)]
    stops = [min((t // LENGTH + 1) * LENGTH, STEPS) for t in range(STEPS)]
    return [
        sum((gamma * lam) ** (k - t) * errors[k] for k in range(t, stops[t])) for t in range(STEPS)
    ]


def standardised(x):
    return (x - x.mean()) / x.std()


@pytest.mark.parametrize("raw", [False, True])
def test_each_policy_gets_its_own_gae_standardisation_and_mix(raw):
    gammas, lambdas, scales = [0.9, 0.5], [0.8, 1.0], [1.0, 0.1]
    batch = scripted(
        STEPS, members=2, gamma=gammas, gae_lambda=lambdas, reward_scale=scales, raw_mix=float(raw)
    )
    multipliers = np.array([[0.5, 3.0], [0.0, 100.0]])
    batch.set_objective(
        "agent", np.stack([multipliers, -np.ones((2, 2))], -1) / (1 + multipliers[..., None])
    )
    batch.play(STEPS)
    trajectory = batch.trajectories["agent"]
    rows = trajectory.rows
    rows.values[:] = 5 * np.random.default_rng(0).normal(size=rows.values.shape)
    compute_advantages(trajectory)
    for member in range(2):
        lanes, seats = slice(4 * member, 4 * member + 4), trajectory.blocks[0].lanes[member] % 2
        values, ticks = rows.values[lanes].astype(float), scales[member] * np.arange(1, STEPS + 1)
        expected = np.array(
            [
                gae(np.outer(ticks, [seat + 1, 3]), lane, gammas[member], lambdas[member])
                for seat, lane in zip(seats, values, strict=True)
            ]
        )
        np.testing.assert_allclose(rows.targets[lanes], expected + values[:, :-1], atol=1e-4)
        own, planner, lam = expected[..., 0], expected[..., 1], multipliers[member, seats, None]
        if raw:
            objective = standardised((lam * own - planner) / (1 + lam))
        else:
            objective = (lam * standardised(own) - standardised(planner)) / (1 + lam)
        np.testing.assert_allclose(rows.objective[lanes], objective, atol=1e-4)


def test_without_gae_the_targets_are_monte_carlo_returns():
    changes = {"agent_policy.use_gae": False, "agent_policy.gamma": 0.9, "agent_policy.lambda": 0.1}
    batch = run_batch(PLAIN_PPO | changes).engine.main
    batch.play(15)
    trajectory = batch.trajectories["agent"]
    compute_advantages(trajectory)
    rows = trajectory.rows
    for t in range(10):
        returns = np.einsum("lth,t->lh", rows.rewards[:, t:10], 0.9 ** np.arange(10 - t))
        np.testing.assert_allclose(rows.targets[:, t], returns, atol=1e-4)


def test_rewards_pass_through_steps_sat_out_and_those_do_not_count():
    batch = scripted(6, envs=1, sits_out=(2, 3), gamma=0.5, gae_lambda=0.0)
    batch.play(6)
    trajectory = batch.trajectories["agent"]
    rows = trajectory.rows
    compute_advantages(trajectory)
    assert rows.active.tolist() == [[1] * 6, [1, 1, 0, 0, 1, 1]]
    expected = 2 * (2 + 3 / 2 + 4 / 4) + rows.values[1, 4, 0] / 8
    assert rows.targets[1, 1, 0] == pytest.approx(expected, rel=1e-5)
    counted = rows.objective[rows.active == 1]
    assert (counted.mean(), counted.std()) == pytest.approx((0, 1), abs=1e-5)
