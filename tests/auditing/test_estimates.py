import json
from pathlib import Path

import numpy as np
import pytest
from support.runs import ECONOMY, PLAIN_PPO, configure, contents, normal_form, train, values

import ermas
from ermas.auditing import adversaries
from ermas.auditing.estimates import cautions, estimated_point, paired_difference
from ermas.auditing.findings import curve_table, explanations
from ermas.auditing.request import Request
from ermas.auditing.teams import UNTOUCHED_TEAM, regret_figures
from ermas.config import load_config
from ermas.exact.markov import audit as markov_audit
from ermas.exact.markov.regret import independent_regret
from ermas.regret.exact import Strategies
from ermas.training.starts import load_weights

QUICK = {"effort": "quick", "device": "cpu", "progress": False}


def team(name, planner_return, regrets, margin=0.0, still_improving=False):
    margins = [margin] * len(regrets)
    return {
        "team": name,
        "planner_return": planner_return,
        "interval": [planner_return - 1, planner_return + 1],
        "regrets": regrets,
        "regret_margins": margins,
        "still_improving": still_improving,
    } | regret_figures(np.array(regrets), np.array(margins), is_exact=False)


def test_the_curve_is_the_worst_lottery_in_which_each_agent_spends_its_own_epsilon():
    teams = [team("both", 0, [4, 4]), team("a", 2, [4, 0]), team("b", 2, [0, 4])]
    teams.append(team("selfish", 10, [0, 0]))
    curve = [estimated_point(epsilon, teams) for epsilon in (-1, 0, 1, 2, 3, 9)]
    assert [point["worst_case"] for point in curve[1:]] == pytest.approx([10, 6, 2, 1, 0])
    assert curve[2]["lottery"] == pytest.approx({"selfish": 0.5, "a": 0.25, "b": 0.25})
    assert curve[0]["worst_case"] is None


def test_a_team_stands_in_below_its_regret_only_if_the_excess_is_negligible_or_chance():
    sure, unsure = [team("selfish", 5, [1.0])], [team("selfish", 5, [1.0], margin=0.6)]
    assert "every team has more regret" in estimated_point(0.5, sure, 0.1)["reason"]
    for point in estimated_point(0.95, sure, 0.1), estimated_point(0.5, unsure):
        assert (point["worst_case"], point["max_regret"]) == (5, 1)
        assert "this is the worst case at 1" in point["reason"]


def test_an_interval_includes_what_an_uncertain_regret_does_to_the_lottery():
    """Each unit of ε costs the planner 2.5, and half of the lottery has a regret of 4 ± 0.8."""
    teams = [team("selfish", 10, [0]), team("hostile", 0, [4], margin=0.8)]
    margin = np.hypot(1, 2.5 * 0.5 * 0.8)
    assert estimated_point(2, teams)["interval"] == pytest.approx([5 - margin, 5 + margin])


def test_luck_that_two_planners_share_cancels_in_their_difference():
    luck = np.random.default_rng(0).normal(0, 10, 50)
    first, second = (
        estimated_point(1, [team("selfish", own.mean(), [0]) | {"episode_returns": list(own)}])
        for own in (luck, luck + 0.5)
    )
    assert paired_difference(second, first)["difference_interval"] == pytest.approx([0.5, 0.5])
    assert paired_difference(first, first) == {}


def test_the_audit_says_where_epsilon_never_bound_and_what_is_only_a_lower_bound():
    teams = [team("selfish", 10, [0]), team("hostile", 0, [4], still_improving=True)]
    strict, middling, loose = curve = [estimated_point(epsilon, teams) for epsilon in (0, 1, 5)]
    assert cautions([strict], teams) == []
    (improving,) = cautions([middling], teams)
    assert "still improving against “hostile”" in improving
    assert "From ε = 5 on, the constraint on regret never bound" in cautions([loose], teams)[0]
    assert all(row[-2].startswith("at least") for row in curve_table(curve, "").rows)
    assert "not proven to be within ε" in explanations(curve)[0]


@pytest.mark.slow
def test_the_estimate_finds_a_known_worst_case_that_needs_a_learned_team(monkeypatch, tmp_path):
    """Agents must graze as one type and not as the other, which no constant action does."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.known_worst_cases import Commons, audited

    small = adversaries.Budget((2,), 0, 40, 256, 1, 1, 16, 400)
    monkeypatch.setitem(adversaries.TEAM_BUDGETS, "quick", small)
    curve = audited(Commons, 1000, effort="quick", out=tmp_path)
    for point, epsilon in zip(curve, Commons.epsilons, strict=True):
        error = point["worst_case"] / 1000 - Commons.worst_case(epsilon)
        assert abs(error) < 0.1 * Commons.value_range
    played = json.loads((tmp_path / "audit.json").read_text())["behaviour"]["worst_case"][1]
    grazing = [entry["frequencies"][1] for entry in played["actions"] if entry["player"] != "p"]
    assert 20 * (4 - sum(grazing)) == pytest.approx(curve[1]["worst_case"] / 1000, abs=6)


@pytest.mark.slow
def test_the_estimate_of_a_payoff_table_agrees_with_its_linear_program(tmp_path):
    """The second agent's action 1 pays it and the planner 1, so its regret is 10 − their return."""
    payoffs = np.zeros((2, 2, 2, 3))
    payoffs[:, 1, :, 1:] = 1
    options = QUICK | {"config": values({}, normal_form(tmp_path, payoffs))}
    exact = ermas.audit("uniform", [0, 3, 20], **options).curve
    options |= {"method": "teams", "episodes": 4, "overrides": ["agent_policy.sharing=shared"]}
    result = ermas.audit("uniform", [0, 3, 20], **options)
    for each in result.teams:
        chance = each["interval"][1] - each["interval"][0] + 1e-3
        assert each["max_regret"] == pytest.approx(10 - each["planner_return"], abs=chance)
    expected = [point["worst_case"] for point in exact]
    assert [point["worst_case"] for point in result.curve] == pytest.approx(expected, abs=0.5)


@pytest.mark.slow
@pytest.mark.usefixtures("plots")
def test_past_the_size_limit_the_audit_says_so_estimates_and_resumes(tmp_path, monkeypatch):
    run = train(tmp_path, changes := {"env.n_agents": 2, "ermas.teams": 2}).run_dir
    exact = ermas.audit(run, [5, 1000], **QUICK).curve
    monkeypatch.setattr("ermas.worst_cases.solvers.fits_exactly", lambda _: False)
    result = ermas.audit(run, [5, 1000], episodes=16, **QUICK)
    assert markov_audit.SIZE_LIMIT in result.notes[0]
    assert "from the run's own agents" in " ".join(result.notes)
    assert exact[1]["lower_bound"] < result.curve[1]["interval"][1]
    assert not (run / "audit/witnesses.safetensors").exists()
    record = json.loads((run / "audit/audit.json").read_text())
    teams = record["teams"]
    assert teams[0]["team"] == "selfish"
    assert result.curve[1]["worst_case"] == min(team["planner_return"] for team in teams)
    game, folder = Strategies(configure(changes).env), str(run / "audit" / record["run"])
    selfish = game.agents(load_weights(folder, "agent"))[-1]
    regrets = independent_regret(game.game, selfish, game.planner(load_weights(folder, "planner")))[
        1
    ]
    assert teams[0]["regret_interval"] == pytest.approx([regrets.max()] * 2)
    before = contents(run / "audit/teams")
    assert ermas.audit(run, [5, 20, 1000], episodes=16, **QUICK).curve[::2] == result.curve
    assert contents(run / "audit/teams") == before


@pytest.mark.slow
def test_the_agents_that_the_teams_start_from_are_measured_as_they_were(tmp_path):
    """Action 1 pays an agent and the planner 1. Softened agents that hardly learn lose some."""
    payoffs = np.zeros((2, 2, 2))
    payoffs[1] = 1
    changes = PLAIN_PPO | {"general.episodes": 400}
    run = train(tmp_path / "trained", changes, normal_form(tmp_path, payoffs)).run_dir
    options = QUICK | {"method": "teams", "episodes": 4, "overrides": ["agent_policy.lr=1e-9"]}
    teams = {each["team"]: each for each in ermas.audit(run, 1, **options).teams}
    assert teams[UNTOUCHED_TEAM]["max_regret"] < teams["selfish"]["max_regret"] - 1
    assert teams[UNTOUCHED_TEAM]["planner_return"] > teams["selfish"]["planner_return"]


@pytest.mark.parametrize(("length", "sharing"), [(20, "separate"), (1000, "shared")])
def test_only_short_episodes_change_how_the_audits_agents_learn(length, sharing):
    whole_episodes = {"env.episode_length": length, "trainer.train_batch_size": 32_000}
    nominal = load_config("aie/taxpayers", overrides=whole_episodes).points[0].config
    config = adversaries.Adversaries(nominal, Request()).config
    assert config.agent_policy.sharing == sharing
    assert (config.trainer == nominal.trainer) == (sharing == "shared")


@pytest.mark.slow
def test_the_economy_is_audited_with_uncapped_taxes_and_labour_at_full_cost(tmp_path):
    tax = {"PeriodicBracketTax": {"period": 5, "tax_annealing_schedule": [100, 0.001]}}
    changes = PLAIN_PPO | {"env.energy_warmup_constant": 1000, "ermas.max_probes": 4}
    changes["env.components"] = [*ECONOMY["env.components"][:-1], tax]
    run = train(tmp_path, changes, ECONOMY).run_dir
    (point,) = ermas.audit(run, 1e6, episodes=4, probe_iterations=1, **QUICK).curve
    assert point["kind"] == "estimate" and point["lower_bound"] is None
    assert point["interval"][0] <= point["worst_case"] <= point["interval"][1]
    (ladder,) = (run / "audit/teams").glob("ladder-*")
    config = load_config(ladder / "resolved.yaml").points[0].config
    assert config.env.energy_warmup_constant == 0 and not config.env.tax.tax_annealing_schedule
    assert not config.general.train_planner
