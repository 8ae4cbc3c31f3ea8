"""Stores items as given, and corrects and erases records by id."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flink_memory.errors import InputError
from flink_memory.memory.storage.changes import VersionStep
from flink_memory.memory.storage.records import (
    FACT,
    ITEM,
    MERGED,
    UNREAD,
    Record,
    family_tag,
    new_id,
    source_tag,
)
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn.admission import rest_of
from flink_memory.memory.txn.open_set import OpenSet, summary_tag
from flink_memory.memory.types.facts import Fact
from flink_memory.memory.types.limits import MAX_METADATA_BYTES
from flink_memory.memory.types.metadata import checked_json, checked_metadata
from flink_memory.memory.writing import receipts, recent_turns
from flink_memory.memory.writing.rewording import corrected
from flink_memory.models.messages import ChatMessage
from flink_memory.stores.filters import Scope, Tagged


async def store_item(
    open_set: OpenSet,
    item: str | ChatMessage,
    metadata: dict[str, Any],
    at: int,
    item_id: str | None,
    *,
    offset: int = 0,
) -> str:
    """An id that is in use gets a new version, and the later event time holds."""
    record = Record(item_id or new_id(), ITEM, created_at=at, valid_from=at, offset=offset, metadata=metadata)
    _set_content(record, item)
    open_set.admit(record)
    record.writer = open_set.tx.key if open_set.shared else None
    record.point = await open_set.stored_point(item_id) if item_id else None
    timeline.set_expiry(open_set, record)
    old = Record.read(record.point) if record.point and record.point.body else None
    if old and old.searched and not open_set.expired(old):
        if old.role != ITEM:
            raise InputError("That id belongs to a fact or its source. Change it with update().")
        same = (old.text, old.message, old.metadata) == (record.text, record.message, record.metadata)
        if same and at >= old.valid_from:
            timeline.mention(open_set, old, record)
            open_set.save(old)
            return old.id
        if at < max([old.valid_from, *old.mentions]):
            await _file_late_version(open_set, old, record)
            return old.id
        open_set.save(timeline.keep_version(open_set, old, at), parents=[old])
        record.created_at, record.updated_at, record.position = old.created_at, at, old.position
        record.pinned = old.pinned
        timeline.set_expiry(open_set, record)
    else:
        record.position = open_set.next_position()
    record.merged_into = old.merged_into if old else None
    open_set.save(record)
    return record.id


async def _file_late_version(open_set: OpenSet, current: Record, late: Record) -> None:
    at = late.valid_from
    earlier = await open_set.find(open_set.visible & Tagged({family_tag(current.id)}))
    ends = [version.valid_from for version in (current, *earlier) if version.valid_from > at]
    for version in (current, *earlier):
        if version.holds_at(at):
            if (version.text, version.message, version.metadata) == (late.text, late.message, late.metadata):
                return
            if (resumed := await timeline.end(open_set, version, at)) is not None:
                ends.append(resumed)
    open_set.save(timeline.keep_version(open_set, late, min(ends)), parents=[current])


def _set_content(record: Record, item: str | ChatMessage) -> None:
    if isinstance(item, ChatMessage):
        record.message = checked_json(rest_of(item), "The rest of a ChatMessage", MAX_METADATA_BYTES)
    record.text = item.content if isinstance(item, ChatMessage) else item


async def update(
    open_set: OpenSet,
    record: Record,
    value: str | ChatMessage | None,
    metadata: dict[str, Any],
    pinned: bool | None,
) -> None:
    now = open_set.tx.now
    change = Record(record.id, ITEM, metadata=metadata)
    if value is not None:
        _set_content(change, value)
    if value is not None or metadata:
        open_set.admit(change)
    text, metadata = change.text, change.metadata
    if value is not None:
        if text not in (record.text, record.value):
            since = timeline.corrected_from(open_set, record)
            open_set.save(timeline.keep_version(open_set, record, since), parents=[record])
            await timeline.outdate_sources(open_set, record, since)
            record.valid_from, record.mentions = since, []
            if since == now:
                record.offset = open_set.tx.offset
        if record.role != FACT:
            record.text, record.message = text, change.message or record.message
        elif text not in (record.text, record.value):
            _reword(record, text)
            await _end_twins(open_set, record)
    record.metadata = checked_metadata({**record.metadata, **metadata})
    record.repeat_metadata = {name: v for name, v in record.repeat_metadata.items() if name not in metadata}
    record.pinned = record.pinned if pinned is None else pinned
    record.updated_at = max(now, record.created_at)
    timeline.set_expiry(open_set, record)
    open_set.save(record)


async def _end_twins(open_set: OpenSet, fact: Record) -> None:
    """A fact that is corrected to a value which holds already takes that one's place, and its pin."""
    for twin in await open_set.find(open_set.visible & Tagged({fact.value_tag})):
        if twin.role == FACT and twin.id != fact.id and fact.valid_to is None and twin.valid_to is None:
            twin.mentions, fact.pinned = [], fact.pinned or twin.pinned
            await timeline.end(open_set, twin, max(fact.valid_from, twin.valid_from))


def _reword(record: Record, text: str) -> None:
    record.threads = [*dict.fromkeys(record.history_tags)][:64]
    assert record.value is not None
    fact = corrected(Fact(record.attribute, record.value, subject=record.subject, text=record.text), text)
    record.value, record.text = fact.value, fact.readable


async def erase(open_set: OpenSet, ids: list[str]) -> list[Record]:
    """Erase records with their earlier versions, the words that they came from, and all drawn from them."""
    queue = await open_set.load_any(ids)
    if open_set.tx.outside and not open_set.shared:
        # An id that the store lacks may be waiting in a job's journal. Its tombstone gets there first.
        for absent in set(ids) - {record.id for record in queue}:
            open_set.erase(Record(absent, ITEM, point=await open_set.stored_point(absent)))
    if ids:
        await recent_turns.erase(open_set)
        # A text that waits has the turns before it too. Whoever extracts it meanwhile drops them as well.
        for waiting in await open_set.find(Scope(open_set.scope) & UNREAD):
            if waiting.data and waiting.id not in ids:
                waiting.data = None
                open_set.save(waiting, step=VersionStep.TOUCH)
    for asked_for in ids:
        queue += await _drawn_from(open_set, asked_for)
    done: dict[str, Record] = {}
    unquoted: set[str] = set()
    while queue:
        record = queue.pop()
        if record.id in done or record.writer not in (None, open_set.tx.key):
            continue
        done[record.id] = replace(record)
        open_set.erase(record)
        related = await open_set.find(
            Scope(open_set.scope) & Tagged({family_tag(record.id), summary_tag(record.id)})
        )
        # An id that was summarised and then used again holds a new item, which is no part of the summary.
        queue += [other for other in related if other.revision_of or other.role == MERGED]
        await receipts.let_expire(open_set, related)
        queue += await open_set.load_any(filter(None, [record.merged_into, *record.sources]))
        # The text's other facts stay, but no longer quote it.
        for source_id in set(record.sources) - unquoted:
            unquoted.add(source_id)
            for sibling in await _drawn_from(open_set, source_id):
                if sibling.has_stored_quote:
                    sibling.source_text = None
                    open_set.save(sibling, step=VersionStep.UNQUOTE)
    return list(done.values())


async def _drawn_from(open_set: OpenSet, source_id: str) -> list[Record]:
    stating = await open_set.find(Scope(open_set.scope) & Tagged({source_tag(source_id)}))
    return [record for record in stating if record.sources[0] == source_id]
