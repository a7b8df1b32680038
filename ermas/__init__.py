"""Train planners that hold up against ε-rational agents, and audit their worst case."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ermas_envs.errors import InputError

if TYPE_CHECKING:
    from ermas.auditing.command import AuditResult, audit
    from ermas.designing.command import DesignResult, design
    from ermas.evaluation.command import EvaluationResult, evaluate
    from ermas.export.acting import TrainedAgents, TrainedPlanner, load_agents, load_planner
    from ermas.train_command import TrainResult, train
    from ermas.training.jobs import RunFailedError
    from ermas_envs.mechanism.definition import Mechanism

__all__ = [
    "AuditResult",
    "DesignResult",
    "EvaluationResult",
    "InputError",
    "Mechanism",
    "RunFailedError",
    "TrainResult",
    "TrainedAgents",
    "TrainedPlanner",
    "audit",
    "design",
    "evaluate",
    "load_agents",
    "load_planner",
    "train",
]

# Imported on first use, so that `import ermas` and `ermas --help` load neither torch nor Numba.
_HOMES = {
    "AuditResult": "ermas.auditing.command",
    "audit": "ermas.auditing.command",
    "DesignResult": "ermas.designing.command",
    "design": "ermas.designing.command",
    "EvaluationResult": "ermas.evaluation.command",
    "evaluate": "ermas.evaluation.command",
    "Mechanism": "ermas_envs.mechanism.definition",
    "RunFailedError": "ermas.training.jobs",
    "TrainResult": "ermas.train_command",
    "train": "ermas.train_command",
    "TrainedAgents": "ermas.export.acting",
    "load_agents": "ermas.export.acting",
    "TrainedPlanner": "ermas.export.acting",
    "load_planner": "ermas.export.acting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ermas' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
