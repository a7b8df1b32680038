"""A figure's directory is reused after an upgrade or a move, and not when its game changes.

`f9938c4.tar.xz` holds a tiny tax figure that this released commit made, without its plots and
`trained/`. Beside it are its map, and the preset that the figure saved, as `tiny.yaml`.
"""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from ermas.config.reading import read_file
from ermas.config.writing import dump_values
from ermas.evaluation.results import distinct, read_results
from ermas.figures.command import load_figures, reproduce

PROJECT = Path(__file__).parents[2]
TINY_SCRIPT = """
from ermas.figures.presenting import present_comparison as present
from ermas.figures.settings import Candidate, Settings

TITLE, CAVEATS = "The steps of the released tax figure", []
ALONE = {"env.components.PeriodicBracketTax.disable_taxes": True, "general.train_planner": False}
ALONE["planner_policy.model"] = {"custom_model": "random"}

def run(study):
    def train(name, seeds, changes=(), **start):
        candidate = Candidate(name, "", study.settings.config).changed(changes)
        return study.train(candidate, seeds, **start)

    agents = train("phase_one", [0, 1000], ALONE).runs
    first = train("planner", [0], agents=agents[0]).runs[0]
    ppo = train("ppo", [0], agents=first, planner=first)
    unseen = {"general.restore_tf_weights_agents": agents[1000]}
    fixed = study.train(Candidate("us_federal", "", {}, "us_federal"), [0])
    study.rows["results"] = study.evaluate([fixed, ppo], study.settings.test, unseen)
"""


def finished_runs(folder):
    paths = (path.with_name("summary.json") for path in folder.rglob("metrics.jsonl"))
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in paths if path.exists()}


@pytest.mark.slow
def test_released_figure_is_not_trained_again_until_its_map_changes(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("f9938c4.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    figure, config = Path("figure"), read_file(Path("tiny.yaml"))["config"]
    settings = {"config": config, "methods": {"ppo": {}}, "budgets": {"quick": {}}}
    Path("tiny.yaml").write_text(dump_values(settings))
    Path("tiny.py").write_text(TINY_SCRIPT)

    def returns():
        return [row["planner_return"] for row in read_results(figure / "results.csv")]

    runs, stored = finished_runs(figure), returns()
    reproduce("tiny.py", figure, "quick", device="cpu", progress=False)
    assert len(runs) == 7 and sorted(finished_runs(figure).values()) == sorted(runs.values())
    assert returns() == stored

    Path("map.txt").write_text("W....\n.....\n....W\n")
    reproduce("tiny.py", figure, "quick", device="cpu", progress=False)
    assert len(finished_runs(figure)) == 7 + 6


@pytest.mark.slow
def test_documented_figure_survives_a_move_and_notices_new_payoffs(tmp_path, monkeypatch):
    def make(project):
        monkeypatch.chdir(project)
        (result,) = reproduce("mine.py", "figure", overrides=small, device="cpu", progress=False)
        assert not result.errors
        return [read_results(result.folder / name) for name in ("results.csv", "audit.csv")]

    def write_game(project, planner_payoff):
        payoffs = np.random.default_rng(0).random((2, 3, 4, 3))
        payoffs[..., -1] = planner_payoff
        np.save(project / "game.npy", payoffs)

    small = {
        "config.env": {"game_file": "game.npy", "episode_length": 5},
        "config.general.episodes": 8,
        "config.trainer": {"num_workers": 1, "num_envs_per_worker": 4, "train_batch_size": 40},
        "config.trainer.sgd_minibatch_size": 40,
        "methods.ermas.config.ermas": {"inner_main_iterations": 1, "teams": 1},
        "validation.seeds": 1,
        "test.seeds": 1,
        "audit": {"methods": ["ermas"], "shares": [1]},
    }
    first, moved = tmp_path / "first", tmp_path / "moved"
    first.mkdir()
    page = (PROJECT / "docs/reproducing.md").read_text("utf-8")
    (first / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    (first / "mine.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    write_game(first, 2)
    monkeypatch.chdir(first)
    assert load_figures("mine.py", "standard", {"config.env.game_file": "game.npy"})
    before, runs = make(first), finished_runs(first)
    first.rename(moved)
    assert make(moved) == before and finished_runs(moved) == runs

    write_game(moved, 3)
    for (rows, audit), payoff in [(before, 2), (make(moved), 3)]:
        assert distinct(rows, "method") == ["ppo", "ermas"]
        assert [row["planner_return"] for row in rows] == pytest.approx([5 * payoff] * 6)
        assert [row["worst_case"] for row in audit] == pytest.approx([5 * payoff])
