import dataclasses

import numpy as np
import pytest
from support.tiny_markov import best_against_threats, brute_force, random_game, transitions

from ermas.exact.markov.induction import Recipe, build_profile
from ermas.exact.markov.profiles import JointPolicy, Profile, Witness, sparse_table
from ermas.exact.markov.recheck import Recheck, profile_regret, witness_regret
from ermas.exact.markov.regret import independent_regret
from ermas.exact.markov.security import security
from ermas.exact.markov.tables import fix_planner, joint_distribution
from ermas_envs.errors import InputError

VARIANTS = [{}, {"slip": 0.3}, {"override": 0.4}, {"agents": 3}, {"agents": 1}, {"actions": 3}]


def from_dense(tables):
    return JointPolicy.from_blocks((sparse_table(table), 1) for table in tables)


def random_joint(game, seed):
    shape = game.next_state.shape[1:-1]
    flat = np.random.default_rng(seed).dirichlet(
        np.full(np.prod(shape), 0.3), (game.horizon, game.states)
    )
    return Profile(from_dense(flat)), flat.reshape(*flat.shape[:2], *shape)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_independent_regret_equals_brute_force(variant):
    game, planner = random_game(1, **variant)
    shape = game.next_state.shape[:-1]
    policies = np.random.default_rng(2).dirichlet(np.ones(shape[1]), (game.n_agents, game.states))
    joint = np.broadcast_to(joint_distribution(policies).reshape(shape), (game.horizon, *shape))
    expected = brute_force(game, planner, joint)
    found = independent_regret(game, policies, planner)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-12)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_correlated_regret_equals_brute_force(variant):
    game, planner = random_game(3, **variant)
    profile, joint = random_joint(game, 4)
    found, expected = profile_regret(game, profile, planner), brute_force(game, planner, joint)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), atol=1e-12)


@pytest.mark.parametrize("concentration", [1.0, 0.005])
def test_stopping_early_changes_nothing(concentration):
    game, planner = random_game(5, states=9, actions=3, horizon=2000)
    policies = np.random.default_rng(6).dirichlet(np.full(3, concentration), (2, 9))
    joint = np.tile(joint_distribution(policies), (game.horizon, 1, 1))
    every_step = profile_regret(game, Profile(from_dense(joint)), planner)
    found = independent_regret(game, policies, planner)
    np.testing.assert_allclose(np.hstack(found), np.hstack(every_step), rtol=0, atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_regret_under_threats_equals_a_search_of_all_histories(seed):
    game, planner = random_game(seed, states=4)
    threats = tuple(random_joint(game, seed + k)[0].policy for k in (10, 20))
    profile = Profile(random_joint(game, seed)[0].policy, threats)
    returns, regrets = profile_regret(game, profile, planner)
    best = [best_against_threats(game, planner, profile, agent) for agent in range(2)]
    np.testing.assert_allclose(returns[:2] + regrets, best, atol=1e-12)


def test_a_lottery_is_measured_against_a_deviator_who_sees_the_draw():
    game, planner = random_game(7)
    (first, first_joint), (second, second_joint) = random_joint(game, 8), random_joint(game, 9)
    found = witness_regret(game, Witness(np.array([0.25, 0.75]), (first, second)), planner)
    each = [np.hstack(brute_force(game, planner, joint)) for joint in (first_joint, second_joint)]
    np.testing.assert_allclose(np.hstack(found), 0.25 * each[0] + 0.75 * each[1], atol=1e-12)


@pytest.mark.parametrize("patience", [1, 1000])
def test_security_value_lies_between_defence_and_threat(patience):
    game, planner = random_game(11, states=6, agents=3, actions=3, horizon=30, slip=0.1)
    tables = fix_planner(game, planner)
    for agent in range(3):
        exact, found = security(tables, agent, 1000), security(tables, agent, patience)
        assert exact.guaranteed == pytest.approx(exact.punished[0] @ game.start, abs=1e-6)
        assert found.guaranteed - 1e-6 <= exact.guaranteed <= found.punished[0] @ game.start + 1e-6
        returns, regrets = profile_regret(game, Profile(found.threat), planner)
        assert returns[agent] + regrets[agent] == pytest.approx(found.punished[0] @ game.start)


def test_unlimited_allowance_reaches_the_unconstrained_minimum():
    game, planner = random_game(12, states=5, horizon=8)
    table, values = transitions(game, planner).reshape(5, 4, 5), np.zeros(5)
    for _ in range(game.horizon):
        values = (table @ (game.rewards[:, -1] + values)).min(axis=1)
    built = build_profile(fix_planner(game, planner), Recheck(game, planner), Recipe(1e4))
    assert profile_regret(game, built, planner)[0][-1] == pytest.approx(game.start @ values)


@pytest.mark.parametrize("bad", [np.ones((2, 2)), np.full((3, 2), 0.5), np.full((2, 2), np.nan)])
def test_a_planner_that_is_not_a_policy_is_refused(bad):
    with pytest.raises(InputError, match="the planner's policy"):
        independent_regret(random_game(0)[0], np.full((2, 2, 2), 0.5), bad)


def test_a_profile_of_another_game_is_refused():
    game, planner = random_game(0)
    with pytest.raises(InputError, match="does not fit a game with 4 steps"):
        profile_regret(dataclasses.replace(game, horizon=4), random_joint(game, 0)[0], planner)
