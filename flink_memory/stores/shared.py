"""Shares any embedded store between the handles of a process, and between processes.

One process holds the store's folder, and the others are its guests. Every call can be repeated without harm,
so one that meets a change of the holder is made again. `shared_socket` has the connection.
"""

from __future__ import annotations

import asyncio
import contextlib
import enum
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar

from flink_memory.errors import StoreError, StoreInUseError
from flink_memory.loop import after_fork
from flink_memory.stores.base import Convert, StoreInfo, VectorStore
from flink_memory.stores.checked import Checked
from flink_memory.stores.filters import Where
from flink_memory.stores.matches import ListedMatches, Matches
from flink_memory.stores.point import Point, Vector
from flink_memory.stores.shared_socket import Guest, Host, HostGoneError

#: Seconds for which an opening waits for a holder that does not answer others.
_BRIEFLY = 0.2
#: Seconds for which a call waits while the folder is between two holders.
_CHANGEOVER = 60.0
#: Seconds for which a process that has handed the folder over leaves it to the one that asked.
_GRACE = 2.0
#: A holder remembers where so many unfinished scans stand. One that it has forgotten reads up to there again.
_MOST_SCANS = 256


class Role(enum.IntEnum):
    """What a process does with an embedded store that it holds."""

    #: A script or a short command, which lets nobody else in.
    VISITOR = 0
    #: It answers other processes, and hands the store over to a job or a rebuild.
    SERVICE = 1
    #: It answers other processes, and keeps the store.
    JOB = 2


class Shared(VectorStore):
    """Wraps a store that has a `path`, and raises `StoreInUseError` while another process holds that."""

    embedded = True

    def __init__(self, store: VectorStore) -> None:
        self.store = store
        self.path: Path = store.path  # type: ignore[attr-defined]
        #: It takes effect at the next `open`.
        self.role = Role.VISITOR
        self._place: _Place | None = None

    def __repr__(self) -> str:
        return repr(self.store)

    async def open(self) -> StoreInfo | None:
        return await self._enter(None)

    async def create(self, info: StoreInfo) -> StoreInfo:
        return await self._enter(info) or info

    async def get(self, ids: Collection[str], *, whole: bool = False) -> list[Point]:
        return await self._live().call("get", ids, whole=whole)

    async def scan(self, where: Where, *, whole: bool = False) -> AsyncIterator[list[Point]]:
        if (place := self._live()).is_settled:
            async for page in place.store.scan(where, whole=whole):
                yield page
            return
        scan, after = os.urandom(16), ""
        while page := await self._live().call("page", scan, after, where, whole):
            after = page[-1].id
            yield page

    async def first(self, where: Where, limit: int, *, descending: bool = False) -> list[Point]:
        return await self._live().call("first", where, limit, descending=descending)

    async def count(self, where: Where) -> int:
        return await self._live().call("count", where)

    async def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        return await self._live().call("nearest", vector, where, limit)

    async def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        return await self._live().call("containing", terms, where)

    async def matches(self, terms: Sequence[int], where: Where) -> Matches:
        return await self._live().call("matches", terms, where)

    async def write(self, points: Sequence[Point]) -> None:
        await self._live().call("write", points)

    async def remove(self, where: Where) -> None:
        await self._live().call("remove", where)

    async def flush(self) -> None:
        await self._live().call("flush")

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None = None
    ) -> None:
        await self._live().rebuild(info, convert, progress)

    async def close(self) -> None:
        place, self._place = self._place, None
        if place:
            await place.leave(self)

    async def _enter(self, info: StoreInfo | None) -> StoreInfo | None:
        was_open = self._place is not None
        place = self._place = self._place or _Place.of(self.store, self.path)
        try:
            return await place.enter(self, info)
        except BaseException:
            if not was_open:
                await self.close()
            raise

    def _live(self) -> _Place:
        if self._place is None:
            raise StoreError(f"The store at {self.path} is not open. Call `open`, and `create` if it is new.")
        return self._place


class _Place:
    """A folder as this process has it: held, reached as a guest, or neither for the moment."""

    _known: ClassVar[dict[tuple[type, Path], _Place]] = {}

    def __init__(self, store: VectorStore, path: Path) -> None:
        self.store, self._path = store, path
        #: For callers whose idea of the store may be older than its last rebuild.
        self._checked = Checked(store)
        self._handles: dict[Shared, Role] = {}
        self._hosts = self._rebuilding = False
        #: While the folder is held, an object that stands for this time of holding it.
        self._hold: object = None
        self._handed_over_at = -math.inf
        self._become_idle()
        after_fork(self, _Place._leave_to_parent)

    def _become_idle(self) -> None:
        self._guest: Guest | None = None
        self._host: Host | None = None
        self._scans: dict[tuple[bytes, str], AsyncIterator[list[Point]]] = {}
        self._changing = asyncio.Lock()

    def _leave_to_parent(self) -> None:
        """A guest connects anew. A store that the parent holds refuses its calls."""
        self._become_idle()
        if self._hold:
            self._hosts = False
            self._forget()

    @classmethod
    def of(cls, store: VectorStore, path: Path) -> _Place:
        """The first handle's store serves them all."""
        key = type(store), Path(os.path.realpath(path))
        if key not in cls._known:
            cls._known[key] = cls(store, key[1])
        return cls._known[key]

    def _forget(self) -> None:
        if self._known.get(key := (type(self.store), self._path)) is self:
            del self._known[key]

    @property
    def _keeps(self) -> bool:
        return self._rebuilding or Role.JOB in self._handles.values()

    @property
    def is_settled(self) -> bool:
        """Whether this process holds the folder, and would not hand it over."""
        return bool(self._hold) and (not self._hosts or self._keeps)

    async def enter(self, handle: Shared, info: StoreInfo | None) -> StoreInfo | None:
        """With `info`, this creates the store if there is none."""
        if handle not in self._handles:
            self._refuse_during_rebuild()
        self._handles[handle] = handle.role
        self._hosts |= handle.role is not Role.VISITOR
        if not await self._attach(time.monotonic() + _BRIEFLY, info):
            return None
        return await self.call("open")

    async def leave(self, handle: Shared) -> None:
        self._handles.pop(handle, None)
        async with self._changing:
            try:
                if not self._handles:
                    await self._let_go()
            finally:
                if not self._handles:
                    self._forget()

    async def call(self, name: str, *arguments: Any, **options: Any) -> Any:
        deadline = math.inf
        while True:
            guest, hold = self._guest, self._hold
            try:
                if hold:
                    store = self.store if self.is_settled else self._checked
                    return await self._do(store, name, arguments, options)
                if guest:
                    return await guest.call(name, arguments, options)
            except HostGoneError:
                if guest and self._guest is guest:
                    self._guest = None
                    guest.close()
            except StoreError:
                if self._hold is hold or guest:
                    raise
            if time.monotonic() > deadline:
                raise StoreError(f"The process that holds {self._path} keeps hanging up. See its log.")
            deadline = min(deadline, time.monotonic() + _CHANGEOVER)
            if not await self._attach(deadline):
                raise StoreError(f"The store at {self._path} is not open, or has been deleted.")

    async def rebuild(
        self, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None
    ) -> None:
        if len(self._handles) > 1 or self._rebuilding:
            raise StoreInUseError(
                f"The store at {self._path} is in use in this process. Stop its jobs and close its other "
                "clients, then try again."
            )
        self._rebuilding = True
        try:
            await self._attach(time.monotonic() + _BRIEFLY)
            await self._checked.rebuild(info, convert, progress)
        finally:
            self._rebuilding = False
            self._scans.clear()

    def _refuse_during_rebuild(self) -> None:
        if self._rebuilding:
            raise StoreInUseError(
                f"The store at {self._path} is being rebuilt. Try again when that has finished."
            )

    def _do(self, store: VectorStore, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if name in ("write", "remove"):
            self._refuse_during_rebuild()
        return (self._page if name == "page" else getattr(store, name))(*arguments, **options)

    async def _page(self, scan: bytes, after: str, where: Where, whole: bool) -> list[Point]:
        """The next page of a scan, which may have begun under another holder."""
        pages = self._scans.pop((scan, after), None) or self.store.scan(where, whole=whole)
        async for page in pages:
            if page := [point for point in page if point.id > after]:
                if len(self._scans) == _MOST_SCANS:
                    del self._scans[next(iter(self._scans))]
                self._scans[scan, page[-1].id] = pages
                return page
        return []

    async def _answer(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """What a guest has asked."""
        if name == "hand over":
            if not self._keeps:
                self._handing_over = asyncio.create_task(self._hand_over())  # It ends the task that asks.
            return not self._keeps
        if name == "matches":
            return ListedMatches(await self._checked.containing(*arguments))
        return await self._do(self._checked, name, arguments, options)

    async def _hand_over(self) -> None:
        async with self._changing:
            if self._hold and not self._keeps:
                await self._let_go()
                self._handed_over_at = time.monotonic()

    async def _attach(self, deadline: float, info: StoreInfo | None = None) -> bool:
        """Take the folder, or connect to its holder. Returns False if there is no store."""
        is_promised = False
        while True:
            async with self._changing:
                if not self._handles:
                    return False
                if self._hold:
                    self._serve()
                    return True
                self._guest = self._guest or Guest.connect(self._path, type(self.store))
                if self._guest and not self._keeps:
                    self._hosts = True  # If this process comes to hold the folder, a job must get it back.
                    return True
                if await self._ask_for_folder() and not is_promised:
                    is_promised, deadline = True, time.monotonic() + _CHANGEOVER
                try:
                    if self._keeps or time.monotonic() >= self._handed_over_at + _GRACE:
                        return await self._take(info)
                except StoreInUseError:
                    if time.monotonic() >= deadline:
                        raise
            await asyncio.sleep(0.05)

    async def _ask_for_folder(self) -> bool:
        guest, self._guest = self._guest, None
        if guest is None:
            return False
        try:
            return bool(await guest.call("hand over", (), {}))
        except HostGoneError:
            return True
        finally:
            guest.close()

    async def _take(self, info: StoreInfo | None) -> bool:
        if self._hosts:
            if info:
                with contextlib.suppress(OSError):  # The store explains what is wrong.
                    self._path.mkdir(parents=True, exist_ok=True)
            # Before the store loads, so that others can tell a host that is loading from no host.
            self._host = Host(self._path, type(self.store))
        try:
            if await self._checked.open() or (info and await self._checked.create(info)):
                self._hold = object()
                self._serve()
        finally:
            if not self._hold:
                await self._let_go()
        return bool(self._hold)

    def _serve(self) -> None:
        if self._hosts:
            self._host = self._host or Host(self._path, type(self.store))
            self._host.serve(self._answer)

    async def _let_go(self) -> None:
        """The socket closes last, so that those who wait on it find the folder free."""
        guest, host = self._guest, self._host
        self._guest = self._host = self._hold = None
        self._scans.clear()
        with contextlib.ExitStack() as closing:
            if guest:
                guest.close()
            if host:
                host.dismiss()
                closing.callback(host.close)
            await self._checked.close()
