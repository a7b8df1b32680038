"""A run copies its config, but not the module beside it. Its records say where that lies."""

from contextlib import suppress
from itertools import chain
from pathlib import Path

from ermas.config.reading import read_file
from ermas.config.tree import Tree, merge
from ermas_envs.errors import InputError

_RECORDS = ("resolved.yaml", "points/*/resolved.yaml")


def with_recorded_module(tree: Tree, folder: Path) -> Tree:
    """`tree` with the `env.factory_file` of the run in `folder`, unless the module is there too."""
    env = tree.get("env")
    if not isinstance(env, dict) or not isinstance(env.get("factory"), str):
        return tree
    from ermas_envs.external.factories import module_file, within

    if "factory_file" in env or module_file(env["factory"].rpartition(":")[0], within(folder)):
        return tree
    for record in chain.from_iterable(map(folder.glob, _RECORDS)):
        with suppress(InputError, KeyError, TypeError):
            file = read_file(record)["env"]["factory_file"]
            return dict(merge(tree, {"env": {"factory_file": file}}))
    return tree
