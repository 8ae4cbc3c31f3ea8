"""One attempt at one run: the actions that a record triggers, inside one transaction."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import greenback

from flink_memory.api.context import RunnerContext
from flink_memory.api.events import Event, OutputEvent
from flink_memory.api.metric_group import MetricGroup
from flink_memory.api.resources import ResourceType
from flink_memory.api.short_term import SensoryMemory, ShortTermMemory
from flink_memory.config.memory import NO_MEMORY
from flink_memory.config.plan import Plan
from flink_memory.config.resources import Resources
from flink_memory.errors import ConfigError, InputError, RunClosedError
from flink_memory.inputs import offsets
from flink_memory.loop import LOOP
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Entry, Journal
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.memory.types.keys import key_value
from flink_memory.metrics import Metrics
from flink_memory.runtime.formats.key_state import KeyState
from flink_memory.runtime.formats.payloads import OutputForm, encode_output
from flink_memory.runtime.formats.wire import RECORD, Request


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

    def __post_init__(self) -> None:
        if self.engine:
            self.engine.waits_for_models = True
        self.listeners: dict[str, list[LoadedAction]] = {}
        for action in self.plan.actions:
            function = action.load()
            loaded = LoadedAction(function, inspect.iscoroutinefunction(function), action.config)
            for event_type in action.listen_to:
                self.listeners.setdefault(event_type, []).append(loaded)


class Run(RunnerContext):
    def __init__(self, environment: Environment, request: Request) -> None:
        self.key = key_value(request.key)
        self.timestamp = request.timestamp
        self.config = environment.plan.config
        self.action_config = {}
        self.outputs: list[bytes] = []
        self.state = KeyState.decode(request.state)
        if request.kind == RECORD or not self.state.tasks:
            self.state.now, self.state.event_time = request.now, request.timestamp is not None
        self.had_timer = self.state.next_expiry is not None or self.state.last_seen is not None
        #: Whether the key was forgotten, by this run or since its state was saved.
        self.forgotten = False
        self._environment = environment
        self._request = request
        self._events: deque[Event] = deque()
        self._sensory: dict[str, Any] = {}
        self._open = True
        self._offset = 0
        self._tx: Transaction | None = None

    # What actions use

    def send_event(self, event: Event) -> None:
        self._check_open()
        if not isinstance(event, Event):
            raise InputError(
                f"send_event takes an Event, such as OutputEvent(output=...), not {type(event).__name__}."
            )
        if event.type == OutputEvent.EVENT_TYPE:
            form, output = self._environment.output, event.attributes["output"]
            self.outputs.append(encode_output({self.key: output} if form == "keyed" else output, form))
        self._events.append(event)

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

    def transaction(self) -> Transaction:
        self._check_open()
        if self._tx is None:
            engine = self._environment.engine
            if engine is None:
                raise ConfigError(NO_MEMORY)
            request, journal = self._request, self._environment.journal
            self._tx = Transaction(engine, request.key, self.state.now, journal, 1000 * request.arrival)
            self._tx.offset, self._tx.tasks = self._offset, self.state.tasks
            self._tx.has_state = lambda: bool(self.state.short_term)
            self._tx.on_forget = self._forget
        return self._tx

    def note_offset(self, record: Any) -> None:
        """A record's own offset from UTC counts. For a time in UTC, or none, the job's zone does."""
        options, offset = self._environment.plan.options, self._request.offset
        if not offset and options.event_time_field:
            offset = offsets.stated_offset(record, options.event_time_field)
        if not offset and options.event_time_zone:
            offset = offsets.zone_offset(options.event_time_zone, self.state.now / 10**6)
        self._offset = offset
        if self._tx:
            self._tx.offset = offset

    async def begin(self) -> None:
        """Drop the state, if the key has been forgotten since it was saved."""
        if self._request.state and await self._generation() > self.state.generation:
            self._forget()

    async def dispatch(self, first: Event) -> None:
        """Run the actions, one at a time, until no event is left."""
        self._events.append(first)
        handled = 0
        while self._events:
            event = self._events.popleft()
            for action in self._environment.listeners.get(event.type, ()):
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
        state = self.state
        if not state.is_empty or (self._tx and self._tx.first_expiry() is not None):
            state.generation = await self._generation()
        self._open = False
        if self._tx is None:
            return None
        # Finishing drops what the run itself has erased, so the expiry is read after it.
        entry = await self._tx.finish()
        if (expiry := self._tx.first_expiry()) is not None:
            state.next_expiry = expiry if state.next_expiry is None else min(expiry, state.next_expiry)
        return entry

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
