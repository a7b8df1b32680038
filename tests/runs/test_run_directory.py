import json
import random
import shutil
import time

import numpy as np
import pytest
from support.run_samples import (
    contents,
    run_child,
    sample_config,
    sample_row,
    start_child,
    train,
)

from ermas.runs.directory import RunDirectory
from ermas_envs.errors import InputError

PLANNER = "general.restore_tf_weights_planner"


def iterations(path):
    lines = (path / "metrics.jsonl").read_text(encoding="utf-8-sig").splitlines()
    return [json.loads(line)["iteration"] for line in lines]


def test_a_drawn_seed_is_recorded_and_reused(tmp_path):
    unseeded = sample_config({"trainer.seed": None})
    with RunDirectory(tmp_path) as run:
        seed = run.adopt(unseeded).trainer.seed
        assert f"seed: {seed:d}" in (tmp_path / "resolved.yaml").read_text()
        assert run.adopt(unseeded).trainer.seed == seed


def test_a_changed_config_is_refused_by_key_and_touches_nothing(tmp_path):
    train(tmp_path, 2, sample_config({"trainer.seed": 1, "general.episodes": 50}))
    before = contents(tmp_path)
    changes = {"trainer.seed": 2, "general.episodes": 49, "ermas.epsilon": 0.125}
    with pytest.raises(InputError) as refusal:
        train(tmp_path, 3, sample_config(changes))
    for text in ("trainer.seed was 1, now 2", "general.episodes was 50, now 49", "ermas.epsilon"):
        assert text in str(refusal.value)
    assert contents(tmp_path) == before


def test_a_raised_budget_extends_a_run(tmp_path):
    train(tmp_path, 2, sample_config({"general.episodes": 20}))
    train(tmp_path, 4, sample_config({"general.episodes": 40}))
    assert iterations(tmp_path) == [1, 2, 3, 4]
    assert " episodes: 40\n" in (tmp_path / "resolved.yaml").read_text()


@pytest.mark.parametrize("text", ["yes", "1e-3", "1.10", "null", "é: #", "2020-01-01", "010"])
def test_text_that_looks_like_another_type_is_no_change(tmp_path, text):
    config = sample_config({"metadata.name": text, "metadata.version": text, "trainer.seed": 1})
    assert train(tmp_path, 1, config).check(config) == config


def test_any_config_is_accepted_before_the_first_checkpoint(tmp_path):
    with train(tmp_path, 0) as run:
        run.log(sample_row(7))
    train(tmp_path, 1, sample_config({"ermas.epsilon": 0.125}))
    assert iterations(tmp_path) == [1]


def test_the_checkpoint_of_a_stage_protects_the_whole_run(tmp_path):
    run = train(tmp_path, 0)
    train(tmp_path / "stages/first", 1)
    with pytest.raises(InputError, match=r"ermas\.epsilon"):
        run.check(sample_config({"ermas.epsilon": 0.125}))


def test_checking_writes_nothing(tmp_path):
    RunDirectory(tmp_path / "new").check(sample_config())
    assert list(tmp_path.iterdir()) == []


def test_a_moved_run_resumes_but_other_weights_are_refused(tmp_path):
    def continue_run(run, source, until):
        train(tmp_path / run, until, sample_config({PLANNER: str(tmp_path / source)}))

    train(tmp_path / "old/source", 1)
    continue_run("old/run", "old/source", 1)
    shutil.move(tmp_path / "old/source", tmp_path / "elsewhere")
    shutil.move(tmp_path / "old", tmp_path / "new")
    continue_run("new/run", "new/source", 2)  # The same relative place, though now empty.
    continue_run("new/run", "elsewhere", 3)  # The same content.
    assert iterations(tmp_path / "new/run") == [1, 2, 3]
    train(tmp_path / "other", 2)
    with pytest.raises(InputError, match=PLANNER):
        continue_run("new/run", "other", 4)


@pytest.mark.parametrize(
    "harm",
    [
        lambda run: (run / "resolved.yaml").unlink(),
        lambda run: (run / "resolved.yaml").write_text(""),
        lambda run: (run / "resolved.yaml").write_bytes(b"env: [\xff"),
        lambda run: shutil.rmtree(run / "ckpts"),
    ],
)
def test_results_that_cannot_be_continued_are_not_overwritten(tmp_path, harm):
    with train(tmp_path, 2) as run:
        run.write_summary({})
    harm(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="new directory"):
        train(tmp_path, 3)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "alter",
    [
        lambda text: text + b'{"iteration": 3}\n{"iteration": 4, "rew',
        lambda text: text + bytes(50),
        lambda text: text.rstrip(),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n",
    ],
)
def test_resuming_neither_loses_nor_doubles_a_row(tmp_path, alter):
    run = train(tmp_path, 2)
    metrics = tmp_path / "metrics.jsonl"
    metrics.write_bytes(alter(metrics.read_bytes()))
    train(tmp_path, 4)
    assert iterations(tmp_path) == [1, 2, 3, 4]
    assert list(run.rows()) == [sample_row(iteration) for iteration in (1, 2, 3, 4)]


def test_rows_and_the_summary_are_strict_json(tmp_path):
    values = {"a": float("nan"), "b": np.float32("inf"), "c": np.int64(3), "d": np.array([np.nan])}
    expected = {"a": None, "b": None, "c": 3, "d": [None]}
    with RunDirectory(tmp_path) as run:
        run.log(values)
        run.write_summary(values)
    assert json.loads((tmp_path / "metrics.jsonl").read_text()) == expected
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary.pop("versions")["numpy"] == np.__version__
    assert summary == {"format_version": 1, **expected}


def test_a_second_process_is_refused_until_the_first_is_killed(tmp_path):
    with start_child("with RunDirectory(path): print(flush=True); input()", tmp_path) as child:
        assert child.stdout.readline() == "\n"
        with pytest.raises(InputError, match="another process"):
            train(tmp_path, 1)
        child.kill()
    train(tmp_path, 1)
    assert iterations(tmp_path) == [1]


def test_a_path_through_a_file_is_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="file: is a file"):
        train(tmp_path / "file", 1)
    with pytest.raises(InputError, match="file/run: cannot write: Not a directory"):
        train(tmp_path / "file/run", 1)


WRITES_BEYOND_A_SIZE_LIMIT = """
import resource
from ermas_envs.errors import InputError

def attempt(limit, write):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        write()
    except InputError as error:
        print(error)

with RunDirectory(path) as run:
    attempt(1000, lambda: run.log({"iteration": 3, "text": "x" * 2000}))
    attempt(1000, lambda: run.save(sample_checkpoint(3, size=1000)))
    attempt(1000, lambda: run.write_summary({"text": "x" * 2000}))
    attempt(100, lambda: run.adopt(sample_config({"general.episodes": 10**12})))
attempt(0, run.__enter__)
"""


def test_a_full_disk_names_the_path_and_leaves_results_intact(tmp_path):
    with train(tmp_path, 2) as run:
        run.write_summary({"done": True})
    before = contents(tmp_path)
    output, _ = run_child(WRITES_BEYOND_A_SIZE_LIMIT, tmp_path)
    names = ["metrics.jsonl", "ckpts/step-300", "summary.json", "resolved.yaml", ""]
    for message, name in zip(output.splitlines(), names, strict=True):
        assert message.startswith(f"{tmp_path / name}: cannot write: File too large")
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_like_an_uninterrupted_one(tmp_path):
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    moments = random.Random(0)
    code = "train(path, 10**9, on_start=lambda: print(flush=True))"
    config = sample_config({"trainer.seed": 1})
    train(killed, 1, config)
    for _ in range(6):
        with start_child(code, killed) as child:
            assert child.stdout.readline() == "\n", child.stderr.read()
            time.sleep(moments.uniform(0, 0.05))
            child.kill()
    end = RunDirectory(killed).latest_iteration() + 3
    train(killed, end, config)
    train(whole, end, config)
    assert contents(killed) == contents(whole)


OPENS_AS_AN_ORDINARY_USER = """
from ermas_envs.errors import InputError

if os.geteuid() == 0:
    os.seteuid(65534)
try:
    RunDirectory(path).__enter__()
except InputError as error:
    print(error)
"""


def test_a_read_only_directory_is_refused(tmp_path):
    path = train(tmp_path / "run", 1).path
    path.chmod(0o555)
    output, _ = run_child(OPENS_AS_AN_ORDINARY_USER, path)
    path.chmod(0o755)
    assert output.startswith(f"{path}: cannot write: Permission denied")
