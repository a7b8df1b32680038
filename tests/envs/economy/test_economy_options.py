"""Accrual rewards, wages from a file, drawn risk aversions and schedules, and a tax rule."""

import itertools

import numpy as np
import pytest
from support.economy_play import economy, play, random_actions, started
from support.resuming import train_with_stops
from support.runs import ECONOMY, PLAIN_PPO, assert_same_run, train

from ermas.config import load_config
from ermas.trials.nominal import nominal_config
from ermas_envs.commitment.settings import CommittedSettings
from ermas_envs.device import CPU
from ermas_envs.economy import arrays as at
from ermas_envs.economy.components import COMPONENT_NAMES
from ermas_envs.errors import InputError

COMPACT = {"observations": "compact"}
FLAT = {"tax_model": "fixed-bracket-rates", "fixed_bracket_rates": [0.6] * 7}
WAGES = "wage,weight\n30,1\n10,2\n15,1\n99,0\n"


def wealth(game):
    return game.economy.accounts[..., [at.COIN, at.ESCROW]].sum(-1)


@pytest.mark.parametrize("length", [100, 95])
@pytest.mark.parametrize("order", [COMPONENT_NAMES, COMPONENT_NAMES[::-1]])
@pytest.mark.parametrize("tax", [{}, FLAT, {"tax_model": "saez"}])
def test_accrual_rewards_sum_to_foundations_over_an_episode(length, order, tax):
    rewards = []
    for accrual in (False, True):
        settings = economy(order, tax, episode_length=length, accrual_rewards=accrual, **COMPACT)
        rewards.append(play(started([settings], 4), 2 * length).reshape(2, length, 4, 5))
    foundation, accrued = rewards
    assert accrued.sum(1) == pytest.approx(foundation.sum(1), abs=1e-9)
    assert abs(accrued - foundation)[..., :-1].max() > 0.5
    assert (accrued[..., -1] == foundation[..., -1]).all()


def test_an_accrual_reward_is_the_change_in_utility_after_the_tax_that_is_due():
    game = started([economy(tax=FLAT, accrual_rewards=True, **COMPACT)], 4)

    def utility():
        due = 0.6 * np.maximum(wealth(game) - game.economy.accounts[..., at.BASE], 0)
        coin = wealth(game) - due + due.mean(1, keepdims=True)
        return (coin**0.77 - 1) / 0.77 - 0.21 * game.economy.accounts[..., at.LABOUR]

    for step in range(40):
        before, rewards = utility(), play(game, 1, step)[0]
        assert rewards[:, :-1] == pytest.approx(utility() - before, abs=1e-9)


def with_wages(folder, text=WAGES, **keys):
    (folder / "wages.csv").write_text(text, "utf-8")
    keys |= {"env_name": "aie", "wages_file": str(folder / "wages.csv"), **COMPACT}
    return load_config({"env": keys}).points[0].config.env


def test_each_rank_earns_its_expected_wage(tmp_path):
    draws = np.sort(list(itertools.product([10, 10, 15, 30], repeat=4)))
    pay = started([with_wages(tmp_path, wage_scale=2)]).economy.accounts[..., at.PAY]
    assert np.sort(pay[0]) == pytest.approx(2 * draws.mean(0))


def test_without_ranks_each_agent_draws_its_wage(tmp_path):
    game = started([with_wages(tmp_path, fixed_four_skill_and_loc=False)], 500)
    levels, counts = np.unique(game.economy.accounts[..., at.PAY], return_counts=True)
    assert levels.tolist() == [10, 15, 30]
    assert counts / 2000 == pytest.approx([0.5, 0.25, 0.25], abs=0.04)


def test_a_spreadsheets_wages_are_the_same(tmp_path):
    text = "\ufeffSurvey of 2020\r\n\r\nName;Wage\r\nAda;10,5\r\nBo;30\r\n;\r\n"
    assert with_wages(tmp_path, text).wages().levels.tolist() == [10.5, 30]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pay\n10\n", r"wages\.csv:1: there is no column 'wage'"),
        ("wage\n10\n\n0\n", r"wages\.csv:4: the wage is 0, but must be positive"),
        ("wage\n-3\n", r"wages\.csv:2: the wage is -3"),
        ("wage\n10\n1e300\n", r"wages\.csv:3: .* at most 1e\+12"),
        ("wage,weight\n10,1\n12,-1\n", r"wages\.csv:3: the column weight"),
        ("wage,weight\n10,0\n", "every weight is 0"),
    ],
)
def test_a_fault_in_the_wages_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"env\.wages_file: .*{message}"):
        with_wages(tmp_path, text)


def test_agents_see_the_risk_aversion_that_their_episode_drew():
    game = started([economy(eta_spread=0.12, starting_agent_coin=0, **COMPACT)], 200)
    seen = []
    for _ in range(2):
        game.restart()
        eta = game.observe("agent").features[..., -1].astype(float)
        returns = play(game, 100).sum(0)[:, :-1]
        labour = 0.21 * game.economy.accounts[..., at.LABOUR]
        utility = wealth(game) ** (1 - eta) / (1 - eta) - labour
        assert returns == pytest.approx(2000 ** (eta - 0.23) * utility, abs=1e-3)
        assert 0.11 <= eta.min() < 0.12 and 0.34 < eta.max() <= 0.35
        seen.append(eta)
    assert (seen[0] != seen[1]).all()


def test_a_teams_environments_can_draw_one_risk_aversion_together():
    game = started([economy(eta_spread=0.12, eta_together=True, **COMPACT)] * 3, 4)
    eta = game.observe("agent").features[:, 0, -1].reshape(3, 4)
    assert (eta == eta[:, :1]).all() and len(set(eta[:, 0])) == 3


def test_varied_taxes_range_from_a_free_market_to_high_rates_and_some_follow_output():
    game = started([economy(tax={"tax_model": "varied"}, **COMPACT)], 400)
    assert not game.spec.planner.has_choice
    rates = []
    for steps in (1, 50, 50):
        play(game, steps)
        rates.append(game.economy.brackets[..., at.RATE].copy())
    first, later, next_episode = rates
    assert first.min() == 0 and first.max() == 1
    assert (first.max(1) == 0).mean() > 0.02 and (first.min(1) > 0.7).mean() > 0.05
    assert 0.4 < (first == later).all(1).mean() < 0.65
    assert (first != next_episode).any(1).mean() > 0.95


def test_incentives_are_the_worth_of_coin_and_of_a_house_after_tax():
    game = started([economy(tax=FLAT, observe_incentives=True, eta_spread=0, **COMPACT)], 4)
    play(game, 25)
    features, places = game.observe("agent").features, game.spec.agent.slices()
    accounts, coin = game.economy.accounts, (1 + wealth(game)) ** -0.23
    earns = wealth(game) >= accounts[..., at.BASE]
    kept = 1 - 0.6 * 3 / 4  # A quarter of one's own tax comes back.
    worth = [np.e * coin, np.e * coin * kept, coin * kept * accounts[..., at.PAY] / (12 * 0.21)]
    seen = np.exp(features[..., places["incentives"]])
    assert earns.any() and seen[earns] == pytest.approx(np.stack(worth, -1)[earns], rel=1e-3)
    assert features[..., places["eta"]] == pytest.approx(0.23)


def test_test_agents_keep_seeing_eta_but_it_is_no_longer_drawn():
    config = load_config({"env": {"env_name": "aie", "eta_spread": 0.1}}).points[0].config
    assert nominal_config(config).env.eta_spread == 0
    with pytest.raises(InputError, match=r"eta_spread: η would range from -0\.07"):
        config.updated({"env.eta_spread": 0.3})


def committed(settings, action):
    settings = CommittedSettings(inner=settings)
    game = settings.game_class()([settings], 2, CPU)
    game.reset(np.arange(2))
    game.commit(np.tile(np.array(action, game.spec.planner.action_dtype), (2, 1, 1)))
    return game


def rates_by_period(game):
    """Each period's rates, with the mean wealth at its start."""
    generator = np.random.default_rng(0)
    for _ in range(10):
        mean_wealth = wealth(game.inner).mean(1, keepdims=True)
        for _ in range(10):
            game.step(random_actions(game, "agent", generator), None)
        yield game.inner.economy.brackets[..., at.RATE], mean_wealth


def test_a_committed_schedule_holds_in_every_period():
    game = committed(economy(**COMPACT), range(1, 8))
    assert game.spec.agent == game.inner.spec.agent
    for rates, _ in rates_by_period(game):
        assert rates == pytest.approx(np.tile(0.05 * np.arange(7), (2, 1)))


def test_a_rules_rates_follow_wealth_within_their_range():
    bases = np.linspace(0, 0.75, 7)
    settings = economy(tax={"tax_model": "rule", "rate_max": 0.75}, **COMPACT)
    for growth in (0.0, 2.0):
        game = committed(settings, [*bases, 0.5, growth])
        for period, (rates, mean_wealth) in enumerate(rates_by_period(game)):
            surplus = np.log((1 + mean_wealth) / (1 + 15 + growth * 10 * period))
            assert rates == pytest.approx(np.clip(bases + 0.5 * surplus, 0, 0.75), abs=1e-6)
        assert abs(surplus).min() > 0.1


@pytest.mark.parametrize(
    ("knots", "expected"),
    [
        ([0.3], [0.3] * 7),
        ([0.0, 0.6], [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6]),
        ([0.1, 0.7, 0.4], [0.1, 0.3, 0.5, 0.7, 0.6, 0.5, 0.4]),
    ],
)
def test_a_rules_bases_lie_on_lines_between_its_knots(knots, expected):
    settings = economy(tax={"tax_model": "rule", "rule_knots": len(knots)}, **COMPACT)
    assert len(settings.spec().planner.bounds) == len(knots) + 2
    for rates, _ in rates_by_period(committed(settings, [*knots, 0.0, 1.0])):
        assert rates == pytest.approx(np.tile(expected, (2, 1)), abs=1e-6)


@pytest.mark.parametrize("growth", [0.0, 2.0])
def test_a_given_growth_acts_as_if_the_planner_had_chosen_it(growth):
    rule = {"tax_model": "rule", "rule_knots": 2}
    given = economy(tax=rule | {"rule_growth": growth}, **COMPACT)
    assert given.spec().planner.bounds[2:] == ((0, 1),)
    assert economy(tax=rule).spec().planner.bounds[2:] == ((-1, 1), (0, 1.5))
    games = [
        committed(given, [0.2, 0.6, 0.5]),
        committed(economy(tax=rule, **COMPACT), [0.2, 0.6, 0.5, growth]),
    ]
    first, second = ([rates.copy() for rates, _ in rates_by_period(game)] for game in games)
    assert np.array_equal(first, second) and np.ptp(first, axis=0).max() > 0.05


def test_more_knots_than_brackets_are_refused():
    with pytest.raises(ValueError, match="above the 7 tax brackets"):
        economy(tax={"tax_model": "rule", "rule_knots": 8})


@pytest.mark.slow
@pytest.mark.parametrize("model", ["model_wrapper", "rule", "varied"])
def test_a_run_with_all_options_resumes_exactly_but_not_with_other_wages(
    tmp_path, monkeypatch, model
):
    monkeypatch.setattr("ermas.training.loop.SECONDS_BETWEEN_CHECKPOINTS", 0)
    (wages := tmp_path / "wages.csv").write_text(WAGES)
    tax = {"PeriodicBracketTax": {"period": 5, "tax_model": model}}
    changes = PLAIN_PPO | {"env.components": ["Build", "Gather", tax], "general.episodes": 6}
    changes |= {"env.wages_file": str(wages), "env.fixed_four_skill_and_loc": False}
    changes |= {"env.accrual_rewards": True, "env.eta_spread": 0.1, "env.eta_together": True}
    changes |= {"env.observe_incentives": True, "general.planner_commits": model != "varied"}
    train(tmp_path / "whole", changes, ECONOMY)
    train_with_stops(tmp_path / "stopped", changes, ECONOMY, monkeypatch, [3, 5])
    assert_same_run(tmp_path / "whole", tmp_path / "stopped")
    wages.write_text(WAGES.replace("30", "31"))
    with pytest.raises(InputError, match=r"wages\.csv"):
        train(tmp_path / "whole", changes | {"general.episodes": 8}, ECONOMY)
