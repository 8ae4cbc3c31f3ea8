"""Which records are turns of a conversation, and which of those belong together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from flink_memory.memory.storage.records import FACT, Record

#: Where the turns that are a turn's context stand, counted from it.
AROUND = (-2, -1, 1, 2)
#: A longer silence, in microseconds, ends a conversation that has no `session`.
_SILENCE = 3600 * 10**6


def turns(records: Sequence[Record], speakers: dict[int, str]) -> Iterator[tuple[int, list[int], int | None]]:
    """By index in `records`: each turn, the turns around it, and the question that it replies to, if any.

    A reply comes right after a turn in which somebody else asks something.
    """
    sessions = {i: records[i].metadata.get("session") for i in speakers}
    at: dict[int, int] = {}
    for i in speakers:
        # Writers that race may share a position. Whatever the order here, the same one keeps it.
        if records[at.setdefault(records[i].position, i)].id < records[i].id:
            at[records[i].position] = i
    for i, speaker in speakers.items():
        record, session = records[i], sessions[i]
        around = [
            j for d in AROUND if (j := at.get(record.position + d)) is not None and sessions[j] == session
        ]
        if session is None:
            around = [j for j in around if abs(records[j].created_at - record.created_at) <= _SILENCE]
        before = at.get(record.position - 1, -1)
        replies = before in around and speakers[before] != speaker and _asks(records[before].text)
        yield i, around, before if replies else None


def is_dialogue(records: Sequence[Record], speakers: dict[int, str]) -> bool:
    """Whether most of the records are turns, and of more than one speaker."""
    return 2 * len(speakers) > len(records) and len(set(speakers.values())) > 1


def speakers_of(records: Sequence[Record]) -> dict[int, str]:
    """Facts, summaries and items without a speaker are never turns. Nor is one voice outside a session."""
    named = {i: name for i, r in enumerate(records) if r.role != FACT and not r.span and (name := r.speaker)}
    if not named:
        return named
    counts = Counter(named.values())
    if len(counts) < 2:
        return {
            i: name
            for i, name in named.items()
            if "session" in records[i].metadata and records[i].declared_speaker
        }
    # `Ann: hello` and `colour: red` look alike. In a conversation, at least two such names recur.
    recurring = {name for name, count in counts.items() if count > 1}
    if len(recurring) < 2:
        recurring.clear()
    return {i: name for i, name in named.items() if name in recurring or records[i].declared_speaker}


def _asks(text: str) -> bool:
    return "?" in text or "？" in text or "؟" in text
