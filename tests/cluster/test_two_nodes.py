"""Real workers on two nodes. They cannot see the driver's folder, as if it were another disk."""

import logging
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import cluster_guard
from support.runs import (
    ECONOMY,
    TINY,
    assert_same_run,
    checkpoint,
    normal_form,
    rows,
    train,
    values,
    write_config,
)

import ermas
from ermas.cluster import RaySettings, calls, dispatch
from ermas.figures.command import reproduce
from ermas.runs.checkpoints import read_record
from ermas.runs.directory import RunDirectory

pytestmark = pytest.mark.slow

SWEEP = {"ermas.epsilon": {"SWEEP": [0, 2]}, "trainer.seed": {"SWEEP": [1, 2, 3]}}
# Six iterations, with a checkpoint after every second one.
LONGER = {"general.episodes": 72, "general.ckpt_frequency_steps": 240}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    import ray
    from ray.cluster_utils import Cluster

    driver, notes, site = map(tmp_path_factory.mktemp, ("driver", "notes", "site"))
    shutil.copy(cluster_guard.__file__, site / "sitecustomize.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GUARD_DRIVER", str(driver))
        patch.setenv("GUARD_NOTES", str(notes))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("scratch")))
        patch.setenv("RAY_TMPDIR", "/tmp")
        patch.setenv("RAY_worker_niceness", "0")  # Or else they starve on a busy machine.
        patch.setenv("PYTHONPATH", str(site), prepend=":")
        node = {"num_cpus": 1, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
        nodes = Cluster(True, head_node_args=node | {"include_dashboard": False, "num_gpus": 0})
        nodes.add_node(**node | {"num_cpus": 2}, num_gpus=0)
    try:
        # One connection for all tests, so that they share the workers and their slow imports.
        ray.init(nodes.address, logging_level=logging.ERROR)
        yield SimpleNamespace(ray=ray, address=nodes.address, driver=driver, notes=notes)
    finally:
        ray.shutdown()
        nodes.shutdown()


@pytest.fixture
def folder(cluster, request):
    """On the driver's disk. A test fails if a worker has so much as looked at that."""
    for note in cluster.notes.iterdir():
        note.unlink()
    (path := cluster.driver / request.node.name[:40]).mkdir()
    yield path
    assert not (cluster.notes / "trespasses").exists()


def rows_trained(cluster):
    """The run, number and node of each row that a worker set out to log."""
    return [line.split() for line in (cluster.notes / "rows").read_text().splitlines()]


def files(run):
    """Without the checkpoints that the clock has asked for."""
    timed = [path for path in run.glob("ckpts/step-*") if not read_record(path)["keep"]]
    found = (path for path in run.rglob("*") if path.is_file() and path.parent not in timed)
    return {path.relative_to(run) for path in found}


def test_the_guard_keeps_workers_out_of_the_drivers_folder(cluster, folder):
    (folder / "file").write_text("")
    for look in (Path.read_bytes, Path.stat, Path.touch):
        with pytest.raises(PermissionError):
            cluster.ray.get(cluster.ray.remote(lambda f, p: f(p)).remote(look, folder / "file"))
    (cluster.notes / "trespasses").unlink()


def test_a_sweep_on_two_nodes_equals_one_without_ray_although_a_worker_is_killed(
    cluster, folder, caplog
):
    expected = train(folder / "plain", SWEEP | LONGER)
    victim = expected.runs[-1].path.name
    (cluster.notes / f"kill-{victim}-4").touch()
    found = train(folder / "ray", SWEEP | LONGER, ray=cluster.address, use_tensorboard=True)
    assert "lost its worker" in caplog.text
    for left, right in zip(expected.runs, found.runs, strict=True):
        assert right.error is None
        assert_same_run(left.path, right.path)
        assert files(left.path) | {Path("curves.png"), Path("curves.pdf")} <= files(right.path)
        assert any(path.name.startswith("events.out") for path in files(right.path))
    trained = rows_trained(cluster)
    assert len({node for _, _, node in trained}) == 2
    # It went on from the checkpoint after row 2, and not from the start.
    assert [int(row) for run, row, _ in trained if run == victim] == [1, 2, 3, 4, 3, 4, 5, 6]


def test_a_game_file_and_the_weights_of_earlier_stages_travel(cluster, folder):
    base = normal_form(folder, [[[3, 1], [0, 2]], [[1, 0], [2, 4]]])
    stages = {"stages": [{"name": "first", "share": 1}, {"name": "second", "share": 2}]}
    expected = train(folder / "plain", stages, base, seeds=2)
    found = train(folder / "ray", stages, base, seeds=2, ray=True)
    for left, right in zip(expected.runs, found.runs, strict=True):
        assert_same_run(left.path / "stages/second", right.path / "stages/second")
        assert right.summary["episodes_total"] == 36


def test_a_map_travels_and_the_economys_pictures_come_back(cluster, folder):
    (folder / "my map.txt").write_text(";".join(["        ", " W    S "] * 4))
    changes = {"env.env_layout_file": str(folder / "my map.txt"), "env.world_size": [8, 8]}
    changes |= {"env.fixed_four_skill_and_loc": False, "env.dense_log_frequency": 1}
    train(folder / "plain", changes, ECONOMY)
    train(folder / "ray", changes, ECONOMY, ray=True)
    assert_same_run(folder / "plain", folder / "ray")
    assert list((folder / "ray").glob("dense_logs/final-*.png"))
    assert files(folder / "plain") | {Path("curves.png"), Path("curves.pdf")} == files(
        folder / "ray"
    )


def test_an_evaluation_gives_the_same_rows_on_the_cluster(cluster, folder, monkeypatch):
    train(folder / "run")
    given = {"planners": {"mine": folder / "run"}, "against": {"perturb": [0.5]}, "seeds": 2}
    given |= {"overrides": {"general.episodes": 24}, "device": "cpu", "progress": False}
    monkeypatch.setattr("ermas.evaluation.command.plot_results", lambda *_: None)
    expected = ermas.evaluate(folder / "plain", **given)
    assert ermas.evaluate(folder / "ray", **given, ray=True).rows == expected.rows
    assert len({run for run, _, _ in rows_trained(cluster)}) == len(expected.rows) == 4


def test_a_population_is_the_same_on_the_cluster_and_its_lineage_comes_back(cluster, folder):
    changes = LONGER | {"pbt.population": 2, "pbt.interval": 2, "pbt.agent_policy.lr": [1e-3, 0.3]}
    train(folder / "plain", changes)
    train(folder / "ray", changes, ray=True)
    assert_same_run(folder / "plain", folder / "ray")
    plain, ray = ((folder / name / "lineage.json").read_bytes() for name in ("plain", "ray"))
    assert plain == ray


def test_a_figure_is_the_same_on_the_cluster_and_its_method_names_that(
    cluster, folder, monkeypatch
):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)
    small = {"config.env": {"env_width": 3, "max_time": 9, "n_agents": 2}, "seeds": 2}
    small |= {"config.general.episodes": 24, "only": ["fixed_lambda"], "most_candidates": 1}
    small["config.trainer"] = values()["trainer"] | {"seed": None}
    for name, ray in {"plain": None, "ray": True}.items():
        reproduce("fig5", folder / name, "quick", overrides=small, progress=False, ray=ray)
    plain, ray = ((folder / name / "results.csv").read_bytes() for name in ("plain", "ray"))
    assert plain == ray and len({run for run, _, _ in rows_trained(cluster)}) == 2
    assert "a Ray cluster (nodes: 2, CPUs: 3)" in (folder / "ray/method.md").read_text("utf-8")


def test_one_mailbox_serves_every_command_so_that_none_takes_over_a_warm_worker(cluster, folder):
    first = dispatch.take_mailbox(cluster.ray)
    dispatch.release_mailbox(cluster.ray, first)
    train(folder / "ray", ray=True)
    again = dispatch.take_mailbox(cluster.ray)
    assert again is first and again.empty()
    dispatch.release_mailbox(cluster.ray, again)


def test_ctrl_c_cancels_the_task_and_the_same_command_continues(cluster, folder, monkeypatch):
    save = RunDirectory.save

    def interrupt_after(directory, *arguments):
        save(directory, *arguments)
        with pytest.raises(ermas.InputError, match="another process"):
            RunDirectory(directory.path).__enter__()
        signal.default_int_handler(signal.SIGINT, None)

    endless = LONGER | {"general.episodes": 10**9}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunDirectory, "save", interrupt_after)
        train(folder / "endless", endless, ray=True)
    # Only a cancelled task gives its CPU back.
    every_cpu = cluster.ray.util.placement_group([{"CPU": 1}] * 3)
    assert every_cpu.wait(120)
    cluster.ray.util.remove_placement_group(every_cpu)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunDirectory, "save", interrupt_after)
        train(folder / "ray", LONGER, ray=True)
    assert checkpoint(folder / "ray").iteration == 2
    train(folder / "ray", LONGER, ray=True)
    train(folder / "plain", LONGER)
    assert_same_run(folder / "plain", folder / "ray")


def test_a_run_that_diverges_on_a_worker_is_named_and_stops_no_other(cluster, folder):
    result = train(folder / "ray", {"agent_policy.lr": {"SWEEP": [0.01, 1e38, 0.02]}}, ray=True)
    good, bad, other = result.runs
    assert bad.error.startswith(f"{bad.path}: the loss stopped being finite")
    assert len(rows(good.path)) == len(rows(other.path)) == 3


def test_a_worker_with_other_code_is_refused(cluster, folder, monkeypatch):
    monkeypatch.setattr(calls, "code_digest", lambda: "edited")
    with pytest.raises(ermas.InputError, match=r"has other ermas code .* than here \(edited\)"):
        train(folder / "ray", ray=True)
    assert not (cluster.notes / "rows").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ray": RaySettings(cpus=3)}, "needs 3 CPUs, but no node has that much .*2 CPU, 0 GPU"),
        ({"ray": True, "device": "cuda"}, "needs 1 CPU and 1 GPU, but no node"),
        ({"ray": "127.0.0.1:9"}, "already connected"),
    ],
)
def test_what_the_cluster_cannot_do_is_refused_before_anything_is_written(
    cluster, tmp_path, options, message
):
    with pytest.raises(ermas.InputError, match=message):
        train(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


SLOW_GAME = """
import os, pathlib, time
import market_helpers
from .rules import Marketplace

class Slow(Marketplace):
    def __init__(self, named):
        files = [pathlib.Path(__file__).with_name("beside.txt"), "data/relative.txt", named]
        cost = sum(float(pathlib.Path(file).read_text()) for file in files)
        super().__init__(cost=cost + market_helpers.EXTRA)

    def step(self, actions):
        time.sleep(0.001)
        pathlib.Path({notes!r}, f"stepped-{{os.getpid()}}").touch()
        return super().step(actions)
"""


def test_a_users_modules_and_data_travel_and_their_slow_environments_are_shared_out(
    cluster, folder, monkeypatch
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (package := folder / "slow_market").mkdir()
    (package / "__init__.py").touch()
    (package / "game.py").write_text(SLOW_GAME.format(notes=str(cluster.notes)))
    shutil.copy(
        Path(__file__).parents[2] / "examples/marketplace/marketplace.py", package / "rules.py"
    )
    base = {key: value for key, value in TINY.items() if not key.startswith("env.")}
    base |= {"env.factory": "slow_market.game:Slow", "env.planner": "platform"}
    base["env.kwargs"] = {"named": str(folder / "named.txt")}
    contents = dict.fromkeys(
        ["slow_market/beside.txt", "work/data/relative.txt", "named.txt"], "0.2"
    )
    for name, text in (contents | {"elsewhere/market_helpers.py": "EXTRA = 0.1"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    monkeypatch.syspath_prepend(folder / "elsewhere")
    monkeypatch.chdir(folder / "work")
    config = write_config(folder, {"env.episode_length": 10, "general.episodes": 24}, base)
    for name, ray in {"plain": None, "ray": RaySettings(cpus=2)}.items():
        ermas.train(folder / name, config, device="cpu", progress=False, ray=ray)
    assert_same_run(folder / "plain", folder / "ray")
    # This process, the task, and the task's one worker.
    assert len(list(cluster.notes.glob("stepped-*"))) == 3


def test_a_batch_that_has_no_retry_left_fails_and_keeps_its_checkpoint(cluster, folder):
    (cluster.notes / "kill-ray-4").touch()
    with pytest.raises(ermas.RunFailedError, match="--ray-retries 0 is used up"):
        train(folder / "ray", LONGER, ray=RaySettings(retries=0))
    assert [int(row) for _, row, _ in rows_trained(cluster)] == [1, 2, 3, 4]
    assert checkpoint(folder / "ray").iteration == 2
