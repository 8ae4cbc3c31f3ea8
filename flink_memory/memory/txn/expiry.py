"""Removes a key's expired points from the store. Reads hide them already, so this changes no answer."""

from __future__ import annotations

from flink_memory.memory.storage.changes import Change
from flink_memory.memory.storage.ids import KEY_GENERATION
from flink_memory.memory.storage.records import Record
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.stores.filters import Compare, Owner
from flink_memory.stores.point import EXPIRES

#: How far ahead to look for the next expiry, in microseconds: an hour, then 30 days, then all the way.
#: A busy key finds one in the first step, and so never reads all of its memories.
_LOOK_AHEAD = (3600 * 10**6, 30 * 86_400 * 10**6, 2**62)


async def expire(tx: Transaction, until: int) -> int | None:
    """Erase the key's points that expire by `until`. Returns when the next one does, if any will."""
    async with tx.operation():
        generation = await tx.generation()
        own = Owner(tx.owner) & Compare(KEY_GENERATION, "gte", generation)
        for ahead in _LOOK_AHEAD:
            later = []
            for point in await tx.scan(own & Compare(EXPIRES, "lte", until + ahead)):
                if (expires_at := Record.read(point).expires_at or 0) > until:
                    later.append(expires_at)
                else:
                    # An ordinary step, so that a client's renewing or pinning meanwhile wins.
                    tombstone = Change(point.id, tx.step, point.scope, point.owner, "")
                    tombstone.numbers = {KEY_GENERATION: generation}
                    tx.put(tombstone, point)
            if later:
                return min(later)
    return None
