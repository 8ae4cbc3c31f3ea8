"""What `add` returned for an idempotency key. A receipt lasts as long as the memories that it names."""

from __future__ import annotations

from collections.abc import Iterable

from flink_memory.memory.storage.records import DOCUMENT, RECEIPT, Record
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.limits import checked_name

#: How long a receipt lasts that names no memory, in microseconds: 30 days.
EMPTY_LIFETIME = 30 * 86_400 * 10**6


async def read(open_set: OpenSet, idempotency_key: str | None) -> list[str] | None:
    """The ids that an earlier call with this key returned, or None if there was no such call."""
    found = [] if idempotency_key is None else await open_set.load([_id(open_set, idempotency_key)])
    return found[0].data if found else None


async def write(open_set: OpenSet, idempotency_key: str, ids: list[str]) -> None:
    receipt = Record(_id(open_set, idempotency_key), DOCUMENT, kind=RECEIPT, data=ids)
    receipt.writer = open_set.tx.key if open_set.shared else None
    receipt.point = await open_set.stored_point(receipt.id)
    named = await open_set.load_any(ids)
    ends = [record.expires_at for record in named] or [open_set.tx.expiry_clock + EMPTY_LIFETIME]
    # A text that waits for extraction stands for the facts that it will give.
    retention = open_set.settings.retention
    ends += [retention.expiry(text.created_at, fact=True) for text in named if text.pending is not None]
    receipt.expires_at = None if None in ends else max(end or 0 for end in ends)
    open_set.save(receipt)


async def let_expire(open_set: OpenSet, records: Iterable[Record]) -> None:
    """Of these records, let each receipt whose memories are all erased expire.

    It does not go at once, because a repeat of its call would then bring the memories back.
    """
    for receipt in records:
        permanent = receipt.role == DOCUMENT and receipt.expires_at is None
        if permanent and not await open_set.load_any(receipt.data):
            receipt.expires_at = open_set.tx.expiry_clock + EMPTY_LIFETIME
            open_set.save(receipt)


def _id(open_set: OpenSet, idempotency_key: str) -> str:
    writer = [open_set.tx.key, open_set.key_generation] if open_set.shared else []
    return digest(DOCUMENT, [RECEIPT, checked_name(idempotency_key, "An idempotency key"), *writer])
