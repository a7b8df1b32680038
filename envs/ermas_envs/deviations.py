"""Ways for agents to depart from rational play, which work in every game.

A deviation changes the rewards that agents learn from, or the way in which they act. It is named
in a config's `deviations` section, which evaluations and audits empty. Reported returns and regrets
stay in the game's own rewards, so they show what the deviation costs the agents.
"""

from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

LARGEST_EXPONENT = 20.0


class Rewards(NamedTuple):
    """What happened in each step of a rollout."""

    agents: "Tensor"
    """[environments, steps, agents]: each agent's reward."""
    planner: "Tensor"
    """[environments, steps, 1]: the planner's reward."""
    log_probs: "Tensor"
    """[environments, steps, agents]: ln of the probability of each agent's action. It is 0 for an
    agent that does not learn."""


class Deviation:
    """Override one or more of the methods. Each returns a tensor of the shape that it was given."""

    most: ClassVar[float] = float("inf")
    """The greatest strength that makes sense. The least is 0."""

    def __init__(self, strength: float):
        self.strength = strength

    def rewards(self, rewards: Rewards) -> "Tensor":
        """The rewards that the agents learn from, in place of `rewards.agents`."""
        return rewards.agents

    def probabilities(self, probabilities: "Tensor", allowed: "Tensor") -> "Tensor":
        """The probabilities [..., choices] with which an agent really takes each discrete action.

        `allowed` is 1 for the choices that the mask allows, and 0 for the others. PPO
        differentiates through this, so the agents learn knowing that they deviate.
        """
        return probabilities

    def continuous_actions(self, actions: "Tensor", draws: "Tensor") -> "Tensor":
        """The continuous actions [..., n] that are carried out, as shares of their ranges.

        `draws` [..., n + 1] are uniform in [0, 1). Use no other random numbers, or a resumed run
        will differ from an uninterrupted one.
        """
        return actions


class Spite(Deviation):
    """An agent loses `strength` times what the planner gains."""

    def rewards(self, rewards: Rewards) -> "Tensor":
        return rewards.agents - self.strength * rewards.planner


class RiskAversion(Deviation):
    """A step's reward x is worth (1 − exp(−a·x))/a, where a is the `strength`.

    This is constant absolute risk aversion, which is defined for rewards of either sign.
    """

    def rewards(self, rewards: Rewards) -> "Tensor":
        exponent = (-self.strength * rewards.agents).clamp(max=LARGEST_EXPONENT)
        return -exponent.expm1() / self.strength


class LossAversion(Deviation):
    """A negative reward counts 1 + `strength` times (Kahneman and Tversky, 1979)."""

    def rewards(self, rewards: Rewards) -> "Tensor":
        return rewards.agents + self.strength * rewards.agents.clamp(max=0)


class QuantalResponse(Deviation):
    """An agent takes action a with a probability in proportion to exp(Q(a)/`strength`).

    That is the logit equilibrium (McKelvey and Palfrey, 1995), and the policy that maximises the
    return plus `strength` times the entropy. `strength` has the units of the reward.
    """

    def rewards(self, rewards: Rewards) -> "Tensor":
        return rewards.agents - self.strength * rewards.log_probs


class ActionNoise(Deviation):
    """With probability `strength`, an agent's action is replaced by a uniformly random one."""

    most = 1.0

    def probabilities(self, probabilities: "Tensor", allowed: "Tensor") -> "Tensor":
        uniform = allowed / allowed.sum(-1, keepdim=True)
        return probabilities.lerp(uniform, self.strength)

    def continuous_actions(self, actions: "Tensor", draws: "Tensor") -> "Tensor":
        return actions.where(draws[..., :1] >= self.strength, draws[..., 1:])


BUILT_IN: dict[str, type[Deviation]] = {
    "spite": Spite,
    "risk_aversion": RiskAversion,
    "loss_aversion": LossAversion,
    "quantal_response": QuantalResponse,
    "action_noise": ActionNoise,
}
