"""Tiny runs, in this process or in a child that can be signalled."""

import json
import multiprocessing
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import ermas
from ermas.cli import main
from ermas.config import load_config
from ermas.config.naming import READERS
from ermas.config.schema import BUILT_IN_METHODS
from ermas.config.writing import dump_values
from ermas.runs.checkpoints import read_checkpoint

# An outer iteration is 120 steps, or 12 episodes.
TINY = {
    "env.env_name": "nmatrix",
    "env.env_width": 3,
    "env.max_time": 9,
    "general.episodes": 36,
    "method": "ermas_paper",
    "ermas.inner_main_iterations": 1,
    "ermas.inner_me_iterations": 2,
    "trainer.seed": 1,
    "trainer.num_workers": 1,
    "trainer.num_envs_per_worker": 8,
    "trainer.train_batch_size": 120,
    "trainer.sgd_minibatch_size": 50,
    "trainer.evaluation_num_episodes": 4,
}
PLAIN_PPO = {"method": "ppo"}
_SMALL_LSTM = {"fc_dim": 4, "lstm_cell_size": 4, "num_fc": 1}
# Rollouts of 7 steps end inside the tax periods of 5 steps, and inside the episodes of 20.
ECONOMY = {
    "env.env_name": "aie",
    "env.episode_length": 20,
    "env.components": [
        {"Build": {}},
        {"ContinuousDoubleAuction": {}},
        {"Gather": {}},
        {"PeriodicBracketTax": {"period": 5}},
    ],
    "general.episodes": 2,
    "method": "ermas_paper",
    "ermas.max_probes": 1,
    "ermas.inner_main_iterations": 1,
    "ermas.inner_me_iterations": 1,
    "agent_policy.model": {"custom_model_config": _SMALL_LSTM, "max_seq_len": 3},
    "planner_policy.model": {"custom_model_config": _SMALL_LSTM, "max_seq_len": 2},
    "trainer.seed": 1,
    "trainer.num_workers": 1,
    "trainer.num_envs_per_worker": 2,
    "trainer.train_batch_size": 14,
    "trainer.sgd_minibatch_size": 14,
    "trainer.evaluation_num_episodes": 1,
}


def values(changes=None, base=TINY):
    """A nested config from dotted keys. The base keeps only what the chosen method reads."""
    if "method.code" in (changes or {}):
        base = {key: value for key, value in base.items() if key != "method"} | {
            "ermas.use_ermas": True
        }
    tree, method = {}, (base | (changes or {})).get("method")
    unread = [f"ermas.{key}" for key, names in READERS.items() if method not in names]
    if method in BUILT_IN_METHODS:
        base = {key: value for key, value in base.items() if key not in unread}
    for key, value in (base | (changes or {})).items():
        *sections, last = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[last] = value
    return tree


def configure(changes=None, base=TINY):
    return load_config(values(changes, base)).points[0].config


def normal_form(folder, payoffs):
    """The base of a run on payoffs [A_1, …, A_n, n], whose last player is the planner."""
    np.save(folder / "game.npy", np.asarray(payoffs, float))
    game = {"env_name": "normal_form", "game_file": str(folder / "game.npy"), "episode_length": 10}
    game["layout"] = "players_last"
    base = {key: value for key, value in TINY.items() if not key.startswith("env.")}
    return base | {f"env.{key}": value for key, value in game.items()}


def write_config(run, changes=None, base=TINY):
    run.mkdir(parents=True, exist_ok=True)
    (run / "config.yaml").write_text(dump_values(values(changes, base)))
    return run


def train(run, changes=None, base=TINY, device="cpu", **options):
    return ermas.train(run, values(changes, base), device=device, progress=False, **options)


def rows(run):
    """The metrics, without what depends on the clock."""
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(x).items() if not k.startswith("perf/")} for x in lines]


def checkpoint(run):
    return read_checkpoint(max(run.glob("ckpts/step-*"), key=lambda path: int(path.name[5:])))


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def assert_same_arrays(left, right):
    assert left.keys() == right.keys()
    for name in left:
        np.testing.assert_array_equal(left[name], right[name], err_msg=name, strict=True)


def assert_same_run(left, right):
    assert rows(left) == rows(right)
    assert_same_arrays(checkpoint(left).state, checkpoint(right).state)
    summaries = [json.loads((run / "summary.json").read_text()) for run in (left, right)]
    first, second = ({k: v for k, v in s.items() if not k.startswith("perf/")} for s in summaries)
    assert first == second


def _command(arguments):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    main(arguments)


@contextmanager
def child(run):
    """`ermas --run-dir run`, forked from a server that has done the slow imports once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["ermas.cli", "ermas.training.runner"])
    arguments = ["--run-dir", str(run), "--device", "cpu"]
    process = context.Process(target=_command, args=(arguments,))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_for_rows(process, run, count):
    metrics = run / "metrics.jsonl"
    while not metrics.exists() or metrics.read_bytes().count(b"\n") < count:
        assert process.is_alive(), f"the run ended early, with status {process.exitcode}"
        time.sleep(0.002)
