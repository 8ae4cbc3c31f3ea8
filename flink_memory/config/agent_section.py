"""Reads the options in an `agent:` section of a job file, and keeps the line of each."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from flink_memory.api.options import option_key
from flink_memory.config import values
from flink_memory.config.layers import SETS, is_group
from flink_memory.config.options import read_option
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError

#: Set options that are not text, however they are spelt: `yes`, say, or a variable.
_SET_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("infer", "many", "pinned", "read_only"), values.boolean),
    **dict.fromkeys(("capacity", "limit", "messages", "min_reusability"), values.count(0)),
}


def option_nodes(section: Node) -> dict[str, Node]:
    """The section's nodes by dotted key."""
    found: dict[str, Node] = {}

    def gather(parent: Node, prefix: str) -> None:
        for name, node in parent.items().items():
            key = option_key(prefix + name)
            if is_group(key):
                gather(node, f"{key}.")
            elif key in found:
                raise node.error(f"{key!r} is already set on line {found[key].line}. Keep one.")
            else:
                found[key] = node

    gather(section, "")
    return found


def _set_option(node: Node) -> Any:
    if node.is_mapping:
        return {key: _set_option(child) for key, child in node.items().items()}
    if node.is_list:
        return [_set_option(child) for child in node.elements()]
    reader = _SET_READERS.get(node.name.rpartition(".")[2].replace("-", "_"))
    if reader and not node.is_empty:
        # What is not a number or a boolean is left for the set's own check.
        with suppress(ConfigError):
            return node.read(reader)
    return node.plain()


def option_layer(nodes: dict[str, Node]) -> dict[str, Any]:
    """The checked values of these nodes, as a layer for `merge`."""
    options: dict[str, Any] = {}
    for key, node in nodes.items():
        if key.startswith(f"{SETS}."):
            options[key] = _set_option(node)
        else:
            given = node.plain() if node.is_mapping or node.is_list or node.is_empty else node.text()
            with node.blamed():
                checked = read_option(key, given)
            # A duration keeps its unit.
            options[key] = given if isinstance(checked, float) else checked
    return options
