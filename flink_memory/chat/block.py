"""`BaseMemoryBlock`, and the copy of a block that belongs to one key."""

from __future__ import annotations

import contextlib
import copy
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from flink_memory.chat.history import Entry
from flink_memory.errors import ConfigError
from flink_memory.memory.chat_api import Visit
from flink_memory.memory.long_term import LongTermMemory
from flink_memory.models.base import Model
from flink_memory.models.messages import ChatMessage
from flink_memory.models.tokens import clip_tokens, count_tokens
from flink_memory.stores.base import VectorStore

T = TypeVar("T")


@dataclass
class Place:
    """Where a block's copy works during one call."""

    visit: Visit
    session_id: str | None
    #: The event times of the messages that the block is being given, by `id(message)`.
    times: dict[int, int] = field(default_factory=dict)

    def time_of(self, message: ChatMessage) -> int:
        return self.times.get(id(message), self.visit.now)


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

    _place: Place | None = PrivateAttr(default=None)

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
        return LongTermMemory(self._here.visit)

    def bind_to_key(self, place: Place | None) -> BlockHooks:
        """Internal: a `Memory` calls this on its own copy of the block. Neither call nor override it."""
        self._place = place
        return BlockHooks(self._aget, self._aput, self._check, self._refresh)

    @property
    def _here(self) -> Place:
        if self._place is None:
            raise ConfigError("This block belongs to no key. Use its copy in memory.memory_blocks.")
        return self._place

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


class BlockCopy:
    """One key's copy of a block. Its state is the fields that differ from the definition's, as JSON."""

    def __init__(self, definition: BaseMemoryBlock[Any]) -> None:
        if not isinstance(definition, BaseMemoryBlock):
            raise ConfigError(f"A memory block is a BaseMemoryBlock object, not {type(definition).__name__}.")
        self.block = definition.model_copy()
        self.name = definition.name or type(definition).__name__
        self.block.__dict__["name"] = self.name
        self.hooks = self.block.bind_to_key(None)
        private = self.block.__pydantic_private__ or {}
        for name, value in private.items():
            # A lock or a connection cannot be copied, and is meant to be shared.
            with contextlib.suppress(TypeError):
                private[name] = value if _is_resource(value) else copy.deepcopy(value)
        self._defined = self._dump()
        self._defaults = copy.deepcopy({name: getattr(self.block, name) for name in self._defined})
        self.restore({})

    def bind(self, place: Place) -> None:
        self._place = place
        self.hooks = self.block.bind_to_key(place)

    async def put(self, entries: list[Entry]) -> None:
        """Give the block messages, with their event times."""
        self._place.times = {id(entry.message): entry.at for entry in entries}
        try:
            await self.hooks.put([entry.message for entry in entries])
        finally:
            self._place.times = {}

    def state(self) -> dict[str, str]:
        return {name: value for name, value in self._dump().items() if value != self._defined.get(name)}

    def restore(self, state: dict[str, str]) -> None:
        self.block.__dict__.update(copy.deepcopy(self._defaults))
        for name in self._defined.keys() & state.keys():
            try:
                self.block.__pydantic_validator__.validate_assignment(
                    self.block, name, orjson.loads(state[name])
                )
            except ValidationError:
                raise ConfigError(
                    f"The stored {name} of the block {self.name!r} does not fit that field's type. "
                    "Correct the type, or rename the field or the block to start afresh."
                ) from None
        self._settled = self.state()

    def load(self, stored: dict[str, str]) -> None:
        """Take the stored state, under what the user has assigned since the last call."""
        now = self._dump()
        assigned = {n: v for n, v in now.items() if v != self._settled.get(n, self._defined.get(n))}
        self.restore(stored | assigned)

    def settle(self) -> dict[str, str]:
        """The state to store."""
        self._settled = self.state()
        return self._settled

    def undo(self) -> None:
        """Drop what has changed since the state was last loaded or settled."""
        with contextlib.suppress(ConfigError):
            if self.state() == self._settled:
                return
        self.restore(self._settled)

    def _dump(self) -> dict[str, str]:
        dumped = {}
        for name, declared in type(self.block).model_fields.items():
            if declared.exclude or _is_resource(getattr(self.block, name)):
                continue
            try:
                value = self.block.model_dump(mode="json", include={name}, warnings=False)[name]
                dumped[name] = orjson.dumps(value).decode()
            except (TypeError, ValueError):
                raise ConfigError(
                    f"The field {name} of the block {self.name!r} cannot be kept as JSON. Give it a plain "
                    "type, or if all keys are to share it, declare it with Field(exclude=True)."
                ) from None
        return dumped


def _is_resource(value: Any) -> bool:
    return isinstance(value, Model | VectorStore) or callable(value)
