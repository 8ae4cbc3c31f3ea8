"""A memory, as users see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from flink_memory.memory.storage.records import FACT, SOURCE, Record
from flink_memory.memory.types.times import to_datetime
from flink_memory.models.messages import ChatMessage


class DatetimeRange(NamedTuple):
    """The span of event time that a summary covers.

    Attributes:
        start: When the oldest item in the summary was created, in UTC.
        end: When the newest one was created, in UTC.
    """

    start: datetime
    end: datetime


@dataclass(frozen=True)
class Source:
    """Where a fact came from.

    Attributes:
        text: The source text. It is None if the fact was added as a `Fact`, or the text was erased, or the
            set's retention of quotes has passed.
        session: The `session` field of the fact's metadata, or None.
        id: The id of the source text, or None if there was none.
        expires_at: When the fact stops quoting the text, or None if it quotes none or the set has no limit.
    """

    text: str | None
    session: Any = None
    id: str | None = None
    expires_at: datetime | None = None


@dataclass
class MemorySetItem:
    """Anything that a set returns: a fact, an item stored as given, a summary or a source text.

    It is a snapshot, so changing it does not change the set: use `MemorySet.update`. All times are in UTC.

    Attributes:
        memory_set_name: The name of its set.
        id: Its id, which `get`, `history`, `update` and `delete` take.
        value: Readable text, such as `city: Berlin`, or a `ChatMessage` if one was stored as given.
        created_at: The event time at which it was added.
        updated_at: When it was last changed under this id, or else `created_at`.
        additional_metadata: The metadata that it was given.
        score: How well it matches, if it comes from a search, or else None. Higher is better. Scores can be
            compared only within one result.
        attribute: A fact's attribute, in lower case and with underscores. It is None for a fact without
            one, and for what is not a fact.
        subject: Whom a fact is about, or None for what is not a fact.
        fact_value: A fact's bare value, such as `Berlin`, or None for what is not a fact.
        many: Whether other values of its attribute can be current beside it.
        source: Where a fact came from. It is None for what is not a fact, and for a fact that another key
            wrote to a shared set.
        is_source: Whether this is a source text. Searches return those, and `get()` does not list them.
        valid_from: The event time from which it holds.
        valid_to: The event time at which it was superseded or retracted, or None if nothing ends it. That
            time can lie in the future.
        expires_at: When the set's retention ends it, or None if it does not expire.
        kind: `"semantic"`, `"episodic"` or `"procedural"`. See `Fact`.
        reusability: How lasting a fact's use is, from 0 to 10, or None if it was not scored.
        pinned: Whether it is in every `context`, never expires, and is left out of compaction.
        compacted: Whether it is a summary.
        created_time: For a summary, the span that it covers. Otherwise, the same as `created_at`.
        last_accessed_time: When `get` or `search` last returned it. Only a set with a `capacity` notes
            this; elsewhere it is `created_at`.
        utc_offset: The offset from UTC, in seconds, with which its event time was given.
        repeat_metadata: By name, the other values of metadata with which a fact was stated again. Filters
            find the fact by them too.
        similarity: The cosine between its embedding and the query's, from -1 to 1, if it comes from a search,
            or else None. Unlike `score`, it does not depend on the other items.

    Example:
        ```python
        from tempfile import mkdtemp

        from flink_memory import Fact, MemoryClient
        from flink_memory.testing import HashingEmbedder

        with MemoryClient(mkdtemp(), HashingEmbedder()) as client:
            profile = client.for_key("customer-1").get_memory_set("profile")
            profile.add(Fact("Home City", "Berlin"), {"session": "s1"})

            (item,) = profile.get()
            assert (item.attribute, item.fact_value) == ("home_city", "Berlin")
            assert item.source.session == "s1"
            assert item.valid_to is None
        ```
    """

    memory_set_name: str
    id: str
    value: Any
    created_at: datetime
    updated_at: datetime
    additional_metadata: dict[str, Any]
    score: float | None
    attribute: str | None
    subject: str | None
    fact_value: str | None
    many: bool
    source: Source | None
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
    utc_offset: int = 0
    repeat_metadata: dict[str, list[Any]] = field(default_factory=dict)
    similarity: float | None = None

    @property
    def text(self) -> str:
        """`value` as text: for a `ChatMessage`, its content."""
        return self.value.content if isinstance(self.value, ChatMessage) else self.value

    @classmethod
    def of(
        cls,
        record: Record,
        set_name: str,
        reader: str | None,
        score: float | None = None,
        similarity: float | None = None,
    ) -> MemorySetItem:
        """Internal. In a shared set, only the key that wrote a fact is shown its source text."""
        created = to_datetime(record.created_at)
        fact = record.role == FACT
        source = None
        if fact and record.writer in (None, reader):
            source = Source(
                record.source_text,
                record.metadata.get("session"),
                next(iter(record.sources), None),
                _time(record.quote_expires_at),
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
            similarity=similarity,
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
            utc_offset=record.offset,
            repeat_metadata=record.repeat_metadata,
        )


def _time(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)
