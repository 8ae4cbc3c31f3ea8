"""Chroma's embedded engine inside this process, on a folder. `chroma_shard` has the layout."""

from __future__ import annotations

import asyncio
import contextlib
import importlib.metadata
import os
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence

from flink_memory.errors import ConfigError, FlinkMemoryError, StoreError, StoreInUseError
from flink_memory.stores import disk
from flink_memory.stores.base import PAGE, Convert, StoreInfo, VectorStore
from flink_memory.stores.chroma_shard import DATABASE, ChromaShard
from flink_memory.stores.filters import EVERYTHING, Scope, Where
from flink_memory.stores.hot import HotScopes, ScopeCopy, cache_bytes, scope_of
from flink_memory.stores.matches import Matches
from flink_memory.stores.point import Point, Vector
from flink_memory.stores.shards import Shards, checked_path
from flink_memory.stores.shared import Shared

_INSTALL = "Run: pip install 'flink-memory[chroma]'"


def chroma(
    path: str | os.PathLike[str] | None = None, cache_mb: float = 256, url: None = None
) -> VectorStore:
    """Make a store on Chroma's embedded engine. This is what `clazz: chroma` calls.

    Args:
        path: The folder, on a local disk. It must be new, be empty, or hold a store that this function made.
        cache_mb: About how many megabytes to spend on copies in memory of sets that are searched often.
            0 makes no copies.
        url: Refused, because a Chroma server cannot write a point on a condition.

    Returns:
        The store, which is not open yet. A `MemoryClient` or a job opens it.

    Raises:
        ConfigError: An option is wrong, or the `chroma` extra is not installed.

    Example:
        ```python
        from flink_memory.stores.chroma import chroma

        store = chroma(path="memory")
        ```
    """
    if url is not None or str(path).startswith(("http://", "https://")):
        raise ConfigError(
            "A Chroma server has no conditional write, which exactly-once memory needs. Give `path`, a "
            "folder for Chroma's embedded engine, or choose another `clazz` for a server."
        )
    try:
        version = importlib.metadata.version("chromadb")
    except importlib.metadata.PackageNotFoundError:
        raise ConfigError(f"A Chroma store needs chromadb. {_INSTALL}") from None
    if [*map(int, re.findall(r"\d+", version)[:3])] < [1, 5, 9]:
        raise ConfigError(f"A Chroma store needs chromadb 1.5.9 or later, not {version}. {_INSTALL}")
    return Shared(ChromaStore(path, cache_mb))


class ChromaStore(VectorStore):
    """Calls run straight on the loop, so nothing comes between a write's check and its change."""

    embedded = True

    def __init__(self, path: object, cache_mb: float) -> None:
        self.path = checked_path(path)
        self._cache_bytes = cache_bytes(cache_mb)
        self._folder: Shards | None = None
        self._shard: ChromaShard | None = None
        self._hot = HotScopes()

    def __repr__(self) -> str:
        return f"chroma({str(self.path)!r})"

    async def open(self) -> StoreInfo | None:
        return folder.info if (folder := self._take(make=False)) else None

    async def create(self, info: StoreInfo) -> StoreInfo:
        folder = self._take(make=True)
        assert folder is not None
        if folder.info is None:
            with self._explained():
                self._adopt(folder, _new_shard(folder), info)
        return folder.info or info

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        with self._engine() as shard:
            points, missing = ([], ids) if whole else self._hot.get(ids)
            return points + shard.get(missing)

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        with self._engine() as shard:
            points, ids = shard.candidates(where)
        if page := list(filter(where.matches, points)):
            yield page
        for start in range(0, len(ids), PAGE):
            await asyncio.sleep(0)
            with self._engine() as shard:
                points = shard.get(ids[start : start + PAGE])
            if page := sorted(filter(where.matches, points), key=lambda point: point.id):
                yield page

    async def count(self, where: Where) -> int:
        with self._engine() as shard:
            if where == EVERYTHING:
                return shard.size()
        copy = self._hot.copies.get(scope) if (scope := scope_of(where)) is not None else None
        return copy.count(where) if copy and copy.complete else await super().count(where)

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        copy = await self._copy_for(where)
        return copy.nearest(vector, where, limit) if copy else await super().nearest(vector, where, limit)

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        copy = await self._copy_for(where)
        return copy.containing(terms, where) if copy else await super().containing(terms, where)

    async def matches(self, terms: Sequence[int], where: Where) -> Matches:
        copy = await self._copy_for(where)
        return copy.matches(terms, where) if copy else await super().matches(terms, where)

    async def write(self, points: Sequence[Point]) -> None:
        for start in range(0, len(points), PAGE):
            if start:
                await asyncio.sleep(0)
            page = points[start : start + PAGE]
            with self._engine() as shard:
                disk.require_room(self.path, disk.FREE_FOR_WRITING)
                self._live()[0].raise_format()
                held = {point.id: point for point in shard.get([point.id for point in page])}
                newer = [p for p in page if p.id not in held or held[p.id].version < p.version]
                shard.put(newer)
                for replaced in (held[point.id] for point in newer if point.id in held):
                    self._hot.discard(replaced.scope, replaced.id)
                self._hot.put(newer)

    async def remove(self, where: Where) -> None:
        # Nothing runs between the reading of a page and its deletion.
        async for page in self.scan(where):
            with self._engine() as shard:
                shard.delete([point.id for point in page])
                for point in page:
                    self._hot.discard(point.scope, point.id)

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        async def write(points: list[Point]) -> None:
            with self._engine():
                disk.require_room(self.path, disk.FREE_FOR_WRITING)
                fresh.put(points)

        with self._engine():
            fresh = _new_shard(folder := self._live()[0])
        try:
            await self.copy(write, convert, progress)
            with self._engine():
                self._adopt(folder, fresh, info)
        finally:
            if self._shard is not fresh:
                with self._explained():
                    fresh.stop()
                    if self._folder is folder:  # Otherwise the store was closed, and may be another's by now.
                        folder.delete_leftovers()

    async def close(self) -> None:
        folder, shard = self._folder, self._shard
        self._folder, self._shard, self._hot = None, None, HotScopes()
        if folder is not None and not folder.inherited:
            with self._explained(), contextlib.ExitStack() as stack:
                stack.callback(folder.release)
                if shard is not None:
                    shard.stop()

    def _take(self, *, make: bool) -> Shards | None:
        with self._explained(), contextlib.ExitStack() as undo:
            if self._folder is None and (folder := Shards(self.path, "chroma")).take(make=make):
                undo.callback(folder.release)
                if folder.live is not None:
                    if not (folder.live / DATABASE).exists():
                        raise folder.lost_shard()
                    undo.callback((shard := ChromaShard(folder.live)).stop)
                    shard.size()
                    folder.delete_leftovers()
                    self._shard = shard
                self._folder = folder
                undo.pop_all()
        return self._folder

    def _adopt(self, folder: Shards, shard: ChromaShard, info: StoreInfo) -> None:
        if self._shard is not None:
            self._shard.stop()
        try:
            folder.adopt(shard.path, info)
        finally:
            if folder.live == shard.path:
                self._shard, self._hot = shard, HotScopes()
        folder.delete_leftovers()

    def _live(self) -> tuple[Shards, ChromaShard, StoreInfo]:
        if self._folder is not None and self._folder.inherited:
            raise StoreInUseError(
                f"The embedded store at {self.path} was opened before this process was forked, and only one "
                "process can hold it. Start worker processes with the `spawn` method."
            )
        if self._folder is None or self._shard is None or self._folder.info is None:
            raise StoreError(f"The store at {self.path} is not open. Call `open`, and `create` if it is new.")
        return self._folder, self._shard, self._folder.info

    @contextlib.contextmanager
    def _engine(self) -> Iterator[ChromaShard]:
        _, shard, _ = self._live()
        with self._explained():
            try:
                yield shard
            except FlinkMemoryError:
                raise
            except BaseException:
                # A change may be in Chroma's log and not yet in its tables. A start applies it.
                self._hot = HotScopes()
                shard.stop()
                raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FlinkMemoryError:
            raise
        except Exception as error:
            # Chroma's checks of its arguments quote them.
            reason = type(error).__name__ if isinstance(error, ValueError | TypeError) else error
            raise StoreError(
                f"The store at {self.path} failed: {reason}. Check the folder's permissions and free space."
            ) from None

    async def _copy_for(self, where: Where) -> ScopeCopy | None:
        """The complete copy of the scope that is being searched, if any. Searches pay for making it."""
        hot, info = self._hot, self._live()[2]
        if (scope := scope_of(where)) is None or not self._cache_bytes:
            return None
        if scope not in hot.copies and hot.is_due(scope):
            with self._engine() as shard:
                points, ids = shard.candidates(Scope(scope))
            if copy := hot.admit(scope, len(points) + len(ids), info.dimensions, self._cache_bytes):
                try:
                    async for page in self.scan(Scope(scope)):  # Writes go to the copy meanwhile.
                        hot.put(page)
                except BaseException:
                    self._hot = HotScopes()
                    raise
                copy.complete = True
        if (copy := self._hot.copies.get(scope)) is None or not copy.complete:
            return None
        self._hot.use(copy)
        return copy


def _new_shard(folder: Shards) -> ChromaShard:
    (shard := ChromaShard(folder.new())).create()
    return shard
