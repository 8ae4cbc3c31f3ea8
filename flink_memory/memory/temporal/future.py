"""Which retractions take back a fact that is dated in the future.

A retraction cancels a fact if it is dated between the fact's announcement and its start. An earlier one
says nothing of the fact, however late it arrives.
"""

from __future__ import annotations

from collections.abc import Iterable

from flink_memory.memory.storage.records import FACT, RETRACTION, VALID_FROM, Record, retraction_tag
from flink_memory.memory.txn.open_set import OpenSet, head_tag
from flink_memory.stores.filters import Compare, Tagged


def announce(open_set: OpenSet, record: Record) -> None:
    """Note on a new fact or retraction that it is dated in the future, if it is."""
    if record.valid_from > open_set.tx.horizon:
        record.announced_at = open_set.tx.expiry_clock


def cancels(note: Record, fact: Record, present: int) -> bool:
    """For a fact that was stored before the note.

    "All values end in November" leaves the value that is announced for December. A fact can be in the
    future with no announcement: one of format 1, or one that resumes at a later mention.
    """
    names_it = note.value == fact.value_tag or (note.value is None and note.announced_at is None)
    announced = (
        fact.valid_from > present if fact.announced_at is None else fact.announced_at <= note.valid_from
    )
    return names_it and announced and note.valid_from < fact.valid_from


def cancelled_by_any(notes: Iterable[Record], fact: Record) -> bool:
    """Of an announcement and a retraction at the same time, the one that was added later decides."""
    return any(
        fact.id in note.cancels
        or (
            fact.announced_at is not None
            and note.slot_tag == fact.slot_tag
            and (note.valid_from, note.position) > (fact.announced_at, fact.position)
            and cancels(note, fact, fact.valid_from)
        )
        for note in notes
    )


async def retracted_already(open_set: OpenSet, fact: Record) -> bool:
    """Whether a new fact's announcement arrives after the retraction that cancels it."""
    if fact.announced_at is None:
        return False
    notes = await _notes(open_set, fact)
    return cancelled_by_any((note for note in notes if note.valid_from > fact.announced_at), fact)


async def cancelled_in_shared(open_set: OpenSet, note: Record) -> list[str]:
    """The ids of the facts that a new note is the first to cancel."""
    later = Tagged({note.value or note.slot_tag}) & Compare(VALID_FROM, "gt", note.valid_from)
    return [
        fact.id
        for fact in await open_set.find(open_set.visible & later)
        if fact.role == FACT
        and cancels(note, fact, open_set.present)
        and not cancelled_by_any(await _notes(open_set, fact), fact)
    ]


async def _notes(open_set: OpenSet, fact: Record) -> list[Record]:
    about_it = Tagged({fact.value_tag, retraction_tag(fact.slot_tag)})
    found = await open_set.find(open_set.visible & Tagged({head_tag(fact.slot_tag)}) & about_it)
    return [record for record in found if record.role == RETRACTION]
