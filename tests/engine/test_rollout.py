"""What a rollout samples and records."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from support.engines import Recurrent, Script, learn, scripted
from support.runs import assert_same_arrays

from ermas.engine.bank import Statistic

MISALIGNED = pytest.mark.parametrize(
    ("steps", "period", "length"),
    [(7, 3, 9), (7, 3, 10), (2, 5, 12), (6, 3, 6), (9, 4, 5), (5, 9, 4)],
)


def test_heads_are_sampled_independently_from_their_masked_softmax():
    batch = scripted(20, envs=500)
    bank = batch.learners["agent"].bank
    logits = np.array([0.5, 50.0, -0.5, 9.0, 1.0, 0.0, -1.0])
    bank.weights.zero_()
    bank.model.named(bank.weights)["logits/bias"][0] = torch.tensor(logits)
    batch.play(20)
    odds = np.exp(logits) * Script.MASK
    joint = np.outer(odds[:3] / odds[:3].sum(), odds[3:] / odds[3:].sum()).ravel()
    taken = np.array(batch.game.taken) @ [4, 1]
    counts = np.bincount(taken.ravel(), minlength=12)
    assert not counts[joint == 0].any()
    assert chisquare(counts[joint > 0], joint[joint > 0] * taken.size).pvalue > 1e-4
    for one, other in [(taken[..., 0], taken[..., 1]), (taken[1:], taken[:-1])]:
        assert (one == other).mean() == pytest.approx((joint**2).sum(), abs=0.02)
    trajectory = batch.trajectories["agent"]
    recorded = trajectory.rows.actions @ [4, 1]
    assert (recorded == taken.reshape(20, -1).T[trajectory.blocks[0].lanes[0]]).all()
    np.testing.assert_allclose(trajectory.rows.log_probs, np.log(joint[recorded]), atol=1e-5)


@MISALIGNED
def test_a_rare_planner_learns_once_from_each_decision_and_all_its_rewards(steps, period, length):
    batch, found = scripted(steps, period=period, length=length, gamma=0.9), []
    trajectory, bank = batch.trajectories["planner"], batch.learners["planner"].bank
    rows, named = trajectory.rows, bank.model.named(bank.weights)
    for _ in range(8):
        batch.play(steps)
        for row in range(trajectory.complete):
            clock = trajectory.features[1, row, 0].item()
            following = rows.values[1, row + 1, 0]
            found.append((clock, rows.rewards[1, row, 0], rows.discounts[1, row], following))
    slope, constant = named["values/kernel"].ravel().tolist()
    decisions = [t for t in range(8 * steps + 1) if t % length % period == 0]
    expected = [
        (
            t % length,
            sum(0.9 ** (k - t) * 3 * (k + 1) for k in range(t, stop)),
            0.9 ** (stop - t) * (stop % length > 0),
            slope * (stop % length) + constant,
        )
        for t, stop in zip(decisions, decisions[1:], strict=False)  # noqa: RUF007
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@MISALIGNED
def test_recurrent_minibatches_reproduce_the_rollouts_probabilities(steps, period, length):
    batch = scripted(steps, period=period, length=length, sits_out=(1,), model=Recurrent, lr=0.0)
    for _ in range(6):
        batch.play(steps)
        for role, learner in batch.learners.items():
            trajectory = batch.trajectories[role]
            if trajectory.complete:
                learn(learner, trajectory)
            if count := trajectory.complete:
                rows, statistics = trajectory.rows, learner.bank.statistics[0]
                errors = (rows.values[:, :count] - rows.targets[:, :count]) ** 2
                expected = errors.sum(-1)[rows.active[:, :count] == 1].mean()
                assert statistics[Statistic.kl].abs() < 1e-7
                assert statistics[Statistic.value_loss] == pytest.approx(expected, rel=1e-5)


def test_memory_lasts_across_rollouts_and_is_cleared_by_each_episode():
    batch, values = scripted(4, length=6, model=Recurrent), []
    for _ in range(3):
        batch.play(4)
        values += batch.trajectories["agent"].rows.values[0, :4].tolist()
    bank = batch.learners["agent"].bank
    features = torch.tensor([[[[clock, 1.0] for clock in range(6)]]])
    starts = torch.zeros(1, 1, 6, dtype=torch.bool)
    whole = bank.model.forward(
        bank.model.named(bank.weights), features, torch.zeros(1, 1, 3), starts
    )
    np.testing.assert_allclose(values, whole.values[0, 0].repeat(2, 1), atol=1e-5)


@MISALIGNED
def test_a_batch_continues_exactly_from_its_state_with_a_decision_open(steps, period, length):
    def advance(batch):
        batch.play(steps)
        for role, learner in batch.learners.items():
            if batch.trajectories[role].complete:
                learn(learner, batch.trajectories[role])

    straight, resumed = (
        scripted(steps, period=period, length=length, model=Recurrent) for _ in "ab"
    )
    for _ in range(6):
        advance(straight), advance(resumed)
        saved, resumed = resumed, scripted(steps, period=period, length=length, model=Recurrent)
        resumed.load_state(saved.state())
        for role, learner in resumed.learners.items():
            learner.bank.load_state(saved.learners[role].bank.state())
    for role, learner in resumed.learners.items():
        assert_same_arrays(learner.bank.state(), straight.learners[role].bank.state())


def test_returns_are_undiscounted_sums_of_the_latest_episode():
    batch = scripted(13, length=6, reward_scale=0.1)
    batch.play(3)
    assert batch.returns()[0, 0].tolist() == [2 * (1 + 2 + 3) * p for p in (1, 2, 3)]
    batch.play(10)
    assert batch.returns()[0, 0].tolist() == [sum(range(7, 13)) * p for p in (1, 2, 3)]
