"""How a job with a change feed hears of the edits that others make: each leaves a notice in the store.

A notice holds a key and ids, and never a memory's text. The job reads what those records have become,
emits the rows, and erases the notice in the same run, so that both are exactly once.
"""

from __future__ import annotations

import functools
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from flink_memory.errors import StoreError
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.memory.types.hashing import digest
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Tagged
from flink_memory.stores.point import Point

#: The version of a notice's body, as written by this release.
FORMAT = 1
#: A notice is written before its edit and again after it, with these versions. Erasing one adds 1.
BEGUN, COMPLETE = 1, 3
#: After this many microseconds, the writer of a notice that is not complete is taken to have died.
PATIENCE = 60 * 10**6


class Noted(NamedTuple):
    """One record that was written or erased."""

    scope: str
    id: str
    #: None if the record is new.
    was_current: bool | None
    #: The id of the record that now holds its old value.
    old_value_in: str


@dataclass
class Notice:
    job: str
    key: str
    #: The event time of the edit, and the real time.
    at: int
    written_at: int
    records: list[Noted] = field(default_factory=list)
    #: The sets that were emptied. None stands for the whole key.
    erased: list[str | None] = field(default_factory=list)
    #: Whether to announce every current memory of the key.
    everything: bool = False
    id: str = field(default_factory=lambda: point_id(secrets.token_hex(16)))

    def point(self, version: int) -> Point:
        fields = {**vars(self), "records": list(map(tuple, self.records))}
        body = orjson.dumps({"format": FORMAT, "notice": fields}).decode()
        owner, tags = owner_of(self.job, self.key), frozenset(of_job(self.job).tags)
        return Point(self.id, version, BOOKKEEPING, owner, body, tags)

    @classmethod
    def read(cls, point: Point) -> Notice:
        body = orjson.loads(point.body)
        if body["format"] > FORMAT:
            raise StoreError(f"An edit has format {body['format']}, from a later flink-memory. Upgrade.")
        return cls(**body["notice"] | {"records": [Noted(*noted) for noted in body["notice"]["records"]]})

    def is_ready(self, version: int, now: int) -> bool:
        return version >= COMPLETE or now - self.written_at > PATIENCE


@functools.lru_cache(64)
def of_job(job: str) -> Tagged:
    return Tagged({"n" + digest("notices", job, size=8)})


def switch_id(job: str) -> str:
    """The point that says whether a job wants notices. It does while the version is odd."""
    return point_id("feed", job)


def is_on(switch: Point | None) -> bool:
    return switch is not None and switch.version % 2 == 1


async def switch(store: VectorStore, job: str, on: bool) -> None:
    """Nothing is left for a job that has no feed, since nobody would ever erase it."""
    found = next(iter(await store.get([switch_id(job)])), None)
    if is_on(found) != on:
        version = found.version + 1 if found else 1
        await store.write([Point(switch_id(job), version, BOOKKEEPING, owner_of(job, None), "{}")])
    if found and not on:
        await store.remove(of_job(job))
