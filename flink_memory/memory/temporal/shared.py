"""Sets that all keys share. Writers only append, so what is current is worked out at each read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from flink_memory.memory.storage.records import FACT, RETRACTION, Record, retraction_tag, sole_value_tag
from flink_memory.memory.temporal import future
from flink_memory.memory.temporal.timeline import exclusive, mention
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.stores.filters import Owner, Tagged

#: How many of the latest statements are read at first: so many for each slot, and so many more.
_FOR_EACH_SLOT, _SPARE = 3, 8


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
    return _replayed(open_set, await open_set.find(open_set.visible & Tagged(tags))) if tags else []


def _replayed(open_set: OpenSet, records: list[Record], after: tuple[int, int] | None = None) -> list[Record]:
    """The timelines that follow from these statements, or from those of them that come `after` a place."""
    resolved = []
    open_by_slot: dict[str, dict[str, Record]] = {}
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
        if after and (record.valid_from, record.position) <= after:
            continue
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


async def _latest_timelines(open_set: OpenSet, facts: list[Record], moment: int) -> list[Record]:
    """For facts that exclude each other, as much of their `timelines` as decides what holds at a moment.

    Once a value has been stated and has ended, nothing that was said before it matters. So statements are
    read from the latest backwards, until each slot has such a value.
    """
    resolved: list[Record] = []
    undecided = {fact.slot_tag: fact for fact in facts}
    limit = _FOR_EACH_SLOT * len(undecided) + _SPARE
    while undecided and open_set.header.ordered:
        records = await open_set.first(open_set.visible & Tagged(set(undecided)), limit, descending=True)
        records.sort(key=lambda record: record.order)
        if len(records) < limit:
            return resolved + _replayed(open_set, records)
        if any(record.announced_at is not None for record in records):
            break  # A retraction that cancels it may be much older.
        latest = _replayed(open_set, records, min(record.last_stated for record in records))
        decided = {
            f.slot_tag for f in latest if not f.many and f.valid_to is not None and f.valid_to <= moment
        }
        resolved += [fact for fact in latest if fact.slot_tag in decided]
        undecided = {slot: fact for slot, fact in undecided.items() if slot not in decided}
        limit *= 2
    return resolved + await timelines(open_set, undecided.values())


async def current_versions(open_set: OpenSet, records: list[Record], as_of: int | None) -> dict[str, Record]:
    """For each record's id, the record that holds in its place, if any: itself, a newer value, or a twin."""
    moment = open_set.present if as_of is None else as_of
    found = {record.id: record for record in records if record.role != FACT}
    sole = [record for record in records if record.role == FACT and exclusive(open_set, record)]
    others = [record for record in records if record.role == FACT and not exclusive(open_set, record)]
    for facts, versions in (
        (sole, await _latest_timelines(open_set, sole, moment)),
        (others, await timelines(open_set, others)),
    ):
        holding: dict[str, Record] = {}
        for version in versions:
            if version.holds_at(moment):
                holding[version.history_tags[0]] = holding[version.value_tag] = version
        for fact in facts:
            if current := holding.get(fact.value_tag) or holding.get(fact.history_tags[0]):
                found[fact.id] = current
    return found


def versions_tag(open_set: OpenSet, fact: Record) -> str:
    """On the facts for which `current_versions` finds the same record as for this one."""
    return sole_value_tag(fact.slot_tag) if exclusive(open_set, fact) else fact.value_tag
