import numpy as np
import pytest
import torch

from ermas.models.dense import Dense, Random
from ermas_envs.protocol import Field, Role

ROLE = Role((Field("seen", (5,)),), (3, 2))
SHAPES = pytest.mark.parametrize("layers", [((), (), ()), ((), (4,), (6,)), ((7, 4), (3, 2), ())])


def sample(model):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(2, model.size, generator=generator)
    return weights, torch.randn(2, 8, 4, 5, generator=generator)


@SHAPES
def test_each_policy_is_its_own_relu_network(layers):
    model = Dense(ROLE, 2, *layers)
    weights, features = sample(model)
    named = model.named(weights)
    output = model.forward(named, features)
    for policy in range(2):
        own = {name: tensor[policy].numpy() for name, tensor in named.items()}
        for head, depth in (("logits", len(layers[1])), ("values", len(layers[2]))):
            hidden = [f"shared{k}" for k in range(len(layers[0]))]
            x = features[policy].numpy()
            for layer in hidden + [f"pre_{head}{k}" for k in range(depth)]:
                x = np.maximum(x @ own[f"{layer}/kernel"] + own[f"{layer}/bias"], 0)
            expected = x @ own[f"{head}/kernel"] + own[f"{head}/bias"]
            np.testing.assert_allclose(getattr(output, head)[policy], expected, atol=1e-4)
    without_critic = model.forward(named, features, critic=False)
    assert without_critic.values is None and torch.equal(without_critic.logits, output.logits)


@SHAPES
def test_the_policy_mask_marks_the_weights_that_the_logits_depend_on(layers):
    model = Dense(ROLE, 2, *layers)
    weights = torch.ones(1, model.size, requires_grad=True)
    model.forward(model.named(weights), torch.ones(1, 1, 1, 5)).logits.sum().backward()
    assert torch.equal(weights.grad[0] != 0, model.policy_mask)


def test_initial_weights_are_glorot_uniform_and_follow_the_seed():
    model = Dense(ROLE, 1, (), (400,), ())
    weights = model.initial_weights(-3)
    assert (weights == model.initial_weights(-3)).all()
    assert (weights != model.initial_weights(3)).any()
    named, limit = model.named(torch.from_numpy(weights)[None]), (6 / 405) ** 0.5
    assert named["pre_logits0/kernel"].abs().max() <= limit
    assert named["pre_logits0/kernel"].std().item() == pytest.approx(limit / 3**0.5, rel=0.05)
    assert not named["pre_logits0/bias"].any()


def test_the_random_model_is_uniform_and_has_no_weights():
    model = Random(ROLE, 2)
    weights, features = sample(model)
    assert model.size == 0
    assert torch.equal(
        model.forward(model.named(weights), features).logits, torch.zeros(2, 8, 4, 5)
    )
