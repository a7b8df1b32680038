"""A run knows its files by their content, and finds them again after a move."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest
from support.own_games import LEARNER
from support.runs import PLAIN_PPO, rows, write_config
from support.short_trials import short_trials  # noqa: F401

import ermas
from ermas.config import load_config
from ermas.runs.inputs import (
    changed_inputs,
    content_key,
    load_run_config,
    name_changes,
    record_inputs,
)
from ermas_envs.errors import InputError

GAME = """
from pathlib import Path
from support.own_games import Guess

class Shop(Guess):
    def __init__(self, prices):
        super().__init__()
        self.rent = float((Path(__file__).parent / "rent.txt").read_text())
        (Path(__file__).parent / "visits.log").open("a").write("built")

    def step(self, actions):
        from tariffs import TARIFF
        seen, rewards, *rest = super().step(actions)
        return seen, dict.fromkeys(rewards, self.rent + TARIFF), *rest
"""
FILES = {
    "shop.py": GAME,
    "tariffs.py": "TARIFF = 1",
    "rent.txt": "2",
    "prices.csv": "3",
    "flat.nfg": 'NFG 1 R "" { "a" "p" } { 2 1 }\n3 3 3 3',
    "map.txt": ";".join(["W  S"] + ["    "] * 3),
}
GAMES = {
    "custom": {"env.factory": "shop:Shop", "env.kwargs": {"prices": "prices.csv"}},
    "table": {"env.env_name": "normal_form", "env.game_file": "flat.nfg", "env.episode_length": 5},
    "economy": {
        "env.scenario_name": "layout_from_file/simple_wood_and_stone",
        "env.env_layout_file": "map.txt",
        "env.world_size": [4, 4],
    },
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr("ermas.training.loop.plot_curves", lambda *_: None, raising=False)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)


def project(folder, game, changes=None):
    write_config(folder, GAMES[game] | PLAIN_PPO | (changes or {}), LEARNER)
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def train(folder, episodes, config=True, **options):
    """An outer iteration is 21 steps, or a little over 4 episodes."""
    overrides = {"general.episodes": episodes}
    options |= {"overrides": overrides, "device": "cpu", "progress": False}
    return ermas.train(folder / "run", folder if config else None, **options)


def edit(path):
    path.write_text(path.read_text().replace("3 3 3 3", "7 7 7 7").replace("W ", " W") + "\n")


@pytest.mark.parametrize(
    ("game", "file"),
    [("table", "flat.nfg")]
    + [("custom", name) for name in ("shop.py", "tariffs.py", "rent.txt", "prices.csv")],
)
def test_an_edited_file_is_refused_by_name_until_it_is_accepted(tmp_path, game, file):
    folder = project(tmp_path / "project", game)
    train(folder, 4)
    assert changed_inputs(folder / "run") == []
    edit(folder / file)
    assert [each.path for each in changed_inputs(folder / "run")] == [folder / file]
    with pytest.raises(InputError, match=f"{file} has changed.*--accept-changes"):
        train(folder, 8)
    assert len(rows(folder / "run")) == 1
    summary = train(folder, 8, accept_changes=True).summary
    assert summary["evaluation/planner"] == (35 if game == "table" else 15)
    record = json.loads((folder / "run" / "inputs.json").read_text())
    assert record["accepted"] == [{"file": str(folder / file), "iteration": 1}]
    assert train(folder, 12).summary["iteration"] == 3


def test_an_accepted_edit_of_a_module_is_what_runs(tmp_path):
    folder = project(tmp_path / "project", "custom")
    assert train(folder, 4).summary["evaluation/planner"] == 5 * (2 + 1)
    (folder / "tariffs.py").write_text("TARIFF = 40")
    assert train(folder, 8, accept_changes=True).summary["evaluation/planner"] == 5 * (2 + 40)


PAYROLL = """
import sqlite3
from contextlib import closing
from pathlib import Path
from support.own_games import Guess

class Payroll(Guess):
    def __init__(self):
        super().__init__()
        with closing(sqlite3.connect(Path(__file__).with_name("pay.db"))) as database:
            (self.prize,) = database.execute("pragma user_version").fetchone()

class Unordered(Guess):
    def draw(self):
        names = set(self.possible_agents) | set("uvwxyz")
        self.numbers = {name: self.generator.integers(3) for name in names}
        return {name: self.numbers[name] for name in self.possible_agents}
"""


def payroll(folder, factory, pay):
    if not folder.exists():
        write_config(folder, {"env.factory": f"payroll:{factory}"} | PLAIN_PPO, LEARNER)
        (folder / "payroll.py").write_text(PAYROLL)
    with closing(sqlite3.connect(folder / "pay.db")) as database:
        database.execute(f"pragma user_version = {pay}")
    return folder


def test_a_change_that_no_file_shows_is_seen_in_the_seeded_trial(tmp_path):
    folder = payroll(tmp_path / "project", "Payroll", 1000)
    train(folder, 4)
    key = content_key(load_config(folder).points[0].config)
    payroll(folder, "Payroll", 1001)
    assert content_key(load_config(folder).points[0].config) != key
    with pytest.raises(InputError, match=r"seeded trial, has changed.*--accept-changes"):
        train(folder, 8)
    with pytest.raises(InputError, match="the audit would be of another game"):
        ermas.audit(folder / "run", [1], progress=False)
    train(folder, 8, accept_changes=True)
    record = json.loads((folder / "run" / "inputs.json").read_text())
    assert record["accepted"] == [{"file": None, "iteration": 1}]
    assert train(folder, 12).summary["iteration"] == 3


@pytest.mark.slow
def test_a_game_that_plays_differently_in_each_process_still_resumes(tmp_path):
    folder = payroll(tmp_path / "project", "Unordered", 1)
    train(folder, 4)
    record = json.loads((folder / "run" / "inputs.json").read_text())
    record["behaviour"][1] += 1  # As another process would have recorded it.
    (folder / "run" / "inputs.json").write_text(json.dumps(record))
    assert train(folder, 8).summary["iteration"] == 2


def test_another_map_under_the_same_name_is_another_game(tmp_path, monkeypatch):
    name = "quadrant_8x8_4each_8clump.txt"
    env = {"env_name": "aie", "env_layout_file": name, "world_size": [9, 9]}
    monkeypatch.setattr("ermas_envs.economy.maps.foundation_file", lambda _: None)
    config = load_config({"env": env | {"fixed_four_skill_and_loc": False}}).points[0].config
    record_inputs(tmp_path, config, is_new=True)
    assert changed_inputs(tmp_path, config) == []
    (installed := tmp_path / "installed.txt").write_text(";".join(["W.......S"] * 9))
    monkeypatch.setattr("ermas_envs.economy.maps.foundation_file", lambda _: installed)
    assert "map" in name_changes(changed_inputs(tmp_path, config))


def test_a_run_with_stages_refuses_and_accepts_an_edit_too(tmp_path):
    stages = [{"name": "first", "share": 1}, {"name": "second", "share": 1}]
    folder = project(tmp_path / "project", "table", {"stages": stages})
    train(folder, 8)
    edit(folder / "flat.nfg")
    with pytest.raises(InputError, match=r"flat\.nfg has changed"):
        train(folder, 16)
    assert train(folder, 16, accept_changes=True).summary["evaluation/planner"] == 35


@pytest.mark.parametrize("game", ["table", "custom"])
@pytest.mark.parametrize("seeds", [None, 2])
def test_a_project_that_moves_as_a_whole_resumes(tmp_path, game, seeds):
    train(project(tmp_path / "old", game), 4, seeds=seeds)
    folder = shutil.move(tmp_path / "old", tmp_path / "new place")
    run = folder / "run" / ("points/000-seed=1" if seeds else "")
    assert all(folder in path.parents or "support" in name for name, path in inputs_of(run).items())
    assert changed_inputs(run) == []
    train(folder, 8, config=False, seeds=seeds)
    train(folder, 12, seeds=seeds)
    assert [row["iteration"] for row in rows(run)] == [1, 2, 3]


def inputs_of(run, *overrides):
    return load_run_config(run, overrides).input_files()


def test_a_copied_project_uses_its_own_files(tmp_path):
    train(project(tmp_path / "original", "table"), 4)
    copy = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    edit(copy / "flat.nfg")
    assert inputs_of(copy / "run") == {"game_file": copy / "flat.nfg"}
    assert [each.path for each in changed_inputs(copy / "run")] == [copy / "flat.nfg"]
    assert changed_inputs(tmp_path / "original" / "run") == []


@pytest.mark.parametrize(
    ("game", "file"), [("table", "flat.nfg"), ("custom", "tariffs.py"), ("economy", "map.txt")]
)
def test_the_key_of_a_cache_follows_content_and_not_place(tmp_path, game, file):
    def key(folder):
        return content_key(load_config(folder).points[0].config)

    here, there = (project(tmp_path / name, game) for name in ("here", "there"))
    assert key(here) == key(there)
    edit(there / file)
    assert key(here) != key(there)


@pytest.mark.parametrize("place", ["project", "."])
def test_a_relative_path_in_an_override_is_found_by_every_route(tmp_path, place):
    folder = project(tmp_path / "project", "table")
    train(folder, 4)
    other = tmp_path / place / "other.nfg"
    shutil.copy(folder / "flat.nfg", other)
    change = "env.game_file=other.nfg"
    configs = [
        load_config(folder, overrides=[change]).points[0].config,
        load_run_config(folder / "run", [change]),
        load_run_config(folder / "run").updated({"env.game_file": "other.nfg"}),
    ]
    assert [config.env.game_file for config in configs] == [str(other)] * 3


@pytest.mark.parametrize("rates", [[0.1], [0.1, 0.2]])
def test_raising_the_seeds_of_a_finished_sweep_trains_only_the_new_points(tmp_path, rates):
    folder = project(tmp_path / "project", "table", {"agent_policy.lr": {"SWEEP": rates}})
    written = {}
    for seeds in (1, 2, 3):
        result = train(folder, 4, seeds=seeds)
        configs = [load_run_config(run.path) for run in result.runs]
        wanted = [(rate, seed) for rate in rates for seed in range(1, seeds + 1)]
        assert [(each.agent_policy.lr, each.trainer.seed) for each in configs] == wanted
        now = {path: path.stat().st_mtime_ns for path in folder.glob("run/points/*/metrics.jsonl")}
        assert len(now) == len(wanted) and written.items() <= now.items()
        written = now
    with pytest.raises(InputError, match=r"which this config.* does not have"):
        train(folder, 4, seeds=2)
