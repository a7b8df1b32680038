import json

import numpy as np
import pytest
from scipy import stats
from support.runs import ECONOMY, PLAIN_PPO, configure, contents, normal_form, train, values

import ermas
from ermas.auditing import grids
from ermas.auditing.checks import summarise
from ermas.auditing.estimates import estimated_point
from ermas.config import load_config
from ermas.exact import markov_audit
from ermas.exact.regret import independent_regret
from ermas.methods.exact_regret import Strategies
from ermas.training.starts import load_weights

QUICK = {"effort": "quick", "device": "cpu", "progress": False}


def test_a_team_passes_only_where_its_whole_interval_is_within_epsilon():
    checks = [
        {"planner_return": value, "max_regret": regret, "regret_interval": [0, regret + 1]}
        for value, regret in [(5, 1), (-9, 10), (7, 3)]
    ]
    curve = [estimated_point(epsilon, checks) for epsilon in (-1, 1.5, 2, 10.5, 11)]
    assert [point["worst_case"] for point in curve] == [None, None, 5, 5, -9]
    assert "no team passed" in curve[1]["reason"]


def test_intervals_are_t_intervals_and_regret_is_never_negative():
    returns, gains = np.random.default_rng(0).normal([[0], [3]], size=(2, 20))
    check = summarise(returns, [gains, gains - 1])
    assert check["interval"] == pytest.approx(stats.ttest_1samp(returns, 0).confidence_interval())
    assert check["regret_interval"] == pytest.approx(
        stats.ttest_1samp(gains, 0).confidence_interval()
    )
    assert summarise(returns, [-gains])["regret_interval"] == [0, 0]


@pytest.mark.slow
def test_probes_catch_a_team_that_ignores_a_dominant_action(tmp_path):
    """The second agent's action 1 pays it and the planner 1, so its regret is 10 − their return."""
    payoffs = np.zeros((2, 2, 2, 3))
    payoffs[:, 1, :, 1:] = 1
    config = values(
        {"agent_policy.lr": 0.05, "ermas.max_probes": 1}, normal_form(tmp_path, payoffs)
    )
    options = QUICK | {"config": config, "method": "teams", "episodes": 1, "out": tmp_path / "out"}
    options["overrides"] = ["agent_policy.sharing=shared"]
    strict, loose = ermas.audit("uniform", [0.5, 10], **options).curve
    for team in json.loads((tmp_path / "out/audit.json").read_text())["teams"]:
        assert team["max_regret"] == pytest.approx(10 - team["planner_return"], abs=0.2)
    assert 10 - strict["worst_case"] <= 0.5 < 10 - loose["worst_case"]


def test_past_the_size_limit_the_audit_says_so_estimates_and_resumes(tmp_path, monkeypatch):
    run = train(tmp_path, changes := {"env.n_agents": 2, "ermas.teams": 2}).run_dir
    exact = ermas.audit(run, [5, 1000], **QUICK).curve
    monkeypatch.setattr(grids, "fits_exactly", lambda _: False)
    result = ermas.audit(run, [5, 1000], **QUICK)
    assert markov_audit.SIZE_LIMIT in result.notes[0] and "run's own agents" in result.notes[-1]
    assert exact[1]["lower_bound"] < result.curve[1]["worst_case"]
    assert not (run / "audit/witnesses.safetensors").exists()
    teams = json.loads((run / "audit/audit.json").read_text())["teams"]
    assert len(teams) == 3 and teams[0]["team"] == "selfish"
    assert result.curve[1]["worst_case"] == min(team["planner_return"] for team in teams)
    game, folder = Strategies(configure(changes).env), str(run / "audit" / teams[0]["run"])
    selfish = game.agents(load_weights(folder, "agent"))[0]
    regrets = independent_regret(game.game, selfish, game.planner(load_weights(folder, "planner")))[
        1
    ]
    assert teams[0]["regret_interval"] == pytest.approx([regrets.max()] * 2)
    before = contents(run / "audit/teams")
    assert ermas.audit(run, [5, 1000], **QUICK).curve == result.curve
    assert contents(run / "audit/teams") == before


@pytest.mark.slow
def test_the_economy_is_audited_with_uncapped_taxes_and_labour_at_full_cost(tmp_path):
    tax = {"PeriodicBracketTax": {"period": 5, "tax_annealing_schedule": [100, 0.001]}}
    changes = PLAIN_PPO | {"env.energy_warmup_constant": 1000, "ermas.max_probes": 4}
    changes["env.components"] = [*ECONOMY["env.components"][:-1], tax]
    run = train(tmp_path, changes, ECONOMY).run_dir
    (point,) = ermas.audit(run, 1e6, probe_iterations=1, **QUICK).curve
    assert point["kind"] == "estimate" and point["lower_bound"] is None
    assert point["interval"][0] <= point["worst_case"] <= point["interval"][1]
    config = load_config(run / "audit" / point["run"] / "resolved.yaml").points[0].config
    assert config.env.energy_warmup_constant == 0 and not config.env.tax.tax_annealing_schedule
    assert not config.general.train_planner
