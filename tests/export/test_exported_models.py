import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import exported_consumer
from support.exported_planners import CASES, PERIOD, random_features, save_planner
from support.runs import contents

from ermas.export.command import export_planner
from ermas_envs import parallel_env
from ermas_envs.errors import InputError

pytestmark = pytest.mark.slow

GRAPH_MODE = "graph_mode"
EXPORT_IN_GRAPH_MODE = """
import pathlib, sys, tensorflow
tensorflow.compat.v1.disable_v2_behavior()  # As importing ray.rllib does.
from ermas.export.command import export_planner
for name in ("keras", "saved_model"):
    export_planner(sys.argv[1], name, pathlib.Path(sys.argv[1]).parent)
assert not tensorflow.executing_eagerly()
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Every architecture in every format, run in one process that cannot import ermas."""
    root, planners = tmp_path_factory.mktemp("exports"), {}
    for name, case in CASES.items():
        saved = planners[name] = save_planner(root / name, case)
        np.save(root / name / "features.npy", random_features(saved.model.role, batch=6, steps=7))
        for format_name in ("keras", "saved_model", "torch"):
            export_planner(saved.path, format_name, root / name)
    saved = planners[GRAPH_MODE] = save_planner(root / GRAPH_MODE, CASES["conv_lstm"])
    shutil.copy(root / "conv_lstm/features.npy", root / GRAPH_MODE)
    subprocess.run([sys.executable, "-c", EXPORT_IN_GRAPH_MODE, saved.path], check=True)
    command = [sys.executable, "-P", exported_consumer.__file__, root]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return planners


@pytest.mark.parametrize("way", ["keras", "saved_model", "signature", "torch"])
@pytest.mark.parametrize("case", CASES)
def test_exported_models_match_the_model_that_trains(exported, case, way):
    folder = exported[case].path.parent
    expected = exported[case].logits(np.load(folder / "features.npy"))
    assert case == "random" or expected.std(axis=(0, 1)).min() > 0.02
    np.testing.assert_allclose(np.load(folder / f"{way}.npy"), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("way", ["keras", "saved_model", "signature"])
def test_models_exported_with_tensorflow_in_graph_mode_are_the_same(exported, way):
    played = (exported[case].path.with_name(f"{way}.npy") for case in (GRAPH_MODE, "conv_lstm"))
    np.testing.assert_allclose(*map(np.load, played), rtol=0, atol=1e-6)


def test_the_description_lays_out_the_games_observation_and_actions(exported):
    saved = exported["conv_lstm"]
    description = json.loads(saved.path.with_name("planner.keras.json").read_text())
    env = parallel_env(saved.config.to_dict()["env"])
    observation, position = env.reset(seed=0)[0]["p"], 0
    for field in description["fields"]:
        values = observation.pop(field["name"])
        assert (field["start"], field["shape"]) == (position, list(values.shape))
        position += values.size
        assert field["stop"] == position
    assert list(observation) == ["action_mask"]
    assert [each["shape"] for each in description["inputs"]] == [[None, position], [None, 12]]
    sizes = [head["stop"] - head["start"] for head in description["heads"]]
    assert sizes == env.action_space("p").nvec.tolist()
    assert description["heads"][-1]["stop"] == description["outputs"][0]["shape"][1]
    assert description["memory"] == {"size": 12, "advances": "on_decisions"}
    assert [description[key] for key in ("format_version", "masked", "period")] == [1, True, PERIOD]


def test_a_saved_model_is_replaced_only_by_force_and_other_files_in_it_stay(exported, tmp_path):
    model = export_planner(exported["linear"].path, "saved_model", tmp_path)
    assert model == tmp_path and (model / "saved_model.pb").is_file()
    (model / "notes.txt").write_text("mine")
    before = (model / "variables/variables.index").read_bytes()
    with pytest.raises(InputError, match=r"already exists.*--force"):
        export_planner(exported["table"].path, "saved_model", model)
    assert (model / "variables/variables.index").read_bytes() == before
    export_planner(exported["table"].path, "saved_model", model, force=True)
    assert (model / "variables/variables.index").read_bytes() != before
    assert (model / "notes.txt").read_text() == "mine"


EXPORT_TO_A_FULL_DISK = """
import resource, signal, sys
from ermas.cli import main
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for name in ("torch", "keras", "saved_model"):
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1))
    try:
        main(["export", sys.argv[1], "--format", name, "--output", sys.argv[2], "--force"])
    except SystemExit as stop:
        print(stop.code)
"""


def test_a_failed_write_gets_one_line_in_every_format_and_keeps_the_earlier_export(exported):
    folder = exported["linear"].path.parent
    before = contents(folder)
    command = [sys.executable, "-Bc", EXPORT_TO_A_FULL_DISK, exported["fc"].path, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["2"] * 3, done.stderr
    assert [": cannot write: " in line for line in done.stderr.splitlines()] == [True] * 3
    assert contents(folder) == before
