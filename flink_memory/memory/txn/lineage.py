"""The store's note of which job wrote it last, and at which checkpoint."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import orjson

from flink_memory.errors import RestoreError
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.stores.base import VectorStore
from flink_memory.stores.point import Point

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lineage:
    """A fresh start and every restore that descends from it."""

    job: str
    id: str
    #: One more than that of the lineage which wrote the store before.
    epoch: int
    #: The last checkpoint that changed the store; 0 before the first.
    checkpoint: int = 0

    @classmethod
    async def stored(cls, store: VectorStore, job: str) -> Lineage | None:
        points = await store.get([point_id("lineage", job)])
        return cls(**orjson.loads(points[0].body)) if points else None

    @classmethod
    async def begin(cls, store: VectorStore, job: str, start_id: str) -> Lineage:
        """A fresh start keeps the memory, and treats its input as new."""
        stored = await cls.stored(store, job)
        if stored and stored.id == start_id:
            return stored
        return cls(job, start_id, stored.epoch + 1 if stored else 1)

    async def resume(
        self,
        store: VectorStore,
        checkpoint: int,
        start_id: str,
        *,
        allow_mismatch: bool,
        lacks_commits: bool = False,
        paused_at: int | None = None,
    ) -> Lineage:
        """Go on from a restored checkpoint, if the store is as that checkpoint left it.

        `paused_at` is this lineage's last commit, if whatever has written the store since read other inputs.
        After such a writer, the lineage goes on in a new epoch.
        """
        stored = await self.stored(store, self.job)
        if stored and stored.id != self.id and stored.epoch >= self.epoch and paused_at is not None:
            resumed = replace(self, epoch=stored.epoch + 1, checkpoint=0)
            stored = replace(self, checkpoint=max(paused_at, self.checkpoint))
        else:
            resumed = stored if stored and stored.id == self.id and stored.epoch > self.epoch else self
        if (problem := self._mismatch(stored, checkpoint, lacks_commits)) is None:
            return resumed
        if not allow_mismatch:
            raise RestoreError(
                f"Cannot restore job {self.job!r} from checkpoint {checkpoint}: {problem} To go on all the "
                "same, and give up exactly-once for this restore, set agent.allow-store-mismatch: true."
            )
        log.warning("Restoring job %r from checkpoint %d, although %s", self.job, checkpoint, problem)
        return await self.begin(store, self.job, start_id)

    def _mismatch(self, stored: Lineage | None, checkpoint: int, lacks_commits: bool) -> str | None:
        if stored is None or stored.epoch < self.epoch:
            if self.checkpoint:
                return (
                    "the store lacks what the job had committed. "
                    "Point the job at the store that it was using."
                )
        elif stored.id != self.id:
            return (
                "a later start of the job has written to the store. Restore from a savepoint of that start."
            )
        elif stored.checkpoint > checkpoint:
            return (
                f"it is behind the store, which holds checkpoint {stored.checkpoint}, so replayed events "
                "would see their future. Restore from the latest checkpoint, or from a savepoint taken with "
                "`flink stop`."
            )
        elif stored.checkpoint < self.checkpoint or lacks_commits:
            return "the store is older than the checkpoint. Restore the store from a later backup."
        return None

    async def record(self, store: VectorStore, checkpoint: int) -> Lineage:
        """Note a commit. This comes before its points, so that the note is never behind them."""
        noted = replace(self, checkpoint=checkpoint)
        version = (self.epoch << 36) + checkpoint
        body = orjson.dumps(noted).decode()
        await store.write(
            [Point(point_id("lineage", self.job), version, BOOKKEEPING, owner_of(self.job, None), body)]
        )
        return noted


def imported(job: str) -> Point:
    """Says that the memory holds what a job read into another store."""
    return Point(point_id("imported", job), 1, BOOKKEEPING, owner_of(job, None), "{}")


async def has_read_input(store: VectorStore, job: str) -> bool:
    return bool(await store.get([point_id("lineage", job), imported(job).id]))
