"""Build a user's environment once, to learn its sizes and to refuse it before any training."""

import math
import random
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator

from ermas_envs import user_code
from ermas_envs.errors import InputError
from ermas_envs.external import episodes
from ermas_envs.external.dialects import Dialect
from ermas_envs.external.episodes import Cut, Recipe, as_json, never_ending, players_of
from ermas_envs.external.factories import Factory
from ermas_envs.external.faults import UnsupportedError, listed
from ermas_envs.external.generators import (
    GlobalGenerators,
    Shelter,
    held_generators,
    next_draw,
    reseed,
)
from ermas_envs.external.seats import role_of
from ermas_envs.external.trials import (
    LONG_EPISODE,
    RandomPlayers,
    Trial,
    episodes_whatever_the_seed,
    play_trial,
    spare,
    summary_of,
)
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.settings import MechanismSettings
from ermas_envs.protocol import Game, GameSettings, GameSpec, Legend
from ermas_envs.user_files import files_opened

USUAL_PLANNERS = ("p", "planner")
NAMES_FOR_ALL = {"common", "__common__", "__all__"}
LIMITS = ("max_cycles", "max_steps", "max_episode_steps", "max_time", "horizon")
"""Attributes that usually hold the most steps of an episode, give or take one."""
STORED_CUT = 1000
"""Where a stored run cut episodes that never end. A new run must choose."""
BYTES_PER_ENV = 2**16


class Survey(NamedTuple):
    game: Recipe | GameSettings
    """How to play the factory's environment, or the settings of its batched game."""
    trial: Trial | None = None
    refusal: UnsupportedError | None = None
    """Why a new run would give wrong results."""
    notices: tuple[str, ...] = ()
    files: frozenset[Path] = frozenset()
    """The user's files that it was seen to read."""
    written: frozenset[Path] = frozenset()
    """The files that it was seen to write, such as a log. They are no input."""


_surveys: dict[tuple[Factory, str | None, int | None], tuple[int, Survey]] = {}


def survey(factory: Factory, planner: str | None, length: int | None) -> Survey:
    """Done once in a process, and again after an edit of a file that a user's code reads."""
    key = (factory, planner, length)
    if key not in _surveys or _surveys[key][0] != user_code.edits():
        factory.function()
        with files_opened(user_code.root_of(factory.reference)) as (read, written):
            found = _survey(factory, planner, length)
        user_code.input_files(factory.reference, read)  # From now on, their edits are noticed.
        found = found._replace(files=frozenset(read), written=frozenset(written))
        _surveys[key] = user_code.edits(), found
    return _surveys[key][1]


def _survey(factory: Factory, planner: str | None, length: int | None) -> Survey:
    built = factory.build()
    if isinstance(built, Mechanism):
        built = MechanismSettings(mechanism=built)
    if isinstance(built, Game | GameSettings):
        settings = built.settings[0] if isinstance(built, Game) else built
        return Survey(_batched(settings, planner, length))
    with Shelter(), GlobalGenerators(), user_code.blamed("reading its players and spaces"):
        dialect = Dialect(built)
        names = _planner_last([str(name) for name in dialect.players], planner)
        *agents, own = players_of(dialect, names)
        limit = next(filter(None, map(dialect.count, LIMITS)), None)
        declared, task = dialect.count("episode_length"), _first_task(dialect)
        saves_state = callable(dialect.attribute("save_state"))
        with user_code.blamed("reset"):
            keeps_generators, has_fixed_seed = _seeding(dialect)
        dialect.close()
    spec = GameSpec(len(agents), 1, role_of(agents), role_of([own]), BYTES_PER_ENV)
    recipe = Recipe(factory, names, spec, task, keeps_generators=keeps_generators)
    recipe, trial, refusal = _with_length(recipe, length, declared, limit)
    recipe = replace(recipe, libraries=trial.libraries)
    notices = [f"its rewards for {n!r} are ignored: it is no player." for n in sorted(trial.strays)]
    alike = episodes_whatever_the_seed(recipe)
    advice = "Draw from the seed that reset is given, as in np.random.default_rng(seed)."
    if alike == 1 and has_fixed_seed:
        refusal = UnsupportedError(
            "reset seeds a generator with a fixed number, so every episode has the same random "
            f"numbers. {advice} Draw what should never change in __init__."
        )
    elif alike > 1 and saves_state:
        notices.append(f"its copies all play the same episodes. If those are random: {advice}")
    elif alike > 1:
        refusal = UnsupportedError(
            "its episodes depend on their number and not on their seed, so all copies play the "
            f"same ones, and evaluations only the first. {advice} If it follows a schedule, offer "
            "save_state and load_state."
        )
    return Survey(recipe, trial, _misdirected_rewards(recipe, trial) or refusal, tuple(notices))


def _misdirected_rewards(recipe: Recipe, trial: Trial) -> UnsupportedError | None:
    """Rewards under a name that is no player's, while a player gets none, are probably its own."""
    is_paid = map(any, np.concatenate([each.rewards for each in trial.episodes]).T)
    unpaid = [name for name, paid in zip(recipe.players, is_paid, strict=True) if not paid]
    if not unpaid or not (strays := sorted(trial.strays - NAMES_FOR_ALL)):
        return None
    return UnsupportedError(
        f"it pays rewards to {listed([*strays])} and none to {listed([*unpaid])}. Use the very "
        "names in possible_agents, also in their type."
    )


def _seeding(dialect: Dialect) -> tuple[bool, bool]:
    """Whether `reset` leaves a generator as it was, and whether it gives one a fixed seed."""

    def draws_after_reset(seed: int, earlier_seed: int) -> list[float]:
        reseed([get_bit_generator(), *held_generators(dialect.env)], earlier_seed)
        random.seed(earlier_seed)
        dialect.reset(seed)
        held = map(next_draw, held_generators(dialect.env))
        return [random.random(), next_draw(get_bit_generator()), *held]

    dialect.reset(1)
    first, same_seed, other_seed = (draws_after_reset(*s) for s in [(1, 1), (1, 2), (2, 3)])
    is_fixed = any(a == b == c for a, b, c in zip(first, same_seed, other_seed, strict=False))
    return first[2:] != same_seed[2:], is_fixed


def _with_length(
    recipe: Recipe, given: int | None, declared: int | None, limit: int | None
) -> tuple[Recipe, Trial, UnsupportedError | None]:
    """Episodes are cut where the config says, or the environment if it does not end them itself."""

    def lasting(steps: int, cut: Cut) -> Recipe:
        spec = replace(recipe.spec, episode_length=steps, open_ended=cut != "config")
        return replace(recipe, spec=spec, cut=cut)

    def uncut(most_steps: int) -> Trial:
        return play_trial(lasting(most_steps, "config"), most_steps)

    if given:
        return lasting(given, "config"), play_trial(lasting(given, "config"), LONG_EPISODE), None
    if declared:
        trial = play_trial(lasting(declared, "own"), LONG_EPISODE)
        if declared <= LONG_EPISODE and not trial.all_ended:
            with suppress(InputError):  # It may be unable to go on, and count on being cut.
                if (longer := uncut(10 * declared)).all_ended:
                    return lasting(longer.longest, None), longer, None
        return lasting(declared, "own"), trial, None
    trial = uncut(endless := max(episodes.ENDLESS, 2 * (limit or 0)))
    if trial.all_ended:
        return lasting(max(limit or 0, trial.longest), None), trial, None
    longest = max(each.steps for each in trial.uniform)
    stored_cut = STORED_CUT if longest == endless else limit or 2 * longest
    return lasting(stored_cut, "config"), trial, never_ending(endless)


def idle_players(recipe: Recipe, trial: Trial, present: int) -> list[str]:
    """Those of the first `present` agents and the planner who never acted in whole episodes."""
    if not trial.all_ended and recipe.spec.episode_length > LONG_EPISODE:
        return []
    acted = trial.acted()
    return [recipe.players[player] for player in [*range(present), -1] if not acted[player]]


def legend_of(recipe: Recipe) -> Legend:
    with spare(recipe) as copy:
        players = [encoding.player for encoding in copy.encodings]
    return Legend([player.actions.legend(str(player.name)) for player in players])


@lru_cache(maxsize=256)
def trial_of_task(recipe: Recipe, edits: int) -> Trial:
    """`edits` is `user_code.edits()`, for the cache."""
    return play_trial(recipe, LONG_EPISODE)


@cache
def present_behaviour(recipe: Recipe, earlier: tuple[float, ...]) -> list[float]:
    """The summary of a new trial, or nothing if trials do not repeat. `earlier` is an older one's.

    A database may change at any time, so reading a config clears this cache.
    """
    summary = summary_of(recipe)
    repeats = summary == list(earlier) or summary == summary_of(recipe)
    return summary if repeats and all(map(math.isfinite, summary)) else []


@lru_cache(maxsize=256)
def try_task(recipe: Recipe) -> None:
    """A stage of a curriculum is refused now, not when the run reaches it."""
    try:
        with spare(recipe) as copy:
            list(RandomPlayers(recipe.spec, 0, 0).frames(copy, seed=0, most_steps=1))
    except InputError as error:
        raise UnsupportedError(str(error), "task") from error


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
