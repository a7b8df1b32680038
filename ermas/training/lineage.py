"""`lineage.json`: the members and hyperparameters through which a population's best descended."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ermas.runs.directory import RunDirectory
from ermas.runs.files import write_json
from ermas.runs.metrics import Row
from ermas_envs.protocol import RoleName

LINEAGE_FILE = "lineage.json"
LINEAGE_VERSION = 1


def member_key(member: int, role: RoleName, name: str) -> str:
    """A key of `metrics.jsonl`."""
    return f"pbt/member_{member}/{role}/{name}"


def ancestry(
    rows: Iterable[Row], size: int, role: RoleName, keys: Sequence[str]
) -> list[list[dict[str, Any]]]:
    """For each member, the stretches of training that its policy has been through."""
    lines: list[list[dict[str, Any]]] = [[] for _ in range(size)]
    steps = 0
    for row in rows:
        for member, line in enumerate(lines):
            if not line or line[-1]["member"] != member:
                values = {key: row.get(member_key(member, role, key)) for key in keys}
                line.append({"from_step": steps, "member": member, **values})
        parents = [row.get(member_key(member, role, "parent"), member) for member in range(size)]
        lines, steps = [list(lines[parent]) for parent in parents], row["timesteps_total"]
    return lines


def write_lineage(
    directory: RunDirectory, size: int, best: int, keys: Mapping[RoleName, Sequence[str]]
) -> None:
    record: dict[str, Any] = {"format_version": LINEAGE_VERSION, "best_member": best}
    for role, mutated in keys.items():
        record[role] = ancestry(directory.rows(), size, role, mutated)[best]
    write_json(directory.path / LINEAGE_FILE, record)
