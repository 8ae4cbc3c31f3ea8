"""Which records of a forgotten key or tenant leave no memory.

A cutoff is a point of its own, beside the key's header. It names the key by a hash that does not depend on
the job identifier, so an export can carry it to any job without knowing the key.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import orjson

from flink_memory.memory.storage.changes import Change
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.memory.storage.records import DOCUMENT, Record
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.keys import number_types, tenant_of
from flink_memory.stores.filters import Owner, Scope, Tagged, Where
from flink_memory.stores.point import Point

NEVER = -(2**62)
TAG = "cutoff"
#: Every run of the key reads its cutoff, so past this many spans the nearest ones are joined.
MAX_SPANS = 256

#: A first and a last time.
Span = Sequence[int]


def hash_of(key: str) -> str:
    return digest("cutoff", key)


def cutoff_id(job: str, key_hash: str) -> str:
    return point_id("cutoff", job, key_hash)


def of_job(job: str) -> Where:
    return Scope(BOOKKEEPING) & Owner(owner_of(job, None)) & Tagged({TAG})


@dataclass(frozen=True)
class Cutoff:
    """Times are microseconds."""

    #: `hash_of` the key, and of its tenant.
    hash: str
    tenant: str | None = None
    #: Records that are dated before this leave no memory.
    time: int = NEVER
    #: The same, counting only what clients have forgotten. A replay repeats the job's own `forget` in place.
    outside_time: int = NEVER
    #: Nor do records with these later event times, which erased memories had.
    spans: Sequence[Span] = ()
    #: When the key was last forgotten, by the wall clock. An export from before then brings nothing back.
    forgotten_at: int = NEVER
    #: The `time` that was last lifted, and the tenant's at that moment. Only a later one of its applies.
    lifted: int = NEVER
    tenant_lifted: int = NEVER
    #: The key's `number_types`, so that a backfill cannot bring 42 back as "42".
    numbers: Sequence[str | None] = ()

    @classmethod
    def read(cls, point: Point) -> Cutoff:
        return cls(**orjson.loads(point.body))

    @classmethod
    def blank(cls, key: str) -> Cutoff:
        tenant = tenant_of(key)
        return cls(hash_of(key), tenant and hash_of(tenant), numbers=number_types(key))

    def change(self, job: str, version: int) -> Change:
        body, owner = orjson.dumps(self).decode(), owner_of(job, None)
        return Change(cutoff_id(job, self.hash), version, BOOKKEEPING, owner, body, frozenset({TAG}))

    def under(self, tenant: Cutoff) -> Cutoff:
        """As it applies to a key of that tenant."""
        found = replace(self, forgotten_at=max(self.forgotten_at, tenant.forgotten_at))
        if tenant.time <= self.tenant_lifted:
            return found
        outside_time = max(self.outside_time, tenant.outside_time)
        return replace(found, time=max(self.time, tenant.time), outside_time=outside_time)

    def covers(self, event_time: int) -> bool:
        """`event_time` is a whole number of milliseconds, as Flink has it."""
        if event_time < self.time - self.time % 1000:
            return True
        return self.time != NEVER and any(first <= event_time <= last for first, last in self.spans)

    def with_spans(self, spans: Iterable[Span]) -> Cutoff:
        ordered = sorted({(first, last) for first, last in (*self.spans, *spans) if last >= self.time - 999})
        apart: list[list[int]] = []
        for first, last in ordered:
            if apart and first <= apart[-1][1]:
                apart[-1][1] = max(apart[-1][1], last)
            else:
                apart.append([first, last])
        by_gap = sorted(range(1, len(apart)), key=lambda i: apart[i - 1][1] - apart[i][0])
        starts = [0, *sorted(by_gap[: MAX_SPANS - 1])] if apart else []
        ends = [*starts[1:], len(apart)]
        return replace(
            self, spans=[[apart[i][0], apart[j - 1][1]] for i, j in zip(starts, ends, strict=False)]
        )

    def with_dates(self, dates: Iterable[int]) -> Cutoff:
        return self.with_spans([date - date % 1000] * 2 for date in dates)

    def joined(self, imported: Cutoff) -> Cutoff:
        """With an export's cutoff of the same key. An import neither lifts one nor undoes a lift."""
        found = replace(
            self,
            forgotten_at=max(self.forgotten_at, imported.forgotten_at),
            tenant_lifted=max(self.tenant_lifted, imported.tenant_lifted),
        )
        if self.lifted != NEVER and imported.forgotten_at <= self.forgotten_at:
            return found
        return replace(found, time=max(self.time, imported.time)).with_spans(imported.spans)


#: Of a key that was never forgotten.
NONE = Cutoff("")


def dates_of(record: Record) -> Iterator[int]:
    """The times of the input records that a memory came from, as far as it tells them."""
    if record.role == DOCUMENT:
        # Each row of a segment of chat history starts with its message's time.
        rows = record.data.get("data") if isinstance(record.data, dict) else None
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, list) and row and isinstance(row[0], int):
                yield row[0]
        return
    yield record.created_at
    yield from record.mentions
    yield from (moment for moment in (record.announced_at, record.updated_at) if moment is not None)
