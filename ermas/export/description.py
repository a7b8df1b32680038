"""The JSON file beside an exported model: how to feed it, and how to read what it gives."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from ermas.engine.distributions import CERTAIN, LEAST_SHAPE, LOG_CONCENTRATIONS
from ermas.export.policy import Policy
from ermas.runs.checkpoints import sha256
from ermas_envs.protocol import Role

FORMAT_VERSION = 1


def describe(policy: Policy, format_name: str) -> dict[str, Any]:
    role, slices = policy.role, policy.role.slices()
    fields = [
        {"name": f.name, "shape": list(f.shape), **_span(slices[f.name].stop, f.size)}
        for f in role.fields
    ]
    advances = "every_step" if policy.every_step else "on_decisions"
    return {
        "format_version": FORMAT_VERSION,
        "format": format_name,
        "architecture": policy.architecture,
        "inputs": _tensors(policy.inputs),
        "outputs": _tensors(policy.outputs),
        "fields": fields,
        "heads": list(map(_span, accumulate(role.heads), role.heads)),
        **({"continuous": _continuous(role)} if role.bounds else {}),
        "masked": role.masked,
        "period": role.period,
        **({"commits": True} if role.commits else {}),
        "memory": {"size": policy.memory_size, "advances": advances}
        if policy.memory_size
        else None,
        "weights_sha256": sha256(b"".join(array.tobytes() for array in policy.weights.values())),
    }


def _continuous(role: Role) -> list[dict[str, Any]]:
    """Where each continuous action's two outputs lie, and all that turns them into an action."""
    return [
        {
            **_span(role.logits + 2 * number, 2),
            "low": low,
            "high": high,
            "distribution": "beta",
            "log_concentration_range": list(LOG_CONCENTRATIONS),
            "least_shape": LEAST_SHAPE,
            "certain_from": CERTAIN,
        }
        for number, (low, high) in enumerate(role.bounds, 1)
    ]


def _span(stop: int, size: int) -> dict[str, int]:
    return {"start": stop - size, "stop": stop}


def _tensors(widths: Mapping[str, int]) -> list[dict[str, Any]]:
    return [
        {"name": name, "shape": [None, width], "dtype": "float32"} for name, width in widths.items()
    ]
