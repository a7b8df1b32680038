import pickle

import numpy as np
import pytest
import torch
from support.runs import ECONOMY, PLAIN_PPO, checkpoint, configure, train, values

import ermas
from ermas.models.blueprint import Blueprint
from ermas.regret.exact import Strategies
from ermas_envs import parallel_env

NAMES = ["0", "1", "2"]


@pytest.mark.parametrize("sharing", ["shared", "shared_with_index", "separate"])
def test_each_agent_of_each_team_plays_the_policy_that_trained(tmp_path, sharing):
    changes = {"agent_policy.sharing": sharing, "ermas.teams": 2, "general.episodes": 24}
    train(tmp_path, changes)
    env = configure(changes).env
    tables = Strategies(env).agents(checkpoint(tmp_path).agents)
    observations, _ = parallel_env(env.model_dump()).reset(seed=3)
    state = int(observations["0"]["oa"] @ env.spec().agent.strides)
    assert not np.allclose(*tables[:, :, state], atol=1e-3)
    for team, table in enumerate(tables[:, :, state]):
        agents = ermas.load_agents(tmp_path, team=team, seed=0)
        found = agents.probabilities(observations)
        np.testing.assert_allclose([found[name] for name in NAMES], table, atol=1e-5)
        greedy = agents.act(observations, greedy=True)
        assert greedy == dict(zip(NAMES, table.argmax(1), strict=True))


def test_agents_draw_independently_and_a_seed_repeats_their_draws(tmp_path):
    train(tmp_path, PLAIN_PPO | {"agent_policy.model.custom_model": "random"})
    observations, _ = parallel_env(values()["env"]).reset(seed=0)

    def draws(seed):
        agents = ermas.load_agents(tmp_path, seed=seed)
        return np.array([list(agents.act(observations).values()) for _ in range(300)])

    first = draws(1)
    assert (first == draws(1)).all() and (first != draws(2)).any()
    assert (first[:, 0] == first[:, 1]).mean() == pytest.approx(1 / 3, abs=0.1)
    with pytest.raises(ermas.InputError, match=r"teams of .* are 0 to 0"):
        ermas.load_agents(tmp_path, team=1)
    with pytest.raises(ermas.InputError, match="keys '0' to '2'"):
        ermas.load_agents(tmp_path).act(observations["0"])


def test_published_recurrent_agents_keep_a_memory_each_and_obey_their_masks(tmp_path):
    config = configure(base=ECONOMY)
    model = Blueprint.of(config, "agent").build()
    weights = model.named(torch.tensor(model.initial_weights(0))[None])
    file = tmp_path / "agent.tf.weights.global-step-1"
    file.write_bytes(pickle.dumps({"a": {f"a/{n}": w[0].numpy() for n, w in weights.items()}}))
    with pytest.raises(ermas.InputError, match="Give config="):
        ermas.load_agents(file)
    agents = ermas.load_agents(file, config=config.to_dict(), seed=0)
    env = parallel_env(config.to_dict()["env"])
    observations, _ = env.reset(seed=0)
    first, seen, found = observations, [], []
    for _ in range(6):
        seen.append(observations["2"])
        found.append(agents.probabilities(observations)["2"])
        actions = agents.act(observations)
        assert all(observations[name]["action_mask"][action] for name, action in actions.items())
        observations, *_ = env.step(actions | {"p": [0] * 7})
    rows = [np.concatenate([each[f.name].ravel() for f in model.role.fields]) for each in seen]
    logits = model.forward(weights, torch.tensor(np.array(rows)).float()[None, None]).logits[0, 0]
    allowed = torch.tensor(np.array([each["action_mask"] for each in seen])) == 1
    np.testing.assert_allclose(found, logits.where(allowed, -1e9).softmax(-1), atol=1e-5)
    agents.reset()
    np.testing.assert_array_equal(agents.probabilities(first)["2"], found[0])
