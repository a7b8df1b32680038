"""Call one of our functions on a worker, provided that the worker has the same code."""

import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ermas_envs.errors import InputError
from ermas_envs.user_files import OUR_PACKAGES

SECONDS_TO_CANCEL = 3.0


@cache
def code_digest() -> str:
    """Changes with any edit to our modules. A version number would not, between releases."""
    digest = hashlib.sha256()
    for package in filter(None, map(find_spec, OUR_PACKAGES)):
        folder = Path(package.origin or "").parent
        for path in sorted(folder.rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def submit(
    ray: Any, needs: dict[str, Any], function: Callable[..., Any], argument: Any, *handles: Any
) -> Any:
    """Start `function(argument, *handles)` as a task. `handles` are Ray's own objects."""
    task = ray.remote(max_retries=0, **needs)(_task_function())
    return task.remote(code_digest(), pickle.dumps((function, argument)), *handles)


def result(ray: Any, task: Any) -> Any:
    """The function's value. Raises its `InputError`, or Ray's error for any other failure."""
    refusal, value = ray.get(task)
    if refusal:
        raise InputError(refusal)
    return value


def last_line(error: BaseException) -> str:
    """Ray's errors hold a whole traceback, which ends with the cause."""
    return (str(error).strip() or repr(error)).splitlines()[-1]


def on_this_node(ray: Any) -> dict[str, Any]:
    """The options of an actor that lives beside the caller, and takes no CPU of its own."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    node = ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def cancel(ray: Any, tasks: list[Any]) -> None:
    """Cancel the tasks: without force at first, so that workers clear their scratch folders.

    Tasks that have ended are left alone: Ray can crash if it cancels one that is just ending.
    """
    for force, patience in [(False, 0.0), (True, SECONDS_TO_CANCEL)]:
        if tasks:
            tasks = ray.wait(tasks, num_returns=len(tasks), timeout=patience, fetch_local=False)[1]
        for task in tasks:
            ray.cancel(task, force=force)


@cache
def _task_function() -> Callable[..., tuple[str | None, Any]]:
    """What a worker runs. Ray sends a nested function's code, so it can report a missing ermas."""

    def ermas_task(digest: str, call: bytes, *handles: Any) -> tuple[str | None, Any]:
        import pickle
        import socket

        place = f"--ray: the worker on {socket.gethostname()}"
        advice = 'Install this very version on every node: pip install ".[ray]" in its clone.'
        try:
            from ermas.cluster.calls import code_digest
            from ermas_envs.errors import InputError
            from ermas_envs.protocol import SettingError
        except ImportError as error:
            return f"{place} lacks ermas, or has an old one ({error}). {advice}", None
        if (own := code_digest()) != digest:
            return f"{place} has other ermas code ({own}) than here ({digest}). {advice}", None
        try:
            function, argument = pickle.loads(call)
            return None, function(argument, *handles)
        except (InputError, SettingError, ImportError) as error:
            return f"{place}: {error}", None

    return ermas_task
