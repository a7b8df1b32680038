"""Building: one stone and one wood become a house, and the builder is paid."""

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.actions import NO_CHOICE, chosen
from ermas_envs.economy.arrays import Economy, log_event, present
from ermas_envs.economy.maps import LAND, STONE, WOOD
from ermas_envs.kernels import rule


@rule
def is_site(env: int, economy: Economy, cell: int) -> bool:
    """Whether a house could stand on the cell."""
    return bool((economy.terrain[cell] == LAND) & (economy.grid[env, cell, at.OWNER] == at.NOBODY))


@rule
def can_build(env: int, economy: Economy, agent: int) -> bool:
    own = economy.agents[env, agent]
    has_goods = own[at.HELD + STONE] > 0 and own[at.HELD + WOOD] > 0
    return bool(has_goods and is_site(env, economy, own[at.CELL]))


@rule
def build(env: int, economy: Economy, actions: Array) -> None:
    """Builders stand on different cells, so their order does not matter."""
    rules = economy.rules
    head, start = rules.build
    for agent in range(present(env, economy)):
        choice = chosen(actions[env, agent], rules.multi_action_agents, head, start, 1)
        if choice != NO_CHOICE and can_build(env, economy, agent):
            own, account = economy.agents[env, agent], economy.accounts[env, agent]
            own[at.HELD + STONE] -= 1
            own[at.HELD + WOOD] -= 1
            own[at.HOUSES] += 1
            economy.grid[env, own[at.CELL], at.OWNER] = agent
            account[at.COIN] += account[at.PAY]
            account[at.LABOUR] += economy.parameters[env, at.BUILD_LABOUR]
            log_event(env, economy, at.BUILD, agent, (own[at.CELL] + 0, 0, 0, 0))
