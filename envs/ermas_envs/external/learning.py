"""The learner's defaults for a user's game, from its sizes and its rewards under random play."""

import math
from collections.abc import Callable
from typing import Any

from ermas_envs.protocol import GameSpec, Role
from ermas_envs.stakes import Stakes

ENVS, ROLLOUT_STEPS = 16, 125
"""The default number of environments, and about how many steps each takes in a PPO iteration."""
SHORT_EPISODE, SMALL_OBSERVATION = 10, 64
LARGE_OFFSET = 10
"""A mean reward of more than this many standard deviations drowns what there is to learn."""


def learner_defaults(spec: GameSpec, stakes: Callable[[], Stakes]) -> dict[str, Callable[[], Any]]:
    """Each value is computed only if a config leaves its key out, since `stakes` plays the game."""
    length = spec.episode_length
    # Returns are undiscounted. In long episodes, discounting trades a little bias for less noise.
    gamma = 1.0 if length <= SHORT_EPISODE else 0.99
    # The critic stands in for what follows a rollout, so rollouts hold whole episodes if they can.
    rollout = (
        length * math.ceil(ROLLOUT_STEPS / length) if length <= ROLLOUT_STEPS else ROLLOUT_STEPS
    )

    def lengths_vary() -> bool:
        """Then players must also learn to prolong or end an episode, which takes longer."""
        return spec.open_ended and not stakes().same_length

    return {
        "general.episodes": lambda: max(2000, 200_000 // length) * (4 if lengths_vary() else 1),
        "agent_policy.gamma": lambda: gamma,
        "agent_policy.lr": lambda: 0.01 if _is_small(spec.agent) else 0.003,
        "agent_policy.entropy_coeff": lambda: 0.01,
        "agent_policy.reward_scale": lambda: _reward_scale(stakes(), slice(-1)),
        "planner_policy.gamma": lambda: gamma,
        "planner_policy.lr": lambda: 0.01 if _is_small(spec.planner) else 0.001,
        "planner_policy.entropy_coeff": lambda: 0.01,
        "planner_policy.reward_scale": lambda: _reward_scale(stakes(), slice(-1, None)),
        "trainer.train_batch_size": lambda: ENVS * rollout,
        "trainer.evaluation_num_episodes": lambda: min(max(1600 // length, 16), 400),
    }


def has_large_offset(mean: float, std: float) -> bool:
    """Rewards that do not vary at all under random play are taken to vary by 10."""
    return abs(mean) > LARGE_OFFSET * (std or 10)


def reward_offsets(stakes: Stakes) -> list[float]:
    """What the learner may subtract from each player's rewards without changing what is best."""
    pairs = zip(stakes.mean, stakes.std, strict=True)
    return [
        mean if stakes.same_length and has_large_offset(mean, std) else 0.0 for mean, std in pairs
    ]


def _is_small(role: Role) -> bool:
    """Adam moves each weight by about the learning rate, so more inputs need a smaller one."""
    return role.features <= SMALL_OBSERVATION


def _reward_scale(stakes: Stakes, players: slice) -> float:
    """Makes the largest of these players' discounted returns about 1 in size."""
    horizon = min(stakes.episode_length, 100)
    sizes = [
        math.hypot((mean - offset) * horizon, std * math.sqrt(horizon))
        for mean, std, offset in zip(stakes.mean, stakes.std, reward_offsets(stakes), strict=True)
    ]
    size = max(sizes[players])
    return float(f"{1 / size:.2g}") if 1e-30 < size < math.inf else 1.0
