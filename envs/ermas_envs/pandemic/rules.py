"""One day of the epidemic and of the economy. docs/games.md has the main equations.

`region` and `nation` are rows of the `World`'s arrays, and `given` is a row of its parameters.
"""

import math

from ermas_envs.device import Array
from ermas_envs.kernels import Kernel, rule
from ermas_envs.pandemic import arrays as at
from ermas_envs.pandemic.arrays import World
from ermas_envs.pandemic.roles import LEVELS
from ermas_envs.streams import uniform

LEAST_INCOME = 0.01
"""Utility has no lower bound, so a smaller share of the normal income counts as this."""


@rule
def set_stringency(region: Array, action: int, given: Array) -> None:
    """Any level starts the cooldown, also the one in force. A masked action is no change."""
    if region[at.COOLDOWN] > 0:
        region[at.COOLDOWN] -= 1
    elif action > 0:
        region[at.STRINGENCY] = (action - 1) / (LEVELS - 1)
        region[at.COOLDOWN] = given[at.COOLDOWN_DAYS]


@rule
def infect_and_recover(
    region: Array, contact_rate: float, national_infected: float, given: Array
) -> float:
    """New cases are β·(1 − k·s)·S·((1 − m)·I + m·Ī), and at most S. Returns the day's deaths."""
    contacts = contact_rate * (1 - given[at.CLOSURE_EFFECT] * region[at.STRINGENCY])
    met = (1 - given[at.MIXING]) * region[at.INFECTED] + given[at.MIXING] * national_infected
    cases = min(contacts * met, 1.0) * region[at.SUSCEPTIBLE]
    leaving = given[at.LEAVING_RATE] * region[at.INFECTED]
    deaths: float = given[at.FATALITY_RATE] * leaving
    region[at.SUSCEPTIBLE] -= cases
    region[at.INFECTED] += cases - leaving
    region[at.RECOVERED] += leaving - deaths
    region[at.DEAD] += deaths
    return deaths


@rule
def delivery(day: int, given: Array) -> float:
    """The vaccines per head that arrive on this day."""
    since = day - int(given[at.FIRST_VACCINE_DAY])
    is_due = since >= 0 and since % int(given[at.DELIVERY_INTERVAL]) == 0
    return given[at.DELIVERY_SIZE] if is_due else 0.0


@rule
def vaccinate(region: Array, vaccines: float) -> None:
    used = min(vaccines, region[at.SUSCEPTIBLE])
    region[at.SUSCEPTIBLE] -= used
    region[at.VACCINATED] += used


@rule
def produce(region: Array, given: Array) -> float:
    """Unemployment moves towards u₀ + a·s². Returns output as a share of the normal one."""
    base, stringency = given[at.BASE_UNEMPLOYMENT], region[at.STRINGENCY]
    target = base + given[at.CLOSURE_UNEMPLOYMENT] * stringency * stringency
    region[at.UNEMPLOYMENT] += given[at.RELAXATION_RATE] * (target - region[at.UNEMPLOYMENT])
    healthy = 1 - given[at.TOO_SICK] * region[at.INFECTED]
    output: float = healthy * (1 - region[at.UNEMPLOYMENT]) / (1 - base)
    return output


@rule
def utility(income: float, eta: float) -> float:
    """Isoelastic: (c^(1−η) − 1)/(1 − η), and ln c at η = 1."""
    income = max(income, LEAST_INCOME)
    if eta == 2:  # The default needs no logarithm, and is faster without.
        return 1 - 1 / income
    log_income = math.log(income)
    return log_income if eta == 1 else math.expm1((1 - eta) * log_income) / (1 - eta)


@rule
def reward(priority: float, health: float, economy: float) -> float:
    return priority * health + (1 - priority) * economy


@rule
def _average_regions(env: int, world: World) -> None:
    """Bring the nation's shares, stringency and unemployment up to date."""
    regions, geography = world.regions[env], world.geography[env // world.envs]
    for column in range(at.COOLDOWN):
        mean = 0.0
        for index in range(regions.shape[0]):
            mean += geography[index, at.WEIGHT] * regions[index, column]
        world.nation[env, column] = mean


@rule
def _keep_accounts(env: int, world: World, paid: float, health: float, economy: float) -> None:
    nation = world.nation[env]
    period = world.periods[env, int(nation[at.DAY]) // world.period_length]
    period[at.PERIOD_SUBSIDY] += nation[at.SUBSIDY]
    period[at.PERIOD_STRINGENCY] += nation[at.STRINGENCY]
    nation[at.TOTAL_UNEMPLOYMENT] += nation[at.UNEMPLOYMENT]
    nation[at.TOTAL_PAID] += paid
    nation[at.TOTAL_HEALTH] += health
    nation[at.TOTAL_ECONOMY] += economy


@rule
def _play_day(
    env: int, world: World, actions: Array, planner_actions: Array, rewards: Array, done: Array
) -> None:
    member, nation = env // world.envs, world.nation[env]
    given, geography, day = world.parameters[member], world.geography[member], int(nation[at.DAY])
    if day % world.subsidy_interval == 0:
        nation[at.SUBSIDY] = world.subsidies[member, planner_actions[env, 0, 0]]
    offer, vaccines = nation[at.SUBSIDY] * given[at.MOST_SUBSIDY], delivery(day, given)
    national_health = national_output = 0.0
    for index in range(geography.shape[0]):
        region, contact_rate = world.regions[env, index], geography[index, at.CONTACT_RATE]
        set_stringency(region, actions[env, index, 0], given)
        deaths = infect_and_recover(region, contact_rate, nation[at.INFECTED], given)
        vaccinate(region, vaccines)
        health, output = -given[at.VALUE_OF_LIFE] * deaths, produce(region, given)
        economy = utility(output + offer * region[at.STRINGENCY], given[at.ETA])
        rewards[env, index] = reward(given[at.AGENT_PRIORITY], health, economy)
        national_health += geography[index, at.WEIGHT] * health
        national_output += geography[index, at.WEIGHT] * output
    _average_regions(env, world)
    paid = offer * nation[at.STRINGENCY]
    economy = utility(national_output + paid - (1 + given[at.INTEREST_RATE]) * paid, given[at.ETA])
    rewards[env, geography.shape[0]] = reward(given[at.PLANNER_PRIORITY], national_health, economy)
    _keep_accounts(env, world, paid, national_health, economy)
    nation[at.DAY] = day + 1
    done[env] = day + 1 == world.episode_length


@rule
def _start_episode(env: int, world: World, streams: Array) -> None:
    """Everything is open, nothing is on offer, and a few people in each region are infected."""
    given = world.parameters[env // world.envs]
    for index in range(world.regions.shape[1]):
        region = world.regions[env, index]
        for column in range(at.REGION_COLUMNS):
            region[column] = 0.0
        region[at.INFECTED] = 2 * given[at.INITIAL_INFECTED] * uniform(streams, env)
        region[at.SUSCEPTIBLE] = 1 - region[at.INFECTED]
        region[at.UNEMPLOYMENT] = given[at.BASE_UNEMPLOYMENT]
    for column in range(at.NATION_COLUMNS):
        world.nation[env, column] = 0.0
    for period in range(world.periods.shape[1]):
        world.periods[env, period, at.PERIOD_SUBSIDY] = 0.0
        world.periods[env, period, at.PERIOD_STRINGENCY] = 0.0
    _average_regions(env, world)


@rule
def _keep_outcome(env: int, world: World, nation: Array, periods: Array) -> None:
    """Copy what the metrics need of an episode that has ended."""
    for column in range(at.NATION_COLUMNS):
        nation[env, column] = world.nation[env, column]
    for period in range(periods.shape[1]):
        for column in range(periods.shape[2]):
            periods[env, period, column] = world.periods[env, period, column]


play_day = Kernel(_play_day)
start_episode = Kernel(_start_episode)
keep_outcome = Kernel(_keep_outcome)
