"""`method.md`: how a figure was made, and its tables."""

import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ermas.cluster.dispatch import Cluster
from ermas.display.tables import Table, markdown_text
from ermas.evaluation.results import where
from ermas.figures.cost import duration, work_table
from ermas.figures.presenting import Tables
from ermas.figures.study import Study
from ermas.runs.directory import package_versions
from ermas.runs.files import write_atomically
from ermas.training.jobs import Executor
from ermas_envs.device import Device


def hardware(device: Device, cluster: Executor | None = None) -> str:
    """On the CPU this includes torch's thread count, because rounding depends on it."""
    if isinstance(cluster, Cluster) and not cluster.is_private:
        nodes, unit = cluster.nodes(), "GPU" if device.is_cuda else "CPU"
        total = sum(node.get(unit, 0) for node in nodes)
        described = f"a Ray cluster (nodes: {len(nodes)}, {unit}s: {total:g})"
    else:
        name = platform.processor() or platform.machine()
        with suppress(OSError, IndexError):
            name = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        described = f"{name.rpartition(':')[2].strip()}, {cores} cores"
        described += f", {torch.cuda.get_device_name()}" if device.is_cuda else ""
    threads = (isinstance(cluster, Cluster) and cluster.settings.cpus) or torch.get_num_threads()
    return described if device.is_cuda else f"{described}. Torch's threads: {threads}"


def write_method(
    study: Study[Any], script: Mapping[str, Any], tables: Tables, machine: str, seconds: float
) -> None:
    versions = package_versions()
    used = [f"{n} {versions[n]}" for n in ("ermas", "python", "torch", "numba") if n in versions]
    seeds = sorted({row["seed"] for row in study.rows["results"]})
    facts = [
        *(" ".join(paragraph.split()) for paragraph in (script["__doc__"] or "").split("\n\n")[1:]),
        f"Seeds: {', '.join(map(str, seeds))}. preset.yaml has every setting.",
        f"Hardware: {machine}.",
        f"Software: {', '.join(used)}.",
        f"Duration, summed over resumes: {duration(seconds)}.",
        *(f"Audit of {_planners(seeds)}: {note}" for note, seeds in study.notes.items()),
        *[f"{len(study.errors)} runs failed, and are missing from the tables."]
        * bool(study.errors),
    ]
    details = [_validation_table(study), work_table("Runs", study.work), *tables.details]
    title, *warning = study.heading.splitlines()
    parts = [
        f"# {markdown_text(title)}\n",
        *(f"**{line}**\n" for line in warning),
        "".join(f"    {line}\n" for line in study.command.splitlines()),
        *(f"![{p.stem}]({p.name})\n" for p in sorted(study.folder.glob("*.png"), reverse=True)),
    ]
    for heading, texts in [
        ("Caveats", [f"- {markdown_text(caveat)}" for caveat in script["CAVEATS"]]),
        ("Method", [f"- {markdown_text(fact)}" for fact in facts]),
        ("Results", [table.markdown() for table in tables.headline]),
        ("Details", [table.markdown() for table in details if table.rows]),
    ]:
        parts += [f"## {heading}\n", "\n".join(texts).rstrip() + "\n"] if texts else []
    write_atomically(study.folder / "method.md", "\n".join(parts))


def _planners(seeds: Mapping[str, list[int]]) -> str:
    """Such as `ppo (seeds 0, 1), ermas (seed 1)`."""
    return ", ".join(
        f"{method} (seed{'s' * (len(own) > 1)} {', '.join(map(str, own))})"
        for method, own in seeds.items()
    )


def _validation_table(study: Study[Any]) -> Table:
    rows, body = study.rows["validation"], []
    for method, setting in sorted({(row["method"], row["setting"] or "") for row in rows}):
        own = {"method": method, "setting": setting or None}
        chosen = "tested" if where(study.rows["results"], **own) else ""
        body.append(
            [method, setting or "default", chosen, f"{study.score(where(rows, **own)):,.1f}"]
        )
    title = f"Validation: each candidate's {study.settings.score}"
    return Table(title, ["method", "setting", "", "score"], body, labels=3)
