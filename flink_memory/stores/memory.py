"""A store in a dictionary. It is the reference that the contract suite compares other stores with."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Sequence

from flink_memory.stores.base import Convert, StoreInfo, VectorStore
from flink_memory.stores.filters import Where
from flink_memory.stores.point import Point


class InMemoryStore(VectorStore):
    """A store that lasts as long as this object, and is searched in full: enough for a test or one chat."""

    embedded = True
    _info: StoreInfo | None = None

    def __init__(self) -> None:
        self._points: dict[str, Point] = {}

    async def open(self) -> StoreInfo | None:
        return self._info

    async def create(self, info: StoreInfo) -> StoreInfo:
        self._info = self._info or info
        return self._info

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        return [self._points[i] for i in ids if i in self._points]

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        if found := self._matching(where):
            yield sorted(found, key=lambda point: point.id)

    async def write(self, points: Sequence[Point]) -> None:
        for point in points:
            if point.id not in self._points or self._points[point.id].version < point.version:
                self._points[point.id] = point

    async def remove(self, where: Where) -> None:
        for point in self._matching(where):
            del self._points[point.id]

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        fresh = InMemoryStore()
        await self.copy(fresh.write, convert, progress)
        self._info, self._points = info, fresh._points

    async def close(self) -> None:
        pass

    def _matching(self, where: Where) -> list[Point]:
        return [point for point in self._points.values() if where.matches(point)]
