"""Where a PyFlink program meets its agents."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from pyflink.datastream import DataStream, StreamExecutionEnvironment

from flink_memory.api.options import AgentConfiguration
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config.job_file import JobFile
from flink_memory.errors import ConfigError, InputError
from flink_memory.flink import gateway, spool
from flink_memory.flink.builder import AgentBuilder
from flink_memory.flink.job_setup import JobSetup
from flink_memory.flink.keying import ChangeKeying, Keying, Selector, keyed
from flink_memory.flink.operator import no_records, record_type
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats.payloads import pickled_record

if TYPE_CHECKING:
    from pyflink.common import JobExecutionResult
    from pyflink.table import StreamTableEnvironment, Table

_BUNDLE_MILLIS = 10


class AgentsExecutionEnvironment:
    """The entry point of a PyFlink program. It holds the options and resources of one job's agents.

    Give it an input, `apply` an agent to that input, take the outputs, and call `execute`. It starts no JVM
    until it is given an input. Make one with `get_execution_environment`.

    Args:
        env: The job's environment, or None.
        t_env: The job's table environment, or None.

    Example:
        ```python
        from flink_memory import AgentsExecutionEnvironment, InputEvent, OutputEvent, action


        @action(InputEvent)
        def count(event, ctx):
            seen = ctx.short_term_memory.get("seen", 0) + 1
            ctx.short_term_memory.set("seen", seen)
            ctx.send_event(OutputEvent(f"{ctx.key}: {seen}"))


        agents = AgentsExecutionEnvironment.get_execution_environment()
        records = [{"user": "user-1", "text": "Hello"}, {"user": "user-1", "text": "Hello again"}]
        outputs = agents.from_list(records, lambda record: record["user"]).apply(count).to_list()
        agents.execute()
        assert outputs == ["user-1: 1", "user-1: 2"]
        ```
    """

    def __init__(self, env: StreamExecutionEnvironment | None, t_env: StreamTableEnvironment | None) -> None:
        self._job = JobSetup(env, t_env)
        self._builders: list[AgentBuilder] = []

    @classmethod
    def get_execution_environment(
        cls, env: StreamExecutionEnvironment | None = None, t_env: StreamTableEnvironment | None = None
    ) -> AgentsExecutionEnvironment:
        """Make the environment for one job's agents.

        Args:
            env: The job's environment. The default is that of the first DataStream that is given as an input,
                or else Flink's default one.
            t_env: The job's table environment. The default is that of the first Table that is given as an
                input, or else one that is made when it is needed.

        Returns:
            A new environment, with no options or resources yet.
        """
        return cls(env, t_env)

    def get_config(self) -> AgentConfiguration:
        """Get the agents' options, to read or to change.

        They win over the `agent:` sections at the top of a job file and of Flink's `config.yaml`. An agent
        reads them when its outputs are first taken as a stream or a table, or else in `execute`.

        Returns:
            The options that are set in code. Every call gives the same object.
        """
        return self._job.config

    def add_resource(
        self, name: str, resource_type: ResourceType, instance: ResourceDescriptor
    ) -> AgentsExecutionEnvironment:
        """Declare a resource that every agent can name.

        It replaces a resource of the same kind and name that was added before, or that a job file shares
        between its agents. An agent's own resource wins over it.

        Args:
            name: The name by which options and `ctx.get_resource` find it.
            resource_type: The kind of resource.
            instance: How to build it. This is a descriptor, and not the model or the store itself.

        Returns:
            This environment, so that calls can be chained.
        """
        self._job.resources[ResourceType(resource_type), name] = instance
        return self

    def load_yaml(
        self, paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
    ) -> AgentsExecutionEnvironment:
        """Take the agents, resources and `agent:` options of job files.

        `apply` then accepts an agent's name. A file's `flink:`, `source:`, `sink:` and `failures:` do not
        apply, because the program sets those.

        Args:
            paths: One job file, or several. A later one wins over an earlier one.

        Returns:
            This environment, so that calls can be chained.

        Raises:
            ConfigError: A file cannot be read, or has a mistake.
        """
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            self._job.files.append(JobFile.load(path, import_actions=False))
        return self

    def from_datastream(self, input: DataStream, key_selector: Selector | None = None) -> AgentBuilder:
        """Use a DataStream as an agent's input.

        Args:
            input: The records. Each must be one that can be pickled, into at most 8 MiB. Its timestamp is the
                event time of what the agent remembers.
            key_selector: A function or a `KeySelector` that says whose memory a record belongs to. It is
                required. A key is text, a whole number, a bool, bytes, a UUID, or a tuple of those. A record
                for which it raises fails as a run does, by `error-handling-strategy`.

        Returns:
            A builder, on which to call `apply`.

        Raises:
            ConfigError: There is no `key_selector`.
        """
        return self._from_stream(input, key_selector, changes=False)

    def _from_stream(
        self, input: DataStream, key_selector: Selector | None, *, changes: bool
    ) -> AgentBuilder:
        if key_selector is None:
            raise ConfigError(
                "Say whose memory a record belongs to: key_selector=lambda record: record['user']."
            )
        if self._job.given_env is None:
            self._job.given_env = input.get_execution_environment()
        # By default PyFlink holds a record for up to a second in each Python function, such as this one.
        gateway.set_default(self._job.env, "python.fn-execution.bundle.time", str(_BUNDLE_MILLIS))
        if changes:
            records = input.flat_map(ChangeKeying(key_selector), record_type())
        else:
            records = input.map(Keying(key_selector), record_type())
        # With another parallelism than its input's, a key's records would be dealt out and lose their order.
        if (parallelism := input._j_data_stream.getParallelism()) != records._j_data_stream.getParallelism():
            records.set_parallelism(parallelism)
        return self._add(AgentBuilder(self._job, records.name("keys")._j_data_stream, "pickle", listed=False))

    def from_table(self, input: Table, key_selector: Selector | None = None) -> AgentBuilder:
        """Use a Table as an agent's input.

        Args:
            input: A table, of which each `Row` is a record. If it has updates or deletes, each record is a
                dict: `op` is `c`, `u` or `d`, and `before` and `after` are each a `Row` or None.
            key_selector: A function or a `KeySelector` that says whose memory a row belongs to, as for
                `from_datastream`. It is required.

        Returns:
            A builder, on which to call `apply`.

        Raises:
            ConfigError: There is no `key_selector`.
        """
        from flink_memory.flink.connectors.sql import to_stream

        self._job.t_env = self._job.t_env or input._t_env
        rows, changes = to_stream(self._job.table_environment(), input)
        return self._from_stream(rows, key_selector, changes=changes)

    def from_list(self, input: Iterable[Any], key_selector: Selector | None = None) -> AgentBuilder:
        """Use a list as an agent's input. Each key's records run in the list's order.

        Args:
            input: The records.
            key_selector: A function or a `KeySelector` that says whose memory a record belongs to. Without
                one, each entry must be `{"key": ..., "value": ...}` or `{"k": ..., "v": ...}`. The value is
                then the record, and each output comes as `{key: output}`.

        Returns:
            A builder, on which to call `apply`.

        Raises:
            InputError: There is no `key_selector`, and an entry is not of that form or has an unusable key.
            ConfigError: Flink has to be started, and no suitable Java is installed.
        """
        entries = [
            keyed(entry, key_selector) if key_selector else _pair(entry, n) for n, entry in enumerate(input)
        ]
        lines = b"".join(spool.line(key, payload) for key, payload in entries)
        if entries:
            java_env = self._job.env._j_stream_execution_environment
            records = gateway.java(self._job.env).SpoolSource.of(java_env, lines)
        else:
            records = no_records(self._job.env)
        return self._add(AgentBuilder(self._job, records, "pickle" if key_selector else "keyed", listed=True))

    def execute(self, job_name: str | None = None) -> JobExecutionResult:
        """Run the job to its end, and fill the lists that `to_list` and `failures` have returned.

        Args:
            job_name: The name that Flink shows for the job. It is not the job identifier.

        Returns:
            Flink's result of the job.

        Raises:
            ConfigError: There is no input, an input has no agent, or an agent, option or resource is wrong.
            StoreError: The job is local, and the store fails the check that comes before its start.
            JobFailedError: The job failed. The message is the cause.
        """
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


def _pair(entry: Any, number: int) -> tuple[str, bytes]:
    for key, value in (("key", "value"), ("k", "v")):
        if isinstance(entry, Mapping) and key in entry and value in entry:
            return canonical_key(entry[key]), pickled_record(entry[value])
    raise InputError(
        f"Entry {number} of the list is not {{'key': ..., 'value': ...}}. Make it so, or give a key_selector."
    )
