"""`--ray` on the command line. The only servers are this file's own, on loopback."""

import ipaddress
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from support.runs import write_config

from ermas import InputError
from ermas.cli import main
from ermas.cli.options import with_ray_address
from ermas.cluster import calls, connection, local, resources
from ermas.cluster.local import LAUNCHER_FILE, local_ray
from ermas.cluster.placement import placed
from ermas.figures.method import hardware
from ermas.training.jobs import Options
from ermas_envs.device import CPU


@pytest.fixture
def refusal(tmp_path, capsys):
    def run(*arguments):
        folder = write_config(tmp_path / "run")
        with pytest.raises(SystemExit) as stop:
            main(["--run-dir", str(folder), *arguments])
        assert stop.value.code == 2
        assert [path.name for path in folder.iterdir()] == ["config.yaml"]
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.fixture
def port():
    """Bound, so that nobody else takes it. It is closed until a test listens."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server, f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("train --ray", "train --ray=local"),
        ("train --ray --seeds 2", "train --ray=local --seeds 2"),
        ("train --ray head", "train --ray head"),
        ("reproduce --ray fig3", "reproduce --ray=local fig3"),
        ("reproduce --ray head:6379 fig3", "reproduce --ray head:6379 fig3"),
        ("audit --ray constant:2", "audit --ray=local constant:2"),
        ("audit --ray auto run", "audit --ray auto run"),
    ],
)
def test_the_address_is_optional(given, meant):
    assert with_ray_address(given.split()) == meant.split()


@pytest.mark.parametrize("scheme", ["", "ray://"])
def test_a_closed_port_is_refused(refusal, port, scheme):
    message = refusal("--ray", scheme + port[1])
    assert message.startswith(f"--ray {scheme}{port[1]}: cannot reach a Ray cluster there")
    assert "connection refused" in message.lower()


def test_a_server_that_never_answers_is_given_up(refusal, port, monkeypatch):
    assert connection.SECONDS_TO_ANSWER <= 15
    monkeypatch.setattr(connection, "SECONDS_TO_ANSWER", 0.3)
    port[0].listen()
    assert "cannot reach a Ray cluster there" in refusal("--ray", port[1])


def test_a_web_server_is_not_taken_for_a_cluster(refusal, port):
    def answer():
        with port[0].accept()[0] as client:
            client.recv(100)
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    port[0].listen()
    threading.Thread(target=answer, daemon=True).start()
    assert "cannot reach a Ray cluster there" in refusal("--ray", port[1])


@pytest.fixture
def other_grpc_server():
    """It knows no method, and notes each that is called."""
    import grpc

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            called.append(details.method)

    called, server = [], grpc.server(ThreadPoolExecutor(1), [Handler()])
    number = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{number}", called
    server.stop(None).wait()


def test_a_grpc_server_that_is_no_head_is_soon_given_up(refusal, other_grpc_server, monkeypatch):
    address, called = other_grpc_server
    local._keep_token()
    monkeypatch.setattr(connection, "_is_node", lambda: True)
    monkeypatch.setattr(connection, "JOIN_ATTEMPTS", 1)
    assert refusal("--ray", address).startswith(f"--ray {address}: cannot join the cluster")
    assert len(called) == 2  # Our check, and one attempt to join.


def test_a_port_that_does_not_serve_ray_client_is_asked_once(refusal, other_grpc_server):
    address, called = other_grpc_server
    assert "Ray Client is not served on that port" in refusal("--ray", f"ray://{address}")
    assert called == ["/ray.rpc.RayletDriver/ClusterInfo"]


def test_ray_clients_port_needs_its_scheme(refusal, port, monkeypatch):
    monkeypatch.setattr(connection, "CLIENT_PORT", port[0].getsockname()[1])
    assert refusal("--ray", port[1]).endswith(f"Write ray://{port[1]}.")


def test_auto_takes_the_address_from_the_environment(refusal, port, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", port[1])
    assert refusal("--ray", "auto").startswith(f"--ray {port[1]}: cannot reach a Ray cluster")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ray", "127.0.0.1"], "is not an address"),
        (["--ray", "127.0.0.1:99999"], "is not an address"),
        (["--ray", "http://127.0.0.1:9"], "is not an address"),
        (["--ray="], "is not an address"),
        (["--ray-cpus", "2"], "applies only with --ray"),
        (["--ray", "--ray-cpus", "0"], "1 or more"),
        (["--ray", "--ray-gpus", "2"], "from 0.01 to 1"),
        (["--ray", "--ray-gpus", "nan"], "from 0.01 to 1"),
        (["--ray", "--ray-retries", "-1"], "0 or more"),
        (["--ray", "--ray-gpus", "1", "--device", "cpu"], "does not go with --device cpu"),
        (["--ray", "--device", "tpu"], "there is no device"),
    ],
)
def test_bad_options_are_refused_before_ray_starts(refusal, arguments, message):
    assert message in refusal(*arguments)


def test_without_ray_one_line_says_how_to_install_it(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert 'pip install ".[ray]"' in refusal("--ray")


def test_a_worker_without_ermas_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "ermas.cluster.calls", None)
    refused, _ = calls._task_function()("digest", b"")
    assert "lacks ermas" in refused


@pytest.mark.slow
def test_a_private_ray_listens_only_on_loopback_and_ends_with_its_block(
    tmp_path, monkeypatch, caplog
):
    before, home = set(psutil.Process().children(recursive=True)), os.environ["HOME"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with local_ray(num_cpus=1, num_gpus=0, object_store_memory=80 * 2**20) as ray:
        started = set(psutil.Process().children(recursive=True)) - before
        ends = [end for each in started for c in each.net_connections() for end in c[3:5] if end]
        addresses = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for end in ends}
        assert addresses and all(address.is_loopback for address in addresses)
        (raylet,) = (process for process in started if process.name() == "raylet")
        assert raylet.environ()["HOME"] != home == os.environ["HOME"]
        assert Path(raylet.environ()["HOME"], LAUNCHER_FILE).exists()

        with placed(Options(), "auto", True) as options:
            assert options.device.name == "cpu"
            private = replace(options.cluster, is_private=True)
            assert hardware(options.device, private) == hardware(CPU)
            # As when the only node that was large enough has left.
            monkeypatch.setattr(resources, "SECONDS_BETWEEN_NOTICES", 0)
            waiting = resources.Waiting(options.cluster)
            with caplog.at_level("INFO", "ermas"):
                waiting.check(resources.Needs(cpus=2))
            assert "No node with 2 CPUs is left" in caplog.text
            monkeypatch.setattr(resources, "SECONDS_WITHOUT_A_NODE", 0)
            with pytest.raises(InputError, match="needs 2 CPUs"):
                waiting.check(resources.Needs(cpus=2))
    assert not ray.is_initialized()
    assert not psutil.wait_procs(started, timeout=60)[1]


UPLOADED = """
from ermas.cluster.local import local_ray
with local_ray(num_cpus=1, object_store_memory=80 * 2**20) as ray:
    print(dict(ray.get_runtime_context().runtime_env))
"""


@pytest.mark.slow
def test_under_uv_run_the_working_directory_is_not_uploaded(tmp_path):
    (tmp_path / "start.py").write_text(UPLOADED)
    uv_run = [sys.executable, "-m", "uv", "run", "--offline", "--no-project"]
    command = [*uv_run, "--python", sys.executable, sys.executable, "start.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300).strip() == "{}"


@pytest.mark.slow
def test_a_private_ray_trains_from_a_python_whose_path_has_a_space(tmp_path):
    (tmp_path / "my env").symlink_to(sys.prefix)
    python = tmp_path / "my env" / Path(sys.executable).relative_to(sys.prefix)
    options = ["--run-dir", tmp_path / "run", "--config", write_config(tmp_path), "--ray"]
    subprocess.run([python, "-m", "ermas", *options], check=True, timeout=300)
    assert "perf/host" in (tmp_path / "run/summary.json").read_text()
