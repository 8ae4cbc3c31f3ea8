"""Listing, history and prompt context."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from flink_memory.memory.storage.changes import VersionStep
from flink_memory.memory.storage.records import FACT, LISTED, Record, family_tag
from flink_memory.memory.temporal import shared
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.types.times import local_time
from flink_memory.models.tokens import count_tokens
from flink_memory.stores.filters import Ids, Tagged, Where


class _HasId(Protocol):
    id: str


T = TypeVar("T", bound=_HasId)

#: A sorted read is one answer, so more records than this are read page by page.
_MOST_SORTED = 4096


async def listed(open_set: OpenSet, where: Where, as_of: int | None = None) -> list[Record]:
    """Oldest first."""
    records = await open_set.find(open_set.valid_at(as_of) & where)
    if not open_set.shared:
        return records
    holding = await shared.current_versions(open_set, records, as_of)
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


async def page(
    open_set: OpenSet, where: Where, as_of: int | None, *, newest: bool, offset: int, limit: int | None
) -> list[Record]:
    """A part of what `listed` gives, from its start or from its end."""
    end = None if limit is None else offset + limit
    if end and end <= _MOST_SORTED and not open_set.shared:
        return (await open_set.first(open_set.valid_at(as_of) & where, end, descending=newest))[offset:]
    records = await listed(open_set, where, as_of)
    return (records[::-1] if newest else records)[offset:end]


def by_ids(open_set: OpenSet, ids: list[str], as_of: int | None) -> Where:
    """In the past, an earlier version may stand for an id."""
    where: Where = Ids({open_set.point_id(i) for i in ids})
    return where if as_of is None else where | Tagged({family_tag(i) for i in ids})


async def history(open_set: OpenSet, record_id: str) -> list[Record]:
    found = [record for record in await open_set.load([record_id]) if record.searched]
    if not found:
        return []
    record = found[0]
    if open_set.shared:
        return await shared.timelines(open_set, found) if record.role == FACT else found
    family = [*await open_set.load([record.revision_of or record.id]), record]
    versions = await open_set.find(open_set.visible & LISTED & Tagged(record.history_tags))
    distinct = {version.id: version for version in (*family, *versions) if version.searched}
    return sorted(
        distinct.values(), key=lambda v: (v.valid_from, v.valid_to is None, v.valid_to or 0, v.order)
    )


def touch(open_set: OpenSet, records: list[Record]) -> None:
    """Only sets with a capacity note reads, since each note is a write."""
    if open_set.settings.capacity is not None and not open_set.shared:
        for record in records:
            if (record.accessed_at or record.created_at) < open_set.tx.now:
                record.accessed_at = open_set.tx.now
                open_set.save(record, step=VersionStep.TOUCH)


def pack(
    pinned: Iterable[T], matches: Iterable[T], token_limit: int, line: Callable[[T], str], *, overhead: int
) -> list[T]:
    """For a prompt: every pinned item, whatever the limit; then the matches that fit.

    An item costs `overhead` tokens more than its `line`.
    """

    def cost(item: T) -> int:
        return count_tokens(line(item)) + overhead

    packed = {item.id: item for item in pinned}
    left = token_limit - sum(map(cost, packed.values()))
    for item in matches:
        if item.id not in packed and (tokens := cost(item)) <= left:
            packed[item.id] = item
            left -= tokens
    return list(packed.values())


def dated(text: str, times: Sequence[int], offset: int) -> str:
    """A text on one line, with the day, or the first and the last day, as its speaker's clock showed them."""
    days = dict.fromkeys(local_time(moment, offset).date().isoformat() for moment in times)
    return f"{one_line(text)} ({' to '.join(days)})"


def dated_record(record: Record) -> str:
    return dated(record.text, record.span or [record.valid_from], record.offset)


def one_line(text: str) -> str:
    return " ".join(text.split())


def bullet(text: str) -> str:
    """With its line break, this costs two tokens more than the text."""
    return f"- {one_line(text)}"
