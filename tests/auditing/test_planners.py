import errno
import json
import shutil
import tempfile

import numpy as np
import pytest
from support.runs import PLAIN_PPO, configure, contents, normal_form, train, values

import ermas
from ermas.auditing.findings import answer_table, curve_table
from ermas.exact.markov.recheck import witness_regret
from ermas.exact.markov.witness_file import load_witnesses
from ermas.runs.checkpoints import read_weights
from ermas.runs.files import locked_directory
from ermas_envs.device import CPU

SMALL = {"env.n_agents": 2, "ermas.teams": 2, "trainer.evaluation_num_episodes": 2000} | PLAIN_PPO


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), SMALL).run_dir


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def draw(rng, probabilities):
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def played(settings, witness, planner, episodes=10_000):
    """The planner's returns in the simulator."""
    rng, game = np.random.default_rng(0), settings.game_class()([settings], episodes, CPU)
    game.reset(rng.integers(2**62, size=episodes))
    lots, returns = rng.choice(len(witness.weights), episodes, p=witness.weights), 0
    for time in range(game.spec.episode_length):
        state = game.arrays.seen[:, 1]
        tables = np.array([profile.policy.dense(time, 9) for profile in witness.profiles])
        moves = np.stack(np.divmod(draw(rng, tables[lots, state]), 3), axis=1)[..., None]
        game.step(moves.astype(np.int32), draw(rng, planner[state]).astype(np.int32)[:, None, None])
        returns = returns + game.rewards[:, -1]
    return returns


def test_the_saved_witnesses_give_the_reported_returns_while_the_run_is_locked(run):
    with locked_directory(run):
        result = ermas.audit(run, effort="quick")
    record, settings = json.loads((run / "audit/audit.json").read_text()), configure(SMALL).env
    assert [point["share"] for point in record["curve"]] == [0, 0.05, 0.2]
    assert record["curve"] == result.curve and record["learned_teams"] == 2
    assert record["audited"]["step"] == 480 and record["audited"]["game"]["env_width"] == 3
    witnesses = load_witnesses(run / "audit/witnesses.safetensors")
    planner = np.load(run / "audit/planner.npy")
    for point in record["curve"]:
        witness = witnesses[point["witness"]]
        returns = played(settings, witness, planner)
        assert abs(returns.mean() - point["worst_case"]) < 4 * returns.std() / len(returns) ** 0.5
        assert (
            witness_regret(settings.markov(), witness, planner)[1].max() < point["epsilon"] + 1e-5
        )
        assert point["lower_bound"] <= point["worst_case"]


@pytest.mark.slow
@pytest.mark.usefixtures("plots")
def test_a_checkpoint_is_audited_apart_from_its_run(run):
    result = ermas.audit(run / "ckpts/step-480", 1, effort="quick")
    assert result.folder == run / "audit/step-480" and (result.folder / "audit.png").exists()


def test_a_run_that_cannot_be_written_is_audited_without_saving(run, monkeypatch, caplog):
    def refuse(**_):  # File modes do not bind root.
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    before, result = contents(run), ermas.audit(run, 1, effort="quick")
    assert result.folder is None and result.curve[0]["worst_case"] is not None
    assert contents(run) == before and "--out" in caplog.text


def test_a_staged_run_is_audited_at_its_last_stage_without_aids_to_training(tmp_path):
    stages = [{"name": "z", "share": 1}, {"name": "a", "share": 1, "env": {"perturb": 0.5}}]
    run = train(tmp_path, SMALL | {"stages": stages}).run_dir
    result = ermas.audit(run, 1, effort="quick")
    assert result.folder == run / "audit" and "stages/a/" in result.audited["checkpoint"]
    assert result.audited["game"]["perturb"] == 0 and "env.perturb" in result.notes[0]


def test_built_in_planners_play_what_they_say(tmp_path):
    for name, expected in [("uniform", [1 / 3] * 3), ("constant:2", [0, 0, 1])]:
        ermas.audit(name, 1, config=values(SMALL), effort="quick", out=tmp_path)
        np.testing.assert_allclose(np.load(tmp_path / "planner.npy"), [expected] * 27)


def test_a_normal_form_run_is_audited_in_episode_units(tmp_path):
    payoffs = np.random.default_rng(0).random((2, 3, 2, 3))
    run = train(tmp_path / "run", PLAIN_PPO, normal_form(tmp_path, payoffs)).run_dir
    curve = ermas.audit(run, [0, 1]).curve
    strategy = json.loads((run / "audit/audit.json").read_text())["strategy"]
    rounds = ermas.audit(tmp_path / "game.npy", [0, 0.1], planner=3, strategy=strategy).curve
    assert [p["worst_case"] for p in curve] == pytest.approx([10 * p["worst_case"] for p in rounds])
    weights = read_weights(max(run.glob("ckpts/*/planner.safetensors")))
    odds = np.exp(weights.tensors["logits/kernel"].ravel() + weights.tensors["logits/bias"].ravel())
    assert strategy == pytest.approx(odds / odds.sum(), abs=1e-6)


def test_targets_that_are_not_one_planner_are_refused_plainly(run, tmp_path):
    (tmp_path / "sweep/points/a").mkdir(parents=True)
    (tmp_path / "empty").mkdir()
    for target, options, message in [
        (tmp_path / "sweep", {}, "is a sweep"),
        (tmp_path / "empty", {}, "has no checkpoint"),
        (tmp_path / "missing", {}, "no such file"),
        ("uniform", {}, "Pass --config"),
        (run, {"planner": 1}, "not a game file"),
        (run, {"method": "sampler"}, "needs a normal-form game"),
        (run, {"overrides": ["env.n_agents=3", "env.num_players=3"]}, "does not fit this game"),
    ]:
        with pytest.raises(ermas.InputError, match=message):
            ermas.audit(target, **options)
    assert not (run / "audit").exists() and not any((tmp_path / "empty").iterdir())


def test_a_stored_audit_is_reused_until_the_game_or_the_request_changes(tmp_path):
    payoffs = np.zeros((2, 2, 2, 3))
    payoffs[..., -1] = 1
    options = {"config": values({}, normal_form(tmp_path, payoffs)), "out": tmp_path / "out"}
    witnesses = tmp_path / "out/witnesses.npz"
    assert ermas.audit("uniform", 0, **options).curve[0]["worst_case"] == pytest.approx(10)
    witnesses.write_bytes(b"not written again")
    assert ermas.audit("uniform", 0, **options).curve[0]["worst_case"] == pytest.approx(10)
    assert witnesses.read_bytes() == b"not written again"
    np.save(tmp_path / "game.npy", 3 * payoffs)
    assert ermas.audit("uniform", 0, **options).curve[0]["worst_case"] == pytest.approx(30)
    assert ermas.audit("uniform", 1, **options).curve[0]["epsilon"] == 1


def test_a_grid_audit_leads_with_no_threats_and_describes_that_play(run):
    result = ermas.audit(run, [0, 2], effort="quick")
    uniform = ermas.audit("uniform", [0, 2], config=run / "resolved.yaml", effort="quick").curve
    assert [p["uniform"] for p in result.curve] == [p["without_threats"] for p in uniform]
    header = curve_table(result.curve, "").header
    assert header[2:6] == ["without threats", "uniform planner", "with threats", "proven floor"]
    answer = answer_table(result.curve, result.objective)
    assert answer.header == ["ε per episode", "this planner", "uniform", "best possible"]
    floors = [float(row[2].removeprefix("at least ")) for row in answer.rows]
    assert floors == pytest.approx([p["lower_bound"] for p in uniform], rel=1e-3)
    behaviour = json.loads((run / "audit/audit.json").read_text())["behaviour"]
    for point, played in zip(result.curve, behaviour["worst_case"], strict=True):
        assert played["planner_return"] == pytest.approx(point["without_threats"])
        assert [sum(each["frequencies"]) for each in played["actions"]] == pytest.approx(
            [1, 1, 1], abs=1e-5
        )
    assert np.shape(behaviour["nominal"]["visits"][0]["shares"]) == (3, 3)
    assert behaviour["nominal"]["planner_return"] > result.curve[1]["lower_bound"]


@pytest.mark.slow
@pytest.mark.usefixtures("plots")
def test_several_planners_share_one_table_and_keep_their_own_curves(run):
    together = ermas.audit([run, "constant:0"], [0, 2], effort="quick")
    names = [str(run), "constant:0", "uniform"]
    assert [row[0] for row in curve_table(together.curve, "").rows[::2]] == names
    alone = ermas.audit("constant:0", [0, 2], config=run / "resolved.yaml", effort="quick").curve
    assert [p["worst_case"] for p in together.curve[2:4]] == [p["worst_case"] for p in alone]
    assert together.folder == run / "audit/comparison" and (together.folder / "audit.png").exists()
    assert (run / "audit/witnesses.safetensors").exists()


def test_planners_from_different_games_are_refused(run, tmp_path):
    other = train(tmp_path / "other", SMALL | {"env.seed": 5}).run_dir
    with pytest.raises(ermas.InputError, match=r"different games, which differ in env\.seed"):
        ermas.audit([run, other])
    assert not (run / "audit").exists()


def planners_payoff(table):
    payoffs = np.zeros((2, 2, 2, 3))
    payoffs[..., -1] = table
    return payoffs


def test_functions_tables_and_constants_are_audited_exactly_and_numbered_alike(tmp_path):
    config = values({}, normal_form(tmp_path, planners_payoff([1, 5])))
    np.save(tmp_path / "table.npy", [0.5, 0.5])
    (tmp_path / "rule.py").write_text("def mostly_one(observation):\n    return [0.25, 0.75]\n")
    sources = [tmp_path / "table.npy", f"{tmp_path / 'rule.py'}:mostly_one", "constant:1"]
    curve = ermas.audit(sources, 0, config=config).curve
    assert [point["worst_case"] for point in curve] == pytest.approx([30, 40, 50])
    assert {point["kind"] for point in curve} == {"exact"}
    actions = ermas.audit(tmp_path / "game.npy", 0, planner=3).curve
    assert {point["action"]: point["worst_case"] for point in actions} == {"0": 1, "1": 5}


def test_functions_of_one_name_and_objects_of_one_class_each_get_their_own_curve(tmp_path):
    class Mixed:
        def __init__(self, share):
            self.share = share

        def __call__(self, observation):
            return [1 - self.share, self.share]

    config = values({}, normal_form(tmp_path, planners_payoff([1, 5])))
    sources = [lambda _: [1, 0], lambda _: [0, 1], Mixed(0.25), Mixed(0.5)]
    curve = ermas.audit(sources, 0, config=config).curve
    assert [point["worst_case"] for point in curve] == pytest.approx([10, 50, 20, 30])


def test_an_edited_game_is_refused_by_name_and_a_moved_one_is_not(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    train(tmp_path / "old/run", PLAIN_PPO, normal_form(tmp_path / "old", planners_payoff(1)))
    project = (tmp_path / "old").rename(tmp_path / "new")
    assert ermas.audit(project / "run", 0).curve[0]["worst_case"] == pytest.approx(10)
    monkeypatch.chdir(project)
    np.save("other.npy", planners_payoff(3))
    other = ermas.audit("run", 0, overrides=["env.game_file=other.npy"])
    assert other.curve[0]["worst_case"] == pytest.approx(30)
    np.save("game.npy", planners_payoff(2))
    with pytest.raises(ermas.InputError, match=r"game\.npy has changed.*--accept-changes"):
        ermas.audit("run", 0)
    accepted = ermas.audit("run", 0, accept_changes=True)
    assert accepted.curve[0]["worst_case"] == pytest.approx(20)
    assert "game.npy has changed" in accepted.notes[0]
