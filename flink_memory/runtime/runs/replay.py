"""Keeps a crash's replay from bringing back a forgotten key, if the records have no time of their own.

Such a record is dated by its arrival, and a replay makes it arrive again. Nothing tells it from a new one. So
for a while after a crash, it counts as older than any `forget` that came after the restored checkpoint.
"""

from __future__ import annotations

from dataclasses import dataclass

import orjson

from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.memory.txn.engine import Engine
from flink_memory.stores.point import Point

#: How long a replay is taken to last, in microseconds. It repeats about one checkpoint interval of work.
DURATION = 600 * 10**6


@dataclass
class Replay:
    """Times are those of the wall clock, in microseconds."""

    #: What arrived between these two times may arrive again.
    since: int = 0
    restart: int = 0

    async def begin(self, engine: Engine, start_id: str, saved: int | None) -> None:
        """`saved` is the restored checkpoint's `covered`. Without one, a failover repeats all of a start."""
        self.restart = engine.wall_time()
        self.since = await _first_start(engine, start_id, self.restart) if saved is None else saved

    def may_repeat(self, arrival: int, forgotten_at: int) -> bool:
        """Whether a record that arrives now may have arrived before that `forget` too."""
        return self.since <= forgotten_at < self.restart and arrival < self.restart + DURATION

    def covered(self, now: int) -> int:
        """The time before which no record arrived that a restore of the next checkpoint would repeat."""
        return self.since if self._is_under_way(now) else now

    def _is_under_way(self, now: int) -> bool:
        return self.since < self.restart and now < self.restart + DURATION


async def _first_start(engine: Engine, start_id: str, now: int) -> int:
    note_id = point_id("started", engine.job)
    stored = await engine.store.get([note_id])
    if stored and (note := orjson.loads(stored[0].body))["start"] == start_id:
        return int(note["at"])
    body = orjson.dumps({"start": start_id, "at": now}).decode()
    version = stored[0].version + 1 if stored else 1
    await engine.store.write([Point(note_id, version, BOOKKEEPING, owner_of(engine.job, None), body)])
    return now
