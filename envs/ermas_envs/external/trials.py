"""Seeded random play of a user's environment, and what it shows."""

from collections.abc import Iterator
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.external.generators import Libraries
from ermas_envs.external.learning import Moments
from ermas_envs.external.stepping import Copies, Environment, Frame, Recipe, seats_of
from ermas_envs.protocol import ROLES, GameSpec, Role, RoleName
from ermas_envs.stakes import Stakes, table_std

UNIFORM_STEPS, STEADY_STEPS = 512, 256
"""Each kind of play goes on until an episode ends after so many steps."""
LONG_EPISODE = 2048
"""A trial plays no more of an episode whose length is known."""
PAIRED_EPISODES, PAIRED_STEPS = 8, 100


class RandomPlay:
    """One copy, which takes no part in training. Its players choose among the allowed actions."""

    def __init__(self, recipe: Recipe):
        self.copies, self._spec = Copies([recipe]), recipe.spec
        (self.environment,) = self.copies.environments

    def episode(
        self, seed: int, players_seeds: tuple[int, int], most_steps: int, steady: bool = False
    ) -> Iterator[Frame]:
        """What it shows after its reset and after each step. `steady` players draw only once."""
        spec = self._spec
        draws = [_draws(spec, k, own, steady) for k, own in enumerate(players_seeds)]
        frame, _ = self.copies.call(Environment.reset, [seed])
        _, masks = frame.by_role(spec.agent.features, spec.agent.logits)
        yield frame
        for _ in range(most_steps):
            actions = map(_choose, (spec.agent, spec.planner), masks, map(next, draws))
            yield self.copies.call(Environment.step, *actions)[0]
            if frame.done[0]:
                return


def _draws(spec: GameSpec, role_index: int, seed: int, steady: bool) -> Iterator[NDArray[Any]]:
    role, generator = spec.role(ROLES[role_index]), np.random.default_rng([seed, role_index])
    first = generator.random((1 if role_index else spec.n_agents, role.logits + len(role.bounds)))
    while True:
        yield first if steady else generator.random(first.shape)


def _choose(role: Role, masks: NDArray[np.uint8], draws: NDArray[Any]) -> list[list[float]]:
    """Of each head, the allowed choice with the highest draw."""
    scores, ends = masks[0] + draws[:, : role.logits], list(accumulate(role.heads))
    actions = np.empty((len(draws), role.action_size), role.action_dtype)
    for head, (start, end) in enumerate(pairwise([0, *ends])):
        actions[:, head] = scores[:, start:end].argmax(axis=1)
    for k, (low, high) in enumerate(role.bounds):
        actions[:, len(ends) + k] = low + (high - low) * draws[:, role.logits + k]
    return [actions.ravel().tolist()]


class Episode(NamedTuple):
    rewards: NDArray[np.float64]
    """[steps, players]"""
    ended: bool
    """Whether the environment ended it. If not, it was cut, or the trial left it."""


class Trial:
    """Episodes of at most `most_steps`: uniformly random ones, then some in which each player keeps
    to its first action. Like a trained policy, that reaches states which uniform play does not."""

    def __init__(self, recipe: Recipe, most_steps: int | None = None):
        play, self._spec, self._seeds = RandomPlay(recipe), recipe.spec, count()
        *agents, planner = (seat.observation_bounds() for seat in seats_of(recipe))
        self.moments: dict[RoleName, Moments] = {
            "agent": Moments(np.array(agents)),
            "planner": Moments(planner[None]),
        }
        self._allowed = np.zeros(Frame.empty(recipe.spec, 1).masks.size)
        """How often the masks allowed each action of each player."""
        self.uniform = self._play(play, most_steps or LONG_EPISODE, steady=False)
        earlier_seconds = play.copies.seconds  # The first steps may load data, or compile.
        steady = self._play(play, most_steps or LONG_EPISODE, steady=True)
        steps = sum(len(each.rewards) for each in steady)
        self.seconds_per_step = (play.copies.seconds - earlier_seconds) / steps
        self.episodes = self.uniform + steady
        self.rewards = np.concatenate([each.rewards for each in self.episodes])
        self.all_ended = all(each.ended for each in self.episodes)
        self.strays = play.environment.strays
        self.libraries: Libraries = play.copies.libraries

    def _play(self, play: RandomPlay, most_steps: int, steady: bool) -> list[Episode]:
        episodes, steps_left = [], STEADY_STEPS if steady else UNIFORM_STEPS
        while steps_left > 0:
            rewards, seed = [], next(self._seeds)
            for frame in play.episode(seed, (seed, seed), most_steps, steady):
                rewards.append(frame.rewards[0].copy())
                if not frame.done[0]:
                    seen, _ = frame.by_role(self._spec.agent.features, self._spec.agent.logits)
                    self.moments["agent"].add(seen[0][0], frame.active[0, :-1])
                    self.moments["planner"].add(seen[1][0], frame.active[0, -1:])
                    self._allowed += frame.masks[0]
            episodes.append(Episode(np.array(rewards[1:]), play.environment.is_over))
            steps_left -= len(rewards) - 1
        return episodes

    @property
    def longest(self) -> int:
        return max(len(each.rewards) for each in self.episodes)

    def summary(self) -> list[float]:
        """A few numbers that depend on every reward and observation, and on the rewards' order.

        Runs store them, so whatever changes them for the same game needs a new `INPUTS_VERSION`.
        """
        seen = [part for each in self.moments.values() for part in (each.mean, each.squares)]
        parts = [self.rewards, (self.rewards - self.rewards[0]) ** 2, *seen, self._allowed]
        weighted = (np.linspace(1, 2, part.size) @ part.ravel() for part in parts)
        return [len(self.rewards), *map(float, weighted)]

    def stakes(self, length: int) -> Stakes:
        """`length` stands in for that of episodes which the trial left unfinished."""
        rewards = np.concatenate([each.rewards for each in self.uniform])
        steps = [len(each.rewards) if each.ended else length for each in self.episodes]
        mean, mean_length = rewards.mean(0).tolist(), float(np.mean(steps[: len(self.uniform)]))
        return Stakes(tuple(mean), table_std(rewards), mean_length, len(set(steps)) == 1)


def summary_of(recipe: Recipe) -> list[float]:
    """What a new trial shows. It tells whether two copies, or two processes, have the same game."""
    return Trial(recipe).summary()


def planner_is_hidden(recipe: Recipe) -> bool:
    """Whether, in episodes that differ only in the planner's actions, the agents' rewards part
    while all that they have seen is still the same."""
    play, agent = RandomPlay(recipe), recipe.spec.agent

    def agents_view(seed: int, planner_seed: int) -> Iterator[tuple[bytes, list[bytes]]]:
        for frame in play.episode(seed, (seed, planner_seed), PAIRED_STEPS):
            seen = [own.tobytes() for own, _ in frame.by_role(agent.features, agent.logits)]
            yield frame.rewards[0, :-1].tobytes(), seen

    for seed in range(PAIRED_EPISODES):
        views = [list(agents_view(seed, planner_seed)) for planner_seed in (2 * seed, 2 * seed + 1)]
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

    def shown(play: RandomPlay, seed: int, actions_seed: int) -> int:
        frames = play.episode(seed, (actions_seed, 0), PAIRED_STEPS)
        return hash(tuple(hash(array.tobytes()) for frame in frames for array in frame))

    first, second = RandomPlay(recipe), RandomPlay(recipe)
    by_actions: list[set[int]] = [set(), set()]
    for episode in range(PAIRED_EPISODES):
        actions_seed = 2 * episode // PAIRED_EPISODES
        own = shown(first, 2 * episode, actions_seed)
        if shown(second, 2 * episode + 1, actions_seed) != own:
            return 0
        by_actions[actions_seed].add(own)
    return max(map(len, by_actions))
