"""Build a user's environment once, to learn its sizes and to refuse it before any training."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs import user_code
from ermas_envs.errors import InputError
from ermas_envs.external.dialects import Dialect
from ermas_envs.external.episodes import Frame, Recipe, as_json, players_of
from ermas_envs.external.factories import Factory
from ermas_envs.external.faults import UnsupportedError, listed
from ermas_envs.external.generators import GlobalGenerators, Shelter
from ermas_envs.external.seats import role_of
from ermas_envs.external.stepping import EnvironmentList
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.settings import MechanismSettings
from ermas_envs.protocol import Game, GameSettings, GameSpec, Legend, Role
from ermas_envs.stakes import Stakes, table_std
from ermas_envs.user_files import files_opened

USUAL_PLANNERS = ("p", "planner")
LIMITS = ("max_cycles", "max_steps", "max_episode_steps", "max_time", "horizon")
"""Attributes that usually hold the most steps of an episode, give or take one."""
TRIAL_EPISODES, TRIAL_STEPS, ENDLESS = 16, 1000, 10_000
FIRST_STEPS = 100
PAIRED_EPISODES = 8
"""How long the trial is when the episode length is known."""
ENDLESS_CUT = 1000
"""Where episodes that never end are cut, as in PettingZoo's API test."""
LONGEST = 10**6
"""A larger limit is a way to say that there is none."""
BYTES_PER_ENV = 2**16


class Survey(NamedTuple):
    game: Recipe | GameSettings
    """How to play the factory's environment, or the settings of its batched game."""
    files: frozenset[Path]
    """The user's files that it was seen to read."""
    written: frozenset[Path]
    """The files that it was seen to write, such as a log. They are no input."""
    notices: tuple[str, ...]


_surveys: dict[tuple[Factory, str | None, int | None], tuple[int, Survey]] = {}


def survey(factory: Factory, planner: str | None, length: int | None) -> Survey:
    """Done once in a process, and again after an edit of a file that a user's code reads."""
    key = (factory, planner, length)
    if key not in _surveys or _surveys[key][0] != user_code.edits():
        factory.function()
        with files_opened(user_code.root_of(factory.reference)) as (read, written):
            game, notices = _game(factory, planner, length)
        user_code.input_files(factory.reference, read)  # From now on, their edits are noticed.
        _surveys[key] = (
            user_code.edits(),
            Survey(game, frozenset(read), frozenset(written), tuple(notices)),
        )
    return _surveys[key][1]


def _game(
    factory: Factory, planner: str | None, length: int | None
) -> tuple[Recipe | GameSettings, list[str]]:
    built = factory.build()
    if isinstance(built, Mechanism):
        built = MechanismSettings(mechanism=built)
    if isinstance(built, Game | GameSettings):
        settings = built.settings[0] if isinstance(built, Game) else built
        return _batched(settings, planner, length), []
    with Shelter(), GlobalGenerators(), user_code.blamed("reading its players and spaces"):
        dialect = Dialect(built)
        names = _planner_last([str(name) for name in dialect.players], planner)
        *agents, own = players_of(dialect, names)
        limit = None
        if not dialect.is_turn_based:  # There the attributes may count rounds, or turns.
            limit = next(filter(None, (_count(dialect, name) for name in LIMITS)), None)
            length = length or _count(dialect, "episode_length")
        task = _first_task(dialect)
        if callable(close := getattr(built, "close", None)):
            close()
    longest = length or max(ENDLESS, 2 * (limit or 0))
    spec = GameSpec(len(agents), longest, role_of(agents), role_of([own]), BYTES_PER_ENV)
    with _trial(Recipe(factory, names, spec)) as trial:
        first_steps = min(longest, FIRST_STEPS)
        episodes = (
            [_play_at_random(trial, spec, 0, first_steps)]
            if length
            else _trial_episodes(trial, spec)
        )
        (strays,) = trial.call("strays")
        (libraries,) = trial.call("libraries")
    notices = [f"its rewards for {name!r} are ignored: it is no player." for name in sorted(strays)]
    if episodes[0].steps != FIRST_STEPS and not any(each.planner_acted for each in episodes):
        notices.append(
            f"the planner, {names[-1]}, never acted in a trial of random play. A player acts only "
            "when reset or step returns an observation for it."
        )
    if not length:
        length, notice = _measured_length([each.steps for each in episodes], longest, limit)
        notices += [f"{notice} To choose the most steps, set env.episode_length."] if notice else []
    spec = dataclasses.replace(spec, episode_length=length)
    return Recipe(factory, names, spec, task, libraries), notices


def legend_of(recipe: Recipe) -> Legend:
    built = recipe.factory.build()
    with Shelter(), GlobalGenerators(), user_code.blamed("reading its players and spaces"):
        players = players_of(Dialect(built), recipe.players)
        if callable(close := getattr(built, "close", None)):
            close()
    return Legend([player.actions.legend(str(player.name)) for player in players])


@lru_cache(maxsize=256)
def stakes_in(recipe: Recipe, steps: int, edits: int) -> Stakes:
    """From about so many steps of random play. `edits` is `user_code.edits()`, for the cache.

    `stakes_of` is more precise, but too slow to ask whenever a config is read.
    """
    length = recipe.spec.episode_length
    with _trial(recipe) as trial:
        episodes, played = [], 0
        while played < steps:
            episodes.append(_play_at_random(trial, recipe.spec, played, min(length, steps)))
            played += episodes[-1].steps
    rewards = np.concatenate([each.rewards for each in episodes])
    lengths = [each.steps for each in episodes]
    same_length = len(set(lengths)) == 1
    mean_length = length if lengths == [steps] else float(np.mean(lengths))
    return Stakes(
        tuple(rewards.mean(0).tolist()),
        table_std(rewards),
        mean_length,
        same_length,
    )


def planner_is_hidden(recipe: Recipe) -> bool:
    """Whether, in episodes that differ only in the planner's actions, the agents' rewards part
    while all that they have seen is still the same."""
    steps = min(recipe.spec.episode_length, FIRST_STEPS)
    with _trial(recipe) as trial:
        for seed in range(PAIRED_EPISODES):
            first, second = (_agents_view(trial, recipe.spec, seed, k, steps) for k in range(2))
            for (seen, paid), (other_seen, other_paid) in zip(first, second, strict=False):
                if seen != other_seen:
                    break
                if paid != other_paid:
                    return True
    return False


def _agents_view(
    trial: EnvironmentList, spec: GameSpec, seed: int, planner_seed: int, steps: int
) -> list[tuple[bytes, bytes]]:
    """For each step of a random episode, what the agents saw and what they were then paid."""
    agents, planner = np.random.default_rng(seed), np.random.default_rng([seed, 1 + planner_seed])
    frame: Frame = trial.call("reset", np.array([seed]))
    view: list[tuple[bytes, bytes]] = []
    while len(view) < steps and not frame.done[0]:
        seen = frame.agent_features.tobytes() + frame.agent_masks.tobytes()
        frame = trial.call(
            "step",
            _random_actions(frame.agent_masks, spec.agent, agents),
            _random_actions(frame.planner_masks, spec.planner, planner),
        )
        view.append((seen, frame.rewards[0, :-1].tobytes()))
    return view


@lru_cache(maxsize=256)
def try_task(recipe: Recipe) -> None:
    """A stage of a curriculum is refused now, not when the run reaches it."""
    try:
        with _trial(recipe) as trial:
            _play_at_random(trial, recipe.spec, seed=0, steps=1)
    except InputError as error:
        raise UnsupportedError(str(error), "task") from error


@contextmanager
def _trial(recipe: Recipe) -> Iterator[EnvironmentList]:
    trial = EnvironmentList([recipe])
    try:
        yield trial
    finally:
        trial.call("close")


def _first_task(dialect: Dialect) -> str | None:
    get_task, set_task = map(dialect.attribute, ("get_task", "set_task"))
    if not (callable(get_task) and callable(set_task)):
        return None
    try:
        return as_json(get_task())
    except Exception:  # It may be a base class's stub. Training does not depend on it.
        return None


def _batched(settings: GameSettings, planner: str | None, length: int | None) -> GameSettings:
    if planner not in (None, *USUAL_PLANNERS):
        raise UnsupportedError("a batched game has its own planner. Remove this key.", "planner")
    with user_code.blamed("its spec"):
        own = settings.spec().episode_length
    if length not in (None, own):
        problem = f"this batched game sets its own, {own}. Remove this key."
        raise UnsupportedError(problem, "episode_length")
    return settings


def _planner_last(names: list[str], planner: str | None) -> tuple[str, ...]:
    if len(set(names)) < max(len(names), 2):
        raise UnsupportedError(
            f"its players are {listed([*names]) or 'none'}, but training needs a planner and at "
            "least one agent, each with its own name."
        )
    chosen = planner or next((name for name in USUAL_PLANNERS if name in names), None)
    if chosen is None or chosen not in names:
        problem = f"there is no player {planner}." if planner else "is missing."
        raise UnsupportedError(f"{problem} Choose from {listed([*names])}.", "planner")
    return (*(name for name in names if name != chosen), chosen)


def _count(dialect: Dialect, attribute: str) -> int | None:
    value = dialect.attribute(attribute)
    return int(value) if isinstance(value, Integral) and 0 < int(value) <= LONGEST else None


def _measured_length(lengths: list[int], endless: int, limit: int | None) -> tuple[int, str]:
    """The most steps of an episode, and what to tell the user if that is a guess."""
    shortest, longest = min(lengths), max(lengths)
    if longest == endless:
        return ENDLESS_CUT, (
            f"an episode had not ended after {endless:,} steps, so all are cut at {ENDLESS_CUT:,}."
        )
    if shortest < longest and (limit is None or longest > limit + 1):
        return 2 * longest, (
            f"episodes of random play took {shortest} to {longest} steps, so they are cut at "
            f"{2 * longest}."
        )
    return max(limit or 0, longest), ""


class _Episode(NamedTuple):
    rewards: NDArray[np.float64]
    """[steps, players]"""
    planner_acted: bool

    @property
    def steps(self) -> int:
        return len(self.rewards)


def _trial_episodes(trial: EnvironmentList, spec: GameSpec) -> list[_Episode]:
    episodes: list[_Episode] = []
    steps = 0
    while len(episodes) < 2 or (len(episodes) < TRIAL_EPISODES and steps < TRIAL_STEPS):
        episodes.append(_play_at_random(trial, spec, len(episodes), spec.episode_length))
        steps += episodes[-1].steps
        if episodes[-1].steps == spec.episode_length:
            break
    return episodes


def _play_at_random(trial: EnvironmentList, spec: GameSpec, seed: int, steps: int) -> _Episode:
    """One episode, or its first `steps`."""
    generator = np.random.default_rng(seed)
    frame: Frame = trial.call("reset", np.array([seed]))
    acted, rewards = False, []
    for _ in range(steps):
        acted |= bool(frame.active[0, -1])
        agents = _random_actions(frame.agent_masks, spec.agent, generator)
        planner = _random_actions(frame.planner_masks, spec.planner, generator)
        frame = trial.call("step", agents, planner)
        rewards.append(frame.rewards[0].copy())
        if frame.done[0]:
            break
    return _Episode(np.array(rewards), acted)


def _random_actions(
    masks: NDArray[np.uint8], role: Role, generator: np.random.Generator
) -> NDArray[Any]:
    scores = np.split(masks + generator.random(masks.shape), np.cumsum(role.heads, dtype=int), -1)
    choices = [head.argmax(axis=-1) for head in scores[:-1]]
    values = [generator.uniform(low, high, masks.shape[:-1]) for low, high in role.bounds]
    return np.stack([*choices, *values], axis=-1).astype(role.action_dtype)
