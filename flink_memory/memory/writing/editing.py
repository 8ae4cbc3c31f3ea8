"""Stores items as given, and corrects and erases records by id."""

from __future__ import annotations

from typing import Any

from flink_memory.errors import InputError
from flink_memory.memory.storage.changes import Step
from flink_memory.memory.storage.records import FACT, ITEM, MERGED, Record, family_tag, new_id, source_tag
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn.open_set import Shelf, summary_tag
from flink_memory.memory.types.facts import Fact
from flink_memory.memory.types.limits import MAX_METADATA_BYTES
from flink_memory.memory.types.metadata import checked_json, checked_metadata
from flink_memory.memory.writing import receipts
from flink_memory.models.messages import ChatMessage
from flink_memory.stores.filters import Scope, Tagged


async def store_item(
    shelf: Shelf, item: str | ChatMessage, metadata: dict[str, Any], at: int, item_id: str | None
) -> str:
    """An id that is in use gets a new version, and the later event time holds."""
    record = Record(item_id or new_id(), ITEM, created_at=at, valid_from=at, metadata=metadata)
    _set_content(record, item)
    record.writer = shelf.tx.key if shelf.shared else None
    record.point = await shelf.occupant(item_id) if item_id else None
    timeline.renew(shelf, record)
    old = Record.read(record.point) if record.point and record.point.body else None
    if old and old.searched and not shelf.expired(old):
        if old.role != ITEM:
            raise InputError("That id belongs to a fact or its source. Change it with update().")
        same = (old.text, old.message, old.metadata) == (record.text, record.message, record.metadata)
        if same and at >= old.valid_from:
            timeline.mention(shelf, old, record)
            shelf.save(old)
            return old.id
        if at < max([old.valid_from, *old.mentions]):
            await _file_late_version(shelf, old, record)
            return old.id
        shelf.save(timeline.keep_version(shelf, old, at), parents=[old])
        record.created_at, record.updated_at, record.position = old.created_at, at, old.position
        record.pinned = old.pinned
        timeline.renew(shelf, record)
    else:
        record.position = shelf.next_position()
    record.merged_into = old.merged_into if old else None
    shelf.save(record)
    return record.id


async def _file_late_version(shelf: Shelf, current: Record, late: Record) -> None:
    at = late.valid_from
    earlier = await shelf.find(shelf.visible & Tagged({family_tag(current.id)}))
    ends = [version.valid_from for version in (current, *earlier) if version.valid_from > at]
    for version in (current, *earlier):
        if version.holds_at(at):
            if (version.text, version.message, version.metadata) == (late.text, late.message, late.metadata):
                return
            if (resumed := await timeline.end(shelf, version, at)) is not None:
                ends.append(resumed)
    shelf.save(timeline.keep_version(shelf, late, min(ends)), parents=[current])


def _set_content(record: Record, item: str | ChatMessage) -> None:
    if isinstance(item, ChatMessage):
        rest = item.model_dump(exclude={"content"}, exclude_defaults=True) | {"role": item.role.value}
        record.message = checked_json(rest, "The rest of a ChatMessage", MAX_METADATA_BYTES)
    record.text = item.content if isinstance(item, ChatMessage) else item


async def update(
    shelf: Shelf,
    record: Record,
    value: str | ChatMessage | None,
    metadata: dict[str, Any],
    pinned: bool | None,
) -> None:
    now = shelf.tx.now
    if value is not None:
        text = value.content if isinstance(value, ChatMessage) else value
        if text not in (record.text, record.value):
            # A version that has ended keeps its time range; only its wording is put right.
            since = (
                max(now, record.valid_from, *record.mentions)
                if record.valid_to is None
                else record.valid_from
            )
            shelf.save(timeline.keep_version(shelf, record, since), parents=[record])
            await timeline.outdate_sources(shelf, record, since)
            record.valid_from, record.mentions = since, []
        if record.role != FACT:
            _set_content(record, value)
        elif text not in (record.text, record.value):
            _reword(record, text)
    record.metadata = checked_metadata({**record.metadata, **metadata})
    record.pinned = record.pinned if pinned is None else pinned
    record.updated_at = max(now, record.created_at)
    timeline.renew(shelf, record)
    shelf.save(record)


def _reword(record: Record, text: str) -> None:
    """Take the new value with or without the `attribute: ` that the fact reads with."""
    record.threads = [*dict.fromkeys(record.history_tags)][:64]
    label = Fact(record.attribute, "-", subject=record.subject).readable[:-1]
    fact = Fact(record.attribute, text.removeprefix(label), subject=record.subject)
    record.value, record.text = fact.value, fact.readable


async def erase(shelf: Shelf, ids: list[str]) -> None:
    """Erase records with their earlier versions, the words that they came from, and all drawn from them."""
    queue = await shelf.load_any(ids)
    if shelf.tx.outside and not shelf.shared:
        # An id that the store lacks may be waiting in a job's journal. Its tombstone gets there first.
        for absent in set(ids) - {record.id for record in queue}:
            shelf.erase(Record(absent, ITEM, point=await shelf.occupant(absent)))
    for asked_for in ids:
        queue += await _drawn_from(shelf, asked_for)
    done: set[str] = set()
    unquoted: set[str] = set()
    while queue:
        record = queue.pop()
        if record.id in done or record.writer not in (None, shelf.tx.key):
            continue
        done.add(record.id)
        shelf.erase(record)
        related = await shelf.find(
            Scope(shelf.scope) & Tagged({family_tag(record.id), summary_tag(record.id)})
        )
        # An id that was summarised and then used again holds a new item, which is no part of the summary.
        queue += [other for other in related if other.revision_of or other.role == MERGED]
        await receipts.let_expire(shelf, related)
        queue += await shelf.load_any(filter(None, [record.merged_into, *record.sources]))
        # The text's other facts stay, but no longer quote it.
        for source_id in set(record.sources) - unquoted:
            unquoted.add(source_id)
            for sibling in await _drawn_from(shelf, source_id):
                if sibling.source_text is not None:
                    sibling.source_text = None
                    shelf.save(sibling, step=Step.UNQUOTE)


async def _drawn_from(shelf: Shelf, source_id: str) -> list[Record]:
    stating = await shelf.find(Scope(shelf.scope) & Tagged({source_tag(source_id)}))
    return [record for record in stating if record.sources[0] == source_id]
