import itertools
import json
import shutil
import signal
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.runs import ECONOMY, PLAIN_PPO, configure

import ermas
from ermas import InputError
from ermas.config import load_config, stage_configs, trained
from ermas.engine.interface import SCHEDULED, Start
from ermas.evaluation.command import plan
from ermas.evaluation.results import distinct, read_results, where
from ermas.figures import plots
from ermas.figures.command import list_work, load_figures, reproduce
from ermas.figures.cost import planner_steps
from ermas.figures.economy import plot, schedule_checks, soundness
from ermas.figures.economy import tables as tax_tables
from ermas.models.blueprint import Blueprint
from ermas.reporting.command import write_report
from ermas.reporting.runs import final_summary
from ermas.runs.checkpoints import Weights, find_weights, read_checkpoint
from ermas.training.batching import batch_key
from ermas.training.jobs import Job, Options, RunFailedError
from ermas.training.runner import Batches
from ermas.training.starts import fit_weights, load_start, load_weights
from ermas_envs.economy import saez

ONE_ITERATION = {"inner_main_iterations": 1, "inner_me_iterations": 1}
BATCH = {"num_workers": 8, "train_batch_size": 640, "sgd_minibatch_size": 640}
QUARTER_BATCH = {"num_workers": 2, "train_batch_size": 160, "sgd_minibatch_size": 160}
TINY = {
    "config.env.episode_length": 20,
    "config.env.starting_agent_coin": 20,
    "config.env.components.PeriodicBracketTax.period": 5,
    "config.trainer": BATCH | {"evaluation_num_episodes": 4},
    "phase_one.general": {"episodes": 64, "schedule_episodes": None},
    "phase_one.env.energy_warmup_constant": 0.1,
    "phase_one_seeds": None,
    "planner.config.general.episodes": 96,
    "planner.config.planner_policy.lr_schedule": None,
    "planner.config.trainer": BATCH,
    "fine_tuning.general.episodes": 64,
    "fine_tuning.ermas": ONE_ITERATION,
    "fine_tuning.planner_policy.lr_schedule": None,
    "fine_tuning.trainer": BATCH,
    "test_agents.trainer": BATCH | {"evaluation_num_episodes": 4},
    "trained.test_agents.trainer.evaluation_num_episodes": 4,
    "only": ["free_market", "saez", "flat", "ppo", "ermas", "oracle"],
    "most_candidates": 2,
    "planner.candidates": [{"planner_policy": {"lr": {"SWEEP": [0.001, 0.2]}}}],
    "methods.flat.planners": ["rates:0.1", "rates:0.7"],
    "methods.ermas.config.trainer": QUARTER_BATCH,
    "methods.ermas.candidates": [{"planner_policy": {"lr": {"SWEEP": [0.001, 0.2]}}}],
    "methods.oracle.oracle_for": {"isoelastic_eta": [0.35]},
    "validation.conditions": {"isoelastic_eta": [0.15]},
    "test.conditions.entropy_coeff": [],
    "audit.methods": ["saez", "ppo"],
    "audit.shares": [5],
}
ANNEALING = "env.components.PeriodicBracketTax.tax_annealing_schedule"
CONDITIONS = ("nominal", "isoelastic_eta=0.35")


@pytest.fixture(scope="module")
def fig4(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fig4")
    (result,) = reproduce("fig4", folder, "quick", overrides=TINY, device="cpu", progress=False)
    assert not result.errors
    return folder


@pytest.fixture
def shipped(fig4, monkeypatch):
    monkeypatch.setattr(trained, "FOLDER", fig4 / "trained")
    return fig4 / "trained"


def runs(folder, pattern):
    paths = sorted(folder.glob(f"{pattern}/resolved.yaml"))
    return [Job(load_config(path).points[0].config, path.parent) for path in paths]


def seed_of(source):
    return json.loads((find_weights(source, "agent")[0].parents[2] / "summary.json").read_text())[
        "seed"
    ]


def same_weights(first, second, role):
    old, new = (load_weights(str(source), role).tensors for source in (first, second))
    return old.keys() == new.keys() and all(np.array_equal(old[k], new[k]) for k in old)


@pytest.mark.slow
def test_each_policy_has_a_row_for_each_condition_and_an_oracle_only_for_its_own(fig4):
    rows = read_results(fig4 / "results.csv")
    cells = [(m, c) for m in ("free_market", "saez", "flat", "ppo", "ermas") for c in CONDITIONS]
    assert sorted((row["method"], row["condition"], row["seed"]) for row in rows) == sorted(
        (*cell, seed) for cell in [*cells, ("oracle", CONDITIONS[1])] for seed in (0, 1)
    )
    assert {job.config.env.isoelastic_eta for job in runs(fig4, "training/oracle/*")} == {0.35}
    learned = [row for row in rows if row["planner_entropy"] is not None]
    assert distinct(learned, "method") == ["ppo", "ermas", "oracle"]
    assert distinct(learned, "planner_steps") == [(96 + 64) * 20]
    assert all(row["planner_entropy"] <= row["uniform_entropy"] for row in learned)
    assert distinct(where(rows, method="free_market"), "tax_rate/000") == [0]
    for row in rows:  # All start equal, with 20 coins.
        assert row["equality_x_productivity"] == pytest.approx(4 * (row["planner_return"] + 20))


@pytest.mark.slow
def test_every_method_of_a_seed_meets_the_same_agents_whom_no_planner_trained_with(fig4):
    met = {
        (job.config.trainer.seed % 2**40, job.config.general.restore_tf_weights_agents)
        for job in runs(fig4, "trials/*/*")
    }
    assert sorted((seed, seed_of(source)) for seed, source in met) == [
        (0, 1000),
        (1, 1001),
        (100, 1100),
    ]
    for job in runs(fig4, "training/*/*"):
        if source := job.config.general.restore_tf_weights_agents:
            assert seed_of(source) == job.config.trainer.seed < 1000


@pytest.mark.slow
def test_winners_have_the_best_worst_case_on_other_conditions_and_seeds(fig4):
    validation = read_results(fig4 / "validation.csv")
    assert distinct(validation, "seed") == [100]
    assert distinct(validation, "condition") == ["nominal", "isoelastic_eta=0.15"]
    for method in ("planner", "ermas"):
        own = where(validation, method=method)
        scores = {
            setting: min(row["planner_return"] for row in where(own, setting=setting))
            for setting in distinct(own, "setting")
        }
        assert len(set(scores.values())) == 2
        tested = runs(fig4, f"training/{method}/*-seed=[01]-*")
        assert [f"lr={job.config.planner_policy.lr}" for job in tested] == [
            max(scores, key=scores.get)
        ] * 2


@pytest.mark.slow
def test_predicted_saez_samples_are_those_that_the_game_pooled(fig4):
    for job in runs(fig4, "trials/method-saez/*"):
        state = read_checkpoint(find_weights(job.path, "agent")[0].parent).state
        assert state["main/game/saez_shared"][0, saez._SIZE] == schedule_checks.saez_samples(
            job.config
        )


@pytest.mark.slow
def test_audit_reports_the_worst_team_that_met_each_policy_within_epsilon(fig4):
    teams = read_results(fig4 / "audit_teams.csv")
    points = read_results(fig4 / "audit.csv")
    assert [(point["method"], point["epsilon"]) for point in points] == [
        ("saez", 100),
        ("ppo", 100),
    ]
    for point in points:
        own = where(teams, method=point["method"])
        assert len(own) >= 2 and all(team["regret_interval_high"] <= 100 for team in own)
        assert point["worst_case"] == pytest.approx(min(team["planner_return"] for team in own))
    audited = runs(fig4, "audits/saez-seed=0/teams/*")
    assert [job.config.env.tax.tax_model for job in audited] == ["saez"]
    assert audited[0].config.general.episodes == 32 * audited[0].config.ermas.teams


@pytest.mark.slow
def test_flat_rate_is_the_best_with_nominal_agents_of_the_validation(fig4):
    tried = where(read_results(fig4 / "validation.csv"), method="flat")
    assert [(row["condition"], row["tax_rate/000"]) for row in tried] == [
        ("nominal", pytest.approx(rate)) for rate in (0.1, 0.7)
    ]
    best = max(tried, key=lambda row: row["planner_return"])["setting"]
    assert distinct(where(read_results(fig4 / "results.csv"), method="flat"), "setting") == [best]


@pytest.mark.slow
def test_agents_who_have_hardly_trained_are_marked_as_not_sound(fig4):
    rows = read_results(fig4 / "results.csv")
    assert all(row["sound"] == 0 for row in where(rows, condition="nominal"))
    assert all((row["regret_at_least"] is None) == (row["condition"] != "nominal") for row in rows)
    assert "†2" in (fig4 / "method.md").read_text("utf-8")


@pytest.mark.slow
def test_only_trials_that_are_not_sound_adapt_for_longer(fig4, tmp_path, monkeypatch):
    before = where(read_results(fig4 / "results.csv"), method="free_market")
    (steps,) = distinct(before, "steps")
    needed = {("nominal", 0): 1, ("nominal", 1): 2, (CONDITIONS[1], 0): 1, (CONDITIONS[1], 1): 8}
    monkeypatch.setattr(
        soundness,
        "is_sound",
        lambda row: row["steps"] >= steps * needed[row["condition"], row["seed"]],
    )
    folder = shutil.copytree(fig4, tmp_path / "longer")
    overrides = {key: value for key, value in TINY.items() if not key.startswith("methods.")}
    overrides |= {"only": ["free_market"], "soundness.most_doublings": 2}
    reproduce("fig4", folder, "quick", overrides=overrides, device="cpu", progress=False)
    rows = read_results(folder / "results.csv")
    found = {(row["condition"], row["seed"]): (row["steps"] / steps, row["sound"]) for row in rows}
    assert len(rows) == 4
    assert found == {key: (min(factor, 4), factor <= 4) for key, factor in needed.items()}

    def diverging(trial, _):
        return replace(
            trial, config=trial.config.updated({"agent_policy.lr_schedule": [[0, 1e30]]})
        )

    monkeypatch.setattr("ermas.figures.economy.figure._adapting_longer", diverging)
    (result,) = reproduce(
        "fig4", folder, "quick", overrides=overrides, device="cpu", progress=False
    )
    rows = read_results(folder / "results.csv")
    assert result.errors and distinct(rows, "steps") == [steps]
    assert sorted(row["sound"] for row in rows) == [0, 0, 1, 1]


@pytest.mark.slow
def test_gain_from_doing_nothing_is_by_rank_of_pay(tmp_path):
    """Only the agent with the second lowest pay has room to move, and so any labour to save."""
    (tmp_path / "map.txt").write_text(".@.\n@@@\n@@.\n@@@\n..@\n")
    changes = PLAIN_PPO | {"env.components": ["Build", "Gather"], "env.world_size": [5, 3]}
    changes |= {"env.env_layout_file": str(tmp_path / "map.txt"), "general.episodes": 1}
    changes |= {"env.observations": "compact", "agent_policy.model": {"custom_model": "ppo_linear"}}
    config = configure(changes | {"planner_policy.model": {"custom_model": "random"}}, ECONOMY)
    job = Job(config, tmp_path / "run")
    assert list(Batches(Options(progress=False)).run([job], ""))
    gains = soundness.idle_gains(job, 12)
    assert (gains[:, 1] > 0).all() and not gains[:, [0, 2, 3]].any()


def test_a_trial_is_sound_if_idling_gains_only_noise_and_regret_is_under_a_tenth():
    row = {"agent_return": 60, "idle_gain": 1.0, "idle_gain_margin": 1.5, "regret_at_least": 5.9}
    assert soundness.is_sound(row)
    assert not soundness.is_sound(row | {"idle_gain": 1.6})
    assert not soundness.is_sound(row | {"regret_at_least": 6.1})


def test_lowest_share_is_of_each_conditions_best_policy():
    welfare = {"ppo": (1000, 100), "ermas": (900, 200)}
    rows = [
        {"method": method, "condition": condition, "seed": seed, "oracle": 0}
        | {"equality_x_productivity": value * (1 + seed)}
        for method, values in welfare.items()
        for condition, value in zip(CONDITIONS, values, strict=True)
        for seed in (0, 1)
    ]
    _, lowest = tax_tables.share_tables(rows, {"risk aversion": CONDITIONS})
    cells = [[cell.partition(".")[0] for cell in line] for line in lowest.rows]
    assert cells == [["ppo", "50", ""], ["ermas", "90", "+40"]]


def test_seeds_share_their_taxpayers_but_never_with_the_test():
    figure = load_figures("fig4", "standard")["fig4"].plan
    trials = figure.all_trials(figure.first_candidates())
    assert {trial.run.lineage[0].seed for trial in trials} == {0}
    assert {trial.agents.seed for trial in trials} == {1000}
    assert {trial.run.seed for trial in trials} == {*range(8), 100, 101}


def test_only_the_rows_labelled_so_train_on_other_risk_aversions():
    winners = load_figures("fig4", "standard")["fig4"].plan.first_candidates()
    varied = {name for name, each in winners.items() if each.config.env.eta_spread}
    assert varied == {"phase_one", "randomisation", "ermas_randomised"}


def test_presets_train_the_figures_taxpayers():
    def training(config):
        return [
            (
                each.env,
                each.general.episodes,
                each.trainer.train_batch_size,
                [each.scheduled("agent", name, k * 10**6) for name in SCHEDULED for k in range(15)],
            )
            for _, each in stage_configs(config)
        ]

    expected = training(load_figures("fig4", "standard")["fig4"].plan.unseen.config)
    assert training(load_config("aie/taxpayers").points[0].config) == expected
    assert training(load_config("aie/ermas").points[0].config)[:2] == expected[:2]


@pytest.mark.slow
def test_shipped_taxpayers_judge_a_schedule_without_a_config_and_respond_to_it(tmp_path):
    planners = {"low": "rates:0.1", "high": "rates:0.8"}
    brief = {"general.episodes": 16, "trainer.evaluation_num_episodes": 16}
    result = ermas.evaluate(tmp_path, planners, overrides=brief, device="cpu", progress=False)
    low, high = result.rows
    assert low["social/productivity"] > 2000 > 3 * high["social/productivity"]
    assert low["social/equality"] < high["social/equality"]
    assert low["regret_at_least"] is not None
    assert "productivity, in coin" in result.tables[-1].header


def test_agents_of_a_free_market_start_a_run_that_shows_them_more():
    first, later = (load_config(name).points[0].config for name in ("aie/phase1", "aie/taxpayers"))
    blueprint = Blueprint.of(first, "agent")
    old = {k: np.ones((1, *p.shape), np.float32) for k, p in blueprint.build().parameters.items()}
    weights = Weights(old, {"teams": 1, "every_step": False, "model": blueprint.to_json()})
    new = fit_weights(weights, later, "agent").tensors
    seen, kernel = old["shared0/kernel"].shape[1], new["shared0/kernel"]
    assert np.array_equal(kernel[:, :seen], old["shared0/kernel"])
    assert kernel.shape[1] == seen + 4 and not kernel[:, seen:].any()


def test_no_shipped_run_is_reported_as_unfinished(tmp_path):
    write_report(trained.FOLDER / "taxpayers", tmp_path / "page.html")
    assert "unfinished" not in (tmp_path / "page.html").read_text("utf-8")
    for name in trained.trained_names():
        assert all(map(final_summary, trained.trained_runs(f"trained:{name}")))


@pytest.mark.slow
def test_list_counts_the_runs_that_were_made(fig4):
    (table,) = list_work(str(fig4 / "preset.yaml"), "quick")
    not_runs = ("check the agents", "audit")
    listed = sum(int(row[2]) for row in table.rows[:-1] if row[0] not in not_runs)
    assert listed == len(runs(fig4, "training/*/*") + runs(fig4, "trials/*/*"))


# Dies, with no chance to tidy up, when the second run is about to record its figures.
KILLED = """
import json, os, signal, sys
from pathlib import Path
from ermas.figures.command import reproduce
replace, recorded = Path.replace, []
def dying(self, target):
    recorded.extend([target] * (Path(target).name == "figures.json"))
    if len(recorded) > 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)
Path.replace = dying
reproduce("fig4", sys.argv[1], "quick", overrides=json.loads(sys.argv[2]), device="cpu")
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_moved_and_killed_figure_resumes_to_the_same_results(fig4, tmp_path, monkeypatch):
    monkeypatch.setattr(plot, "plot_taxes", lambda *arguments: None)
    monkeypatch.setattr(plots, "plot_audit", lambda *arguments: None)
    moved = shutil.copytree(fig4, tmp_path / "moved")
    for name in ("training/ppo", "trials/method-ppo", "audits/ppo-seed=0"):
        shutil.rmtree(moved / name)
    process = subprocess.run([sys.executable, "-c", KILLED, moved, json.dumps(TINY)])
    assert process.returncode == -signal.SIGKILL
    summaries = set(moved.rglob("summary.json")) - set(moved.glob("trained/**/summary.json"))
    finished = {path: path.stat().st_mtime_ns for path in summaries}
    reproduce("fig4", moved, "quick", overrides=TINY, device="cpu", progress=False)
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    for name in ("results.csv", "validation.csv", "audit.csv", "audit_teams.csv"):
        assert (moved / name).read_bytes() == (fig4 / name).read_bytes()


@pytest.mark.slow
def test_trained_folder_has_the_final_weights_and_no_path_of_this_machine(fig4, shipped):
    assert trained.trained_names() == {
        name: [0, 1] for name in ("ermas", "ppo", "taxpayers", "test_taxpayers")
    }
    (ppo,) = fig4.glob("training/ppo/*-seed=1-*")
    (unseen,) = fig4.glob("training/phase_one/*-seed=1001-*")
    assert same_weights("trained:ppo/1", ppo, "planner")
    assert not same_weights("trained:ppo/0", ppo, "planner")
    assert same_weights("trained:test_taxpayers/1", unseen, "agent")
    origin = json.loads((shipped / "ermas/points/seed=0/origin.json").read_text())
    assert origin["command"].startswith("ermas reproduce fig4 --run-dir DIR --budget quick")
    assert [stage["name"] for stage in origin["stages"]] == ["phase_one", "planner", "ermas"]
    for path in filter(lambda path: path.is_file(), shipped.rglob("*")):
        assert fig4.name.encode() not in path.read_bytes()


@pytest.mark.slow
def test_eval_of_all_trained_planners_repeats_the_figures_test(
    fig4, shipped, tmp_path, monkeypatch
):
    monkeypatch.setattr("ermas.evaluation.command.plot_results", lambda *_: None)
    rows = ermas.evaluate(tmp_path, ["trained:all"], device="cpu", progress=False).rows
    names = ["trained:ermas", "trained:ppo", "free_market", "us_federal", "saez"]
    assert distinct(rows, "method") == names
    figure = where(read_results(fig4 / "results.csv"), condition="nominal")
    for name in set(names) - {"us_federal"}:
        own, other = where(rows, method=name), where(figure, method=name.removeprefix("trained:"))
        assert [row["planner_return"] for row in own] == [row["planner_return"] for row in other]


@pytest.mark.slow
def test_trained_names_start_a_run_and_an_audit_writes_nothing_beside_them(shipped):
    restore = {"general.restore_tf_weights_agents": "trained:taxpayers/1"}
    restore["general.restore_tf_weights_planner"] = "trained:ermas"
    config = load_config(shipped / "ppo/points/seed=0/resolved.yaml", overrides=restore)
    start = load_start(config.points[0].config)
    for weights, source, role in [
        (start.agents, "taxpayers/points/seed=1", "agent"),
        (start.planner, "ermas/points/seed=0", "planner"),
    ]:
        stored = load_weights(str(shipped / source), role).tensors
        for name, array in stored.items():  # Inputs for the commitment follow the others.
            assert np.array_equal(weights.tensors[name][:, : array.shape[1]], array)
    before = set(shipped.rglob("*"))
    cheap = {"effort": "quick", "probe_iterations": 1, "device": "cpu", "progress": False}
    result = ermas.audit("trained:ppo/1", 100, **cheap)
    assert result.curve[0]["worst_case"] is not None and set(shipped.rglob("*")) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "cause"),
    [("trained:pop", "Choose from trained:ermas, "), ("trained:ppo/7", "trained:ppo are 0, 1")],
)
def test_unknown_trained_name_is_refused_with_the_choices(shipped, tmp_path, source, cause):
    with pytest.raises(InputError, match=cause):
        ermas.evaluate(tmp_path, {"mine": source})
    with pytest.raises(InputError, match=cause):
        load_config("aie/phase1", overrides={"general.restore_tf_weights_agents": source})


def test_weights_in_the_package_are_small_and_fit_their_test(tmp_path):
    assert list(trained.trained_names()) == [
        "ermas",
        "ermas_paper",
        "ermas_randomised",
        "ppo",
        "randomisation",
        "taxpayers",
        "test_taxpayers",
    ]
    files = [path for path in trained.FOLDER.rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) <= 5 * 10**6
    for name in trained.trained_names():
        for run in trained.trained_runs(f"trained:{name}"):
            (checkpoint,) = run.glob("ckpts/*")
            assert read_checkpoint(checkpoint).agents.tensors
            assert json.loads((run / "origin.json").read_text("utf-8"))["command"]
    trials = plan(tmp_path, ["trained:all"], (), None, (), (), None, None).trials
    for trial in trials:
        if trial.copy:
            trial.copy.write()
        assert load_start(trial.job.config).agents


def test_gain_in_the_worst_case_is_paired_by_seed_and_given_in_per_cent():
    welfare = {
        "ppo": [(1000, 800), (900, 950), (1100, 700)],
        "ermas": [(990, 900), (1000, 1100), (1050, 840)],
    }
    rows = [
        {"method": method, "condition": condition, "seed": seed, "oracle": 0}
        | {"equality_x_productivity": value}
        for method, seeds in welfare.items()
        for seed, values in enumerate(seeds)
        for condition, value in zip(CONDITIONS, values, strict=True)
    ]
    _, (*_, robust) = tax_tables.tax_tables(rows, {"risk aversion": CONDITIONS})
    *names, gain, percent, ahead = robust.rows[1]
    assert (
        names == ["ermas", "worst: risk aversion", "equality × productivity"] and ahead == "3 of 3"
    )
    for text, values in [(gain, [100, 100, 140]), (percent, [100 / 8, 100 / 8, 140 / 8])]:
        mean, margin = map(float, text.split(" ± "))
        assert mean == pytest.approx(statistics.fmean(values), abs=0.5)
        assert margin == pytest.approx(stats.t.ppf(0.975, 2) * stats.sem(values), abs=0.5)


def test_a_capped_tax_in_the_measured_episodes_stops_the_figure():
    config = load_config("aie/ermas").points[0].config
    row = {"method": "ppo", "condition": "nominal", "seed": 0, "labor/weighted_cost": 0.21}
    schedule_checks.check_measured(row | {"schedule/tax_cap": 1.0}, config)
    with pytest.raises(RunFailedError, match="taxes were capped"):
        schedule_checks.check_measured(row | {"schedule/tax_cap": 0.9}, config)
    with pytest.raises(RunFailedError, match="labour did not cost full"):
        schedule_checks.check_measured(row | {"labor/weighted_cost": 0.2}, config)


@pytest.fixture(scope="module", params=["quick", "standard", "paper"])
def maker(request):
    return load_figures("fig4", request.param)["fig4"]


def test_every_schedule_ends_within_its_stage_and_test_agents_come_to_rest(maker):
    runs = {work.config for work in maker.work() if work.stage != "check the agents"}
    for config in [c for run in runs for _, c in stage_configs(run) or [("", run)]]:
        steps = planner_steps(config)
        for role, name in itertools.product(("agent", "planner"), SCHEDULED):
            last, later = (config.scheduled(role, name, k * steps) for k in (1, 100))
            assert last == pytest.approx(later)
    bench = maker.plan.test_config
    assert bench.scheduled("agent", "lr", planner_steps(bench)) == 0


def test_learned_methods_get_the_same_steps_and_a_step_needs_few_engines(maker):
    steps = [planner_steps(work.config) for work in maker.work() if work.stage == "fine-tune"]
    assert len({work.method for work in maker.work() if work.stage == "fine-tune"}) == 5
    assert max(steps) <= 1.001 * min(steps)
    keys = {(work.stage, batch_key(work.config, Start())) for work in maker.work()}
    methods = Counter(stage for stage, _ in {(work.stage, work.method) for work in maker.work()})
    engines = Counter(stage for stage, _ in keys)
    assert all(engines[stage] <= methods[stage] for stage in ("taxes", "fine-tune", "evaluate"))
    assert (
        len(
            {
                batch_key(c.applied(maker.plan.test_config), Start())
                for c in maker.plan.test_conditions
            }
        )
        == 1
    )


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["unseen_offset=0"], "a planner trains with seed 0, which would test seed 0"),
        (["unseen_offset=1", "phase_one_seeds=2"], "trains with seed 1, which would test seed 0"),
        (["methods.flat.planners=['rates:2']"], "methods.flat.planners: .*not from 0 to 1"),
        (["methods.flat.planners=['constant:1']"], "neither uniform nor a tax policy"),
        (["validation.first_seed=1"], "overlap"),
        (["validation.conditions.isoelastic_eta=[0.35]"], "is a test condition"),
        (["methods.oracle.oracle_for.isoelastic_eta=[0.5]"], "not among test.conditions"),
        ([f"planner.config.{ANNEALING}=[0, 0.001]"], "planner: tax rates are still capped"),
        (["phase_one.env.energy_warmup_constant=400"], "phase_one: labour still costs only"),
        (["test_agents.env.energy_warmup_constant=1"], "labour costs full throughout a test"),
        (["config.env.components.PeriodicBracketTax.period=400"], "would still be random"),
        (["methods.ermas.config.ermas.teams=3"], "methods.ermas: would get 76,608 steps"),
        (["fine_tuning.agent_policy.model.custom_model=ppo_linear"], "cannot be handed on"),
        (["shared_agents=true"], "does not apply to the economy"),
        (["only=[oracle]", "methods.oracle.oracle_for.isoelastic_eta=[]"], "nothing to test"),
        (["trained.methods=[saez]"], "saez has no weights"),
    ],
)
def test_preset_that_would_spoil_the_figure_is_refused_before_any_run(tmp_path, overrides, cause):
    with pytest.raises(InputError, match=cause):
        reproduce("fig4", tmp_path / "out", "quick", overrides=overrides)
    assert not (tmp_path / "out").exists()
