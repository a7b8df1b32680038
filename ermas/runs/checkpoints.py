"""Checkpoints as the rest of the program sees them."""

from ermas.runs.formats import Checkpoint, Role, Weights, read_checkpoint, read_weights
from ermas.runs.sources import find_weights

__all__ = ["Checkpoint", "Role", "Weights", "find_weights", "read_checkpoint", "read_weights"]
