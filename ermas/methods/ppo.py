"""Plain multi-agent PPO: every player maximises its own return."""

from ermas.methods.base import Method, Metrics
from ermas.methods.team_baseline import centre_commitments


class Ppo(Method):
    title, checks_regret = "PPO", False

    def iterate(self, iteration: int) -> Metrics:
        self.engine.train()
        centre_commitments(self.engine)
        return {}
