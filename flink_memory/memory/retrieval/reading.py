"""Listing, history and prompt context."""

from __future__ import annotations

from flink_memory.memory.storage.changes import Step
from flink_memory.memory.storage.records import FACT, LISTED, Record, family_tag
from flink_memory.memory.temporal import shared
from flink_memory.memory.txn.open_set import Shelf
from flink_memory.models.tokens import count_tokens
from flink_memory.stores.filters import Ids, Tagged, Where


async def listed(shelf: Shelf, where: Where, as_of: int | None = None) -> list[Record]:
    """Oldest first."""
    records = await shelf.find(shelf.holding(as_of) & where)
    if not shelf.shared:
        return records
    holding = await shared.in_force(shelf, records, as_of)
    # Where several keys stated the value that holds, one record that matches stands for them all.
    offered: dict[str, Record] = {}
    for record in records:
        if not (current := holding.get(record.id)):
            continue
        if current.id == record.id:
            offered[current.id] = current
        elif (
            current.value_tag == record.value_tag
            and max([record.valid_from, *record.mentions]) >= current.valid_from
        ):
            offered.setdefault(current.id, record)
    return sorted(offered.values(), key=lambda record: record.order)


def by_ids(shelf: Shelf, ids: list[str], as_of: int | None) -> Where:
    """In the past, an earlier version may stand for an id."""
    where: Where = Ids({shelf.point_id(i) for i in ids})
    return where if as_of is None else where | Tagged({family_tag(i) for i in ids})


async def history(shelf: Shelf, record_id: str) -> list[Record]:
    found = [record for record in await shelf.load([record_id]) if record.searched]
    if not found:
        return []
    record = found[0]
    if shelf.shared:
        return await shared.timelines(shelf, found) if record.role == FACT else found
    family = [*await shelf.load([record.revision_of or record.id]), record]
    versions = await shelf.find(shelf.visible & LISTED & Tagged(record.history_tags))
    distinct = {version.id: version for version in (*family, *versions) if version.searched}
    return sorted(
        distinct.values(), key=lambda v: (v.valid_from, v.valid_to is None, v.valid_to or 0, v.order)
    )


def touch(shelf: Shelf, records: list[Record]) -> None:
    """Only sets with a capacity note reads, since each note is a write."""
    if shelf.settings.capacity is not None and not shelf.shared:
        for record in records:
            if (record.accessed_at or record.created_at) < shelf.tx.now:
                record.accessed_at = shelf.tx.now
                shelf.save(record, step=Step.TOUCH)


def context_lines(pinned: list[Record], matches: list[Record], token_limit: int) -> list[str]:
    """Every pinned record, whatever the limit; then the matches that fit. One memory is always one line."""
    lines = {record.id: _line(record) for record in pinned}
    left = token_limit - sum(count_tokens(line) + 1 for line in lines.values())
    for record in matches:
        if record.id not in lines and (cost := count_tokens(line := _line(record)) + 1) <= left:
            lines[record.id] = line
            left -= cost
    return list(lines.values())


def _line(record: Record) -> str:
    return "- " + " ".join(record.text.split())
