"""A prompt from a history and its blocks' text, within a token limit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flink_memory.chat.base_block import as_text
from flink_memory.chat.block_copy import BlockCopy
from flink_memory.chat.entries import Entry, eviction_range
from flink_memory.chat.memory_tags import tagged
from flink_memory.chat.messages import with_content, with_system
from flink_memory.models.messages import ChatMessage, MessageRole
from flink_memory.models.tokens import count_tokens

#: How often a block is asked to shorten its text, before it is left out.
_TRUNCATIONS = 3


async def fit(
    entries: list[Entry], copies: list[BlockCopy], contents: dict[str, Any], token_limit: int
) -> tuple[list[Entry], str]:
    """Blocks give way by priority. History gives way only to those that are never truncated."""

    def inserted(names: Iterable[str]) -> str:
        return tagged({name: as_text(contents[name]) for name in names})

    def cost(names: Iterable[str]) -> int:
        block_text = inserted(names)
        return count_tokens(block_text) + bool(block_text)

    by_priority = sorted(copies, key=lambda copy: copy.block.priority)
    names = [copy.name for copy in by_priority]
    fixed = cost(copy.name for copy in by_priority if copy.block.priority == 0)
    start, stop = eviction_range(entries, token_limit - fixed)
    entries = entries[:start] + entries[stop:]
    room = token_limit - sum(entry.tokens for entry in entries)
    truncatable = [copy for copy in reversed(by_priority) if copy.block.priority > 0]
    for copy in truncatable:
        for _ in range(_TRUNCATIONS):
            if (over := cost(names) - room) > 0 and as_text(contents[copy.name]):
                contents[copy.name] = await copy.block.atruncate(contents[copy.name], over)
        if cost(names) > room:
            contents[copy.name] = None
    return entries, inserted(names)


def insert(messages: list[ChatMessage], inserted: str, method: str) -> list[ChatMessage]:
    if method == "system" or not inserted:
        return with_system(messages, inserted)
    for index in reversed(range(len(messages))):
        if messages[index].role == MessageRole.USER:
            messages[index] = with_content(messages[index], f"{inserted}\n\n{messages[index].content}")
            return messages
    start = next((i for i, m in enumerate(messages) if m.role != MessageRole.SYSTEM), len(messages))
    return [*messages[:start], ChatMessage(MessageRole.USER, inserted), *messages[start:]]
