"""A job file as a Flink job."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlsplit

from pyflink.common import Configuration
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway

from flink_memory.config.endpoints import KafkaSource, TableSink, TableSource
from flink_memory.config.job_file import JobFile
from flink_memory.config.plan import Plan
from flink_memory.errors import ConfigError
from flink_memory.flink import config_keys, gateway, sinks
from flink_memory.flink.operator import add_agent, no_records, preload
from flink_memory.flink.sinks import Terminal
from flink_memory.flink.spool import Spool
from flink_memory.flink.starting import Starter
from flink_memory.inputs.origin import origins_of


def build(
    job: JobFile,
    plan: Plan,
    settings: dict[str, str],
    spool: Spool | None,
    terminal: Terminal | None,
    starter: Starter | None,
    part_prefix: str = "part",
    models: bytes = b"",
) -> StreamExecutionEnvironment:
    """`spool` holds the job's file sources, read already. With no `terminal`, the job is for a cluster.

    Without a `starter`, the job is only planned, and nothing is contacted. The names of output files start
    with `part_prefix`. A local job's `models` begin to load at once.
    """
    plan = replace(plan, origins=origins_of(job.sources))
    _require_jars(settings)
    env = _environment(settings)
    preload(env, models)
    gateway.set_default(env, config_keys.CHECKPOINT_INTERVAL, "5 s")
    tables = _tables(env, job)
    streams = []
    if starter:
        starter.probe(env)
        plan = sinks.prepare(env, job, plan, on_cluster=terminal is None)
        streams += [starter.read(env, source) for source in job.sources if isinstance(source, KafkaSource)]
    streams += [tables.read(source, starter) for source in job.sources if isinstance(source, TableSource)]
    if spool:
        files = gateway.java(env).SpoolSource
        streams.append(files.read(env._j_stream_execution_environment, spool.path.as_uri(), spool.disorder))
    first, *others = map(DataStream, streams or [no_records(env)])
    records = (first.union(*others) if others else first)._j_data_stream
    start = starter.choose(env, spool) if starter else None
    if starter and spool and not starter.restores:
        starter.check_key_types(spool)
    agent = add_agent(env, records, plan, "json", None, start)
    sinks.add_all(env, agent, job, plan, tables, terminal, part_prefix, start.sinks_name if start else "")
    if tables:
        tables.finish(dead_letters=plan.options.error_handling_strategy == "dead-letter")
    return env


def _tables(env: StreamExecutionEnvironment, job: JobFile) -> Any:
    """None for a job with no tables, which need not wait for the Table API to be imported."""
    tables = [e for e in (*job.sources, *job.all_sinks.values()) if isinstance(e, TableSource | TableSink)]
    if not tables:
        return None
    from flink_memory.flink.connectors.sql import Tables

    return Tables(env, tables)


def _require_jars(settings: dict[str, str]) -> None:
    """Flink would only say that it lacks a connector or a format."""
    for jar in map(urlsplit, settings.get("pipeline.jars", "").split(";")):
        if jar.scheme == "file" and not os.path.isfile(path := unquote(jar.path.strip())):
            raise ConfigError(f"There is no file {path}. Correct pipeline.jars under 'flink:'.")


def _environment(settings: dict[str, str]) -> StreamExecutionEnvironment:
    configuration = Configuration()
    for key, value in settings.items():
        configuration.set_string(key, value)
    if settings.get("execution.target") != "remote":
        return StreamExecutionEnvironment.get_execution_environment(configuration)
    # Outside `flink run`, the call above makes a local environment whatever the target is.
    package = get_gateway().jvm.org.apache.flink.streaming.api.environment
    return StreamExecutionEnvironment(package.StreamExecutionEnvironment(configuration._j_configuration))
