"""`LongTermMemory`: all the sets of one key."""

from __future__ import annotations

from typing import Any

from flink_memory.errors import InputError, ReadOnlyError
from flink_memory.loop import blocking, on_loop
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.storage.generations import SetHeader
from flink_memory.memory.storage.ids import KEY_GENERATION, catalog_of, owner_of
from flink_memory.memory.txn.open_set import DOCUMENTS, SetRef, opened
from flink_memory.memory.txn.transaction import Session
from flink_memory.memory.types.keys import key_value
from flink_memory.memory.types.limits import checked_name
from flink_memory.memory.types.settings import CompactionConfig
from flink_memory.stores.filters import Compare, Owner, Scope


class LongTermMemory:
    """Bound to one key when it is made. Each method has an awaitable twin that starts with `a`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def key(self) -> Any:
        return key_value(self._session.key)

    @on_loop
    async def aget_memory_set(self, name: str, *, scope: str = "entity", **options: Any) -> MemorySet:
        """Get a set, or make it with these options. `scope="agent"` is one set for all keys."""
        name = checked_name(name, "A set's name")
        ref = SetRef(name, self._session.engine.settings(name, options), _is_shared(scope))
        if ref.shared and ref.wanted.capacity is not None:
            raise InputError(
                "A shared set is append-only, so it cannot have a capacity. Bound it with retention."
            )
        async with opened(self._session, ref) as open_set:
            if not ref.wanted.read_only:
                open_set.create()
        # If the set is erased, the handle makes it again as it was, with its mask and its retention.
        ref = SetRef(name, open_set.settings.for_handle(ref.wanted), ref.shared)
        return MemorySet(self._session, ref, open_set.settings)

    @on_loop
    async def aget_or_create_memory_set(
        self,
        name: str,
        item_type: type = str,
        capacity: int | None = None,
        compaction_config: CompactionConfig | None = None,
        **options: Any,
    ) -> MemorySet:
        """A set that stores items as given, and summarises them on reaching `capacity`."""
        options |= {"item_type": item_type, "capacity": capacity, "compaction_config": compaction_config}
        return await self.aget_memory_set(name, **{"infer": False, **options})

    @on_loop
    async def adelete_memory_set(self, name: str) -> bool:
        """Erase one of the key's sets, with its settings. Returns whether there was one."""
        ref = SetRef(checked_name(name, "A set's name"), self._session.engine.settings(name, {}))
        if ref.wanted.read_only:
            raise ReadOnlyError(f"The set {name!r} is configured as read_only.")
        async with opened(self._session, ref) as open_set:
            # A client cannot see a set that still waits in a job's journal.
            if open_set.exists or open_set.tx.outside:
                open_set.clear(keep_set=False)
        return open_set.exists

    @on_loop
    async def alist_memory_sets(self, *, scope: str = "entity") -> list[str]:
        """The names of the key's sets, or of the shared ones, sorted."""
        async with self._session.operation() as tx:
            if _is_shared(scope):
                whose = Owner(owner_of(tx.engine.job, None)) & Scope(catalog_of(tx.engine.job))
            else:
                whose = Owner(tx.owner) & Scope(catalog_of(tx.engine.job))
                whose &= Compare(KEY_GENERATION, "gte", await tx.generation())
            headers = [SetHeader.read(await tx.header(point.id) or point) for point in await tx.scan(whose)]
        return sorted(header.name for header in headers if header.settings and header.name != DOCUMENTS)

    @on_loop
    async def aforget(self) -> None:
        """Erase all that the key has: sets, short-term and chat memory, and its writes to shared sets."""
        async with self._session.operation() as tx:
            await tx.forget()

    get_memory_set = blocking(aget_memory_set)
    get_or_create_memory_set = blocking(aget_or_create_memory_set)
    delete_memory_set = blocking(adelete_memory_set)
    list_memory_sets = blocking(alist_memory_sets)
    forget = blocking(aforget)


def _is_shared(scope: str) -> bool:
    if scope not in ("entity", "agent"):
        raise InputError(f"scope is 'entity' or 'agent', not {scope!r}.")
    return scope == "agent"
