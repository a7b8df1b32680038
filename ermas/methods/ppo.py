"""Plain multi-agent PPO: every player maximises its own return."""

from ermas.methods.base import Method, Metrics


class Ppo(Method):
    title, checks_regret = "PPO", False

    def iterate(self, iteration: int) -> Metrics:
        self.engine.train()
        return {}
