"""Engines on tiny configs, and a scripted game with all that the grid games lack."""

import numba
import numpy as np
import pytest
import torch
from support.runs import TINY, configure

from ermas.engine.advantages import compute_advantages
from ermas.engine.bank import Bank, Hyper
from ermas.engine.env_batch import EnvBatch
from ermas.engine.interface import Start
from ermas.engine.ppo import RoleLearner, UpdatePlan
from ermas.engine.seating import Seating
from ermas.methods.ermas_paper import objective_weights
from ermas.models.base import Model, Output, Parameter
from ermas.models.dense import Dense
from ermas.training.jobs import Options
from ermas.training.run_batch import RunBatch
from ermas_envs.device import CPU
from ermas_envs.protocol import Field, Game, GameSpec, Observation, Role
from ermas_envs.threads import thread_count

HYPER = {
    "lr": 0.01,
    "entropy_coeff": 0.05,
    "clip_param": 0.2,
    "vf_clip_param": 0.3,
    "vf_loss_coeff": 0.5,
    "kl_coeff": 0.2,
    "kl_target": 0.01,
    "grad_clip": 1e9,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "reward_scale": 1.0,
    "raw_mix": 0.0,
    "barrier_coeff": 0.03,
    "objective_size": 0.0,
}


class Runs(RunBatch):
    def __init__(self, configs, **options):
        super().__init__(configs, [Start()] * len(configs), Options(**options))

    def iterate(self):
        """Returns the method's metrics, and keeps the logged `rows`."""
        iterate, metrics = self.method.iterate, {}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.method, "iterate", lambda k: metrics.update(iterate(k)) or metrics)
            self.rows, _ = super().iterate()
        return metrics


def run_batch(changes=None, base=TINY, device=CPU, engine="native"):
    return Runs([configure(changes, base)], device=device, engine=engine)


def learn(learner, trajectory):
    compute_advantages(trajectory)
    learner.learn(trajectory)


def claim_threads(monkeypatch, count):
    """Make the engine share its work out for this many threads, however many there are."""
    thread_count()  # Loads the threading layer, which cached kernels need.
    monkeypatch.setattr(numba, "get_num_threads", lambda: count)


def set_multipliers(engine, multipliers):
    engine.set_objective(*objective_weights(np.asarray(multipliers, float)))


def flat(engine, role):
    """The policies' weights [policies, size], probes aside."""
    tensors = engine.weights(0, role).tensors.values()
    return np.concatenate([tensor.reshape(len(tensor), -1) for tensor in tensors], axis=1)


def probe_weights(engine):
    """[agents, size], for the first team."""
    return engine.learners["agent"].bank.weights[engine.layout.probe_slots[0, 0]].numpy().copy()


def always(engine, role, slots, action):
    """Make these policies choose `action` in every state."""
    bank = engine.learners[role].bank
    weights = torch.zeros(len(slots), bank.model.size)
    bank.model.named(weights)["logits/bias"][:, action] = 40.0
    bank.set_weights(np.array(slots), weights)


class Recurrent(Model):
    """The smallest network with a memory."""

    memory_size = 3
    activations = 8

    def __init__(self, role, value_heads):
        shapes = {"in": (role.features, 3), "loop": (3, 3), "out": (3, role.logits + value_heads)}
        super().__init__(role, value_heads, {k: Parameter(v) for k, v in shapes.items()})

    def forward(self, weights, features, memory=None, starts=None, critic=True):
        outputs = []
        for step in range(features.shape[2]):
            memory = memory * ~starts[:, :, step, None]
            memory = torch.tanh(features[:, :, step] @ weights["in"] / 4 + memory @ weights["loop"])
            outputs.append(memory @ weights["out"])
        logits, values = torch.stack(outputs, 2).split([self.role.logits, self.value_heads], -1)
        return Output(logits, values if critic else None, memory)


class Script(Game):
    """Two agents with masked heads of 3 and 4, and a planner who decides every `period` steps.

    In its t-th step ever, from 1, it pays player p (p + 1)·t. Everyone sees (clock, 1).
    """

    MASK = (1, 0, 1, 0, 1, 1, 1)

    def __init__(self, members, envs, period, length, sits_out=(), roles=None):
        seen = (Field("clock", (2,)),)
        roles = roles or (Role(seen, (3, 4), True), Role(seen, (2,), period=period))
        spec = GameSpec(2, length, *roles)
        settings = type("Settings", (), {"spec": staticmethod(lambda: spec)})
        super().__init__([settings] * members, envs, CPU)
        self.sits_out, self.clock, self.steps, self.taken = sits_out, 0, 0, []

    def reset(self, seeds):
        self.clock = 0

    def observe(self, role):
        seats = 2 if role == "agent" else 1
        features = np.tile(np.array([self.clock, 1], np.float32), (self.size, seats, 1))
        mask = np.tile(np.array(self.MASK, np.uint8), (self.size, seats, 1))
        return Observation(features, mask if role == "agent" else None)

    @property
    def planner_acts(self):
        return self.clock % self.spec.planner.period == 0

    def step(self, agent_actions, planner_actions):
        self.taken.append(agent_actions.copy())
        self.clock, self.steps = self.clock + 1, self.steps + 1
        self.rewards[:] = self.steps * np.arange(1, 4)
        self.done[:] = self.clock == self.spec.episode_length

    def restart(self):
        self.clock %= self.spec.episode_length
        self.active[:, 1] = self.clock not in self.sits_out

    def state(self):
        return {"time": np.array([self.clock, self.steps])}

    def load_state(self, state):
        self.clock, self.steps = state["time"].tolist()


def scripted(
    steps,
    members=1,
    envs=2,
    period=1,
    length=6,
    sits_out=(),
    model=Dense,
    learner=RoleLearner,
    roles=None,
    **hyper,
):
    """A batch at a `Script`. Each member has its own planner and shared agent policy."""
    game, learners, slots = (
        Script(members, envs, period, length, sits_out, roles),
        {},
        np.arange(members),
    )
    for role, value_heads in (("agent", 2), ("planner", 1)):
        bank = Bank(model(game.spec.role(role), value_heads), members, CPU)
        bank.start(slots, slots, np.stack([bank.model.initial_weights(int(s)) for s in slots]))
        for name, value in (HYPER | hyper).items():
            bank.set_hyper(Hyper[name], np.broadcast_to(value, members).copy())
        learners[role] = learner(bank, UpdatePlan(1, 1, max_seq_len=3))
    batch = EnvBatch(game, learners, steps)
    batch.seat(Seating(np.repeat(slots[:, None], 3, axis=1), np.ones((members, 3), bool)))
    batch.reset(slots)
    return batch
