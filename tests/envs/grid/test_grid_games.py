"""Both grid games against a plain reading of their rules."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ermas_envs.device import CPU
from ermas_envs.registry import parse_settings

pytestmark = pytest.mark.threads

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=40)
MOVE = (0, 1, -1)
GAMES = pytest.mark.parametrize("name", ["toy", "cooptoy3"])


class Rules:
    """A state is (cell, officers), and a cell is a tuple of coordinates."""

    def __init__(self, section):
        self.section, self.width = section, section["env_width"]
        self.toy = section["env_name"] == "toy"
        self.agents = 2 if self.toy else section.get("num_players", 3)
        self.shape = (self.width,) * (2 if self.toy else self.agents + 1)
        self.most = section.get("max_officers", 12) if self.toy else 0
        generator = np.random.RandomState(section.get("seed", 0))
        draw = generator.uniform if self.toy else generator.normal
        self.planner, *self.own = [draw(size=self.shape) for _ in range(self.agents + 1)]

    def move(self, state, actions):
        (cell, officers), top = state, self.width - 1
        cell = tuple(min(max(x + MOVE[a], 0), top) for x, a in zip(cell, actions, strict=False))
        return cell, min(max(officers + actions[-1] - 2, 0), self.most)

    def utility(self, x):
        eta = self.section.get("concav", -1)
        if eta == -1:
            return x
        if x <= -0.9999:
            return -10.0
        return math.log(1 + x) if eta == 1 else ((1 + x) ** (1 - eta) - 1) / (1 - eta)

    def pay(self, state):
        (cell, officers), spite = state, self.section.get("perturb", 0)
        spite, planner = 0 if spite == -1 else spite, self.planner[cell]
        own_share = 1 if self.toy else 1 - spite
        agents = [self.utility(own_share * table[cell] - spite * planner) for table in self.own]
        if self.toy:
            share = officers / self.most
            planner = planner * (1 + self.section.get("officer_weight", 1.5) * share) - share**2
        return [*agents, planner]

    def sees(self, state, role):
        cell, officers = state
        if not self.toy:
            return list(cell)
        seen = [k == cell[0] * self.width + cell[1] for k in range(self.width**2)]
        return seen + [k == officers for k in range(self.most + 1)] * (role == "planner")

    def read(self, game):
        """Each environment's state, from what the planner sees."""
        seen, cells = game.observe("planner").features[:, 0], self.width**2
        if not self.toy:
            return [(tuple(row), 0) for row in seen.astype(int).tolist()]
        return [
            (divmod(int(r[:cells].argmax()), self.width), int(r[cells:].argmax())) for r in seen
        ]

    def index(self, state):
        return np.ravel_multi_index(state[0], self.shape) * (self.most + 1) + state[1]


def start(*sections, envs, seed=0):
    parsed = [parse_settings(section) for section in sections]
    game = parsed[0].game_class()(parsed, envs, CPU)
    game.reset(np.random.default_rng(seed).integers(2**62, size=game.size))
    return game


def step(game, actions):
    actions = np.broadcast_to(actions, (game.size, game.spec.n_agents + 1)).astype(np.int32)
    game.step(actions[:, :-1, None].copy(), actions[:, -1:, None].copy())


def random_actions(game, generator):
    choices = game.spec.agent.heads * game.spec.n_agents + game.spec.planner.heads
    return generator.integers(choices, size=(game.size, len(choices)))


@st.composite
def sections(draw):
    section = {
        "env_name": draw(st.sampled_from(["toy", "cooptoy3"])),
        "env_width": draw(st.integers(1, 4)),
        "max_time": draw(st.integers(1, 6)),
        "seed": draw(st.integers(0, 2**32 - 1)),
        "perturb": draw(st.sampled_from([-1, 0, 0.25, 1, 2, -0.5])),
        "concav": draw(st.sampled_from([-1, -1, 0, 0.5, 1, 2])),
    }
    if section["env_name"] == "cooptoy3":
        return section | {"num_players": draw(st.integers(1, 3))}
    weight = draw(st.sampled_from([0, 1.5, 3]))
    return section | {"max_officers": draw(st.integers(1, 5)), "officer_weight": weight}


@SEEDED
@given(sections(), st.integers(0, 99))
def test_play_and_the_markov_form_follow_the_rules(section, seed):
    rules, game = Rules(section), start(section, envs=3, seed=seed)
    markov, generator = parse_settings(section).markov(), np.random.default_rng(seed)
    assert markov.horizon == section["max_time"] + 1
    for _ in range(2):
        states = rules.read(game)
        assert all(officers == 0 for _, officers in states)
        assert all(markov.start[rules.index(s)] == 1 / rules.planner.size for s in states)
        for clock in range(section["max_time"] + 1):
            actions = random_actions(game, generator)
            step(game, actions)
            for env, joint in enumerate(actions.tolist()):
                before, states[env] = states[env], rules.move(states[env], joint)
                index = rules.index(states[env])
                assert markov.next_state[rules.index(before), *joint] == index
                assert game.rewards[env] == pytest.approx(rules.pay(states[env]))
                assert markov.rewards[index] == pytest.approx(rules.pay(states[env]))
                for column, role in enumerate(("agent", "planner")):
                    seen = rules.sees(states[env], role)
                    assert (game.observe(role).features[env] == seen).all()
                    assert (game.observation_table(role)[markov.seen[index, column]] == seen).all()
            assert (game.done == (clock == section["max_time"])).all()
            game.restart()


@SEEDED
@given(sections(), st.integers(0, 99))
def test_a_member_ignores_its_neighbours_and_continues_from_its_state(section, seed):
    noisy = section | {"dr": 0.5, "action_perturb": 0.3, "noisy_perturb": True}
    pair = start(section | {"seed": 5, "perturb": 0.1}, noisy, envs=2, seed=seed)
    alone, generator = start(noisy, envs=2, seed=seed + 1), np.random.default_rng(seed)
    step(pair, random_actions(pair, generator))
    alone.load_state({name: array[2:] for name, array in pair.state().items()})
    for _ in range(15):
        actions = random_actions(pair, generator)
        step(pair, actions), step(alone, actions[2:])
        assert (pair.rewards[2:] == alone.rewards).all()
        pair.restart(), alone.restart()


def test_the_defaults_are_the_published_ones():
    toy, cube = parse_settings({"env_name": "toy"}), parse_settings({"env_name": "cooptoy3"})
    assert (toy.env_width, toy.max_time, toy.max_officers, toy.officer_weight) == (
        5,
        10000,
        12,
        1.5,
    )
    assert (cube.env_width, cube.max_time, cube.n_agents) == (5, 10000, 3)


@GAMES
def test_the_start_cell_is_uniform(name):
    from scipy.stats import chisquare

    section = {"env_name": name, "env_width": 3}
    cells = [cell for cell, _ in Rules(section).read(start(section, envs=8000))]
    counts = np.unique(cells, axis=0, return_counts=True)[1]
    assert len(counts) == Rules(section).planner.size
    assert chisquare(counts).pvalue > 1e-4


def test_nmatrix_agents_slip_independently_and_the_planner_never():
    section = {"env_name": "cooptoy3", "env_width": 5, "action_perturb": 0.3}
    game = start(section, envs=40_000)
    before = game.observe("planner").features[:, 0].copy()
    step(game, 0)
    moves = (game.observe("planner").features[:, 0] - before)[(before % 4 != 0).all(axis=1)]
    for move in (1, -1):
        assert (moves[:, :3] == move).mean(axis=0) == pytest.approx(0.1, abs=0.02)
    assert (moves[:, :3] == 0).all(axis=1).mean() == pytest.approx(0.8**3, abs=0.03)
    assert not moves[:, 3].any()
    assert parse_settings(section).markov().slip == 0.3


@pytest.mark.parametrize("chance", [0.4, 1])
def test_bimatrix_agent_0_is_overridden_by_the_planners_worst_move(chance):
    section = {"env_name": "toy", "env_width": 4, "action_perturb": chance}
    rules, game = Rules(section), start(section, envs=3000)
    markov, actions = (
        parse_settings(section).markov(),
        random_actions(game, np.random.default_rng(0)),
    )
    before, overridden = rules.read(game), []
    step(game, actions)
    for state, joint, after in zip(before, actions.tolist(), rules.read(game), strict=True):
        options = [rules.move(state, [action, *joint[1:]]) for action in range(3)]
        worst = min(options, key=lambda option: rules.planner[option[0]])
        assert after in (worst, options[joint[0]])
        assert markov.overridden_next_state[rules.index(state), *joint] == rules.index(worst)
        if worst != options[joint[0]]:
            overridden.append(after == worst)
    assert np.mean(overridden) == pytest.approx(chance, abs=0.05)
    assert markov.override == chance


@GAMES
@pytest.mark.parametrize(
    ("keys", "per_episode"),
    [
        ({"dr": 0.5}, False),
        ({"dr": 0.5, "episode_dr": True}, True),
        ({"perturb": 0.5, "noisy_perturb": True}, True),
    ],
)
def test_offsets_are_uniform_reach_only_agents_and_never_accumulate(name, keys, per_episode):
    from scipy.stats import kstest

    section = {"env_name": name, "env_width": 3, "max_time": 2} | keys
    rules, game, offsets = Rules(section), start(section, envs=300), []
    for _ in range(6):
        step(game, 1)
        offsets.append(game.rewards - [rules.pay(state) for state in rules.read(game)])
        game.restart()
    assert np.abs(offsets)[..., -1].max() < 1e-12
    for a, b in itertools.combinations(range(6), 2):
        assert np.allclose(offsets[a], offsets[b]) == (per_episode and a // 3 == b // 3)
    assert np.abs(offsets).max() <= 0.5
    assert kstest(offsets[-1][:, :-1].ravel(), "uniform", (-0.5, 1)).pvalue > 1e-4


def test_table_noise_changes_only_the_agents_tables_and_differs_by_team():
    section = {"env_name": "cooptoy3", "env_width": 5}
    clean, noisy = parse_settings(section), parse_settings(section | {"table_noise": 0.5})
    first, second = (noisy.for_team(k).markov().rewards - clean.markov().rewards for k in (1, 2))
    assert first.std(axis=0) == pytest.approx([0.5, 0.5, 0.5, 0], abs=0.06)
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.2
