"""A search from end to end: ranked candidates, and which of them are offered."""

from __future__ import annotations

from itertools import accumulate

from flink_memory.memory.retrieval.candidates import Candidates
from flink_memory.memory.retrieval.query import Query
from flink_memory.memory.retrieval.ranking import Hit, blend
from flink_memory.memory.retrieval.sources import facts_before_sources, leave_room_for_facts
from flink_memory.memory.storage.records import FACT, Record
from flink_memory.memory.temporal import shared
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.stores.filters import Ids, Tagged, Where

__all__ = ["Hit", "Query", "rerank", "search"]

#: The places that a search's first round fills, and how many times as many each further round does.
_PLACES, _GROWTH = 13, 4
_RERANKED = 30
_QUESTION_CHARACTERS = 120


async def search(
    open_set: OpenSet, query: Query, limit: int, where: Where, as_of: int | None = None
) -> list[Hit]:
    """At least `limit` hits, if the set has them; often more.

    The limit decides only how many rounds there are, and a round never moves what an earlier one placed.
    So the hits for a smaller limit are the first of those for a larger one.
    """
    if not open_set.shared and not open_set.header.added:
        return []
    where = open_set.valid_at(as_of) & where
    wanted = max(limit, _RERANKED) if open_set.tx.engine.reranker else limit
    candidates = Candidates(open_set, query, where)
    placed: dict[str, Hit] = {}
    similarities = query.similarities = {}
    places, settled = _PLACES, set[str]()
    while len(placed) < wanted and not candidates.exhaustive:
        ranked = await candidates.ranked(places)
        if open_set.shared:
            hits = await _current_versions(open_set, ranked, candidates, where, as_of)
        else:
            hits = await facts_before_sources(query, ranked, candidates, where)
        for hit in hits if candidates.exhaustive else hits[:places]:
            placed.setdefault(hit[0].id, hit)
            similarities[hit[0].id] = candidates.cosine(hit[0])
        # Where a few facts fill a round with their versions, the next round leaves those facts out.
        crowded = open_set.shared and not candidates.exhaustive and len(hits) < min(len(ranked) / 2, places)
        facts = [record for record, _ in ranked if record.role == FACT] if crowded else []
        if tags := {shared.versions_tag(open_set, fact) for fact in facts} - settled:
            settled |= tags
            candidates = Candidates(open_set, query, where & ~Tagged(set(settled)))
            places = max(_PLACES, _GROWTH * len(settled))
        else:
            places *= _GROWTH
    return _descending(list(placed.values()))


async def rerank(engine: Engine, query: Query, hits: list[Hit]) -> list[Hit]:
    if not engine.reranker or len(hits) < 2:
        return hits
    best = hits[:_RERANKED]
    texts = [_in_context(record, query.replies_to.get(record.id)) for record, _ in best]
    blended = blend([score for _, score in best], await engine.reranker.ascore(query.text, texts))
    # A fact that spoke for its source still does.
    later: dict[str, float] = {}
    for index in reversed(range(len(best))):
        record = best[index][0]
        later[record.id] = blended[index] = max(
            [blended[index], *(later[i] for i in record.sources if i in later)]
        )
    reranked = sorted(zip((record for record, _ in best), blended, strict=True), key=lambda hit: -hit[1])
    return _descending([*leave_room_for_facts(reranked), *hits[_RERANKED:]])


def _descending(hits: list[Hit]) -> list[Hit]:
    """No hit scores more than one that was placed before it."""
    scores = accumulate((score for _, score in hits), min)
    return [(record, score) for (record, _), score in zip(hits, scores, strict=True)]


def _in_context(record: Record, question: Record | None) -> str:
    """A reply is read after the end of its question."""
    if question is None:
        return record.embedded_text()
    return f"{question.text[-_QUESTION_CHARACTERS:]}\n{record.embedded_text()}"


async def _current_versions(
    open_set: OpenSet, hits: list[Hit], found: Candidates, where: Where, as_of: int | None
) -> list[Hit]:
    """In a shared set, a match on a superseded value stands for the value that holds."""
    holding = await shared.current_versions(open_set, [record for record, _ in hits], as_of)
    allowed = {record.id for record, _ in hits}
    if unseen := {open_set.point_id(record.id) for record in holding.values() if record.id not in allowed}:
        allowed.update(record.id for record in await found.load(where & Ids(unseen), len(unseen)))
    offered: dict[str, Hit] = {}
    for record, score in hits:
        if (current := holding.get(record.id)) and current.id in allowed:
            offered.setdefault(current.id, (current, score))
    return list(offered.values())
