import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog, nnls
from support.tiny_markov import random_game, transitions

from ermas.auditing.headroom import grid_ends, headroom
from ermas.exact.markov.audit import audit_markov, worst_of_all_play
from ermas.exact.markov.limit import best_worst_case, ignores_planner, upper_limits
from ermas.exact.normal_audit import audit_normal_form
from ermas.exact.normal_form.limit import best_normal_form
from ermas_envs.errors import InputError
from ermas_envs.grid.settings import BimatrixSettings, NMatrixSettings


def matrix_game_value(matrix):
    rows, columns = matrix.shape
    solution = linprog(
        [*[0] * rows, -1],
        np.column_stack([-matrix.T, np.ones(columns)]),
        np.zeros(columns),
        [[*[1] * rows, 0]],
        [1],
        [*[(0, None)] * rows, (None, None)],
    )
    return -solution.fun


@pytest.mark.parametrize("noise", [{}, {"slip": 0.3}, {"override": 0.4}])
def test_the_max_min_value_matches_an_independent_linear_program(noise):
    game, _ = random_game(1, states=5, horizon=6, **noise)
    moves = np.array([transitions(game, np.tile(action, (5, 1))) for action in np.eye(2)])
    values = np.zeros(5)
    for _ in range(game.horizon):
        worth = (moves @ (game.rewards[:, -1] + values)).reshape(2, 5, -1)
        values = np.array([matrix_game_value(worth[:, state]) for state in range(5)])
    assert best_worst_case(game)[:2] == pytest.approx([game.start @ values] * 2, abs=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_no_planner_has_a_proven_floor_above_the_limit(seed):
    game, _ = random_game(seed, states=3, agents=1 + seed % 2, horizon=4)
    epsilons = [0, 0.5, 2, 100]
    limits = upper_limits(game, epsilons, best_worst_case(game))
    for actions in itertools.product(np.eye(2), repeat=3):
        points = audit_markov(game, np.array(actions), epsilons, effort="quick")
        assert all(p.lower_bound <= limit + 1e-9 for p, limit in zip(points, limits, strict=True))
    assert limits[-1] == pytest.approx(best_worst_case(game).limit)


def test_the_limit_allows_for_a_planner_that_pays_the_agent_to_behave():
    """State 1 suits the planner. The agent picks it, and is paid there only under action 1."""
    game, _ = random_game(0, states=3, agents=1, horizon=5)
    moves = np.tile(np.array([[0, 0], [1, 2]], np.int32), (3, 1, 1))
    game = replace(game, next_state=moves, rewards=np.array([[0.5, 0], [0, 1], [1, 0.9]]))
    paying = audit_markov(game, np.tile([0.0, 1.0], (3, 1)), [0])[0]
    assert best_worst_case(game).limit == pytest.approx(0)
    assert (
        upper_limits(game, [0], best_worst_case(game))[0]
        >= paying.lower_bound
        == pytest.approx(4.5)
    )


@pytest.mark.parametrize("noise", [-1, 0.2])
def test_the_limit_follows_epsilon_where_agents_ignore_the_planner(noise):
    settings = BimatrixSettings(env_width=4, max_time=30, max_officers=2, action_perturb=noise)
    game, epsilons = settings.markov(), [0, 1, 100]
    assert ignores_planner(game)
    assert not ignores_planner(NMatrixSettings(env_width=2).markov())
    limits = upper_limits(game, epsilons, best := best_worst_case(game))
    floors = [point.lower_bound for point in audit_markov(game, best.policy, epsilons)]
    assert all(floor <= limit for floor, limit in zip(floors, limits, strict=True))
    assert limits[0] > limits[-1] + 1
    assert limits[-1] == pytest.approx(best.limit, abs=0.1)


def test_headroom_runs_from_the_uniform_planner_to_the_limit():
    settings = NMatrixSettings(env_width=3, n_agents=2, max_time=200)
    room, game = headroom(settings), settings.markov()
    assert room.share(worst_of_all_play(game, np.full((27, 3), 1 / 3))) == 0
    assert 0.95 < room.share(worst_of_all_play(game, best_worst_case(game).policy)) <= 1
    assert list(grid_ends(settings, (-1, 5), "quick")) == [5]
    assert headroom(settings, 5).limit >= room.limit
    with pytest.raises(InputError, match="within the limits"):
        headroom(NMatrixSettings(env_width=30))


@pytest.mark.parametrize(("seed", "epsilon"), [(0, 0), (1, 0), (2, 0.05), (3, 0.2)])
def test_the_search_brackets_the_best_of_a_grid_of_strategies(seed, epsilon):
    payoffs = np.random.default_rng(seed).uniform(size=(2, 3, 2, 3))
    attained, limit = best_normal_form(payoffs, epsilon)
    best = max(
        audit_normal_form(payoffs, [epsilon], planner=2, strategy=[p, 1 - p])[0].worst_case
        for p in np.linspace(0, 1, 21)
    )
    assert best - 1e-4 <= attained <= limit <= attained + 0.01
    assert limit >= best


def test_the_search_finds_the_value_of_commitment_at_any_scale():
    """The leader earns 3 + p while its chance p of Up stays under 1/2, and else at most 2."""
    payoffs = np.array([[[1, 2], [0, 1]], [[0, 4], [1, 3]]], float)
    for scale, offset in [(1, 0), (1e-6, 0), (1e3, 1e9)]:
        ends = (np.array(best_normal_form(scale * payoffs + offset, 0)) - offset) / scale
        assert ends[0] < 3.5 <= ends[1] + 1e-9
        assert ends == pytest.approx([3.5, 3.5], abs=1e-3)


def test_negative_payoffs_leave_the_limit_as_tight():
    payoffs = np.random.default_rng(2).uniform(size=(2, 3, 2, 3))
    lowered = np.array(best_normal_form(payoffs - 5, 0.05))
    assert lowered + 5 == pytest.approx(best_normal_form(payoffs, 0.05), abs=1e-4)


def test_actions_that_are_mixtures_of_others_leave_the_limit_as_tight():
    payoffs = np.random.default_rng(2).uniform(size=(2, 3, 2, 3))
    levels = np.linspace(0, 1, 6)
    finer = np.einsum("abpn,pq->abqn", payoffs, [levels, 1 - levels])
    assert best_normal_form(finer, 0.05) == pytest.approx(best_normal_form(payoffs, 0.05), abs=1e-3)


def test_the_limit_does_not_trust_the_residual_that_nnls_reports(monkeypatch):
    """SciPy 1.15 can report 0 for a bad fit, which would drop the planner's best action."""
    monkeypatch.setattr("ermas.exact.normal_form.limit.nnls", lambda *fit: (nnls(*fit)[0], 0.0))
    payoffs = np.zeros((2, 3, 2))
    payoffs[..., 1] = [[4, 0, 1], [0, 2, -1]]  # The agent is indifferent, so it may minimise this.
    assert best_normal_form(payoffs, 0) == pytest.approx((4 / 3, 4 / 3), abs=1e-3)
