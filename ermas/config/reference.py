"""The configuration reference, generated from the schemas.

`python -m ermas.config.reference [PAGE]` rewrites what follows the marker in the page.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ermas.config.curriculum import CurriculumStage
from ermas.config.defaults import GENERAL_DEFAULTS
from ermas.config.legacy import LEGACY_KEYS
from ermas.config.messages import keys_of, sections_in
from ermas.config.naming import READERS
from ermas.config.policy import AgentPolicy, PlannerPolicy, PolicySettings
from ermas.config.population import PopulationSettings
from ermas.config.schema import (
    ErmasSettings,
    GeneralSettings,
    Metadata,
    MethodSettings,
    Stage,
    TrainerSettings,
    UnseenAgents,
)
from ermas_envs.registry import GAME_NAMES, settings_class

MARKER = "<!-- Generated from here on by `python -m ermas.config.reference`. -->"

_HEADER = ["Key", "Default", "Meaning"]


def reference() -> str:
    parts = {
        "`general`": _keys(GeneralSettings, "general"),
        "`ermas`": _keys(ErmasSettings, "ermas"),
        "`agent_policy` and `planner_policy`": _keys(PolicySettings, "planner_policy"),
        "`agent_policy` only": _keys(AgentPolicy, "agent_policy", PolicySettings),
        "`planner_policy` only": _keys(PlannerPolicy, "planner_policy", PolicySettings),
        "`trainer`": _keys(TrainerSettings, "trainer"),
        "`metadata`": _keys(Metadata, "metadata"),
        "Each of `stages`": _keys(Stage, "stages"),
        "Each stage of `curriculum`": _keys(CurriculumStage, "curriculum"),
        "`pbt`": _keys(PopulationSettings, "pbt"),
        "`test_agents`": _keys(UnseenAgents, "test_agents"),
        "`method`": _keys(MethodSettings, "method"),
        "Defaults by game": _defaults_by_game(),
    }
    for game in GAME_NAMES:
        parts[f"`env` for `{game}`"] = _keys(settings_class(game), "env")
    parts["Keys without effect"] = _table(
        ["Section", "Keys"],
        [[f"`{name}`", ", ".join(map(_code, sorted(keys)))] for name, keys in LEGACY_KEYS.items()],
    )
    return "".join(f"\n### {title}\n\n{text}\n" for title, text in parts.items())


def current_page(page: str) -> str:
    """The page with its generated part brought up to date."""
    return f"{page.partition(MARKER)[0]}{MARKER}\n{reference()}"


def _defaults_by_game() -> str:
    own = {name: settings_class(name).config_defaults for name in GAME_NAMES}
    fixed = {name: values for name, values in own.items() if isinstance(values, Mapping)}
    games = [{**GENERAL_DEFAULTS, **values} for values in [*fixed.values(), {}]]
    rows = [[f"`{key}`", *(_code(game[key]) for game in games)] for key in GENERAL_DEFAULTS]
    table = _table(["Key", *map(_code, fixed), "`custom`"], rows)
    note = "A user's game [derives some of these](your-own-game.md#the-learners-defaults) instead."
    note += " The method `ermas` has [its own](method.md#defaults)."
    return f"{table}\n\n{note}"


def _keys(section: type[BaseModel], name: str, without: type[BaseModel] | None = None) -> str:
    skipped = keys_of(without) if without else []
    rows = [
        [f"`{key}`", _default(field, f"{name}.{key}"), _meaning(field) + _readers(name, key)]
        for key, field in _fields(section)
        if key.split(".")[0] not in skipped and _meaning(field)
    ]
    return _table(_HEADER, rows)


def _readers(section: str, key: str) -> str:
    methods = READERS.get(key) if section == "ermas" else None
    return f" Only in {', '.join(map(_code, methods))}." if methods else ""


def _fields(section: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    for key, field in zip(keys_of(section), section.model_fields.values(), strict=True):
        yield key, field
        for inner in sections_in(field.annotation):
            yield from ((f"{key}.{below}", child) for below, child in _fields(inner))


def _default(field: FieldInfo, key: str) -> str:
    if key in GENERAL_DEFAULTS:
        return "by game"
    if any(sections_in(field.annotation)):
        return ""
    return (
        "required" if field.is_required() else _code(field.get_default(call_default_factory=True))
    )


def _meaning(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split())
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    if len(choices) > 1:
        text += f" One of {', '.join(map(_code, choices))}."
    return text.strip().replace("|", "\\|")


def _code(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value, default=str)}`"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    target = Path(sys.argv[1] if len(sys.argv) > 1 else "docs/configuration.md")
    target.write_text(current_page(target.read_text(encoding="utf-8")), encoding="utf-8")
