"""One agent's place in a job: its input, then `apply`, then its outputs."""

from __future__ import annotations

import pickle
import sys
import threading
import warnings
from typing import TYPE_CHECKING, Any

from pyflink.common import Row
from pyflink.common.typeinfo import RowTypeInfo, TypeInformation
from pyflink.datastream import DataStream
from pyflink.java_gateway import get_gateway

from flink_memory.errors import ConfigError
from flink_memory.flink import gateway, preflight
from flink_memory.flink.job_setup import JobSetup
from flink_memory.flink.operator import add_agent
from flink_memory.runtime.formats.payloads import OutputForm

if TYPE_CHECKING:
    from pyflink.table import Schema, Table


class AgentBuilder:
    """What `from_datastream`, `from_table` and `from_list` return."""

    def __init__(self, job: JobSetup, records: Any, output: OutputForm, *, listed: bool) -> None:
        self._job = job
        self._records = records
        self._output = output
        self._listed = listed
        self._agent: Any = None
        self._uid: str | None = None
        self._stream: Any = None
        self._dead_letters = False
        self._consumed: set[str] = set()
        self._lists: list[tuple[str, list[Any]]] = []

    def apply(self, agent: Any, uid: str | None = None) -> AgentBuilder:
        """Run an object with actions, or the agent of that name from `load_yaml`.

        A savepoint knows the agent by `uid`. The default follows the job identifier.
        """
        if self._agent is not None:
            raise ConfigError("This input has an agent already. Call from_datastream() again for another.")
        self._agent, self._uid = self._job.agent(agent), uid
        return self

    def to_datastream(self, output_type: TypeInformation | None = None) -> DataStream:
        """The outputs, as Python objects unless `output_type` is given. Each has its record's timestamp."""
        stream = DataStream(self._java("outputs"))
        if output_type is None:
            return stream
        names = output_type.get_field_names() if isinstance(output_type, RowTypeInfo) else None
        typed = stream.map(lambda output: _as_row(output, names) if names else output, output_type)
        return typed.name("typed outputs")

    def to_table(self, schema: Schema | None = None, output_type: TypeInformation | None = None) -> Table:
        """`output_type` is a `Types.ROW_NAMED`, which each output fills as a Row, a tuple or a dict."""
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
        """A list that `execute()` fills."""
        return self._list("outputs")

    def failures(self) -> Any:
        """What `dead-letter` sets aside: dicts of `key`, `record`, `timestamp`, `error` and `traceback`.

        After `from_list` this is a list that `execute()` fills, and otherwise a DataStream.
        """
        return self._list("failures") if self._listed else DataStream(self._java("failures"))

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
                for download in preflight.local_job(plan).downloads:
                    print(f"flink-memory will download {download}", file=sys.stderr)
            self._stream = add_agent(env, self._records, plan, self._output, self._uid)
            self._dead_letters = plan.options.error_handling_strategy == "dead-letter"
        self._consumed.add(side)
        return getattr(self._stream, side)()

    def _finish(self) -> list[Collector]:
        """Give every output a place to go."""
        collectors = [Collector(self._java(side).collectAsync(), into) for side, into in self._lists]
        if "outputs" not in self._consumed:
            self._java("outputs").sinkTo(
                get_gateway().jvm.org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink()
            )
        if self._dead_letters and "failures" not in self._consumed:
            warnings.warn("Nothing takes failures(), so failed records are only printed.", stacklevel=4)
            DataStream(self._java("failures")).print("failed")
        return collectors

    def _require_agent(self) -> None:
        if self._agent is None:
            raise ConfigError("This input has no agent. Call apply(agent) first.")


class Collector(threading.Thread):
    """Fills a list while the job runs: the job would stall if nobody took its results."""

    def __init__(self, results: Any, into: list[Any]) -> None:
        super().__init__(name="flink-memory-collector", daemon=True)
        self._results = results
        self._into = into
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            while self._results.hasNext():
                self._into.append(pickle.loads(self._results.next()))
        except Exception as error:
            self.error = error


def _as_row(output: Any, names: list[str]) -> Any:
    if isinstance(output, dict):
        return Row(*(output.get(name) for name in names))
    return Row(*output) if isinstance(output, tuple | list) else output
