"""What all stores on a server share: batched reads, retries, paging, and a rebuild's generations.

A read never joins a request that has been sent, so it sees every write that ended before it began.
"""

from __future__ import annotations

import contextlib
import math
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from typing import Any, Generic, TypeVar

import tenacity

from flink_memory.batching import Batcher
from flink_memory.errors import ConfigError, StoreError, StoreInUseError, StoreUnavailableError
from flink_memory.loop import LOOP
from flink_memory.stores.base import PAGE, Convert, StoreInfo, VectorStore
from flink_memory.stores.filters import Where
from flink_memory.stores.point import Point

Query = TypeVar("Query")
T = TypeVar("T")

#: Requests of each kind at once. With two, the server works on one while this process reads the other.
_WORKERS = 2
_MOST_QUERIES, _MOST_LOOKUPS = 64, 256
#: A batch of queries is kept small enough to take this share of the time-out.
_SHARE_OF_TIMEOUT = 1 / 20
#: Well below what the servers accept by default.
_REQUEST_BYTES = 8 << 20
_BACK_OFF = tenacity.wait_exponential(multiplier=0.25, max=8) + tenacity.wait_random(0, 0.1)


class Transient(Exception):
    """One attempt at a request has failed, and the next may work. The text holds no memory and no secret."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class RemoteStore(VectorStore, Generic[Query]):
    """Internal: the base of the built-in stores on a server.

    The points are in one *generation*: a collection, table or index, which the store's name refers to.

    Each of a subclass's abstract methods makes one attempt, must be safe to repeat, and raises `Transient`
    if another may work. Its `select`, `nearest` and other reads make a `Query`, and pass it to `ask`.
    """

    def __init__(self, timeout: float, max_retries: int) -> None:
        if type(timeout) not in (int, float) or not 0 < timeout < math.inf:
            raise ConfigError("A store's `timeout` must be a number of seconds, more than 0.")
        if type(max_retries) is not int or max_retries < 0:
            raise ConfigError("A store's `max_retries` must be a whole number, 0 or more.")
        self.timeout, self.max_retries = timeout, max_retries
        outage = (StoreUnavailableError,)
        self._queries: Batcher[Query, Any] = Batcher(self._answer_batch, _MOST_QUERIES, _WORKERS, outage)
        self._lookups: Batcher[tuple[Collection[str], bool], list[Point]] = Batcher(
            self._look_up_batch, _MOST_LOOKUPS, _WORKERS, outage
        )

    @property
    @abstractmethod
    def server(self) -> str:
        """For messages, such as "The Qdrant server at http://localhost:6333". It holds no secret."""

    @abstractmethod
    async def connect(self) -> None:
        """Connect unless that is done, and refuse a server that will not do."""

    @abstractmethod
    async def describe(self) -> StoreInfo | None:
        """What the live generation is for, or None if the store's name refers to none."""

    @abstractmethod
    async def generations(self) -> list[int]:
        """All that exist, live or not."""

    @abstractmethod
    async def make(self, generation: int, info: StoreInfo) -> bool:
        """Make a generation, or complete one that is half made. Returns False if it had been begun."""

    @abstractmethod
    async def switch(self, generation: int, *, replace: bool) -> None:
        """Have the name refer to this generation, in one step. Without `replace`, it referred to none."""

    @abstractmethod
    async def drop(self, generation: int) -> None:
        """Delete a generation that is not live, if it exists."""

    @abstractmethod
    async def look_up(self, ids: list[str], whole: bool) -> list[Point]:
        """As `get`, for at most a few pages of ids."""

    @abstractmethod
    async def answer(self, queries: list[Query]) -> Sequence[Any]:
        """One answer for each query, from a single request."""

    @abstractmethod
    async def select(self, where: Where, after: str | None, limit: int, whole: bool) -> list[Point]:
        """The first `limit` matches whose id is above `after`, in order of id."""

    @abstractmethod
    async def upsert(self, points: list[Point], generation: int | None) -> None:
        """As `write`, for one request's worth of points. None is the live generation."""

    @abstractmethod
    async def delete(self, where: Where) -> None:
        """As `remove`."""

    async def ask(self, query: Query) -> Any:
        """The queries of all the callers that wait at one moment share a request."""
        return await self._queries.ask(query)

    async def retried(self, attempt: Callable[..., Awaitable[T]], *arguments: Any, **options: Any) -> T:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Transient),
            stop=tenacity.stop_after_attempt(self.max_retries + 1),
            wait=_pause,
            reraise=True,
        )
        try:
            return await retrying(attempt, *arguments, **options)
        except Transient as error:
            raise StoreUnavailableError(
                f"{self.server} failed {self.max_retries + 1} time(s) in a row ({error}). "
                "Check that it is running and that `url` is right, or raise `timeout` or `max_retries`."
            ) from None

    async def open(self) -> StoreInfo | None:
        try:
            await self.retried(self.connect)
            return await self.retried(self.describe)
        except BaseException:
            await self.close()
            raise

    async def create(self, info: StoreInfo) -> StoreInfo:
        generations = await self.retried(self.generations)
        if existing := await self.retried(self.describe):
            return existing
        if any(generations):
            raise StoreError(
                f"The name of {self!r} refers to nothing, but its data may be in the generation "
                f"{max(generations)}, whose name ends in that number. Have it refer to that, or delete that."
            )
        # Everybody who creates at once builds the same generation, so any of them can finish it.
        await self.retried(self.make, 0, info)
        if not await self.retried(self.describe):
            await self.retried(self.switch, 0, replace=False)
        return await self.retried(self.describe) or info

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        return await self._lookups.ask((ids, whole))

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        after = None
        while page := await self.select(where, after, PAGE, whole):
            after = page[-1].id if len(page) == PAGE else None
            yield page
            if after is None:
                return

    async def write(self, points: Sequence[Point]) -> None:
        await self._write(points, None)

    async def remove(self, where: Where) -> None:
        await self.retried(self.delete, where)

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        older, draft = await self.retried(self._begin_draft, info)
        try:
            await self.copy(lambda points: self._write(points, draft), convert, progress)
        except Exception:
            with contextlib.suppress(StoreError):  # The next rebuild deletes it otherwise.
                await self.retried(self.drop, draft)
            raise
        await self.retried(self.switch, draft, replace=True)
        await self.retried(self.describe)
        for generation in older:
            await self.retried(self.drop, generation)

    async def _begin_draft(self, info: StoreInfo) -> tuple[list[int], int]:
        """A retry takes the next number, since it cannot tell its own half-made draft from another's."""
        older = await self.generations()
        draft = max(older, default=0) + 1
        if not await self.make(draft, info):
            raise StoreInUseError(f"Another rebuild of {self!r} has just begun. Try again when it has ended.")
        return older, draft

    async def _write(self, points: Sequence[Point], generation: int | None) -> None:
        for batch in _batches(points):
            await self.retried(self.upsert, batch, generation)

    async def _answer_batch(self, queries: list[Query]) -> Sequence[Any]:
        began = LOOP.time()
        try:
            return await self._read(self.answer, queries)
        finally:
            fitting = len(queries) * _SHARE_OF_TIMEOUT * self.timeout / max(LOOP.time() - began, 1e-6)
            self._queries.size = max(1, min(int(fitting), _MOST_QUERIES))

    async def _look_up_batch(self, lookups: list[tuple[Collection[str], bool]]) -> list[list[Point]]:
        found: dict[bool, dict[str, Point]] = {False: {}, True: {}}
        for whole, by_id in found.items():
            ids = list({i for some, wanted in lookups if wanted == whole for i in some})
            size = PAGE if whole else 4 * PAGE
            for start in range(0, len(ids), size):
                points = await self._read(self.look_up, ids[start : start + size], whole)
                by_id.update((point.id, point) for point in points)
        return [[found[whole][i] for i in ids if i in found[whole]] for ids, whole in lookups]

    async def _read(self, attempt: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        try:
            return await self.retried(attempt, *arguments)
        except StoreUnavailableError as error:
            # Those that wait would find it out one batch at a time, and their runs would time out meanwhile.
            self._queries.fail_waiting(error)
            self._lookups.fail_waiting(error)
            raise


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACK_OFF(state), min(getattr(error, "retry_after", 0), 30))


def _batches(points: Sequence[Point]) -> Iterator[list[Point]]:
    """In the caller's order, so that a write which is cut short has written a beginning of it."""
    batch: list[Point] = []
    total = 0
    for point in points:
        numbers = len(point.terms) + (0 if point.vector is None else len(point.vector))
        size = 3 * (len(point.body) + sum(map(len, point.tags))) + 24 * numbers
        if batch and (len(batch) == PAGE or total + size > _REQUEST_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(point)
        total += size
    if batch:
        yield batch
