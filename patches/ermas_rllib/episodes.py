"""From the decisions of a rollout to RLlib's episodes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer

from ermas_rllib.module import FEATURES, MASK, MEMORY, PolicyModule

PLANNER_REWARDS, NEXT_VALUES, ACTIVE = "planner_rewards", "next_values", "active"
"""Extra columns of an episode. `ACTIVE` says whether the player takes part in the step."""
ELAPSED, DISCOUNT, DONE = "elapsed", "discount", "done"
OBSERVED = (FEATURES, MASK)
_EXTRAS = (
    Columns.ACTION_DIST_INPUTS,
    Columns.ACTION_LOGP,
    Columns.VF_PREDS,
    NEXT_VALUES,
    PLANNER_REWARDS,
    ACTIVE,
)

Decision = dict[str, NDArray[Any]]
"""Arrays [lanes, …]: what a policy saw and did, and the discounted rewards until it next acts."""


def to_episodes(
    decisions: Sequence[Decision],
    module_id: str,
    module: PolicyModule,
    lanes: Sequence[tuple[int, str]],
) -> Iterator[Any]:
    """One chunk for each episode of each lane: an environment and the name of a player there.

    The last decision only supplies the observation and the values that follow the others.
    """
    seen = _stacked(decisions, [*OBSERVED, MEMORY, ELAPSED])
    taken = _stacked(decisions[:-1], [name for name in decisions[0] if name not in seen])
    logits, actions = (
        torch.from_numpy(taken[name]) for name in (Columns.ACTION_DIST_INPUTS, Columns.ACTIONS)
    )
    distribution = module.get_exploration_action_dist_cls().from_logits(logits)
    taken[Columns.ACTION_LOGP] = distribution.logp(actions).numpy()
    following = _stacked(decisions[1:], [Columns.VF_PREDS, ACTIVE])
    taken[NEXT_VALUES] = following[Columns.VF_PREDS] * following[ACTIVE][..., None]
    for lane, (env, player) in enumerate(lanes):
        ends = np.flatnonzero(taken[DONE][lane, :-1]) + 1
        for start, stop in pairwise([0, *ends.tolist(), len(decisions) - 1]):
            yield _chunk(
                {name: column[lane, start : stop + 1] for name, column in seen.items()},
                {name: column[lane, start:stop] for name, column in taken.items()},
                agent_id=player,
                module_id=module_id,
                multi_agent_episode_id=f"{environment_key(env)}-{start}",
            )


def environment_key(env: int) -> str:
    return f"env{env}"


def environment_of(chunk: Any) -> str:
    """The `environment_key` of the environment that played this chunk."""
    return str(chunk.multi_agent_episode_id).partition("-")[0]


def _stacked(decisions: Sequence[Decision], names: Sequence[str]) -> Decision:
    """[lanes, decisions, …]"""
    present = (name for name in names if name in decisions[0])
    return {name: np.stack([each[name] for each in decisions], axis=1) for name in present}


def _chunk(
    seen: Mapping[str, NDArray[Any]], taken: Mapping[str, NDArray[Any]], **names: str
) -> Any:
    outputs = {name: InfiniteLookbackBuffer(taken[name]) for name in _EXTRAS if name in taken}
    if MEMORY in seen:  # The memory before a decision is the state that the one before put out.
        outputs[Columns.STATE_OUT] = InfiniteLookbackBuffer({MEMORY: seen[MEMORY]}, lookback=1)
    return SingleAgentEpisode(
        observations=InfiniteLookbackBuffer({key: seen[key] for key in OBSERVED if key in seen}),
        infos=[{}] * len(seen[FEATURES]),
        actions=InfiniteLookbackBuffer(taken[Columns.ACTIONS]),
        rewards=InfiniteLookbackBuffer(taken[Columns.REWARDS]),
        extra_model_outputs=outputs,
        terminated=bool(taken[DONE][-1]),
        t_started=int(seen[ELAPSED][0]),
        len_lookback_buffer=0,
        **names,
    )
