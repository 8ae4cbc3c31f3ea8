"""JSON under a name, which is never searched: chat history, and a block's fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flink_memory.memory.storage.records import DOCUMENT, Record
from flink_memory.memory.txn.admission import OWN_MASK
from flink_memory.memory.txn.open_set import DOCUMENTS, SetRef, opened
from flink_memory.memory.txn.transaction import Session
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.limits import MAX_DOCUMENT_BYTES
from flink_memory.memory.types.metadata import checked_json
from flink_memory.memory.types.settings import SetSettings

_HIDDEN_SET = SetRef(DOCUMENTS, SetSettings(infer=False))


async def read_document(session: Session, name: str) -> Any:
    """None if the key has no such document."""
    async with opened(session, _HIDDEN_SET) as open_set:
        found = await open_set.load([digest(DOCUMENT, name)])
    return found[0].data if found else None


async def all_documents(session: Session) -> list[Any]:
    async with opened(session, _HIDDEN_SET) as open_set:
        return [record.data for record in await open_set.find(open_set.visible)]


async def write_documents(
    session: Session,
    by_name: Mapping[str, Any],
    expiries: Mapping[str, int | None] | None = None,
    *,
    own_mask: bool = False,
) -> None:
    """All or none, inside the transaction that read what they replace. None erases a document."""
    async with opened(session, _HIDDEN_SET) as open_set:
        for name, data in by_name.items():
            checked = checked_json(data, "Chat memory", MAX_DOCUMENT_BYTES)
            record = Record(
                digest(DOCUMENT, name), DOCUMENT, data=checked, expires_at=(expiries or {}).get(name)
            )
            if own_mask:
                record.kind = OWN_MASK
            record.point = await open_set.stored_point(record.id)
            if data is not None:
                open_set.save(record)
            elif record.point and record.point.body:
                open_set.erase(record)
