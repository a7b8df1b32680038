"""A `ckpts` folder. Checkpoints enter and leave it by one rename, so none is ever seen in part."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from ermas.runs.checkpoints import (
    RECORD_FILE,
    Checkpoint,
    DamagedError,
    encode_checkpoint,
    read_checkpoint,
    read_record,
    step_folders,
)
from ermas.runs.files import sync_directory, write_atomically, write_durably, writing
from ermas_envs.errors import InputError

logger = logging.getLogger("ermas")


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, checkpoint: Checkpoint, keep: bool) -> Path:
        target = self.folder / f"step-{checkpoint.timesteps}"
        files = encode_checkpoint(checkpoint, keep or _is_kept(target))
        with writing(target):
            if _holds(target, files):
                write_atomically(target / RECORD_FILE, files[RECORD_FILE])
            else:
                self._publish(target, files)
            older = [
                path
                for step, path in step_folders(self.folder).items()
                if step < checkpoint.timesteps
            ]
            for path in older[1:]:
                if not _is_kept(path):
                    self._remove(path)
        return target

    def newest(self) -> tuple[Checkpoint | None, list[str]]:
        """The newest intact checkpoint, and what is wrong with each newer one."""
        damage: list[str] = []
        for path in step_folders(self.folder).values():
            try:
                return read_checkpoint(path), damage
            except DamagedError as error:
                damage.append(str(error))
        if damage:
            raise InputError(
                f"{self.folder}: every checkpoint is damaged ({damage[0]}). "
                "Restore one from a copy, or start again in a new directory."
            )
        return None, damage

    def rewind(self) -> Checkpoint | None:
        """Like `newest`, and set the damaged ones aside, since the run will write them again."""
        checkpoint, damage = self.newest()
        if checkpoint is None:
            return None
        step = checkpoint.timesteps
        for problem in damage:
            logger.warning(
                "%s. This checkpoint is damaged: continuing from step %d.", problem, step
            )
        for other, path in step_folders(self.folder).items():
            if other > step:
                with writing(path):
                    self._rename(path, f"set-aside-{path.name}")
        return checkpoint

    def _publish(self, target: Path, files: dict[str, bytes]) -> None:
        partial = self.folder / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            for name, content in files.items():
                write_durably(partial / name, content)
            sync_directory(partial)
            if target.exists():
                self._remove(target)
            self._rename(partial, target.name)
            sync_directory(self.folder.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _remove(self, path: Path) -> None:
        shutil.rmtree(self._rename(path, ".removed"), ignore_errors=True)

    def _rename(self, path: Path, name: str) -> Path:
        target = self.folder / name
        shutil.rmtree(target, ignore_errors=True)
        path.rename(target)
        sync_directory(self.folder)
        return target


def _is_kept(folder: Path) -> bool:
    with suppress(DamagedError):
        return bool(read_record(folder)["keep"])
    return False


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    """Whether `folder` has these very tensors already, as when a run ends right after a save."""
    return all(
        (folder / name).is_file() and (folder / name).read_bytes() == content
        for name, content in files.items()
        if name != RECORD_FILE
    )
