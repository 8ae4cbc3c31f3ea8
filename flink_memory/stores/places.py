"""The store at a place that is given without a `clazz`."""

from __future__ import annotations

import os

from flink_memory.stores.base import VectorStore
from flink_memory.stores.qdrant import qdrant
from flink_memory.stores.shards import checked_path, engine_at


def in_folder(path: str | os.PathLike[str]) -> VectorStore:
    """An embedded store, on the engine that made it. A new one is Qdrant's."""
    if engine_at(checked_path(path)) == "chroma":
        from flink_memory.stores.chroma import chroma

        return chroma(path)
    return qdrant(path=path)


def at_url(url: str) -> VectorStore:
    """An HTTP address does not say what answers there, so it is taken for Qdrant's."""
    if url.startswith("postgres"):
        from flink_memory.stores.postgres import PostgresStore

        return PostgresStore(url)
    return qdrant(url=url)
