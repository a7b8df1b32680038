"""The games of the suite, each with its exact worst case and the planners to compare with."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution

from benchmarks.optima import contracts, matrices, sequential

HELD_OUT = ("flat tax", "tax audit", "cartel")
"""No default was chosen with a look at these."""
RANDOM_GAMES, ROUNDS, EPSILON_PER_ROUND = 10, 100, 0.05
FOLDER = Path(__file__).parent


class Case:
    """A planner is an array [what it sees, its actions] of chances, or [1, 1] for a number x."""

    def __init__(
        self,
        env: dict[str, Any],
        epsilon: float,
        worst_case: Callable[[Any], float],
        shape: tuple[int, int],
    ):
        self.config = {"env": env, "ermas": {"epsilon": epsilon}}
        self.worst_case, self.shape = worst_case, shape
        self._is_number = shape == (1, 1)

    def score(self, planner: Any) -> float:
        """Of a loaded planner. One that commits to a number counts by its mean."""
        seen = np.eye(self.shape[0], dtype=np.float32)
        return self.worst_case(planner.probabilities(seen))

    @cached_property
    def uniform(self) -> float:
        """For a number, the mean over its values."""
        if self._is_number:
            return float(np.mean([self.worst_case(x) for x in self._constants()]))
        return self.worst_case(np.full(self.shape, 1 / self.shape[1]))

    @cached_property
    def best_constant(self) -> float:
        return max(map(self.worst_case, self._constants()))

    @cached_property
    def best(self) -> float:
        """The best that a global search over all planners finds."""
        if self._is_number:
            return self.best_constant
        states, actions = self.shape

        def loss(weights: Any) -> float:
            chances = weights.reshape(self.shape).clip(0) + 1e-12
            return -self.worst_case(chances / chances.sum(axis=1, keepdims=True))

        if actions > 3:
            return self._best_rule()
        bounds = [(-0.3, 1)] * (states * actions)
        found = differential_evolution(loss, bounds, popsize=6, maxiter=40, rng=0, polish=False)
        return max(-float(found.fun), self.best_constant)

    def _best_rule(self) -> float:
        """With many actions, only the planners that never randomise are searched."""
        states, actions = self.shape
        rules = product(range(actions), repeat=states)
        return max(self.worst_case(np.eye(actions)[list(rule)]) for rule in rules)

    def _constants(self) -> Iterator[Any]:
        if self._is_number:
            return (np.full(self.shape, x) for x in np.linspace(0, 1, 501))
        return (np.tile(row, (self.shape[0], 1)) for row in np.eye(self.shape[1]))


def _contract(name: str) -> Case:
    contract = contracts.CONTRACTS[name]
    env = {"factory": f"{FOLDER / 'contracts.py'}:mechanism", "kwargs": {"name": name}}
    return Case(env, contract.epsilon, lambda x: contract.worst_case(x.item()), (1, 1))


def _sequential(name: str) -> Case:
    game = sequential.tables(name)
    env = {"factory": f"{FOLDER / 'sequential.py'}:game", "kwargs": {"name": name}}
    shape = game.planner_sees.shape[1], game.planner_reward.shape[-1]
    return Case(env, game.epsilon, partial(sequential.worst_case, name), shape)


def _matrix(payoffs: Any, file: Path) -> Case:
    np.save(file, payoffs)
    env = {"env_name": "normal_form", "game_file": str(file), "episode_length": ROUNDS}

    def worst_case(chances: Any) -> float:
        return ROUNDS * matrices.worst_case(payoffs, chances[0], EPSILON_PER_ROUND)

    return Case(env | {"layout": "players_last"}, ROUNDS * EPSILON_PER_ROUND, worst_case, (1, 3))


def suite(folder: Path) -> dict[str, list[Case]]:
    """A row of several games counts by their sum. `folder` takes the games' files."""
    randoms = [matrices.random_game(seed) for seed in range(RANDOM_GAMES)]
    return {
        **{name: [_contract(name)] for name in contracts.CONTRACTS},
        **{name: [_sequential(name)] for name in ("inspection", "patrol", "tax audit", "road")},
        "cartel": [_matrix(matrices.cartel(), folder / "cartel.npy")],
        "random": [_matrix(game, folder / f"{k}.npy") for k, game in enumerate(randoms)],
    }
