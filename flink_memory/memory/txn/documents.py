"""JSON under a name, which is never searched: chat history, and a block's fields."""

from __future__ import annotations

from typing import Any

from flink_memory.memory.storage.records import DOCUMENT, Record
from flink_memory.memory.txn.open_set import Shelf
from flink_memory.memory.types.hashing import digest


async def read(shelf: Shelf, name: object) -> Any:
    """None if there is no such document."""
    found = await shelf.load([digest(DOCUMENT, name)])
    return found[0].data if found else None


async def write(shelf: Shelf, name: object, data: Any) -> None:
    """None erases the document."""
    record = Record(
        digest(DOCUMENT, name), DOCUMENT, data=data, writer=shelf.tx.key if shelf.shared else None
    )
    record.point = await shelf.occupant(record.id)
    if data is not None:
        shelf.save(record)
    elif record.point and record.point.body:
        shelf.erase(record)
