"""A run's metrics in bounded memory, with its stages on one axis of steps, and their charts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ermas.reporting.charts import MOST_LINES, Chart, is_number, line_chart
from ermas.reporting.page import Block, Cards
from ermas.runs.curves import EXACT_REGRET, LOWER_BOUND, WORST_CASE, Series, is_copy_of_exact_regret
from ermas.runs.metrics import METRICS_FILE, STEP_AXIS, SWEEP_AXIS, MetricsFile, axis_of

PLANNER_RETURN = "reward/planner"
MAIN = {
    "worst_case": WORST_CASE,
    PLANNER_RETURN: "Planner's return",
    "hostile/planner": "Planner's return against the hostile opponent",
    "reward": "Agents' returns",
    "regret": LOWER_BOUND,
    "exact_regret": EXACT_REGRET,
    "lambda": "Multiplier λ",
    "mu": "Multiplier μ",
    "teams/worst_planner_reward": "Planner's return against its worst team",
    "perf/steps_per_s": "Steps per second",
}
COUNTERS = ("iteration", STEP_AXIS, "episodes_total")
MOST_OTHER_CHARTS = 36


class History:
    def __init__(self, parts: Sequence[Path], only: str | None = None):
        self.series: dict[str, Series] = defaultdict(Series)
        self.steps = self.episodes = 0
        self.last: dict[str, Any] = {}
        self._stages: list[tuple[float, str]] = []
        for part in parts:
            self._read(part, only)

    def _read(self, part: Path, only: str | None) -> None:
        steps, episodes = self.steps, self.episodes
        for row in MetricsFile(part / METRICS_FILE).rows():
            if not all(is_number(row.get(counter)) for counter in COUNTERS):
                continue
            self.last, self.steps = row, steps + int(row[axis_of(row)])
            self.episodes = episodes + int(row["episodes_total"])
            for key in [only] if only else row:
                if key in (*COUNTERS, SWEEP_AXIS) or not is_number(row.get(key)):
                    continue
                if not is_copy_of_exact_regret(row, key):
                    self.series[key].add(self.steps, row[key])
        if 0 < steps < self.steps:
            self._stages.append((steps, part.name))

    def charts(self, epsilon: float | None) -> list[list[Block]]:
        """The main ones, and the others. A metric's agents share a chart."""
        panels: dict[str, dict[str, list[Series]]] = defaultdict(dict)
        for key in sorted(self.series, key=lambda key: (len(key), key)):
            metric, _, agent = key.rpartition("/agent_")
            name, line = (metric, f"agent {agent}") if metric and agent.isdecimal() else (key, "")
            panels[name][line] = [self.series[key]]

        def chart(name: str) -> Chart:
            is_regret = name in ("regret", "exact_regret")
            level = (epsilon, f"ε = {epsilon:g}") if is_regret and epsilon is not None else None
            return line_chart(MAIN.get(name, name), panels[name], level, self._stages[:MOST_LINES])

        others = sorted(set(panels) - set(MAIN))[:MOST_OTHER_CHARTS]
        groups = [name for name in MAIN if name in panels], others
        return [[Cards(list(map(chart, names)), "charts")] if names else [] for names in groups]
