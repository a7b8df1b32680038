"""With the same actions and draws, every step agrees with ai-economist 1.7.1."""

import json

import lz4.frame
import numpy as np
import pytest
from support.economy_play import economy, random_actions
from support.foundation_twin import Twin

from ermas_envs.economy import arrays as at
from ermas_envs.economy.components import US_FEDERAL
from ermas_envs.economy.maps import FOUNDATIONS_DEFAULT
from ermas_envs.economy.settings import EconomySettings

pytestmark = pytest.mark.slow

ANNEALED = {"tax_annealing_schedule": [-1, 0.2]}
FIXED = {"tax_model": "fixed-bracket-rates", "fixed_bracket_rates": [0.1, 0.7, 0.3, 0.2, 0.9]}
SAEZ = {"tax_model": "saez", "period": 4}
LOGNORMAL = {name: {"skill_dist": "lognormal"} for name in ("Build", "Gather")}
SHORT_ORDERS = {"ContinuousDoubleAuction": {"order_duration": 4, "max_num_orders": None}}
CASES = {
    "reference": EconomySettings(env_layout_file=FOUNDATIONS_DEFAULT),
    "annealed planner": economy(tax=ANNEALED, planner_gets_spatial_info=False),
    "free market": economy(
        tax={"disable_taxes": True}, energy_warmup_constant=20, energy_warmup_method="auto"
    ),
    "federal, two agents": economy(
        tax={"tax_model": US_FEDERAL, **ANNEALED},
        n_agents=2,
        energy_warmup_constant=2,
        multi_action_mode_agents=True,
        planner_reward_type="inv_income_weighted_utility",
    ),
    "fixed, ten agents": economy(
        tax={**FIXED, "bracket_spacing": "log", "top_bracket_cutoff": 24},
        keys=LOGNORMAL,
        n_agents=10,
        fixed_four_skill_and_loc=False,
        full_observability=True,
        planner_reward_type="inv_income_weighted_coin_endowments",
    ),
    "saez": economy(tax=SAEZ, n_agents=10),
    "saez, fixed elasticity": economy(
        tax={**SAEZ, **ANNEALED, "saez_fixed_elas": 3, "pareto_weight_type": "uniform"}, n_agents=10
    ),
    "reordered, unflattened": economy(
        order=("Gather", "PeriodicBracketTax", "ContinuousDoubleAuction", "Build"),
        tax={"bracket_spacing": "linear", "top_bracket_cutoff": 20, "rate_min": 0.1},
        keys=SHORT_ORDERS,
        n_agents=11,
        multi_action_mode_agents=True,
        multi_action_mode_planner=False,
        flatten_observations=False,
        allow_observation_scaling=False,
        mobile_agent_observation_range=2,
        mixing_weight_gini_vs_coin=0.4,
    ),
    "thirty agents": economy(n_agents=30, episode_length=30),
}


def assert_same(ours, theirs, where=""):
    """Nested mappings and lists agree, numbers within rounding."""
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs), where
        for key, value in theirs.items():
            assert_same(ours[key], value, f"{where}/{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), where
        for index, value in enumerate(theirs):
            assert_same(ours[index], value, f"{where}/{index}")
    elif ours != theirs:
        assert ours == pytest.approx(theirs, rel=1e-6, abs=1e-7, nan_ok=True), where


def assert_same_view(game, seen):
    for role, names in ("agent", map(str, range(game.spec.n_agents))), ("planner", "p"):
        features, mask = game.observe(role)
        for seat, name in enumerate(names):
            theirs = dict(seen[name])
            assert np.array_equal(mask[0, seat], theirs.pop("action_mask")), name
            for key in [key for key, value in theirs.items() if isinstance(value, dict)]:
                theirs |= {f"{key}/{inner}": value for inner, value in theirs.pop(key).items()}
            assert [field.name for field in game.spec.role(role).fields] == sorted(theirs)
            expected = np.concatenate([np.ravel(theirs[key]) for key in sorted(theirs)])
            assert np.allclose(features[0, seat], expected, rtol=1e-5, atol=1e-6), name


def step_both(game, generator, recorder):
    settings = game.settings[0]
    agents, planner = (random_actions(game, role, generator) for role in ("agent", "planner"))
    actions = {
        str(index): action.tolist() if settings.multi_action_mode_agents else int(action[0])
        for index, action in enumerate(agents[0])
    }
    if game.planner_acts and settings.tax.planner_decides:
        chosen = planner[0, 0].tolist()
        actions["p"] = chosen if settings.multi_action_mode_planner else chosen[0]
    game.copy_generator()
    seen, rewards, done, _ = game.oracle.step(actions)
    game.step(agents, planner)
    recorder.after_step(agents, planner)
    assert game.drew_as_much()
    if game.saez:
        game.adopt_saez_rates()
    assert_same(game.rewards[0].tolist(), [rewards[name] for name in [*seen]], "rewards")
    assert bool(game.done[0]) == done["__all__"]
    assert_same_view(game, seen)


@pytest.mark.parametrize("case", CASES)
def test_whole_episodes_agree_with_foundation(case, tmp_path):
    settings, generator = CASES[case], np.random.default_rng(0)
    game, totals = Twin(settings), np.zeros(3)
    np.random.seed(0)
    for episode in range(4 if game.saez else 1 if case == "reference" else 3):
        game.copy_generator()
        seen = game.oracle.reset(force_dense_logging=True)
        game.restart() if episode else game.reset(np.zeros(1, np.int64))
        assert game.drew_as_much()
        assert_same_view(game, seen)
        recorder = game.recorder()
        for _ in range(settings.episode_length):
            step_both(game, generator, recorder)
        ours, theirs = game.metrics()[0], game.oracle.previous_episode_metrics
        assert_same({name: ours[name] for name in theirs}, theirs)
        totals += ours["Trade/n_trades"], ours["Build/total_builds"], 0
        totals[2] += ours.get("PeriodicTax/total_collected_taxes", settings.tax.disable_taxes)
        log = json.loads(lz4.frame.decompress(recorder.save(tmp_path / "e", False)[0].read_bytes()))
        expected = game.oracle.previous_episode_dense_log
        for events in expected["Build"]:
            events.sort(key=lambda event: event["builder"])
        assert_same(log, expected)
        if game.saez and episode == 1:
            tax = game.oracle.get_component("PeriodicBracketTax")
            tax.set_global_saez_buffer(list(tax.get_local_saez_buffer()))
            game.synchronise()
    assert totals.all(), "trades, builds and taxes must all have happened"
    if game.saez:
        assert game.economy.brackets[0, :, at.SAEZ_AVERAGE].any(), "the formula must have run"
