"""From `--ray ADDRESS` to a connection, or soon to a message that says why there is none."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import psutil

from ermas.cluster.local import disconnecting, environment, import_ray, local_ray
from ermas.cluster.settings import LOCAL
from ermas_envs.errors import InputError

AUTO, CLIENT = "auto", "ray://"
CLIENT_PORT = 10001
SECONDS_TO_ANSWER = 10.0
JOIN_ATTEMPTS = 2
"""Once a server is known to answer. Ray would ask one that is not its head 20 times."""

# Ray speaks HTTP/2, in which a server answers this greeting with a frame of settings.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_SETTINGS_FRAME = b"\x04"
_ATTEMPTS_VARIABLE = "RAY_gcs_server_port_wait_time_s"


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module. A connection that this process already has is used, and stays open."""
    ray = import_ray()
    if ray.is_initialized():
        _check_same_cluster(ray, address)
        yield ray
    elif address == LOCAL:
        with local_ray():
            yield ray
    else:
        found = _running_cluster() if address == AUTO else address
        _check_reachable(found)
        attempts = os.environ.get(_ATTEMPTS_VARIABLE, str(JOIN_ATTEMPTS))
        with disconnecting(ray):
            try:
                with environment({_ATTEMPTS_VARIABLE: attempts}):
                    ray.init(found, logging_level=logging.ERROR)
            except Exception as error:  # Ray has no one type for a wrong version, token or port.
                cause = " ".join(str(error).split())
                raise InputError(f"--ray {address}: cannot join the cluster: {cause}") from error
            yield ray


def _check_same_cluster(ray: Any, address: str) -> None:
    if address in (LOCAL, AUTO) or ray.util.client.ray.is_connected():
        return
    if (present := ray.get_runtime_context().gcs_address) != address:
        raise InputError(
            f"--ray {address}: this process is already connected to {present}. Pass ray=True to "
            "use that connection, or call ray.shutdown() first."
        )


def _running_cluster() -> str:
    from ray._private.services import get_ray_address_from_environment

    try:
        return str(get_ray_address_from_environment(AUTO, None))
    except ConnectionError:
        raise InputError(
            "--ray auto: no Ray cluster runs on this machine, and RAY_ADDRESS is not set. Give an "
            "address, or --ray alone for a private Ray."
        ) from None


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, port = _host_and_port(address)
    if port == CLIENT_PORT and not address.startswith(CLIENT):
        raise InputError(f"--ray {address}: that is Ray Client's port. Write {CLIENT}{address}.")
    problems: list[str | None] = []
    # In a thread, since no timeout applies to looking a name up.
    asking = threading.Thread(target=lambda: problems.append(_greet(host, port)), daemon=True)
    asking.start()
    asking.join(SECONDS_TO_ANSWER)
    if problem := problems[0] if problems else f"no answer in {SECONDS_TO_ANSWER:g} s":
        raise InputError(
            f"--ray {address}: cannot reach a Ray cluster there: {problem}. Check that it is "
            "running, and give the address that `ray start --head` printed."
        )
    if address.startswith(CLIENT) and _lacks_client_service(host, port):
        raise InputError(
            f"--ray {address}: Ray Client is not served on that port. Its usual one is "
            f"{CLIENT_PORT}. On a node of the cluster, give the head's port without {CLIENT}."
        )
    if not address.startswith(CLIENT) and not _is_node():
        raise InputError(
            f"--ray {address}: this machine is not a node of a Ray cluster. Run the command on "
            f"one, or connect from outside with --ray {CLIENT}{host}:{CLIENT_PORT}."
        )


def _host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or (CLIENT_PORT if parts.scheme else None)
        if parts.scheme in ("", "ray") and parts.hostname and port and not parts.path:
            return parts.hostname, port
    raise InputError(
        f"--ray {address}: is not an address. Write HOST:PORT, {CLIENT}HOST:PORT or {AUTO}, or "
        "--ray alone for a private Ray."
    )


def _greet(host: str, port: int) -> str | None:
    """What is wrong with the server there, if anything."""
    try:
        with socket.create_connection((host, port), 2 * SECONDS_TO_ANSWER) as connection:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return None
            connection.sendall(_GREETING)
            with connection.makefile("rb") as reply:
                return None if reply.read(4)[3:] == _SETTINGS_FRAME else "another service answers"
    except (OSError, UnicodeError) as error:
        return str(getattr(error, "strerror", None) or error).lower()


def _lacks_client_service(host: str, port: int) -> bool:
    """As with the head's own port. Any other problem is left for Ray to report."""
    try:
        import grpc
        from ray.core.generated import ray_client_pb2 as messages
        from ray.core.generated.ray_client_pb2_grpc import RayletDriverStub
    except ImportError:
        return False
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    ping = messages.ClusterInfoRequest(type=messages.ClusterInfoType.PING)
    with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            RayletDriverStub(channel).ClusterInfo(ping, timeout=SECONDS_TO_ANSWER / 2)
        except grpc.RpcError as error:
            return bool(error.code() == grpc.StatusCode.UNIMPLEMENTED)
    return False


def _is_node() -> bool:
    names = (process.info["name"] or "" for process in psutil.process_iter(["name"]))
    return any(name.startswith("raylet") for name in names)
