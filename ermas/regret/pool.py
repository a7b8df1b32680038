"""Regret as the best gain over a pool of deviations. Training, `eval` and `audit` all use it.

A probe that starts from an agent's weights inherits the agent's blind spots: a saturated softmax
never tries another action, and reports no regret. So the pool also holds constant actions, a probe
from softened weights, the game's scripts, the same seat's policy in other teams, and probes from
the best script and the best of those teams. The best of all is chosen on one set of episodes and
measured on another, so that luck does not count as regret. The result is a lower bound. Where the
game has tables, exact regret replaces it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ermas.config import Config
from ermas.config.schema import MethodSettings
from ermas.engine.deviating import Deviations
from ermas.engine.interface import Engine, Floats, Start
from ermas.engine.native import NativeEngine
from ermas.engine.states import below, join
from ermas.models.base import Model
from ermas.models.blueprint import Blueprint
from ermas.regret.exact import ExactRegret, exact_obstacle, policy_table
from ermas.regret.measure import Regret, RegretMeasure, mean_and_error, paired_gains, probed_agents
from ermas.regret.policies import DO_NOTHING, constant_actions, constant_policy, scaled_policy
from ermas.regret.scripts import Scripted, imitations
from ermas.runs.checkpoints import Weights
from ermas_envs.device import CPU, Device
from ermas_envs.errors import InputError
from ermas_envs.protocol import FiniteGame, State

SOFTENED, SHARPENED = 0.2, 10.0
"""Factors on a policy's logits."""
MOST_OTHER_TEAMS = 4
MOST_TABLE_ENTRIES = 2**22
CHALLENGERS_PER_ITERATION = 3
CHECK_SEEDS = 2**40
"""Added to a run's seed, so that a check uses none of the random numbers of its training."""
NO_DEVIATION = "none"

_TABLE_LEARNER = {"lr": 0.1, "gamma": 0.95, "lambda": 0.8, "use_gae": True, "sharing": "separate"}

Candidate = tuple[str, Tensor]
"""A script's name, or a deviation's with the weights that play it: [runs, teams, agents, size]."""


class Effort(NamedTuple):
    probe_iterations: int
    episodes: int
    """On which the chosen deviation is measured. It is chosen on half as many."""

    @classmethod
    def named(cls, name: str, config: Config) -> Self:
        """`quick`, `standard` or `thorough`. The shorter the episodes, the more are played."""
        iterations, steps, least = {
            "quick": (15, 4000, 16),
            "standard": (100, 16_000, 64),
            "thorough": (500, 64_000, 256),
        }[name]
        episodes = min(steps // config.env.spec().episode_length, 64 * least)
        return cls(iterations, max(episodes, least))

    @classmethod
    def for_run(cls, config: Config) -> Self:
        """`quick`, or less if that would be much beside the run's own training."""
        quick, spec = cls.named("quick", config), config.env.spec()
        steps = config.general.episodes * spec.episode_length // config.ermas.teams
        iterations = steps // (20 * most_checked(config) * config.trainer.train_batch_size)
        episodes = config.general.episodes // (20 * config.ermas.teams)
        return cls(max(1, min(iterations, quick[0])), max(4, min(episodes, quick[1])))


@dataclass(frozen=True)
class PoolRegret(Regret):
    """A regret, and what the search for it has found besides."""

    deviation: NDArray[np.object_]
    """The name of the best deviation."""
    constant: NDArray[np.object_]
    """The name of the best constant action, with its `constant_gain`. Not where regret is exact."""
    constant_gain: Floats
    constant_error: Floats
    still_improving: NDArray[np.bool_]
    """Whether a probe gained beyond noise in the last half of its training, so that more effort
    would probably find more regret."""
    returns: Floats
    """[runs, teams, episodes, players]: of the teams as they are."""
    metrics: list[dict[str, float]]
    """For each run, the game's own metrics in those episodes."""


def measure_regret(
    configs: Sequence[Config],
    starts: Sequence[Start],
    device: Device,
    effort: Effort,
    states: Sequence[State] = (),
    exact: bool = True,
) -> PoolRegret:
    """The regret of each run's teams against its planner. The runs must be able to share an engine.

    `starts` hold the weights of a checkpoint. Its `states`, from the native engine, bring along
    what outlives episodes, such as the samples of the Saez formula. Without `exact`, the pool is
    used even where the game has tables.
    """
    is_exact = exact and not exact_obstacle(configs[0])
    if not is_exact and _takes_table_probes(configs[0]):
        tabular = map(_with_tables, [_checking_config(c, effort) for c in configs], starts)
        configs, starts = map(list, zip(*tabular, strict=True))
    engine = checking_engine(configs, starts, device, effort, states)
    search, agents = PoolSearch(engine, effort), checked_agents(configs[0])
    if not is_exact:
        return search.measure(agents, 0)
    found, regret = search.nothing_found(0), ExactRegret(engine).measure(agents, 0)
    found.deviation[:] = "best response"
    return replace(found, **vars(regret))


def checking_engine(
    configs: Sequence[Config],
    starts: Sequence[Start],
    device: Device,
    effort: Effort,
    states: Sequence[State],
) -> NativeEngine:
    """The runs' teams with probes, on random numbers that their training has not used."""
    engine = NativeEngine([_checking_config(each, effort) for each in configs], starts, device)
    # Each team keeps the variation of the game that its run's own seed gave it.
    engine.reseed(CHECK_SEEDS)
    if states:
        engine.main.game.load_state(below("main/game", join(states)))
    return engine


class PoolSearch(RegretMeasure):
    """The whole pool, with probes that train for as long as `effort` says."""

    engine: NativeEngine

    def __init__(self, engine: NativeEngine, effort: Effort):
        super().__init__(engine)
        self._effort = effort

    def measure(self, agents: list[int], key: int) -> PoolRegret:
        engine, found, at_once = self.engine, self.nothing_found(key), self.engine.layout.probing
        for turn in range(math.ceil(len(agents) / at_once) if engine.models["agent"].size else 0):
            chosen = [agents[k] for k in probed_agents(turn, len(agents), at_once)]
            _search(engine, chosen, self._effort, found)
        found.value[~engine.finite()] = np.nan
        return found

    def nothing_found(self, key: int) -> PoolRegret:
        layout, played = self.engine.layout, self.engine.evaluate([], key)
        shape = (layout.runs, layout.teams, layout.agents)
        value, error, constant_gain, constant_error = np.full((4, *shape), np.nan)
        deviation, constant = np.full((2, *shape), NO_DEVIATION, object)
        return PoolRegret(
            *(value, error, False, deviation, constant, constant_gain, constant_error),
            *(np.zeros(shape, bool), played.returns[:, :, 0], played.metrics),
        )


def most_checked(config: Config) -> int:
    """Of how many agents the pool measures the regret, when all are present."""
    agents = config.env.spec().n_agents
    return min(agents, config.ermas.max_checked_agents or agents)


def checked_agents(config: Config) -> list[int]:
    """The agents whose regret the pool measures. Their largest is a lower bound for all agents."""
    present = config.env.agents_present()
    count = min(present, most_checked(config))
    return [k * present // count for k in range(count)]


def _search(engine: Engine[Any], agents: list[int], effort: Effort, found: PoolRegret) -> None:
    """Fill in `found` for these agents."""
    model, own = engine.models["agent"], engine.agent_weights(agents)
    choosing = max(2, effort.episodes // 2)
    half = effort.probe_iterations // 2
    halfway: list[Candidate] = []
    probes: list[Candidate] = []
    others = _best(engine, agents, _other_teams(own), 1, choosing, least_gain=-np.inf)
    starts = {"probe": own, "softened probe": scaled_policy(model, own, SOFTENED)}
    if engine.layout.teams > 1:
        # An idle agent's probe cannot learn a whole trade, but another team's agent can adapt one.
        starts["probe from another team"] = others.weights
    scripted = _best(engine, agents, _scripts(engine, own), 1, choosing)
    if half > 1 and (scripted.names != NO_DEVIATION).any():
        starts["probe from a script"] = imitations(engine, agents, scripted.names, 0)
    others = others.or_better(scripted)
    for name, start in starts.items():
        engine.set_probe_weights(agents, start)
        for iterations, pool in [(half, halfway), (effort.probe_iterations - half, probes)]:
            engine.probe(agents, iterations, sync=False)
            trained = engine.probe_weights(agents)
            pool += [(name, trained), (name, scaled_policy(model, trained, SHARPENED))]
    constant = _best(engine, agents, _constants(model, own), 1, choosing)
    learned = _best(engine, agents, probes, 1, choosing)
    early = _best(engine, agents, halfway, 1, choosing)
    best = constant.or_better(learned).or_better(early).or_better(others)

    def gains(choice: _Choice) -> Floats:
        return gains_of(engine, agents, choice.names, choice.weights, 2)

    best_gains = gains(best)
    found.deviation[..., agents], found.constant[..., agents] = best.names, constant.names
    found.value[..., agents], found.standard_error[..., agents] = mean_and_error(best_gains)
    gain, error = mean_and_error(gains(constant))
    found.constant_gain[..., agents], found.constant_error[..., agents] = gain, error
    progress, error = mean_and_error(
        best_gains - gains(early.or_better(constant).or_better(others))
    )
    found.still_improving[..., agents] = progress > 2 * error + 0.1 * best_gains.mean(-1).clip(0)


class RunningPool(RegretMeasure):
    """The pool during training, at a small cost for each outer iteration.

    It remembers each agent's best deviation so far. In each iteration that meets the agent's probe
    and a few other deviations, which take turns.
    """

    def __init__(self, engine: Engine[Any], state: State):
        """It keeps its memory in `state`, which is a method's."""
        super().__init__(engine)
        self._state, config = state, engine.configs[0]
        state["best_deviations"] = engine.agent_weights(range(engine.layout.agents)).cpu().numpy()
        episodes = config.trainer.train_batch_size // (8 * config.env.spec().episode_length)
        self._episodes = max(episodes, config.trainer.evaluation_num_episodes)

    def measure(self, agents: list[int], key: int) -> Regret:
        """These agents' probes must have just trained. `key` counts the iterations."""
        engine, model = self.engine, self.engine.models["agent"]
        own, probes = engine.agent_weights(agents), engine.probe_weights(agents)
        earlier = own.new_tensor(self._state["best_deviations"][:, :, agents])
        fixed = [*_constants(model, own), *_other_teams(own)]
        # With rotating probes, each agent must still meet every challenger.
        turn = key * engine.layout.probing // engine.layout.present
        pool = [("probe", probes), ("earlier", earlier), *_scripts(engine, earlier)]
        pool += [fixed[k] for k in probed_agents(turn, len(fixed), CHALLENGERS_PER_ITERATION)]
        if turn % 2:
            engine.set_probe_weights(agents, scaled_policy(model, earlier, SOFTENED))
            engine.probe(agents, engine.configs[0].ermas.inner_me_iterations, sync=False)
            pool.append(("softened probe", engine.probe_weights(agents)))
        best = _best(engine, agents, pool, 2 * key, self._episodes)
        self._state["best_deviations"][:, :, agents] = best.weights.cpu().numpy()
        gains = gains_of(engine, agents, best.names, best.weights, 2 * key + 1, self._episodes)
        engine.set_probe_weights(agents, probes)
        return Regret.of_gains(engine, agents, gains)


def gains_of(
    engine: Engine[Any],
    agents: list[int],
    names: str | NDArray[np.object_],
    weights: Tensor,
    key: int,
    episodes: int | None = None,
    followed: Sequence[str] | None = None,
) -> Floats:
    """The `paired_gains` of probes that follow the script of their name, or else their weights."""
    engine.set_probe_weights(agents, weights)
    scripted = Scripted(engine, agents, np.full(weights.shape[:3], names, object), followed)
    return paired_gains(engine.evaluate(agents, key, episodes, scripted or None).returns, agents)


def start_probes_from_scripts(
    engine: Engine[Any], agents: list[int], alike: NDArray[np.bool_], key: int
) -> None:
    """A probe that earns clearly less than a script starts again from an imitation of the best.

    Teams that are `alike` [teams, teams] share the probes of the first of them.
    """
    first = alike.argmax(axis=1)
    probes = engine.probe_weights(agents)[:, first]
    if not (scripts := dict(_scripts(engine, probes))):
        return
    own = gains_of(engine, agents, "probe", probes, key)
    leads = np.array([gains_of(engine, agents, name, probes, key) - own for name in scripts])
    lead, error = mean_and_error(np.einsum("tu,sruae->srtae", alike, leads))
    sure = np.where((first == np.arange(len(first)))[:, None], lead - 2 * error, 0.0)
    best = np.array(list(scripts), object)[sure.argmax(axis=0)]
    names = np.where(sure.max(axis=0) > 0, best, NO_DEVIATION)
    engine.set_probe_weights(agents, imitations(engine, agents, names, key))


class _Choice(NamedTuple):
    """For each agent, the best deviation of a pool."""

    names: NDArray[np.object_]
    gains: Floats
    weights: Tensor

    def or_better(self, other: "_Choice") -> "_Choice":
        is_better = other.gains > self.gains
        chosen = torch.as_tensor(is_better[..., None], device=self.weights.device)
        return _Choice(
            np.where(is_better, other.names, self.names),
            np.where(is_better, other.gains, self.gains),
            torch.where(chosen, other.weights, self.weights),
        )


def _best(
    engine: Engine[Any],
    agents: list[int],
    pool: Iterable[Candidate],
    key: int,
    episodes: int,
    least_gain: float = 0.0,
) -> _Choice:
    """By the episodes of `key`. Where none passes `least_gain`, it is the agent's own policy."""
    own = engine.agent_weights(agents)
    shape = own.shape[:3]
    best = _Choice(np.full(shape, NO_DEVIATION, object), np.full(shape, least_gain), own)
    for name, weights in pool:
        gains = gains_of(engine, agents, name, weights, key, episodes).mean(-1)
        best = best.or_better(_Choice(np.full(gains.shape, name, object), gains, weights))
    return best


def _constants(model: Model, own: Tensor) -> Iterator[Candidate]:
    for name, action in constant_actions(model.role).items():
        yield name, constant_policy(model, own, action)


def _scripts(engine: Engine[Any], weights: Tensor) -> list[Candidate]:
    names = engine.team_settings(0)[0].scripts()
    for name in names:
        if name in (NO_DEVIATION, DO_NOTHING, "earlier") or "probe" in name.split():
            raise InputError(f"the script {name!r} is named like another deviation. Rename it.")
    return [(name, weights) for name in names]


def _other_teams(own: Tensor) -> Iterator[Candidate]:
    """With many teams, a few that are evenly spaced among the others."""
    teams = own.shape[1]
    for shift in np.unique(np.linspace(0, teams, MOST_OTHER_TEAMS + 2).astype(int))[1:-1]:
        yield "another team's policy", own.roll(int(shift), dims=1)


def _checking_config(config: Config, effort: Effort) -> Config:
    """Probes learn at the peak of the run's rate, since one that has decayed would find nothing.

    Their entropy bonus is the run's last.
    """
    policy, steps = config.agent_policy, config.general.episodes * config.env.spec().episode_length
    learner = {"lr_schedule": None, "entropy_coeff_schedule": None}
    rate = max(rate for _, rate in policy.lr_schedule or [(0, policy.lr)])
    bonus = config.scheduled("agent", "entropy_coeff", steps)
    loop: dict[str, Any] = {"use_ermas": True, "use_me_trainers": True, "use_meta": False}
    if most := config.ermas.max_checked_agents:
        loop["max_probes"] = min(config.ermas.max_probes, most)
    sections = {
        "agent_policy": policy.model_copy(update=learner | {"lr": rate, "entropy_coeff": bonus}),
        "ermas": config.ermas.model_copy(update=loop),
        "method": MethodSettings.model_validate("ermas_paper"),
        "trainer": config.trainer.model_copy(update={"evaluation_num_episodes": effort.episodes}),
    }
    return config.plain_run().model_copy(update=sections)


def _takes_table_probes(config: Config) -> bool:
    """In a game with numbered states, a table can learn deviations that a small network cannot."""
    role, model = config.env.spec().agent, Blueprint.of(config, "agent").build()
    is_small = 0 < role.states * role.logits <= MOST_TABLE_ENTRIES
    kind = config.game.game_class()
    has_states = issubclass(kind, FiniteGame) and not kind.state_is_seat
    return is_small and has_states and not model.memory_size


def _with_tables(config: Config, start: Start) -> tuple[Config, Start]:
    """The same agents as `ppo_table` policies, with a learner that suits those."""
    assert start.agents is not None
    game = config.env.game_class()([config.env], 1, CPU)
    assert isinstance(game, FiniteGame)
    table = policy_table(game, "agent", start.agents, Deviations(config.deviations))
    logits = np.log(table.clip(1e-12)).reshape(-1, *table.shape[2:]).astype(np.float32)
    tensors = {"logits/table": logits, "values/table": np.zeros((*logits.shape[:2], 2), np.float32)}
    values = config.to_dict()["agent_policy"] | _TABLE_LEARNER
    policy = config.agent_policy.model_validate(values | {"model": {"custom_model": "ppo_table"}})
    tabular = config.model_copy(update={"agent_policy": policy, "deviations": {}})
    return tabular, start._replace(agents=Weights(tensors, start.agents.description))
