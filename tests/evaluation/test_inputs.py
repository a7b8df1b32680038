"""An evaluation knows its inputs by their content, wherever they lie."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.runs import PLAIN_PPO, normal_form, values

import ermas
from ermas.cli import main
from ermas.evaluation.command import plan
from ermas.export.command import export_planner
from ermas.trials.migrations import rename_older_folders

ECONOMY = {
    "env": {"env_name": "aie", "env_layout_file": "island.txt", "world_size": [2, 3]}
    | {"fixed_four_skill_and_loc": False, "n_agents": 2, "episode_length": 300}
    | {"observations": "compact", "resource_regen_prob": 1},
    "general": {"episodes": 1},
    "agent_policy": {"model": {"custom_model": "ppo_linear"}},
    "trainer": {"num_workers": 1, "train_batch_size": 300, "sgd_minibatch_size": 300},
}


def evaluate(folder, planners, against=(), **options):
    return ermas.evaluate(folder, planners, against, device="cpu", progress=False, **options)


def trials(folder):
    return sorted(Path(folder).glob("trials/*/*"))


def save_game(path, planner_payoff):
    np.save(path, np.stack([np.eye(2), np.full((2, 2), planner_payoff)], axis=-1))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A run beside its config and its game, in which the planner earns 1 in each of 10 rounds."""
    project = tmp_path / "project"
    project.mkdir()
    monkeypatch.chdir(tmp_path)
    changes = PLAIN_PPO | {"env.game_file": "game.npy", "general.episodes": 12}
    (project / "config.yaml").write_text(json.dumps(values(changes, normal_form(project, 0))))
    save_game(project / "game.npy", 1)
    ermas.train(project / "run", project / "config.yaml", device="cpu", progress=False)
    return project


@pytest.mark.slow
def test_an_edited_map_gives_new_trials(tmp_path):
    (config := tmp_path / "config.yaml").write_text(json.dumps(ECONOMY))
    houses = []
    for text in ("WS.\n...\n", "WS.\n...\n", "W..\n...\n"):
        (tmp_path / "island.txt").write_text(text)
        houses += [
            evaluate(tmp_path / "out", ["free_market"], config=config).rows[0]["Build/total_builds"]
        ]
    assert houses[0] == houses[1] > houses[2] == 0
    assert len(trials(tmp_path / "out")) == 2


@pytest.mark.slow
def test_a_moved_project_keeps_its_trials_and_an_edit_is_mentioned(project, caplog):
    before = evaluate(project / "out", {"mine": project / "run"}).rows
    moved = Path(shutil.move(project, "moved"))
    assert evaluate(moved / "out", {"mine": moved / "run"}).rows == before
    assert len(trials(moved / "out")) == 1 and "mine" not in caplog.text
    shorter = {"env.episode_length": 5}
    assert export_planner(moved / "run", overrides=shorter).is_file()
    assert ermas.load_planner(moved / "run", overrides=shorter).act([1.0]) in (0, 1)
    save_game(moved / "game.npy", 3)
    (row,) = evaluate(moved / "out", {"mine": moved / "run"}).rows
    assert (before[0]["planner_return"], row["planner_return"]) == (10, 30)
    assert f"mine: {moved.resolve() / 'game.npy'} has changed since it trained" in caplog.text


def test_a_trial_under_its_released_name_is_reused_only_for_the_files_that_it_recorded(project):
    evaluate(project / "out", {"mine": project / "run"})
    (trial,) = trials(project / "out")
    paths = json.loads((trial / "inputs.json").read_text())["paths"]
    released = {
        key: {"relative_path": e["relative_path"], "sha256": e["sha256"]}
        for key, e in paths.items()
    }
    (trial / "inputs.json").write_text(json.dumps(released))
    stored = (trial / "resolved.yaml").read_text()
    agents, section, planner = stored.partition("planner_policy:\n  lr: 0.01\n")
    assert section
    (trial / "resolved.yaml").write_text(agents + section.replace("0.01", "0.02") + planner)
    trial = trial.rename(trial.with_name("nominal-seed=0-0123456789ab"))

    def is_renamed(*overrides):
        found = plan(project / "out", {"mine": project / "run"}, (), None, overrides, (), None, 1)
        rename_older_folders([found.trials[0].job])
        is_there = found.trials[0].job.path.exists()
        if is_there:
            found.trials[0].job.path.rename(trial)
        return is_there

    assert is_renamed()
    assert not is_renamed("agent_policy.lr=0.5")
    ermas.train(
        project / "run", project / "config.yaml", overrides=["general.episodes=24"], progress=False
    )
    assert not is_renamed()
    shutil.rmtree(project / "run")
    ermas.train(project / "run", project / "config.yaml", device="cpu", progress=False)
    assert is_renamed()
    save_game(project / "game.npy", 3)
    assert not is_renamed()


@pytest.mark.parametrize("config", [None, "project/config.yaml"])
def test_a_relative_path_in_set_or_against_is_found_beside_the_config(project, config):
    save_game(project / "second.npy", 2)
    save_game(project / "third.npy", 3)
    options = {"config": config, "overrides": ["env.game_file=second.npy"]}
    rows = evaluate("out", {"mine": "project/run"}, ["game_file=third.npy"], **options).rows
    assert [row["planner_return"] for row in rows] == [20, 30]


def test_a_report_refuses_results_that_were_cut_anywhere_that_matters(project, capsys):
    evaluate("out", {"mine": "project/run", "other": "uniform"}, ["perturb=1"], seeds=2)
    path = Path("out/results.csv")
    whole = path.read_bytes()

    def report(content):
        path.write_bytes(content)
        with pytest.raises(SystemExit) as stop:
            main(["report", "out"])
        return stop.value.code, "cut short" in capsys.readouterr().err

    ends = [index + 1 for index, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for length in [0, *ends, *(end + 15 for end in ends)]:
        assert report(whole[:length]) == (2, True)
    assert report(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n").rstrip()) == (0, False)
