"""Finds the keys that a client has edited, so that the change feed announces that without another record."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from flink_memory.errors import StoreError
from flink_memory.memory.txn import notices
from flink_memory.memory.txn.notices import Notice
from flink_memory.runtime.runs.run import Environment

#: The pause between two looks at the store, and after each page of notices, in seconds.
PAUSE, PAGE_PAUSE = 1.0, 0.1
#: How far a client's clock may be behind ours, in microseconds.
_CLOCK_SKEW = 600 * 10**6


async def look(environment: Environment) -> AsyncIterator[set[str]]:
    """The keys that have notices, a page at a time. They are of all subtasks, and Java picks its own."""
    engine = environment.engine
    assert engine is not None
    oldest = now = engine.wall_time()
    async for page in engine.store.scan(notices.of_job(engine.job)):
        keys = set()
        for point in page:
            if (journal := environment.journal.of(point.owner)) and point.id in journal.by_id:
                continue  # It has been announced, and waits for the commit that erases it.
            notice = Notice.read(point)
            oldest = min(oldest, notice.written_at)
            if notice.is_ready(point.version, now):
                keys.add(notice.key)
        if keys:
            yield keys
    environment.edits_announced_until = oldest - _CLOCK_SKEW


async def watch(environment: Environment, wake: Callable[[set[str]], None]) -> None:
    while True:
        with suppress(StoreError):  # The runs and commits report a store that fails.
            async for keys in look(environment):
                wake(keys)
                await asyncio.sleep(PAGE_PAUSE)
        await asyncio.sleep(PAUSE)
