"""Turns facts and a model's proposals into records. A model can propose a replacement, but cannot erase."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flink_memory.errors import InputError
from flink_memory.memory.storage.keywords import keywords
from flink_memory.memory.storage.records import FACT, SOURCE, Record, new_id
from flink_memory.memory.temporal import shared, timeline
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.types.facts import Fact, Proposal, attribute_name, comparable
from flink_memory.memory.types.normalizing import normalized
from flink_memory.memory.types.results import Outcome, most_telling


@dataclass
class Origin:
    """When facts were stated, with what metadata, and in what words."""

    at: int
    metadata: dict[str, Any] = field(default_factory=dict)
    #: The text, as a record that is saved already or may be saved now.
    source: Record | None = None
    #: The offset from UTC, in seconds, in which `at` was given.
    offset: int = 0
    #: The text was read by a small model, which misses much.
    small_model: bool = False
    #: The facts are a caller's own, and no model's.
    from_caller: bool = False


def source_record(open_set: OpenSet, text: str, origin: Origin) -> Record:
    record = Record(new_id(), SOURCE, text, created_at=origin.at, valid_from=origin.at, offset=origin.offset)
    record.metadata, record.writer = origin.metadata, open_set.tx.key if open_set.shared else None
    return open_set.admit(record)


async def consolidate(
    open_set: OpenSet, origin: Origin, proposals: Sequence[Proposal], floor: int = 0
) -> tuple[list[str], Outcome]:
    """Apply what one text, or one `Fact`, says. Returns the ids of the new facts, and the outcome."""
    floor = max(floor, open_set.settings.min_reusability)
    source = origin.source
    stated: list[Record] = []
    new: list[Record] = []
    outcomes: list[Outcome] = []
    # Endings go first, so that "not X any more, but Y" leaves Y.
    for proposal in sorted(proposals, key=lambda proposal: not proposal.ended):
        try:
            fact = _record(open_set, proposal.fact, origin)
        except InputError:
            if origin.from_caller:
                raise
            outcomes.append("masked")  # The mask has left no value. The text's other facts still count.
            continue
        if not _is_allowed(open_set, fact, proposal, floor):
            outcomes.append("not-allowed")
        elif proposal.ended:
            await _end(open_set, fact, proposal)
            outcomes.append("ended")
        else:
            kept = await (
                shared.append(open_set, fact) if open_set.shared else _place(open_set, fact, proposal)
            )
            if kept is fact:
                fact.position = open_set.next_position()
                new.append(fact)
            if kept:
                open_set.save(kept, parents=[source] if source and kept is fact else [])
                stated.append(kept)
            outcomes.append(
                "added" if kept is fact else "already-known" if kept or open_set.shared else "erased"
            )
    if source:
        await _settle_source(open_set, origin, source, [fact.id for fact in stated], new)
    open_set.tx.make_rows("extraction" if source else "action")
    return [fact.id for fact in new], most_telling(outcomes)


def _is_allowed(open_set: OpenSet, fact: Record, proposal: Proposal, floor: int) -> bool:
    """A fact that the set holds can be ended, whatever the set takes now."""
    settings = open_set.settings
    declared = not settings.only_declared or fact.attribute in settings.declared
    lasting = fact.pinned or fact.reusability is None or fact.reusability >= floor
    return proposal.allowed and (proposal.ended or (declared and lasting))


def _record(open_set: OpenSet, fact: Fact, origin: Origin) -> Record:
    record = Record(
        new_id(),
        FACT,
        fact.readable,
        created_at=origin.at,
        valid_from=origin.at,
        offset=origin.offset,
        metadata={} if origin.source else origin.metadata,
        kind=fact.kind,
        pinned=fact.pinned,
        reusability=fact.reusability,
        attribute=fact.attribute,
        subject=fact.subject,
        value=fact.value,
        many=fact.many,
        writer=open_set.tx.key if open_set.shared else None,
    )
    open_set.admit(record, from_model=not origin.from_caller)
    record.attribute = record.attribute and attribute_name(record.attribute)
    if declared := open_set.settings.declared.get(record.attribute or ""):
        record.pinned, record.many = fact.pinned or declared.pinned, declared.many
    if origin.source:
        record.source_text, record.sources = origin.source.text, [origin.source.id]
        record.metadata = origin.source.metadata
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
    """Whether to believe a model that calls a fact a repeat. Believing it wrongly loses the newer value.

    Another value of the same attribute is a repeat only if the known fact has all its words, as "Berlin"
    repeats "Berlin, Germany". "20 mg" shares a word with "10 mg", and "New York" with "New Delhi".
    """
    if comparable(known.subject) != comparable(fact.subject):
        return False
    if not _numbers(fact.value or "") <= _numbers(known.value or ""):
        return False
    if fact.attribute is None:
        return True
    ours, theirs = (set(keywords(f"{one.attribute or ''} {one.value}")) for one in (known, fact))
    if known.attribute == fact.attribute:
        return theirs <= ours and _about_the_same(known, fact)
    return bool(ours & theirs)


def _numbers(text: str) -> set[str]:
    return set(re.findall(r"(?<!\w)-?\d+(?:[.,:/]\d+)*|\d+", normalized("NFKC", text)))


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


async def _settle_source(
    open_set: OpenSet, origin: Origin, source: Record, stated: list[str], new: list[Record]
) -> None:
    keep = open_set.settings.keep_sources
    always = keep == "all" or (keep == "auto" and origin.small_model)
    if open_set.shared or keep == "none" or not (new or always):
        if source.point:
            open_set.erase(source)
        return
    source.pending = source.data = None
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
