"""Folders that commit 0ee805e wrote open whole, with the values that it stored. See README.md."""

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

BUDGETS = {"committed": 48, "exact": 60, "exact_normal_form": 60, "own_game": 48}
BUDGETS |= {"learned_mechanism": 240}
QUIET = {"device": "cpu", "progress": False}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The folders, in another place than where they were made."""
    with tarfile.open(Path(__file__).with_name("0ee805e.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")


def read(path):
    return json.loads(Path(path).read_text())


def weights(folder):
    return sorted(path.read_bytes() for path in Path(folder).rglob("*.safetensors"))


def report(folder):
    with pytest.raises(SystemExit) as stopped:
        main(["report", folder])
    assert stopped.value.code == 0
    return Path(folder, "report.html").read_text()


@pytest.mark.parametrize("name", BUDGETS)
def test_finished_run_gives_its_stored_figures_without_training(name):
    stored, before = read(f"{name}/summary.json"), weights(name)
    summary = ermas.train(name, **QUIET).summary
    assert weights(name) == before
    figures = [key for key in stored if key.startswith(("evaluation/", "final_regret/", "epsilon"))]
    assert "evaluation/planner" in figures
    assert {key: summary[key] for key in figures} == {key: stored[key] for key in figures}


@pytest.mark.parametrize("name", BUDGETS)
def test_run_goes_on_from_its_last_row(name, caplog):
    stored = rows(Path(name))
    summary = ermas.train(name, overrides={"general.episodes": 2 * BUDGETS[name]}, **QUIET).summary
    extended = rows(Path(name))
    assert extended[: len(stored)] == stored
    assert extended[len(stored)]["iteration"] == stored[-1]["iteration"] + 1
    assert summary["episodes_total"] >= 2 * BUDGETS[name]
    assert not list(Path(name).glob("ckpts/set-aside*"))
    assert "did not repeat" not in caplog.text


@pytest.mark.parametrize("name", BUDGETS)
def test_loaded_planner_acts_as_it_did(name):
    stored = read("planners.json")[name]
    found = ermas.load_planner(name).probabilities(np.array(stored["observation"], np.float32))
    np.testing.assert_allclose(found, stored["probabilities"], atol=1e-5)


def test_stored_export_and_a_new_one_agree_with_the_planner(tmp_path):
    stored = read("planners.json")["own_game"]
    observations = torch.tensor([stored["observation"]], dtype=torch.float32)
    old = Path("own_game/export/planner.pt2").rename(tmp_path / "old.pt2")
    with pytest.raises(SystemExit) as stopped:
        main(["export", "own_game"])
    assert stopped.value.code == 0
    for path in (old, "own_game/export/planner.pt2"):
        found = torch.export.load(path).module()(observations).softmax(-1).detach()[0]
        np.testing.assert_allclose(found, stored["probabilities"], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "file"), [("committed", "fair.nfg"), ("own_game", "takings.csv")], ids=str
)
def test_run_still_notices_an_edit_to_its_input(name, file):
    path = Path(name, file)
    path.write_text(path.read_text().replace("3", "7"))
    with pytest.raises(ermas.InputError, match=file):
        ermas.train(name, overrides={"general.episodes": 2 * BUDGETS[name]}, **QUIET)


def test_design_reports_its_stored_values_and_finds_them_again():
    stored = read("design/design.json")["rows"]
    page = report("design")
    assert all(f"{row['price']:g}" in page for row in stored)
    found = ermas.design("design", epsilons=[0, 0.02], effort="quick", progress=False).rows
    for new, old in zip(found, stored, strict=True):
        assert new["worst_case"] == pytest.approx(old["worst_case"], abs=1e-4)


def test_exact_run_has_its_stored_audit_again():
    stored = read("exact/audit/audit.json")["curve"]
    found = ermas.audit("exact", [0, 1], effort="quick", progress=False).curve
    for new, old in zip(found, stored, strict=True):
        assert new["lower_bound"] == pytest.approx(old["lower_bound"], rel=1e-3)
        assert new["worst_case"] == pytest.approx(old["worst_case"], rel=1e-3)


def test_estimated_audit_reports_its_stored_value_and_runs_again():
    (stored,) = read("own_game/audit/audit.json")["curve"]
    assert f"{stored['worst_case']:.2f}" in report("own_game/audit")
    options = {"effort": "quick", "episodes": 12, "probe_iterations": 2}
    result = ermas.audit("own_game", [1], **options, **QUIET)
    assert not result.errors
    assert result.curve[0]["max_regret"] <= 1


def test_evaluation_keeps_its_trials_and_takes_another_condition():
    def results():
        with Path("evaluation/results.csv").open(newline="") as file:
            table = csv.DictReader(file)
            return {(row["method"], row["condition"]): row["planner_return"] for row in table}

    def written():
        """A trial's folder may be renamed, which leaves its files' times as they are."""
        files = Path("evaluation/trials").rglob("*.safetensors")
        return sorted((path.stat().st_mtime_ns, path.read_bytes()) for path in files)

    stored, trials = results(), written()
    assert "41.00" in report("evaluation")
    planners = {"mine": "committed", "first": "constant:0"}
    options = {"overrides": {"general.episodes": 24}, "seeds": 1, **QUIET}
    ermas.evaluate("evaluation", planners, {"perturb": [0.5]}, **options)
    assert results() == stored
    assert written() == trials
    ermas.evaluate("evaluation", planners, {"perturb": [0.5, 1]}, **options)
    assert results().items() > stored.items()


@pytest.mark.parametrize("name", BUDGETS)
def test_report_of_a_run_shows_its_stored_return(name):
    stored = read(f"{name}/summary.json")["evaluation/planner"]
    assert f"{stored:.4g}" in report(name)
