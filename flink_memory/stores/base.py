"""The store interface. `flink_memory.testing.StoreContract` is its full definition."""

from __future__ import annotations

import hashlib
import heapq
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass

from flink_memory.errors import StoreError, StoreInUseError
from flink_memory.stores.filters import EVERYTHING, Where
from flink_memory.stores.matches import ListedMatches, Matches
from flink_memory.stores.point import Point, Vector

#: The version of the layout of points, as written by this release.
FORMAT = 2
#: Points in one page of a scan, and in one request of a write.
PAGE = 256
#: The scope of a point that a rebuild itself writes to while it copies.
CHANGING = "rebuild"

#: Turns a page of whole points into the points that a rebuilt store keeps of it.
Convert = Callable[[list[Point]], Awaitable[list[Point]]]


@dataclass(frozen=True)
class StoreInfo:
    """What a store was created for. A store keeps this, and gives it back when it is opened.

    Attributes:
        embedding_model: The `name` of the embedding model that made its vectors.
        dimensions: How many numbers a vector has.
        format: The version of the layout of its points. A built-in store raises it at its first write.
    """

    embedding_model: str
    dimensions: int
    format: int = FORMAT


class VectorStore(ABC):
    """The base class of stores. A store finds points by id, by condition, by vector and by keyword.

    The memory calls these methods, so you need them only to write a store of your own. To make one of the
    built-in stores, call `flink_memory.stores.qdrant.qdrant`.

    A subclass implements `open`, `create`, `get`, `scan`, `write`, `remove` and `close`. The other methods
    work through those, so override them only for speed. Its constructor only checks its arguments,
    and `open` is the first call that touches a disk or a server. All methods run on the one event
    loop of the process, so none may wait on a blocking socket. Any of them raises `StoreUnavailableError` if
    trying again later may work, and `StoreError` for any other failure of the store, or if it is not open.

    Attributes:
        embedded: Whether the points live inside one process, so that a job must fit in one TaskManager.
    """

    embedded = False

    @abstractmethod
    async def open(self) -> StoreInfo | None:
        """Connect to the store. This creates nothing.

        Returns:
            What the store was created for, or None if it has not been created yet.

        Raises:
            StoreInUseError: The store is embedded, and another process holds it.
            StoreError: The place holds something else, or a store that is damaged or of a later format.
        """

    @abstractmethod
    async def create(self, info: StoreInfo) -> StoreInfo:
        """Create the store, after `open` has returned None. Several callers may do so at once.

        Args:
            info: What the store is for.

        Returns:
            `info`, or what another caller created, if that one was first.
        """

    async def check_creatable(self) -> None:  # noqa: B027
        """Raise `StoreError` if `create` is sure to fail, and create nothing. `check` asks this."""

    @abstractmethod
    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        """Read points by their ids.

        Args:
            ids: The ids. One that no point has is passed over.
            whole: Whether to read `tags`, `numbers`, `vector` and `terms` too.

        Returns:
            The points that exist, tombstones included, in any order.
        """

    @abstractmethod
    def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        """Read every point that matches a condition. The caller may write between pages.

        Args:
            where: The condition.
            whole: Whether to read `tags`, `numbers`, `vector` and `terms` too.

        Yields:
            The next page of points, in order of id.
        """

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        """Read the points that come first by the two whole numbers that `point.ORDER` names.

        It may return more. By default it returns every match, so override it if your store can sort.

        Args:
            where: The condition. Every point that matches it has both numbers.
            limit: How many points are wanted, 1 or more.
            descending: Whether the highest numbers come first.

        Returns:
            The first `limit` points, in any order, and perhaps those that follow them.
        """
        return [point async for page in self.scan(where) for point in page]

    async def count(self, where: Where) -> int:
        """Count the points that match a condition.

        Args:
            where: The condition.

        Returns:
            Their exact number.
        """
        return sum([len(page) async for page in self.scan(where)])

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        """Search by vector. The search is exact, and leaves out points that have no vector.

        Args:
            vector: The query's vector.
            where: The condition that a point must match.
            limit: The most points to return.

        Returns:
            The dot product of each of the best points, by id, best first.
        """
        best: list[tuple[str, float]] = []
        async for page in self.scan(where, whole=True):
            best += [(point.id, float(point.vector @ vector)) for point in page if point.vector is not None]
            best = heapq.nlargest(limit, best, key=lambda hit: hit[1])
        return dict(best)

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        """Search by keyword.

        Args:
            terms: Distinct keyword ids.
            where: The condition that a point must match.

        Returns:
            A mask for every point that has at least one of the terms, by id. Bit `i` of a mask is set if the
                point has `terms[i]`.
        """
        return {
            point.id: sum(1 << i for i, term in enumerate(terms) if term in point.terms)
            async for page in self.scan(where, whole=True)
            for point in page
            if not point.terms.isdisjoint(terms)
        }

    async def matches(self, terms: Sequence[int], where: Where) -> Matches:
        """Search by keyword, with the result in arrays. Override this only if that is faster for your store.

        Args:
            terms: Up to 63 distinct keyword ids.
            where: The condition that a point must match.

        Returns:
            The points and masks that `containing` finds.
        """
        return ListedMatches(await self.containing(terms, where))

    @abstractmethod
    async def write(self, points: Sequence[Point]) -> None:
        """Replace each point whole, unless the store holds the same version of it or a higher one.

        The check and the replacement of a point must be one step, because exactly-once memory rests on that.
        Once this returns, reads see the points, and they survive a killed process.

        Args:
            points: The points, with distinct ids.
        """

    @abstractmethod
    async def remove(self, where: Where) -> None:
        """Remove the points that match a condition, and leave no tombstones.

        Args:
            where: The condition.
        """

    async def flush(self) -> None:  # noqa: B027
        """Make what was written survive a loss of power too, if `write` has not. Each commit calls this."""

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        """Copy every point into a fresh store, and put that in this one's place in one step.

        `flink-memory purge` and `flink-memory reindex` need this. Call it after `open`, while nobody else
        uses the store. An interruption loses nothing.

        Args:
            info: What the fresh store is for.
            convert: An async function that is given each page of whole points, and returns the points to keep
                in their place.
            progress: A function that is called after each page, with the number of points read so far.

        Raises:
            StoreInUseError: Somebody else was found to be using the store, which is left as it was.
            StoreError: This kind of store cannot be rebuilt. That is the default for a subclass.
        """
        raise StoreError(f"{type(self).__name__} cannot be rebuilt. Export it, and import into a new store.")

    async def copy(
        self,
        write: Callable[[list[Point]], Awaitable[None]],
        convert: Convert,
        progress: Callable[[int], None] | None,
    ) -> None:
        """Do the copying of a `rebuild`, which then has only to put the fresh store in this one's place.

        Args:
            write: An async function that writes points to the fresh store.
            convert: As `rebuild` was given it.
            progress: As `rebuild` was given it.

        Raises:
            StoreInUseError: This store has changed meanwhile, and the fresh one would undo that.
        """
        done, copied, now = 0, hashlib.sha256(), hashlib.sha256()
        async for page in self.scan(EVERYTHING, whole=True):
            done += len(page)
            copied.update(_versions(page))
            if points := await convert(page):
                await write(points)
            if progress:
                progress(done)
        async for page in self.scan(EVERYTHING):
            now.update(_versions(page))
        if now.digest() != copied.digest():
            raise StoreInUseError(
                f"{self!r} was written to during the rebuild, so it was left as it is. "
                "Stop every job and client that uses it, then try again."
            )

    @abstractmethod
    async def close(self) -> None:
        """Let go of the store. Safe to call twice, and without `open`."""


def _versions(page: list[Point]) -> bytes:
    return "".join(f"{point.id}:{point.version} " for point in page if point.scope != CHANGING).encode()
