"""The arithmetic of ranking and mutation, and the `pbt` section's refusals."""

import numpy as np
import pytest
from support.engines import run_batch

from ermas.config import config_from_dict, load_config
from ermas.config.population import PopulationSettings
from ermas.training.selection import (
    agent_fitness,
    ancestry,
    choose_parents,
    mutated,
    planner_fitness,
    spread,
)
from ermas_envs.errors import InputError


def test_a_planner_gains_no_rank_from_its_own_weak_opponents():
    # Planner 1 is better against either team, but planner 0 has the harmless one.
    returns = np.zeros((2, 2, 1, 2))
    returns[:, :, 0, -1] = [[10, 1], [11, 2]]
    assert planner_fitness(returns).tolist() == [5.5, 6.5]


def test_agents_are_ranked_by_what_they_optimise_with_common_multipliers():
    # One agent is present. Member 1's gives up 1 to cost the planner 6.
    returns = np.array([[5, 99, 8], [4, -99, 2]], float).reshape(1, 2, 1, 3)
    assert agent_fitness(returns, 1, np.ones(2), np.zeros(2)).tolist() == [5, 4]
    method = run_batch().method
    method.state["multipliers"] = np.array([[[5.0, 0]], [[1.0, 0]]])
    weights = method.fitness_weights(np.array([True, True]))
    assert agent_fitness(returns, 1, *weights).tolist() == [(15 - 8) / 4, (12 - 2) / 4]


@pytest.mark.parametrize(
    ("fitness", "quantile", "parents"),
    [
        ([2, 0, 3, 1], 0.25, [0, 2, 2, 3]),
        ([1, 1, 1, 1], 0.5, [0, 1, 2, 3]),
        ([2, 0, 3, 1], 0.0, [0, 1, 2, 3]),
        ([-np.inf, 0, -np.inf, -np.inf], 0.5, [1, 1, 1, 1]),
        ([-np.inf, 0, 5, 1], 0.0, [2, 1, 2, 3]),
    ],
)
def test_the_worst_and_the_diverged_copy_the_best(fitness, quantile, parents):
    generator = np.random.default_rng(0)
    assert choose_parents(np.array(fitness, float), quantile, generator).tolist() == parents


def test_a_mutation_takes_one_step_along_its_range_and_stays_inside():
    pbt = PopulationSettings(step=0.25, resample_probability=0, agent_policy={"lr": [0, 1]})
    generator = np.random.default_rng(0)

    def outcomes(*arguments):
        return sorted({round(mutated(*arguments, pbt, generator), 9) for _ in range(30)})

    assert outcomes(0.01, 1e-4, 1.0) == [0.001, 0.1]
    assert outcomes(0.0, 0.0, 2.0) == [0.0, 0.5]
    assert outcomes(50.0, 1e-4, 1.0) == [0.1, 1.0]
    assert sorted(np.floor(np.log10(spread(4, 1e-4, 1.0, generator)))) == [-4, -3, -2, -1]


def test_a_line_of_descent_passes_through_the_parents():
    def row(steps, rates, **parents):
        own = {f"pbt/member_{member}/planner/lr": rate for member, rate in enumerate(rates)}
        copied = {f"pbt/{member}/planner/parent": parent for member, parent in parents.items()}
        return {"timesteps_total": steps, **own, **copied}

    rows = [
        row(10, [1, 2], member_0=1),
        row(20, [3, 2]),
        row(30, [3, 2], member_1=0),
        row(40, [3, 4]),
    ]
    line = ancestry(rows, 2, "planner", ["lr"])[1]
    assert [tuple(stretch.values()) for stretch in line] == [(0, 1, 2), (10, 0, 3), (30, 1, 4)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("agent_policy: {model: {max_seq_len: [5, 9]}}", "model: sets a shape"),
        ("planner_policy: {minibatches: [1, 4]}", "minibatches: sets a shape"),
        ("trainer: {train_batch_size: [100, 200]}", "trainer: cannot be mutated"),
        ("planner_policy: {lr: [1e-4, 0.1]}", "while planner_policy.lr_schedule replaces it"),
        ("agent_policy: {kl_target: [0.01, 0.1]}", "while agent_policy.kl_coeff is 0"),
        ("agent_policy: {gamma: [0.5, 2]}", "less than or equal to 1"),
        ("agent_policy: {lr: [0.1, 0.01]}", "0.1 is not below 0.01"),
        ("agent_policy: {lr: [.nan, 1]}", "lr"),
        ("agent_policy: {lr: 0.1}", "must be a range"),
        ("agent_policy: {lrr: [0, 1]}", "Choose from lr, "),
    ],
)
def test_a_bad_mutation_is_refused_with_its_line(tmp_path, line, message):
    text = f"planner_policy: {{lr_schedule: [[0, 0.1]]}}\npbt:\n  {line}\n"
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"config.yaml:3: pbt\..*{message}"):
        load_config(tmp_path / "config.yaml")


def test_the_order_of_the_ranges_does_not_matter():
    ranges = {"lr": ["1e-4", 0.1], "lambda": [0.5, 1]}
    one, other = (
        config_from_dict({"pbt": {"agent_policy": dict(order(ranges.items()))}})
        for order in (list, reversed)
    )
    assert list(one.pbt.agent_policy) == list(other.pbt.agent_policy)
    assert config_from_dict(one.to_dict()) == other


def test_null_takes_a_range_out_of_a_preset():
    loaded = load_config("coop_bimatrix_3/pbt", overrides=["pbt.planner_policy.lr=null"])
    assert list(loaded.points[0].config.pbt.planner_policy) == ["entropy_coeff"]
