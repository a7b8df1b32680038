"""Small environments as users write them, and the way to play and train them."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support.runs import TINY

from ermas_envs.device import CPU
from ermas_envs.registry import parse_settings

LEARNER = {key: value for key, value in TINY.items() if not key.startswith("env.")} | {
    "general.episodes": 12,
    "ermas.inner_me_iterations": 1,
    "trainer.num_envs_per_worker": 3,
    "trainer.train_batch_size": 21,
    "trainer.sgd_minibatch_size": 11,
    "trainer.evaluation_num_episodes": 2,
}
"""Rollouts of 7 steps, which end inside episodes."""


def section(factory, planner=None, episode_length=None, **kwargs):
    factory = factory if ":" in factory else f"{__name__}:{factory}"
    return {
        "factory": factory,
        "planner": planner,
        "episode_length": episode_length,
        "kwargs": kwargs,
    }


def base(*arguments, **kwargs):
    """The dotted keys of a tiny ERMAS run."""
    return LEARNER | {f"env.{key}": value for key, value in section(*arguments, **kwargs).items()}


def started(env_section, envs=1, device=CPU):
    settings = parse_settings(env_section)
    game = settings.game_class()([settings], envs, device)
    game.reset(np.arange(envs))
    return game


def advance(game, agents=0, planner=0):
    """One step, with the same actions in every environment. Returns the rewards."""
    shapes = [(game.spec.n_agents, len(game.spec.agent.heads)), (1, len(game.spec.planner.heads))]
    pairs = zip((agents, planner), shapes, strict=True)
    game.step(*(np.broadcast_to(np.int32(a), (game.size, *shape)) for a, shape in pairs))
    return game.rewards.copy()


class Guess(ParallelEnv):
    """Each player sees a number and is paid `prize` for repeating it. `noise` says who draws it."""

    metadata = {"name": "guess"}  # noqa: RUF012
    render_mode = None

    def __init__(self, steps=5, prize=1.0, noise="own"):
        self.possible_agents = ["a", "p", "b"]
        self.steps, self.prize, self.noise = steps, prize, noise

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.generator = np.random.default_rng(None if self.noise == "unseeded" else seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self.draw(), {}

    def draw(self):
        draw = {"numpy": np.random.randint, "python": random.randrange}
        draw = draw.get(self.noise, self.generator.integers)
        self.numbers = {player: draw(3) for player in self.possible_agents}
        return self.numbers

    def step(self, actions):
        rewards = {name: self.prize * (actions[name] == self.numbers[name]) for name in self.agents}
        self.time += 1
        truncations = dict.fromkeys(self.agents, self.time >= self.steps)
        self.agents = [name for name in self.agents if not truncations[name]]
        return self.draw(), rewards, dict.fromkeys(rewards, False), truncations, {}


class Stormy(Guess):
    """Only when `a` plays 2 three times in a row is a storm drawn, from a global generator."""

    def reset(self, seed=None, options=None):
        self.streak = 0
        return super().reset(seed)

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        self.streak = (self.streak + 1) * (actions["a"] == 2)
        if self.streak >= 3:
            rewards["a"] = np.random.rand() + random.random()
        return seen, rewards, *rest


class Inflating(Guess):
    """The prize grows from one episode to the next."""

    def reset(self, seed=None, options=None):
        self.prize += 1
        return super().reset(seed)


class Saved(Inflating):
    def save_state(self):
        return {"prize": np.float64(self.prize)}

    def load_state(self, state):
        self.prize = state["prize"]


class Staged(Guess):
    """Everyone is paid `prize` on every step, or half of it if `thrifty`."""

    def __init__(self):
        super().__init__()
        self.set_task({"prize": 1, "thrifty": False, "active_agents": 2})

    def get_task(self):
        return self.task

    def set_task(self, task):
        self.task, self.wage = task, task["prize"] / (1 + task["thrifty"])

    def reset(self, seed=None, options=None):
        result = super().reset(seed)
        self.agents = self.agents[: 1 + self.task["active_agents"]]
        return result

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, dict.fromkeys(rewards, self.wage), *rest


class Levelled(Guess):
    """Its task is one number, as is usual in RLlib."""

    def get_task(self):
        return self.prize

    def set_task(self, task):
        self.prize = task


class Seasonal(Guess):
    """Its task has parts that JSON lacks. `tasks` lists what any copy's `set_task` was given."""

    tasks = []  # noqa: RUF012

    def get_task(self):
        return {"storms": {3: 0.5}, "goal": (1, 2), "costs": np.ones(2), "bids": [{"low": 1}]}

    def set_task(self, task):
        self.tasks.append(task)


class Uneven(Guess):
    """Episodes take 2 to 6 steps. Every player earns 1 at the end."""

    def __init__(self, **attributes):
        super().__init__()
        vars(self).update(attributes)

    def reset(self, seed=None, options=None):
        result = super().reset(seed)
        self.steps = self.generator.integers(2, 7)
        return result

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return seen, dict.fromkeys(rewards, float(not self.agents)), *rest


class Motley(ParallelEnv):
    """`early` leaves after step 2, `late` joins after step 3, and `boss` acts on even steps.

    Each is paid the sum of its action, and `boss` 100 on every step. A forbidden action raises.
    """

    possible_agents = ("early", "boss", "late")
    observation_spaces = {  # noqa: RUF012
        "early": spaces.Dict(
            {
                "action_mask": spaces.MultiBinary(3),
                "own": spaces.Dict({"rank": spaces.Discrete(3, start=1)}),
                "prices": spaces.Box(0, 9, (2,)),
            }
        ),
        "late": spaces.Dict({"index": spaces.Box(0, 9, ()), "prices": spaces.Box(0, 9, (2, 2))}),
        "boss": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    }
    action_spaces = {  # noqa: RUF012
        "early": spaces.Discrete(3, start=10),
        "late": spaces.MultiDiscrete([2, 4]),
        "boss": spaces.Discrete(2),
    }

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early", "boss"]
        return self.seen(), self.infos()

    def seen(self):
        every = {
            "early": {"action_mask": [1, 0, 1], "own": {"rank": 3}, "prices": np.array([7, 8])},
            "late": {"index": self.time, "prices": np.array([[1, 2], [3, 4]])},
            "boss": (np.array([1, 0]), np.array([1, 1])),
        }
        return {name: every[name] for name in self.agents}

    def infos(self):
        late = {"action_mask": (np.array([0, 1]), np.array([1, 1, 0, 1]))}
        return {"late": late, "boss": {"decides": self.time % 2 == 0}}

    def step(self, actions):
        assert set(actions) == set(self.agents) - ({"boss"} if self.time % 2 else set())
        assert all(self.action_spaces[name].contains(action) for name, action in actions.items())
        assert actions.get("early") != 11
        assert "late" not in actions or (actions["late"][0] == 1 and actions["late"][1] != 2)
        rewards = {name: np.sum(action) for name, action in actions.items()}
        rewards["boss"] = 100 + rewards.get("boss", 0)
        self.time += 1
        ended = {name: self.time == (2 if name == "early" else 5) for name in self.agents}
        self.agents = [n for n in self.agents if not ended[n]] + ["late"] * (self.time == 3)
        return self.seen(), rewards, ended, dict.fromkeys(ended, False), self.infos()


class OldStyle:
    """RLlib's older API, with integer names. Player 2 is paid what the others play."""

    def __init__(self, env_config):
        self.steps = env_config["steps"]
        self.observation_space, self.action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)

    def seed(self, seed):
        self.generator = np.random.default_rng(seed)

    def reset(self):
        self.time = 0
        return {player: self.generator.random(1) for player in range(3)}

    def step(self, actions):
        self.time += 1
        seen = {player: self.generator.random(1) for player in actions}
        done = {0: self.time == 1, "__all__": self.time == self.steps}
        return seen, {2: actions.get(0, 0) + actions[1]}, done, {}


def taking_turns(config):
    """RLlib's own kind: whoever gets an observation acts. A move pays the other player."""
    from ray.rllib.env.multi_agent_env import MultiAgentEnv

    class TakingTurns(MultiAgentEnv):
        def __init__(self):
            super().__init__()
            self.agents = self.possible_agents = ["planner", "agent"]
            self.observation_spaces = dict.fromkeys(self.agents, spaces.Discrete(9))
            self.action_spaces = {"planner": spaces.Discrete(2), "agent": spaces.Discrete(5)}

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return {"planner": 0}, {}

        def step(self, actions):
            (action,) = actions.values()
            self.time += 1
            other, over = self.agents[self.time % 2], self.time == config["steps"]
            return {other: self.time}, {other: action}, {"__all__": False}, {"__all__": over}, {}

    return TakingTurns()


def batched(as_game=False, **env_section):
    settings = parse_settings(env_section)
    return settings.game_class()([settings], 1, CPU) if as_game else settings


def faulty(fault, after=0):
    """`Guess` with one fault. Those of `step` begin after that many steps."""
    env = Guess()
    step = env.step
    if fault == "raises":
        raise KeyError("no such market")
    others = {"single": gymnasium.Env(), "none": None, "class": Guess}
    if fault in others:
        return others[fault]
    replaced = {
        "unbounded": ("action_space", lambda _: spaces.Box(0, np.inf, (2,))),
        "list": ("observation_space", lambda _: spaces.Sequence(spaces.Discrete(2))),
        "wide": ("observation_space", lambda _: spaces.Box(0, 1, (2,))),
        "narrow": ("observation_space", lambda _: spaces.Discrete(1, start=7)),
        "alone": ("possible_agents", ["p"]),
        "blind": ("observation_space", lambda _: spaces.Box(0, 1, ())),
    }
    if fault in replaced:
        setattr(env, *replaced[fault])
    changes = {
        "nan reward": lambda: (1, {"b": float("nan")}),
        "two rewards": lambda: (1, {"b": np.ones(2)}),
        "stranger": lambda: env.agents.append("c") or (1, {"c": 1.0}),
        "unseen": lambda: (0, {"a": 0, "p": 0}),
        "nothing seen": lambda: (0, {"a": 0, "p": None, "b": 0}),
        "blind": lambda: (0, {"p": np.nan}),
        "short mask": lambda: (4, {"a": {"action_mask": [1, 1]}}),
        "one flag": lambda: (2, False),
        "crash": lambda: 1 / 0,
    }

    def faulty_step(actions):
        result = list(step(actions))
        if env.time > after:
            place, value = changes[fault]()
            result[place] = value
        return result

    env.step = faulty_step if fault in changes else step
    return env
