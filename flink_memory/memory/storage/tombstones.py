"""How long a tombstone stays.

A tombstone stops an older image of its point from being written back: by a journal that was not yet
committed, or by a TaskManager that was given up for dead. Once no such write can come, it is removed.

An export can be of any age. So a removal leaves one *trace* for the set, whatever the number of tombstones,
whose version is a time. An export from before that time may hold what the set has erased.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable

from flink_memory.memory.storage.changes import ERASED_OUTSIDE
from flink_memory.memory.storage.generations import MEMBER
from flink_memory.memory.storage.ids import BOOKKEEPING, KEY_GENERATION, SET_GENERATION, point_id
from flink_memory.memory.types.hashing import digest
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Compare, Tagged, Where
from flink_memory.stores.point import Point

#: The name in `Point.numbers` of the time at which a tombstone was made, by the wall clock.
ERASED_AT = "erased_at"
#: Microseconds within which a client's tombstone reaches the store, by any machine's clock.
_CLIENT_DELAY = 60 * 10**6


def stamp(tombstone: Point, job: str, now: int) -> None:
    """Note whose tombstone this is, and since when."""
    tombstone.tags |= {_tag(job)}
    tombstone.numbers = {**tombstone.numbers, ERASED_AT: now}


def of_job(job: str) -> Where:
    return Tagged({_tag(job)})


def made_before(moment: int) -> Where:
    return Compare(ERASED_AT, "lt", moment)


async def remove(store: VectorStore, where: Where, now: int) -> None:
    """The traces go first, so a reader who misses a tombstone, and then looks for its trace, finds that."""
    async for page in store.scan(where, whole=True):
        if left := traces(page, now):
            await store.write(left)
    await store.remove(where)


def traces(removed: Iterable[Point], now: int) -> list[Point]:
    """What must stay in place of these tombstones. It goes when its set is emptied or its key forgotten."""
    found: dict[str, Point] = {}
    for one in removed:
        if SET_GENERATION not in one.numbers:  # It has expired, which an import can tell by itself.
            continue
        # A job's erasure may have waited in a checkpoint for any time, while exports still had the item.
        moment = min(int(one.numbers[ERASED_AT]) + _CLIENT_DELAY, now) if ERASED_OUTSIDE in one.tags else now
        trace = Point(_trace_id(one.scope, one.owner), moment, BOOKKEEPING, one.owner, "{}")
        trace.tags = frozenset(tag for tag in one.tags if tag.startswith(MEMBER))
        trace.numbers = {name: one.numbers[name] for name in (KEY_GENERATION, SET_GENERATION)}
        if trace.id not in found or found[trace.id].version < moment:
            found[trace.id] = trace
    return list(found.values())


async def removed_since(store: VectorStore, scope: str, owner: str, moment: int) -> bool:
    """Whether the set may have erased something of that writer's since then, and has no tombstone for it."""
    return any(trace.version >= moment for trace in await store.get([_trace_id(scope, owner)]))


def _trace_id(scope: str, owner: str) -> str:
    return point_id("trace", scope, owner)


@functools.lru_cache(64)
def _tag(job: str) -> str:
    return "t" + digest("tombstones", job, size=8)
