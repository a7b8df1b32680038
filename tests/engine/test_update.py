"""The loss, the optimiser and the shuffle against torch's own, or plain arithmetic."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from support.engines import HYPER, learn, run_batch, scripted
from support.runs import PLAIN_PPO
from torch.distributions import Categorical

from ermas.engine.advantages import compute_advantages
from ermas.engine.bank import Hyper, Statistic
from ermas.engine.ppo import Minibatch, RoleLearner, UpdatePlan, ppo_loss
from ermas.engine.shuffling import shuffled
from ermas_envs.protocol import Role


def row_terms(logits, values, actions, mask, old_log_prob, old_values, advantage, targets):
    """One row's policy loss, value loss, entropy, KL and log barrier, for heads of 3 and 4."""
    heads = [Categorical(logits=x) for x in logits.masked_fill(mask == 0, -math.inf).split([3, 4])]
    log_ratio = sum(h.log_prob(a) for h, a in zip(heads, actions, strict=True)) - old_log_prob
    ratio, clip, limit = log_ratio.exp(), HYPER["clip_param"], HYPER["vf_clip_param"]
    gain = advantage * (ratio.clamp(max=1 + clip) if advantage > 0 else ratio.clamp(min=1 - clip))
    limited = torch.minimum(torch.maximum(values, old_values - limit), old_values + limit)
    errors = [
        max((v - t) ** 2, (c - t) ** 2) for v, c, t in zip(values, limited, targets, strict=True)
    ]
    entropy = sum(head.entropy() for head in heads)
    barrier = -sum(head.logits[head.probs > 0].mean() for head in heads)
    return torch.stack([-gain, sum(errors), entropy, ratio - 1 - log_ratio, barrier])


def total(terms):
    return terms @ torch.tensor(
        [
            1,
            HYPER["vf_loss_coeff"],
            -HYPER["entropy_coeff"],
            HYPER["kl_coeff"],
            HYPER["barrier_coeff"],
        ]
    )


def test_the_loss_is_the_weighted_sum_of_each_rows_clipped_terms():
    generator = torch.Generator().manual_seed(0)
    logits, values, old, targets = (
        torch.randn(2, 30, n, generator=generator) for n in (7, 2, 2, 2)
    )
    log_probs, objective = torch.randn(2, 2, 30, generator=generator)
    actions = 2 * torch.randint(2, (2, 30, 2), generator=generator)
    masks = torch.tensor([1, 0, 1, 1, 1, 1, 0], dtype=torch.uint8).expand(2, 30, 7)
    weights = (torch.arange(30) % 3 > 0).expand(2, 30) / 20
    batch = Minibatch(actions, log_probs - 2, old, objective, targets, weights, masks)
    hyper = torch.tensor([[HYPER[column.name] for column in Hyper]] * 2)
    loss, terms = ppo_loss(logits, values, batch, hyper, Role((), (3, 4)))
    columns = (logits, values, actions, masks, log_probs - 2, old, objective, targets)
    for policy in range(2):
        each = [row_terms(*(c[policy, row] for c in columns)) for row in range(30) if row % 3]
        torch.testing.assert_close(terms[policy], torch.stack(each).mean(0)[:4])
        torch.testing.assert_close(loss[policy], total(torch.stack(each).mean(0)))


def test_an_update_is_torch_adam_on_active_rows_with_each_policys_own_rate_and_clip():
    rates, clips, epochs = [0.05, 0.01], [0.1, 1e9], 6
    batch = scripted(6, members=2, envs=1, sits_out=(2, 3), lr=rates, grad_clip=clips)
    batch.play(6)
    trajectory, bank = batch.trajectories["agent"], batch.learners["agent"].bank
    compute_advantages(trajectory)
    rows, before = trajectory.tensors, bank.weights.clone()
    RoleLearner(bank, UpdatePlan(epochs, 1, 1)).learn(trajectory)
    recorded = (rows.actions, trajectory.masks, rows.log_probs, rows.values, rows.objective)
    for policy in range(2):
        weights = before[policy, None].clone().requires_grad_()
        adam, norms = torch.optim.Adam([weights], lr=rates[policy]), []
        for _ in range(epochs):
            output = bank.model.forward(bank.model.named(weights), trajectory.features[None])
            columns = (output.logits[0], output.values[0], *recorded, rows.targets)
            places = [(lane, row) for lane, row in rows.active.nonzero() if lane // 2 == policy]
            adam.zero_grad()
            total(
                torch.stack([row_terms(*(c[at] for c in columns)) for at in places]).mean(0)
            ).backward()
            norms.append(torch.nn.utils.clip_grad_norm_([weights], clips[policy]).item())
            adam.step()
        assert min(norms) > clips[0]
        torch.testing.assert_close(bank.weights[policy], weights[0].detach(), atol=2e-5, rtol=0)
        assert bank.statistics[policy, Statistic.grad_norm] == pytest.approx(np.mean(norms), 1e-4)


def test_a_policy_whose_players_all_sat_out_does_not_move():
    batch = scripted(6, members=2, envs=1)
    learner, trajectory = batch.learners["agent"], batch.trajectories["agent"]
    batch.play(6), learn(learner, trajectory), batch.play(6)
    before = learner.bank.state()
    trajectory.rows.active[:2] = 0
    learn(learner, trajectory)
    for name in ("weights", "momentum", "variance", "steps"):
        after = learner.bank.state()[name]
        assert np.array_equal(after[0], before[name][0])
        assert not np.array_equal(after[1], before[name][1])


def test_the_kl_penalty_grows_above_its_target_and_shrinks_below():
    def after_one_update(target):
        changes = {"agent_policy.kl_coeff": 0.2, "agent_policy.kl_target": target}
        engine = run_batch(PLAIN_PPO | changes).engine
        engine.train()
        return [engine.diagnostics()[0][f"learner/agent/{key}"] for key in ("kl", "kl_coeff")]

    kl = after_one_update(1.0)[0]
    adapted = [after_one_update(kl * factor)[1] for factor in (0.4, 0.6, 1.9, 2.1)]
    assert adapted == pytest.approx([0.3, 0.2, 0.2, 0.1])


def test_each_policy_takes_the_configured_number_of_minibatches():
    changes = {"trainer.num_sgd_iter": 2, "planner_policy.minibatches": 5}
    engine = run_batch(PLAIN_PPO | changes).engine
    engine.train()
    assert engine.learners["agent"].bank.steps.tolist() == [2 * math.ceil(120 / 50)]
    assert engine.learners["planner"].bank.steps.tolist() == [2 * 5]


def orders(count, draws):
    """The orders of four policies, after each of many Adam steps."""
    bank, found = scripted(1, members=4).learners["agent"].bank, []
    for _ in range(draws // 4):
        found.append(shuffled(bank, np.arange(4), count).numpy())
        bank.steps += 1
    return np.concatenate(found)


@pytest.mark.parametrize("count", [1, 2, 3, 31, 32, 33, 64, 65, 1000, 45_000])
def test_the_shuffle_is_a_permutation(count):
    assert (np.sort(orders(count, 8)) == np.arange(count)).all()


@pytest.mark.parametrize("count", [12, 120, 1024])
def test_any_row_lands_in_any_minibatch_whatever_its_neighbours_do(count):
    minibatch = np.argsort(orders(count, 2000)) * 4 // count
    for row in (0, 1, count // 2, count - 1):
        assert chisquare(np.bincount(minibatch[:, row], minlength=4)).pvalue > 1e-5
    for gap in (1, 2, 8, count // 2):
        together = (minibatch[:, gap:] == minibatch[:, :-gap]).mean()
        assert together == pytest.approx((count / 4 - 1) / (count - 1), abs=0.05), gap
