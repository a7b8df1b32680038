"""What a user asks of Ray."""

from dataclasses import dataclass

from ermas_envs.errors import InputError

LOCAL = "local"
RETRIES = 3


@dataclass(frozen=True)
class RaySettings:
    address: str = LOCAL
    """`local` for a private Ray on this machine, `auto`, `HOST:PORT` or `ray://HOST:PORT`."""
    cpus: int | None = None
    """The CPUs that each batch asks for, and so its threads. None chooses them."""
    gpus: float | None = None
    """The share of one GPU that each batch asks for. None is a whole one, if GPUs are used."""
    retries: int = RETRIES
    """How often a batch may lose its worker without having reached a new checkpoint."""

    def __post_init__(self) -> None:
        if self.cpus is not None and not (isinstance(self.cpus, int) and self.cpus >= 1):
            raise InputError(f"--ray-cpus {self.cpus}: must be a whole number, 1 or more.")
        if self.gpus is not None and not 0.01 <= self.gpus <= 1:
            raise InputError(
                f"--ray-gpus {self.gpus:g}: must be from 0.01 to 1, since a batch uses one GPU or "
                "a share of it. For none, use --device cpu."
            )
        if self.retries < 0:
            raise InputError(f"--ray-retries {self.retries}: must be 0 or more.")


Ray = RaySettings | str | bool | None
"""True is a private Ray, and a string is an address."""


def ray_settings(ray: Ray) -> RaySettings | None:
    if isinstance(ray, RaySettings):
        return ray
    if isinstance(ray, str):
        return RaySettings(ray.strip())
    return RaySettings() if ray else None
