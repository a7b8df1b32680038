"""Ways to train a planner, one to a file. To write your own, subclass `Method`.

`Lagrangian` is the method `ermas`, and `Ermas` is the published one, `ermas_paper`.
"""

from ermas.methods.base import Method, Metrics
from ermas.methods.ermas_paper import Ermas
from ermas.methods.lagrangian import Lagrangian
from ermas.methods.ppo import Ppo

__all__ = ["Ermas", "Lagrangian", "Method", "Metrics", "Ppo"]
