import os
import shlex
import shutil
import socket
import subprocess
import sys

import pytest
from support.run_samples import run_child, sample_config, sample_row, train
from support.runs_wandb import values, wandb_log, wandb_rows, wandb_server

from ermas.runs.trackers import open_trackers
from ermas_envs.errors import InputError

LOG_ONE_ROW = """
from ermas.runs.trackers import open_trackers
with open_trackers(path, sample_config(), wandb=True, tensorboard=False) as trackers:
    trackers.log(sample_row(1))
"""


@pytest.mark.slow
def test_wandb_gets_the_rows_config_and_summary_of_runs_open_together(tmp_path):
    first, second = train(tmp_path / "a", 0), train(tmp_path / "b", 0)
    published = sample_config({"metadata.project": "YourProjectName", "trainer.seed": 5})
    awkward = sample_config({"metadata.project": "a/b:c?" + "x" * 200})
    with (
        open_trackers(first.path, published, wandb=True, tensorboard=False, group="sweep") as one,
        open_trackers(second.path, awkward, wandb=True, tensorboard=False) as two,
    ):
        for iteration in (1, 2):
            one.log(sample_row(iteration) | {"regret/agent_0": float("nan")})
            two.log(sample_row(10 * iteration))
        one.finish({"final": 1.5})
    assert wandb_rows(first.path) == [sample_row(1), sample_row(2)]
    assert wandb_rows(second.path) == [sample_row(10), sample_row(20)]
    start = wandb_log(first.path, "run")[0]
    assert (start.project, start.run_group, start.display_name) == ("ermas", "sweep", "a")
    assert values(start.config.update)["trainer"]["seed"] == 5
    assert wandb_log(second.path, "run")[0].project == "a-b-c-" + "x" * 122
    assert {"final": 1.5} in [values(part.update) for part in wandb_log(first.path, "summary")]
    axes = {metric.glob_name: metric.step_metric for metric in wandb_log(first.path, "metric")}
    assert axes["*"] == "timesteps_total"


@pytest.mark.slow
def test_wandb_gets_earlier_rows_once_and_one_id_across_resumes(tmp_path, caplog):
    run = train(tmp_path / "it's a run", 2)
    for iteration in (3, 4):
        with open_trackers(run.path, sample_config(), wandb=True, tensorboard=False) as trackers:
            trackers.log(sample_row(iteration))
    assert wandb_rows(run.path) == [sample_row(iteration) for iteration in (1, 2, 3, 4)]
    identifier = (run.path / "wandb-run-id").read_text().strip()
    assert {start.run_id for start in wandb_log(run.path, "run")} == {identifier}
    parts = sorted(str(path.parent) for path in run.path.glob("wandb/offline-*/*.wandb"))
    command = caplog.messages[-1].partition("To upload: ")[2]
    assert shlex.split(command) == ["wandb", "sync", *parts]


@pytest.mark.slow
def test_without_a_login_wandb_logs_offline_and_contacts_no_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        output, errors = run_child(
            LOG_ONE_ROW, tmp_path, WANDB_MODE=None, WANDB_BASE_URL=address, WANDB_PROJECT="mine"
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert output == ""
    assert errors.startswith("W&B logged offline. To upload: wandb sync ")
    assert wandb_rows(tmp_path) == [sample_row(1)]
    assert wandb_log(tmp_path, "run")[0].project == "mine"


@pytest.mark.slow
def test_with_a_login_and_a_dead_server_wandb_logs_offline(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        _, errors = run_child(
            LOG_ONE_ROW,
            tmp_path,
            WANDB_MODE=None,
            WANDB_BASE_URL=f"http://127.0.0.1:{unheard.getsockname()[1]}",
            WANDB_API_KEY="0" * 40,
            WANDB_INIT_TIMEOUT="2",
        )
    assert "did not connect" in errors and "wandb sync" in errors
    assert wandb_rows(tmp_path) == [sample_row(1)]


def recorded_id(run):
    return (run / "wandb-run-id").read_text().strip()


@pytest.mark.slow
def test_rows_that_a_kill_kept_from_wandb_are_sent_on_resuming(tmp_path):
    def mirror(run):
        return open_trackers(run, sample_config(), wandb=True, tensorboard=False)

    with mirror(train(tmp_path / "run", 2).path):
        pass
    with mirror(tmp_path / "run") as trackers:
        train(tmp_path / "run", 5)
        for iteration in (3, 4, 5):
            trackers.log(sample_row(iteration))
        # What a kill leaves at worst: our files, and nothing that W&B was given.
        shutil.copytree(tmp_path / "run", tmp_path / "killed", ignore=lambda *_: ["wandb"])
    for _ in range(2):
        with mirror(tmp_path / "killed"):
            pass
    assert wandb_rows(tmp_path / "killed") == [sample_row(iteration) for iteration in (3, 4, 5)]


@pytest.mark.slow
def test_the_printed_command_uploads_every_row_after_an_early_kill(tmp_path, caplog):
    def mirror(iterations):
        run = train(tmp_path / "run", iterations)
        with open_trackers(run.path, sample_config(), wandb=True, tensorboard=False):
            pass
        return shlex.split(caplog.messages[-1].partition("To upload: ")[2])

    mirror(2)
    (log,) = tmp_path.glob("run/wandb/offline-*/*.wandb")
    (killed := log.parents[1] / f"offline-run-20000101_000000-{log.stem[4:]}").mkdir()
    (killed / log.name).write_bytes(log.read_bytes()[:7])  # Only the header
    command = mirror(4)
    with wandb_server() as server:
        logged_in = {name: value for name, value in (os.environ | server.login).items() if value}
        subprocess.run([sys.executable, "-m", *command], env=logged_in, cwd=tmp_path, check=True)
    assert server.iterations == {recorded_id(tmp_path / "run"): [1, 2, 3, 4]}


@pytest.mark.slow
def test_a_start_that_the_server_refuses_goes_on_offline_under_the_same_id(tmp_path):
    (tmp_path / "wandb-run-id").write_text("earlier-run\n")
    with wandb_server(accepts_runs=False) as server:
        _, errors = run_child(LOG_ONE_ROW, tmp_path, **server.login)
    assert "did not connect" in errors and "wandb sync" in errors
    assert wandb_rows(tmp_path) == [sample_row(1)]
    assert {start.run_id for start in wandb_log(tmp_path, "run")} == {"earlier-run"}
    assert recorded_id(tmp_path) == "earlier-run"


LOG_A_BATCH = """
from contextlib import ExitStack
from ermas.runs.trackers import open_trackers
with ExitStack() as stack:
    for iterations, name in enumerate(["resumed", "first", "second"], start=1):
        run = train(path / name, iterations)
        stack.enter_context(open_trackers(run.path, sample_config(), wandb=True, tensorboard=False))
"""


@pytest.mark.slow
def test_under_wandb_agent_one_new_run_is_the_trial_and_the_others_keep_their_own_ids(tmp_path):
    (tmp_path / "resumed").mkdir()
    (tmp_path / "resumed/wandb-run-id").write_text("ours\n")
    agent = {"WANDB_SWEEP_ID": "search", "WANDB_RUN_ID": "trial", "WANDB_PROJECT": "ermas"}
    with wandb_server() as server:
        _, errors = run_child(LOG_A_BATCH, tmp_path, **server.login, **agent)
    assert "failed" not in errors
    resumed, first, second = (recorded_id(tmp_path / n) for n in ("resumed", "first", "second"))
    assert (resumed, first) == ("ours", "trial")
    assert server.iterations == {"ours": [1], "trial": [1, 2], second: [1, 2, 3]}
    assert server.sweeps == {"ours": None, "trial": "search", second: None}


def test_a_failing_tracker_warns_once_and_the_run_goes_on(tmp_path, caplog):
    (tmp_path / "tensorboard").write_text("a file in the way")
    with open_trackers(tmp_path, sample_config(), wandb=False, tensorboard=True) as trackers:
        trackers.log(sample_row(1))
        trackers.finish({})
    (message,) = caplog.messages
    assert message.startswith("TensorBoard logging failed")


@pytest.mark.slow
def test_tensorboard_shows_each_step_once_after_a_resume(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train(tmp_path, 1)
    for iterations in ((2, 3, 4), (3, 4, 5)):
        with open_trackers(run.path, sample_config(), wandb=False, tensorboard=True) as trackers:
            for iteration in iterations:
                trackers.log(sample_row(iteration) | {"regret/agent_0": None})
            trackers.finish({"final": 1.5})
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    points = [(event.step, event.value) for event in events.Scalars("reward/planner")]
    assert points == [(100 * iteration, iteration / 4) for iteration in range(1, 6)]
    assert "regret/agent_0" not in events.Tags()["scalars"]
    assert b'"final": 1.5' in events.Tensors("summary")[-1].tensor_proto.string_val[0]


def test_missing_tensorboard_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with (
        pytest.raises(InputError, match="pip install tensorboard"),
        open_trackers(tmp_path, sample_config(), wandb=False, tensorboard=True),
    ):
        pytest.fail("training started")
