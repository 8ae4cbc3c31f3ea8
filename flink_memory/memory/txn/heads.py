"""One order for the writes that clients make to a key, from nothing but the conditional write of one point.

Each key has a *head*. A client that has read version n writes version n + 1, with its whole change. The store
keeps one such write, and reading the head back tells whose. From then on the change is certain: whoever meets
it applies it with `commit`, and clears it from the head with version n + 2.

A quick writer would beat a slow one every time, so one that keeps losing asks for a *turn*, which the others
wait out. That is only a courtesy: the order does not rest on it.
"""

from __future__ import annotations

import asyncio
import os
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import orjson

from flink_memory.errors import FlinkMemoryError, StoreUnavailableError
from flink_memory.memory.storage.ids import BOOKKEEPING, KEY_GENERATION, head_id, point_id
from flink_memory.memory.txn.commit import commit
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.journal import Entry
from flink_memory.memory.txn.rebuilds import FENCE_ID, Fence
from flink_memory.memory.types.hashing import digest
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Compare, Ids, Owner, Tagged
from flink_memory.stores.point import Point

#: On a head that holds a change, and on the *parts* of a change that is too large for its head.
UNFINISHED, PART = Tagged({"unfinished"}), Tagged({"part"})
_PART_CHARACTERS = 1 << 20
#: How many clients' last writes a head names. A winner finds its own there after others have followed.
_WRITERS = 32
#: In seconds: the longest turn, and the pause between two looks at one.
_LONGEST_TURN, _PAUSE = 5.0, 0.002
_FOR_VERSION = "for_version"
_PROCESS = secrets.token_hex(8)


class Write(NamedTuple):
    #: A client in a process. It makes one bid at a time for a key.
    writer: str
    nonce: str
    version: int


@dataclass
class Head:
    owner: str
    version: int = 0
    #: The latest first.
    writes: list[Write] = field(default_factory=list)
    #: When a client last left the job a notice, by the wall clock.
    told_at: int = 0
    #: A journal entry in Base64, or else the number of parts that hold it.
    change: str = ""
    parts: int = 0

    @classmethod
    def read(cls, owner: str, point: Point | None) -> Head:
        """In format 2 a head is empty, and its version is the time of the last edit."""
        if point is None:
            return cls(owner)
        fields = {"told_at": point.version} | orjson.loads(point.body)
        return cls(owner, point.version, [Write(*write) for write in fields.pop("writes", ())], **fields)

    @property
    def is_unfinished(self) -> bool:
        return bool(self.change or self.parts)

    def point(self) -> Point:
        fields = {"writes": list(map(tuple, self.writes)), "told_at": self.told_at}
        body = orjson.dumps(fields | {"change": self.change, "parts": self.parts}).decode()
        tags = frozenset(UNFINISHED.tags if self.is_unfinished else ())
        return Point(head_id(self.owner), self.version, BOOKKEEPING, self.owner, body, tags)

    def cleared(self) -> Head:
        return replace(self, version=self.version + 1, change="", parts=0)

    def part_ids(self) -> list[str]:
        return [point_id("part", self.owner, *self.writes[0], number) for number in range(self.parts)]


class Bid:
    """A change, and the head that would make it the one after `base`. A `forget` takes its parts too."""

    def __init__(
        self, engine: Engine, base: Head, entry: Entry, nonce: str, key_generation: int, told_at: int | None
    ) -> None:
        writer = digest(_PROCESS, os.getpid(), id(engine), size=6)
        self.entry, self.write = entry, Write(writer, nonce, base.version + 1)
        others = [write for write in base.writes if write.writer != writer][: _WRITERS - 1]
        told_at = base.told_at if told_at is None else told_at
        self.head = head = Head(base.owner, base.version + 1, [self.write, *others], told_at)
        text = b64encode(entry.encode()).decode()
        if len(text) <= _PART_CHARACTERS:
            head.change = text
        else:
            head.parts = -(-len(text) // _PART_CHARACTERS)
        numbers = {KEY_GENERATION: key_generation, _FOR_VERSION: head.version}
        pieces = (text[at : at + _PART_CHARACTERS] for at in range(0, len(text), _PART_CHARACTERS))
        self.parts = [
            Point(part_id, 1, BOOKKEEPING, base.owner, f'{{"part":"{piece}"}}', frozenset(PART.tags), numbers)
            for part_id, piece in zip(head.part_ids(), pieces, strict=False)
        ]

    def verdict(self, found: Head) -> bool | FlinkMemoryError:
        if self.write in found.writes:
            return True
        if len(found.writes) == _WRITERS and found.writes[-1].version > self.write.version:
            return _unknown("So many others have written the key meanwhile")
        return False


async def read(store: VectorStore, owners: Collection[str]) -> tuple[dict[str, Head], Fence]:
    """The heads by owner, and the store's fence."""
    found = {point.id: point for point in await store.get([FENCE_ID, *map(head_id, owners)])}
    return {o: Head.read(o, found.get(head_id(o))) for o in owners}, Fence.read(found.get(FENCE_ID))


async def settled(store: VectorStore, owner: str, nonce: str | None = None) -> tuple[Head, Fence]:
    """The key's head, once all the writes that it names are in the store.

    A call that is to bid gives its `nonce`, and first waits for any other call's turn to end.
    """
    ids, longest = [head_id(owner), FENCE_ID, _turn_id(owner)], time.time() + _LONGEST_TURN
    while True:
        found = {point.id: point for point in await store.get(ids)}
        head, fence = Head.read(owner, found.get(ids[0])), Fence.read(found.get(FENCE_ID))
        if not nonce or ids[2] not in found:
            break
        turn, served = orjson.loads(found[ids[2]].body), (write.nonce for write in head.writes)
        if time.time() > min(turn["until"], longest) or turn["nonce"] in (nonce, *served):
            break
        await asyncio.sleep(_PAUSE)
    if head.is_unfinished:
        await finish(store, head, fence)
    return head.cleared() if head.is_unfinished else head, fence


async def ask_for_turn(store: VectorStore, owner: str, nonce: str, seconds: float) -> None:
    body = orjson.dumps({"nonce": nonce, "until": time.time() + min(seconds, _LONGEST_TURN)}).decode()
    await store.write([Point(_turn_id(owner), time.time_ns() // 1000, BOOKKEEPING, owner, body)])


def _turn_id(owner: str) -> str:
    return point_id("turn", owner)


async def settle_all(store: VectorStore) -> None:
    """Finish the changes of every job's clients, some of which may have died."""
    async for page in store.scan(UNFINISHED):
        for point in page:
            await settled(store, point.owner)


async def place(engine: Engine, bids: Sequence[Bid]) -> list[bool | FlinkMemoryError]:
    """Try to have each bid take its place, and apply the winners. Their keys must all be different."""
    store = engine.store
    await store.write([part for bid in bids for part in bid.parts])
    await store.write([bid.head.point() for bid in bids])
    heads, fence = await read(store, [bid.head.owner for bid in bids])
    try:
        fence.check_writing(engine)
    except StoreUnavailableError:
        raise _unknown("A rebuild of the store has just begun") from None
    verdicts = [bid.verdict(heads[bid.head.owner]) for bid in bids]
    judged = list(zip(bids, verdicts, strict=True))
    # One whose head has moved on has been applied by somebody else.
    own = [bid for bid, won in judged if won is True and heads[bid.head.owner].version == bid.head.version]
    await _apply(store, [bid.head for bid in own], [bid.entry for bid in own])
    for bid, won in judged:
        if bid.parts and won is False:
            await store.remove(Ids({part.id for part in bid.parts}))
    return verdicts


async def finish(store: VectorStore, head: Head, fence: Fence) -> None:
    """Apply a change that its writer, who may be alive, has not cleared."""
    ids = head.part_ids()
    parts = {point.id: orjson.loads(point.body)["part"] for i in ids for point in await store.get([i])}
    entries = []
    # Parts go only once their change has been applied, or its key forgotten.
    if len(parts) == len(ids):
        entry = Entry.decode(b64decode(head.change or "".join(parts.values())))
        # One that came too late for a reindex was never acknowledged.
        if fence.admits(entry.embedding_model) or all(change.vector is None for change in entry.changes):
            entries.append(entry)
    await _apply(store, [head], entries)


async def _apply(store: VectorStore, heads: list[Head], entries: list[Entry]) -> None:
    await commit(store, entries)
    for head in heads:
        if head.parts:  # Those of writers that died before their bid go too.
            await store.remove(Owner(head.owner) & PART & Compare(_FOR_VERSION, "lte", head.version))
    await store.write([head.cleared().point() for head in heads])


def _unknown(cause: str) -> StoreUnavailableError:
    return StoreUnavailableError(
        f"{cause}, so this call cannot tell whether its change was stored, whole, or not at all. "
        "Read the memory, or repeat the call with an idempotency key."
    )
