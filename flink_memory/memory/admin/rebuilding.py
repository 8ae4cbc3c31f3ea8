"""Rebuilds a store behind its fence, so that no writer's change is lost in the copying."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

from flink_memory.errors import StoreError, StoreInUseError
from flink_memory.memory.txn import heads, rebuilds
from flink_memory.memory.txn.rebuilds import FENCE_ID, Fence
from flink_memory.stores.base import Convert, StoreInfo, VectorStore
from flink_memory.stores.point import Point

#: Seconds that the writes which are under way on a server get to end.
GRACE = 1.0
#: More than any rebuild has renewals, so that none overtakes the fence of the fresh store.
_PAST_RENEWALS = 2**24


async def rebuild(
    store: VectorStore, info: StoreInfo, convert: Convert, progress: Callable[[int], None] | None
) -> None:
    """An embedded store is its rebuild's alone, so its fence need only name the model."""
    before = await store.open()
    assert before is not None
    fence = await _put_up(store, before.embedding_model)
    after = fence.next(info.embedding_model, stands=False, step=_PAST_RENEWALS).point()

    async def renew() -> None:
        nonlocal fence
        while not store.embedded:
            await asyncio.sleep(rebuilds.LEASE / 5)
            fence = fence.next(fence.embedding_model, stands=True)
            with suppress(StoreError):  # The copying reports a store that fails.
                await store.write([fence.point()])

    async def converted(page: list[Point]) -> list[Point]:
        if any(map(heads.UNFINISHED.matches, page)):
            raise StoreInUseError("A client was still writing, so the store was left as it is. Try again.")
        # Any part is of a change that never took its place.
        rest = [point for point in page if point.id != FENCE_ID and not heads.PART.matches(point)]
        return await convert(rest) + [after] * any(point.id == FENCE_ID for point in page)

    renewing = asyncio.create_task(renew())
    try:
        await asyncio.sleep(0 if store.embedded else GRACE)
        await heads.settle_all(store)
        await store.rebuild(info, converted, progress)
    except BaseException:
        renewing.cancel()
        with suppress(StoreError):  # It falls by itself otherwise.
            await store.write([fence.next(fence.embedding_model, stands=False).point()])
        raise
    renewing.cancel()


async def _put_up(store: VectorStore, embedding_model: str) -> Fence:
    """Waits for the fence of a rebuild that was killed to fall."""
    first = found = (await heads.read(store, ()))[1]
    while found.stands and found == first:
        await asyncio.sleep(rebuilds.LEASE / 30)
        found = (await heads.read(store, ()))[1]
    if not found.stands:
        fence = found.next(embedding_model, stands=not store.embedded)
        await store.write([fence.point()])
        if (await heads.read(store, ()))[1] == fence:
            return fence
    raise StoreInUseError(f"Another rebuild of {store!r} is under way. Try again when it has ended.")
