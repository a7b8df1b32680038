import json
import signal
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from support.runs import (
    ECONOMY,
    TINY,
    assert_same_run,
    checkpoint,
    child,
    normal_form,
    rows,
    train,
    wait_for_rows,
    write_config,
)
from support.tiny_markov import random_game, transitions

import ermas
from ermas.auditing.headroom import headroom
from ermas.exact.markov.audit import proven_floors, worst_of_all_play
from ermas.exact.markov.limit import best_worst_case
from ermas.exact.markov.sweeps import Sweeper, Team
from ermas.methods.exact_markov import MarkovAscent
from ermas_envs.errors import InputError
from ermas_envs.grid.settings import NMatrixSettings

EXACT = {"method": "exact", "ermas.teams": 2, "agent_policy.sharing": "separate"}
EXACT |= {"ermas.episodes_per_sweep": 2, "general.episodes": 400}
TABLES = {f"{role}_policy.model.custom_model": "ppo_table" for role in ("agent", "planner")}
GRID = TINY | EXACT | TABLES | {"env.max_time": 200, "ermas.robustness": 0.95}
DISCOUNT = 0.8


def finite_differences(function, logits):
    steps = 1e-5 * np.eye(logits.size).reshape(-1, *logits.shape)
    slopes = [(function(logits + step) - function(logits - step)) / 2e-5 for step in steps]
    return np.reshape(slopes, logits.shape)


def fixed_point(update, size):
    values = np.zeros(size)
    for _ in range(150):
        values = update(values)
    return values


def ascend(game, epsilon, robustness=1.0, sweeps=300):
    ascent = MarkovAscent(game, epsilon, robustness, 2, 0)
    memory = ascent.first_memory(np.zeros((game.states, game.next_state.shape[-1])))
    for count in range(sweeps):
        ascent.sweep(memory, count, count / sweeps)
    return ascent.planner(memory)


@pytest.mark.parametrize("noise", [{}, {"slip": 0.3}, {"override": 0.4}])
def test_the_gradient_matches_finite_differences(noise):
    """A horizon of 5 makes the discount 0.8. One agent's security value is its best response."""
    game, policy = random_game(3, states=4, agents=1, actions=3, horizon=5, **noise)
    ascent, mu, robustness = MarkovAscent(game, 0, 0.7, 1, 0), 0.6, 0.7
    memory = ascent.first_memory(np.log(policy))
    memory["multipliers"][:] = mu
    own, planners = ((game.rewards - game.rewards.mean(0)) / game.rewards.std(0)).T
    memory["team_rewards"][:] = own
    for _ in range(600):
        gradient = ascent.gradient(memory, 1e-6, True)
    team = softmax(memory["team_logits"][0, 0], axis=1)

    def objective(logits):
        moves = transitions(game, softmax(logits, axis=1))

        def value(reward, choose):
            return game.start @ fixed_point(lambda v: choose(moves @ (reward + DISCOUNT * v)), 4)

        bound = value(planners - mu * own, lambda q: q.min(1)) + mu * value(own, lambda q: q.max(1))
        nominal = value(planners, lambda q: (team * q).sum(1))
        return (1 - DISCOUNT) * (robustness * bound / np.hypot(1, mu) + (1 - robustness) * nominal)

    expected = finite_differences(objective, np.log(policy))
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(policy * gradient.direct, expected, atol=1e-6)


def test_the_shaping_term_matches_finite_differences():
    game, policy = random_game(5, states=4, agents=2)
    sweeper, reward = Sweeper(game, DISCOUNT, 1 - DISCOUNT), game.rewards[:, -1].copy()
    sweeper.set_planner(policy)
    logits = np.random.default_rng(0).normal(size=(2, 4, 2))
    team = Team(game.rewards.T[:2].copy(), np.zeros((2, 4)), logits.copy(), np.zeros((4, 2)), 1.0)
    values, occupancy = np.zeros(4), game.start.copy()
    for _ in range(200):
        play = sweeper.selfish(team, 0.0)
        shaping = sweeper.shaping(team, play, reward, values, occupancy)
        values = (policy * sweeper.follow(play, reward, values, occupancy)).sum(1)

    def planners_return(agent_logits):
        joint = np.einsum("sa,sb->sab", *softmax(agent_logits, axis=2))
        moves = np.einsum("sab,sabn->sn", joint, transitions(game, policy))
        return game.start @ fixed_point(lambda v: moves @ (reward + DISCOUNT * v), 4)

    def agents_worth(planner_logits):
        first, second = softmax(logits, axis=2)
        moves = transitions(game, softmax(planner_logits, axis=1))
        seen = np.einsum("sb,sabn->san", second, moves), np.einsum("sa,sabn->sbn", first, moves)
        chain = np.einsum("sa,san->sn", first, seen[0])
        reached = np.linalg.solve(np.eye(4) - DISCOUNT * chain, game.rewards[:, :2])
        return np.array([own @ worth for own, worth in zip(seen, reached.T, strict=True)])

    gains = (1 - DISCOUNT) * finite_differences(planners_return, logits)
    expected = finite_differences(lambda each: (gains * agents_worth(each)).sum(), np.log(policy))
    found = policy * (shaping - (policy * shaping).sum(1, keepdims=True))
    assert np.abs(expected).max() > 1e-4
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_the_multipliers_win_a_guarantee_that_max_min_play_does_not():
    game = NMatrixSettings(env_width=4, n_agents=1, max_time=200, seed=100).markov()
    trained, max_min = (
        proven_floors(game, policy, [2])[0]
        for policy in (ascend(game, 2), best_worst_case(game).policy)
    )
    assert trained > max_min + 10


def test_the_planner_does_not_depend_on_the_units_of_the_rewards():
    game = NMatrixSettings(env_width=3, n_agents=2, max_time=50).markov()
    rescaled = replace(game, rewards=game.rewards * [1e3, 1e3, 1e-4] + [1e5, -7, 1])
    plain, other = ascend(game, 1, 0.5, 10), ascend(rescaled, 1e3, 0.5, 10)
    np.testing.assert_allclose(plain, other, atol=1e-5)


def test_a_run_nears_the_limit_and_its_audit_confirms_its_guarantee(tmp_path):
    result = train(tmp_path, base=GRID)
    assert [row["sweeps_total"] for row in rows(tmp_path)] == list(range(20, 201, 20))
    assert {row["timesteps_total"] for row in rows(tmp_path)} == {0}
    point = ermas.audit(tmp_path, [10], effort="quick", progress=False).curve[0]
    assert point["lower_bound"] == pytest.approx(result.summary["guarantee"], abs=0.5)
    assert point["lower_bound"] <= point["best_attained"] <= point["upper_limit"]
    settings = NMatrixSettings(env_width=3, max_time=200)
    policy = softmax(checkpoint(tmp_path).planner.tensors["logits/table"][0], axis=1)
    worst = worst_of_all_play(settings.markov(), policy)
    assert headroom(settings).share(worst) > 0.9
    stored = json.loads((tmp_path / "audit" / "audit.json").read_text())["at_any_regret"]
    assert stored["planner"] == pytest.approx(worst, abs=1e-3)


@pytest.mark.slow
def test_a_killed_run_ends_as_one_that_was_not(tmp_path):
    longer = {"general.episodes": 1600, "general.ckpt_frequency_steps": 60}
    straight, killed = (write_config(tmp_path / name, longer, GRID) for name in "ab")
    ermas.train(straight, device="cpu", progress=False)
    with child(killed) as process:
        wait_for_rows(process, killed, 8)
    assert process.exitcode == -signal.SIGKILL
    assert 0 < checkpoint(killed).iteration < len(rows(straight))
    ermas.train(killed, device="cpu", progress=False)
    assert_same_run(straight, killed)


@pytest.mark.parametrize(("epsilon", "best"), [(0, 35), (2, 26.056)])
def test_a_normal_form_planner_commits_to_the_best_mixture(tmp_path, epsilon, best):
    """Ten rounds. The agent's second action pays it 1 − 2p more, and pays the planner 2 more.

    With a regret of 0.2 a round the planner's worst case is 3 + p − 0.4/(1 − 2p).
    """
    payoffs = [[[1, 2], [0, 1]], [[0, 4], [1, 3]]]
    changes = EXACT | {"general.episodes": 60, "ermas.epsilon": epsilon, "ermas.robustness": 1}
    summary = train(tmp_path / "run", changes, normal_form(tmp_path, payoffs)).summary
    point = ermas.audit(tmp_path / "run", [epsilon], progress=False).curve[0]
    assert point["worst_case"] == pytest.approx(summary["guarantee"], abs=1e-4)
    assert [point["worst_case"], point["upper_limit"]] == pytest.approx([best, best], abs=0.05)


@pytest.mark.parametrize(
    ("base", "changes", "message"),
    [
        (ECONOMY, EXACT, "no table.*method: ermas"),
        (GRID, {"env.env_width": 30}, "past the limits.*method: ermas"),
        (GRID, {"ermas.epsilon": -1}, "ermas.epsilon.*must be 0 or more"),
        (GRID, {"planner_policy.model.custom_model": "ppo_fc"}, "must be ppo_table"),
        (GRID, {"ermas.robustness": 1.5}, "ermas.robustness"),
    ],
)
def test_what_cannot_be_exact_is_refused_before_training(tmp_path, base, changes, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", changes, base)
    assert not (tmp_path / "run" / "resolved.yaml").exists()


def test_absent_agents_have_no_metrics(tmp_path):
    train(tmp_path, {"env.active_agents": 2, "general.episodes": 4}, GRID)
    logged = {key for key in rows(tmp_path)[0] if key.startswith("reward/")}
    assert logged == {"reward/agent_0", "reward/agent_1", "reward/planner"}
