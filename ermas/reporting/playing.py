"""Play a run's newest checkpoint, and count what its players do."""

import time
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ermas.auditing.behaviour import Behaviour, action_frequencies, visit_maps
from ermas.config import Config
from ermas.engine.env_batch import EnvBatch
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.engine.seating import Seating
from ermas.engine.states import below
from ermas.evaluation.nominal import nominal_config
from ermas.planners import StoredPlanner, game_values
from ermas.runs.checkpoints import Checkpoint, Weights
from ermas.runs.inputs import changed_inputs_notice, load_run_config
from ermas.runs.store import CHECKPOINTS, CheckpointStore
from ermas.training.starts import fit_weights, load_start
from ermas_envs.device import CPU, Array
from ermas_envs.errors import InputError, SettingError
from ermas_envs.protocol import ROLES, FiniteGame, Game, Legend, PlayerLegend
from ermas_envs.streams import derive

STEPS_TO_PLAY, FEWEST_EPISODES, MOST_EPISODES = 16_000, 8, 256
SECONDS_TO_TRAIN = 10.0
HISTOGRAM_BINS = 10


def play_checkpoint(run: Path) -> tuple[dict[str, Behaviour], Legend, list[str]]:
    """The behaviour of nominal agents and of the run's own, by a short name, and notes."""
    config = load_run_config(run)
    checkpoint, _ = CheckpointStore(run / CHECKPOINTS).newest()
    if checkpoint is None:
        raise InputError(f"{run}: has no checkpoint.")
    engine = _engine_at(checkpoint, config)
    teams = engine.layout.teams
    team = int(engine.evaluate([], 0, _episodes(config)).returns[0, :, 0, :, -1].mean(1).argmin())
    name = "the agents that trained with this planner"
    name += f", in the worst of their {teams} teams" if teams > 1 else ""
    own = {"name": name} | _play(engine, team)
    notes = [
        f"Means of {_episodes(config)} episodes for each column, played with the checkpoint at "
        f"step {checkpoint.timesteps:,}. An audit searches for worse agents.",
        *filter(None, [changed_inputs_notice(run)]),
    ]
    if _has_nominal_agents(config):
        return {"nominal": own}, config.env.legend(), notes
    nominal = _train_nominal_agents(run, config, _team_weights(checkpoint.agents, team))
    column = (
        "adversarial" if config.ermas.use_ermas and config.method_name != "exact" else "trained"
    )
    return {"nominal": nominal, column: own}, config.env.legend(), notes


def _episodes(config: Config) -> int:
    episodes = STEPS_TO_PLAY // config.env.spec().episode_length
    return min(max(episodes, FEWEST_EPISODES), MOST_EPISODES)


def _engine_at(checkpoint: Checkpoint, config: Config) -> NativeEngine:
    """The run's policies and game, with what outlives episodes, such as a cap on tax rates."""
    state = checkpoint.state
    if config.pbt:
        state = below(f"member_{state['pbt/leader'][0]}", state)
    task = config.tasks()[state["curriculum/place"][0] if config.curriculum else 0]
    without_probes = config.ermas.model_copy(update={"use_me_trainers": False})
    config = config.plain_run().model_copy(update={"env": task, "ermas": without_probes})
    weights = zip((checkpoint.agents, checkpoint.planner), ROLES, strict=True)
    start = Start(*(fit_weights(own, config, role) for own, role in weights))
    engine = NativeEngine([config], [start], CPU)
    # The weights that come with the package have no state.
    if type(engine.main.game).follow is not Game.follow and (saved := below("main/game", state)):
        engine.main.game.load_state(saved)
    return engine


def _has_nominal_agents(config: Config) -> bool:
    values, aids = game_values(config.env), config.env.training_aids
    has_aids = any(values.get(key, off) != off for key, off in aids.items())
    return config.method_name == "ppo" and not (config.deviations or has_aids)


def _team_weights(agents: Weights, team: int) -> Weights:
    teams = agents.description["teams"]
    tensors = {name: np.split(array, teams)[team] for name, array in agents.tensors.items()}
    return replace(agents, tensors=tensors, description=agents.description | {"teams": 1})


def _train_nominal_agents(run: Path, trained: Config, agents: Weights) -> Behaviour:
    """Selfish agents against the frozen planner, trained as `ermas eval` does, but briefly.

    In a game with tables they start afresh. Elsewhere that would take too long, so they start as
    the run's agents did if those were restored, and otherwise as `agents`.
    """
    config = nominal_config(trained, keep_agents=True).updated({"trainer.seed": 0})
    config, planner = StoredPlanner(run, trained).place_in(config)
    origin, first = "new agents", None
    if config.env.markov_size() is None and config.env.payoffs() is None:
        origin, first = "the run's own agents", fit_weights(agents, config, "agent")
        with suppress(SettingError):  # The weights that it started from may be gone.
            if restored := load_start(config).agents:
                origin, first = "the agents that the run started from", restored
    engine = NativeEngine([config], [Start(first, planner)], CPU)
    budget = config.general.episodes * config.env.spec().episode_length
    engine.train()  # This may compile kernels, which should not count against the time.
    deadline = time.monotonic() + SECONDS_TO_TRAIN
    while engine.timesteps < budget and time.monotonic() < deadline:
        engine.train()
    name = f"{origin}, after {engine.timesteps:,} steps of selfish training against this planner"
    return {"name": name} | _play(engine, 0)


def _play(engine: NativeEngine, team: int) -> Behaviour:
    settings, episodes = engine.team_settings(0)[team], _episodes(engine.configs[0])
    game, legend = settings.game_class()([settings], episodes, CPU), settings.legend()
    batch = EnvBatch(game, engine.learners, 1, first_only=True)
    policy = engine.layout.with_probes([None], learning=False).policy[team, None]
    batch.seat(Seating(policy, np.zeros(policy.shape, bool)))
    game.follow(engine.main.game, np.array([team]))
    batch.reset(derive(0, np.arange(1)))
    record = _Record(game, legend)
    batch.play(game.spec.episode_length, record.after_step)

    returns = batch.returns()[0]
    return {
        "planner_return": returns[:, -1].mean(),
        "planner_return_se": returns[:, -1].std(ddof=1) / np.sqrt(episodes),
        "agents_return": returns[:, : settings.agents_present()].mean(),
        "metrics": game.metrics()[0],
        "actions": record.frequencies(),
        "visits": record.visits(),
    }


class _Record:
    """Every decision in each environment's first episode, and the cells that it reaches."""

    def __init__(self, game: Game, legend: Legend):
        self._game, self._legend = game, legend
        self._playing = np.ones(game.size, bool)
        self._deciding = self._next_to_decide()
        self._actions: list[list[NDArray[Any]]] = [[] for _ in legend.players]
        self._cells: list[NDArray[np.int32]] = []

    def after_step(self, agent_actions: Array, planner_actions: Array) -> None:
        by_player = [*agent_actions.swapaxes(0, 1), planner_actions[:, 0]]
        for taken, actions, decided in zip(self._actions, by_player, self._deciding.T, strict=True):
            taken.append(actions[decided])
        if self._legend.grid and isinstance(self._game, FiniteGame):
            self._cells.append(self._game.arrays.seen[self._playing, 0])
        self._playing &= self._game.done == 0
        self._deciding = self._next_to_decide()

    def frequencies(self) -> list[dict[str, Any]]:
        spec, entries = self._game.spec, []
        for index, player in enumerate(self._legend.players):
            role = spec.agent if index < spec.n_agents else spec.planner
            if not len(taken := np.concatenate(self._actions[index])):
                continue
            choices, values = np.hsplit(taken, [len(role.heads)])
            low, high = np.reshape(role.bounds, (-1, 2)).T
            entries += _discrete(player, choices) + _continuous(
                player, (values - low) / (high - low)
            )
        return entries

    def visits(self) -> list[dict[str, Any]]:
        if not self._cells:
            return []
        shape = tuple(self._legend.grid.values())
        counts = np.bincount(np.concatenate(self._cells), minlength=int(np.prod(shape)))
        return visit_maps((counts / counts.sum()).reshape(shape))

    def _next_to_decide(self) -> NDArray[np.bool_]:
        deciding = (self._game.active != 0) & self._playing[:, None]
        deciding[:, -1] &= self._game.planner_acts
        return np.asarray(deciding)


def _discrete(player: PlayerLegend, choices: NDArray[Any]) -> list[dict[str, Any]]:
    entries = []
    for (action, labels), taken in zip(player.heads.items(), choices.T, strict=False):
        groups = {label: group for group, label in enumerate(dict.fromkeys(labels))}
        group_of = np.array([groups[label] for label in labels])
        shares = np.bincount(group_of[taken.astype(int)], minlength=len(groups)) / len(taken)
        entries.append(action_frequencies(player.name, shares, list(groups)) | {"action": action})
    return entries


def _continuous(player: PlayerLegend, shares: NDArray[Any]) -> list[dict[str, Any]]:
    """Histograms. `shares` are the actions as shares of their ranges."""
    entries = []
    for (action, (low, high)), taken in zip(player.bounds.items(), shares.T, strict=False):
        counts, edges = np.histogram(taken.clip(0, 1), HISTOGRAM_BINS, (0, 1))
        ends = [f"{edge:.4g}" for edge in low + edges * (high - low)]
        labels = [f"{left} to {right}" for left, right in pairwise(ends)]
        entry = action_frequencies(player.name, counts / len(taken), labels)
        entries.append(entry | {"action": action, "mean": low + taken.mean() * (high - low)})
    return entries
