"""`ermas.load_planner` and `ermas.load_agents`: trained policies that act on observations."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, softmax

from ermas.config.presets import Changes, Source
from ermas.engine.distributions import CERTAIN, beta_of
from ermas.export.observations import Rows, own_seat, read_observation, read_own_observation
from ermas.export.policy import Policy, find_agent_policies, find_policy
from ermas.models.blueprint import INDEX_FIELD
from ermas.planners import Location, PlannerSource
from ermas_envs.adapters.parallel import PLANNER
from ermas_envs.errors import InputError

Flags = NDArray[np.bool_]


def load_planner(
    source: PlannerSource,
    *,
    seed: int | None = None,
    spaces: tuple[Any, Any] | None = None,
    config: Source | None = None,
    overrides: Changes = (),
) -> "TrainedPlanner":
    """The planner of a run, a checkpoint or a weight file, on the CPU. `seed` fixes its draws.

    With `spaces`, the planner's observation and action spaces in a user's own environment, it
    takes and gives that environment's values, one at a time.

    A source that does not come from a run needs `config`, which says what the game is.
    """
    return TrainedPlanner(find_policy(source, config, overrides), _generator(seed), spaces)


def load_agents(
    source: Location,
    *,
    seed: int | None = None,
    team: int = 0,
    config: Source | None = None,
    overrides: Changes = (),
) -> "TrainedAgents":
    """One team of agents from a run, a checkpoint or a weight file. `seed` fixes their draws.

    A published weight file needs `config`, which says what the game is.
    """
    return TrainedAgents(find_agent_policies(source, team, config, overrides), _generator(seed))


def _generator(seed: int | None) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed is {seed!r}. Give an integer, 0 or more, or None.") from None


class Episodes(NamedTuple):
    """What a policy keeps for each row of a batch. All of it is zero when an episode starts."""

    memory: NDArray[np.float64]
    has_decided: Flags
    """In the last step or, if it commits, in any."""
    commitments: NDArray[np.float64]


class Actor:
    """Plays one policy. Inside it, an action is its choices and then its shares of their ranges."""

    def __init__(self, policy: Policy, generator: np.random.Generator, spaces: Any = None):
        self._policy, self._role, self._generator = policy, policy.role, generator
        self._seat = None if spaces is None else own_seat(policy.role, spaces)
        self._episodes: Episodes | None = None

    def reset(self, finished: ArrayLike | None = None) -> None:
        """Clear the memory and any commitment: all, or of the rows where `finished` is true."""
        if finished is None:
            self._episodes = None
        for kept in self._episodes or ():
            kept[_flags("finished", finished, len(kept))] = 0

    def act(
        self,
        observation: Any,
        mask: Any = None,
        *,
        greedy: bool = False,
        decides: ArrayLike | None = None,
    ) -> Any:
        """An action as `parallel_env` takes it, within its space. A batch adds a leading axis.

        That is an `int`, or an array with one for each action head; an array of floats for
        continuous actions; or a pair of both. `observation` is a dict of fields, a flat array, or a
        batch of either. Between decisions the action is 0, or the lower bound. `decides` says
        whether this step is one; by default the mask tells.
        """
        role, heads = self._role, len(self._role.heads)
        if self._seat and role.period == 1 and decides is not None and not np.any(decides):
            rows = Rows(np.zeros((1, role.features), np.float32), None, is_batch=False)
        else:
            rows = self._read(observation, mask)
        kept, count = self._kept(rows), len(rows.features)
        if role.commits or self._policy.memory_size:
            self._episodes = kept
        turns = None if decides is None else _flags("decides", decides, count)
        actions = (self._commit if role.commits else self._choose)(rows, kept, turns, greedy)
        choices, values = actions[:, :heads].astype(np.int64), self._in_bounds(actions[:, heads:])
        if self._seat:
            return self._seat.action([*choices[0].tolist(), *values[0].tolist()])
        discrete: Any = choices[:, 0] if heads == 1 else choices
        if not rows.is_batch:
            discrete, values = int(discrete[0]) if heads == 1 else discrete[0], values[0]
        if heads and role.bounds:
            return discrete, values
        return values if role.bounds else discrete

    def probabilities(self, observation: Any, mask: Any = None) -> NDArray[np.float64]:
        """What `act` would draw from: the heads end to end, then each continuous action's mean.

        The memory does not advance.
        """
        rows = self._read(observation, mask)
        outputs, _ = self._forward(rows)
        parts = [softmax(head, axis=1) for head in self._by_head(outputs, rows.mask)]
        joined = np.hstack(
            [*parts, self._in_bounds(self._shares(outputs, greedy=True))], dtype=float
        )
        return joined if rows.is_batch else np.asarray(joined[0])

    def _choose(
        self, rows: Rows, kept: Episodes, turns: Flags | None, greedy: bool
    ) -> NDArray[Any]:
        outputs, memory = self._forward(rows)
        heads = self._by_head(outputs, rows.mask)
        deciding: Any = np.ones(len(outputs), np.bool_) if turns is None else turns
        if turns is None and self._role.period > 1 and rows.mask is not None and heads:
            # Between decisions, a game's mask allows only action 0.
            deciding = np.isfinite(np.hstack([head[:, 1:] for head in heads])).any(axis=1)
        if (
            self._policy.every_step
            and self._role.period > 1
            and (kept.has_decided & deciding).any()
        ):
            warnings.warn(
                "This planner's memory advances on every step, as it did in training. "
                "Call act() between its decisions too.",
                stacklevel=3,
            )
        kept.has_decided[:] = deciding & (rows.mask is not None or turns is not None)
        np.copyto(kept.memory, memory, where=deciding[:, None] | self._policy.every_step)
        actions = np.zeros((len(outputs), self._role.action_size))
        actions[deciding] = self._draw(outputs[deciding], [h[deciding] for h in heads], greedy)
        return actions

    def _commit(
        self, rows: Rows, kept: Episodes, turns: Flags | None, greedy: bool
    ) -> NDArray[Any]:
        """Draw once in an episode. As in training, a mask counts only on the planner's turns."""
        mask = rows.mask if rows.mask is None or turns is None else rows.mask | ~turns[:, None]
        if (free := ~kept.has_decided).any():
            outputs, _ = self._forward(rows)
            kept.commitments[free] = self._draw(outputs, self._by_head(outputs, mask), greedy)[free]
            kept.has_decided[:] = True
        actions = kept.commitments.copy()
        for head, scores in enumerate(
            self._by_head(np.zeros((len(free), self._role.logits)), mask)
        ):
            is_forbidden = np.isinf(scores[np.arange(len(free)), actions[:, head].astype(int)])
            actions[is_forbidden, head] = scores[is_forbidden].argmax(axis=1)
        return actions

    def _draw(self, outputs: NDArray[Any], heads: list[NDArray[Any]], greedy: bool) -> NDArray[Any]:
        noisy = (
            head if greedy else head + self._generator.gumbel(size=head.shape) for head in heads
        )
        return np.column_stack([*(h.argmax(axis=1) for h in noisy), self._shares(outputs, greedy)])

    def _shares(self, outputs: NDArray[np.float64], greedy: bool) -> NDArray[np.float64]:
        """The continuous actions as shares of their ranges: draws, or if `greedy` the means."""
        own = outputs[:, self._role.logits :]
        if not own.size:
            return np.zeros((len(own), len(self._role.bounds)))
        beta = beta_of(torch.from_numpy(own))
        shapes = beta.concentration1.numpy(), beta.concentration0.numpy()
        shares = beta.mean.numpy() if greedy else self._generator.beta(*shapes)
        return np.where(own[:, 1::2] >= CERTAIN, expit(own[:, ::2]), shares)

    def _in_bounds(self, shares: NDArray[np.float64]) -> NDArray[np.float32]:
        low, high = np.reshape(self._role.bounds, (-1, 2)).T
        return np.asarray(np.clip(low + shares * (high - low), low, high), np.float32)

    def _read(self, observation: Any, mask: Any) -> Rows:
        if self._seat:
            return read_own_observation(self._seat, observation, mask)
        return read_observation(self._role, observation, mask)

    def _forward(self, rows: Rows) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The network's outputs, and the memory after this step."""
        features = torch.tensor(rows.features).double()
        if self._policy.memory_size:
            outputs, memory = self._policy(features, torch.tensor(self._kept(rows).memory))
            return outputs.numpy(), memory.numpy()
        try:
            return self._policy(features).numpy(), np.zeros(0)
        except RuntimeError as error:  # From a table
            raise InputError(
                "observation: holds a state that this policy does not know. "
                "Use the game that it was trained on."
            ) from error

    def _by_head(self, outputs: NDArray[Any], mask: Flags | None) -> list[NDArray[np.float64]]:
        """Each head's masked logits. As in training, a mask that allows nothing allows all."""
        ends = np.cumsum(self._role.heads, dtype=int)
        *heads, _ = np.split(outputs.copy(), ends, axis=1)
        for head, allowed in zip(
            heads, [] if mask is None else np.split(mask, ends, 1), strict=False
        ):
            head[~allowed & allowed.any(axis=1, keepdims=True)] = -np.inf
        return heads

    def _kept(self, rows: Rows) -> Episodes:
        count, sizes = len(rows.features), (self._policy.memory_size, self._role.action_size)
        if self._episodes is None:
            memory, commitments = (np.zeros((count, size)) for size in sizes)
            return Episodes(memory, np.zeros(count, np.bool_), commitments)
        if len(self._episodes.memory) != count:
            raise InputError(
                f"observation: is a batch of {count}, but the policy remembers "
                f"{len(self._episodes.memory)} episodes. Call reset() before changing the size."
            )
        return self._episodes


class TrainedPlanner(Actor):
    """Call `reset` when an episode starts, and `act` on each of its steps.

    One that commits draws its action in the first `act`, and repeats it until the next `reset`.
    """


class TrainedAgents:
    """The agents "0", "1", … of `ermas_envs.parallel_env`. Each has its own memory."""

    def __init__(self, policies: list[Policy], generator: np.random.Generator):
        # Independent of a planner's draws, even if it was given the same seed.
        streams = generator.spawn(len(policies))
        self._actors = {str(i): Actor(policy, streams[i]) for i, policy in enumerate(policies)}
        self._sees_index = policies[0].blueprint.sees_index

    def reset(self) -> None:
        """Clear the memories, as each new episode needs."""
        for actor in self._actors.values():
            actor.reset()

    def act(self, observations: Mapping[str, Any], *, greedy: bool = False) -> dict[str, Any]:
        """An action for each agent in `observations`. The planner's entry is passed over."""
        return {
            name: self._actors[name].act(observation, greedy=greedy)
            for name, observation in self._own(observations).items()
        }

    def probabilities(self, observations: Mapping[str, Any]) -> dict[str, NDArray[np.float64]]:
        """For each agent, what `act` would draw from. The memories do not advance."""
        return {
            name: self._actors[name].probabilities(observation)
            for name, observation in self._own(observations).items()
        }

    def _own(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        """The agents' observations, each with its one-hot index if the policy sees that."""
        names = list(self._actors)
        if not isinstance(observations, Mapping) or not set(observations) <= {*names, PLANNER}:
            raise InputError(
                f"observations: give a dict with the keys {names[0]!r} to {names[-1]!r}, as "
                "ermas_envs.parallel_env does for the game that these agents were trained on."
            )
        own = {name: observations[name] for name in names if name in observations}
        for name, observation in own.items():
            if not isinstance(observation, Mapping):
                raise InputError(f"observations[{name!r}]: give the agent's dict of fields.")
            if self._sees_index:
                own[name] = {**observation, INDEX_FIELD: np.arange(len(names)) == int(name)}
        return own


def _flags(name: str, values: ArrayLike | None, count: int) -> Flags:
    flags = np.asarray(values)
    if flags.shape not in ((), (count,)) or flags.dtype not in (np.bool_, np.uint8):
        raise InputError(
            f"{name} is {values!r}. Give one boolean, or one for each of {count} rows."
        )
    return np.broadcast_to(flags.astype(np.bool_), count)
