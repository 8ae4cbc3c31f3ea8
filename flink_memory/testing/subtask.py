"""One subtask with no JVM: the real runner, journal and committer, under a plain copy of Flink's state.

This does what `AgentOperator.java` does, one step at a time, so that a caller can choose their order.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flink_memory.runtime.committer import Committer, Identity
from flink_memory.runtime.formats import wire
from flink_memory.runtime.formats.key_state import has_tasks
from flink_memory.runtime.outside import Outside
from flink_memory.runtime.runs import take_up
from flink_memory.runtime.runs.run import Environment
from flink_memory.runtime.runs.runner import Runner
from flink_memory.runtime.runs.timers import LONGEST_QUIET


class InboxEntry(NamedTuple):
    kind: int
    timestamp: int | None
    arrival: int
    payload: bytes = b""
    offset: int = 0
    first_arrival: int | None = None


@dataclass
class State:
    """What a checkpoint holds, by canonical key. Times are milliseconds."""

    inbox: dict[str, deque[InboxEntry]] = field(default_factory=dict)
    keys: dict[str, bytes] = field(default_factory=dict)
    timers: dict[str, int] = field(default_factory=dict)
    #: When each key's first timer is due: in event time, and by the wall clock.
    event_alarms: dict[str, int] = field(default_factory=dict)
    wall_alarms: dict[str, int] = field(default_factory=dict)
    #: Encoded entries, by number.
    journal: dict[int, bytes] = field(default_factory=dict)
    identity: bytes = b""
    #: These three stand for sinks that are exactly once.
    outputs: list[bytes] = field(default_factory=list)
    failures: list[bytes] = field(default_factory=list)
    changes: list[bytes] = field(default_factory=list)
    checkpoint: int = 0


class Subtask:
    def __init__(self, environment: Environment, start_id: str, index: int = 0) -> None:
        assert environment.engine is not None
        self.environment = environment
        self.runner = Runner(environment)
        options = environment.plan.options
        self.committer = Committer(environment.engine, environment.journal, options, start_id, index)
        self.state = State()
        #: Runs that have ended in Python, and that the operator has yet to hear of.
        self.results: deque[tuple[str, wire.Finished]] = deque()
        self._last_entry = 0
        self._last_entry_at: dict[int, int] = {}

    async def open(self, restored: State | None = None) -> None:
        state = self.state = deepcopy(restored) or State()
        await self.committer.open(Identity.decode(state.identity), state.checkpoint)
        if state.journal:
            await self.committer.recover(list(state.journal.values()), state.checkpoint)
        state.journal, state.identity = {}, self.committer.identity

    async def take_up(self, now: int) -> None:
        """As in `TakeUp.enqueue`, for a start with no state."""
        assert self.environment.engine is not None
        for key in sorted(await take_up.keys(self.environment.engine, for_view=False)):
            self.add(key, wire.TAKE_UP, None, now)

    def add(self, key: str, *entry: Any) -> None:
        """`entry` has the fields of an `InboxEntry`."""
        self.state.inbox.setdefault(key, deque()).append(InboxEntry(*entry))

    # Timers

    def fire(self, key: str, now: int) -> None:
        self.state.timers.pop(key, None)
        self.add(key, wire.EXPIRY, now, now)

    def due(self, now: int) -> list[str]:
        return [key for key, time in self.state.timers.items() if time <= now]

    def fire_due(self, now: int) -> None:
        self._alarm(self.state.wall_alarms, now, None, now)
        for key in self.due(now):
            self.fire(key, now)

    def pass_watermark(self, watermark: int, now: int) -> None:
        """Only the last one wakes any key."""
        if watermark == wire.END_OF_INPUT:
            self._alarm(self.state.event_alarms, watermark, watermark, now)

    def _alarm(self, alarms: dict[str, int], until: int, timestamp: int | None, now: int) -> None:
        for key in [key for key, time in alarms.items() if time <= until]:
            del alarms[key]
            self.add(key, wire.ALARM, timestamp, now)

    def postpone_missed_timers(self, now: int) -> None:
        """As in `Timers.fired`: one that came due while the job was down waits as long again."""
        for timers in (self.state.timers, self.state.wall_alarms):
            for key, time in timers.items():
                timers[key] = max(time, now + min(now - time, LONGEST_QUIET // 1000))

    async def wake_edited(self, now: int, is_own: Callable[[str], bool] = lambda key: True) -> None:
        if self.environment.engine and self.environment.engine.has_feed:
            async for keys in Outside(self.environment, restored=False).look():
                for key in sorted(filter(is_own, keys)):
                    self.add(key, wire.EXPIRY, None, now)

    # Runs

    def ready(self) -> list[str]:
        """The keys whose next run can start."""
        return [key for key in self.state.inbox if key not in dict(self.results)]

    def has_work(self, key: str) -> bool:
        """Whether a key has a background task, and no outcome of one waiting."""
        waiting = any(entry.kind == wire.OUTCOME for entry in self.state.inbox.get(key, ()))
        return has_tasks(self.state.keys.get(key, b"")) and not waiting

    async def run(self, key: str, watermark: int = wire.NO_TIMESTAMP) -> None:
        """Run the head of a key's inbox."""
        kind, timestamp, arrival, payload, offset, first = self.state.inbox[key][0]
        state = self.state.keys.get(key, b"")
        request = wire.Request(0, key, state, kind, timestamp, arrival, payload, watermark, offset, first)
        finished = await self.runner.handle(request)
        assert isinstance(finished, wire.Finished)
        self.results.append((key, finished))

    async def work(self, key: str, now: int) -> bytes:
        """The first half of a key's next background task. Returns its outcome, for the inbox."""
        worked = await self.runner.handle(
            wire.Request(0, key, self.state.keys[key], wire.WORK, None, now, b"")
        )
        assert isinstance(worked, wire.Worked)
        return worked.outcome

    def receive(self) -> wire.Finished:
        """Apply the oldest result, in one step."""
        (key, run), state = self.results.popleft(), self.state
        inbox = state.inbox[key]
        head = inbox[0] if run.of_timer else inbox.popleft()
        if not inbox and run.alarms[1] == 0:
            inbox.append(InboxEntry(wire.ALARM, None, head.arrival))
        if not inbox:
            del state.inbox[key]
        if run.state:
            state.keys[key] = run.state
        elif run.state is not None:
            state.keys.pop(key, None)
        times = (run.timer, run.alarms[0], run.alarms[1] or wire.NO_TIMER)
        for timers, time in zip((state.timers, state.event_alarms, state.wall_alarms), times, strict=True):
            if time == wire.NO_TIMER:
                timers.pop(key, None)
            elif time != wire.SAME_TIMER:
                timers[key] = time
        if run.entry:
            state.journal[run.entry_number], self._last_entry = run.entry, run.entry_number
        state.outputs += run.outputs
        state.changes += run.changes
        state.failures += [run.failure] if run.failure else []
        return run

    async def drain(self, now: int, *, background: bool = True) -> None:
        """Run all that waits: many keys at once, and each key in order. A failure ends the subtask."""
        in_flight = asyncio.Semaphore(self.environment.plan.options.max_in_flight)

        async def drain_key(key: str) -> None:
            while key in self.state.inbox or (background and self.has_work(key)):
                async with in_flight:
                    if key not in self.state.inbox:
                        self.add(key, wire.OUTCOME, None, now, await self.work(key, now))
                    await self.run(key)
                    self.receive()

        await self.wake_edited(now)
        keys = dict.fromkeys([*self.state.inbox, *filter(self.has_work, self.state.keys)])
        tasks = [asyncio.create_task(drain_key(key)) for key in keys]
        try:
            await asyncio.gather(*tasks)
        except BaseException:
            self.runner.closing = True
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            raise

    # Checkpoints

    def snapshot(self, checkpoint: int) -> State:
        self._last_entry_at[checkpoint] = self._last_entry
        self.state.checkpoint = checkpoint
        return deepcopy(self.state)

    async def notify(self, checkpoint: int) -> None:
        """The news that a checkpoint has completed."""
        through = self._last_entry_at[checkpoint]
        await self.committer.commit(through, checkpoint, durable=True)
        self.state.identity = self.committer.identity
        self.state.journal = {n: entry for n, entry in self.state.journal.items() if n > through}
