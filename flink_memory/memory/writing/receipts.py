"""What `add` returned for an idempotency key. A receipt lasts as long as the memories that it names."""

from __future__ import annotations

from collections.abc import Iterable

from flink_memory.memory.storage.records import DOCUMENT, RECEIPT, Record
from flink_memory.memory.txn.open_set import Shelf
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.limits import checked_name

#: How long a receipt lasts that names no memory, in microseconds: 30 days.
EMPTY_LIFETIME = 30 * 86_400 * 10**6


async def read(shelf: Shelf, idempotency_key: str | None) -> list[str] | None:
    """The ids that an earlier call with this key returned, or None if there was no such call."""
    found = [] if idempotency_key is None else await shelf.load([_id(shelf, idempotency_key)])
    return found[0].data if found else None


async def write(shelf: Shelf, idempotency_key: str, ids: list[str]) -> None:
    receipt = Record(_id(shelf, idempotency_key), DOCUMENT, kind=RECEIPT, data=ids)
    receipt.writer = shelf.tx.key if shelf.shared else None
    receipt.point = await shelf.occupant(receipt.id)
    named = await shelf.load_any(ids)
    ends = [record.expires_at for record in named] or [shelf.tx.expiry_clock + EMPTY_LIFETIME]
    # A text that waits for extraction stands for the facts that it will give.
    retention = shelf.settings.retention
    ends += [retention.expiry(text.created_at, fact=True) for text in named if text.pending is not None]
    receipt.expires_at = None if None in ends else max(end or 0 for end in ends)
    shelf.save(receipt)


async def let_expire(shelf: Shelf, records: Iterable[Record]) -> None:
    """Of these records, let each receipt whose memories are all erased expire.

    It does not go at once, because a repeat of its call would then bring the memories back.
    """
    for receipt in records:
        permanent = receipt.role == DOCUMENT and receipt.expires_at is None
        if permanent and not await shelf.load_any(receipt.data):
            receipt.expires_at = shelf.tx.expiry_clock + EMPTY_LIFETIME
            shelf.save(receipt)


def _id(shelf: Shelf, idempotency_key: str) -> str:
    writer = [shelf.tx.key, shelf.key_generation] if shelf.shared else []
    return digest(DOCUMENT, [RECEIPT, checked_name(idempotency_key, "An idempotency key"), *writer])
