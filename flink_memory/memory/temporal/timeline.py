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
    source_tag,
    value_tag,
)
from flink_memory.memory.temporal import future
from flink_memory.memory.txn.open_set import OpenSet, head_tag
from flink_memory.memory.types.metadata import with_repeat
from flink_memory.stores.filters import Compare, Tagged

_MENTIONS_KEPT = 32


def exclusive(open_set: OpenSet, fact: Record) -> bool:
    """Whether a newer value of its attribute ends this fact."""
    return fact.attribute is not None and not fact.many and open_set.settings.on_conflict == "supersede"


async def place(open_set: OpenSet, fact: Record) -> Record:
    """Fit a fact in, ending what it supersedes. Returns `fact`, unsaved, or the record that it repeats."""
    at = fact.valid_from
    future.announce(open_set, fact)
    if await future.retracted_already(open_set, fact):
        fact.valid_to, fact.cancelled = at, True
        return fact
    others = await _neighbours(open_set, fact)
    # A model that calls the second allergy single-valued does not get to replace the first.
    if fact.attribute not in open_set.settings.declared and any(other.many for other in others):
        fact.many = True
    same = [other for other in others if other.role == FACT and other.value_tag == fact.value_tag]
    rivals = [other for other in others if other.role == FACT] if exclusive(open_set, fact) else same
    if repeated := next((other for other in same if other.holds_at(at)), None):
        # Two values hold at once only if a client and a job each wrote one without seeing the other's.
        for rival in rivals:
            if rival is not repeated and rival.holds_at(at):
                await end(open_set, rival, at)
        mention(open_set, repeated, fact)
        return repeated

    retractions = [r for r in others if r.role == RETRACTION and r.value in (None, fact.value_tag)]
    ends = [other.valid_from for other in (*rivals, *retractions) if other.valid_from > at]
    for rival in rivals:
        if rival.holds_at(at) and (resumed := await end(open_set, rival, at)) is not None:
            ends.append(resumed)
    if fact.valid_to is not None:
        ends.append(fact.valid_to)
    fact.valid_to = min(ends, default=None)

    follows = next((other for other in same if other.valid_from == fact.valid_to), None)
    if follows and not any(retraction.valid_from == fact.valid_to for retraction in retractions):
        follows.mentions = [follows.valid_from, *follows.mentions][-_MENTIONS_KEPT:]
        follows.valid_from, follows.announced_at = at, fact.announced_at
        mention(open_set, follows, fact)
        return follows
    return fact


async def _neighbours(open_set: OpenSet, fact: Record) -> list[Record]:
    """The facts and retractions that bear on a new fact. Only a late one has to read a slot's history."""
    at = fact.valid_from
    if not exclusive(open_set, fact):
        return await _from(open_set, {fact.value_tag, retraction_tag(fact.slot_tag)}, at)
    head = await _from(open_set, {head_tag(fact.slot_tag)}, at)
    if any(other.role == FACT and other.valid_from <= at for other in head):
        return head
    return await _from(open_set, {fact.slot_tag}, at)


def mention(open_set: OpenSet, known: Record, again: Record) -> None:
    """Note that a fact was stated again: that renews it, and lets it outlast a late, older statement."""
    if again.valid_from > known.valid_from:
        known.mentions = sorted({*known.mentions, again.valid_from})[-_MENTIONS_KEPT:]
    known.pinned |= again.pinned
    if again.metadata:
        known.repeat_metadata = with_repeat(known.metadata, known.repeat_metadata, again.metadata)
    set_expiry(open_set, known)


def set_expiry(open_set: OpenSet, record: Record) -> None:
    last_stated = max([record.valid_from, *record.mentions])
    retention = open_set.settings.retention
    record.expires_at = None if record.pinned else retention.expiry(last_stated, fact=record.role == FACT)


async def end(open_set: OpenSet, fact: Record, at: int) -> int | None:
    """End a fact at a time. If it was stated again after that, it resumes then, and that time is returned."""
    later = [moment for moment in fact.mentions if moment > at]
    if not later:
        fact.valid_to = at
        await outdate_sources(open_set, fact, at)
    else:
        earlier = keep_version(open_set, fact, at)
        earlier.mentions = [moment for moment in fact.mentions if moment <= at]
        open_set.save(earlier, parents=[fact])
        fact.valid_from, fact.mentions, fact.announced_at = later[0], later[1:], None
    open_set.save(fact)
    return later[0] if later else None


def keep_version(open_set: OpenSet, record: Record, until: int) -> Record:
    """A copy of a record as it stands, for its history. Not yet saved."""
    family = record.revision_of or record.id
    kept = replace(record, id=new_id(), revision_of=family, valid_to=until, merged_into=None, point=None)
    kept.pending = kept.data = None
    kept.cancelled |= record.role == FACT and until == record.valid_from > open_set.present
    return kept


def corrected_from(open_set: OpenSet, record: Record) -> int:
    """When a correction takes effect. A fact that has ended, or not yet begun, keeps its time range."""
    present = open_set.present
    if record.valid_to is not None and (record.role != FACT or record.valid_to <= present):
        return record.valid_from
    mentions = [moment for moment in record.mentions if record.role != FACT or moment <= present]
    return max(open_set.tx.now, record.valid_from, *mentions)


async def outdate_sources(open_set: OpenSet, fact: Record, at: int) -> None:
    """A text that states an ended fact is no longer offered as current."""
    for source in await open_set.load(fact.sources):
        if source.role == SOURCE and (source.valid_to is None or source.valid_to > at):
            source.valid_to = max(at, source.valid_from)
            open_set.save(source)


async def retract(
    open_set: OpenSet, subject: str, attribute: str | None, value: str | None, at: int
) -> list[str]:
    """End one value of an attribute, or all of them. Returns the ids of the facts that ended or never begin.

    In a shared set, nothing but the note is written, and only the facts that never begin are returned.
    """
    tag = None if value is None else value_tag(subject, attribute, value)
    # The note ends the same fact if that arrives late. It holds a hash of the value, not the value.
    note = Record(
        new_id(), RETRACTION, created_at=at, valid_from=at, valid_to=at, position=open_set.next_position()
    )
    note.subject, note.attribute, note.value = subject, attribute, tag
    note.writer = open_set.tx.key if open_set.shared else None
    note.expires_at = None if open_set.shared else open_set.settings.retention.expiry(at, fact=True)
    future.announce(open_set, note)
    if open_set.shared:
        note.cancels = await future.cancelled_in_shared(open_set, note)
        open_set.save(note)
        return note.cancels
    facts = [r for r in await _from(open_set, {tag or note.slot_tag}, at) if r.role == FACT]
    open_set.save(note)
    ended = []
    for fact in sorted(facts, key=lambda fact: fact.valid_from):
        if holds := fact.holds_at(at):
            await end(open_set, fact, at)
        if cancels := future.cancels(note, fact, open_set.present):
            await _cancel(open_set, fact)
        if holds or cancels:
            ended.append(fact.id)
    return ended


async def resume(open_set: OpenSet, fact: Record) -> bool:
    """Undo the retraction that ended a fact. Returns False if there was none, or a later value has come."""
    tags = {fact.slot_tag if exclusive(open_set, fact) else fact.value_tag, retraction_tag(fact.slot_tag)}
    others = await open_set.find(open_set.visible & Tagged(tags))
    notes = [r for r in others if r.role == RETRACTION and r.valid_from == fact.valid_to]
    notes = [note for note in notes if note.value in (None, fact.value_tag)]
    later = [r for r in others if r.role == FACT and r.id != fact.id and r.valid_from >= (fact.valid_to or 0)]
    if open_set.shared:  # Other keys' statements of the same value are this fact too.
        later = [other for other in later if other.value_tag != fact.value_tag]
    if not notes or later or fact.revision_of or fact.cancelled:
        return False
    for note in notes:
        open_set.erase(note)
    if not open_set.shared:
        fact.valid_to = None
        open_set.save(fact)
    return True


async def _cancel(open_set: OpenSet, fact: Record) -> None:
    """Take back a fact that was announced for a later date, and let what it would have ended go on."""
    start = fact.valid_from
    if restated := [moment for moment in fact.mentions if moment <= open_set.present]:
        fact.valid_from, fact.mentions, fact.announced_at = restated[0], restated[1:], None
    else:
        fact.valid_to, fact.cancelled = start, True
        await outdate_sources(open_set, fact, start)
    open_set.save(fact)
    rivals = {*fact.threads, fact.slot_tag} if exclusive(open_set, fact) else set(fact.threads)
    for earlier in await _from(open_set, rivals, start - 1):
        if earlier.role == FACT and earlier.valid_to == start:
            await _prolong(open_set, earlier, start)


async def _prolong(open_set: OpenSet, fact: Record, until: int) -> None:
    """Let a fact that ended at `until`, and its sources, last until the next thing that ends it."""

    def ends(other: Record) -> bool:
        if other.role == RETRACTION:
            return other.value in (None, fact.value_tag)
        later = (other.valid_from, other.position) > (fact.valid_from, fact.position)
        return later and (exclusive(open_set, fact) or other.value_tag == fact.value_tag)

    others = await _from(open_set, {fact.slot_tag}, until - 1)
    fact.valid_to = min((o.valid_from for o in others if o.valid_from >= until and ends(o)), default=None)
    open_set.save(fact)
    for source in await open_set.load(fact.sources):
        if source.role == SOURCE and source.valid_to == until:
            stated = await open_set.find(open_set.visible & Tagged({source_tag(source.id)}))
            source.valid_to = min((f.valid_to for f in stated if f.valid_to is not None), default=None)
            open_set.save(source)


async def _from(open_set: OpenSet, tags: set[str], at: int) -> list[Record]:
    """The records with one of the tags that hold at a time, or later."""
    found = await open_set.find(open_set.visible & Tagged(tags) & ~Compare(VALID_TO, "lte", at))
    return [record for record in found if not record.cancelled]
