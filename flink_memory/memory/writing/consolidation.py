"""Turns facts and a model's proposals into records. A model can propose a replacement, but cannot erase."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flink_memory.memory.storage.keywords import keywords
from flink_memory.memory.storage.records import FACT, SOURCE, Record, new_id
from flink_memory.memory.temporal import shared, timeline
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.types.facts import Fact, Proposal, attribute_name, comparable


@dataclass
class Origin:
    """When facts were stated, with what metadata, and in what words."""

    at: int
    metadata: dict[str, Any] = field(default_factory=dict)
    #: The text, as a record that is saved already or may be saved now.
    source: Record | None = None


def source_record(open_set: OpenSet, text: str, at: int, metadata: dict[str, Any]) -> Record:
    writer = open_set.tx.key if open_set.shared else None
    return Record(new_id(), SOURCE, text, created_at=at, valid_from=at, metadata=metadata, writer=writer)


async def consolidate(
    open_set: OpenSet, origin: Origin, proposals: Sequence[Proposal], floor: int = 0
) -> list[str]:
    """Apply what one text, or one `Fact`, says. Returns the ids of the new facts."""
    floor = max(floor, open_set.settings.min_reusability)
    source = origin.source
    stated: list[Record] = []
    new: list[Record] = []
    # Endings go first, so that "not X any more, but Y" leaves Y.
    for proposal in sorted(proposals, key=lambda proposal: not proposal.ended):
        fact = _record(open_set, proposal.fact, origin)
        if proposal.ended:
            await _end(open_set, fact, proposal)
        elif fact.pinned or fact.reusability is None or fact.reusability >= floor:
            kept = await (
                shared.append(open_set, fact) if open_set.shared else _place(open_set, fact, proposal)
            )
            if kept is fact:
                fact.position = open_set.next_position()
                new.append(fact)
            if kept:
                open_set.save(kept, parents=[source] if source and kept is fact else [])
                stated.append(kept)
    if source:
        await _settle_source(open_set, source, [fact.id for fact in stated], new)
    return [fact.id for fact in new]


def _record(open_set: OpenSet, fact: Fact, origin: Origin) -> Record:
    attribute = None if fact.attribute is None else attribute_name(fact.attribute)
    declared = open_set.settings.declared.get(attribute or "")
    record = Record(
        new_id(),
        FACT,
        fact.readable,
        created_at=origin.at,
        valid_from=origin.at,
        metadata=origin.metadata,
        kind=fact.kind,
        pinned=fact.pinned or bool(declared and declared.pinned),
        reusability=fact.reusability,
        attribute=attribute,
        subject=fact.subject,
        value=fact.value,
        many=declared.many if declared else fact.many,
        writer=open_set.tx.key if open_set.shared else None,
    )
    if origin.source:
        record.source_text, record.sources = origin.source.text, [origin.source.id]
    timeline.set_expiry(open_set, record)
    return record


async def _place(open_set: OpenSet, fact: Record, proposal: Proposal) -> Record | None:
    at = fact.valid_from
    if proposal.same_as:
        twins = await open_set.load([proposal.same_as])
        if not twins:
            return None  # It was erased while the model was reading it.
        if twins[0].role == FACT and twins[0].holds_at(at) and _may_repeat(twins[0], fact):
            timeline.mention(open_set, twins[0], fact)
            return twins[0]
    if open_set.settings.on_conflict == "supersede":
        for target in await open_set.load(proposal.replaces):
            if target.value_tag == fact.value_tag or not _may_replace(open_set, target, fact, ended=False):
                continue
            fact.threads = [*dict.fromkeys([*fact.threads, *target.history_tags])][:64]
            until = await timeline.end(open_set, target, at) if target.holds_at(at) else target.valid_from
            if until is not None and until > at:
                fact.valid_to = _earliest(until, fact.valid_to)
    return await timeline.place(open_set, fact)


async def _end(open_set: OpenSet, fact: Record, proposal: Proposal) -> None:
    at = fact.valid_from
    named = await open_set.load([*proposal.replaces, *filter(None, [proposal.same_as])])
    for target in named:
        if target.holds_at(at) and _may_replace(open_set, target, fact, ended=True):
            await timeline.retract(open_set, target.subject, target.attribute, target.value, at)
    await timeline.retract(open_set, fact.subject, fact.attribute, fact.value, at)


def _may_repeat(known: Record, fact: Record) -> bool:
    """A fact with an attribute is news, whatever the model says, unless the words overlap."""
    if comparable(known.subject) != comparable(fact.subject):
        return False
    if fact.attribute is None:
        return True
    if known.attribute == fact.attribute:
        return _about_the_same(known, fact)
    ours, theirs = (set(keywords(f"{one.attribute or ''} {one.value}")) for one in (known, fact))
    return bool(ours & theirs)


def _may_replace(open_set: OpenSet, target: Record, fact: Record, *, ended: bool) -> bool:
    if target.role != FACT or comparable(target.subject) != comparable(fact.subject):
        return False
    if fact.attribute is not None and target.attribute == fact.attribute and not target.many:
        return True
    if target.pinned:
        return ended and _about_the_same(target, fact)
    if target.many or target.attribute in open_set.settings.declared:
        return _about_the_same(target, fact)
    return True


def _about_the_same(one: Record, other: Record) -> bool:
    """Whether two values share a word, apart from the words of their attributes."""
    ours, theirs = (set(keywords(record.value or "")) for record in (one, other))
    return bool(ours & theirs - set(keywords(f"{one.attribute or ''} {other.attribute or ''}")))


async def _settle_source(open_set: OpenSet, source: Record, stated: list[str], new: list[Record]) -> None:
    keep = open_set.settings.keep_sources
    if open_set.shared or keep == "none" or not (new or keep == "all"):
        if source.point:
            open_set.erase(source)
        return
    source.pending = None
    source.position = source.position or open_set.next_position()
    for fact in await open_set.load_any(stated):
        if source.id not in fact.sources:
            fact.sources = [*fact.sources, source.id]
            open_set.save(fact)
        if fact.valid_to is not None:
            source.valid_to = _earliest(fact.valid_to, source.valid_to)
    timeline.set_expiry(open_set, source)
    open_set.save(source, parents=new)


def _earliest(moment: int, other: int | None) -> int:
    return moment if other is None else min(moment, other)
