"""Populations in whole runs."""

import json
import signal

import numpy as np
import pytest
import torch
from support.resuming import train_with_stops
from support.runs import (
    ECONOMY,
    PLAIN_PPO,
    TINY,
    assert_same_arrays,
    assert_same_run,
    checkpoint,
    child,
    configure,
    normal_form,
    rows,
    train,
    wait_for_rows,
    write_config,
)

import ermas
from ermas.engine.bank import Hyper
from ermas.engine.interface import Start, flat_weights
from ermas.exact.markov.regret import independent_regret
from ermas.models.blueprint import Blueprint
from ermas.regret.exact import Strategies
from ermas.training.jobs import Options
from ermas.training.population import Population

RANGES = {"lr": [1e-3, 0.3], "entropy_coeff": [0, 0.1]}
BOTH = {"pbt.agent_policy": RANGES, "pbt.planner_policy": RANGES}
TABLES = {f"{role}_policy.model.custom_model": "ppo_table" for role in ("agent", "planner")}
GRID = TINY | TABLES | {"agent_policy.sharing": "separate", "pbt.population": 4, "pbt.interval": 2}
TOWN = ECONOMY | BOTH | {"pbt.population": 2, "pbt.interval": 2, "general.episodes": 4}


def population(changes, base=GRID):
    return Population([configure(changes, base)], [Start()], Options())


def banks(members):
    return {role: learner.bank for role, learner in members.engine.learners.items()}


def test_cross_play_gives_every_pair_its_return_on_common_random_numbers():
    members = population(BOTH | {"trainer.evaluation_num_episodes": 3000, "pbt.interval": 99})
    engine, game = members.engine, Strategies(configure(BOTH, GRID).env)
    for _ in range(5):
        members.iterate()
    table = engine.cross_play(0)
    for planner, team in np.ndindex(4, 4):
        policies = game.agents(engine.weights(team, "agent"))[0]
        exact = independent_regret(
            game.game, policies, game.planner(engine.weights(planner, "planner"))
        )
        np.testing.assert_allclose(table[planner, team, 0], exact[0], atol=0.35)
    engine.inherit("planner", np.array([0, 0, 2, 3]))
    engine.inherit("agent", np.array([0, 1, 2, 2]))
    table = engine.cross_play(1)
    assert (table[0] == table[1]).all() and (table[:, 2] == table[:, 3]).all()
    assert (table[0] != table[2]).any() and (table[:, 0] != table[:, 1]).any()


def test_members_share_the_noise_in_their_teams_games():
    members = population(BOTH | {"env.table_noise": 0.5, "ermas.teams": 2})
    games = [members.engine.team_settings(member) for member in range(4)]
    assert games == [games[0]] * 4 and games[0][0] != games[0][1]


@pytest.mark.parametrize(("role", "other"), [("planner", "agent"), ("agent", "planner")])
def test_a_round_replaces_the_worst_of_one_side_and_leaves_the_other_bit_identical(role, other):
    changes = {f"pbt.{role}_policy": RANGES}
    chosen, spared = population(changes), population(changes | {"pbt.interval": 99})
    for _ in range(2):
        (row,), _ = chosen.iterate()
        spared.iterate()
    assert_same_arrays(banks(chosen)[other].state(), banks(spared)[other].state())
    fitness = [row[f"pbt/member_{member}/{role}/fitness"] for member in range(4)]
    best, *_, worst = sorted(range(4), key=lambda member: -fitness[member])
    assert {k: v for k, v in row.items() if k.endswith("/parent")} == {
        f"pbt/member_{worst}/{role}/parent": best
    }
    parents = [best if member == worst else member for member in range(4)]
    after, before = banks(chosen)[role].state(), banks(spared)[role].state()
    for name in ("weights", "momentum", "variance", "steps"):
        assert (after[name].reshape(4, -1) == before[name].reshape(4, -1)[parents]).all()
    expected = spared.method.state["multipliers"][parents if role == "agent" else slice(None)]
    assert (chosen.method.state["multipliers"] == expected).all()
    rates = after["hyper"][:, Hyper.lr].reshape(4, -1)
    assert (rates == np.float32(chosen.values[role]["lr"])[:, None]).all()
    assert rates[worst, 0] != rates[best, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("role", "other"), [("planner", "agent"), ("agent", "planner")])
def test_a_population_recovers_from_a_bad_learning_rate_on_one_side(tmp_path, role, other):
    """Each has a dominant action, so how often it plays that shows how well it has learned."""
    payoffs = np.stack(np.meshgrid([0, 0.5, 1], [1, 0.5, 0], indexing="ij"), axis=-1)
    base = normal_form(tmp_path, payoffs) | PLAIN_PPO | {"general.episodes": 12 * 60}
    base |= {f"{role}_policy.lr": 1e-6, f"{other}_policy.lr": 0.02}
    base |= {"trainer.evaluation_num_episodes": 50}
    pbt = {"pbt.population": 6, "pbt.interval": 2, "pbt.spread": False}
    pbt[f"pbt.{role}_policy"] = {"lr": [1e-6, 0.3]}
    names = {"planner": "evaluation/planner", "agent": "evaluation/agent_0"}
    stuck = train(tmp_path / "alone", base=base).summary
    found = train(tmp_path / "population", pbt, base).summary
    assert stuck[names[role]] < 6 and found[names[role]] > 9
    assert found[f"pbt/best/{role}/lr"] > 1e-3
    assert min(stuck[names[other]], found[names[other]]) > 9
    logged = rows(tmp_path / "population")
    assert {row[f"learner/{other}/lr"] for row in logged} == {float(np.float32(0.02))}
    assert not any(key.endswith(f"/{other}/parent") for row in logged for key in row)
    line = json.loads((tmp_path / "population/lineage.json").read_text())[role]
    assert line[0]["lr"] == 1e-6 and len(line) > 1


@pytest.mark.parametrize("base", [GRID | BOTH, pytest.param(TOWN, marks=pytest.mark.slow)])
@pytest.mark.parametrize("role", ["agent", "planner"])
def test_a_member_that_diverges_is_replaced_at_once(base, role):
    members = population({"pbt.interval": 99}, base)
    bank = banks(members)[role]
    bank.set_weights(np.array([0]), torch.full((1, bank.model.size), torch.nan))
    (row,), can_go_on = members.iterate()
    assert can_go_on == [True] and row[f"pbt/member_0/{role}/parent"] > 0
    for _ in range(2):
        (row,), _ = members.iterate()
        assert not any(key.endswith("/parent") for key in row)
    assert members.engine.finite().all()


def test_the_checkpoint_holds_the_planner_that_ranks_first_at_the_end(tmp_path):
    changes = BOTH | {"pbt.interval": 99, "general.episodes": 120}
    best = train(tmp_path, changes, GRID).summary["pbt/best_member"]
    saved, members = checkpoint(tmp_path), population(changes)
    members.restore([saved])
    assert best == members.engine.cross_play(-1)[..., -1].mean((1, 2)).argmax() != 0
    model = Blueprint.from_json(saved.planner.description["model"]).build()
    own = saved.state[f"member_{best}/planner_bank/weights"]
    np.testing.assert_array_equal(flat_weights(model, saved.planner), own)


def test_a_longer_budget_continues_a_population_exactly(tmp_path):
    train(tmp_path / "a", BOTH | {"general.episodes": 72}, GRID)
    for episodes in (36, 48, 72):
        train(tmp_path / "b", BOTH | {"general.episodes": episodes}, GRID)
    assert_same_run(tmp_path / "a", tmp_path / "b")
    assert len({(tmp_path / run / "lineage.json").read_text() for run in "ab"}) == 1


def test_each_seed_of_a_sweep_is_a_population_of_its_own(tmp_path):
    runs = train(tmp_path / "sweep", BOTH, GRID, seeds=2).runs
    train(tmp_path / "alone", BOTH | {"trainer.seed": 2}, GRID)
    assert_same_run(runs[1].path, tmp_path / "alone")


@pytest.mark.slow
def test_a_population_in_the_economy_resumes_exactly(tmp_path, monkeypatch):
    changes = {"general.ckpt_frequency_steps": 14}
    train(tmp_path / "a", changes, TOWN)
    assert any(key.endswith("/parent") for row in rows(tmp_path / "a") for key in row)
    train_with_stops(tmp_path / "b", changes, TOWN, monkeypatch, [3, 4])
    assert_same_run(tmp_path / "a", tmp_path / "b")


@pytest.mark.slow
def test_a_population_with_a_curriculum_ends_the_same_after_kills(tmp_path):
    stages = [
        {"name": "pair", "env": {"active_agents": 2}, "until": {"steps": 1000}},
        {"name": "all", "until": {"metric": "iteration", "above": 15, "window": 3}},
        {"name": "one", "env": {"active_agents": 1}},
    ]
    changes = BOTH | {"curriculum": stages, "ermas.teams": 2, "ermas.team_restart_iterations": 7}
    changes |= {"general.episodes": 24 * 60, "general.ckpt_frequency_steps": 480}
    straight, killed = (write_config(tmp_path / name, changes, GRID) for name in "ab")
    ermas.train(straight, device="cpu", progress=False)
    for count in (6, 17):
        with child(killed) as process:
            wait_for_rows(process, killed, count)
        assert process.exitcode == -signal.SIGKILL
    ermas.train(killed, device="cpu", progress=False)
    assert_same_run(straight, killed)


@pytest.mark.slow
def test_eval_and_audit_take_the_best_planner_in_the_last_game_of_its_curriculum(tmp_path):
    stages = [{"name": "all", "until": {"steps": 1}}, {"name": "two", "env": {"active_agents": 2}}]
    run = tmp_path / "run"
    train(run, BOTH | {"curriculum": stages}, GRID)
    options = {"device": "cpu", "progress": False}
    ermas.evaluate(
        tmp_path / "eval", {"best": run}, against=["active_agents=3"], seeds=1, **options
    )
    trials = [rows(path.parent)[-1] for path in sorted(tmp_path.glob("eval/trials/*/*/ckpts"))]
    assert [sum(key.startswith("reward/agent_") for key in row) for row in trials] == [3, 2]
    assert not any(key.startswith(("pbt/", "curriculum/")) for row in trials for key in row)
    ermas.audit(run, epsilon=[0], effort="quick")
    settings = configure(BOTH | {"env.active_agents": 2}, GRID).env
    expected = Strategies(settings).planner(checkpoint(run).planner)
    np.testing.assert_array_equal(np.load(run / "audit/planner.npy"), expected)
