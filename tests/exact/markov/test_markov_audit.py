import dataclasses

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support.tiny_markov import brute_force, random_game

from ermas.exact.markov.audit import audit_markov, fits_exactly
from ermas.exact.markov.recheck import witness_regret
from ermas.exact.markov.recipes import BUDGETS
from ermas.exact.markov.regret import independent_regret
from ermas.exact.markov.witness_file import load_witnesses, save_witnesses
from ermas_envs.device import CPU
from ermas_envs.errors import InputError
from ermas_envs.registry import parse_settings

EPSILONS = [-0.05, 0, 0.1, 1, 5, 1e12]
SMALL_GRIDS = [
    {"env_name": "nmatrix", "env_width": 3, "n_agents": 2, "max_time": 11},
    {"env_name": "nmatrix", "env_width": 2, "max_time": 9, "action_perturb": 0.3},
    {"env_name": "toy", "env_width": 3, "max_time": 15, "max_officers": 2, "perturb": 0.5},
    {"env_name": "toy", "env_width": 3, "max_time": 9, "max_officers": 2, "action_perturb": 0.3},
]


def uniform_planner(game):
    return np.full((game.states, game.next_state.shape[-1]), 1 / game.next_state.shape[-1])


def assert_sound(game, planner, curve):
    for point in curve:
        assert point.epsilon < 0 or point.witness is not None
        if point.witness is not None:
            returns, regrets = witness_regret(game, point.witness, planner)
            assert returns[-1] == pytest.approx(point.worst_case)
            assert regrets.max() <= point.epsilon + 1e-6 * max(1, np.abs(game.rewards).max())
            assert point.lower_bound <= point.worst_case
    for name in ("worst_case", "lower_bound"):
        values = [getattr(point, name) for point in curve if getattr(point, name) is not None]
        assert values == sorted(values, reverse=True)


@pytest.mark.parametrize("seed", range(12))
def test_bound_is_below_witness_and_the_curve_never_rises(seed):
    noise = [{}, {}, {"slip": 0.2}, {"override": 0.3}][seed % 4]
    game, planner = random_game(seed, 5, 1 + seed % 3, 2 + seed % 2, 1 + 2 * seed, **noise)
    if seed > 7:  # Ties make the programs degenerate.
        game = dataclasses.replace(game, rewards=game.rewards.round())
    curve = audit_markov(game, planner, EPSILONS)
    assert_sound(game, planner, curve)
    assert_sound(game, planner, [point.without_threats for point in curve])
    assert all(point.worst_case <= point.without_threats.worst_case + 1e-6 for point in curve[1:])
    assert curve[-1].kind == "exact"


@pytest.mark.parametrize("scale", [0, 1e-4, 1e6])
def test_the_audit_is_sound_at_any_scale_of_rewards(scale):
    game, planner = random_game(1, states=6, actions=3, horizon=20)
    game = dataclasses.replace(game, rewards=scale * game.rewards)
    assert_sound(game, planner, audit_markov(game, planner, [0, scale]))


@pytest.mark.parametrize("seed", range(3))
def test_witness_regret_matches_brute_force(seed):
    game, planner = random_game(seed, states=3, horizon=2)
    for point in audit_markov(game, planner, [0, 0.2], threats=False):
        mean = 0
        for weight, profile in zip(point.witness.weights, point.witness.profiles, strict=True):
            joint = np.array([profile.policy.dense(time, 4) for time in range(2)])
            mean += weight * np.hstack(brute_force(game, planner, joint.reshape(2, 3, 2, 2)))
        np.testing.assert_allclose(mean[2:], [point.worst_case, *point.regrets], atol=1e-12)


@pytest.mark.parametrize("noise", [{}, {"slip": 0.2}], ids=str)
def test_play_that_is_kept_for_several_steps_is_sound_and_uses_its_epsilon(monkeypatch, noise):
    monkeypatch.setitem(BUDGETS, "quick", BUDGETS["quick"]._replace(work_of_profile=0))
    game, planner = random_game(13, states=8, actions=3, horizon=400, **noise)
    curve = [each.without_threats for each in audit_markov(game, planner, [0, 20], effort="quick")]
    assert_sound(game, planner, curve)
    assert min(len(each.policy.counts) for each in curve[1].witness.profiles) < 100
    assert curve[1].max_regret > 15 and curve[1].worst_case < curve[0].worst_case


def test_no_play_within_epsilon_beats_the_bound():
    game, planner = random_game(4, states=4, horizon=6)
    plays = np.random.default_rng(0).dirichlet([0.1, 0.1], (40, 2, 4))
    results = [independent_regret(game, play, planner) for play in plays]
    curve = audit_markov(
        game, planner, [regrets.max() for _, regrets in results], plays, effort="quick"
    )
    for (returns, _), point in zip(results, curve, strict=True):
        assert point.lower_bound <= returns[-1] + 1e-9
        assert point.without_threats.worst_case <= returns[-1] + 1e-6  # It was a candidate.


def draw(rng, probabilities):
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


@pytest.mark.parametrize("section", SMALL_GRIDS, ids=lambda section: section["env_name"])
def test_playing_the_saved_witness_in_the_simulator_gives_its_return(section, tmp_path):
    settings, rng, episodes = parse_settings(section), np.random.default_rng(0), 20_000
    game = settings.markov()
    planner = rng.dirichlet(np.ones(game.next_state.shape[-1]), game.states)
    (point,) = audit_markov(game, planner, [0.5])
    save_witnesses(tmp_path / "w", {"all": point.witness, "markov": point.without_threats.witness})
    loaded, shape = load_witnesses(tmp_path / "w"), game.next_state.shape[1:-1]
    for witness, claim in [(loaded["all"], point), (loaded["markov"], point.without_threats)]:
        assert witness_regret(game, witness, planner)[1] == pytest.approx(claim.regrets)
        simulator = settings.game_class()([settings], episodes, CPU)
        simulator.reset(rng.integers(2**62, size=episodes))
        drawn, total = rng.choice(len(witness.weights), episodes, p=witness.weights), 0
        for time in range(game.horizon):
            state = simulator.arrays.seen[:, 1]
            play = np.array([each.policy.dense(time, np.prod(shape)) for each in witness.profiles])
            moves = np.stack(np.unravel_index(draw(rng, play[drawn, state]), shape), axis=1)
            planner_moves = draw(rng, planner[state]).astype(np.int32)[:, None, None]
            simulator.step(moves.astype(np.int32)[..., None], planner_moves)
            total = total + simulator.rewards[:, -1]
        assert abs(total.mean() - claim.worst_case) < 4 * total.std() / episodes**0.5


def test_negative_epsilon_tells_proven_infeasible_from_none_found():
    game = parse_settings(SMALL_GRIDS[0]).markov()
    curve = audit_markov(game, uniform_planner(game), [-1000, *np.arange(-8, 0, 0.25)])
    assert curve[0].infeasible and "proven infeasible" in curve[0].reason
    assert curve[0].summary()["worst_case"] is None
    unknown = [point for point in curve if point.witness is None and not point.infeasible]
    assert unknown and all("some may exist" in point.reason for point in unknown)
    assert curve[-1].max_regret <= -0.25 + 1e-6


def test_an_infeasible_epsilon_does_not_use_up_the_search_for_threats():
    game = parse_settings({"env_name": "nmatrix", "env_width": 3, "max_time": 20}).markov()
    (alone,) = audit_markov(game, uniform_planner(game), [0], effort="quick")
    impossible, beside = audit_markov(game, uniform_planner(game), [-50, 0], effort="quick")
    assert impossible.infeasible
    assert beside.worst_case == pytest.approx(alone.worst_case, rel=0.01)
    assert beside.worst_case < beside.without_threats.worst_case


def test_a_damaged_witness_file_gets_a_plain_message(tmp_path):
    path, (game, planner) = tmp_path / "w", random_game(0)
    save_witnesses(path, {"0": audit_markov(game, planner, [0])[0].witness})
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors, whole = load_file(path), path.read_bytes()
    save_file(tensors, tmp_path / "newer", {**metadata, "version": "2"})
    save_file({**tensors, "0/schedule": tensors["0/schedule"] + 9}, tmp_path / "edited", metadata)
    path.write_bytes(whole[:-3])
    for name in ("w", "newer", "edited", "missing"):
        with pytest.raises(InputError, match="cannot read the witnesses"):
            load_witnesses(tmp_path / name)


def test_default_games_fit_and_huge_ones_are_refused():
    assert fits_exactly(parse_settings({})) and fits_exactly(parse_settings({"env_name": "toy"}))
    assert not fits_exactly(parse_settings({"env_width": 12, "n_agents": 4}))
    with pytest.raises(InputError, match="too large"):
        audit_markov(*random_game(0, horizon=10**9), [0])


@pytest.mark.slow
def test_uniform_planner_of_the_published_game_is_held_below_minus_465():
    game = parse_settings({"env_name": "nmatrix", "env_width": 7, "max_time": 500}).markov()
    (point,) = audit_markov(game, uniform_planner(game), [0], effort="quick")
    assert point.lower_bound <= point.worst_case <= point.without_threats.worst_case <= -465
    assert max(point.max_regret, point.without_threats.max_regret) <= 1e-6
    assert point.worst_case - point.lower_bound < 0.01 * abs(point.lower_bound)
