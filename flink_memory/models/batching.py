"""Gathers the texts of concurrent callers into batches, and remembers the latest vectors."""

from __future__ import annotations

import asyncio
import hashlib
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flink_memory.errors import ConfigError, ModelUnavailableError
from flink_memory.loop import LOOP, after_fork
from flink_memory.models.base import VectorSizeError

Vector = NDArray[np.float32]

CACHED_VECTORS = 4096


@dataclass
class _Request:
    digest: bytes
    text: str
    #: One future for each caller, so that a caller's cancellation touches nobody else.
    callers: list[asyncio.Future[Vector]] = field(default_factory=list)


class Batcher:
    """Starts at once when a worker is free. Texts that arrive while all are busy form the next batch."""

    def __init__(self, encode: Callable[[list[str]], Awaitable[Vector]], size: int, workers: int) -> None:
        self._encode = encode
        self._size = size
        self._most_workers = workers
        self._cache: OrderedDict[bytes, Vector] = OrderedDict()
        self._become_idle()
        after_fork(self, Batcher._become_idle)

    def _become_idle(self) -> None:
        self._workers: set[asyncio.Task[None]] = set()
        self._queue: deque[_Request] = deque()
        self._unanswered: dict[bytes, _Request] = {}

    async def vectors(self, texts: Sequence[str]) -> list[Vector]:
        futures = [self._request(text) for text in texts]
        self._start_worker()
        return [await futures[0]] if len(futures) == 1 else list(await asyncio.gather(*futures))

    def _request(self, text: str) -> asyncio.Future[Vector]:
        future: asyncio.Future[Vector] = LOOP.create_future()
        digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
        if digest in self._cache:
            self._cache.move_to_end(digest)
            future.set_result(self._cache[digest])
            return future
        if digest not in self._unanswered:
            self._unanswered[digest] = _Request(digest, text)
            self._queue.append(self._unanswered[digest])
        self._unanswered[digest].callers.append(future)
        return future

    def _start_worker(self) -> None:
        if self._queue and len(self._workers) < self._most_workers:
            worker = LOOP.create_task(self._work())
            self._workers.add(worker)
            worker.add_done_callback(self._retire)

    def _retire(self, worker: asyncio.Task[None]) -> None:
        self._workers.discard(worker)
        self._start_worker()

    async def _work(self) -> None:
        while batch := self._take():
            self._start_worker()
            try:
                await self._answer(sorted(batch, key=lambda request: len(request.text)))
            except asyncio.CancelledError:
                # Its thread pool was shut down. Whoever still waits is served by the next worker.
                self._queue.extendleft(r for r in batch if self._unanswered.get(r.digest) is r)
                raise

    def _take(self) -> list[_Request]:
        batch: list[_Request] = []
        while self._queue and len(batch) < self._size:
            request = self._queue.popleft()
            if all(caller.done() for caller in request.callers):
                del self._unanswered[request.digest]
            else:
                batch.append(request)
        return batch

    async def _answer(self, batch: list[_Request]) -> None:
        try:
            vectors = await self._encode([request.text for request in batch])
        except Exception as error:
            if len(batch) == 1 or isinstance(error, ModelUnavailableError | VectorSizeError | ConfigError):
                for request in batch:
                    for caller in self._finish(request):
                        caller.set_exception(error)
                return
        else:
            for request, row in zip(batch, vectors, strict=True):
                vector = self._cache[request.digest] = row.copy()
                vector.flags.writeable = False
                for caller in self._finish(request):
                    caller.set_result(vector)
            while len(self._cache) > CACHED_VECTORS:
                self._cache.popitem(last=False)
            return
        # One of the texts may be at fault: halve the batch until it stands alone.
        await self._answer(batch[: len(batch) // 2])
        await self._answer(batch[len(batch) // 2 :])

    def _finish(self, request: _Request) -> list[asyncio.Future[Vector]]:
        del self._unanswered[request.digest]
        return [caller for caller in request.callers if not caller.done()]
