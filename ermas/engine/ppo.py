"""The PPO update (Schulman et al., 2017) in plain torch: any model, any action, any device.

`ppo_loss` defines what is learned. For speed, feed-forward policies on the CPU take the same update
in the kernels of `fast/`. An edit to this file switches those off, and so takes effect at once. So
does a method with a `loss` of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ermas.engine.bank import Bank, Hyper, Slots, Statistic
from ermas.engine.deviating import Deviations
from ermas.engine.distributions import log_barrier, log_prob_and_entropy
from ermas.engine.policy_tables import PolicyTables
from ermas.engine.shuffling import shuffled
from ermas.engine.trajectory import Trajectory
from ermas_envs.protocol import Role

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8
NEGLIGIBLE = 1e-24
"""Adam's moments below this become zero, since arithmetic on denormal floats is very slow."""
LARGEST_LOG_RATIO = 30.0
"""The ratio of two densities has no bound, and must not overflow."""


class Minibatch(NamedTuple):
    """Tensors [policies, rows, …], recorded when the actions were taken."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor
    objective: Tensor
    """The advantage that the policy maximises."""
    targets: Tensor
    weights: Tensor
    """Each row's share of its policy's loss: 0 for padding and for players who sat out."""
    masks: Tensor | None


def ppo_loss(
    outputs: Tensor, values: Tensor, batch: Minibatch, hyper: Tensor, role: Role
) -> tuple[Tensor, Tensor]:
    """Each policy's loss [policies], and its terms [policies, (policy, value, entropy, KL)].

    loss = −min(ρ·A, clip(ρ)·A) + c_v·max((V − R)², (clip(V) − R)²) − c_e·H + c_k·KL + c_b·B, where
    clip(V) limits the change in value, KL is estimated from the sampled action as ρ − 1 − ln ρ, and
    B is the log barrier.
    """
    setting = hyper[:, None, :].unbind(-1)
    log_prob, entropy = log_prob_and_entropy(outputs, batch.actions, batch.masks, role)
    log_ratio = torch.where(batch.weights > 0, log_prob - batch.log_probs, 0.0)
    log_ratio = log_ratio.clamp(max=LARGEST_LOG_RATIO)
    ratio, clip = log_ratio.exp(), setting[Hyper.clip_param]
    clipped = ratio.clamp(1 - clip, 1 + clip)
    policy_loss = -torch.minimum(ratio * batch.objective, clipped * batch.objective)
    limit = setting[Hyper.vf_clip_param][..., None]
    limited = batch.values + (values - batch.values).clamp(-limit, limit)
    errors = torch.maximum((values - batch.targets) ** 2, (limited - batch.targets) ** 2)
    terms = torch.stack([policy_loss, errors.sum(-1), entropy, ratio - 1 - log_ratio], dim=1)
    means = (terms * batch.weights[:, None]).sum(-1)
    barrier = log_barrier(outputs, batch.masks, role)
    loss = (
        means[:, 0]
        + hyper[:, Hyper.vf_loss_coeff] * means[:, 1]
        - hyper[:, Hyper.entropy_coeff] * means[:, 2]
        + hyper[:, Hyper.kl_coeff] * means[:, 3]
        + hyper[:, Hyper.barrier_coeff] * (barrier * batch.weights).sum(-1)
    )
    return loss, means.detach()


Loss = Callable[[Tensor, Tensor, Minibatch, Tensor, Role], tuple[Tensor, Tensor]]


def adam_step(bank: Bank, slots: Tensor, gradient: Tensor, learns: Tensor) -> Tensor:
    """Clip each policy's gradient, and take a step of Adam (Kingma and Ba, 2015) where it `learns`.

    Returns the gradients' norms.
    """
    hyper = bank.hyper[slots]
    norm = torch.linalg.vector_norm(gradient, dim=1)
    gradient = gradient * (hyper[:, Hyper.grad_clip] / (norm + 1e-6)).clamp(max=1.0)[:, None]
    bank.steps[slots] += learns
    steps, moves = bank.steps[slots].clamp(min=1)[:, None].double(), learns[:, None].float()
    momentum = bank.momentum[slots].lerp_(gradient, moves * (1 - BETA_1))
    variance = bank.variance[slots].lerp_(gradient.square(), moves * (1 - BETA_2))
    bank.momentum[slots] = torch.nn.functional.hardshrink(momentum, NEGLIGIBLE)
    bank.variance[slots] = torch.nn.functional.hardshrink(variance, NEGLIGIBLE)
    step_size = moves * hyper[:, Hyper.lr, None] / (1 - BETA_1**steps).float()
    scale = (variance / (1 - BETA_2**steps).float()).sqrt_().add_(EPSILON)
    bank.weights[slots] -= step_size * momentum / scale
    return norm  # type: ignore[no-any-return]


def adapt_kl(bank: Bank, slots: Tensor) -> None:
    """Raise the KL penalty by half above twice the target, and halve it below half the target."""
    kl, target = bank.statistics[slots, Statistic.kl], bank.hyper[slots, Hyper.kl_target]
    factor = torch.where(kl > 2 * target, 1.5, torch.where(kl < 0.5 * target, 0.5, 1.0))
    bank.hyper[slots, Hyper.kl_coeff] *= factor


@dataclass(frozen=True)
class UpdatePlan:
    """How one role's policies go through their rows."""

    epochs: int
    minibatches: int
    max_seq_len: int
    adapts_kl: bool = False


class RoleLearner:
    """The policies of one role, the agents or the planners, and the way they learn."""

    def __init__(
        self,
        bank: Bank,
        plan: UpdatePlan,
        sees_index: bool = False,
        deviations: Deviations | None = None,
        uses_graphs: bool = False,
        tables: PolicyTables | None = None,
        loss: Loss = ppo_loss,
    ):
        self.bank, self.plan, self.loss = bank, plan, loss
        self.tables = tables
        """With these, a trajectory holds the numbers of states in place of observations."""
        self.sees_index = sees_index
        """Whether a one-hot of the player's own index follows its observation."""
        self.deviations = deviations or Deviations({})
        self.uses_graphs = uses_graphs
        """Whether its work is recorded as CUDA graphs, and replayed."""
        self.every_step = bank.model.role.period == 1
        """Whether the network runs on every step, not only when the player decides."""

    def learn(self, trajectory: Trajectory) -> None:
        """One PPO update of one block's policies, from rows whose advantages are computed."""
        if self.uses_graphs:
            trajectory.updates.run(trajectory.complete, lambda: self._update(trajectory))
        else:
            self._update(trajectory)

    def tabulate(self, slots: Slots) -> None:
        """Bring the tables of these policies up to date."""
        assert self.tables is not None
        self.tables.compute(slots, self.deviations)

    def _update(self, trajectory: Trajectory) -> None:
        bank, sequences = self.bank, _Sequences(trajectory)
        slots = bank.device.tensor(trajectory.slots)
        minibatches = min(self.plan.minibatches, sequences.count)
        edges = [k * sequences.count // minibatches for k in range(1, minibatches)]
        statistics = []
        with torch.enable_grad():
            for _ in range(self.plan.epochs):
                order = shuffled(bank, trajectory.slots, sequences.count)
                for chosen in order.tensor_split(edges, dim=1):
                    statistics.append(self._learn_minibatch(sequences, slots, chosen))
        bank.statistics[slots] = torch.stack(statistics).mean(0)
        if self.plan.adapts_kl:
            adapt_kl(bank, slots)

    def _learn_minibatch(self, sequences: "_Sequences", slots: Tensor, chosen: Tensor) -> Tensor:
        """One Adam step. Returns the statistics [policies, len(Statistic)]."""
        bank, trajectory = self.bank, sequences.trajectory
        lane, row = sequences.locate(chosen)
        counted = sequences.counted(lane, row)
        rows = counted.sum((1, 2))
        shares = counted / rows.clamp(min=1)[:, None, None]
        weights = bank.weights[slots].requires_grad_()
        # On the CPU, passes that fit in the cache are faster than one large one.
        per_pass = max(1, bank.model.rows_per_pass // (len(slots) * sequences.length))
        size = chosen.shape[1] if weights.is_cuda else per_pass
        terms = weights.new_zeros(())
        for part in zip(*(each.split(size, 1) for each in (lane, row, shares)), strict=True):
            terms = terms + self._add_gradient(trajectory, weights, *part)
        assert weights.grad is not None
        norm = adam_step(bank, slots, weights.grad, rows > 0)
        return torch.cat([terms, norm[:, None]], dim=1)

    def _add_gradient(
        self, trajectory: Trajectory, weights: Tensor, lane: Tensor, row: Tensor, shares: Tensor
    ) -> Tensor:
        """Add these rows' gradient to that of `weights`, and return the loss's terms."""
        model, rows = self.bank.model, trajectory.tensors
        features, masks = self._observations(trajectory, lane, row)
        memory = starts = None
        if model.memory_size:
            memory = take(trajectory.memories, lane[..., 0], row[..., 0] // trajectory.sequence)
            starts = take(trajectory.starts, lane, row)
        outputs, values, _ = model.forward(model.named(weights), features, memory, starts)
        assert values is not None
        if self.deviations.change_probabilities:
            outputs = self.deviations.outputs(outputs, masks, model.role)
        recorded = (rows.actions, rows.log_probs, rows.values, rows.objective, rows.targets)
        batch = Minibatch._make(
            None if tensor is None else tensor.flatten(1, 2)
            for tensor in [*(take(each, lane, row) for each in recorded), shares, masks]
        )
        hyper = self.bank.hyper[self.bank.device.tensor(trajectory.slots)]
        outputs, values = outputs.flatten(1, 2), values.flatten(1, 2)
        loss, terms = self.loss(outputs, values, batch, hyper, model.role)
        torch.autograd.backward(loss.sum())
        return terms

    def _observations(
        self, trajectory: Trajectory, lane: Tensor, row: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The features and the masks."""
        if (tables := self.tables) is None:
            masks = take(trajectory.masks, lane, row) if self.bank.model.role.masked else None
            return take(trajectory.features, lane, row), masks
        states = take(trajectory.tensors.states, lane, row)
        return tables.features[states], None if tables.masks is None else tables.masks[states]


class _Sequences:
    """The complete rows of a trajectory, cut into sequences that minibatches draw from."""

    def __init__(self, trajectory: Trajectory):
        self.trajectory = trajectory
        self.length = min(trajectory.sequence, trajectory.complete)
        self.per_lane = -(-trajectory.complete // self.length)
        policies = trajectory.slots.shape[0]
        lanes = trajectory.rows.policy.shape[0] // policies
        self.count = lanes * self.per_lane
        where = trajectory.bank.weights.device
        self._first_lane = torch.arange(policies, device=where)[:, None] * lanes
        self._offsets = torch.arange(self.length, device=where)

    def locate(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """The lanes [policies, sequences, 1] and rows [policies, sequences, length]."""
        lane = self._first_lane + chosen // self.per_lane
        return lane[..., None], (chosen % self.per_lane * self.length)[..., None] + self._offsets

    def counted(self, lane: Tensor, row: Tensor) -> Tensor:
        """Which rows are real decisions."""
        active = take(self.trajectory.tensors.active, lane, row)
        return (active != 0) & (row < self.trajectory.complete)


def take(tensor: Tensor, lane: Tensor, row: Tensor) -> Tensor:
    """tensor[lane, row], by the fastest gather that torch has."""
    index = lane * tensor.shape[1] + row
    taken = tensor.flatten(0, 1).index_select(0, index.flatten())
    return taken.view(*index.shape, *tensor.shape[2:])
