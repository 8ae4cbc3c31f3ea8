"""What the page can ask for. Each call takes a `Request`, and gives what becomes JSON."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

import pydantic

from flink_memory.chat.listing import stored_messages
from flink_memory.errors import FlinkMemoryError, InputError, ReadOnlyError
from flink_memory.inspector.directory import Directory, describe
from flink_memory.inspector.idle_store import Holder
from flink_memory.memory.admin import catalog, corrections
from flink_memory.memory.admin.catalog import CatalogItem, StoredSet
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.long_term import LongTermMemory

#: The most versions of one set that the page is sent. Searches reach the others.
MAX_VERSIONS = 2000
_MATCHES = 10


class GoneError(FlinkMemoryError):
    """What the page names is not there, or not any more."""


class Request(pydantic.BaseModel, extra="forbid"):
    #: A canonical key. None means the shared sets.
    key: str | None = None
    set: str | None = None
    id: str = ""
    query: str = ""
    offset: int = pydantic.Field(0, ge=0)
    fresh: bool = False
    as_of: datetime | None = None
    value: str | None = None
    pinned: bool | None = None


class _Call(NamedTuple):
    run: Callable[[Calls, Request], Awaitable[Any]]
    writes: bool = False
    embeds: bool = False


class Calls:
    def __init__(self, memory: AutocommitMemory, *, read_only: bool) -> None:
        self._memory = memory
        self._engine = memory.engine
        self._read_only = read_only
        self._holder = Holder(self._engine)
        self._directory = Directory(self._engine, self._holder)

    async def answer(self, name: str, body: bytes) -> Any:
        if (call := self._BY_NAME.get(name)) is None:
            raise GoneError("There is no such call.")
        if call.writes and self._read_only:
            raise ReadOnlyError("This inspector was started with --read-only.")
        try:
            request = Request.model_validate_json(body)
        except pydantic.ValidationError:
            raise InputError("The request is malformed. Reload the page.") from None
        if request.key is not None and not catalog.is_canonical(request.key):
            raise InputError("That is not a key. Choose one from the list.")
        async with self._holder.held(embeds=call.embeds):
            result = await call.run(self, request)
            if call.writes:
                await self._engine.store.flush()
            return result

    async def close(self) -> None:
        await self._directory.close()
        await self._holder.close()

    async def _keys(self, request: Request) -> Any:
        return {
            "job": self._engine.job,
            "read_only": self._read_only,
            "shared": [stored.name for stored in await catalog.sets_of(self._engine, None)],
            **await self._directory.page(request.query, request.offset, fresh=request.fresh),
        }

    async def _memories(self, request: Request) -> Any:
        """The names of a key's sets, and all versions in the one that is asked for, or else the first."""
        sets = await catalog.sets_of(self._engine, request.key)
        shown = next((stored for stored in sets if stored.name == request.set), sets[0] if sets else None)
        versions = await catalog.versions(self._memory, shown) if shown else []
        # The newest, but current facts before all else.
        ranked = sorted(versions, key=lambda v: v.item.attribute is not None and v.item.valid_to is None)
        kept = {one.item.id for one in ranked[-MAX_VERSIONS:]}
        return {
            "key": request.key and describe(request.key),
            "sets": [stored.name for stored in sets],
            "set": shown and shown.name,
            "memories": [_plain(one) for one in versions if one.item.id in kept],
            "total": len(versions),
            "now": self._memory.clock(),
        }

    async def _chat(self, request: Request) -> Any:
        """The last of a key's chat messages."""
        found = await stored_messages(self._memory.session(_key(request)))
        return {"messages": [one.plain() for one in found[-MAX_VERSIONS:]], "total": len(found)}

    async def _history(self, request: Request) -> Any:
        stored = await self._set(request)
        items = await (await stored.handle(self._memory)).ahistory(request.id)
        return [*map(_plain, await catalog.attributed(self._memory, stored, items[-MAX_VERSIONS:]))]

    async def _search(self, request: Request) -> Any:
        stored = await self._set(request)
        handle = await stored.handle(self._memory)
        hits = await handle.asearch(request.query, _MATCHES, as_of=request.as_of)
        return {
            "matches": [*map(_plain, await catalog.attributed(self._memory, stored, hits))],
            "context": await handle.acontext(request.query),
        }

    async def _correct(self, request: Request) -> Any:
        found, key = await self._memory_of(request)
        return _plain(await corrections.correct(self._memory, found, key, request.value, request.pinned))

    async def _retract(self, request: Request) -> Any:
        return _plain(await corrections.retract(self._memory, *await self._memory_of(request)))

    async def _delete(self, request: Request) -> None:
        found, _ = await self._memory_of(request)
        await corrections.erase(self._memory, found)

    async def _delete_set(self, request: Request) -> None:
        stored, key = await self._set(request), _key(request)
        await LongTermMemory(self._memory.session(key)).adelete_memory_set(stored.name)
        await self._directory.update(key)

    async def _forget(self, request: Request) -> None:
        await LongTermMemory(self._memory.session(_key(request))).aforget()
        await self._directory.update(_key(request))

    async def _set(self, request: Request) -> StoredSet:
        for stored in await catalog.sets_of(self._engine, request.key):
            if stored.name == request.set:
                return stored
        raise GoneError("That set is not there any more.")

    async def _memory_of(self, request: Request) -> tuple[CatalogItem, str]:
        """A memory, and the key that it belongs to."""
        found = await catalog.by_id(self._memory, await self._set(request), request.id)
        if found is None or found.key is None:
            raise GoneError("That memory is not there any more.")
        return found, found.key

    _BY_NAME: ClassVar[dict[str, _Call]] = {
        "keys": _Call(_keys),
        "memories": _Call(_memories),
        "chat": _Call(_chat),
        "history": _Call(_history),
        "search": _Call(_search, embeds=True),
        "correct": _Call(_correct, writes=True, embeds=True),
        "retract": _Call(_retract, writes=True, embeds=True),
        "delete": _Call(_delete, writes=True),
        "delete-set": _Call(_delete_set, writes=True),
        "forget": _Call(_forget, writes=True),
    }


def _key(request: Request) -> str:
    if request.key is None:
        raise InputError("Name a key. A shared set cannot be erased as a whole.")
    return request.key


def _plain(one: CatalogItem) -> dict[str, Any]:
    """JavaScript rounds large numbers, so the key goes as text."""
    return {**one.plain(), "key": one.key and catalog.key_text(one.key)}
