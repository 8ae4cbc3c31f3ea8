"""Where a PyFlink program meets its agents."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pyflink.common import TypeInformation, Types
from pyflink.datastream import DataStream, StreamExecutionEnvironment

from flink_memory.api.options import AgentConfiguration
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config.job_file import JobFile
from flink_memory.errors import ConfigError, InputError
from flink_memory.flink import gateway, spool
from flink_memory.flink.builder import AgentBuilder
from flink_memory.flink.job_setup import JobSetup
from flink_memory.flink.keying import Keying, Selector, keyed
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats.payloads import pickled_record

if TYPE_CHECKING:
    from pyflink.common import JobExecutionResult
    from pyflink.table import StreamTableEnvironment, Table


class AgentsExecutionEnvironment:
    """Holds options and resources for the agents of one job. It starts no JVM until it is given input."""

    def __init__(self, env: StreamExecutionEnvironment | None, t_env: StreamTableEnvironment | None) -> None:
        self._job = JobSetup(env, t_env)
        self._builders: list[AgentBuilder] = []

    @classmethod
    def get_execution_environment(
        cls, env: StreamExecutionEnvironment | None = None, t_env: StreamTableEnvironment | None = None
    ) -> AgentsExecutionEnvironment:
        return cls(env, t_env)

    def get_config(self) -> AgentConfiguration:
        """Options set here win over those of a job file and of Flink's config.yaml."""
        return self._job.config

    def add_resource(
        self, name: str, resource_type: ResourceType, instance: ResourceDescriptor
    ) -> AgentsExecutionEnvironment:
        """A resource that every agent can name."""
        self._job.resources[ResourceType(resource_type), name] = instance
        return self

    def load_yaml(
        self, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    ) -> AgentsExecutionEnvironment:
        """Take the agents, resources and `agent:` options of job files. `apply` then takes a name."""
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            self._job.files.append(JobFile.load(path, import_actions=False))
        return self

    def from_datastream(self, input: DataStream, key_selector: Selector | None = None) -> AgentBuilder:
        if key_selector is None:
            raise ConfigError(
                "Say whose memory a record belongs to: key_selector=lambda record: record['user']."
            )
        if self._job.given_env is None:
            self._job.given_env = input.get_execution_environment()
        records = input.map(Keying(key_selector), _record_type())
        # With another parallelism than its input's, a key's records would be dealt out and lose their order.
        if (parallelism := input._j_data_stream.getParallelism()) != records._j_data_stream.getParallelism():
            records.set_parallelism(parallelism)
        return self._add(AgentBuilder(self._job, records.name("keys")._j_data_stream, "pickle", listed=False))

    def from_table(self, input: Table, key_selector: Selector | None = None) -> AgentBuilder:
        """Each record is a Row. The table must be append-only."""
        self._job.t_env = self._job.t_env or input._t_env
        return self.from_datastream(self._job.table_environment().to_data_stream(input), key_selector)

    def from_list(self, input: Iterable[Any], key_selector: Selector | None = None) -> AgentBuilder:
        """Records from a list, in order.

        With no `key_selector`, each entry is `{"key": ..., "value": ...}` and each output is `{key: output}`.
        """
        entries = [
            keyed(entry, key_selector) if key_selector else _pair(entry, n) for n, entry in enumerate(input)
        ]
        lines = b"".join(spool.line(key, payload) for key, payload in entries)
        if entries:
            java_env = self._job.env._j_stream_execution_environment
            records = gateway.java(self._job.env).SpoolSource.of(java_env, lines)
        else:
            records = self._job.env.from_collection([], _record_type())._j_data_stream
        return self._add(AgentBuilder(self._job, records, "pickle" if key_selector else "keyed", listed=True))

    def execute(self, job_name: str | None = None) -> JobExecutionResult:
        """Run the job to its end. Raises `JobFailedError`."""
        if not self._builders:
            raise ConfigError("There is no agent to run. Call from_datastream(...).apply(agent) first.")
        builders, self._builders = self._builders, []
        try:
            collectors = [collector for builder in builders for collector in builder._finish()]
        finally:
            self._job.writers.clear()
        with gateway.plain_errors():
            if not collectors:
                return self._job.env.execute(job_name)
            job = self._job.env.execute_async(job_name or "flink-memory")
            outcome = job.get_job_execution_result()
            for collector in collectors:
                collector.start()
            result = outcome.result()
            for collector in collectors:
                collector.join()
                if collector.error:
                    raise collector.error
            return result

    def _add(self, builder: AgentBuilder) -> AgentBuilder:
        self._builders.append(builder)
        return builder


def _record_type() -> TypeInformation:
    return Types.ROW([Types.STRING(), Types.PRIMITIVE_ARRAY(Types.BYTE())])


def _pair(entry: Any, number: int) -> tuple[str, bytes]:
    for key, value in (("key", "value"), ("k", "v")):
        if isinstance(entry, Mapping) and key in entry and value in entry:
            return canonical_key(entry[key]), pickled_record(entry[value])
    raise InputError(
        f"Entry {number} of the list is not {{'key': ..., 'value': ...}}. Make it so, or give a key_selector."
    )
