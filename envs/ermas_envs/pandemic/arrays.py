"""The game's arrays, and the names of their columns. Money is a share of normal output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array
from ermas_envs.pandemic.keys import PandemicKeys

DAYS_IN_A_YEAR = 365

# A region's state. The nation has the same columns up to COOLDOWN, as means over its people.
SUSCEPTIBLE, INFECTED, RECOVERED, VACCINATED, DEAD = range(5)
STRINGENCY, UNEMPLOYMENT, COOLDOWN, REGION_COLUMNS = range(5, 9)
# The nation's further columns. The last four are sums over the episode so far.
DAY, SUBSIDY, TOTAL_UNEMPLOYMENT, TOTAL_PAID, TOTAL_HEALTH, TOTAL_ECONOMY = range(7, 13)
NATION_COLUMNS = 13
# Of `geography`.
WEIGHT, CONTACT_RATE = range(2)
# Of `periods`: sums over a period's days.
PERIOD_SUBSIDY, PERIOD_STRINGENCY = range(2)
# Of `parameters`.
LEAVING_RATE, FATALITY_RATE, INITIAL_INFECTED, MIXING, CLOSURE_EFFECT, COOLDOWN_DAYS = range(6)
FIRST_VACCINE_DAY, DELIVERY_INTERVAL, DELIVERY_SIZE = range(6, 9)
BASE_UNEMPLOYMENT, CLOSURE_UNEMPLOYMENT, RELAXATION_RATE, TOO_SICK = range(9, 13)
MOST_SUBSIDY, INTEREST_RATE, VALUE_OF_LIFE, ETA, AGENT_PRIORITY, PLANNER_PRIORITY = range(13, 19)


class World(NamedTuple):
    """All that the rules read and write. Environment e belongs to member e // `envs`."""

    regions: Array
    """[environments, regions, REGION_COLUMNS]"""
    nation: Array
    """[environments, NATION_COLUMNS]"""
    periods: Array
    """[environments, periods, 2]"""
    geography: Array
    """[members, regions, 2]"""
    parameters: Array
    """[members, parameters]"""
    subsidies: Array
    """[members, the planner's actions]: as shares of the highest subsidy."""
    envs: int
    episode_length: int
    subsidy_interval: int
    period_length: int


def _parameters(settings: PandemicKeys) -> list[float]:
    vaccines = settings.daily_vaccines_per_million_people / 1e6
    values = {
        LEAVING_RATE: 1 / settings.infectious_days,
        FATALITY_RATE: settings.fatality_rate,
        INITIAL_INFECTED: settings.initial_infected,
        MIXING: settings.mixing,
        CLOSURE_EFFECT: settings.closure_effect,
        COOLDOWN_DAYS: settings.action_cooldown_period,
        FIRST_VACCINE_DAY: settings.first_vaccine_day,
        DELIVERY_INTERVAL: settings.delivery_interval,
        DELIVERY_SIZE: vaccines * settings.delivery_interval,
        BASE_UNEMPLOYMENT: settings.base_unemployment,
        CLOSURE_UNEMPLOYMENT: settings.closure_unemployment,
        RELAXATION_RATE: 1 / settings.unemployment_days,
        TOO_SICK: settings.infection_too_sick_to_work_rate,
        MOST_SUBSIDY: settings.max_annual_subsidy_per_person / settings.normal_output,
        INTEREST_RATE: settings.risk_free_interest_rate,
        VALUE_OF_LIFE: DAYS_IN_A_YEAR * settings.value_of_life / settings.normal_output,
        ETA: settings.economic_reward_crra_eta,
        AGENT_PRIORITY: settings.health_priority_scaling_agents,
        PLANNER_PRIORITY: settings.health_priority_scaling_planner,
    }
    return [values[column] for column in range(len(values))]


def member_tables(members: Sequence[PandemicKeys]) -> dict[str, NDArray[np.float64]]:
    """The arrays of a `World` that follow from the settings, by name."""
    nations = [each.regions() for each in members]
    most = np.array([[each.max_annual_subsidy_per_person or 1.0] for each in members])
    return {
        "geography": np.array([np.column_stack([n.weights(), n.contact_rates]) for n in nations]),
        "parameters": np.array([_parameters(each) for each in members], np.float64),
        "subsidies": np.array([each.subsidy_levels() for each in members]) / most,
    }
