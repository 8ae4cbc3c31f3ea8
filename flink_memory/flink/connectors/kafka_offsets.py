"""Where a Kafka source begins to read: where the memory stands in a topic, or else at its `start`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors import kafka as flink_kafka
from pyflink.datastream.connectors.kafka import KafkaOffsetResetStrategy, KafkaOffsetsInitializer
from pyflink.java_gateway import get_gateway

from flink_memory.config.endpoints import KafkaSource
from flink_memory.flink.connectors import kafka
from flink_memory.flink.known_files import settings_of
from flink_memory.memory.types.hashing import digest
from flink_memory.runtime.standing.inputs import PLACES, TOPIC, Input
from flink_memory.runtime.standing.standing import Standing

#: By a partition's number, as text.
Offsets = dict[str, int]


@dataclass
class Topic:
    """What the broker says of a topic."""

    id: str
    earliest: Offsets
    #: Where the source's `start` is.
    start: Offsets


@dataclass
class Reading:
    """How one source reads one topic."""

    name: str
    input: Input
    #: None if only the connector can find them, on the cluster.
    offsets: Offsets | None
    #: How many messages Kafka has deleted that the memory had not come to.
    aged_out: int = 0


def names(sources: list[KafkaSource], source: KafkaSource) -> dict[str, str]:
    """The input's name for each of a source's topics. A source's own name counts only where it must."""
    readers = Counter(topic for one in sources for topic in one.topics)
    return {t: TOPIC + digest(t, source.name if readers[t] > 1 else None, size=6) for t in source.topics}


def reading(
    source: KafkaSource, topic: str, name: str, found: Topic | None, standing: Standing, *, fresh: bool
) -> Reading:
    """`found` is None if the client cannot reach the broker."""
    given = Input(
        TOPIC,
        topic,
        settings_of(source),
        identity=found.id if found else None,
        start=repr(source.start),
        bounded=source.bounded,
    )
    known = standing.inputs.get(name)
    if known and not (known.may_be(given) and (standing.has_read(name) or known.start == given.start)):
        known = None
    first = found.start if found else _start_without_broker(source, topic)
    unfinished = {n: at // PLACES for n, at in standing.least_unfinished(name).items()} if known else {}
    if known is None or fresh:
        if first is not None and source.start == "committed":
            # The group's offsets are past the records that waited in Flink's state.
            first = {n: min(at, unfinished.get(n, at)) for n, at in first.items()}
        return Reading(name, replace(given, base=_places(first)), first)
    given = replace(
        known, settings=given.settings, identity=given.identity or known.identity, bounded=given.bounded
    )
    if known.base is None and first is not None:
        unfinished = first | unfinished
        given.base = _places(unfinished)
    if found is None:
        return Reading(name, given, None if given.base is None else unfinished)
    reached = unfinished | {n: -(-one.next // PLACES) for n, one in standing.partitions(name).items()}
    aged_out = sum(max(0, found.earliest.get(n, 0) - at) for n, at in reached.items())
    return Reading(
        name, given, {n: max(at, unfinished.get(n, 0)) for n, at in found.earliest.items()}, aged_out
    )


def initializer(java: Any, source: KafkaSource, readings: list[Reading]) -> KafkaOffsetsInitializer:
    """Whatever the start, an offset that has aged out gives way to the earliest."""
    earliest = KafkaOffsetResetStrategy.EARLIEST
    if any(one.offsets for one in readings) and all(one.offsets is not None for one in readings):
        offsets = {
            flink_kafka.KafkaTopicPartition(one.input.label, int(number)): offset
            for one in readings
            for number, offset in (one.offsets or {}).items()
        }
        return KafkaOffsetsInitializer.offsets(offsets, earliest)
    if source.start == "earliest" or isinstance(source.start, dict):
        return KafkaOffsetsInitializer.earliest()
    if source.start == "committed":
        return KafkaOffsetsInitializer.committed_offsets(earliest)
    is_time = isinstance(source.start, int)
    late = KafkaOffsetsInitializer.timestamp(source.start) if is_time else KafkaOffsetsInitializer.latest()
    return KafkaOffsetsInitializer(java.KafkaOffsets.resetToEarliest(late._j_initializer))


def describe(env: StreamExecutionEnvironment, source: KafkaSource) -> dict[str, Topic]:
    with kafka.admin(env, source) as admin:
        topics = (
            admin.describeTopics(get_gateway().jvm.java.util.ArrayList(list(source.topics)))
            .allTopicNames()
            .get()
        )
        return {name: _topic(admin, source, topics[name]) for name in source.topics}


def _topic(admin: Any, source: KafkaSource, described: Any) -> Topic:
    package, name = get_gateway().jvm.org.apache.flink.kafka.shaded.org.apache.kafka, described.name()
    partitions = {
        str(n): package.common.TopicPartition(name, n) for n in range(described.partitions().size())
    }
    specs = package.clients.admin.OffsetSpec

    def offsets(found: Any) -> Offsets:
        """Kafka gives none, or -1, for a partition that has no such offset."""
        pairs = ((number, found.get(partition)) for number, partition in partitions.items())
        return {number: at for number, one in pairs if one and (at := one.offset()) >= 0}

    def listed(spec: Any) -> Offsets:
        return offsets(admin.listOffsets(dict.fromkeys(partitions.values(), spec)).all().get())

    earliest, latest = listed(specs.earliest()), listed(specs.latest())
    if isinstance(source.start, int):
        start = latest | listed(specs.forTimestamp(max(source.start, 0)))
    elif source.start == "committed":
        start = offsets(admin.listConsumerGroupOffsets(source.group).partitionsToOffsetAndMetadata().get())
    else:
        start = latest if source.start == "latest" else _start_without_broker(source, name) or {}
    held = {
        number: at for number, at in start.items() if earliest.get(number, 0) <= at <= latest.get(number, -1)
    }
    return Topic(described.topicId().toString(), earliest, earliest | held)


def _start_without_broker(source: KafkaSource, topic: str) -> Offsets | None:
    if isinstance(source.start, dict):
        return {str(number): offset for (name, number), offset in source.start.items() if name == topic}
    return {} if source.start == "earliest" else None


def _places(offsets: Offsets | None) -> Offsets | None:
    return None if offsets is None else {number: PLACES * offset for number, offset in offsets.items()}
