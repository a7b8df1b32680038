"""From `--device` to a device."""

from importlib.util import find_spec

import torch

from ermas_envs.device import CPU, Device
from ermas_envs.errors import InputError


def _why_not_cuda() -> str | None:
    if not torch.cuda.is_available():
        built = "sees no CUDA device" if torch.version.cuda else "was built without CUDA"
        return f"torch {torch.__version__} {built}. Use --device cpu."
    if find_spec("numba_cuda") is None:
        return 'the simulators need numba-cuda. Run: pip install "numba-cuda[cu12]"'
    return None


def choose_device(name: str) -> Device:
    """`auto` is the GPU where torch sees one and numba-cuda is installed."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device: there is no device {name!r}. Choose auto, cpu or cuda.")
    if name == "cpu":
        return CPU
    problem = _why_not_cuda()
    if problem and name == "cuda":
        raise InputError(f"--device cuda: {problem}")
    return CPU if problem else Device("cuda")
