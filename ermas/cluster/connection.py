"""Connect to the cluster that `--ray ADDRESS` names, or say quickly why that is impossible."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import psutil

from ermas.cluster.local import environment, import_ray, local_ray, ray_session
from ermas.cluster.settings import LOCAL
from ermas_envs.errors import InputError

AUTO, CLIENT = "auto", "ray://"
CLIENT_PORT = 10001
SECONDS_TO_ANSWER = 10.0
JOIN_ATTEMPTS = 2
"""Ray's default is 20, which is a long wait when the server is not a Ray head."""

_HEAD_METHOD = "/grpc.health.v1.Health/Check"
_CLIENT_METHOD = "/ray.rpc.RayletDriver/ClusterInfo"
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
        attempts = os.environ.get(_ATTEMPTS_VARIABLE, str(JOIN_ATTEMPTS))
        with ray_session(ray):
            try:
                _check_reachable(found)
                with environment({_ATTEMPTS_VARIABLE: attempts}):
                    ray.init(found, logging_level=logging.ERROR)
            except InputError:
                raise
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
    """Refuse a wrong address within seconds. Ray itself would go on trying for many minutes."""
    host, port = _host_and_port(address)
    is_client = address.startswith(CLIENT)
    if port == CLIENT_PORT and not is_client:
        raise InputError(f"--ray {address}: that is Ray Client's port. Write {CLIENT}{address}.")
    method = _CLIENT_METHOD if is_client else _HEAD_METHOD
    status, details = _call_once(host, port, method)
    if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
        raise InputError(
            f"--ray {address}: cannot reach a Ray cluster there ({details}). Check that it is "
            "running, and give the address that `ray start --head` printed."
        )
    if is_client and status == "UNIMPLEMENTED":
        raise InputError(
            f"--ray {address}: Ray Client is not served on that port. Its usual one is "
            f"{CLIENT_PORT}. On a node of the cluster, give the head's port without {CLIENT}."
        )
    if not is_client and not _is_node():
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


def _call_once(host: str, port: int, method: str) -> tuple[str, str]:
    """The gRPC status of an empty call, and its details."""
    import grpc
    from ray._private.grpc_utils import init_grpc_channel

    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    # Ray's own channel knows its TLS certificates, but insists on a token before it connects.
    uses_tls = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")
    open_channel = init_grpc_channel if uses_tls else grpc.insecure_channel
    with open_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary(method)(b"", timeout=SECONDS_TO_ANSWER)
        except grpc.RpcError as error:
            return error.code().name, " ".join(str(error.details()).split())
    return "OK", ""


def _is_node() -> bool:
    names = (process.info["name"] or "" for process in psutil.process_iter(["name"]))
    return any(name.startswith("raylet") for name in names)
