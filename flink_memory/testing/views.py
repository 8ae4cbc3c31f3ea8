"""A key's memory as its next run would see it, for a test to read."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any, TypeVar

from flink_memory.client import KeyMemory
from flink_memory.errors import ReadOnlyError, StoreError
from flink_memory.loop import blocking
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Journal
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.memory.types.times import to_micros

T = TypeVar("T")


class JournalSession:
    """Reads the store under whichever journal the job has at the moment, and keeps no change."""

    def __init__(
        self, engine: Engine, key: str, clock: Callable[[], datetime], journal: Callable[[], Journal]
    ) -> None:
        self.engine = engine
        self.key = key
        self._clock = clock
        self._journal = journal

    offset = 0

    @property
    def now(self) -> int:
        return to_micros(self._clock())

    @asynccontextmanager
    async def operation(self) -> AsyncIterator[Transaction]:
        tx = Transaction(self.engine, self.key, self.now, self._journal())
        async with tx.operation():
            yield tx
        if await tx.finish():
            raise ReadOnlyError("The harness's memory() only reads. Write through client.for_key().")

    async def transact(self, work: Callable[[], Awaitable[T]], *, mostly_reads: bool = False) -> T:
        return await work()

    async def generation(self) -> int:
        async with self.operation() as tx:
            return await tx.generation()

    async def arrival(self) -> int:
        """A time for a record that comes now: after every `forget` so far, even if the clock stands still."""
        with suppress(StoreError):  # The record's run reports a store that fails.
            async with self.operation() as tx:
                return max(self.now, (await tx.cutoff()).time)
        return self.now


class ReadOnlyMemory(KeyMemory):
    """Reading a set must not make it, nor note the time of the read."""

    async def aget_memory_set(self, name: str, *, scope: str = "entity", **options: Any) -> MemorySet:
        return await super().aget_memory_set(name, scope=scope, **options | {"read_only": True})

    get_memory_set = blocking(aget_memory_set)  # type: ignore[arg-type]
