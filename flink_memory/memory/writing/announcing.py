"""The feed's rows for what no run has changed: the edits of others, and facts whose date has come."""

from __future__ import annotations

from flink_memory.memory.storage.changes import Change, VersionStep
from flink_memory.memory.storage.records import DUE, LISTED, Record
from flink_memory.memory.txn import feed, notices
from flink_memory.memory.txn.feed import Edit, Row
from flink_memory.memory.txn.notices import Noted, Notice
from flink_memory.memory.txn.open_set import OpenSet, own_sets
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.stores.filters import Compare, Owner, Scope


async def outside_edits(tx: Transaction) -> list[Record]:
    """Announce the net effect of the key's notices, and erase them. Returns the records that they name.

    This is the first thing that a run does with its transaction.
    """
    async with tx.operation():
        found = [(Notice.read(p), p) for p in await tx.scan(Owner(tx.owner) & notices.of_job(tx.engine.job))]
        if not found:
            return []
        await tx.read_afresh()
        for _, point in found:
            tx.put(Change(point.id, VersionStep.TOUCH, point.scope, point.owner, ""), point)
        ready = sorted((notice for notice, _ in found), key=lambda notice: notice.written_at)
        erased = {name: notice.at for notice in ready for name in notice.erased}
        tx.recorder.rows += [Row("erased", "outside", at, name) for name, at in erased.items()]
        named = []
        for open_set in await own_sets(tx):
            named += await _announce(open_set, ready, emptied=None in erased or open_set.name in erased)
        return named


async def _announce(open_set: OpenSet, ready: list[Notice], *, emptied: bool) -> list[Record]:
    """The row for an erased set takes all of it away, so whatever it holds by now is announced anew."""
    first: dict[str, Noted] = {}
    for noted in (noted for notice in ready for noted in notice.records):
        if noted.scope == open_set.scope and not emptied:
            first.setdefault(noted.id, noted)
    ids = {*first, *(noted.old_value_in for noted in first.values())}
    records = {record.id: record for record in await open_set.load_any(ids)}
    edits = [
        Edit(open_set.name, i, noted.was_current, records.get(noted.old_value_in), records.get(i))
        for i, noted in first.items()
    ]
    rows = list(feed.rows(edits, "outside", ready[-1].at))
    if emptied or any(notice.everything for notice in ready):
        done = {row.id for row in rows}
        for record in await open_set.find(Scope(open_set.scope) & LISTED):
            records[record.id] = record
            if feed.is_current(record) and record.id not in done:
                rows.append(feed.stated(open_set.name, record, "added" if emptied else "kept", "outside"))
    open_set.tx.recorder.rows += rows
    return list(records.values())


async def dated_facts(tx: Transaction) -> int | None:
    """Save again the facts that begin or end by now. Returns when the next one does, if any will."""
    async with tx.operation():
        later = []
        for open_set in await own_sets(tx):
            for record in await open_set.find(Scope(open_set.scope) & Compare(DUE, "gt", -(2**62))):
                if record.due is not None and record.due <= tx.horizon:
                    open_set.save(record)
                later.append(record.due)
            open_set.close()
        tx.make_rows("schedule")
    return min((due for due in later if due is not None), default=None)
