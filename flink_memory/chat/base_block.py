"""`BaseMemoryBlock`, which the built-in blocks and users' own extend."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from flink_memory.errors import ConfigError
from flink_memory.memory.chat_api import SingleGenerationSession
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.memory.types.masking import Mask
from flink_memory.memory.types.times import local_time
from flink_memory.models.messages import ChatMessage, with_speaker
from flink_memory.models.tokens import clip_tokens, count_tokens

T = TypeVar("T")


@dataclass
class BlockContext:
    """The key and the chat session that a block's copy works for, during one call."""

    session: SingleGenerationSession
    session_id: str | None
    #: Gives the history's mask.
    mask: Callable[[], Awaitable[Mask]]
    #: The event times of the messages that the block is being given, by `id(message)`.
    times: dict[int, int] = field(default_factory=dict)

    def time_of(self, message: ChatMessage) -> int:
        return self.times.get(id(message), self.session.now)

    def local_time_of(self, message: ChatMessage) -> datetime:
        return message.at or local_time(self.time_of(message), self.session.offset)


class BlockHooks(NamedTuple):
    """The protected methods of a block that a `Memory` calls."""

    get: Callable[..., Awaitable[Any]]
    put: Callable[[list[ChatMessage]], Awaitable[None]]
    check: Callable[[], None]
    refresh: Callable[[], Awaitable[None]]


class BaseMemoryBlock(BaseModel, Generic[T]):
    """The base of memory blocks, which take what overflows from a chat history and add text to the prompt.

    A block is a pydantic model, so its fields are also its keyword arguments. To write your own, define two
    coroutines:

    - `_aput(self, messages)` takes the messages that have left the history. If it raises, the block's
      fields are rolled back, and the messages are offered again later.
    - `_aget(self, messages=None, **block_kwargs)` is given the history and the keyword arguments of
      `Memory.get`. It returns what goes into the prompt: text, or a list of messages.

    One object can serve every key, because a `Memory` works on a copy of it. The fields that the copy
    changes are stored as JSON, under the key and the block's `name`. Models, stores, functions and fields
    declared with `Field(exclude=True)` are neither copied nor stored, so all keys share them.

    Attributes:
        name: Names the block in the prompt and in the store, in at most 200 characters. By default it is
            the name of the class.
        description: A note for your own use. It does not go into the prompt.
        priority: When the prompt is too long, the block with the highest number is truncated first. 0, the
            default, is never truncated.
        accept_short_term_memory: Whether the block is given the messages that leave the history. The
            default is True.

    Example:
        ```python
        from flink_memory import BaseMemoryBlock, Memory


        class Refunds(BaseMemoryBlock[str]):
            count: int = 0

            async def _aput(self, messages):
                self.count += sum("refund" in message.content for message in messages)

            async def _aget(self, messages=None, **block_kwargs):
                return f"Requests for a refund: {self.count}"


        memory = Memory.from_defaults(memory_blocks=[Refunds()])
        memory.put("I want a refund")
        memory.flush()
        assert "Requests for a refund: 1" in memory.get()[0].content
        ```
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    name: str = Field(default="", max_length=200)
    description: str | None = None
    priority: int = Field(default=0, ge=0)
    accept_short_term_memory: bool = True

    _block_context: BlockContext | None = PrivateAttr(default=None)

    @abstractmethod
    async def _aget(self, messages: list[ChatMessage] | None = None, **block_kwargs: Any) -> T:
        """What to put into the prompt, given the history: text, or a list of messages."""

    @abstractmethod
    async def _aput(self, messages: list[ChatMessage]) -> None:
        """Take messages that have left the history. If this raises, they are offered again later."""

    async def atruncate(self, content: T, tokens_to_truncate: int) -> T | None:
        """Shorten the block's content, when the prompt is too long. Override this to choose what gives way.

        By default, whole lines go from the end, or the end of a single line. A block that is still too long
        after three calls is left out of the prompt.

        Args:
            content: What `_aget` returned, or what the previous call left of it.
            tokens_to_truncate: By how many tokens the prompt is too long.

        Returns:
            The shorter content. None or empty text leaves the block out.
        """
        text = as_text(content)
        kept = clip_tokens(text, count_tokens(text) - tokens_to_truncate)
        if "\n" in text and not text.startswith("\n", len(kept)):
            kept = kept.rpartition("\n")[0]
        return kept.rstrip()  # type: ignore[return-value]

    @property
    def long_term_memory(self) -> LongTermMemory:
        """The key's memory sets, for use within `_aget` and `_aput`.

        Raises:
            ConfigError: This is the block that you made, and not a key's copy of it.
        """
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
        return f"{content.role.value}: {with_speaker(content)}"
    return "" if content is None else str(content)
