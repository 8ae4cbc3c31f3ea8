"""JSON under a name, which is never searched: chat history, and a block's fields."""

from __future__ import annotations

from typing import Any

from flink_memory.memory.storage.records import DOCUMENT, Record
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.types.hashing import digest


async def read(open_set: OpenSet, name: object) -> Any:
    """None if there is no such document."""
    found = await open_set.load([digest(DOCUMENT, name)])
    return found[0].data if found else None


async def write(open_set: OpenSet, name: object, data: Any) -> None:
    """None erases the document."""
    record = Record(
        digest(DOCUMENT, name), DOCUMENT, data=data, writer=open_set.tx.key if open_set.shared else None
    )
    record.point = await open_set.stored_point(record.id)
    if data is not None:
        open_set.save(record)
    elif record.point and record.point.body:
        open_set.erase(record)
