"""Which parts of a record hold users' words, for `OpenSet.admit`."""

from __future__ import annotations

from typing import Any

import orjson
from pydantic import Json, TypeAdapter, ValidationError

from flink_memory.errors import InputError
from flink_memory.memory.storage.records import DOCUMENT, FACT, RECEIPT, Record
from flink_memory.memory.types.facts import Fact, attribute_name
from flink_memory.memory.types.limits import MAX_TEXT, checked_text
from flink_memory.memory.types.masking import Mask
from flink_memory.memory.types.metadata import checked_metadata
from flink_memory.models.messages import ChatMessage

#: The `kind` of a chat document whose history was given a `redact` of its own, and follows no set's.
OWN_MASK = "own mask"
_TURNS = TypeAdapter(list[tuple[str, str, int, str | None]])
_FIELDS = TypeAdapter(dict[str, Json[Any]])
_ROW = TypeAdapter(tuple[int, int, Json[ChatMessage]])


def mask_record(mask: Mask, record: Record) -> None:
    """In place. Only its ids stay, since two that were masked could become one."""
    if record.role == FACT:
        _mask_fact(mask, record)
    elif record.message is not None:
        message = mask.message(ChatMessage(content=record.text, **record.message))
        record.text, record.message = message.content, rest_of(message)
    elif record.searched:
        record.text = mask.text(record.text)
    elif record.attribute:
        record.attribute = attribute_name(mask.attribute(record.attribute))
        record.subject = mask.text(record.subject)
    checked_text(record.text, "What redact returns", 3 * MAX_TEXT if record.role == FACT else MAX_TEXT)
    record.source_text = record.source_text and mask.text(record.source_text)
    record.metadata = checked_metadata(mask.metadata(record.metadata))
    record.repeat_metadata = mask.metadata(record.repeat_metadata)
    if isinstance(record.data, list) and not (record.role == DOCUMENT and record.kind == RECEIPT):
        turns = _checked(_TURNS, record.data)
        record.data = [[role, mask.text(text), at, mask.data(who)] for role, text, at, who in turns]
    elif isinstance(record.data, dict) and record.kind != OWN_MASK:
        _mask_chat(mask, record.data)


def _mask_chat(mask: Mask, document: dict[str, Any]) -> None:
    """Of the documents of `flink_memory.chat`, a segment is a list. Its rows have a message's JSON third.

    A block's document has the JSON of each field.
    """
    rows, name = document.get("data"), document.get("name")
    if isinstance(name, list) and name[:1] == ["block"]:
        _checked(_FIELDS, rows)
        document["data"] = {n: mask.json(text, numbers=False) for n, text in document["data"].items()}
    for row in rows if isinstance(rows, list) else ():
        *_, given = _checked(_ROW, row[:3] if isinstance(row, list) else row)
        message = mask.message(given)
        row[2] = orjson.dumps(rest_of(message) | {"content": message.content}).decode()


def _checked(form: TypeAdapter[Any], data: object) -> Any:
    """It may come from a file that is imported."""
    try:
        return form.validate_python(data)
    except ValidationError:
        raise InputError(
            "A memory's field 'data' is wrong, so it cannot be masked. Export it again."
        ) from None


def rest_of(message: ChatMessage) -> dict[str, object]:
    """A message without its content, as a record holds it."""
    return message.model_dump(exclude={"content"}, exclude_defaults=True) | {"role": message.role.value}


def _mask_fact(mask: Mask, record: Record) -> None:
    given = Fact(record.attribute, record.value or record.text, subject=record.subject)
    if attribute_name(record.text) != attribute_name(given.readable):
        given = Fact(given.attribute, given.value, subject=given.subject, text=record.text)
    if (fact := mask.fact(given)) != given:
        record.text, record.value, record.subject = fact.readable, fact.value, fact.subject
    record.attribute = fact.attribute and attribute_name(fact.attribute)
