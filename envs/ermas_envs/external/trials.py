"""Seeded random play of a user's environment, and what it shows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.external.episodes import Frame, Recipe
from ermas_envs.external.generators import Libraries
from ermas_envs.external.moments import Moments
from ermas_envs.external.stepping import EnvironmentList
from ermas_envs.protocol import GameSpec, Role, RoleName
from ermas_envs.stakes import Stakes, table_std

UNIFORM_STEPS, STEADY_STEPS = 512, 256
"""Each kind of play goes on until an episode ends after so many steps."""
LONG_EPISODE = 2048
"""A trial plays no more of an episode whose length is known."""
PAIRED_EPISODES, PAIRED_STEPS = 8, 100


class Episode(NamedTuple):
    rewards: NDArray[np.float64]
    """[steps, players]"""
    ended: bool
    """Whether the environment ended it. If not, it was cut, or the trial left it."""

    @property
    def steps(self) -> int:
        return len(self.rewards)


@dataclass(frozen=True)
class Trial:
    uniform: list[Episode]
    """Every action was drawn anew."""
    steady: list[Episode]
    """Each player kept to its first action. Like a trained policy, that reaches states which
    uniform play does not."""
    moments: dict[RoleName, Moments]
    allowed: NDArray[np.float64]
    """How often the masks allowed each action of each player."""
    strays: set[str]
    """The names under which rewards were paid to no player."""
    libraries: Libraries
    seconds_per_step: float

    @property
    def episodes(self) -> list[Episode]:
        return self.uniform + self.steady

    @property
    def all_ended(self) -> bool:
        return all(each.ended for each in self.episodes)

    @property
    def longest(self) -> int:
        return max(each.steps for each in self.episodes)

    def acted(self) -> list[bool]:
        """For each agent and the planner."""
        return [bool(count) for each in self.moments.values() for count in each.counts[:, 0]]

    def summary(self) -> list[float]:
        """A few numbers that depend on every reward and observation, and on the rewards' order.

        Runs store them, so whatever changes them for the same game needs a new `INPUTS_VERSION`.
        """
        rewards = np.concatenate([each.rewards for each in self.episodes])
        seen = [part for each in self.moments.values() for part in (each.mean, each.squares)]
        parts = [rewards, (rewards - rewards[0]) ** 2, *seen, self.allowed]
        weighted = (np.linspace(1, 2, part.size) @ part.ravel() for part in parts)
        return [len(rewards), *map(float, weighted)]

    def stakes(self, length: int) -> Stakes:
        """`length` stands in for that of episodes which the trial left unfinished."""
        rewards = np.concatenate([each.rewards for each in self.uniform])
        steps = [each.steps if each.ended else length for each in self.episodes]
        mean_length = float(np.mean(steps[: len(self.uniform)]))
        mean = tuple(rewards.mean(0).tolist())
        return Stakes(mean, table_std(rewards), mean_length, same_length=len(set(steps)) == 1)


def play_trial(recipe: Recipe, most_steps: int) -> Trial:
    """No episode is played for more than `most_steps`."""
    spec = recipe.spec
    with spare(recipe) as copy:
        *agents, planner = copy.encodings
        moments: dict[RoleName, Moments] = {
            "agent": Moments(np.array([each.bounds(spec.agent.features) for each in agents])),
            "planner": Moments(planner.bounds(spec.planner.features)[None]),
        }
        seeds, allowed = count(), np.zeros(spec.n_agents * spec.agent.logits + spec.planner.logits)

        def episodes(least_steps: int, steady: bool) -> list[Episode]:
            played: list[Episode] = []
            steps = 0
            while steps < least_steps:
                players = RandomPlayers(spec, seed := next(seeds), seed, steady)
                played.append(_episode(players.frames(copy, seed, most_steps), moments, allowed))
                steps += played[-1].steps
            return played

        uniform, earlier_seconds = episodes(UNIFORM_STEPS, False), copy.seconds
        steady = episodes(STEADY_STEPS, True)
        # The first steps may load data, or compile.
        seconds = (copy.seconds - earlier_seconds) / sum(each.steps for each in steady)
        (strays,), (libraries,) = copy.call("strays"), copy.call("libraries")
    return Trial(uniform, steady, moments, allowed, strays, libraries, seconds)


def _episode(
    frames: Iterator[Frame], moments: dict[RoleName, Moments], allowed: NDArray[np.float64]
) -> Episode:
    """What the players see is added to `moments` and `allowed`."""
    rewards = []
    for frame in frames:
        rewards.append(frame.rewards[0].copy())
        if not frame.done[0]:
            moments["agent"].add(frame.agent_features[0], frame.active[0, :-1])
            moments["planner"].add(frame.planner_features[0], frame.active[0, -1:])
            allowed += np.append(frame.agent_masks, frame.planner_masks)
    return Episode(np.array(rewards[1:]), bool(frame.done[0] and not frame.cut[0]))


def summary_of(recipe: Recipe) -> list[float]:
    """What a new trial shows. It tells whether two copies, or two processes, have the same game."""
    return play_trial(recipe, LONG_EPISODE).summary()


def planner_is_hidden(recipe: Recipe) -> bool:
    """Whether, in episodes that differ only in the planner's actions, the agents' rewards part
    while all that they have seen is still the same."""

    def agents_view(seed: int, planner_seed: int) -> list[tuple[bytes, bytes]]:
        frames = RandomPlayers(recipe.spec, seed, planner_seed).frames(copy, seed, PAIRED_STEPS)
        return [
            (f.rewards[0, :-1].tobytes(), f.agent_features.tobytes() + f.agent_masks.tobytes())
            for f in frames
        ]

    with spare(recipe) as copy:
        for seed in range(PAIRED_EPISODES):
            views = agents_view(seed, 2 * seed), agents_view(seed, 2 * seed + 1)
            for (paid, seen), (other_paid, other_seen) in zip(*views, strict=False):
                if paid != other_paid:
                    return True
                if seen != other_seen:
                    break
    return False


def episodes_whatever_the_seed(recipe: Recipe) -> int:
    """If two new copies with different seeds play alike, how many different episodes that gives.

    It is 0 if the seeds matter, and 1 for a game without chance.
    """

    def shown(copy: EnvironmentList, seed: int, actions_seed: int) -> int:
        frames = RandomPlayers(recipe.spec, actions_seed, 0).frames(copy, seed, PAIRED_STEPS)
        return hash(tuple(hash(array.tobytes()) for frame in frames for array in frame))

    by_actions: list[set[int]] = [set(), set()]
    with spare(recipe) as first, spare(recipe) as second:
        for episode in range(PAIRED_EPISODES):
            actions_seed = 2 * episode // PAIRED_EPISODES
            own = shown(first, 2 * episode, actions_seed)
            if shown(second, 2 * episode + 1, actions_seed) != own:
                return 0
            by_actions[actions_seed].add(own)
    return max(map(len, by_actions))


@contextmanager
def spare(recipe: Recipe) -> Iterator[EnvironmentList]:
    """One copy, which takes no part in training."""
    copy = EnvironmentList([recipe])
    try:
        yield copy
    finally:
        copy.call("close")


class RandomPlayers:
    """They choose uniformly among the allowed actions. `steady` ones draw only once."""

    def __init__(self, spec: GameSpec, agents_seed: int, planner_seed: int, steady: bool = False):
        self._agents = _choosing(spec.agent, spec.n_agents, [agents_seed, 0], steady)
        self._planner = _choosing(spec.planner, 1, [planner_seed, 1], steady)

    def frames(self, copy: EnvironmentList, seed: int, most_steps: int) -> Iterator[Frame]:
        """What `copy` shows after its reset, and after each step of that episode."""
        frame: Frame = copy.call("reset", np.array([seed]))
        yield frame
        for _ in range(most_steps):
            actions = self._agents(frame.agent_masks), self._planner(frame.planner_masks)
            yield (frame := copy.call("step", *actions))
            if frame.done[0]:
                return


def _choosing(
    role: Role, seats: int, seed: list[int], steady: bool
) -> Callable[[NDArray[np.uint8]], NDArray[Any]]:
    generator, ends = np.random.default_rng(seed), list(accumulate(role.heads))
    low, high = np.reshape(role.bounds, (-1, 2)).T
    first = generator.random((1, seats, role.logits + len(role.bounds)))

    def choose(masks: NDArray[np.uint8]) -> NDArray[Any]:
        draws = first if steady else generator.random(first.shape)
        scores = masks + draws[..., : role.logits]
        actions = np.empty((1, seats, role.action_size), role.action_dtype)
        for head, (start, end) in enumerate(pairwise([0, *ends])):
            actions[..., head] = scores[..., start:end].argmax(axis=-1)
        if role.bounds:
            actions[..., len(ends) :] = low + (high - low) * draws[..., role.logits :]
        return actions

    return choose
