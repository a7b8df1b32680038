"""Two ways for agents to deviate: one changes their rewards, and the other their actions.

ermas eval --run-dir runs/envy --planner mine=run --seeds 2 --set general.episodes=2000 \
    --against examples/deviations.py:Envy=0.5 --against examples/deviations.py:Inertia=0.3
"""

import torch

from ermas_envs.deviations import Deviation


class Envy(Deviation):
    """An agent suffers for what the others earn above it (Fehr and Schmidt, 1999)."""

    def rewards(self, rewards):
        own, others = rewards.agents[..., :, None], rewards.agents[..., None, :]
        behind = (others - own).clamp(min=0).sum(dim=-1) / max(own.shape[-2] - 1, 1)
        return rewards.agents - self.strength * behind


class Inertia(Deviation):
    """With probability `strength`, an agent takes its first allowed action: it does nothing."""

    def probabilities(self, probabilities, allowed):
        first = allowed * (allowed.cumsum(dim=-1) == 1)
        return torch.lerp(probabilities, first, self.strength)
