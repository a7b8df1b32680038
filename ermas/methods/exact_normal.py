"""The exact method in a normal-form game: a direct search over the planner's mixed strategy.

The worst case jumps wherever an agent's best action changes, so a gradient cannot see where to go.
Each sweep instead scores one strategy by the audit's own program, and keeps it if it is the best:

    robustness · (proven floor at ε) + (1 − robustness) · (return with selfish learners)
"""

import numpy as np
from scipy.special import softmax

from ermas.exact.arrays import Floats, marginal
from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form.limit import fits_search, safest_strategy
from ermas.exact.selfish import selfish_play
from ermas.methods.exact_markov import Memory

LEAST_PROBABILITY = 1e-7
"""What a softmax gives an action that the strategy leaves out."""
SMALLEST_MOVE = 1e-3
FAR_MOVES = 0.3
"""The share of sweeps that try a random strategy, and not one near the best."""


class StrategySearch:
    """One run. `payoffs` is [A_0, …, A_{N−1}, A_p, N + 1], for each of `rounds` rounds."""

    def __init__(
        self, payoffs: Floats, rounds: int, epsilon: float, robustness: float, teams: int, seed: int
    ):
        self.payoffs, self.rounds, self.epsilon = payoffs, rounds, epsilon
        self.robustness, self.teams, self.seed = robustness, teams, seed
        self._agents = payoffs.ndim - 2

    def first_memory(self, logits: Floats) -> Memory:
        """`scores` holds the best strategy's score, and then its floor."""
        return {
            "logits": logits,
            "scores": np.full(2, -np.inf),
            "returns": np.zeros(self._agents + 1),
            "policies": np.zeros((self._agents, max(self.payoffs.shape[:-2]))),
        }

    def sweep(self, memory: Memory, count: int, progress: float) -> None:
        # The strategy that is scored is the one that the run's float32 weights will play.
        logits = np.log(self._proposal(memory, count).clip(LEAST_PROBABILITY))
        logits = logits.astype(np.float32).astype(float)
        strategy, planner = softmax(logits), self._agents
        floor = audit_normal_form(
            self.payoffs, [self.epsilon], planner=planner, strategy=strategy, rounds=self.rounds
        )[0].lower_bound
        assert floor is not None  # For ε ≥ 0 some play is feasible.
        most = self.rounds * float((self.payoffs[..., -1] @ strategy).max())
        if self._score(floor, most) <= memory["scores"][0]:
            return
        joint, nominal = selfish_play(self.payoffs, planner, strategy)
        if (score := self._score(floor, self.rounds * nominal)) <= memory["scores"][0]:
            return
        memory["logits"][0], memory["scores"][:] = logits, (score, floor)
        memory["returns"][:] = (
            self.rounds * strategy @ np.tensordot(joint, self.payoffs, joint.ndim)
        )
        for agent, actions in enumerate(joint.shape):
            memory["policies"][agent, :actions] = marginal(joint, agent)

    def tables(self, memory: Memory) -> tuple[Floats, Floats]:
        """The planner's logits [1, A_p], and the teams' [teams, N, 1, A], which are all alike."""
        logits = np.log(memory["policies"].clip(LEAST_PROBABILITY))
        return memory["logits"], np.tile(logits[:, None], (self.teams, 1, 1, 1))

    def metrics(self, memory: Memory) -> dict[str, Floats]:
        return {"reward": memory["returns"][None], "hostile/planner": memory["scores"][1]}

    def guarantee(self, memory: Memory) -> float:
        return float(memory["scores"][1])

    def _score(self, floor: float, nominal: float) -> float:
        return self.robustness * floor + (1 - self.robustness) * nominal

    def _proposal(self, memory: Memory, count: int) -> Floats:
        """The starting strategy, the one with the best worst case, each pure one, then others."""
        best: Floats = softmax(memory["logits"][0])
        actions = len(best)
        if count == 1 and fits_search(self.payoffs):
            return safest_strategy(self.payoffs, self.epsilon / self.rounds)
        if count < 2 + actions:
            return best if count < 2 else np.asarray(np.arange(actions) == count - 2, float)
        random = np.random.default_rng([self.seed, count])
        if random.random() < FAR_MOVES:
            return random.dirichlet(np.full(actions, min(1.0, 2 / actions)))
        gives, takes = random.choice(actions, p=best), random.integers(actions)
        moved = min(SMALLEST_MOVE ** random.random(), best[gives])
        best[gives] -= moved
        best[takes] += moved
        return best
