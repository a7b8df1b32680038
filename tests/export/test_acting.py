import numpy as np
import pytest
from gymnasium import spaces
from scipy.special import softmax
from support import own_games
from support.exported_planners import CASES, PERIOD, network, random_features, save_planner
from support.runs import values

import ermas
from ermas.config import trained
from ermas_envs import parallel_env


@pytest.fixture(scope="module")
def taxes(tmp_path_factory):
    return save_planner(tmp_path_factory.mktemp("taxes"), CASES["conv_lstm"])


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return save_planner(tmp_path_factory.mktemp("grid"), CASES["table"])


@pytest.fixture(scope="module")
def episode(taxes):
    """The planner's observations in an episode of the economy that it plays."""
    env, planner = (
        parallel_env(taxes.config.to_dict()["env"]),
        ermas.load_planner(taxes.path, seed=0),
    )
    (observations, infos), seen = env.reset(seed=0), []
    for agent in env.agents:
        env.action_space(agent).seed(int(agent) if agent.isdigit() else 0)
    while env.agents:
        assert infos["p"]["decides"] == (len(seen) % PERIOD == 0)
        seen.append(observations["p"])
        actions = {
            a: env.action_space(a).sample(observations[a]["action_mask"]) for a in env.agents
        }
        observations, *_, infos = env.step(actions | {"p": planner.act(observations["p"])})
    return seen


def flat(saved, observations):
    fields = saved.model.role.fields
    rows = [np.concatenate([each[f.name].ravel() for f in fields]) for each in observations]
    return np.array(rows, np.float32)


def trained_probabilities(saved, observations):
    """[steps, heads, choices], from the model that trains, advanced on every observation."""
    masks = np.array([each["action_mask"] for each in observations])
    logits = saved.logits(flat(saved, observations)[None]).reshape(masks.shape)
    return softmax(np.where(masks, logits, -np.inf), axis=-1)


def played(planner, observations, **options):
    """The probabilities and the action of each step."""
    steps = [(planner.probabilities(each), planner.act(each, **options)) for each in observations]
    probabilities, actions = map(np.array, zip(*steps, strict=True))
    return probabilities.reshape(*actions.shape, -1), actions


def test_our_planner_remembers_only_its_decisions_however_often_it_is_asked(taxes, episode):
    decisions = episode[::PERIOD]
    always, actions = played(ermas.load_planner(taxes.path, seed=3), episode)
    seldom, same_actions = played(ermas.load_planner(taxes.path, seed=3), decisions)
    np.testing.assert_allclose(seldom, trained_probabilities(taxes, decisions), atol=1e-5)
    np.testing.assert_array_equal(always[::PERIOD], seldom)
    np.testing.assert_array_equal(actions[::PERIOD], same_actions)
    assert same_actions.any() and not np.delete(actions, np.s_[::PERIOD], axis=0).any()


def test_a_published_planner_remembers_every_step_and_warns_if_it_misses_some(episode, tmp_path):
    saved = save_planner(tmp_path, CASES["conv_lstm"], published=True)
    with pytest.raises(ermas.InputError, match=r"its game is unknown.*config"):
        ermas.load_planner(saved.path)
    planner = ermas.load_planner(saved.path, config=values(base=CASES["conv_lstm"]))
    expected = trained_probabilities(saved, episode)
    np.testing.assert_allclose(played(planner, episode)[0], expected, atol=1e-5)
    assert not np.allclose(expected[::PERIOD], trained_probabilities(saved, episode[::PERIOD]))
    planner.reset()
    with pytest.warns(UserWarning, match="every step"):
        played(planner, episode[::PERIOD])


def test_every_form_of_an_observation_gives_the_same_probabilities(taxes, episode):
    planner, some = ermas.load_planner(taxes.path), episode[:7]  # As many as there are heads.
    expected = np.array([planner.probabilities(each) for each in some])
    masks = np.array([np.concatenate(each["action_mask"]) for each in some])
    stacked = {name: np.stack([each[name] for each in some]) for name in some[0]}
    stacked["action_mask"] = tuple(stacked["action_mask"].swapaxes(0, 1))
    for form in [
        (some,),
        (stacked,),
        (flat(taxes, some), masks),
        (flat(taxes, some), masks.tolist()),
    ]:
        np.testing.assert_allclose(planner.probabilities(*form), expected, atol=1e-6)
    as_json = {name: np.array(value).tolist() for name, value in reversed(some[0].items())}
    np.testing.assert_array_equal(planner.probabilities(as_json), expected[0])


def test_each_row_of_a_batch_has_its_own_memory_decisions_and_reset(taxes):
    features = random_features(taxes.model.role, batch=3, steps=3)
    planner = ermas.load_planner(taxes.path)
    planner.act(features[:, 0])
    actions = planner.act(features[:, 1], decides=[True, False, True], greedy=True)
    planner.reset([False, False, True])
    found = planner.probabilities(features[:, 2])
    for row, steps in enumerate([[0, 1, 2], [0, 2], [2]]):
        logits = taxes.logits(features[None, row, steps]).reshape(len(steps), 7, -1)
        np.testing.assert_allclose(found[row], softmax(logits[-1], axis=1).ravel(), atol=1e-5)
    best = taxes.logits(features[:1])[0, 1].reshape(7, -1).argmax(axis=1)
    assert actions[:2].tolist() == [best.tolist(), [0] * 7]
    with pytest.raises(ermas.InputError, match=r"batch of 1.*remembers 3.*reset"):
        planner.act(features[0, 0])


@pytest.mark.parametrize("mask", [[1, 1, 1], [1, 0, 1], [0, 0, 0]])
def test_draws_follow_the_masked_softmax_and_repeat_with_the_seed(grid, mask):
    features = random_features(grid.model.role, batch=1, steps=1)
    weights = np.exp(grid.logits(features)[0, 0]) * (mask if any(mask) else 1)
    batch = np.repeat(features[0], 40_000, axis=0)
    first, again, other = (
        ermas.load_planner(grid.path, seed=s).act(batch, mask) for s in (1, 1, 2)
    )
    shares = np.bincount(first, minlength=3) / len(batch)
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.01)
    assert ((shares == 0) == (weights == 0)).all()
    assert (first == again).all() and (first != other).any()
    action = ermas.load_planner(grid.path).act(batch[0], mask, greedy=True)
    assert type(action) is int and action == weights.argmax()


def test_built_in_planners_act_in_the_game_of_a_config():
    game = {"config": {"env": {"env_name": "bimatrix"}}}
    observation = parallel_env(game["config"]["env"]).reset(seed=0)[0]["p"]
    assert ermas.load_planner("constant:4", **game).act(observation) == 4
    assert ermas.load_planner("uniform", **game).probabilities(observation).tolist() == [0.2] * 5


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [
        ({"p": {"oa": [0, 0, 0, 0]}}, None, r"lacks 'oa'.*observations\['p'\]"),
        ([0, 0, 0], None, r"shape \(3,\).*takes \(4,\)"),
        ("left", None, "not an array of numbers"),
        ([0, 0, 0, np.nan], None, "not finite"),
        ([3, 0, 0, 0], None, "does not know"),
        ([0, 0, 0, 0], [1, 1], r"action_mask: has shape \(2,\)"),
        ([0, 0, 0, 0], [0, -1e9, 0], "1 where an action is allowed"),
        ([[0, 0, 0, 0]] * 3, [[1, 1, 1]] * 2, "batch size"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(grid, observation, mask, message):
    with pytest.raises(ermas.InputError, match=message):
        ermas.load_planner(grid.path).act(observation, mask)


def test_a_planner_that_comes_with_the_package_loads_by_name(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("ermas_envs.economy.settings.EconomySettings.trained_weights", tmp_path)
    runs = {seed: trained.run_folder(tmp_path, "best", seed) for seed in (2, 10)}
    saved = {seed: save_planner(run, CASES["table"], seed) for seed, run in runs.items()}
    for name, seed in {"trained:best/10": 10, "trained:best": 2}.items():
        expected = softmax(saved[seed].logits(np.zeros((1, 1, 4), np.float32))[0, 0])
        found = ermas.load_planner(name).probabilities([0, 0, 0, 0])
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert caplog.text.count("Using the first") == 1


OWN_GAME = """
from gymnasium import spaces
from pettingzoo import ParallelEnv

class Shop(ParallelEnv):
    possible_agents = agents = ["buyer", "p"]

    def observation_space(self, agent):
        stock = spaces.Dict({"level": spaces.Box(0, 9, (2,))})
        return spaces.Dict({"day": spaces.Discrete(3, start=1), "stock": stock})

    def action_space(self, agent):
        return spaces.Discrete(3, start=5)

    def reset(self, seed=None, options=None):
        seen = {"day": 1, "stock": {"level": [0.0, 0.0]}}
        return dict.fromkeys(self.agents, seen), {agent: {} for agent in self.agents}

    def step(self, actions):
        results = (dict.fromkeys(self.agents, value) for value in (0.0, True, False, {}))
        return self.reset()[0], *results
"""


def test_with_its_spaces_a_planner_takes_and_gives_a_users_own_values(tmp_path):
    (tmp_path / "export_shop.py").write_text(OWN_GAME)
    game = {"env.factory": f"{tmp_path / 'export_shop.py'}:Shop", "env.episode_length": 1}
    saved = save_planner(tmp_path, game | network("ppo_linear"))
    stock = spaces.Dict({"level": spaces.Box(0, 9, (2,))})
    seen = spaces.Dict({"day": spaces.Discrete(3, start=1), "stock": stock})
    planner = ermas.load_planner(saved.path, spaces=(seen, spaces.Discrete(3, start=5)))
    observation = {"day": 2, "stock": {"level": [0.5, 1.5]}}
    logits = saved.logits(np.array([[[0, 1, 0, 0.5, 1.5]]], np.float32))[0, 0]
    np.testing.assert_allclose(planner.probabilities(observation), softmax(logits), atol=1e-6)
    assert planner.act(observation, greedy=True) == 5 + logits.argmax()
    assert planner.act(observation, logits == logits.min()) == 5 + logits.argmin()
    with pytest.raises(ermas.InputError, match="day does not fit its space"):
        planner.act(observation | {"day": 0})
    with pytest.raises(ermas.InputError, match="game that it was trained on"):
        ermas.load_planner(saved.path, spaces=(stock, spaces.Discrete(3)))


def test_a_recurrent_planner_that_sits_a_step_out_sees_zeros_as_in_training(tmp_path):
    model = network("keras_conv_lstm", fc_dim=8, lstm_cell_size=4)
    saved = save_planner(tmp_path, own_games.base("Guess") | model)
    env = own_games.Guess()
    planner = ermas.load_planner(
        saved.path, spaces=(env.observation_space("p"), env.action_space("p"))
    )
    planner.act(1)
    planner.act(None, decides=False)
    planner.act(2, decides=False)
    features = np.zeros((1, 4, saved.model.role.features), np.float32)
    features[0, 0, 1] = features[0, 3, 0] = 1
    expected = softmax(saved.logits(features)[0, 3])
    np.testing.assert_allclose(planner.probabilities(0), expected, atol=1e-6)
