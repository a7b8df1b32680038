"""YAML text to a tree that knows its lines. Scalars stay text: `spelling.py` interprets them."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from ermas.config.spelling import MAX_DEPTH, Unquoted
from ermas.config.tree import Items, Key, KeyPath, Tree, dotted, key_in, place_of, refusal
from ermas_envs.errors import InputError
from ermas_envs.text_files import decode

MAX_BYTES = 2**20
MAX_NODES = 100_000

# Text copied from a web page has no-break spaces in its indentation and after its colons.
_PASTED_SPACES = re.compile(r"(?:^|(?<=[:-]))[ \xa0]+", re.MULTILINE)
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGS = {"str", "int", "float", "bool", "null", "seq", "map", "merge", "python/tuple"}


def read_file(path: Path) -> Tree:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read this config: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a config may be at most 1 MB. Is this the right file?")
    text = _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), decode(content))
    tree = read_text(text, lambda line: f"{path}:{line + 1}")
    if tree and not isinstance(tree, dict):
        raise InputError(f"{path}:1: a config is a set of sections, such as `env:` and `trainer:`.")
    return tree or {}


def read_text(text: str, place: Callable[[int], str]) -> Any:
    """One YAML document. `place` names a line, counted from 0."""
    try:
        return _Builder(YAML(typ="safe", pure=True).parse(text), place).document()
    except MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        raise refusal(place(line), _syntax_problem(error, text, line)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position)
        raise refusal(place(line), "holds a control character. Save it as plain text.") from None


def _syntax_problem(error: MarkedYAMLError, text: str, line: int) -> str:
    if "\t" in "".join(text.splitlines()[line : line + 1]):
        return "YAML does not allow a tab here. Use spaces."
    if "".join(text.splitlines()[line : line + 1]).startswith("```"):
        return "this Markdown fence is not YAML. Remove the lines that start with ```."
    start = error.context_mark.line if error.context_mark else line
    context = f" ({error.context} from line {start + 1})" if start != line else ""
    return f"not valid YAML: {error.problem}{context}. Check the indentation, colons and quotes."


class _Builder:
    """Builds from parser events, so that the limits apply before anything is expanded."""

    def __init__(self, stream: Iterator[Any], place: Callable[[int], str]):
        self.stream, self.place = stream, place
        self.nodes = 0
        self.deepest = 0
        self.anchors: dict[str, tuple[Any, int, int]] = {}

    def document(self) -> Any:
        found = None
        for event in self.stream:
            if isinstance(event, events.NodeEvent) and (value := self.value(event, ())) != "":
                if found is not None:
                    raise refusal(self.at(event), "a second YAML document starts here. Keep one.")
                found = value
        return found

    def at(self, event: Any) -> str:
        return self.place(event.start_mark.line)

    def value(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self.anchors:
                raise refusal(self.at(event), f"*{event.anchor} has no finished anchor above it.")
            value, nodes, height = self.anchors[event.anchor]
            self.count(event, nodes, len(path) + height)
            return value
        nodes_before, deepest_before, self.deepest = self.nodes, self.deepest, 0
        self.count(event, 1, len(path))
        value = self.content(event, path)
        if event.anchor:
            self.anchors[event.anchor] = value, self.nodes - nodes_before, self.deepest - len(path)
        self.deepest = max(self.deepest, deepest_before)
        return value

    def count(self, event: Any, nodes: int, depth: int) -> None:
        self.nodes += nodes
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise refusal(self.at(event), f"nested more than {MAX_DEPTH} levels deep.")
        if self.nodes > MAX_NODES:
            raise refusal(self.at(event), f"more than {MAX_NODES:,} nodes, with aliases expanded.")

    def content(self, event: Any, path: KeyPath) -> Any:
        if event.tag and (tag := str(event.tag).removeprefix(_STANDARD_TAG)) not in _TAGS:
            raise refusal(self.at(event), f"{dotted(path)}: the YAML tag {tag} is not supported.")
        if isinstance(event, events.MappingStartEvent):
            return self.mapping(path)
        if isinstance(event, events.SequenceStartEvent):
            items: list[Any] = []
            places = []
            for child in self.children():
                places.append(self.at(child))
                items.append(self.value(child, (*path, len(items))))
            return Items(items, places)
        if "\N{REPLACEMENT CHARACTER}" in event.value:
            raise refusal(self.at(event), f"{dotted(path)}: unreadable text. Save it as UTF-8.")
        is_text = event.style or str(event.tag) == f"{_STANDARD_TAG}str"
        return event.value if is_text else Unquoted(event.value)

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.stream), events.CollectionEndEvent):
            yield event

    def mapping(self, path: KeyPath) -> Tree:
        own: Tree = {}
        inherited: Tree = {}
        for event in self.children():
            name = self.value(event, (*path, "?"))
            if not isinstance(name, str):
                raise refusal(self.at(event), f"a key in {dotted(path) or 'the file'} is not text.")
            if name in own:
                first = place_of(key_in(own, name))
                problem = f"duplicate key {dotted((*path, name))}, first at {first}. Keep one."
                raise refusal(self.at(event), problem)
            value = self.value(next(self.stream), (*path, name))
            if name != "<<":
                own[Key(name, self.at(event))] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise refusal(self.at(event), "<< merges mappings, as in `<<: *anchor`.")
                inherited |= {key: item for key, item in source.items() if key not in inherited}
        return {key: item for key, item in inherited.items() if key not in own} | own
