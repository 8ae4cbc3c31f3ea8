"""Rewrites a whole store, with every job in it: to purge it, or to move it to another embedding model.

Ids and versions stay as they are, and so do key headers, lineages and a Flink job's tombstones. Those are
what stops a restored job from writing back what was erased, and they hold only hashes and counts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import orjson

from flink_memory.memory.admin import catalog, rebuilding
from flink_memory.memory.storage import generations, tombstones
from flink_memory.memory.storage.generations import SetHeader
from flink_memory.memory.storage.ids import BOOKKEEPING, catalog_of
from flink_memory.memory.storage.records import LISTED, QUOTE_EXPIRES, SEARCHED, Record
from flink_memory.memory.txn import heads, notices
from flink_memory.memory.types.settings import Retention, SetSettings
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.stores.base import FORMAT, StoreInfo, VectorStore
from flink_memory.stores.filters import AnyOf, Compare, Scope, Where
from flink_memory.stores.point import EXPIRES, Point

Progress = Callable[[int], None]

#: How long a purge keeps the tombstones of an identifier that only clients write, in microseconds.
_TOMBSTONE_AGE = 86_400 * 10**6


@dataclass
class Purged:
    #: Points that had expired.
    expired: int = 0
    #: Points of forgotten keys and emptied sets, which a killed process had not swept away.
    obsolete: int = 0


async def purge(store: VectorStore, info: StoreInfo, now: int, progress: Progress | None = None) -> Purged:
    """Copy what is still remembered into fresh files, and delete the old ones."""
    await heads.settle_all(store)
    is_obsolete, has_expired = await _obsolete(store), Compare(EXPIRES, "lte", now).matches
    # A job removes its own tombstones, since only it knows what its checkpoints hold.
    jobs = await catalog.jobs(store)
    of_jobs = AnyOf(tuple(map(tombstones.of_job, jobs)))
    is_spent = (tombstones.made_before(now - _TOMBSTONE_AGE) & ~of_jobs).matches
    retentions = await _retentions_of_quotes(store)
    purged = Purged()

    async def convert(page: list[Point]) -> list[Point]:
        kept, spent = [], []
        for point in page:
            if is_obsolete(point):
                purged.obsolete += 1
            elif has_expired(point):
                purged.expired += 1
            elif point.scope in retentions and point.body:
                kept.append(_unquoted(point, retentions[point.scope], now))
            elif is_spent(point):
                spent.append(point)
            else:
                kept.append(_nameless(point))
        # A page can hold an earlier trace of the same set, and a write takes only distinct ids.
        by_version = sorted([*kept, *tombstones.traces(spent, now)], key=lambda point: point.version)
        return list({point.id: point for point in by_version}.values())

    for job in jobs:
        await _note_expired(store, job, now)
    await rebuilding.rebuild(store, replace(info, format=FORMAT), convert, progress)
    return purged


async def _note_expired(store: VectorStore, job: str, now: int) -> None:
    """A job announces an expiry when it erases the record, so it must be told of those that a purge takes."""
    if not any(map(notices.is_on, await store.get([notices.switch_id(job)]))):
        return
    headers = {
        generations.scope_of(point.id, generations.generation(point)): SetHeader.read(point)
        async for page in store.scan(Scope(catalog_of(job)))
        for point in page
        if point.body
    }
    async for page in store.scan(Compare(EXPIRES, "lte", now) & LISTED):
        told = []
        for point in page:
            if point.body and (header := headers.get(point.scope)) and header.key:
                record = Record.read(point)
                noted = notices.Noted(point.scope, record.id, True, record.id)
                told.append(notices.Notice(job, header.key, record.expires_at or now, now, [noted]))
                told[-1].removed = notices.outlines(point.scope, header.name, [record])
        await store.write([notice.point() for notice in told])


async def reindex(store: VectorStore, embedder: EmbeddingModel, progress: Progress | None = None) -> int:
    """Embed every memory with `embedder`. Returns how many there were."""
    is_obsolete = await _obsolete(store)
    embedded = 0

    async def convert(page: list[Point]) -> list[Point]:
        nonlocal embedded
        kept = {point.id: replace(point, vector=None) for point in page if not is_obsolete(point)}
        records = {i: Record.read(point) for i, point in kept.items() if SEARCHED.matches(point)}
        vectors = await embedder.avectors([record.embedded_text() for record in records.values()])
        for (point_id, record), vector in zip(records.items(), vectors, strict=True):
            kept[point_id] = replace(kept[point_id], vector=vector, terms=record.terms())
        embedded += len(records)
        return list(kept.values())

    info = StoreInfo(embedder.vectors_name, await embedder.adimensions())
    await rebuilding.rebuild(store, info, convert, progress)
    return embedded


async def _obsolete(store: VectorStore) -> Callable[[Point], bool]:
    """Tells whether a header has erased a whole point."""
    by_owner: defaultdict[str, list[Where]] = defaultdict(list)
    async for page in store.scan(generations.RAISED):
        for header in page:
            if where := generations.erased_by(header):
                by_owner[header.owner].append(where)
    return lambda point: any(where.matches(point) for where in by_owner.get(point.owner, ()))


async def _retentions_of_quotes(store: VectorStore) -> dict[str, Retention]:
    """By scope, for the sets of every job that bound their quotes."""
    found = {}
    async for page in store.scan(~SEARCHED & ~Scope(BOOKKEEPING)):
        for point in page:
            if point.body and (stored := orjson.loads(point.body).get("settings")):
                retention = SetSettings.from_stored(stored).retention
                if retention.quote_expiry(0) is not None:
                    found[generations.scope_of(point.id, generations.generation(point))] = retention
    return found


def _unquoted(point: Point, retention: Retention, now: int) -> Point:
    record = Record.read(point)
    record.bound_quote(retention, now)
    numbers = {name: number for name, number in point.numbers.items() if name != QUOTE_EXPIRES}
    if record.quote_expires_at is not None:
        numbers[QUOTE_EXPIRES] = record.quote_expires_at
    return replace(point, body=orjson.dumps(record.body()).decode(), numbers=numbers)


def _nameless(point: Point) -> Point:
    """Of a deleted set's header, only the generation has to stay."""
    if generations.RAISED.matches(point) and point.scope != BOOKKEEPING:
        header = SetHeader.read(point)
        if header.settings is None:
            return replace(point, body=SetHeader("", None, None, header.generation).body())
    return point
