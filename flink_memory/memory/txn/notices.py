"""How a job with a change feed hears of the edits that others make: each leaves a notice in the store.

A notice holds a key, ids and the outlines of facts, and never a memory's text. The job reads what those
records have become, emits the rows, and erases the notice in the same run, so that both are exactly once.
"""

from __future__ import annotations

import functools
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from flink_memory.errors import StoreError
from flink_memory.memory.storage.changes import Change
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.memory.storage.records import FACT, Record
from flink_memory.memory.txn import feed
from flink_memory.memory.types.hashing import digest
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Tagged
from flink_memory.stores.point import Point

#: The version of a notice's body, as written by this release.
FORMAT = 2
#: That of its point. Erasing one adds 1. Format 1 wrote a notice with 1 before its edit, and with 3 after.
_VERSION = 3
#: A notice is one point, so an edit that removes more facts than this outlines none.
MAX_OUTLINES = 50_000


class Noted(NamedTuple):
    """One record that was written or erased."""

    scope: str
    id: str
    #: None if the record is new.
    was_current: bool | None
    #: The id of the record that now holds its old value.
    old_value_in: str


class Outline(NamedTuple):
    """What is kept of a current fact that an edit has removed, so that a table can lose its row."""

    scope: str
    set: str
    id: str
    #: None for any but "user". Another subject names a person or a thing, and so is text.
    subject: str | None
    attribute: str | None
    valid_from: int


def outlines(scope: str, set_name: str, records: Iterable[Record]) -> list[Outline]:
    """Of those that are current facts."""
    return [
        Outline(scope, set_name, r.id, "user" if r.subject == "user" else None, r.attribute, r.valid_from)
        for r in records
        if r.role == FACT and feed.is_current(r)
    ]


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
    #: None if the writer could not tell, as in format 1.
    removed: list[Outline] | None = None
    id: str = field(default_factory=lambda: point_id(secrets.token_hex(16)))

    def point(self) -> Change:
        fields = vars(self) | ({"removed": None} if len(self.removed or ()) > MAX_OUTLINES else {})
        body = orjson.dumps({"format": FORMAT, "notice": fields}, default=tuple).decode()
        owner, tags = owner_of(self.job, self.key), frozenset(of_job(self.job).tags)
        return Change(self.id, _VERSION, BOOKKEEPING, owner, body, tags)

    @classmethod
    def read(cls, point: Point) -> Notice:
        body = orjson.loads(point.body)
        if body["format"] > FORMAT:
            raise StoreError(f"An edit has format {body['format']}, from a later flink-memory. Upgrade.")
        notice = cls(**body["notice"])
        notice.records = [Noted(*noted) for noted in notice.records]
        notice.removed = notice.removed and [Outline(*outline) for outline in notice.removed]
        return notice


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
