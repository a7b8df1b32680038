import numpy as np
import pytest
from scipy.optimize import linprog
from support.brute_force import gain_rows as whole_deviations

from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form import sampling, solver
from ermas.exact.normal_form.no_regret import sample_decoupled, sample_per_deviation
from ermas_envs.errors import InputError

CHICKEN = np.array([[[6, 6], [2, 7]], [[7, 2], [0, 0]]])


def random_games(count, shape, seed=0):
    return np.random.default_rng(seed).uniform(size=(count, *shape, len(shape)))


def gain_rows(payoffs, player):
    shape = payoffs.shape[:-1]
    return np.array(
        [
            [
                payoffs[(*at[:player], action, *at[player + 1 :], player)] - payoffs[(*at, player)]
                for at in np.ndindex(shape)
            ]
            for action in range(shape[player])
        ]
    )


def joint_regret(payoffs, joint):
    players = range(joint.ndim)
    regrets = np.array([(gain_rows(payoffs, k) @ joint.ravel()).max() for k in players])
    return np.tensordot(joint, payoffs, joint.ndim), regrets


@pytest.mark.parametrize("shape", [(3,), (1, 4), (4, 3), (2, 3, 4)])
def test_program_equals_one_written_out_by_loops(shape):
    (payoffs,) = random_games(1, shape)
    rows = [gain_rows(payoffs, player) for player in range(len(shape))]
    matrix, costs = np.vstack(rows), payoffs.sum(axis=-1).ravel()
    for point in audit_normal_form(payoffs, [0.3, 0, 0.1]):
        expected = linprog(costs, matrix, [point.epsilon] * len(matrix), [costs * 0 + 1], [1]).fun
        assert point.worst_case == pytest.approx(expected) and point.kind == "exact"
        regrets = [(each @ point.witness.ravel()).max() for each in rows]
        np.testing.assert_allclose(point.regrets, regrets, atol=1e-12)
        assert point.max_regret <= point.epsilon + 1e-9


@pytest.mark.parametrize("fractions", [True, False])
@pytest.mark.parametrize("concept", ["coarse", "correlated"])
@pytest.mark.parametrize("shape", [(4, 4), (2, 3, 3), (5, 2)])
def test_adding_rows_and_columns_as_needed_meets_the_whole_program(
    monkeypatch, shape, concept, fractions
):
    monkeypatch.setattr(solver, "FEW_PROFILES", 0)
    monkeypatch.setattr("ermas.exact.program.FEW_DEVIATIONS", 0)
    monkeypatch.setattr("ermas.exact.program.NEW_PLAYS", 2)
    if not fractions:
        monkeypatch.setattr(solver, "solve_exactly", lambda *_: None)
    for payoffs in random_games(4, shape):
        matrix, costs = whole_deviations(payoffs, concept == "correlated"), payoffs.sum(-1).ravel()
        for point in audit_normal_form(payoffs, [-0.02, 0, 0.05], concept=concept):
            whole = linprog(costs, matrix, [point.epsilon] * len(matrix), [costs * 0 + 1], [1])
            assert point.kind == "exact" and point.worst_case == pytest.approx(whole.fun)
            if whole.success:
                assert point.max_regret == pytest.approx(max(matrix @ point.witness.ravel()))


def test_in_a_first_price_auction_the_concept_decides_the_revenue():
    """Both bidders value the good at 1. Coarse play can keep the revenue near 1 − 2/e."""
    bids = np.stack(np.meshgrid(*[np.arange(21) / 20] * 2, indexing="ij"), axis=-1)
    price = bids.max(axis=-1, keepdims=True)
    shares = (bids == price) / (bids == price).sum(axis=-1, keepdims=True)
    game = np.concatenate([shares * (1 - price), price], axis=-1)[:, :, None]
    coarse, correlated = (
        audit_normal_form(game, [0], planner=2, strategy=[1], concept=concept)[0]
        for concept in ("coarse", "correlated")
    )
    assert coarse.worst_case == pytest.approx(1 - 2 / np.e, abs=0.04) and coarse.kind == "exact"
    assert correlated.worst_case == pytest.approx(0.9) and correlated.kind == "exact"


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 2), {"concept": "nash"}, "choose coarse or correlated"),
        ((2, 2), {"concept": "correlated", "method": "sampler"}, "only coarse"),
        ((2, 9000), {"concept": "correlated"}, "81,000,004, and the limit is 2,000,000"),
    ],
)
def test_a_concept_that_cannot_be_solved_is_refused(shape, options, message):
    with pytest.raises(InputError, match=message):
        audit_normal_form(np.zeros((*shape, 2)), [0], **options)


def test_the_worked_example_of_the_docs():
    impossible, exact, loose, free = audit_normal_form(CHICKEN, [-1, 0, 0.5, 2])
    assert impossible.infeasible and impossible.worst_case is None
    assert [each.worst_case for each in (exact, loose, free)] == pytest.approx([7.2, 5.4, 0])
    np.testing.assert_allclose(exact.witness, [[0, 0.4], [0.4, 0.2]], atol=1e-9)
    np.testing.assert_allclose(loose.witness, [[0, 0.3], [0.3, 0.4]], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_units_and_rounds_only_scale_the_result(scale):
    (point,) = audit_normal_form(scale * CHICKEN, [50 * scale], rounds=100)
    assert point.worst_case / scale == pytest.approx(540)


def test_the_planner_is_fixed_and_only_its_payoff_counts():
    (mixed,) = audit_normal_form(CHICKEN, [0], planner=0, strategy=[0.5, 0.5])
    assert mixed.worst_case == pytest.approx(6.5)  # The agent's best reply is to swerve.
    swerve, dare = (audit_normal_form(CHICKEN, [0, 1], planner=1, strategy=s) for s in np.eye(2))
    assert [point.worst_case for point in (*swerve, *dare)] == pytest.approx([2, 2, 7, 3.5])


@pytest.mark.slow
def test_per_deviation_sampler_is_within_one_percent_on_100_games():
    games, epsilons = random_games(100, (4, 4)), np.array([0, 0.1])
    best = [[point.worst_case for point in audit_normal_form(game, epsilons)] for game in games]
    ranges = np.ptp(games.reshape(100, -1), axis=1)[:, None]
    strong, decoupled = sample_per_deviation(games, epsilons), sample_decoupled(games, epsilons)
    assert np.all(np.abs(strong.value - best) <= 0.01 * ranges)
    assert np.all(strong.regrets.max(axis=-1) - epsilons <= 0.01 * ranges)
    assert np.abs(decoupled.value - best).mean() > np.abs(strong.value - best).mean()


@pytest.mark.parametrize("sampler", [sample_per_deviation, sample_decoupled])
def test_samples_carry_their_real_regret_and_ignore_their_batch(sampler):
    games = 30 * random_games(3, (2, 3, 2)) - 7
    batch, alone = sampler(games, [0, 3], iterations=100), sampler(games[1:2], [3], iterations=100)
    np.testing.assert_allclose(batch.joint[1, 1], alone.joint[0, 0], atol=1e-9)
    returns, regrets = joint_regret(games[1], alone.joint[0, 0])
    assert [returns.sum(), *regrets] == pytest.approx([alone.value[0, 0], *alone.regrets[0, 0]])


def test_decoupled_agents_trade_their_slack_for_harm():
    samples = sample_decoupled(CHICKEN[None], [0, 3])
    assert samples.value[0, 1] < 0.1 < samples.value[0, 0]


def test_decoupled_excess_regret_shrinks_as_the_run_grows():
    games = random_games(20, (3, 3))
    short, long = (sample_decoupled(games, [0], iterations=count) for count in (200, 3200))
    assert long.regrets.max(axis=-1).mean() < short.regrets.max(axis=-1).mean() / 2


def test_a_game_too_large_for_the_program_is_enclosed_by_sampling(monkeypatch):
    (payoffs,) = random_games(1, (13, 13))
    exact = audit_normal_form(payoffs, [0, 0.1])
    monkeypatch.setattr(solver, "MAX_PROGRAM_ENTRIES", 0)
    monkeypatch.setattr(solver, "BRIEF", solver.BRIEF._replace(rounds=0))
    monkeypatch.setattr(solver, "solve_exactly", lambda *_: None)
    monkeypatch.setattr(sampling, "REPAIR_ENTRIES", 26 * 5)
    impossible, *sampled = audit_normal_form(payoffs, [-0.9, 0, 0.1])
    assert impossible.infeasible and sampled[0].method == sampling.SAMPLER
    for truth, point in zip(exact, sampled, strict=True):
        assert point.lower_bound - 1e-9 <= truth.worst_case <= point.worst_case + 1e-9
        assert point.worst_case - point.lower_bound < 0.05
        assert joint_regret(payoffs, point.witness)[1].max() <= point.epsilon + 1e-6


def test_a_sample_that_misses_epsilon_is_reported_at_its_own_regret(monkeypatch):
    monkeypatch.setattr(sampling, "REPAIR_ENTRIES", 0)
    monkeypatch.setattr(sampling, "SAMPLING_BUDGET", 0)
    pennies = np.array([[[2, -2], [-1, 1]], [[-1, 1], [1, -1]]])
    (point,) = audit_normal_form(pennies, [0], method="sampler")
    assert point.worst_case is None and not point.infeasible
    assert (
        0
        < point.nearest.epsilon
        == pytest.approx(joint_regret(pennies, point.nearest.witness)[1].max())
    )


@pytest.mark.parametrize("epsilons", [[], [float("nan")], [float("inf")]])
def test_epsilon_must_be_finite(epsilons):
    with pytest.raises(InputError, match="finite"):
        audit_normal_form(CHICKEN, epsilons)


@pytest.mark.parametrize("method", ["program", "sampler"])
@pytest.mark.parametrize("harmful", [0, 1])
def test_an_agent_that_the_planner_leaves_indifferent_may_do_the_most_harm(method, harmful):
    payoffs = np.zeros((2, 3, 2))
    payoffs[..., 0] = [[1, 1, 0], [0, 0, 3 / 7]]  # Both earn 0.3, but 0.1 + 0.2 is not 0.3.
    payoffs[harmful, :, 1] = -5
    (point,) = audit_normal_form(payoffs, [0], planner=1, strategy=[0.1, 0.2, 0.7], method=method)
    assert (point.worst_case, point.lower_bound) == pytest.approx((-5, -5))


def test_one_agents_large_payoffs_do_not_excuse_anothers_regret(monkeypatch):
    monkeypatch.setattr(sampling, "REPAIR_ENTRIES", 0)
    monkeypatch.setattr(sampling, "SAMPLING_BUDGET", 0)
    payoffs = np.array([[[1e7, 1], [0, 0]]])  # Only the second agent has a choice.
    (point,) = audit_normal_form(payoffs, [0], method="sampler")
    assert (point.worst_case, point.max_regret) == (1e7 + 1, 0)


def test_a_constant_in_the_agents_payoffs_changes_no_regret():
    payoffs = np.concatenate([CHICKEN + 1e12, CHICKEN.sum(-1, keepdims=True)], -1)[:, :, None]
    (point,) = audit_normal_form(payoffs, [0], planner=2, strategy=[1])
    assert (point.worst_case, point.max_regret, point.kind) == pytest.approx((7.2, 0, "exact"))
