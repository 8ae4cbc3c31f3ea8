"""Finds the keys that a client has forgotten, so that Flink drops their state without another record."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

from flink_memory.errors import StoreError
from flink_memory.loop import LOOP
from flink_memory.memory.storage import generations
from flink_memory.memory.storage.ids import BOOKKEEPING, FORGOTTEN_AT, owner_of
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.types.keys import tenant_of
from flink_memory.stores.filters import Compare, Scope

#: The least pause between two looks at the store, in seconds.
PAUSE = 10.0
#: How far a client's clock may be behind ours, in microseconds.
_CLOCK_SKEW = 600 * 10**6


class ForgottenKeys:
    """The store holds only hashes of keys, so Java sends its keys to be compared: `key in forgotten`."""

    def __init__(self, engine: Engine, *, restored: bool) -> None:
        self._engine = engine
        #: Restored state may be older than any key header.
        self._since = None if restored else engine.wall_time()
        self._known: set[tuple[str, int]] = set()
        self._owners: set[str] = set()
        #: Set when Java has asked about all of its keys.
        self.compared = asyncio.Event()

    def __contains__(self, key: str) -> bool:
        return any(one and owner_of(self._engine.job, one) in self._owners for one in (key, tenant_of(key)))

    async def look(self) -> bool:
        """Whether any key has been forgotten since the last look."""
        now, where = self._engine.wall_time(), Scope(BOOKKEEPING) & generations.RAISED
        if self._since is not None:
            where &= Compare(FORGOTTEN_AT, "gte", self._since - _CLOCK_SKEW)
        key_headers = {(p.owner, p.version) async for page in self._engine.store.scan(where) for p in page}
        self._owners = {owner for owner, _ in key_headers - self._known}
        self._known, self._since = key_headers, now
        return bool(self._owners)

    async def watch(self, announce: Callable[[], None]) -> None:
        """Look again and again. Comparing reads every key, so it gets at most 1% of the subtask's time."""
        while True:
            started = LOOP.time()
            pause = PAUSE
            with suppress(StoreError):  # The runs and commits report a store that fails.
                if await self.look():
                    self.compared.clear()
                    announce()
                    await self.compared.wait()
                    pause = max(PAUSE, min(100 * (LOOP.time() - started), 3600))
            await asyncio.sleep(pause)
