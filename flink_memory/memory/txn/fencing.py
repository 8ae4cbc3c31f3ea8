"""Keeps a job's memory to one writer, and notices when the store loses what that writer committed."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import orjson

from flink_memory.errors import FlinkMemoryError, StoreError
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Tagged
from flink_memory.stores.point import Point

#: How many starts a claim names. One that is older than these could take the memory back by failing over.
_REMEMBERED_STARTS = 64
#: After so many seconds, an earlier start's commit that has not ended is taken to have died.
LONGEST_COMMIT = 30.0


class FencedError(StoreError):
    """A later start of the job has taken over its memory."""

    def __init__(self, job: str) -> None:
        super().__init__(
            f"Another job with the job-identifier {job!r} was started after this one, and has taken over "
            "its memory. This job stops, and what it had not yet committed is not stored. Run one job at a "
            "time under an identifier, or give each job its own."
        )


class ZombieError(FlinkMemoryError):
    """Flink has given this subtask up for dead, and runs it elsewhere."""


class RolledBackError(StoreError):
    """The store no longer holds something that the job committed."""

    def __init__(self, job: str) -> None:
        super().__init__(
            f"The store has lost memories that job {job!r} had committed: it was put back to an older "
            "snapshot, or replaced, while the job ran. Put the newer store back and restore the job, or "
            "start afresh with the input since that snapshot."
        )


@dataclass
class Writer:
    """One subtask's right to write a job's memory.

    The store holds a *claim*, which lists the job's starts with the present writer first. For each
    subtask it also holds three counters: of its openings, of the commits that began, and of those that ended.
    """

    store: VectorStore
    job: str
    #: The same in all the subtasks of a job, and through its failovers. A new submission has a new one.
    start_id: str
    subtask: int
    #: How many of this subtask's commits the store is known to hold.
    commits: int = 0
    _opening: int = 0

    async def claim(self) -> None:
        """Take the memory from whichever start wrote it before. Raises if a later start has done so."""
        claim_id = point_id("writer", self.job)
        while True:
            stored = await self.store.get([claim_id])
            starts = orjson.loads(stored[0].body)["starts"] if stored else []
            if self.start_id in starts[1:]:
                raise FencedError(self.job)
            if self.start_id in starts:
                break
            # Of two starts that write the same version, the store keeps one, and the other tries again.
            body = {"starts": [self.start_id, *starts][:_REMEMBERED_STARTS]}
            await self._write(claim_id, stored[0].version + 1 if stored else 1, body)
        opened_id = self._counter_id("opened", self.subtask)
        self._opening = 1 + sum(counter.version for counter in await self.store.get([opened_id]))
        await self._write(opened_id, self._opening, {})
        self.commits = await self.stored_commits(self.subtask)

    async def wait_for_earlier_starts(self, restored: int) -> None:
        """Call this after `claim`. A commit that had passed its check by then goes through, and none follows.

        One of a checkpoint up to the `restored` one writes only what this start writes again.
        """
        async for page in self.store.scan(self._began):
            for began in page:
                commit = orjson.loads(began.body)
                while (  # noqa: ASYNC110
                    commit["start"] != self.start_id
                    and commit["checkpoint"] > restored
                    and time.time() < commit["at"] + LONGEST_COMMIT
                    and await self.stored_commits(commit["subtask"]) < began.version
                ):
                    await asyncio.sleep(0.1)

    async def stored_commits(self, subtask: int) -> int:
        """How many of a subtask's commits the store holds whole."""
        counters = await self.store.get(
            [self._counter_id("began", subtask), self._counter_id("ended", subtask)]
        )
        return min(counter.version for counter in counters) if len(counters) == 2 else 0

    async def check(self) -> None:
        """Raises unless this start is still the writer, and the store still has its commits."""
        claim_id = point_id("writer", self.job)
        counter_ids = [self._counter_id(event, self.subtask) for event in ("opened", "ended")]
        found = {point.id: point for point in await self.store.get([claim_id, *counter_ids])}
        starts = orjson.loads(found[claim_id].body)["starts"] if claim_id in found else []
        opened, ended = (found[i].version if i in found else 0 for i in counter_ids)
        if self.start_id in starts[1:]:
            raise FencedError(self.job)
        if self.start_id not in starts or ended < self.commits:
            raise RolledBackError(self.job)
        if opened > self._opening:
            raise ZombieError("This subtask has been started again elsewhere, so this copy of it stops.")

    async def begin_commit(self, checkpoint: int) -> None:
        """Each counter is read after the other is written, so a rollback at any moment shows in one."""
        body = {"start": self.start_id, "subtask": self.subtask, "checkpoint": checkpoint, "at": time.time()}
        await self._write(self._counter_id("began", self.subtask), self.commits + 1, body, self._began)
        await self.check()

    async def end_commit(self) -> None:
        await self._write(self._counter_id("ended", self.subtask), self.commits + 1, {})
        if await self.stored_commits(self.subtask) <= self.commits:
            raise RolledBackError(self.job)
        self.commits += 1

    @property
    def _began(self) -> Tagged:
        return Tagged({point_id("began", self.job)})

    def _counter_id(self, event: str, subtask: int) -> str:
        return point_id("commits", self.job, subtask, event)

    async def _write(
        self, identifier: str, version: int, body: dict[str, Any], tagged: Tagged | None = None
    ) -> None:
        owner, tags = owner_of(self.job, None), frozenset(tagged.tags if tagged else ())
        await self.store.write(
            [Point(identifier, version, BOOKKEEPING, owner, orjson.dumps(body).decode(), tags)]
        )
