"""One key's view of the store, with its journal and its own changes laid over it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import NamedTuple, Protocol

from flink_memory.errors import InputError, RunClosedError
from flink_memory.memory.storage import cutoffs, generations, tombstones
from flink_memory.memory.storage.changes import MAX_VERSION, Change, Changes, VersionStep
from flink_memory.memory.storage.cutoffs import NEVER, Cutoff
from flink_memory.memory.storage.ids import (
    BOOKKEEPING,
    FORGOTTEN_AT,
    catalog_of,
    edit_counter_id,
    key_header_id,
    owner_of,
    set_header_id,
)
from flink_memory.memory.storage.key_headers import OUTSIDE_RAISE, KeyHeader, caught_up
from flink_memory.memory.storage.records import Record
from flink_memory.memory.txn import notices
from flink_memory.memory.txn.commit import cascade_erasures
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.feed import Cause, Row
from flink_memory.memory.txn.journal import Entry, Journal, KeyJournal
from flink_memory.memory.txn.notices import Notice
from flink_memory.memory.txn.recorder import Recorder
from flink_memory.memory.types.keys import tenant_of
from flink_memory.memory.types.timers import Timer
from flink_memory.stores.filters import Ids, Owner, Scope, Where, conjuncts
from flink_memory.stores.point import Point, Vector

#: How far a producer's clock may be ahead of ours, in microseconds, before its times count as future.
CLOCK_SKEW = 60 * 10**6
_NO_JOURNAL = KeyJournal()


class Task(NamedTuple):
    """Work that a set needs, or a timer's name. It holds no text: what to do is read from the set."""

    kind: str
    set_name: str


class Session(Protocol):
    """What a handle is bound to. In a job it is the run's transaction; a client makes one for each call."""

    engine: Engine
    #: The canonical key.
    key: str

    @property
    def now(self) -> int: ...

    @property
    def offset(self) -> int:
        """The offset from UTC, in seconds, with which `now` was given."""

    def operation(self) -> AbstractAsyncContextManager[Transaction]: ...


class Transaction:
    """With no journal, this is a writer outside the job, whose changes win over the job's pending ones."""

    def __init__(
        self, engine: Engine, key: str, now: int, journal: Journal | None = None, arrival: int | None = None
    ) -> None:
        self.engine = engine
        self.key = key
        self.now = now
        #: The offset from UTC, in seconds, with which `now` was given.
        self.offset = 0
        #: When the run's record came to the operator, by the wall clock.
        self.arrival = now if arrival is None else arrival
        #: What expires by this time is gone. A record dated after its own `arrival` does not move it further.
        self.expiry_clock = min(now, self.arrival)
        #: What is dated after this is in the future.
        self.horizon = self.expiry_clock + CLOCK_SKEW
        #: The time of the run's record, which a `forget` in the run makes the key's cutoff.
        self.dated = self.expiry_clock
        #: The event time of the run's record, if it has one.
        self.event_time: int | None = None
        #: Whether the run's record is a request to forget that was carried out before, and is read again.
        self.repeats_forget = False
        self.owner = owner_of(engine.job, key)
        self.outside = journal is None
        self.step = VersionStep.OUTSIDE if self.outside else VersionStep.JOB
        self.tasks: dict[Task, None] = {}
        #: Work that waits for a time. The run keeps these, like the tasks.
        self.timers: dict[Task, Timer] = {}
        #: The ids of points that the caller named. Another writer may be making the same point, unseen.
        self.named_ids: set[str] = set()
        #: Whether the key has short-term memory, which the run keeps and `on_forget` drops.
        self.has_state: Callable[[], bool] = lambda: False
        self.on_forget: Callable[[], None] = lambda: None
        self._journal = journal
        self._own = Changes()
        self.recorder = Recorder(self._own.by_id)
        #: Whether the job has a change feed. A client finds that out with the key's generation.
        self.has_feed = engine.has_feed and not self.outside
        self._headers: dict[str, Point | None] = {}
        #: The headers that the store lacked, each with how far the journal had been committed by then.
        self._unstored: dict[str, int] = {}
        self._header_of_scope: dict[str, str] = {}
        self._raised: set[str] = set()
        self._key_header_id = key_header_id(self.owner)
        tenant = tenant_of(key)
        self._tenant_header_id = key_header_id(owner_of(engine.job, tenant)) if tenant else ""
        #: The key's, and then its tenant's.
        self._cutoff_ids = [cutoffs.cutoff_id(engine.job, cutoffs.hash_of(k)) for k in (key, tenant) if k]
        self._edit_counter_id = edit_counter_id(self.owner)
        self._lock = asyncio.Lock()
        self._undo: dict[str, Change | None] = {}
        self._unembedded: dict[str, tuple[str, bool]] = {}
        self._before: tuple[dict[Task, None], dict[Task, Timer], int] = ({}, {}, 0)
        self._closed = False

    def operation(self) -> AbstractAsyncContextManager[Transaction]:
        """One step that happens whole or not at all, and alone. Never call a chat model inside it."""
        return self

    async def __aenter__(self) -> Transaction:
        await self._lock.acquire()
        if self._closed:
            self._lock.release()
            self.check_open()
        self._before = dict(self.tasks), dict(self.timers), len(self.recorder.rows)
        return self

    async def __aexit__(self, error: type[BaseException] | None, *details: object) -> None:
        whole = False
        try:
            if error is None:
                if self._unembedded:
                    await self._embed()
                self.check_open()
                self.make_rows("action")
                whole = True
        finally:
            if not whole:
                self._roll_back()
            self._undo.clear()
            self._unembedded.clear()
            self._lock.release()

    def _roll_back(self) -> None:
        for point_id, earlier in self._undo.items():
            if earlier:
                self._own.put(earlier)
            else:
                self._own.discard(point_id)
        tasks, timers, rows = self._before
        self.tasks.clear()
        self.tasks.update(tasks)
        self.timers.clear()
        self.timers.update(timers)
        self.recorder.roll_back(rows)

    def check_open(self) -> None:
        if self._closed:
            raise RunClosedError("This run has ended. Use the context that the current action was given.")

    # Reading. A read takes its view of the journal before it waits for the store: a commit may come between.

    async def generation(self, first_set: str | None = None) -> int:
        """How often the key has been forgotten. `first_set` saves a round trip for that set's header."""
        if self._key_header_id not in self._headers:
            also = [] if first_set is None else [set_header_id(self.owner, 0, first_set)]
            also += [self._tenant_header_id] if self._tenant_header_id else []
            also += [notices.switch_id(self.engine.job)] if self.outside else []
            await self._read_headers([self._key_header_id, self._edit_counter_id, *self._cutoff_ids, *also])
            if self.outside:
                self.has_feed = notices.is_on(self._headers.pop(also[-1]))
            await self._drop_overtaken_changes()
        return generations.generation(await self.header(self._key_header_id))

    @property
    def found_generation(self) -> int:
        """What `generation` gave before the transaction wrote anything."""
        return generations.generation(self._headers[self._key_header_id])

    async def cutoff(self) -> Cutoff:
        """As the transaction found it, together with that of the key's tenant."""
        await self.generation()
        found = cutoffs.NONE
        for header_id, cutoff_id in zip(
            (self._key_header_id, self._tenant_header_id), self._cutoff_ids, strict=False
        ):
            point = self._headers[cutoff_id]
            if KeyHeader.read(self._headers[header_id]).cutoff_version > (point.version if point else 0):
                await self._read_headers([cutoff_id])  # A `forget` came in the middle of the first read.
            if point := self._headers[cutoff_id]:
                found = (
                    Cutoff.read(point)
                    if header_id == self._key_header_id
                    else found.under(Cutoff.read(point))
                )
        return found

    async def read_afresh(self) -> None:
        """See every edit that a client has finished by now. Nothing must have been written yet."""
        self._headers.clear()
        if (journal := self._key_journal()) is not _NO_JOURNAL:
            journal.edits_seen = -1
        await self.generation()

    async def header(self, header_id: str) -> Point | None:
        if header_id not in self._headers:
            await self._read_headers([header_id])
        return self._own.by_id.get(header_id) or self._headers[header_id]

    def note_scope(self, scope: str, header_id: str, set_name: str) -> None:
        """Say which header a key's own scope has. Until that is committed, the store need not be searched."""
        self._header_of_scope[scope] = header_id
        if self.has_feed and set_name:
            self.recorder.sets[scope] = set_name

    async def get(self, ids: Collection[str]) -> dict[str, Point]:
        """Tombstones included."""
        found: dict[str, Point] = {i: change for i in ids if (change := self._pending(i))}
        if missing := [i for i in ids if i not in found]:
            found.update((point.id, point) for point in await self.engine.store.get(missing))
        return found

    async def scan(self, where: Where) -> list[Point]:
        found: dict[str, Point] = {change.id: change for change in self._matching(where)}
        if self._is_uncommitted(where):
            return list(found.values())
        in_journal, own = self._key_journal().rewritten, self._own.rewritten
        async for page in self.engine.store.scan(where):
            for point in page:
                if point.id not in in_journal and point.id not in own:
                    found.setdefault(point.id, point)
        return list(found.values())

    async def first(self, where: Where, limit: int, *, descending: bool) -> list[Point]:
        """Points among which are the first `limit`, as `VectorStore.first` sorts them."""
        pending, rest = self.split(where)
        stored = [] if rest is None else await self.engine.store.first(rest, limit, descending=descending)
        return list({point.id: point for point in (*stored, *pending)}.values())

    async def count(self, where: Where) -> int:
        pending, rest = self.split(where)
        if rest is None:
            return len(pending)
        # A fresh change is in the store too between its commit and its release.
        fresh = {change.id for change in pending if change.fresh}
        return len(pending) + await self.engine.store.count(rest & ~Ids(fresh) if fresh else rest)

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        pending, rest = self.split(where)
        scores = {} if rest is None else await self.engine.store.nearest(vector, rest, limit)
        if not pending:
            return scores
        scores.update((c.id, float(c.vector @ vector)) for c in pending if c.vector is not None)
        return dict(sorted(scores.items(), key=lambda hit: -hit[1])[:limit])

    def split(self, where: Where) -> tuple[list[Change], Where | None]:
        """The pending matches, and the condition that finds the others in the store, if it can have any."""
        if self._is_uncommitted(where):
            return self._matching(where), None
        hidden = self._key_journal().rewritten | self._own.rewritten
        return self._matching(where), (where & ~Ids(hidden) if hidden else where)

    def _is_uncommitted(self, where: Where) -> bool:
        """A header is written before its set's points, which stay in the journal until their release."""
        if self._journal is None or not isinstance(first := next(iter(conjuncts(where)), None), Scope):
            return False
        return self._unstored.get(self._header_of_scope.get(first.scope, "")) == self._journal.released

    def _key_journal(self) -> KeyJournal:
        return (self._journal is not None and self._journal.of(self.owner)) or _NO_JOURNAL

    def _pending(self, point_id: str) -> Change | None:
        return self._own.by_id.get(point_id) or self._key_journal().by_id.get(point_id)

    def _matching(self, where: Where) -> list[Change]:
        pending = self._key_journal().matching(where)
        if own := self._own.by_id:
            pending = [change for change in pending if change.id not in own] + self._own.matching(where)
        return pending

    async def _read_headers(self, ids: list[str]) -> None:
        journal = self._key_journal().by_id
        found: dict[str, Point | None] = {i: journal.get(i) for i in ids}
        unstored = dict.fromkeys(ids, 0 if self._journal is None else self._journal.released)
        stored = {point.id: point for point in await self.engine.store.get(ids)}
        if (tenant := stored.get(self._tenant_header_id)) and (
            header := caught_up(self.owner, stored.get(self._key_header_id), tenant)
        ):
            stored[header.id] = header
        for point in stored.values():
            del unstored[point.id]
            if not (pending := found[point.id]) or pending.version < point.version:
                found[point.id] = point
        self._headers.update(found)
        self._unstored.update(unstored)

    async def _drop_overtaken_changes(self) -> None:
        """Stop reading the journal's changes that a client has overtaken. The store would refuse them."""
        journal, mark = self._key_journal(), self.edit_counter()
        if journal.by_id and mark != journal.edits_seen:
            last, changes = journal.last, dict(journal.by_id)
            self._unstored.clear()
            await cascade_erasures(self.engine.store, changes.values(), self._feed_keys())
            for point in await self.engine.store.get(changes):
                if (pending := journal.by_id.get(point.id)) and pending.version < point.version:
                    journal.discard(point.id)
            if journal.last == last:
                journal.edits_seen = mark

    def _feed_keys(self) -> dict[str, tuple[str, str]]:
        return {self.owner: (self.engine.job, self.key)} if self.has_feed else {}

    def edit_counter(self) -> int:
        """A number that rises whenever a client changes or erases a point of this key: that edit's time."""
        mark = self._headers.get(self._edit_counter_id)
        return mark.version if mark else 0

    # Writing

    def put(
        self,
        change: Change,
        base: Point | None,
        record_id: str = "",
        *,
        embed: str | None = None,
        same: bool = False,
    ) -> None:
        """Replace `base`, as it was read, with `change`, whose version is at first only its `VersionStep`.

        The vector of `embed` is added when the operation ends. `same` says that `base` has that vector.
        """
        own = self._own.by_id.get(change.id)
        base = own or base
        change.version += base.version if base else 0
        if change.version > MAX_VERSION:
            raise InputError(
                "This id, set or key has been erased or rewritten more often than its version can count. "
                "Go on under another name."
            )
        change.fresh = own.fresh if own else base is None
        waiting = self._unembedded.pop(change.id, None)
        if embed is not None:
            if same and base:
                change.vector = base.vector
            if change.vector is None:
                self._unembedded[change.id] = (embed, same and (waiting is None or waiting[1]))
        if change.body and isinstance(base, Change):
            change.parents = change.parents or base.parents
        self._undo.setdefault(change.id, own)
        self._own.put(change)
        self.recorder.note(change, record_id, base)

    def make_rows(self, cause: Cause) -> None:
        """Put what was written since the last call on the feed. A client's rows are made by the job."""
        if not self.outside:
            self.recorder.make_rows(cause, self.now)

    def note_erasure(self, set_name: str | None) -> None:
        """Of a whole set, or with None of the whole key."""
        if self.has_feed:
            self.make_rows("action")
            self.recorder.rows.append(Row("erased", "action", self.now, set_name))

    def next_generation(self, generation: int) -> int:
        return generation + (OUTSIDE_RAISE if self.outside else 1)

    def raise_generation(self, header: Change, base: Point | None) -> None:
        """Write a header so that it wins over ordinary writes, and a client's raise wins over a job's."""
        header.version = VersionStep.ERASE if self.outside else VersionStep.OUTSIDE
        self.put(header, base)
        self._raised.add(header.id)

    async def forget(self, *, cut_off: bool = True) -> None:
        """Erase the key, and keep the records that its memories came from out of it.

        With `cut_off`, that holds for all the records that are dated before now.
        """
        in_force = await self.cutoff()
        cutoff, stored = await self._own_cutoff()
        remembered = await self._remembered()
        dates = {date for records in remembered.values() for r in records for date in cutoffs.dates_of(r)}
        if self.outside and self.has_feed:
            await self._outline(remembered)
        if self.event_time is not None:
            is_known = self.event_time in (cutoff.time, cutoff.lifted)
            self.repeats_forget |= is_known and any(date > self.event_time for date in dates)
            # Short-term memory has no dates, so it may be as late as the request.
            if self.has_state() or self.event_time > self.dated:
                dates.add(self.event_time)
        if cut_off and self.outside:
            # It passes the cutoff before it even if the clock has not moved, as a test's does not.
            moment = max(self.now, in_force.time, cutoff.lifted) + 1
            cutoff = replace(cutoff, time=moment, outside_time=moment)
        elif cut_off:
            cutoff = replace(cutoff, time=max(self.dated, cutoff.time))
        later = [date for date in dates if date >= max(cutoff.time, in_force.time)]

        header = KeyHeader.read(base := await self.header(self._key_header_id))
        header = replace(header, generation=self.next_generation(header.generation), inherited=False)
        if cut_off or later:
            cutoff = replace(cutoff.with_dates(later), forgotten_at=self.engine.wall_time())
            self.put(change := cutoff.change(self.engine.job, self.step), stored)
            header = replace(header, cutoff_version=change.version)
        change = header.change(self.owner, VersionStep.TOUCH)
        if self.outside:
            change.numbers = {FORGOTTEN_AT: self.engine.wall_time()}
        self.raise_generation(change, base)
        self.tasks.clear()
        self.timers.clear()
        self.note_erasure(None)
        self.on_forget()

    async def lift_cutoff(self) -> bool:
        """Returns whether there was one. The step is the lowest, so that a `forget` under way still wins."""
        if (in_force := await self.cutoff()).time == NEVER:
            return False
        cutoff, stored = await self._own_cutoff()
        cutoff = replace(cutoff, time=NEVER, outside_time=NEVER, spans=(), lifted=in_force.time)
        if self._tenant_header_id and (tenant := self._headers[self._cutoff_ids[1]]):
            cutoff = replace(cutoff, tenant_lifted=Cutoff.read(tenant).time)
        self.put(cutoff.change(self.engine.job, VersionStep.TOUCH), stored)
        return True

    async def _own_cutoff(self) -> tuple[Cutoff, Point | None]:
        point = await self.header(self._cutoff_ids[0])
        return Cutoff.read(point) if point else Cutoff.blank(self.key), point

    async def _remembered(self) -> dict[str, list[Record]]:
        """All the key's records, by scope. They include those that its tenant's `forget` has just hidden."""
        found: dict[str, list[Record]] = {}
        for point in await self.scan(
            Owner(self.owner) & ~Scope(BOOKKEEPING) & ~Scope(catalog_of(self.engine.job))
        ):
            if point.body:
                found.setdefault(point.scope, []).append(Record.read(point))
        return found

    async def _outline(self, remembered: dict[str, list[Record]]) -> None:
        for point in await self.scan(Owner(self.owner) & Scope(catalog_of(self.engine.job))):
            if point.body:
                header = generations.SetHeader.read(point)
                scope = generations.scope_of(point.id, header.generation)
                self.recorder.emptied += notices.outlines(scope, header.name, remembered.get(scope, ()))

    async def _embed(self) -> None:
        waiting = dict(self._unembedded)
        if unchanged := [i for i, (_, same) in waiting.items() if same]:
            for point in await self.engine.store.get(unchanged, whole=True):
                if point.vector is not None:
                    self._own.by_id[point.id].vector = point.vector
                    del waiting[point.id]
        if waiting:
            vectors = await self.engine.vectors([text for text, _ in waiting.values()])
            for point_id, vector in zip(waiting, vectors, strict=True):
                self._own.by_id[point_id].vector = vector

    # Ending

    def abandon(self) -> None:
        self._closed = True

    async def finish(self) -> Entry | None:
        """Close, and give what changed. An operation that is still under way is waited for."""
        async with self._lock:
            self._closed = True
        for header_id in self._raised:
            if (header := self._own.by_id.get(header_id)) and (obsolete := generations.erased_by(header)):
                for change in self._own.matching(obsolete):
                    self._own.discard(change.id)
        changes = list(self._own.by_id.values())
        if not changes and not self.recorder.everything:
            return None
        for change in changes:
            if not change.body:
                tombstones.stamp(change, self.engine.job, self.engine.wall_time())
        mark, notice = self.edit_counter(), self._notice()
        if notice or (self.outside and any(map(self._may_overtake_the_job, changes))):
            version = max(time.time_ns() // 1000, mark + 1)
            changes.append(Change(self._edit_counter_id, version, BOOKKEEPING, self.owner, "{}"))
        header_ids = [i for i in self._headers if i != self._edit_counter_id and i not in self._cutoff_ids]
        entry = Entry(self.owner, changes, header_ids, list(self._raised), self.engine.encoder.vectors_name)
        entry.feed_key, entry.edits_seen, entry.notice = self._feed_keys().get(self.owner), mark, notice
        return entry

    def _notice(self) -> Notice | None:
        if not (self.outside and self.has_feed):
            return None
        records, erased = self.recorder.noted(), [row.set for row in self.recorder.rows]
        notice = Notice(self.engine.job, self.key, self.now, self.engine.wall_time(), records, erased)
        notice.everything, notice.removed = self.recorder.everything, self.recorder.removed()
        return notice if records or erased or notice.everything else None

    def _may_overtake_the_job(self, change: Change) -> bool:
        """Whether a job's journal may hold the point that this change erases or replaces."""
        return (
            not change.body or change.id in self.named_ids or not (change.fresh or change.id in self._headers)
        )

    def earliest(self, *names: str) -> int | None:
        """The earliest time that the points of this transaction have under one of these names."""
        own = [change.numbers for change in self._own.by_id.values()]
        return min((int(n[name]) for n in own for name in names if name in n), default=None)
