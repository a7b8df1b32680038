"""Bounded `Box` actions, in users' games and in the adapters."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test
from support.own_games import base, started
from support.runs import rows, values

import ermas
from ermas_envs import parallel_env
from ermas_envs.errors import InputError

THIRD = 1 / 3
SPACES = {
    "wide": spaces.Box(np.array([-4.0, THIRD]), np.array([4.0, 2 * THIRD]), dtype=np.float64),
    "narrow": spaces.Box(0, 1, (1,), np.float16),
    "discrete": spaces.Discrete(3, start=5),
    "nested": spaces.Dict({"go": spaces.MultiBinary(1), "far": spaces.Box(0, 9999, (), np.int64)}),
    "fixed": spaces.Box(2, 2, (1, 1)),
    "p": spaces.Box(10, 20, (1,)),
}
NOTHING = spaces.Discrete(1)


class Unlike(ParallelEnv):
    """Each player is paid the sum of its action, which must lie in its space and have its dtype."""

    possible_agents, episode_length = tuple(SPACES), 5

    def observation_space(self, agent):
        return NOTHING

    def action_space(self, agent):
        return SPACES[agent]

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(SPACES), 0
        return dict.fromkeys(SPACES, 0), {}

    def step(self, actions):
        rewards = {}
        for name, space in SPACES.items():
            assert space.contains(actions[name])
            assert not isinstance(space, spaces.Box) or actions[name].dtype == space.dtype
            parts = actions[name].values() if name == "nested" else [actions[name]]
            rewards[name] = sum(np.sum(part, dtype=float) for part in parts)
        self.time += 1
        ends = dict.fromkeys(SPACES, self.time == 5)
        return dict.fromkeys(SPACES, 0), rewards, ends, ends, {}


@pytest.mark.parametrize(
    ("share", "paid"),
    [
        (0, [-4 + THIRD, 0, 6, 1, 2, 10]),
        (0.25, [-2 + 1.25 * THIRD, 0.25, 6, 2501, 2, 12.5]),
        (1, [4 + 2 * THIRD, 1, 6, 10_000, 2, 20]),
    ],
)
def test_each_player_gets_the_same_share_of_its_own_bounds(share, paid):
    game = started({"factory": Unlike})
    actions = []
    for role, seats in [(game.spec.agent, 5), (game.spec.planner, 1)]:
        flat = [1] * len(role.heads) + [low + share * (high - low) for low, high in role.bounds]
        actions.append(np.tile(np.float32(flat), (1, seats, 1)))
    game.step(*actions)
    assert game.spec.planner.bounds == ((10, 20),) and game.observe("planner").mask is None
    assert game.rewards[0] == pytest.approx(paid, abs=1e-5)


def test_a_run_resumes_exactly_inside_an_episode(tmp_path):
    def train(name, episodes):
        config = values({"env.factory": Unlike, "general.episodes": episodes}, base("Guess"))
        ermas.train(tmp_path / name, config, device="cpu", progress=False)
        return rows(tmp_path / name)

    train("resumed", 4)
    whole = train("whole", 12)
    assert len(whole) == 3 and train("resumed", 12) == whole


def test_the_adapter_offers_continuous_and_mixed_spaces():
    env = parallel_env({"factory": Unlike})
    assert env.action_space("p") == spaces.Box(10, 20, (1,))
    parallel_api_test(env, num_cycles=10)
    env.reset(seed=0)
    actions = dict.fromkeys("01234", (0, np.float32([-4, 0.5]))) | {"p": np.float32([12.5])}
    assert env.step(actions)[1]["p"] == 12.5
    for wrong in ([20.5], [np.nan], [11, 12], "12"):
        with pytest.raises(InputError, match="Give an array of numbers from 10 to 20"):
            env.step(actions | {"p": wrong})


class Pollution(ParallelEnv):
    """A firm makes q and earns (6 − tax)·q − q²/2, so its best output is 6 − tax.

    The planner sets the tax first, and wants 6q − q²/2 less a harm of 2q. The best tax is 2.
    """

    possible_agents, episode_length = ("firm", "p"), 2

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 6, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.tax = ["firm", "p"], None
        return {"p": np.zeros(1)}, {}

    def step(self, actions):
        if self.tax is None:
            self.tax = float(actions["p"][0])
            return {"firm": np.array([self.tax / 3 - 1])}, {}, {}, {}, {}
        output, self.agents = float(actions["firm"][0]), []
        surplus = 6 * output - output**2 / 2
        return {}, {"firm": surplus - self.tax * output, "p": surplus - 2 * output}, {}, {}, {}


@pytest.mark.slow
def test_the_default_learner_finds_the_pigouvian_tax(tmp_path):
    config = {"env": {"factory": Pollution}, "general": {"episodes": 25_000}}
    summary = ermas.train(tmp_path, config, seed=0, device="cpu", progress=False).summary
    planner = ermas.load_planner(tmp_path)
    assert np.mean([planner.act(np.zeros(1)) for _ in range(200)]) == pytest.approx(2, abs=0.3)
    # At best 8. Uniform play earns 6, and a firm that ignores the harm 6 too.
    assert summary["evaluation/planner"] > 7.7


@pytest.mark.slow
def test_mpe2_trains_with_continuous_actions(tmp_path):
    pytest.importorskip("mpe2")
    game = base("mpe2.simple_adversary_v3:parallel_env", "adversary_0")
    game["env.kwargs"] = {"continuous_actions": True, "max_cycles": 5}
    ermas.train(tmp_path, values(base=game), device="cpu", progress=False)
    logged = rows(tmp_path)
    assert len(logged) == 3 and all(np.isfinite(row["regret/agent_1"]) for row in logged)
    action = np.ravel(ermas.load_planner(tmp_path).act(np.zeros(8)))
    assert action.shape == (5,) and ((action >= 0) & (action <= 1)).all()
