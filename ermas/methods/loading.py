"""From a config to its method, and the checks that a user's method must pass."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from pydantic import ValidationError

from ermas.config import Config
from ermas.methods.base import Method
from ermas.methods.ermas_paper import Ermas
from ermas.methods.exact import Exact
from ermas.methods.lagrangian import Lagrangian
from ermas.methods.ppo import Ppo
from ermas.regret.exact import exact_obstacle
from ermas_envs import user_code
from ermas_envs.protocol import SettingError

BUILT_IN: dict[str, type[Method]] = {
    "ermas": Lagrangian,
    "ermas_paper": Ermas,
    "exact": Exact,
    "ppo": Ppo,
}


def method_class(config: Config) -> type[Method]:
    name = config.method_name
    return BUILT_IN.get(name) or user_code.load_subclass(name, Method)  # type: ignore[type-abstract]


def target_regret(config: Config) -> float | None:
    """ε, if the run trains against agents within it."""
    return config.epsilon if method_class(config).has_epsilon or config.ermas.use_ermas else None


def blaming_method(config: Config) -> AbstractContextManager[None]:
    """Inside it, an exception in a user's method becomes one message with its file and line."""
    return user_code.blamed(config.method.code) if config.method.code else nullcontext()


def check_method(config: Config) -> None:
    """Raises `SettingError` or `InputError` if the config's method cannot train it."""
    if config.ermas.log_exact_regret and (obstacle := exact_obstacle(config)):
        problem = f"regret cannot be exact: {obstacle}. Use the probes."
        raise SettingError(("ermas", "log_exact_regret"), problem)
    method = method_class(config)
    try:
        method.Settings.model_validate(config.method.settings)
    except ValidationError as error:
        fault, known = error.errors()[0], ", ".join(method.Settings.model_fields) or "none"
        problem = f"{fault['msg']}. The settings of {method.__name__} are: {known}."
        raise SettingError(("method", "settings", *fault["loc"]), problem) from None
    method.check(config)


def check_iteration(method: Method, metrics: Any, has_trained: bool) -> None:
    """Refuse a user's `iterate` that would hang the run, or whose results cannot be stored."""
    code = method.engine.configs[0].method.code
    if code and (problem := _fault_of(method, metrics, has_trained)):
        raise user_code.refusal(code, method.iterate, f"iterate {problem}.")


def _fault_of(method: Method, metrics: Any, has_trained: bool) -> str | None:
    runs, teams, agents = method.shape
    if not has_trained:
        return "must call engine.train(), or the run would never end"
    if not isinstance(metrics, Mapping):
        return f"must return a dict of metrics, but returned {type(metrics).__name__}"
    shapes = [(runs,), (runs, teams), (runs, teams, agents), (runs, 1, agents)]
    for name, values in metrics.items():
        if not _is_numeric(values) or values.shape not in shapes:
            return (
                f"must give the metric {name} as a NumPy array of the shape [runs], [runs, teams] "
                f"or [runs, teams, agents], here {[runs, teams, agents]}"
            )
    for name, values in method.state.items():
        if not _is_numeric(values) or values.shape[:1] != (runs,):
            return f"must keep state[{name!r}] as a NumPy array whose first axis is the run"
    return None


def _is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
