"""Keeps the store open only while it is being used, so that any other process can have it in between."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from flink_memory.errors import StoreError
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.stores.base import StoreInfo

#: Seconds for which the store stays open after a request. One that is slow to open stays longer.
LINGER = 2.0
_LONGEST_LINGER = 60.0


class Holder:
    def __init__(self, memory: AutocommitMemory) -> None:
        self._engine = memory.engine
        self._is_working = lambda: bool(memory.tasks)
        self._info: StoreInfo | None = None
        self._users = 0
        self._opening_took = self._used_at = 0.0
        self._lock = asyncio.Lock()
        self._closing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def held(self, *, embeds: bool = False) -> AsyncIterator[None]:
        self._users += 1
        try:
            info = await self._open()
            if embeds:
                self._engine.embed_for(info)
            yield
        finally:
            self._users -= 1
            self._used_at = time.monotonic()
            if self._closing is None or self._closing.done():
                self._closing = asyncio.create_task(self._close_later())

    async def close(self) -> None:
        async with self._lock:
            if self._closing:
                self._closing.cancel()
            self._info = None
            await self._engine.store.close()

    async def _open(self) -> StoreInfo:
        async with self._lock:
            if self._info is None:
                started = time.monotonic()
                self._info = await self._engine.store.open()
                self._opening_took = time.monotonic() - started
            if self._info is None:
                raise StoreError("There is no store yet. Run the job, or import into it.")
            return self._info

    async def _close_later(self) -> None:
        linger = min(max(LINGER, 10 * self._opening_took), _LONGEST_LINGER)
        while self._users or self._is_working() or time.monotonic() < self._used_at + linger:  # noqa: ASYNC110
            await asyncio.sleep(linger / 4)
        async with self._lock:
            if not self._users:
                self._info = None
                await self._engine.store.close()
