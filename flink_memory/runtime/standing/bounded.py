"""Whether a PyFlink or Java program that read a bounded input came to its end.

Nothing is known of such an input, so each start takes it as new. After an interruption that would store the
same records twice. So each subtask keeps one point, which says whether it has written and has ended.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

from flink_memory.errors import RestoreError
from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.runtime.standing import bookmarks
from flink_memory.runtime.standing.rules import OVERRIDE
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Ids, Tagged
from flink_memory.stores.point import Point


@dataclass(frozen=True)
class _Progress:
    start_id: str
    subtask: int
    wrote: bool = False
    ended: bool = False


class BoundedProgram:
    def __init__(self, store: VectorStore, job: str, start_id: str, subtask: int) -> None:
        self._store, self._job = store, job
        self._own = _Progress(start_id, subtask)
        self._tag = point_id("bounded program", job)

    async def check(self) -> None:
        """Refuse a start, or a failover, that has no checkpoint and would repeat stored records."""
        own = self._own
        # The start's other subtasks may be at work already.
        before = [p for p in await self._stored() if p.start_id != own.start_id or p.subtask == own.subtask]
        if {p.start_id for p in before if p.wrote} & {p.start_id for p in before if not p.ended}:
            raise RestoreError(
                "This job cannot go on from where its memory stands: a program was interrupted after it had "
                "stored a part of a bounded input, and only a checkpoint knows which part.\n"
                "To lose and repeat nothing, restore its last checkpoint with `flink run -s PATH`. It has "
                "one if it sets execution.checkpointing.interval and execution.checkpointing.dir.\n"
                f"To take this program's input as new, set {OVERRIDE} for one start."
            )

    async def begin(self, *, restored: bool) -> None:
        """Take the place of earlier starts."""
        await self._write(replace(self._own, wrote=restored))
        if earlier := {self._id(p) for p in await self._stored() if p.start_id != self._own.start_id}:
            await self._store.remove(Ids(earlier))

    async def note_writing(self) -> None:
        if not self._own.wrote:
            await self._write(replace(self._own, wrote=True))

    async def note_end(self) -> None:
        if not self._own.ended:
            await self._write(replace(self._own, ended=True))

    async def _stored(self) -> list[_Progress]:
        pages = self._store.scan(Tagged({self._tag}))
        return [_Progress(**bookmarks.decoded(point.body)) async for page in pages for point in page]

    async def _write(self, own: _Progress) -> None:
        version, body = 1 + own.wrote + 2 * own.ended, bookmarks.encoded(asdict(own))
        owner, tags = owner_of(self._job, None), frozenset({self._tag})
        await self._store.write([Point(self._id(own), version, BOOKKEEPING, owner, body, tags)])
        self._own = own

    def _id(self, progress: _Progress) -> str:
        return point_id(self._tag, progress.start_id, progress.subtask)
