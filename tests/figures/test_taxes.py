import itertools
import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support.runs import ECONOMY, PLAIN_PPO, train

import ermas
from ermas import InputError
from ermas.config import load_config, stage_configs, trained
from ermas.engine.interface import SCHEDULED
from ermas.evaluation.command import plan
from ermas.evaluation.measuring import last_checkpoint
from ermas.evaluation.results import distinct, read_results, where
from ermas.evaluation.tables import each_condition, lead_tables
from ermas.figures import fig4 as script
from ermas.figures import soundness
from ermas.figures.command import load_figures, reproduce
from ermas.figures.cost import training_steps
from ermas.figures.study import Study
from ermas.models.blueprint import Blueprint
from ermas.reporting.command import write_report
from ermas.reporting.runs import final_summary
from ermas.runs.checkpoints import Weights, read_checkpoint
from ermas.runs.inputs import load_run_config
from ermas.training.starts import fit_weights, load_start, load_weights
from ermas.trials.nominal import nominal_config
from ermas_envs.economy import saez
from ermas_envs.economy.checks import saez_samples
from ermas_envs.economy.settings import EconomySettings

BATCH = {"num_workers": 8, "train_batch_size": 640, "sgd_minibatch_size": 640}
QUARTER_BATCH = {"num_workers": 2, "train_batch_size": 160, "sgd_minibatch_size": 160}
FREE_MARKET = {
    "config.env.episode_length": 20,
    "config.env.starting_agent_coin": 20,
    "config.env.components.PeriodicBracketTax.period": 5,
    "config.trainer": BATCH | {"evaluation_num_episodes": 4},
    "phase_one.general": {"episodes": 64, "schedule_episodes": None},
    "phase_one.env.energy_warmup_constant": 0.1,
    "taxpayers.seeds": 2,
    "test_taxpayers.seeds": 2,
    "test_agents.trainer": BATCH | {"evaluation_num_episodes": 4},
    "test.conditions": {"isoelastic_eta": [0.35], "entropy_coeff": []},
    "only": ["free_market"],
}
TINY = FREE_MARKET | {
    "only": ["saez", "flat", "ppo", "ermas"],
    "planners.general.episodes": 48,
    "planners.ermas.teams": 2,
    "most_candidates": 2,
    "methods.flat.planners": ["rates:0.1", "rates:0.7"],
    "methods.ppo.config.trainer": QUARTER_BATCH,
    "methods.ermas.config.ermas": {"teams": 2, "epsilon_fractions": [1, 0]},
    "methods.ermas.config.ermas.inner_main_iterations": 1,
    "methods.ermas.config.trainer": QUARTER_BATCH,
    "oracles": True,
    "validation.conditions": {"isoelastic_eta": [0.15]},
    "audit.methods": ["saez"],
    "audit.shares": [5],
}
ANNEALING = "env.components.PeriodicBracketTax.tax_annealing_schedule"
CONDITIONS = ("nominal", "isoelastic_eta=0.35")


def make(folder, overrides):
    return reproduce("fig4", folder, "quick", overrides=overrides, device="cpu", progress=False)[0]


@pytest.fixture(scope="module")
def fig4(tmp_path_factory):
    result = make(tmp_path_factory.mktemp("fig4"), TINY)
    assert not result.errors
    return result.folder


@pytest.fixture
def shipped(fig4, monkeypatch):
    monkeypatch.setattr(EconomySettings, "trained_weights", fig4 / "trained")
    return fig4 / "trained"


def runs(folder, pattern):
    """Each run's config, by its folder."""
    return {run: load_run_config(run) for run in sorted(folder.glob(pattern)) if run.is_dir()}


def run_of(folder, method, seed):
    found = runs(folder, f"training/{method}/*/points/*")
    (run,) = (run for run, config in found.items() if config.trainer.seed == seed)
    return run


def first_agents(config):
    """The seed of the run whose agents it starts from."""
    return load_run_config(Path(config.general.restore_tf_weights_agents)).trainer.seed


def same_weights(first, second, role):
    old, new = (load_weights(str(source), role).tensors for source in (first, second))
    return old.keys() == new.keys() and all(np.array_equal(old[k], new[k]) for k in old)


@pytest.mark.slow
def test_each_policy_has_a_row_for_each_condition_and_seed(fig4):
    rows = read_results(fig4 / "results.csv")
    assert sorted((row["method"], row["condition"], row["seed"]) for row in rows) == sorted(
        [*itertools.product(TINY["only"], CONDITIONS, (0, 1))]
        + [("oracle", CONDITIONS[1], seed) for seed in (0, 1)]
    )
    learned = [row for row in rows if row["training/equality"] is not None]
    assert distinct(learned, "method") == ["ppo", "ermas", "oracle"]
    assert load_run_config(run_of(fig4, "oracle", 0)).env.isoelastic_eta == 0.35
    assert distinct(learned, "planner_steps") == [48 * 20]
    for row in rows:  # All start equal, with 20 coins.
        assert row["equality_x_productivity"] == pytest.approx(4 * (row["planner_return"] + 20))


@pytest.mark.slow
def test_every_method_of_a_seed_meets_the_same_agents_whom_no_planner_trained_with(fig4):
    met = {(c.trainer.seed % 2**40, first_agents(c)) for c in runs(fig4, "trials/*/*").values()}
    assert met == {(0, 1000), (1, 1001), (100, 1100)}
    rows = read_results(fig4 / "results.csv")
    assert {(row["seed"], row["taxpayers"]) for row in rows} == {(0, 1000), (1, 1001)}
    trainings = [load_weights(str(run_of(fig4, "phase_one", seed)), "agent") for seed in (0, 1)]
    for config in runs(fig4, "training/[pe][pr]*/*/points/*").values():
        teams = load_weights(config.general.restore_tf_weights_agents, "agent").tensors
        for name, array in teams.items():
            assert np.array_equal(array, np.concatenate([each.tensors[name] for each in trainings]))


@pytest.mark.slow
def test_winners_have_the_best_geometric_mean_on_other_conditions_and_seeds(fig4):
    validation = read_results(fig4 / "validation.csv")
    assert distinct(validation, "seed") == [100]
    assert distinct(validation, "condition") == ["nominal", "isoelastic_eta=0.15"]
    study = Study(load_figures("fig4", "quick", TINY)[0].settings)
    assert study.score([{"planner_return": 2}, {"planner_return": 8}]) == pytest.approx(4)
    for method in ("ppo", "ermas"):
        own = where(validation, method=method)
        best = max(distinct(own, "setting"), key=lambda s: study.score(where(own, setting=s)))
        assert len(own) == 4
        for seed in (0, 1):
            start = load_run_config(run_of(fig4, method, seed)).general.restore_tf_weights_planner
            assert best == (start and f"restore_tf_weights_planner={start}")


@pytest.mark.slow
def test_predicted_saez_samples_are_those_that_the_game_pooled(fig4):
    trials = runs(fig4, "trials/method-saez/*")
    assert len(trials) == 4
    for run, config in trials.items():
        envs, pooled = config.trainer.envs, last_checkpoint(run).state["main/game/saez_shared"]
        assert pooled[0, saez._SIZE] == saez_samples(
            config.env, envs, training_steps(config) // envs
        )


@pytest.mark.slow
def test_audit_reports_the_worst_team_that_met_the_policy_within_epsilon(fig4):
    teams, (point,) = (read_results(fig4 / name) for name in ("audit_teams.csv", "audit.csv"))
    assert (point["method"], point["epsilon"]) == ("saez", 100)
    assert len(teams) >= 2 and all(team["regret_interval_high"] <= 100 for team in teams)
    assert point["worst_case"] == pytest.approx(min(team["planner_return"] for team in teams))
    (audited,) = runs(fig4, "audits/saez-seed=0/teams/*").values()
    assert audited.env.tax.tax_model == "saez"
    assert audited.general.episodes == 8 * audited.ermas.teams
    (nominal,) = fig4.glob("trials/method-saez/nominal-seed=0-*")
    assert same_weights(audited.general.restore_tf_weights_agents, nominal, "agent")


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
    assert all(row["gain/do nothing/3"] > 0 for row in where(rows, condition="nominal"))
    assert "| sound trials |" in (fig4 / "method.md").read_text("utf-8")


@pytest.mark.slow
def test_agents_who_waste_labour_switch_one_by_one_and_the_results_are_those_after(fig4, tmp_path):
    folder = shutil.copytree(fig4, tmp_path / "switched")
    make(folder, FREE_MARKET)
    assert all(row["agent_return"] < 0 for row in read_results(folder / "results.csv"))
    make(folder, FREE_MARKET | {"soundness": {"episodes": 32, "most_switches": 12}})
    rows = read_results(folder / "results.csv")
    assert len(rows) == 4 and all(row["sound"] and row["switches"] >= 4 for row in rows)
    for row in rows:  # All start equal, with 20 coins.
        assert row["agent_return"] >= 0
        assert row["equality_x_productivity"] == pytest.approx(4 * (row["planner_return"] + 20))
    assert distinct(rows, "tax_rate/000") == [0] and not (folder / "audit.csv").exists()


@pytest.mark.slow
def test_a_trial_that_runs_out_of_switches_is_marked_as_not_sound(fig4):
    config = load_run_config(run := next(fig4.glob("trials/method-saez/nominal-seed=0-*")))
    row = soundness.settled(config, run, soundness.Soundness(episodes=32, most_switches=1))
    assert (row["switches"], row["sound"]) == (1, 0)


@pytest.mark.slow
def test_gain_from_doing_nothing_is_by_rank_of_pay(tmp_path):
    """Only the agent with the second lowest pay has room to move, and so any labour to save."""
    (tmp_path / "map.txt").write_text(".@.\n@@@\n@@.\n@@@\n..@\n")
    changes = PLAIN_PPO | {"env.components": ["Build", "Gather"], "env.world_size": [5, 3]}
    changes["env.shuffle_ranks"] = False
    changes |= {"env.env_layout_file": str(tmp_path / "map.txt"), "general.episodes": 1}
    changes |= {"env.observations": "compact", "agent_policy.model": {"custom_model": "ppo_linear"}}
    changes["planner_policy.model"] = {"custom_model": "random"}
    run = train(tmp_path / "run", changes, ECONOMY, plots=False).run_dir
    gains = soundness.Team(load_run_config(run), run, 12).gains(0)["do nothing"]
    assert (gains[1] > 0).all() and not gains[[0, 2, 3]].any()


@pytest.mark.slow
def test_ruined_taxpayers_are_found_out_and_unchanged_ones_equal_their_starting_policy(tmp_path):
    brief = {"general.episodes": 16, "trainer.num_workers": 1, "trainer.evaluation_num_episodes": 1}
    quiet = {"device": "cpu", "progress": False, "regret_seeds": 0, "seeds": 1}
    found = []
    for rate in (0, 0.1):
        changes = brief | {"agent_policy.lr_schedule": [[0, rate]]}
        (trial,) = ermas.evaluate(tmp_path, ["free_market"], overrides=changes, **quiet).trials
        found.append(soundness.Team(trial.job.config, trial.job.path, 4))
    unchanged, ruined = (team.gains(0) for team in found)
    assert not unchanged[soundness.STARTING_POLICY].any() and soundness.surest(unchanged)["sound"]
    assert ruined[soundness.STARTING_POLICY].any() and not soundness.surest(ruined)["sound"]
    alone = "work alone above 0.8"
    assert ruined[alone][3].mean() > 10

    # After a switch, the team earns what the probe did, and the agent can still switch again.
    team, before = found[1], found[1].results(0, 4)
    team.switch(3, alone)
    after, gains = team.results(0, 4), team.gains(0)
    assert after["Build/skill_rank_3/n_builds"] > before["Build/skill_rank_3/n_builds"]
    assert not gains[alone][3].any()
    assert gains[soundness.ADAPTED_POLICY][3] == pytest.approx(-ruined[alone][3])
    assert gains["do nothing"][3] == pytest.approx(ruined["do nothing"][3] - ruined[alone][3])


def test_a_trial_is_sound_if_no_gain_passes_the_margin_of_all_comparisons():
    noise = np.tile([-1.0, 1.0], (2, 8))
    margin = stats.t.ppf(1 - 0.025 / 4, 15) * stats.sem(noise[0])
    for excess, is_sound in [(-0.01, 1), (0.01, 0)]:
        row = soundness.surest({"a": noise, "b": noise + np.array([[0], [margin + excess]])})
        assert (row["deviation"], row["deviator"], row["sound"]) == ("b", 1, is_sound)


def test_share_is_of_each_conditions_best_policy():
    welfare = {"ppo": (1000, 100), "ermas": (900, 200)}
    rows = [
        {"method": method, "condition": condition, "seed": seed, "oracle": 0}
        | {"equality_x_productivity": value * (1 + seed)}
        for method, values in welfare.items()
        for condition, value in zip(CONDITIONS, values, strict=True)
        for seed in (0, 1)
    ]
    shares = [row["share"] for row in where(script.with_shares(rows), seed=1)]
    assert shares == pytest.approx([400 / 3, 120, 200 / 3, 400 / 3])


@pytest.fixture(scope="module")
def standard():
    return load_figures("fig4", "standard")[0]


def test_only_the_rows_labelled_so_train_on_other_risk_aversions(standard):
    varied = {work.method for work in standard.work if work.config.env.eta_spread}
    assert varied == {"phase_one", "randomisation", "ermas_randomised"}


def test_presets_train_the_figures_taxpayers(standard):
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

    expected = training(next(work.config for work in standard.work if work.method == "phase_one"))
    assert training(load_config("aie/taxpayers").points[0].config) == expected


def test_the_preset_trains_and_tests_as_the_figures_ermas_does(standard):
    own = load_config("aie/ermas").points[0].config
    theirs = next(w.config for w in standard.work if (w.step, w.method) == ("train", "ermas"))
    for name in ("env", "ermas", "agent_policy", "planner_policy"):
        assert getattr(own, name) == getattr(theirs, name)
    tested = next(work.config for work in standard.work if work.step == "evaluate")
    assert nominal_config(own).agent_policy == tested.agent_policy


@pytest.mark.slow
def test_shipped_taxpayers_judge_a_schedule_without_a_config_and_respond_to_it(tmp_path):
    planners = {"low": "rates:0.1", "high": "rates:0.8"}
    brief = {"general.episodes": 16, "trainer.evaluation_num_episodes": 16}
    result = ermas.evaluate(
        tmp_path, planners, overrides=brief, seeds=1, device="cpu", progress=False
    )
    low, high = result.rows
    assert low["social/productivity"] > 1500 > 3 * high["social/productivity"]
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
    write_report(EconomySettings.trained_weights / "taxpayers", tmp_path / "page.html")
    assert "unfinished" not in (tmp_path / "page.html").read_text("utf-8")
    for name in trained.trained_names():
        assert all(map(final_summary, trained.trained_runs(f"trained:{name}")))


@pytest.mark.slow
def test_list_counts_the_runs_that_were_made(fig4):
    (figure,) = load_figures("fig4", "quick", TINY)
    listed = sum(work.runs for work in figure.work if work.step != "audit")
    assert listed == len([*fig4.glob("training/*/*/points/*"), *fig4.glob("trials/*/*")])


@pytest.mark.slow
def test_moved_figure_repeats_only_its_missing_runs_with_the_same_results(fig4, tmp_path):
    moved = shutil.copytree(fig4, tmp_path / "moved")
    for name in ("training/ppo", "trials/method-ppo"):
        shutil.rmtree(moved / name)
    finished = {path: path.stat().st_mtime_ns for path in moved.rglob("metrics.jsonl")}
    make(moved, TINY)
    assert all(path.stat().st_mtime_ns == time for path, time in finished.items())
    assert len(list(moved.rglob("metrics.jsonl"))) == len(finished) + 2 * (2 + 4)
    for name in ("results.csv", "validation.csv", "audit.csv", "audit_teams.csv"):
        assert (moved / name).read_bytes() == (fig4 / name).read_bytes()


@pytest.mark.slow
def test_trained_folder_has_the_final_weights_and_no_path_of_this_machine(fig4, shipped):
    assert trained.trained_names() == {
        name: [0, 1] for name in ("ermas", "ppo", "taxpayers", "test_taxpayers")
    }
    ppo, unseen = run_of(fig4, "ppo", 1), run_of(fig4, "phase_one", 1001)
    assert same_weights("trained:ppo/1", ppo, "planner")
    assert not same_weights("trained:ppo/0", ppo, "planner")
    assert same_weights("trained:test_taxpayers/1", unseen, "agent")
    origin = json.loads((shipped / "ermas/points/seed=0/origin.json").read_text())
    assert origin["command"].startswith("ermas reproduce fig4 --run-dir DIR --budget quick")
    assert [stage["name"] for stage in origin["stages"]] == ["ermas"]
    for path in filter(lambda path: path.is_file(), shipped.rglob("*")):
        assert fig4.name.encode() not in path.read_bytes()


@pytest.mark.slow
def test_eval_of_all_trained_planners_repeats_the_figures_test(fig4, shipped, tmp_path):
    rows = ermas.evaluate(tmp_path, ["trained:all"], device="cpu", progress=False).rows
    names = ["trained:ermas", "trained:ppo", "free_market", "us_federal", "saez"]
    assert distinct(rows, "method") == names
    figure = where(read_results(fig4 / "results.csv"), condition="nominal")
    for name in set(names) - {"free_market", "us_federal"}:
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
            assert np.array_equal(weights.tensors[name][:1, : array.shape[1]], array)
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
    files = [path for path in EconomySettings.trained_weights.rglob("*") if path.is_file()]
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


def test_gain_is_paired_by_seed_and_given_in_per_cent():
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
    (table,) = lead_tables(rows, each_condition(rows), script.WELFARE, "ermas")
    mean, margin = map(float, table.rows[1][1].split(" ± "))
    values = 100 * np.array([100, 150, 140]) / statistics.fmean([800, 950, 700])
    assert mean == pytest.approx(values.mean(), abs=0.05)
    assert margin == pytest.approx(stats.t.ppf(0.975, 2) * stats.sem(values), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["quick", "standard", "paper"])
def test_every_schedule_ends_within_its_stage_and_test_agents_come_to_rest(budget):
    (figure,) = load_figures("fig4", budget)
    configs = {work.config for work in figure.work if work.episodes is None}
    for config in [c for run in configs for _, c in stage_configs(run) or [("", run)]]:
        steps = training_steps(config)
        for role, name in itertools.product(("agent", "planner"), SCHEDULED):
            last, later = (config.scheduled(role, name, k * steps) for k in (1, 100))
            assert last == pytest.approx(later)
    bench = next(work.config for work in figure.work if work.tested)
    assert bench.scheduled("agent", "lr", training_steps(bench)) == 0


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["test_taxpayers.first_seed=0"], "planners train with these seeds"),
        (["methods.flat.planners=['rates:2']"], "flat .*not from 0 to 1"),
        (["validation.conditions.isoelastic_eta=[0.35]"], "is a test condition"),
        ([f"planners.{ANNEALING}=[0, 0.001]"], "ppo .*tax rates are still capped"),
        (["phase_one.env.energy_warmup_constant=400"], "phase_one .*labour still costs only"),
        (["test_agents.env.energy_warmup_constant=1000"], "evaluate.*labour still costs only"),
        (["config.env.components.PeriodicBracketTax.period=400"], "would still be random"),
        (["methods.ermas.config.ermas.teams=7"], "ermas would get 89,600 steps"),
        (["shared_agents=true"], "no effect"),
    ],
)
def test_setting_that_would_spoil_the_figure_is_refused_before_any_run(tmp_path, overrides, cause):
    with pytest.raises(InputError, match=cause):
        reproduce("fig4", tmp_path / "out", "quick", overrides=overrides)
    assert not (tmp_path / "out").exists()
