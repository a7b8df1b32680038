"""Train one step of the pipeline, for all its seeds and methods at once."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ermas.evaluation.conditions import Condition
from ermas.evaluation.measuring import final_figures
from ermas.evaluation.results import Row
from ermas.evaluation.trials import starting_from
from ermas.figures.candidates import Candidate
from ermas.figures.workspace import Workspace
from ermas.runs.directory import SUMMARY_FILE
from ermas.training.command import RunFailedError
from ermas.training.jobs import Job


@dataclass(frozen=True)
class Order:
    """One run to train."""

    candidate: Candidate
    seed: int
    parent: "Trained | None" = None
    """The run whose weights it starts from."""
    condition: Condition | None = None
    """The one under which an oracle trains and is tested."""

    def job(self, workspace: Workspace) -> Job:
        config = self.candidate.config
        if self.condition:
            config = self.condition.applied(config)
        if self.parent:
            source, had_planner = self.parent.job.path, self.parent.job.config.general.train_planner
            config = starting_from(config, agents=source, planner=source if had_planner else None)
        return replace(self.candidate, config=config).job(workspace.folder.absolute(), self.seed)


@dataclass(frozen=True)
class Trained:
    order: Order
    job: Job
    figures: Row
    """Of its final episodes."""
    summary: Row

    @property
    def lineage(self) -> list["Trained"]:
        """From phase one to this run."""
        return [*(self.order.parent.lineage if self.order.parent else ()), self]


def train(orders: Sequence[Order], workspace: Workspace, step: str) -> list[Trained]:
    """The runs that did not fail."""
    jobs, label = [order.job(workspace) for order in orders], f"{workspace.figure} {step}"
    figures = final_figures(jobs, workspace.batches, label)
    if jobs and not any(figures):
        raise RunFailedError(f"{label}: every run failed. The first: {workspace.batches.errors[0]}")
    return [
        Trained(order, job, own, json.loads((job.path / SUMMARY_FILE).read_bytes()))
        for order, job, own in zip(orders, jobs, figures, strict=True)
        if own
    ]


def following(
    parents: Sequence[Trained],
    seeds: Sequence[int],
    candidates: Sequence[Candidate],
    condition: Condition | None = None,
) -> list[Order]:
    """Each candidate, from each parent that has one of the seeds."""
    return [
        Order(candidate, parent.order.seed, parent, condition)
        for candidate in candidates
        for parent in parents
        if parent.order.seed in seeds
    ]
