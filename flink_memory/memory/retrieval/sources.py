"""Whether a text that facts were drawn from is offered before them, after them, or not at all."""

from __future__ import annotations

from flink_memory.memory.retrieval.candidates import Candidates
from flink_memory.memory.retrieval.query import Query
from flink_memory.memory.retrieval.ranking import Hit
from flink_memory.memory.storage.keywords import keywords
from flink_memory.memory.storage.records import SOURCE, Record, source_tag
from flink_memory.stores.filters import Tagged, Where

#: A query is after a text's own detail if the text's cosine is this far above those of its facts:
#: the first if the text also has a word of the query that they lack, and else the second.
_NEARER, _MUCH_NEARER = 0.1, 0.15
_LEAD_IN_CHARACTERS = 40
#: In so many first places, a text does not follow a fact that stands for it.
_FIRST_PLACES = 10


async def facts_before_sources(query: Query, hits: list[Hit], found: Candidates, where: Where) -> list[Hit]:
    """A text's best fact takes its place, unless the query is after a detail that only the text has."""
    sources = {record.id for record, _ in hits if record.role == SOURCE}
    if not sources:
        return hits
    known = [record for record, _ in hits]
    if not found.exhaustive:
        known = await found.load(where & Tagged(set(map(source_tag, sources))))
    drawn: dict[str, list[Record]] = {}
    for fact in known:
        for source_id in fact.sources:
            drawn.setdefault(source_id, []).append(fact)

    scores = {record.id: score for record, score in hits}
    offered: dict[str, Hit] = {}
    followers: list[Hit] = []
    covered_sources: list[Hit] = []
    for record, score in hits:
        if not (facts := drawn.get(record.id)):
            offered.setdefault(record.id, (record, score))
            continue
        best = max(facts, key=lambda fact: (scores.get(fact.id, -1e9), found.cosine(fact), fact.order))
        lead_ins = _lead_ins(record, facts)
        stated = {term for fact in facts for term in keywords(f"{fact.text} {fact.attribute or ''}")}
        details = set(keywords(record.text)) - stated - lead_ins
        asked = details.intersection(query.words)
        nearer = found.cosine(record) - max(map(found.cosine, facts))
        restated = not asked and not lead_ins.isdisjoint(query.words)
        if asked & query.codes or (
            details and not restated and nearer >= (_NEARER if asked else _MUCH_NEARER)
        ):
            offered[record.id] = (record, score)
            continue
        offered.setdefault(best.id, (best, score))
        if asked and len(offered) > _FIRST_PLACES:
            offered[record.id] = (record, score)
        elif asked:
            followers.append((record, score))
        elif query.covered_sources and (details or restated):
            covered_sources.append((record, hits[-1][1]))
    # One statement is not to take the room of another. So what only repeats a fact comes last of all.
    leaders = leave_room_for_facts(list(offered.values()))
    last = covered_sources if found.exhaustive else []
    return [*leaders[:_FIRST_PLACES], *followers, *leaders[_FIRST_PLACES:], *last]


def leave_room_for_facts(hits: list[Hit]) -> list[Hit]:
    """After each source text comes the best fact or item that is left, unless a text so far states it."""
    listed = (record for record, _ in hits if record.role != SOURCE)
    placed: dict[str, Hit] = {}
    for index, (record, score) in enumerate(hits):
        placed.setdefault(record.id, (record, score))
        if record.role == SOURCE and index + 1 < len(hits):
            new = (r for r in listed if r.id not in placed and placed.keys().isdisjoint(r.sources))
            if fact := next(new, None):
                placed[fact.id] = (fact, hits[index + 1][1])
    return list(placed.values())


def _lead_ins(source: Record, facts: list[Record]) -> set[int]:
    """The keyword right before each fact's value only says what the value is: `live` in "I live in Graz"."""
    text = source.text.casefold()
    starts = [text.find((fact.value or "").casefold()) for fact in facts]
    return {
        term
        for start in starts
        if start > 0
        for term in keywords(text[max(start - _LEAD_IN_CHARACTERS, 0) : start])[-1:]
    }
