"""Sets that all keys share. Writers only append, so what is current is worked out at each read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from flink_memory.memory.storage.records import FACT, RETRACTION, Record, retraction_tag
from flink_memory.memory.temporal import future
from flink_memory.memory.temporal.timeline import exclusive, mention
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.stores.filters import Owner, Tagged


async def append(open_set: OpenSet, fact: Record) -> Record:
    """Returns `fact`, or the key's own record that it repeats.

    Each key keeps its own copy of a fact, so that forgetting one key leaves the others' word.
    """
    at = fact.valid_from
    future.announce(open_set, fact)
    own = await open_set.find(open_set.visible & Owner(open_set.tx.owner) & Tagged({fact.value_tag}))
    if fact.announced_at is not None:
        # An announcement stands alone, so that a retraction before its date can cancel it.
        own = [record for record in own if record.valid_from == at]
    if earlier := [record for record in own if record.role == FACT and record.valid_from <= at]:
        holding = (await current_versions(open_set, [fact], at)).get(fact.id)
        if holding and holding.value_tag == fact.value_tag:
            mention(open_set, earlier[-1], fact)
            return earlier[-1]
    return fact


async def timelines(open_set: OpenSet, facts: Iterable[Record]) -> list[Record]:
    """Every fact that these could conflict with, with its `valid_to`, and without repeats by other keys."""
    tags: set[str] = set()
    for fact in facts:
        if fact.role == FACT:
            tags.update(
                [fact.slot_tag]
                if exclusive(open_set, fact)
                else [fact.value_tag, retraction_tag(fact.slot_tag)]
            )
    if not tags:
        return []
    resolved = []
    open_by_slot: dict[str, dict[str, Record]] = {}
    records = await open_set.find(open_set.visible & Tagged(tags))
    notes = [record for record in records if record.role == RETRACTION]
    for record in records:
        if record.role == FACT and future.cancelled_by_any(notes, record):
            record.valid_to, record.cancelled = record.valid_from, True
    again = [
        replace(record, valid_from=moment, valid_to=None, cancelled=False)
        for record in records
        for moment in record.mentions
    ]
    for record in sorted(records + again, key=lambda record: (record.valid_from, record.position)):
        holding = open_by_slot.setdefault(record.slot_tag, {})
        if record.role == RETRACTION:
            ending = [tag for tag in holding if record.value in (None, tag)]
        elif record.cancelled:
            resolved.append(record)
            continue
        elif record.value_tag in holding:
            continue
        else:
            ending = (
                [tag for tag, fact in holding.items() if not fact.many] if exclusive(open_set, record) else []
            )
            holding[record.value_tag] = record
            resolved.append(record)
        for tag in ending:
            holding.pop(tag).valid_to = record.valid_from
    return resolved


async def current_versions(open_set: OpenSet, records: list[Record], as_of: int | None) -> dict[str, Record]:
    """For each record's id, the record that holds in its place, if any: itself, a newer value, or a twin."""
    holding: dict[str, Record] = {}
    moment = open_set.present if as_of is None else as_of
    for fact in await timelines(open_set, records):
        if fact.holds_at(moment):
            holding[fact.history_tags[0]] = holding[fact.value_tag] = fact
    found = {
        r.id: r if r.role != FACT else holding.get(r.value_tag) or holding.get(r.history_tags[0])
        for r in records
    }
    return {record_id: record for record_id, record in found.items() if record}
