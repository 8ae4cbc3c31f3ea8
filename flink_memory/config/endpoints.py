"""The `source:`, `sink:` and `failures:` sections of a job file."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from datetime import timezone, tzinfo
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from flink_memory.config import values
from flink_memory.config.fields import (
    MAPPING,
    NAMES,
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
from flink_memory.errors import ConfigError, InputError
from flink_memory.inputs import times
from flink_memory.inputs.source import FileSource
from flink_memory.inputs.times import TimeReader

_FILE_KEYS = {"path", "format", "encoding", "quoting"}
_KAFKA_KEYS = {"kafka", "out-of-orderness", "idleness"}


def absolute(path: str | os.PathLike[str], folder: Path) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(path)))


def flat(node: Node, prefix: str = "") -> dict[str, str]:
    """Nested or dotted settings, as Flink and Kafka take them: dotted keys with text values."""
    settings: dict[str, str] = {}
    for name, child in node.items().items():
        if child.is_mapping:
            found = flat(child, f"{prefix}{name}.")
        else:
            found = {} if child.is_empty else {prefix + name: ";".join(e.text() for e in child.elements())}
        if twice := found.keys() & settings.keys():
            raise child.error(f"{min(twice)!r} is set twice. Keep one.")
        settings |= found
    return settings


def _names(node: Node) -> tuple[str, ...]:
    """A list of names, or names with commas between them."""
    names = [name.strip() for item in node.elements() for name in item.word().split(",") if name.strip()]
    if not names:
        raise node.error(f"{node.name} must not be empty.")
    return tuple(names)


def _local_path(node: Node) -> str:
    if "://" in (path := node.word()):
        raise node.error("path must be on this machine, not a URL.")
    return path


class _Kafka(Section):
    model_config = ConfigDict(alias_generator=dashed)

    bootstrap_servers: Annotated[str, read_by(lambda node: ",".join(_names(node)), NAMES)]
    """The brokers, each as host:port, in a list or with commas between them."""
    properties: Annotated[dict[str, str], read_by(flat, MAPPING)] = Field(default={}, repr=False)
    """Settings for Kafka's client, nested or dotted."""


class KafkaTopics(_Kafka):
    """The `kafka:` section of a source."""

    topics: Annotated[tuple[str, ...], read_by(_names, NAMES)]
    """The topics to read, in a list or with commas between them. Each message is one JSON object."""
    group: Text | None = None
    """The consumer group."""
    start: Annotated[Node, deferred({"type": ["string", "number", "object"]})] | None = None
    """Where to start: earliest (the default), latest, committed, a time, or offsets as in {0: 120, 1: 98}."""
    bounded: Boolean = False
    """Whether to stop at the offsets that were the latest at the start."""


class KafkaSink(_Kafka):
    """A Kafka topic that takes a job's outputs or failures."""

    topic: Text
    """The topic to write to."""
    key: Text | None = None
    """The field of the output that becomes the message's key."""
    delivery_guarantee: Annotated[str, choice("none", "at-least-once", "exactly-once")] = "at-least-once"
    """What the sink promises after a crash. exactly-once needs checkpoints and transactional-id-prefix."""
    transactional_id_prefix: Text | None = None
    """Starts the ids of the sink's transactions. No other sink on the cluster may use it."""


class SourceSection(Section):
    """The `source:` section, as it is written."""

    model_config = ConfigDict(alias_generator=dashed)

    path: Annotated[str, read_by(_local_path, {"type": "string"})] | None = None
    """A JSON Lines or CSV file, or a folder of them. Give either path or kafka."""
    kafka: KafkaTopics | None = None
    """The Kafka topics to read. Give either path or kafka."""
    key: Text
    """The field that says whose memory a record belongs to. user.id is the field id inside user."""
    time: Text | None = None
    """The field with the event time. If it is set, every record must have it."""
    date_order: Annotated[str, choice(*times.DATE_ORDERS)] | None = None
    """How to read dates such as 01/02/2025."""
    time_format: Annotated[str, single(times.time_format)] | None = None
    """A strptime pattern, epoch-seconds, epoch-millis, or spreadsheet (days since 1899-12-30)."""
    timezone: Annotated[tzinfo, single(times.zone)] | None = None
    """The zone of times that name none, such as Europe/Berlin or +05:30. The default is UTC."""
    format: Annotated[str, choice("jsonl", "csv")] | None = None
    """For files: their format. The default goes by a file's suffix, or else by its first line."""
    encoding: Annotated[str, single(values.encoding)] = "utf-8"
    """For files: their encoding, by Python's name for it, such as cp1252, utf-16 or shift_jis."""
    quoting: Boolean | None = None
    """For CSV files: whether quotes enclose values. Set it if a row is refused for stray quotes."""
    out_of_orderness: Duration = 0
    """For Kafka: how far the watermark trails the newest time. It needs time."""
    idleness: Timeout | None = None
    """For Kafka: after how long a silent partition stops holding the watermark back. It needs time."""


class SinkSection(Section):
    """The `sink:` or `failures:` section, as it is written."""

    path: Annotated[str, read_by(_local_path, {"type": "string"})] | None = None
    """A folder, which is filled with JSON Lines files. Give either path or kafka."""
    kafka: KafkaSink | None = None
    """The Kafka topic to write to. Give either path or kafka."""


@dataclass(frozen=True)
class KafkaSource:
    """Kafka topics whose values are JSON objects.

    `flink-memory run` finds an interrupted run by the `repr` of its source, so that must not change.
    """

    bootstrap_servers: str
    topics: tuple[str, ...]
    key: str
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


@dataclass(frozen=True)
class FileSink:
    """A folder of JSON Lines files."""

    path: Path


Source = FileSource | KafkaSource
Sink = FileSink | KafkaSink


def _path_or_kafka(node: Node, section: type[Section]) -> str:
    """Refuse a section that has both or neither, and say which one it has."""
    given = node.fields(section.known_keys())
    if ("path" in given) == ("kafka" in given):
        raise node.error(f"{node.name} needs exactly one of 'path' and 'kafka'.")
    return "path" if "path" in given else "kafka"


def time_options(node: Node) -> dict[str, str]:
    """A source's `time` and `timezone`, as the options whose defaults they are. Nothing else is read."""
    given = node.fields(SourceSection.known_keys())
    if "timezone" in given:
        given["timezone"].read(times.zone)
    names = {"time": "event-time-field", "timezone": "event-time-zone"}
    return {option: given[name].text() for name, option in names.items() if name in given}


def read_source(node: Node, folder: Path, instead: Path | None = None) -> Source:
    """The source; or the file `instead`, read with the source's key, time and quoting.

    The source's encoding does not pass to another file, where it could garble the text without an error.
    """
    if not instead:
        unsuited = _FILE_KEYS if _path_or_kafka(node, SourceSection) == "kafka" else _KAFKA_KEYS
        node.fields(SourceSection.known_keys().keys() - unsuited)
    source = SourceSection.read(node, skip=(_FILE_KEYS | _KAFKA_KEYS) - {"quoting"} if instead else ())
    reader = TimeReader(source.date_order, source.time_format, source.timezone or timezone.utc)
    if (kafka := source.kafka) is None:
        path = instead or absolute(str(source.path), folder)
        return FileSource(
            path, source.key, source.time, source.format, reader, source.encoding, source.quoting
        )
    start = _start(kafka.start, kafka.topics, reader) if kafka.start else "earliest"
    if start == "committed" and not kafka.group:
        raise kafka.given["start"].error("'start: committed' needs a 'group', whose offsets it reads.")
    return KafkaSource(
        kafka.bootstrap_servers,
        kafka.topics,
        source.key,
        source.time,
        group=kafka.group,
        start=start,
        bounded=kafka.bounded,
        properties=kafka.properties,
        out_of_orderness=source.out_of_orderness,
        idleness=source.idleness,
        times=reader,
    )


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


def read_sink(node: Node, folder: Path) -> Sink:
    _path_or_kafka(node, SinkSection)
    sink = SinkSection.read(node)
    if (kafka := sink.kafka) is None:
        path = absolute(str(sink.path), folder)
        if path.is_file():
            raise node.error(f"{path} is a file, but {node.name} writes a folder of files. Name a folder.")
        return FileSink(path)
    if kafka.delivery_guarantee == "exactly-once" and not kafka.transactional_id_prefix:
        raise kafka.given["delivery-guarantee"].error(
            "exactly-once needs a 'transactional-id-prefix' that no other sink on the cluster uses."
        )
    return kafka


def check_together(
    source: Source | None, outputs: Sink | None, failures: Sink | None, *, checkpoints: bool
) -> None:
    """Refuse settings that a running job could not honour."""
    if isinstance(source, KafkaSource) and not source.time and (source.out_of_orderness or source.idleness):
        raise ConfigError(
            "The source's out-of-orderness and idleness need 'time', the field with the event time."
        )
    endless = isinstance(source, KafkaSource) and not source.bounded
    prefixes = []
    for name, sink in (("sink", outputs), ("failures", failures)):
        transactional = isinstance(sink, KafkaSink) and sink.delivery_guarantee == "exactly-once"
        if not checkpoints and (transactional or (endless and isinstance(sink, FileSink))):
            raise ConfigError(
                f"What goes to '{name}:' shows only once a checkpoint completes, and this job takes none. "
                "Add 'execution.checkpointing.interval: 10s' under 'flink:'."
            )
        if isinstance(sink, KafkaSink) and transactional:
            prefixes.append((sink.bootstrap_servers, sink.transactional_id_prefix))
    if len(set(prefixes)) < len(prefixes):
        raise ConfigError(
            "'sink:' and 'failures:' need a transactional-id-prefix each, or they abort each other."
        )
