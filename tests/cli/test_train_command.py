"""The command as a user meets it: its output, its exit status, and what it leaves on disk."""

import json
import os
import resource
import shutil
import signal
from typing import NamedTuple

import pytest
import torch
from support.runs import (
    assert_same_run,
    checkpoint,
    child,
    contents,
    rows,
    train,
    wait_for_rows,
    write_config,
)
from support.runs_wandb import wandb_rows

from ermas.cli import main
from ermas.runs.files import locked_directory

pytestmark = pytest.mark.slow

LONGER = ("--set", "general.episodes=60")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def ermas(capsys):
    """Any exception but the exit fails the test, as it would show the user a traceback."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(tmp_path_factory.mktemp("original")).run_dir


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "finished")


@pytest.fixture
def refused(ermas, tmp_path):
    """Run a command that must give one message and status 2, and change no file."""

    def run(*arguments):
        before = contents(tmp_path)
        status, out, err = ermas(*arguments)
        assert (status, out, len(err.splitlines())) == (2, "", 1), err
        assert contents(tmp_path) == before
        return err

    return run


def test_a_run_prints_its_results_and_leaves_its_files(ermas, tmp_path, original):
    written = (write_config(tmp_path) / "config.yaml").read_bytes()
    status, out, _ = ermas("--run-dir", tmp_path, "--device", "cpu")
    assert status == 0 and (tmp_path / "config.yaml").read_bytes() == written
    summary = json.loads((tmp_path / "summary.json").read_text())
    lines = [line.split() for line in out.splitlines()]
    assert lines[2][:3] == ["this", "planner", f"{summary['standing']['planner']['value']:.4g}"]
    assert ["planner", f"{summary['evaluation/planner']:.4g}"] in [line[:2] for line in lines]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    counts = [(row["timesteps_total"], row["episodes_total"]) for row in rows(tmp_path)]
    assert counts == [(120, 12), (240, 24), (360, 36)]
    for name in ("reward", "regret", "regret_se", "lambda"):
        assert f"{name}/agent_2" in rows(tmp_path)[0]
    assert_same_run(tmp_path, original)


def test_a_new_directory_gets_the_built_in_default(ermas, tmp_path):
    status, _, err = ermas("--run-dir", tmp_path / "new run", "--set", "general.episodes=1")
    assert status == 0 and "built-in default" in err
    assert "nmatrix" in (tmp_path / "new run/config.yaml").read_text()
    assert len(rows(tmp_path / "new run")) == 1


def test_help_shows_how_to_start_and_cuts_no_description(ermas):
    status, out, _ = ermas("--help")
    text = " ".join(out.split())
    assert status == 0 and "ermas --run-dir run" in text and "..." not in text.split("Commands:")[1]


def test_a_dry_run_prints_only_json_and_writes_nothing(ermas, tmp_path):
    status, out, _ = ermas("--run-dir", tmp_path / "run", "--dry-run", "--seed", 4, "--seeds", 2)
    assert status == 0 and [point["trainer"]["seed"] for point in json.loads(out)] == [4, 5]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ermas:\n  epsilom: 1", ["config.yaml:2", "epsilom", "epsilon"]),
        ("ermas:\n  epsilon: 1\n  epsilon: 2", ["config.yaml:3", "epsilon"]),
        ("ermas:\n  epsilon: .nan", ["config.yaml:2", "epsilon"]),
        ("ermas:\n  epsilon: {SWEEP: []}", ["config.yaml:2", "SWEEP"]),
        ("general:\n  episodes: many", ["config.yaml:2", "episodes"]),
        ("env:\n  env_width: 0", ["config.yaml:2", "env_width"]),
        ("env:\n  env_width: 500", ["config.yaml:2", "payoff entries"]),
        ("trainer:\n  sgd_minibatch_size: 99999", ["config.yaml:2", "train_batch_size"]),
        ("trainer:\n  train_batch_size: 1000000000000", ["config.yaml:2", "GB"]),
        ("trainer:\n  num_workers: 1000000000000", ["config.yaml:", "GB"]),
        ("trainer:\n  evaluation_num_episodes: 1000000000000", ["config.yaml:", "GB"]),
        ("ermas:\n  teams: 1000000000000", ["config.yaml", "GB"]),
        ("agent_policy:\n  model: {custom_options: {shared_n: [9999999, 9999999]}}", ["GB"]),
        ("general:\n  restore_tf_weights_planner: YOUR_RUN/x", ["config.yaml:2", "--bind"]),
        ("general:\n  restore_tf_weights_planner: nowhere", ["config.yaml:2", "nowhere"]),
        ("env: {env_width: 30}\nermas: {log_exact_regret: true}", ["config.yaml:2", "exact"]),
    ],
)
def test_a_bad_config_is_refused_with_its_place(refused, tmp_path, text, words):
    (tmp_path / "config.yaml").write_text(text)
    message = refused("--run-dir", tmp_path)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "ermas.epsilon=3"], "ermas.epsilon was 10.0, now 3.0"),
        (["--set", "general.episodes=12"], "general.episodes was 36"),
        (["--seed", "2"], "trainer.seed was 1"),
        (["--seeds", "2"], "holds a single run"),
        (["--set", "nonsense"], "nonsense"),
        (["--config", "no-such-preset"], "no-such-preset"),
        (["--device", "tpu"], "tpu"),
    ],
)
def test_options_that_do_not_continue_a_run_are_refused(refused, finished, arguments, words):
    assert words in refused("--run-dir", finished, *arguments)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_asking_for_cuda_without_it_is_refused(refused, finished):
    assert "--device cpu" in refused("--run-dir", finished, "--device", "cuda", *LONGER)


def test_weights_of_the_wrong_shape_are_refused(refused, finished, tmp_path):
    text = f"general:\n  restore_tf_weights_planner: {finished}\nenv:\n  num_players: 2\n"
    (tmp_path / "other.yaml").write_text(text)
    message = refused("--run-dir", tmp_path / "run", "--config", tmp_path / "other.yaml")
    assert "other.yaml:2" in message and "(4, 32)" in message and "(3, 32)" in message
    assert not (tmp_path / "run").exists()


def test_a_locked_directory_is_refused(refused, finished):
    with locked_directory(finished):
        assert "another process" in refused("--run-dir", finished, *LONGER)


@pytest.mark.parametrize("below", ["", "run"])
@pytest.mark.parametrize("config", [(), ("--config", "bimatrix/ppo")])
def test_a_file_in_place_of_a_directory_is_refused(refused, tmp_path, below, config):
    (tmp_path / "file").write_text("mine")
    assert str(tmp_path / "file") in refused("--run-dir", tmp_path / "file" / below, *config)


def test_a_folder_of_other_things_and_no_folder_at_all_are_refused(refused, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    assert "no config.yaml" in refused("--run-dir", tmp_path)
    assert "--run-dir" in refused()


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_an_unwritable_directory_is_refused(refused, finished):
    finished.chmod(0o555)
    assert "cannot write" in refused("--run-dir", finished, *LONGER)
    finished.chmod(0o755)


def test_a_run_that_cannot_write_stops_and_later_continues(ermas, finished, tmp_path):
    """A limit on file sizes makes writes fail as on a full disk."""
    saved, limits = contents(finished / "ckpts"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
    try:
        status, _, err = ermas("--run-dir", finished, "--device", "cpu", *LONGER)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "cannot write" in err and contents(finished / "ckpts") == saved
    assert ermas("--run-dir", finished, "--device", "cpu", *LONGER).status == 0
    assert_same_run(finished, train(tmp_path / "straight", {"general.episodes": 60}).run_dir)


@pytest.mark.parametrize("rate", [1e30, {"SWEEP": [1e30, 0.01]}])
def test_divergence_exits_with_1(ermas, tmp_path, rate):
    status, out, err = ermas("--run-dir", write_config(tmp_path, {"agent_policy.lr": rate}))
    assert status == 1 and "finite" in err and "Traceback" not in err
    assert out.count("failed") == isinstance(rate, dict)


def test_ctrl_c_exits_with_130_and_keeps_a_checkpoint(tmp_path):
    write_config(tmp_path, {"general.episodes": 10**9, "general.ckpt_frequency_steps": 1200})
    with child(tmp_path) as process:
        wait_for_rows(process, tmp_path, 15)
        os.kill(process.pid, signal.SIGINT)
        process.join(120)
        assert process.exitcode == 130
    assert checkpoint(tmp_path).iteration >= 10


def test_wandb_holds_every_row_of_the_run(ermas, tmp_path):
    status, _, err = ermas("--run-dir", write_config(tmp_path), "--use-wandb")
    assert status == 0 and "wandb sync" in err
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert wandb_rows(tmp_path) == [json.loads(line) for line in lines]


def test_a_finished_run_is_mirrored_once_when_that_is_asked_for_later(ermas, tmp_path):
    assert ermas("--run-dir", write_config(tmp_path))[0] == 0
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    for is_first in (True, False):
        status, _, err = ermas("--run-dir", tmp_path, "--use-wandb", "--use-tensorboard")
        assert status == 0 and ("wandb sync" in err) == is_first
        assert wandb_rows(tmp_path) == rows
        assert len(list(tmp_path.rglob("events.out.tfevents.*"))) == 1
