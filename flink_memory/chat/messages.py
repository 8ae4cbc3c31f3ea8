"""Messages as chat memory takes them in: read, masked and counted."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from flink_memory.errors import InputError
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.models.tokens import count_tokens

Mask = Callable[[str], str]


def with_system(messages: list[ChatMessage], text: str) -> list[ChatMessage]:
    """Many providers take only one system message, so an opening one is extended."""
    if not text:
        return messages
    if messages and messages[0].role == MessageRole.SYSTEM:
        return [with_content(messages[0], f"{messages[0].content}\n\n{text}"), *messages[1:]]
    return [ChatMessage(MessageRole.SYSTEM, text), *messages]


def with_content(message: ChatMessage, content: str) -> ChatMessage:
    return message.model_copy(update={"content": content})


def as_messages(given: Any) -> list[ChatMessage]:
    """From one or several of: a `ChatMessage`, a user's text, a dictionary in OpenAI's form."""
    try:
        listed = [given] if isinstance(given, str | dict | ChatMessage) else list(given)
        return [_message(item) for item in listed]
    except (TypeError, ValidationError):
        raise InputError(
            "A message is text, or a ChatMessage whose role is system, user, assistant or tool."
        ) from None


def _message(item: Any) -> ChatMessage:
    if isinstance(item, ChatMessage):
        return item
    if isinstance(item, str):
        return ChatMessage(MessageRole.USER, item)
    if not isinstance(item, dict) or "role" not in item:
        raise TypeError
    message = ChatMessage(**{name: value for name, value in item.items() if value is not None})
    if "tool_call_id" in item:
        message.extra_args["tool_call_id"] = item["tool_call_id"]
    return message


def masked(message: ChatMessage, mask: Mask) -> ChatMessage:
    """A copy with its text and its tool calls' arguments masked."""
    copy = message.model_copy(deep=True)
    copy.content = mask(message.content)
    for call in copy.tool_calls:
        if isinstance(function := call.get("function"), dict) and "arguments" in function:
            function["arguments"] = _masked_arguments(function["arguments"], mask)
    return copy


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
    return max(count_tokens(message.content) + count_tokens(calls), 1)
