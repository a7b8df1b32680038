"""Choose the device that `--device` asks for, after checking that a GPU really works."""

import logging
import os
import subprocess
import warnings
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch

from ermas_envs.device import CPU, Array, Device
from ermas_envs.errors import InputError
from ermas_envs.kernels import Kernel, rule

LEAST_CAPABILITY = (7, 0)
"""Older cards take at most 4 kB of parameters, and the rollout kernel has more."""

logger = logging.getLogger("ermas")


def choose_device(name: str) -> Device:
    """`auto` is the GPU if a trial kernel runs there, and otherwise the CPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device: there is no device {name!r}. Choose auto, cpu or cuda.")
    if name == "auto":
        return _automatic_device()
    if name == "cuda" and (problem := cuda_problem()):
        raise InputError(f"--device cuda: {problem} Use --device cpu to do without the GPU.")
    return CPU if name == "cpu" else Device("cuda")


@cache
def _automatic_device() -> Device:
    """Cached, so that a process says only once why its GPU stays idle."""
    if (problem := cuda_problem()) is None:
        return Device("cuda")
    if _has_nvidia_gpu():
        logger.warning("Using the CPU, not the GPU: %s", problem)
    return CPU


@cache
def cuda_problem() -> str | None:
    """One line on why this process cannot train on a GPU, or None if it can."""
    # Torch gives its reason, such as an old driver, as a warning.
    with warnings.catch_warnings(record=True) as reasons:
        warnings.simplefilter("always")
        available = torch.cuda.is_available()
    if not available:
        if torch.version.cuda is None:
            return f"torch {torch.__version__} was built without CUDA."
        reason = f" ({_first_line(reasons[0].message)})" if reasons else ""
        return f"torch {torch.__version__} sees no CUDA device{reason}."
    if find_spec("numba_cuda") is None:
        return 'the simulators need numba-cuda. Run in the clone: pip install ".[cuda]".'
    try:
        if (found := torch.cuda.get_device_capability()) < LEAST_CAPABILITY:
            return "the GPU has compute capability {}.{}, and needs {}.{}.".format(
                *found, *LEAST_CAPABILITY
            )
        run_trial_kernel(Device("cuda"))
    except Exception as error:  # The driver, the compiler and torch each have their own types.
        return f"a trial kernel failed ({type(error).__name__}: {_first_line(error)})."
    return None


@rule
def _add_index(index: int, values: Array) -> None:
    values[index] += index


def run_trial_kernel(device: Device) -> None:
    """Compile a kernel, launch it on torch's memory and stream, and let torch use the result."""
    values = device.put(np.ones(4, np.float32))
    Kernel(_add_index)(device, 4, values)
    tensor = device.tensor(values)
    if (found := float(tensor @ tensor)) != 1 + 4 + 9 + 16:
        raise ArithmeticError(f"it computed {found:g} instead of 30")


def _has_nvidia_gpu() -> bool:
    """Whether there is one, usable or not, that the user has not hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return torch.cuda.device_count() > 0
    return listing.returncode == 0


def _first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".:")
