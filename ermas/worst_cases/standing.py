"""A run's worst case at its own ε, in its game without training aids, where that is quick work."""

from typing import NamedTuple

from ermas.config import Config
from ermas.models.blueprint import Blueprint
from ermas.runs.checkpoints import Weights
from ermas.worst_cases.solvers import Solver, WorstCase, solver_of

MOST_SECONDS, MOST_SECONDS_FOR_CONSTANTS = 2.5, 8.0
"""Of one worst case, and of the search for the best constant. Both are foreseen from sizes."""


class Standing(NamedTuple):
    epsilon: float
    planner: WorstCase
    uniform: WorstCase
    best_constant: WorstCase
    best_possible: WorstCase | None


class RunningWorstCase:
    """Call it with the planner's weights, as they change in training."""

    def __init__(self, solver: Solver, epsilon: float):
        self.solver, self.epsilon = solver, epsilon
        self.seconds = solver.seconds
        """Roughly what a call takes on one core. It comes from the game's sizes."""

    def __call__(self, planner: Weights) -> float:
        """Exact, or else a proven floor."""
        return self.solver.of_planner(planner, self.epsilon).value


def running_worst_case(config: Config) -> RunningWorstCase | None:
    """For one stage or plain run. None without an exact solver, or if that would be slow."""
    game = config.tasks()[-1]
    if not game.spec().planner.has_choice or solver_of(game, commits=False) is None:
        return None
    plain = config.plain_run().model_copy(update={"env": game})
    if aids := {f"env.{key}": off for key, off in game.training_aids.items()}:
        plain = plain.updated(aids)
    solver = solver_of(plain.env, bool(config.general.planner_commits))
    if solver is None or solver.game_obstacle() or solver.seconds > MOST_SECONDS:
        return None
    has_memory = Blueprint.of(config, "planner").build().memory_size > 0
    return None if has_memory or config.epsilon < 0 else RunningWorstCase(solver, config.epsilon)


def standing(config: Config, planner: Weights) -> Standing | None:
    """The planner beside the uniform one, the best constant and the best possible."""
    running = running_worst_case(config)
    if running is None or running.solver.seconds_for_constants > MOST_SECONDS_FOR_CONSTANTS:
        return None
    solver, epsilon = running.solver, running.epsilon
    return Standing(
        epsilon,
        solver.of_planner(planner, epsilon),
        solver.uniform(epsilon),
        solver.best_constant(epsilon, "quick"),
        solver.best_possible(epsilon),
    )
