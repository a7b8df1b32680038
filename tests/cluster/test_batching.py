"""How jobs are checked and grouped, with a cluster or without."""

import pytest
from support.runs import assert_same_run, train

from ermas.training import runner

STAGES = {"stages": [{"name": "first", "share": 1}, {"name": "second", "share": 2}]}


@pytest.mark.parametrize(("changes", "loads"), [({}, 1), (STAGES, 2)])
def test_starting_weights_are_loaded_once(tmp_path, monkeypatch, changes, loads):
    train(tmp_path / "source")
    sources, load = [], runner.load_start

    def noting(config):
        sources.extend(filter(None, [config.general.restore_tf_weights_planner]))
        return load(config)

    monkeypatch.setattr(runner, "load_start", noting)
    restoring = {"general.restore_tf_weights_planner": str(tmp_path / "source")}
    train(tmp_path / "run", changes | restoring)
    assert len(sources) == len(set(sources)) == loads


def test_the_points_of_a_sweep_train_each_stage_together_and_end_as_they_would_alone(tmp_path):
    sweep = train(tmp_path / "sweep", STAGES, seeds=3)
    assert [run.summary["perf/runs_in_batch"] for run in sweep.runs] == [3, 3, 3]
    train(tmp_path / "alone", STAGES, seed=sweep.runs[2].summary["seed"])
    assert_same_run(tmp_path / "alone/stages/second", sweep.runs[2].path / "stages/second")
