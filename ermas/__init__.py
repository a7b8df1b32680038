"""Train planners that hold up against ε-rational agents, and audit their worst case."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ermas_envs.errors import InputError

if TYPE_CHECKING:
    from ermas.experiments.auditing.command import AuditResult, audit
    from ermas.experiments.evaluation.command import EvaluationResult, evaluate
    from ermas.experiments.train import RunFailedError, TrainResult, train
    from ermas.export.acting import TrainedPlanner, load_planner

__all__ = [
    "AuditResult",
    "EvaluationResult",
    "InputError",
    "RunFailedError",
    "TrainResult",
    "TrainedPlanner",
    "audit",
    "evaluate",
    "load_planner",
    "train",
]

# Imported on first use, so that `import ermas` and `ermas --help` load neither torch nor Numba.
_HOMES = {
    "AuditResult": "ermas.experiments.auditing.command",
    "audit": "ermas.experiments.auditing.command",
    "EvaluationResult": "ermas.experiments.evaluation.command",
    "evaluate": "ermas.experiments.evaluation.command",
    "RunFailedError": "ermas.experiments.train",
    "TrainResult": "ermas.experiments.train",
    "train": "ermas.experiments.train",
    "TrainedPlanner": "ermas.export.acting",
    "load_planner": "ermas.export.acting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ermas' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
