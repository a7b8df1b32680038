"""`trained/`: final weights without the optimiser and the simulator, and how they were trained."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ermas.config import Config, dump_yaml
from ermas.config.recorded import RESOLVED_FILE
from ermas.config.trained import ORIGIN_FILE, TEST_FILE, run_folder
from ermas.figures.plan import Run
from ermas.figures.workspace import Finished, Workspace
from ermas.runs.checkpoints import (
    CHECKPOINTS,
    Weights,
    encode_checkpoint,
    find_weights,
    read_checkpoint,
)
from ermas.runs.directory import SUMMARY_FILE
from ermas.runs.files import write_atomically, write_json, writing
from ermas.trials.nominal import last_stage
from ermas.trials.planning import starting_from

TRAINED_FOLDER, ORIGIN_VERSION = "trained", 1


def ship(runs: Mapping[tuple[str, int], Run], test_config: Config, workspace: Workspace) -> None:
    """`runs` are by name and seed. What an earlier preset left in `trained/` is removed."""
    folder = workspace.folder / TRAINED_FOLDER
    with writing(folder):
        for origin in list(folder.glob(f"{run_folder(Path(), '*', '*').as_posix()}/{ORIGIN_FILE}")):
            shutil.rmtree(origin.parent)
    for (name, seed), run in runs.items():
        if run in workspace.finished:
            _write_run(run_folder(folder, name, seed), run, workspace)
    agents = test_config.general.restore_tf_weights_agents
    test = starting_from(_portable(test_config), agents=agents)
    write_atomically(folder / TEST_FILE, dump_yaml(test))


def _write_run(folder: Path, run: Run, workspace: Workspace) -> None:
    job = workspace.finished[run].job
    stages = [_stage(each.candidate.method, workspace.finished[each]) for each in run.lineage]
    origin = {"format_version": ORIGIN_VERSION, "command": workspace.command, "stages": stages}
    write_json(folder / ORIGIN_FILE, origin)
    write_atomically(folder / RESOLVED_FILE, dump_yaml(_portable(last_stage(job.config))))
    write_json(folder / SUMMARY_FILE, workspace.finished[run].summary)
    source = find_weights(job.path, "agent")[0].parent
    checkpoint = read_checkpoint(source)
    light = replace(checkpoint, agents=_first_team(checkpoint.agents), state={})
    for name, content in encode_checkpoint(light, keep=True).items():
        write_atomically(folder / CHECKPOINTS / source.name / name, content)


def _stage(name: str, run: Finished) -> dict[str, Any]:
    stage = {"name": name, "steps": run.metrics["steps"], "device": run.summary["device"]}
    return stage | {"config": _portable(run.job.config).to_dict()}


def _first_team(agents: Weights) -> Weights:
    teams = agents.description["teams"]
    tensors = {name: array[: len(array) // teams] for name, array in agents.tensors.items()}
    return Weights(tensors, agents.description | {"teams": 1})


def _portable(config: Config) -> Config:
    """Without paths of this machine. A map keeps its file's name."""
    layout = {"env_layout_file": Path(config.to_dict()["env"]["env_layout_file"]).name}
    config = config.model_copy(update={"env": config.env.model_copy(update=layout)})
    return starting_from(config, agents=None, planner=None)
