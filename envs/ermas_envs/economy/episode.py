"""The kernels that start, advance and close an episode."""

from typing import NamedTuple

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.arrays import Economy, present
from ermas_envs.economy.auction import EMPTY, trade
from ermas_envs.economy.building import build
from ermas_envs.economy.draws import EpisodeDraws, StepDraws
from ermas_envs.economy.gathering import gather, regrow
from ermas_envs.economy.maps import LAND
from ermas_envs.economy.taxes import annealed, reset_rates, tax
from ermas_envs.economy.welfare import equality, labour_weight, objective, revalue, reward
from ermas_envs.kernels import Kernel, rule


class StartRules(NamedTuple):
    """How draws become starting cells and pay."""

    payment: float
    multiplier: float
    """The most pay as a multiple of `payment`: 1 if agents have no building skill."""
    is_ranked: bool
    rank_pay: Array
    """[environments, agents], as are the cells"""
    rank_cells: Array


class Outcome(NamedTuple):
    """Each environment's latest finished episode. The arrays have the economy's columns."""

    accounts: Array
    agents: Array
    brackets: Array
    ledger: Array
    summary: Array
    """float64 [environments, columns]"""


# Columns of an outcome's summary. The first three are the planner's objectives.
EQUALITY, FINAL_WEIGHT, FINAL_GOOD_STEPS, FINISHED = range(3, 7)
SUMMARY_COLUMNS = 7


@rule
def _step(
    env: int,
    economy: Economy,
    draws: StepDraws,
    actions: Array,
    planner_actions: Array,
    rewards: Array,
    done: Array,
) -> None:
    if env == 0:
        economy.events[0, 0] = 0
    for component in economy.rules.components:
        if component == at.BUILD:
            build(env, economy, actions)
        elif component == at.AUCTION:
            trade(env, economy, actions)
        elif component == at.GATHER:
            gather(env, economy, actions, draws.turns[env], draws.luck[env])
        elif component == at.TAX:
            tax(env, economy, planner_actions)
    regrow(env, economy, draws.regrowth[env])
    reward(env, economy, rewards[env])
    economy.counters[env, at.STEP] += 1
    done[env] = economy.counters[env, at.STEP] == economy.rules.episode_length


@rule
def _fill(table: Array, value: int) -> None:
    for row in range(table.shape[0]):
        for column in range(table.shape[1]):
            table[row, column] = value


@rule
def _copy(source: Array, target: Array) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@rule
def _clear(env: int, economy: Economy) -> None:
    _fill(economy.accounts[env], 0)
    _fill(economy.agents[env], 0)
    _fill(economy.history[env], 0)
    _fill(economy.grid[env], at.NOBODY)
    for cell in range(economy.terrain.shape[0]):
        economy.grid[env, cell, at.STOCK] = economy.terrain[cell] < LAND
    for book in range(2 * at.N_GOODS):
        _fill(economy.orders[env, book // 2, book % 2], EMPTY)
    economy.ledger[env, at.REVENUE] = 0.0
    economy.ledger[env, at.EFFECTIVE_RATE_SUM] = 0.0
    economy.counters[env, at.STEP] = 0


@rule
def _seat_agents(env: int, economy: Economy, start_rules: StartRules, draws: EpisodeDraws) -> None:
    for rank in range(present(env, economy)):
        agent = draws.ranking[env, rank] if start_rules.is_ranked else rank
        skill, most = draws.skills[env, agent, 0], start_rules.multiplier
        cell, pay = draws.cells[env, agent], start_rules.payment * min(most, (most - 1) * skill + 1)
        if start_rules.is_ranked:
            cell, pay = start_rules.rank_cells[env, rank], start_rules.rank_pay[env, rank]
        economy.agents[env, agent, at.CELL] = cell
        economy.grid[env, cell, at.OCCUPANT] = agent
        account = economy.accounts[env, agent]
        account[at.PAY], account[at.SKILL] = pay, skill
        account[at.BONUS] = min(2.0, draws.skills[env, agent, 1]) / 2
        account[at.COIN] = account[at.BASE] = economy.parameters[env, at.STARTING_COIN]


@rule
def _adopt_schedules(env: int, economy: Economy, changed: Array, scratch: Array) -> None:
    """After the counters changed: apply their cap and labour weight, without a reward for it."""
    if changed[env]:
        economy.ledger[env, at.ANNEALED] = annealed(env, economy)
        revalue(env, economy, scratch[env])


@rule
def _start(env: int, economy: Economy, start_rules: StartRules, draws: EpisodeDraws) -> None:
    _clear(env, economy)
    _seat_agents(env, economy, start_rules, draws)
    reset_rates(env, economy)


@rule
def _close(env: int, economy: Economy, outcome: Outcome) -> None:
    _copy(economy.accounts[env], outcome.accounts[env])
    _copy(economy.agents[env], outcome.agents[env])
    _copy(economy.brackets[env], outcome.brackets[env])
    for column in range(at.LEDGER_COLUMNS):
        outcome.ledger[env, column] = economy.ledger[env, column]
    summary = outcome.summary[env]
    for kind in range(3):
        summary[kind] = objective(env, economy, kind, 0.0)
    summary[EQUALITY] = equality(env, economy)
    summary[FINAL_WEIGHT] = labour_weight(env, economy)
    summary[FINAL_GOOD_STEPS] = economy.counters[env, at.GOOD_STEPS]
    summary[FINISHED] = 1.0
    economy.counters[env, at.EPISODES] += 1


step = Kernel(_step)
start = Kernel(_start)
adopt_schedules = Kernel(_adopt_schedules)
close = Kernel(_close)
