"""Folder names that are safe anywhere, and that change whenever their contents would."""

import json
import re
from typing import Any

from ermas.runs.formats import sha256

LONGEST_NAME = 40


def safe_name(text: str) -> str:
    """Readable, but not unique: add a `digest`."""
    return re.sub(r"[^A-Za-z0-9.=+-]+", "_", text)[:LONGEST_NAME].strip("._-=+") or "_"


def digest(*parts: Any) -> str:
    return sha256(json.dumps(parts, sort_keys=True).encode())[:12]
