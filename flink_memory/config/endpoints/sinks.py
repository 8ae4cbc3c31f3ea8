"""The `sink:`, `sinks:`, `failures:` and `changes:` sections of a job file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from flink_memory.config.endpoints.common import KafkaSection, absolute, kind_of, local_path, table_ddl
from flink_memory.config.endpoints.sources import KafkaSource, TableSource
from flink_memory.config.fields import Section, Text, choice, read_by
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError
from flink_memory.inputs.source import Source


class KafkaSink(KafkaSection):
    """A Kafka topic that takes a job's outputs, failures or changes."""

    topic: Text
    """The topic to write to."""
    key: Text | None = None
    """The field of the output that becomes the message's key. For changes, the default is key."""
    delivery_guarantee: Annotated[str, choice("none", "at-least-once", "exactly-once")] = "at-least-once"
    """What the sink promises after a crash. exactly-once, the default for changes, needs checkpoints."""
    transactional_id_prefix: Text | None = None
    """Starts the ids of the sink's transactions. No other sink on the cluster may use it."""


class SinkSection(Section):
    """The `sink:`, `failures:` or `changes:` section, as it is written."""

    path: Annotated[str, read_by(local_path, {"type": "string"})] | None = None
    """A folder, which is filled with JSON Lines files. Give one of path, kafka and table."""
    kafka: KafkaSink | None = None
    """The Kafka topic to write to."""
    table: Text | None = None
    """A CREATE TABLE statement of Flink SQL. Each column is filled from the field of its name."""


class NamedSinkSection(SinkSection):
    """An entry of `sinks:`, as it is written."""

    name: Text | None = None
    """The name by which an output asks for this sink, if the entries are a list."""
    query: Text | None = None
    """A SELECT from the views facts and changes, which fills the table in place of outputs."""


@dataclass(frozen=True)
class FileSink:
    """A folder of JSON Lines files."""

    path: Path


@dataclass(frozen=True)
class TableSink:
    """A table of Flink SQL. Its options may hold a password."""

    ddl: str = field(repr=False)
    query: str | None = None


Sink = FileSink | KafkaSink | TableSink


def uses_kafka(endpoint: Source | Sink) -> bool:
    """Whether it needs the Kafka connector."""
    if isinstance(endpoint, TableSource | TableSink):
        return bool(re.search(r"'connector'\s*=\s*'(upsert-)?kafka'", endpoint.ddl, re.IGNORECASE))
    return isinstance(endpoint, KafkaSource | KafkaSink)


def read_sink(
    node: Node, folder: Path, section: type[SinkSection] = SinkSection, *, feed: bool = False
) -> Sink:
    """For the change `feed`, Kafka's defaults are those that keep it exact."""
    kind, sink = kind_of(node, section), section.read(node)
    query = getattr(sink, "query", None)
    if kind == "table":
        return TableSink(table_ddl(sink.given["table"], folder), query and query.rstrip("; \t\r\n"))
    if query:
        raise sink.given["query"].error("A query fills a table. Give this sink a 'table', with its DDL.")
    if (kafka := sink.kafka) is None:
        path = absolute(str(sink.path), folder)
        if path.is_file():
            raise node.error(f"{path} is a file, but {node.name} writes a folder of files. Name a folder.")
        return FileSink(path)
    if feed:
        defaults = {"key": "key", "delivery_guarantee": "exactly-once"}
        return kafka.model_copy(update={k: v for k, v in defaults.items() if k not in kafka.model_fields_set})
    if kafka.delivery_guarantee == "exactly-once" and not kafka.transactional_id_prefix:
        raise kafka.given["delivery-guarantee"].error(
            "exactly-once needs a 'transactional-id-prefix' that no other sink on the cluster uses."
        )
    return kafka


def check_together(
    source: Source | Sequence[Source] | None,
    outputs: Sink | None,
    failures: Sink | None,
    *,
    checkpoints: bool,
    others: Mapping[str, Sink | None] | None = None,
) -> None:
    """Refuse settings that a running job could not honour. `others` are further sinks, by their sections."""
    sources = source if isinstance(source, Sequence) else [source]
    streams = [each for each in sources if isinstance(each, KafkaSource | TableSource)]
    if any((each.out_of_orderness or each.idleness) and not each.is_timed for each in streams):
        raise ConfigError(
            "The source's out-of-orderness and idleness need 'time', the field with the event time."
        )
    endless = any(isinstance(each, KafkaSource) and not each.bounded for each in sources)
    owners: dict[object, str] = {}
    for name, sink in {"sink": outputs, "failures": failures, **(others or {})}.items():
        transactional = isinstance(sink, KafkaSink) and sink.delivery_guarantee == "exactly-once"
        if not checkpoints and (transactional or (endless and isinstance(sink, FileSink))):
            raise ConfigError(
                f"What goes to '{name}:' shows only once a checkpoint completes, and this job takes none. "
                "Add 'execution.checkpointing.interval: 10s' under 'flink:'."
            )
        if isinstance(sink, KafkaSink) and transactional:
            first = owners.setdefault((sink.bootstrap_servers, sink.transactional_id_prefix), name)
            if first != name:
                raise ConfigError(
                    f"'{first}:' and '{name}:' need a transactional-id-prefix each, or they abort each other."
                )
