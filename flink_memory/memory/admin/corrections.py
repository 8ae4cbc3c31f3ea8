"""What a person does to one memory, from the command line or the inspector."""

from __future__ import annotations

from flink_memory.errors import InputError
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import CatalogItem
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.txn.transaction import CLOCK_SKEW
from flink_memory.memory.types.facts import Fact
from flink_memory.memory.types.times import to_micros


async def correct(
    memory: AutocommitMemory, found: CatalogItem, key: str, value: str | None, pinned: bool | None
) -> CatalogItem:
    """A shared set is append-only, so there `key` states the new value, which supersedes the old one."""
    if value is not None and not value.strip():
        raise InputError("The new value is empty. To get rid of a memory, erase it.")
    handle, item = await found.set.handle(memory, key, write=True), found.item
    if found.set.key is not None:
        await handle.aupdate(item.id, value, pinned=pinned)
        return await _read_again(memory, found, item.id)
    if value is None or pinned is not None or item.attribute is None or not holds_now(memory, found):
        raise InputError(
            "A shared set is append-only. Only a current fact with an attribute can be given a new value."
        )
    if value == item.fact_value:
        return found
    subject = item.subject or "user"
    fact = Fact(item.attribute, value, subject=subject, many=item.many, pinned=item.pinned, kind=item.kind)
    added = await handle.aadd(fact)
    if added:
        await handle.aretract(item.attribute, item.fact_value, subject=subject)
    return await _read_again(memory, found, added[0] if added else item.id)


async def retract(memory: AutocommitMemory, found: CatalogItem, key: str) -> CatalogItem:
    item = found.item
    if item.attribute is None or _has_ended(memory, found):
        raise InputError("Only a current fact with an attribute can be retracted. Any memory can be erased.")
    handle = await found.set.handle(memory, key, write=True)
    if not await handle.aretract(item.attribute, item.fact_value, subject=item.subject or "user"):
        raise InputError("That fact has not begun, and cannot be retracted yet. Erase it instead.")
    return next((v for v in await catalog.versions(memory, found.set) if v.item.id == item.id), found)


async def erase(memory: AutocommitMemory, found: CatalogItem) -> None:
    """In a shared set, this acts as the key that wrote the memory."""
    await (await found.set.handle(memory, found.key, write=True)).adelete(found.item.id)


def holds_now(memory: AutocommitMemory, found: CatalogItem) -> bool:
    return to_micros(found.item.valid_from) <= _now(memory) + CLOCK_SKEW and not _has_ended(memory, found)


def _has_ended(memory: AutocommitMemory, found: CatalogItem) -> bool:
    """A fact that was retracted before its date ends as it begins."""
    begins, ends = found.item.valid_from, found.item.valid_to
    return ends is not None and (ends == begins or to_micros(ends) <= _now(memory))


def _now(memory: AutocommitMemory) -> int:
    return to_micros(memory.clock())


async def _read_again(memory: AutocommitMemory, found: CatalogItem, record_id: str) -> CatalogItem:
    """Unpinning an old memory lets it expire at once, and then there is nothing to read."""
    return await catalog.by_id(memory, found.set, record_id) or found


async def announce(memory: AutocommitMemory, key: str) -> None:
    """Have the job put all of a key's current memories on its change feed."""
    async with memory.session(key).operation() as tx:
        await tx.generation()  # This also reads whether the job has a feed.
        if not tx.has_feed:
            raise InputError("The job has no change feed. Add 'changes:' to its file, and start it.")
        tx.recorder.everything = True
