"""The method `ermas`: its gradients are those of L, and it finds planners whose worth is known."""

import json
import logging

import numpy as np
import pytest
import torch
from support.engines import always, run_batch
from support.runs import (
    ECONOMY,
    TINY,
    assert_same_arrays,
    assert_same_run,
    configure,
    normal_form,
    rows,
    train,
)

import ermas
from benchmarks.optima.suite import suite
from ermas.cli import main
from ermas.engine.interface import Start
from ermas.methods.lagrangian import updated_multipliers
from ermas.training import selection
from ermas.training.jobs import Options
from ermas.training.population import Population

ERMAS = {"method": "ermas"}
PAYOFFS = np.random.default_rng(0).normal(size=(3, 3, 3, 3))
MULTIPLIERS = (1.5, 3.0)


@pytest.fixture(autouse=True)
def _without_plots(monkeypatch):
    for module in ("loop", "stages"):
        monkeypatch.setattr(f"ermas.training.{module}.plot_curves", lambda *arguments: None)


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(each) for each in arguments])
    assert stop.value.code == 0


# Gradients


def exact_gradients(logits, with_planners_term=True, with_others_terms=True):
    """What each of (agent 0, agent 1, probe 0, probe 1, planner) should climb, by autograd."""
    logits = logits.double().requires_grad_()
    first, second, *probes, planner = logits.softmax(-1)

    def returns(*strategies):
        return torch.einsum("a,b,p,abpn->n", *strategies, planner, torch.tensor(PAYOFFS))

    own = returns(first, second)
    regrets = returns(probes[0], second)[0] - own[0], returns(first, probes[1])[1] - own[1]
    terms = [multiplier * regret for multiplier, regret in zip(MULTIPLIERS, regrets, strict=True)]
    whole = own[2] + sum(terms)
    aims = [-whole if with_others_terms else -own[2] - term for term in terms]
    aims += [whole, whole, whole if with_planners_term else own[2]]
    gradients = [torch.autograd.grad(aim, logits, retain_graph=True)[0] for aim in aims]
    return torch.stack([gradient[k] for k, gradient in enumerate(gradients)])


def direction(gradients):
    return torch.nn.functional.normalize(gradients.double(), dim=-1)


@pytest.mark.parametrize(
    "changes", [{}, {"trainer.fast_paths": False}, {"ermas.max_probes": 1}], ids=str
)
def test_the_sampled_gradients_are_those_of_the_lagrangian(tmp_path, changes):
    """Nobody moves, and Adam's momentum gives away the gradient of each update."""
    changes = ERMAS | changes | {"ermas.teams": 1, "ermas.exploration": 0}
    changes |= {"ermas.freeze_alpha": True, "env.layout": "players_last", "env.episode_length": 2}
    changes |= {"trainer.num_envs_per_worker": 5000, "trainer.train_batch_size": 10_000}
    changes |= {"trainer.sgd_minibatch_size": None, "general.episodes": 10**8}
    changes |= {"agent_policy.lr": 0, "planner_policy.lr": 0}
    changes |= {"planner_policy.entropy_coeff_schedule": [[0, 0]]}
    runs = run_batch(changes, normal_form(tmp_path, PAYOFFS))
    banks = [learner.bank for learner in runs.engine.learners.values()]
    logits = torch.randn(5, 3, generator=torch.Generator().manual_seed(0)) / 2
    for bank, own in zip(banks, logits.split([4, 1]), strict=True):
        bank.set_weights(np.arange(bank.count), torch.zeros_like(bank.weights))
        bank.model.named(bank.weights)["logits/bias"][:] = own
    runs.method.state["multipliers"][:] = MULTIPLIERS
    found = torch.zeros(5, 3)
    for _ in range(30):
        runs.method.update()
        found -= torch.cat([b.model.named(b.momentum)["logits/bias"] for b in banks])
        for bank in banks:
            bank.momentum.zero_()

    def errors(**terms):
        """Each policy's advantages have one scale of their own, so only directions can agree."""
        exact = exact_gradients(logits, **terms)
        return (direction(found) * exact.norm(dim=-1, keepdim=True) - exact).norm(dim=-1)

    assert errors().max() < 0.015
    assert errors(with_planners_term=False)[4] > 0.03
    assert errors(with_others_terms=False)[:2].max() > 0.1


def test_a_multiplier_moves_by_a_bounded_share_towards_epsilon():
    new = updated_multipliers(np.full(4, 2.0), np.array([-5, 0.1, 0.2, 9]), np.array(0.1), 0.01)
    np.testing.assert_allclose(np.log(new / 2), [-0.01, 0, 0.01, 0.03], atol=1e-12)


# Known answers, at default settings


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inspection", "team bonus"])
def test_the_defaults_come_within_85_percent_of_the_best_worst_case(tmp_path, name, caplog):
    """The inspector acts unseen, and must deter. The team has a bad equilibrium to be found."""
    (case,) = suite(tmp_path)[name]
    with caplog.at_level(logging.WARNING):
        ermas.train(tmp_path / "run", case.config | ERMAS, seed=0, device="cpu", progress=False)
    best = {"inspection": 5.71, "team bonus": 0.513}[name]
    assert 0.85 * best < case.score(ermas.load_planner(tmp_path / "run")) < 1.005 * best
    assert "planner_commits" not in caplog.text


def test_the_suite_knows_the_published_answers(tmp_path):
    games = {name: cases[0] for name, cases in suite(tmp_path).items()}
    for name, x, value in [("bonus", 0.327, 0.567), ("fine", 0.464, 0.706)]:
        assert games[name].worst_case(np.array([[x]])) == pytest.approx(value, abs=1e-3)
    chances = np.array([[0.58, 0.42], [0.49, 0.51], [0.39, 0.61]])
    assert games["inspection"].worst_case(chances) == pytest.approx(5.71, abs=0.01)
    assert games["road"].best_constant == pytest.approx(-68.05, abs=0.01)


# Whole runs

BUSY = ERMAS | {"ermas.teams": 4, "ermas.max_probes": 2, "ermas.epsilon_fractions": [1, 0, 1, 0.5]}
BUSY |= {"ermas.robustness": 0.8, "ermas.inner_main_iterations": 3, "general.episodes": 1000}


def test_a_sweep_point_equals_that_point_alone(tmp_path):
    swept = {"trainer.seed": {"SWEEP": [1, 2]}, "ermas.epsilon": {"SWEEP": [0.5, 5]}}
    sweep = train(tmp_path / "sweep", BUSY | swept)
    assert {run.summary["perf/runs_in_batch"] for run in sweep.runs} == {4}
    train(tmp_path / "alone", BUSY | sweep.summary["points"][3]["values"])
    assert_same_run(sweep.runs[3].path, tmp_path / "alone")


@pytest.mark.parametrize(
    ("base", "changes"),
    [(TINY, BUSY), pytest.param(ECONOMY, ERMAS | {"ermas.teams": 2}, marks=pytest.mark.slow)],
    ids=["grid", "recurrent economy"],
)
def test_a_run_continues_exactly_from_each_checkpoint(base, changes):
    straight, resumed = (run_batch(changes, base) for _ in range(2))
    for _ in range(7):
        straight.iterate(), resumed.iterate()
        saved, resumed = resumed.save(), run_batch(changes, base)
        resumed.restore(saved)
    assert_same_arrays(straight.save()[0].state, resumed.save()[0].state)


def test_the_fast_paths_learn_as_torch_does():
    fast, plain = (run_batch(BUSY | {"trainer.fast_paths": each}) for each in (True, False))
    for runs in (fast, plain):
        runs.method.update()
    for role in ("agent", "planner"):
        found, expected = (runs.engine.learners[role].bank.momentum for runs in (fast, plain))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-2)


def test_a_stage_can_switch_it_on_and_the_run_can_be_audited_and_reported(tmp_path):
    stages = [{"name": "warm", "share": 1}, {"name": "robust", "share": 2, "method": "ermas"}]
    train(tmp_path, {"method": "ppo", "stages": stages, "general.episodes": 600})
    assert "worst_case" not in rows(tmp_path / "stages" / "warm")[-1]
    logged = rows(tmp_path / "stages" / "robust")[-1]["worst_case"]
    (point,) = ermas.audit(tmp_path, [10], effort="quick", progress=False).curve
    assert logged <= point["worst_case"] + 1e-6
    command("report", tmp_path)
    assert "Worst case of the planner" in (tmp_path / "report.html").read_text()


def test_a_run_ends_beside_the_uniform_planner_and_says_when_it_lost(tmp_path, capsys):
    """The planner's first action is the better one, but this planner cannot learn."""
    payoffs = np.array([[[1, 3], [1, 0]], [[0, 3], [0, 0]]])
    np.save(tmp_path / "game.npy", payoffs)
    env = {"env_name": "normal_form", "game_file": "game.npy", "layout": "players_last"}
    config = ERMAS | {"env": env, "general": {"episodes": 500}, "planner_policy": {"lr": 0}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    command("train", "--run-dir", tmp_path)
    output = capsys.readouterr().out
    assert "is level with the uniform planner, and LOST to the best constant" in output
    standing = json.loads((tmp_path / "summary.json").read_text())["standing"]
    found = [standing[key]["value"] for key in ("planner", "uniform", "best_constant")]
    assert found == pytest.approx([150, 150, 300])
    assert rows(tmp_path)[-1]["worst_case"] == pytest.approx(150)


@pytest.mark.parametrize(
    ("epsilon", "warning"), [(-1, "λ is at its cap"), (1000, "no team's regret reaches ε")]
)
def test_an_epsilon_out_of_reach_is_said_at_the_end(tmp_path, caplog, epsilon, warning):
    changes = ERMAS | {"ermas.epsilon": epsilon, "ermas.teams": 1, "general.episodes": 1500}
    train(tmp_path / "run", changes, normal_form(tmp_path, PAYOFFS[:2]))
    assert warning in caplog.text


def test_the_final_returns_weigh_the_teams_as_the_planner_does(tmp_path):
    """Otherwise a team far beyond ε would pull them below the worst case."""
    changes = ERMAS | {"ermas.teams": 2, "env.layout": "players_last", "env.episode_length": 1}
    runs = run_batch(changes, normal_form(tmp_path, np.array([[[1, 3], [1, 3]], [[0, 0], [0, 0]]])))
    runs.iterate()
    count = runs.engine.learners["agent"].bank.count
    always(runs.engine, "agent", list(range(count)), 1)
    always(runs.engine, "agent", [0], 0)
    runs.method.state["lottery"][:] = [0.9, 0.1]
    assert runs.final_metrics()[0]["evaluation/planner"] == pytest.approx(2.7)


def test_a_frozen_planner_ends_with_its_proven_worst_case(tmp_path, capsys):
    """The estimate of L is far too low here, since ε is slack."""
    np.save(tmp_path / "game.npy", np.array([[[1, 3], [1, 3]], [[0, 3], [0, 3]]]))
    env = {"env_name": "normal_form", "game_file": "game.npy", "layout": "players_last"}
    config = ERMAS | {"env": env, "general": {"episodes": 100, "train_planner": False}}
    (tmp_path / "config.yaml").write_text(json.dumps(config | {"ermas": {"epsilon": 1000}}))
    command("train", "--run-dir", tmp_path)
    assert "at most ε = 1000 is at least 300." in capsys.readouterr().out


def test_in_a_population_the_mean_of_a_planner_follows_that_planner(monkeypatch):
    """Here the two sides of member 0 descend from different members."""
    ranges = {"lr": [0.001, 0.1]}
    pbt = {"population": 3, "interval": 1, "agent_policy": ranges, "planner_policy": ranges}
    changes = ERMAS | {"pbt": pbt, "ermas.inner_main_iterations": 1, "general.episodes": 10**6}
    population = Population([configure(changes, TINY)], [Start()], Options())
    parents = iter([np.array([1, 1, 2]), np.array([2, 1, 2])])
    monkeypatch.setattr(selection, "choose_parents", lambda *arguments: next(parents))
    population.iterate()
    state, planners = population.method.state, population.engine.planner_weights().numpy()
    np.testing.assert_array_equal(state["planner_sum"] / state["count"], planners)
    np.testing.assert_array_equal(state["regret"][0], state["regret"][1])


def test_an_epsilon_of_zero_is_trained_as_one_percent_of_the_stakes(tmp_path):
    base = normal_form(tmp_path, PAYOFFS)
    zero, share = (run_batch(ERMAS | {"ermas.epsilon": each}, base) for each in (0, "1%"))
    np.testing.assert_allclose(zero.method.epsilon, share.method.epsilon, rtol=0.05)
