"""A run's metrics in Weights & Biases: online with a login, and otherwise offline."""

import logging
import os
import re
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ermas.config.schema import Metadata
from ermas.runs.files import plain, write_atomically
from ermas.runs.metrics import STEP_AXIS, Row

if TYPE_CHECKING:
    from wandb import Run

RUN_ID_FILE = "wandb-run-id"
CLOSED_FILE = "closed"
"""In the folder of each offline part that was not cut short."""
_PARTS = "wandb/offline-run-*"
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


class Described(Protocol):
    """What W&B is told about a run, as by a `Config`."""

    @property
    def metadata(self) -> Metadata: ...

    def to_dict(self) -> dict[str, Any]: ...


class WandbMirror:
    def __init__(self, run: Path, config: Described, group: str | None, axis: str = STEP_AXIS):
        self._folder = run.resolve()
        connection, recorded = _connection(), _recorded_id(run)
        identifier = recorded or connection.new_id()
        if recorded is None and not connection.is_disabled:
            write_atomically(run / RUN_ID_FILE, identifier + "\n")
        has_only_open_parts = any(self._folder.glob(_PARTS)) and not self._closed_parts()
        self.run = connection.start(
            identifier,
            dir=self._folder,
            config=plain(config.to_dict()),
            **_names(self._folder, config, group),
        )
        self.is_new = recorded is None or not (self.run.offline or self.run.resumed)
        self.is_new |= self.run.offline and has_only_open_parts
        # W&B drops rows whose own step goes backward, as it would after a resume.
        self.run.define_metric(axis)
        self.run.define_metric("*", step_metric=axis)
        if not (self.run.offline or self.run.disabled):
            logger.info("W&B: %s", self.run.url)

    def log(self, row: Row) -> None:
        self.run.log({key: value for key, value in plain(row).items() if value is not None})

    def summarise(self, summary: Row) -> None:
        self.run.summary.update(plain(summary))

    def close(self, failed: bool) -> None:
        offline = self.run.offline and not self.run.disabled
        part = Path(self.run.dir).parent
        self.run.finish(exit_code=int(failed))
        if offline:
            (part / CLOSED_FILE).touch()
            command = shlex.join(["wandb", "sync", *self._closed_parts()])
            logger.warning("W&B logged offline. To upload: %s", command)

    def _closed_parts(self) -> list[str]:
        """`wandb sync` stops at a part that a kill cut short. A later part has its rows again."""
        return sorted(str(path.parent) for path in self._folder.glob(f"{_PARTS}/{CLOSED_FILE}"))


class _Connection:
    """Shared by the runs of a process, so that a sweep waits for a dead server only once."""

    def __init__(self) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_INIT_TIMEOUT", SECONDS_TO_CONNECT)
        self._online = _logged_in()
        self._used_ids: set[str] = set()

    @property
    def is_disabled(self) -> bool:
        import wandb

        return wandb.setup().settings.mode == "disabled"

    def new_id(self) -> str:
        """`wandb agent` reads its trial's result from one run. The first new run gets that id."""
        import wandb

        settings = wandb.setup().settings
        taken = self._used_ids | ({wandb.run.id} if wandb.run else set())
        if settings.sweep_id and settings.run_id and settings.run_id not in taken:
            return settings.run_id
        return secrets.token_hex(6)

    def start(self, identifier: str, **arguments: Any) -> "Run":
        import wandb

        self._used_ids.add(identifier)
        arguments |= {"id": identifier, "resume": "allow", "reinit": "create_new"}
        if self.is_disabled:
            return wandb.init(settings=SETTINGS, **arguments)
        with _keeping_our_id(identifier):
            if self._online:
                try:
                    return wandb.init(settings=SETTINGS, **arguments)
                except Exception as error:
                    logger.warning(NO_CONNECTION, error)
                    self._online = False
                    # wandb's service holds on to the id of a start that failed.
                    wandb.setup().ensure_service().inform_finish(identifier)
            return wandb.init(settings=SETTINGS | OFFLINE_SETTINGS, **arguments)


@contextmanager
def _keeping_our_id(identifier: str) -> Iterator[None]:
    """In an agent's sweep, wandb gives every run the agent's id. Start the others outside it."""
    import wandb

    settings = wandb.setup().settings
    sweep = settings.sweep_id
    if identifier != settings.run_id:
        settings.sweep_id = None
    try:
        yield
    finally:
        settings.sweep_id = sweep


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


@cache
def _connection() -> _Connection:
    return _Connection()


def _recorded_id(run: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        identifier = (run / RUN_ID_FILE).read_text(encoding="utf-8-sig").strip()
        return identifier if re.fullmatch(r"[\w-]+", identifier) else None
    return None


def _names(run: Path, config: Described, group: str | None) -> dict[str, str | None]:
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
