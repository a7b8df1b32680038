"""Ways to train a planner, one to a file. To write your own, subclass `Method` or `Ermas`."""

from ermas.methods.base import Method, Metrics
from ermas.methods.ermas import Ermas
from ermas.methods.ppo import Ppo

__all__ = ["Ermas", "Method", "Metrics", "Ppo"]
