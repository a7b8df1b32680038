"""`trained/`: final weights without the optimiser and the simulator, and how they were trained."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ermas.config import Config, dump_yaml
from ermas.config.policy import Count
from ermas.config.recorded import RESOLVED_FILE
from ermas.config.schema import CONSTANT
from ermas.config.trained import ORIGIN_FILE, TEST_FILE, run_folder
from ermas.config.tree import Tree
from ermas.evaluation.measuring import last_checkpoint
from ermas.figures.study import Study, Trained
from ermas.runs.cache import read_cached
from ermas.runs.checkpoints import CHECKPOINTS, encode_checkpoint, team_weights
from ermas.runs.directory import SUMMARY_FILE
from ermas.runs.files import write_atomically, write_json, writing
from ermas.runs.inputs import load_run_config
from ermas.trials.nominal import last_stage
from ermas.trials.planning import safe_name, starting_from
from ermas_envs.protocol import Section

ORIGIN_VERSION = 1


class Shipped(Section):
    methods: tuple[str, ...] = ()
    seeds: Count | None = None
    """At most so many of each one's seeds."""
    test_agents: Tree = {}  # noqa: RUF012
    """Laid over the figure's test, for the test that is stored beside the weights."""


def ship(
    study: Study[Any],
    wanted: Shipped,
    agents: Mapping[str, Trained],
    methods: Sequence[Trained],
    test_changes: Tree,
) -> None:
    """`agents` are runs without a planner, by name. What other settings left there is removed."""
    planners = {m.candidate.method: m for m in methods if m.candidate.method in wanted.methods}
    chosen = {n: sorted(m.runs)[: wanted.seeds] for n, m in {**agents, **planners}.items()}
    if not study.begin_other("store", "weights", 0, chosen, test_changes):
        return
    folder = study.folder / "trained"
    with writing(folder):
        for origin in list(folder.glob(f"{run_folder(Path(), '*', '*').as_posix()}/{ORIGIN_FILE}")):
            shutil.rmtree(origin.parent)
    for name, method in {**agents, **planners}.items():
        for number, seed in enumerate(chosen[name]):
            _write_run(run_folder(folder, safe_name(name), number), Path(method.runs[seed]), study)
    test = study.nominal(test_changes)
    test = starting_from(_portable(test), agents=test.general.restore_tf_weights_agents)
    write_atomically(folder / TEST_FILE, dump_yaml(test))


def _write_run(folder: Path, run: Path, study: Study[Any]) -> None:
    config, summary = load_run_config(run), read_cached(run / SUMMARY_FILE)
    own = {"name": config.metadata.name, "steps": summary["timesteps_total"]}
    own |= {"device": summary["device"], "config": _portable(config).to_dict()}
    origin = {"format_version": ORIGIN_VERSION, "command": study.command, "stages": [own]}
    write_json(folder / ORIGIN_FILE, origin)
    write_atomically(folder / RESOLVED_FILE, dump_yaml(_portable(last_stage(config))))
    write_json(folder / SUMMARY_FILE, summary)
    last = last_checkpoint(run)
    light = replace(last, agents=team_weights(last.agents, 0), state={})
    for name, content in encode_checkpoint(light, keep=True).items():
        write_atomically(folder / CHECKPOINTS / f"step-{last.timesteps}" / name, content)


def _portable(config: Config) -> Config:
    """Without paths of this machine. The game's files keep their names."""
    names = {key: path.name for key, path in config.env.input_files().items()}
    config = config.model_copy(update={"env": config.env.model_copy(update=names)})
    planner = config.general.restore_tf_weights_planner
    is_constant = planner is not None and planner.startswith(CONSTANT)
    return starting_from(config, agents=None, planner=planner if is_constant else None)
