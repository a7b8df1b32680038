"""One role's policies, and the fastest way to run and train them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ermas.engine.advantages import compute_advantages
from ermas.engine.bank import Bank
from ermas.engine.optimiser import adapt_kl
from ermas.engine.tables import Tables
from ermas.engine.trajectory import Trajectory
from ermas.engine.update import UpdatePlan, update


@dataclass
class Side:
    """The agents' side, or the planners'."""

    bank: Bank
    plan: UpdatePlan
    sees_index: bool = False
    """Whether a one-hot of the player's own index follows its observation."""
    every_step: bool = True
    """Whether the network runs on every step, not only when the player decides."""
    tables: Tables | None = None

    def learn(self, trajectory: Trajectory) -> None:
        """One PPO update of the policies that learned in `trajectory`."""
        if trajectory.block is None or not trajectory.complete or not self.bank.model.size:
            return
        if self.can_replay:
            trajectory.updates.run(trajectory.complete, lambda: self._update(trajectory))
        else:
            self._update(trajectory)
        self.bank.changed[trajectory.block.policies] = True

    @property
    def can_replay(self) -> bool:
        """Whether its work fits a CUDA graph. A recurrent model's differs from step to step."""
        return self.bank.device.name == "cuda" and not self.bank.model.memory_size

    def _update(self, trajectory: Trajectory) -> None:
        compute_advantages(trajectory)
        if self.tables is None:
            update(trajectory, self.plan)
        else:
            self.tables.update(trajectory, self.plan)
        if self.plan.adapts_kl:
            adapt_kl(self.bank, self.bank.device.tensor(trajectory.slots))


def with_indices(table: NDArray[np.float32], n_agents: int) -> NDArray[np.float32]:
    """[states, features] → [agents·states, features + agents], agent-major."""
    indices = np.repeat(np.eye(n_agents, dtype=np.float32), len(table), axis=0)
    return np.concatenate([np.tile(table, (n_agents, 1)), indices], axis=1)
