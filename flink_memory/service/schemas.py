"""The bodies of version 1 of the HTTP API. Their docstrings become its description."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

from flink_memory.memory.items import MemorySetItem
from flink_memory.service.memories import version_of

#: The most items in one request or answer.
MAX_ITEMS = 1000
_Part = StrictStr | StrictInt | StrictBool


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class OfKey(Body):
    key: _Part | list[_Part] | None = None
    """Whose memory. 42 and "42" are different keys, and a list is composite. By default, the token's."""
    key_type: Literal["text", "int", "bool", "bytes", "uuid", "tuple"] | None = None
    """How to read a key that is given as text: bytes in hex, a UUID, or a number too large for JSON."""


class OfSet(OfKey):
    set: str
    """The name of the memory set."""
    shared: bool = False
    """Whether it is a set that all keys share."""


class Search(OfSet):
    query: str
    limit: Annotated[int, Field(ge=0, le=MAX_ITEMS)] = 5
    filters: dict[str, Any] | None = None
    """Conditions on metadata, such as {"topic": "work", "rank": {"gte": 2}}."""
    as_of: datetime | None = None
    """Search what held at this time."""
    min_similarity: float | None = None
    """The least cosine between an item and the query."""


class Context(OfSet):
    query: str
    token_limit: Annotated[int, Field(ge=0)] = 1000
    min_similarity: float | None = None


class Get(OfSet):
    ids: Annotated[list[str], Field(max_length=MAX_ITEMS)] | None = None
    """Only these items. By default, all that are current."""
    filters: dict[str, Any] | None = None
    limit: Annotated[int, Field(ge=0, le=MAX_ITEMS)] = 100
    offset: Annotated[int, Field(ge=0)] = 0
    order: Literal["oldest", "newest"] = "oldest"
    as_of: datetime | None = None


class OfItem(OfSet):
    id: str


class Edit(OfItem):
    version: str | None = None
    """The item's version as you read it. If it has changed since, the answer is 409 and nothing is done."""


class Correct(Edit):
    value: str | None = None
    """The new text, or a fact's new bare value."""
    pinned: bool | None = None
    """A pinned item is in every context, and never expires."""


class Delete(Edit):
    dry_run: bool = False
    """Only list what would be erased."""


class Forget(OfKey):
    set: str | None = None
    """Erase only this set. By default, all that the key has."""


class Message(Body):
    role: Literal["user", "assistant"]
    content: str


class NewFact(Body):
    attribute: str | None = None
    value: str
    subject: str = "user"
    many: bool = False
    """Whether the attribute's values stand side by side."""
    pinned: bool = False


class Add(OfSet):
    """Give text, messages, facts, or several of them."""

    text: str | None = None
    """A user's words, from which the chat model extracts facts."""
    messages: Annotated[list[Message], Field(max_length=MAX_ITEMS)] | None = None
    """A conversation, of which the user's messages give facts."""
    facts: Annotated[list[NewFact], Field(max_length=MAX_ITEMS)] | None = None
    """Facts that you know already, which need no model."""
    infer: bool | None = None
    """With false, text is stored as it is."""
    metadata: dict[str, Any] | None = None
    at: datetime | None = None
    """The event time. By default, now."""
    idempotency_key: str | None = None
    """A repeated request with the same one adds nothing."""


class Source(BaseModel):
    """The words that a fact was drawn from."""

    id: str | None
    text: str | None


class Item(BaseModel):
    """A fact, or an item that was stored as given. The fields are those of MemorySetItem."""

    id: str
    version: str
    value: str
    score: float | None
    similarity: float | None
    subject: str | None
    attribute: str | None
    fact_value: str | None
    many: bool
    pinned: bool
    is_source: bool
    source: Source | None
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime
    valid_from: datetime
    valid_to: datetime | None
    expires_at: datetime | None


class Items(BaseModel):
    items: list[Item]


class Prompt(BaseModel):
    context: str


class Added(BaseModel):
    ids: list[str]
    outcomes: list[str]


class Forgotten(BaseModel):
    found: bool


class Sets(BaseModel):
    sets: list[str]
    shared: list[str]


class Problem(BaseModel):
    code: str
    message: str


_AS_THEY_ARE = [name for name in Item.model_fields if name not in ("version", "value", "source", "metadata")]


def plain(item: MemorySetItem) -> dict[str, Any]:
    """An `Item`, without the cost of checking it."""
    return {
        **{name: getattr(item, name) for name in _AS_THEY_ARE},
        "version": version_of(item),
        "value": item.text,
        "source": item.source and {"id": item.source.id, "text": item.source.text},
        "metadata": item.additional_metadata,
    }
