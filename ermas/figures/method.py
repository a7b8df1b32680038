"""`method.md`: how a figure was made, and its tables."""

import os
import platform
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import torch

from ermas.cluster.resources import Cluster
from ermas.evaluation.tables import Table, markdown_text
from ermas.figures.candidates import Candidate
from ermas.figures.outline import Findings, planner_steps, probe_steps
from ermas.figures.preset import Preset
from ermas.figures.workspace import Workspace
from ermas.runs.directory import package_versions
from ermas.runs.files import write_atomically
from ermas_envs.device import Device

METHOD_FILE = "method.md"


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def span(seeds: range) -> str:
    return f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else str(seeds[0])


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def cost_table(candidates: Sequence[Candidate]) -> Table:
    rows = [
        [
            each.method,
            each.setting or "-",
            str(each.config.ermas.teams),
            f"{planner_steps(each.config):,}",
            f"{probe_steps(each.config):,}",
        ]
        for each in candidates
    ]
    header = ["method", "setting", "teams", "steps, summed over teams", "probes' extra steps"]
    return Table("Settings, and the cost of one run", header, rows, labels=2)


def hardware(device: Device, cluster: Cluster | None = None) -> str:
    """With torch's threads on the CPU, since its sums depend on them."""
    if cluster is None or cluster.is_private:
        described = _this_machine(device)
    else:
        nodes, unit = cluster.nodes(), "GPU" if device.is_cuda else "CPU"
        total = sum(node.get(unit, 0) for node in nodes)
        described = f"a Ray cluster (nodes: {len(nodes)}, {unit}s: {total:g})"
    threads = (cluster and cluster.settings.cpus) or torch.get_num_threads()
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


def write_method(
    workspace: Workspace, preset: Preset, command: str, findings: Findings, device: Device
) -> None:
    versions = package_versions()
    used = [name for name in ("ermas", "python", "torch", "numba") if name in versions]
    facts = [
        f"Hardware: {hardware(device, workspace.options.cluster)}.",
        f"Software: {listed(f'{name} {versions[name]}' for name in used)}.",
        f"Duration, summed over resumes: {duration(workspace.seconds)}.",
        *findings.procedure,
    ]
    if failures := len(workspace.batches.errors):
        facts.append(f"{failures} runs failed. They are missing from the tables.")
    heading, *warning = workspace.titled(preset.title).splitlines()
    parts = [
        f"# {markdown_text(heading)}\n",
        *(f"**{line}**\n" for line in warning),
        "".join(f"    {line}\n" for line in command.splitlines()),
        *(
            f"![{path.stem}]({path.name})\n"
            for path in sorted(workspace.folder.glob("*.png"))[::-1]
        ),
        *(["## Caveats\n", _bullets(preset.caveats)] if preset.caveats else []),
        "## Method\n",
        _bullets(facts),
        "## Results\n",
        *(table.markdown() for table in findings.headline),
        "## Details\n",
        *(table.markdown() for table in findings.details),
    ]
    write_atomically(workspace.folder / METHOD_FILE, "\n".join(parts))
