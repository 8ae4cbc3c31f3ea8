"""The options of an agent. Each is one field, whose docstring describes it in the job file's schema."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import timedelta, tzinfo
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, ValidationError

from flink_memory.chat.retention import microseconds
from flink_memory.config import values
from flink_memory.config.fields import (
    Boolean,
    Count,
    PositiveCount,
    Size,
    Text,
    Timeout,
    choice,
    dashed,
    first_error,
    single,
)
from flink_memory.config.layers import MEMORY, SETS, Layer, OptionError, merge
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError, InputError
from flink_memory.inputs import times
from flink_memory.memory.types.settings import SetSettings


def _chat_retention(given: Any) -> str:
    try:
        microseconds(given)
    except ConfigError:
        raise ConfigError(
            "must be a duration above zero and up to 100 years, such as 30d; or forever."
        ) from None
    return f"{given.total_seconds():.6f}s" if isinstance(given, timedelta) else str(given)


class MemoryOptions(BaseModel):
    """The options under `long-term-memory`."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    chat_model_setup: Text | None = None
    """The name of the chat model that extracts facts and writes summaries."""
    embedding_model_setup: Text | None = None
    """The name of the embedding model. Long-term memory needs one."""
    vector_store: Text | None = None
    """The name of the store. Long-term memory needs one."""
    reranker: Text | None = None
    """The name of a reranker for searches."""
    async_compaction: Boolean = True
    """Whether compaction runs in the background."""
    chat_retention: Annotated[str, single(_chat_retention, {"type": "string"})] | None = None
    """How long the messages of a chat history last, such as 30d, or forever."""
    backend: Annotated[str, choice("external-vector-store")] | None = None
    """Accepted for programs written for Apache Flink Agents. It has only one value."""
    sets: dict[str, dict[str, Any]] = {}
    """The options of each memory set, under the set's name."""


def _key(name: str) -> str:
    return f"{MEMORY}.{dashed(name)}" if name in MemoryOptions.model_fields else dashed(name)


class Options(MemoryOptions):
    """Every option, checked. Durations are seconds, sizes are bytes, and resources are names."""

    model_config = ConfigDict(alias_generator=_key, populate_by_name=True, protected_namespaces=())

    job_identifier: Text | None = None
    """Names the job's memory. The default is the agent's name."""
    error_handling_strategy: Annotated[str, choice("fail", "dead-letter")] = "fail"
    """Whether a failed run fails the job, or sends its record to the failure output."""
    max_retries: Count = 2
    """How many more times a failed run is tried."""
    run_timeout: Timeout = 600
    """How long a run may take."""
    max_in_flight: PositiveCount = 256
    """How many runs a subtask has under way at once."""
    max_inbox: PositiveCount = 10_000
    """How many records may wait in a subtask."""
    max_inbox_size: Size = 64 << 20
    """The total size of the records that may wait in a subtask."""
    max_journal_size: Size = 512 << 20
    """The size of the changes that may wait for a checkpoint in a subtask. At the limit, runs wait."""
    commit_timeout: Timeout = 120
    """How long the store may be down before the job fails."""
    model_outage_timeout: Timeout = 300
    """How long a model may be down before the job fails."""
    short_term_ttl: Timeout | None = None
    """How long after its latest record a key keeps its short-term memory. The default is for ever."""
    event_time_field: Text | None = None
    """The record's field whose time gives the offset from UTC. The default is the source's time."""
    event_time_zone: Annotated[tzinfo, single(times.zone)] | None = None
    """The zone whose days count for a record that gives no offset. The default is the source's timezone."""
    tombstone_ttl: Timeout = 3600
    """How long the store keeps the tombstone of an erased or expired item. Keep it above run-timeout."""
    allow_store_mismatch: Boolean = False
    """Whether to go on with a start or a restore that cannot be exact."""

    @property
    def has_memory(self) -> bool:
        """Whether the agent has long-term memory."""
        return self.vector_store is not None

    @classmethod
    def of(cls, *layers: Layer) -> Options:
        """Check the layers, lowest first. Keys of the user's own are passed over."""
        given = merge(*layers).to_dict()
        return _checked({k: v for k, v in given.items() if k in _FIELDS or k.startswith(f"{MEMORY}.")})

    def check_sets(self, check_setup: Callable[[str], object]) -> None:
        """Check each set's options, and the chat model that they name. This imports any `redact` function."""
        for name, options in self.sets.items():
            try:
                compaction = SetSettings.from_options(options).compaction_config
                if compaction and compaction.model is not None:
                    check_setup(compaction.model)
            except (ConfigError, InputError) as error:
                raise OptionError(f"Memory set {name!r}: {error}", f"{SETS}.{name}") from None


_FIELDS = {_key(name): name for name in Options.model_fields}


def read_option(key: str, value: Any) -> Any:
    """The checked value of one of our options."""
    # None would pass for an option that is not set.
    return getattr(_checked({key: "" if value is None else value}), _FIELDS[key])


def _checked(given: dict[str, Any]) -> Options:
    for key in given:
        if key not in _FIELDS:
            raise OptionError(f"Unknown option {key!r}. {_advice(key)}", key)
    try:
        return Options.model_validate(given)
    except ValidationError as errors:
        key, error = first_error(errors)
        raise OptionError(f"{key} {error}", key) from None


def _advice(key: str) -> str:
    """An option in the wrong group, or with a long prefix, is best found by the last part of its key."""
    if not key.startswith(f"{MEMORY}.") and values.nearest(key, _FIELDS, 0.75):
        return values.advice(key, _FIELDS)
    by_ending = {name.rpartition(".")[2]: name for name in _FIELDS}
    best = values.nearest(key.rpartition(".")[2], by_ending)
    return f"Did you mean {by_ending[best]!r}?" if best else f"Choose from: {', '.join(sorted(_FIELDS))}."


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
