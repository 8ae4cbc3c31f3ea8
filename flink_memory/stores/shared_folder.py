"""An embedded store that works whichever process holds its folder. `sharing` has the connection."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Collection, Sequence
from typing import Any

from flink_memory.errors import StoreError, StoreInUseError
from flink_memory.loop import after_fork
from flink_memory.stores.base import Convert, StoreInfo
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import Where
from flink_memory.stores.folder import Folder
from flink_memory.stores.matches import ListedMatches, Matches
from flink_memory.stores.point import Point, Vector
from flink_memory.stores.sharing import Guest, Host, HostGoneError

_CALLS = {"create", "get", "_page", "first", "count", "nearest", "containing", "write", "remove", "flush"}
#: Seconds for which the folder may be between two holders, of which the second has yet to load it.
_CHANGEOVER = 60.0
#: Seconds for which a process that has handed the folder over leaves it to the one that asked.
_GRACE = 2.0


class SharedFolder(EmbeddedQdrant):
    """Holds the folder if it is free, and otherwise is a guest of the job or the service that does.

    Every call can be repeated without harm, so one that meets a change of the holder is made again.
    """

    _guest: Guest | None = None
    _is_open = False
    _handed_over_at = -math.inf

    async def open(self) -> StoreInfo | None:
        if not (self._folder or self._guest):
            await self._attach(_CHANGEOVER if time.monotonic() < self._handed_over_at + _CHANGEOVER else 0.2)
        self._is_open = True
        return await self._call("open")

    async def create(self, info: StoreInfo) -> StoreInfo:
        made = await self._call("create", info)
        self._is_open = True
        self._host()
        return made

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        return await self._call("get", ids, whole)

    async def _page(self, where: Where, whole: bool, offset: Any) -> tuple[list[Point], Any]:
        return await self._call("_page", where, whole, offset)

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        return await self._call("first", where, limit, descending)

    async def count(self, where: Where) -> int:
        return await self._call("count", where)

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        return await self._call("nearest", vector, where, limit)

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        return await self._call("containing", terms, where)

    async def matches(self, terms: Sequence[int], where: Where) -> Matches:
        if self._folder and (self._keeps or not self._hosts):
            return await super().matches(terms, where)
        return ListedMatches(await self.containing(terms, where))

    async def write(self, points: Sequence[Point]) -> None:
        await self._call("write", points)

    async def remove(self, where: Where) -> None:
        await self._call("remove", where)

    async def flush(self) -> None:
        await self._call("flush")

    async def rebuild(self, info: StoreInfo, convert: Convert, progress: Any = None) -> None:
        kept, self._keeps = self._keeps, True
        try:
            if self._guest:
                await self.close()
                await self.open()
            await super().rebuild(info, convert, progress)
        finally:
            self._keeps = kept

    async def close(self) -> None:
        self._is_open = False
        await self._detach()

    async def _call(self, name: str, *arguments: Any) -> Any:
        while True:
            if self._is_open and self._hosts and not (self._folder or self._guest) and self.path.exists():
                await self._attach(_CHANGEOVER)
            guest, held = self._guest, self._folder
            try:
                return await (guest.call(name, *arguments) if guest else _locally(self, name, arguments))
            except HostGoneError:
                if self._guest is guest:
                    await self._detach()
                if not self._is_open:
                    raise StoreError(f"The store at {self.path} was closed.") from None
            except StoreError:
                if guest or not self._is_open or self._folder is held:
                    raise

    async def _attach(self, patience: float) -> None:
        """Take the folder, or connect to its holder."""
        deadline = time.monotonic() + patience
        while not (self._folder or self._guest):
            guest = Guest.connect(self.path)
            if guest and not self._keeps and not Folder.is_held_here(self.path):
                # If the host goes and this store takes the folder, a job must be able to get it back.
                self._guest, self._hosts = guest, True
                after_fork(self, lambda store: setattr(store, "_guest", None))  # A child connects anew.
                return
            if guest:
                if not Folder.is_held_here(self.path) and await _hands_over(guest):
                    deadline = time.monotonic() + _CHANGEOVER
                guest.close()
            try:
                if time.monotonic() - self._handed_over_at >= _GRACE:
                    await super().open()
                    self._host()
                    return
            except StoreInUseError:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(0.05)

    async def _detach(self) -> None:
        guest, self._guest = self._guest, None
        if guest:
            guest.close()
        if self._folder:
            self._folder.stores.discard(self)
        await super().close()

    def _host(self) -> None:
        if folder := self._folder:
            folder.stores.add(self)
            if self._hosts:
                view = EmbeddedQdrant(self.path, self._cache_bytes / 2**20)
                view._folder = folder  # It is no holder, so the folder closes with the last real one.
                folder.host = folder.host or Host(folder.path)
                folder.host.serve(lambda name, arguments: _answer(view, name, arguments))


async def _hands_over(guest: Guest) -> bool:
    try:
        return bool(await guest.call("hand over"))
    except HostGoneError:
        return True


async def _answer(view: EmbeddedQdrant, name: str, arguments: tuple[Any, ...]) -> Any:
    folder = view._folder
    assert folder is not None
    if name != "hand over":
        return await _locally(view, name, arguments)
    stores = list(folder.stores)
    if len(stores) < folder.holders or any(store._keeps or not store._hosts for store in stores):
        return False
    for store in stores:
        store._handed_over_at = time.monotonic()
        await store._detach()
    return True


async def _locally(store: EmbeddedQdrant, name: str, arguments: tuple[Any, ...]) -> Any:
    if name == "open":
        return store._folder.info if store._folder else None
    assert name in _CALLS
    keyword = {"get": "whole", "first": "descending"}.get(name)
    options = {keyword: arguments[-1]} if keyword else {}
    return await getattr(EmbeddedQdrant, name)(store, *arguments[: -1 if keyword else None], **options)
