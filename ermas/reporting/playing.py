"""Play a run's newest checkpoint, and count what its players do."""

from contextlib import suppress
from pathlib import Path

from ermas.auditing.behaviour import Behaviour
from ermas.auditing.playing import play_team
from ermas.config import Config
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.engine.states import below
from ermas.models.blueprint import Blueprint
from ermas.planners import StoredPlanner, game_values
from ermas.runs.checkpoints import CHECKPOINTS, Checkpoint, Weights, team_weights
from ermas.runs.inputs import changed_inputs_notice, load_run_config
from ermas.runs.store import CheckpointStore
from ermas.training.starts import fit_weights, load_start
from ermas.trials.nominal import nominal_config
from ermas_envs.device import CPU
from ermas_envs.errors import InputError, SettingError
from ermas_envs.protocol import ROLES, Game, Legend

STEPS_TO_PLAY, FEWEST_EPISODES, MOST_EPISODES = 16_000, 8, 256
MOST_WORK, WORK_PER_ACTION, MOST_STEPS_WITHOUT_TABLES = 10**10, 1000, 100_000
"""Nominal agents train until steps × agents × (weights + `WORK_PER_ACTION`) reaches `MOST_WORK`."""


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
    own = {"name": name} | play_team(engine, team, _episodes(config))
    notes = [
        f"Means of {_episodes(config)} episodes for each column, played with the checkpoint at "
        f"step {checkpoint.timesteps:,}. An audit searches for worse agents.",
        *filter(None, [changed_inputs_notice(run)]),
    ]
    if _has_nominal_agents(config):
        return {"nominal": own}, config.env.legend(), notes
    nominal = _train_nominal_agents(run, config, team_weights(checkpoint.agents, team))
    column = "adversarial" if config.ermas.use_ermas and config.uses_probes else "trained"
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
    has_aids = any(values.get(key) not in (off, None) for key, off in aids.items())
    return config.method_name == "ppo" and not (config.deviations or has_aids)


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
    steps = _steps_to_train(config)
    while engine.timesteps < steps:
        engine.train()
    name = f"{origin}, after {engine.timesteps:,} steps of selfish training against this planner"
    return {"name": name} | play_team(engine, 0, _episodes(config))


def _steps_to_train(config: Config) -> int:
    """Some seconds of work. That goes by sizes, since a clock would make the page vary."""
    spec, weights = config.env.spec(), Blueprint.of(config, "agent").build().size
    steps = max(MOST_WORK // (spec.n_agents * (weights + WORK_PER_ACTION)), 1)
    steps = steps if spec.agent.states else min(steps, MOST_STEPS_WITHOUT_TABLES)
    return min(steps, config.general.episodes * spec.episode_length)
