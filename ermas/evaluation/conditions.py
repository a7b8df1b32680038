"""A condition changes one setting of the game or of the test agents."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from ermas.config import Config, load_config
from ermas.evaluation.bench import is_fixed
from ermas.evaluation.games import ARGUMENTS, unset_keys, values_of
from ermas.runs.files import plain
from ermas_envs.errors import InputError

NOMINAL = "nominal"
_SECTIONS = ("env.", "agent_policy.", "general.", "trainer.")
"""Where a key may lie. A short key means the first of these that has it."""
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")

Against = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Condition:
    name: str = NOMINAL
    changes: tuple[str, ...] = ()
    """Each as `dotted.key=value`."""

    def applied(self, config: Config) -> Config:
        try:
            loaded = load_config(config.to_dict(), overrides=self.changes, strict=False)
        except InputError as error:
            problem = str(error).removeprefix(f"--set {self.changes[0]}: ")
            raise InputError(f"--against {self.name}: {problem}") from error
        return loaded.points[0].config


def parse_conditions(against: Against, bench: Config) -> list[Condition]:
    """Nominal, and then each value once, in the order given."""
    known = dict.fromkeys(f"env.{key}" for key in bench.env.task_keys()) | values_of(bench)
    found = {Condition(): bench}
    for key, values in _assignments(against):
        dotted = _dotted_key(key, [*known, *unset_keys(bench)])
        # A schedule replaces the value that it belongs to.
        unscheduled = [f"{dotted}_schedule=null"] if known.get(f"{dotted}_schedule") else []
        for value in values:
            condition = Condition(f"{key}={value}", (f"{dotted}={value}", *unscheduled))
            config = condition.applied(bench)
            if config == bench or config not in found.values():
                found[condition] = config
    return list(found)


def _assignments(against: Against) -> Iterable[tuple[str, list[str]]]:
    if isinstance(against, Mapping):
        against = [f"{key}={_listed(plain(values))}" for key, values in against.items()]
    for option in [against] if isinstance(against, str) else against:
        key, _, text = (part.strip() for part in option.partition("="))
        values = [value.strip() for value in _COMMA_OUTSIDE_BRACKETS.split(text) if value.strip()]
        if not key or not values or not option.strip().isprintable():
            raise InputError(f"--against {option!r}: write it as KEY=V1,V2, as in perturb=0.5,1.")
        yield key, values


def _listed(values: Any) -> str:
    values = values if isinstance(values, list | range) else [values]
    return ",".join(value if isinstance(value, str) else json.dumps(value) for value in values)


def _dotted_key(key: str, known: list[str]) -> str:
    if "env.factory" in known and (full := f"env.{key.removeprefix('env.')}").startswith(ARGUMENTS):
        return full  # Only the factory knows all that it takes.
    allowed = [name for name in known if name.startswith(_SECTIONS) and not is_fixed(name)]
    for section in _SECTIONS:
        matches = [n for n in allowed if n.startswith(section) and f".{n}".endswith(f".{key}")]
        if len(matches) > 1:
            raise InputError(f"--against {key}: may mean {' or '.join(matches)}. Write it in full.")
        if matches:
            return matches[0]
    if any(f".{name}".endswith(f".{key}") for name in known):
        raise InputError(f"--against {key}: a condition may change only the game or its agents.")
    names = allowed if "." in key else [name.rpartition(".")[2] for name in allowed]
    close = get_close_matches(key, names, n=1)
    advice = f"Did you mean {close[0]}?" if close else "Use a key of env or of agent_policy."
    if "env.factory" in known and not close:
        advice += f" For an argument of the factory, write kwargs.{key}."
    raise InputError(f"--against {key}: unknown condition key in this game. {advice}")
