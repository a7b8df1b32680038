import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.exported_planners import CASES, save_planner
from support.runs import ECONOMY, PLAIN_PPO, checkpoint, contents, train

from ermas.cli import main

LINEAR = CASES["linear"] | PLAIN_PPO | {"general.episodes": 24}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    train(folder, base=LINEAR, seeds=2)
    return folder


@pytest.fixture
def run(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(min(sweep.glob("points/*")), "my [run]"))


@pytest.fixture
def export(capsys):
    def command(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(["export", *map(str, arguments)])
        out, error = capsys.readouterr()
        assert stop.value.code == status, error
        return error if status else Path(out.removesuffix("\n"))

    return command


def assert_holds_planner_of(model, run):
    weights, observation = checkpoint(run).planner.tensors, np.array([[2, 0, 1, 1]], np.float32)
    expected = observation @ weights["logits/kernel"][0] + weights["logits/bias"][0]
    found = torch.export.load(model).module()(torch.tensor(observation))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_run_keeps_its_export_and_a_later_one_follows_further_training(export, run):
    model = export(run, "--format", "torch")
    assert model == run / "export/planner.pt2"
    assert_holds_planner_of(model, run)
    before = json.loads(Path(f"{model}.json").read_text())
    train(run, {"general.episodes": 48}, LINEAR)
    assert export(run) == model
    assert_holds_planner_of(model, run)
    assert json.loads(Path(f"{model}.json").read_text()) != before
    assert str(Path(__file__).parents[2]).encode() not in model.read_bytes()


def test_a_checkpoint_goes_to_the_working_directory_and_replaces_only_itself(export, run, sweep):
    latest, other = max(run.glob("ckpts/step-*")), max(sweep.glob("points/*"))
    assert export(latest) == export(latest) == Path("planner.pt2")
    assert "--force" in export(other, "--output", ".", status=2)
    assert_holds_planner_of("planner.pt2", run)
    assert_holds_planner_of(export(other, "--output", ".", "--force"), other)


def test_a_run_with_stages_gives_its_last_planner(export, tmp_path):
    stages = [{"name": "warm", "share": 0.5}, {"name": "final", "share": 0.5}]
    train(tmp_path, {"stages": stages}, LINEAR)
    model = export(tmp_path, "--output", tmp_path / "new/folder/mine.pt2")
    assert_holds_planner_of(model, tmp_path / "stages/final")


@pytest.mark.parametrize("name", ["planner.pt2", "planner.pt2.json"])
@pytest.mark.parametrize("after_an_export", [False, True])
def test_a_users_file_is_never_replaced_unasked(export, run, name, after_an_export):
    if after_an_export:
        export(run)
    (run / "export").mkdir(exist_ok=True)
    (run / "export" / name).write_text("{}")
    before = contents(run)
    assert "already exists" in export(run, status=2)
    assert contents(run) == before


def test_a_sweep_is_refused_with_the_names_of_its_points(export, sweep):
    message = export(sweep, status=2)
    assert "is a sweep of 2 runs" in message and str(min(sweep.glob("points/*"))) in message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "no such file or directory"),
        ([""], "Name a planner"),
        (["saez"], "a formula"),
        (["uniform"], "--config"),
        (["planner.pt2"], "an exported model"),
        (["my [run]", "--format", "onnx"], "keras, saved_model, torch"),
        (["my [run]", "--config", "bimatrix/ppo"], "does not fit this game"),
        (["my [run]", "--output", "my [run]/resolved.yaml", "--force"], "ends in .pt2"),
        (["my [run]", "--output", "my [run]/resolved.yaml/a.pt2"], "cannot write"),
        (["my [run]", "--format", "saved_model", "--out", "my [run]/summary.json"], "is a file"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(export, run, arguments, words):
    before = contents(".")
    message = export(*arguments, status=2)
    assert words in message and message.count("\n") == 1
    assert contents(".") == before


def test_a_planner_without_a_choice_is_refused(export, tmp_path):
    saved = save_planner(tmp_path, ECONOMY | {"env.components": [{"Build": {}}, {"Gather": {}}]})
    assert "nothing to decide" in export(saved.path, status=2)


def test_a_published_file_is_exported_for_the_game_of_a_config(export, tmp_path):
    saved = save_planner(tmp_path, CASES["linear"], published=True)
    model = export(saved.path, "--config", "coop_bimatrix_3/ppo", "--output", tmp_path)
    features = np.array([[[2, 0, 1, 1]]], np.float32)
    found = torch.export.load(model).module()(torch.tensor(features[0]))
    np.testing.assert_allclose(found, saved.logits(features)[0], atol=1e-6)
