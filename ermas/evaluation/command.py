"""`ermas eval`: from named planners and conditions to a comparison."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ermas.auditing.planner import SEARCH_FOLDER, any_constant, constant_epsilon, find_best_constant
from ermas.auditing.request import Request
from ermas.cluster.placement import own_device, placed
from ermas.cluster.settings import Ray
from ermas.config import Config, changed_keys, dump_yaml, load_config
from ermas.config.presets import Changes, Source, config_source
from ermas.config.sweep import MAX_POINTS
from ermas.config.trained import PREFIX, is_trained, trained_names, trained_runs, trained_test
from ermas.display.tables import Table, markdown_text
from ermas.evaluation.measuring import measure
from ermas.evaluation.plots import PLOT_FILE, plot_results
from ermas.evaluation.results import RESULTS_FILE, Row, write_results
from ermas.evaluation.tables import TABLES_FILE, caveats, column_means, comparison_tables
from ermas.planners import (
    BestConstant,
    BuiltInPlanner,
    ConstantPlanner,
    Planner,
    PlannerSource,
    find_planners,
)
from ermas.runs.checkpoints import runs_in
from ermas.runs.files import locked_directory, write_atomically
from ermas.runs.inputs import changed_inputs, load_run_config, name_changes
from ermas.runs.results import check_folder, keeping_earlier_results
from ermas.runs.wandb_mirror import WandbMirror
from ermas.training.jobs import Job, Options, RunFailedError
from ermas.training.runner import JobRunner, check_job
from ermas.trials.conditions import Against, parse_conditions
from ermas.trials.nominal import (
    game_differences,
    last_stage,
    load_nominal_config,
    shared_nominal_config,
    values_of,
)
from ermas.trials.planning import TEST_SEEDS, TRIALS, Trial, plan_trial
from ermas_envs.errors import InputError

NOMINAL_FILE = "bench.yaml"

Named = Sequence[str] | Mapping[str, PlannerSource | Sequence[PlannerSource]]

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class EvaluationResult:
    run_dir: Path
    rows: list[Row]
    """What `results.csv` holds."""
    tables: list[Table]
    caveats: list[str]
    errors: list[str]
    """One for each trial that failed, and so has no row."""
    trials: list[Trial] = field(default_factory=list)
    """The trial behind each row. Its `job` has its `path` and its `config`."""


class Plan(NamedTuple):
    nominal: Config
    trials: list[Trial]
    searches: dict[int, float]
    """The ε of each trial of `best_constant`, by its place in `trials`. There, another constant
    stands in until the search has run."""


def evaluate(
    run_dir: str | PathLike[str],
    planners: Named,
    against: Against = (),
    *,
    config: Source | None = None,
    overrides: Changes = (),
    bindings: Changes = (),
    seed: int | None = None,
    seeds: int | None = None,
    device: str = "auto",
    use_wandb: bool = False,
    progress: bool = True,
    ray: Ray = None,
    with_nominal: bool = True,
    regret_seeds: int | None = None,
    trials_dir: str | PathLike[str] | None = None,
) -> EvaluationResult:
    """Train fresh agents against each frozen planner under each condition, as `ermas eval` does.

    `planners` maps each name to one source or several, and `against` each key to its values. Both
    also take the command's strings. Bad input raises `InputError` before anything is written.

    `with_nominal` adds the nominal condition to those of `against`. The test agents' regret is
    measured for the first `regret_seeds` seeds, by default all. Evaluations that have the same
    `trials_dir`, by default `run_dir`, share their finished trials.
    """
    run_dir = Path(run_dir).expanduser()
    _check_directory(run_dir)
    home = Path(trials_dir or run_dir).expanduser()
    planned = plan(home, planners, against, config, overrides, bindings, seed, seeds)
    wishes = Options(use_wandb=use_wandb, progress=progress, group=home.resolve().name)
    with placed(wishes, device, ray) as options:
        _check_trials(planned.trials, options)
        with locked_directory(run_dir):
            if not (run_dir / RESULTS_FILE).exists():  # Otherwise it still describes those results.
                write_atomically(run_dir / NOMINAL_FILE, dump_yaml(planned.nominal))
            trials = _with_best_constants(home, planned, options)
            trials = [trial for trial in trials if with_nominal or trial.condition.changes]
            checked = sorted({trial.labels["seed"] for trial in trials})[:regret_seeds]
            runner = JobRunner(options)
            if not (done := measure(trials, runner, checked, own_device(options))):
                raise RunFailedError(f"Every trial failed. The first: {runner.errors[0]}")
            rows, tables = _write(run_dir, planned.nominal, [row for _, row in done])
            if use_wandb:
                _log_to_wandb(run_dir, planned.nominal, options.group, rows, tables[0])
    trials = [trial for trial, _ in done]
    return EvaluationResult(run_dir, rows, tables, caveats(rows), runner.errors, trials)


def _write(run_dir: Path, nominal: Config, rows: list[Row]) -> tuple[list[Row], list[Table]]:
    others = [TABLES_FILE, PLOT_FILE, PLOT_FILE.replace(".png", ".pdf")]
    with keeping_earlier_results(run_dir, [RESULTS_FILE, NOMINAL_FILE], others):
        write_atomically(run_dir / NOMINAL_FILE, dump_yaml(nominal))
        rows = write_results(run_dir / RESULTS_FILE, rows)
        tables = comparison_tables(rows)
        if (outcomes := nominal.env.legend().outcomes).keys() & rows[0].keys():
            columns = {**outcomes, "agent_return": "agents' return"}
            tables.append(column_means("Outcomes", rows, columns, ["method", "condition"]))
        parts = [table.markdown() for table in tables]
        parts += [f"{markdown_text(note)}\n" for note in caveats(rows)]
        write_atomically(run_dir / TABLES_FILE, "\n".join(parts))
        plot_results(rows, run_dir / PLOT_FILE)
    return rows, tables


def plan(
    run_dir: Path,
    planners: Named,
    against: Against,
    config: Source | None,
    overrides: Changes,
    bindings: Changes,
    seed: int | None,
    seeds: int | None,
    strict: bool = True,
) -> Plan:
    """Writes nothing."""
    given = None if config is None else config_source(None, config)
    methods = _named_planners(planners, given.parent if isinstance(given, Path) else None)
    everyone = [planner for own in methods.values() for planner in own]
    # The package's own test suits its planners, and formulas for which no run names a game.
    has_formula = any(isinstance(planner, BuiltInPlanner) for planner in everyone)
    is_unnamed = has_formula and not any(planner.trained for planner in everyone)
    if given is None and (is_unnamed or any(is_trained(planner.source) for planner in everyone)):
        given = trained_test()
    if given is None:
        nominal, warnings = shared_nominal_config(everyone, overrides, bindings, strict)
        folders = sorted(planner.run for planner in everyone if planner.run)
    else:
        nominal, warnings = load_nominal_config(
            given, overrides, bindings, strict, warn_of_aids=True
        )
        folders = [given.parent] if isinstance(given, Path) else []
    folder = next(iter(folders), None)
    conditions = parse_conditions(against, nominal, folder)
    start = nominal.general.restore_tf_weights_agents
    trainings = len(runs_in(start)) if start else 1
    most_planners = max(map(len, methods.values()))
    test_seeds = _test_seeds(seed, seeds, most_planners if most_planners > 1 else trainings)
    if len(test_seeds) > trainings > 1:
        warnings.append(
            f"{len(test_seeds)} seeds share {trainings} trainings of the agents that they start "
            "from, so the intervals are too narrow."
        )
    if len(methods) * len(conditions) * len(test_seeds) > MAX_POINTS:
        raise InputError(
            f"Planners × conditions × seeds is more than {MAX_POINTS:,} trials. Use fewer."
        )
    seats = {method: _by_seed(method, own, test_seeds) for method, own in methods.items()}
    trials: list[Trial] = []
    searches = {}
    training_epsilon = cache(partial(_training_epsilon, given, everyone, overrides, bindings))
    for (method, own), condition in product(seats.items(), conditions):
        for test_seed, planner in own:
            if isinstance(planner, BestConstant):
                epsilon = constant_epsilon(planner, nominal)
                searches[len(trials)] = training_epsilon() if epsilon is None else epsilon
            seated = any_constant(nominal) if len(trials) in searches else planner
            trials.append(plan_trial(run_dir, nominal, method, seated, condition, test_seed))
    for warning in dict.fromkeys(warnings + _other_games(methods, nominal)):
        logger.warning("%s", warning)
    return Plan(nominal, trials, searches)


def _training_epsilon(
    given: Path | Mapping[str, Any] | None,
    planners: Sequence[Planner],
    overrides: Changes,
    bindings: Changes,
) -> float:
    """The ε with which the config and the runs train. Those of plain PPO count only if all are."""
    sources = [planner.trained.to_dict() for planner in planners if planner.trained]
    loaded = [
        load_config(source, overrides=overrides, bindings=bindings, strict=False)
        for source in [given, *sources]
        if source is not None
    ]
    configs = [last_stage(point.config) for each in loaded for point in each.points]
    robust = [config for config in configs if config.method_name != "ppo"]
    first, *others = sorted({config.epsilon for config in robust or configs[:1]})
    if others or first < 0:
        found = " and ".join(f"{each:g}" for each in [first, *others])
        raise InputError(
            f"best_constant: needs one ε of 0 or more, but the runs and the config have {found}. "
            "Name it, as in best_constant:0.5."
        )
    return first


def _with_best_constants(run_dir: Path, planned: Plan, options: Options) -> list[Trial]:
    """The best constant of the nominal game meets every condition, as other planners do."""
    nominal, trials, searches = planned
    if not searches:
        return trials
    epsilons, trials = sorted(set(searches.values())), list(trials)
    best = find_best_constant(nominal, epsilons, Request(), options, run_dir / SEARCH_FOLDER)
    for place, epsilon in searches.items():
        (name, how), labels = best[epsilon], trials[place].labels
        method, seed, planner = labels["method"], labels["seed"], ConstantPlanner(name)
        condition = trials[place].condition
        chosen: Row = {"constant": name, "constant_epsilon": epsilon, "constant_found": how}
        trials[place] = plan_trial(run_dir, nominal, method, planner, condition, seed, **chosen)
    return trials


def _named_planners(planners: Named, folder: Path | None) -> dict[str, list[Planner]]:
    """The planners of each method."""
    methods: dict[str, list[Planner]] = {}
    for given, source in _names_and_sources(planners):
        if not given.strip() or not str(source).strip() or not given.isprintable():
            raise InputError(f"--planner {given!r}: write it as NAME=SOURCE, on one line.")
        is_all = source == f"{PREFIX}all"
        for name, each in [(n, n) for n in _all_trained()] if is_all else [(given.strip(), source)]:
            try:
                for setting, own in _by_setting(find_planners(each, folder)).items():
                    methods.setdefault(f"{name} ({setting})" if setting else name, []).extend(own)
            except InputError as error:
                raise InputError(f"--planner {name}: {error}") from error
    if not methods:
        raise InputError("Name a planner, as in: --planner mine=run --planner uniform=uniform.")
    return methods


def _by_setting(points: list[Planner]) -> dict[str, list[Planner]]:
    """Only those points of a sweep that differ in nothing but the seed belong to one method."""
    configs = [point.trained for point in points if point.trained]
    if len(configs) < max(len(points), 2):
        return {"": points}
    swept = {key for other in configs for key in changed_keys(configs[0], other)}
    swept = {key for key in swept - {"trainer.seed"} if "restore_tf_weights" not in key}
    groups: dict[str, list[Planner]] = {}
    for point, values in zip(points, map(values_of, configs), strict=True):
        setting = ", ".join(f"{key}={values.get(key)}" for key in sorted(swept))
        groups.setdefault(setting, []).append(point)
    return groups


def _names_and_sources(planners: Named) -> Iterator[tuple[str, PlannerSource]]:
    if isinstance(planners, Mapping):
        for name, given in planners.items():
            sources = [given] if isinstance(given, str | PathLike) or callable(given) else given
            yield from ((str(name), source) for source in sources)
        return
    for option in map(str, [planners] if isinstance(planners, str) else planners):
        # A source alone is its own name. A name may begin with "=", and a sweep's folders hold one.
        split = option.find("=", 1)
        alone = split < 0 or os.path.exists(option)  # noqa: PTH110
        yield (option, option) if alone else (option[:split], option[split + 1 :])


def _all_trained() -> list[str]:
    """The planners that come with the package, and the formulas of their game."""
    runs = {
        PREFIX + name: load_run_config(trained_runs(PREFIX + name)[0]) for name in trained_names()
    }
    learned = [name for name, config in runs.items() if config.general.train_planner]
    return learned + [name for name in runs[learned[0]].env.built_in_planners if ":" not in name]


def _test_seeds(seed: int | None, seeds: int | None, by_default: int) -> range:
    if seed is not None and not 0 <= seed < TEST_SEEDS:
        raise InputError(f"--seed {seed}: must be from 0 to {TEST_SEEDS - 1}.")
    if seeds is not None and not 1 <= seeds <= MAX_POINTS:
        raise InputError(f"--seeds {seeds}: must be from 1 to {MAX_POINTS:,}.")
    return range(seed or 0, (seed or 0) + (seeds or by_default))


def _by_seed(method: str, planners: list[Planner], seeds: range) -> list[tuple[int, Planner]]:
    """A lone planner meets every seed's agents. Several meet one each, in their training order."""
    if len(planners) == 1:
        return [(seed, planners[0]) for seed in seeds]
    if len(planners) != len(seeds):
        tested = min(len(planners), len(seeds))
        logger.warning(
            "%s has %d planners, and is tested on %d seeds.", method, len(planners), tested
        )
    ordered = sorted(
        planners, key=lambda p: ((p.trained and p.trained.trainer.seed) or 0, p.source)
    )
    return list(zip(seeds, ordered, strict=False))


def _other_games(methods: dict[str, list[Planner]], nominal: Config) -> list[str]:
    """What to say about planners that did not learn in the game of the test."""
    notes = []
    for method, planners in methods.items():
        for planner in planners:
            if planner.trained and (keys := game_differences(planner.trained, nominal)):
                notes.append(
                    f"{method} was trained with another {', '.join(keys)} than the nominal one."
                )
            if planner.run and (changed := changed_inputs(planner.run)):
                notes.append(
                    f"{method}: {name_changes(changed)} since it trained. It is tested in the game "
                    "as it is now."
                )
    return notes


def _check_directory(run_dir: Path) -> None:
    check_folder(run_dir, "eval")
    if (run_dir / RESULTS_FILE).exists() and not (run_dir / NOMINAL_FILE).exists():
        raise InputError(
            f"{run_dir}: holds a {RESULTS_FILE} of other results. Give the evaluation a directory "
            "of its own, and name runs with --planner."
        )


def _check_trials(trials: Sequence[Trial], options: Options) -> None:
    """Seeds make no difference here, and the planners have been fitted already."""
    for trial in {(t.labels["method"], t.labels["condition"]): t for t in trials}.values():
        config = trial.job.config.updated({"general.restore_tf_weights_planner": None})
        place = f"{trial.labels['method']} under {trial.labels['condition']}"
        unused = trial.job.path.with_name(TRIALS)
        check_job(Job(config, unused, lambda _, place=place: place), options)  # type: ignore[misc]


def _log_to_wandb(
    folder: Path, nominal: Config, group: str | None, rows: Sequence[Row], table: Table
) -> None:
    """Add one run with the comparison to the trials' group. A failure here is only a warning."""
    try:
        import wandb

        mirror = WandbMirror(folder, nominal.updated({"metadata.name": "comparison"}), group)
        by_method = wandb.Table(list(table.header), [list(row) for row in table.rows])
        by_seed = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        mirror.run.log({"comparison": by_method, "results": by_seed})
        mirror.close(failed=False)
    except Exception as error:
        logger.warning("W&B logging failed: %s. %s is not affected.", error, RESULTS_FILE)
