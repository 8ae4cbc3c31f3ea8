"""Memory without Flink's checkpoints: every call is a transaction, and is committed at once."""

from __future__ import annotations

import asyncio
import functools
import logging
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import TypeVar
from weakref import WeakValueDictionary

from flink_memory.batching import Batcher
from flink_memory.errors import ModelError, RunClosedError, StoreError, StoreUnavailableError
from flink_memory.loop import LOOP, after_fork
from flink_memory.memory.storage.ids import owner_of
from flink_memory.memory.txn import heads
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.heads import Bid, Head
from flink_memory.memory.txn.journal import Entry
from flink_memory.memory.txn.rebuilds import Fence
from flink_memory.memory.txn.transaction import Task, Transaction
from flink_memory.memory.types.timers import Timer
from flink_memory.memory.types.times import offset_of, to_micros, utc_now
from flink_memory.memory.writing import background
from flink_memory.stores.point import Vector

log = logging.getLogger(__name__)

T = TypeVar("T")

#: For how many seconds a call tries to take its place in its key's order.
_PATIENCE = 60
#: After so many seconds, a writer looks at the head and the fence again before it bids.
_FRESH = 0.25
#: The transactions that the operations of this task join.
_UNDER_WAY: ContextVar[tuple[Transaction, ...]] = ContextVar("transactions", default=())
# The clients of one process share a lock for each key, so that they do not make each other run again.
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
        #: The writes to many keys share their requests.
        self.bids = Batcher(functools.partial(heads.place, engine), 256, 4, (Exception,))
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
        """By itself it only reads. A note of that beats no write, so it needs no place in the order."""
        if tx := self._joined():
            async with tx.operation():
                yield tx
            return
        async with self._locked():
            async with (tx := self._begin()).operation():
                yield tx
            assert tx.only_touches, "A client's write belongs inside `transact`."
            if (entry := await tx.finish()) and self._memory.may_commit():
                await commit(self.engine.store, [entry])
            self._memory.note_work(self.key, tx.tasks, tx.timers)

    async def transact(self, work: Callable[[], Awaitable[T]], *, mostly_reads: bool = False) -> T:
        if self._joined():
            return await work()
        async with self._locked():
            if mostly_reads:
                result, entry = await self._attempt(tx := self._begin(), work)
                if entry is None:
                    return result
            store, owner = self.engine.store, owner_of(self.engine.job, self.key)
            vectors: dict[str, Vector] = {}
            deadline, nonce, losses = LOOP.time() + _PATIENCE, secrets.token_hex(8), 0
            while LOOP.time() < deadline:
                # The head is read by itself, so that all else is at least as new.
                base, fence = await heads.settled(store, owner, nonce)
                began, tx = LOOP.time(), self._begin()
                tx.vectors = vectors
                result, entry = await self._attempt(tx, work)
                if entry and not self._memory.may_commit():
                    return result
                is_current = True
                if entry is None or losses or LOOP.time() - began > _FRESH:
                    found, fence = await heads.read(store, [owner])
                    is_current = found[owner].version == base.version
                if is_current and (entry is None or await self._place(tx, entry, nonce, base, fence)):
                    self._memory.note_work(self.key, tx.tasks, tx.timers)
                    if entry and self._flushes:
                        await store.flush()
                    return result
                if (losses := losses + 1) > 1 and not fence.stands:
                    with suppress(StoreError):  # A client that only reads may have no right to ask.
                        await heads.ask_for_turn(store, owner, nonce, losses * (LOOP.time() - began + 0.01))
        raise StoreUnavailableError(
            f"Other processes have kept writing this key for {_PATIENCE} s, so nothing was stored. Try again."
        )

    async def _attempt(self, tx: Transaction, work: Callable[[], Awaitable[T]]) -> tuple[T, Entry | None]:
        token = _UNDER_WAY.set((*_UNDER_WAY.get(), tx))
        try:
            return await work(), await tx.finish()
        finally:
            tx.abandon()
            _UNDER_WAY.reset(token)

    async def _place(self, tx: Transaction, entry: Entry, nonce: str, base: Head, fence: Fence) -> bool:
        fence.check_writing(self.engine)
        self.engine.check(entry.changes)  # In the head, a change that no store takes would block its key.
        bid = Bid(
            self.engine, base, entry, nonce, tx.found_generation, time.time_ns() // 1000 if tx.tells else None
        )
        if isinstance(verdict := await self._memory.bids.ask(bid), Exception):
            raise verdict
        return verdict

    def _joined(self) -> Transaction | None:
        own = (tx for tx in _UNDER_WAY.get() if tx.engine is self.engine and tx.key == self.key)
        return next(own, None)

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        async with _LOCKS.setdefault((self.engine.job, self.key), asyncio.Lock()):
            if self._memory.closed:
                raise RunClosedError("This client is closed. Use its handles inside its `with` block.")
            yield

    def _begin(self) -> Transaction:
        tx = Transaction(self.engine, self.key, self.now)
        tx.offset = self.offset
        tx.tasks = dict(self._memory.tasks.get(self.key, {}))
        tx.timers = dict(self._memory.timers.get(self.key, {}))
        return tx
