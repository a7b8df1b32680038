"""A private Ray on this machine, which neither listens nor calls beyond loopback."""

import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from ermas_envs.errors import InputError

LAUNCHER_FILE = "ray_bootstrap_config.yaml"

_UV_HOOK = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_PRIVATE = {
    # Otherwise Ray finds its own address through a public DNS server, and listens there.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


def import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise InputError('--ray needs Ray. Run in the clone: pip install ".[ray]"') from None
    return ray


@contextmanager
def local_ray(**settings: Any) -> Iterator[Any]:
    """The `ray` module, connected. `settings` go to `ray.init`.

    A connection that this process already has is used as it is, and stays open.
    """
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    _keep_token()
    with ExitStack() as stack:
        home = stack.enter_context(_stand_in_home())
        stack.enter_context(_switched_off("ENABLE_RAY_CLUSTER"))
        stack.enter_context(ray_session(ray))
        with environment(_PRIVATE | {"HOME": home, "USERPROFILE": home}):
            defaults = {"logging_level": logging.ERROR, "include_dashboard": False}
            ray.init("local", _node_ip_address="127.0.0.1", **(defaults | settings))
        yield ray


@contextmanager
def ray_session(ray: Any) -> Iterator[None]:
    """The block in which to call `ray.init`. Afterwards Ray is shut down, and SIGTERM restored.

    Under `uv run`, Ray would upload the working directory, runs included, and install the project
    again for each worker. That happens only if the user's environment asks for it.
    """
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with nullcontext() if _UV_HOOK in os.environ else _switched_off(_UV_HOOK):
            yield
    finally:
        ray.shutdown()
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _switched_off(constant: str) -> Iterator[None]:
    """Ray reads its variables on import, which may have been long ago, so set the constant."""
    from ray._private import ray_constants

    earlier = getattr(ray_constants, constant)
    setattr(ray_constants, constant, False)
    try:
        yield
    finally:
        setattr(ray_constants, constant, earlier)


def _keep_token() -> None:
    """Let Ray make its token in the real home: this process goes on using it in later starts."""
    with suppress(ImportError, RuntimeError):  # Older versions have none, and some homes no room.
        from ray._private.authentication import authentication_token_setup

        authentication_token_setup.ensure_token_if_auth_enabled()


@contextmanager
def _stand_in_home() -> Iterator[str]:
    """A home for Ray's processes: links to all that is in the real one, and a launcher file.

    Without that file Ray asks the clouds' metadata addresses where it runs, even if usage reports
    are off.
    """
    with tempfile.TemporaryDirectory(prefix="ermas-ray-", ignore_cleanup_errors=True) as home:
        Path(home, LAUNCHER_FILE).write_text("{}\n")
        with suppress(OSError, RuntimeError):
            for entry in Path.home().iterdir():
                if entry.name == ".ray":  # Ray refuses a link to the folder of its token.
                    shutil.copytree(entry, Path(home, entry.name))
                elif entry.name != LAUNCHER_FILE:
                    Path(home, entry.name).symlink_to(entry)
        yield home


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
