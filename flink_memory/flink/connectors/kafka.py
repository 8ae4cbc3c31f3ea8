"""A job file's Kafka source and sinks. `KafkaRecords.java` reads and writes the messages."""

from __future__ import annotations

import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from py4j.protocol import Py4JJavaError
from pyflink.common import SerializationSchema
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors import DeliveryGuarantee, kafka
from pyflink.datastream.connectors.kafka import KafkaOffsetsInitializer
from pyflink.java_gateway import get_gateway
from pyflink.util.exceptions import JavaException

from flink_memory.config import secrets
from flink_memory.config.endpoints import KafkaSink, KafkaSource, Source
from flink_memory.config.message_limit import DEFAULT_BYTES, HEADER_BYTES, MessageLimit
from flink_memory.errors import ConfigError, JobFailedError
from flink_memory.flink import causes, connector, gateway, versions

#: The connector carries Kafka's client under this package, so class names in properties must follow it there.
_SHADED = "org.apache.flink.kafka.shaded."
_KAFKA_CLASS = re.compile(r"((?:^|[,;])\s*)(?=org\.apache\.kafka\.)")
_CONSUMER = {"isolation.level": "read_committed", "enable.metrics.push": "false"}
_PROVIDER = "flink-memory"
#: The start of a JAAS login, up to a place that is not inside a quoted value.
_OUTSIDE_QUOTES = re.compile(r"""(?:[^"']|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')*""")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "'": r"\'", "\n": r"\n", "\r": r"\r"})
_PROBE_MILLIS = 10_000


class UnreachableError(JobFailedError):
    """This machine cannot reach a broker, or lacks a secret to log in. A cluster may still get in."""


def read(
    env: StreamExecutionEnvironment,
    source: KafkaSource,
    start: KafkaOffsetsInitializer,
    inputs: dict[str, str],
) -> Any:
    """A Java stream of keyed records. `inputs` has the name under which the memory knows each topic."""
    java = with_connector(env)
    messages = parser(java, source)
    builder = (
        kafka.KafkaSource.builder()
        .set_bootstrap_servers(source.bootstrap_servers)
        .set_topics(*source.topics)
        .set_starting_offsets(start)
        .set_properties(client_properties(_CONSUMER | source.properties))
    )
    if source.group:
        builder.set_group_id(source.group)
    if source.bounded:
        builder.set_bounded(KafkaOffsetsInitializer.latest())
    builder._j_builder.setDeserializer(java.KafkaRecords.deserializer(messages, inputs))
    return java.KafkaRecords.read(
        env._j_stream_execution_environment,
        builder.build().get_java_function(),
        messages,
        round(source.out_of_orderness * 1000),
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
    keys, types = (get_gateway().jvm.java.util.ArrayList(list(n)) for n in (source.keys, source.key_types))
    return java.MessageParser(source.name, keys, types, source.time, reader, changes or source.changes)


def write(
    env: StreamExecutionEnvironment, json: Any, sink: KafkaSink, name: str, prefix: str, room: int | None
) -> None:
    """`prefix` starts the transactions' ids. An entry of more than `room` bytes is sent in parts."""
    java = with_connector(env)
    records = java.KafkaRecords
    messages = kafka.KafkaRecordSerializationSchema.builder().set_topic(sink.topic)
    messages.set_value_serialization_schema(SerializationSchema(records.Value()))
    if sink.key:
        messages.set_key_serialization_schema(SerializationSchema(records.Key(sink.key)))
    builder = (
        kafka.KafkaSink.builder()
        .set_bootstrap_servers(sink.bootstrap_servers)
        .set_record_serializer(messages.build())
        .set_delivery_guarantee(DeliveryGuarantee[sink.delivery_guarantee.upper().replace("-", "_")])
        .set_transactional_id_prefix(prefix)
    )
    if can_pool():
        naming = get_gateway().jvm.org.apache.flink.connector.kafka.sink.TransactionNamingStrategy
        builder._j_builder.setTransactionNamingStrategy(naming.POOLING)
    for key, value in client_properties(producer_defaults(sink.topic) | sink.properties).items():
        builder.set_property(key, value)
    parts = java.LargeEntries(room, sink.key) if room else None
    delivery = java.KafkaDelivery(builder.build().get_java_function(), parts)
    records.undated(json).sinkTo(delivery).name(name).uid(f"flink-memory.{name}.kafka")


def producer_defaults(topic: str) -> dict[str, str]:
    """The connector's own timeout, an hour, is more than a broker allows. `KafkaDelivery` reads the topic."""
    return {"transaction.timeout.ms": "900000", "enable.metrics.push": "false", "flink-memory.topic": topic}


def can_pool() -> bool:
    """Whether the connector can reuse transactional ids, each of which a broker remembers for a week."""
    return versions.installed() != "1.20"


def limit(env: StreamExecutionEnvironment, sink: KafkaSink) -> MessageLimit:
    """What the producer and the topic take. A topic whose settings cannot be read counts as a default one."""
    try:
        sizes = [int(sink.properties.get("max.request.size", DEFAULT_BYTES))]
    except ValueError:
        raise ConfigError("The Kafka property max.request.size must be a number of bytes.") from None
    compacted = False
    # Of a wrong address or login, `probe` will tell.
    with suppress(UnreachableError, ConfigError), admin(env, sink) as client:
        jvm = get_gateway().jvm
        resource = jvm.org.apache.flink.kafka.shaded.org.apache.kafka.common.config.ConfigResource
        topic = resource(resource.Type.TOPIC, sink.topic)
        settings = client.describeConfigs(jvm.java.util.List.of(topic)).all().get().get(topic)
        sizes.append(int(settings.get("max.message.bytes").value()))
        compacted = "compact" in settings.get("cleanup.policy").value()
    return MessageLimit(sink.topic, min(sizes) - HEADER_BYTES, sink.key, compacted)


def probe(env: StreamExecutionEnvironment, endpoint: KafkaSource | KafkaSink) -> None:
    """Log in, and look for a source's topics. In a job, these faults show only as restarts."""
    with admin(env, endpoint) as client:
        client.describeCluster().nodes().get()
        for topic in endpoint.topics if isinstance(endpoint, KafkaSource) else ():
            try:
                client.describeTopics(get_gateway().jvm.java.util.List.of(topic)).allTopicNames().get()
            except (Py4JJavaError, JavaException) as error:
                raise _explained(str(error), endpoint.bootstrap_servers, topic) from None


@contextmanager
def admin(env: StreamExecutionEnvironment, endpoint: KafkaSource | KafkaSink) -> Iterator[Any]:
    """Kafka's Java `AdminClient`, whose failures become our errors."""
    with_connector(env)
    try:
        properties = _resolved(endpoint.properties, _secret)
    except ConfigError as error:
        raise UnreachableError(f"Kafka cannot be tried from here. {error}") from None
    jvm, servers = get_gateway().jvm, endpoint.bootstrap_servers
    settings = jvm.java.util.Properties()
    limits = dict.fromkeys(("default.api.timeout.ms", "request.timeout.ms"), str(_PROBE_MILLIS))
    for key, value in {**properties, **limits, "bootstrap.servers": servers}.items():
        settings.setProperty(key, value)
    client = None
    try:
        client = jvm.org.apache.flink.kafka.shaded.org.apache.kafka.clients.admin.AdminClient.create(settings)
        yield client
    except (Py4JJavaError, JavaException) as error:
        raise _explained(str(error), servers, None) from None
    finally:
        if client:
            client.close()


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


def client_properties(given: dict[str, str]) -> dict[str, str]:
    """Secrets become references to `KafkaSecrets.java`, which each of Kafka's clients asks as it starts."""
    properties = _resolved(given, lambda name, quoted: f"${{{_PROVIDER}:{'quoted:' * quoted}{name}}}")
    if secrets.named_in(given):
        properties["config.providers"] = ",".join(filter(None, [given.get("config.providers"), _PROVIDER]))
        properties[f"config.providers.{_PROVIDER}.class"] = "io.flinkmemory.runtime.KafkaSecrets"
    return properties


def _resolved(given: dict[str, str], secret: Callable[[str, bool], str]) -> dict[str, str]:
    """`secret` takes a secret's name, and whether it stands between the quotes of a JAAS login."""

    def resolve(key: str, value: str) -> str:
        def replacement(found: re.Match[str]) -> str:
            quoted = key.endswith("jaas.config") and not _OUTSIDE_QUOTES.fullmatch(value, 0, found.start())
            return found[0][1:] if found[1] else secret(found[2], quoted)

        return _KAFKA_CLASS.sub(rf"\1{_SHADED}", secrets.REFERENCE.sub(replacement, value))

    return {key: resolve(key, value) for key, value in given.items()}


def _secret(name: str, quoted: bool) -> str:
    """As `KafkaSecrets.java` gives it."""
    secret: str = secrets.filled(f"${{secret:{name}}}")
    return secret.translate(_ESCAPES) if quoted else secret
