"""A folder belongs to one command, and no result in it is lost."""

import json

import numpy as np
import pytest
from support.runs import PLAIN_PPO, contents, normal_form, values

import ermas
from ermas.evaluation.results import read_results
from ermas.reporting.command import write_report
from ermas.runs.results import keeping_earlier_results

PAYOFFS = np.stack([np.eye(2), [[1, 2], [3, 4]]], axis=-1)


def write(folder, text):
    with keeping_earlier_results(folder, ["record"], ["plot", "missing"]):
        (folder / "record").write_text(text)
        (folder / "plot").write_text(f"plot of {text}")


def kept(folder):
    return [path.read_text() for path in sorted(folder.glob("earlier/*/plot"))]


def test_each_different_result_is_kept_once(tmp_path):
    write(tmp_path, "a")
    write(tmp_path, "a")
    assert not (tmp_path / "earlier").exists()
    for text in "bbac":
        write(tmp_path, text)
    assert kept(tmp_path) == ["plot of a", "plot of b"]


def test_a_result_survives_an_interrupted_replacement(tmp_path):
    write(tmp_path, "a")
    with pytest.raises(KeyboardInterrupt), keeping_earlier_results(tmp_path, ["record"], ["plot"]):
        (tmp_path / "plot").write_text("half of b")
        raise KeyboardInterrupt
    write(tmp_path, "b")
    assert kept(tmp_path) == ["plot of a"]


def test_a_new_audit_keeps_the_earlier_curve_and_its_witnesses(tmp_path):
    np.save(tmp_path / "game.npy", PAYOFFS)
    out, options = tmp_path / "audit", {"layout": "players_last"}
    first = ermas.audit(tmp_path / "game.npy", [0], out=out, **options)
    witnesses = (out / "witnesses.npz").read_bytes()
    for _ in range(2):
        ermas.audit(tmp_path / "game.npy", [0.5], out=out, **options)
    (earlier,) = out.glob("earlier/*")
    assert json.loads((earlier / "audit.json").read_text())["curve"] == first.curve
    assert (earlier / "witnesses.npz").read_bytes() == witnesses
    assert "data:image/png" in write_report(earlier).read_text()


def test_a_new_evaluation_keeps_the_earlier_one_and_train_leaves_its_folder_alone(tmp_path):
    config = values(PLAIN_PPO | {"general.episodes": 12}, normal_form(tmp_path, PAYOFFS))
    config["env"]["layout"] = "players_last"
    out = tmp_path / "out"
    first = ermas.evaluate(out, ["constant:0"], config=config, progress=False)
    for _ in range(2):
        ermas.evaluate(out, ["constant:1"], config=config, progress=False)
    (earlier,) = out.glob("earlier/*")
    assert read_results(earlier / "results.csv") == first.rows
    assert "constant:0" in write_report(earlier).read_text()
    before = contents(out)
    with pytest.raises(ermas.InputError, match="another command, ermas eval"):
        ermas.train(out, config)
    assert contents(out) == before


@pytest.mark.parametrize("marker", ["design.json", "searches", "audit.json", ".figure.json"])
def test_train_refuses_the_folder_of_any_other_command(tmp_path, marker):
    (tmp_path / marker).touch()
    with pytest.raises(ermas.InputError, match="results of another command"):
        ermas.train(tmp_path, values())
    assert [path.name for path in tmp_path.iterdir()] == [marker]
