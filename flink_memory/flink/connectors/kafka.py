"""A job file's Kafka source and sinks. `KafkaRecords.java` reads and writes the messages."""

from __future__ import annotations

import pickle
import re
from datetime import datetime
from typing import Any

from py4j.protocol import Py4JJavaError
from pyflink.common import SerializationSchema
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.datastream.connectors import DeliveryGuarantee, kafka
from pyflink.datastream.connectors.kafka import KafkaOffsetResetStrategy, KafkaOffsetsInitializer
from pyflink.java_gateway import get_gateway
from pyflink.util.exceptions import JavaException

from flink_memory.config import secrets
from flink_memory.config.endpoints import KafkaSink, KafkaSource, Source
from flink_memory.errors import ConfigError, JobFailedError
from flink_memory.flink import causes, connector, gateway, versions

#: The connector carries Kafka's client under this package, so class names in properties must follow it there.
_SHADED = "org.apache.flink.kafka.shaded."
_KAFKA_CLASS = re.compile(r"(^|[,;]\s*)(?=org\.apache\.kafka\.)")
_CONSUMER = {"isolation.level": "read_committed", "enable.metrics.push": "false"}
#: The connector's own hour is more than a broker allows by default.
_PRODUCER = {"transaction.timeout.ms": "900000", "enable.metrics.push": "false"}
_PROBE_MILLIS = 10_000


class UnreachableError(JobFailedError):
    """This machine cannot reach a broker, or lacks a secret to log in. A cluster may still get in."""


def read(env: StreamExecutionEnvironment, source: KafkaSource) -> Any:
    """A Java stream of keyed records."""
    java = with_connector(env)
    messages = parser(java, source)
    builder = (
        kafka.KafkaSource.builder()
        .set_bootstrap_servers(source.bootstrap_servers)
        .set_topics(*source.topics)
        .set_starting_offsets(_start(source))
        .set_properties(_properties(_CONSUMER | source.properties))
    )
    if source.group:
        builder.set_group_id(source.group)
    if source.bounded:
        builder.set_bounded(KafkaOffsetsInitializer.latest())
    builder._j_builder.setDeserializer(java.KafkaRecords.deserializer(messages))
    return java.KafkaRecords.read(
        env._j_stream_execution_environment,
        builder.build().get_java_function(),
        messages,
        round(source.out_of_orderness * 1000) if source.is_timed else -1,
        round((source.idleness or 0) * 1000),
    )


def parser(java: Any, source: Source, *, changes: bool = False) -> Any:
    """A Java `MessageParser`. With `changes`, it reads change events whatever the source's format."""
    times = source.times
    zone = getattr(times.timezone, "key", None) or datetime.now(times.timezone).strftime("%z")
    try:
        with gateway.plain_errors():
            reader = java.MessageTimes(pickle.dumps(times), times.time_format, zone)
    except JobFailedError as error:
        raise ConfigError(str(error)) from None
    keys = get_gateway().jvm.java.util.ArrayList(list(source.keys))
    return java.MessageParser(
        source.name, keys, source.keys_as_text, source.time, reader, changes or source.changes
    )


def write(env: StreamExecutionEnvironment, json: Any, sink: KafkaSink, name: str) -> None:
    records = with_connector(env).KafkaRecords
    messages = kafka.KafkaRecordSerializationSchema.builder().set_topic(sink.topic)
    messages.set_value_serialization_schema(SerializationSchema(records.Value()))
    if sink.key:
        messages.set_key_serialization_schema(SerializationSchema(records.Key(sink.key)))
    builder = (
        kafka.KafkaSink.builder()
        .set_bootstrap_servers(sink.bootstrap_servers)
        .set_record_serializer(messages.build())
        .set_delivery_guarantee(DeliveryGuarantee[sink.delivery_guarantee.upper().replace("-", "_")])
    )
    if sink.transactional_id_prefix:
        builder.set_transactional_id_prefix(sink.transactional_id_prefix)
    for key, value in _properties(_PRODUCER | sink.properties).items():
        builder.set_property(key, value)
    DataStream(records.undated(json)).sink_to(builder.build()).name(name).uid(f"flink-memory.{name}.kafka")


def probe(env: StreamExecutionEnvironment, endpoint: KafkaSource | KafkaSink) -> None:
    """Log in, and look for a source's topics. In a job, these faults show only as restarts."""
    with_connector(env)
    try:
        secrets.filled(endpoint.properties)
    except ConfigError as error:
        raise UnreachableError(f"Kafka cannot be tried from here. {error}") from None
    jvm, servers = get_gateway().jvm, endpoint.bootstrap_servers
    settings = jvm.java.util.Properties()
    limits = dict.fromkeys(("default.api.timeout.ms", "request.timeout.ms"), str(_PROBE_MILLIS))
    for key, value in _properties({**endpoint.properties, **limits, "bootstrap.servers": servers}).items():
        settings.setProperty(key, value)
    admin = topic = None
    try:
        admin = jvm.org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.AdminClient.create(settings)
        admin.describeCluster().nodes().get()
        for topic in endpoint.topics if isinstance(endpoint, KafkaSource) else ():
            admin.describeTopics(jvm.java.util.List.of(topic)).allTopicNames().get()
    except (Py4JJavaError, JavaException) as error:
        raise _explained(str(error), servers, topic) from None
    finally:
        if admin:
            admin.close()


def _explained(trace: str, servers: str, topic: str | None) -> Exception:
    if "TimeoutException" in trace or "No resolvable bootstrap" in trace:
        return UnreachableError(
            f"Kafka at {servers} does not answer. Check bootstrap-servers and security.protocol."
        )
    if "UnknownTopicOrPartitionException" in trace:
        return ConfigError(
            f"Kafka at {servers} has no topic {topic!r}. Create it, or correct the source's topics."
        )
    if "JaasConfig" in trace:
        # Kafka's own words would quote part of the setting.
        return ConfigError(
            "The Kafka property sasl.jaas.config cannot be read. Write it like "
            'org.apache.kafka.common.security.plain.PlainLoginModule required username="a" password="b";'
        )
    cause = re.sub(r"^[\w.$]+: ", "", str(causes.failure(trace)))
    return ConfigError(f"Cannot use Kafka at {servers}: {cause.rstrip('.')}. Check its properties.")


def with_connector(env: StreamExecutionEnvironment) -> Any:
    """Our Java package, once the job has the connector's jar."""
    java = gateway.java(env)
    gateway.add_jar(env, connector.jar())
    return java


def _properties(given: dict[str, str]) -> dict[str, str]:
    """Secrets become references to Kafka's own providers, which each of its clients reads as it starts."""
    providers = {}

    def reference(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        folder, slash, file = name.rpartition("/")
        if not slash and versions.installed() == "1.20":
            raise ConfigError(
                f"On Flink 1.20, Kafka's client reads secrets only from files. Put {name} in one."
            )
        provider, place = ("Directory", f"{folder or '/'}:{file}") if slash else ("EnvVar", name)
        providers[f"secret{provider}"] = f"org.apache.kafka.common.config.provider.{provider}ConfigProvider"
        return f"${{secret{provider}:{place}}}"

    properties = {key: secrets.REFERENCE.sub(reference, value) for key, value in given.items()}
    if providers:
        properties["config.providers"] = ",".join(filter(None, [given.get("config.providers"), *providers]))
        properties |= {f"config.providers.{name}.class": clazz for name, clazz in providers.items()}
    return {key: _KAFKA_CLASS.sub(rf"\1{_SHADED}", value) for key, value in properties.items()}


def _start(source: KafkaSource) -> KafkaOffsetsInitializer:
    """A partition with no offset of its own starts at its earliest, so that nothing is skipped."""
    start, earliest = source.start, KafkaOffsetResetStrategy.EARLIEST
    if isinstance(start, dict):
        offsets = {kafka.KafkaTopicPartition(*partition): offset for partition, offset in start.items()}
        return KafkaOffsetsInitializer.offsets(offsets, earliest)
    if isinstance(start, int):
        return KafkaOffsetsInitializer.timestamp(start)
    if start == "committed":
        return KafkaOffsetsInitializer.committed_offsets(earliest)
    return KafkaOffsetsInitializer.latest() if start == "latest" else KafkaOffsetsInitializer.earliest()
