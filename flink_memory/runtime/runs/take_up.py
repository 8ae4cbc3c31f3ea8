"""Brings Flink's state up to the store, at a start whose state does not know all that the store holds.

`TakeUp.java` puts one entry at the head of the inbox of each key that `keys` names. Its run sets the key's
tasks and timers again. For the view `facts` it states the key's current facts, and those that clients have
removed. The entry's payload then says what each table needs to know of such a fact: see `RemovalPaths.java`.
"""

from __future__ import annotations

import logging
from dataclasses import replace

import orjson

from flink_memory.memory.admin import catalog
from flink_memory.memory.storage.generations import SetHeader
from flink_memory.memory.storage.ids import KEY_GENERATION, owner_of
from flink_memory.memory.storage.records import DUE, FACT, LISTED, QUOTE_EXPIRES, UNREAD, Record
from flink_memory.memory.txn import feed, notices
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.feed import Row
from flink_memory.memory.txn.notices import Notice, Outline
from flink_memory.memory.txn.open_set import OpenSet, own_sets
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.memory.writing import background
from flink_memory.runtime.formats import change_rows
from flink_memory.runtime.formats.wire import Request
from flink_memory.runtime.runs.run import Run
from flink_memory.stores.filters import AnyOf, Compare, Owner, Scope
from flink_memory.stores.point import EXPIRES

log = logging.getLogger(__name__)

#: The error of an entry in the failure output whose record is a list of `Stale`.
STALE_ROWS = (
    "A client removed facts of this key before the job started with no state, and the job cannot tell which "
    "rows of these tables came from them. Delete the key's rows that the view `facts` no longer gives."
)
#: A `table` and a `set`, which is None if it may be any.
Stale = dict[str, str | None]

#: What a removed fact may lack, as in `Removal.java`.
_VALUE, _SUBJECT, _THE_REST = 1, 2, 4
_EVER = -(2**62)
_EXPIRING = Compare(EXPIRES, "gt", _EVER) | Compare(QUOTE_EXPIRES, "gt", _EVER)
_DATED = Compare(DUE, "gt", _EVER)
_OWNERS_AT_ONCE = 128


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


async def take_up(run: Run, request: Request) -> tuple[list[bytes], list[Stale]]:
    """Returns rows in the feed's format that only the view is to get, and what it cannot take back."""
    if not run.has_memory:
        return [], []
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
        rows, stale = [], []
        if request.payload:
            # A notice is written before its edit, so in this order no fact is missing from both.
            current = await _current_facts(sets, tx.now)
            removed, untold = await _removed_facts(tx, sets)
            rows = [change_rows.encode(row, run.key, None, lacks=_lacks(row)) for row in removed]
            rows += [change_rows.encode(row, run.key, None) for row in current]
            stale = _stale(orjson.loads(request.payload), removed, untold)
    ends = (end for record in timed for end in (record.expires_at, record.quote_expires_at))
    state.next_expiry = min((end for end in ends if end is not None), default=None)
    run.announce_at(min((record.due for record in timed if record.due is not None), default=None))
    return rows, stale


async def _current_facts(sets: list[OpenSet], now: int) -> list[Row]:
    rows = [Row("erased", "outside", now)]
    for open_set in sets:
        for record in await open_set.find(Scope(open_set.scope) & LISTED):
            if record.role == FACT and feed.is_current(record):
                rows.append(feed.stated(open_set.name, record, "kept", "outside"))
    return rows


async def _removed_facts(tx: Transaction, sets: list[OpenSet]) -> tuple[list[Row], set[str | None]]:
    """The view's rows that the key's notices have removed, and the sets that may have lost others too.

    A row has its value and subject if the history still does. None stands for any set.
    """
    # The run may have announced these. They are in the store until it is committed.
    pages = tx.engine.store.scan(Owner(tx.owner) & notices.of_job(tx.engine.job))
    told = [Notice.read(point) async for page in pages for point in page]
    by_scope = {open_set.scope: open_set for open_set in sets}
    rows: list[Row] = []
    untold: set[str | None] = set()
    seen: set[tuple[str, str]] = set()
    for notice in sorted(told, key=lambda notice: notice.written_at):
        if notice.removed is None:
            scopes = {noted.scope for noted in notice.records if noted.was_current}
            untold.update(notice.erased, (by_scope[s].name if s in by_scope else None for s in scopes))
        holders = {(noted.scope, noted.id): noted.old_value_in for noted in notice.records}
        for fact in notice.removed or ():
            if (name := (fact.scope, fact.id)) not in seen:
                rows.append(await _old_row(fact, by_scope.get(fact.scope), holders.get(name)))
                seen.add(name)
        seen.update((noted.scope, noted.id) for noted in notice.records if not noted.was_current)
    return rows, untold


async def _old_row(fact: Outline, open_set: OpenSet | None, holder: str | None) -> Row:
    row = Row("erased", "outside", fact.valid_from, fact.set, fact.id, fact.subject, fact.attribute)
    for old in await open_set.load_any([holder]) if open_set and holder else ():
        if old.valid_from == fact.valid_from and not feed.is_current(old):
            return replace(row, subject=old.subject, value=old.value)
    return row


def _stale(tables: dict[str, int], removed: list[Row], untold: set[str | None]) -> list[Stale]:
    found = []
    for table, needs in tables.items():
        names = untold | {row.set for row in removed if needs & _lacks(row)}
        found += [{"table": table, "set": name} for name in sorted(names, key=str)]
    if found:
        log.warning("These tables may keep rows of a key's removed facts. See the failure output: %s", found)
    return found


def _lacks(row: Row) -> int:
    return _THE_REST | _VALUE * (row.value is None) | _SUBJECT * (row.subject is None)
