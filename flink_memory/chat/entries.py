"""A history's messages in order, and which of them give way: to the token limit, to time, or to a repeat."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import orjson

from flink_memory.chat.messages import tokens_of
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.limits import MAX_DOCUMENT_BYTES
from flink_memory.memory.types.metadata import checked_json
from flink_memory.models.messages import ChatMessage, MessageRole

#: How many of one turn's system messages are noted.
_MOST_RECENT = 64


@dataclass(eq=False)
class Entry:
    message: ChatMessage
    #: Event time, in microseconds since 1970.
    at: int
    tokens: int
    #: The message as JSON text, which may be nested more deeply than a document.
    stored: str
    expires: int | None = None

    @classmethod
    def of(cls, message: ChatMessage, at: int) -> Entry:
        fields = {**message.model_dump(exclude_defaults=True), "role": message.role.value}
        stored = orjson.dumps(checked_json(fields, "A message", MAX_DOCUMENT_BYTES // 4)).decode()
        return cls(message, at, tokens_of(message), stored)

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Entry:
        return cls(ChatMessage(**orjson.loads(row[2])), *row)

    def row(self) -> list[Any]:
        return [self.at, self.tokens, self.stored, *([] if self.expires is None else [self.expires])]

    def expired(self, clock: int) -> bool:
        return self.expires is not None and self.expires <= clock

    @cached_property
    def instruction(self) -> str | None:
        """The same for system messages that say the same, whenever they were put. None for other roles."""
        if self.message.role != MessageRole.SYSTEM:
            return None
        parts = self.message.extra_args.get("other_parts")
        return digest(self.message.content, self.message.name, parts, size=8)


@dataclass
class RecentInstructions:
    """The system messages that were put in this turn, and in the last turn before it that had any."""

    this_turn: list[str] = field(default_factory=list)
    before: list[str] = field(default_factory=list)

    def add(self, entries: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
        """Append entries. A system message that is there already moves to the end, or stays at the opening.

        An opening one is stated a second time only to take over again from another that had replaced it.
        """
        kept = dict.fromkeys(entries)
        length = opening_length(entries)
        #: The system messages by what they say: those at the opening, and those after it.
        opening: dict[str, list[Entry]] = {}
        later: dict[str, list[Entry]] = {}
        for index, entry in enumerate(entries):
            if entry.instruction:
                (opening if index < length else later).setdefault(entry.instruction, []).append(entry)
        place = opening if length == len(entries) else later
        for entry in new:
            if (instruction := entry.instruction) is None:
                kept[entry], place = None, later
                message = entry.message
                if self.this_turn and message.role == MessageRole.ASSISTANT and not message.tool_calls:
                    self.this_turn, self.before = [], self.this_turn
                continue
            first, repeats = opening.get(instruction, []), later.pop(instruction, [])
            recent = [*self.before, *self.this_turn]
            replaced = later and (repeats or (recent and instruction not in recent))
            for repeat in (*first[1:], *repeats):
                del kept[repeat]
            del first[1:]
            if not first or replaced:
                kept[entry], place[instruction] = None, [entry]
            self.this_turn = [*dict.fromkeys([*self.this_turn, instruction])][-_MOST_RECENT:]
        return list(kept)


def opening_length(entries: Sequence[Entry]) -> int:
    """How many system messages come before all others."""
    return next((i for i, e in enumerate(entries) if e.message.role != MessageRole.SYSTEM), len(entries))


def set_expiries(entries: Sequence[Entry], retention: int | None) -> None:
    """Each message lasts from its own time, but a tool call and its results go together."""
    cuts = {0, *_cut_positions([entry.message for entry in entries]), len(entries)}
    for start, stop in itertools.pairwise(sorted(cuts)):
        since = min(entry.at for entry in entries[start:stop])
        for entry in entries[start:stop]:
            entry.expires = None if retention is None else since + retention


def eviction_range(entries: Sequence[Entry], limit: int, *, everything: bool = False) -> tuple[int, int]:
    """The slice to leave out, so that the rest fits `limit` if it can.

    Opening system messages stay, and so does the newest message unless `everything` goes. The rest starts
    with a user's message where that fits, and never between a tool call and its results.
    """
    messages = [entry.message for entry in entries]
    start = opening_length(entries)
    before = [0, *itertools.accumulate(entry.tokens for entry in entries)]
    cuts = [cut for cut in _cut_positions(messages) if cut > start and (everything or cut < len(messages))]
    if before[-1] <= limit or not cuts:
        return start, start
    fitting = [cut for cut in cuts if before[start] + before[-1] - before[cut] <= limit]
    if everything or not fitting:
        return start, cuts[-1]
    return start, next((cut for cut in fitting if messages[cut].role == MessageRole.USER), fitting[0])


def _cut_positions(messages: Sequence[ChatMessage]) -> list[int]:
    """The positions that part no tool call from a result, whether that has come or is awaited."""
    reach = list(range(len(messages)))
    callers: dict[str, int] = {}
    latest, awaited = None, 0
    for index, message in enumerate(messages):
        if message.tool_calls:
            latest, awaited = index, len(message.tool_calls)
            callers.update((str(call.get("id")), index) for call in message.tool_calls)
        elif message.role != MessageRole.TOOL:
            awaited = 0
        elif latest is not None:
            reach[callers.get(str(message.extra_args.get("tool_call_id")), latest)] = index
            awaited -= 1
    if latest is not None and awaited > 0:
        reach[latest] = len(messages)
    return [index + 1 for index, far in enumerate(itertools.accumulate(reach, max)) if far == index]
