"""The tables of the tax figure, from the rows of its CSV files."""

from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean

import pandas as pd

from ermas.display.tables import Table
from ermas.evaluation.intervals import differences, worst_by_seed, worst_cases
from ermas.evaluation.results import Row, distinct, where
from ermas.evaluation.tables import BASELINE, WORST_CASE, Lines, mean_table, mean_text
from ermas.figures import tables
from ermas.figures.economy.soundness import MOST_REGRET
from ermas.trials.conditions import NOMINAL

WELFARE, TAX_RATE, IN_TRAINING = "equality_x_productivity", "tax_rate/", "training/"
TAX_MEASURES = {
    WELFARE: "equality × productivity",
    "equality": "equality",
    "productivity": "productivity",
}
SHARE = "share_of_best"


def tax_tables(rows: Sequence[Row], groups: Lines) -> tuple[list[Table], list[Table]]:
    """The headline and the details of the tax figure. Oracles appear only in the details."""
    competing, each = where(rows, oracle=0), tables.each_condition(rows)
    worst = dict(tables.worst_case_lines(groups))
    if len(groups) > 1:
        worst[WORST_CASE] = list(each)
    headline, details = [], []
    if competing:
        shares, lowest = share_tables(competing, groups)
        headline = [welfare_table(competing), gains_table(competing), lowest]
        details = [shares]
    headline.append(soundness_table(rows))

    nominal = where(rows, condition=NOMINAL)
    titles = {key: f"{name.capitalize()} with unseen agents" for key, name in TAX_MEASURES.items()}
    in_training = {name: IN_TRAINING + column for column, name in TAX_MEASURES.items()}
    in_training |= {"planner's entropy": "planner_entropy", "if uniform": "uniform_entropy"}
    rates_title = "Tax rate by each bracket's lowest income, in the nominal condition"
    if oracles := where(rows, oracle=1):
        details.append(_gains([*oracles, *where(rows, method=BASELINE)], BASELINE, each, [WELFARE]))
    else:
        del titles[WELFARE]  # The headline has it all.
    details += [
        *(mean_table(rows, each, key, title).transposed("method") for key, title in titles.items()),
        _gains(competing, "free_market", {NOMINAL: [NOMINAL]}, TAX_MEASURES),
        tables.column_means("With the agents that each policy trained with", nominal, in_training),
        tables.column_means(rates_title, nominal, rate_columns(rows)),
        _gains(competing, BASELINE, worst, [WELFARE]),
    ]
    return [table for table in headline if table.rows], details


def rate_columns(rows: Sequence[Row]) -> dict[str, str]:
    """The column of each tax bracket's rate, by the bracket's lowest income."""
    columns = [column for column in rows[0] if column.startswith(TAX_RATE)]
    return {f"{float(column.removeprefix(TAX_RATE)):g}": column for column in columns}


def with_shares(rows: Sequence[Row]) -> list[Row]:
    """Add each trial's welfare in per cent of the best policy's, in its condition and seed.

    The best policy is the one with the highest mean over seeds. Oracles do not compete.
    """
    if not (competing := where(rows, oracle=0)):
        return [row | {SHARE: None} for row in rows]
    frame = pd.DataFrame(competing)
    means = frame.groupby(["condition", "method"])[WELFARE].mean()
    is_best = pd.MultiIndex.from_frame(frame[["condition", "method"]]).isin(
        means.groupby("condition").idxmax()
    )
    best = frame[is_best].set_index(["condition", "seed"])[WELFARE].to_dict()
    scales = (best.get((row["condition"], row["seed"])) for row in rows)
    return [
        row | {SHARE: 100 * row[WELFARE] / scale if scale else None}
        for row, scale in zip(rows, scales, strict=True)
    ]


def welfare_table(rows: Sequence[Row]) -> Table:
    """A line for each method. A cell with trials that are not sound says how many."""
    name = "Equality × productivity with unseen agents"
    table = mean_table(rows, tables.each_condition(rows), WELFARE, name).transposed("method")
    for line in table.rows:
        for column, condition in enumerate(table.header):
            if failed := len(where(rows, method=line[0], condition=condition, sound=0)):
                line[column] += f" †{failed}"
    note = ". †N marks N trials that are not sound" if where(rows, sound=0) else ""
    return Table(table.title + note, table.header, table.rows)


def share_tables(rows: Sequence[Row], groups: Lines) -> list[Table]:
    """The shares in each condition, and then the lowest shares with their gain over `ppo`."""
    rows, each = with_shares(rows), tables.each_condition(rows)
    name = "Welfare in per cent of the best policy's"
    lowest = dict(groups) | ({"all conditions": list(each)} if len(groups) != 1 else {})
    values, body = worst_cases(rows, lowest, SHARE), []
    for method in (methods := distinct(rows, "method")):
        own = values.loc[method]
        is_compared = BASELINE in methods and method != BASELINE
        gains = [
            mean_text(own[k] - values.loc[BASELINE][k], "+") if is_compared else "" for k in own
        ]
        body.append([method, *(mean_text(own[k]) for k in own), *gains])
    header = ["method", *lowest, *(f"gain over {BASELINE}: {group}" for group in lowest)]
    title = "Each seed's lowest share of the best policy's welfare, in per cent: mean ± 95%"
    return [mean_table(rows, each, SHARE, name).transposed("method"), Table(title, header, body)]


def gains_table(rows: Sequence[Row]) -> Table:
    """Each method's gain over `ppo` in each condition."""
    each, body = tables.each_condition(rows), []
    values, methods = worst_cases(rows, each, WELFARE), distinct(rows, "method")
    for method in methods if BASELINE in methods else ():
        if method != BASELINE:
            baseline = values.loc[BASELINE]
            gains = 100 * (values.loc[method] - baseline) / baseline.mean().abs().replace(0, pd.NA)
            body.append([method, *(mean_text(gains[k].dropna(), "+") for k in each)])
    title = f"Gain in welfare over {BASELINE}, in per cent, paired by seed: mean ± 95% t-interval"
    return Table(title, ["method", *each], body)


def soundness_table(rows: Sequence[Row]) -> Table:
    body = []
    for method in distinct(checked := [r for r in rows if r.get("sound") in (0, 1)], "method"):
        own = where(checked, method=method)
        idle = max(own, key=lambda row: row["idle_gain"] - row["idle_gain_margin"])
        shares = [
            100 * row["regret_at_least"] / row["agent_return"]
            for row in own
            if row.get("regret_at_least") is not None and row["agent_return"] > 0
        ]
        sound = f"{len(where(own, sound=1))} of {len(own)}"
        gain = f"{idle['idle_gain']:+.1f} ± {idle['idle_gain_margin']:.1f}"
        regrets = [mean_text(shares), f"{max(shares):.1f}" if shares else "-"]
        body.append([method, idle["condition"], gain, *regrets, sound])
    title = (
        "The test agents. A trial is sound if no rank of pay gains beyond its 95% margin by doing "
        f"nothing, and in the nominal condition the regret found is under {MOST_REGRET:.0%} of "
        "mean utility"
    )
    header = ["method", "surest gain from doing nothing: under", "that gain"]
    header += ["regret found, % of utility", "largest", "sound trials"]
    return Table(title, header, body, labels=2)


def candidates_table(validation: Sequence[Row]) -> Table:
    """Among them are the flat rates, which show how output responds to taxes."""
    nominal = where(validation, condition=NOMINAL)
    named = [row | {"method": f"{row['method']}: {row['setting'] or 'default'}"} for row in nominal]
    columns = {name: column for column, name in TAX_MEASURES.items()}
    return tables.column_means("Validation, with nominal agents", named, columns)


def _gains(rows: Sequence[Row], baseline: str, lines: Lines, columns: Iterable[str]) -> Table:
    """Each other method against `baseline`, in each line's worst case and for each measure."""
    others = [method for method in distinct(rows, "method") if method != baseline]
    body = []
    for method, line, column in product(others, lines, columns):
        own = worst_by_seed(where(rows, method=method), lines[line], column)
        other = worst_by_seed(where(rows, method=baseline), lines[line], column)
        if gains := differences(own, other):
            scale = abs(fmean(other[seed] for seed in gains))
            per_cent = {seed: 100 * gain / scale for seed, gain in gains.items() if scale}
            cells = [mean_text(gains, "+"), mean_text(per_cent, "+"), tables.count_positive(gains)]
            body.append([method, line, TAX_MEASURES[column], *cells])
    header = ["method", "condition", "measure", "gain", "gain in %", "seeds ahead"]
    return Table(f"Gain over {baseline}, paired by seed: mean ± 95% t-interval", header, body, 3)
