"""One session's messages as documents: a small head, and segments, so that a turn rewrites little."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson

from flink_memory.chat.messages import tokens_of
from flink_memory.errors import StoreError
from flink_memory.memory.chat_api import Session, read_document, write_documents
from flink_memory.memory.types.limits import MAX_DOCUMENT_BYTES
from flink_memory.memory.types.metadata import checked_json
from flink_memory.models.messages import ChatMessage, MessageRole

#: The version of every document of chat memory.
FORMAT = 1
_SEGMENT_BYTES = 8 * 1024


class Documents:
    """Reads a key's chat documents, and collects changes until `save` writes them all or none."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._seen: dict[str, Any] = {}
        self._changed: dict[str, Any] = {}

    async def read(self, *name: object) -> Any:
        key = orjson.dumps(name).decode()
        if key not in self._seen:
            document = await read_document(self._session, key)
            if document and document["format"] > FORMAT:
                raise StoreError("This chat memory was written by a later release. Upgrade flink-memory.")
            self._seen[key] = document and document["data"]
        return self._seen[key]

    def write(self, *name: object, data: Any) -> None:
        """None erases the document."""
        key = orjson.dumps(name).decode()
        if key not in self._seen or self._seen[key] != data:
            self._seen[key] = data
            self._changed[key] = None if data is None else {"format": FORMAT, "data": data}

    async def save(self) -> None:
        if self._changed:
            await write_documents(self._session, self._changed)
            self._changed = {}


@dataclass
class Entry:
    message: ChatMessage
    #: Event time, in microseconds since 1970.
    at: int
    tokens: int
    #: The message as JSON text, which may be nested more deeply than a document.
    stored: str

    @classmethod
    def of(cls, message: ChatMessage, at: int) -> Entry:
        fields = {**message.model_dump(exclude_defaults=True), "role": message.role.value}
        stored = orjson.dumps(checked_json(fields, "A message", MAX_DOCUMENT_BYTES // 4)).decode()
        return cls(message, at, tokens_of(message), stored)


@dataclass
class Overflow:
    """Messages that have left the history, and are kept until each of `blocks` has taken them."""

    segments: list[int]
    blocks: list[str]
    tokens: int


@dataclass
class History:
    documents: Documents
    session_id: str | None
    segments: list[int] = field(default_factory=list)
    tokens: int = 0
    waiting: list[Overflow] = field(default_factory=list)

    @classmethod
    async def load(cls, documents: Documents, session_id: str | None) -> History:
        if (head := await documents.read("history", session_id)) is None:
            return cls(documents, session_id)
        waiting = [Overflow(**overflow) for overflow in head["waiting"]]
        return cls(documents, session_id, list(head["segments"]), head["tokens"], waiting)

    async def entries(self, segments: Iterable[int]) -> list[Entry]:
        return [
            Entry(ChatMessage(**orjson.loads(stored)), at, tokens, stored)
            for number in segments
            for at, tokens, stored in await self.documents.read("segment", self.session_id, number)
        ]

    async def append(self, entries: Sequence[Entry]) -> None:
        last = self.segments[-1:]
        rewritten = [*await self.entries(last), *entries]
        del self.segments[-1:]
        self._erase(last)
        self.segments += self._pack(rewritten, reuse=last)
        self.tokens += sum(entry.tokens for entry in entries)
        self._write_head()

    async def evict(self, down_to: int, blocks: list[str], *, everything: bool = False) -> None:
        """Move the oldest messages out: to wait for `blocks`, or with none, for good."""
        by_segment = [await self.entries([number]) for number in self.segments]
        entries = list(itertools.chain.from_iterable(by_segment))
        start, stop = eviction_range(entries, down_to, everything=everything)
        if start == stop:
            return
        ends = list(itertools.accumulate(map(len, by_segment)))
        touched = next(index for index, end in enumerate(ends, 1) if end >= stop)
        freed, self.segments = self.segments[:touched], self.segments[touched:]
        self._erase(freed)
        self.segments = self._pack([*entries[:start], *entries[stop : ends[touched - 1]]]) + self.segments
        tokens = sum(entry.tokens for entry in entries[start:stop])
        self.tokens -= tokens
        if blocks:
            self.waiting.append(Overflow(self._pack(entries[start:stop]), blocks, tokens))
        self._write_head()

    def acknowledge(self, overflow: Overflow, block: str) -> None:
        """Note that a block has taken the messages. They are erased once every block has."""
        overflow.blocks = [name for name in overflow.blocks if name != block]
        if not overflow.blocks:
            self.waiting.remove(overflow)
            self._erase(overflow.segments)
        self._write_head()

    def clear(self) -> None:
        self._erase(self.all_segments())
        self.segments, self.tokens, self.waiting = [], 0, []
        self._write_head()

    def all_segments(self) -> list[int]:
        """Oldest first, with those that wait for a block."""
        return [number for overflow in self.waiting for number in overflow.segments] + self.segments

    def _pack(self, entries: Sequence[Entry], reuse: Sequence[int] = ()) -> list[int]:
        """Write segments. Free numbers are used again, so that tombstones do not pile up."""
        groups: list[list[Entry]] = []
        size = 0
        for entry in entries:
            size += len(entry.stored)
            if not groups or size > _SEGMENT_BYTES:
                groups.append([])
                size = len(entry.stored)
            groups[-1].append(entry)
        used = {*self.all_segments(), *reuse}
        free = itertools.chain(reuse, (number for number in itertools.count() if number not in used))
        numbers = list(itertools.islice(free, len(groups)))
        for number, group in zip(numbers, groups, strict=True):
            rows = [[entry.at, entry.tokens, entry.stored] for entry in group]
            self.documents.write("segment", self.session_id, number, data=rows)
        return numbers

    def _erase(self, segments: Iterable[int]) -> None:
        for number in segments:
            self.documents.write("segment", self.session_id, number, data=None)

    def _write_head(self) -> None:
        waiting = [asdict(overflow) for overflow in self.waiting]
        head = {"segments": list(self.segments), "tokens": self.tokens, "waiting": waiting}
        self.documents.write("history", self.session_id, data=head if self.segments or waiting else None)


def eviction_range(entries: Sequence[Entry], limit: int, *, everything: bool = False) -> tuple[int, int]:
    """The slice to leave out, so that the rest fits `limit` if it can.

    Opening system messages stay, and so does the newest message unless `everything` goes. The rest starts
    with a user's message where that fits, and never between a tool call and its results.
    """
    messages = [entry.message for entry in entries]
    start = next((i for i, m in enumerate(messages) if m.role != MessageRole.SYSTEM), len(messages))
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
