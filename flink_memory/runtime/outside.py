"""The one poll by which a job learns, without another record, what clients have edited and erased.

A run needs no poll: it reads its key's head. So the poll only finds the keys that are to get a run.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from flink_memory.errors import StoreError
from flink_memory.loop import LOOP
from flink_memory.memory.storage import generations
from flink_memory.memory.storage.ids import BOOKKEEPING, FORGOTTEN_AT, head_id, key_header_id, owner_of
from flink_memory.memory.txn import heads, notices
from flink_memory.memory.txn.notices import Notice
from flink_memory.memory.types.keys import tenant_of
from flink_memory.runtime.formats import wire
from flink_memory.runtime.runs.run import Environment
from flink_memory.stores.filters import Compare, Scope, Tagged, Where

#: The pause between two looks at the store, and after each page, in seconds.
PAUSE, PAGE_PAUSE = 1.0, 0.1
#: The least pause between two looks that also ask for forgotten keys.
FORGOTTEN_PAUSE = 10.0
#: How far a client's clock may be behind ours, in microseconds.
_CLOCK_SKEW = 600 * 10**6


class Outside:
    """The store names no forgotten key, so Java sends its keys to be compared: `key in outside`."""

    def __init__(self, environment: Environment, *, restored: bool) -> None:
        assert environment.engine is not None
        self._environment, self._engine = environment, environment.engine
        #: Restored state may be older than any key header.
        self._since = None if restored else self._engine.wall_time()
        self._known: set[tuple[str, int]] = set()
        #: The owners that have been forgotten since the look before.
        self.forgotten: set[str] = set()
        #: Set when Java has asked about all of its keys.
        self.compared = asyncio.Event()

    def __contains__(self, key: str) -> bool:
        return any(one and owner_of(self._engine.job, one) in self.forgotten for one in (key, tenant_of(key)))

    async def look(self, *, for_forgotten: bool = False) -> AsyncIterator[set[str]]:
        """The keys that have notices, a page at a time. They are of all subtasks, and Java picks its own."""
        engine, journal = self._engine, self._environment.journal
        oldest = now = engine.wall_time()
        where: Where = Tagged({*notices.of_job(engine.job).tags, *heads.UNFINISHED.tags})
        if for_forgotten:
            raised = Scope(BOOKKEEPING) & generations.RAISED
            since = self._since and Compare(FORGOTTEN_AT, "gte", self._since - _CLOCK_SKEW)
            where |= raised & since if since else raised
        key_headers = set()
        async for page in engine.store.scan(where):
            keys = set()
            for point in page:
                if point.id == key_header_id(point.owner):
                    key_headers.add((point.owner, point.version))
                elif point.id == head_id(point.owner):
                    await heads.settled(engine.store, point.owner)  # Its client may have died.
                # A notice in the journal has been announced, and waits for the commit that erases it.
                elif not ((own := journal.of(point.owner)) and point.id in own.by_id):
                    notice = Notice.read(point)
                    oldest = min(oldest, notice.written_at)
                    keys.add(notice.key)
            if keys:
                yield keys
        self._environment.edits_announced_until = oldest - _CLOCK_SKEW
        if for_forgotten:
            self.forgotten = {owner for owner, _ in key_headers - self._known}
            self._known, self._since = key_headers, now

    async def watch(self, send: Callable[[bytes], None]) -> None:
        """Comparing reads every key, so it gets at most 1% of the subtask's time."""
        due = 0.0
        while True:
            started = LOOP.time()
            with suppress(StoreError):  # The runs and commits report a store that fails.
                async for keys in self.look(for_forgotten=started >= due):
                    send(wire.edited(keys))
                    await asyncio.sleep(PAGE_PAUSE)
                if started >= due:
                    started = LOOP.time()
                    if self.forgotten:
                        self.compared.clear()
                        send(bytes([wire.FORGOTTEN]))
                        await self.compared.wait()
                    due = LOOP.time() + max(FORGOTTEN_PAUSE, min(100 * (LOOP.time() - started), 3600))
            await asyncio.sleep(PAUSE if self._engine.has_feed else FORGOTTEN_PAUSE)
