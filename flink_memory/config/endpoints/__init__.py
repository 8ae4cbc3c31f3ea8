"""The sections of a job file that say where records come from, and where outputs go."""

from flink_memory.config.endpoints.common import absolute, by_name, flat
from flink_memory.config.endpoints.sinks import (
    FileSink,
    KafkaSink,
    NamedSinkSection,
    Sink,
    SinkSection,
    TableSink,
    read_sink,
    uses_kafka,
)
from flink_memory.config.endpoints.sources import (
    KafkaSource,
    NamedSourceSection,
    SourceSection,
    TableSource,
    read_facts,
    read_source,
    time_options,
)
from flink_memory.inputs.source import FileSource, Source

__all__ = [
    "FileSink",
    "FileSource",
    "KafkaSink",
    "KafkaSource",
    "NamedSinkSection",
    "NamedSourceSection",
    "Sink",
    "SinkSection",
    "Source",
    "SourceSection",
    "TableSink",
    "TableSource",
    "absolute",
    "by_name",
    "flat",
    "read_facts",
    "read_sink",
    "read_source",
    "time_options",
    "uses_kafka",
]
