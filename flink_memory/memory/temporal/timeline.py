"""Where a fact goes among those about the same thing. Code decides, by event time and cardinality.

The outcome does not depend on the order in which statements arrive.
"""

from __future__ import annotations

from dataclasses import replace

from flink_memory.memory.storage.records import (
    FACT,
    RETRACTION,
    SOURCE,
    VALID_TO,
    Record,
    new_id,
    retraction_tag,
    slot_tag,
    value_tag,
)
from flink_memory.memory.txn.open_set import Shelf, head_tag
from flink_memory.stores.filters import Compare, Tagged

_MENTIONS_KEPT = 32


def exclusive(shelf: Shelf, fact: Record) -> bool:
    """Whether a newer value of its attribute ends this fact."""
    return fact.attribute is not None and not fact.many and shelf.settings.on_conflict == "supersede"


async def place(shelf: Shelf, fact: Record) -> Record:
    """Fit a fact in, ending what it supersedes. Returns `fact`, unsaved, or the record that it repeats."""
    at = fact.valid_from
    others = await _neighbours(shelf, fact)
    # A model that calls the second allergy single-valued does not get to replace the first.
    if fact.attribute not in shelf.settings.declared and any(other.many for other in others):
        fact.many = True
    same = [other for other in others if other.role == FACT and other.value_tag == fact.value_tag]
    rivals = [other for other in others if other.role == FACT] if exclusive(shelf, fact) else same
    if repeated := next((other for other in same if other.holds_at(at)), None):
        # Two values hold at once only if a client and a job each wrote one without seeing the other's.
        for rival in rivals:
            if rival is not repeated and rival.holds_at(at):
                await end(shelf, rival, at)
        mention(shelf, repeated, fact)
        return repeated

    retractions = [r for r in others if r.role == RETRACTION and r.value in (None, fact.value_tag)]
    ends = [other.valid_from for other in (*rivals, *retractions) if other.valid_from > at]
    for rival in rivals:
        if rival.holds_at(at) and (resumed := await end(shelf, rival, at)) is not None:
            ends.append(resumed)
    if fact.valid_to is not None:
        ends.append(fact.valid_to)
    fact.valid_to = min(ends, default=None)

    follows = next((other for other in same if other.valid_from == fact.valid_to), None)
    if follows and not any(retraction.valid_from == fact.valid_to for retraction in retractions):
        follows.mentions = [follows.valid_from, *follows.mentions][-_MENTIONS_KEPT:]
        follows.valid_from = at
        mention(shelf, follows, fact)
        return follows
    return fact


async def _neighbours(shelf: Shelf, fact: Record) -> list[Record]:
    """The facts and retractions that bear on a new fact. Only a late one has to read a slot's history."""
    at = fact.valid_from
    if not exclusive(shelf, fact):
        return await _from(shelf, {fact.value_tag, retraction_tag(fact.slot_tag)}, at)
    head = await _from(shelf, {head_tag(fact.slot_tag)}, at)
    if any(other.role == FACT and other.valid_from <= at for other in head):
        return head
    return await _from(shelf, {fact.slot_tag}, at)


def mention(shelf: Shelf, known: Record, again: Record) -> None:
    """Note that a fact was stated again: that renews it, and lets it outlast a late, older statement."""
    if again.valid_from > known.valid_from:
        known.mentions = sorted({*known.mentions, again.valid_from})[-_MENTIONS_KEPT:]
    known.pinned |= again.pinned
    renew(shelf, known)


def renew(shelf: Shelf, record: Record) -> None:
    last_stated = max([record.valid_from, *record.mentions])
    retention = shelf.settings.retention
    record.expires_at = None if record.pinned else retention.expiry(last_stated, fact=record.role == FACT)


async def end(shelf: Shelf, fact: Record, at: int) -> int | None:
    """End a fact at a time. If it was stated again after that, it resumes then, and that time is returned."""
    later = [moment for moment in fact.mentions if moment > at]
    if not later:
        fact.valid_to = at
        await outdate_sources(shelf, fact, at)
    else:
        earlier = keep_version(shelf, fact, at)
        earlier.mentions = [moment for moment in fact.mentions if moment <= at]
        shelf.save(earlier, parents=[fact])
        fact.valid_from, fact.mentions = later[0], later[1:]
    shelf.save(fact)
    return later[0] if later else None


def keep_version(shelf: Shelf, record: Record, until: int) -> Record:
    """A copy of a record as it stands, for its history. Not yet saved."""
    family = record.revision_of or record.id
    return replace(record, id=new_id(), revision_of=family, valid_to=until, merged_into=None, point=None)


async def outdate_sources(shelf: Shelf, fact: Record, at: int) -> None:
    """A text that states an ended fact is no longer offered as current."""
    for source in await shelf.load(fact.sources):
        if source.role == SOURCE and (source.valid_to is None or source.valid_to > at):
            source.valid_to = max(at, source.valid_from)
            shelf.save(source)


async def retract(shelf: Shelf, subject: str, attribute: str | None, value: str | None, at: int) -> list[str]:
    """End one value of an attribute, or all of them. Returns the ids of the facts that ended."""
    tag = None if value is None else value_tag(subject, attribute, value)
    ended = []
    if not shelf.shared:
        for fact in await _from(shelf, {tag or slot_tag(subject, attribute)}, at):
            if fact.role == FACT and fact.holds_at(at):
                await end(shelf, fact, at)
                ended.append(fact.id)
    # The note ends the same fact if that arrives late. It holds a hash of the value, not the value.
    note = Record(
        new_id(), RETRACTION, created_at=at, valid_from=at, valid_to=at, position=shelf.next_position()
    )
    note.subject, note.attribute, note.value = subject, attribute, tag
    note.writer = shelf.tx.key if shelf.shared else None
    note.expires_at = None if shelf.shared else shelf.settings.retention.expiry(at, fact=True)
    shelf.save(note)
    return ended


async def _from(shelf: Shelf, tags: set[str], at: int) -> list[Record]:
    """The records with one of the tags that hold at a time, or later."""
    return await shelf.find(shelf.visible & Tagged(tags) & ~Compare(VALID_TO, "lte", at))
