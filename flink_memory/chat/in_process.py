"""What `Memory.from_defaults` runs on: a store in this process's memory, and a vector block's own store."""

from __future__ import annotations

import heapq
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any

import numpy as np

from flink_memory.chat.base_block import BaseMemoryBlock
from flink_memory.chat.blocks import VectorMemoryBlock
from flink_memory.errors import ConfigError
from flink_memory.memory.chat_api import Engine, Session, autocommit_session
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.types.keys import canonical_key
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.stores.base import StoreInfo, VectorStore
from flink_memory.stores.filters import Where
from flink_memory.stores.point import Point, Vector
from flink_memory.stores.qdrant import qdrant

#: The job identifier under which a vector block's own store holds each session, as a key.
JOB = "chat"


class InProcessMemory(LongTermMemory):
    """The long-term memory of one `Memory` that has neither a job nor a client."""

    def __init__(self, session_id: str, stores: dict[str | None, _DictStore] | None = None) -> None:
        self._key = canonical_key(session_id)
        #: All that this holds: under None its own store, and under a block's name that block's.
        self._stores = stores or {None: _DictStore()}
        super().__init__(autocommit_session(Engine(JOB, self._stores[None], _ConstantEmbedder()), self._key))
        self._block_sessions: dict[str, Session] = {}
        self._opened_stores: list[VectorStore] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return InProcessMemory, (self.key, self._stores)

    async def session_of(self, block: BaseMemoryBlock[Any]) -> Session | None:
        """For a block that brings a store or an embedding model."""
        if not isinstance(block, VectorMemoryBlock) or block.vector_store is block.embed_model is None:
            return None
        if block.name not in self._block_sessions:
            if not isinstance(block.embed_model, EmbeddingModel):
                raise ConfigError(
                    f"Outside a job, the block {block.name!r} needs an EmbeddingModel as embed_model."
                )
            store = block.vector_store or self._stores.setdefault(block.name, _DictStore())
            if not isinstance(store, VectorStore):
                store = qdrant(url=str(store)) if "://" in str(store) else qdrant(path=store)
                self._opened_stores.append(store)
            engine = Engine(JOB, store, block.embed_model)
            await engine.open()
            self._block_sessions[block.name] = autocommit_session(engine, self._key)
        return self._block_sessions[block.name]

    async def close(self) -> None:
        """A store that was given as an object stays open: other memories may be using it."""
        self._block_sessions.clear()
        while self._opened_stores:
            await self._opened_stores.pop().close()


class _ConstantEmbedder(EmbeddingModel):
    """Gives every text the same vector, which leaves ranking to keywords."""

    name = "keywords-only"

    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list[Vector]:
        return [np.ones(1, np.float32) for _ in texts]


class _DictStore(VectorStore):
    """A dictionary, searched in full: enough for one conversation."""

    def __init__(self) -> None:
        self._points: dict[str, Point] = {}

    async def open(self) -> StoreInfo | None:
        return None

    async def create(self, info: StoreInfo) -> StoreInfo:
        return info

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        return [self._points[i] for i in ids if i in self._points]

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        if found := self._matching(where):
            yield sorted(found, key=lambda point: point.id)

    async def count(self, where: Where) -> int:
        return len(self._matching(where))

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        scores = [(p.id, float(p.vector @ vector)) for p in self._matching(where) if p.vector is not None]
        return dict(heapq.nlargest(limit, scores, key=lambda hit: hit[1]))

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        return {
            point.id: sum(1 << i for i, term in enumerate(terms) if term in point.terms)
            for point in self._matching(where)
            if not point.terms.isdisjoint(terms)
        }

    async def write(self, points: Sequence[Point]) -> None:
        for point in points:
            if point.id not in self._points or self._points[point.id].version < point.version:
                self._points[point.id] = point

    async def remove(self, where: Where) -> None:
        for point in self._matching(where):
            del self._points[point.id]

    async def flush(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def _matching(self, where: Where) -> list[Point]:
        return [point for point in self._points.values() if where.matches(point)]
