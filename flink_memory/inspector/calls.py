"""What the page can ask for. Each call takes a `Request`, and gives what becomes JSON."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

import pydantic

from flink_memory.chat.listing import stored_messages
from flink_memory.errors import InputError
from flink_memory.inspector.directory import Directory, describe
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import CatalogItem
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.types.facts import Fact
from flink_memory.service.memories import GoneError, Memories, Place, version_of

#: The most versions of one set that the page is sent. Searches reach the others.
MAX_VERSIONS = 2000
_MATCHES = 10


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
    attribute: str | None = None
    #: The memory's version as the page shows it.
    version: str | None = None
    #: Whether only to say what would happen.
    dry_run: bool = False
    #: The page's name for a change that it may want to cancel.
    ticket: str | None = pydantic.Field(None, max_length=64)

    @property
    def place(self) -> Place:
        return Place(self.key, self.set or "", shared=self.key is None)


@dataclass
class _Ticket:
    """Whichever comes first holds: a change's commit, or its cancellation."""

    commits: bool | None = None

    def decide(self, commits: bool) -> bool:
        if self.commits is None:
            self.commits = commits
        return self.commits


class Calls:
    """What is particular to the page. Reading and changing memories is left to `Memories`."""

    def __init__(self, memory: AutocommitMemory, *, read_only: bool) -> None:
        self._memory = memory
        self._engine = memory.engine
        self._memories = Memories(memory, read_only=read_only)
        self._directory = Directory(self._engine, self._memories.holder)
        self._ticket = functools.lru_cache(1000)(lambda name: _Ticket())

    async def answer(self, name: str, body: bytes) -> Any:
        try:
            request = Request.model_validate_json(body)
        except pydantic.ValidationError:
            raise InputError("The request is malformed. Reload the page.") from None
        if name == "cancel":
            return {"cancelled": not self._ticket(request.ticket).decide(False)}
        if (call := self._BY_NAME.get(name)) is None:
            raise GoneError("There is no such call.")
        if request.key is not None and not catalog.is_canonical(request.key):
            raise InputError("That is not a key. Choose one from the list.")
        async with self._memories.holder.held():
            return await call(self, request)

    async def close(self) -> None:
        await self._directory.close()
        await self._memories.close()

    def _for(self, request: Request) -> Memories:
        ticket = self._ticket(request.ticket) if request.ticket else _Ticket()
        return self._memories.committing_if(lambda: ticket.decide(not request.dry_run))

    async def _keys(self, request: Request) -> Any:
        return {
            "job": self._engine.job,
            "read_only": self._memories.read_only,
            "shared": [stored.name for stored in await catalog.sets_of(self._engine, None)],
            **await self._directory.page(request.query, request.offset, fresh=request.fresh),
        }

    async def _versions(self, request: Request) -> Any:
        """The names of a key's sets, and all versions in the one that is asked for, or else the first."""
        sets = await catalog.sets_of(self._engine, request.key)
        shown = next((stored for stored in sets if stored.name == request.set), sets[0] if sets else None)
        versions = await catalog.versions(self._memory, shown) if shown else []
        # The newest, but current facts before all else.
        ranked = sorted(versions, key=lambda v: v.item.attribute is not None and v.item.valid_to is None)
        kept = {one.item.id for one in ranked[-MAX_VERSIONS:]}
        wrote = await catalog.shared_writes(self._engine, request.key) if request.key else []
        has_own = sets or await catalog.sets_of(self._engine, request.key, hidden=True)
        return {
            "known": bool(request.key is None or has_own or wrote),
            "wrote_to": [stored.name for stored in wrote],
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
        items = await self._memories.history(request.place, request.id)
        return await self._attributed(request, items[-MAX_VERSIONS:])

    async def _search(self, request: Request) -> Any:
        await self._memories.stored_set(request.place)
        hits = await self._memories.search(request.place, request.query, limit=_MATCHES, as_of=request.as_of)
        return {
            "matches": await self._attributed(request, hits),
            "context": await self._memories.context(request.place, request.query),
        }

    async def _attributed(self, request: Request, items: list[MemorySetItem]) -> list[dict[str, Any]]:
        stored = await self._memories.stored_set(request.place)
        return [*map(_plain, await catalog.attributed(self._memory, stored, items))]

    async def _add(self, request: Request) -> Any:
        fact = Fact((request.attribute or "").strip() or None, request.value or "")
        added = await self._for(request).add(request.place, [fact])
        await self._directory.update(_key(request))
        return {"id": added[0] if added else None, "outcome": added.reason}

    async def _correct(self, request: Request) -> Any:
        change = (request.id, request.value, request.pinned, request.version)
        return _plain(await self._for(request).correct(request.place, *change))

    async def _retract(self, request: Request) -> Any:
        return _plain(await self._for(request).end(request.place, request.id, request.version))

    async def _resume(self, request: Request) -> Any:
        return _plain(await self._for(request).resume(request.place, request.id, request.version))

    async def _delete(self, request: Request) -> Any:
        erased = await self._for(request).delete(request.place, request.id, request.version)
        return {"erased": [*map(_plain, erased[:MAX_VERSIONS])]}

    async def _delete_set(self, request: Request) -> None:
        await self._memories.forget(_key(request), (await self._memories.stored_set(request.place)).name)
        await self._directory.update(_key(request))

    async def _forget(self, request: Request) -> None:
        await self._memories.forget(_key(request))
        await self._directory.update(_key(request))

    _BY_NAME: ClassVar[dict[str, Callable[[Calls, Request], Awaitable[Any]]]] = {
        "keys": _keys,
        "memories": _versions,
        "chat": _chat,
        "history": _history,
        "search": _search,
        "add": _add,
        "correct": _correct,
        "retract": _retract,
        "resume": _resume,
        "delete": _delete,
        "delete-set": _delete_set,
        "forget": _forget,
    }


def _key(request: Request) -> str:
    if request.key is None:
        raise InputError("Name a key. A shared set cannot be erased as a whole.")
    return request.key


def _plain(one: CatalogItem) -> dict[str, Any]:
    """JavaScript rounds large numbers, so the key goes as text."""
    return {**one.plain(), "key": one.key and catalog.key_text(one.key), "version": version_of(one.item)}
