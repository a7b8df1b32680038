"""Real Foundation, by config alone."""

import numpy as np
import pytest
from support.own_games import advance, base, section, started
from support.runs import assert_same_run, configure, train
from support.short_trials import short_trials  # noqa: F401

from ermas_envs.adapters.foundation import FoundationEnv, allow_new_numpy, make_scenario
from ermas_envs.errors import InputError

pytestmark = pytest.mark.slow

WRAPPER, DIRECT = "ermas_envs:RLlibEnvWrapper", "ai_economist.foundation:make_env_instance"
ONE_STEP = {
    "scenario_name": "one-step-economy",
    "n_agents": 2,
    "world_size": [1, 1],
    "episode_length": 2,
    "components": [{"SimpleLabor": {}}, {"PeriodicBracketTax": {"period": 2}}],
}
QUADRANT = {
    "scenario_name": "quadrant/simple_wood_and_stone",
    "n_agents": 2,
    "world_size": [8, 8],
    "episode_length": 5,
    "energy_warmup_constant": 3,
    "components": [{"Build": None}, {"Gather": None}, {"PeriodicBracketTax": {"period": 5}}],
}


def test_ermas_trains_on_foundation_and_resumes_exactly(tmp_path):
    game = base(WRAPPER, env_config_dict=QUADRANT)
    summary = train(tmp_path / "whole", base=game).summary
    assert np.isfinite([summary["regret/agent_1"], summary["game/social/equality"]]).all()
    train(tmp_path / "resumed", {"general.episodes": 8}, game)
    train(tmp_path / "resumed", base=game)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")


@pytest.mark.parametrize(
    "env", [section(WRAPPER, env_config_dict=ONE_STEP), {"factory": DIRECT, "kwargs": ONE_STEP}]
)
def test_masks_and_rewards_are_foundations_own(env):
    game = started(env)
    np.random.set_bit_generator(np.random.MT19937(0))  # As when the game was built.
    scenario = make_scenario(ONE_STEP)
    seen = scenario.reset()
    for hours in (0, 40):
        assert game.observe("agent").mask[0, 1].tolist() == seen["1"]["action_mask"].tolist()
        assert game.observe("planner").mask[0, 0].tolist() == seen["p"]["action_mask"].tolist()
        rates = [0 if hours else 5] * len(game.spec.planner.heads)
        seen, rewards, _, _ = scenario.step({"0": hours, "1": hours, "p": rates})
        assert advance(game, hours, rates)[0].tolist() == [rewards[name] for name in "01p"]
    assert game.done[0] and rewards["0"] != 0


def test_collated_agents_are_taken_apart():
    allow_new_numpy()
    from ai_economist.foundation.base.base_env import BaseEnvironment

    class Collated(BaseEnvironment):
        name, agent_subclasses = "collated", ("BasicMobileAgent", "BasicPlanner")
        required_entities = ()
        reset_starting_layout = reset_agent_states = scenario_step = lambda self: None

        def generate_observations(self):
            return {"a": {"level": np.array([[1, 2], [3, 4]])}, "p": {}}

        def compute_reward(self):
            return {"a": np.array([5, 6]), "p": 7}

    sizes = {"components": [], "n_agents": 2, "world_size": [1, 1], "flatten_observations": False}
    sizes["multi_action_mode_planner"] = False
    env = FoundationEnv(Collated(**sizes, collate_agent_step_and_reset_data=True))
    seen, rewards, *_ = env.step({})
    assert seen["1"]["world-level"].tolist() == [2, 4]
    assert rewards == {"0": 5, "1": 6, "p": 7}


def test_an_unknown_scenario_is_refused_with_the_installed_ones():
    with pytest.raises(
        InputError, match=r"scenario_name is 'mars'\. Choose from .*one-step-economy"
    ):
        configure(base=base(WRAPPER, env_config_dict={"scenario_name": "mars"}))
