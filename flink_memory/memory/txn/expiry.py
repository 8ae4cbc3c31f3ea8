"""Removes a key's expired points and quotes from the store. Reads hide them already."""

from __future__ import annotations

from flink_memory.memory.storage.changes import Change
from flink_memory.memory.storage.ids import KEY_GENERATION
from flink_memory.memory.storage.records import QUOTE_EXPIRES, Record
from flink_memory.memory.txn.open_set import OpenSet, SetRef, own_sets, set_names
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.memory.types.settings import SetSettings
from flink_memory.stores.filters import Compare, Owner
from flink_memory.stores.point import EXPIRES, Point

#: How far ahead to look for the next expiry, in microseconds: an hour, then 30 days, then all the way.
#: A busy key finds one in the first step, and so never reads all of its memories.
_LOOK_AHEAD = (3600 * 10**6, 30 * 86_400 * 10**6, 2**62)


async def expire(tx: Transaction, until: int) -> int | None:
    """Erase the key's points that expire by `until`. Returns when the next one does, if any will."""
    async with tx.operation():
        generation = await tx.generation()
        own = Owner(tx.owner) & Compare(KEY_GENERATION, "gte", generation)
        for ahead in _LOOK_AHEAD:
            later: list[int] = []
            quoting = []
            due = Compare(EXPIRES, "lte", until + ahead) | Compare(QUOTE_EXPIRES, "lte", until + ahead)
            points = await tx.scan(own & due)
            if points and tx.has_feed:
                await own_sets(tx)  # A point does not name its set, and a row does.
            for point in points:
                record = Record.read(point)
                if record.expires_at is None or record.expires_at > until:
                    ends = [end for end in (record.expires_at, record.quote_expires_at) if end is not None]
                    later += [end for end in ends if until < end <= until + ahead]
                    if min(ends) <= until:
                        quoting.append(point)
                else:
                    # An ordinary step, so that a client's renewing or pinning meanwhile wins.
                    tombstone = Change(point.id, tx.step, point.scope, point.owner, "")
                    tombstone.numbers = {KEY_GENERATION: generation}
                    tx.put(tombstone, point, record.id)
            if quoting:
                await _unquote(tx, quoting, until)
            tx.make_rows("expiry")
            if later:
                return min(later)
    return None


async def _unquote(tx: Transaction, points: list[Point], until: int) -> None:
    """A point does not name its set, so the key's sets and the shared ones are gone through."""
    for shared in (False, True):
        for name in await set_names(tx, shared):
            open_set = await OpenSet.open(tx, SetRef(name, SetSettings(), shared))
            for record in (Record.read(point) for point in points if point.scope == open_set.scope):
                record.bound_quote(open_set.settings.retention, until)
                open_set.save(record)
            open_set.close()
