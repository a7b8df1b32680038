"""float32 runs the CPU kernels. float64 runs the torch operations that a GPU uses."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from ermas.models.conv_lstm import ConvLstm
from ermas.models.conv_lstm_cell import fused_lstm, plain_lstm
from ermas_envs.errors import InputError
from ermas_envs.protocol import Field, Role

pytestmark = pytest.mark.threads

INDICES = 6
WIDTH = 20
SIZES = {
    "num_conv": 2,
    "num_fc": 2,
    "fc_dim": 24,
    "lstm_cell_size": WIDTH,
    "idx_emb_dim": 3,
    "input_emb_vocab": 9,
}
VARIANTS = {
    "agent": {},
    "few indices": {"indices": INDICES},
    "unused pixels": {"grid": (10, 13)},
    "one convolution": {"num_conv": 1, "num_fc": 1},
    "three convolutions": {"grid": (15, 24), "num_conv": 3},
    "no dense layer": {"num_fc": 0},
    "no maps": {"grid": None},
}
both_paths = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def build(grid=(11, 11), channels=7, flat=5, heads=(4, 3), value_heads=2, **sizes):
    maps = grid and [
        Field("world-idx_map", (2, *grid), "int16"),
        Field("world-map", (channels, *grid)),
    ]
    role = Role((Field("flat", (flat,)), *(maps or []), Field("time", (1,))), heads)
    return ConvLstm(role, value_heads, **SIZES | sizes)


def draw(model, dtype=torch.float32, policies=2, sequences=3, steps=5):
    """Flat weights, features, memory and starts. The weights are large enough to saturate gates."""
    generator = torch.Generator().manual_seed(0)
    shape = (policies, sequences, steps)
    flat = torch.from_numpy(np.stack([model.initial_weights(seed) for seed in range(policies)]))
    flat += 0.2 * torch.randn(flat.shape, generator=generator)
    parts = []
    for field in model.role.fields:
        values = torch.randn(*shape, field.size, generator=generator)
        if field.name == "world-idx_map":
            values = torch.randint(INDICES, values.shape, generator=generator).float()
        parts.append(values * (torch.rand(values.shape, generator=generator) < 0.4))
    memory = torch.randn(policies, sequences, model.memory_size, generator=generator)
    starts = torch.rand(shape, generator=generator) < 0.25
    return flat.to(dtype), torch.cat(parts, -1).to(dtype), memory.to(dtype), starts


def textbook_tower(role, weights, tower, features, output, cell, starts):
    """One policy's tower on features [sequences, steps, ·], a layer at a time."""
    own = {name.replace(f"_{tower}/", "/"): value for name, value in weights.items()}
    rows = features.flatten(0, 1)
    fields = {f.name: rows[:, role.slices()[f.name]].unflatten(1, f.shape) for f in role.fields}
    seen = []
    if "world-map" in fields:
        embedded = own["embedding/embeddings"][fields.pop("world-idx_map").long()]
        image = torch.cat([fields.pop("world-map"), embedded.movedim(-1, 2).flatten(1, 2)], 1)
        for layer in (f"conv2D_{k}" for k in (1, 2, 3) if f"conv2D_{k}/bias" in own):
            kernel = own[f"{layer}/kernel"].permute(3, 2, 0, 1)
            image = functional.conv2d(image, kernel, own[f"{layer}/bias"], stride=2).relu()
        seen = [image.permute(0, 2, 3, 1).flatten(1)]
    x = torch.cat([*seen, *fields.values()], 1)
    for layer in (f"dense{k}" for k in (1, 2) if f"dense{k}/bias" in own):
        x = (x @ own[f"{layer}/kernel"] + own[f"{layer}/bias"]).relu()
    x = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-3).sqrt()
    x = (x * own["layer_norm/gamma"] + own["layer_norm/beta"]).unflatten(0, starts.shape)
    outputs = []
    for step in range(starts.shape[1]):
        output, cell = (torch.where(starts[:, step, None], 0, part) for part in (output, cell))
        z = x[:, step] @ own["lstm/kernel"] + output @ own["lstm/recurrent_kernel"]
        i, f, g, o = (z + own["lstm/bias"]).chunk(4, 1)
        i, f, o = ((0.2 * gate + 0.5).clip(0, 1) for gate in (i, f, o))
        cell = f * cell + i * g.tanh()
        output = o * cell.tanh()
        outputs.append(output)
    head = "logits" if tower == "pol" else "value"
    return torch.stack(outputs, 1) @ own[f"{head}/kernel"] + own[f"{head}/bias"], output, cell


def textbook(model, flat, features, memory, starts):
    results = []
    for policy in range(len(flat)):
        weights = {name: value[policy] for name, value in model.named(flat).items()}
        states = memory[policy].chunk(4, -1)
        (logits, *first), (values, *second) = (
            textbook_tower(model.role, weights, tower, features[policy], *state, starts[policy])
            for tower, state in (("pol", states[:2]), ("val", states[2:]))
        )
        results.append((logits, values, torch.cat(first + second, -1)))
    return [torch.stack(parts) for parts in zip(*results, strict=True)]


def gradients(outputs, *inputs):
    """Of a loss that weighs every output differently."""
    weighted = (x.flatten() @ torch.arange(x.numel()).to(x).cos() for x in outputs)
    return torch.autograd.grad(sum(weighted), inputs)


def assert_close(actual, expected, tolerance=1e-4):
    for one, other in zip(actual, expected, strict=True):
        scale = max(1.0, other.abs().max().item())
        torch.testing.assert_close(one.to(other), other, rtol=0, atol=tolerance * scale)


def check_against_textbook(model, dtype, device="cpu"):
    flat, features, memory, starts = draw(model, torch.float64)
    expected = textbook(model, flat.requires_grad_(), features, memory.requires_grad_(), starts)
    inputs = [x.to(device, dtype) for x in (flat, features, memory)]
    actual = model.forward(model.named(inputs[0]), *inputs[1:], starts.to(device))
    tolerance = 1e-4 if dtype == torch.float32 else 1e-10
    assert_close(actual, expected, tolerance)
    (found, d_memory), wanted = gradients(actual, flat, memory), gradients(expected, flat, memory)
    by_name = model.named(wanted[0]).values()
    assert_close([*model.named(found).values(), d_memory], [*by_name, wanted[1]], tolerance)


@both_paths
@pytest.mark.parametrize("variant", VARIANTS)
def test_outputs_and_gradients_match_the_textbook_network(variant, dtype):
    check_against_textbook(build(**VARIANTS[variant]), dtype)


@pytest.mark.gpu
def test_outputs_and_gradients_match_the_textbook_network_on_a_gpu():
    check_against_textbook(build(indices=INDICES), torch.float32, "cuda")


def test_torch_path_never_reads_a_value_on_the_host():
    """Meta tensors have no values, so anything that would wait for a GPU fails on them."""
    model = build(indices=INDICES)
    flat, *inputs = (tensor.to("meta") for tensor in draw(model))
    outputs = model.forward(model.named(flat.requires_grad_()), *inputs)
    assert torch.autograd.grad(sum(x.sum() for x in outputs), flat)[0].shape == flat.shape


@both_paths
def test_single_steps_with_prepared_weights_equal_the_whole_sequence(dtype):
    model = build()
    flat, features, memory, starts = draw(model, dtype)
    whole = model.forward(model.named(flat), features, memory, starts)
    prepared = model.prepared(model.named(flat))
    for step in range(features.shape[2]):
        now = slice(step, step + 1)
        logits, values, memory = model.forward(
            prepared, features[:, :, now], memory, starts[:, :, now]
        )
        assert_close([logits, values], [whole.logits[:, :, now], whole.values[:, :, now]])
    assert_close([memory], [whole.memory])


@both_paths
def test_a_start_forgets_everything_before_it(dtype):
    model = build()
    flat, features, memory, starts = draw(model, dtype)
    starts = torch.zeros_like(starts)
    starts[:, :, 2] = True
    whole = model.forward(model.named(flat), features, memory, starts)
    fresh = model.forward(model.named(flat), features[:, :, 2:])
    assert_close([whole.logits[:, :, 2:], whole.values[:, :, 2:], whole.memory], fresh)


@both_paths
def test_without_the_critic_the_policy_is_the_same_and_the_critic_is_untouched(dtype):
    model = build()
    flat, *inputs = draw(model, dtype)
    both = model.forward(model.named(flat.requires_grad_()), *inputs)
    alone = model.forward(model.named(flat), *inputs, critic=False)
    assert alone.values is None
    assert_close(
        [alone.logits, alone.memory[..., : 2 * WIDTH]], [both.logits, both.memory[..., : 2 * WIDTH]]
    )
    assert torch.equal(alone.memory[..., 2 * WIDTH :], inputs[1][..., 2 * WIDTH :])
    (gradient,) = gradients([alone.logits], flat)
    assert_close([gradient], gradients([both.logits], flat))
    assert not gradient[:, ~model.policy_mask].any()


@both_paths
def test_a_diverged_policy_shows_it_and_leaves_its_neighbour_bit_identical(dtype):
    model = build()
    flat, *inputs = draw(model, dtype)
    broken = flat.clone()
    for tower in ("pol", "val"):
        model.named(broken)[f"conv2D_1_{tower}/bias"][0] = torch.nan
    results = []
    for weights in (flat, broken):
        outputs = model.forward(model.named(weights.requires_grad_()), *inputs)
        results.append([*outputs, *gradients(outputs, weights)])
    for healthy, beside_broken in zip(*results, strict=True):
        assert torch.equal(healthy[1], beside_broken[1])
        assert beside_broken[0].isnan().any()


def test_fused_cell_is_accurate_over_the_whole_range_of_tanh():
    cells = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([1e-20, -1e30, 1e30])])
    state = torch.stack([torch.zeros_like(cells), cells], 1).view(1, -1, 2, 1)
    keep, zeros = torch.ones(1, len(cells), 1), torch.zeros(1, 1, 4)
    open_gates = torch.tensor([[0.0, 9.0, 0.0, 9.0]])
    for lstm in (fused_lstm, plain_lstm):
        outputs, _ = lstm(keep.unsqueeze(-1), state, keep, zeros, zeros, open_gates)
        torch.testing.assert_close(outputs.flatten(), cells.tanh(), rtol=1e-6, atol=0)


def test_reference_sizes_give_the_published_shapes():
    sizes = {"fc_dim": 128, "lstm_cell_size": 128, "idx_emb_dim": 4, "input_emb_vocab": 100}
    model = build(flat=136, heads=(50,), value_heads=1, **sizes)
    shapes = {name: parameter.shape for name, parameter in model.parameters.items()}
    assert len(shapes) == 32
    assert shapes["embedding_val/embeddings"] == (100, 4)
    assert shapes["conv2D_1_pol/kernel"] == (3, 3, 15, 16)
    assert shapes["conv2D_2_pol/kernel"] == (3, 3, 16, 32)
    assert shapes["dense1_pol/kernel"] == (265, 128)
    assert shapes["lstm_val/recurrent_kernel"] == (128, 512)
    assert (shapes["logits/kernel"], shapes["value/kernel"]) == ((128, 50), (128, 1))
    planner = build(grid=(25, 25), channels=6, flat=118, **sizes)
    assert planner.parameters["dense1_pol/kernel"].shape == (919, 128)


def test_initial_weights_follow_keras():
    model = build()
    weights = model.named(torch.from_numpy(model.initial_weights(3))[None])
    recurrent = weights["lstm_pol/recurrent_kernel"][0]
    assert_close([recurrent @ recurrent.T], [torch.eye(WIDTH)])
    assert weights["lstm_val/bias"][0].view(4, -1).mean(1).tolist() == [0, 1, 0, 0]
    assert (weights["layer_norm_pol/gamma"] == 1).all()
    assert 0 < weights["embedding_pol/embeddings"].abs().max() <= 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": (6, 11)}, "6×11 cells. Set num_conv between 1 and 1"),
        ({"grid": (14, 15), "num_conv": 3}, "between 1 and 2"),
        ({"grid": (1, 1)}, "Use a larger world_size"),
        ({"num_conv": 0}, "num_conv is 0"),
        ({"indices": 10}, "input_emb_vocab is 9, too small for 8 agents. Set it to 10"),
    ],
)
def test_sizes_that_cannot_work_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        build(**changes)
