"""Moving, collecting, and the regrowth of what was collected."""

from ermas_envs.device import Array
from ermas_envs.economy import arrays as at
from ermas_envs.economy.actions import NO_CHOICE, chosen
from ermas_envs.economy.arrays import Economy, log_event, present
from ermas_envs.economy.roles import MOVES
from ermas_envs.kernels import rule


@rule
def can_enter(env: int, economy: Economy, agent: int, cell: int) -> bool:
    """`cell` is an entry of `neighbours`."""
    if cell < 0:
        return False
    owner = economy.grid[env, cell, at.OWNER]
    is_vacant = economy.grid[env, cell, at.OCCUPANT] == at.NOBODY
    return bool(is_vacant & ((owner == at.NOBODY) | (owner == agent)))


@rule
def _move(env: int, economy: Economy, agent: int, direction: int) -> None:
    cell = economy.agents[env, agent, at.CELL]
    target = economy.neighbours[cell, direction]
    if can_enter(env, economy, agent, target):
        economy.grid[env, cell, at.OCCUPANT] = at.NOBODY
        economy.grid[env, target, at.OCCUPANT] = agent
        economy.agents[env, agent, at.CELL] = target
        economy.accounts[env, agent, at.LABOUR] += economy.parameters[env, at.MOVE_LABOUR]


@rule
def gather(env: int, economy: Economy, actions: Array, turns: Array, luck: Array) -> None:
    """Agents act in the order of `turns`. The k-th to collect uses the draw `luck[k]`."""
    rules = economy.rules
    head, start = rules.gather
    collected = 0
    for turn in range(present(env, economy)):
        agent = turns[turn]
        direction = chosen(actions[env, agent], rules.multi_action_agents, head, start, MOVES)
        if direction != NO_CHOICE:
            _move(env, economy, agent, direction)
        cell = economy.agents[env, agent, at.CELL]
        if economy.grid[env, cell, at.STOCK]:
            good = economy.terrain[cell] + 0
            units = 2 if luck[collected] < economy.accounts[env, agent, at.BONUS] else 1
            collected += 1
            economy.grid[env, cell, at.STOCK] = 0
            economy.agents[env, agent, at.HELD + good] += units
            economy.accounts[env, agent, at.LABOUR] += economy.parameters[env, at.COLLECT_LABOUR]
            log_event(env, economy, at.GATHER, agent, (good, units, cell + 0, 0))


@rule
def regrow(env: int, economy: Economy, draws: Array) -> None:
    """One draw for each source."""
    probability = economy.parameters[env, at.REGROWTH]
    for source in range(economy.sources.shape[0]):
        if draws[source] < probability:
            economy.grid[env, economy.sources[source], at.STOCK] = 1
