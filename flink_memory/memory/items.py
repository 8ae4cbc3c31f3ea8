"""A memory, as users see it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from flink_memory.memory.storage.records import FACT, SOURCE, Record
from flink_memory.memory.types.times import to_datetime
from flink_memory.models.messages import ChatMessage


class DatetimeRange(NamedTuple):
    start: datetime
    end: datetime


@dataclass(frozen=True)
class Source:
    """Where a fact came from. `text` is None for a fact that was given as such, or whose text is erased."""

    text: str | None
    session: Any = None
    id: str | None = None


@dataclass
class MemorySetItem:
    memory_set_name: str
    id: str
    #: Readable text; or a `ChatMessage`, if one was stored as given.
    value: Any
    created_at: datetime
    updated_at: datetime
    additional_metadata: dict[str, Any]
    #: From a search: higher is better. Comparable only within one result.
    score: float | None
    attribute: str | None
    subject: str | None
    #: A fact's bare value: `Berlin`, where `value` is `city: Berlin`.
    fact_value: str | None
    many: bool
    source: Source | None
    #: Whether this is a text that facts were drawn from. Such texts appear in searches only.
    is_source: bool
    valid_from: datetime
    valid_to: datetime | None
    expires_at: datetime | None
    kind: str
    reusability: int | None
    pinned: bool
    compacted: bool
    created_time: datetime | DatetimeRange
    last_accessed_time: datetime

    @property
    def text(self) -> str:
        """`value` as text."""
        return self.value.content if isinstance(self.value, ChatMessage) else self.value

    @classmethod
    def of(
        cls, record: Record, set_name: str, reader: str | None, score: float | None = None
    ) -> MemorySetItem:
        """In a shared set, only the key that wrote a fact is shown the words that it came from."""
        created = to_datetime(record.created_at)
        fact = record.role == FACT
        source = None
        if fact and record.writer in (None, reader):
            source = Source(
                record.source_text, record.metadata.get("session"), next(iter(record.sources), None)
            )
        return cls(
            memory_set_name=set_name,
            id=record.id,
            value=record.text
            if record.message is None
            else ChatMessage(content=record.text, **record.message),
            created_at=created,
            updated_at=_time(record.updated_at) or created,
            additional_metadata=record.metadata,
            score=score,
            attribute=record.attribute,
            subject=record.subject if fact else None,
            fact_value=record.value,
            many=record.many,
            source=source,
            is_source=record.role == SOURCE,
            valid_from=to_datetime(record.valid_from),
            valid_to=_time(record.valid_to),
            expires_at=_time(record.expires_at),
            kind=record.kind,
            reusability=record.reusability,
            pinned=record.pinned,
            compacted=record.span is not None,
            created_time=DatetimeRange(*map(to_datetime, record.span)) if record.span else created,
            last_accessed_time=_time(record.accessed_at) or created,
        )


def _time(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)
