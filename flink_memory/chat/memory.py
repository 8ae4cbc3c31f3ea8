"""`Memory`: a session's chat history under a token limit, and the blocks that it overflows into."""

from __future__ import annotations

import asyncio
import functools
import logging
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from flink_memory.chat.base_block import BaseMemoryBlock, BlockContext, as_text
from flink_memory.chat.block_copy import BlockCopy
from flink_memory.chat.blocks import VectorMemoryBlock
from flink_memory.chat.history import Documents, Entry, History, eviction_range
from flink_memory.chat.in_process import InProcessMemory
from flink_memory.chat.memory_tags import tagged
from flink_memory.chat.messages import as_messages, masked, with_content, with_system
from flink_memory.errors import ConfigError, FlinkMemoryError, RunClosedError
from flink_memory.loop import blocking, on_loop, wait
from flink_memory.memory.chat_api import KeyForgottenError, SingleGenerationSession, mask_of, session_of
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.types.limits import checked_name
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.models.tokens import count_tokens

log = logging.getLogger(__name__)

#: Once this many tokens wait for a failing block, `put` raises the block's error and takes no more.
MAX_WAITING_TOKENS = 200_000
#: How often a block is asked to shorten its text, before it is left out.
_TRUNCATIONS = 3

# A call reads, waits for blocks and writes back, so a key's calls take turns.
_LOCKS: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()


class Memory:
    """History is kept per key and session; a block's fields per key, across its sessions.

    Each method that waits has an awaitable twin that starts with `a`.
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
    ) -> None:
        """With blocks, history gets `chat_history_token_ratio` of the limit; without, all of it.

        When it is full, `token_flush_size` more tokens leave than have to: by default a tenth of its share.
        `redact` is True for the built-in mask, or a function from text to text.
        """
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
        self._session = session_of(long_term_memory)
        blocks = [memory_blocks] if isinstance(memory_blocks, BaseMemoryBlock) else memory_blocks or ()
        self._copies = [BlockCopy(block) for block in blocks]
        if len({copy.name for copy in self._copies}) < len(self._copies):
            raise ConfigError("Two memory blocks have the same name. Give each its own.")
        self._history_limit = int(token_limit * chat_history_token_ratio) if self._copies else token_limit
        self._flush_size = self._history_limit // 10 if token_flush_size is None else token_flush_size
        self._mask = mask_of(redact)
        self._in_process = long_term_memory if isinstance(long_term_memory, InProcessMemory) else None

    @classmethod
    def from_defaults(
        cls,
        session_id: str | None = None,
        token_limit: int = 30000,
        memory_blocks: Iterable[BaseMemoryBlock[Any]] | None = (),
        insert_method: str = "system",
        **options: Any,
    ) -> Memory:
        """A memory that needs no job and no client, and lasts as long as the object.

        Only a vector block with a `vector_store` keeps anything for longer, under the session's id.
        """
        session_id = uuid.uuid4().hex if session_id is None else session_id
        in_process = InProcessMemory(str(session_id))
        return cls(in_process, session_id, token_limit, memory_blocks, insert_method, **options)

    @on_loop
    async def aput(self, message: ChatMessage | str) -> None:
        await self.aput_messages(message)

    @on_loop
    async def aput_messages(self, messages: Iterable[ChatMessage | str] | ChatMessage | str) -> None:
        """Add all of the messages, or none. A block that fails is offered its messages again next time."""
        now = self._session.now
        entries = [Entry.of(masked(message, self._mask), now) for message in as_messages(messages)]
        with suppress(KeyForgottenError):
            async with self._open_history() as history:
                for copy in self._receivers():
                    copy.hooks.check()
                if sum(overflow.tokens for overflow in history.waiting) > MAX_WAITING_TOKENS:
                    await self._deliver(history, strict=True)
                await history.append(entries)
                if history.tokens > self._history_limit:
                    receivers = [copy.name for copy in self._receivers()]
                    await history.evict(self._history_limit - self._flush_size, receivers)
                await self._deliver(history, strict=False)

    @on_loop
    async def aget(self, input: str | ChatMessage | None = None, **block_kwargs: Any) -> list[ChatMessage]:
        """The messages for a prompt: the history with the blocks' text, within the token limit.

        `input` is a message that has not been put, for blocks to search by. It is not returned.
        """
        asked = [masked(m, self._mask) for m in as_messages(() if input is None else input)]
        with suppress(KeyForgottenError):
            async with self._open_history() as history:
                entries = await history.entries(history.segments)
                contents = {}
                for copy in self._copies:
                    recent = [entry.message for entry in entries] + asked
                    contents[copy.name] = await copy.hooks.get(recent, **block_kwargs)
                entries, inserted = await self._fit(entries, contents)
            return self._insert([entry.message for entry in entries], inserted)
        return []

    @on_loop
    async def aget_all(self) -> list[ChatMessage]:
        """The messages as stored, after any that still wait for a block."""
        with suppress(KeyForgottenError):
            async with self._open_history() as history:
                return [entry.message for entry in await history.entries(history.all_segments())]
        return []

    @on_loop
    async def aflush(self) -> None:
        """Overflow the whole history now, as at the end of a session. Raises what a block raises."""
        with suppress(KeyForgottenError):
            async with self._open_history() as history:
                await history.evict(0, [copy.name for copy in self._receivers()], everything=True)
                await self._deliver(history, strict=True)

    @on_loop
    async def areset(self) -> None:
        """Erase this session's messages. Blocks keep what they have."""
        with suppress(KeyForgottenError):
            async with self._open_history() as history:
                history.clear()

    @on_loop
    async def amemory_blocks(self) -> list[Any]:
        """The key's own copies of the blocks, as they stand now."""
        while True:
            with suppress(KeyForgottenError):
                async with self._open_history():
                    for copy in self._copies:
                        await copy.hooks.refresh()
                return [copy.block for copy in self._copies]

    @on_loop
    async def aclose(self) -> None:
        """Let go of the stores that `from_defaults` opened for its blocks."""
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
        return wait(self.amemory_blocks())

    @asynccontextmanager
    async def _open_history(self) -> AsyncIterator[History]:
        """Load the head of the history and the blocks' fields, and afterwards save what has changed."""
        engine = self._session.engine
        async with _LOCKS.setdefault((engine.job, self._session.key), asyncio.Lock()):
            session = await SingleGenerationSession.begin(self._session)
            documents = Documents(session)
            for copy in self._copies:
                copy.bind(BlockContext(await self._session_for(copy.block, session), self.session_id))
                copy.load(await documents.read("block", copy.name) or {})
            try:
                yield await History.load(documents, self.session_id)
                await self._save(documents)
            finally:
                # After a failure, changes that were not saved must not pass for the user's assignments.
                for copy in self._copies:
                    copy.rollback()

    async def _session_for(
        self, block: BaseMemoryBlock[Any], session: SingleGenerationSession
    ) -> SingleGenerationSession:
        if self._in_process:
            own = await self._in_process.session_of(block)
            return session if own is None else await SingleGenerationSession.begin(own)
        if isinstance(block, VectorMemoryBlock):
            store, embedder = session.engine.store, session.engine.embedder
            given = [(block.vector_store, store), (block.embed_model, embedder)]
            if any(not isinstance(own, str | None) and own is not ours for own, ours in given):
                _warn_unused(block.name)
        return session

    async def _save(self, documents: Documents) -> None:
        for copy in self._copies:
            documents.write("block", copy.name, data=copy.commit() or None)
        await documents.save()

    def _receivers(self) -> list[BlockCopy]:
        return [copy for copy in self._copies if copy.block.accept_short_term_memory]

    async def _deliver(self, history: History, *, strict: bool) -> None:
        """Give each block the messages that wait for it, oldest first, until it fails."""
        if not history.waiting:
            return
        await self._save(history.documents)
        failures = []
        for copy in self._receivers():
            for overflow in [overflow for overflow in history.waiting if copy.name in overflow.blocks]:
                entries = await history.entries(overflow.segments)
                try:
                    await copy.put(entries)
                except (KeyForgottenError, RunClosedError):
                    raise
                except Exception as error:
                    copy.rollback()
                    failures.append(error)
                    self._report(copy.name, error)
                    break
                history.acknowledge(overflow, copy.name)
                await self._save(history.documents)
        if failures and strict:
            raise failures[0]

    def _report(self, block: str, error: Exception) -> None:
        self._session.engine.metrics.count("chat.block_failures")
        # Only our own errors are sure to quote no message.
        cause = str(error) if isinstance(error, FlinkMemoryError) else "flush() shows the traceback."
        log.warning(
            "The block %r failed with %s, and its messages are kept. %s", block, type(error).__name__, cause
        )

    async def _fit(self, entries: list[Entry], contents: dict[str, Any]) -> tuple[list[Entry], str]:
        """Blocks give way by priority. History gives way only to those that are never truncated."""

        def inserted(names: Iterable[str]) -> str:
            return tagged({name: as_text(contents[name]) for name in names})

        def cost(names: Iterable[str]) -> int:
            block_text = inserted(names)
            return count_tokens(block_text) + bool(block_text)

        by_priority = sorted(self._copies, key=lambda copy: copy.block.priority)
        names = [copy.name for copy in by_priority]
        fixed = cost(copy.name for copy in by_priority if copy.block.priority == 0)
        start, stop = eviction_range(entries, self.token_limit - fixed)
        entries = entries[:start] + entries[stop:]
        room = self.token_limit - sum(entry.tokens for entry in entries)
        truncatable = [copy for copy in reversed(by_priority) if copy.block.priority > 0]
        for copy in truncatable:
            for _ in range(_TRUNCATIONS):
                if (over := cost(names) - room) > 0 and as_text(contents[copy.name]):
                    contents[copy.name] = await copy.block.atruncate(contents[copy.name], over)
            if cost(names) > room:
                contents[copy.name] = None
        return entries, inserted(names)

    def _insert(self, messages: list[ChatMessage], inserted: str) -> list[ChatMessage]:
        if self.insert_method == "system" or not inserted:
            return with_system(messages, inserted)
        for index in reversed(range(len(messages))):
            if messages[index].role == MessageRole.USER:
                messages[index] = with_content(messages[index], f"{inserted}\n\n{messages[index].content}")
                return messages
        start = next((i for i, m in enumerate(messages) if m.role != MessageRole.SYSTEM), len(messages))
        return [*messages[:start], ChatMessage(MessageRole.USER, inserted), *messages[start:]]


@functools.lru_cache(100)
def _warn_unused(block: str) -> None:
    log.warning(
        "The block %r uses the memory's own store and embedding model, and not those that it was given.",
        block,
    )
