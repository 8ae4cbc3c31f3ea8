"""Finds the kept texts that a new one contradicts, so that a search can put the later of the two first.

A small model makes no fact of "I am now on page 220", and so nothing replaces "I am on page 200".
"""

from __future__ import annotations

from flink_memory.memory.retrieval.search import Query, search
from flink_memory.memory.storage.keywords import keywords
from flink_memory.memory.storage.records import LISTED, SOURCE, Record
from flink_memory.memory.txn.open_set import SetRef, opened
from flink_memory.memory.txn.transaction import Session
from flink_memory.memory.types.facts import sentences
from flink_memory.models.entailment import EntailmentModel

#: How many of the best matching texts are compared, and how many sentences of each.
_TEXTS, _SENTENCES = 2, 100
#: A judge calls many unrelated sentences contradictory, so it is shown only those that share some words.
_SHARED_WORDS = 3
_CONTRADICTED = 0.5


async def find(session: Session, ref: SetRef, source: Record, judge: EntailmentModel) -> list[str]:
    async with opened(session, ref) as open_set:
        if open_set.shared or not open_set.header.added:
            return []
        hits = await search(open_set, await Query.of(session.engine, source.text), _TEXTS + 1, ~LISTED)
    texts = [record for record, _ in hits if record.role == SOURCE and record.id != source.id][:_TEXTS]
    pairs = {text.id: pair for text in texts if (pair := _closest_sentences(source.text, text.text))}
    # The verdict depends on which sentence is the premise.
    verdicts = await judge.ajudge([way for pair in pairs.values() for way in (pair, pair[::-1])])
    return [
        text_id
        for text_id, one, other in zip(pairs, verdicts[::2], verdicts[1::2], strict=True)
        if max(one.contradicted, other.contradicted) > _CONTRADICTED
    ]


def _closest_sentences(one: str, other: str) -> tuple[str, str] | None:
    ours, theirs = ({s: set(keywords(s)) for s in sentences(text)[:_SENTENCES]} for text in (one, other))
    shared, a, b = max(((len(ours[a] & theirs[b]), a, b) for a in ours for b in theirs), default=(0, "", ""))
    return (a, b) if shared >= _SHARED_WORDS else None
