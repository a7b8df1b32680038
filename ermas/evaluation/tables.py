"""The tables of a comparison, from the rows of `results.csv`."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from ermas.display.intervals import estimate
from ermas.display.tables import Table
from ermas.evaluation.intervals import BySeed, worst_cases
from ermas.evaluation.intervals import Lines as Lines
from ermas.evaluation.results import RESULTS_FILE, Results, Row, read_results
from ermas_envs.errors import InputError

TABLES_FILE = "results.md"
BASELINE = "ppo"
WORST_CASE = "worst condition"


def read_evaluation(folder: Path) -> list[Row]:
    """The rows of an evaluation's `results.csv`, if they still give the tables written with them.

    Nothing in a CSV file itself shows that its last rows, or its last digits, are missing.
    """
    path, written = folder / RESULTS_FILE, folder / TABLES_FILE
    rows = read_results(path)
    if written.is_file():
        text = written.read_text("utf-8", errors="replace")
        text = text.replace("\n| worst case |", f"\n| {WORST_CASE} |")  # As earlier versions wrote.
        tables = comparison_tables(rows) if rows else []
        bodies = [table.markdown().partition("\n\n")[2] for table in tables]
        is_whole = bool(rows) and all(body in text for body in bodies)
    else:
        is_whole = path.read_bytes().endswith((b"\n", b"\r"))
    if not is_whole:
        raise InputError(
            f"{path}: was cut short or edited after the evaluation wrote it. Run the same ermas "
            "eval command again, which rewrites it from the finished trials."
        )
    return rows


def condition_lines(results: Results, with_worst_case: bool = True) -> Lines:
    """A line for each condition, and if there are several, one for the worst of them."""
    conditions = list(pd.DataFrame(results)["condition"].unique())
    worst = {WORST_CASE: conditions} if with_worst_case and len(conditions) > 1 else {}
    return {condition: [condition] for condition in conditions} | worst


def comparison_tables(results: Results) -> list[Table]:
    lines = condition_lines(results)
    tables = [mean_table(results, lines), difference_table(results, lines)]
    tables += [regret_table(results), regret_table(results, is_exact=False)]
    return [table for table in tables if table]


def verdict(results: Results) -> str | None:
    """Which of several planners did best in its worst condition, and whether that may be chance."""
    conditions = list(pd.DataFrame(results)["condition"].unique())
    values = worst_cases(results, {WORST_CASE: conditions})[WORST_CASE].dropna()
    ranked = values.groupby("method").mean().sort_values(ascending=False, kind="stable").index
    if len(ranked) < 2 or (gains := (values[ranked[0]] - values[ranked[1]]).dropna()).empty:
        return None
    lead, where = estimate(gains.tolist()), " in its worst condition" * (len(conditions) > 1)
    is_sure = lead.margin is not None and lead.mean > lead.margin
    return (
        f"{ranked[0]} has the highest return{where}, {mean_text(list(values[ranked[0]]))}. Its "
        f"lead over {ranked[1]} is {lead.text()}{'' if is_sure else ', which may be chance'}."
    )


def mean_table(
    results: Results,
    lines: Lines,
    column: str = "planner_return",
    name: str = "The planner's return",
) -> Table:
    return _table(f"{name}: mean over seeds ± 95% t-interval", worst_cases(results, lines, column))


def difference_table(results: Results, lines: Lines) -> Table | None:
    """Each method's gain over `ppo`, or without that over the first method."""
    values = worst_cases(results, lines)
    methods = values.index.unique("method")
    if len(methods) < 2:
        return None
    baseline = BASELINE if BASELINE in methods else methods[0]
    others = values.drop(index=baseline, level="method")
    paired = values.loc[baseline].reindex(others.index.get_level_values("seed"))
    title = f"Gain over {baseline}, paired by seed: mean ± 95% t-interval"
    return _table(title, others - paired.to_numpy(), "+")


def regret_table(results: Results, is_exact: bool = True) -> Table | None:
    """The exact regrets, or else the lower bounds."""
    lines = condition_lines(results, with_worst_case=False)
    values = worst_cases(results, lines, "max_regret" if is_exact else "regret_at_least")
    if values.isna().all(axis=None):
        return None
    kind = "exact" if is_exact else "a lower bound"
    title = f"The test agents' largest regret ({kind}): mean over seeds ± 95% t-interval"
    return _table(title, values, prefix="" if is_exact else "at least ")


def outcome_table(results: Results, outcomes: Mapping[str, str]) -> Table | None:
    """`outcomes` are the metrics that a game names, such as the economy's equality, by column."""
    frame = pd.DataFrame(results)
    if not (shown := {column: name for column, name in outcomes.items() if column in frame}):
        return None
    shown["agent_return"] = "agents' return"
    body = [
        [str(method), str(condition), *(mean_text(list(own[column])) for column in shown)]
        for (method, condition), own in frame.groupby(["method", "condition"], sort=False)
    ]
    header = ["method", "condition", *shown.values()]
    return Table("Outcomes: mean over seeds ± 95% t-interval", header, body, labels=2)


def caveats(results: Results) -> list[str]:
    """What the intervals do not cover, and what to know about the test agents."""
    notes = []
    frame = pd.DataFrame(results).reindex(columns=["method", "seed", "planner", "training_seed"])
    for method, own in frame.groupby("method", sort=False):
        seeds = own["seed"].nunique()
        if seeds == 1:
            notes.append(f"{method}: one seed gives no interval, so any difference may be chance.")
        elif own["planner"].nunique() < seeds and own["training_seed"].notna().any():
            notes.append(
                f"{method}: a trained planner is tested more than once, so the intervals leave "
                "out how much training varies."
            )
    return _notes_on_constants(results) + notes + _notes_on_agents(results)


def _notes_on_constants(results: Results) -> list[str]:
    columns = ["method", "constant", "constant_epsilon", "constant_found"]
    chosen = pd.DataFrame(results).reindex(columns=columns).dropna().drop_duplicates()
    return [
        f"{method} is {constant}, the best constant at ε = {epsilon:g}: {how}."
        for method, constant, epsilon, how in chosen.itertuples(index=False)
    ]


def _notes_on_agents(results: Results) -> list[str]:
    columns = ["method", "condition", "deviations", "beaten_by", "beaten_by_gain"]
    frame, notes = pd.DataFrame(results).reindex(columns=columns), []
    for method, own in frame.groupby("method", sort=False):
        checked = own["deviations"].isna().sum()
        if (beaten := own.dropna(subset="beaten_by")).empty:
            continue
        worst = beaten.sort_values("beaten_by_gain").iloc[-1]
        notes.append(
            f"Warning: against {method}, a constant action beats the test agents in {len(beaten)} "
            f"of {checked} trials. Under {worst['condition']}, one gains "
            f"{worst['beaten_by_gain']:,.4g} per episode by '{worst['beaten_by']}'. Agents that "
            "learn better may give the planner another return: try a larger general.episodes."
        )
    if deviating := list(frame.dropna(subset="deviations")["condition"].unique()):
        notes.append(
            f"Under {', '.join(deviating)}, returns and regret are in the game's own rewards. "
            "Regret there includes what deviating costs the agents, so it does not show how well "
            "they learned."
        )
    return notes


def mean_text(values: BySeed | Collection[float], sign: str = "") -> str:
    """The mean and interval of those values that are not NaN."""
    known = pd.Series(values, dtype=float).dropna()
    return estimate(known.tolist()).text(sign) if len(known) else "-"


def _table(title: str, values: pd.DataFrame, sign: str = "", prefix: str = "") -> Table:
    """`values` are as `worst_cases` gives them. Each method becomes a column."""
    columns = {}
    for method, own in values.groupby("method", sort=False):
        counts = sorted(set(own.count()) - {0}) or [0]
        seeds = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
        cells = [mean_text(own[line], sign) for line in values]
        columns[str(method)] = [*(cell if cell == "-" else prefix + cell for cell in cells), seeds]
    rows = zip([*values.columns, "seeds"], *columns.values(), strict=True)
    return Table(title, ["condition", *columns], [list(row) for row in rows])
