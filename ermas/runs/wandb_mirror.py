"""A run's metrics in Weights & Biases: online with a login, and otherwise offline."""

import logging
import os
import re
import secrets
import shlex
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ermas.config import Config
from ermas.runs.files import plain, write_atomically
from ermas.runs.metrics import STEP_AXIS, Row

if TYPE_CHECKING:
    from wandb import Run

RUN_ID_FILE = "wandb-run-id"
DEFAULT_PROJECT = "ermas"
PLACEHOLDER_PROJECT = "YourProjectName"
LONGEST_NAME = 128
SECONDS_TO_CONNECT = "30"
NO_CONNECTION = "W&B did not connect (%s). Logging offline."

SETTINGS: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "finish_timeout": 120,
    "finish_timeout_raises": True,
}
OFFLINE_SETTINGS: dict[str, Any] = {
    "mode": "offline",
    "disable_git": True,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_stats_coreweave_metadata_base_url": "http://127.0.0.1:9",
}

logger = logging.getLogger("ermas")


class WandbMirror:
    def __init__(self, run: Path, config: Config, group: str | None) -> None:
        self._folder = run.resolve()
        identifier = _recorded_id(run)
        self.is_new = identifier is None
        self.run = _connection().start(
            identifier or _new_id(),
            dir=self._folder,
            config=plain(config.to_dict()),
            **_names(self._folder, config, group),
        )
        if self.is_new and not self.run.disabled:
            write_atomically(run / RUN_ID_FILE, self.run.id + "\n")
        # W&B drops rows whose own step goes backward, as it would after a resume.
        self.run.define_metric(STEP_AXIS)
        self.run.define_metric("*", step_metric=STEP_AXIS)
        if not (self.run.offline or self.run.disabled):
            logger.info("W&B: %s", self.run.url)

    def log(self, row: Row) -> None:
        self.run.log({key: value for key, value in plain(row).items() if value is not None})

    def summarise(self, summary: Row) -> None:
        self.run.summary.update(plain(summary))

    def close(self, failed: bool) -> None:
        offline = self.run.offline and not self.run.disabled
        self.run.finish(exit_code=int(failed))
        if offline:
            parts = sorted(str(path) for path in self._folder.glob("wandb/offline-run-*"))
            logger.warning(
                "W&B logged offline. To upload: %s", shlex.join(["wandb", "sync", *parts])
            )


class _Connection:
    """Shared by the runs of a process, so that a sweep waits for a dead server only once."""

    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_INIT_TIMEOUT", SECONDS_TO_CONNECT)
        self._online = _logged_in()

    def start(self, identifier: str, **arguments: Any) -> "Run":
        import wandb

        arguments |= {"resume": "allow", "reinit": "create_new"}
        if wandb.setup().settings.mode == "disabled":
            return wandb.init(id=identifier, settings=SETTINGS, **arguments)
        if self._online:
            try:
                return wandb.init(id=identifier, settings=SETTINGS, **arguments)
            except Exception as error:
                logger.warning(NO_CONNECTION, error)
                # wandb holds on to the id of a start that failed.
                self._online, identifier = False, _new_id()
        return wandb.init(id=identifier, settings=SETTINGS | OFFLINE_SETTINGS, **arguments)


def _logged_in() -> bool:
    """Whether there is a login and the server accepts it. Without one, nothing is contacted."""
    import wandb

    if wandb.run is not None:
        return not wandb.run.offline
    if wandb.setup().settings.mode in ("offline", "dryrun", "disabled"):
        return False
    try:
        return wandb.login(prompt=False)
    except Exception as error:
        logger.warning(NO_CONNECTION, error)
        return False


def _new_id() -> str:
    return secrets.token_hex(6)


@cache
def _connection() -> _Connection:
    return _Connection()


def _recorded_id(run: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        identifier = (run / RUN_ID_FILE).read_text(encoding="utf-8-sig").strip()
        return identifier if identifier.isalnum() else None
    return None


def _names(run: Path, config: Config, group: str | None) -> dict[str, str | None]:
    """Each comes from `metadata`, else from W&B's own variable, else from a default."""
    given, variable = config.metadata, os.environ.get
    project = None if given.project == PLACEHOLDER_PROJECT else given.project
    project = project or variable("WANDB_PROJECT") or DEFAULT_PROJECT
    name = given.name or variable("WANDB_NAME")
    if name and group:  # Runs of one group share their metadata, and need telling apart.
        name = f"{name}/{run.name}"
    chosen_group = given.group or variable("WANDB_RUN_GROUP") or group or given.experiment
    return {
        "project": re.sub(r"[/\\#?%:]", "-", str(project))[:LONGEST_NAME],
        "entity": given.entity or None,
        "group": str(chosen_group)[:LONGEST_NAME] if chosen_group else None,
        "name": str(name or run.name)[-LONGEST_NAME:],
    }
