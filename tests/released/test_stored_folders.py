"""What users stored with a released version opens, resumes and extends. See README.md."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support.runs import rows

import ermas
from ermas.cli import main
from ermas.config import load_config
from ermas.exact.markov.recheck import witness_regret
from ermas.exact.markov.witness_file import load_witnesses
from ermas.runs.checkpoints import find_weights, read_weights

BUDGETS = {"grid": 48, "economy": 4, "sweep": 24, "population": 24}
BUDGETS |= {"normal_form": 24, "own_game": 12}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The folders, in another place than where they were made."""
    with tarfile.open(Path(__file__).with_name("f9938c4.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def checkpoints(run):
    return {path: path.read_bytes() for path in run.rglob("*.safetensors")}


@pytest.mark.parametrize("name", BUDGETS)
def test_finished_run_is_recognised_and_not_trained_again(project, name):
    before = checkpoints(project / name)
    stored = json.loads((project / name / "summary.json").read_text())
    summary = ermas.train(name, device="cpu", progress=False).summary
    assert checkpoints(project / name) == before
    for new, old in zip(*(each.get("points", [each]) for each in (summary, stored)), strict=True):
        assert new["evaluation/planner"] == old["evaluation/planner"]


@pytest.mark.parametrize("name", [name for name in BUDGETS if name != "own_game"])
def test_extended_run_logs_what_the_released_version_logged(project, name):
    ermas.train(name, overrides={"general.episodes": 2 * BUDGETS[name]}, device="cpu")
    extended = project.with_name("extended")
    logs = list((extended / name).rglob("metrics.jsonl"))
    assert logs
    for log in logs:
        new, old = rows(project / log.parent.relative_to(extended)), rows(log.parent)
        for new_row, old_row in zip(new, old, strict=True):
            known = {key: value for key, value in old_row.items() if value is not None}
            # Another processor rounds sums differently.
            assert {key: new_row[key] for key in known} == pytest.approx(known, 1e-3, 1e-4)


def test_users_game_replays_its_stored_episodes_and_goes_on(project, caplog):
    stored = rows(project / "own_game")
    ermas.train("own_game", overrides={"general.episodes": 24}, device="cpu")
    assert "did not repeat" not in caplog.text
    extended = rows(project / "own_game")
    assert extended[: len(stored)] == stored
    assert len(extended) == len(rows(project.with_name("extended") / "own_game"))


def test_run_that_was_killed_resumes_to_the_stored_end(project):
    run = project / "grid"
    stored = read_weights(find_weights(run, "planner")[0]).tensors
    (run / "summary.json").unlink()
    (run / "ckpts/step-480").rename(project / "last")
    ermas.train(run, device="cpu", progress=False)
    resumed = read_weights(run / "ckpts/step-480/planner.safetensors").tensors
    for name, tensor in stored.items():
        np.testing.assert_allclose(resumed[name], tensor, atol=1e-4)


def test_evaluation_keeps_its_trials_and_takes_another_condition(project):
    def results():
        with Path("evaluation/results.csv").open(newline="") as file:
            return {
                (r["method"], r["condition"]): r["planner_return"] for r in csv.DictReader(file)
            }

    def written():
        """A trial's folder may be renamed, which leaves its files' times as they are."""
        files = Path("evaluation/trials").rglob("*.safetensors")
        return sorted((path.stat().st_mtime_ns, path.read_bytes()) for path in files)

    stored, trials = results(), written()
    small = {"general.episodes": 24, "agent_policy.model.custom_model": "ppo_linear"}
    planners = {"mine": "grid", "uniform": "uniform"}
    options = {"overrides": small, "seeds": 1, "device": "cpu", "progress": False}
    ermas.evaluate("evaluation", planners, {"perturb": [0.5]}, **options)
    assert results() == stored
    assert written() == trials
    ermas.evaluate("evaluation", planners, {"perturb": [0.5, 1]}, **options)
    assert results().items() > stored.items()


@pytest.mark.parametrize("name", ["grid", "normal_form"])
def test_exact_audit_gives_the_stored_curve_again(project, name):
    stored = json.loads((project / name / "audit/audit.json").read_text())["curve"]
    epsilons = [point["epsilon"] for point in stored]
    curve = ermas.audit(name, epsilons, effort="quick", progress=False).curve
    for new, old in zip(curve, stored, strict=True):
        assert new["lower_bound"] == pytest.approx(old["lower_bound"], rel=1e-3)
        assert new["worst_case"] == pytest.approx(old["worst_case"], rel=1e-3)


def test_stored_witnesses_pass_the_recheck(project):
    stored = json.loads(Path("grid/audit/audit.json").read_text())["curve"]
    witnesses = load_witnesses("grid/audit/witnesses.safetensors")
    game = load_config("grid").points[0].config.env.markov()
    for point in stored:
        planner = np.load("grid/audit/planner.npy")
        returns, regrets = witness_regret(game, witnesses[point["witness"]], planner)
        assert returns[-1] == pytest.approx(point["worst_case"])
        assert regrets.max() <= point["epsilon"] + 1e-6


def test_estimated_audit_runs_again_in_its_stored_folder(project):
    options = {"effort": "quick", "episodes": 12, "probe_iterations": 2, "device": "cpu"}
    result = ermas.audit("own_game", [1], progress=False, **options)
    assert not result.errors
    assert result.curve[0]["max_regret"] <= 1


@pytest.mark.parametrize("name", [*BUDGETS, "evaluation", "grid/audit", "own_game/audit"])
def test_report_opens_the_folder(project, name):
    with pytest.raises(SystemExit) as stopped:
        main(["report", name])
    assert stopped.value.code == 0
    assert "<table" in (project / name / "report.html").read_text()


def test_exported_model_agrees_with_the_loaded_planner(project):
    observation = np.array([2, 0, 1, 2], np.float32)
    program = torch.export.load("grid/export/planner.pt2").module()
    exported = program(torch.tensor(observation[None])).softmax(-1).detach().numpy()[0]
    loaded = ermas.load_planner("grid").probabilities(observation)
    np.testing.assert_allclose(loaded, exported, atol=1e-5)


@pytest.mark.slow
def test_run_of_a_released_preset_goes_on_from_its_own_config(tmp_path):
    small = {"env.episode_length": 10, "general.episodes": 10, "trainer.num_workers": 1}
    small |= {"trainer.train_batch_size": 40, "trainer.sgd_minibatch_size": 40}
    released = Path(__file__).with_name("aie_ermas.yaml")
    # Its `use_ermas` meant the published method then.
    as_released = small | {"stages.ermas.method": "ermas_paper"}
    as_released["stages.ermas.ermas.use_ermas"] = True
    options = {"device": "cpu", "progress": False, "plots": False}
    first = ermas.train(tmp_path, released, overrides=as_released, **options).summary
    small["general.episodes"] = 200
    later = ermas.train(tmp_path, overrides=small, **options)
    assert later.summary["method"] == "ermas_paper"
    assert later.summary["stages"] == ["agents", "planner", "ermas"]
    assert later.summary["episodes_total"] > first["episodes_total"]
