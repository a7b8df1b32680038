"""Check the teams of many finished runs in one engine, with fresh probes on new episodes."""

import json
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path

from ermas.auditing.checks import Check, probe_teams
from ermas.config import Config
from ermas.engine.interface import Start
from ermas.engine.native import NativeEngine
from ermas.engine.states import below, join
from ermas.evaluation.trials import fingerprint
from ermas.figures.taxes.settling import steps_per_env
from ermas.figures.workspace import Workspace
from ermas.runs.files import write_json
from ermas.runs.store import CHECKPOINTS, CheckpointStore
from ermas.training.batching import batch_key, batch_size
from ermas.training.jobs import Job
from ermas.training.placement import own_device
from ermas_envs.device import Device

Pair = tuple[Job, Config]
"""A finished run, and the config with which it is checked."""


def check_together(pairs: Sequence[Pair], workspace: Workspace) -> list[list[Check]]:
    """For each run a check of each team, or none if a probe diverged. Done once, then read."""
    groups: dict[Hashable, list[Pair]] = defaultdict(list)
    for job, config in pairs:
        if _recorded(job, config) is None:
            groups[batch_key(config, Start()), _clock(job.config)].append((job, config))
    device, batches = own_device(workspace.options), []
    for group in groups.values():
        size = batch_size(group[0][1], device)
        batches += [group[first : first + size] for first in range(0, len(group), size)]
    for batch in workspace.batches.showing(batches, f"{workspace.figure} audit: checks", "runs"):
        for pair, checks in zip(batch, _check(batch, device), strict=True):
            write_json(_record(*pair), checks)
    found = [_recorded(*pair) or [] for pair in pairs]
    for (job, _), checks in zip(pairs, found, strict=True):
        if not checks:
            workspace.batches.errors.append(f"{job.path}: a probe diverged. Try a smaller lr.")
    return found


def _record(job: Job, config: Config) -> Path:
    return job.path / f"check-{fingerprint(config)}.json"


def _recorded(job: Job, config: Config) -> list[Check] | None:
    with suppress(OSError, ValueError, TypeError):
        return list(json.loads(_record(job, config).read_bytes()))
    return None


def _clock(config: Config) -> int:
    """The step of the episode at which a run ends. One engine's environments keep in step."""
    return steps_per_env(config) % config.env.spec().episode_length


def _engine(batch: Sequence[Pair], device: Device) -> NativeEngine:
    newest = [CheckpointStore(job.path / CHECKPOINTS).newest()[0] for job, _ in batch]
    checkpoints = [checkpoint for checkpoint in newest if checkpoint is not None]
    assert len(checkpoints) == len(batch)
    starts = [Start(each.agents, each.planner) for each in checkpoints]
    engine = NativeEngine([config for _, config in batch], starts, device)
    # Probes and judges take the Saez formula's samples from the main game.
    engine.main.game.load_state(join([below("main/game", each.state) for each in checkpoints]))
    return engine


def _check(batch: Sequence[Pair], device: Device) -> list[list[Check]]:
    return probe_teams(_engine(batch, device), batch[0][1].ermas.inner_me_iterations)
