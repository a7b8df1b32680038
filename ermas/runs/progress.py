"""How a run is going, on standard error: a live bar on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Self, TypeVar

from rich.columns import Columns
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ermas.runs.files import plain
from ermas.runs.metrics import Row, numbers, per_agent

SECONDS_BETWEEN_LINES = 10.0
MOST_AGENTS_SHOWN = 40
LONGEST_LABEL = 24

Item = TypeVar("Item")


class Progress:
    """Counts a run's episodes, and shows its latest metrics. With a `unit` it only counts those.

    Rotating probes give only some regrets in each row, so each agent's latest one is shown.
    """

    def __init__(
        self, total: int, epsilon: float | None, label: str, enabled: bool = True, unit: str = ""
    ) -> None:
        self._total, self._epsilon, self._enabled = max(total, 1), epsilon, enabled
        self._unit = unit
        label = "".join(letter if letter.isprintable() else " " for letter in label)
        self._label = (
            label if unit or len(label) <= LONGEST_LABEL else "…" + label[1 - LONGEST_LABEL :]
        )
        self._latest: Row = {}
        self._first: tuple[float, float] | None = None
        self._updated_at = self._printed_at = time.monotonic()
        self._unprinted = False
        self._live: Live | None = None

    def __enter__(self) -> Self:
        console = Console(stderr=True)
        if self._enabled and console.is_terminal and not console.is_dumb_terminal:
            self._live = Live(
                console=console,
                get_renderable=self.panel,
                refresh_per_second=2,
                redirect_stdout=False,
            )
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._live:
            self._live.stop()
        elif self._unprinted:
            self._print_line()

    def update(self, row: Row) -> None:
        if not self._enabled:
            return
        # A new dictionary each time, because the bar's thread may be reading the old one.
        known = {key: value for key, value in plain(row).items() if value is not None}
        self._latest = {**self._latest, **known}
        self._updated_at = time.monotonic()
        self._first = self._first or (self._updated_at, self._episodes)
        self._unprinted = True
        if not self._live and self._updated_at - self._printed_at >= SECONDS_BETWEEN_LINES:
            self._print_line()

    def panel(self) -> Group:
        heading = Table.grid(padding=(0, 1), expand=True)
        for ratio in (None, 1, None):
            heading.add_column(ratio=ratio, no_wrap=True)
        bar = ProgressBar(self._total, self._episodes)
        heading.add_row(Text(self._label, "bold"), bar, Text(self._pace()))
        if self._unit:
            return Group(heading)
        cells, hidden = self._agents()
        lines = [Text(self._outcome())] + ([Text(f"and {hidden} more agents")] if hidden else [])
        return Group(heading, lines[0], Columns(cells, padding=(0, 2)), *lines[1:])

    def line(self) -> str:
        if self._unit:
            return f"{self._label}: {self._pace()}"
        cells, hidden = self._agents()
        agents = [cell.plain for cell in cells] + ([f"and {hidden} more"] if hidden else [])
        return f"{self._label}: " + "  ".join([self._pace(), self._outcome(), *agents])

    @property
    def _episodes(self) -> float:
        return float(self._latest.get("episodes_total", 0))

    def _print_line(self) -> None:
        self._printed_at, self._unprinted = self._updated_at, False
        encoding = sys.stderr.encoding or "utf-8"
        with suppress(OSError):  # A closed pipe or a full log must not end the run.
            line = self.line().encode(encoding, "backslashreplace").decode(encoding)
            print(line, file=sys.stderr, flush=True)

    def _pace(self) -> str:
        parts = [f"{min(100, int(100 * self._episodes / self._total))}%"]
        if self._unit:
            parts = [f"{self._episodes:.0f} of {self._total} {self._unit} done"]
        if speed := numbers(self._latest).get("perf/steps_per_s"):
            parts.append(f"{speed:,.0f} steps/s")
        # Measured from the first row, so that neither compiling nor a resume distorts it.
        if self._first and self._first[1] < self._episodes < self._total:
            rate = (self._updated_at - self._first[0]) / (self._episodes - self._first[1])
            minutes, seconds = divmod(round(rate * (self._total - self._episodes)), 60)
            parts.append(f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d} left")
        return "  ".join(parts)

    def _outcome(self) -> str:
        planner = numbers(self._latest).get("reward/planner")
        text = "starting" if not self._latest else f"planner's return {_short(planner, 4)}"
        if (worst := numbers(self._latest).get("worst_case")) is not None:
            about = "" if "estimated_worst_case" in self._latest else "about "
            text = f"planner's worst case {about}{_short(worst, 4)}"
        if (selfish := numbers(self._latest).get("teams/selfish_planner_reward")) is not None:
            text += f", and {_short(selfish, 4)} with selfish teams"
        if self._epsilon is not None and any("regret/" in key for key in self._latest):
            text += f"  regret against ε = {self._epsilon:g}"
        return text

    def _agents(self) -> tuple[list[Text], int]:
        """A cell for each agent, and how many did not fit. The largest regrets always do."""
        exact, multipliers = (
            per_agent(self._latest, "exact_regret"),
            per_agent(self._latest, "lambda"),
        )
        regrets = per_agent(self._latest, "regret") | exact
        agents = sorted(regrets | multipliers, key=lambda agent: -regrets.get(agent, 0.0))
        if (active := self._latest.get("curriculum/active_agents")) is not None:
            agents = [agent for agent in agents if agent < active]
        cells = []
        for agent in sorted(agents[:MOST_AGENTS_SHOWN]):
            cell = Text(f"{agent}: ").append(self._regret(regrets.get(agent), agent in exact))
            if agent in multipliers:
                cell.append(f" λ {_short(multipliers[agent])}")
            cells.append(cell)
        return cells, len(agents) - len(cells)

    def _regret(self, regret: float | None, is_exact: bool) -> Text:
        """A probe finds only a lower bound, which can show that regret exceeds ε, but no more."""
        shown = _short(regret) if is_exact or regret is None else f"≥{_short(regret)}"
        if regret is None or self._epsilon is None:
            return Text(f"regret {shown}")
        if regret > self._epsilon:
            return Text(f"{shown} > ε", "red")
        return Text(f"{shown} ≤ ε", "green") if is_exact else Text(shown)


def counting(
    batches: Iterable[list[Item]], total: int, label: str, unit: str, enabled: bool
) -> Iterator[list[Item]]:
    """Pass the batches on, and show how many of their items are done."""
    done = 0
    with Progress(total, None, label, enabled and total > 0, unit) as progress:
        progress.update({"episodes_total": done})
        for batch in batches:
            yield batch
            done += len(batch)
            progress.update({"episodes_total": done})


def _short(value: float | None, digits: int = 3) -> str:
    if value is None:
        return "–"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e6 else f"{value:.{digits}g}"
