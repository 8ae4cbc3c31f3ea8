"""Where a job file's outputs, failures and change feed go."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pyflink.common import Encoder
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.datastream.connectors import file_system
from pyflink.java_gateway import get_gateway

from flink_memory.api.resources import ResourceType
from flink_memory.config import secrets
from flink_memory.config.endpoints import FileSink, KafkaSink, Sink, TableSink, TableSource
from flink_memory.config.job_file import JobFile
from flink_memory.config.plan import Plan
from flink_memory.errors import ConfigError
from flink_memory.flink import gateway
from flink_memory.flink.connectors import kafka, table_options
from flink_memory.memory.types.hashing import digest

_PASSWORD = re.compile(r"(?<=://)[^/@]*@|password=[^&]*")


@dataclass(frozen=True)
class Terminal:
    """The files to which a local job writes what the client shows."""

    outputs: Path
    failures: Path


def prepare(env: StreamExecutionEnvironment, job: JobFile, plan: Plan, *, on_cluster: bool) -> Plan:
    """Refuse what would lose or expose something. Returns the plan with the limits of its Kafka sinks."""
    if on_cluster:
        _check_for_cluster(job, plan)
    limits = {}
    for section, sink in job.all_sinks.items():
        if isinstance(sink, TableSink) and (topic := table_options.as_kafka_sink(sink.ddl)):
            # The table's own options give its messages a key.
            limits[section] = replace(kafka.limit(env, topic), compacted=False)
        elif isinstance(sink, KafkaSink):
            limits[section] = limit = kafka.limit(env, sink)
            if limit.compacted and (section == "failures" or not limit.key):
                remedy = "Use another topic" if section == "failures" else "Give the sink a 'key'"
                raise ConfigError(
                    f"The topic of '{section}:' is compacted, so it keeps only each key's last message, and "
                    f"takes none without a key. {remedy}."
                )
    return replace(plan, limits=limits)


def _check_for_cluster(job: JobFile, plan: Plan) -> None:
    if job.failures is None and plan.options.error_handling_strategy == "dead-letter":
        raise ConfigError(
            "With dead-letter, a job on a cluster needs a place for its failed records. Add a topic or a "
            "folder that every TaskManager can write to, as in 'failures: {path: /shared/failed}'."
        )
    if names := secrets.named_in(job.flink_as_written):
        raise ConfigError(
            f"The secret {names[0]} would be copied into the job with the options under 'flink:'. Set that "
            "option in the cluster's config.yaml. If the value may be copied, write ${plain:NAME}."
        )
    for table in (*job.sources, *job.all_sinks.values()):
        if isinstance(table, TableSource | TableSink) and (names := table_options.copied_secrets(table.ddl)):
            raise ConfigError(
                f"The secret {names[0]} would be copied into the job with a table's options. Use the "
                "connector's own way of reading a secret. If the value may be copied, write ${plain:NAME}."
            )


def add_all(
    env: StreamExecutionEnvironment,
    agent: Any,
    job: JobFile,
    plan: Plan,
    tables: Any,
    terminal: Terminal | None,
    part_prefix: str,
    sinks_name: str,
) -> None:
    """Give each stream of the Java `AgentStream` its sink. `tables` is the job's `sql.Tables`, if any."""

    def transactional(table: TableSink, section: str) -> TableSink:
        prefix = partial(transactions_prefix, sinks_name, plan, section)
        return replace(table, ddl=table_options.exactly_once(table.ddl, prefix))

    def add(json: Any, sink: Sink | None, name: str, section: str, shown: Path | None = None) -> None:
        # An output that is too large has failed its run.
        limit = plan.limits.get(section) if section in ("failures", "changes") else None
        if isinstance(sink, TableSink):
            fitted = [partial(_fitting, env, limit.size, section == "failures")] if limit else []
            tables.write(json, transactional(sink, section), section, *fitted)
        elif isinstance(sink, KafkaSink):
            prefix = transactions_prefix(sinks_name, plan, section, sink.topic, sink.transactional_id_prefix)
            kafka.write(env, json, sink, name, prefix, limit.size if limit else None)
        elif isinstance(sink, FileSink):
            _write_files(env, json, sink, name, part_prefix)
        else:
            json.sinkTo(_without_sink(env, section, shown)).name(name).uid(f"flink-memory.{name}.terminal")

    outputs = agent.outputsFor(None) if plan.sinks else agent.outputs()
    add(outputs, job.sink, "outputs", "sink", terminal.outputs if terminal else None)
    failures = agent.failures() if job.failures or terminal else agent.unreadFailures()
    add(failures, job.failures, "failures", "failures", terminal.failures if terminal else None)
    if job.changes:
        add(agent.changes(), job.changes, "changes", "changes")
    for name, sink in job.sinks.items():
        if isinstance(sink, TableSink) and sink.query:
            limit = plan.limits.get(section := f"sinks.{name}")
            tables.write_query(agent, transactional(sink, section), section, limit.size if limit else 0)
        else:
            add(agent.outputsFor(name), sink, f"sinks.{name}", f"sinks.{name}")


def transactions_prefix(sinks_name: str, plan: Plan, section: str, topic: str, given: str | None) -> str:
    """The same for each start of one job's sink, which then aborts what the last start has left open.

    Two jobs with one identifier differ in their stores or their `sinks_name`. The hash comes last, because
    the connector takes every id that starts with a sink's prefix for that sink's.
    """
    identifier = plan.job
    store = plan.resources.get((ResourceType.VECTOR_STORE, plan.options.vector_store or ""))
    place = _place(store.arguments) if store else []
    unique = digest(identifier, plan.name, place, sinks_name, section, topic, size=8)
    return f"{given or f'flink-memory.{identifier}.{topic}'}-{unique}"


def _place(store: dict[str, Any]) -> list[str]:
    """What tells a store from others. A new password does not make it another."""
    names = ("url", "path", "collection", *(name for name in ("table", "index_prefix") if name in store))
    return [_PASSWORD.sub("", str(store.get(name))) for name in names]


def _fitting(env: StreamExecutionEnvironment, room: int, is_failures: bool, rows: Any) -> Any:
    """A feed's row that is too large goes to the failure output. A failure has nowhere else to go.

    A text column escapes a failure's record once more, which can double its size.
    """
    return gateway.java(env).LargeEntries(room // 2 if is_failures else room, None).before(rows, is_failures)


def _without_sink(env: StreamExecutionEnvironment, section: str, shown: Path | None) -> Any:
    if section == "failures" and shown is None:
        # These report background tasks and unfit rows. The memory keeps their texts, and metrics count them.
        return get_gateway().jvm.org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink()
    return gateway.java(env).LineSink(shown and str(shown))


def _write_files(env: StreamExecutionEnvironment, json: Any, sink: FileSink, name: str, prefix: str) -> None:
    files = (
        file_system.FileSink.for_row_format(str(sink.path), Encoder.simple_string_encoder())
        .with_rolling_policy(file_system.RollingPolicy.on_checkpoint_rolling_policy())
        .with_bucket_assigner(file_system.BucketAssigner.base_path_bucket_assigner())
        .with_output_file_config(
            file_system.OutputFileConfig.builder().with_part_prefix(prefix).with_part_suffix(".jsonl").build()
        )
        .build()
    )
    text = gateway.java(env).AgentStream.asText(json)
    DataStream(text).sink_to(files).name(name).uid(f"flink-memory.{name}.files")
