"""What a person does to one memory, from the command line or the inspector."""

from __future__ import annotations

import functools
from dataclasses import replace

from flink_memory.errors import InputError
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import CatalogItem
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.storage.records import FACT
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn.open_set import OpenSet, SetRef, change, opened
from flink_memory.memory.txn.transaction import CLOCK_SKEW, Transaction, operate
from flink_memory.memory.types.facts import Fact, comparable
from flink_memory.memory.types.settings import SetSettings
from flink_memory.memory.types.times import to_micros
from flink_memory.memory.writing import editing
from flink_memory.stores.filters import Tagged


async def correct(
    memory: AutocommitMemory, found: CatalogItem, key: str, value: str | None, pinned: bool | None
) -> CatalogItem:
    """A shared set is append-only, so there `key` states the new value, which supersedes the old one."""
    if value is not None and not value.strip():
        raise InputError("The new value is empty. To get rid of a memory, erase it.")
    handle, item = await found.set.handle(memory, key, write=True), found.item
    if found.set.key is not None:
        return replace(found, item=await handle.aupdate(item.id, value, pinned=pinned))
    if value is None or pinned is not None or item.attribute is None or not holds_now(memory, found):
        raise InputError(
            "A shared set is append-only. Only a current fact with an attribute can be given a new value."
        )
    if value == item.fact_value:
        return found
    subject = item.subject or "user"
    fact = Fact(item.attribute, value, subject=subject, many=item.many, pinned=item.pinned, kind=item.kind)
    added = await handle.aadd(fact)
    if added or (
        item.many
        and added.reason == "already-known"
        and comparable(value) != comparable(item.fact_value or "")
    ):
        await handle.aretract(item.attribute, item.fact_value, subject=subject)
    return await catalog.by_id(memory, found.set, added[0] if added else item.id) or found


async def retract(memory: AutocommitMemory, found: CatalogItem, key: str) -> CatalogItem:
    item = found.item
    if item.attribute is None or _has_ended(memory, found):
        raise InputError("Only a current fact with an attribute can be retracted. Any memory can be erased.")
    handle = await found.set.handle(memory, key, write=True)
    if not await handle.aretract(item.attribute, item.fact_value, subject=item.subject or "user"):
        raise InputError("That fact has not begun, and cannot be retracted yet. Erase it instead.")
    return await catalog.as_listed(memory, found.set, item.id) or found


async def resume(memory: AutocommitMemory, found: CatalogItem, key: str) -> CatalogItem:
    """Undo `retract`."""

    async def undo(open_set: OpenSet) -> None:
        facts = [record for record in await open_set.load([found.item.id]) if record.role == FACT]
        for fact in facts:
            fact.valid_to = to_micros(found.item.valid_to) if found.item.valid_to else None
        if not (facts and await timeline.resume(open_set, facts[0])):
            raise InputError(
                "Only a fact that was ended, and has no later value, can hold again. Add it anew."
            )

    await change(memory.session(key), _writable(found), undo)
    return await catalog.as_listed(memory, found.set, found.item.id) or found


async def erase(
    memory: AutocommitMemory, found: CatalogItem, *, of_all_writers: bool = False
) -> list[CatalogItem]:
    """Returns all that a person would have seen of what was erased.

    In a shared set this acts as the memory's writer. A fact there lasts while any key's statement of it does.
    """
    statements = {found.key: [found.item.id]}
    if of_all_writers and found.set.key is None and found.item.fact_value is not None:
        async with opened(memory.session(catalog.NOBODY), catalog.ref_of(found.set)) as open_set:
            for fact in await open_set.load([found.item.id]):
                for twin in await open_set.find(open_set.visible & Tagged({fact.value_tag})):
                    ends = found.item.valid_to and to_micros(found.item.valid_to)
                    if twin.role == FACT and fact.valid_from <= twin.valid_from <= (ends or twin.valid_from):
                        statements.setdefault(twin.writer, []).append(twin.id)
    erased = []
    for key, ids in statements.items():
        erase_them = functools.partial(editing.erase, ids=list(dict.fromkeys(ids)))
        erased += await change(memory.session(key or catalog.NOBODY), _writable(found), erase_them)
    return [catalog.listed(record, found.set) for record in erased if record.searched]


def _writable(found: CatalogItem) -> SetRef:
    return SetRef(found.set.name, SetSettings(), shared=found.set.key is None)


def holds_now(memory: AutocommitMemory, found: CatalogItem) -> bool:
    return to_micros(found.item.valid_from) <= _now(memory) + CLOCK_SKEW and not _has_ended(memory, found)


def _has_ended(memory: AutocommitMemory, found: CatalogItem) -> bool:
    """A fact that was retracted before its date ends as it begins."""
    begins, ends = found.item.valid_from, found.item.valid_to
    return ends is not None and (ends == begins or to_micros(ends) <= _now(memory))


def _now(memory: AutocommitMemory) -> int:
    return to_micros(memory.clock())


async def announce(memory: AutocommitMemory, key: str) -> None:
    """Have the job put all of a key's current memories on its change feed. Flush the store afterwards."""

    async def tell(tx: Transaction) -> None:
        await tx.generation()  # This also reads whether the job has a feed.
        if not tx.has_feed:
            raise InputError("The job has no change feed. Add 'changes:' to its file, and start it.")
        tx.recorder.everything = True

    await operate(memory.session(key, flushes=False), tell)
