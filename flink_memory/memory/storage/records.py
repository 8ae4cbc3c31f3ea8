"""What the body of a point in a memory set holds, and the tags and numbers that find it."""

from __future__ import annotations

import re
import secrets
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

import orjson

from flink_memory.memory.storage.keywords import keywords, speaker_keywords
from flink_memory.memory.types import metadata as user_metadata
from flink_memory.memory.types.facts import comparable
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.settings import Retention
from flink_memory.stores.filters import Tagged
from flink_memory.stores.point import EXPIRES, Point

#: Roles. Facts and items are listed and searched; a source is only searched; the rest are never shown.
FACT = "fact"
ITEM = "item"
SOURCE = "source"
RETRACTION = "retraction"
#: Where a summarised item stood. It names the summary, so that erasing the item erases that too.
MERGED = "merged"
#: JSON under a name: chat history, or the ids that an idempotency key gave.
DOCUMENT = "document"

#: The `kind` of a document whose data is the ids that an idempotency key gave.
RECEIPT = "receipt"

SEARCHED = Tagged({"searched"})
#: Nothing ends the record, at any date.
CURRENT = Tagged({"current"})
#: The record was written with a start or an end that had not yet come, so its times say whether it holds.
SCHEDULED = Tagged({"scheduled"})
LISTED = Tagged({"listed"})
PINNED = Tagged({"pinned"})
#: A text that waits for a background task, and one that waits for the end of its conversation.
PENDING, HELD = Tagged({"pending"}), Tagged({"held"})
#: An item whose extraction failed, and which is read again at its `REREAD_AT`.
FAILED = Tagged({"failed"})
#: Every text whose facts have yet to be drawn.
UNREAD = Tagged({*PENDING.tags, *HELD.tags, *FAILED.tags})
VALID_FROM = "valid_from"
VALID_TO = "valid_to"
REUSABILITY = "reusability"
QUOTE_EXPIRES = "quote_expires"
DUE = "due"
REREAD_AT = "reread_at"

# The `Ann Lee: ` that opens a line of a transcript: up to three words, each starting with a letter.
_NAME = r"[^\W\d_][\w.'\u2019\u0300-\u036f\u0900-\u0dff-]{0,31}"
_LABEL = re.compile(rf"({_NAME}(?: {_NAME}){{0,2}})(?::\s|：)").match
_LONGEST_NAME = 100


def new_id() -> str:
    return secrets.token_hex(16)


@dataclass(slots=True)
class Record:
    """Times are microseconds since 1970. Fields at their default are left out of the body."""

    id: str
    role: str
    text: str = ""
    created_at: int = 0
    updated_at: int | None = None
    accessed_at: int | None = None
    valid_from: int = 0
    valid_to: int | None = None
    expires_at: int | None = None
    #: The offset from UTC, in seconds, of the clock on which `created_at` was given.
    offset: int = 0
    #: The order of adding, within the set.
    position: int = 0
    metadata: dict[str, Any] = field(default_factory=dict)
    #: The rest of a `ChatMessage`, whose content is `text`.
    message: dict[str, Any] | None = None
    kind: str = "episodic"
    pinned: bool = False
    reusability: int | None = None

    attribute: str | None = None
    subject: str = "user"
    #: A fact's bare value. In a retraction, the `value_tag` that it ends, or None for every value.
    value: str | None = None
    many: bool = False
    #: The latest times at which a fact was stated again.
    mentions: list[int] = field(default_factory=list)
    #: By name, the other values of metadata with which a fact was stated again.
    repeat_metadata: dict[str, list[Any]] = field(default_factory=dict)
    #: In a fact or a retraction that was dated in the future, when it was stated.
    announced_at: int | None = None
    #: In a fact, the first of its start and its end that had not come when it was saved. A job with a change
    #: feed saves it again then.
    due: int | None = None
    #: Whether it was retracted or corrected before its date. It then never holds, and ends nothing.
    cancelled: bool = False
    #: In a retraction in a shared set, the ids of the facts that it found waiting for their date.
    cancels: list[str] = field(default_factory=list)
    source_text: str | None = None
    #: When `source_text` is dropped. It follows from the set's retention: see `bound_quote`.
    quote_expires_at: int | None = None
    #: The ids of the texts that state this fact, the first of which it came from.
    sources: list[str] = field(default_factory=list)
    #: In a source, the ids of the texts that a judge has found it to contradict.
    contradicts: list[str] = field(default_factory=list)
    #: The histories that this record joined by replacing a fact of another attribute.
    threads: list[str] = field(default_factory=list)
    #: The id of the record of which this is an earlier version.
    revision_of: str | None = None

    #: In a summary, the first and last time of what it covers.
    span: list[int] | None = None
    merged_into: str | None = None
    #: In a text that waits for extraction, or whose extraction failed, its `ExtractionOptions`.
    pending: dict[str, Any] | None = None
    #: In a shared set, the key that wrote it.
    writer: str | None = None
    #: A document's content. In a source that waits for extraction, the turns before it.
    data: Any = None

    #: The point that this was read from. Not stored.
    point: Point | None = None

    @classmethod
    def read(cls, point: Point) -> Record:
        return cls(**orjson.loads(point.body), point=point)

    def body(self) -> dict[str, Any]:
        return {name: value for name, default in _DEFAULTS if (value := getattr(self, name)) != default}

    @property
    def searched(self) -> bool:
        return self.role in (FACT, ITEM, SOURCE)

    @property
    def order(self) -> tuple[int, int, bool]:
        """Oldest first."""
        return self.created_at, self.position, self.revision_of is None

    @property
    def last_stated(self) -> tuple[int, int]:
        """The order of the statements in a shared set."""
        return max([self.valid_from, *self.mentions]), self.position

    @property
    def slot_tag(self) -> str:
        """Shared by the facts about one attribute of one subject."""
        return slot_tag(self.subject, self.attribute)

    @property
    def value_tag(self) -> str:
        """Shared by the facts that say the same."""
        return value_tag(self.subject, self.attribute, self.value or "")

    @property
    def history_tags(self) -> list[str]:
        if self.role != FACT:
            own = family_tag(self.revision_of or self.id)
        else:
            own = self.value_tag if self.many or self.attribute is None else self.slot_tag
        return [own, *self.threads]

    @property
    def has_stored_quote(self) -> bool:
        """Whether its point holds a quote, even one that `bound_quote` has dropped from this copy."""
        return self.point is not None and "source_text" in orjson.loads(self.point.body)

    def bound_quote(self, retention: Retention, now: int) -> None:
        """Drop the quoted source if its time is up, and otherwise note when it will be."""
        self.quote_expires_at = None if self.source_text is None else retention.quote_expiry(self.created_at)
        if self.quote_expires_at is not None and self.quote_expires_at <= now:
            self.source_text = self.quote_expires_at = None

    def holds_at(self, moment: int) -> bool:
        return self.valid_from <= moment and (self.valid_to is None or moment < self.valid_to)

    @property
    def declared_speaker(self) -> str | None:
        """The `speaker` in the metadata, or else a message's role."""
        name = self.metadata.get("speaker")
        if isinstance(name, (str, int)) and (name := str(name).strip()):
            return name[:_LONGEST_NAME]
        return self.message.get("role") if self.message else None

    @property
    def speaker(self) -> str | None:
        """Whose words these are, as declared or as in `Ann: hello`. For a fact, whom it is about."""
        if self.role == FACT:
            return self.declared_speaker if self.subject.casefold() == "user" else self.subject
        return self.declared_speaker or (label[1] if (label := _LABEL(self.text)) else None)

    def embedded_text(self) -> str:
        """What the vector stands for. A turn reads `speaker: text`, wherever its speaker was given.

        `city: Berlin` reads `My city is Berlin`, which is much nearer to "where do I live?".
        """
        if self.role == FACT:
            name = (self.attribute or "").replace("_", " ")
            whose = self.text.removesuffix(f"{name}: {self.value}")
            plain = name and whose in ("", f"{self.subject}'s ")
            return f"{whose or 'My '}{name} is {self.value}" if plain else self.text
        if "speaker" not in self.metadata or not (name := self.declared_speaker or ""):
            return self.text
        labelled = self.text[: len(name) + 1].casefold() in (f"{name}:".casefold(), f"{name}：".casefold())
        return self.text if labelled else f"{name}: {self.text}"

    def terms(self) -> frozenset[int]:
        """The keywords of the text, of a fact's attribute, and of the speaker's name."""
        if not self.searched:
            return frozenset()
        terms = keywords(self.embedded_text())
        if self.attribute:
            terms += keywords(self.attribute.replace("_", " "))
        if speaker := self.speaker:
            terms += speaker_keywords(speaker)
        return frozenset(terms)

    def index(self) -> tuple[set[str], dict[str, float]]:
        """The tags and numbers of this record's point."""
        tags, numbers = user_metadata.index(self.metadata, self.repeat_metadata)
        tags.update(map(source_tag, self.sources))
        if self.searched:
            tags.update(SEARCHED.tags, self.threads)
            numbers[VALID_FROM] = self.valid_from
            if self.valid_to is None:
                tags.update(CURRENT.tags)
            if self.role != SOURCE:
                tags.update(LISTED.tags)
            if self.role != FACT and self.writer is None and self.speaker:
                tags.add(position_tag(self.position))
        if self.role == FACT:
            tags.update((self.slot_tag, self.value_tag))
        elif self.role == RETRACTION:
            tags.add(self.value or retraction_tag(self.slot_tag))
            tags.add(self.slot_tag)
        if self.revision_of:
            tags.add(family_tag(self.revision_of))
        if self.role == DOCUMENT and self.kind == RECEIPT:
            tags.update(map(family_tag, self.data))
        if self.pinned:
            tags.update(PINNED.tags)
        if self.pending and REREAD_AT in self.pending:
            tags.update(FAILED.tags)
            numbers[REREAD_AT] = self.pending[REREAD_AT]
        elif self.pending is not None:
            tags.update((HELD if "conversation" in self.pending else PENDING).tags)
        optional = {VALID_TO: self.valid_to, EXPIRES: self.expires_at, REUSABILITY: self.reusability}
        optional |= {QUOTE_EXPIRES: self.quote_expires_at, DUE: self.due}
        numbers.update({name: number for name, number in optional.items() if number is not None})
        return tags, numbers


_DEFAULTS = [
    (f.name, f.default if f.default_factory is MISSING else f.default_factory())
    for f in fields(Record)
    if f.name != "point"
]


def slot_tag(subject: str, attribute: str | None) -> str:
    return "s" + digest(comparable(subject), attribute, size=8)


def value_tag(subject: str, attribute: str | None, value: str) -> str:
    return "v" + digest(comparable(subject), attribute, comparable(value), size=12)


def sole_value_tag(slot: str) -> str:
    """In a shared set, on the facts of a slot that are not `many`."""
    return "x" + slot


def retraction_tag(slot: str) -> str:
    """On a retraction of every value of a slot."""
    return "r" + slot


def source_tag(source_id: str) -> str:
    return "f" + digest(source_id, size=12)


def position_tag(position: int) -> str:
    """On a record that may be a turn of a conversation, so that the turns next to it can be found."""
    return f"#{position}"


def family_tag(record_id: str) -> str:
    """On the earlier versions of a record, and on the receipts that name it."""
    return "o" + digest(record_id, size=12)
