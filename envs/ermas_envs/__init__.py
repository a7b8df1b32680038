"""Batched games with a planner, and adapters for other trainers.

The adapters are imported on first use, so that importing this package loads nothing heavy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ermas_envs.adapters.parallel import parallel_env as parallel_env
    from ermas_envs.adapters.rllib import AIEnvWrapper as AIEnvWrapper
    from ermas_envs.adapters.rllib import BimatrixEnvWrapper as BimatrixEnvWrapper
    from ermas_envs.adapters.rllib import CoopBimatrixEnvWrapper3 as CoopBimatrixEnvWrapper3
    from ermas_envs.adapters.rllib import RLlibEnvWrapper as RLlibEnvWrapper

# The RLlib classes are left out, so that `import *` works without Ray.
__all__ = ["parallel_env"]

_RLLIB_CLASSES = (
    "AIEnvWrapper",
    "BimatrixEnvWrapper",
    "CoopBimatrixEnvWrapper3",
    "RLlibEnvWrapper",
)


def __getattr__(name: str) -> object:
    if name not in ("parallel_env", *_RLLIB_CLASSES):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "rllib" if name in _RLLIB_CLASSES else "parallel"
    return getattr(import_module(f"{__name__}.adapters.{module}"), name)
