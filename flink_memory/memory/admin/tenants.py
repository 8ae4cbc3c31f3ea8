"""Forgets all the composite keys that start with one part, whether or not the store has them yet."""

from __future__ import annotations

from collections.abc import Callable, Collection

from flink_memory.memory.admin import catalog
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.txn.transaction import Transaction, operate
from flink_memory.memory.types.keys import canonical_key, tenant_key


def name_of(tenant: str | int) -> str:
    """As the command line spells it. Raises `InputError` for what cannot be a part of a key."""
    return canonical_key(tenant)[2:]


async def keys(memory: AutocommitMemory, tenant: str) -> list[str]:
    return [key for key in await catalog.keys_and_writers(memory.engine) if catalog.is_of_tenant(key, tenant)]


async def forget(
    memory: AutocommitMemory,
    tenant: str,
    listed: Collection[str],
    progress: Callable[[int], None] = lambda done: None,
) -> int:
    """`listed` are the tenant's `keys` from just before. Returns how many keys the store had.

    The first write erases them all. What follows removes their points, and tells the change feed.
    """

    async def forget_tenant(tx: Transaction) -> None:
        await tx.generation()
        tx.has_feed = False  # The feed has rows for keys only.
        await tx.forget()

    await operate(memory.session(tenant_key(tenant)), forget_tenant)
    stored = dict.fromkeys([*listed, *await keys(memory, tenant)])
    for done, key in enumerate(stored, 1):
        await operate(memory.session(key, flushes=False), lambda tx: tx.forget(cut_off=False))
        progress(done)
    await memory.engine.store.flush()
    return len(stored)


async def lift(memory: AutocommitMemory, tenant: str) -> bool:
    """Returns whether the tenant had a cutoff. A key that was forgotten by itself keeps its own."""
    return await operate(memory.session(tenant_key(tenant)), Transaction.lift_cutoff)
