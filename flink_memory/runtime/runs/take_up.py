"""Brings Flink's state up to the store, at a start whose state does not know all that the store holds.

`TakeUp.java` puts one entry at the head of the inbox of each key that `keys` names. Its run sets the key's
tasks and timers again, and for the view `facts` states the key's current facts.
"""

from __future__ import annotations

from collections import Counter

import orjson

from flink_memory.inputs.column_facts import ColumnFacts
from flink_memory.memory.admin import catalog
from flink_memory.memory.storage.generations import SetHeader
from flink_memory.memory.storage.ids import KEY_GENERATION, owner_of
from flink_memory.memory.storage.records import DUE, FACT, LISTED, QUOTE_EXPIRES, UNREAD, Record
from flink_memory.memory.txn import feed, notices
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.feed import Row
from flink_memory.memory.txn.notices import Notice
from flink_memory.memory.txn.open_set import OpenSet, own_sets
from flink_memory.memory.writing import background
from flink_memory.runtime.formats import change_rows
from flink_memory.runtime.formats.wire import Request
from flink_memory.runtime.runs.run import Environment, Run
from flink_memory.stores.filters import AnyOf, Compare, Owner, Scope
from flink_memory.stores.point import EXPIRES

#: Starts the payload of an entry whose run is to state the key's facts.
FOR_VIEW = b"\1"
_EVER = -(2**62)
_EXPIRING = Compare(EXPIRES, "gt", _EVER) | Compare(QUOTE_EXPIRES, "gt", _EVER)
_DATED = Compare(DUE, "gt", _EVER)
_OWNERS_AT_ONCE = 128
_COMMON_SETS = 8


async def keys(engine: Engine, *, for_view: bool) -> set[str]:
    """The keys that have something waiting, and for a view every key. They are of all subtasks."""
    store, headers = engine.store, catalog.headers(engine)
    found: set[str] = set()
    if for_view:
        found.update(await catalog.keys(engine))
        async for page in store.scan(notices.of_job(engine.job)):
            found.update(Notice.read(point).key for point in page)
    if not await store.count(headers):
        return found
    owners = set()
    waiting = (UNREAD, _EXPIRING, _DATED) if engine.has_feed else (UNREAD, _EXPIRING)
    async for page in store.scan(AnyOf(waiting)):
        for point in page:
            if point.body and point.owner not in owners:
                owners.add(point.owner)
                # A key that has written only to shared sets has no header to name it.
                if (writer := Record.read(point).writer) and owner_of(engine.job, writer) == point.owner:
                    found.add(writer)
    unnamed = list(owners - {owner_of(engine.job, key) for key in found})
    for start in range(0, len(unnamed), _OWNERS_AT_ONCE):
        theirs = AnyOf(tuple(map(Owner, unnamed[start : start + _OWNERS_AT_ONCE])))
        async for page in store.scan(headers & theirs):
            found.update(key for point in page if point.body and (key := SetHeader.read(point).key))
    return found


async def view_payload(environment: Environment) -> bytes:
    """It names the sets that a forgotten key may have had: those of the job file, and those of other keys."""
    engine, owners = (
        environment.engine,
        (getattr(a.function, "__self__", None) for a in environment.plan.actions),
    )
    assert engine is not None
    names = {*engine.sets, *(owner._set for owner in owners if isinstance(owner, ColumnFacts))}
    async for page in catalog.set_pages(engine):
        counted = Counter(stored.name for stored in page if stored.key and stored.name)
        names.update(name for name, _ in counted.most_common(_COMMON_SETS))
        break
    return FOR_VIEW + orjson.dumps(sorted(names))


async def take_up(run: Run, request: Request) -> list[bytes]:
    """Returns rows in the feed's format that only the view is to get: it holds them in place of its own."""
    if not run.has_memory:
        return []
    state = run.state
    async with run.transaction().operation() as tx:
        own = Owner(tx.owner) & Compare(KEY_GENERATION, "gte", await tx.generation())
        timed = [Record.read(point) for point in await tx.scan(own & (_EXPIRING | _DATED)) if point.body]
        sets = await own_sets(tx)
        # The key's own latest time, as its last record left it: the wall clock would end a backfill's memory.
        times = [*(s.header.present or _EVER for s in sets), *(record.created_at for record in timed)]
        if not state.has_work and _EVER < (latest := max(times, default=_EVER)) < state.now:
            state.now, state.event_time = latest, True
            tx.now = tx.expiry_clock = latest
        for open_set in sets:
            await background.take_up(open_set)
            open_set.close()
        rows = []
        if request.payload:
            rows = await _current_facts(sets, tx.now)
            rows += _markers(tx.recorder.rows, orjson.loads(request.payload[1:]), tx.now)
    ends = (end for record in timed for end in (record.expires_at, record.quote_expires_at))
    state.next_expiry = min((end for end in ends if end is not None), default=None)
    run.announce_at(min((record.due for record in timed if record.due is not None), default=None))
    return [change_rows.encode(row, run.key, None) for row in rows]


async def _current_facts(sets: list[OpenSet], now: int) -> list[Row]:
    rows = [Row("erased", "outside", now)]
    for open_set in sets:
        for record in await open_set.find(Scope(open_set.scope) & LISTED):
            if record.role == FACT and feed.is_current(record):
                rows.append(feed.stated(open_set.name, record, "kept", "outside"))
    return rows


def _markers(announced: list[Row], usual_sets: list[str], now: int) -> list[Row]:
    """A fact with no value for each set in which a client has removed what the view may never have had."""
    gone = dict.fromkeys(
        (name, row.subject or "user", row.attribute)
        for row in announced
        if row.cause == "outside" and row.kind in ("erased", "ended")
        for name in (usual_sets if row.set is None else [row.set])
    )
    return [Row("kept", "outside", now, name, "", subject, attribute) for name, subject, attribute in gone]
