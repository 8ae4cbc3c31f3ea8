"""The `source:`, `sink:` and `failures:` sections of a job file."""

from __future__ import annotations

import codecs
import io
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flink_memory.config import values
from flink_memory.config.yaml_file import Node
from flink_memory.errors import ConfigError, InputError
from flink_memory.inputs import times
from flink_memory.inputs.source import FileSource
from flink_memory.inputs.times import TimeReader

_RECORD_KEYS = ("key", "time", "date-order", "time-format", "timezone")
_FILE_KEYS = ("path", "format", "encoding", "quoting", *_RECORD_KEYS)
_STREAM_KEYS = ("kafka", *_RECORD_KEYS, "out-of-orderness", "idleness")


@dataclass(frozen=True)
class KafkaSource:
    """Kafka topics whose values are JSON objects."""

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
    #: The IANA name of `times.timezone`, unless that is a fixed offset.
    zone_name: str | None = None


@dataclass(frozen=True)
class FileSink:
    """A folder of JSON Lines files."""

    path: Path


@dataclass(frozen=True)
class KafkaSink:
    """A Kafka topic. `key` names the field of the output that becomes the message's key."""

    bootstrap_servers: str
    topic: str
    key: str | None = None
    #: "none", "at-least-once" or "exactly-once".
    delivery_guarantee: str = "at-least-once"
    transactional_id_prefix: str | None = None
    properties: dict[str, str] = field(default_factory=dict, repr=False)


Source = FileSource | KafkaSource
Sink = FileSink | KafkaSink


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


def _optional(fields: dict[str, Node], readers: dict[str, Any]) -> dict[str, Any]:
    """Keyword arguments from the keys that are present, so that the others keep their defaults."""
    return {key.replace("-", "_"): fields[key].read(read) for key, read in readers.items() if key in fields}


def _names(node: Node) -> list[str]:
    """A list of names, or names with commas between them."""
    names = [name.strip() for item in node.elements() for name in item.word().split(",") if name.strip()]
    if not names:
        raise node.error(f"{node.name} must not be empty.")
    return names


def _path(node: Node, folder: Path) -> Path:
    if "://" in (path := node.word()):
        raise node.error("path must be on this machine, not a URL.")
    return absolute(path, folder)


def text_encoding(value: Any) -> str:
    """Python's own name for an encoding."""
    name = values.text(value).strip()
    try:
        # Unlike `codecs.lookup`, this refuses codecs that do not give text, such as base64.
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ConfigError(
            f"cannot be {name[:60]!r}. Name an encoding such as utf-8, cp1252, utf-16 or shift_jis."
        ) from None
    return codecs.lookup(name).name


def _is_kafka(node: Node) -> bool:
    given = node.fields({*_FILE_KEYS, *_STREAM_KEYS} if node.name == "source" else ("path", "kafka"))
    if ("path" in given) == ("kafka" in given):
        raise node.error(f"{node.name} needs exactly one of 'path' and 'kafka'.")
    return "kafka" in given


def read_source(node: Node, folder: Path, instead: Path | None = None) -> Source:
    """The source; or the file `instead`, read with the source's key, time and quoting.

    The source's encoding does not pass to another file, where it could garble the text without an error.
    """
    if instead:
        fields = node.fields({*_FILE_KEYS, *_STREAM_KEYS}, ["key"])
    else:
        fields = node.fields(_STREAM_KEYS if _is_kafka(node) else _FILE_KEYS, ["key"])
    reader = TimeReader(
        **_optional(
            fields,
            {
                "date-order": values.one_of(*times.DATE_ORDERS),
                "time-format": times.time_format,
                "timezone": times.zone,
            },
        )
    )
    record = _optional(fields, {"key": values.text, "time": values.text, "quoting": values.boolean})
    record["times"] = reader
    if instead:
        return FileSource(instead, **record)
    if "path" in fields:
        record |= _optional(fields, {"format": values.one_of("jsonl", "csv"), "encoding": text_encoding})
        return FileSource(_path(fields["path"], folder), **record)
    kafka = fields["kafka"].fields(
        ("bootstrap-servers", "topics", "group", "start", "bounded", "properties"),
        ("bootstrap-servers", "topics"),
    )
    topics = tuple(_names(kafka["topics"]))
    start = _start(kafka["start"], topics, reader) if "start" in kafka else "earliest"
    if start == "committed" and "group" not in kafka:
        raise kafka["start"].error("'start: committed' needs a 'group', whose offsets it reads.")
    if "timezone" in fields and "/" in (zone := fields["timezone"].word()):
        record["zone_name"] = zone
    return KafkaSource(
        ",".join(_names(kafka["bootstrap-servers"])),
        topics,
        start=start,
        properties=flat(kafka["properties"]) if "properties" in kafka else {},
        **record,
        **_optional(kafka, {"group": values.text, "bounded": values.boolean}),
        **_optional(fields, {"out-of-orderness": values.duration, "idleness": values.timeout}),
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
    if not _is_kafka(node):
        path = _path(node.items()["path"], folder)
        if path.is_file():
            raise node.error(f"{path} is a file, but {node.name} writes a folder of files. Name a folder.")
        return FileSink(path)
    readers = {
        "topic": values.text,
        "key": values.text,
        "delivery-guarantee": values.one_of("none", "at-least-once", "exactly-once"),
        "transactional-id-prefix": values.text,
    }
    kafka = node.items()["kafka"].fields(
        ("bootstrap-servers", "properties", *readers), ("bootstrap-servers", "topic")
    )
    sink = KafkaSink(
        ",".join(_names(kafka["bootstrap-servers"])),
        properties=flat(kafka["properties"]) if "properties" in kafka else {},
        **_optional(kafka, readers),
    )
    if sink.delivery_guarantee == "exactly-once" and not sink.transactional_id_prefix:
        raise kafka["delivery-guarantee"].error(
            "exactly-once needs a 'transactional-id-prefix' that no other sink on the cluster uses."
        )
    return sink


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
