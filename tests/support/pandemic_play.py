"""Play the pandemic game by fixed plans, and find equilibria among them without any learner.

A plan gives each region a level of stringency for each of a few equally long phases.
"""

import numpy as np

from ermas_envs.device import CPU
from ermas_envs.registry import parse_settings

PLANNER = -1


def settings_of(**keys):
    return parse_settings({"env_name": "pandemic", **keys})


def new_game(settings, envs):
    """All its environments start from the same infections."""
    game = settings.game_class()([settings], envs, CPU)
    game.reset(np.zeros(envs, np.int64))
    return game


def play_plans(settings, plans):
    """Returns [plans, players], from levels [plans, regions, phases], under a fixed subsidy."""
    game, length = new_game(settings, len(plans)), settings.episode_length // plans.shape[2]
    no_change = np.zeros((*plans.shape[:2], 1), np.int32)
    planner, returns = np.zeros((len(plans), 1, 1), np.int32), 0.0
    for day in range(settings.episode_length):
        phase, offset = divmod(day, length)
        game.step(no_change if offset else plans[..., phase, None].astype(np.int32), planner)
        returns = returns + game.rewards
    return returns


def equilibrium(settings, phases, most_rounds=40):
    """A plan [regions, phases] in which no region gains by moving one phase's level by one.

    Regions take turns to make such moves, starting with nothing closed.
    """
    regions = settings.spec().n_agents
    plan, moves = np.ones((regions, phases), int), [*np.eye(phases), *-np.eye(phases)]
    for _ in range(most_rounds):
        before = plan.copy()
        for region in range(regions):
            plans = np.repeat(plan[None], 1 + len(moves), axis=0)
            plans[1:, region] = (plan[region] + moves).clip(1, 10)
            plan = plans[play_plans(settings, plans)[:, region].argmax()]
        if (plan == before).all():
            return plan
    raise AssertionError("the regions' moves have not settled")
