"""A folder belongs to one command, and a new result there keeps the earlier ones."""

import filecmp
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ermas.runs.files import writing
from ermas_envs.errors import InputError

EARLIER = "earlier"
MARKERS = {
    "train": ("resolved.yaml", "points"),
    "eval": ("bench.yaml",),
    "design": ("design.json", "searches"),
    "reproduce": (".figure.json",),
    "audit": ("audit.json",),
}
"""The files by which each command's folder is known, whether or not the command has finished."""

logger = logging.getLogger("ermas")


def commands_in(folder: Path) -> list[str]:
    """The commands whose results `folder` holds."""
    with writing(folder):
        return [
            command
            for command, names in MARKERS.items()
            if any((folder / name).exists() for name in names)
        ]


def check_folder(folder: Path, command: str) -> None:
    """Refuse a folder that holds another command's results, and none of this one's."""
    if (found := commands_in(folder)) and command not in found:
        raise InputError(
            f"{folder}: holds the results of another command, ermas {found[0]}. Give ermas "
            f"{command} a directory of its own."
        )


@contextmanager
def keeping_earlier_results(
    folder: Path, records: Sequence[str], others: Iterable[str] = ()
) -> Iterator[None]:
    """Write a new result inside `with`. The one that it replaces stays, in `earlier/N/`.

    `records` name the files that say what a result is, and `others` the rest of its files, such as
    plots. No copy is kept if the new records equal the old. The caller holds the folder's lock.
    """
    earlier = folder / EARLIER
    with writing(earlier):
        copies = [path for path in earlier.glob("*/") if path.name.isdecimal()]
        present = [name for name in records if (folder / name).is_file()]
        needs_copy = records[0] in present and not any(_agree(folder, c, present) for c in copies)
        copy = earlier / str(1 + max((int(path.name) for path in copies), default=0))
        if needs_copy:
            _copy_files(folder, copy, [*records, *others])
    yield
    if not needs_copy:
        return
    if _agree(folder, copy, present):
        with writing(earlier):
            shutil.rmtree(copy if len(list(earlier.iterdir())) > 1 else earlier)
    else:
        logger.info("The earlier results are kept in %s.", copy)


def _agree(first: Path, second: Path, names: list[str]) -> bool:
    filecmp.clear_cache()  # It would go by the files' sizes and times.
    return filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


def _copy_files(folder: Path, target: Path, names: Iterable[str]) -> None:
    """`target` appears whole or not at all. A name counts only if it is a file of `folder`."""
    partial, wanted = target.with_name(".partial"), set(names)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    for path in folder.iterdir():
        if path.name in wanted and path.is_file():
            shutil.copyfile(path, partial / path.name)
    partial.rename(target)
