"""The `sink:`, `sinks:`, `failures:` and `changes:` sections of a job file."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from flink_memory.config.endpoints.common import KafkaSection, absolute, kind_of, local_path, table_ddl
from flink_memory.config.endpoints.sources import KafkaSource, TableSource
from flink_memory.config.fields import Section, Text, choice, read_by
from flink_memory.config.yaml_file import Node
from flink_memory.inputs.source import Source


class KafkaSink(KafkaSection):
    """A Kafka topic that takes a job's outputs, failures or changes."""

    topic: Text
    """The topic to write to."""
    key: Text | None = None
    """The field of the output that becomes the message's key. For changes, the default is key."""
    delivery_guarantee: Annotated[str, choice("none", "at-least-once", "exactly-once")] = "exactly-once"
    """What the sink promises after a crash. With exactly-once, messages show when a checkpoint completes."""
    transactional_id_prefix: Text | None = None
    """Starts the ids of the sink's transactions. The default is made from the job identifier."""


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
    """In Kafka, the change `feed` has a key by default, which keeps each key's rows in order."""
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
    return kafka.model_copy(update={"key": "key"}) if feed and not kafka.key else kafka
