"""Seeded property tests against rational arithmetic that shares no code with the audit."""

import dataclasses
from fractions import Fraction

import numpy as np
import pytest
from support.brute_force import assert_encloses, cheapest_lottery, exactly, gain_rows
from support.tiny_markov import random_game

from ermas.exact.markov.audit import audit_markov
from ermas.exact.markov.regret import independent_regret
from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form import rational
from ermas_envs.markov import MarkovGame


def true_worst_case(payoffs, costs, epsilon, correlated=False):
    return cheapest_lottery(costs.ravel(), gain_rows(payoffs, correlated), epsilon)


def game_with_outliers(seed, shapes=((2, 3), (3, 3), (4, 2), (2, 2, 2))):
    rng = np.random.default_rng(seed)
    shape = shapes[seed % len(shapes)]
    payoffs = rng.integers(10, size=(*shape, len(shape))).astype(float)
    cells = rng.choice(payoffs.size, rng.integers(1, 4), replace=False)
    payoffs.flat[cells] += rng.choice([-1, -1, 1]) * 10.0 ** rng.choice([6, 8, 10, 13, 15, 30])
    return payoffs


@pytest.mark.parametrize(
    ("seed", "concept"),
    [*((seed, "coarse") for seed in range(40)), *((s, "correlated") for s in range(1, 40, 4))],
)
def test_a_game_with_outliers_gets_its_true_worst_case(seed, concept):
    payoffs = game_with_outliers(seed)
    table = exactly(payoffs)
    for point in audit_normal_form(payoffs, [-0.25, 0, 0.5], concept=concept):
        truth = true_worst_case(table, table.sum(axis=-1), point.epsilon, concept == "correlated")
        assert point.kind == "exact"
        assert point.worst_case == (None if truth is None else float(truth))


@pytest.mark.parametrize("seed", range(16))
def test_a_planners_worst_case_is_true_despite_outliers(seed):
    payoffs = game_with_outliers(seed, [(3, 2, 2), (2, 3, 2)])
    table = exactly(payoffs)[:, :, 0] * Fraction(1, 3) + exactly(payoffs)[:, :, 1] * Fraction(2, 3)
    (point,) = audit_normal_form(payoffs, [0], planner=2, strategy=[1 / 3, 2 / 3], rounds=7)
    assert point.worst_case == float(7 * true_worst_case(table, table[..., 2], 0))


@pytest.mark.parametrize(("method", "seeds"), [("program", 40), ("sampler", 8)])
@pytest.mark.slow
def test_floating_point_alone_never_proves_a_false_interval(monkeypatch, method, seeds):
    monkeypatch.setattr(rational, "WORK_LIMIT", -1)
    monkeypatch.setattr("ermas.exact.normal_form.sampling.SAMPLING_BUDGET", 50_000)
    witnesses = 0
    for payoffs in map(game_with_outliers, range(seeds)):
        table = exactly(payoffs)
        for point in audit_normal_form(payoffs, [-0.25, 0, 0.5], method=method):
            assert_encloses(point, true_worst_case(table, table.sum(axis=-1), point.epsilon))
            assert point.witness is not None or point.reason
            if point.witness is not None:
                witnesses += 1
                gains = gain_rows(table) @ exactly(point.witness.ravel())
                assert max(gains) <= point.epsilon + 1e-7
    assert witnesses >= seeds


@pytest.mark.parametrize("method", ["program", "sampler"])
@pytest.mark.parametrize("seed", range(6))
def test_a_constant_in_a_players_payoffs_only_shifts_the_worst_case(monkeypatch, seed, method):
    monkeypatch.setattr("ermas.exact.normal_form.sampling.SAMPLING_BUDGET", 50_000)
    rng = np.random.default_rng(seed)
    payoffs = rng.integers(80, size=(3, 3, 2, 3)) / 8
    offsets = np.append(rng.choice([-1e13, 1e8, 1e11], 2), 1e9)
    options = {"planner": 2, "strategy": [0.25, 0.75], "method": method}
    plain, shifted = (audit_normal_form(payoffs + c, [0, 0.5], **options) for c in (0, offsets))
    table = exactly(payoffs)[:, :, 0] / 4 + exactly(payoffs)[:, :, 1] * 3 / 4
    for old, new in zip(plain, shifted, strict=True):
        assert_encloses(old, true_worst_case(table, table[..., 2], old.epsilon))
        assert new.kind == old.kind
        assert new.worst_case - 1e9 == pytest.approx(old.worst_case, abs=1e-6)
        assert new.lower_bound - 1e9 == pytest.approx(old.lower_bound, abs=1e-6)


@pytest.mark.parametrize("zero_sum", [False, True])
def test_a_game_with_one_very_long_side_is_solved_exactly(zero_sum):
    payoffs = np.random.default_rng(0).random((2, 9000, 2))
    if zero_sum:
        payoffs[..., 1] = -payoffs[..., 0]
    (point,) = audit_normal_form(payoffs, [0])
    assert point.kind == "exact" and point.max_regret <= 0
    for agent in range(2):
        own, others = np.moveaxis(payoffs[..., agent], agent, 0), point.witness.sum(axis=agent)
        assert (own @ others).max() <= (payoffs[..., agent] * point.witness).sum() + 1e-12


def test_a_large_game_with_a_small_witness_needs_few_rows_and_columns():
    """Every step up from 0 costs a player 0.001, so regret is only spent, never forced."""
    steps = np.stack(np.meshgrid(*[np.arange(700)] * 2, indexing="ij"), axis=-1)
    (point,) = audit_normal_form(-steps / 1000, [0.25], method="program")
    assert point.worst_case == pytest.approx(-0.5) and point.kind == "exact"


def one_step_game(payoffs):
    """A Markov game whose states are the profiles, so that its truth is the normal form's."""
    shape, states = payoffs.shape[:-1], payoffs[..., 0].size
    moves = np.broadcast_to(np.arange(states).reshape(*shape, 1), (states, *shape, 1))
    seen = np.zeros((states, 2), np.int32)
    rewards = payoffs.reshape(states, -1)
    return MarkovGame(moves.astype(np.int32), rewards, np.eye(states)[0], 1, seen)


@pytest.mark.slow
def test_a_markov_game_with_outliers_never_gets_a_false_interval():
    witnesses = 0
    for seed in range(30):
        payoffs = game_with_outliers(seed, [(3, 3, 1)])[:, :, 0]
        table, game = exactly(payoffs), one_step_game(payoffs)
        for point in audit_markov(game, np.ones((9, 1)), [0, 0.5], effort="quick"):
            assert_encloses(point, true_worst_case(table, table[..., 2], point.epsilon))
            witnesses += point.witness is not None
    assert witnesses > 30  # The other points say that rounding left no witness proven.


@pytest.mark.parametrize(("seed", "scale"), [(0, 1), (1, 1), (1, 2.0**-32), (2, 2.0**-32)])
def test_offsets_and_units_leave_a_markov_audit_as_it_is(seed, scale):
    game, planner = random_game(seed, states=4, horizon=6)
    game = dataclasses.replace(game, rewards=np.round(64 * game.rewards) / 64)
    moved = dataclasses.replace(game, rewards=scale * (game.rewards + np.array([1e12, -1e9, 1e7])))
    curves = audit_markov(game, planner, [0, 0.5]), audit_markov(moved, planner, [0, 0.5 * scale])
    for old, new in zip(*curves, strict=True):
        assert new.kind == old.kind
        assert new.worst_case / scale - 6e7 == pytest.approx(old.worst_case, abs=1e-6)
        assert new.lower_bound / scale - 6e7 == pytest.approx(old.lower_bound, abs=1e-6)
    teams = np.random.default_rng(seed).dirichlet([1, 1], (2, 4))
    if scale == 1:
        regrets = [independent_regret(each, teams, planner)[1] for each in (game, moved)]
        np.testing.assert_allclose(*regrets, atol=1e-9)
