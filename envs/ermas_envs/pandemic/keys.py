"""The keys of the pandemic game's `env` section."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator
from pydantic import Field as Key

from ermas_envs.pandemic import regions
from ermas_envs.pandemic.warpdrive import own_keys
from ermas_envs.protocol import GameSettings, SettingError

DEFAULT_REGIONS = 51
MAX_DAYS = 100_000


def _iso_date(value: object) -> str:
    """The year must come first, since 01/12/2021 could be in January or in December."""
    for form in ("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%d %H:%M:%S", "%Y%m%d"):
        with suppress(ValueError):
            if len(text := str(value).strip()) >= len("20210112"):
                return datetime.strptime(text, form).date().isoformat()
    raise ValueError("must be a date, written as year-month-day, such as 2021-01-12")


Date = Annotated[str, BeforeValidator(_iso_date)]
Share = Annotated[float, Key(ge=0, le=1)]
Dollars = Annotated[float, Key(ge=0, le=1e12)]


class PandemicKeys(GameSettings):
    """`PandemicSettings` adds what connects these values to the game and to the commands."""

    env_name: Literal["pandemic"] = "pandemic"
    n_agents: int | None = Key(None, ge=1, le=regions.MAX_REGIONS)
    """The number of regions. Null is as many as `regions_file` has, or without one 51."""
    seed: int = Key(0, ge=0, lt=2**63)
    """Generates the regions' populations and contact rates."""
    regions_file: str | None = Key(None, min_length=1)
    """A CSV file with the columns `population` and `contact_rate`, and perhaps `name`. It takes the
    place of `seed`, `reproduction_number` and `contact_rate_spread`."""
    episode_length: int = Key(540, ge=1, le=MAX_DAYS)
    """Days in an episode."""
    start_date: Date = "2020-03-22"
    """The date of the first day. It only places `vaccine_delivery_start_date`."""
    dense_log_frequency: int | None = Key(None, ge=1)
    """Episodes between dense logs. Null writes only the final one."""

    reproduction_number: float = Key(2.5, ge=0, le=50)
    """R₀. The mean contact rate β is this over `infectious_days`."""
    contact_rate_spread: Share = 0.2
    """A region's contact rate lies within this share of the mean."""
    infectious_days: float = Key(10, ge=1, le=MAX_DAYS)
    """Each day, one in so many of the infected recovers or dies."""
    fatality_rate: Share = 0.007
    """The share of those who die."""
    initial_infected: float = Key(0.001, ge=0, le=0.5)
    """Each episode draws each region's first share of infected, uniformly from 0 to twice this."""
    mixing: Share = 0.5
    """m: the share of a region's contacts that are with the whole nation."""
    closure_effect: Share = 0.85
    """k: the share of contacts that the highest stringency prevents."""
    action_cooldown_period: int = Key(28, ge=0, le=MAX_DAYS)
    """After a region sets its stringency, it cannot do so again on this many days."""

    vaccine_delivery_start_date: Date = "2021-01-12"
    """The day of the first vaccines."""
    daily_vaccines_per_million_people: float = Key(3000, ge=0, le=1e6)
    """They go to the susceptible, and protect fully."""
    delivery_interval: int = Key(1, ge=1, le=MAX_DAYS)
    """Days between deliveries. Each brings the vaccines of so many days."""

    output_per_worker: float = Key(100_000, ge=1, le=1e12)
    """In dollars a year."""
    pop_between_age_18_65: float = Key(0.6, ge=0.01, le=1)
    """The share of people who are of working age."""
    base_unemployment: float = Key(0.04, ge=0, le=0.9)
    """Unemployment with nothing closed."""
    closure_unemployment: Share = 0.2
    """Unemployment tends to `base_unemployment` + this·s², where s is stringency from 0 to 1."""
    unemployment_days: float = Key(14, ge=1, le=MAX_DAYS)
    """Each day, unemployment moves one in so many parts of the way there."""
    infection_too_sick_to_work_rate: Share = 0.1
    """The share of the infected who do not work."""

    subsidy_interval: int = Key(90, ge=1, le=MAX_DAYS)
    """Days between the planner's decisions."""
    num_subsidy_levels: int = Key(20, ge=2, le=1000)
    """The planner's choices, evenly spaced from none to `max_annual_subsidy_per_person`."""
    max_annual_subsidy_per_person: Dollars = 20_000
    """The highest subsidy, in dollars a year. A region is paid s times the subsidy."""
    fixed_annual_subsidy_per_person: Dollars | None = None
    """A constant subsidy, in place of the planner's choice. Null lets its policy choose."""
    risk_free_interest_rate: float = Key(0.03, ge=0, le=10)
    """The nation is charged 1 + this for each dollar of subsidy."""

    value_of_life: Dollars = 5_000_000
    """The dollars that a death counts for in health."""
    economic_reward_crra_eta: float = Key(2, ge=0, le=10)
    """η: an income of c times the normal one is worth (c^(1−η) − 1)/(1 − η), and ln c at η = 1."""
    health_priority_scaling_agents: Share = 0.3
    """h: a region's reward is h·health + (1 − h)·economy."""
    health_priority_scaling_planner: Share = 0.45
    """The same for the planner."""

    def regions(self) -> regions.Regions:
        if self.regions_file is None:
            count, rate = self.n_agents or DEFAULT_REGIONS, self.mean_contact_rate
            return regions.generate(count, self.seed, rate, self.contact_rate_spread)
        found = regions.read(Path(self.regions_file))
        if self.n_agents not in (None, count := len(found.lines)):
            raise SettingError(
                "n_agents",
                f"is {self.n_agents}, but {self.regions_file} has {count:,} regions, on lines "
                f"{found.lines[0]} to {found.lines[-1]}. Make them agree, or set it to null.",
            )
        return found

    @property
    def mean_contact_rate(self) -> float:
        return self.reproduction_number / self.infectious_days

    @property
    def first_vaccine_day(self) -> int:
        """Negative if deliveries began before the episode."""
        first, start = map(date.fromisoformat, (self.vaccine_delivery_start_date, self.start_date))
        return (first - start).days

    @property
    def normal_output(self) -> float:
        """Dollars per head and year, with nobody ill and nothing closed."""
        return self.output_per_worker * self.pop_between_age_18_65 * (1 - self.base_unemployment)

    def subsidy_levels(self) -> list[float]:
        """The dollars per head and year of each of the planner's actions."""
        if self.fixed_annual_subsidy_per_person is not None:
            return [self.fixed_annual_subsidy_per_person]
        steps = self.num_subsidy_levels - 1
        return [self.max_annual_subsidy_per_person * level / steps for level in range(steps + 1)]

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        values = own_keys(data)
        if values.get("n_agents") is None and values.get("regions_file") is None:
            values["n_agents"] = DEFAULT_REGIONS
        return values

    @model_validator(mode="after")
    def _values_agree(self) -> Self:
        if self.base_unemployment + self.closure_unemployment > 1:
            raise SettingError(
                "closure_unemployment",
                f"is {self.closure_unemployment:g}, which with base_unemployment, "
                f"{self.base_unemployment:g}, is more than everyone. Lower one of them.",
            )
        most = self.max_annual_subsidy_per_person
        if (fixed := self.fixed_annual_subsidy_per_person or 0) > most:
            raise SettingError(
                "fixed_annual_subsidy_per_person",
                f"is {fixed:,.12g}, but max_annual_subsidy_per_person is {most:,.12g}. Lower it, "
                "or raise that.",
            )
        return self
