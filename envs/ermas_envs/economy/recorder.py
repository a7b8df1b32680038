"""One episode of the first environment, in the format of Foundation's dense logs."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import lz4.frame
import numpy as np
from numpy.typing import NDArray

from ermas_envs.device import Array, Device
from ermas_envs.economy import arrays as at
from ermas_envs.economy import auction, roles
from ermas_envs.economy.actions import chosen
from ermas_envs.economy.arrays import ASK, BID, Economy
from ermas_envs.economy.keys import EconomyKeys
from ermas_envs.economy.maps import WATER
from ermas_envs.economy.roles import GOODS
from ermas_envs.economy.taxes import effective_rate
from ermas_envs.protocol import Recorder

MAX_FRAMES = 200

Entry = dict[str, Any]


def _by_head(action: NDArray[Any], heads: dict[str, int], multi_action: bool) -> dict[str, int]:
    """The heads that are not at their no-op, with their choices counted from 1."""
    choices, start = {}, 1
    for number, (name, size) in enumerate(heads.items()):
        choices[name] = int(chosen(action, multi_action, number, start, size)) + 1
        start += size
    return {name: choice for name, choice in choices.items() if choice}


class EconomyRecorder(Recorder):
    def __init__(self, settings: EconomyKeys, economy: Economy, rewards: Array, device: Device):
        self._settings, self._economy, self._device = settings, economy, device
        self._rewards = rewards
        self._terrain = device.get(economy.terrain).reshape(settings.world_size)
        self._agent_heads = roles.agent_heads(settings)
        self._planner_heads = roles.planner_heads(settings)
        self._count = settings.agents_present()
        self._players = [*map(str, range(self._count)), "p"]
        self._frames: list[tuple[int, NDArray[np.int16]]] = []
        self.log: dict[str, list[Any]] = defaultdict(list)
        self._step = int(self._first(economy.counters)[at.STEP])
        self._read_agents()
        self._log_state()

    def _first(self, array: Array) -> NDArray[Any]:
        """The first environment's part of an array."""
        return np.asarray(self._device.get(array[:1])[0])

    def _read_agents(self) -> None:
        self._agents = self._first(self._economy.agents)[: self._count].tolist()
        self._accounts = self._first(self._economy.accounts)[: self._count].tolist()

    def after_step(self, agent_actions: Array, planner_actions: Array) -> None:
        settings = self._settings
        self._read_agents()
        actions = [
            _by_head(action, self._agent_heads, settings.multi_action_mode_agents)
            for action in self._first(agent_actions)[: self._count]
        ]
        decides = settings.tax is not None and self._step % settings.tax.period == 0
        heads = self._planner_heads if decides else {}
        multi_action = settings.multi_action_mode_planner
        actions.append(_by_head(self._first(planner_actions)[0], heads, multi_action))
        rewards = self._first(self._rewards)[[*range(self._count), -1]].tolist()
        self.log["actions"].append(dict(zip(self._players, actions, strict=True)))
        self.log["rewards"].append(dict(zip(self._players, rewards, strict=True)))
        self._log_events()
        self._step += 1
        if settings.tax and not settings.tax.disable_taxes:
            is_collected = self._step % settings.tax.period == 0
            self.log["PeriodicTax"].append(self._collection() if is_collected else [])
        self._log_state()

    def _location(self, cell: int) -> list[int]:
        return list(divmod(cell, self._settings.world_size[1]))

    def _log_events(self) -> None:
        events, order = self._device.get(self._economy.events), self._economy.rules.components
        found: dict[int, list[Entry]] = defaultdict(list)
        for component, agent, *details in events[1 : 1 + events[0, 0]].tolist():
            if component == at.BUILD:
                site = self._location(details[0])
                entry = {"builder": agent, "loc": site, "income": self._accounts[agent][at.PAY]}
            elif component == at.GATHER:
                entry = {"agent": agent, "resource": GOODS[details[0]], "n": details[1]}
                entry["loc"] = self._location(details[2])
            else:
                entry = self._trade(agent, *details)
            found[component].append(entry)
        for component, name in (at.BUILD, "Build"), (at.AUCTION, "Trade"), (at.GATHER, "Gather"):
            if component in order:
                self.log[name].append(found[component])

    def _trade(self, buyer: int, good: int, seller: int, bid: int, ask: int) -> Entry:
        return {
            "commodity": GOODS[good],
            "buyer": buyer,
            "bid": auction.price_of(BID, bid),
            "bid_lifetime": self._step - auction.placed_at(bid),
            "seller": seller,
            "ask": auction.price_of(ASK, ask),
            "ask_lifetime": self._step - auction.placed_at(ask),
            **dict.fromkeys(("price", "cost", "income"), auction.trade_price(bid, ask)),
        }

    def _collection(self) -> Entry:
        entry: Entry = {
            "schedule": self._first(self._economy.brackets)[:, at.RATE].tolist(),
            "cutoffs": self._first(self._economy.schedule).tolist(),
        }
        share = sum(account[at.LAST_PAID] for account in self._accounts) / len(self._accounts)
        for agent, account in enumerate(self._accounts):
            entry[str(agent)] = {
                "income": account[at.LAST_INCOME],
                "tax_paid": account[at.LAST_PAID],
                "marginal_rate": account[at.LAST_MARGINAL],
                "effective_rate": effective_rate(account[at.LAST_PAID], account[at.LAST_INCOME]),
                "lump_sum": share,
            }
        return entry

    def _agent_state(self, own: list[int], account: list[float]) -> Entry:
        held = {name: own[at.HELD + good] for good, name in enumerate(GOODS)}
        on_sale = {name: own[at.OPEN_ORDERS + 2 * good + ASK] for good, name in enumerate(GOODS)}
        state: Entry = {
            "loc": self._location(own[at.CELL]),
            "inventory": {"Coin": account[at.COIN], **held},
            "escrow": {"Coin": account[at.ESCROW], **on_sale},
            "endogenous": {"Labor": account[at.LABOUR]},
        }
        if self._settings.build:
            state |= {"build_payment": account[at.PAY], "build_skill": account[at.SKILL]}
        if self._settings.gather:
            state["bonus_gather_prob"] = account[at.BONUS]
        return state

    def _world(self, grid: NDArray[np.int16]) -> Entry:
        def numbers(flags: NDArray[np.bool_]) -> Any:
            return flags.astype(float).tolist()

        owners = grid[..., at.OWNER]
        world = {
            "House": {"owner": owners.tolist(), "health": numbers(owners != at.NOBODY)},
            "Water": numbers(self._terrain == WATER),
        }
        for good, name in enumerate(GOODS):
            world[name] = numbers((self._terrain == good) & (grid[..., at.STOCK] > 0))
            world[f"{name}SourceBlock"] = numbers(self._terrain == good)
        return world

    def _log_state(self) -> None:
        settings, nothing = self._settings, dict.fromkeys(("Coin", *GOODS), 0)
        states = list(map(self._agent_state, self._agents, self._accounts))
        states.append({"inventory": nothing, "escrow": nothing, "endogenous": {}})
        self.log["states"].append(dict(zip(self._players, states, strict=True)))
        grid = self._first(self._economy.grid).reshape(*settings.world_size, -1)
        is_last = self._step == settings.episode_length
        is_due = is_last or self._step % settings.world_dense_log_frequency == 0
        self.log["world"].append(self._world(grid) if is_due else {})
        if is_last or self._step % -(-settings.episode_length // MAX_FRAMES) == 0:
            self._frames.append((self._step, grid))

    def save(self, stem: Path, pictures: bool) -> list[Path]:
        stem.parent.mkdir(parents=True, exist_ok=True)
        paths = [stem.with_name(stem.name + end) for end in (".lz4", "-map.gif", "-taxes.png")]
        paths[0].write_bytes(lz4.frame.compress(json.dumps(self.log).encode()))
        if not pictures:
            return paths[:1]
        from ermas_envs.economy.pictures import draw_map, draw_taxes

        pay = [account[at.PAY] for account in self._accounts]
        draw_map(self._terrain, self._frames, pay, paths[1])
        draw_taxes(self.log, pay, paths[2])
        return paths
