"""Layers of settings, merged and checked into `Options`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from flink_memory.api.options import AgentConfiguration, option_key
from flink_memory.config import values
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError, InputError
from flink_memory.memory.types.settings import SetSettings

Layer = AgentConfiguration | Mapping[Any, Any]

MEMORY = "long-term-memory"
SETS = f"{MEMORY}.sets"
BACKEND = f"{MEMORY}.backend"

#: The last part of a key is its field in `Options`.
_READERS: dict[str, Callable[[Any], Any]] = {
    "job-identifier": values.text,
    "error-handling-strategy": values.one_of("fail", "dead-letter"),
    "max-retries": values.count(0),
    "run-timeout": values.timeout,
    "max-in-flight": values.count(1),
    "max-inbox": values.count(1),
    "max-inbox-size": values.size,
    "max-journal-size": values.size,
    "commit-timeout": values.timeout,
    "model-outage-timeout": values.timeout,
    "short-term-ttl": values.timeout,
    "tombstone-ttl": values.timeout,
    "allow-store-mismatch": values.boolean,
    f"{MEMORY}.chat-model-setup": values.text,
    f"{MEMORY}.embedding-model-setup": values.text,
    f"{MEMORY}.vector-store": values.text,
    f"{MEMORY}.reranker": values.text,
    f"{MEMORY}.async-compaction": values.boolean,
    BACKEND: values.one_of("external-vector-store"),
}


class OptionError(ConfigError):
    """A mistake in the option `key`, by which a job file finds the line."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


@dataclass(frozen=True)
class Options:
    """Every option, checked. Durations are seconds, sizes are bytes, and resources are names."""

    job_identifier: str | None = None
    error_handling_strategy: str = "fail"
    max_retries: int = 2
    run_timeout: float = 600
    max_in_flight: int = 256
    max_inbox: int = 10_000
    max_inbox_size: int = 64 << 20
    max_journal_size: int = 512 << 20
    commit_timeout: float = 120
    model_outage_timeout: float = 300
    short_term_ttl: float | None = None
    tombstone_ttl: float = 3600
    allow_store_mismatch: bool = False
    chat_model_setup: str | None = None
    embedding_model_setup: str | None = None
    vector_store: str | None = None
    reranker: str | None = None
    async_compaction: bool = True
    sets: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def has_memory(self) -> bool:
        """Whether the agent has long-term memory."""
        return self.vector_store is not None

    @classmethod
    def of(cls, *layers: Layer) -> Options:
        """Check the layers, lowest first. Keys of the user's own are passed over."""
        checked: dict[str, Any] = {}
        for key, value in merge(*layers).to_dict().items():
            if key == SETS:
                checked["sets"] = value
            elif key in _READERS or key.startswith(f"{MEMORY}."):
                checked[key.rpartition(".")[2].replace("-", "_")] = read_option(key, value)
        checked.pop("backend", None)
        return cls(**checked)

    def check_sets(self) -> None:
        """Check each set's options. This imports any `redact` function that they name."""
        for name, options in self.sets.items():
            try:
                SetSettings.from_options(options)
            except (ConfigError, InputError) as error:
                raise OptionError(f"Memory set {name!r}: {error}", f"{SETS}.{name}") from None


def read_option(key: str, value: Any) -> Any:
    """The checked value of one of our options."""
    if key not in _READERS:
        known = [*_READERS, SETS]
        by_ending = {name.rpartition(".")[2]: name for name in known}
        if key.startswith(f"{MEMORY}.") or not values.nearest(key, known, 0.75):
            best = values.nearest(key.rpartition(".")[2], by_ending)
            hint = f"Did you mean {by_ending[best]!r}?" if best else f"Choose from: {', '.join(known)}."
        else:
            hint = values.advice(key, known)
        raise OptionError(f"Unknown option {key!r}. {hint}", key)
    try:
        return _READERS[key](value)
    except ConfigError as error:
        raise OptionError(f"{key} {error}", key) from None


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


def flink_layer() -> dict[str, Any]:
    """The `agent:` section of the config.yaml in FLINK_CONF_DIR, or else in FLINK_HOME/conf."""
    home = os.environ.get("FLINK_HOME")
    folder = os.environ.get("FLINK_CONF_DIR") or (home and Path(home, "conf"))
    if not folder or not (path := Path(folder, "config.yaml")).is_file():
        return {}
    layer: dict[str, Any] = {}
    for key, node in Node.load(path).items().items():
        if key == "agent":
            layer.update({name: inner.plain() for name, inner in node.items().items()})
        elif key.startswith("agent."):
            layer[key.removeprefix("agent.")] = node.plain()
    try:
        Options.of(layer)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return layer
