"""What the HTTP routes, the MCP tools and the inspector can do to a job's memory."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from flink_memory.errors import FlinkMemoryError, InputError, ReadOnlyError
from flink_memory.memory.admin import catalog, corrections
from flink_memory.memory.admin.catalog import CatalogItem, StoredSet
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.long_term import LongTermMemory, set_for_caller
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.types.hashing import digest
from flink_memory.service.idle_store import Holder

T = TypeVar("T")


class GoneError(FlinkMemoryError):
    """What a request names is not there, or not any more."""


class ChangedError(FlinkMemoryError):
    """The memory is no longer as the caller last saw it."""


class Place(NamedTuple):
    """One set, as one key sees it."""

    #: A canonical key. None is an operator, who sees a shared set as each memory's own writer does.
    key: str | None
    set: str
    shared: bool = False


def version_of(item: MemorySetItem) -> str:
    """It changes whenever the item's text, pin or period does."""
    return digest(item.id, item.text, item.pinned, str(item.valid_from), str(item.valid_to), size=8)


class Memories:
    """Each method is one call of the memory's own API, on a store that is open only while it is used."""

    def __init__(self, memory: AutocommitMemory, *, read_only: bool = False) -> None:
        self.memory = memory
        self.read_only = read_only
        self.holder = Holder(memory)
        self._edits: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    def committing_if(self, may_commit: Callable[[], bool]) -> Memories:
        """The same, but a change is stored only if `may_commit` says so when all is ready."""
        other = copy.copy(self)
        other.memory = copy.copy(self.memory)
        other.memory.may_commit = may_commit
        return other

    async def close(self) -> None:
        await self.holder.close()

    # Reading

    async def sets(self, key: str | None) -> list[StoredSet]:
        async with self.holder.held():
            return await catalog.sets_of(self.memory.engine, key)

    async def search(self, place: Place, query: str, **options: Any) -> list[MemorySetItem]:
        async with self.holder.held(embeds=True):
            return await (await self._set(place)).asearch(query, **options)

    async def context(self, place: Place, query: str, **options: Any) -> str:
        async with self.holder.held(embeds=True):
            return await (await self._set(place)).acontext(query, **options)

    async def get(self, place: Place, **options: Any) -> list[MemorySetItem]:
        async with self.holder.held():
            return await (await self._set(place)).aget(**options)

    async def history(self, place: Place, id: str) -> list[MemorySetItem]:
        async with self.holder.held():
            return await (await self._set(place)).ahistory(id)

    # Writing

    async def add(
        self,
        place: Place,
        items: Sequence[Any],
        metadata: Mapping[str, Any] | None = None,
        at: datetime | None = None,
        **options: Any,
    ) -> Any:
        if place.key is None:
            raise InputError("A memory in a shared set needs a key that wrote it.")
        async with self._writing():
            return await (await self._set(place, write=True)).aadd(items, metadata, at=at, **options)

    async def correct(
        self, place: Place, id: str, value: str | None, pinned: bool | None, version: str | None = None
    ) -> CatalogItem:
        return await self._edit(
            place, id, version, lambda found, key: corrections.correct(self.memory, found, key, value, pinned)
        )

    async def end(self, place: Place, id: str, version: str | None = None) -> CatalogItem:
        return await self._edit(place, id, version, partial(corrections.retract, self.memory))

    async def resume(self, place: Place, id: str, version: str | None = None) -> CatalogItem:
        """Undo `end`."""
        return await self._edit(place, id, version, partial(corrections.resume, self.memory))

    async def delete(self, place: Place, id: str, version: str | None = None) -> list[CatalogItem]:
        """Returns all that was erased with it."""

        async def erase(found: CatalogItem, _: str) -> list[CatalogItem]:
            if place.key not in (None, found.key):
                raise ReadOnlyError("Another key wrote that memory to the shared set, so it stays.")
            return await corrections.erase(self.memory, found, of_all_writers=place.key is None)

        return await self._edit(place, id, version, erase, embeds=False)

    async def forget(self, key: str, set_name: str | None = None) -> bool:
        """Erase one set of the key, or all that it has. Returns whether the store had any of it."""
        memory = LongTermMemory(self.memory.session(key))
        async with self._writing(embeds=False):
            return await (memory.aforget() if set_name is None else memory.adelete_memory_set(set_name))

    async def stored_set(self, place: Place) -> StoredSet:
        for stored in await self.sets(None if place.shared else place.key):
            if stored.name == place.set:
                return stored
        raise GoneError("That set is not there, or not any more.")

    async def _set(self, place: Place, *, write: bool = False) -> MemorySet:
        """A read makes no set."""
        session = self.memory.session(place.key or catalog.NOBODY)
        return await set_for_caller(session, place.set, shared=place.shared, write=write)

    @asynccontextmanager
    async def _writing(self, *, embeds: bool = True) -> AsyncIterator[None]:
        if self.read_only:
            raise ReadOnlyError("This server was started with --read-only.")
        async with self.holder.held(embeds=embeds):
            yield

    async def _edit(
        self,
        place: Place,
        id: str,
        version: str | None,
        edit: Callable[[CatalogItem, str], Awaitable[T]],
        *,
        embeds: bool = True,
    ) -> T:
        """`edit` gets a memory that is still at `version`, and the key that edits it."""

        async def attempt() -> T:
            found = await catalog.as_listed(self.memory, await self.stored_set(place), id)
            if found is None or found.key is None:
                raise GoneError("That memory is not there, or not any more.")
            if version not in (None, version_of(found.item)):
                raise ChangedError("That memory has changed since you read it. Nothing was done to it.")
            return await edit(found, place.key or found.key)

        async with self._writing(embeds=embeds):
            if place.key and not place.shared:
                return await self.memory.session(place.key).transact(attempt)
            # No one key orders the writes to a shared set.
            async with self._edits.setdefault((place.set, id), asyncio.Lock()):
                return await attempt()
