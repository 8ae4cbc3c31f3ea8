"""`AgentHarness`: a job in the test's own process."""

from __future__ import annotations

import itertools
import os
import pickle
import tempfile
import uuid
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from flink_memory.api.options import AgentConfiguration
from flink_memory.client import KeyMemory, MemoryClient
from flink_memory.config.job_file import JobFile
from flink_memory.config.layers import Layer
from flink_memory.config.memory import build_engine
from flink_memory.config.resources import Resources
from flink_memory.errors import ConfigError, InputError, JobFailedError, RunClosedError, StoreError
from flink_memory.flink import spool
from flink_memory.inputs import exact_json
from flink_memory.loop import Lease, wait
from flink_memory.memory.txn.journal import Journal
from flink_memory.memory.types.keys import canonical_key
from flink_memory.memory.types.times import local_time, offset_of, to_micros
from flink_memory.metrics import Metrics
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.reranker import Reranker
from flink_memory.runtime.formats import change_rows, payloads, wire
from flink_memory.runtime.formats.key_state import KeyState
from flink_memory.runtime.launch import Launch
from flink_memory.runtime.runs.run import Environment
from flink_memory.runtime.runs.runner import JobFailure
from flink_memory.stores.base import VectorStore
from flink_memory.stores.places import in_folder
from flink_memory.testing.fakes import ManualClock
from flink_memory.testing.plans import plan_for_test
from flink_memory.testing.subtask import State, Subtask
from flink_memory.testing.views import JournalSession, ReadOnlyMemory

StrPath = str | os.PathLike[str]


class AgentHarness:
    """Runs an agent on keyed records with no JVM, through the runner and the store that a job uses.

    It behaves like a job with one subtask, whose checkpoints are taken only when you call `checkpoint`.
    As on Flink, the agent is pickled at the start and again unpickled after each crash, so an action sees
    a copy of the objects that it closes over. The models that you pass here are not copied.

    Args:
        agent: An object or a class with actions, or one function that is marked with `@action`.
        chat_model: Stands in for every chat model of the agent, and for that of its memory. Without it,
            the agent's own models are called.
        embedding_model: Stands in for every embedding model. Without it, the agent's own is used, or a
            `HashingEmbedder` if the agent names none.
        models: Models by name, for an agent that has several or gets them from `add_resource`. They go
            before `chat_model` and `embedding_model`.
        config: Options by their keys in a job file's `agent:` section, such as `{"max-retries": 0}`, and
            any keys of your own. An `AgentConfiguration` works too.
        store: A store, or a folder for one, that outlasts the harness. The default is a temporary folder.
            The store that the agent itself names is never opened.
        start: The time at which the clock starts, as a datetime or ISO 8601 text.
        changes: Whether the job has a change feed, which `changes` then holds. A job file that reads its
            feed has one anyway.

    Attributes:
        metrics: The counters, gauges and samples of the job. They go on counting through crashes.

    Raises:
        ConfigError: The agent or its options would be refused by a job too.

    Example:
        ```python
        from flink_memory import InputEvent, OutputEvent, action
        from flink_memory.testing import AgentHarness

        @action(InputEvent)
        def note(event, ctx):
            notes = ctx.long_term_memory.get_memory_set("notes", infer=False)
            notes.add(event.input)
            ctx.send_event(OutputEvent(notes.size))

        with AgentHarness(note) as job:
            job.send("ada", "first")
            job.checkpoint()
            job.send("ada", "second")
            job.crash()
            job.restore()
            assert job.outputs == [1, 2]
            assert job.memory("ada").get_memory_set("notes").size == 2
        ```
    """

    #: The job file that the agent is from, if any, and how it was loaded.
    _file: JobFile | None = None
    _load: Callable[..., JobFile]

    def __init__(
        self,
        agent: Any,
        *,
        chat_model: ChatModel | None = None,
        embedding_model: EmbeddingModel | None = None,
        models: Mapping[str, ChatModel | EmbeddingModel | Reranker] | None = None,
        config: Mapping[Any, Any] | AgentConfiguration | None = None,
        store: VectorStore | StrPath | None = None,
        start: datetime | str = "2025-01-01",
        changes: bool = False,
    ) -> None:
        self.metrics = Metrics()
        self._clock = ManualClock(start)
        self._start_id, self._checkpoint_ids = uuid.uuid4().hex, itertools.count(1)
        #: The last checkpoint, and the input since then: each record as `_accept` has noted it.
        self._saved = State()
        self._input: list[tuple[str, bytes, int | None, int, int]] = []
        self._subtask: Subtask | None = None
        self._closed = False
        self._form: payloads.OutputForm = "json" if self._file else "pickle"
        with ExitStack() as stack:
            stack.enter_context(Lease())
            if not isinstance(store, VectorStore):
                store = in_folder(
                    store or stack.enter_context(tempfile.TemporaryDirectory(prefix="flink-memory-"))
                )
            declared = {}
            layers: list[Layer] = []
            if self._file:
                declared, layers = self._file.resources, [self._file.source_options, self._file.config]
                if agent:  # Its own options would otherwise go above the test's.
                    layers, agent.options = [*layers, agent.options], {}
            plan = plan_for_test(
                agent, declared, [*layers, config or {}], store, chat_model, embedding_model, models or {}
            )
            if self._file:
                plan, changes = self._file.with_endpoints(plan), changes or self._file.has_feed
            self._options = plan.options
            self._pickled_plan = Launch.of(replace(plan, resources={}), output=self._form, local=True).plan
            self._resources = resources = Resources(plan, self.metrics)
            stack.callback(lambda: wait(resources.aclose()))
            self._engine = build_engine(plan, resources, plan.options.job_identifier or "", self.metrics)
            self._engine.wall_clock, self._engine.has_feed = self._clock, changes
            self._pool = ThreadPoolExecutor(4 * plan.options.max_in_flight, "flink-memory-action")
            stack.callback(self._pool.shutdown, wait=False, cancel_futures=True)
            self.restore()
            self._stack = stack.pop_all()

    @classmethod
    def from_yaml(cls, path: StrPath, *, agent: str | None = None, **arguments: Any) -> AgentHarness:
        """Run the agent of a job file. Its records and outputs are JSON values, as in the job.

        The file's store, sinks and `flink:` section are not used, and its source only by `send_file`.

        Args:
            path: The job file.
            agent: The agent's name, if the file has several.
            **arguments: What `AgentHarness` takes after its agent, such as `chat_model`.

        Returns:
            The harness, running.

        Raises:
            ConfigError: The file has a mistake, or no such agent.
        """
        harness = cls.__new__(cls)
        # What is replaced is not read, so its address and its API key need not be in the environment.
        model = "replaced" if arguments.get("chat_model") else None
        harness._load = partial(JobFile.load, store="replaced", model=model, import_actions=False)
        harness._file = harness._load(path)
        chosen = None if harness._file.needs_no_agent and not agent else harness._file.agent(agent)
        harness.__init__(chosen, **arguments)  # type: ignore[misc]
        return harness

    # Input

    def send(
        self, key: Any, record: Any, at: datetime | str | None = None, *, source: str | None = None
    ) -> list[Any]:
        """Give the job one record, and wait for it and for the background work that it starts.

        Args:
            key: Whose record it is. As in a job, `1` and `"1"` are different keys.
            record: What the action gets as `event.input`.
            at: The record's event time. A time after the clock's moves the clock there first, and an
                earlier one makes the record late. Without it, the record goes by the clock.
            source: The name of the entry in a job file's `sources:` that it comes from.

        Returns:
            The outputs that were sent during this call.

        Raises:
            JobFailedError: A run failed after its retries, and `error-handling-strategy` is `fail`.
                The message starts with the action's traceback. The job is then down until `restore`.
            InputError: The key is of a type that no job accepts.
        """
        self.enqueue(key, record, at, source=source)
        return self.run()

    def enqueue(
        self, key: Any, record: Any, at: datetime | str | None = None, *, source: str | None = None
    ) -> None:
        """Put a record in its key's inbox without running it, so that `run` takes many keys at once.

        Args:
            key: Whose record it is.
            record: What the action gets as `event.input`.
            at: The record's event time, as in `send`.
            source: The name of its source, as in `send`.

        Raises:
            InputError: The key is of a type that no job accepts, or a job file's record is not JSON.
        """
        try:
            payload = (
                payloads.JSON + exact_json.dumps(record) if self._file else payloads.pickled_record(record)
            )
        except TypeError as error:
            raise InputError(f"A job could not be given this record: {error}.") from None
        payload = payloads.from_source(source, payload)
        moment = None if at is None else ManualClock(at)()
        self._accept(
            canonical_key(key), payload, _millis(moment) if moment else None, offset_of(moment or self.now)
        )

    def send_file(self, path: StrPath | None = None) -> list[Any]:
        """Run the records of a file, one at a time, with the key and time fields of the job file's source.

        Args:
            path: A JSON Lines or CSV file, or a folder of them. The default is the job's own files.

        Returns:
            The outputs that were sent during this call.

        Raises:
            ConfigError: The harness has no job file, or there is no file to read.
            InputError: A record is malformed, and `error-handling-strategy` is `fail`. Nothing was run.
            JobFailedError: A run failed, as in `send`.
        """
        if self._file is None:
            raise ConfigError("send_file needs a job file's source. Use AgentHarness.from_yaml, or send().")
        sources = self._load(self._file.path, input=path).file_sources
        if not sources:
            raise ConfigError("The job's source is not a file. Give send_file a file of sample records.")
        keep_malformed, outputs = self._options.error_handling_strategy == "dead-letter", []
        for entry in list(spool.entries(sources, keep_malformed)):
            self._accept(*entry)
            outputs += self.run()
        return outputs

    def run(self, *, background: bool = True) -> list[Any]:
        """Run every record that waits: up to `max-in-flight` keys at once, and each key in order.

        Args:
            background: With False, background extraction and compaction wait for a later call.

        Returns:
            The outputs that were sent during this call.

        Raises:
            JobFailedError: A run failed, as in `send`.
        """
        subtask, now = self._running(), _millis(self.now)
        before = len(subtask.state.outputs)
        self._step(subtask.drain(now, background=background))
        return self._decoded(subtask.state.outputs[before:])

    def end_input(self) -> list[Any]:
        """End the input as a file's does: open conversations are read, and timers that are due fire.

        Returns:
            The outputs that were sent during this call.

        Raises:
            JobFailedError: A run failed, as in `send`.
        """
        outputs = self.run()
        self._running().pass_watermark(wire.END_OF_INPUT, _millis(self.now))
        return outputs + self.run()

    # Time

    @property
    def now(self) -> datetime:
        """The job's clock. It stands still until `advance` or a record's time moves it."""
        return self._clock()

    def advance(self, **duration: float) -> datetime:
        """Move the clock on: timers fire, and memories expire, that are due. Waiting records run first.

        Args:
            **duration: How far, as the arguments of `timedelta`: `advance(days=30)`.

        Returns:
            The new time.
        """
        now = _millis(self._clock.advance(**duration))
        if self._subtask:
            self.run(background=False)
            self._subtask.fire_due(now)
            self.run(background=False)
        return self.now

    # Checkpoints and crashes

    def checkpoint(self, *, commit: bool = True) -> None:
        """Take a checkpoint, which is where `restore` will start, and commit the journal to the store.

        Args:
            commit: With False, the checkpoint completes but the job never hears of it. Its changes then
                reach the store with the next checkpoint, or with a restore.

        Raises:
            JobFailedError: The store refused the commit.
        """
        subtask, number = self._running(), next(self._checkpoint_ids)
        self._saved, self._input = subtask.snapshot(number), []
        if commit:
            self._step(subtask.notify(number))

    def crash(self) -> None:
        """End the job as a killed process would. All since the last checkpoint is lost, outputs too."""
        self._subtask = None

    def restore(self) -> list[Any]:
        """Start again from the last checkpoint, or from nothing if there is none, and replay the input.

        Returns:
            The outputs of the records that waited in the checkpoint or came after it.

        Raises:
            JobFailedError: A run failed, as in `send`.
        """
        self._check_open()
        self.crash()
        plan, now = pickle.loads(self._pickled_plan), _millis(self.now)
        environment = Environment(
            plan, self._resources, self.metrics, self._pool, self._form, Journal(), self._engine
        )
        subtask = Subtask(environment, self._start_id)
        wait(subtask.open(self._saved))
        if not self._saved.checkpoint:
            wait(subtask.take_up(now))
        subtask.postpone_missed_timers(now)
        for key, payload, timestamp, offset, first in self._input:
            subtask.add(key, wire.RECORD, timestamp, now, payload, offset, first)
        self._subtask = subtask
        return self.run()

    # Results

    @property
    def outputs(self) -> list[Any]:
        """Every output so far, as a sink that is exactly once would have them."""
        return self._decoded(self._state.outputs)

    def outputs_to(self, sink: str) -> list[Any]:
        """Read what was sent to one of a job file's `sinks:`.

        Args:
            sink: The sink's name.

        Returns:
            Every such output so far. These are not among `outputs`.
        """
        return self._decoded(self._state.outputs, sink)

    @property
    def changes(self) -> list[dict[str, Any]]:
        """The rows of the change feed so far. A client's edits are among them after the next `run`."""
        if not self._engine.has_feed:
            raise ConfigError("This harness has no change feed. Make it with changes=True.")
        return list(map(change_rows.decode, self._state.changes))

    @property
    def failures(self) -> list[dict[str, Any]]:
        """The failure output so far: dicts of `key`, `record`, `timestamp`, `error` and `traceback`."""
        return self._decoded(self._state.failures)

    def memory(self, key: Any) -> KeyMemory:
        """Read a key's long-term memory as its next run would, uncommitted changes included.

        Args:
            key: Whose memory to read.

        Returns:
            The memory, whose writes raise `ReadOnlyError`. To write, use `client`.
        """
        return ReadOnlyMemory(JournalSession(self._engine, canonical_key(key), self._clock, self._journal))

    def short_term_memory(self, key: Any) -> dict[str, Any]:
        """Read a key's short-term memory.

        Args:
            key: Whose memory to read.

        Returns:
            A copy of its values, by name.
        """
        session = JournalSession(self._engine, canonical_key(key), self._clock, self._journal)
        state = KeyState.decode(self._state.keys.get(session.key, b""))
        forgotten = wait(session.generation()) > state.generation
        return {} if forgotten else {name: pickle.loads(value) for name, value in state.short_term.items()}

    @cached_property
    def client(self) -> MemoryClient:
        """The store as another process has it: only what is committed. It can add, correct and erase."""
        self._check_open()
        engine = self._engine
        client = MemoryClient(
            engine.given_store,
            engine.embedder,
            engine.chat_models(None),
            job_identifier=engine.job,
            reranker=engine.reranker,
            sets=engine.sets,
            clock=self._clock,
        )
        return self._stack.enter_context(client)

    def close(self) -> None:
        """Take a last checkpoint unless the job is down, and close the store and the models."""
        with self._stack:
            try:
                if self._subtask and not self._closed:
                    self.checkpoint()
            finally:
                self._closed = True

    def __enter__(self) -> AgentHarness:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def _state(self) -> State:
        return self._subtask.state if self._subtask else self._saved

    def _journal(self) -> Journal:
        self._check_open()
        return self._subtask.environment.journal if self._subtask else Journal()

    def _accept(self, key: str, payload: bytes, timestamp: int | None, offset: int = 0) -> None:
        subtask = self._running()
        if timestamp is not None and timestamp > _millis(self.now):
            self._clock.set(local_time(1000 * timestamp, offset_of(self.now)))
            subtask.fire_due(timestamp)
        first = wait(JournalSession(self._engine, key, self._clock, self._journal).arrival())
        self._input.append((key, payload, timestamp, offset, first))
        subtask.add(key, wire.RECORD, timestamp, _millis(self.now), payload, offset, first)

    def _step(self, step: Coroutine[Any, Any, None]) -> None:
        try:
            wait(step)
        except BaseException as error:
            self.crash()
            if isinstance(error, JobFailure | StoreError):
                raise JobFailedError(str(error)) from None
            raise

    def _running(self) -> Subtask:
        self._check_open()
        if self._subtask is None:
            raise JobFailedError("The job is down. Call restore() to start it from its last checkpoint.")
        return self._subtask

    def _check_open(self) -> None:
        if self._closed:
            raise RunClosedError("This harness is closed. Use it inside its `with` block.")

    def _decoded(self, encoded: list[bytes], sink: str | None = None) -> list[Any]:
        decode: Callable[[bytes], Any] = exact_json.loads if self._file else pickle.loads
        return [decode(data) for name, data in map(payloads.split_sink, encoded) if name == sink]


def _millis(moment: datetime) -> int:
    return to_micros(moment) // 1000
