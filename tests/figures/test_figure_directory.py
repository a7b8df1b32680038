"""A figure's directory is reused when it moves, and not when its game changes.

`f9938c4.tar.xz` holds a tiny tax figure that this released commit made, without its plots and
`trained/`. Beside it are its map, and the preset that the figure saved, as `tiny.yaml`.
"""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

from ermas.evaluation.results import distinct, read_results
from ermas.figures.command import list_work, load_figures, reproduce
from ermas.reporting.command import write_report

PROJECT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _without_plots(monkeypatch):
    """They would take longer than the training."""
    monkeypatch.setattr("ermas.display.plots.save_figure", lambda *_: None)


def finished_runs(folder):
    paths = set(folder.rglob("summary.json")) - set(folder.glob("trained/**/summary.json"))
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in paths}


@pytest.mark.slow
def test_released_figure_resumes_without_training_until_its_map_changes(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("f9938c4.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    figure = Path("figure")

    def results():
        """Without the planners' checksums, which cover settings that later versions add."""
        return [row | {"planner": None} for row in read_results(figure / "results.csv")]

    runs, stored = finished_runs(figure), results()
    (figure / "results.csv").unlink()
    reproduce("tiny.yaml", figure, "quick", device="cpu", progress=False)
    assert len(runs) == 7 and sorted(finished_runs(figure).values()) == sorted(runs.values())
    assert results() == stored

    Path("map.txt").write_text("W....\n.....\n....W\n")
    reproduce("tiny.yaml", figure, "quick", device="cpu", progress=False)
    assert len(finished_runs(figure)) == 14


@pytest.mark.slow
def test_documented_preset_survives_a_move_and_notices_new_payoffs(tmp_path, monkeypatch):
    def make(project):
        monkeypatch.chdir(project)
        (result,) = reproduce("mine.yaml", "figure", overrides=small, device="cpu", progress=False)
        assert not result.errors
        return [read_results(result.folder / name) for name in ("results.csv", "audit.csv")]

    def write_game(project, planner_payoff):
        payoffs = np.random.default_rng(0).random((2, 3, 4, 3))
        payoffs[..., -1] = planner_payoff
        np.save(project / "game.npy", payoffs)

    small = {
        "config.env": {"game_file": "game.npy", "episode_length": 5},
        "config.general.episodes": 8,
        "config.trainer": {"num_workers": 1, "train_batch_size": 40, "sgd_minibatch_size": 40},
        "config.ermas": {"inner_main_iterations": 1, "inner_me_iterations": 1},
        "validation.seeds": 1,
        "test.seeds": 1,
        "audit": {"methods": ["ermas"], "shares": [1]},
    }
    first, moved = tmp_path / "first", tmp_path / "moved"
    first.mkdir()
    page = (PROJECT / "docs/reproducing.md").read_text("utf-8")
    (first / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    write_game(first, 2)
    before, runs = make(first), finished_runs(first)
    first.rename(moved)
    assert make(moved) == before and finished_runs(moved) == runs

    write_game(moved, 3)
    for (rows, audit), payoff in [(before, 2), (make(moved), 3)]:
        assert distinct(rows, "method") == ["ppo", "ermas"]
        assert [row["planner_return"] for row in rows] == pytest.approx([5 * payoff] * 6)
        assert [row["worst_case"] for row in audit] == pytest.approx([5 * payoff])


@pytest.mark.parametrize("name", ["fig2", "fig3", "fig4", "fig5"])
def test_published_figure_has_its_caveats_a_preset_that_loads_and_a_report(name, tmp_path):
    folder = PROJECT / "results" / name
    method = (folder / "method.md").read_text("utf-8")
    assert all(caveat in method for caveat in load_figures(name, "quick")[name].preset.caveats)
    (table,) = list_work(str(folder / "preset.yaml"), "standard")
    (saved,) = load_figures(str(folder / "preset.yaml"), "standard").values()
    trained_by = {work.config.method_name for work in saved.work()}
    assert "ermas_paper" in trained_by and "ermas" not in trained_by
    methods = load_figures(name, "standard")[name].preset.methods
    # A method at another robustness is only a point of frontier.csv.
    listed = [row for row in table.rows if row[0] == "evaluate" and not methods[row[1]].frontier_of]
    trials = sum(int(row[2].replace(",", "")) for row in listed)
    assert trials == (0 if name == "fig5" else len(read_results(folder / "results.csv")))
    write_report(folder, tmp_path / "page.html")
    assert f"Figure {name[-1]}" in (tmp_path / "page.html").read_text("utf-8")
