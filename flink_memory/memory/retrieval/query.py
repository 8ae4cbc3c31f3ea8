"""A query, read once: its vector, its keywords, and the words in it that could name a speaker."""

from __future__ import annotations

from dataclasses import dataclass, field

from flink_memory.memory.storage.keywords import query_keywords, speaker_keywords
from flink_memory.memory.storage.records import Record
from flink_memory.memory.txn.engine import Engine
from flink_memory.stores.point import Vector

# Together they fit a mask of 63 bits.
_MOST_WORDS = 48
_MOST_NAMES = 15


@dataclass
class Query:
    text: str
    vector: Vector
    words: list[int]
    #: The words that are exact codes, such as `XK-42`.
    codes: set[int]
    names: list[int]
    #: Whether texts that their facts have spoken for still follow, at the end.
    covered_sources: bool = True
    min_similarity: float | None = None
    #: Filled in by the search: each hit's cosine, by its id.
    similarities: dict[str, float] = field(default_factory=dict)
    #: Filled in by the search, for the reranker: the question that each hit replies to, by the hit's id.
    replies_to: dict[str, Record] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._bits = {term: 1 << bit for bit, term in enumerate(self.terms)}
        self.code_mask = self.mask(frozenset(self.codes))

    @classmethod
    async def of(cls, engine: Engine, text: str) -> Query:
        (vector,) = await engine.vectors([text], query=True)
        words, codes = query_keywords(text, _MOST_WORDS)
        names = [name for name in speaker_keywords(text)[:_MOST_NAMES] if name not in words]
        return cls(text, vector, words, codes, names)

    @property
    def terms(self) -> list[int]:
        """Bit i of a mask stands for term i."""
        return self.words + self.names

    def mask(self, terms: frozenset[int]) -> int:
        return sum(map(self._bits.__getitem__, terms.intersection(self._bits)))
