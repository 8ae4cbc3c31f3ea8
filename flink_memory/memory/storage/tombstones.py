"""How long a tombstone stays.

A tombstone stops an older image of its point from being written back: by a journal that was not yet
committed, or by a TaskManager that was given up for dead. Once no such write can come, it is removed.
"""

from __future__ import annotations

import functools

from flink_memory.memory.types.hashing import digest
from flink_memory.stores.filters import Compare, Tagged, Where
from flink_memory.stores.point import Point

#: The name in `Point.numbers` of the time at which a tombstone was made, by the wall clock.
ERASED_AT = "erased_at"


def stamp(tombstone: Point, job: str, now: int) -> None:
    """Note whose tombstone this is, and since when."""
    tombstone.tags |= {_tag(job)}
    tombstone.numbers = {**tombstone.numbers, ERASED_AT: now}


def of_job(job: str) -> Where:
    return Tagged({_tag(job)})


def made_before(moment: int) -> Where:
    return Compare(ERASED_AT, "lt", moment)


@functools.lru_cache(64)
def _tag(job: str) -> str:
    return "t" + digest("tombstones", job, size=8)
