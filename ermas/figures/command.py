"""`ermas reproduce`: from a figure's name and a budget to its directory of results."""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from ermas.cluster.placement import placed
from ermas.cluster.settings import Ray
from ermas.config.presets import Changes, figure_presets
from ermas.config.spelling import respell
from ermas.config.writing import dump_values
from ermas.display.tables import Table
from ermas.evaluation.results import RESULTS_FILE
from ermas.figures.comparison import Comparison
from ermas.figures.curves import Curves
from ermas.figures.economy.figure import TaxComparison
from ermas.figures.method import write_method
from ermas.figures.preset import FORMAT_VERSION, load_preset
from ermas.figures.tables import work_table
from ermas.figures.workspace import Workspace
from ermas.runs.files import locked_directory, plain, write_atomically
from ermas.runs.results import keeping_earlier_results
from ermas.training.jobs import Job, Options
from ermas.training.runner import check_job
from ermas_envs.errors import InputError

ALL = "all"
PRESET_FILE = "preset.yaml"
PUBLISHED_SUFFIXES = (".csv", ".md", ".png", ".pdf")

Figure = Comparison | Curves
FIGURE_OF_KIND: dict[str, Callable[[Any], Figure]] = {
    "comparison": Comparison,
    "curves": Curves,
    "taxes": TaxComparison,
}


@dataclass(frozen=True)
class FigureResult:
    folder: Path
    tables: list[Table]
    errors: list[str]
    """One for each run that failed."""
    caveats: tuple[str, ...] = ()


def reproduce(
    figure: str,
    run_dir: str | PathLike[str],
    budget: str = "standard",
    *,
    overrides: Changes = (),
    device: str = "auto",
    use_wandb: bool = False,
    progress: bool = True,
    ray: Ray = None,
) -> list[FigureResult]:
    """Make a figure in `run_dir`, or `all` of them in a folder each. Finished runs are skipped.

    `figure` may also be a preset's file. `overrides` change keys of the preset.
    """
    run_dir, loaded = Path(run_dir).expanduser(), load_figures(figure, budget, overrides)
    with placed(Options(use_wandb=use_wandb, progress=progress), device, ray) as options:
        planned = []
        for name, maker in loaded.items():
            folder, given = (
                (run_dir / name, name) if figure == ALL else (run_dir, Path(figure).name)
            )
            command = _command(given, budget, overrides, device)
            grouped = replace(options, group=f"{name}-{budget}")
            planned.append((maker, Workspace(folder, name, budget, grouped, command)))
            for config, method in {work.config: work.method for work in maker.work()}.items():
                check_job(Job(config, folder / "unused", _place(name, method)), options)
        return [_make(maker, workspace) for maker, workspace in planned]


def _make(figure: Figure, workspace: Workspace) -> FigureResult:
    preset = figure.preset
    folder = workspace.folder
    published = [path.name for path in folder.glob("*") if path.suffix in PUBLISHED_SUFFIXES]
    keeping = keeping_earlier_results(folder, [RESULTS_FILE, PRESET_FILE], published)
    with locked_directory(folder), keeping:
        workspace.save()
        findings = figure.make(workspace)
        values = respell(preset.model_dump(mode="json")) | {"budgets": {workspace.budget: {}}}
        values = {"format_version": FORMAT_VERSION, **values}
        write_atomically(folder / PRESET_FILE, dump_values(values))
        write_method(workspace, preset, findings)
        workspace.save()
    errors = workspace.batches.errors
    return FigureResult(workspace.folder, findings.headline, errors, preset.caveats)


def list_work(figure: str, budget: str, overrides: Changes = ()) -> list[Table]:
    """A table of runs and rough times for each figure."""
    loaded = load_figures(figure, budget, overrides)
    return [work_table(f"{name}, {budget}", each.work()) for name, each in loaded.items()]


def load_figures(figure: str, budget: str, overrides: Changes = ()) -> dict[str, Figure]:
    """The figures that a name, `all` or a preset's file stands for. Nothing is written."""
    paths = figure_presets()
    if figure in paths:
        paths = {figure: paths[figure]}
    elif figure.endswith((".yaml", ".yml")):
        paths = {Path(figure).stem: Path(figure).expanduser()}
    elif figure == ALL:  # The paper's figures, without the project's own comparisons.
        paths = {name: path for name, path in paths.items() if name.startswith("fig")}
    else:
        raise InputError(f"{figure}: no such figure. Choose from {', '.join([*paths, ALL])}.")
    loaded = {}
    for name, path in paths.items():
        preset = load_preset(path, budget, overrides)
        try:
            loaded[name] = FIGURE_OF_KIND[preset.kind](preset)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    return loaded


def _place(figure: str, method: str) -> Callable[[str], str]:
    return lambda _: f"{figure}, {method}"


def _command(figure: str, budget: str, overrides: Changes, device: str) -> str:
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(plain(value))}" for key, value in overrides.items()]
    words = ["ermas", "reproduce", figure, "--run-dir", "DIR", "--budget", budget]
    words += [word for override in overrides for word in ("--set", override)]
    return shlex.join(words + ["--device", device] * (device != "auto"))
