"""Markdown tables, printed a row at a time."""

from collections.abc import Iterable, Sequence


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def rounded(speed: float) -> str:
    """To three significant digits."""
    return f"{float(format(speed, '.3g')):,.0f}"
