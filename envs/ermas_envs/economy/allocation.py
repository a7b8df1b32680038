"""From settings to the arrays on which the rules work."""

from collections.abc import Sequence
from functools import cache
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Device
from ermas_envs.economy import arrays as at
from ermas_envs.economy import episode, maps, saez
from ermas_envs.economy.arrays import Economy, Head, Rules
from ermas_envs.economy.components import (
    COMPONENT_NAMES,
    US_FEDERAL,
    US_RATES,
    AuctionSettings,
    BuildSettings,
    GatherSettings,
    SkillDistribution,
    TaxSettings,
)
from ermas_envs.economy.draws import EpisodeDraws, StepDraws
from ermas_envs.economy.keys import SAEZ_BUFFER, EconomyKeys, PlannerReward
from ermas_envs.economy.roles import agent_heads
from ermas_envs.economy.routes import neighbour_table

# What stands in for a component that is not listed.
_NO_BUILD = BuildSettings.model_validate({"payment": 0, "skill_dist": "none"})
_NO_AUCTION = AuctionSettings.model_validate({"max_num_orders": 1})
_NO_GATHER = GatherSettings.model_validate({"skill_dist": "none"})
_NO_TAX = TaxSettings.model_validate({"disable_taxes": True})


def _head(settings: EconomyKeys, component: str) -> Head:
    start = 1
    for number, (name, choices) in enumerate(agent_heads(settings).items()):
        if name.startswith(component):
            return Head(number, start)
        start += choices + settings.multi_action_mode_agents
    return Head(-1, -1)


def _tax_model(tax: TaxSettings) -> int:
    if tax.planner_decides:
        return at.PLANNER_RATES
    if tax.follows_rule or tax.is_varied:
        return at.RULE_RATES
    return at.SAEZ_RATES if tax.tax_model == "saez" and not tax.disable_taxes else at.FIXED_RATES


def _rules(settings: EconomyKeys) -> Rules:
    auction, tax = settings.auction or _NO_AUCTION, settings.tax or _NO_TAX
    listed = [COMPONENT_NAMES.index(component.name) for component in settings.components]
    return Rules(
        components=tuple(listed + [at.ABSENT] * (len(COMPONENT_NAMES) - len(listed))),
        seats=settings.n_agents,
        episode_length=settings.episode_length,
        build=_head(settings, "Build"),
        auction=_head(settings, "ContinuousDoubleAuction"),
        gather=_head(settings, "Gather"),
        multi_action_agents=int(settings.multi_action_mode_agents),
        multi_action_planner=int(settings.multi_action_mode_planner),
        order_limit=auction.order_limit,
        order_duration=auction.order_duration,
        has_tax=settings.tax is not None,
        tax_model=_tax_model(tax),
        period=tax.period,
        rate_min=0.0 if tax.disable_taxes else tax.rate_min,
        rate_max=0.0 if tax.disable_taxes else tax.rate_max,
        objective=get_args(PlannerReward).index(settings.planner_reward_type),
        counts_good_steps=settings.energy_warmup_method == "auto",
    )


def _parameters(settings: EconomyKeys) -> list[float]:
    gather, tax = settings.gather or _NO_GATHER, settings.tax or _NO_TAX
    start, slope = tax.tax_annealing_schedule or (-1.0, 1.0)
    by_column = {
        at.ETA: settings.isoelastic_eta,
        at.ENERGY_COST: settings.energy_cost,
        at.WARMUP: settings.energy_warmup_constant,
        at.MIXING: settings.mixing_weight_gini_vs_coin,
        at.REGROWTH: settings.resource_regen_prob,
        at.STARTING_COIN: settings.starting_agent_coin,
        at.BUILD_LABOUR: (settings.build or _NO_BUILD).build_labor,
        at.ORDER_LABOUR: (settings.auction or _NO_AUCTION).order_labor,
        at.MOVE_LABOUR: gather.move_labor,
        at.COLLECT_LABOUR: gather.collect_labor,
        at.ANNEALING_START: start,
        at.ANNEALING_SLOPE: slope,
        at.FIXED_ELASTICITY: -1.0 if tax.saez_fixed_elas is None else tax.saez_fixed_elas,
        at.PRESENT: settings.agents_present(),
    }
    return [by_column[column] for column in range(len(by_column))]


def parameters(members: Sequence[EconomyKeys], envs: int) -> NDArray[np.float64]:
    return np.array([_parameters(member) for member in members], np.float64).repeat(envs, axis=0)


def eta_ranges(members: Sequence[EconomyKeys], envs: int) -> NDArray[np.float64]:
    """[environments, 2]: the middle and the spread."""
    ranges = [(member.isoelastic_eta, member.eta_spread or 0.0) for member in members]
    return np.array(ranges).repeat(envs, axis=0)


def new_economy(
    members: Sequence[EconomyKeys], envs: int, terrain: maps.Terrain, device: Device
) -> Economy:
    settings, size = members[0], len(members) * envs
    auction, tax = settings.auction or _NO_AUCTION, settings.tax or _NO_TAX
    count, brackets = settings.n_agents, settings.brackets
    fixed_rates = US_RATES if tax.tax_model == US_FEDERAL else tax.fixed_bracket_rates
    ledger = np.zeros((size, at.LEDGER_COLUMNS))
    ledger[:, [at.ELASTICITY, at.EARLIER_ELASTICITY]] = saez.STARTING_ELASTICITY
    return Economy(
        rules=_rules(settings),
        terrain=device.put(terrain.ravel()),
        neighbours=device.put(neighbour_table(terrain)),
        sources=device.put(np.flatnonzero(terrain < maps.LAND).astype(np.int32)),
        schedule=device.put(np.array([tax.cutoffs(), fixed_rates or [0.0] * brackets])),
        rate_grid=device.put(np.array(tax.rate_grid())),
        parameters=device.put(parameters(members, envs)),
        accounts=device.zeros((size, count, at.ACCOUNT_COLUMNS), np.float64),
        agents=device.zeros((size, count, at.AGENT_COLUMNS), np.int32),
        grid=device.zeros((size, terrain.size, 3), np.int16),
        orders=device.zeros((size, at.N_GOODS, 2, count, auction.slots), np.int32),
        history=device.zeros((size, at.N_GOODS, auction.max_bid_ask + 1), np.float64),
        brackets=device.zeros((size, brackets, at.BRACKET_COLUMNS), np.float64),
        ledger=device.put(ledger),
        counters=device.zeros((size, at.COUNTER_COLUMNS), np.int64),
        # In a step an agent builds once, collects once, and each of its four orders trades once.
        events=device.zeros((1 + 6 * count, at.EVENT_COLUMNS), np.int32),
    )


@cache
def _rank_multiples(n_agents: int, most: int) -> tuple[float, ...]:
    """Each rank's expected pay as a multiple of the least, estimated as Foundation does."""
    generator, samples, total = np.random.RandomState(1), 100_000, np.zeros(n_agents)
    chunk = 4_000_000 // n_agents
    for done in range(0, samples, chunk):
        skills = generator.pareto(4, (min(chunk, samples - done), n_agents))
        total += np.sort(np.minimum(most, (most - 1) * skills + 1), axis=1).sum(axis=0)
    return tuple(total / samples)


def new_start_rules(
    members: Sequence[EconomyKeys], envs: int, device: Device
) -> episode.StartRules:
    settings = members[0]
    build, is_ranked = settings.build or _NO_BUILD, settings.fixed_four_skill_and_loc
    payment = float(int(build.payment))
    most = 1 if build.skill_dist == "none" else int(build.payment_max_skill_multiplier)
    pay = np.zeros((len(members), settings.n_agents))
    cells = np.zeros(pay.shape, np.int32)
    for index, member in enumerate(members if is_ranked else ()):
        count = member.agents_present()
        if wages := member.wages():
            pay[index, :count] = wages.by_rank(count)
        else:
            pay[index, :count] = payment * np.array(_rank_multiples(count, most))
        corners = maps.corner_cells(count, *settings.world_size)
        cells[index, :count] = [row * settings.world_size[1] + column for row, column in corners]
    ranks = (device.put(table.repeat(envs, axis=0)) for table in (pay, cells))
    return episode.StartRules(payment, float(most), is_ranked, *ranks)


def skill_kinds(settings: EconomyKeys) -> tuple[int, ...]:
    parts = settings.build or _NO_BUILD, settings.gather or _NO_GATHER
    return tuple(get_args(SkillDistribution).index(part.skill_dist) for part in parts)


def new_draws(economy: Economy, device: Device) -> tuple[EpisodeDraws, StepDraws]:
    size, count = seats = economy.agents.shape[:2]
    cells, ranking, turns = (device.zeros(seats, np.int32) for _ in range(3))
    skills, luck = device.zeros((size, count, 2), np.float64), device.zeros(seats, np.float64)
    regrowth = device.zeros((size, economy.sources.shape[0]), np.float64)
    return EpisodeDraws(cells, skills, ranking), StepDraws(turns, luck, regrowth)


def new_outcome(economy: Economy, device: Device) -> episode.Outcome:
    return episode.Outcome(
        accounts=device.zeros(economy.accounts.shape, np.float64),
        agents=device.zeros(economy.agents.shape, np.int32),
        brackets=device.zeros(economy.brackets.shape, np.float64),
        ledger=device.zeros(economy.ledger.shape, np.float64),
        summary=device.zeros((economy.ledger.shape[0], episode.SUMMARY_COLUMNS), np.float64),
    )


def new_saez(tax: TaxSettings, members: int, envs: int, device: Device) -> saez.Saez:
    size = members * envs
    return saez.Saez(
        envs=envs,
        uniform_weights=tax.pareto_weight_type == "uniform",
        samples=device.zeros((size, SAEZ_BUFFER, 2), np.float64),
        shared=device.zeros((members, saez.SUMMARY_COLUMNS), np.float64),
        summary=device.zeros((size, saez.SUMMARY_COLUMNS), np.float64),
        bin_rates=device.zeros((size, saez.BINS + 1), np.float64),
    )
