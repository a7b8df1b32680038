"""The comparison in Weights & Biases, as one more run in the group of its trials."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ermas.config import Config
from ermas.evaluation.results import RESULTS_FILE, Row
from ermas.evaluation.tables import Table
from ermas.runs.wandb_mirror import WandbMirror

logger = logging.getLogger("ermas")


def log_comparison(
    folder: Path, bench: Config, group: str | None, rows: Sequence[Row], table: Table
) -> None:
    """The directory is the record, so a failure here is only a warning."""
    try:
        import wandb

        mirror = WandbMirror(folder, bench.updated({"metadata.name": "comparison"}), group)
        by_method = wandb.Table(list(table.header), [list(row) for row in table.rows])
        by_seed = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        mirror.run.log({"comparison": by_method, "results": by_seed})
        mirror.close(failed=False)
    except Exception as error:
        logger.warning("W&B logging failed: %s. %s is not affected.", error, RESULTS_FILE)
