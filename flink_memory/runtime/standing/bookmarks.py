"""Which records a subtask's keys have finished. Each commit leaves this in the store, as a *bookmark*.

Runs finish out of order, but a subtask receives each partition in order. So a record is finished if its
offset is below the next one that its subtask expects, unless it is listed as unfinished.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import orjson

from flink_memory.errors import RestoreError
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Owner, Scope, Tagged
from flink_memory.stores.point import Point

#: The version of a bookmark and of the standing, as written by this release.
FORMAT = 1
_TAG = "bookmark"


class Span(NamedTuple):
    """The key groups from `first` to `last` have received every offset below `next`."""

    first: int
    last: int
    next: int


#: A record's offset, and its key group.
Unfinished = tuple[int, int]


@dataclass
class Offsets:
    """What some key groups have finished of one partition."""

    spans: list[Span] = field(default_factory=list)
    #: Unfinished records that are in Flink's state.
    waiting: list[Unfinished] = field(default_factory=list)
    #: Unfinished records whose state was lost, so that the source has to read them again.
    holes: list[Unfinished] = field(default_factory=list)

    @classmethod
    def of(cls, spans: list[Any], waiting: list[Any], holes: list[Any]) -> Offsets:
        """From their JSON."""
        return cls([Span(*span) for span in spans], [*map(tuple, waiting)], [*map(tuple, holes)])

    def add(self, other: Offsets, first: int, last: int) -> None:
        """Take over what `other` says of the key groups from `first` to `last`."""
        clipped = (Span(max(first, span.first), min(last, span.last), span.next) for span in other.spans)
        self.spans = sorted({*self.spans, *(span for span in clipped if span.first <= span.last)})
        self.waiting = sorted({*self.waiting, *(one for one in other.waiting if first <= one[1] <= last)})
        self.holes = sorted({*self.holes, *(one for one in other.holes if first <= one[1] <= last)})

    def after(self, received: Span, waiting: list[Unfinished]) -> Offsets:
        """These offsets, once their subtask has received more."""
        spans = [span for span in self.spans if span.next > received.next]
        holes = [hole for hole in self.holes if hole[0] >= received.next]
        return Offsets([*spans, received] if received.next else spans, waiting, holes)

    def least_unfinished(self, key_groups: int, *, of_all: bool) -> int:
        """The offset below which all key groups have finished everything, or all that have received any."""
        edges = {0, *(span.first for span in self.spans), *(span.last + 1 for span in self.spans)} - {
            key_groups
        }
        nexts = [found for found in map(self.next_of, edges) if found or of_all]
        return min([*nexts, *(offset for offset, _ in (*self.waiting, *self.holes))], default=0)

    def next_of(self, key_group: int) -> int:
        return max((span.next for span in self.spans if span.first <= key_group <= span.last), default=0)

    @property
    def next(self) -> int:
        """The offset from which on no key group has received anything."""
        return max((span.next for span in self.spans), default=0)


@dataclass
class Bookmark:
    """What the key groups from `first` to `last`, out of `key_groups`, had finished at a checkpoint."""

    first: int
    last: int
    key_groups: int
    #: The number of the start that wrote it.
    start: int = 0
    checkpoint: int = 0
    #: Set on the empty bookmark that goes ahead of a commit. While that is the newest, the commit is partial.
    ahead: bool = False
    #: Whether the keys have short-term memory or actions' timers, which only Flink's state holds.
    stateful: bool = False
    ended: bool = False
    #: By the input's name, a slash, and the partition's number.
    partitions: dict[str, Offsets] = field(default_factory=dict)

    @property
    def version(self) -> int:
        return (self.start << 32) + 2 * self.checkpoint + (not self.ahead)

    async def write(self, store: VectorStore, job: str) -> None:
        identifier = point_id(_TAG, job, self.first, self.last, self.key_groups, self.ahead)
        body, owner = encoded(self), owner_of(job, None)
        await store.write([Point(identifier, self.version, BOOKKEEPING, owner, body, frozenset([_TAG]))])


async def stored(store: VectorStore, job: str) -> list[Bookmark]:
    """The job's bookmarks. Those of an earlier parallelism stay in the store, but newer ones cover them."""
    found = []
    async for page in store.scan(Scope(BOOKKEEPING) & Owner(owner_of(job, None)) & Tagged([_TAG])):
        for fields in (decoded(point.body) for point in page):
            partitions = {name: Offsets.of(**one) for name, one in fields.pop("partitions").items()}
            found.append(Bookmark(**fields, partitions=partitions))
    return found


def newest(bookmarks: Iterable[Bookmark], key_groups: int) -> Sequence[tuple[int, int, Bookmark | None]]:
    """Each run of key groups that has the same newest bookmark, as its first, its last and that bookmark."""
    covering: list[Bookmark | None] = [None] * key_groups
    for mark in sorted(bookmarks, key=lambda mark: mark.version):
        if mark.key_groups == key_groups:
            covering[mark.first : mark.last + 1] = [mark] * (mark.last + 1 - mark.first)
    runs = (list(run) for _, run in groupby(range(key_groups), lambda group: id(covering[group])))
    return [(run[0], run[-1], covering[run[0]]) for run in runs]


def key_group(key: str, key_groups: int) -> int:
    """The group to which Flink assigns a canonical key: Java's hash of the text, mixed by MurmurHash3."""
    code, mask = 0, 0xFFFFFFFF
    for (unit,) in struct.iter_unpack(">H", key.encode("utf-16-be")):
        code = (31 * code + unit) & mask
    for factor, turn in ((0xCC9E2D51, 15), (0x1B873593, 13)):
        code = code * factor & mask
        code = (code << turn | code >> 32 - turn) & mask
    code = (code * 5 + 0xE6546B64 & mask) ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        code = (code ^ code >> shift) * factor & mask
    return min(code, (1 << 32) - code) % (1 << 31) % key_groups


def encoded(value: object) -> str:
    return orjson.dumps({"format": FORMAT, "value": value}, default=list).decode()


def decoded(body: str) -> dict[str, Any]:
    fields = orjson.loads(body)
    if fields["format"] > FORMAT:
        raise RestoreError(f"The job's place has format {fields['format']}, from a later release. Upgrade.")
    return dict(fields["value"])
