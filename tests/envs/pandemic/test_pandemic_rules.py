"""The rules, against plain NumPy and against known answers."""

import numpy as np
import pytest
from scipy.optimize import brentq
from support.pandemic_play import PLANNER, equilibrium, new_game, play_plans, settings_of

from ermas_envs import parallel_env
from ermas_envs.device import CPU

pytestmark = pytest.mark.threads

SHARES = ("susceptible", "infected", "recovered", "vaccinated", "dead")
UNUSUAL = {
    "n_agents": 7,
    "seed": 3,
    "episode_length": 200,
    "reproduction_number": 4,
    "infectious_days": 6,
    "fatality_rate": 0.02,
    "mixing": 0.2,
    "closure_effect": 0.6,
    "action_cooldown_period": 5,
    "start_date": "2020-02-20",
    "vaccine_delivery_start_date": "2020-03-01",
    "daily_vaccines_per_million_people": 9000,
    "delivery_interval": 7,
    "subsidy_interval": 30,
    "num_subsidy_levels": 5,
    "max_annual_subsidy_per_person": 9000,
    "risk_free_interest_rate": 0.2,
    "economic_reward_crra_eta": 1,
    "pop_between_age_18_65": 0.5,
    "infection_too_sick_to_work_rate": 0.7,
}


def play_randomly(settings):
    """The actions, which ignore the masks, and the episode's log and metrics."""
    game, rng, days = new_game(settings, 1), np.random.default_rng(0), settings.episode_length
    levels = rng.integers(11, size=(days, settings.n_agents), dtype=np.int32)
    offers = rng.integers(settings.num_subsidy_levels, size=days, dtype=np.int32)
    recorder = game.recorder()
    for day in range(days):
        game.step(levels[day].reshape(1, -1, 1), offers[day].reshape(1, 1, 1))
        recorder.after_step(None, None)
    return levels, offers, recorder.log(), game.metrics()[0]


def in_people_and_dollars(given, people, beta, infected, levels, offers):
    """Each day's shares [5, regions], unemployment and rewards, and the dollars paid."""
    sick, nobody = infected * people, np.zeros(len(people))
    well, recovered, vaccinated, dead = people - sick, nobody, nobody, nobody
    level, free_on, jobless = nobody + 1, nobody, nobody + given.base_unemployment
    normal = given.output_per_worker * given.pop_between_age_18_65 * (1 - given.base_unemployment)
    first = np.datetime64(given.vaccine_delivery_start_date) - np.datetime64(given.start_date)
    deliveries = range(first.astype(int), len(levels), given.delivery_interval)
    doses = given.daily_vaccines_per_million_people * given.delivery_interval * people / 1e6
    eta = given.economic_reward_crra_eta

    def worth(h, deaths, dollars, heads):
        income = dollars / heads / normal
        economy = np.log(income) if eta == 1 else (income ** (1 - eta) - 1) / (1 - eta)
        return (1 - h) * economy - h * deaths / heads * given.value_of_life / (normal / 365)

    for day, action in enumerate(levels):
        changes = (action > 0) & (day >= free_on)
        level = np.where(changes, action, level)
        free_on = np.where(changes, day + 1 + given.action_cooldown_period, free_on)
        s, m = (level - 1) / 9, given.mixing
        met = (1 - m) * sick / people + m * sick.sum() / people.sum()
        cases = beta * (1 - given.closure_effect * s) * well * met
        leaving = sick / given.infectious_days
        deaths = given.fatality_rate * leaving
        shots = np.minimum(doses * (day in deliveries), well - cases)
        well, sick, dead = well - cases - shots, sick + cases - leaving, dead + deaths
        recovered, vaccinated = recovered + leaving - deaths, vaccinated + shots
        target = given.base_unemployment + given.closure_unemployment * s**2
        jobless = jobless + (target - jobless) / given.unemployment_days
        able = people - given.infection_too_sick_to_work_rate * sick
        output = able * given.pop_between_age_18_65 * (1 - jobless) * given.output_per_worker
        offer = offers[day - day % given.subsidy_interval] / (given.num_subsidy_levels - 1)
        paid = offer * given.max_annual_subsidy_per_person * s * people
        net = (output + paid).sum() - (1 + given.risk_free_interest_rate) * paid.sum()
        rewards = np.append(
            worth(given.health_priority_scaling_agents, deaths, output + paid, people),
            worth(given.health_priority_scaling_planner, deaths.sum(), net, people.sum()),
        )
        shares = np.array([well, sick, recovered, vaccinated, dead]) / people
        yield shares, jobless, rewards, paid.sum() / 365


@pytest.mark.parametrize("keys", [{}, UNUSUAL, UNUSUAL | {"economic_reward_crra_eta": 0.5}])
def test_an_episode_and_its_metrics_match_an_independent_calculation(keys):
    settings = settings_of(**keys)
    levels, offers, log, metrics = play_randomly(settings)
    start = log["population"], log["contact_rate"], log["infected"][0]
    days = in_people_and_dollars(settings, *start, levels, offers)
    shares, jobless, rewards, paid = map(np.array, zip(*days, strict=True))
    found = np.stack([log[name][1:] for name in SHARES], axis=1)
    np.testing.assert_allclose(found, shares, rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(log["unemployment"][1:], jobless, rtol=1e-9)
    np.testing.assert_allclose(log["rewards"][1:], rewards, rtol=1e-9, atol=1e-12)
    weights, h = log["population"] / log["population"].sum(), 0.45
    assert metrics["deaths_per_million"] == pytest.approx(1e6 * shares[-1, 4] @ weights)
    assert metrics["vaccinated"] == pytest.approx(shares[-1, 3] @ weights)
    assert metrics["unemployment"] == pytest.approx(jobless.mean(axis=0) @ weights)
    assert metrics["stringency"] == pytest.approx(log["stringency"][1:].mean(axis=0) @ weights)
    assert metrics["subsidy_per_person"] == pytest.approx(paid.sum() / log["population"].sum())
    total = h * metrics["health"] + (1 - h) * metrics["economy"]
    assert total == pytest.approx(rewards[:, PLANNER].sum())


def test_population_is_conserved_even_at_extreme_rates():
    extreme = {"reproduction_number": 50, "infectious_days": 1, "initial_infected": 0.5}
    for keys in {}, UNUSUAL, UNUSUAL | extreme | {"daily_vaccines_per_million_people": 1e6}:
        log = play_randomly(settings_of(**keys))[2]
        shares = np.array([log[name] for name in SHARES])
        np.testing.assert_allclose(shares.sum(axis=0), 1, rtol=1e-12)
        assert shares.min() > -1e-15
        assert np.isfinite(log["rewards"]).all()


@pytest.mark.parametrize("r0", [1.5, 2.5, 4])
def test_the_final_size_equation_holds_up_to_the_error_of_daily_steps(r0):
    exact = brentq(lambda z: z - 1 + np.exp(-r0 * z), 0.01, 1)

    def error(infectious_days):
        keys = {"contact_rate_spread": 0, "daily_vaccines_per_million_people": 0, "n_agents": 5}
        keys |= {"reproduction_number": r0, "infectious_days": infectious_days}
        settings = settings_of(**keys, initial_infected=1e-6, episode_length=80 * infectious_days)
        game = new_game(settings, 1)
        for _ in range(settings.episode_length):
            game.step(np.zeros((1, 5, 1), np.int32), np.zeros((1, 1, 1), np.int32))
        return abs(game.metrics()[0]["ever_infected"] - exact)

    assert error(10) < 0.01
    assert error(10) / error(100) == pytest.approx(10, rel=0.1)


def test_setting_a_level_masks_every_other_for_the_cooldown():
    env = parallel_env({"env_name": "pandemic", "n_agents": 2})
    seen, free = env.reset(seed=0)[0], []
    for _ in range(60):
        free.append(int(seen["0"]["action_mask"].sum()))
        assert seen["0"]["action_mask"][0] and seen["1"]["action_mask"].all()
        seen = env.step({"0": 4, "1": 0, "p": 0})[0]
    assert free == [11, *[1] * 28, 11, *[1] * 28, 11, 1]


def test_the_planner_decides_every_90_days_and_everyone_sees_the_documented_values():
    env = parallel_env({"env_name": "pandemic", "n_agents": 2})
    infos, decided = env.reset(seed=0)[1], []
    recorder = env._game.recorder()
    for day in range(315):
        decided += [day] * infos["p"]["decides"]
        seen, *_, infos = env.step({"0": 4, "1": 7, "p": 19 if day == 270 else 0})
        recorder.after_step(None, None)
    assert decided == [0, 90, 180, 270]
    log = recorder.log()
    weights = log["population"] / log["population"].sum()

    def health(mix):
        infected, s = log["infected"][-1] @ mix, np.array([3, 6]) / 9 @ mix
        return {
            "susceptible": 4 * log["susceptible"][-1] @ mix - 2,
            "infected": 10 * infected,
            "log_infected": 4 * (1 + np.log10(infected) / 6) - 2,
            "stringency": 4 * s - 2,
        }

    shared = {"subsidy": 2, "time_in_period": 0, "time": 4 * 315 / 540 - 2}
    region = health([0, 1]) | {f"national_{k}": v for k, v in health(weights).items()} | shared
    region |= {"unemployment": 10 * log["unemployment"][-1, 1], "cooldown": 4 * 4 / 28 - 2}
    region |= {"contact_rate": 10 * log["contact_rate"][1], "population_share": weights[1]}
    planner = health(weights) | shared | {"unemployment": 10 * log["unemployment"][-1] @ weights}
    planner["vaccinated"] = 4 * log["vaccinated"][-1] @ weights - 2
    for player, expected in ("1", region), ("p", planner):
        found = {name: value[0] for name, value in seen[player].items() if name != "action_mask"}
        assert found == pytest.approx(expected, abs=1e-6)


def test_members_with_other_settings_play_as_they_would_alone():
    common = {"n_agents": 3, "episode_length": 40}
    members = [settings_of(**common), settings_of(**common, seed=1, mixing=0.1, value_of_life=1e7)]

    def rewards(game):
        game.reset(np.tile([5, 6], game.members))
        for _ in range(40):
            game.step(np.full((game.size, 3, 1), 4, np.int32), np.ones((game.size, 1, 1), np.int32))
        return game.rewards.copy()

    new = members[0].game_class()
    alone = [rewards(new([each], 2, CPU)) for each in members]
    assert not np.allclose(*alone)
    np.testing.assert_array_equal(rewards(new(members, 2, CPU)), np.concatenate(alone))
    game = new(members[:1], 2, CPU)
    game.set_task(members[1:])
    np.testing.assert_array_equal(rewards(game), alone[1])


def test_steady_steps_hold_no_decision_of_the_planner_and_no_end_of_an_episode():
    game, steady = new_game(settings_of(n_agents=1, episode_length=7, subsidy_interval=4), 1), []
    for _ in range(7):
        steady.append(game.steady_steps)
        game.step(*np.zeros((2, 1, 1, 1), np.int32))
    assert steady == [0, 3, 2, 1, 0, 1, 0]


def selfish(dollars):
    """The settings, an equilibrium over three phases, and the planner's return in it."""
    settings = settings_of(n_agents=6, fixed_annual_subsidy_per_person=dollars)
    plan = equilibrium(settings, phases=3)
    return settings, plan, play_plans(settings, plan[None])[0, PLANNER]


def test_selfish_regions_close_less_than_the_planner_would_like():
    settings, plan, value = selfish(0)
    common = 1 + np.indices((10, 10, 10)).reshape(3, -1).T
    values = play_plans(settings, common[:, None].repeat(6, axis=1))[:, PLANNER]
    assert plan.max() > 1
    assert common[values.argmax()].mean() > plan.mean() + 2
    assert values.max() > value + 10


def test_some_subsidy_beats_both_none_and_the_most():
    none, some, most = (selfish(dollars)[2] for dollars in (0, 10_000, 20_000))
    assert some > max(none, most) + 10
