"""`ermas.load_planner` and `ermas.load_agents`: trained policies that act on observations."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, softmax

from ermas.config.presets import Changes, Source
from ermas.engine.distributions import CERTAIN, beta_of
from ermas.export.in_torch import TorchNetwork
from ermas.export.observations import OwnSpaces, Rows, read_observation
from ermas.export.policy import Policy, find_agent_policies, find_policy
from ermas.models.blueprint import INDEX_FIELD
from ermas.models.given import Given
from ermas.planners import Location, PlannerSource
from ermas_envs.adapters.parallel import PLANNER
from ermas_envs.errors import InputError

Flags = NDArray[np.bool_]
Actions = tuple[NDArray[np.int64], NDArray[np.float32]]
"""The discrete and the continuous ones, each [rows, actions]."""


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
    policy = find_policy(source, config, overrides)
    kind = CommittedPlanner if policy.role.commits else TrainedPlanner
    return kind(policy, _generator(seed), spaces)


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


def _network_of(policy: Policy) -> Callable[..., Any]:
    if isinstance(model := policy.blueprint.build(), Given):
        return lambda features: torch.from_numpy(model.outputs(features.numpy()))
    return TorchNetwork(policy)


class Actor:
    """Plays one policy, and keeps its memory from step to step."""

    def __init__(self, policy: Policy, generator: np.random.Generator, spaces: Any = None):
        self._policy, self._role, self._network = policy, policy.role, _network_of(policy)
        self._spaces = None if spaces is None else OwnSpaces(policy.role, spaces)
        self._generator = generator
        self._memory: NDArray[np.float32] | None = None
        self._just_decided: Flags = np.zeros(1, np.bool_)

    def reset(self, finished: ArrayLike | None = None) -> None:
        """Clear the memory: all of it, or that of the rows of a batch where `finished` is true."""
        if finished is None:
            self._memory, self._just_decided = None, np.zeros(1, np.bool_)
        elif self._memory is not None:
            going_on = ~_flags("finished", finished, len(self._memory))
            self._memory = self._memory * going_on[:, None]
            self._just_decided = self._just_decided & going_on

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
        role, spaces = self._role, self._spaces
        sits_out = role.period == 1 and decides is not None and not np.any(decides)
        rows = spaces.resting() if spaces and sits_out else self._read(observation, mask)
        choices, values = self._choose(rows, greedy, decides)
        if spaces is not None:
            return spaces.action([*choices[0].tolist(), *values[0].tolist()])
        discrete: Any = choices[:, 0] if len(role.heads) == 1 else choices
        if rows.features.ndim == 1:
            discrete, values = int(discrete[0]) if len(role.heads) == 1 else discrete[0], values[0]
        if role.heads and role.bounds:
            return discrete, values
        return values if role.bounds else discrete

    def _choose(self, rows: Rows, greedy: bool, decides: ArrayLike | None) -> Actions:
        outputs, memory = self._forward(rows)
        heads = self._by_head(outputs, rows.mask)
        deciding = self._deciding(heads, rows, decides, len(outputs))
        if memory is not None:
            is_known = rows.mask is not None or decides is not None
            self._advance_memory(memory, deciding, is_known)
        choices = np.zeros((len(outputs), len(heads)), np.int64)
        for head, logits in enumerate(heads):
            scores = logits[deciding]
            noise = 0.0 if greedy else self._generator.gumbel(size=scores.shape)
            choices[deciding, head] = (scores + noise).argmax(axis=1)
        shares = np.zeros((len(outputs), len(self._role.bounds)))
        shares[deciding] = self._shares(outputs[deciding], greedy)
        return choices, self._within_bounds(shares)

    def probabilities(self, observation: Any, mask: Any = None) -> NDArray[np.float64]:
        """What `act` would draw from: the heads end to end, then each continuous action's mean.

        The memory does not advance.
        """
        rows = self._read(observation, mask)
        outputs, _ = self._forward(rows)
        parts = [softmax(head, axis=1) for head in self._by_head(outputs, rows.mask)]
        parts.append(self._within_bounds(self._shares(outputs, greedy=True)))
        joined = np.concatenate(parts, axis=1, dtype=np.float64)
        return joined if rows.features.ndim > 1 else np.asarray(joined[0])

    def _shares(self, outputs: NDArray[np.float64], greedy: bool) -> NDArray[np.float64]:
        """The continuous actions as shares of their ranges: draws, or if `greedy` the means."""
        own = outputs[:, self._role.logits :]
        if not own.size:
            return np.zeros((len(own), len(self._role.bounds)))
        beta = beta_of(torch.from_numpy(own))
        shapes = beta.concentration1.numpy(), beta.concentration0.numpy()
        shares = beta.mean.numpy() if greedy else self._generator.beta(*shapes)
        return np.where(own[:, 1::2] >= CERTAIN, expit(own[:, ::2]), shares)

    def _within_bounds(self, shares: NDArray[np.float64]) -> NDArray[np.float32]:
        low, high = np.reshape(self._role.bounds, (-1, 2)).T
        return np.asarray(np.clip(low + shares * (high - low), low, high), np.float32)

    def _read(self, observation: Any, mask: Any) -> Rows:
        if self._spaces is not None:
            observation, mask = self._spaces.translate(observation, mask)
        return read_observation(self._role, observation, mask)

    def _forward(self, rows: Rows) -> tuple[NDArray[np.float64], NDArray[np.float32] | None]:
        """The network's outputs, and the memory after this step."""
        features = torch.tensor(np.atleast_2d(rows.features))
        try:
            if self._policy.memory_size:
                memory = torch.tensor(self._current_memory(len(features)))
                outputs, after = self._network(features, memory)
                return outputs.double().numpy(), after.numpy()
            return self._network(features).double().numpy(), None
        except IndexError as error:
            raise InputError(
                "observation: holds a state or an index that this policy does not know. "
                "Use the game that it was trained on."
            ) from error

    def _by_head(self, outputs: NDArray[Any], mask: Flags | None) -> list[NDArray[np.float64]]:
        """Each head's masked logits. As in training, a mask that allows nothing allows all."""
        ends = np.cumsum(self._role.heads, dtype=int)
        *heads, _ = np.split(outputs.copy(), ends, axis=1)
        if mask is not None:
            for head, allowed in zip(heads, np.split(np.atleast_2d(mask), ends, 1), strict=False):
                head[~allowed & allowed.any(axis=1, keepdims=True)] = -np.inf
        return heads

    def _deciding(
        self, heads: list[NDArray[Any]], rows: Rows, decides: ArrayLike | None, count: int
    ) -> Flags:
        """Between decisions, a game's mask allows only action 0."""
        if decides is not None:
            return _flags("decides", decides, count)
        if self._role.period == 1 or rows.mask is None or not heads:
            return np.ones(count, np.bool_)
        return np.asarray(np.any([np.isfinite(head[:, 1:]).any(axis=1) for head in heads], axis=0))

    def _current_memory(self, count: int) -> NDArray[np.float32]:
        if self._memory is None:
            return np.zeros((count, self._policy.memory_size), np.float32)
        if len(self._memory) != count:
            raise InputError(
                f"observation: is a batch of {count}, but the policy remembers "
                f"{len(self._memory)} episodes. Call reset() before changing the batch size."
            )
        return self._memory

    def _advance_memory(self, memory: NDArray[np.float32], deciding: Flags, is_known: bool) -> None:
        every_step = self._policy.every_step
        if every_step and self._role.period > 1 and (self._just_decided & deciding).any():
            warnings.warn(
                "This planner's memory advances on every step, as it did in training. "
                "Call act() between its decisions too.",
                stacklevel=3,
            )
        self._just_decided = deciding & is_known
        self._memory = np.where(
            deciding[:, None] | every_step, memory, self._current_memory(len(memory))
        )


class TrainedPlanner(Actor):
    """Call `reset` when an episode starts, and `act` on each of its steps."""


class CommittedPlanner(TrainedPlanner):
    """Draws its action in the first `act` after `reset`, and repeats it until the next `reset`."""

    _commitments: Actions | None = None
    _is_bound: Flags

    def reset(self, finished: ArrayLike | None = None) -> None:
        """Release the commitments: all, or those of a batch's rows where `finished` is true."""
        if finished is None:
            self._commitments = None
        elif self._commitments is not None:
            self._is_bound = self._is_bound & ~_flags("finished", finished, len(self._is_bound))

    def _choose(self, rows: Rows, greedy: bool, decides: ArrayLike | None) -> Actions:
        """As in training, a mask counts only on the planner's turns."""
        count = len(np.atleast_2d(rows.features))
        if rows.mask is not None and decides is not None:
            has_turn = _flags("decides", decides, count)[:, None]
            rows = rows._replace(mask=(rows.mask | ~has_turn).reshape(rows.mask.shape))
        if self._commitments is None:
            self._commitments, self._is_bound = self._draw(rows, greedy), np.ones(count, np.bool_)
        if len(self._is_bound) != count:
            raise InputError(
                f"observation: is a batch of {count}, but the planner has committed in "
                f"{len(self._is_bound)} episodes. Call reset() before changing the batch size."
            )
        choices, values = self._commitments
        if (free := ~self._is_bound).any():
            new_choices, new_values = self._draw(rows, greedy)
            choices[free], values[free] = new_choices[free], new_values[free]
            self._is_bound = np.ones(count, np.bool_)
        choices, values = choices.copy(), values.copy()
        heads = self._by_head(np.zeros((count, self._role.logits)), rows.mask)
        for head, scores in enumerate(heads):
            is_forbidden = np.isinf(scores[np.arange(count), choices[:, head]])
            choices[is_forbidden, head] = scores[is_forbidden].argmax(axis=1)
        return choices, values

    def _draw(self, rows: Rows, greedy: bool) -> Actions:
        drawn = super()._choose(rows, greedy, decides=True)
        super().reset()  # A commitment is always drawn with an empty memory.
        return drawn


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


def _flags(name: str, values: ArrayLike, count: int) -> Flags:
    flags = np.asarray(values)
    if flags.shape not in ((), (count,)) or flags.dtype not in (np.bool_, np.uint8):
        raise InputError(
            f"{name} is {values!r}. Give one boolean, or one for each of {count} rows."
        )
    return np.broadcast_to(flags.astype(np.bool_), count)
