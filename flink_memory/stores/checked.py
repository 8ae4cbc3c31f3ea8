"""What stands between the memory and every store, so that a store meets only what it can take."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Sequence

import numpy as np

from flink_memory.errors import InputError, StoreError
from flink_memory.stores.base import Convert, StoreInfo, VectorStore
from flink_memory.stores.filters import NOTHING, Where, simplified
from flink_memory.stores.matches import ListedMatches, Matches
from flink_memory.stores.point import Point, Vector, is_id, is_name, possible_ids


class Checked(VectorStore):
    """Refuses bad points and vectors, simplifies conditions, and answers empty requests itself."""

    def __init__(self, store: VectorStore, info: StoreInfo | None = None) -> None:
        """`info` is for a store that needs no opening."""
        self.store = store
        self.embedded = store.embedded
        self._info = info

    def __repr__(self) -> str:
        return repr(self.store)

    async def open(self) -> StoreInfo | None:
        self._info = await self.store.open()
        return self._info

    async def create(self, info: StoreInfo) -> StoreInfo:
        self._info = await self.store.create(info)
        return self._info

    async def check_creatable(self) -> None:
        await self.store.check_creatable()

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        self._live()
        return await self.store.get(possible, whole=whole) if (possible := possible_ids(ids)) else []

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        if condition := self._condition(where):
            async for page in self.store.scan(condition, whole=whole):
                yield page

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        condition = self._condition(where)
        return await self.store.first(condition, limit, descending=descending) if condition else []

    async def count(self, where: Where) -> int:
        return await self.store.count(condition) if (condition := self._condition(where)) else 0

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        _check_vector(vector, self._live())
        condition = self._condition(where)
        return await self.store.nearest(vector, condition, limit) if condition and limit > 0 else {}

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        condition = self._condition(where)
        return await self.store.containing(terms, condition) if condition and terms else {}

    async def matches(self, terms: Sequence[int], where: Where) -> Matches:
        condition = self._condition(where)
        return await self.store.matches(terms, condition) if condition and terms else ListedMatches({})

    def check(self, points: Sequence[Point]) -> None:
        """Raises unless `write` would take them."""
        _check_points(points, self._live())

    async def write(self, points: Sequence[Point]) -> None:
        self.check(points)
        if points:
            await self.store.write(points)

    async def remove(self, where: Where) -> None:
        if condition := self._condition(where):
            await self.store.remove(condition)

    async def flush(self) -> None:
        self._live()
        await self.store.flush()

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        async def checked(page: list[Point]) -> list[Point]:
            _check_points(points := await convert(page), info)
            return points

        self._live()
        await self.store.rebuild(info, checked, progress)
        self._info = info

    async def close(self) -> None:
        self._info = None
        await self.store.close()

    def _live(self) -> StoreInfo:
        if self._info is None:
            raise StoreError(f"{self!r} is not open. Call `open`, and `create` if it is new.")
        return self._info

    def _condition(self, where: Where) -> Where | None:
        """None if nothing can match."""
        self._live()
        return None if (condition := simplified(where)) is NOTHING else condition


def _check_vector(vector: Vector, info: StoreInfo) -> None:
    if vector.shape != (info.dimensions,):
        raise InputError(
            f"The store holds vectors of {info.dimensions} numbers, from {info.embedding_model}, "
            f"but was given one of shape {vector.shape}. Use that model, or run `flink-memory reindex`."
        )
    if not np.isfinite(vector).all():
        raise InputError("A vector holds NaN or infinity. Check the embedding model.")


def _check_points(points: Iterable[Point], info: StoreInfo) -> None:
    """Refuse what a store would reject halfway through a write, or would keep as something else."""
    for point in points:
        if not is_id(point.id):
            raise InputError("A point's id must be a UUID in lower case, with hyphens.")
        if not 1 <= point.version <= 2**53:
            raise InputError(f"The version of point {point.id} must be from 1 to 2**53.")
        if not all(is_name(name) and math.isfinite(value) for name, value in point.numbers.items()):
            raise InputError(f"The numbers of point {point.id} must be finite, and named with a-z, 0-9, _.")
        if point.terms and not 0 <= min(point.terms) <= max(point.terms) < 2**32:
            raise InputError(f"The terms of point {point.id} must be from 0 to 2**32 - 1.")
        if point.vector is not None:
            _check_vector(point.vector, info)
