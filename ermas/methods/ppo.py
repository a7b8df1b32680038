"""Plain multi-agent PPO: every player maximises its own return."""

from ermas.methods.base import Method, Metrics


class Ppo(Method):
    def iterate(self, iteration: int) -> Metrics:
        self.engine.train()
        return {}
