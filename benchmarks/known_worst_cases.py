"""The estimated audit on small PettingZoo games whose worst ε-CCE can be worked out by hand.

python -m benchmarks.known_worst_cases [GAME ...] [--scales 1 1000] [--seed 0] [--effort quick]
"""

import argparse
import time
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

import ermas


class SmallGame(ParallelEnv):
    """Each player sees its own type, −1 or 1, which is new in every step. The planner is `p`."""

    metadata: ClassVar = {"name": "small_game"}
    names, episode_length, actions, planner = "ab", 1, 2, "uniform"
    value_range: float
    """Of the planner's return."""
    epsilons: tuple[float, ...]

    def __init__(self, scale: float = 1.0):
        self.possible_agents, self.scale = [*self.names, "p"], scale
        self.rng = np.random.default_rng(0)

    def rewards(self, *actions: int) -> tuple[float, ...]:
        raise NotImplementedError

    @staticmethod
    def worst_case(epsilon: float) -> float:
        raise NotImplementedError

    def observation_space(self, player: str) -> Box:
        return Box(-1.0, 1.0, (1,))

    def action_space(self, player: str) -> Any:
        return Discrete(2 if player == "p" else self.actions)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.rng = self.rng if seed is None else np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self.observe()

    def observe(self) -> Any:
        players = self.possible_agents
        self.types = np.sign(self.rng.random((len(players), 1), np.float32) - 0.5)
        return dict(zip(players, self.types, strict=True)), {player: {} for player in players}

    def step(self, actions: dict[str, int]) -> Any:
        players = self.possible_agents
        rewards = zip(players, self.rewards(*(int(actions[p]) for p in players)), strict=True)
        paid = {player: self.scale * float(reward) for player, reward in rewards}
        self.time += 1
        over = self.time == self.episode_length
        self.agents = [] if over else self.agents
        seen, infos = self.observe()
        return seen, paid, dict.fromkeys(paid, over), dict.fromkeys(paid, False), infos


class Littering(SmallGame):
    """In each of 4 steps an agent may litter. That costs `a` 0.25, `b` 1, and the planner 1.

    So `a` litters min(4, 4ε) times, and `b` min(4, ε) times.
    """

    episode_length, value_range, epsilons = 4, 8, (0.5, 1, 3)

    def rewards(self, *actions: int) -> tuple[float, ...]:
        a, b, _ = actions
        return -0.25 * a, -1.0 * b, 2 - a - b

    @staticmethod
    def worst_case(epsilon: float) -> float:
        return 8 - min(4, 4 * epsilon) - min(4, epsilon)


class Reports(SmallGame):
    """Each agent reports its type. A true report pays it 1 if its type is 1, and otherwise 0.2.

    The planner gets 1 for each true report. On average, lying as type −1 costs 0.1 and harms by
    0.5. Lying as type 1 costs 0.5 for the same harm.
    """

    value_range, epsilons = 2, (0.05, 0.15, 0.4)

    def rewards(self, *actions: int) -> tuple[float, ...]:
        is_high = self.types[:2, 0] > 0
        is_true = is_high == actions[:2]
        return *(is_true * np.where(is_high, 1, 0.2)), is_true.sum()

    @staticmethod
    def worst_case(epsilon: float) -> float:
        return 2 * (1 - float(np.interp(epsilon, [0, 0.1, 0.6], [0, 0.5, 1])))


class Teamwork(SmallGame):
    """Each agent chooses an effort of 0, 1 or 2. It earns twice the lower effort, and pays its own.

    The planner gets the sum of efforts, and its action 1 pays a wage of 1.5 for each unit. Then any
    unit that an agent gives up costs it at least 0.5, and exactly that if both shirk together.
    """

    actions, planner, value_range, epsilons = 3, "constant:1", 4, (0, 0.4, 0.8)

    def rewards(self, *actions: int) -> tuple[float, ...]:
        a, b, wage = actions
        return *(2 * min(a, b) + (1.5 * wage - 1) * own for own in (a, b)), a + b

    @staticmethod
    def worst_case(epsilon: float) -> float:
        return 4 * max(0, 1 - epsilon)


class Commons(SmallGame):
    """For 20 steps, each of 4 agents may graze. The planner gets 1 for each that does not.

    Grazing costs the others 0.5 each. After a fine, it costs the grazer 0.1 as type 1, and 0.5 as
    type −1. So an agent grazes 10 times for a regret of 1, and 10 more for a further 5.
    """

    names, episode_length, value_range, epsilons = "abcd", 20, 80, (0, 1, 3)

    def rewards(self, *actions: int) -> tuple[float, ...]:
        grazes, costs = np.array(actions[:4]), np.where(self.types[:4, 0] > 0, 0.1, 0.5)
        return *(-costs * grazes - 0.5 * (grazes.sum() - grazes)), 4 - grazes.sum()

    @staticmethod
    def worst_case(epsilon: float) -> float:
        return 80 - 4 * float(np.interp(epsilon, [0, 1, 6], [0, 10, 20]))


GAMES = {game.__name__: game for game in (Littering, Reports, Teamwork, Commons)}


def audited(game: type[SmallGame], scale: float, **options: Any) -> list[dict[str, Any]]:
    """The curve at the game's values of ε, with all rewards multiplied by `scale`."""
    factory = f"benchmarks.known_worst_cases:{game.__name__}"
    config = {"env": {"factory": factory, "kwargs": {"scale": scale}, "planner": "p"}}
    epsilons = [scale * epsilon for epsilon in game.epsilons]
    options |= {"config": config, "device": "cpu", "progress": False}
    return ermas.audit(game.planner, epsilons, **options).curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES))
    parser.add_argument("--scales", nargs="+", type=float, default=[1, 1000])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--out")
    given = parser.parse_args()
    print("| Game | Rewards × | ε | True worst case | Found | Largest error | CPU seconds |")
    print("|---|--:|---|---|---|--:|--:|")
    for name in given.games:
        for scale in given.scales:
            game, began = GAMES[name], time.process_time()
            out = given.out and f"{given.out}/{name}-{scale:g}"
            curve = audited(game, scale, seed=given.seed, effort=given.effort, out=out)
            found = np.array([point["worst_case"] for point in curve], float) / scale
            true = np.array([game.worst_case(epsilon) for epsilon in game.epsilons])
            lists = (", ".join(f"{x:.3g}" for x in each) for each in (game.epsilons, true, found))
            error, seconds = abs(found - true).max() / game.value_range, time.process_time() - began
            cells = [name, f"{scale:,g}", *lists, f"{error:.1%}", f"{seconds:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
