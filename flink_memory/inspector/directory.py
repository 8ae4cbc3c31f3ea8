"""The job's keys and the names of their sets, in memory: a store has only their hashes to search by."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from flink_memory.memory.admin import catalog
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.open_set import DOCUMENTS
from flink_memory.memory.types.keys import MAX_KEY_LENGTH, canonical_key
from flink_memory.service.idle_store import Holder

PAGE = 50
_SHARED = "{} (shared)"
#: Seconds for which a request waits for the list. After that it gets what has been read so far.
_PATIENCE = 0.25
#: The list is read again when it is this many times older than reading it took.
_STALE_AFTER = 30


class _Row(NamedTuple):
    order: tuple[str, int, str]
    key: str
    #: The key and its sets' names, in lower case.
    words: str
    sets: list[str]


class Directory:
    def __init__(self, engine: Engine, holder: Holder) -> None:
        self._engine = engine
        self._holder = holder
        self._rows: list[_Row] = []
        self._reading: asyncio.Task[None] | None = None
        self._stale_at = 0.0
        self._changed: set[str] = set()

    async def page(self, query: str, offset: int, *, fresh: bool) -> dict[str, Any]:
        """The keys whose text, or one of whose sets, contains `query`. An exact match comes first."""
        if self._reading is None and (fresh or time.monotonic() >= self._stale_at):
            self._reading = asyncio.create_task(self._read())
            await asyncio.wait([self._reading], timeout=_PATIENCE)
        if self._reading and self._reading.done():
            finished, self._reading = self._reading, None
            finished.result()
        rows = self._rows
        if wanted := query.strip().casefold():
            # The list may not have come to this key yet, or be older than it.
            exact = await self._row_of(canonical_key(query.strip()[:MAX_KEY_LENGTH]))
            rows = [row for row in rows if wanted in row.words]
            if exact:
                rows = [exact, *(row for row in rows if row.key != exact.key)]
        elif self._reading:
            rows.sort()
        offset = min(offset, max(len(rows) - 1, 0) // PAGE * PAGE)
        return {
            "keys": [{**describe(row.key), "sets": row.sets} for row in rows[offset : offset + PAGE]],
            "offset": offset,
            "page": PAGE,
            "matches": len(rows),
            "total": len(self._rows),
            "loading": self._reading is not None,
        }

    async def update(self, key: str) -> None:
        """After a key, or one of its sets, was made or erased."""
        self._changed.add(key)
        row = await self._row_of(key)
        self._rows[:] = [other for other in self._rows if other.key != key] + ([row] if row else [])
        self._rows.sort()

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)

    async def _read(self) -> None:
        started, first = time.monotonic(), not self._rows
        found: dict[str, _Row] = {}
        self._changed.clear()
        async with self._holder.held():
            async for key, name in self._sets():
                known = found.get(key)
                found[key] = _row(key, [*(known.sets if known else ()), name])
                if first and not known:
                    self._rows.append(found[key])
            self._rows = sorted(found.values())
            for key in list(self._changed):
                await self.update(key)
        now = time.monotonic()
        self._stale_at = now + _STALE_AFTER * (now - started)

    async def _sets(self) -> AsyncIterator[tuple[str, str]]:
        """Each key, with each set that it has, or has written to."""
        async for page in catalog.set_pages(self._engine):
            for stored in page:
                if stored.key is not None:
                    yield stored.key, stored.name
        async for key, name in catalog.shared_writers(self._engine):
            yield key, _SHARED.format(name)

    async def _row_of(self, key: str) -> _Row | None:
        names = [stored.name for stored in await catalog.sets_of(self._engine, key, hidden=True)]
        names += [_SHARED.format(stored.name) for stored in await catalog.shared_writes(self._engine, key)]
        return _row(key, names) if names else None


def describe(key: str) -> dict[str, str]:
    return {"id": key, "text": catalog.key_text(key), "type": catalog.key_type(key)}


def _row(key: str, sets: list[str]) -> _Row:
    names = sorted(name for name in sets if name != DOCUMENTS)
    return _Row(catalog.key_order(key), key, "\n".join([catalog.key_text(key), *names]).casefold(), names)
