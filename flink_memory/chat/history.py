"""One session's messages as documents: a small head, and segments, so that a turn rewrites little."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

from flink_memory.chat.documents import Documents
from flink_memory.chat.entries import Entry, RecentInstructions, eviction_range, opening_length, set_expiries

_SEGMENT_BYTES = 8 * 1024
#: The store removes a segment with its last message, so a segment spans at most this part of the retention.
_SEGMENT_SPAN = 0.1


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
    instructions: RecentInstructions = field(default_factory=RecentInstructions)
    #: How long a message lasts, in microseconds. None is for ever.
    retention: int | None = None
    #: The time of the newest message that was put. None in a history of format 1.
    latest: int | None = None

    @classmethod
    async def load(cls, documents: Documents, session_id: str | None) -> History:
        if (head := await documents.read("history", session_id)) is None:
            return cls(documents, session_id)
        waiting = [Overflow(**copy.deepcopy(overflow)) for overflow in head["waiting"]]
        history = cls(documents, session_id, list(head["segments"]), head["tokens"], waiting)
        history.instructions = RecentInstructions(**head.get("instructions", {}))
        history.retention, history.latest = head.get("retention"), head.get("latest")
        return history

    async def entries(self, segments: Iterable[int]) -> list[Entry]:
        return [
            Entry.from_row(row)
            for number in segments
            for row in await self.documents.read("segment", self.session_id, number) or ()
        ]

    async def append(self, entries: Sequence[Entry]) -> None:
        """Afterwards, `expire` gives the new messages their expiry."""
        # Only a system message can displace one in an earlier segment.
        numbers = self.segments[:] if any(entry.instruction for entry in entries) else self.segments[-1:]
        by_segment = [await self.entries([number]) for number in numbers]
        before = list(itertools.chain.from_iterable(by_segment))
        after = self.instructions.add(before, entries)
        kept = set(after)
        new = [entry for entry in entries if entry in kept]
        for number, group in zip(numbers, by_segment, strict=True):
            group = [entry for entry in group if entry in kept]
            self._rewrite(self.segments, number, group + new if number == numbers[-1] else group)
        if not numbers:
            self.segments = self._pack(new)
        self.tokens += sum(entry.tokens for entry in after) - sum(entry.tokens for entry in before)
        self._note_times(entries)
        self._write_head()

    async def expire(self, clock: int, retention: int | None) -> None:
        """Keep messages for `retention` from now on, and drop those that have expired by `clock`.

        This also brings a history of format 1 up to date.
        """
        if retention is None and self.retention is None and self.latest is not None:
            return
        self.retention = retention
        for overflow in self.waiting:
            overflow.tokens = await self._expire(overflow.segments, clock)
        self.waiting = [overflow for overflow in self.waiting if overflow.segments]
        self.tokens = await self._expire(self.segments, clock)
        self._write_head()

    async def _expire(self, segments: list[int], clock: int) -> int:
        """Returns the tokens that are left. What expired under an earlier retention does not come back."""
        by_segment = {n: [e for e in await self.entries([n]) if not e.expired(clock)] for n in segments}
        entries = list(itertools.chain.from_iterable(by_segment.values()))
        self._note_times(entries)
        set_expiries(entries, self.retention)
        if segments is self.segments:
            for entry in entries[: opening_length(entries)]:
                entry.expires = self._expires
        for number, group in by_segment.items():
            self._rewrite(segments, number, [entry for entry in group if not entry.expired(clock)])
        return sum(entry.tokens for entry in entries if not entry.expired(clock))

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

    async def clear(self) -> None:
        self._erase(self.all_segments())
        self.segments, self.tokens, self.waiting = [], 0, []
        self._write_head()

    def all_segments(self) -> list[int]:
        """Oldest first, with those that wait for a block."""
        return [number for overflow in self.waiting for number in overflow.segments] + self.segments

    @property
    def _expires(self) -> int | None:
        """When the newest message expires, and with it the head and the opening system messages."""
        return None if self.retention is None or self.latest is None else self.latest + self.retention

    def _note_times(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self.latest = entry.at if self.latest is None else max(self.latest, entry.at)

    def _rewrite(self, segments: list[int], number: int, entries: Sequence[Entry]) -> None:
        """Put `entries` in the place of one of `segments`."""
        self._erase([number])
        index = segments.index(number)
        segments[index : index + 1] = self._pack(entries, reuse=[number])

    def _far_apart(self, one: Entry, other: Entry) -> bool:
        if self.retention is None or one.expires is None or other.expires is None:
            return False
        return abs(one.expires - other.expires) > self.retention * _SEGMENT_SPAN

    def _pack(self, entries: Sequence[Entry], reuse: Sequence[int] = ()) -> list[int]:
        """Write segments. Free numbers are used again, so that tombstones do not pile up."""
        groups: list[list[Entry]] = []
        size = 0
        for entry in entries:
            size += len(entry.stored)
            if not groups or size > _SEGMENT_BYTES or self._far_apart(groups[-1][0], entry):
                groups.append([])
                size = len(entry.stored)
            groups[-1].append(entry)
        used = {*self.all_segments(), *reuse}
        free = itertools.chain(reuse, (number for number in itertools.count() if number not in used))
        numbers = list(itertools.islice(free, len(groups)))
        for number, group in zip(numbers, groups, strict=True):
            rows = [entry.row() for entry in group]
            expires = max((entry.expires for entry in group if entry.expires is not None), default=None)
            self.documents.write("segment", self.session_id, number, data=rows, expires=expires)
        return numbers

    def _erase(self, segments: Iterable[int]) -> None:
        for number in segments:
            self.documents.write("segment", self.session_id, number, data=None)

    def _write_head(self) -> None:
        head = {
            "segments": list(self.segments),
            "tokens": self.tokens,
            "waiting": [asdict(overflow) for overflow in self.waiting],
            "instructions": asdict(self.instructions),
            "retention": self.retention,
            "latest": self.latest,
        }
        data = head if self.segments or self.waiting else None
        self.documents.write("history", self.session_id, data=data, expires=self._expires)
