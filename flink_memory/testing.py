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

__all__ = ["HashingEmbedder", "ManualClock", "ScriptedChatModel", "facts_reply"]


def facts_reply(*facts: Fact | dict[str, Any] | str) -> str:
    """The reply of a model that found these facts. With none, it found nothing to remember.

    A dictionary may also hold what only a model says: `statement` (the text's number), `ended`, `shared`,
    and `replaces` and `same_as` (numbers of the memories that it was shown). Numbers start at 1.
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
    """Replies from a script, after `delay` seconds.

    `replies` is one reply for every call, a list to use in order, or a function (plain or async) of the
    messages. A reply is text, a `ChatMessage`, a dictionary to send as JSON, or an exception to raise.
    A plain function runs in a thread, so it may block. `calls` holds each call's messages, and `options`
    its `schema`, `tools` and `max_tokens`.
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
    """Hashes words into a vector: texts that share words are close. It knows nothing of meaning."""

    _WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")

    def __init__(self, dimensions: int = 256, *, name: str | None = None) -> None:
        self.dimensions = whole("dimensions", dimensions)
        super().__init__(name=name or f"hashing-{self.dimensions}")

    async def avectors(self, texts: Sequence[str], *, query: bool = False) -> list[Vector]:
        if self._overridden:
            return await super().avectors(texts, query=query)
        return [self._vector(text) for text in texts]

    async def _encode(self, texts: list[str]) -> list[Vector]:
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
    """A clock that moves only when told to. Call it for the time. A time without a zone is in UTC."""

    def __init__(self, start: datetime | str = "2025-01-01") -> None:
        self.set(start)

    def __call__(self) -> datetime:
        return self._now

    def set(self, time: datetime | str) -> None:
        if not isinstance(time, datetime | str):
            raise ConfigError("A clock is set to a datetime, or to ISO 8601 text.")
        moment = isoparse(time) if isinstance(time, str) else time
        self._now = moment if moment.tzinfo else moment.replace(tzinfo=timezone.utc)

    def advance(self, **duration: float) -> datetime:
        """Move on by `timedelta`'s arguments, as in `advance(days=30)`, and return the new time."""
        self._now += timedelta(**duration)
        return self._now
