"""One agent's place in a job: its input, then `apply`, then its outputs."""

from __future__ import annotations

import pickle
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyflink.common import Row
from pyflink.common.typeinfo import RowTypeInfo, TypeInformation
from pyflink.datastream import DataStream
from pyflink.java_gateway import get_gateway

from flink_memory.errors import ConfigError
from flink_memory.flink import gateway, preflight
from flink_memory.flink.job_setup import JobSetup
from flink_memory.flink.operator import add_agent, preload
from flink_memory.runtime.formats import change_rows
from flink_memory.runtime.formats.payloads import OutputForm

if TYPE_CHECKING:
    from pyflink.table import Schema, Table

_DECODERS: dict[str, Callable[[bytes], Any]] = {"changes": change_rows.decode}
_UNREAD_FAILURES = "With dead-letter, nobody would see the failed records. Call failures(), and keep them."


class AgentBuilder:
    """One agent's place in a job, as `from_datastream`, `from_table` and `from_list` return it.

    Call `apply`, then take the outputs. The options are read, and the agent is checked, when outputs or
    failures are first taken as a stream or a table, or else in `execute`. For a local job the models and the
    store are checked then too. Outputs that nobody takes are dropped.

    Example:
        ```python
        from pyflink.common import Types
        from pyflink.datastream import StreamExecutionEnvironment

        from flink_memory import AgentsExecutionEnvironment, InputEvent, OutputEvent, action


        @action(InputEvent)
        def shout(event, ctx):
            ctx.send_event(OutputEvent(event.input[1].upper()))


        env = StreamExecutionEnvironment.get_execution_environment()
        agents = AgentsExecutionEnvironment.get_execution_environment(env)
        messages = env.from_collection([("user-1", "hello")])
        builder = agents.from_datastream(messages, lambda message: message[0]).apply(shout)
        builder.to_datastream(Types.STRING()).print()
        agents.execute()
        ```
    """

    def __init__(self, job: JobSetup, records: Any, output: OutputForm, *, listed: bool) -> None:
        self._job = job
        self._records = records
        self._output = output
        self._listed = listed
        self._agent: Any = None
        self._uid: str | None = None
        self._stream: Any = None
        self._dead_letters = self._has_memory = False
        self._models = b""
        self._consumed: set[str] = set()
        self._lists: list[tuple[str, list[Any]]] = []

    def apply(self, agent: Any, uid: str | None = None) -> AgentBuilder:
        """Choose the agent that runs on this input.

        Args:
            agent: An `Agent`, any other object or class with `@action` methods, one `@action` function, or
                the name of an agent in a file given to `load_yaml`.
            uid: The operator's id, by which a savepoint finds the agent's state. The default is made from the
                job identifier, or without one from the agent's name.

        Returns:
            This builder, so that calls can be chained.

        Raises:
            ConfigError: The input has an agent already, or no loaded file has an agent of that name.
        """
        if self._agent is not None:
            raise ConfigError("This input has an agent already. Call from_datastream() again for another.")
        self._agent, self._uid = self._job.agent(agent), uid
        return self

    def to_datastream(self, output_type: TypeInformation | None = None) -> DataStream:
        """Take the agent's outputs as a DataStream.

        Args:
            output_type: The outputs' type, which a Java sink needs. With a row type, each output may be a
                `Row`, a tuple or a dict. By default, outputs are pickled Python objects.

        Returns:
            The value of each `OutputEvent`, with the timestamp of the record that caused it.

        Raises:
            ConfigError: `apply` has not been called; the agent, an option or a resource is wrong; the job is
                in BATCH mode; or another agent of the job has the same job identifier.
            StoreError: The job is local, and the store fails the check that comes before its start.
        """
        stream = DataStream(self._java("outputs"))
        if output_type is None:
            return stream
        names = output_type.get_field_names() if isinstance(output_type, RowTypeInfo) else None
        typed = stream.map(lambda output: _as_row(output, names) if names else output, output_type)
        return typed.name("typed outputs")

    def to_table(self, schema: Schema | None = None, output_type: TypeInformation | None = None) -> Table:
        """Take the agent's outputs as a Table.

        Args:
            schema: The table's schema. By default it follows `output_type`. A type that is given here is
                taken as `output_type`.
            output_type: A `Types.ROW_NAMED`, which each output fills as a `Row`, a tuple or a dict. It is
                required.

        Returns:
            A table with one row for each output.

        Raises:
            ConfigError: There is no `output_type`, or for any reason that `to_datastream` gives.
            StoreError: As for `to_datastream`.
        """
        if isinstance(schema, TypeInformation):
            schema, output_type = None, schema
        if hasattr(output_type, "_type_info"):  # ExternalTypeInfo, as Flink Agents programs pass it
            output_type = output_type._type_info  # type: ignore[union-attr]
        if output_type is None:
            raise ConfigError(
                "to_table needs the outputs' type: output_type=Types.ROW_NAMED([names], [types])."
            )
        stream = self.to_datastream(output_type)
        return self._job.table_environment().from_data_stream(stream, *([schema] if schema else []))

    def to_list(self) -> list[Any]:
        """Collect the agent's outputs in this process.

        Returns:
            An empty list, which `execute` fills. Each key's outputs are in order.

        Raises:
            ConfigError: `apply` has not been called.
        """
        return self._list("outputs")

    def failures(self) -> Any:
        """Take the failure output: the records that `dead-letter` sets aside, and failed background tasks.

        Each entry is a dict of `key`, `record`, `timestamp`, `error` and `traceback`. With `dead-letter`, a
        job that does not take them is refused.

        Returns:
            After `from_list`, an empty list that `execute` fills. Otherwise a DataStream.

        Raises:
            ConfigError: `apply` has not been called, or for a DataStream any reason that `to_datastream`
                gives.
        """
        return self._list("failures") if self._listed else DataStream(self._java("failures"))

    def changes(self) -> Any:
        """Switch the change feed on, and take it: one row for each change of a key's memory.

        Each row is a dict of `version`, `key`, `set`, `id`, `kind`, `subject`, `attribute`, `value`,
        `previous_id`, `previous_value`, `event_time`, `cause`, `source` and `sequence`. A key's rows are in
        order, and are checkpointed together with its memory.

        Returns:
            After `from_list`, an empty list that `execute` fills. Otherwise a DataStream.

        Raises:
            ConfigError: The agent has no long-term memory, or for any reason that `to_datastream` gives.
        """
        if self._listed:
            return self._list("changes")
        rows = DataStream(self._java("changes"))
        return rows.map(change_rows.decode).name("changes")

    def facts(self) -> Table:
        """Switch the change feed on, and take the current facts as a Table that Flink SQL can join.

        Returns:
            A table that changes as the memory does. Its columns are `key`, `key_parts`, `set`, `id`,
            `subject`, `attribute`, `value` and `event_time`.

        Raises:
            ConfigError: As for `changes`.
        """
        from flink_memory.flink.connectors.sql import facts_table, keep_runs_whole

        keep_runs_whole(self._job.env, self._job.table_environment())
        return facts_table(self._job.table_environment(), self._java("facts"))

    def _list(self, side: str) -> list[Any]:
        self._require_agent()
        self._lists.append((side, []))
        return self._lists[-1][1]

    def _java(self, side: str) -> Any:
        """The options are read at the first call of this."""
        if self._stream is None:
            self._require_agent()
            env, plan = self._job.env, self._job.plan(self._agent)
            if gateway.is_local(env):
                found = preflight.local_job(plan)
                self._models = b"" if found.downloads else found.models
                for download in found.downloads:
                    print(f"flink-memory will download {download}", file=sys.stderr)
            self._stream = add_agent(env, self._records, plan, self._output, self._uid)
            self._dead_letters = plan.options.error_handling_strategy == "dead-letter"
            if self._dead_letters:
                self._stream.requireFailures(_UNREAD_FAILURES)
            self._has_memory = plan.options.has_memory
        if side in ("changes", "facts") and not self._has_memory:
            raise ConfigError("This agent has no long-term memory, so it has no change feed.")
        self._consumed.add(side)
        return getattr(self._stream, side)()

    def _finish(self) -> list[Collector]:
        """Give every output a place to go."""
        collectors = [
            Collector(self._java(side).collectAsync(), into, _DECODERS.get(side, pickle.loads))
            for side, into in self._lists
        ]
        if "outputs" not in self._consumed:
            self._java("outputs").sinkTo(
                get_gateway().jvm.org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink()
            )
        if self._dead_letters and "failures" not in self._consumed:
            raise ConfigError(_UNREAD_FAILURES)
        preload(self._job.env, self._models)
        return collectors

    def _require_agent(self) -> None:
        if self._agent is None:
            raise ConfigError("This input has no agent. Call apply(agent) first.")


class Collector(threading.Thread):
    """Fills a list while the job runs: the job would stall if nobody took its results."""

    def __init__(self, results: Any, into: list[Any], decode: Callable[[bytes], Any]) -> None:
        super().__init__(name="flink-memory-collector", daemon=True)
        self._results = results
        self._into = into
        self._decode = decode
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            while self._results.hasNext():
                self._into.append(self._decode(self._results.next()))
        except Exception as error:
            self.error = error


def _as_row(output: Any, names: list[str]) -> Any:
    if isinstance(output, dict):
        return Row(*(output.get(name) for name in names))
    return Row(*output) if isinstance(output, tuple | list) else output
