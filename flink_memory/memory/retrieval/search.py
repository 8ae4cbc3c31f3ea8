"""A search from end to end: ranked candidates, and which of them are offered."""

from __future__ import annotations

from flink_memory.memory.retrieval.candidates import Candidates
from flink_memory.memory.retrieval.query import Query
from flink_memory.memory.retrieval.ranking import Hit, blend
from flink_memory.memory.retrieval.sources import facts_before_sources
from flink_memory.memory.storage.records import Record
from flink_memory.memory.temporal import shared
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.stores.filters import Ids, Where

__all__ = ["Hit", "Query", "rerank", "search"]

_RERANKED = 30
_QUESTION_CHARACTERS = 120


async def search(
    open_set: OpenSet, query: Query, limit: int, where: Where, as_of: int | None = None
) -> list[Hit]:
    """At least `limit` hits, if the set has them; often more."""
    if not open_set.shared and not open_set.header.added:
        return []
    where = open_set.valid_at(as_of) & where
    # Half as many again are loaded as are wanted, which gives a reranker its fill.
    wanted = max(limit, _RERANKED * 2 // 3) if open_set.tx.engine.reranker else limit
    while True:
        candidates = Candidates(open_set, query, where, wanted)
        ranked = await candidates.ranked()
        if open_set.shared:
            hits = await _current_versions(open_set, ranked, where, as_of)
        else:
            hits = await facts_before_sources(query, ranked, candidates, where)
        if len(hits) >= limit or len(hits) >= len(ranked) or candidates.exhaustive:
            return hits
        # Many candidates stood for the same few memories.
        wanted = 4 * max(wanted, len(ranked))


async def rerank(engine: Engine, query: Query, hits: list[Hit], limit: int) -> list[Hit]:
    if not engine.reranker or len(hits) < 2:
        return hits
    best = hits[: max(limit, _RERANKED)]
    texts = [_in_context(record, query.replies_to.get(record.id)) for record, _ in best]
    blended = blend([score for _, score in best], await engine.reranker.ascore(query.text, texts))
    # A fact that spoke for its source still does.
    later: dict[str, float] = {}
    for index in reversed(range(len(best))):
        record = best[index][0]
        later[record.id] = blended[index] = max(
            [blended[index], *(later[i] for i in record.sources if i in later)]
        )
    return sorted(zip((record for record, _ in best), blended, strict=True), key=lambda hit: -hit[1])


def _in_context(record: Record, question: Record | None) -> str:
    """A reply is read after the end of its question."""
    if question is None:
        return record.embedded_text()
    return f"{question.text[-_QUESTION_CHARACTERS:]}\n{record.embedded_text()}"


async def _current_versions(open_set: OpenSet, hits: list[Hit], where: Where, as_of: int | None) -> list[Hit]:
    """In a shared set, a match on a superseded value stands for the value that holds."""
    holding = await shared.current_versions(open_set, [record for record, _ in hits], as_of)
    allowed = {record.id for record, _ in hits}
    if unseen := {open_set.point_id(record.id) for record in holding.values() if record.id not in allowed}:
        allowed.update(record.id for record in await open_set.find(where & Ids(unseen)))
    offered: dict[str, Hit] = {}
    for record, score in hits:
        if (current := holding.get(record.id)) and current.id in allowed:
            offered.setdefault(current.id, (current, score))
    return list(offered.values())
