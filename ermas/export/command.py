"""`ermas export`: write a planner and its description, without harming what is there."""

import io
import json
import logging
import os
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch

from ermas.config.policy import CONSTANT, FUNCTION
from ermas.config.presets import Changes, Source
from ermas.config.recorded import RESOLVED_FILE
from ermas.engine.distributions import CERTAIN, LEAST_SHAPE, LOG_CONCENTRATIONS
from ermas.export.policy import Policy, find_policy
from ermas.planners import Location, expanded
from ermas.runs.checkpoints import sha256
from ermas.runs.files import strict_json, writing
from ermas_envs.errors import InputError

DEFAULT_NAMES = {
    "keras": "planner.keras",
    "saved_model": "planner_saved_model",
    "torch": "planner.pt2",
}
FORMAT_VERSION = 1
EXPORT_FOLDER = "export"
GRAPH_FILE = "saved_model.pb"
_QUIET_TENSORFLOW = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",  # It announces itself at any log level.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # A run may be using the GPU.
}

logger = logging.getLogger("ermas")


def export_planner(
    source: Location,
    format_name: str | None = None,
    output: Location | None = None,
    *,
    config: Source | None = None,
    overrides: Changes = (),
    force: bool = False,
) -> Path:
    """Returns the model's path. Reads one checkpoint and takes no lock, so the run may go on."""
    format_name = format_name or ("keras" if str(output).endswith(".keras") else "torch")
    _check_format(format_name)
    policy = find_policy(source, config, overrides)
    if policy.architecture == CONSTANT:
        raise InputError(f"{source}: its planner is a constant. Export it as constant:K.")
    if policy.architecture == FUNCTION:
        raise InputError(f"{source}: is Python code, so it has no network. Call it as it is.")
    description, home = describe(policy, format_name), _home(source)
    path = default = (home or Path()) / DEFAULT_NAMES[format_name]
    with writing(Path(output or path)):
        if output is not None:
            path = _destination(output, format_name)
        replaces = _check_free(path, description, force, is_home=bool(home) and path == default)
        _write(policy, description, path)
    if replaces:
        logger.info("Replaced the earlier %s.", path)
    return path


def describe(policy: Policy, format_name: str) -> dict[str, Any]:
    """The JSON file beside a model: how to feed it, and how to read what it gives."""

    def span(stop: int, size: int) -> dict[str, int]:
        return {"start": stop - size, "stop": stop}

    def tensors(widths: Mapping[str, int]) -> list[dict[str, Any]]:
        return [
            {"name": name, "shape": [None, widths[name]], "dtype": "float32"} for name in widths
        ]

    role, slices = policy.role, policy.role.slices()
    beta: dict[str, Any] = {
        "distribution": "beta",
        "log_concentration_range": list(LOG_CONCENTRATIONS),
    }
    beta |= {"least_shape": LEAST_SHAPE, "certain_from": CERTAIN}
    continuous = [
        {**span(role.logits + 2 * number, 2), "low": low, "high": high, **beta}
        for number, (low, high) in enumerate(role.bounds, 1)
    ]
    advances = "every_step" if policy.every_step else "on_decisions"
    memory = {"size": policy.memory_size, "advances": advances}
    return {
        "format_version": FORMAT_VERSION,
        "format": format_name,
        "architecture": policy.architecture,
        "inputs": tensors(policy.inputs),
        "outputs": tensors(policy.outputs),
        "fields": [
            {"name": f.name, "shape": list(f.shape), **span(slices[f.name].stop, f.size)}
            for f in role.fields
        ],
        "heads": list(map(span, accumulate(role.heads), role.heads)),
        **({"continuous": continuous} if continuous else {}),
        "masked": role.masked,
        "period": role.period,
        **({"commits": True} if role.commits else {}),
        "memory": memory if policy.memory_size else None,
        "weights_sha256": sha256(b"".join(array.tobytes() for array in policy.weights.values())),
    }


def description_path(model: Path) -> Path:
    return model.with_name(f"{model.name}.json")


def _check_format(name: str) -> None:
    if name not in DEFAULT_NAMES:
        raise InputError(f"--format {name}: choose one of {', '.join(DEFAULT_NAMES)}.")
    if name != "torch" and not (find_spec("tensorflow") and find_spec("keras")):
        raise InputError(
            f'--format {name} needs TensorFlow. In the clone, run: pip install ".[tf]"'
        )


def _save_program(policy: Policy, path: Path) -> None:
    # Traced on one row, the program would take no other number of rows.
    examples = tuple(torch.zeros(2, width, dtype=torch.float32) for width in policy.inputs.values())
    shapes = ({0: torch.export.Dim("batch")},) * len(examples)
    program = torch.export.export(policy.float(), examples, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds paths on this machine.
    content = io.BytesIO()
    torch.export.save(program, content)  # Its own writer aborts the process if a file fails.
    path.write_bytes(content.getvalue())


def _save_with_keras(policy: Policy, path: Path) -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"  # The `.keras` file still loads on any backend.
    for name, value in _QUIET_TENSORFLOW.items():
        os.environ.setdefault(name, value)
    from ermas.export.in_keras import save_keras, save_saved_model

    (save_keras if path.suffix == ".keras" else save_saved_model)(policy, path)


def _write(policy: Policy, description: dict[str, Any], path: Path) -> None:
    """Make every file in a folder beside `path` first, so that a failed write replaces nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
        model = Path(folder, DEFAULT_NAMES[description["format"]])
        (_save_program if description["format"] == "torch" else _save_with_keras)(policy, model)
        # A model of one file has the name ".".
        files = sorted(filter(Path.is_file, [model, *model.rglob("*")]))
        names = [file.relative_to(model).as_posix() for file in files]
        checksums = {name: sha256((model / name).read_bytes()) for name in names}
        text = strict_json(description | {"sha256": checksums}, indent=2) + "\n"
        description_path(model).write_text(text)
        for name in names:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (model / name).replace(path / name)
        description_path(model).replace(description_path(path))


def _home(source: Location) -> Path | None:
    """Only a run has a place for exports: old checkpoints are deleted with all that they hold."""
    run = expanded(source)
    return run / EXPORT_FOLDER if os.path.isfile(run / RESOLVED_FILE) else None  # noqa: PTH113


def _destination(output: Location, format_name: str) -> Path:
    """A directory that exists receives the model, unless it can be the SavedModel itself."""
    path, default = expanded(output), Path(DEFAULT_NAMES[format_name])
    if path.is_dir():
        can_be_model = not default.suffix and path.name not in ("", "..")
        is_model = can_be_model and ((path / GRAPH_FILE).exists() or not any(path.iterdir()))
        return path if is_model else path / default
    if default.suffix and path.suffix != default.suffix:
        raise InputError(
            f"--output {output}: give a name that ends in {default.suffix}, which loading needs, "
            "or an existing directory."
        )
    return path


def _check_free(path: Path, description: Mapping[str, Any], force: bool, is_home: bool) -> bool:
    """Whether something is replaced. Without `force`, that may only be an untouched export: the
    one in its usual place in the run, or one of the same weights."""
    is_folder, record = description["format"] == "saved_model", description_path(path)
    for place, should_be_folder in ((path, is_folder), (record, False)):
        if place.exists() and place.is_dir() != should_be_folder:
            kind = "directory" if place.is_dir() else "file"
            raise InputError(f"{place}: is a {kind}. Move it, or choose another --output.")
    has_model = (path.is_dir() and any(path.iterdir())) if is_folder else os.path.lexists(path)
    if not force and (has_model or os.path.lexists(record)):
        earlier = _untouched_export(path)
        if earlier is None or not (is_home or description.items() <= earlier.items()):
            raise InputError(
                f"{path if has_model else record}: already exists. "
                "Choose another --output, or pass --force to replace it."
            )
    return has_model


def _untouched_export(path: Path) -> dict[str, Any] | None:
    """Its description, if none of the files that it lists has changed since."""
    try:
        earlier: dict[str, Any] = json.loads(description_path(path).read_bytes())
        checksums = {path / name: checksum for name, checksum in earlier["sha256"].items()}
        present = {file: sha256(file.read_bytes()) for file in checksums if file.exists()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
    is_ours = path in checksums or path / GRAPH_FILE in checksums
    return earlier if is_ours and present.items() <= checksums.items() else None
