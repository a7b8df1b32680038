"""The names and sizes of what agents and the planner see and do."""

from ermas_envs.economy.keys import EconomyKeys
from ermas_envs.protocol import Field, Legend, PlayerLegend, Role, RoleName

GOODS = ("Stone", "Wood")
MOVES = 4
INCENTIVES, ETA = "incentives", "eta"
"""Optional last fields of an agent's observation."""
RULE_SLOPES, RULE_GROWTH = (-1.0, 1.0), (0.0, 1.5)
"""The ranges of a tax rule's slope, and of the coin that it expects an agent to gain in a step."""
SLOPES_AT_GIVEN_GROWTH = (0.0, 1.0)
"""A negative slope would answer a fall in output with higher rates, and so with a further fall."""
_HOLDINGS = {f"world-inventory-{name}": 1 for name in ("Coin", *GOODS)}
_LOCATION = {"world-loc-col": 1, "world-loc-row": 1}


def agent_heads(settings: EconomyKeys) -> dict[str, int]:
    """Each of an agent's heads in order, with its number of choices besides the no-op."""
    heads: dict[str, int] = {}
    for component in settings.components:
        if auction := component.ContinuousDoubleAuction:
            names = [f"{side}_{good}" for good in GOODS for side in ("Buy", "Sell")]
            heads |= {f"{component.name}.{name}": auction.max_bid_ask + 1 for name in names}
        elif not component.PeriodicBracketTax:
            heads[component.name] = MOVES if component.Gather else 1
    return heads


def planner_heads(settings: EconomyKeys) -> dict[str, int]:
    """As `agent_heads`. Empty when the planner has nothing to decide."""
    tax = settings.tax
    if tax is None or not tax.planner_decides:
        return {}
    rates = len(tax.rate_grid())
    return {f"PeriodicBracketTax.TaxIndexBracket_{label}": rates for label in tax.labels()}


def legend_of(settings: EconomyKeys) -> Legend:
    """Orders count together whatever their price, and the planner is shown by its schedule."""
    labels = {
        head: ["move left", "move right", "move up", "move down"]
        if head == "Gather"
        else [head.rpartition(".")[2].replace("_", " ").lower()] * choices
        for head, choices in agent_heads(settings).items()
    }
    if settings.multi_action_mode_agents:
        heads = {head.rpartition(".")[2]: ["nothing", *own] for head, own in labels.items()}
    else:
        heads = {"": ["nothing", *(label for own in labels.values() for label in own)]}
    agents = [PlayerLegend(f"agent {agent}", heads) for agent in range(settings.n_agents)]
    outcomes = {
        "social/equality": "equality, from 0 to 1",
        "social/productivity": "productivity, in coin",
        "PeriodicTax/avg_effective_tax_rate": "mean effective tax rate",
        "Build/total_builds": "houses built",
        "Trade/n_trades": "trades",
    }
    schedule = None
    if tax := settings.tax:
        brackets = zip(tax.labels(), tax.cutoffs(), strict=True)
        rates = {f"PeriodicTax/avg_bracket_rate/{k}": f"from {coin:.4g}" for k, coin in brackets}
        schedule = "Tax schedule: the mean marginal rate, by income in coin", rates
    return Legend([*agents, PlayerLegend("planner", {})], outcomes=outcomes, policy=schedule)


def _head_sizes(heads: dict[str, int], multi_action: bool) -> tuple[int, ...]:
    if multi_action and heads:
        return tuple(1 + choices for choices in heads.values())
    return (1 + sum(heads.values()),)


def _entries(settings: EconomyKeys, role: RoleName) -> dict[str, int]:
    """The length of each named entry of a full observation, maps aside."""
    is_agent = role == "agent"
    entries = {"time": 1, **_HOLDINGS}
    if is_agent and not settings.full_observability:
        entries |= _LOCATION
    if is_agent and settings.build:
        entries |= {"Build-build_payment": 1, "Build-build_skill": 1}
    if is_agent and settings.gather:
        entries["Gather-bonus_gather_prob"] = 1
    if settings.auction:
        owners = ("available", "my") if is_agent else ("full",)
        by_price = ["price_history", *(f"{o}_{side}" for o in owners for side in ("asks", "bids"))]
        sizes = dict.fromkeys(by_price, settings.auction.max_bid_ask + 1) | {"market_rate": 1}
        entries |= {f"ContinuousDoubleAuction-{n}-{g}": sizes[n] for n in sizes for g in GOODS}
    if settings.tax:
        sizes = {"curr_rates": settings.brackets, "last_incomes": settings.n_agents}
        sizes |= {"is_first_day": 1, "is_tax_day": 1, "tax_phase": 1}
        sizes |= {"marginal_rate": 1} if is_agent else {}
        entries |= {f"PeriodicBracketTax-{name}": size for name, size in sizes.items()}
    return entries


def _entries_about_agent(settings: EconomyKeys) -> list[str]:
    """What the planner sees of each agent. Each entry is one number."""
    taxes = ("curr_marginal_rate", "last_income", "last_marginal_rate") if settings.tax else ()
    names = [f"PeriodicBracketTax-{name}" for name in taxes]
    if not settings.full_observability:
        names += [*_HOLDINGS, *(_LOCATION if settings.planner_gets_spatial_info else ())]
    return names


def _map_fields(settings: EconomyKeys, role: RoleName) -> list[Field]:
    if role == "planner" and not settings.planner_gets_spatial_info:
        return []
    channels, shape = 6, settings.world_size
    if role == "agent" and not settings.full_observability:
        side = 2 * settings.mobile_agent_observation_range + 1
        channels, shape = 7, (side, side)
    return [Field("world-idx_map", (2, *shape), "int16"), Field("world-map", (channels, *shape))]


def _full_fields(settings: EconomyKeys, role: RoleName) -> tuple[Field, ...]:
    sizes = _entries(settings, role)
    about = _entries_about_agent(settings) if role == "planner" else []
    agents = range(settings.n_agents if about else 0)
    if settings.flatten_observations:
        sizes = {"flat": sum(sizes.values()), "time": 1} | {f"p{i}": len(about) for i in agents}
    else:
        sizes |= {f"p{i}/{name}": 1 for i in agents for name in about}
    fields = [Field(name, (size,)) for name, size in sizes.items()] + _map_fields(settings, role)
    return tuple(sorted(fields, key=lambda field: field.name))


def _compact_fields(settings: EconomyKeys, role: RoleName) -> tuple[Field, ...]:
    if role == "agent":
        sizes = {"self": 14, "neighbours": 16, "routes": 15, "market": 14, "income": 3}
    else:
        agents = settings.n_agents
        sizes = {"incomes": agents, "wealth": agents, "society": 7, "prices": 2}
    sizes |= {"rates": settings.brackets, "clock": 3}
    return tuple(Field(name, (size,)) for name, size in sizes.items())


def role_of(settings: EconomyKeys, role: RoleName) -> Role:
    fields = (_full_fields if settings.observations == "full" else _compact_fields)(settings, role)
    if role == "agent":
        heads = _head_sizes(agent_heads(settings), settings.multi_action_mode_agents)
        fields += (Field(INCENTIVES, (3,)),) * settings.observe_incentives
        fields += (Field(ETA, (1,)),) * (settings.eta_spread is not None)
        return Role(fields, heads, masked=True)
    if (tax := settings.tax) and tax.follows_rule:
        bases = [(tax.rate_min, tax.rate_max)] * (tax.rule_knots or settings.brackets)
        rest = [RULE_SLOPES, RULE_GROWTH] if tax.rule_growth is None else [SLOPES_AT_GIVEN_GROWTH]
        return Role(fields, (), period=settings.episode_length, bounds=(*bases, *rest))
    heads = _head_sizes(planner_heads(settings), settings.multi_action_mode_planner)
    period = tax.period if tax and tax.planner_decides else settings.episode_length
    return Role(fields, heads, masked=True, period=period)
