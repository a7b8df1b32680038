"""`ermas reproduce`: from a figure's script and a budget to its directory of results."""

import json
import shlex
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ermas.cluster.placement import placed
from ermas.cluster.settings import Ray
from ermas.config import stage_configs
from ermas.config.messages import explain
from ermas.config.overrides import apply_overrides
from ermas.config.presets import Changes
from ermas.config.reading import read_file
from ermas.config.spelling import for_validation, respell
from ermas.config.tree import merge
from ermas.config.writing import dump_values
from ermas.display.tables import Table
from ermas.evaluation.results import RESULTS_FILE, write_results
from ermas.figures.cost import Work, training_steps, work_table
from ermas.figures.method import hardware, write_method
from ermas.figures.settings import Settings
from ermas.figures.study import Study
from ermas.planners import find_planner
from ermas.runs.cache import read_cached
from ermas.runs.files import locked_directory, plain, write_atomically, write_json
from ermas.runs.results import check_folder, keeping_earlier_results
from ermas.training.jobs import Options, RunFailedError
from ermas.trials.conditions import parse_conditions
from ermas_envs import user_code
from ermas_envs.errors import InputError

PAPERS_FIGURES = ("fig2", "fig3", "fig4", "fig5")
FIGURES = (*PAPERS_FIGURES, "pandemic")
RECORD_FILE, FORMAT_VERSION, SETTINGS_FILE = ".figure.json", 1, "preset.yaml"
QUICK_WARNING = "Quick budget: this only shows that the pipeline works. Do not quote it."
STEP_TOLERANCE = 1.01
"""Budgets are rounded up to whole outer iterations, so methods' steps may differ this much."""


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

    `figure` may also be the path of a script. `overrides` change keys of its YAML file.
    """
    run_dir, figures = Path(run_dir).expanduser(), load_figures(figure, budget, overrides)
    folders = [run_dir.absolute() / (each.name if figure == "all" else "") for each in figures]
    seconds = [each.seconds_spent_in(folder) for each, folder in zip(figures, folders, strict=True)]
    options, results = {"device": device, "progress": progress, "ray": ray}, []
    # This also keeps one connection to Ray open for all the runs.
    with placed(Options(), device, ray) as placement:
        machine = hardware(placement.device, placement.cluster)
        for each, folder, spent in zip(figures, folders, seconds, strict=True):
            results.append(
                each.make(Study(each.settings, folder, options, use_wandb), spent, machine)
            )
    return results


def load_figures(figure: str, budget: str, overrides: Changes = ()) -> list["Figure"]:
    """The figures that a name, `all` or a script stands for, checked. Nothing is written."""
    if figure.endswith((".yaml", ".yml")):
        raise InputError(
            f"{figure}: a figure is a script. Copy {Path(__file__).with_name('fig2.py')} beside "
            f"this file as {Path(figure).stem}.py, and name that."
        )
    if figure not in (*FIGURES, "all") and not figure.endswith(".py"):
        raise InputError(f"{figure}: no such figure. Choose from {', '.join(FIGURES)}, all.")
    return [Figure(n, budget, overrides) for n in (PAPERS_FIGURES if figure == "all" else [figure])]


class Figure:
    """A script with its settings. Creating one refuses what could not run, by a dry run."""

    def __init__(self, source: str, budget: str, overrides: Changes):
        self.name, self.budget, self._source = Path(source).stem, budget, source
        module = f"{__package__}.{source}" if source in FIGURES else Path(source).expanduser()
        self.script: dict[str, Any] = user_code.load(user_code.locate(f"{module}:run")).__globals__
        if missing := {"TITLE", "CAVEATS", "Settings", "present"} - self.script.keys():
            raise InputError(f"{source}: a figure's script must define {min(missing)}.")
        self._overrides, self.settings = overrides, self._settings(overrides)
        self.work = self._dry_run(self.settings)
        for work in self.work:
            self._check(work)
        self._check_equal_steps()
        for option, others in _without_each(overrides):
            if not self._has_effect(others):
                raise InputError(
                    f"--set {option}: would have no effect. No run of this figure reads it, or "
                    "each has its own value or schedule. Check `only`, and set it in methods.NAME."
                )

    def work_table(self) -> Table:
        return work_table(f"{self.name}, {self.budget}", self.work)

    def seconds_spent_in(self, folder: Path) -> float:
        """By earlier commands. Refuses a folder that holds anything but this figure."""
        check_folder(folder, "reproduce")
        record = read_cached(folder / RECORD_FILE) or {}
        if record and (record.get("figure"), record.get("budget")) != (self.name, self.budget):
            raise InputError(
                f"{folder}: holds {record.get('figure')} at the {record.get('budget')} budget. "
                "Choose another directory, so that its results are kept."
            )
        if not record and (folder / RESULTS_FILE).exists():
            raise InputError(f"{folder}: holds other results. Choose a new directory.")
        return float(record.get("seconds", 0.0))

    def make(self, study: Study[Any], seconds_spent: float, machine: str) -> FigureResult:
        folder, started = study.folder, time.monotonic() - seconds_spent

        def record() -> None:
            held = {"format_version": FORMAT_VERSION, "figure": self.name, "budget": self.budget}
            write_json(folder / RECORD_FILE, held | {"seconds": time.monotonic() - started})

        study.before_work, study.command = record, self._command(study.options["device"])
        study.heading = self.script["TITLE"] + f"\n{QUICK_WARNING}" * (self.budget == "quick")
        with locked_directory(folder):
            self.script["run"](study)
            if not study.rows.get("results"):
                raise RunFailedError(" ".join([f"{self.name} has no results.", *study.errors[:1]]))
            kinds = (".csv", ".md", ".png", ".pdf")
            published = [path.name for path in folder.iterdir() if path.suffix in kinds]
            with keeping_earlier_results(folder, [RESULTS_FILE, SETTINGS_FILE], published):
                _write_rows(study)
                values = respell(self.settings.model_dump(mode="json"))
                write_atomically(folder / SETTINGS_FILE, dump_values(values))
                tables = self.script["present"](study)
                write_method(study, self.script, tables, machine, time.monotonic() - started)
            record()
        return FigureResult(folder, tables.headline, study.errors, tuple(self.script["CAVEATS"]))

    def _settings(self, overrides: Changes) -> Settings:
        path = Path(self.script["__file__"]).with_suffix(".yaml")
        tree = respell(read_file(path))
        budgets = tree.pop("budgets", None) or {"standard": {}}
        if self.budget not in budgets:
            raise InputError(f"--budget {self.budget}: choose from {', '.join(budgets)}.")
        from_script = {
            "test": {"conditions": self.script.get("CONDITIONS", {})},
            "validation": {
                "first_seed": 100,
                "conditions": self.script.get("VALIDATION_CONDITIONS", {}),
            },
            "worst_cases": self.script.get("WORST_CASES", {}),
        }
        written = merge(respell(from_script), tree)
        tree = apply_overrides(merge(written, budgets[self.budget]), overrides)
        if isinstance(tree.get("methods"), dict):
            # Merging moves what it changes to the end, but the order gives each method its colour.
            tree["methods"] = dict.fromkeys(written.get("methods", ())) | tree["methods"]
        schema: type[Settings] = self.script["Settings"]
        try:
            return schema.model_validate(for_validation(tree))
        except ValidationError as error:
            raise explain(error, schema, tree, (), str(path)) from None

    def _dry_run(self, settings: Settings) -> list[Work]:
        self.script["run"](study := Study(settings, is_dry=True))
        return study.work

    def _check(self, work: Work) -> None:
        config = work.config
        try:
            parse_conditions(work.against, config)
            if work.tested and work.tested.planner:
                config = find_planner(work.tested.planner).place_in(config)[0]
            if "check" in self.script and work.episodes is None:
                for each in [stage for _, stage in stage_configs(config)] or [config]:
                    self.script["check"](each)
        except InputError as error:
            raise InputError(f"{work.method} ({work.step}): {error}") from error

    def _check_equal_steps(self) -> None:
        """The exact method samples no steps."""
        trained = [w for w in self.work if w.step.endswith("train") and training_steps(w.config)]
        steps = {training_steps(w.config): w for w in trained if w.method in self.settings.methods}
        if steps and max(steps) > STEP_TOLERANCE * min(steps):
            raise InputError(
                f"{steps[max(steps)].method} would get {max(steps):,} steps, and "
                f"{steps[min(steps)].method} only {min(steps):,}. Give all methods one "
                "general.episodes that fills whole outer iterations."
            )

    def _has_effect(self, other_overrides: Changes) -> bool:
        """Whether the figure would run anything else with only those. Repeating a value is fine."""
        try:
            if (without := self._settings(other_overrides)) == self.settings:
                return True
            both = self.work, self._dry_run(without)
        except InputError:
            return True
        first, second = ([each.all_that_is_read() for each in work] for work in both)
        return first != second

    def _command(self, device: str) -> str:
        given = self._overrides
        if isinstance(given, Mapping):
            given = [f"{key}={json.dumps(plain(value))}" for key, value in given.items()]
        words = ["ermas", "reproduce", Path(self._source).name, "--run-dir", "DIR"]
        words += ["--budget", self.budget, *(word for each in given for word in ("--set", each))]
        return shlex.join(words + ["--device", device] * (device != "auto"))


def _without_each(overrides: Changes) -> Iterator[tuple[str, Changes]]:
    for option in overrides:
        if isinstance(overrides, Mapping):
            yield option, {key: value for key, value in overrides.items() if key != option}
        else:
            yield option, [other for other in overrides if other != option]


def _write_rows(study: Study[Any]) -> None:
    """Afterwards `study.rows` are as the files have them. What other settings left is removed."""
    for name in {*study.rows, "validation", "audit", "audit_teams"}:
        rows = [{k: v for k, v in row.items() if k[0] != "_"} for row in study.rows.get(name, [])]
        study.rows[name] = rows and write_results(study.folder / f"{name}.csv", rows)
        for suffix in () if rows else (".csv", ".png", ".pdf"):
            (study.folder / name).with_suffix(suffix).unlink(missing_ok=True)
