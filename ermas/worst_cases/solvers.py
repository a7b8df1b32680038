"""One interface to the exact solvers. A game names its own in `GameSettings.exact_form`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from scipy.special import expit, softmax
from scipy.stats import qmc

from ermas.engine.distributions import CERTAIN
from ermas.engine.interface import flat_weights
from ermas.exact.arrays import Floats
from ermas.exact.markov.audit import SIZE_LIMIT, fits_exactly, proven_floors, worst_of_all_play
from ermas.exact.markov.limit import attainable, best_worst_case, ignores_planner
from ermas.exact.mechanisms.search.searcher import best_parameters
from ermas.exact.mechanisms.solvers import solver_for
from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form.limit import best_normal_form, fits_search
from ermas.exact.points import AuditPoint
from ermas.models.blueprint import Blueprint
from ermas.models.given import Given
from ermas.regret.exact import strategies_of
from ermas.runs.checkpoints import Weights
from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.external.settings import CustomSettings
from ermas_envs.protocol import GameSettings

NO_TABLE = "This game has no table of its states"
SEEN_COMMITMENT = "The agents see which action this planner commits to"
UNIFORM_DRAWS = 16
SHORT_PASS = 0.2
"""In seconds, over a Markov game's tables."""


class WorstCase(NamedTuple):
    """A planner's worst case at one ε."""

    value: float
    kind: Literal["exact", "bound", "estimate"]
    """With `bound`, the worst case is proven to be at least `value`."""
    constant: str | None = None
    """If this is the worst case of one action, its name as a planner, such as `constant:2`."""


def constant_name(action: Iterable[float]) -> str:
    """The source of the planner that always takes exactly this action."""
    return "constant:" + ",".join(repr(float(value)).removesuffix(".0") for value in action)


class Solver(ABC):
    """Exact worst cases in one game. A *strategy* is a planner in the form that a solver needs."""

    how_constant_is_found = "every action was solved exactly"
    methods: tuple[str, ...] = ("auto", "teams")
    """The values of an audit's `--method` that apply."""

    def __init__(self, game: Any, commits: bool):
        self.game, self.commits = game, commits

    def game_obstacle(self) -> str | None:
        """Why the game is beyond this solver, if it is."""
        return None

    @property
    @abstractmethod
    def seconds(self) -> float:
        """Roughly what one worst case takes on one core, going by the game's sizes."""

    @property
    @abstractmethod
    def seconds_for_constants(self) -> float:
        """The same for a quick search for the best constant."""

    @abstractmethod
    def strategy(self, planner: Weights) -> Floats:
        """Of a planner without memory."""

    @abstractmethod
    def worst_case(self, strategy: Floats, epsilon: float) -> WorstCase:
        """At an ε of 0 or more, for agents who know the strategy but do not see its draws."""

    @abstractmethod
    def best_constant(self, epsilon: float, effort: str) -> WorstCase: ...

    @abstractmethod
    def uniform(self, epsilon: float) -> WorstCase:
        """Under commitment this is an estimate: the mean over its draws, each at the same ε."""

    @abstractmethod
    def usual_action(self, planner: Weights) -> tuple[list[float], bool]:
        """The planner's likeliest or mean action, and whether it always takes that one."""

    @abstractmethod
    def constant(self, action: Sequence[float], epsilon: float) -> WorstCase: ...

    def best_possible(self, epsilon: float) -> WorstCase | None:
        """A worst case that some planner is proven to attain. It is exact if none can pass it."""
        return None

    def obstacle(self, planner: Weights) -> str | None:
        """Why this planner cannot be audited exactly, if it cannot."""
        if found := self.game_obstacle():
            return found
        if model_of(planner).memory_size:
            return "This planner has a memory"
        return SEEN_COMMITMENT if self.commits and not self.usual_action(planner)[1] else None

    def of_planner(self, planner: Weights, epsilon: float) -> WorstCase:
        """One that commits at random is judged by its usual action, which the result names."""
        if self.commits:
            return self.constant(self.usual_action(planner)[0], epsilon)
        return self.worst_case(self.strategy(planner), epsilon)


class _OneChoice(Solver):
    """The planner has one discrete action, and its strategy is [states, choices]."""

    states = 1

    @property
    def choices(self) -> int:
        return int(self.game.spec().planner.logits)

    @property
    def seconds_for_constants(self) -> float:
        return self.choices * self.seconds

    def usual_action(self, planner: Weights) -> tuple[list[float], bool]:
        chances = self.strategy(planner).mean(axis=0)
        return [int(chances.argmax())], bool(chances.max() == 1)

    def constant(self, action: Sequence[float], epsilon: float) -> WorstCase:
        strategy = np.tile(np.arange(self.choices) == action[0], (self.states, 1)).astype(float)
        return self.worst_case(strategy, epsilon)._replace(constant=constant_name(action))

    def best_constant(self, epsilon: float, effort: str) -> WorstCase:
        return max(self._constants(epsilon), key=lambda each: each.value)

    def uniform(self, epsilon: float) -> WorstCase:
        if self.commits:
            return WorstCase(fmean(each.value for each in self._constants(epsilon)), "estimate")
        return self.worst_case(np.full((self.states, self.choices), 1 / self.choices), epsilon)

    def _constants(self, epsilon: float) -> list[WorstCase]:
        return [self.constant([choice], epsilon) for choice in range(self.choices)]


class NormalFormSolver(_OneChoice):
    methods = ("auto", "teams", "program", "sampler")

    @property
    def seconds(self) -> float:
        *agents, _, _ = self._payoffs.shape
        return float(0.02 + 2e-6 * math.prod(agents) * sum(agents))

    def strategy(self, planner: Weights) -> Floats:
        return np.asarray(softmax(_outputs(self.game, planner))[None])

    def worst_case(self, strategy: Floats, epsilon: float) -> WorstCase:
        options = {"planner": -1, "strategy": strategy[0], "rounds": self.game.episode_length}
        return _proven(audit_normal_form(self._payoffs, [epsilon], **options)[0])

    def best_possible(self, epsilon: float) -> WorstCase | None:
        if self.commits or not fits_search(self._payoffs):
            return None
        attained, limit = best_normal_form(self._payoffs, epsilon, self.game.episode_length)
        is_best = math.isclose(attained, limit, rel_tol=1e-4, abs_tol=1e-9)
        return WorstCase(attained, "exact" if is_best else "bound")

    @cached_property
    def _payoffs(self) -> Floats:
        return np.asarray(self.game.seated_game().payoffs)


class MarkovSolver(_OneChoice):
    how_constant_is_found = "it has the highest proven floor of all actions"

    @property
    def states(self) -> int:  # type: ignore[override]
        return strategies_of(self.game).game.states

    def game_obstacle(self) -> str | None:
        if fits_exactly(self.game):
            return None
        return f"This game is past the limits for exact work ({SIZE_LIMIT})"

    @property
    def seconds(self) -> float:
        return self._seconds_per_pass * (4 if self._seconds_per_pass < SHORT_PASS else 1)

    def strategy(self, planner: Weights) -> Floats:
        return strategies_of(self.game).planner(planner)

    def worst_case(self, strategy: Floats, epsilon: float) -> WorstCase:
        return WorstCase(self.floors(strategy, [epsilon])[0], "bound")

    def floors(self, strategy: Floats, epsilons: Sequence[float]) -> list[float]:
        """The proven floors of an audit, without its search for witnesses.

        Against a planner that can punish them, the agents' security values are low and costly to
        find. So in a large game of that kind, the floor is the worst case at any regret.
        """
        game = strategies_of(self.game).game
        if self._seconds_per_pass >= SHORT_PASS and not ignores_planner(game):
            return [worst_of_all_play(game, strategy)] * len(epsilons)
        return proven_floors(game, strategy, epsilons)

    def best_possible(self, epsilon: float) -> WorstCase | None:
        if self.commits:
            return None
        game = strategies_of(self.game).game
        return WorstCase(attainable(game, [epsilon], best_worst_case(game))[0], "bound")

    @property
    def _seconds_per_pass(self) -> float:
        return float(3e-9 * math.prod(self.game.markov_size()) * self.game.spec().episode_length)


class MechanismSolver(Solver):
    """A strategy is one value for each of the mechanism's parameters."""

    how_constant_is_found = "the search of ermas design found it, and it was solved exactly"

    def __init__(self, game: Any, commits: bool):
        # No solver takes parameters that are drawn at random, whether or not the agents see them.
        super().__init__(game, commits=True)
        self._space = game.mechanism.space

    def game_obstacle(self) -> str | None:
        try:
            self._solver  # noqa: B018
        except InputError:
            return "This mechanism is past the limits for exact work"
        return None

    @property
    def seconds(self) -> float:
        return float(5 * self._solver.cost)

    @property
    def seconds_for_constants(self) -> float:
        return float(100 * len(self._space) * self._solver.cost)

    def strategy(self, planner: Weights) -> Floats:
        return np.array(self.usual_action(planner)[0])

    def worst_case(self, strategy: Floats, epsilon: float) -> WorstCase:
        return _proven(self._solver.prove(self._space.named(strategy), [epsilon])[0])

    def best_constant(self, epsilon: float, effort: str) -> WorstCase:
        best = best_parameters(self.game.mechanism, epsilon, effort)
        return self.constant(self._space.point(best, "the search").tolist(), epsilon)

    def uniform(self, epsilon: float) -> WorstCase:
        space = self._space
        shares = qmc.Sobol(len(space), scramble=False).random(UNIFORM_DRAWS) + 0.5 / UNIFORM_DRAWS
        draws = space.low + shares * (space.high - space.low)
        values = (self._solver.estimate(space.named(each), epsilon) for each in draws)
        return WorstCase(fmean(values), "estimate")

    def usual_action(self, planner: Weights) -> tuple[list[float], bool]:
        if isinstance(model := model_of(planner), Given):
            return model.continuous_actions(_observation(self.game))[0].tolist(), True
        means, concentrations = _outputs(self.game, planner).reshape(-1, 2).T
        values = self._space.low + expit(means) * (self._space.high - self._space.low)
        rounded = np.clip([float(f"{x:.6g}") for x in values], self._space.low, self._space.high)
        return rounded.tolist(), bool((concentrations >= CERTAIN).all())

    def constant(self, action: Sequence[float], epsilon: float) -> WorstCase:
        return self.worst_case(np.array(action), epsilon)._replace(constant=constant_name(action))

    @cached_property
    def _solver(self) -> Any:
        return solver_for(self.game.mechanism)


SOLVERS: dict[str, type[Solver]] = {
    "normal_form": NormalFormSolver,
    "markov": MarkovSolver,
    "mechanism": MechanismSolver,
}


def solver_of(game: GameSettings, commits: bool) -> Solver | None:
    """None for a game without an exact form. `commits` is whether its planner does."""
    game = (game.batched() or game) if isinstance(game, CustomSettings) else game
    return SOLVERS[form](game, commits) if (form := game.exact_form()) else None


def _proven(point: AuditPoint[Any]) -> WorstCase:
    assert point.lower_bound is not None  # At an ε of 0 or more, some play is feasible.
    if point.kind == "exact" and point.worst_case is not None:
        return WorstCase(point.worst_case, "exact")
    return WorstCase(point.lower_bound, "bound")


def model_of(weights: Weights) -> Any:
    return Blueprint.from_json(weights.description["model"]).build()


def _observation(game: GameSettings) -> torch.Tensor:
    """[1, features]: all that the planner ever sees, in a game without states."""
    return torch.from_numpy(game.game_class()([game], 1, CPU).observe("planner").features[0])


def _outputs(game: GameSettings, planner: Weights) -> Floats:
    model = model_of(planner)
    flat = torch.from_numpy(flat_weights(model, planner)) if model.size else torch.zeros(1, 0)
    features = _observation(game).double()[None, None]
    logits = model.forward(model.named(flat.double()), features, critic=False).logits
    return np.asarray(logits.double().numpy().ravel())
