import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support.run_samples import contents, flip_last_byte, sample_checkpoint, sample_config, train

from ermas.config import dump_yaml
from ermas.runs.checkpoints import find_weights, read_checkpoint, read_weights
from ermas.runs.directory import RunDirectory
from ermas_envs.errors import InputError


def steps(run):
    return sorted(int(path.name[5:]) for path in (run / "ckpts").glob("step-*"))


def test_every_kind_of_array_comes_back_exactly_in_order_and_writable(tmp_path):
    state = {
        "transposed": np.arange(6.0).reshape(2, 3).T,
        "scalar": np.array(7, np.int64),
        "empty": np.zeros((0, 3), np.float32),
        "flags": np.array([True, False]),
        "streams": np.array([2**64 - 1], np.uint64),
        "bytes/λ": np.array([-3], np.int8),
        "not finite": np.array([np.nan, np.inf], np.float32),
    }
    with RunDirectory(tmp_path) as run:
        run.save(replace(sample_checkpoint(3), state=state))
        loaded = run.resume()
    assert (loaded.iteration, loaded.timesteps, loaded.episodes) == (3, 300, 30)
    assert list(loaded.state) == list(state)
    for name, array in state.items():
        np.testing.assert_array_equal(loaded.state[name], array, strict=True)
        assert loaded.state[name].flags.writeable


def test_a_weight_file_loads_alone_and_with_plain_safetensors(tmp_path):
    train(tmp_path / "run", 2)
    alone = shutil.copy(tmp_path / "run/ckpts/step-200/planner.safetensors", tmp_path / "p")
    assert read_weights(alone).description == {"model": "planner"}
    assert (read_weights(alone).tensors["kernel"] == -2).all()
    assert (load_file(alone)["kernel"] == -2).all()
    flip_last_byte(alone)
    with pytest.raises(InputError, match="checksum"):
        read_weights(alone)


def test_foreign_files_are_not_taken_for_weights(tmp_path):
    save_file({"x": np.zeros(2)}, tmp_path / "other.safetensors")
    (tmp_path / "empty.safetensors").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="not a weight file"):
            read_weights(path)


def test_the_last_two_checkpoints_and_the_kept_ones_stay(tmp_path):
    train(tmp_path, 4, keep={2})
    train(tmp_path, 11, keep={9})
    assert steps(tmp_path) == [200, 900, 1000, 1100]


def test_saving_a_step_again_replaces_it_and_keeps_the_one_before(tmp_path):
    with train(tmp_path, 2) as run:
        run.save(sample_checkpoint(2), keep=True)
        folder = run.save(sample_checkpoint(2, size=9))
    assert steps(tmp_path) == [100, 200]
    assert read_checkpoint(folder).agents.tensors["kernel"].shape == (2, 9)
    train(tmp_path, 5)
    assert steps(tmp_path) == [200, 400, 500]


DAMAGE = {
    "flipped": flip_last_byte,
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "edited": lambda path: path.write_bytes(path.read_bytes().replace(b"1", b"0")),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["checkpoint.json", "planner.safetensors", "state.safetensors"])
def test_a_damaged_checkpoint_falls_back_with_a_warning(tmp_path, caplog, name, damage):
    run = train(tmp_path, 3)
    DAMAGE[damage](tmp_path / "ckpts/step-300" / name)
    with run:
        assert run.resume().iteration == 2
    assert name in caplog.text and "step 200" in caplog.text
    assert [row["iteration"] for row in run.rows()] == [1, 2]


def test_a_run_with_only_damaged_checkpoints_is_refused_untouched(tmp_path):
    train(tmp_path, 3)
    for path in tmp_path.glob("ckpts/*/state.safetensors"):
        flip_last_byte(path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="every checkpoint is damaged"):
        train(tmp_path, 4)
    assert contents(tmp_path) == before


def test_a_newer_format_is_refused_and_not_taken_for_damage(tmp_path):
    train(tmp_path, 3)
    (tmp_path / "ckpts/step-300/checkpoint.json").write_text(json.dumps({"format_version": 2}))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=r"format version 2.*newer ermas"):
        train(tmp_path, 4)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("source", "step", "warned"),
    [
        ("", 400, False),
        ("ckpts", 400, False),
        ("ckpts/step-100", 100, False),
        ("ckpts/step-100/checkpoint.json", 100, False),
        ("ckpts/step-100/planner.safetensors", 100, False),
        ("ckpts/planner.tf.weights.global-step-latest", 400, False),
        ("ckpts/planner.tf.weights.global-step-100", 100, False),
        ("planner.tf.weights.global-step-100", 100, False),
        ("ckpts/planner.tf.weights.global-step-4000020000", 400, True),
        ("ckpts/step-100/planner.tf.weights.global-step-7", 100, True),
    ],
)
def test_each_way_to_name_our_weights_finds_the_right_step(tmp_path, source, step, warned):
    run = train(tmp_path / "a [run]*", 4, keep={1}).path
    path, warnings = find_weights(str(run / source), "planner")
    assert path == run / f"ckpts/step-{step}/planner.safetensors"
    assert len(warnings) == warned


def test_damaged_weights_give_way_to_earlier_ones_with_a_warning(tmp_path):
    train(tmp_path, 2)
    flip_last_byte(tmp_path / "ckpts/step-200/agents.safetensors")
    path, (warning,) = find_weights(str(tmp_path), "agent")
    assert path.parent.name == "step-100" and "step-200" in warning


def test_published_files_are_found_by_number(tmp_path):
    (tmp_path / "ckpts").mkdir()
    name = str(tmp_path / "ckpts/agent.tf.weights.global-step-")
    for suffix in ("900", "1000", "2000.index"):
        (tmp_path / (name + suffix)).touch()
    for source, step in [(name + "900", 900), (name + "latest", 1000), (str(tmp_path), 1000)]:
        assert find_weights(source, "agent") == (tmp_path / f"{name}{step}", [])
    with pytest.raises(InputError, match=r"no weights at step 5.*step-1000"):
        find_weights(name + "5", "agent")


def test_a_run_with_stages_gives_the_last_stage_that_has_a_checkpoint(tmp_path):
    stages = [{"name": name, "share": 1} for name in ("warm", "main", "tune")]
    (tmp_path / "resolved.yaml").write_text(dump_yaml(sample_config({"stages": stages})))
    for name, iterations in [("main", 1), ("warm", 3), ("tune", 0)]:
        train(tmp_path / "stages" / name, iterations)
    for source in (tmp_path, tmp_path / "ckpts/agent.tf.weights.global-step-latest"):
        path, _ = find_weights(str(source), "agent")
        assert path == tmp_path / "stages/main/ckpts/step-100/agents.safetensors"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", r"sweep of 1 runs.*points/a"),
        ("missing", "no such file"),
        ("missing/planner.tf.weights.global-step-5", "no such directory"),
        ("empty", "has no checkpoint"),
        ("points/a/agent.tf.weights.global-step-latest", "planner weights are needed"),
        ("points/a/ckpts/step-100/agents.safetensors", "Give its planner.safetensors"),
    ],
)
def test_a_source_without_the_weights_is_refused(tmp_path, source, message):
    train(tmp_path / "points/a", 1)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        find_weights(str(tmp_path / source), "planner")


@pytest.mark.parametrize(("held", "wanted"), [("agent", "planner"), ("planner", "agent")])
def test_a_published_file_of_the_other_role_is_refused(tmp_path, held, wanted):
    path = tmp_path / f"{held}.tf.weights.global-step-5"
    path.write_bytes(b"")
    assert find_weights(str(path), held) == (path, [])
    with pytest.raises(InputError, match=f"Give the {wanted}.tf.weights file"):
        find_weights(str(path), wanted)
