"""ERMAS with other adversaries: they spend their ε on each other, and ignore the planner.

ermas --run-dir runs/cartel --config coop_bimatrix_3/ermas \
    --set method.code=examples/cartel.py:Cartel
"""

from ermas.methods import Ermas


class Cartel(Ermas):
    def __init__(self, engine):
        super().__init__(engine)
        engine.set_target(lambda rewards: rewards.agents.mean(dim=-1, keepdim=True))

    def objective_weights(self, multipliers):
        """Agent i maximises (λ·U_i + the agents' mean return)/(1 + λ)."""
        return multipliers / (1 + multipliers), 1 / (1 + multipliers)
