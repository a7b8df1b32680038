import json
from pathlib import Path

import numpy as np
import pytest
from support.runs import ECONOMY, PLAIN_PPO, normal_form, train, values

import ermas
from ermas.evaluation.command import plan

OWN_DEVIATION = """
from ermas_envs.deviations import Deviation

class Envy(Deviation):
    def rewards(self, rewards):
        return rewards.agents - self.strength * rewards.planner
"""


def planned(planners, against=(), config=None, overrides=()):
    trials = plan(Path("unused"), planners, against, config, overrides, (), None, 1)[1]
    return [trial.job.config for trial in trials]


@pytest.fixture
def sabotage(tmp_path):
    """A config file. By giving up 1 in each of 10 rounds, the agent costs the planner 4."""
    base = normal_form(tmp_path, [[[1, 4]] * 2, [[0, 0]] * 2])
    learner = {"general.episodes": 240, "agent_policy.lr": 0.3, "agent_policy.entropy_coeff": 0}
    (tmp_path / "config.yaml").write_text(json.dumps(values(PLAIN_PPO | learner, base)))
    return tmp_path / "config.yaml"


@pytest.mark.slow
def test_built_in_and_own_deviations_change_what_the_test_agents_do(sabotage, tmp_path):
    (tmp_path / "moods.py").write_text(OWN_DEVIATION)
    against = ["spite=0.1,0.5", "moods:Envy=0.5", "action_noise=1"]
    result = ermas.evaluate(tmp_path / "out", ["uniform"], against, config=sabotage, progress=False)
    nominal, mild, spiteful, envious, noisy = (row["planner_return"] for row in result.rows)
    np.testing.assert_allclose([nominal, mild, spiteful], [40, 40, 0], atol=2)
    assert envious == spiteful and 8 < noisy < 32
    assert result.rows[3]["condition"] == "moods:Envy=0.5"


def test_what_the_planner_trained_with_is_switched_off_unless_it_is_set(tmp_path, caplog):
    train(tmp_path, {"deviations.spite": 0.5, "general.episodes": 12})
    (nominal,) = planned([str(tmp_path)])
    assert (nominal.deviations, nominal.method_name) == ({}, "ppo")
    (kept,) = planned([str(tmp_path)], overrides=["deviations.spite=0.5"])
    assert kept.deviations == {"spite": 0.5}
    assert not caplog.text.count("switched off")
    config = values({"deviations.action_noise": 0.2}, ECONOMY)
    nominal, averse = planned(["saez"], ["loss_aversion=1"], config)
    assert (nominal.deviations, averse.deviations) == ({}, {"loss_aversion": 1})
    assert "deviations.action_noise is switched off" in caplog.text


@pytest.mark.parametrize(
    ("against", "cause"),
    [
        ("action_noise=2", "^--against action_noise=2: .*from 0 to 1"),
        ("spit=1", "Did you mean spite"),
        ("no_such_moods:Envy=1", "there is no module no_such_moods"),
    ],
)
def test_a_bad_deviation_is_refused_before_anything_is_written(sabotage, tmp_path, against, cause):
    with pytest.raises(ermas.InputError, match=cause):
        ermas.evaluate(tmp_path / "out", ["uniform"], [against], config=sabotage)
    assert not (tmp_path / "out").exists()
