"""How journal entries reach the store. Every step can be repeated, and can race with a zombie."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from flink_memory.memory.storage import cutoffs
from flink_memory.memory.storage.changes import ERASED_OUTSIDE, Change, VersionStep
from flink_memory.memory.storage.generations import erased_by
from flink_memory.memory.storage.ids import BOOKKEEPING, KEY_GENERATION, key_header_id, point_id
from flink_memory.memory.storage.key_headers import KeyHeader, caught_up
from flink_memory.memory.storage.records import Record
from flink_memory.memory.storage.tombstones import ERASED_AT
from flink_memory.memory.txn import feed
from flink_memory.memory.txn.journal import Entry
from flink_memory.memory.txn.notices import Noted, Notice
from flink_memory.stores.base import VectorStore
from flink_memory.stores.point import Point

_BATCH = 512


async def commit(store: VectorStore, entries: Sequence[Entry]) -> None:
    changes = _newest(change for entry in entries for change in entry.changes)
    header_ids = {header for entry in entries for header in entry.headers}
    feed_keys = {entry.owner: entry.feed_key for entry in entries if entry.feed_key}
    raised = {header for entry in entries for header in entry.raised}

    # 1. Leave out what a raised generation has erased.
    stored = await _read_headers(store, entries, header_ids, raised)
    headers = _newest([*stored, *(changes[i] for i in header_ids if i in changes)])
    obsolete = {point.id for _, erased in _erased(headers.values(), changes.values()) for point in erased}
    wanted = [change for change in changes.values() if change.id not in obsolete]

    # 2. Erase what was derived from a point that a client has erased. The store then refuses it.
    await cascade_erasures(store, wanted, feed_keys)

    # 3. Write. Headers go first: a reader must never find the points of a set that has no header. Before even
    #    them goes a key's cutoff, so that no earlier record gets into the key's new generation.
    if first := [change for change in wanted if cutoffs.TAG in change.tags]:
        await store.write(first)
        wanted = [change for change in wanted if cutoffs.TAG not in change.tags]
    wanted.sort(key=lambda change: change.id not in header_ids)
    for start in range(0, len(wanted), _BATCH):
        await store.write(wanted[start : start + _BATCH])

    # 4. Sweep behind our own erasures, and behind any that came since step 1 or before a crash in step 3.
    for header, erased in _erased(await _read_headers(store, entries, header_ids, raised), changes.values()):
        if (erased or header.id in raised) and (where := erased_by(header)):
            await store.remove(where)
        if erased and header.owner in feed_keys and header.scope == BOOKKEEPING:
            await _tell(store, _of_tenant(*feed_keys[header.owner], header))

    # 5. Step 2 again, for an erasure that came since.
    await cascade_erasures(store, wanted, feed_keys)


async def _read_headers(
    store: VectorStore, entries: Sequence[Entry], header_ids: set[str], raised: set[str]
) -> list[Point]:
    """The header of a key whose tenant was forgotten is raised here, and added to `raised`."""
    found = {point.id: point for point in await _read(store, header_ids)}
    tenants = {
        entry.owner: found[i]
        for entry in entries
        for i in entry.headers
        if i in found and found[i].scope == BOOKKEEPING and found[i].owner != entry.owner
    }
    overdue = (caught_up(owner, found.get(key_header_id(owner)), of) for owner, of in tenants.items())
    if headers := {header.id: header for header in overdue if header}:
        await store.write(list(headers.values()))
        raised.update(headers)
    return list((found | headers).values())


def _of_tenant(job: str, key: str, header: Point) -> list[Notice]:
    """The feed has announced what the journal held, and whoever forgot the tenant could not see the key."""
    read, now = KeyHeader.read(header), time.time_ns() // 1000
    notice_id = point_id("notice", header.id, read.generation)
    return [Notice(job, key, now, now, erased=[None], id=notice_id)] if read.inherited else []


async def cascade_erasures(
    store: VectorStore, changes: Iterable[Point], feed_keys: Mapping[str, tuple[str, str]]
) -> None:
    """A summary or a fact dies with a source that a client erased while it waited in the journal.

    `feed_keys` has the job and the key of each owner whose feed must hear of that.
    """
    derived = {change: change.parents for change in changes if isinstance(change, Change) and change.parents}
    while derived:
        parents = await _read(store, {i for parents in derived.values() for i in parents})
        tombstones = await _read(store, (point.id for point in parents if not point.body), whole=True)
        erased = {point.id: point for point in tombstones if ERASED_OUTSIDE in point.tags}
        orphans = {
            change: erased[i]
            for change, seen in derived.items()
            for i in seen
            if i in erased and erased[i].version > seen[i]
        }
        if not orphans:
            return
        await store.write([_tombstone(orphan, parent) for orphan, parent in orphans.items()])
        told = [
            _notice(*feed_keys[orphan.owner], orphan, parent)
            for orphan, parent in orphans.items()
            if orphan.owner in feed_keys and feed.is_listed(Record.read(orphan))
        ]
        await _tell(store, told)
        for orphan in orphans:
            del derived[orphan]


def _notice(job: str, key: str, orphan: Point, parent: Point) -> Notice:
    """It is the same each time, so a repeated commit does not repeat its row."""
    record_id, at = Record.read(orphan).id, int(parent.numbers.get(ERASED_AT, 0))
    noted = Noted(orphan.scope, record_id, True, record_id)
    return Notice(job, key, at, at, [noted], id=point_id("notice", orphan.id, orphan.version))


async def _tell(store: VectorStore, told: Sequence[Notice]) -> None:
    if told:
        await store.write([notice.point() for notice in told])


def _tombstone(orphan: Point, parent: Point) -> Point:
    """It passes only the orphan's own version: if the client saw the point and kept it, that stands.

    It takes the tags and time of its parent's tombstone, and so lasts as long.
    """
    numbers = {**parent.numbers, KEY_GENERATION: orphan.numbers[KEY_GENERATION]}
    return Point(
        orphan.id, orphan.version + VersionStep.TOUCH, orphan.scope, orphan.owner, "", parent.tags, numbers
    )


def _newest(points: Iterable[Point]) -> dict[str, Point]:
    newest: dict[str, Point] = {}
    for point in points:
        if point.id not in newest or newest[point.id].version < point.version:
            newest[point.id] = point
    return newest


async def _read(store: VectorStore, ids: Iterable[str], *, whole: bool = False) -> list[Point]:
    listed = list(ids)
    pages = [await store.get(listed[i : i + _BATCH], whole=whole) for i in range(0, len(listed), _BATCH)]
    return [point for page in pages for point in page]


def _erased(headers: Iterable[Point], changes: Iterable[Point]) -> list[tuple[Point, list[Point]]]:
    """Each header that has been raised, with the changes that it makes obsolete."""
    raised = {header: where for header in headers if (where := erased_by(header))}
    by_owner: defaultdict[str, list[Point]] = defaultdict(list)
    for change in changes if raised else ():
        by_owner[change.owner].append(change)
    return [(header, list(filter(where.matches, by_owner[header.owner]))) for header, where in raised.items()]
