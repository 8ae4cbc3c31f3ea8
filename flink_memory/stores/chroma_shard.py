"""How points are laid out in one Chroma database.

Chroma commits a record's metadata in SQLite, but overwrites the files of its vector index in place, so a kill
can ruin them, and they hold the only copy of each embedding. Its search is approximate, too. So a point is
kept whole in the metadata, each embedding is a placeholder, and the index is thrown away at each start.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flink_memory.errors import StoreInUseError
from flink_memory.stores.base import PAGE
from flink_memory.stores.filters import AnyOf, Ids, Owner, Scope, Tagged, Where, conjuncts
from flink_memory.stores.point import Point

DATABASE = "chroma.sqlite3"
_COLLECTION = "flink_memory"
#: The cheapest index there is. Each write reads again the log's entries since the index was last saved.
_INDEX = {"hnsw": {"max_neighbors": 2, "ef_construction": 2, "sync_threshold": 100}}
#: Saving the index takes longer with each point in it, so it is thrown away after this many changes.
_CHANGES_PER_START = 5000
#: SQLite limits the depth of an expression.
_MOST_TAGS = 100
#: Without statistics, SQLite takes a collection for a few rows, and reads all of it for every filter.
_STATISTICS = """
ANALYZE sqlite_master;
INSERT INTO sqlite_stat1 VALUES ('embeddings', 'sqlite_autoindex_embeddings_1', '1000000 1000000 1');
"""
#: The process in which Chroma's threads run.
_engine_process: int | None = None


class ChromaShard:
    """The engine starts at the first call after a `stop`. Every call blocks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._client: Any = None
        self._collection: Any = None
        self._changes = 0

    def create(self) -> None:
        with _client(self.path) as client:
            client.create_collection(_COLLECTION, configuration=_INDEX, embedding_function=None)
        with contextlib.closing(sqlite3.connect(self.path / DATABASE)) as database:
            database.executescript(_STATISTICS)

    def stop(self) -> None:
        client, self._client, self._collection = self._client, None, None
        if client is not None:
            client.close()

    def size(self) -> int:
        return self._records().count()

    def get(self, ids: Collection[str]) -> list[Point]:
        wanted = list(ids)
        pages = (wanted[start : start + PAGE] for start in range(0, len(wanted), PAGE))
        return [point for page in pages for point in self._read(ids=page)]

    def candidates(self, where: Where) -> tuple[list[Point], list[str]]:
        """All that match, and perhaps more, in order of id: as points if they are few, or else as ids."""
        lookups, ids = _lookups(where), set[str]()
        if len(lookups) == 1 and isinstance(lookups[0], dict):
            points = self._read(where=lookups[0], limit=PAGE + 1)
            if len(points) <= PAGE:
                return sorted(points, key=lambda point: point.id), []
        for lookup in lookups:
            if isinstance(lookup, Ids):
                ids.update(lookup.ids)
            else:
                ids.update(self._records().get(where=lookup, include=[])["ids"])
        return [], sorted(ids)

    def put(self, points: Sequence[Point]) -> None:
        """All of them or none, whatever versions are held."""
        if points:
            placeholders = np.arange(self._changes, self._changes + len(points), dtype=np.float32)[:, None]
            self._records().upsert([p.id for p in points], placeholders, list(map(_metadata_of, points)))
            self._changed(len(points))

    def delete(self, ids: list[str]) -> None:
        self._records().delete(ids)
        self._changed(len(ids))

    def _read(self, **query: Any) -> list[Point]:
        found = self._records().get(**query, include=["metadatas"])
        return list(map(_point_of, found["ids"], found["metadatas"]))

    def _changed(self, records: int) -> None:
        self._changes += records
        if self._changes >= _CHANGES_PER_START:
            self.stop()

    def _records(self) -> Any:
        if self._collection is None:
            self.stop()
            for index in filter(Path.is_dir, self.path.iterdir()):
                shutil.rmtree(index)
            self._client, self._changes = _client(self.path), 0
            self._collection = self._client.get_collection(_COLLECTION, embedding_function=None)
        return self._collection


def _client(path: Path) -> Any:
    global _engine_process
    if _engine_process not in (None, os.getpid()):
        raise StoreInUseError(
            "Chroma ran before this process was forked, and its engine would hang here. "
            "Start worker processes with the `spawn` method."
        )
    _engine_process = os.getpid()
    import chromadb

    # Whatever is not given here, Chroma takes from the environment and from `.env`.
    settings = chromadb.Settings(
        chroma_api_impl="chromadb.api.rust.RustBindingsAPI",
        migrations="apply",
        migrations_hash_algorithm="md5",
        anonymized_telemetry=False,
        chroma_otel_collection_endpoint="",
        chroma_otel_granularity=None,
    )
    return chromadb.PersistentClient(path, settings)


def _key(scope: str | None, kind: str, text: str = "") -> str:
    """What a record is found by, in one scope or in all. A collision only adds a candidate."""
    return hashlib.blake2b(ascii((scope, kind, str(text))).encode(), digest_size=8).hexdigest()


def _metadata_of(point: Point) -> dict[str, Any]:
    vector = None if point.vector is None else base64.b64encode(point.vector.astype("<f4").tobytes()).decode()
    plain = point.version, point.scope, point.owner, point.body
    fields = *plain, sorted(point.tags), dict(point.numbers), vector, sorted(point.terms)
    keys = [_key(point.scope, "scope")]
    for scope in (point.scope, None):
        keys += [_key(scope, "owner", point.owner), *(_key(scope, "tag", tag) for tag in point.tags)]
    return {"point": json.dumps(fields, separators=(",", ":")), "keys": keys}


def _point_of(id: str, metadata: dict[str, Any]) -> Point:
    version, scope, owner, body, tags, numbers, vector, terms = json.loads(metadata["point"])
    vector = None if vector is None else np.frombuffer(base64.b64decode(vector), "<f4").astype(np.float32)
    return Point(id, version, scope, owner, body, frozenset(tags), numbers, vector, frozenset(terms))


def _lookups(where: Where) -> list[Ids | dict[str, Any] | None]:
    """Ids and filters that together find every match. None finds all records.

    Chroma runs each part of a filter on the whole collection, and an outermost `$or` reads all of it. So each
    filter is built of keys that belong to one scope or one owner, and `Where.matches` does the rest.
    """
    if isinstance(where, AnyOf):
        lookups = [lookup for part in where.parts for lookup in _lookups(part)]
        return [None] if None in lookups else lookups
    parts = conjuncts(where)
    scope = next((part.scope for part in parts if isinstance(part, Scope)), None)
    tagged = [part.tags for part in parts if isinstance(part, Tagged)]
    if ids := [part for part in parts if isinstance(part, Ids)]:
        return [ids[0]]
    if owners := [part.owner for part in parts if isinstance(part, Owner)]:
        return [_having(scope, "owner", owners[0])]
    if scope is None:
        return [_having(None, "tag", tag) for tag in min(tagged, key=len)] if tagged else [None]
    few = [[_having(scope, "tag", tag) for tag in tags] for tags in tagged if len(tags) <= _MOST_TAGS]
    return [_joined("$and", [_having(scope, "scope"), *(_joined("$or", any_of) for any_of in few[:8])])]


def _having(scope: str | None, kind: str, text: str = "") -> dict[str, Any]:
    return {"keys": {"$contains": _key(scope, kind, text)}}


def _joined(operator: str, filters: list[dict[str, Any]]) -> dict[str, Any]:
    return {operator: filters} if len(filters) > 1 else filters[0]
