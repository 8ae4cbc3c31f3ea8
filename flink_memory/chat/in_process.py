"""What `Memory.from_defaults` runs on: a store in this process's memory, and a vector block's own store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from flink_memory.chat.base_block import BaseMemoryBlock
from flink_memory.chat.blocks import VectorMemoryBlock
from flink_memory.errors import ConfigError
from flink_memory.memory.chat_api import Engine, Session, autocommit_session
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.types.keys import canonical_key
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.stores import places
from flink_memory.stores.base import StoreInfo, VectorStore
from flink_memory.stores.checked import Checked
from flink_memory.stores.memory import InMemoryStore
from flink_memory.stores.point import Vector

#: The job identifier under which a vector block's own store holds each session, as a key.
JOB = "chat"
#: The name by which earlier pickles of a `Memory` know its store.
_DictStore = InMemoryStore


class InProcessMemory(LongTermMemory):
    """The long-term memory of one `Memory` that has neither a job nor a client."""

    def __init__(self, session_id: str, stores: dict[str | None, InMemoryStore] | None = None) -> None:
        self._key = canonical_key(session_id)
        #: All that this holds: under None its own store, and under a block's name that block's.
        self._stores = stores or {None: InMemoryStore()}
        own = Checked(self._stores[None], StoreInfo(_ConstantEmbedder.name, 1))
        super().__init__(autocommit_session(Engine(JOB, own, _ConstantEmbedder()), self._key))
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
            store = block.vector_store or self._stores.setdefault(block.name, InMemoryStore())
            if not isinstance(store, VectorStore):
                store = places.at_url(str(store)) if "://" in str(store) else places.in_folder(store)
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
