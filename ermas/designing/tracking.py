"""A design's results in Weights & Biases, with ε as the horizontal axis."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ermas.config import Config
from ermas.config.schema import Metadata
from ermas.designing.record import DESIGN_FILE, PLOT_FILE, Record, flat
from ermas.designing.tables import NOMINAL, by_design
from ermas.runs.wandb_mirror import WandbMirror

logger = logging.getLogger("ermas")


@dataclass(frozen=True)
class _Described:
    metadata: Metadata
    values: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return self.values


def log_to_wandb(folder: Path, record: Record, config: Config | None) -> None:
    """The folder is the record, so a failure here is only a warning."""
    values = {key: record[key] for key in ("mechanism", "method", "effort", "seed", "identity")}
    values |= {"env": config.to_dict()["env"]} if config else {}
    try:
        import wandb

        described = _Described(config.metadata if config else Metadata(), values)
        mirror = WandbMirror(folder, described, None, axis="epsilon")
        others = {k: v for k, v in by_design(record).items() if not k.startswith("ε = ")}
        others["nominal_design"] = others.pop(NOMINAL)
        for index, row in enumerate(flat(record["rows"])):
            mirror.log(row | {f"{k}/worst_case": v[index]["worst_case"] for k, v in others.items()})
        rows = flat(record["comparison"])
        table = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        mirror.run.log({"comparison": table, "plot": wandb.Image(str(folder / PLOT_FILE))})
        mirror.summarise({"nominal_design": record["nominal_design"]})
        mirror.close(failed=False)
    except Exception as error:
        logger.warning("W&B logging failed: %s. %s is not affected.", error, DESIGN_FILE)
