"""One key's view of the store, with its journal and its own changes laid over it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple, Protocol, TypeVar

from flink_memory.errors import InputError, RunClosedError, StoreError
from flink_memory.memory.storage import generations, tombstones
from flink_memory.memory.storage.changes import MAX_VERSION, Change, Changes, VersionStep
from flink_memory.memory.storage.ids import (
    head_id,
    owner_of,
    set_header_id,
)
from flink_memory.memory.storage.key_headers import OUTSIDE_RAISE, caught_up
from flink_memory.memory.txn import heads, notices
from flink_memory.memory.txn.commit import cascade_erasures
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.feed import Cause, Row
from flink_memory.memory.txn.forgetting import Forgetting
from flink_memory.memory.txn.heads import Head
from flink_memory.memory.txn.journal import Entry, Journal, KeyJournal
from flink_memory.memory.txn.notices import Notice
from flink_memory.memory.txn.rebuilds import FENCE_ID, Fence
from flink_memory.memory.txn.recorder import Recorder
from flink_memory.memory.types.timers import Timer
from flink_memory.stores.filters import Ids, Scope, Where, conjuncts
from flink_memory.stores.point import Point, Vector

T = TypeVar("T")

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

    async def transact(self, work: Callable[[], Awaitable[T]], *, mostly_reads: bool = False) -> T:
        """Have all the operations that `work` makes on this session take effect together.

        If another process has written the key meanwhile, `work` runs again. So it must call no chat model,
        and change nothing else. With `mostly_reads`, a first attempt that finds nothing to write costs less.
        """


class Transaction(Forgetting):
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
        self.owner = owner_of(engine.job, key)
        self.outside = journal is None
        super().__init__()
        self.step = VersionStep.OUTSIDE if self.outside else VersionStep.JOB
        self.tasks: dict[Task, None] = {}
        #: Work that waits for a time. The run keeps these, like the tasks.
        self.timers: dict[Task, Timer] = {}
        #: The key's head, as `generation` found it.
        self.head = Head(self.owner)
        #: Whether its writes, if any, only note that something was read.
        self.only_touches = True
        #: Whether it leaves the job a notice.
        self.tells = False
        #: Whether a text on which the model fails is left to a background task, and whether one has failed.
        self.puts_off_failures = self.extraction_failed = False
        #: By text. A client's next attempt takes these over.
        self.vectors: dict[str, Vector] = {}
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
        self._lock = asyncio.Lock()
        self._undo: dict[str, Change | None] = {}
        self._unembedded: dict[str, tuple[str, bool]] = {}
        self._before: tuple[dict[Task, None], dict[Task, Timer], int] = ({}, {}, 0)
        self._closed = False

    def operation(self) -> AbstractAsyncContextManager[Transaction]:
        """One step that happens whole or not at all, and alone. Never call a chat model inside it."""
        return self

    async def transact(self, work: Callable[[], Awaitable[T]], *, mostly_reads: bool = False) -> T:
        """A run is one transaction already, and has no rival."""
        return await work()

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
            await self._read_behind_head([self._key_header_id, *self._cutoff_ids, *also])
            if self.outside:
                self.has_feed = notices.is_on(self._headers.pop(also[-1]))
            await self._drop_overtaken_changes()
        return generations.generation(await self.header(self._key_header_id))

    @property
    def found_generation(self) -> int:
        """What `generation` gave before the transaction wrote anything."""
        return generations.generation(self._headers[self._key_header_id])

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

    async def _read_behind_head(self, ids: list[str]) -> None:
        """A client's change that has its place, but is not all in the store yet, is applied first."""
        own_id = head_id(self.owner)
        await self._read_headers([*ids, own_id, FENCE_ID])
        self.head = Head.read(self.owner, self._headers.pop(own_id))
        (fence := Fence.read(self._headers.pop(FENCE_ID))).check_model(self.engine)
        if self.head.is_unfinished and not fence.stands:
            self._headers.clear()
            with suppress(*[StoreError] * self.outside):  # A client's API key may be one that only reads.
                await heads.finish(self.engine.store, self.head, fence)
            await self._read_headers(ids)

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
        journal, mark = self._key_journal(), self.head.version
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
        self.only_touches &= change.version == VersionStep.TOUCH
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

    async def _embed(self) -> None:
        waiting = dict(self._unembedded)
        if unchanged := [i for i, (_, same) in waiting.items() if same]:
            for point in await self.engine.store.get(unchanged, whole=True):
                if point.vector is not None:
                    self._own.by_id[point.id].vector = point.vector
                    del waiting[point.id]
        if texts := list(dict.fromkeys(text for text, _ in waiting.values() if text not in self.vectors)):
            self.vectors.update(zip(texts, await self.engine.vectors(texts), strict=True))
        for point_id, (text, _) in waiting.items():
            self._own.by_id[point_id].vector = self.vectors[text]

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
        if notice := self._notice():
            changes.append(notice.point())
            self.tells = True
        header_ids = [i for i in self._headers if i not in self._cutoff_ids]
        entry = Entry(self.owner, changes, header_ids, list(self._raised), self.engine.encoder.vectors_name)
        entry.feed_key, entry.edits_seen = self._feed_keys().get(self.owner), self.head.version
        return entry

    def _notice(self) -> Notice | None:
        if not (self.outside and self.has_feed):
            return None
        records, erased = self.recorder.noted(), [row.set for row in self.recorder.rows]
        notice = Notice(self.engine.job, self.key, self.now, self.engine.wall_time(), records, erased)
        notice.everything, notice.removed = self.recorder.everything, self.recorder.removed()
        return notice if records or erased or notice.everything else None

    def earliest(self, *names: str) -> int | None:
        """The earliest time that the points of this transaction have under one of these names."""
        own = [change.numbers for change in self._own.by_id.values()]
        return min((int(n[name]) for n in own for name in names if name in n), default=None)


async def operate(session: Session, work: Callable[[Transaction], Awaitable[T]]) -> T:
    """One operation, as a transaction. `work` may run again: see `Session.transact`."""

    async def attempt() -> T:
        async with session.operation() as tx:
            return await work(tx)

    return await session.transact(attempt)
