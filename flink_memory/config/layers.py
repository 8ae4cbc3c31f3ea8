"""Merges layers of options, whose keys may be nested or dotted, into one configuration."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from flink_memory.api.options import AgentConfiguration, option_key
from flink_memory.errors import ConfigError
from flink_memory.memory.types.settings import SetSettings

Layer = AgentConfiguration | Mapping[Any, Any]

MEMORY = "long-term-memory"
SETS = f"{MEMORY}.sets"


class OptionError(ConfigError):
    """A mistake in the option `key`, by which a job file finds the line."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def merge(*layers: Layer) -> AgentConfiguration:
    """One configuration with dotted keys, in which later layers win. None takes a value away.

    The sets' options stay nested, under `long-term-memory.sets`.
    """
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in (layer.to_dict() if isinstance(layer, AgentConfiguration) else layer).items():
            for name, leaf in _flatten(option_key(key), value):
                if name.startswith(f"{SETS}."):
                    set_name, options = _set_options(name, leaf)
                    _overlay(merged.setdefault(SETS, {}).setdefault(set_name, {}), options)
                elif leaf is None:
                    merged.pop(name, None)
                else:
                    merged[name] = leaf
    return AgentConfiguration(merged)


def is_group(key: str) -> bool:
    """Whether options are nested under this key."""
    return key in (MEMORY, f"{MEMORY}.mem0", SETS)


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not is_group(key):
        yield key, value
    elif isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flatten(option_key(f"{key}.{name}"), inner)
    elif value is not None:
        raise OptionError(f"{key} must hold names with values, indented under it.", key)


def _is_set_option(name: Any) -> bool:
    return str(name).replace("-", "_") in {option.name for option in fields(SetSettings)}


def _set_options(key: str, value: Any) -> tuple[str, dict[str, Any]]:
    """A set's name and nested options. The name may hold dots: it ends before the first option's name."""
    parts = key.removeprefix(f"{SETS}.").split(".")
    end = next((at for at in range(1, len(parts)) if _is_set_option(parts[at])), None)
    if isinstance(value, Mapping):
        holds_options = parts[-1] != "attributes" and any(map(_is_set_option, value))
        end = len(parts) if end is None or holds_options else end
    elif end is None:
        end = len(parts) if value is None else len(parts) - 1
    if end == 0:
        raise OptionError(f"{key} must hold the set's options, indented under it.", key)
    given = {".".join(parts[end:]): value} if parts[end:] else value or {}
    options: dict[str, Any] = {}
    for name, inner in given.items():
        option, *path = str(name).split(".")
        for part in reversed(path):
            inner = {part: inner}
        _overlay(options, {option.replace("-", "_"): inner})
    return ".".join(parts[:end]), options


def _overlay(target: dict[str, Any], upper: Mapping[str, Any]) -> None:
    for name, value in upper.items():
        if isinstance(value, Mapping):
            if not isinstance(target.get(name), dict):
                target[name] = {}
            _overlay(target[name], value)
        else:
            target[name] = value
