"""A job file as a Flink job."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyflink.common import Configuration, Encoder
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.datastream.connectors import file_system
from pyflink.java_gateway import get_gateway

from flink_memory.config.endpoints import KafkaSink, KafkaSource, Sink, check_together
from flink_memory.config.job_file import JobFile
from flink_memory.config.plan import Plan
from flink_memory.flink import config_keys, gateway, kafka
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
    """`spool` is the job's file source, read already. With no `terminal`, the TaskManagers print.

    The names of output files start with `part_prefix`. A local job's `models` begin to load at once.
    """
    env = _environment(settings)
    preload(env, models)
    checkpoints = bool(gateway.setting(env, config_keys.CHECKPOINT_INTERVAL))
    check_together(job.source, job.sink, job.failures, checkpoints=checkpoints)
    if isinstance(job.source, KafkaSource):
        records = kafka.read(env, job.source)
    else:
        assert spool is not None
        records = gateway.java(env).SpoolSource.read(
            env._j_stream_execution_environment, spool.path.as_uri(), spool.disorder
        )
    agent = add_agent(env, records, plan, "json", None)
    _add_sink(env, agent.outputs(), job.sink, "outputs", terminal.outputs if terminal else None, part_prefix)
    _add_sink(
        env, agent.failures(), job.failures, "failures", terminal.failures if terminal else None, part_prefix
    )
    return env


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
    for endpoint in (job.source, job.sink, job.failures):
        if isinstance(endpoint, KafkaSource | KafkaSink):
            kafka.probe(env, endpoint)


def _add_sink(
    env: StreamExecutionEnvironment, json: Any, sink: Sink | None, name: str, shown: Path | None, prefix: str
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
