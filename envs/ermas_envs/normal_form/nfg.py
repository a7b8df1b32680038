"""Gambit's `.nfg` format, with a list of payoffs or with outcomes. Player 1 varies fastest."""

import math
from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ermas_envs.normal_form.table import MAX_PAYOFF_ENTRIES, MAX_PLAYERS, NormalForm
from ermas_envs.normal_form.tokens import Tokens

Labels = tuple[tuple[str, ...], ...]


def parse_nfg(text: str, source: str = "<text>") -> NormalForm:
    """Raises `InputError` as `source:line:column: message`."""
    tokens = Tokens(text, source)
    tokens.expect("the header NFG 1 R of a Gambit strategic-form game", "NFG")
    tokens.expect("the format version 1", "1")
    tokens.expect("R or D", "R", "D")
    title = tokens.text("the game's title")
    position = tokens.position
    players = _names(tokens, "a player's name")
    if len(players) > MAX_PLAYERS:
        tokens.fail(f"there are {len(players)} players, and the limit is {MAX_PLAYERS}.", position)
    shape, labels = _strategies(tokens, len(players))
    comment = tokens.text("a comment") if tokens.at_text else ""
    read_body = _outcomes if tokens.current == "{" else _payoff_list
    rows = read_body(tokens, math.prod(shape), len(players))
    if tokens.current:
        tokens.unexpected(f"the end of the file after {len(rows):,} strategy profiles")
    payoffs = _reverse_players(rows.reshape(*shape[::-1], len(players)))
    return NormalForm(payoffs, players, labels, title, comment)


def format_nfg(game: NormalForm) -> str:
    """Text that `parse_nfg` reads back exactly."""
    if game.labels is None:
        strategies = _braced(map(str, game.shape))
    else:
        strategies = _braced(_braced(map(_quoted, labels)) for labels in game.labels)
    header = f"NFG 1 R {_quoted(game.title)} {_braced(map(_quoted, game.players))}"
    rows = _reverse_players(game.payoffs).reshape(-1, len(game.players)).tolist()
    body = (" ".join(repr(payoff).replace("e+", "e") for payoff in row) for row in rows)
    return "\n".join([header, strategies, _quoted(game.comment), "", *body, ""])


def _reverse_players(payoffs: NDArray[np.float64]) -> NDArray[np.float64]:
    count = payoffs.ndim - 1
    return np.ascontiguousarray(payoffs.transpose(*reversed(range(count)), count))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _braced(items: Iterable[str]) -> str:
    return "{ " + " ".join(items) + " }"


def _names(tokens: Tokens, wanted: str) -> tuple[str, ...]:
    tokens.expect(f"{{ and {wanted}", "{")
    names = [tokens.text(wanted)]
    while tokens.at_text:
        names.append(tokens.text(wanted))
    tokens.expect(f"{wanted} in quotes, or }}", "}")
    return tuple(names)


def _strategies(tokens: Tokens, players: int) -> tuple[list[int], Labels | None]:
    position = tokens.position
    tokens.expect("{ and each player's strategies", "{")
    labels = None
    if tokens.current == "{":
        labels = tuple(_names(tokens, f"a strategy of player {k + 1}") for k in range(players))
        shape = [len(each) for each in labels]
    else:
        shape = [
            tokens.integer(f"player {k + 1}'s number of strategies", 1, MAX_PAYOFF_ENTRIES)
            for k in range(players)
        ]
    tokens.expect(f"}} after the strategies of {players} players", "}")
    if math.prod(shape) * players > MAX_PAYOFF_ENTRIES:
        size = "×".join(map(str, shape))
        tokens.fail(f"a {size} game has more than {MAX_PAYOFF_ENTRIES:,} payoffs.", position)
    return shape, labels


def _payoff_list(tokens: Tokens, profiles: int, players: int) -> NDArray[np.float64]:
    tokens.refuse_decimal_commas()
    payoffs = array("d", (tokens.payoff() for _ in range(profiles * players)))
    return np.array(payoffs).reshape(profiles, players)


def _outcomes(tokens: Tokens, profiles: int, players: int) -> NDArray[np.float64]:
    payoffs = array("d", [0.0] * players)  # Outcome 0 pays nothing.
    tokens.advance()
    while tokens.current == "{":
        tokens.advance()
        tokens.text("the outcome's label")
        payoffs.extend(tokens.payoff() for _ in range(players))
        tokens.expect(f"}} after the payoffs of {players} players", "}")
    tokens.expect("{ and another outcome, or }", "}")
    last = len(payoffs) // players - 1
    chosen = array("q", (tokens.integer("an outcome number", 0, last) for _ in range(profiles)))
    return np.array(payoffs).reshape(-1, players).take(chosen, axis=0)
