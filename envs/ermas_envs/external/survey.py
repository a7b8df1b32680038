"""Build a user's environment once, to learn its sizes and to refuse it before any training."""

import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.random.mtrand import get_bit_generator

from ermas_envs import user_code
from ermas_envs.errors import InputError
from ermas_envs.external.dialects import Dialect, Factory, UnsupportedError, listed
from ermas_envs.external.generators import held_generators, next_draw, reseed, sandbox
from ermas_envs.external.seats import role_of
from ermas_envs.external.stepping import ENDLESS, Cut, Recipe, as_json, never_ending, players_of
from ermas_envs.external.trials import LONG_EPISODE, Trial, episodes_whatever_the_seed
from ermas_envs.mechanism.definition import Mechanism
from ermas_envs.mechanism.settings import MechanismSettings
from ermas_envs.protocol import Game, GameSettings, GameSpec, Script
from ermas_envs.user_files import files_opened

USUAL_PLANNERS = ("p", "planner")
NAMES_FOR_ALL = {"common", "__common__", "__all__"}
LIMITS = ("max_cycles", "max_steps", "max_episode_steps", "max_time", "horizon")
"""Attributes that usually hold the most steps of an episode, give or take one."""
STORED_CUT = 1000
"""Where a stored run cut episodes that never end. A new run must choose."""
BYTES_PER_ENV = 2**16
SEEDING_ADVICE = "Draw from the seed that reset is given, as in np.random.default_rng(seed)."


class Survey:
    """What a factory builds. The arguments are the keys of `env`, with `kwargs` as JSON."""

    game: Recipe | GameSettings
    """How to play the factory's environment, or the settings of its batched game."""
    training_aids: Mapping[str, Any]
    trial: Trial
    """Of an environment, as are the `scripts`."""
    scripts: Mapping[str, Script]
    refusal: UnsupportedError | None = None
    """Why a new run would give wrong results."""

    def __init__(
        self, name: str, file: str | None, arguments: str, planner: str | None, length: int | None
    ):
        # If the file is gone, the module may still be installed.
        reference = user_code.at_file(name, Path(file)) if file and Path(file).is_file() else name
        self.factory, self.notices = Factory(reference, arguments), list[str]()
        self.factory.function()
        self.source = user_code.source_of(reference)
        with files_opened(self.source.root) as (self.read, self.written):
            built = self.factory.build()
            if isinstance(built, Mechanism):
                built = MechanismSettings(mechanism=built)
            built = built.settings[0] if isinstance(built, Game) else built
            if isinstance(built, GameSettings):
                self.game, self.training_aids = built, built.training_aids
                _check_batched(built, planner, length)
            else:
                self._examine(built, planner, length)
        self.source.files(self.read)  # From now on, their edits are noticed.

    def _examine(self, built: Any, planner: str | None, length: int | None) -> None:
        players = players_of(self.factory)
        names = _planner_last(list(players), planner)
        *agents, own = (players[name] for name in names)
        with sandbox("reset"):
            env = Dialect(built, [player.name for player in players.values()])
            limit = next(filter(None, map(env.count, LIMITS)), None)
            declared, task = env.count("episode_length"), _first_task(env)
            self.training_aids = dict(env.attribute("training_aids") or {})
            offered = env.attribute("scripts")  # The name may also serve something else.
            items = offered.items() if isinstance(offered, Mapping) else ()
            self.scripts = {str(name): each for name, each in items if callable(each)}
            keeps_generators, has_fixed_seed = _seeding(env)
        env.close()
        spec = GameSpec(len(agents), 1, role_of(agents), role_of([own]), BYTES_PER_ENV)
        recipe = Recipe(self.factory, names, spec, task, keeps_generators=keeps_generators)
        recipe, self.trial = self._with_length(recipe, length, declared, limit)
        self.game = recipe = recipe._replace(libraries=self.trial.libraries)
        self._check_chance(recipe, has_fixed_seed, saves_state=bool(env.method("save_state")))
        self._check_rewards(names, self.trial)

    def _with_length(
        self, recipe: Recipe, given: int | None, declared: int | None, limit: int | None
    ) -> tuple[Recipe, Trial]:
        """Episodes are cut where the config says, or the environment if it does not end them."""

        def lasting(steps: int, cut: Cut = "config") -> Recipe:
            spec = replace(recipe.spec, episode_length=steps, open_ended=cut != "config")
            return recipe._replace(spec=spec, cut=cut)

        if given:
            return lasting(given), Trial(lasting(given))
        if declared:
            trial = Trial(lasting(declared, "own"))
            if declared <= LONG_EPISODE and not trial.all_ended:
                with suppress(InputError):  # It may be unable to go on, and count on being cut.
                    if (longer := Trial(lasting(10 * declared), 10 * declared)).all_ended:
                        return lasting(longer.longest, None), longer
            return lasting(declared, "own"), trial
        endless = max(ENDLESS, 2 * (limit or 0))
        if (trial := Trial(lasting(endless), endless)).all_ended:
            return lasting(max(limit or 0, trial.longest), None), trial
        self.refusal, longest = never_ending(endless), max(len(e.rewards) for e in trial.uniform)
        return lasting(STORED_CUT if longest == endless else limit or 2 * longest), trial

    def _check_chance(self, recipe: Recipe, has_fixed_seed: bool, saves_state: bool) -> None:
        alike = episodes_whatever_the_seed(recipe)
        if alike == 1 and has_fixed_seed:
            self.refusal = UnsupportedError(
                "reset seeds a generator with a fixed number, so every episode has the same random "
                f"numbers. {SEEDING_ADVICE} Draw what should never change in __init__."
            )
        elif alike > 1 and saves_state:
            notice = "its copies all play the same episodes. If those are random:"
            self.notices.append(f"{notice} {SEEDING_ADVICE}")
        elif alike > 1:
            self.refusal = UnsupportedError(
                "its episodes depend on their number and not on their seed, so all copies play the "
                f"same ones, and evaluations only the first. {SEEDING_ADVICE} If it follows a "
                "schedule, offer save_state and load_state."
            )

    def _check_rewards(self, players: tuple[str, ...], trial: Trial) -> None:
        """Rewards under a name that is no player's, while a player gets none, may be its own."""
        for name in sorted(trial.strays):
            self.notices.append(f"its rewards for {name!r} are ignored: it is no player.")
        unpaid = [name for k, name in enumerate(players) if not trial.rewards[:, k].any()]
        if unpaid and (strays := sorted(trial.strays - NAMES_FOR_ALL)):
            self.refusal = UnsupportedError(
                f"it pays rewards to {listed(strays)} and none to {listed(unpaid)}. Use the very "
                "names in possible_agents, also in their type."
            )


def _seeding(env: Dialect) -> tuple[bool, bool]:
    """Whether `reset` leaves a generator as it was, and whether it gives one a fixed seed."""

    def draws_after_reset(seed: int, earlier_seed: int) -> list[float]:
        reseed([get_bit_generator(), *held_generators(env.env)], earlier_seed)
        random.seed(earlier_seed)
        env.reset(seed)
        held = map(next_draw, held_generators(env.env))
        return [random.random(), next_draw(get_bit_generator()), *held]

    env.reset(1)
    first, same_seed, other_seed = (draws_after_reset(*s) for s in [(1, 1), (1, 2), (2, 3)])
    is_fixed = any(a == b == c for a, b, c in zip(first, same_seed, other_seed, strict=False))
    return first[2:] != same_seed[2:], is_fixed


def _first_task(env: Dialect) -> str | None:
    with suppress(Exception):  # It may be a base class's stub. Training does not depend on it.
        return as_json(env.attribute("get_task")()) if env.method("set_task") else None
    return None


def _check_batched(settings: GameSettings, planner: str | None, length: int | None) -> None:
    if planner not in (None, *USUAL_PLANNERS):
        raise UnsupportedError("a batched game has its own planner. Remove this key.", "planner")
    with user_code.blamed("its spec"):
        own = settings.spec().episode_length
    if length not in (None, own):
        problem = f"this batched game sets its own, {own}. Remove this key."
        raise UnsupportedError(problem, "episode_length")


def _planner_last(names: list[str], planner: str | None) -> tuple[str, ...]:
    chosen = planner or next((name for name in USUAL_PLANNERS if name in names), None)
    if chosen is None or chosen not in names:
        problem = f"there is no player {planner}." if planner else "is missing."
        raise UnsupportedError(f"{problem} Choose from {listed(names)}.", "planner")
    return (*(name for name in names if name != chosen), chosen)
