"""The tables of the tax figure, from the rows of its CSV files."""

from collections.abc import Sequence
from statistics import fmean

from ermas.evaluation.conditions import NOMINAL
from ermas.evaluation.intervals import BySeed, differences, worst_by_seed
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import (
    BASELINE,
    WORST_CASE,
    Lines,
    Table,
    mean_table,
    mean_text,
)
from ermas.figures.audits import ends
from ermas.figures.selection import group_conditions
from ermas.figures.taxes.testing import RATE, TRAINING, WELFARE
from ermas_envs.economy.settings import FORMULAS

FREE_MARKET = "free_market"
NAMES = {WELFARE: "equality × productivity", "equality": "equality", "productivity": "productivity"}
_PAIRED = "Paired by seed: mean ± 95% t-interval"


def each_condition(rows: Sequence[Row]) -> dict[str, Sequence[str]]:
    return {condition: [condition] for condition in distinct(rows, "condition")}


def worst_cases(rows: Sequence[Row]) -> Lines:
    """Nominal, the worst of all conditions, and the worst for each key if there are several."""
    conditions = distinct(rows, "condition")
    keys = {name.partition("=")[0] for name in conditions} - {NOMINAL}
    groups = group_conditions(conditions, {f"worst {key}": [key] for key in sorted(keys)})
    lines = {NOMINAL: [NOMINAL]} | ({WORST_CASE: conditions} if keys else {})
    return {**lines, **(groups if len(keys) > 1 else {})}


def competing(rows: Sequence[Row]) -> list[Row]:
    return where(rows, oracle=0)


def headline_tables(rows: Sequence[Row]) -> list[Table]:
    rows = competing(rows)
    if not rows:
        return []
    methods, lines = distinct(rows, "method"), worst_cases(rows)
    formulas = [(BASELINE, name) for name in methods if name in FORMULAS]
    robust = [(name, BASELINE) for name in methods if name not in (BASELINE, *FORMULAS)]
    tables = [
        _means(rows, lines, WELFARE).transposed("method"),
        _effect_of_taxes(rows),
        _gains("The learned planner against the fixed policies", rows, formulas, lines),
        _gains("Robust fine-tuning against plain fine-tuning", rows, robust, lines),
    ]
    return [table for table in tables if table.rows]


def detail_tables(rows: Sequence[Row]) -> list[Table]:
    lines = each_condition(rows)
    oracles = [(name, BASELINE) for name in distinct(where(rows, oracle=1), "method")]
    tables = [_means(rows, lines, column) for column in NAMES]
    tables += [_gains("Oracles against plain fine-tuning", rows, oracles, lines)]
    tables += [_in_training(rows), _schedules(rows)]
    return [table for table in tables if table.rows]


def rate_columns(rows: Sequence[Row]) -> dict[str, str]:
    """By each bracket's lowest income."""
    columns = [column for column in rows[0] if column.startswith(RATE)]
    return {f"{float(column.removeprefix(RATE)):g}": column for column in columns}


def _means(rows: Sequence[Row], lines: Lines, column: str) -> Table:
    return mean_table(rows, lines, column, f"{NAMES[column].capitalize()} with unseen agents")


def _paired(own: BySeed, other: BySeed) -> list[str]:
    """The difference, that as a share of the mean of `other`, and how many seeds are ahead."""
    if not (gaps := differences(own, other)):
        return []
    scale = abs(fmean(other[seed] for seed in gaps))
    shares = {seed: 100 * gap / scale for seed, gap in gaps.items() if scale}
    ahead = f"{sum(gap > 0 for gap in gaps.values())} of {len(gaps)}"
    return [mean_text(gaps, "+"), mean_text(shares, "+"), ahead]


def _compared(
    rows: Sequence[Row], pair: tuple[str, str], conditions: Sequence[str], column: str
) -> list[str]:
    own, other = (worst_by_seed(where(rows, method=name), conditions, column) for name in pair)
    return _paired(own, other)


def _gains(
    title: str, rows: Sequence[Row], pairs: Sequence[tuple[str, str]], lines: Lines
) -> Table:
    body = [
        [*pair, line, *cells]
        for pair in pairs
        for line, conditions in lines.items()
        if (cells := _compared(rows, pair, conditions, WELFARE))
    ]
    header = ["method", "against", "condition", "gain", "gain in %", "seeds ahead"]
    return Table(f"{title}: {NAMES[WELFARE]}. {_PAIRED}", header, body, labels=3)


def _effect_of_taxes(rows: Sequence[Row]) -> Table:
    body = [
        [method, name, *cells]
        for method in distinct(rows, "method")
        for column, name in NAMES.items()
        if method != FREE_MARKET
        and (cells := _compared(rows, (method, FREE_MARKET), [NOMINAL], column))
    ]
    title = f"Taxes against the free market, in the nominal condition. {_PAIRED}"
    return Table(title, ["method", "measure", "change", "change in %", "seeds up"], body, labels=2)


def _nominal_means(title: str, rows: Sequence[Row], columns: dict[str, str]) -> Table:
    rows = where(rows, condition=NOMINAL)
    body = [
        [method, *(mean_text(ends(where(rows, method=method), c)) for c in columns.values())]
        for method in distinct(rows, "method")
    ]
    return Table(f"{title}: mean over seeds ± 95% t-interval", ["method", *columns], body)


def _in_training(rows: Sequence[Row]) -> Table:
    columns = {name: TRAINING + column for column, name in NAMES.items()}
    columns |= {"planner's entropy": "planner_entropy", "if uniform": "uniform_entropy"}
    return _nominal_means("With the agents that each policy trained with", rows, columns)


def _schedules(rows: Sequence[Row]) -> Table:
    title = "Mean tax rate by each bracket's lowest income, in the nominal condition"
    return _nominal_means(title, rows, rate_columns(rows))


def audit_table(audit: Sequence[Row]) -> Table:
    body = []
    for epsilon in distinct(audit, "epsilon"):
        baseline = ends(where(audit, method=BASELINE, epsilon=epsilon), "worst_case")
        for method in distinct(audit, "method"):
            own = where(audit, method=method, epsilon=epsilon)
            found = ends(own, "worst_case")
            gain = "" if method == BASELINE else mean_text(differences(found, baseline), "+")
            body.append([method, f"{epsilon:g}", mean_text(found), f"{len(found)} of {len(own)}"])
            body[-1].append(gain)
    header = ["method", "ε", "worst return found", "planners with a team", f"gain over {BASELINE}"]
    title = "Estimated audit: the planner's return with the worst team within ε. Mean ± 95%"
    return Table(title, header, body)
