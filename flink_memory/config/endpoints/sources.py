"""The `source:` and `sources:` sections of a job file."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timezone, tzinfo
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict

from flink_memory.config import values
from flink_memory.config.endpoints.common import (
    KafkaSection,
    absolute,
    kind_of,
    local_path,
    names_in,
    table_ddl,
)
from flink_memory.config.fields import (
    NAMES,
    TEXT,
    Boolean,
    Duration,
    Section,
    Text,
    Timeout,
    choice,
    dashed,
    deferred,
    read_by,
    single,
)
from flink_memory.config.yaml_file import Node
from flink_memory.errors import InputError
from flink_memory.inputs import times
from flink_memory.inputs.column_facts import ColumnFacts
from flink_memory.inputs.source import FileSource, Source
from flink_memory.inputs.times import TimeReader

_STREAM_KEYS = {"out-of-orderness", "idleness"}
#: The keys that each kind of source has no use for.
_UNSUITED = {
    "path": _STREAM_KEYS,
    "kafka": {"encoding", "quoting"},
    "table": {"format", "encoding", "quoting"},
}
_DEBEZIUM = "debezium-json"


def _key(node: Node) -> str | tuple[str, ...]:
    fields = tuple(item.word() for item in node.elements()) if node.is_list else (node.word(),)
    if not fields or len(set(fields)) < len(fields):
        raise node.error("key must name a field, or list different fields as in [tenant, user].")
    return fields if len(fields) > 1 else fields[0]


def _key_types(node: Node) -> tuple[str, ...]:
    items = node.elements() if node.is_list else [node]
    return tuple(item.read(values.one_of("text", "number", "as-is")) for item in items)


def _columns(node: Node) -> dict[str, str]:
    if node.is_mapping and node.items():
        return {attribute: column.word() for attribute, column in node.items().items()}
    return {column: column for column in names_in(node)}


class FactsSection(Section):
    """The `facts:` section of a source."""

    set: Text
    """The memory set that takes the facts."""
    columns: Annotated[dict[str, str], read_by(_columns, {"type": ["array", "object", "string"]})]
    """The columns that become facts, as in [city, plan], or by attribute as in {city: address.town}."""
    many: Annotated[tuple[str, ...], read_by(names_in, NAMES)] = ()
    """The attributes whose values stand side by side, as when a key has several rows."""


class KafkaTopics(KafkaSection):
    """The `kafka:` section of a source."""

    topics: Annotated[tuple[str, ...], read_by(names_in, NAMES)]
    """The topics to read, in a list or with commas between them. Each message is one JSON object."""
    group: Text | None = None
    """The consumer group."""
    start: Annotated[Node, deferred({"type": ["string", "number", "object"]})] | None = None
    """Where to start: earliest (the default), latest, committed, a time, or offsets as in {0: 120, 1: 98}."""
    bounded: Boolean = False
    """Whether to stop at the offsets that were the latest at the start."""


class SourceSection(Section):
    """The `source:` section, as it is written."""

    model_config = ConfigDict(alias_generator=dashed)

    path: Annotated[str, read_by(local_path, {"type": "string"})] | None = None
    """A JSON Lines or CSV file, or a folder of them. Give one of path, kafka and table."""
    kafka: KafkaTopics | None = None
    """The Kafka topics to read."""
    table: Text | None = None
    """A CREATE TABLE statement of Flink SQL. Each row is a record, or a change if the table has updates."""
    key: Annotated[str | tuple[str, ...], read_by(_key, {"anyOf": [TEXT, NAMES]})]
    """The field that says whose memory a record belongs to, or a list of them. user.id is id inside user."""
    key_type: Annotated[tuple[str, ...], read_by(_key_types, {"anyOf": [TEXT, NAMES]})] = ()
    """With text or number, 42 and "42" are one key, and with as-is two. A list has one for each field."""
    facts: FactsSection | None = None
    """Columns that become facts, with no action and no model."""
    time: Text | None = None
    """The field with the event time. If it is set, every record must have it. Kafka's default is the
    message's timestamp."""
    date_order: Annotated[str, choice(*times.DATE_ORDERS)] | None = None
    """How to read dates such as 01/02/2025."""
    time_format: Annotated[str, single(times.time_format)] | None = None
    """A strptime pattern, epoch-seconds, epoch-millis, or spreadsheet (days since 1899-12-30)."""
    timezone: Annotated[tzinfo, single(times.zone)] | None = None
    """The zone of times that name none, such as Europe/Berlin or +05:30. The default is UTC."""
    format: Annotated[str, choice("jsonl", "csv", _DEBEZIUM)] | None = None
    """The default goes by a file's suffix, or else by its first line. Kafka takes only debezium-json."""
    encoding: Annotated[str, single(values.encoding)] = "utf-8"
    """For files: their encoding, by Python's name for it, such as cp1252, utf-16 or shift_jis."""
    quoting: Boolean | None = None
    """For CSV files: whether quotes enclose values. Set it if a row is refused for stray quotes."""
    out_of_orderness: Duration = 0
    """For Kafka and tables: how far the watermark trails the newest time. A table needs time for it."""
    idleness: Timeout | None = None
    """For Kafka and tables: when a silent partition stops holding the watermark back. A table needs time."""


class NamedSourceSection(SourceSection):
    """An entry of `sources:`, as it is written."""

    name: Text | None = None
    """The source's name, if the entries are a list. An action can listen to source:NAME."""


@dataclass(frozen=True)
class KafkaSource(Source):
    """Kafka topics whose values are JSON objects."""

    bootstrap_servers: str
    topics: tuple[str, ...]
    key: str | tuple[str, ...]
    time: str | None = None
    group: str | None = None
    #: "earliest", "latest" or "committed"; a time in epoch milliseconds; or offsets by (topic, partition).
    start: str | int | dict[tuple[str, int], int] = "earliest"
    bounded: bool = False
    properties: dict[str, str] = field(default_factory=dict, repr=False)
    #: Seconds.
    out_of_orderness: float = 0
    idleness: float | None = None
    times: TimeReader = field(default_factory=TimeReader)

    @property
    def is_timed(self) -> bool:
        """A message has a timestamp of its own."""
        return True


@dataclass(frozen=True)
class TableSource(Source):
    """A table of Flink SQL. Its options may hold a password."""

    ddl: str = field(repr=False)
    key: str | tuple[str, ...]
    time: str | None = None
    #: Seconds.
    out_of_orderness: float = 0
    idleness: float | None = None
    times: TimeReader = field(default_factory=TimeReader)


def time_options(node: Node) -> dict[str, str]:
    """A source's `time` and `timezone`, as the options whose defaults they are. Nothing else is read."""
    given = node.fields(SourceSection.known_keys())
    if "timezone" in given:
        given["timezone"].read(times.zone)
    names = {"time": "event-time-field", "timezone": "event-time-zone"}
    return {option: given[name].text() for name, option in names.items() if name in given}


def read_source(node: Node, folder: Path, instead: Path | None = None, name: str | None = None) -> Source:
    """The source; or the file `instead`, read with the source's key, time and quoting.

    The source's encoding does not pass to another file, where it could garble the text without an error.
    """
    section = NamedSourceSection if name else SourceSection
    if not instead:
        node.fields(section.known_keys().keys() - _UNSUITED[kind_of(node, section)])
    source = section.read(node, skip={"path", "kafka", "table", "encoding", *_STREAM_KEYS} if instead else ())
    reader = TimeReader(source.date_order, source.time_format, source.timezone or timezone.utc)
    size = 1 if isinstance(source.key, str) else len(source.key)
    if "key-type" in source.given and len(source.key_type) not in (1, size):
        raise source.given["key-type"].error("key-type must be one type, or list one for each field of key.")
    common: dict[str, Any] = {
        "key": source.key,
        "time": source.time,
        "times": reader,
        "name": name,
        "key_types": source.key_type * size if len(source.key_type) == 1 else source.key_type,
        "changes": source.format == _DEBEZIUM,
        "facts": source.facts and read_facts(source.given["facts"]),
    }
    if instead or source.path:
        path = instead or absolute(str(source.path), folder)
        kind = "jsonl" if common["changes"] else None if instead else source.format
        return FileSource(path, format=kind, encoding=source.encoding, quoting=source.quoting, **common)
    common |= {"out_of_orderness": source.out_of_orderness, "idleness": source.idleness}
    if (kafka := source.kafka) is None:
        if (source.out_of_orderness or source.idleness) and not source.time:
            raise node.error(
                "A table's out-of-orderness and idleness need 'time', the column with the event time."
            )
        return TableSource(table_ddl(source.given["table"], folder), **common)
    if source.format not in (None, _DEBEZIUM):
        raise source.given["format"].error(f"Kafka messages are JSON. Their only 'format' is {_DEBEZIUM}.")
    start = _start(kafka.start, kafka.topics, reader) if kafka.start else "earliest"
    if start == "committed" and not kafka.group:
        raise kafka.given["start"].error("'start: committed' needs a 'group', whose offsets it reads.")
    return KafkaSource(
        kafka.bootstrap_servers,
        kafka.topics,
        group=kafka.group,
        start=start,
        bounded=kafka.bounded,
        properties=kafka.properties,
        **common,
    )


def read_facts(node: Node) -> ColumnFacts:
    section = FactsSection.read(node)
    with node.blamed():
        return ColumnFacts(section.set, section.columns, section.many)


def _start(node: Node, topics: tuple[str, ...], reader: TimeReader) -> str | int | dict[tuple[str, int], int]:
    if node.is_mapping:
        return _offsets(node, topics)
    if node.text()[:1].isalpha() and not any(map(str.isdigit, node.text())):
        return node.read(values.one_of("earliest", "latest", "committed"))
    try:
        return times.epoch_millis(TimeReader(reader.date_order, None, reader.timezone).read(node.text()))
    except InputError:
        raise node.error(
            "start must be earliest, latest, committed, a time such as 2025-03-14T09:30:00Z, "
            "or offsets by partition such as {0: 120, 1: 98}."
        ) from None


def _offsets(node: Node, topics: tuple[str, ...]) -> dict[tuple[str, int], int]:
    offsets: dict[tuple[str, int], int] = {}
    for name, child in node.items().items():
        if child.is_mapping:
            if name not in topics:
                raise child.error(f"{name!r} is not among the topics. {values.advice(name, topics)}")
            offsets |= _offsets(child, (name,))
        elif len(topics) > 1:
            raise child.error("With several topics, give offsets by topic, as in {orders: {0: 120, 1: 98}}.")
        elif not all(n.isdecimal() and len(n) <= 18 for n in (name, child.text())):
            raise child.error("A partition and its offset must be whole numbers, as in {0: 120, 1: 98}.")
        else:
            offsets[topics[0], int(name)] = int(child.text())
    return offsets
