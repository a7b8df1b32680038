"""A condition changes one setting of the game or of the test agents, or makes them deviate."""

import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from ermas.config import Config
from ermas.config.files import Files
from ermas.runs.files import plain
from ermas.trials.nominal import is_fixed, values_of, with_changes
from ermas_envs import deviations, user_code
from ermas_envs.errors import InputError
from ermas_envs.external.settings import CustomSettings

NOMINAL = "nominal"
_SECTIONS = ("env.", "agent_policy.", "general.", "trainer.", "deviations.")
"""Where a key may lie. A short key means the first of these that has it."""
_ARGUMENTS = "env.kwargs."
"""The start of the keys that go to a user's factory."""
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")

logger = logging.getLogger("ermas")

Against = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Condition:
    name: str = NOMINAL
    changes: tuple[str, ...] = ()
    """Each as `dotted.key=value`."""
    folder: Path | None = None
    """Where a relative path is looked for, before the working directory."""

    def applied(self, config: Config) -> Config:
        return _applied(self, config, Path.cwd())


@lru_cache(maxsize=1024)
def _applied(condition: Condition, config: Config, working_directory: Path) -> Config:
    """Cached, because every planner and seed needs the same. Paths depend on the directory."""
    try:
        return with_changes(config, condition.changes, Files(condition.folder, (), False, ""))
    except InputError as error:
        problem = str(error)
        for change in condition.changes:  # The config loader names each change as an option.
            problem = problem.removeprefix(f"--set {change}: ")
        raise InputError(f"--against {condition.name}: {problem}") from error


def parse_conditions(
    against: Against, nominal: Config, folder: Path | None = None
) -> list[Condition]:
    """The nominal condition, and then each value once, in the order given."""
    found = {Condition(): nominal}
    for key, values in _assignments(against):
        dotted, further = _target(key, nominal, folder)
        for value in values:
            condition = Condition(f"{key}={value}", (f"{dotted}={value}", *further), folder)
            config = condition.applied(nominal)
            if config == nominal or config not in found.values():
                found[condition] = config
    return list(found)


def _assignments(against: Against) -> Iterable[tuple[str, list[str]]]:
    if isinstance(against, Mapping):
        against = [f"{key}={_listed(plain(values))}" for key, values in against.items()]
    for option in [against] if isinstance(against, str) else against:
        key, _, text = (part.strip() for part in option.partition("="))
        values = [value.strip() for value in _COMMA_OUTSIDE_BRACKETS.split(text) if value.strip()]
        if not key or not values or not option.strip().isprintable():
            raise InputError(f"--against {option!r}: write it as KEY=V1,V2, as in spite=0.5,1.")
        yield key, values


def _listed(values: Any) -> str:
    values = values if isinstance(values, list | range) else [values]
    return ",".join(value if isinstance(value, str) else json.dumps(value) for value in values)


def _target(key: str, nominal: Config, folder: Path | None) -> tuple[str, list[str]]:
    """The dotted key that takes a condition's value, and the changes that go with it."""
    if user_code.is_reference(key):
        code = user_code.locate(key, Files(folder, (), False, "").find)
        section = f"deviations.{re.split('[:.]', key)[-1]}"
        return f"{section}.strength", [f"{section}.code={code}"]
    known = dict.fromkeys(f"deviations.{name}" for name in deviations.BUILT_IN)
    known |= dict.fromkeys(f"env.{name}" for name in nominal.env.task_keys()) | values_of(nominal)
    dotted = _dotted_key(key, list(known), nominal)
    if key in deviations.BUILT_IN and not dotted.startswith("deviations."):
        logger.warning(
            "--against %s means %s here. For the deviation, write deviations.%s.", key, dotted, key
        )
    return dotted, []


def _dotted_key(key: str, known: list[str], nominal: Config) -> str:
    if isinstance(nominal.env, CustomSettings):
        if (full := f"env.{key.removeprefix('env.')}").startswith(_ARGUMENTS):
            return full  # Only the factory knows all that it takes.
        known = list(dict.fromkeys(known + [_ARGUMENTS + n for n in nominal.env.parameters()]))
    allowed = [name for name in known if name.startswith(_SECTIONS) and not is_fixed(name, nominal)]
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
    advice = (
        f"Did you mean {close[0]}?"
        if close
        else "Use a key of env or of agent_policy, or a deviation."
    )
    if isinstance(nominal.env, CustomSettings) and not close:
        advice += f" For an argument of the factory, write kwargs.{key}."
    raise InputError(f"--against {key}: unknown condition key in this game. {advice}")
