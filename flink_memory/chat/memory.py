"""`Memory`: a session's chat history under a token limit, and the blocks that it overflows into."""

from __future__ import annotations

import asyncio
import functools
import logging
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from flink_memory.chat import fitting
from flink_memory.chat.base_block import BaseMemoryBlock, BlockContext
from flink_memory.chat.block_copy import BlockCopy
from flink_memory.chat.blocks import VectorMemoryBlock
from flink_memory.chat.delivery import Delivery
from flink_memory.chat.documents import Documents
from flink_memory.chat.entries import Entry
from flink_memory.chat.history import History
from flink_memory.chat.in_process import InProcessMemory
from flink_memory.chat.retention import microseconds
from flink_memory.errors import ConfigError, FlinkMemoryError, RunClosedError, is_outage
from flink_memory.loop import blocking, on_loop, wait
from flink_memory.memory.chat_api import (
    KeyForgottenError,
    Session,
    SetSettings,
    SingleGenerationSession,
    expiry_clock,
    masks_of_key,
    session_of,
)
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.types.limits import checked_message, checked_name
from flink_memory.memory.types.masking import Mask
from flink_memory.memory.types.times import to_micros
from flink_memory.models.messages import ChatMessage, as_messages

log = logging.getLogger(__name__)
_T = TypeVar("_T")

#: Once this many tokens wait for a failing block, `put` raises the block's error and takes no more.
MAX_WAITING_TOKENS = 200_000

# A call reads, waits for blocks and writes back, so a key's calls take turns.
_LOCKS: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
os.register_at_fork(after_in_child=_LOCKS.clear)


class Memory:
    """One session's chat history, kept under a token limit, and the memory blocks that it overflows into.

    Get one from `ctx.chat_memory(...)` in an action, or from `client.for_key(key).chat_memory(...)`: both
    take the arguments below, from `session_id` on. `Memory.from_defaults` needs neither a job nor a client.

    A history belongs to a key and a session. The state of a block belongs to the key, and so carries over
    from one session to the next. `LongTermMemory.forget` erases both. Each method has a blocking form, such
    as `put`, and an awaitable one, such as `aput`.

    Args:
        long_term_memory: The memory of the key, which stores the history.
        session_id: Names the conversation, in at most 256 characters. A number becomes text. None is a
            session too, for a key that has only one.
        token_limit: The most tokens that `get` returns, as estimated without a tokenizer.
        memory_blocks: The blocks that take the messages which overflow, and add text to the prompt. Each
            needs a name of its own. With no blocks, overflow is discarded.
        insert_method: Where the blocks' text goes: `"system"` for the system message, or `"user"` for the
            latest user message.
        chat_history_token_ratio: The history's share of `token_limit`, above 0 and at most 1. With no
            blocks, the history gets the whole limit.
        token_flush_size: How many tokens of room an overflow makes below the history's share. By default
            it is a tenth of that share.
        redact: Masks messages as they are put, and what the blocks keep. True masks e-mail addresses, phone
            numbers and card numbers. A function from text to text, or its name as `"module:function"`, is
            a mask of your own. By default the history has the masks of the key's own sets and of the sets
            in the job file. False masks nothing.
        retention: How long a message lasts from its event time, as a `timedelta` or as text such as `"30d"`,
            or `"forever"`. Opening system messages last as long as the newest message. The session stores
            it at the next `put` or `flush`, for the messages that it has too. By default it is the option
            `long-term-memory.chat-retention`, or else what the session has stored, or else for ever.

    Attributes:
        session_id (str | None): The session's id.
        token_limit (int): The most tokens that `get` returns.
        insert_method (str): `"system"` or `"user"`.

    Raises:
        ConfigError: An argument is out of its range, two blocks have the same name, or a field of a block
            cannot be stored as JSON.
        InputError: The session id is empty or too long.

    Example:
        ```python
        from tempfile import mkdtemp

        from flink_memory import ChatMessage, MemoryClient
        from flink_memory.testing import HashingEmbedder

        with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
            history = client.for_key("customer-1").chat_memory("monday", token_limit=4000)
            history.put("Where is my parcel?")
            history.put(ChatMessage("assistant", "It arrives tomorrow."))

            later = client.for_key("customer-1").chat_memory("monday")
            assert [message.role.value for message in later.get()] == ["user", "assistant"]
        ```
    """

    def __init__(
        self,
        long_term_memory: LongTermMemory,
        session_id: str | int | None = None,
        token_limit: int = 30000,
        memory_blocks: Iterable[BaseMemoryBlock[Any]] | None = (),
        insert_method: str = "system",
        *,
        chat_history_token_ratio: float = 0.7,
        token_flush_size: int | None = None,
        redact: Any = None,
        retention: timedelta | str | None = None,
    ) -> None:
        if not isinstance(token_limit, int) or token_limit < 1:
            raise ConfigError("token_limit is a whole number, 1 or more.")
        if insert_method not in ("system", "user"):
            raise ConfigError(f"insert_method is 'system' or 'user', not {insert_method!r}.")
        if not isinstance(chat_history_token_ratio, int | float) or not 0 < chat_history_token_ratio <= 1:
            raise ConfigError("chat_history_token_ratio is a number above 0, and at most 1.")
        if token_flush_size is not None and (not isinstance(token_flush_size, int) or token_flush_size < 0):
            raise ConfigError("token_flush_size is a whole number, 0 or more.")
        session_id = str(session_id) if isinstance(session_id, int) else session_id
        self.session_id = None if session_id is None else checked_name(session_id, "A session id")
        self.token_limit = token_limit
        self.insert_method = insert_method
        self._long_term_memory = long_term_memory
        blocks = [memory_blocks] if isinstance(memory_blocks, BaseMemoryBlock) else memory_blocks or ()
        self._copies = [BlockCopy(block) for block in blocks]
        if len({copy.name for copy in self._copies}) < len(self._copies):
            raise ConfigError("Two memory blocks have the same name. Give each its own.")
        self._history_limit = int(token_limit * chat_history_token_ratio) if self._copies else token_limit
        self._flush_size = self._history_limit // 10 if token_flush_size is None else token_flush_size
        self._given_mask = None if redact is None else Mask(SetSettings.given({"redact": redact})["redact"])
        retention = self._session.engine.chat_retention if retention is None else retention
        self._keeps_stored_retention = retention is None
        self._retention = None if retention is None else microseconds(retention)
        self._in_process = long_term_memory if isinstance(long_term_memory, InProcessMemory) else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_mask" in state:  # A pickle of format 2 has the options of a set, bound to a function.
            state["_given_mask"] = Mask(state.pop("_mask").args[0].redact)
        vars(self).update(state)

    @property
    def _session(self) -> Session:
        return session_of(self._long_term_memory)

    @classmethod
    def from_defaults(
        cls,
        session_id: str | None = None,
        token_limit: int = 30000,
        memory_blocks: Iterable[BaseMemoryBlock[Any]] | None = (),
        insert_method: str = "system",
        **options: Any,
    ) -> Memory:
        """Make a memory that needs no job and no client, and lasts as long as the object.

        Only a `VectorMemoryBlock` with a `vector_store` keeps anything for longer. A
        `FactExtractionMemoryBlock` needs a `ChatModel` object as its `llm` here. The memory can be
        pickled, with its history and the state of its blocks, if the blocks and `redact` can be.

        Args:
            session_id: Names the conversation, and is the key in a block's own store. Random by default.
            token_limit: The most tokens that `get` returns.
            memory_blocks: The blocks that take the messages which overflow.
            insert_method: Where the blocks' text goes: `"system"` or `"user"`.
            **options: `chat_history_token_ratio`, `token_flush_size`, `redact` and `retention`, as for
                `Memory`.

        Returns:
            A memory with an empty history.

        Raises:
            ConfigError: An argument or a block is not valid, as for `Memory`.
            InputError: The session id is empty or too long.

        Example:
            ```python
            from flink_memory import Memory

            memory = Memory.from_defaults(token_limit=4000)
            memory.put("Where is my parcel?")
            assert memory.get()[0].content == "Where is my parcel?"
            ```
        """
        session_id = uuid.uuid4().hex if session_id is None else session_id
        in_process = InProcessMemory(str(session_id))
        return cls(in_process, session_id, token_limit, memory_blocks, insert_method, **options)

    @on_loop
    async def aput(self, message: ChatMessage | str) -> None:
        """Add one message to the history. See `put_messages` for overflow and for what is raised.

        Args:
            message: A `ChatMessage`, a user's text, or a dictionary with `role` and `content`.
        """
        await self.aput_messages(message)

    @on_loop
    async def aput_messages(self, messages: Iterable[ChatMessage | str] | ChatMessage | str) -> None:
        """Add messages to the history: all of them, or none.

        A system message that the history has already does not pile up: an opening one stays where it is, and
        a later one moves to the end.

        If the history then exceeds its share of the limit, its oldest turns overflow into the blocks. A tool
        call is never parted from its results. If a block fails, that is logged, and the block is offered its
        messages again with the next call. Once over 200,000 tokens are waiting, the call raises the block's
        error and adds nothing.

        Args:
            messages: One message or several. Each is a `ChatMessage`, a user's text, or a dictionary with
                `role` and `content`, and has at most 100,000 characters.

        Raises:
            InputError: A message is malformed or too long.
            ConfigError: A block cannot work here, such as a fact block that has no chat model, or a set of
                the key was made with a `redact` function that this process was not given.
        """
        now, given = self._session.now, list(map(checked_message, as_messages(messages)))
        entries = [
            Entry.of(m, to_micros(m.at) if m.at else now) for m in map((await self._mask()).message, given)
        ]

        async def append(history: History) -> bool:
            await history.append(entries)
            await self._expire(history)
            if history.tokens > self._history_limit:
                receivers = [copy.name for copy in self._receivers()]
                await history.evict(self._history_limit - self._flush_size, receivers)
            return bool(history.waiting)

        async def append_if_room(history: History) -> bool | None:
            for copy in self._receivers():
                copy.hooks.check()
            is_full = sum(overflow.tokens for overflow in history.waiting) > MAX_WAITING_TOKENS
            return None if is_full else await append(history)

        with suppress(KeyForgottenError):
            async with self._call() as session:
                if (waiting := await self._transact(session, append_if_room)) is None:
                    await self._deliver(session, strict=True)
                    waiting = await self._transact(session, append)
                if waiting:
                    await self._deliver(session, strict=False)

    @on_loop
    async def aget(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        """Build the messages for a prompt: the history with the blocks' text, within the token limit.

        To make them fit, blocks are truncated, the highest `priority` number first. Opening system messages,
        the newest message and blocks of priority 0 are never cut, so only they can exceed the limit. An
        error that a block raises reaches the caller.

        Args:
            input: A message that has not been put, for the blocks to search by. It is neither stored nor
                returned.
            **block_kwargs: Passed on to the `_aget` of every block.

        Returns:
            The messages, oldest first. The blocks' text is in tags that mark it as data.

        Raises:
            InputError: `input` is malformed or too long.
        """
        asked = list(map(checked_message, as_messages(() if input is None else input)))
        if asked and self._copies:
            asked = list(map((await self._mask(to_store=False)).message, asked))
        with suppress(KeyForgottenError):
            async with self._call() as session:
                entries = await self._transact(session, lambda h: h.entries(h.segments), reading=True)
                contents = {}
                for copy in self._copies:
                    recent = [entry.message for entry in entries] + asked
                    contents[copy.name] = await copy.hooks.get(recent, **block_kwargs)
                entries, inserted = await fitting.fit(entries, self._copies, contents, self.token_limit)
                await self._save_fields(session)
            return fitting.insert([entry.message for entry in entries], inserted, self.insert_method)
        return []

    @on_loop
    async def aget_all(self) -> list[ChatMessage]:
        """List the session's stored messages, without the blocks' text and whatever the token limit.

        Returns:
            The messages that still wait for a block which failed, and then the history, oldest first.
        """
        with suppress(KeyForgottenError):
            async with self._call() as session:
                entries = await self._transact(session, lambda h: h.entries(h.all_segments()), reading=True)
                return [entry.message for entry in entries]
        return []

    @on_loop
    async def aflush(self) -> None:
        """Overflow the whole history into the blocks, or discard it if no block takes messages.

        Call this when a session ends, or its last turns never reach the blocks. Opening system messages stay,
        and so does a tool call that awaits its results.

        Raises:
            Exception: Whatever a block raises. Its messages are kept, and offered to it again later.
        """
        with suppress(KeyForgottenError):
            async with self._call() as session:
                receivers = [copy.name for copy in self._receivers()]
                await self._transact(session, lambda history: history.evict(0, receivers, everything=True))
                await self._deliver(session, strict=True)

    @on_loop
    async def areset(self) -> None:
        """Erase this session's messages, also those that wait for a block. Blocks keep what they have."""
        with suppress(KeyForgottenError):
            async with self._call() as session:
                await self._transact(session, History.clear)

    @on_loop
    async def amemory_blocks(self) -> list[Any]:
        """Load the key's own copies of the blocks. The blocking form is the property `memory_blocks`.

        Returns:
            The copies with their current state, in the order in which the blocks were given. A field that
                you assign on a copy is stored by this memory's next call.
        """
        while True:
            with suppress(KeyForgottenError):
                async with self._call() as session:
                    await self._transact(session, _nothing, reading=True)
                    for copy in self._copies:
                        await copy.hooks.refresh()
                    await self._save_fields(session)
                return [copy.block for copy in self._copies]

    @on_loop
    async def aclose(self) -> None:
        """Close the stores that `from_defaults` opened for blocks that were given a folder or a URL.

        A store that was given as an object stays open. In a job or with a client, this does nothing.
        """
        if self._in_process:
            await self._in_process.close()

    put = blocking(aput)
    put_messages = blocking(aput_messages)
    get = blocking(aget)
    get_all = blocking(aget_all)
    flush = blocking(aflush)
    reset = blocking(areset)
    close = blocking(aclose)

    @property
    def memory_blocks(self) -> list[Any]:
        """The key's own copies of the blocks, loaded at each use. See `amemory_blocks`."""
        return wait(self.amemory_blocks())

    @asynccontextmanager
    async def _call(self) -> AsyncIterator[SingleGenerationSession]:
        """Bind the blocks to the key for one call, which has them to itself."""
        async with _LOCKS.setdefault((self._session.engine.job, self._session.key), asyncio.Lock()):
            session = await SingleGenerationSession.begin(self._session)
            session.for_blocks = self._given_mask is None
            for copy in self._copies:
                own = await self._session_for(copy.block, session)
                copy.bind(BlockContext(own, self.session_id, self._mask))
            try:
                yield session
            finally:
                # After a failure, changes that were not saved must not pass for the user's assignments.
                for copy in self._copies:
                    copy.rollback()

    async def _transact(
        self, session: Session, work: Callable[[History], Awaitable[_T]], *, reading: bool = False
    ) -> _T:
        """Load the history and the blocks' fields, do the work, and save it with the assigned fields.

        `reading` leaves the history as it is stored: a client's write would undo a running job's turns.
        """
        assigned = [copy.assigned() for copy in self._copies]

        async def attempt() -> _T:
            documents = Documents(session, own_mask=self._given_mask is not None)
            for copy, fields in zip(self._copies, assigned, strict=True):
                copy.restore((await documents.read("block", copy.name) or {}) | fields)
            history = await History.load(documents, self.session_id)
            await self._expire(history)
            if reading:
                documents.pass_over_changes()
            result = await work(history)
            await self._save(documents)
            return result

        return await session.transact(attempt)

    async def _save_fields(self, session: Session) -> None:
        if any(copy.assigned() for copy in self._copies):
            await self._transact(session, _nothing, reading=True)

    async def _mask(self, *, to_store: bool = True) -> Mask:
        if self._given_mask is not None:
            return self._given_mask
        return await masks_of_key(self._session, to_store=to_store)

    async def _expire(self, history: History) -> None:
        retention = history.retention if self._keeps_stored_retention else self._retention
        await history.expire(await expiry_clock(self._session), retention)

    async def _session_for(
        self, block: BaseMemoryBlock[Any], session: SingleGenerationSession
    ) -> SingleGenerationSession:
        if self._in_process:
            own = await self._in_process.session_of(block)
            return session if own is None else await SingleGenerationSession.begin(own)
        if isinstance(block, VectorMemoryBlock):
            store, embedder = session.engine.given_store, session.engine.embedder
            given = [(block.vector_store, store), (block.embed_model, embedder)]
            if any(own not in (None, ours, getattr(ours, "setup_name", None)) for own, ours in given):
                _warn_unused(block.name)
        return session

    async def _save(self, documents: Documents) -> None:
        for copy in self._copies:
            stored = await documents.read("block", copy.name) or {}
            if (state := copy.commit()) != stored:
                mask = await self._mask()
                new = {
                    n: mask.json(v, numbers=False) for n, v in state.items() if mask and v != stored.get(n)
                }
                if state | new != state:
                    copy.restore(state | new)
                documents.write("block", copy.name, data=copy.commit() or None)
        await documents.save()

    def _receivers(self) -> list[BlockCopy]:
        return [copy for copy in self._copies if copy.block.accept_short_term_memory]

    async def _deliver(self, session: Session, *, strict: bool) -> None:
        """Offer each block what waits for it. With `strict`, a failure is raised after the others' turn."""
        failures = []
        for copy in self._receivers():
            delivery = Delivery(self._session, copy.name)
            try:
                while entries := await delivery.take(partial(self._transact, session), waits=strict):
                    try:
                        await copy.put(entries)
                    except (KeyForgottenError, RunClosedError):
                        raise
                    except Exception as error:
                        if self._session.engine.waits_for_models and is_outage(error):
                            raise
                        failures.append(error)
                        self._report(copy.name, error)
                        break
                    delivery.given = entries
            finally:
                copy.rollback()
                if delivery.has_claim:
                    with suppress(FlinkMemoryError):  # The claim runs out by itself otherwise.
                        await self._transact(session, delivery.let_go, reading=True)
        if failures and strict:
            raise failures[0]

    def _report(self, block: str, error: Exception) -> None:
        self._session.engine.metrics.count("chat.block_failures")
        # Only our own errors are sure to quote no message.
        cause = str(error) if isinstance(error, FlinkMemoryError) else "flush() shows the traceback."
        log.warning(
            "The block %r failed with %s, and its messages are kept. %s", block, type(error).__name__, cause
        )


async def _nothing(history: History) -> None:
    pass


@functools.lru_cache(100)
def _warn_unused(block: str) -> None:
    log.warning(
        "The block %r uses the memory's own store and embedding model, and not those that it was given.",
        block,
    )
