"""A game's scripts as deviations, and probes that start from an imitation of them."""

import numpy as np
import pytest
from gymnasium import spaces
from support.engines import run_batch
from support.own_games import Guess, base
from support.runs import ECONOMY

from ermas import InputError
from ermas.engine.interface import Start
from ermas.regret.policies import DO_NOTHING, constant_actions, constant_policy
from ermas.regret.pool import Effort, gains_of, measure_regret
from ermas.regret.scripts import imitations
from ermas_envs.device import CPU
from ermas_envs.protocol import ROLES

STEPS, PRIZE = 12, 10.0


def repeat(seen):
    return np.rint(seen["observation"][:, 0] / 1000 - 5)


class Lock(Guess):
    """Only an agent who repeats every number wins, which random play does once in 500,000 times.

    The numbers are shown in large units, so that networks get them normalised.
    """

    def __init__(self, script="repeat"):
        super().__init__(STEPS)
        answers = {"short": [0], "high": 3, "half": 0.5, "nan": np.nan}
        self.scripts = {
            "always 0": lambda seen: 0 * repeat(seen),
            script: repeat if script == "repeat" else lambda seen: self.odd(seen, answers[script]),
        }

    def odd(self, seen, answer):
        return answer if isinstance(answer, list) else 0 * repeat(seen) + answer

    def observation_space(self, agent):
        return spaces.Box(5000, 7000, (1,))

    def reset(self, seed=None, options=None):
        self.hits = dict.fromkeys(self.possible_agents, 0)
        return super().reset(seed)

    def draw(self):
        return {name: np.float32([5000 + 1000 * n]) for name, n in super().draw().items()}

    def step(self, actions):
        seen, hits, *rest = super().step(actions)
        self.hits = {name: self.hits[name] + hits[name] for name in hits}
        return seen, {n: PRIZE * (self.hits[n] == STEPS) + 0.01 * hits[n] for n in hits}, *rest


def lock(changes=None, **kwargs):
    sizes = {"ermas.teams": 2, "trainer.evaluation_num_episodes": 16}
    return run_batch(sizes | (changes or {}), base(f"{__name__}:Lock", **kwargs))


def pooled(engine, effort):
    start = Start(*(engine.weights(0, role) for role in ROLES))
    return measure_regret(engine.configs, [start], CPU, effort)


def test_the_pool_finds_by_a_script_what_no_probe_can_learn():
    regret = pooled(lock().engine, Effort(0, 16))
    assert (regret.deviation == "repeat").all()
    assert regret.value == pytest.approx(PRIZE + 0.01 * STEPS * 2 / 3, abs=0.03)


def test_only_the_probes_with_a_scripts_name_follow_it():
    engine, names = lock().engine, np.array([[["repeat", "none"], ["always 0", "repeat"]]], object)
    gains = gains_of(engine, [0, 1], names, engine.agent_weights([0, 1]), 0)
    assert ((gains > PRIZE) == (names == "repeat")[..., None]).all()
    assert not gains[0, 0, 1].any()


@pytest.mark.parametrize("engine", ["native", pytest.param("rllib", marks=pytest.mark.slow)])
def test_the_published_method_gets_its_regret_from_the_scripts_too(engine):
    runs = run_batch({"ermas.use_meta": False}, base(f"{__name__}:Lock"), engine=engine)
    assert (runs.iterate()["regret"] > PRIZE).all()


@pytest.mark.slow
@pytest.mark.parametrize("sharing", ["separate", "shared_with_index"])
def test_an_imitation_plays_as_the_script_does(sharing):
    engine = lock({"agent_policy.sharing": sharing}).engine
    weights = imitations(engine, [1], np.array([[["repeat"], ["none"]]], object), 0)
    gains = gains_of(engine, [1], "probe", weights, 1, 64).mean(axis=-1).ravel()
    assert gains[0] > 0.7 * PRIZE and gains[1] == 0


@pytest.mark.slow
def test_ermas_starts_its_probes_from_a_script_that_beats_them():
    batch = {"trainer.train_batch_size": 8 * STEPS, "trainer.num_envs_per_worker": 8}
    runs = lock({"method": "ermas", "agent_policy.lr": 0, "ermas.max_probes": 1} | batch)
    assert runs.iterate()["regret"][0, 0, 0] > 0.5 * PRIZE
    gains = gains_of(runs.engine, [1], "probe", runs.engine.probe_weights([1]), 0)
    assert gains[0, 0].mean() > 0.5 * PRIZE  # Also that of the agent whose turn has not come.


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("short", r"'short' must return the shape \(32, 1\), not \(1,\)"),
        ("high", "'high' returns the action 3, which is not allowed"),
        ("half", "the action 0.5"),
        ("nan", "the action nan"),
        ("missing", r"raised KeyError at .*test_scripts.py:\d+"),
    ],
)
def test_a_faulty_script_is_named(script, cause):
    engine = lock(script=script).engine
    with pytest.raises(InputError, match=cause):
        gains_of(engine, [0], script, engine.agent_weights([0]), 0)


@pytest.mark.slow
def test_among_idle_taxpayers_the_best_builder_gains_most_by_working_alone():
    changes = {"env.observations": "compact", "env.observe_incentives": True}
    changes |= {"env.episode_length": 1000, "env.shuffle_ranks": False, "ermas.max_probes": 4}
    changes |= {"env.components": ["Build", "ContinuousDoubleAuction", "Gather"]}
    changes |= {f"{role}_policy.model": {"custom_model": "ppo_linear"} for role in ROLES}
    engine = run_batch(changes, ECONOMY).engine
    model = engine.models["agent"]
    idle = constant_actions(model.role)[DO_NOTHING]
    engine.set_agent_weights(0, constant_policy(model, engine.agent_weights([0])[:, :, 0], idle))
    regret = pooled(engine, Effort(0, 4))
    assert regret.deviation[0, 0, 3].startswith("work alone")
    assert regret.value[0, 0, 3] > 15 and (np.diff(regret.value[0, 0]) > 0).all()
