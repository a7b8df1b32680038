"""What the regions and the planner see and do, and the words for it in a report."""

from ermas_envs.pandemic.keys import PandemicKeys
from ermas_envs.protocol import Field, Legend, PlayerLegend, Role

LEVELS = 10
"""Of stringency. A region's action 0 is no change, and action n sets level n."""
MOST_PERIODS = 12
"""The metrics split an episode into at most so many periods."""

_HEALTH = ("susceptible", "infected", "log_infected", "stringency")
_SHARED = ("subsidy", "time_in_period", "time")
AGENT_FIELDS = (
    *_HEALTH,
    *(f"national_{name}" for name in _HEALTH),
    *_SHARED,
    *("unemployment", "cooldown", "contact_rate", "population_share"),
)
PLANNER_FIELDS = (*_HEALTH, *_SHARED, "unemployment", "vaccinated")

OUTCOMES = {
    "deaths_per_million": "deaths per million",
    "ever_infected": "share ever infected",
    "vaccinated": "share vaccinated",
    "stringency": "mean stringency, from 1 to 10",
    "unemployment": "mean unemployment",
    "subsidy_per_person": "subsidies paid, in dollars per head",
    "health": "the nation's health",
    "economy": "the nation's economy",
}


def agent_role() -> Role:
    return Role(tuple(Field(name, (1,)) for name in AGENT_FIELDS), (1 + LEVELS,), masked=True)


def planner_role(settings: PandemicKeys) -> Role:
    fields = tuple(Field(name, (1,)) for name in PLANNER_FIELDS)
    return Role(fields, (len(settings.subsidy_levels()),), period=settings.subsidy_interval)


def periods(settings: PandemicKeys) -> list[range]:
    """The days of each subsidy interval, or of several at a time if there are many."""
    days, interval = range(settings.episode_length), settings.subsidy_interval
    length = interval * -(-len(days) // (interval * MOST_PERIODS))
    return [days[first : first + length] for first in days[::length]]


def legend_of(settings: PandemicKeys) -> Legend:
    """Nearly all of a region's actions are no change, so a report shows stringency instead."""
    regions = settings.regions()
    names = regions.names or [""] * len(regions.populations)
    players = [
        PlayerLegend(f"region {number}" + f" ({name})" * bool(name), {})
        for number, name in enumerate(names)
    ]
    levels = [f"${dollars:,.0f}" for dollars in settings.subsidy_levels()]
    bars = {
        f"{name}/from_day_{days[0]}": f"{name}, days {days[0]} to {days[-1]}"
        for name in ("subsidy", "stringency")
        for days in periods(settings)
    }
    title = "The subsidy on offer and the nation's stringency, as shares of the highest"
    planner = PlayerLegend("planner", {"subsidy": levels})
    return Legend([*players, planner], outcomes=OUTCOMES, policy=(title, bars))
