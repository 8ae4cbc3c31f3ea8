"""Tells the new rows of a table that ends from those that the memory has read.

Such a table delivers all its rows at each reading, in any order. So each distinct row has a *mark* in the
store, which counts how often it has come and has run. The mark is committed with the changes of its run.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import orjson

from flink_memory.memory.storage.changes import Change
from flink_memory.memory.storage.ids import owner_of, point_id
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Journal
from flink_memory.runtime.formats.wire import Request


class Reading(NamedTuple):
    """One reading of a table. A reading has the number of the start that began it."""

    number: int
    #: The first reading since the table was last taken as unread, and the last that came to its end.
    first: int
    whole: int


@dataclass
class _Mark:
    #: The last reading that had the row, and how many such rows it has had.
    reading: int = 0
    met: int = 0
    #: How many of them have run since the table was last taken as unread.
    ran: int = 0
    #: How many the job has known, with or without `--fresh`, and when the last of those first came.
    known: int = 0
    known_at: int = 0

    def carry_over(self, reading: Reading, *, dated: bool) -> None:
        """An undated row that had left the table is news when it returns, as a customer's old city is."""
        if not dated and self.reading <= reading.whole:
            self.ran = self.known = self.met if self.reading == reading.whole else 0
        if self.reading < reading.first:
            self.ran = 0
        self.reading, self.met = reading.number, 0


async def was_read(engine: Engine, journal: Journal, reading: Reading, request: Request) -> bool:
    """Also gives the request the row's next mark and, if the row has come before, the time of that."""
    assert request.row is not None
    scope = point_id("rows", engine.job, request.row.table)
    mark_id = point_id(scope, request.key, request.row.hash)
    pending = journal.of(owner_of(engine.job, request.key))
    point = (pending and pending.by_id.get(mark_id)) or next(iter(await engine.store.get([mark_id])), None)
    mark = _Mark(**orjson.loads(point.body)) if point else _Mark()
    if mark.reading != reading.number:
        mark.carry_over(reading, dated=request.timestamp is not None)
    mark.met += 1
    if mark.met > mark.known:
        mark.known, mark.known_at = mark.met, 1000 * request.arrival
    else:
        request.first_arrival = mark.known_at
    has_run, mark.ran = mark.met <= mark.ran, max(mark.met, mark.ran)
    # The job owns the mark, so it names no key and outlasts a `forget`. No read of a key need hide it.
    version, body = (point.version if point else 0) + 1, orjson.dumps(mark).decode()
    request.mark = Change(mark_id, version, scope, owner_of(engine.job, None), body, fresh=True)
    return has_run
