"""Finding a user's module, and handing it its arguments."""

import json
import sys

import pytest
from support.own_games import base
from support.runs import rows, write_config
from support.short_trials import short_trials  # noqa: F401

import ermas
from ermas.cli import main
from ermas.config import dump_yaml, load_config
from ermas_envs.errors import InputError

MODULE = """
from support.own_games import Guess
print("loading")
def make(**arguments):
    return Guess({steps})
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")


def write_module(path, steps=5):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(MODULE.format(steps=steps))


def env_of(source, *overrides):
    return load_config(source, overrides=overrides).points[0].config.env


@pytest.mark.parametrize(
    ("file", "factory"),
    [
        ("my config/beside.py", "beside:make"),
        ("elsewhere/here.py", "here:make"),
        ("my config/platform.py", "platform:make"),
        ("my config/own_package/inner/__init__.py", "own_package.inner:make"),
        ("my config/code/by path.py", "code/by path.py:make"),
    ],
)
def test_a_module_is_found_beside_the_config_or_in_the_working_directory(tmp_path, file, factory):
    write_module(tmp_path / file, steps=4)
    env = env_of(write_config(tmp_path / "my config", base=base(factory)))
    assert (env.factory_file, env.spec().episode_length) == (str(tmp_path / file), 4)
    assert hasattr(sys.modules["platform"], "python_version")


def test_two_modules_of_one_name_are_told_apart(tmp_path):
    for steps in (2, 3):
        write_module(tmp_path / str(steps) / "namesake.py", steps)
        config = write_config(tmp_path / str(steps), base=base("namesake:make"))
        assert env_of(config).spec().episode_length == steps


def test_a_module_imports_its_neighbours_and_a_missing_one_is_named(tmp_path):
    write_module(tmp_path / "neighbour.py", steps=3)
    (tmp_path / "outer.py").write_text("from neighbour import make\n")
    (tmp_path / "needy.py").write_text("\nimport absent_package\n")
    env = env_of(write_config(tmp_path, base=base("outer:make")))
    assert env.spec().episode_length == 3
    assert {"neighbour.py", "outer.py", "support/own_games.py"} <= env.input_files().keys()
    assert "needy.py" not in env.input_files()
    with pytest.raises(InputError, match=r"env.factory: .*needy.py:2: .*Install absent_package"):
        env_of(tmp_path, "env.factory=needy:make")


def test_what_a_module_prints_stays_out_of_the_results(tmp_path, capsys):
    write_module(tmp_path / "talkative.py")
    write_config(tmp_path, base=base("talkative:make"))
    with pytest.raises(SystemExit):
        main(["--run-dir", str(tmp_path), "--dry-run"])
    printed = capsys.readouterr()
    assert json.loads(printed.out)[0]["env"]["env_name"] == "custom"
    assert "loading" in printed.err


def test_arguments_keep_their_kinds_also_in_the_resolved_config(tmp_path):
    write_module(tmp_path / "kinds.py")
    (tmp_path / "config.yaml").write_text(
        "env:\n  factory: kinds:make\n  kwargs:\n"
        "    {a: no, b: 'no', c: 1e-3, d: '007', name: 7, e: [true, null, 'None'], f: none}\n"
    )
    config = (
        load_config(tmp_path, overrides=["env.kwargs.g=off", "env.kwargs.h='1'"]).points[0].config
    )
    expected = {"a": False, "b": "no", "c": 0.001, "d": "007", "name": 7}
    expected |= {"e": [True, None, "None"], "f": "none", "g": False, "h": "1"}
    (tmp_path / "again.yaml").write_text(dump_yaml(config))
    for env in (config.env, env_of(tmp_path / "again.yaml"), config.updated({}).env):
        assert json.dumps(env.kwargs, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("seeds", [None, 1])
def test_a_run_resumes_from_a_directory_that_lacks_the_module(tmp_path, seeds):
    write_module(tmp_path / "project" / "remembered.py")
    config, run = write_config(tmp_path / "project", base=base("remembered:make")), tmp_path / "run"
    options = {"device": "cpu", "progress": False, "seeds": seeds}
    ermas.train(run, config, overrides={"general.episodes": 4}, **options)
    (outcome,) = ermas.train(run, **options).runs
    assert [row["iteration"] for row in rows(outcome.path)] == [1, 2, 3]


def test_a_planner_is_loaded_where_its_game_is_not(tmp_path):
    write_module(tmp_path / "left_behind.py")
    config = write_config(tmp_path, {"general.episodes": 4}, base("left_behind:make"))
    ermas.train(tmp_path / "run", config, device="cpu", progress=False)
    record = tmp_path / "run" / "resolved.yaml"  # This process remembers the module's old name.
    record.write_text(record.read_text().replace("left_behind", "not_here"))
    assert ermas.load_planner(tmp_path / "run").probabilities([1, 0, 0]).sum() == pytest.approx(1)
