"""Memory without Flink's checkpoints: every call is a transaction, and is committed at once."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from weakref import WeakValueDictionary

from flink_memory.errors import ModelError, RunClosedError
from flink_memory.loop import LOOP, after_fork
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.transaction import Task, Transaction
from flink_memory.memory.types.timers import Timer
from flink_memory.memory.types.times import offset_of, to_micros, utc_now
from flink_memory.memory.writing import background

log = logging.getLogger(__name__)

# One writer at a time for a key, among all the clients of the process.
_LOCKS: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
os.register_at_fork(after_in_child=_LOCKS.clear)


class AutocommitMemory:
    """An engine, a clock, the background tasks that are under way, and those that wait for their time."""

    def __init__(self, engine: Engine, clock: Callable[[], datetime] = utc_now) -> None:
        self.engine = engine
        self.clock = clock
        self.closed = False
        #: Asked when a call's changes are ready. If it says no, they are dropped.
        self.may_commit: Callable[[], bool] = lambda: True
        self._become_idle()
        after_fork(self, AutocommitMemory._become_idle)

    def _become_idle(self) -> None:
        self.tasks: dict[str, dict[Task, None]] = {}
        self.timers: dict[str, dict[Task, Timer]] = {}
        self._alarms: dict[str, asyncio.TimerHandle] = {}
        self._workers: set[asyncio.Task[None]] = set()

    def session(self, key: str, *, flushes: bool = True) -> AutocommitSession:
        """Whoever goes through many keys can turn `flushes` off, and flush the store once at the end."""
        return AutocommitSession(self, key, flushes)

    def note_work(self, key: str, tasks: dict[Task, None], timers: dict[Task, Timer]) -> None:
        """A timer that is due becomes the task of its name."""
        if alarm := self._alarms.pop(key, None):
            alarm.cancel()
            del self.timers[key]
        if timers:
            now = to_micros(self.clock())
            tasks |= {task: None for task, timer in timers.items() if timer.wall_time <= now}
            if later := {task: timer for task, timer in timers.items() if timer.wall_time > now}:
                wait = min(timer.wall_time for timer in later.values()) - now
                self.timers[key], self._alarms[key] = later, LOOP.call_later(wait / 10**6, self._wake, key)
        if key in self.tasks:
            self.tasks[key] = tasks
        elif tasks:
            self.tasks[key] = tasks
            worker = asyncio.create_task(self._work(key))
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)

    def _wake(self, key: str) -> None:
        self.note_work(key, dict(self.tasks.get(key, {})), self.timers[key])

    async def drain(self) -> None:
        for key in list(self.timers):
            self._wake(key)
        while self._workers:
            await asyncio.wait(self._workers)

    async def close(self) -> None:
        """Finish the tasks, refuse new calls, and wait for those that are under way."""
        await self.drain()
        self.closed = True
        for lock in [lock for (job, _), lock in _LOCKS.items() if job == self.engine.job]:
            async with lock:
                pass
        for key in list(self.timers):
            self.note_work(key, dict(self.tasks.get(key, {})), {})
        await self.drain()

    async def _work(self, key: str) -> None:
        session = self.session(key)
        try:
            while self.tasks[key]:
                task = next(iter(self.tasks[key]))
                outcome = await background.prepare(session, task)
                try:
                    await background.finish(session, task, outcome)
                except ModelError as error:  # The embedder's, on a fact.
                    await background.finish(session, task, background.failed(error))
        except Exception as error:
            self.engine.metrics.count("background.failures")
            log.warning("Background work stopped, and resumes with the set's next task: %s", error)
        finally:
            del self.tasks[key]


class AutocommitSession:
    def __init__(self, memory: AutocommitMemory, key: str, flushes: bool = True) -> None:
        self.engine = memory.engine
        self.key = key
        self._memory = memory
        self._flushes = flushes

    @property
    def now(self) -> int:
        return to_micros(self._memory.clock())

    @property
    def offset(self) -> int:
        return offset_of(self._memory.clock())

    @asynccontextmanager
    async def operation(self) -> AsyncIterator[Transaction]:
        async with _LOCKS.setdefault((self.engine.job, self.key), asyncio.Lock()):
            if self._memory.closed:
                raise RunClosedError("This client is closed. Use its handles inside its `with` block.")
            tx = Transaction(self.engine, self.key, self.now)
            tx.offset = self.offset
            tx.tasks = dict(self._memory.tasks.get(self.key, {}))
            tx.timers = dict(self._memory.timers.get(self.key, {}))
            async with tx.operation():
                yield tx
            if entry := await tx.finish():
                if not self._memory.may_commit():
                    return
                await commit(self.engine.store, [entry])
            self._memory.note_work(self.key, tx.tasks, tx.timers)
            if entry and self._flushes:
                await self.engine.store.flush()
