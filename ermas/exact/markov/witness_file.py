"""Named witnesses in one safetensors file. A policy that several of them use is stored once."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ermas.exact.arrays import distributions
from ermas.exact.markov.profiles import GRAINS, JointPolicy, Profile, Witness
from ermas_envs.errors import InputError

FORMAT = "ermas-witnesses"
VERSION = "1"


def save_witnesses(path: str | Path, witnesses: Mapping[str, Witness]) -> None:
    """Replaces the file atomically."""
    numbers: dict[JointPolicy, int] = {}
    index = {
        name: {
            "weights": witness.weights.tolist(),
            "profiles": [
                [numbers.setdefault(each, len(numbers)) for each in (one.policy, *one.threats)]
                for one in witness.profiles
            ],
        }
        for name, witness in witnesses.items()
    }
    tensors = {
        f"{number}/{part}": array
        for policy, number in numbers.items()
        for part, array in _packed(policy).items()
    }
    partial = Path(f"{path}.{os.getpid()}.partial")
    try:
        save_file(
            tensors, partial, {"format": FORMAT, "version": VERSION, "index": json.dumps(index)}
        )
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot save the witnesses: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def load_witnesses(path: str | Path) -> dict[str, Witness]:
    """Pass each to `witness_regret` to check what it claims."""
    try:
        with safe_open(str(path), "numpy") as file:
            metadata = file.metadata() or {}
            found = (metadata.get("format"), metadata.get("version"))
            if found != (FORMAT, VERSION):
                raise InputError(f"its format and version are {found}, not {(FORMAT, VERSION)}.")
            policies = [_unpacked(file, number) for number in range(len(file.keys()) // 4)]
        index = json.loads(metadata["index"])
        return {name: _witness(entry, policies) for name, entry in index.items()}
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: cannot read the witnesses: {error}") from error


def _packed(policy: JointPolicy) -> dict[str, NDArray[Any]]:
    grains = policy.probabilities * GRAINS
    whole = grains.astype(np.uint16)
    return {
        "schedule": policy.schedule,
        "counts": policy.counts.astype(np.min_scalar_type(policy.counts.max())),
        "actions": policy.actions.astype(np.min_scalar_type(policy.actions.max())),
        "probabilities": whole if np.array_equal(whole, grains) else policy.probabilities,
    }


def _unpacked(file: Any, number: int) -> JointPolicy:
    probabilities = file.get_tensor(f"{number}/probabilities")
    policy = JointPolicy(
        file.get_tensor(f"{number}/schedule"),
        file.get_tensor(f"{number}/counts").astype(np.uint16, casting="safe"),
        file.get_tensor(f"{number}/actions").astype(np.uint16, casting="safe"),
        probabilities / GRAINS if probabilities.dtype == np.uint16 else probabilities,
    )
    policy.validate()
    return policy


def _witness(entry: Mapping[str, Any], policies: list[JointPolicy]) -> Witness:
    profiles = tuple(
        Profile(policies[plan], tuple(policies[threat] for threat in threats))
        for plan, *threats in entry["profiles"]
    )
    return Witness(distributions(entry["weights"], (len(profiles),), "a lottery"), profiles)
