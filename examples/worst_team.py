"""A training method of your own: the planner learns most from the teams that treat it worst.

The teams range from selfish to hostile, and need no probes. Train it, and compare it with ERMAS:

    ermas --run-dir runs/worst --config coop_bimatrix_3/ermas \
        --set method.code=examples/worst_team.py:WorstTeam --set method.settings.focus=1
    ermas --run-dir runs/ermas --config coop_bimatrix_3/ermas
    ermas eval --run-dir runs/methods --planner worst=runs/worst --planner ermas=runs/ermas \
        --against perturb=0.5,1 --seeds 4 --set general.episodes=2000
"""

import numpy as np
from pydantic import Field

from ermas.methods import Method


class WorstTeam(Method):
    class Settings(Method.Settings):
        focus: float = Field(1.0, ge=0)
        """0 weighs all teams alike. Larger values favour the worst ones."""

    def __init__(self, engine):
        super().__init__(engine)
        runs, teams, _ = self.shape
        # Whatever is in `state` goes into checkpoints, so a killed run resumes exactly.
        self.state["planner_return"] = np.zeros((runs, teams))

    def iterate(self, iteration):
        # The first team maximises its own returns, and the last minimises the planner's.
        hostility = np.linspace(0, 1, self.shape[1])[:, None] + np.zeros(self.shape)
        self.engine.set_objective(own=1 - hostility, target=-hostility)

        average = self.state["planner_return"]
        spread = average.std(axis=1, keepdims=True) + 1e-9
        shortfall = (average.min(axis=1, keepdims=True) - average) / spread
        weights = np.exp(self.settings.focus * shortfall)
        weights /= weights.mean(axis=1, keepdims=True)
        self.engine.set_team_weights(weights)

        for _ in range(4):
            self.engine.train()
        average += 0.2 * (self.engine.returns()[..., -1] - average)
        return {"largest_team_weight": weights.max(axis=1)}
