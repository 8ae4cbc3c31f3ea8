"""One attempt at one run: the actions that a record or a timer triggers, inside one transaction."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import greenback

from flink_memory.api.context import RunnerContext
from flink_memory.api.events import Event, OutputEvent, TimerEvent, source_event_type
from flink_memory.api.metric_group import MetricGroup
from flink_memory.api.resources import ResourceType
from flink_memory.api.short_term import SensoryMemory, ShortTermMemory
from flink_memory.config import secrets
from flink_memory.config.memory import NO_MEMORY
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.config.values import advice
from flink_memory.errors import ConfigError, InputError, RunClosedError
from flink_memory.inputs import offsets
from flink_memory.loop import LOOP
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.storage.records import DUE, QUOTE_EXPIRES
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Entry, Journal
from flink_memory.memory.txn.transaction import CLOCK_SKEW, Task, Transaction
from flink_memory.memory.types.keys import key_value
from flink_memory.memory.writing import announcing
from flink_memory.metrics import Metrics
from flink_memory.runtime.formats import change_rows, wire
from flink_memory.runtime.formats.key_state import KeyState
from flink_memory.runtime.formats.payloads import MALFORMED, OutputForm, encode_output, for_sink, split_source
from flink_memory.runtime.formats.wire import Request
from flink_memory.runtime.runs import timers
from flink_memory.runtime.runs.key_types import KeyTypes
from flink_memory.runtime.runs.replay import Replay
from flink_memory.runtime.standing.rows import Reading
from flink_memory.stores.point import EXPIRES

#: The counter of records that left no memory, because their key was forgotten after them.
FORGOTTEN_RECORDS = "records.forgotten"


@dataclass(frozen=True)
class LoadedAction:
    function: Callable[[Any, Any], Any]
    is_async: bool
    config: dict[str, Any]


@dataclass
class Environment:
    """What all the runs of a subtask share."""

    plan: Plan
    resources: Resources
    metrics: Metrics
    #: For blocking actions. It is not the loop's own pool, or they would starve the calls that they wait for.
    pool: Executor
    output: OutputForm
    journal: Journal
    engine: Engine | None
    #: The feed has announced the edits that clients made before this time, by the wall clock.
    edits_announced_until: int = 0
    replay: Replay = field(default_factory=Replay)
    readings: dict[str, Reading] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.key_types = self.engine and KeyTypes(self.engine, self.plan.origins)
        if self.engine:
            self.engine.waits_for_models = True
        self.listeners: dict[str, list[LoadedAction]] = {}
        for action in self.plan.actions:
            function = action.load()
            config = secrets.filled(action.config)
            loaded = LoadedAction(function, inspect.iscoroutinefunction(function), config)
            for event_type in action.listen_to:
                self.listeners.setdefault(event_type, []).append(loaded)


class Run(RunnerContext):
    def __init__(
        self, environment: Environment, request: Request, *, puts_off_failures: bool = False
    ) -> None:
        self.key = key_value(request.key)
        self.timestamp = request.timestamp
        self.config = environment.plan.config
        self.action_config = {}
        self.outputs: list[bytes] = []
        self.state = KeyState.decode(request.state)
        if request.kind in (wire.RECORD, wire.TIMER) or not self.state.has_work:
            self.state.now, self.state.event_time = request.now, request.timestamp is not None
        self.had_timer = self.state.next_expiry is not None or self.state.last_seen is not None
        #: Whether the key was forgotten, by this run or since its state was saved.
        self.forgotten = False
        self.expiry_before = self.state.next_expiry
        #: The name of the record's source.
        self.source: str | None = None
        is_record = request.kind == wire.RECORD
        self._origin = environment.plan.origins.get(split_source(request.payload)[0]) if is_record else None
        self._environment = environment
        self._request = request
        self._events: deque[Event] = deque()
        self._sensory: dict[str, Any] = {}
        self._open = True
        self._offset = 0
        self._tx: Transaction | None = None
        self._puts_off_failures = puts_off_failures

    # What actions use

    def send_event(self, event: Event) -> None:
        self._check_open()
        if not isinstance(event, Event):
            raise InputError(
                f"send_event takes an Event, such as OutputEvent(output=...), not {type(event).__name__}."
            )
        if event.type == OutputEvent.EVENT_TYPE:
            form, output = self._environment.output, event.attributes["output"]
            sink, sinks = event.sink if isinstance(event, OutputEvent) else None, self._environment.plan.sinks
            if sink is not None and sink not in sinks:
                raise ConfigError(f"The job has no entry {sink!r} in 'sinks:'. {advice(str(sink), sinks)}")
            encoded = encode_output({self.key: output} if form == "keyed" else output, form)
            if limit := self._environment.plan.limits.get(f"sinks.{sink}" if sink else "sink"):
                limit.check(encoded)
            self.outputs.append(for_sink(sink, encoded))
        self._events.append(event)

    def set_timer(
        self,
        name: str,
        after: timedelta | str | None = None,
        *,
        at: datetime | None = None,
        payload: Any = None,
    ) -> None:
        self._check_open()
        if TimerEvent.EVENT_TYPE not in self._environment.listeners:
            raise ConfigError(
                "No action listens to timers. Give one @action(TimerEvent), or in YAML 'listen_to: [timer]'."
            )
        timers.set_for_action(self.state, self._request, name, after, at, payload)

    def cancel_timer(self, name: str) -> bool:
        self._check_open()
        return self.state.timers.pop(Task(timers.ACTION, name), None) is not None

    @property
    def long_term_memory(self) -> LongTermMemory:
        return LongTermMemory(self.transaction())

    @property
    def short_term_memory(self) -> ShortTermMemory:
        return ShortTermMemory(self.state.short_term, self._check_open)

    @property
    def sensory_memory(self) -> SensoryMemory:
        return SensoryMemory(self._sensory, self._check_open)

    @property
    def agent_metric_group(self) -> MetricGroup:
        return MetricGroup(self._environment.metrics)

    def get_resource(self, name: str, type: ResourceType) -> Any:
        return self._environment.resources.get(name, type)

    async def durable_execute_async(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._check_open()
        call = functools.partial(func, *args, **kwargs)
        result = await asyncio.get_running_loop().run_in_executor(self._environment.pool, call)
        return await result if inspect.isawaitable(result) else result

    # What the host uses

    @property
    def has_memory(self) -> bool:
        return self._environment.engine is not None

    @property
    def extraction_failed(self) -> bool:
        return self._tx is not None and self._tx.extraction_failed

    def transaction(self) -> Transaction:
        self._check_open()
        if self._tx is None:
            engine = self._environment.engine
            if engine is None:
                raise ConfigError(NO_MEMORY)
            request, journal = self._request, self._environment.journal
            self._tx = Transaction(engine, request.key, self.state.now, journal, 1000 * request.arrival)
            self._tx.offset, self._tx.tasks = self._offset, self.state.tasks
            if request.kind == wire.RECORD:
                self._tx.dated = min(self._existed_by(), request.now)
                self._tx.event_time = None if request.timestamp is None else request.now
            self._tx.timers = self.state.memory_timers
            self._tx.has_state = lambda: bool(self.state.short_term or self.state.timers)
            self._tx.puts_off_failures = self._puts_off_failures
            self._tx.on_forget = self._forget
        return self._tx

    def note_offset(self, record: Any) -> None:
        """A record's own offset from UTC counts. For a time in UTC, or none, the job's zone does."""
        plan, offset = self._environment.plan, self._request.offset
        field, zone = plan.sources.get(self.source or "", (None, None))
        if not offset and (field := plan.options.event_time_field or field):
            offset = offsets.stated_offset(record, field)
        if not offset and (zone := plan.options.event_time_zone or zone):
            offset = offsets.zone_offset(zone, self.state.now / 10**6)
        self._offset = offset
        if self._tx:
            self._tx.offset = offset

    async def begin(self) -> None:
        """Catch up with clients: announce their edits, and drop the state of a key that was forgotten."""
        key_types = self._environment.key_types
        if key_types and self._origin and self._request.payload[:1] != MALFORMED:
            await key_types.check(self._request.key, self._origin)
        edited = await announcing.outside_edits(self.transaction()) if await self._may_be_edited() else []
        if self._request.state and await self._generation() > self.state.generation:
            self._forget()
        for record in edited:
            self._expire_by(record.expires_at)
            self.announce_at(record.due)

    async def _may_be_edited(self) -> bool:
        engine, request = self._environment.engine, self._request
        if engine is None or not engine.has_feed or request.kind == wire.WORK:
            return False
        if request.kind == wire.EXPIRY and request.timestamp is None:
            return True
        await self._generation()
        return self.transaction().head.told_at > max(self._environment.edits_announced_until, 0)

    def announce_at(self, due: int | None) -> None:
        """Have the feed look at the key's dated facts by then."""
        if due is not None and self.transaction().has_feed:
            timers.set_for_date(self.state, self._request, due)

    def _expire_by(self, expiry: int | None) -> None:
        if expiry is not None and (self.state.next_expiry is None or expiry < self.state.next_expiry):
            self.state.next_expiry = expiry

    async def dispatch(self, first: Event) -> None:
        """Run the actions, one at a time, until no event is left."""
        self._events.append(first)
        handled, listeners = 0, self._environment.listeners
        of_source = listeners.get(source_event_type(self.source)) if self.source else None
        while self._events:
            event = self._events.popleft()
            for action in of_source if of_source and not handled else listeners.get(event.type, ()):
                self.action_config = action.config
                if action.is_async:
                    # The portal lets an async action call the blocking methods without stalling other keys.
                    await greenback.ensure_portal()
                    await action.function(event, self)
                    continue
                pool = self._environment.pool
                result = await LOOP.run_in_executor(pool, _call, action.function, event, self)
                if inspect.isawaitable(result):
                    await greenback.ensure_portal()
                    await result
            # Actions that trigger each other for ever must still meet their deadline.
            if (handled := handled + 1) % 64 == 0:
                await asyncio.sleep(0)

    async def finish(self) -> Entry | None:
        """Close the run, and return its changes."""
        state, tx = self.state, self._tx
        if not state.is_empty or (tx and tx.earliest(EXPIRES, QUOTE_EXPIRES, DUE) is not None):
            state.generation = await self._generation()
        if (tx := self._tx) is None:
            self._open = False
            return None
        if self._request.kind == wire.RECORD and await self._is_cut_off(tx):
            await self._leave_no_memory(tx)
            return None
        self.announce_at(tx.earliest(DUE))
        self._open = False
        # Finishing drops what the run itself has erased, so the expiry is read after it.
        entry = await tx.finish()
        self._expire_by(tx.earliest(EXPIRES, QUOTE_EXPIRES))
        return entry

    def _existed_by(self) -> int:
        """The earliest time at which the job knows the record to have been in its input."""
        request = self._request
        if request.first_arrival is not None:
            return request.first_arrival
        if not self._tells_its_time() and request.written_at is not None:
            return min(request.written_at, 1000 * request.arrival)
        return 1000 * request.arrival

    def _tells_its_time(self) -> bool:
        """An event time that is still to come does not say when the record was written."""
        request = self._request
        return request.timestamp is not None and request.now <= 1000 * request.arrival + CLOCK_SKEW

    async def _is_cut_off(self, tx: Transaction) -> bool:
        """Whether the key was forgotten after this record. The run has read its cutoff already."""
        async with tx.operation():
            cutoff, request = await tx.cutoff(), self._request
        if tx.repeats_forget or self._existed_by() < cutoff.time:
            return True
        if request.timestamp is not None and cutoff.covers(request.now):
            return True
        if self._tells_its_time():
            return False
        is_dated = request.first_arrival is not None or request.written_at is not None
        replay = self._environment.replay
        return not is_dated and replay.may_repeat(1000 * request.arrival, cutoff.outside_time)

    async def _leave_no_memory(self, tx: Transaction) -> None:
        """Only the run's outputs stay. The edits that it has caught up with wait for the key's next run."""
        self.abandon()
        before = KeyState.decode(self._request.state)
        self.forgotten = before.generation < tx.found_generation
        self.state, self._tx = KeyState() if self.forgotten else before, None
        self._environment.metrics.totals.add(FORGOTTEN_RECORDS)
        self._environment.metrics.count(FORGOTTEN_RECORDS)

    @property
    def changes(self) -> list[bytes]:
        rows = self._tx.recorder.rows if self._tx else ()
        return [change_rows.encode(row, self.key, self.source) for row in rows]

    def abandon(self) -> None:
        self._open = False
        if self._tx:
            self._tx.abandon()

    async def _generation(self) -> int:
        if self._environment.engine is None:
            return self.state.generation
        async with self.transaction().operation() as tx:
            return await tx.generation()

    def _forget(self) -> None:
        self.state.short_term.clear()
        self.state.tasks.clear()
        self.state.timers.clear()
        self.state.memory_timers.clear()
        self._sensory.clear()
        self.state.next_expiry = None
        self.forgotten = True

    def _check_open(self) -> None:
        if not self._open:
            raise RunClosedError("This run has ended. Use the context that the current action was given.")


def _call(function: Callable[[Any, Any], Any], event: Event, run: Run) -> Any:
    """A future cannot carry StopIteration: the run would hang until its deadline."""
    try:
        return function(event, run)
    except StopIteration as error:
        raise RuntimeError("The action raised StopIteration.") from error
