"""Tells the new rows of a table that ends from those that the memory has read.

Such a table delivers all its rows at each reading, in any order. So each distinct row has a *mark* in the
store, which counts how often it has come and has run. The mark is committed with the changes of its run.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from flink_memory.memory.storage.changes import Change
from flink_memory.memory.storage.ids import owner_of, point_id
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Journal
from flink_memory.memory.types.hashing import digest
from flink_memory.runtime.formats.wire import Request
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Scope


class Reading(NamedTuple):
    """One reading of a table. A reading has the number of the start that began it."""

    number: int
    #: The first reading since the table was last taken as unread, and the last that came to its end.
    first: int
    whole: int


@dataclass
class Mark:
    #: A hash of the key and the row.
    of: str
    #: The last reading that had the row, and how many such rows it has had.
    reading: int = 0
    met: int = 0
    #: How many of them have run since the table was last taken as unread.
    ran: int = 0
    #: How many the job has known, with or without `--fresh`, and when the last of those first came.
    known: int = 0
    known_at: int = 0

    def change(self, job: str, table: str, version: int) -> Change:
        """The job owns it, so it names no key and outlasts a `forget`. No read of a key need hide it."""
        scope, body = _scope(job, table), orjson.dumps(self).decode()
        return Change(point_id(scope, self.of), version, scope, owner_of(job, None), body, fresh=True)


def _scope(job: str, table: str) -> str:
    return point_id("rows", job, table)


async def stored(store: VectorStore, job: str, table: str) -> AsyncIterator[list[Mark]]:
    async for page in store.scan(Scope(_scope(job, table))):
        yield [Mark(**orjson.loads(point.body)) for point in page]


async def was_read(engine: Engine, journal: Journal, reading: Reading, request: Request) -> bool:
    """Also gives the request its marks and, if the row has come before, the time of that.

    A row that has left the table is news when it returns, as a customer's old city is. A dated one is so only
    if another of its key and time has come meanwhile, which a second mark tells.
    """
    assert request.row is not None
    job, table = engine.job, request.row.table

    async def read(*what: object) -> tuple[Mark, int]:
        mark_id = point_id(_scope(job, table), of := digest(request.key, *what))
        pending = journal.of(owner_of(job, request.key))
        change = pending.by_id.get(mark_id) if pending else None
        point = change or next(iter(await engine.store.get([mark_id])), None)
        return (Mark(**orjson.loads(point.body)), point.version) if point else (Mark(of), 0)

    (mark, version), is_dated = await read(request.row.hash), request.timestamp is not None
    if mark.reading < reading.first:
        mark.ran = 0
    elif mark.reading == reading.whole and not is_dated:
        mark.ran = mark.known = mark.met
    elif mark.reading < reading.whole and (
        not is_dated or mark.reading < (await read("time", request.timestamp))[0].reading
    ):
        mark.ran = 0
    mark.reading, mark.met = reading.number, mark.met + 1 if mark.reading == reading.number else 1
    if mark.met > mark.known:
        mark.known, mark.known_at = mark.met, 1000 * request.arrival
    else:
        request.first_arrival = mark.known_at
    has_run, mark.ran = mark.met <= mark.ran, max(mark.met, mark.ran)
    request.marks = [mark.change(job, table, version + 1)]
    if is_dated and reading.whole and not has_run:
        time, version = await read("time", request.timestamp)
        request.marks.append(Mark(time.of, reading.number).change(job, table, version + 1))
    return has_run
