"""`BaseMemoryBlock`, which the built-in blocks and users' own extend."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from flink_memory.errors import ConfigError
from flink_memory.memory.chat_api import SingleGenerationSession
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.models.messages import ChatMessage
from flink_memory.models.tokens import clip_tokens, count_tokens

T = TypeVar("T")


@dataclass
class BlockContext:
    """The key and the chat session that a block's copy works for, during one call."""

    session: SingleGenerationSession
    session_id: str | None
    #: The event times of the messages that the block is being given, by `id(message)`.
    times: dict[int, int] = field(default_factory=dict)

    def time_of(self, message: ChatMessage) -> int:
        return self.times.get(id(message), self.session.now)


class BlockHooks(NamedTuple):
    """The protected methods of a block that a `Memory` calls."""

    get: Callable[..., Awaitable[Any]]
    put: Callable[[list[ChatMessage]], Awaitable[None]]
    check: Callable[[], None]
    refresh: Callable[[], Awaitable[None]]


class BaseMemoryBlock(BaseModel, Generic[T]):
    """Takes the messages that leave the chat history, and gives text for the prompt.

    A `Memory` never changes the object that it is given. It works on a copy, and stores the fields that the
    copy changes under the key and the block's `name`. Models, stores, functions and fields declared with
    `Field(exclude=True)` are neither copied nor stored.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    #: By default, the name of the class.
    name: str = Field(default="", max_length=200)
    description: str | None = None
    #: 0 is never truncated. Of the others, the highest number is truncated first.
    priority: int = Field(default=0, ge=0)
    #: Whether the block is given the messages that leave the history.
    accept_short_term_memory: bool = True

    _block_context: BlockContext | None = PrivateAttr(default=None)

    @abstractmethod
    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> T:
        """What to put into the prompt, given the history: text, or a list of messages."""

    @abstractmethod
    async def _aput(self, messages: list[ChatMessage]) -> None:
        """Take messages that have left the history. If this raises, they are offered again later."""

    async def atruncate(self, content: T, tokens_to_truncate: int) -> T | None:
        """Shorten what `_aget` gave. By default: whole lines from the end, or the end of a single line."""
        text = as_text(content)
        kept = clip_tokens(text, count_tokens(text) - tokens_to_truncate)
        if "\n" in text and not text.startswith("\n", len(kept)):
            kept = kept.rpartition("\n")[0]
        return kept.rstrip()  # type: ignore[return-value]

    @property
    def long_term_memory(self) -> LongTermMemory:
        """The key's memory sets, for use within `_aget` and `_aput`."""
        return LongTermMemory(self._bound_context.session)

    def bind_to_key(self, context: BlockContext | None) -> BlockHooks:
        """Internal: a `Memory` calls this on its own copy of the block. Neither call nor override it."""
        self._block_context = context
        return BlockHooks(self._aget, self._aput, self._check, self._refresh)

    @property
    def _bound_context(self) -> BlockContext:
        if self._block_context is None:
            raise ConfigError("This block belongs to no key. Use its copy in memory.memory_blocks.")
        return self._block_context

    def _check(self) -> None:
        """Raise `ConfigError` if the block could never take a message here."""

    async def _refresh(self) -> None:
        """Bring up to date what the block shows of the key's memory sets."""


def as_text(content: Any) -> str:
    if isinstance(content, list | tuple):
        return "\n".join(map(as_text, content))
    if isinstance(content, ChatMessage):
        return f"{content.role.value}: {content.content}"
    return "" if content is None else str(content)
