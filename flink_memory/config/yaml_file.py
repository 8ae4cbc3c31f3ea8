"""A YAML file as a tree whose nodes know their line, and read `${NAME}` from the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from flink_memory.config import secrets, values
from flink_memory.errors import ConfigError

T = TypeVar("T")

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
#: Counted with every alias written out.
MAX_VALUES = 50_000

_TAG = "tag:yaml.org,2002:"
_VARIABLE = re.compile(r"\$(\$?)\{(plain:)?([A-Za-z_]\w*)(?::-([^{}\n]*))?\}")
#: Only plain decimals are numbers. YAML 1.1 would also read 007 as 7, and 12:30 as 750.
_NUMBER = re.compile(r"-?(0|[1-9][\d_]{0,30})(\.\d+)?([eE][-+]?\d{1,3})?")
#: A variable's punctuation hides behind noncharacters during parsing, so `{key: ${KEY}}` needs no quotes.
_HIDE = str.maketrans("{}[],?", "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5")
_SHOW = {hidden: shown for shown, hidden in _HIDE.items()}


class _Loader(yaml.SafeLoader):
    """Stops early at a document that is too deep, or too large once its aliases are written out."""

    def __init__(self, text: str) -> None:
        for reference in (_VARIABLE, secrets.REFERENCE):
            text = reference.sub(lambda found: found[0].translate(_HIDE), text)
        super().__init__(text)
        self.depth = self.count = self.deepest = 0
        self.extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        before, outer = self.count, self.deepest
        self.depth = self.deepest = self.depth + 1
        self._check(event)
        node = super().compose_node(parent, index)
        assert node is not None
        if isinstance(event, yaml.AliasEvent):
            # An alias inside its own anchor has no extent yet, and no end.
            count, height = self.extents.get(node, (0, MAX_DEPTH))
            self.count += count
            self.deepest += height
        else:
            self.count += 1
            self.extents[node] = (self.count - before, self.deepest - self.depth)
        self._check(event)
        self.depth, self.deepest = self.depth - 1, max(outer, self.deepest)
        return node

    def compose_scalar_node(self, anchor: Any) -> Any:
        node = super().compose_scalar_node(anchor)
        node.value = node.value.translate(_SHOW)
        return node

    def _check(self, event: yaml.Event) -> None:
        if self.deepest > MAX_DEPTH or self.count > MAX_VALUES:
            problem = f"the limits are {MAX_DEPTH} levels and {MAX_VALUES:,} values, with aliases written out"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Node:
    """One value of the file. Its errors name the file and the line."""

    path: Path
    name: str
    line: int
    node: yaml.Node
    #: After `guarded`, the dotted name from there on.
    setting: str | None = None

    @classmethod
    def load(cls, path: Path) -> Node:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise ConfigError(f"{path} is larger than 1 MiB. Is it the right file?")
            text = data.decode("utf-8-sig")
            root = _Loader("\n".join(map(_tidy, text.split("\n")))).get_single_node()
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
        except (UnicodeDecodeError, yaml.reader.ReaderError):
            raise ConfigError(f"{path} is not plain UTF-8 text. Save it as UTF-8.") from None
        except yaml.MarkedYAMLError as error:
            raise ConfigError(_syntax_error(path, error)) from None
        return cls(path, "the file", 1, root or yaml.ScalarNode(f"{_TAG}null", ""))

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {self.line}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give the block's errors this node's place."""
        try:
            yield
        except ConfigError as error:
            raise self.error(str(error)) from error.__cause__

    def guarded(self) -> Node:
        """The same, in which a credential's `${NAME}` becomes `${secret:NAME}`, and so stays out of a job."""
        return replace(self, setting=self.name)

    @property
    def is_empty(self) -> bool:
        return self.node.tag == f"{_TAG}null"

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def items(self) -> dict[str, Node]:
        """A mapping's values by key, with `<<` merges applied."""
        if self.is_empty:
            return {}
        if not self.is_mapping:
            raise self.error(f"{self.name} must hold names with values, as in 'name: value'.")
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in self.node.value:
            setting = self.setting and f"{self.setting}.{key.value}"
            child = Node(self.path, str(key.value), key.start_mark.line + 1, value, setting)
            if not isinstance(key, yaml.ScalarNode):
                raise child.error(
                    "A name must be plain text. Put quotes around a value that starts with '{'."
                )
            if key.tag == f"{_TAG}merge":
                for source in child.elements():
                    merged = source.items() | merged
            elif child.name in own:
                raise child.error(f"{child.name!r} is already set on line {own[child.name].line}. Keep one.")
            else:
                own[child.name] = child
        return merged | own

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, Node]:
        """A mapping with a fixed set of keys, in which '-' and '_' are alike.

        Empty values are left out, except that an entry may be named `null`.
        """
        spellings = {name.replace("_", "-"): name for name in known}
        found: dict[str, Node] = {}
        for key, child in self.items().items():
            name = spellings.get(key.replace("_", "-"))
            if name is None:
                raise child.error(f"Unknown key {key[:60]!r} in {self.name}. {values.advice(key, known)}")
            if name in found:
                raise child.error(f"{name!r} is already set on line {found[name].line}. Keep one.")
            if not child.is_empty or name == "name":
                found[name] = child
        for name in required:
            if name not in found:
                raise self.error(f"{name!r} is missing from {self.name}.")
        return found

    def elements(self) -> list[Node]:
        """A list's values. A single value stands for a list of one."""
        if not self.is_list:
            return [] if self.is_empty else [self]
        return [replace(self, line=item.start_mark.line + 1, node=item) for item in self.node.value]

    def named_elements(self) -> list[Node]:
        """The entries of a list, each of which has a `name` of its own."""
        found: dict[str, Node] = {}
        for item in self.elements():
            if not item.is_mapping or "name" not in item.items():
                raise item.error(f"Each entry of {item.name} needs a name, as in '- name: example'.")
            name = item.items()["name"].word()
            if name in found:
                raise item.error(f"The name {name!r} is already used on line {found[name].line}. Rename one.")
            found[name] = item
        return list(found.values())

    def text(self) -> str:
        """A single value as it was typed, with the environment's variables filled in."""
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error(f"{self.name} must be a single value.")
        if not self.node.tag.startswith(_TAG) or self.node.tag.startswith(f"{_TAG}python"):
            raise self.error(f"{self.name} has a YAML tag. Put quotes around a value that starts with '!'.")
        return _VARIABLE.sub(self._variable, self.node.value)

    def _variable(self, found: re.Match[str]) -> str:
        escaped, plain, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if default is None and name not in os.environ:
            raise self.error(
                f"The environment variable {name} is not set. Set it, or write ${{{name}:-default}}."
            )
        if not (value := os.environ.get(name)):
            return default or ""
        before = found.string[: found.start()]
        if self.setting and not plain and secrets.is_credential(self.setting, before, name, value):
            return f"${{secret:{name}}}"
        return value

    def word(self) -> str:
        """A single value that is not empty."""
        return self.read(values.text)

    def read(self, reader: Callable[[Any], T]) -> T:
        """A single value, through one of the readers in `values`."""
        text = self.text()
        try:
            return reader(text)
        except ConfigError as error:
            raise self.error(f"{self.name} {error}") from None

    def plain(self) -> Any:
        """The value as dicts, lists, text, numbers, booleans and None."""
        if self.is_mapping:
            return {key: child.plain() for key, child in self.items().items()}
        if self.is_list:
            return [child.plain() for child in self.elements()]
        if self.is_empty:
            return None
        text = self.text()
        if self.node.tag == f"{_TAG}bool" and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if self.node.tag in (f"{_TAG}int", f"{_TAG}float") and (number := _NUMBER.fullmatch(text)):
            return (float if number[2] or number[3] else int)(text.replace("_", ""))
        return text


def _tidy(line: str) -> str:
    """Without tabs at the end, or the no-break spaces that a line copied from a web page has at its start."""
    line = re.sub(r"^[ \xa0-]*(?:[\w.-]+:[ \xa0]*)?", lambda found: found[0].replace("\xa0", " "), line)
    return line.rstrip("\r\t ")


def _syntax_error(path: Path, error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own message quotes the line, which may hold a secret."""
    mark = error.problem_mark or error.context_mark
    assert mark is not None
    problem = ", ".join(filter(None, [error.context, error.problem]))
    if "'\\t'" in problem:
        problem = "it has a tab. Use spaces"
    return f"{path}, line {mark.line + 1}: Cannot read this YAML: {problem}."
