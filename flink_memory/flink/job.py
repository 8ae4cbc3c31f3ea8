"""A job file as a Flink job."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyflink.common import Configuration, Encoder
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.datastream.connectors import file_system
from pyflink.java_gateway import get_gateway

from flink_memory.config.endpoints import FileSink, KafkaSink, KafkaSource, Sink, TableSink, TableSource
from flink_memory.config.job_file import JobFile
from flink_memory.config.plan import Plan
from flink_memory.flink import config_keys, gateway
from flink_memory.flink.connectors import kafka
from flink_memory.flink.operator import add_agent, preload
from flink_memory.flink.spool import Spool


@dataclass(frozen=True)
class Terminal:
    """The files to which a local job writes what the client shows."""

    outputs: Path
    failures: Path


def build(
    job: JobFile,
    plan: Plan,
    settings: dict[str, str],
    spool: Spool | None,
    terminal: Terminal | None,
    part_prefix: str = "part",
    models: bytes = b"",
) -> StreamExecutionEnvironment:
    """`spool` holds the job's file sources, read already. With no `terminal`, the TaskManagers print.

    The names of output files start with `part_prefix`. A local job's `models` begin to load at once.
    """
    env = _environment(settings)
    preload(env, models)
    checkpoints = bool(gateway.setting(env, config_keys.CHECKPOINT_INTERVAL))
    job.check_together(checkpoints=checkpoints)
    tables = _tables(env, job)
    streams = [kafka.read(env, source) for source in job.sources if isinstance(source, KafkaSource)]
    streams += [tables.read(source) for source in job.sources if isinstance(source, TableSource)]
    if spool:
        streams += [
            gateway.java(env).SpoolSource.read(
                env._j_stream_execution_environment, spool.path.as_uri(), spool.disorder
            )
        ]
    first, *others = map(DataStream, streams)
    agent = add_agent(env, (first.union(*others) if others else first)._j_data_stream, plan, "json", None)

    def add(json: Any, sink: Sink | None, name: str, section: str, shown: Path | None = None) -> None:
        if isinstance(sink, TableSink):
            tables.write(json, sink, section)
        else:
            _add_sink(env, json, sink, name, shown, part_prefix)

    outputs = agent.outputsFor(None) if plan.sinks else agent.outputs()
    add(outputs, job.sink, "outputs", "sink", terminal.outputs if terminal else None)
    add(agent.failures(), job.failures, "failures", "failures", terminal.failures if terminal else None)
    if job.changes:
        add(agent.changes(), _with_prefix(job.changes, plan), "changes", "changes")
    for name, sink in job.sinks.items():
        if isinstance(sink, TableSink) and sink.query:
            tables.write_query(agent, sink, f"sinks.{name}")
        else:
            add(agent.outputsFor(name), sink, f"sinks.{name}", f"sinks.{name}")
    if tables:
        tables.finish()
    return env


def _with_prefix(feed: Sink, plan: Plan) -> Sink:
    """One job writes each memory, so its identifier tells its transactions from any other's."""
    if not isinstance(feed, KafkaSink) or feed.transactional_id_prefix:
        return feed
    prefix = f"flink-memory.{plan.options.job_identifier or plan.name}.{feed.topic}"
    return feed.model_copy(update={"transactional_id_prefix": prefix})


def _tables(env: StreamExecutionEnvironment, job: JobFile) -> Any:
    """None for a job with no tables, which need not wait for the Table API to be imported."""
    tables = [e for e in (*job.sources, *job.all_sinks.values()) if isinstance(e, TableSource | TableSink)]
    if not tables:
        return None
    from flink_memory.flink.connectors.sql import Tables

    return Tables(env, tables)


def _environment(settings: dict[str, str]) -> StreamExecutionEnvironment:
    configuration = Configuration()
    for key, value in settings.items():
        configuration.set_string(key, value)
    if settings.get("execution.target") != "remote":
        return StreamExecutionEnvironment.get_execution_environment(configuration)
    # Outside `flink run`, the call above makes a local environment whatever the target is.
    package = get_gateway().jvm.org.apache.flink.streaming.api.environment
    return StreamExecutionEnvironment(package.StreamExecutionEnvironment(configuration._j_configuration))


def probe(env: StreamExecutionEnvironment, job: JobFile) -> None:
    """Try each Kafka that the job names."""
    for endpoint in (*job.sources, *job.all_sinks.values()):
        if isinstance(endpoint, KafkaSource | KafkaSink):
            kafka.probe(env, endpoint)


def _add_sink(
    env: StreamExecutionEnvironment,
    json: Any,
    sink: FileSink | KafkaSink | None,
    name: str,
    shown: Path | None,
    prefix: str,
) -> None:
    java = gateway.java(env)
    if sink is None:
        json.sinkTo(java.LineSink(shown and str(shown))).name(name).uid(f"flink-memory.{name}.terminal")
    elif isinstance(sink, KafkaSink):
        kafka.write(env, json, sink, name)
    else:
        files = (
            file_system.FileSink.for_row_format(str(sink.path), Encoder.simple_string_encoder())
            .with_rolling_policy(file_system.RollingPolicy.on_checkpoint_rolling_policy())
            .with_bucket_assigner(file_system.BucketAssigner.base_path_bucket_assigner())
            .with_output_file_config(
                file_system.OutputFileConfig.builder()
                .with_part_prefix(prefix)
                .with_part_suffix(".jsonl")
                .build()
            )
            .build()
        )
        DataStream(java.AgentStream.asText(json)).sink_to(files).name(name).uid(f"flink-memory.{name}.files")
