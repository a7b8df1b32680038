import csv
import json
import pickle
import shutil

import numpy as np
import pytest
from scipy import stats

import ermas
from ermas.cli import main
from ermas.config import load_config
from ermas.display.intervals import estimate
from ermas.evaluation.command import plan
from ermas.evaluation.results import read_results, where, write_results
from ermas.evaluation.tables import comparison_tables, verdict
from ermas.exact.markov.regret import independent_regret
from ermas.models.blueprint import Blueprint
from ermas.models.published import model_section
from ermas.regret.exact import Strategies
from ermas.runs.files import save_figure
from ermas.training.starts import load_weights
from ermas.trials.nominal import values_of

TAX = "env.components.PeriodicBracketTax"
TINY = {
    "env": {"env_name": "nmatrix", "env_width": 3, "max_time": 19, "n_agents": 2},
    "general": {"episodes": 40},
    "trainer": {"num_workers": 1, "train_batch_size": 400, "sgd_minibatch_size": 200},
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two seeds, trained with every kind of help that a test must not inherit."""
    folder = tmp_path_factory.mktemp("trained") / "sweep"
    helps = {"env.dr": 0.5, "env.concav": 0.1, "env.table_noise": 0.3, "env.perturb": 1}
    helps |= {"method": "ermas_paper", "ermas.teams": 2, "ermas.inner_me_iterations": 1}
    ermas.train(folder, TINY, overrides=helps, seeds=2, progress=False)
    return folder


def planned(folder, planners, against=(), config=None, overrides=(), seeds=None):
    return plan(folder, planners, against, config, overrides, (), None, seeds)[1]


def trial_folders(folder):
    return sorted(folder.glob("trials/*/*"))


def test_every_method_meets_the_same_selfish_agents_in_the_nominal_game(sweep, tmp_path):
    trials = planned(tmp_path, {"mine": sweep, "chance": "uniform"})
    assert [(t.labels["method"], t.labels["seed"]) for t in trials] == [
        (method, seed) for method in ("mine", "chance") for seed in (0, 1)
    ]
    for mine, chance in zip(trials[:2], trials[2:], strict=True):
        config = mine.job.config
        assert config.env == load_config(TINY).points[0].config.env
        assert (config.ermas.use_ermas, config.ermas.teams) == (False, 1)
        assert config.agent_policy.sharing == "separate"
        assert config.trainer == chance.job.config.trainer
        assert config.trainer.seed not in (0, 1)
    assert trials[0].job.config.trainer.seed != trials[1].job.config.trainer.seed
    assert not list(tmp_path.iterdir())


def test_planner_stays_frozen_and_the_agents_regret_is_exact(sweep, tmp_path):
    run = sorted(sweep.glob("points/*"))[1]
    result = ermas.evaluate(tmp_path, {"mine": run}, {"perturb": [0.5]}, progress=False)
    (trial,) = tmp_path.glob("trials/*/perturb*")
    before, after = (load_weights(str(each), "planner") for each in (run, trial))
    assert all(np.array_equal(after.tensors[name], a) for name, a in before.tensors.items())
    strategies = Strategies(load_config(TINY, overrides=["env.perturb=0.5"]).points[0].config.env)
    (team,) = strategies.agents(load_weights(str(trial), "agent"))
    _, regrets = independent_regret(strategies.game, team, strategies.planner(before))
    (row,) = where(result.rows, condition="perturb=0.5")
    assert row["max_regret"] == pytest.approx(regrets.max())
    summary = json.loads((trial / "summary.json").read_text())
    assert row["planner_return"] == summary["evaluation/planner"]
    assert "(n=1)" in result.tables[0].rows[0][1] and "one seed" in result.caveats[0]


def test_constant_planner_always_takes_its_action(tmp_path):
    ermas.evaluate(tmp_path, ["still=constant:2"], config=TINY, progress=False)
    strategies = Strategies(load_config(TINY).points[0].config.env)
    policy = strategies.planner(load_weights(str(trial_folders(tmp_path)[0]), "planner"))
    assert (policy == [0, 0, 1]).all()


def test_only_a_source_that_trained_further_is_tested_again(tmp_path):
    run, folder = tmp_path / "run", tmp_path / "comparison"
    ermas.train(run, TINY, seed=0, progress=False)
    planners = {"mine": run, "chance": "uniform"}
    first = ermas.evaluate(folder, planners, config=TINY, progress=False)
    moved = shutil.move(folder, tmp_path / "moved")
    assert ermas.evaluate(moved, planners, config=TINY, progress=False).rows == first.rows
    assert len(trial_folders(moved)) == 2
    ermas.train(run, overrides=["general.episodes=80"], progress=False)
    second = ermas.evaluate(moved, planners, config=TINY, progress=False)
    assert len(trial_folders(moved)) == 3
    assert second.rows[0]["planner"] != first.rows[0]["planner"]
    assert second.rows[1] == first.rows[1]


def test_the_order_of_runs_does_not_choose_the_test_agents(sweep, tmp_path):
    changes = {f"{role}_policy.model.custom_model": "ppo_table" for role in ("agent", "planner")}
    ermas.train(tmp_path / "table", TINY, overrides=changes, seed=0, progress=False)
    planners = [f"table={tmp_path / 'table'}", f"network={sweep}", "uniform"]
    first, second = (planned(tmp_path, order) for order in (planners, planners[::-1]))
    assert {trial.job.path for trial in first} == {trial.job.path for trial in second}
    ermas.train(tmp_path / "table", overrides=changes | {"general.episodes": 60}, progress=False)
    agents = [trial.job.config.agent_policy for trial in planned(tmp_path, planners[::-1])]
    assert {each.model.custom_model for each in agents} == {"ppo_table"}


def test_runs_from_different_games_need_a_game_to_be_tested_in(sweep, tmp_path):
    ermas.train(tmp_path, TINY, overrides={"env.max_time": 9}, seed=0, progress=False)
    with pytest.raises(ermas.InputError, match=r"differ in env\.max_time.*--config"):
        planned(tmp_path, {"short": tmp_path, "long": sweep})
    assert planned(tmp_path, {"short": tmp_path, "long": sweep}, overrides=["env.max_time=9"])


def test_each_setting_of_a_sweep_is_a_method_of_its_own(tmp_path):
    rates = {"planner_policy.lr": {"SWEEP": [0.1, 0.2]}}
    ermas.train(tmp_path, TINY, overrides=rates, seeds=2, progress=False)
    assert [(t.labels["method"], t.labels["seed"]) for t in planned(tmp_path, {"a": tmp_path})] == [
        (f"a (planner_policy.lr={rate})", seed) for rate in (0.1, 0.2) for seed in (0, 1)
    ]


def test_a_game_file_gets_separate_agents_and_new_trials_when_it_changes(tmp_path):
    config = {"env": {"env_name": "normal_form", "game_file": str(tmp_path / "game.npy")}}
    trials = []
    for payoff in (1, 1, 2):
        np.save(tmp_path / "game.npy", np.full((2, 2, 2, 3), payoff))
        trials += planned(tmp_path, ["uniform"], config=config)
    assert trials[0].job.path == trials[1].job.path != trials[2].job.path
    assert trials[0].job.config.agent_policy.sharing == "separate"


def test_published_file_scores_like_the_run_with_the_same_weights(sweep, tmp_path):
    run, file = sorted(sweep.glob("points/*"))[0], tmp_path / "planner.tf.weights.global-step-1"
    tensors = load_weights(str(run), "planner").tensors
    file.write_bytes(pickle.dumps({"p": {f"p/{name}": a[0] for name, a in tensors.items()}}))
    ours, theirs = ermas.evaluate(tmp_path / "out", {"a": run, "b": file}, progress=False).rows
    assert ours["planner_return"] == theirs["planner_return"]
    agents = file.rename(tmp_path / "agent.tf.weights.global-step-1")
    with pytest.raises(ermas.InputError, match="holds agents' weights"):
        planned(tmp_path, {"a": run, "b": agents})


@pytest.mark.parametrize(
    ("game", "model", "options"),
    [
        ("nmatrix", "ppo_linear", {}),
        ("nmatrix", "ppo_fc", {"shared_n": [5, 6], "pre_logits_n": [], "pre_values_n": [7]}),
        ("aie", "keras_conv_lstm", {"num_conv": 3, "num_fc": 1, "fc_dim": 9, "lstm_cell_size": 6}),
    ],
)
def test_shapes_give_back_the_network(game, model, options):
    def shapes(section):
        config = {"env": {"env_name": game}, "planner_policy": {"model": section}}
        built = Blueprint.of(load_config(config).points[0].config, "planner").build()
        return {name: parameter.shape for name, parameter in built.parameters.items()}

    original = shapes({"custom_model": model, "custom_model_config": options})
    tensors = {name: np.zeros((1, *shape)) for name, shape in original.items()}
    assert shapes(model_section(tensors)) == original


def test_economy_is_tested_with_uncapped_taxes_and_full_labour_cost(tmp_path):
    config = {"env": {"env_name": "aie", "energy_warmup_constant": 100}}
    config["agent_policy"] = {"entropy_coeff_schedule": [[0, 1.0], [10, 0.1]]}
    config["env"]["components"] = ["Build", "Gather"]
    config["env"]["components"].append({"PeriodicBracketTax": {"tax_annealing_schedule": [1, 1]}})
    trials = planned(tmp_path, ["free_market", "saez"], ["entropy_coeff=2.5"], config)
    free, _, saez, noisy = (values_of(trial.job.config) for trial in trials)
    assert free[f"{TAX}.disable_taxes"] and not saez[f"{TAX}.disable_taxes"]
    assert (saez[f"{TAX}.tax_model"], saez[f"{TAX}.saez_fixed_elas"]) == ("saez", 3)
    assert (saez[f"{TAX}.tax_annealing_schedule"], saez["env.energy_warmup_constant"]) == (None, 0)
    assert noisy["agent_policy.entropy_coeff"] == 2.5
    assert noisy["agent_policy.entropy_coeff_schedule"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"against": ["pertrub=1"]}, "Did you mean perturb"),
        ({"against": ["action_perturb=2"]}, "--against action_perturb=2: .*at most 1"),
        ({"against": ["planner_policy.lr=1"]}, "only the game or its agents"),
        ({"against": ["perturb"]}, "KEY=V1,V2"),
        ({"against": ["n_agents=3"]}, "under n_agents=3: .* does not fit this game"),
        ({"config": "bimatrix/ppo"}, "does not fit this game"),
        ({"overrides": ["general.train_planner=true"]}, "set by the evaluation"),
        ({"overrides": ["general.restore_tf_weights_agents=nowhere"]}, "nothing at"),
        ({"planners": ["a=nowhere"]}, "no such file"),
        ({"planners": ["uniform"]}, "Pass --config"),
        ({"planners": ["saez"], "config": TINY}, "needs env.components.PeriodicBracketTax"),
        ({"planners": ["constant:3"], "config": TINY}, "0 to 2"),
        ({"seeds": 0}, "--seeds 0"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(sweep, tmp_path, arguments, cause):
    with pytest.raises(ermas.InputError, match=cause):
        ermas.evaluate(tmp_path / "out", **{"planners": {"mine": sweep}, **arguments})
    assert not (tmp_path / "out").exists()


def test_names_stay_text_in_paths_csv_and_plots(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("ermas.display.plots.save_figure", save_figure)
    names = ["=1+1", "../../up", "'quoted", "$\\frac$ [red]|", "_日本,語", "007", "x" * 300]
    folder = tmp_path / "a" / "out"
    (tmp_path / "tiny.yaml").write_text(json.dumps(TINY))
    options = [part for name in names for part in ("--planner", f"{name}=uniform")]
    with pytest.raises(SystemExit) as exit:
        main(["eval", "--run-dir", str(folder), "--config", str(tmp_path / "tiny.yaml"), *options])
    assert exit.value.code == 0
    assert [row["method"] for row in read_results(folder / "results.csv")] == names
    header, first, *_ = csv.reader((folder / "results.csv").read_text("utf-8").splitlines())
    assert header[:4] == ["method", "condition", "seed", "planner_return"]
    assert first[:2] == ["'=1+1", "nominal"]
    assert list(folder.parent.iterdir()) == [folder] and len(trial_folders(folder)) == len(names)
    printed = capsys.readouterr().out
    assert all(name in printed for name in names) and "highest return" in printed.splitlines()[0]
    assert (folder / "results.pdf").read_bytes()[:4] == b"%PDF"


def test_intervals_match_scipy_and_pair_by_seed(tmp_path):
    returns = np.random.default_rng(0).normal(0, 100, (2, 2, 6))
    rows = [
        {"method": method, "condition": condition, "seed": seed, "planner_return": value}
        for method, by_condition in zip(["new", "ppo"], returns.tolist(), strict=True)
        for condition, values in zip(["nominal", "dr=1"], by_condition, strict=True)
        for seed, value in enumerate(values)
    ]
    means, gains = comparison_tables(write_results(tmp_path / "results.csv", rows))
    worst = returns.min(axis=1)
    low, high = stats.ttest_1samp(returns[0, 1], 0).confidence_interval()
    assert means.rows[1][:2] == ["dr=1", f"{(low + high) / 2:.0f} ± {(high - low) / 2:.0f}"]
    low, high = stats.ttest_rel(worst[0], worst[1]).confidence_interval()
    assert gains.rows[2] == ["worst condition", f"{(low + high) / 2:+.0f} ± {(high - low) / 2:.0f}"]
    best, lead = ["ppo", "new"][int(low + high > 0)], f"{abs(low + high) / 2:.0f} ± "
    assert verdict(rows).startswith(f"{best} has the highest") and f"is {lead}" in verdict(rows)
    assert ("may be chance" in verdict(rows)) == (low < 0 < high)
    alone = f"The return of ppo in its worst condition is {worst[1].mean():.0f} ± "
    assert verdict(where(rows, method="ppo")).startswith(alone)


def test_seeds_that_differ_only_by_rounding_show_no_spread():
    assert estimate([0.1 + 0.2, 0.3]).text() == "0.3000 ± 0.0000"


@pytest.mark.slow
def test_wandb_gets_each_trial_and_the_comparison(tmp_path):
    ermas.evaluate(tmp_path, ["uniform"], config=TINY, use_wandb=True, progress=False)
    assert list(trial_folders(tmp_path)[0].glob("wandb/offline-run-*"))
    (table,) = tmp_path.glob("wandb/offline-run-*/files/media/table/comparison*")
    assert json.loads(table.read_text())["columns"] == ["condition", "uniform"]
