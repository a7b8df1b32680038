"""Planners that were written, not trained. Each is a function of one observation.

    ermas eval --run-dir runs/rules --config coop_bimatrix_3/ppo --seeds 3 \\
        --planner follow=examples/planner.py:follow --planner uniform=uniform
    ermas audit examples/planner.py:follow --config coop_bimatrix_3/ppo --epsilon 0,50 \\
        --out runs/rules-audit
    ermas eval --run-dir runs/tax-rules --config aie/ermas \\
        --planner rising=examples/planner.py:rising_rates --planner flat=rates:0.3

An observation is a dict of arrays, as `ermas_envs.parallel_env` gives it to the player "p".
"""

import numpy as np

STAY, UP, DOWN = range(3)


def follow(observation):
    """In the N-matrix game, move towards the agents' mean position nine times in ten."""
    *agents, own = observation["oa"]
    gap = np.mean(agents) - own
    move = STAY if abs(gap) < 0.5 else UP if gap > 0 else DOWN
    probabilities = np.full(3, 0.05)
    probabilities[move] = 0.9
    return probabilities


def rising_rates(observation):
    """In the economy, tax the seven brackets at 0%, 10%, …, 60%.

    Each bracket is one action with 22 choices: 0 keeps its rate, and 1 + k sets it to k × 5%.
    """
    return [np.eye(22)[1 + 2 * bracket] for bracket in range(7)]
