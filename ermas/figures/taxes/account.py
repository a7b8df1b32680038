"""What the tax figure will cost, for `--list`, and how it was made, for `method.md`."""

from collections.abc import Mapping

from ermas.config import Config
from ermas.config.policy import CONV_LSTM
from ermas.figures.candidates import Candidate
from ermas.figures.method import listed, span
from ermas.figures.outline import Pace, Work, planner_steps
from ermas.figures.taxes import settling
from ermas.figures.taxes.audit import EstimatedAudit
from ermas.figures.taxes.plan import Plan, under_formula
from ermas.figures.taxes.preset import PLANNER
from ermas_envs.economy.maps import is_generated
from ermas_envs.economy.settings import FORMULAS

COMPACT_PACE, CONV_LSTM_PACE = Pace(75e3, 150e3, 0.6), Pace(6e3, 12e3, 5.0)


def all_work(plan: Plan, audit: EstimatedAudit) -> list[Work]:
    tested, validated = plan.preset.test.seeds, len(plan.validation_seeds)
    bench, trials = plan.bench, validated * len(plan.validation)
    planners = plan.planners if plan.planners[1:] else []
    work = [
        _work("phase one", name, tested + validated, each.config)
        for name, each in [("", plan.phase_one), ("unseen agents", plan.unseen)]
    ]
    work += [_work("validation: planner", PLANNER, validated, each.config) for each in planners]
    count = tested + (0 if planners or not plan.rivals else validated)
    work += [_work("taxes", PLANNER, count, each.config) for each in plan.planners[:1]]
    work += [_work("validation: fine-tune", c.method, validated, c.config) for c in plan.rivals]
    work += [_work("validation: evaluate", c.method, trials, bench) for c in planners + plan.rivals]
    for name, (candidate, *_) in plan.methods.items():
        oracles = plan.oracle_conditions(name)
        runs = tested * (1 if oracles is None else len(oracles))
        work.append(
            _work("taxes" if name in FORMULAS else "fine-tune", name, runs, candidate.config)
        )
        trials = runs * (len(plan.test) if oracles is None else 1)
        seated = under_formula(bench, name) if name in FORMULAS else bench
        work.append(_work("evaluate", name, trials, seated))
    one_round = {"general.episodes": 1, "ermas.inner_main_iterations": 1}
    check, seeds = audit.checking(audit.example).updated(one_round), len(audit.seeds)
    for name in audit.methods:
        work.append(_work("audit: adversaries", name, seeds * len(audit.epsilons), audit.example))
        work.append(_work("audit: checks", name, seeds * (len(audit.epsilons) + 1), check))
    return [each for each in work if each.count]


def _work(stage: str, method: str, count: int, config: Config) -> Work:
    large = config.agent_policy.model.architecture == CONV_LSTM
    return Work(stage, method, count, config, pace=CONV_LSTM_PACE if large else COMPACT_PACE)


def procedure(plan: Plan, audit: EstimatedAudit, winners: Mapping[str, Candidate]) -> list[str]:
    preset, bench = plan.preset, plan.bench
    env, _ = settling.economy_of(bench, "test_agents")
    source = "a generated map like " if is_generated(env.env_layout_file) else "the map "
    networks = [f"The agents' network is {_network(bench, 'agent_policy')}."]
    if planner := winners.get(PLANNER):
        networks.append(f"The planner's is {_network(planner.config, 'planner_policy')}.")
    sentences = [
        f"{env.n_agents} agents play {env.episode_length:,} steps on {source}"
        f"{env.env_layout_file.rpartition('/')[2]}, with {env.observations} observations. "
        + " ".join(networks),
        f"For each of the seeds {span(preset.test.seed_range)}, agents first learn in a free "
        "market. From there they adapt to each fixed tax policy, or learn together with a planner. "
        "Every learned method then fine-tunes that planner for the same steps, summed over teams. "
        f"Any cap on taxes has ended within {settling.SETTLED_SHARE:.0%} of its stage.",
        f"Test agents for seed k start from {planner_steps(plan.unseen.config):,} steps of phase "
        f"one with seed {preset.unseen_offset} + k, which no planner trained with. "
        "Under each condition they train by PPO for "
        f"{planner_steps(bench):,} steps against the frozen policy, with the same random numbers "
        f"for every method. A result is the mean of {bench.trainer.evaluation_num_episodes} "
        "further episodes, with uncapped taxes, labour at full cost and Saez past its warm-up.",
        "Productivity is the sum of the agents' coin. A worst case is one seed's lowest result "
        "over the nominal and the test conditions. A gain in % is relative to the other's mean.",
    ]
    if plan.validation_seeds:
        sentences.append(
            f"Validation trains every candidate with seeds {span(preset.validation.seed_range)}, "
            f"and tests it under {listed(each.name for each in plan.validation)}. A score is "
            "the planner's worst return under each key, averaged over keys and seeds, and the best "
            "wins. A family with one candidate needs no validation."
        )
    if oracles := [name for name in plan.methods if plan.oracle_conditions(name)]:
        sentences.append(f"These train on test conditions, and do not compete: {listed(oracles)}.")
    if audit.methods:
        sentences.append(
            f"Audited seeds: {span(audit.seeds)}. From the nominal test agents, adversaries "
            f"train for {planner_steps(audit.example):,} steps at each ε. Each team is checked by "
            f"probes of {preset.audit.probe_iterations} iterations and by "
            f"{preset.audit.check_episodes} episodes, and counts if its regret's whole interval is "
            "within ε. This is an estimate: worse teams may exist, and probes may miss a deviation."
        )
    return sentences


def _network(config: Config, section: str) -> str:
    model = config.to_dict()[section]["model"]
    sizes = [f"{key} {size}" for key, size in model["custom_model_config"].items() if size]
    return f"{model['custom_model']} ({listed(sizes)})" if sizes else str(model["custom_model"])
