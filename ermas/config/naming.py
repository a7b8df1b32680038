"""Which method a config names, and which keys of the `ermas` section each method reads.

`method` is the name. The published `ermas.use_ermas` and `ermas.gradients` are turned into it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from ermas.config.messages import blame
from ermas.config.schema import Settings
from ermas.config.tree import Key, Tree, is_override, key_in, locate, place_of

_SAMPLED, _PAPER = ("ermas", "ermas_paper"), ("ermas_paper",)
READERS: dict[str, tuple[str, ...]] = {
    "epsilon_fractions": _SAMPLED,
    "robustness": (*_SAMPLED, "exact"),
    "team_restart_iterations": (*_SAMPLED, "ppo"),
    "inner_main_iterations": _SAMPLED,
    "initial_lambda": _SAMPLED,
    "freeze_alpha": _SAMPLED,
    "exploration": ("ermas",),
    "restart_in_turn": ("ermas",),
    "temperature": ("ermas",),
    **dict.fromkeys(("alpha_lr", "regret", "mix", "inner_me_iterations"), _PAPER),
    **dict.fromkeys(("use_me_trainers", "use_me_weight_sync", "use_meta", "metascale"), _PAPER),
    "episodes_per_sweep": ("exact",),
}
"""The keys that only some of the built-in methods read. A user's method may read any."""
_ONLY_IN_THE_PAPERS_FILES = {"parallel", "penalty"}
_IN_EVERY_RESOLVED_FILE = {"use_me_weight_sync", "metascale", "mix", "log_exact_regret"}


def with_named_method(tree: Tree, published: bool = False) -> Tree:
    """The tree with `method` in place of the switches, in its stages too.

    With `published`, `use_ermas: true` stands for the published method.
    """
    meaning = "ermas_paper" if published else "ermas"
    named: Tree = _named(tree, meaning, None)
    if isinstance(stages := tree.get("stages"), list):
        named["stages"] = [_named(stage, meaning, named.get("method")) for stage in stages]
    return named


def _named(tree: Any, meaning: str, inherited: Any) -> Any:
    section = tree.get("ermas") if isinstance(tree, dict) else None
    if not isinstance(section, dict):
        return dict(tree) if isinstance(tree, dict) else tree
    method, switch = tree.get("method") or inherited, section.get("use_ermas")
    if (gradients := section.get("gradients")) not in (None, "sampled", "exact"):
        raise blame(tree, ("ermas", "gradients"), "must be sampled or exact. Better, set method.")
    named = {**tree, "ermas": {key: value for key, value in section.items() if key != "gradients"}}
    if not is_built_in(method or "ppo"):
        return named
    if switch in (False, 0):
        return _with_method(named, "ppo", key_in(section, "use_ermas"))
    if gradients == "exact":
        return _with_method(named, "exact", key_in(section, "gradients"))
    if gradients == "sampled" and method == "exact":
        return _with_method(named, meaning, key_in(section, "gradients"))
    if switch in (True, 1) and method in (None, "ppo"):
        return _with_method(named, meaning, key_in(section, "use_ermas"))
    return named


def _with_method(tree: Tree, name: str, cause: str) -> Tree:
    others = {key: value for key, value in tree.items() if key != "method"}
    return {**others, Key("method", place_of(cause)): name}


def is_built_in(method: Any) -> bool:
    return isinstance(method, str) and ":" not in method


def _section(tree: Tree) -> Tree:
    return section if isinstance(section := tree.get("ermas"), dict) else {}


def _is_complete(tree: Tree) -> bool:
    """Whether it lists every method's keys, as the paper's files and `resolved.yaml` do."""
    keys = _section(tree).keys()
    return not keys.isdisjoint(_ONLY_IN_THE_PAPERS_FILES) or keys >= _IN_EVERY_RESOLVED_FILE


def is_published(tree: Tree) -> bool:
    """Whether it is one of the paper's files, or the `resolved.yaml` of a run of their method."""
    if not _section(tree).keys().isdisjoint(_ONLY_IN_THE_PAPERS_FILES):
        return True
    stages = [stage for stage in tree.get("stages") or () if isinstance(stage, dict)]
    if methods := [part["method"] for part in (tree, *stages) if part.get("method")]:
        return "ermas_paper" in methods
    return _is_complete(tree) and not is_override(locate(tree, ("ermas", "use_ermas"))[0])


def uses_ermas(tree: Tree) -> bool:
    """In any of its stages."""
    parts = [tree, *(stage for stage in tree.get("stages") or () if isinstance(stage, dict))]
    return any(_section(part).get("use_ermas") is True or part.get("method") for part in parts)


def check_one_name(tree: Tree, source: str) -> None:
    """Refuse a file whose `method` and `use_ermas` disagree."""
    method, switch = tree.get("method"), _section(tree).get("use_ermas")
    if is_built_in(method) and isinstance(switch, bool) and switch == (method == "ppo"):
        problem = f"contradicts method: {method}. Remove this key."
        raise blame(tree, ("ermas", "use_ermas"), problem, source)


def check_keys_are_read(tree: Tree, configs: Iterable[Settings], source: str) -> None:
    """Refuse a key that none of these configs' methods reads.

    A file's keys pass if an option has changed its method, if it lists all methods' keys, or if it
    switches its `ermas` section off with `use_ermas: false`.
    """
    methods = {name for config in configs for name in _method_names(config)}
    places = (locate(tree, path) for path in [("method",), ("ermas", "use_ermas")])
    is_excused = _is_complete(tree) or any(given and is_override(p) for p, _, given in places)
    is_excused |= _section(tree).get("use_ermas") is False and "gradients" not in _section(tree)
    for key, value in _section(tree).items():
        readers = ("exact",) if (key, value) == ("gradients", "exact") else READERS.get(key)
        is_read = any(name in (readers or ()) or not is_built_in(name) for name in methods)
        if readers and not is_read and (is_override(place_of(key)) or not is_excused):
            problem = (
                f"only the method {' or '.join(readers)} reads it, and this run uses "
                f"{' and '.join(sorted(methods))}. Remove it, or set method: {readers[0]}."
            )
            raise blame(tree, ("ermas", key), problem, source)


def _method_names(config: Settings) -> Iterator[str]:
    for stage in config.stages or [config]:
        yield stage.method.name if stage.method else config.method_name
