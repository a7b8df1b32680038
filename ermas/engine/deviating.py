"""Apply a config's deviations to the agents' rewards and actions, and check what they return."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ermas.config.schema import Config, OwnDeviation
from ermas.engine.distributions import masked
from ermas_envs import user_code
from ermas_envs.deviations import BUILT_IN, Deviation, Rewards
from ermas_envs.protocol import Role

LEAST_PROBABILITY = 1e-30


class Deviations:
    """The deviations of a config, applied one after another. Those of strength 0 are left out."""

    def __init__(self, section: Mapping[str, float | OwnDeviation]):
        self._all: list[tuple[str | None, Deviation]] = []
        """Each with its `module:Class`, if it is a user's."""
        for name, given in section.items():
            if not isinstance(given, OwnDeviation):
                self._all += [(None, BUILT_IN[name](given))] if given else []
            elif given.strength:
                own = user_code.load_subclass(given.code, Deviation)
                with user_code.blamed(given.code):
                    self._all.append((given.code, own(given.strength)))
        self.change_rewards = self._override("rewards")
        self.change_probabilities = self._override("probabilities")
        self.change_continuous_actions = self._override("continuous_actions")
        self.include_users_code = any(code for code, _ in self._all)

    def rewards(self, rewards: Rewards) -> Tensor:
        def apply(deviation: Deviation, agents: Tensor) -> Tensor:
            return deviation.rewards(rewards._replace(agents=agents))

        return self._in_turn("rewards", apply, rewards.agents)

    def outputs(self, outputs: Tensor, masks: Tensor | None, role: Role) -> Tensor:
        """A network's outputs [..., role.outputs], with the logits of what agents really do."""
        if not self.change_probabilities:
            return outputs
        *heads, continuous = outputs.split([*role.heads, 2 * len(role.bounds)], dim=-1)
        masks = torch.ones_like(outputs[..., : role.logits]) if masks is None else masks
        changed = map(self._logits, heads, masks.to(outputs.dtype).split(list(role.heads), dim=-1))
        return torch.cat([*changed, continuous], dim=-1)

    def continuous_actions(self, actions: Tensor, draws: Tensor) -> Tensor:
        def apply(deviation: Deviation, chosen: Tensor) -> Tensor:
            return deviation.continuous_actions(chosen, draws)

        return self._in_turn("continuous_actions", apply, actions).clamp(0, 1)

    def _logits(self, logits: Tensor, mask: Tensor) -> Tensor:
        allowed = torch.where(mask.any(-1, keepdim=True), mask, 1.0)

        def apply(deviation: Deviation, probabilities: Tensor) -> Tensor:
            return deviation.probabilities(probabilities, allowed)

        probabilities = self._in_turn("probabilities", apply, masked(logits, allowed).softmax(-1))
        return probabilities.clamp(min=LEAST_PROBABILITY).log()

    def _override(self, name: str) -> bool:
        stock = getattr(Deviation, name)
        return any(getattr(type(each), name) is not stock for _, each in self._all)

    def _in_turn(
        self, name: str, apply: Callable[[Deviation, Tensor], Tensor], values: Tensor
    ) -> Tensor:
        for code, deviation in self._all:
            if code is None:
                values = apply(deviation, values)
                continue
            with user_code.blamed(code):
                result = apply(deviation, values.clone())
            if problem := _fault_of(result, values, name == "probabilities"):
                raise user_code.refusal(code, getattr(deviation, name), f"{name} {problem}.")
            values = result.to(values.dtype)
        return values


def _fault_of(result: Any, given: Tensor, are_probabilities: bool) -> str | None:
    if not isinstance(result, Tensor):
        return f"must return a torch tensor, but returned {type(result).__name__}"
    if result.shape != given.shape:
        return f"must return the shape {list(given.shape)}, but returned {list(result.shape)}"
    if not given.isfinite().all():
        return None  # The run has diverged, which is reported as such.
    if not result.isfinite().all():
        return "returned NaN or infinity"
    if are_probabilities and ((result < 0).any() or ((result.sum(-1) - 1).abs() > 1e-3).any()):
        return "must return values of 0 or more that sum to 1 over the last axis"
    return None


def check_deviations(config: Config) -> None:
    """Try a user's deviations on made-up values, so that most faults show before a run starts."""
    deviations, spec = Deviations(config.deviations), config.env.spec()
    zeros, role = torch.zeros(2, 3, spec.n_agents + 1, dtype=torch.float64), spec.agent
    deviations.rewards(Rewards(zeros[..., 1:], zeros[..., :1], zeros[..., 1:]))
    deviations.outputs(torch.zeros(2, role.outputs), None, role)
    if role.bounds:
        halves = torch.full((2, len(role.bounds) + 1), 0.5)
        deviations.continuous_actions(halves[:, 1:], halves)
