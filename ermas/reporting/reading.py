"""Read what a directory has. A file that is missing, or still being written, is passed over."""

import base64
import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ermas.reporting.charts import is_number
from ermas.reporting.page import Block, Listing, Picture, Section
from ermas_envs.registry import GAME_NAMES, settings_class

MOST_PICTURES, MOST_PICTURE_BYTES, MOST_TEXT = 8, 3_000_000, 200_000

logger = logging.getLogger("ermas")


def read_mapping(path: Path) -> dict[str, Any]:
    """From JSON or YAML, without validation: the files that a config names may have moved."""
    if not path.is_file():
        return {}
    parse = json.loads if path.suffix == ".json" else YAML(typ="safe").load
    try:
        return dict(parse(path.read_bytes()))
    except (ValueError, TypeError, YAMLError):
        logger.warning("%s: cannot be read, and is left out of the report.", path)
        return {}


def game_caveats(env: Any) -> list[str]:
    """What the game of a stored `env` section tells every reader of its results."""
    name = env.get("env_name") if isinstance(env, dict) else None
    return list(settings_class(name).caveats) if name in GAME_NAMES else []


def read_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MOST_TEXT)
        return text + (f"\n\n… The rest is in {path.name}." if file.read(1) else "")


def listing(title: str, path: Path) -> Section:
    return Section(title, [Listing(read_text(path))] if path.is_file() else [], folded=True)


def pictures(paths: Iterable[Path]) -> list[Block]:
    found = [path for path in paths if path.is_file()]
    blocks = [_picture(path) for path in found[:MOST_PICTURES]]
    if len(found) > MOST_PICTURES:
        blocks.append(f"{len(found) - MOST_PICTURES} more pictures are left out.")
    return blocks


def _picture(path: Path) -> Block:
    if path.stat().st_size > MOST_PICTURE_BYTES:
        return f"{path.name} is too large to include."
    uri = f"data:image/{path.suffix[1:]};base64,{base64.b64encode(path.read_bytes()).decode()}"
    return Picture(path.name, uri, wide=path.suffix == ".png")


def figure(value: Any) -> str:
    if not is_number(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
