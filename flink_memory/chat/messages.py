"""Messages as chat memory keeps and counts them."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from datetime import datetime

from flink_memory.chat.memory_tags import without_tagged
from flink_memory.models.messages import ChatMessage, MessageRole, with_speaker
from flink_memory.models.tokens import count_tokens

#: What an image or a file counts for. Providers differ widely, and charge at least about this.
_ATTACHMENT_TOKENS = 100


def with_system(messages: list[ChatMessage], text: str) -> list[ChatMessage]:
    """Many providers take only one system message, so an opening one is extended."""
    if not text:
        return messages
    if messages and messages[0].role == MessageRole.SYSTEM:
        return [with_content(messages[0], f"{messages[0].content}\n\n{text}"), *messages[1:]]
    return [ChatMessage(MessageRole.SYSTEM, text), *messages]


def with_content(message: ChatMessage, content: str) -> ChatMessage:
    return message.model_copy(update={"content": content})


def for_extraction(message: ChatMessage, at: datetime) -> ChatMessage:
    """Who said what and when, without the memories that were put into the message."""
    return ChatMessage(message.role, without_tagged(message.content).strip(), name=message.name, at=at)


def latest_exchange(messages: Sequence[ChatMessage], now: datetime) -> list[ChatMessage]:
    """The assistant's last reply, if any, and then what users have said since; or nothing, if they have not.

    What one speaker says in a row, on one day, is one message.
    """
    replies = [i for i, m in enumerate(messages) if m.role == MessageRole.ASSISTANT and not m.tool_calls]
    since = messages[replies[-1] + 1 :] if replies else messages
    said = [for_extraction(m, m.at or now) for m in since if m.role == MessageRole.USER]
    joined = []
    for _, group in itertools.groupby(
        (m for m in said if m.content), lambda m: (m.name, (m.at or now).date())
    ):
        run = list(group)
        joined.append(with_content(run[-1], "\n".join(message.content for message in run)))
    if not joined or not replies:
        return joined
    # A reply that has no time of its own came before its answer.
    reply = messages[replies[-1]]
    return [for_extraction(reply, reply.at or joined[0].at or now), *joined]


def tokens_of(message: ChatMessage) -> int:
    calls = json.dumps(message.tool_calls, ensure_ascii=False) if message.tool_calls else ""
    attached = _ATTACHMENT_TOKENS * len(message.extra_args.get("other_parts") or ())
    return max(count_tokens(with_speaker(message)) + count_tokens(calls) + attached, 1)
