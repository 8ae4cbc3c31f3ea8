"""The rules by which a transaction forgets its key, and reads and lifts its cutoff."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flink_memory.memory.storage import cutoffs, generations
from flink_memory.memory.storage.changes import Change, VersionStep
from flink_memory.memory.storage.cutoffs import NEVER, Cutoff
from flink_memory.memory.storage.ids import (
    BOOKKEEPING,
    FORGOTTEN_AT,
    catalog_of,
    key_header_id,
    owner_of,
)
from flink_memory.memory.storage.key_headers import KeyHeader
from flink_memory.memory.storage.records import Record
from flink_memory.memory.txn import notices
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.recorder import Recorder
from flink_memory.memory.types.keys import tenant_of
from flink_memory.memory.types.timers import Timer
from flink_memory.stores.filters import Owner, Scope, Where
from flink_memory.stores.point import Point


class Forgetting(ABC):
    """A part of `Transaction`, which supplies these attributes and the abstract methods."""

    engine: Engine
    key: str
    owner: str
    now: int
    expiry_clock: int
    outside: bool
    has_feed: bool
    step: VersionStep
    tasks: dict[Any, None]
    timers: dict[Any, Timer]
    recorder: Recorder
    _headers: dict[str, Point | None]

    def __init__(self) -> None:
        engine, key = self.engine, self.key
        #: The time of the run's record, which a `forget` in the run makes the key's cutoff.
        self.dated = self.expiry_clock
        #: The event time of the run's record, if it has one.
        self.event_time: int | None = None
        #: Whether the run's record is a request to forget that was carried out before, and is read again.
        self.repeats_forget = False
        #: Whether the key has short-term memory, which the run keeps and `on_forget` drops.
        self.has_state: Callable[[], bool] = lambda: False
        self.on_forget: Callable[[], None] = lambda: None
        self._key_header_id = key_header_id(self.owner)
        tenant = tenant_of(key)
        self._tenant_header_id = key_header_id(owner_of(engine.job, tenant)) if tenant else ""
        #: The key's, and then its tenant's.
        self._cutoff_ids = [cutoffs.cutoff_id(engine.job, cutoffs.hash_of(k)) for k in (key, tenant) if k]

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

    @abstractmethod
    async def generation(self) -> int: ...

    @abstractmethod
    async def header(self, header_id: str) -> Point | None: ...

    @abstractmethod
    async def _read_headers(self, ids: list[str]) -> None: ...

    @abstractmethod
    async def scan(self, where: Where) -> list[Point]: ...

    @abstractmethod
    def put(self, change: Change, base: Point | None) -> None: ...

    @abstractmethod
    def next_generation(self, generation: int) -> int: ...

    @abstractmethod
    def raise_generation(self, header: Change, base: Point | None) -> None: ...

    @abstractmethod
    def note_erasure(self, set_name: str | None) -> None: ...
