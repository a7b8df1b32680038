"""Lock the runs of a chunk, and find the point from which each continues."""

import json
import logging
from collections import defaultdict
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from typing import Any

from ermas.engine.interface import Start
from ermas.runs.directory import SUMMARY_FILE, RunDirectory
from ermas.training.batching import batch_key
from ermas.training.jobs import Chunk as Chunk
from ermas.training.jobs import Job, Outcome
from ermas.training.session import OpenRun

logger = logging.getLogger("ermas")


def finished_summary(run: OpenRun) -> dict[str, Any] | None:
    if run.checkpoint is None or run.checkpoint.episodes < run.config.general.episodes:
        return None
    with suppress(OSError, ValueError):
        summary = json.loads((run.directory.path / SUMMARY_FILE).read_bytes())
        if isinstance(summary, dict) and summary.get("iteration") == run.checkpoint.iteration:
            return summary
    return None


def _open(job: Job, start: Start, stack: ExitStack) -> OpenRun:
    directory = stack.enter_context(RunDirectory(job.path))
    config = directory.adopt(job.config)
    if checkpoint := directory.resume():
        start = Start(checkpoint.agents, checkpoint.planner)
    return OpenRun(directory, config, start, checkpoint)


def open_chunk(
    chunk: Chunk, stack: ExitStack, alone: bool
) -> tuple[list[Outcome], list[list[OpenRun]]]:
    """The outcomes of the finished runs, and the others in groups that can share an engine."""
    outcomes = []
    # A kill while a batch was being saved leaves its runs at different iterations.
    together: dict[Hashable, list[OpenRun]] = defaultdict(list)
    for job, start in chunk:
        run = _open(job, start, stack)
        if summary := finished_summary(run):
            outcomes.append(Outcome(job.path, summary))
            if alone and not job.hands_on:
                logger.info("%s is finished. Raise general.episodes to go on.", job.path)
            continue
        iteration = run.checkpoint.iteration if run.checkpoint else 0
        if iteration and alone:
            logger.info("Resuming %s after iteration %d.", job.path, iteration)
        together[iteration, batch_key(run.config, run.start)].append(run)
    return outcomes, list(together.values())
