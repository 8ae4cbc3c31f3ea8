"""Qdrant's own engine inside this process, on a folder."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import qdrant_edge as edge

from flink_memory.errors import DiskFullError, FlinkMemoryError, StoreError, StoreInUseError
from flink_memory.stores import disk, schema
from flink_memory.stores.base import PAGE, Convert, StoreInfo, VectorStore
from flink_memory.stores.filters import Scope, Where
from flink_memory.stores.folder import Folder
from flink_memory.stores.hot import HotScopes, ScopeCopy, cache_bytes, scope_of
from flink_memory.stores.matches import ListedMatches, Matches
from flink_memory.stores.point import ORDER, Point, Vector
from flink_memory.stores.schema import DENSE, PLAIN, TERMS
from flink_memory.stores.shards import checked_path

_translate = schema.Filters(edge, lambda ids: edge.HasIdCondition(set(ids)), edge.RangeFloat).translate
_EXACT = edge.SearchParams(exact=True)
#: Pages of a hot scope that one search call copies, which bounds the delay to that call.
_PAGES_PER_CALL = 16


class _Explained:
    """Turns what the engine and the disk raise into a `StoreError`. The engine raises plain `Exception`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, FlinkMemoryError):
            raise StoreError(
                f"The store at {self._path} failed: {error}. Check the folder's permissions and free space."
            ) from error


class EmbeddedQdrant(VectorStore):
    """A store in a folder, run by Qdrant's own engine inside this process.

    Any number of these objects may share a folder within one process, but only one process can hold it. A job
    that uses it must therefore fit in one TaskManager. A write needs 96 MB of free disk, and opening needs 48
    MB; on a tmpfs, each needs more. Other accounts cannot read the folder.

    Args:
        path: The folder, on a local disk. It must be new, be empty, or hold a store.
        cache_mb: About how many megabytes to spend on copies in memory of sets that are searched often.
            0 makes no copies.

    Attributes:
        path: The folder.

    Raises:
        ConfigError: `path` is empty or is a server's address, or `cache_mb` is not a number of 0 or more.

    Example:
        ```python
        from flink_memory import MemoryClient
        from flink_memory.stores.embedded import EmbeddedQdrant
        from flink_memory.testing import HashingEmbedder

        with MemoryClient(EmbeddedQdrant("memory", cache_mb=64), HashingEmbedder()) as client:
            print(client.for_key("user-1").list_memory_sets())
        ```
    """

    # The engine holds the GIL, so calls run straight on the loop, and long jobs yield between pages.
    embedded = True

    def __init__(self, path: str | os.PathLike[str], cache_mb: float = 256) -> None:
        self.path = checked_path(path)
        self._cache_bytes = cache_bytes(cache_mb)
        self._folder: Folder | None = None
        self._explained = _Explained(self.path)

    def __repr__(self) -> str:
        return f"EmbeddedQdrant({str(self.path)!r})"

    async def open(self) -> StoreInfo | None:
        with self._explained:
            self._folder = self._folder or Folder.hold(self.path, make=False)
        return self._folder.info if self._folder else None

    async def create(self, info: StoreInfo) -> StoreInfo:
        with self._explained:
            folder = self._folder = self._folder or Folder.hold(self.path, make=True)
            assert folder is not None
            if folder.info is None:
                folder.switch(*folder.new_shard(info), info)
        return folder.info or info

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        folder, shard, _ = self._live()
        points, missing = ([], ids) if whole else folder.hot.get(ids)
        if not missing:
            return points
        with self._explained:
            records = shard.retrieve(list(missing), whole or PLAIN, whole)
            return points + [_point_of(record, whole) for record in records]

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        offset = None
        while True:
            _, shard, _ = self._live()
            with self._explained:
                request = edge.ScrollRequest(offset, PAGE, _translate(where), whole or PLAIN, whole)
                records, offset = shard.scroll(request)
                page = [_point_of(record, whole) for record in records]
            if page:
                yield page
            if offset is None:
                return
            await asyncio.sleep(0)

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        folder, shard, _ = self._live()
        if not folder.sorts:
            return await super().first(where, limit)
        direction = edge.Direction.Desc if descending else edge.Direction.Asc

        async def read(where: Where, field: str, limit: int) -> list[tuple[str, Any]]:
            order = edge.OrderBy(field, direction)
            request = edge.ScrollRequest(None, limit, _translate(where), [*PLAIN, *ORDER], False, order)
            return [(str(record.id), record.payload) for record in shard.scroll(request)[0]]

        with self._explained:
            return await schema.first(read, where, limit)

    async def count(self, where: Where) -> int:
        folder, shard, _ = self._live()
        copy = folder.hot.copies.get(scope) if (scope := scope_of(where)) is not None else None
        if copy is not None and copy.complete:
            return copy.count(where)
        with self._explained:
            return shard.count(edge.CountRequest(True, _translate(where)))

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        if copy := await self._copy_for(where):
            return copy.nearest(vector, where, limit)
        _, shard, _ = self._live()
        with self._explained:
            query = edge.Query.Nearest(vector.tolist(), DENSE)
            hits = shard.search(edge.SearchRequest(query, limit, filter=_translate(where), params=_EXACT))
            return {str(hit.id): hit.score for hit in hits}

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        if copy := await self._copy_for(where):
            return copy.containing(terms, where)
        return self._containing(terms, where)

    async def matches(self, terms: Sequence[int], where: Where) -> Matches:
        if copy := await self._copy_for(where):
            return copy.matches(terms, where)
        return ListedMatches(self._containing(terms, where))

    def _containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        _, shard, _ = self._live()
        masks: dict[str, int] = {}
        with self._explained:
            condition = _translate(where)
            for shift, vector in schema.mask_queries(terms, edge.SparseVector):
                query, limit = edge.Query.Nearest(vector, TERMS), schema.MATCHES
                while len(hits := shard.search(edge.SearchRequest(query, limit, filter=condition))) == limit:
                    limit *= 16
                schema.add_masks(masks, ((str(hit.id), hit.score) for hit in hits), shift)
        return masks

    async def write(self, points: Sequence[Point]) -> None:
        for start in range(0, len(points), PAGE):
            if start:
                await asyncio.sleep(0)
            page = points[start : start + PAGE]
            self._require_room(page)
            with self._changing() as (folder, shard):
                folder.raise_format()
                _upsert(shard, page, folder.hot)
                folder.note_written(shard, len(page))

    async def remove(self, where: Where) -> None:
        self._require_room(())
        with self._changing() as (folder, shard):
            shard.update(edge.UpdateOperation.delete_points_by_filter(_translate(where)))
            folder.hot.remove(where)
            folder.note_written(shard, PAGE)  # A guess, since the engine gives no count.

    async def flush(self) -> None:
        folder, _, _ = self._live()
        await asyncio.sleep(0)  # Callers who are about to write do so first, and share the sync.
        with self._explained:
            folder.sync()

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        folder, _, _ = self._live()
        if folder.holders > 1 or folder.rebuilding:
            raise StoreInUseError(
                f"The store at {self.path} is in use in this process. Stop its jobs and close its other "
                "clients, then try again."
            )
        try:
            await self._rebuild(folder, info, convert, progress)
        except DiskFullError:
            with self._explained:
                # The step that failed knows only what it needed itself.
                disk.require_room(self.path, folder.room_for_rebuild())
            raise

    async def _rebuild(
        self, folder: Folder, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None
    ) -> None:
        with self._explained:
            place, shard = folder.new_shard(info)
        folder.rebuilding = True
        folder.holders += 1  # Keeps the lock, even if this store is closed meanwhile.

        async def write(points: list[Point]) -> None:
            self._require_room(points)
            with self._explained:
                _upsert(shard, points, HotScopes())
                folder.note_written(shard, len(points))

        try:
            await self.copy(write, convert, progress)
            with self._explained:
                # The engine optimises by writing the shard once more.
                folder.require_room(disk.taken(place))
                shard.optimize()
                folder.switch(place, shard, info)
        finally:
            folder.rebuilding = False
            with self._explained:
                try:
                    if folder.shard is not shard:
                        shard.close()
                        folder.delete_leftovers()
                finally:
                    folder.leave()

    async def close(self) -> None:
        folder, self._folder = self._folder, None
        if folder is not None:
            with self._explained:
                folder.leave()

    def _live(self) -> tuple[Folder, edge.EdgeShard, StoreInfo]:
        folder = self._folder
        if folder is not None and folder.inherited:
            raise StoreInUseError(
                f"The embedded store at {self.path} was opened before this process was forked, and only one "
                "process can hold it. Give each worker a client and a folder of its own, or use a Qdrant "
                "server (`url` instead of `path`)."
            )
        if folder is None or folder.shard is None or folder.info is None:
            raise StoreError(f"The store at {self.path} is not open. Call `open`, and `create` if it is new.")
        return folder, folder.shard, folder.info

    def _require_room(self, points: Sequence[Point]) -> None:
        """A body goes to the log and to a segment, at up to four bytes a character."""
        with self._explained:
            self._live()[0].require_room(8 * sum(len(p.body) for p in points))

    @contextlib.contextmanager
    def _changing(self) -> Iterator[tuple[Folder, edge.EdgeShard]]:
        folder, shard, _ = self._live()
        if folder.rebuilding:
            raise StoreInUseError(f"The store at {self.path} is being rebuilt. Write when that has finished.")
        try:
            with self._explained:
                yield folder, shard
        except BaseException:
            folder.hot = HotScopes()  # The engine may have made a part of the change.
            raise

    async def _copy_for(self, where: Where) -> ScopeCopy | None:
        """The complete copy of the scope that is being searched, if any. Searches pay for making it."""
        folder, shard, info = self._live()
        if (scope := scope_of(where)) is None:
            return None
        copy = folder.hot.copies.get(scope)
        if copy is None and self._cache_bytes and folder.hot.is_due(scope):
            points = await self.count(Scope(scope))
            copy = folder.hot.admit(scope, points, info.dimensions, self._cache_bytes)
        if copy is None:
            return None
        folder.hot.use(copy)
        for _ in range(_PAGES_PER_CALL):
            if copy.complete:
                return copy
            with self._explained:
                request = edge.ScrollRequest(copy.offset, PAGE, _translate(Scope(scope)), True, True)
                records, offset = shard.scroll(request)
                folder.hot.put([_point_of(record, True) for record in records])
            copy.offset, copy.complete = offset, offset is None
            await asyncio.sleep(0)
            if self._live()[0].hot.copies.get(scope) is not copy:
                break
        return None


def _point_of(record: Any, whole: bool) -> Point:
    if not whole:
        return schema.plain_point(str(record.id), record.payload)
    vectors = record.vector or {}
    terms = vectors[TERMS].indices if TERMS in vectors else ()
    return schema.whole_point(str(record.id), record.payload, vectors.get(DENSE), terms)


def _upsert(shard: edge.EdgeShard, points: Sequence[Point], hot: HotScopes) -> None:
    """Nothing else runs between the read and the update, so together they are a conditional upsert."""
    records = shard.retrieve([point.id for point in points], ["version", "scope"], False)
    held: dict[str, Any] = {str(record.id): record.payload for record in records}
    newer = [point for point in points if point.id not in held or point.version > held[point.id]["version"]]
    if not newer:
        return
    images = [
        edge.Point(
            point.id, schema.vectors_of(point, np.ndarray.tolist, edge.SparseVector), schema.payload_of(point)
        )
        for point in newer
    ]
    shard.update(edge.UpdateOperation.upsert_points(images))
    for point in newer:
        if point.id in held:
            hot.discard(held[point.id]["scope"], point.id)
    hot.put(newer)
