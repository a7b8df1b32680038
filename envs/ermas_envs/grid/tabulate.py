"""Write a grid game out as a `MarkovGame`, by playing its own rules once from every state."""

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import CPU
from ermas_envs.grid.game import GridGame
from ermas_envs.grid.settings import OFF, BimatrixSettings, GridSettings
from ermas_envs.markov import MarkovGame


def _play_every_action(
    settings: GridSettings, action_perturb: float
) -> tuple[NDArray[np.int32], NDArray[np.float64], NDArray[np.int32]]:
    """The next state for each state and joint action, and each state's rewards and indices."""
    quiet = {"action_perturb": action_perturb, "dr": OFF, "noisy_perturb": False}
    states, _ = settings.markov_size()
    game = settings.game_class()([settings.model_copy(update=quiet)], states, CPU)
    assert isinstance(game, GridGame)
    cell, officers = np.divmod(np.arange(states), states // settings.cells)
    position = np.stack(np.unravel_index(cell, (settings.env_width,) * settings.axes), axis=1)
    choices = game.spec.agent.heads * settings.n_agents + game.spec.planner.heads
    next_state = np.empty((states, *choices), np.int32)
    rewards = np.empty((states, settings.n_agents + 1))
    for joint in np.ndindex(choices):
        game.arrays.position[:], game.arrays.officers[:] = position, officers
        actions = np.tile(np.array(joint, np.int32)[:, None], (states, 1, 1))
        game.step(actions[:, :-1].copy(), actions[:, -1:].copy())
        next_state[(slice(None), *joint)] = game.arrays.seen[:, 1]
        rewards[game.arrays.seen[:, 1]] = game.rewards
    return next_state, rewards, np.stack([cell, np.arange(states)], axis=1).astype(np.int32)


def tabulate(settings: GridSettings) -> MarkovGame:
    """Reward offsets have mean zero, so they drop out. States are the planner's."""
    next_state, rewards, seen = _play_every_action(settings, OFF)
    start = np.zeros(len(seen))
    start[:: len(seen) // settings.cells] = 1 / settings.cells
    known = (next_state, rewards, start, settings.max_time + 1, seen)
    noise = max(settings.action_perturb, 0.0)
    if noise > 0 and isinstance(settings, BimatrixSettings):
        overridden = _play_every_action(settings, 1.0)[0]
        return MarkovGame(*known, override=noise, overridden_next_state=overridden)
    return MarkovGame(*known, slip=noise)
