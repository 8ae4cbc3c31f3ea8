"""Messages as chat memory keeps them: masked and counted."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from flink_memory.chat.memory_tags import without_tagged
from flink_memory.memory.types.limits import MAX_TEXT
from flink_memory.models.messages import REASONING, ChatMessage, MessageRole, with_speaker
from flink_memory.models.tokens import count_tokens

Mask = Callable[[str], str]

#: What an image or a file counts for. Providers differ widely, and charge at least about this.
_ATTACHMENT_TOKENS = 100
#: The keys under which attachments and reasoning hold prose, as against addresses, bytes and signatures.
_PROSE = {"text", "content", "thinking", "summary", "reasoning", "reasoning_content"}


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


def masked(message: ChatMessage, mask: Mask) -> ChatMessage:
    """A copy with its text, its speaker's name, its reasoning and its tool calls' arguments masked."""
    copy = message.model_copy(deep=True)
    copy.content, extra = mask(message.content), copy.extra_args
    if message.name and message.role != MessageRole.TOOL:
        extra["name"] = mask(message.name)
    for name in extra.keys() & {"other_parts", *REASONING}:
        changed = _masked_prose(extra[name], mask, name)
        if name in ("other_parts", "reasoning_content"):
            extra[name] = changed
        elif changed != extra[name]:
            del extra[name]  # It is signed, and a provider refuses it once it is changed.
    for call in copy.tool_calls:
        if isinstance(function := call.get("function"), dict) and "arguments" in function:
            function["arguments"] = _masked_arguments(function["arguments"], mask)
    return copy


def _masked_prose(value: Any, mask: Mask, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _masked_prose(part, mask, name) for name, part in value.items()}
    if isinstance(value, list):
        return [_masked_prose(part, mask, key) for part in value]
    if isinstance(value, str) and key in _PROSE:
        # A mask takes no more than one text's worth, and reasoning can be longer.
        return "".join(mask(value[start : start + MAX_TEXT]) for start in range(0, len(value), MAX_TEXT))
    return value


def _masked_arguments(arguments: Any, mask: Mask) -> Any:
    if not isinstance(arguments, str):
        return _masked_values(arguments, mask)
    try:
        values = json.loads(arguments)
        changed = _masked_values(values, mask)
    except (json.JSONDecodeError, RecursionError):
        return mask(arguments)
    return arguments if changed == values else json.dumps(changed, ensure_ascii=False)


def _masked_values(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {name: _masked_values(part, mask) for name, part in value.items()}
    if isinstance(value, list):
        return [_masked_values(part, mask) for part in value]
    if isinstance(value, str | int) and (changed := mask(str(value))) != str(value):
        return changed
    return value


def tokens_of(message: ChatMessage) -> int:
    calls = json.dumps(message.tool_calls, ensure_ascii=False) if message.tool_calls else ""
    attached = _ATTACHMENT_TOKENS * len(message.extra_args.get("other_parts") or ())
    return max(count_tokens(with_speaker(message)) + count_tokens(calls) + attached, 1)
