"""Gathers the requests of concurrent callers into batches, for a model or a store."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from flink_memory.loop import LOOP, after_fork

Q = TypeVar("Q")
A = TypeVar("A")


@dataclass(slots=True, eq=False)
class _Request(Generic[Q, A]):
    question: Q
    key: Hashable
    #: One future for each caller, so that a caller's cancellation touches nobody else.
    callers: list[asyncio.Future[A]]


class Batcher(Generic[Q, A]):
    """Starts at once when a worker is free. Requests that arrive while all are busy form the next batch.

    `serve` gives one answer for each question. An error of the `common` types is the fault of no one
    question, so the whole batch gets it. Any other error reaches only the question that causes it.
    """

    def __init__(
        self,
        serve: Callable[[list[Q]], Awaitable[Sequence[A]]],
        size: int,
        workers: int,
        common: tuple[type[Exception], ...],
    ) -> None:
        self.size = size
        self._serve = serve
        self._most_workers = workers
        self._common = common
        self._become_idle()
        after_fork(self, Batcher._become_idle)

    def _become_idle(self) -> None:
        self._workers: set[asyncio.Task[None]] = set()
        self._starting = False
        self._queue: deque[_Request[Q, A]] = deque()
        self._unanswered: dict[Hashable, _Request[Q, A]] = {}

    def ask(self, question: Q, key: Hashable = None) -> asyncio.Future[A]:
        """Questions with the same `key` share an answer, even one that is under way already."""
        future: asyncio.Future[A] = LOOP.create_future()
        if request := self._unanswered.get(key):
            request.callers.append(future)
            return future
        self._queue.append(request := _Request(question, key, [future]))
        if key is not None:
            self._unanswered[key] = request
        self._start_worker()
        return future

    def fail_waiting(self, error: Exception) -> None:
        """Give an error to every request that no worker has taken yet."""
        while self._queue:
            for caller in self._finish(self._queue.popleft()):
                caller.set_exception(error)

    def _start_worker(self) -> None:
        if self._queue and not self._starting and len(self._workers) < self._most_workers:
            self._starting = True
            worker = LOOP.create_task(self._work())
            self._workers.add(worker)
            worker.add_done_callback(self._retire)

    def _retire(self, worker: asyncio.Task[None]) -> None:
        self._workers.discard(worker)
        self._starting &= not worker.cancelled()
        self._start_worker()

    async def _work(self) -> None:
        self._starting = False
        while batch := self._take():
            self._start_worker()
            try:
                await self._answer(batch)
            except asyncio.CancelledError:
                # Its thread pool was shut down. Whoever still waits is served by the next worker.
                self._queue.extendleft(request for request in batch if request.callers)
                raise

    def _take(self) -> list[_Request[Q, A]]:
        batch: list[_Request[Q, A]] = []
        while self._queue and len(batch) < self.size:
            request = self._queue.popleft()
            if all(map(asyncio.Future.done, request.callers)):
                self._finish(request)
            else:
                batch.append(request)
        return batch

    async def _answer(self, batch: list[_Request[Q, A]]) -> None:
        try:
            answers = await self._serve([request.question for request in batch])
        except Exception as error:
            if len(batch) == 1 or isinstance(error, self._common):
                for request in batch:
                    for caller in self._finish(request):
                        caller.set_exception(error)
                return
        else:
            for request, answer in zip(batch, answers, strict=True):
                for caller in self._finish(request):
                    caller.set_result(answer)
            return
        # One of the questions may be at fault: halve the batch until it stands alone.
        await self._answer(batch[: len(batch) // 2])
        await self._answer(batch[len(batch) // 2 :])

    def _finish(self, request: _Request[Q, A]) -> list[asyncio.Future[A]]:
        self._unanswered.pop(request.key, None)
        callers, request.callers = request.callers, []
        return [caller for caller in callers if not caller.done()]
