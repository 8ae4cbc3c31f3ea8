"""One memory set, open inside one operation: its records as points, and back."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import orjson

from flink_memory.errors import InputError
from flink_memory.memory.storage import generations
from flink_memory.memory.storage.changes import ERASED_OUTSIDE, Change, VersionStep
from flink_memory.memory.storage.generations import SetHeader
from flink_memory.memory.storage.ids import (
    KEY_GENERATION,
    SET_GENERATION,
    catalog_of,
    owner_of,
    point_id,
    set_header_id,
)
from flink_memory.memory.storage.records import (
    CURRENT,
    FACT,
    ITEM,
    LISTED,
    RETRACTION,
    SCHEDULED,
    SEARCHED,
    SOURCE,
    VALID_FROM,
    VALID_TO,
    Record,
    sole_value_tag,
)
from flink_memory.memory.txn.admission import OWN_MASK, mask_record
from flink_memory.memory.txn.notices import outlines
from flink_memory.memory.txn.transaction import CLOCK_SKEW, Session, Transaction
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.masking import Mask, Redact
from flink_memory.memory.types.redaction import redact_contact_details
from flink_memory.memory.types.settings import SetSettings, missing_mask
from flink_memory.stores.filters import Compare, Ids, Owner, Scope, Tagged, Where
from flink_memory.stores.point import EXPIRES, ORDER, Point

T = TypeVar("T")

#: The hidden set that holds a key's documents. Users' sets cannot have this name.
DOCUMENTS = ""
_BEFORE_ALL = -(2**62)
_CURRENT_OR_SCHEDULED = Tagged({*CURRENT.tags, *SCHEDULED.tags})
#: The roles that wait for their date. An item stored as given is found whatever its date.
_DATED = (FACT, SOURCE, RETRACTION)


def head_tag(slot_tag: str) -> str:
    """On a slot's current facts and its retractions: all that a statement which comes in order needs."""
    return "h" + slot_tag


def summary_tag(summary_id: str) -> str:
    """On what a summary has replaced."""
    return "u" + digest(summary_id, size=12)


@dataclass(frozen=True)
class SetRef:
    """Which set a handle means, and the settings that it gets if it has to be made."""

    name: str
    wanted: SetSettings
    shared: bool = False
    #: The options that change the set's settings, from `SetSettings.given`.
    given: Mapping[str, Any] = field(default_factory=dict)
    #: Masks that apply beside the set's own: those of the set or the history that the words come from.
    masks: tuple[Redact, ...] = ()

    def mask(self, settings: SetSettings) -> Mask:
        """A store knows only that a set has a function of the user's, so that comes from the handle."""
        given = self.wanted.redact if settings.redact is missing_mask else None
        return Mask(given or settings.redact, *self.masks)


class OpenSet:
    def __init__(
        self, tx: Transaction, ref: SetRef, key_generation: int, header_id: str, point: Point | None
    ):
        self.tx = tx
        self.name = ref.name
        self.shared = ref.shared
        self.key_generation = key_generation
        self.header_id = header_id
        self.header = (
            SetHeader.read(point) if point else SetHeader(ref.name, None if ref.shared else tx.key, None)
        )
        # A purge leaves a deleted set's header with no name and no key.
        self.header.name, self.header.key = ref.name, None if ref.shared else tx.key
        self.exists = self.header.settings is not None
        self._before = SetSettings.from_stored(self.header.settings) if self.header.settings else ref.wanted
        self.settings = self._before.changed(ref.given)
        self.scope = generations.scope_of(header_id, self.header.generation)
        if not ref.shared:
            tx.note_scope(self.scope, header_id, ref.name)
        self._header_point = point
        if not self.exists:
            self.header.present, self.header.ordered = _BEFORE_ALL, True
        #: The step with which `close` is to write the header, if it has changed.
        self._header_step: VersionStep | None = None
        #: In a set of format 1, the records that lack the tag `SCHEDULED` and would have it.
        self._untagged: list[Record] = []
        self._ref = ref
        #: The ids of the new records that are masked already.
        self.admitted: set[str] = set()

    @classmethod
    async def open(cls, tx: Transaction, ref: SetRef) -> OpenSet:
        generation = await tx.generation(ref.name)
        if ref.shared:
            header_id = set_header_id(owner_of(tx.engine.job, None), 0, ref.name)
        else:
            header_id = set_header_id(tx.owner, generation, ref.name)
        open_set = cls(tx, ref, generation, header_id, await tx.header(header_id))
        if open_set.header.present is None and not ref.shared and ref.name != DOCUMENTS:
            later = Compare(VALID_FROM, "gt", tx.arrival) | Compare(VALID_TO, "gt", tx.arrival)
            found = await open_set.find(open_set.visible & SEARCHED & later)
            open_set._untagged = [record for record in found if record.role in _DATED]
        return open_set

    # Conditions

    @property
    def present(self) -> int:
        """The time at which "current" is judged.

        A late record reads at the latest time that the set has seen, and so finds the newest value. A
        shared set keeps no such time, and goes by the wall clock.
        """
        if self.shared:
            return max(self.tx.now, self.tx.arrival + CLOCK_SKEW)
        return max(self.tx.now, self.tx.arrival if self.header.present is None else self.header.present)

    @property
    def visible(self) -> Where:
        """Every record that has neither expired nor been forgotten."""
        where = Scope(self.scope) & ~Compare(EXPIRES, "lte", self.tx.expiry_clock)
        if self.shared and self.key_generation:
            where &= ~(Owner(self.tx.owner) & Compare(KEY_GENERATION, "lt", self.key_generation))
        return where

    def valid_at(self, as_of: int | None) -> Where:
        """The facts, items and sources that hold now, or held at a time.

        In a shared set they include those that `shared.current_versions` then leaves out.
        """
        if as_of is not None:
            begun = self.visible & SEARCHED & Compare(VALID_FROM, "lte", as_of)
            return begun & ~Compare(VALID_TO, "lte", as_of)
        if self.shared:
            return self.visible & CURRENT
        outside = Compare(VALID_FROM, "gt", self.present) | Compare(VALID_TO, "lte", self.present)
        if self._untagged:
            scheduled = Ids({self.point_id(record.id) for record in self._untagged})
            return self.visible & (CURRENT | scheduled) & ~(scheduled & outside)
        # Tags have an index, so a store compares the times of the few scheduled records only.
        return self.visible & _CURRENT_OR_SCHEDULED & ~(SCHEDULED & outside)

    # Reading

    def point_id(self, record_id: str) -> str:
        return point_id(self.scope, record_id)

    def read(self, point: Point) -> Record:
        record = Record.read(point)
        record.bound_quote(self.settings.retention, self.tx.expiry_clock)
        return record

    async def find(self, where: Where) -> list[Record]:
        """Oldest first."""
        points = await self.tx.scan(where)
        return sorted((self.read(point) for point in points if point.body), key=lambda record: record.order)

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Record]:
        """So many listed records, by `order`. In a shared set, facts and retractions, by `last_stated`."""
        read = (
            self.tx.first(where, limit, descending=descending) if self.header.ordered else self.tx.scan(where)
        )
        records = [self.read(point) for point in await read if point.body]
        records.sort(key=self._order)
        return (records[::-1] if descending else records)[:limit]

    def _order(self, record: Record) -> tuple[int, int]:
        if self.shared:
            return record.last_stated
        time, position, latest = record.order
        return time, 2 * position + latest

    async def load(self, ids: Iterable[str]) -> list[Record]:
        """The visible records among these ids, of any role."""
        if self.shared:
            return await self.find(self.visible & Ids({self.point_id(i) for i in ids}))
        return [record for record in await self.load_any(ids) if not self.expired(record)]

    async def load_any(self, ids: Iterable[str]) -> list[Record]:
        """Expired records too, which erasure must not miss."""
        return list((await self.load_points({self.point_id(i) for i in ids})).values())

    async def load_points(self, point_ids: Collection[str]) -> dict[str, Record]:
        return {i: self.read(point) for i, point in (await self.tx.get(point_ids)).items() if point.body}

    async def stored_point(self, record_id: str) -> Point | None:
        """What stands under an id that the user chose, if only a tombstone: its version must be passed."""
        point_id = self.point_id(record_id)
        return (await self.tx.get([point_id])).get(point_id)

    def expired(self, record: Record) -> bool:
        return record.expires_at is not None and record.expires_at <= self.tx.expiry_clock

    # Writing

    @cached_property
    def mask(self) -> Mask:
        """The documents have the masks of the sets in the job file, for the histories that are imported."""
        if self.name == DOCUMENTS:
            return Mask(*(self.tx.engine.settings(name).redact for name in self.tx.engine.sets))
        return self._ref.mask(self.settings)

    @property
    def mask_for_models(self) -> Mask:
        """A task has no handle, so it takes the user's function that the set's latest handle had.

        Just after a restore there may be none. The task goes on: its model has read only masked text.
        """
        lacking = missing_mask in self.mask.functions
        return Mask(self.tx.engine.masks.get(self.name) if lacking else None, *self.mask.at_hand.functions)

    def admit(self, record: Record, *, from_model: bool = False) -> Record:
        """Mask a new record, in place. This is the one door into a set: `save` takes each record through it.

        Call it sooner for a record that is compared, or shown to a model, before it is saved.
        """
        if self.mask:
            mask_record(self.mask_for_models if from_model else self.mask, record)
            self.admitted.add(record.id)
        return record

    def create(self) -> None:
        """Make the set, or store its changed settings.

        This has the lowest version step: of two headers that race, the one that counts new content wins.
        """
        before, self._before = self._before, self.settings
        if not self.exists or (before != self.settings and before.stored != self.settings.stored):
            self.exists = True
            self.header.settings = self.settings.stored
            self.tx.put(self._header_change(VersionStep.TOUCH), self._header_point)

    async def configure(self) -> None:
        """Store the settings, and bring the records that depend on them, or on format 2, up to date."""
        if self.settings.redact and self.settings.redact not in (missing_mask, redact_contact_details):
            self.tx.engine.masks[self.name] = self.settings.redact
        quoted_until = None if self.header.present is None else self._before.retention.quote_expiry(0)
        newly_masked = self.settings.redact and not self._before.redact
        self.create()
        if self.shared:
            return
        seen = self.tx.engine.masks_seen.get(self.tx, {}).values()
        if newly_masked and not self.tx.outside and self.settings.redact not in seen:
            await self._mask_uncommitted_chat()
            await self._mask_what_blocks_saved()
        if self.header.present is None:
            self.header.present = self.tx.arrival
            self._header_step = self._header_step or VersionStep.TOUCH
            while self._untagged:
                self.save(self._untagged.pop(), step=VersionStep.TOUCH)
        if self.header.added and self.settings.retention.quote_expiry(0) != quoted_until:
            for record in await self.find(self.visible & LISTED):
                if record.has_stored_quote:
                    self.save(record, step=VersionStep.TOUCH)

    async def _mask_uncommitted_chat(self) -> None:
        """An action may put a key's first message into its history before it opens the set."""
        documents = await OpenSet.open(self.tx, SetRef(DOCUMENTS, SetSettings(infer=False)))
        for point in self.tx.split(documents.visible)[0]:
            if point.body and (record := Record.read(point)).kind != OWN_MASK:
                mask_record(self.mask, record)
                documents.save(record)

    async def _mask_what_blocks_saved(self) -> None:
        """The history may have overflowed by then too."""
        for (name, shared), ids in list(self.tx.recorder.by_blocks.items()):
            same = (name, shared) == (self.name, self.shared)
            kept = self if same else await OpenSet.open(self.tx, SetRef(name, SetSettings(), shared))
            emptied = []
            self.tx.make_rows("action")
            for record in await kept.load_any(ids):
                try:
                    mask_record(self.mask, record)
                except InputError:  # The mask has left no value.
                    emptied.append(record)
                else:
                    kept.save(record)
            self.tx.recorder.mask_rows(self.mask, name, ids)
            for record in emptied:
                kept.erase(record)

    def next_position(self) -> int:
        """Shared sets have many writers, and so no counter."""
        if self.shared:
            return time.time_ns() // 1000
        self.header.added += 1
        self._header_step = VersionStep.JOB
        return self.header.added

    def save(
        self, record: Record, *, step: VersionStep | None = None, parents: Iterable[Record] = ()
    ) -> None:
        """While the record waits in a job's journal, it dies with any of `parents` that a client erases."""
        stored = record.revision_of or (record.point and record.point.body)
        if record.searched and self.mask and not stored and record.id not in self.admitted:
            self.admit(record, from_model=record.span is not None)
        self.create()
        record.bound_quote(self.settings.retention, self.tx.expiry_clock)
        scheduled = self._note_times(record) if not self.shared and record.role in _DATED else ()
        record.due = self._due(record) if scheduled else None
        tags, numbers = record.index()
        tags.update(scheduled)
        if record.role == RETRACTION or (record.role == FACT and record.valid_to is None):
            tags.add(head_tag(record.slot_tag))
        if record.role in (FACT, RETRACTION if self.shared else ITEM):
            numbers.update(zip(ORDER, self._order(record), strict=True))
        if self.shared and record.role == FACT and not record.many:
            tags.add(sole_value_tag(record.slot_tag))
        if record.merged_into:
            tags.add(summary_tag(record.merged_into))
        change = self._change(
            record.id, step or self.tx.step, orjson.dumps(record.body()).decode(), tags, numbers
        )
        change.terms = record.terms()
        if parents and not self.tx.outside:
            change.parents = {self.point_id(p.id): p.point.version if p.point else 0 for p in parents}
        base = record.point
        text = record.embedded_text() if record.searched else None
        same = bool(text and base and base.body and Record.read(base).embedded_text() == text)
        self.tx.put(change, base, record.id, embed=text, same=same)
        record.point = change
        if self.tx.recorder.for_block and self.name != DOCUMENTS:
            self.tx.recorder.by_blocks.setdefault((self.name, self.shared), set()).add(record.id)

    def erase(self, record: Record) -> None:
        tags = {ERASED_OUTSIDE} if self.tx.outside else set()
        self.tx.put(self._change(record.id, VersionStep.ERASE, "", tags, {}), record.point, record.id)

    async def clear(self, *, keep_set: bool) -> None:
        """Erase every record at once, by moving on to a new generation."""
        if self.tx.outside and self.tx.has_feed:
            self.tx.recorder.emptied += outlines(
                self.scope, self.name, await self.find(Scope(self.scope) & LISTED)
            )
        self.header.generation = self.tx.next_generation(self.header.generation)
        self.header.added, self.header.present, self.header.ordered = 0, _BEFORE_ALL, True
        if not keep_set:
            self.header.settings = None
        self.tx.raise_generation(self._header_change(VersionStep.ERASE), self._header_point)
        if self.name != DOCUMENTS:
            self.tx.note_erasure(self.name)

    def close(self) -> None:
        if self._header_step:
            self.tx.put(self._header_change(self._header_step), self._header_point)

    def _note_times(self, record: Record) -> Collection[str]:
        """Move the present up to a record's times. Returns the tags for a time that is still to come."""
        if self.header.present is None:
            return ()
        last = record.valid_from if record.valid_to is None else max(record.valid_from, record.valid_to)
        for moment in (record.valid_from, last, *record.mentions):
            if self.header.present < moment <= self.tx.horizon:
                self.header.present = moment
                self._header_step = self._header_step or VersionStep.TOUCH
        return SCHEDULED.tags if record.searched and last > self.header.present else ()

    def _due(self, record: Record) -> int | None:
        if record.role != FACT or self.header.present is None:
            return None
        return record.valid_from if record.valid_from > self.header.present else record.valid_to

    def _change(
        self, record_id: str, step: VersionStep, body: str, tags: set[str], numbers: dict[str, float]
    ) -> Change:
        tags.add(generations.member_tag(self.header_id))
        numbers[KEY_GENERATION] = self.key_generation
        numbers[SET_GENERATION] = self.header.generation
        return Change(
            self.point_id(record_id), step, self.scope, self.tx.owner, body, frozenset(tags), numbers
        )

    def _header_change(self, step: VersionStep) -> Change:
        job = self.tx.engine.job
        change = Change(self.header_id, step, catalog_of(job), self.tx.owner, self.header.body())
        if self.shared:
            change.owner = owner_of(job, None)
        else:
            change.numbers = {KEY_GENERATION: self.key_generation}
        if self.header.generation:
            change.tags = frozenset(generations.RAISED.tags)
        if self.header.settings and self.settings.redact and not self.shared:
            change.tags = change.tags.union(generations.masked(job, self.name).tags)
        return change


async def usual_mask(new: OpenSet) -> Redact | None:
    """The mask of another key's set of the same name, if any has one."""
    engine = new.tx.engine
    masked = generations.masked(engine.job, new.name)
    # The last such header is asked for first, since a scan reads a whole page.
    for point in await engine.store.get(engine.masked_headers.get(new.name, ()), whole=True):
        if masked.matches(point):
            return _mask_of(point)
    async for page in engine.store.scan(masked):
        for point in page:
            engine.masked_headers[new.name] = [point.id]
            return _mask_of(point)
    return None


def _mask_of(header: Point) -> Redact | None:
    return SetSettings.from_stored(SetHeader.read(header).settings).redact


async def set_names(tx: Transaction, shared: bool) -> list[str]:
    """Sorted, and with the hidden set of documents."""
    whose = Owner(owner_of(tx.engine.job, None) if shared else tx.owner) & Scope(catalog_of(tx.engine.job))
    if not shared:
        whose &= Compare(KEY_GENERATION, "gte", await tx.generation())
    headers = [SetHeader.read(await tx.header(point.id) or point) for point in await tx.scan(whose)]
    return sorted(header.name for header in headers if header.settings)


async def own_settings(tx: Transaction) -> dict[str, SetSettings]:
    """The stored options of the key's own sets, by name."""
    whose = Owner(tx.owner) & Scope(catalog_of(tx.engine.job))
    headers = map(
        SetHeader.read, await tx.scan(whose & Compare(KEY_GENERATION, "gte", await tx.generation()))
    )
    return {header.name: SetSettings.from_stored(header.settings) for header in headers if header.settings}


async def own_sets(tx: Transaction) -> list[OpenSet]:
    names = await set_names(tx, shared=False)
    return [await OpenSet.open(tx, SetRef(name, SetSettings())) for name in names if name != DOCUMENTS]


@asynccontextmanager
async def opened(session: Session, ref: SetRef) -> AsyncIterator[OpenSet]:
    """One operation on one set. Outside `Session.transact` it may only read."""
    async with session.operation() as tx:
        open_set = await OpenSet.open(tx, ref)
        yield open_set
        open_set.close()
    if open_set.settings.redact and not (ref.shared or open_set.settings.read_only):
        session.engine.masks_seen.setdefault(session, {})[ref.name] = open_set.settings.redact


async def change(session: Session, ref: SetRef, work: Callable[[OpenSet], Awaitable[T]]) -> T:
    """One operation on one set, as a transaction. `work` may run again: see `Session.transact`."""

    async def attempt() -> T:
        async with opened(session, ref) as open_set:
            return await work(open_set)

    return await session.transact(attempt)
