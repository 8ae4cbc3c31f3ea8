"""Stand-ins for tests: a scripted chat model, an embedder that needs no download, and a clock."""

from __future__ import annotations

import asyncio
import inspect
import json
import math
import re
import zlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

import numpy as np
from dateutil.parser import isoparse

from flink_memory.errors import ConfigError, ModelError
from flink_memory.memory.types.facts import Fact
from flink_memory.models.base import number, whole
from flink_memory.models.chat import ChatModel
from flink_memory.models.embedding import EmbeddingModel, Vector
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.models.tokens import count_tokens


def facts_reply(*facts: Fact | dict[str, Any] | str) -> str:
    """Write the reply of a chat model that found these facts, for a `ScriptedChatModel` to give.

    Args:
        *facts: Each is a `Fact`, the text of a fact with no attribute, or a dict of a `Fact`'s fields.
            A dict may also hold what only a model says: `statement` (the text's number), `ended`, `shared`,
            and `replaces` and `same_as` (numbers of the memories that it was shown). Numbers start at 1.
            With no facts, the model found nothing to remember.

    Returns:
        The reply, as JSON text.

    Example:
        ```python
        from flink_memory import Fact
        from flink_memory.testing import ScriptedChatModel, facts_reply

        model = ScriptedChatModel([facts_reply(Fact("city", "Graz")), facts_reply()])
        ```
    """
    fields = ("text", "attribute", "value", "subject", "many", "kind", "reusability")
    items = [
        {name: getattr(fact, name) for name in fields if getattr(fact, name) is not None}
        if isinstance(fact, Fact)
        else fact
        for fact in facts
    ]
    return json.dumps({"facts": items}, ensure_ascii=False)


class ScriptedChatModel(ChatModel):
    """A chat model that replies from a script, and keeps what it was asked.

    Args:
        replies: One reply for every call, a list to use in order, or a function (plain or async) of the
            messages. A reply is text, a `ChatMessage`, a dict to send as JSON, or an exception to raise.
            A plain function runs in a thread, so it may block. A call past a list's end raises `ModelError`.
        delay: How many seconds of real time each reply takes.
        name: The model's name in metrics and errors.
        small: Whether extraction treats it as a small model, which answers in `attribute: value` lines.

    Attributes:
        replies: The script, which a test may replace between calls.
        calls: The messages of each call so far.
        options: The `schema`, `tools` and `max_tokens` of each call so far.

    Example:
        ```python
        from flink_memory.testing import ScriptedChatModel

        model = ScriptedChatModel(lambda messages: messages[-1].content.upper())
        assert model.chat("hello").content == "HELLO"
        assert len(model.calls) == 1
        ```
    """

    def __init__(
        self,
        replies: Any = '{"facts": []}',
        *,
        delay: float = 0,
        name: str = "scripted",
        small: bool = False,
    ) -> None:
        super().__init__(name=name, small=small)
        self.replies = replies
        self.delay = number("delay", delay)
        self.calls: list[list[ChatMessage]] = []
        self.options: list[dict[str, Any]] = []

    async def achat(self, messages: Sequence[ChatMessage], **options: Any) -> ChatMessage:
        return await self._reply(messages, options)

    async def astream(self, messages: Sequence[ChatMessage]) -> AsyncIterator[str]:
        for word in re.findall(r"\S+\s*|\s+", (await self._reply(messages, {})).content):
            yield word

    async def _reply(self, messages: Sequence[ChatMessage], options: dict[str, Any]) -> ChatMessage:
        turn = len(self.calls)
        self.calls.append(list(messages))
        self.options.append(options)
        if self.delay:
            await asyncio.sleep(self.delay)
        reply = self.replies
        if isinstance(reply, list | tuple):
            if turn >= len(reply):
                raise ModelError(f"The script has {len(reply)} replies, and this is call {turn + 1}.")
            reply = reply[turn]
        if inspect.iscoroutinefunction(reply):
            reply = reply(messages)
        elif callable(reply):
            reply = await asyncio.to_thread(reply, messages)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, ChatMessage):
            return reply
        text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
        usage = {
            "finish_reason": "stop",
            "prompt_tokens": sum(count_tokens(message.content) for message in messages),
            "completion_tokens": count_tokens(text),
        }
        return ChatMessage(MessageRole.ASSISTANT, text, extra_args=usage)


class HashingEmbedder(EmbeddingModel):
    """An embedding model that needs no download. Texts that share words are close, whatever they mean.

    Args:
        dimensions: The size of its vectors.
        name: The name that a store records for it. The default is `hashing-` and the size.
    """

    _WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")

    def __init__(self, dimensions: int = 256, *, name: str | None = None) -> None:
        self.dimensions = whole("dimensions", dimensions)
        super().__init__(name=name or f"hashing-{self.dimensions}")

    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list[Vector]:
        if self._overridden:
            return await super().avectors(texts, query=query)
        return [self._vector(text) for text in texts]

    async def _encode(self, texts: list[str], query: bool = False) -> list[Vector]:
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> Vector:
        weights: dict[int, int] = {}
        for word in self._WORD.findall(text.casefold()) or [""]:
            slot = zlib.crc32(word.encode()) % self.dimensions
            weights[slot] = weights.get(slot, 0) + 1
        length = math.hypot(*weights.values())
        vector = np.zeros(self.dimensions, np.float32)
        for slot, weight in weights.items():
            vector[slot] = weight / length
        return vector


class ManualClock:
    """A clock for `MemoryClient` that moves only when it is told to. Call it to get the time.

    Args:
        start: Its first time, as a datetime or ISO 8601 text. A time without a zone is in UTC.
    """

    def __init__(self, start: datetime | str = "2025-01-01") -> None:
        self.set(start)

    def __call__(self) -> datetime:
        return self._now

    def set(self, time: datetime | str) -> None:
        """Put the clock at a time, earlier or later.

        Args:
            time: A datetime or ISO 8601 text. A time without a zone is in UTC.

        Raises:
            ConfigError: The time is of another type.
        """
        if not isinstance(time, datetime | str):
            raise ConfigError("A clock is set to a datetime, or to ISO 8601 text.")
        moment = isoparse(time) if isinstance(time, str) else time
        self._now = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)

    def advance(self, **duration: float) -> datetime:
        """Move the clock on.

        Args:
            **duration: How far, as the arguments of `timedelta`: `advance(days=30)`.

        Returns:
            The new time.
        """
        self._now += timedelta(**duration)
        return self._now
