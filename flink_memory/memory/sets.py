"""`MemorySet`: the handle through which users reach one set of one key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from flink_memory.errors import InputError, ReadOnlyError
from flink_memory.loop import blocking, on_loop, wait
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.retrieval import reading
from flink_memory.memory.retrieval.search import Hit, Query, rerank
from flink_memory.memory.retrieval.search import search as candidates
from flink_memory.memory.storage.records import (
    FACT,
    ITEM,
    LISTED,
    PINNED,
    REUSABILITY,
    Record,
    slot_tag,
    value_tag,
)
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn.open_set import OpenSet, SetRef, opened
from flink_memory.memory.txn.transaction import Session
from flink_memory.memory.types.facts import Attribute, attribute_name
from flink_memory.memory.types.limits import checked_count, checked_name, checked_text
from flink_memory.memory.types.metadata import checked_metadata, compile_filters
from flink_memory.memory.types.settings import CompactionConfig, SetSettings, missing_mask
from flink_memory.memory.types.times import to_micros
from flink_memory.memory.writing import adding, editing
from flink_memory.memory.writing.adding import AddCall, Item, id_list
from flink_memory.models.messages import ChatMessage
from flink_memory.stores.filters import All, Compare, Owner, Scope, Tagged, Where

Filters = Mapping[str, Any]
_CONTEXT_MATCHES = 50
#: A store sets room aside for as many hits as it is asked for, so a larger limit is cut to the set's size.
_LARGE_LIMIT = 1000


class MemorySet:
    """Bound to its job, key and name. Each method that waits has an awaitable twin that starts with `a`."""

    def __init__(self, session: Session, ref: SetRef, settings: SetSettings) -> None:
        self._session = session
        self._ref = ref
        self._settings = settings
        self.name = ref.name
        self.scope = "agent" if ref.shared else "entity"
        self.read_only = ref.wanted.read_only
        self.item_type: type = settings.item_type
        self.capacity: int | None = settings.capacity
        self.compaction_config: CompactionConfig | None = settings.compaction_config
        self.attributes: tuple[Attribute, ...] = settings.attributes

    def __repr__(self) -> str:
        return f"MemorySet({self.name!r}, scope={self.scope!r})"

    @on_loop
    async def aadd(
        self,
        items: Item | Sequence[Item],
        metadatas: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
        *,
        ids: str | Sequence[str] | None = None,
        infer: bool | None = None,
        at: datetime | None = None,
        background: bool = False,
        idempotency_key: str | None = None,
    ) -> list[str]:
        """Add all of the items, or none. Returns the ids of what is new.

        With `background`, a text's id is returned at once and its facts follow. A repeated
        `idempotency_key` adds nothing, and returns what the first call did.
        """
        self._check_writable()
        call = AddCall.of(items, metadatas, ids, self._time(at))
        call.infer, call.background, call.idempotency_key = infer, background, idempotency_key
        return await adding.add(self._session, self._ref, call)

    @on_loop
    async def aget(
        self,
        ids: str | Sequence[str] | None = None,
        filters: Filters | None = None,
        limit: int | None = None,
        *,
        as_of: datetime | None = None,
    ) -> list[MemorySetItem]:
        """What holds now, or held at `as_of`, oldest first. Unknown ids are left out."""
        where, moment = compile_filters(filters), None if as_of is None else to_micros(as_of)
        async with opened(self._session, self._ref) as open_set:
            where &= LISTED if ids is None else reading.by_ids(open_set, id_list(ids), moment)
            records = await reading.listed(open_set, where, moment)
            if limit is not None:
                del records[checked_count(limit, "limit") :]
            return self._deliver(open_set, [(record, None) for record in records])

    @on_loop
    async def asearch(
        self,
        query: str,
        limit: int = 5,
        filters: Filters | None = None,
        *,
        as_of: datetime | None = None,
        min_reusability: int = 0,
    ) -> list[MemorySetItem]:
        """The best matches, by meaning and by keyword, among what holds now or held at `as_of`."""
        where = compile_filters(filters) & self._floor(min_reusability)
        hits = await self._hits(
            query, checked_count(limit, "limit"), where, None if as_of is None else to_micros(as_of)
        )
        if self.capacity is None:
            return [MemorySetItem.of(record, self.name, self._session.key, score) for record, score in hits]
        async with opened(self._session, self._ref) as open_set:
            fresh = {record.id: record for record in await open_set.load(record.id for record, _ in hits)}
            kept = [(fresh[r.id], score) for r, score in hits if r.id in fresh and fresh[r.id].searched]
            return self._deliver(open_set, kept)

    @on_loop
    async def acontext(self, query: str, token_limit: int = 1000, *, min_reusability: int = 0) -> str:
        """Lines for a prompt: every pinned fact, even past the limit, then the best matches that fit."""
        checked_count(token_limit, "token_limit")
        hits = await self._hits(
            query, _CONTEXT_MATCHES, self._floor(min_reusability), None, covered_sources=False
        )
        async with opened(self._session, self._ref) as open_set:
            pinned = await reading.listed(open_set, PINNED)
        packed = reading.pack(pinned, [record for record, _ in hits], token_limit, overhead=2)
        return "\n".join(reading.bullet(record.text) for record in packed)

    @on_loop
    async def ahistory(self, id: str) -> list[MemorySetItem]:
        """Every version of a memory, and every value that its attribute has had, oldest first."""
        async with opened(self._session, self._ref) as open_set:
            versions = await reading.history(open_set, checked_text(id, "An id"))
        return [MemorySetItem.of(record, self.name, self._session.key) for record in versions]

    @on_loop
    async def aupdate(
        self,
        id: str,
        value: str | ChatMessage | None = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        pinned: bool | None = None,
    ) -> MemorySetItem:
        """Change a memory under its id. The old value goes into its history; `metadata` is merged in."""
        self._check_writable()
        if self._ref.shared:
            raise ReadOnlyError(
                "A shared set is append-only. Add the new value, which supersedes the old one."
            )
        if not isinstance(value, str | ChatMessage | None):
            raise InputError(f"The new value is text or a ChatMessage, not {type(value).__name__}.")
        if pinned not in (None, True, False):
            raise InputError("pinned is True, False or None.")
        async with opened(self._session, self._ref) as open_set:
            found = await open_set.load([checked_text(id, "An id")])
            if not found or found[0].role not in (FACT, ITEM):
                raise InputError(f"The set {self.name!r} has no fact or item with that id.")
            if value is not None:
                value = adding.masked(value, adding.mask_of(self._ref, open_set.settings))
            await editing.update(open_set, found[0], value, checked_metadata(metadata), pinned)
        return MemorySetItem.of(found[0], self.name, self._session.key)

    @on_loop
    async def aretract(
        self, attribute: str, value: str | None = None, *, subject: str = "user", at: datetime | None = None
    ) -> list[str]:
        """End one value of an attribute, or all of them, and keep the history. Returns the ids that ended."""
        self._check_writable()
        name, moment = attribute_name(checked_name(attribute, "An attribute")), self._time(at)
        subject = self.mask(checked_name(subject, "A subject"))
        value = None if value is None else self.mask(str(value))
        async with opened(self._session, self._ref) as open_set:
            ending = []
            if open_set.shared:
                tag = slot_tag(subject, name) if value is None else value_tag(subject, name, value)
                ending = [record.id for record in await reading.listed(open_set, Tagged({tag}), moment)]
            return ending + await timeline.retract(open_set, subject, name, value, moment)

    @on_loop
    async def adelete(self, ids: str | Sequence[str] | None = None) -> None:
        """Erase these memories, or with no ids all, history too. In a shared set, only the key's own."""
        self._check_writable()
        async with opened(self._session, self._ref) as open_set:
            if ids is not None:
                await editing.erase(open_set, id_list(ids))
            elif open_set.shared:
                for record in await open_set.find(Scope(open_set.scope) & Owner(open_set.tx.owner)):
                    open_set.erase(record)
            elif open_set.exists or open_set.tx.outside:
                open_set.clear(keep_set=True)

    @on_loop
    async def asize(self) -> int:
        """How many items `get()` would return."""
        async with opened(self._session, self._ref) as open_set:
            if open_set.shared:
                return len(await reading.listed(open_set, LISTED))
            return await open_set.tx.count(open_set.valid_at(None) & LISTED)

    add = blocking(aadd)
    get = blocking(aget)
    search = blocking(asearch)
    context = blocking(acontext)
    history = blocking(ahistory)
    update = blocking(aupdate)
    retract = blocking(aretract)
    delete = blocking(adelete)

    @property
    def size(self) -> int:
        return wait(self.asize())

    def mask(self, text: str) -> str:
        """A text as this set's `redact` leaves it."""
        return adding.mask_of(self._ref, self._settings)(text)

    async def _hits(
        self, text: str, limit: int, where: Where, as_of: int | None, *, covered_sources: bool = True
    ) -> list[Hit]:
        engine = self._session.engine
        # Without the set's own mask, a handle may still read: its query is stored nowhere.
        unmasked = (self._ref.wanted.redact or self._settings.redact) is missing_mask
        text = checked_text(text, "A query") if unmasked else self.mask(checked_text(text, "A query"))
        with engine.metrics.timed("search.latency_ms"):
            query = await Query.of(engine, text) if text.strip() and limit else None
            async with opened(self._session, self._ref) as open_set:
                if query is None:
                    return []
                query.covered_sources = covered_sources
                if limit > _LARGE_LIMIT:
                    limit = min(limit, await open_set.tx.count(open_set.visible))
                hits = await candidates(open_set, query, limit, where, as_of)
            return (await rerank(engine, query, hits, limit))[:limit]

    def _deliver(self, open_set: OpenSet, hits: Sequence[tuple[Record, float | None]]) -> list[MemorySetItem]:
        if not self.read_only:
            reading.touch(open_set, [record for record, _ in hits])
        return [MemorySetItem.of(record, self.name, self._session.key, score) for record, score in hits]

    def _floor(self, asked: int) -> Where:
        floor = max(checked_count(asked, "min_reusability"), self._settings.min_reusability)
        return PINNED | ~Compare(REUSABILITY, "lt", floor) if floor else All()

    def _time(self, at: datetime | None) -> int:
        return self._session.now if at is None else to_micros(at)

    def _check_writable(self) -> None:
        if self.read_only:
            raise ReadOnlyError(
                f"The set {self.name!r} was opened with read_only. Open it without, to change it."
            )
