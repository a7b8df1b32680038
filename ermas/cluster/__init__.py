"""`--ray`: training batches of runs on the workers of a Ray cluster."""

from ermas.cluster.settings import RaySettings

__all__ = ["RaySettings"]
