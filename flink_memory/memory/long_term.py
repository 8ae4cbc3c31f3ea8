"""`LongTermMemory`: all the sets of one key."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flink_memory.errors import InputError, ReadOnlyError
from flink_memory.loop import blocking, on_loop
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.storage.records import SEARCHED
from flink_memory.memory.txn.open_set import DOCUMENTS, OpenSet, SetRef, change, opened, set_names, usual_mask
from flink_memory.memory.txn.transaction import Session, Transaction, operate
from flink_memory.memory.types.keys import key_value
from flink_memory.memory.types.limits import checked_name
from flink_memory.memory.types.settings import UNDECIDED, CompactionConfig, SetSettings
from flink_memory.stores.filters import Owner

_EXTRACTING, _STORING = SetSettings(), SetSettings(infer=False)


class LongTermMemory:
    """All the memory sets of one key.

    An action gets it as `ctx.long_term_memory`, and a script as `MemoryClient.for_key(key)`; do not call the
    constructor. No method takes a key, so it cannot reach the sets of another key.

    Each method has a blocking form, such as `forget`, and an awaitable one, such as `aforget`. Any of them
    raises `RunClosedError` once the run has ended or the client is closed, and `StoreError` if the store
    fails.

    Example:
        ```python
        from tempfile import mkdtemp

        from flink_memory import Fact, MemoryClient
        from flink_memory.testing import HashingEmbedder

        with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
            memory = client.for_key("customer-1")
            memory.get_memory_set("profile").add(Fact("city", "Berlin"))
            assert memory.list_memory_sets() == ["profile"]
            assert client.for_key("customer-2").list_memory_sets() == []

            assert memory.forget()
            assert memory.list_memory_sets() == []
        ```
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def key(self) -> Any:
        """The key that this memory belongs to, with its type: `1` and `"1"` are different keys."""
        return key_value(self._session.key)

    @on_loop
    async def aget_memory_set(self, name: str, *, scope: str = "entity", **options: Any) -> MemorySet:
        """Get a set by its name, and make it if it does not exist. By default its `add` extracts facts.

        Options come from this call and from `long-term-memory.sets.NAME` in the job file. The call wins,
        except where it passes None. The set stores them, and they apply from then on, to a set that exists
        too. An option that is not given keeps its stored value. Stored items stay as they are, with the
        expiry that they have. With `read_only`, the options apply to the handle alone.

        Args:
            name: The set's name, of 1 to 256 characters.
            scope: `"entity"` for the key's own set. `"agent"` for one set that all the job's keys share,
                which is append-only: it has no `update` and no `capacity`.
            **options: The set options, which are listed next.

        Other Parameters:
            attributes (list[Attribute | str | dict]): What the set expects to learn, as `Attribute`
                objects, names or dictionaries. The chat model is told of them. By default there are none.
            only_declared (bool): Keep only the extracted facts whose attribute is declared. The default is
                False. A small model extracts no others anyway. A `Fact` that you add is always kept.
            instructions (str): Tells the chat model what to extract and what to leave, in at most 4,000
                characters.
            retention (Retention | dict): How long memories last after they were last stated, such as
                `Retention(facts="365d", transcripts="30d")`. `transcripts` covers source texts and items
                stored as given, and a fact's quote of its source unless `quotes` is set. By default nothing
                expires, and pinned items never do. A dictionary changes only the periods that it names.
            on_conflict (str): With `"supersede"`, the default, a newer value of an attribute ends the
                older one. With `"append"`, every value stays current.
            min_reusability (int): Facts scored below this, from 0 (the default) to 10, are neither saved
                nor found by a search. Pinned and unscored facts pass.
            keep_sources (str): Which source texts stay searchable. `"with-facts"` keeps those that gave a new
                fact, `"all"` keeps every turn, the assistant's too, and `"none"` keeps none. `"auto"`, the
                default, is `"with-facts"`, except that every text of the user's is kept if a small model
                read it.
            infer (bool): Whether `add` extracts facts unless its call says otherwise. The default is True.
            extract_after (ExtractAfter | dict): In a job, hold the messages of a conversation and extract
                from them in one call, as in `{"idle": "5min", "messages": 20}`. False switches that off. By
                default each `add` extracts at once, as a `MemoryClient` always does.
            item_type (type): What a set with `infer=False` stores: `str` (the default) or `ChatMessage`.
            capacity (int): When the set reaches this size, a chat model replaces its unpinned items with
                summaries. It must be above the `limit` of `compaction_config`. By default there is none.
            compaction_config (CompactionConfig | dict): The chat model setup that writes the summaries,
                and how many it may write. By default, the memory's own model writes one.
            redact (bool | Callable[[str], str] | str): Masks texts, facts, metadata and queries before a
                model or the store sees them. True masks e-mail addresses, phone numbers and card numbers.
                A function of your own, or its name as `"module:function"`, is not stored: give it to every
                handle that adds to the set. By default nothing is masked.
            read_only (bool): The handle refuses changes, and a missing set is not made. The default is
                False.

        Returns:
            A handle on the set.

        Raises:
            InputError: The name or the scope is not valid, or a shared set is given a `capacity`.
            ConfigError: An option is unknown, or its value is not valid.

        Example:
            ```python
            from tempfile import mkdtemp

            from flink_memory import Attribute, Fact, MemoryClient, Retention
            from flink_memory.testing import HashingEmbedder

            with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
                profile = client.for_key("customer-1").get_memory_set(
                    "profile",
                    attributes=["city", Attribute("allergy", many=True, pinned=True)],
                    retention=Retention(facts="365d"),
                    redact=True,
                )
                profile.add(Fact("email", "someone@example.com"))
                assert profile.get()[0].text == "email: [email]"
            ```
        """
        return await self._set(name, _EXTRACTING, scope, options)

    @on_loop
    async def aget_or_create_memory_set(
        self,
        name: str,
        item_type: type | None = None,
        capacity: int | None = None,
        compaction_config: CompactionConfig | None = None,
        **options: Any,
    ) -> MemorySet:
        """Get a set by its name, and make it if it does not exist. By default it stores items as given.

        This is `get_memory_set`, except that a new set has `infer=False` unless the call or the job file
        says otherwise.

        Args:
            name: The set's name, of 1 to 256 characters.
            item_type: What the set stores: `str`, as a new set does by default, or `ChatMessage`.
            capacity: When the set reaches this size, a chat model replaces its unpinned items with
                summaries. By default it is never compacted.
            compaction_config: The chat model setup that writes the summaries, and how many it may write.
            **options: `scope`, and any other option of `get_memory_set`.

        Returns:
            A handle on the set.

        Raises:
            InputError: The name or the scope is not valid, or a shared set is given a `capacity`.
            ConfigError: An option is unknown, or its value is not valid.

        Example:
            ```python
            from tempfile import mkdtemp

            from flink_memory import MemoryClient
            from flink_memory.testing import HashingEmbedder

            with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
                notes = client.for_key("customer-1").get_or_create_memory_set("notes")
                notes.add("The boiler hums at night")
                assert notes.search("boiler")[0].value == "The boiler hums at night"
            ```
        """
        options |= {"item_type": item_type, "capacity": capacity, "compaction_config": compaction_config}
        return await self._set(name, _STORING, options.pop("scope", "entity"), options)

    @on_loop
    async def adelete_memory_set(self, name: str) -> bool:
        """Erase one of the key's own sets, with its items, its history and its options.

        A handle on the set stays usable: its next `add` makes the set again.

        Args:
            name: The set's name. A shared set of this name is not touched.

        Returns:
            Whether the set existed.

        Raises:
            InputError: The name is not valid.
            ReadOnlyError: The configuration declares the set as `read_only`.
        """
        ref = SetRef(checked_name(name, "A set's name"), self._session.engine.settings(name))
        if ref.wanted.read_only:
            raise ReadOnlyError(f"The set {name!r} is configured as read_only.")

        async def delete(open_set: OpenSet) -> bool:
            # A client cannot see a set that still waits in a job's journal.
            if open_set.exists or open_set.tx.outside:
                await open_set.clear(keep_set=False)
            return open_set.exists

        return await change(self._session, ref, delete)

    @on_loop
    async def alist_memory_sets(self, *, scope: str = "entity") -> list[str]:
        """List the sets that exist.

        Args:
            scope: `"entity"` for the key's own sets, or `"agent"` for the shared ones.

        Returns:
            Their names, sorted.

        Raises:
            InputError: The scope is neither of the two.
        """
        async with self._session.operation() as tx:
            return [name for name in await set_names(tx, _is_shared(scope)) if name != DOCUMENTS]

    @on_loop
    async def aforget(self) -> bool:
        """Erase all that the key has, for good.

        That is its sets, its short-term and chat memory, its background tasks, and what it wrote to shared
        sets. In an action the erasure is part of the run, so a run that fails erases nothing.

        The key's records that are dated before the call leave no memory from now on, so no replay or backfill
        brings the key back. In an action, the call is dated by the run's record. Later records are learned
        from as usual, unless they have the very time of a memory that was erased.

        Returns:
            Whether the key had anything: a set, even an empty one, chat memory, a write to a shared set, or
                in an action short-term memory. A client sees only what a running job has committed, and
                the rest is erased even if it returns False.
        """

        async def forget(tx: Transaction) -> bool:
            had_any = tx.has_state() or await _has_memory(tx)
            await tx.forget()
            return had_any

        return await operate(self._session, forget)

    get_memory_set = blocking(aget_memory_set)
    get_or_create_memory_set = blocking(aget_or_create_memory_set)
    delete_memory_set = blocking(adelete_memory_set)
    list_memory_sets = blocking(alist_memory_sets)
    forget = blocking(aforget)

    async def _set(self, name: str, defaults: SetSettings, scope: str, options: dict[str, Any]) -> MemorySet:
        name = checked_name(name, "A set's name")
        ref = SetRef(name, defaults, _is_shared(scope), self._session.engine.given(name, options))
        if ref.shared and "capacity" in ref.given:
            raise InputError(
                "A shared set is append-only, so it cannot have a capacity. Bound it with retention."
            )
        if ref.shared and ref.given.get("extract_after"):
            raise InputError("A shared set cannot hold texts that wait. Leave out extract_after.")

        async def configure() -> SetSettings:
            async with opened(self._session, ref) as open_set:
                if open_set.settings.infer is None:
                    open_set.settings = replace(open_set.settings, infer=defaults.infer)
                if open_set.settings.read_only:
                    return open_set.settings
                if open_set.exists or defaults is not UNDECIDED:
                    await open_set.configure()
                elif "redact" not in ref.given and not ref.shared:
                    open_set.settings = replace(open_set.settings, redact=await usual_mask(open_set))
            return open_set.settings

        settings = await self._session.transact(configure, mostly_reads=True)
        # If the set is erased, the handle makes it again as it was, with its mask and its retention.
        # A handle that writes follows the set's stored options, which a later call may change.
        ref = SetRef(name, settings, ref.shared, ref.given if settings.read_only else {})
        return MemorySet(self._session, ref, settings)


async def set_for_caller(session: Session, name: str, *, shared: bool, write: bool) -> MemorySet:
    """As `get_memory_set`, for a caller who does not know what the job's code would make of a new set.

    Only a write that succeeds makes the set. It has the mask of other keys' sets of that name, and leaves
    the default of `infer` to the first program that opens it.
    """
    options = {} if write else {"read_only": True}
    return await LongTermMemory(session)._set(name, UNDECIDED, "agent" if shared else "entity", options)


async def _has_memory(tx: Transaction) -> bool:
    if await set_names(tx, shared=False):
        return True
    for name in await set_names(tx, shared=True):
        open_set = await OpenSet.open(tx, SetRef(name, SetSettings(), shared=True))
        if await tx.count(open_set.visible & Owner(tx.owner) & SEARCHED):
            return True
    return False


def _is_shared(scope: str) -> bool:
    if scope not in ("entity", "agent"):
        raise InputError(f"scope is 'entity' or 'agent', not {scope!r}.")
    return scope == "agent"
