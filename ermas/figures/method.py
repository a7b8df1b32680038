"""`method.md`: how a figure was made, and its tables."""

import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from ermas.cluster.dispatch import Cluster
from ermas.display.tables import Table, markdown_text
from ermas.figures.cost import duration
from ermas.figures.preset import Preset
from ermas.figures.workspace import Workspace
from ermas.runs.directory import package_versions
from ermas.runs.files import write_atomically
from ermas.training.jobs import Executor
from ermas_envs.device import Device

METHOD_FILE = "method.md"


class Findings(NamedTuple):
    headline: list[Table]
    """Printed, and first in `method.md`."""
    details: list[Table]
    procedure: list[str]
    """Sentences that say how the figure was made."""


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def span(seeds: range) -> str:
    return f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else str(seeds[0])


def hardware(device: Device, cluster: Executor | None = None) -> str:
    """On the CPU this includes torch's thread count, because rounding depends on it."""
    if not isinstance(cluster, Cluster) or cluster.is_private:
        described = _this_machine(device)
    else:
        nodes, unit = cluster.nodes(), "GPU" if device.is_cuda else "CPU"
        total = sum(node.get(unit, 0) for node in nodes)
        described = f"a Ray cluster (nodes: {len(nodes)}, {unit}s: {total:g})"
    threads = (isinstance(cluster, Cluster) and cluster.settings.cpus) or torch.get_num_threads()
    return described if device.is_cuda else f"{described}. Torch's threads: {threads}"


def _this_machine(device: Device) -> str:
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line for line in lines if line.startswith("model name")).partition(":")[2]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    described = f"{name.strip()}, {cores} cores"
    return f"{described}, {torch.cuda.get_device_name()}" if device.is_cuda else described


def _bullets(sentences: Iterable[str]) -> str:
    return "".join(f"- {markdown_text(sentence)}\n" for sentence in sentences)


def write_method(workspace: Workspace, preset: Preset, findings: Findings) -> None:
    versions, options = package_versions(), workspace.options
    used = [name for name in ("ermas", "python", "torch", "numba") if name in versions]
    facts = [
        f"Hardware: {hardware(options.device, options.cluster)}.",
        f"Software: {listed(f'{name} {versions[name]}' for name in used)}.",
        f"Duration, summed over resumes: {duration(workspace.seconds)}.",
        *findings.procedure,
    ]
    if failures := len(workspace.batches.errors):
        facts.append(f"{failures} runs failed. They are missing from the tables.")
    heading, *warning = workspace.titled(preset.title).splitlines()
    images = sorted(workspace.folder.glob("*.png"), reverse=True)
    parts = [
        f"# {markdown_text(heading)}\n",
        *(f"**{line}**\n" for line in warning),
        "".join(f"    {line}\n" for line in workspace.command.splitlines()),
        *(f"![{path.stem}]({path.name})\n" for path in images),
        *(["## Caveats\n", _bullets(preset.caveats)] if preset.caveats else []),
        "## Method\n",
        _bullets(facts),
        "## Results\n",
        *(table.markdown() for table in findings.headline),
        "## Details\n",
        *(table.markdown() for table in findings.details if table.rows),
    ]
    write_atomically(workspace.folder / METHOD_FILE, "\n".join(parts))
