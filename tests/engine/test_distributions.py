"""Continuous actions against SciPy's Beta distribution."""

import numpy as np
import pytest
import torch
from scipy import stats

from ermas.engine.distributions import (
    constant_outputs,
    log_prob_and_entropy,
    sample_continuous,
)
from ermas_envs.device import CPU
from ermas_envs.protocol import Role

MIXED = Role((), (3,), bounds=((-1.0, 4.0),))
SHAPES = pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, 2), (7, 3), (900, 100)])


def outputs_of(alpha, beta):
    return torch.tensor([np.log(alpha / beta), np.log((alpha + beta) / 2)], dtype=torch.float32)


def draws(count):
    return torch.from_numpy(np.random.default_rng(0).random((count, 1)))


@SHAPES
def test_samples_follow_the_beta_distribution(alpha, beta):
    samples = sample_continuous(CPU, outputs_of(alpha, beta).expand(20_000, 2), draws(20_000))
    assert stats.kstest(samples[:, 0], stats.beta(alpha, beta).cdf).statistic < 0.012


@SHAPES
def test_log_probability_and_entropy_add_the_discrete_and_the_continuous_part(alpha, beta):
    outputs = torch.cat([torch.zeros(3), outputs_of(alpha, beta)])
    found = log_prob_and_entropy(outputs, torch.tensor([2, 0.875]), torch.tensor([1, 0, 1]), MIXED)
    expected = stats.beta(alpha, beta)
    assert found[0].item() == pytest.approx(expected.logpdf(0.875) - np.log(2), abs=1e-3)
    assert found[1].item() == pytest.approx(expected.entropy() + np.log(2), abs=1e-4)


def test_extreme_outputs_give_actions_in_range_with_finite_log_probabilities():
    outputs = torch.cartesian_prod(*[torch.tensor([-1e4, -30, 0, 19, 1e4])] * 2).repeat(40, 1)
    shares = sample_continuous(CPU, outputs, draws(len(outputs)))
    assert ((shares >= 0) & (shares <= 1)).all()
    for values in log_prob_and_entropy(outputs, shares, None, Role((), (), bounds=((0, 1),))):
        assert values.isfinite().all()


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_constant_continuous_action_is_exact(share):
    outputs = constant_outputs(MIXED, (1, share))
    assert outputs[:3].softmax(0)[1] == 1
    samples = sample_continuous(CPU, outputs[3:].expand(50, 2), draws(50))
    np.testing.assert_allclose(samples, share, atol=1e-7)
