"""Values as they cross to and from Java, where `Values.java` is the other half.

They are JSON in which every object has one member, whose name says what it stands for: `{"map": {...}}`,
`{"instant": "..."}`. So no map of a user's can be taken for anything else.
"""

from __future__ import annotations

import base64
import dataclasses
import traceback
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from dateutil.parser import isoparse

from flink_memory import errors
from flink_memory.config import values
from flink_memory.errors import FlinkMemoryError, InputError
from flink_memory.memory.types.facts import Fact
from flink_memory.models.messages import ChatMessage

_MAX_CAUSES = 8


def _members(members: dict[str, Any]) -> dict[str, Any]:
    return {name: from_java(value) for name, value in members.items()}


_READERS: dict[str, Callable[[Any], Any]] = {
    "map": _members,
    "set": lambda elements: frozenset(map(from_java, elements)),
    "message": lambda fields: ChatMessage(**_members(fields)),
    "fact": lambda fields: Fact(**_members(fields)),
    "bytes": base64.b64decode,
    **dict.fromkeys(("long", "short", "byte", "bigint"), int),
    **dict.fromkeys(("float", "double"), float),
    "decimal": Decimal,
    "uuid": UUID,
    **dict.fromkeys(("instant", "offset-time", "local-time"), isoparse),
    "zoned-time": lambda text: isoparse(text.partition("[")[0]),
    "date": date.fromisoformat,
    "duration": lambda text: timedelta(seconds=values.duration(text)),
}


def from_java(value: Any) -> Any:
    if isinstance(value, list):
        return [from_java(element) for element in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    try:
        return _READERS[tag](content)
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"An argument holds a value ({tag}) that is out of range or malformed.") from None


def to_java(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list | tuple):
        return [to_java(element) for element in value]
    if isinstance(value, datetime):
        return {"instant": value.isoformat()}
    if isinstance(value, ChatMessage):
        return {"message": {name: to_java(field) for name, field in value}}
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {"map": {str(name): to_java(member) for name, member in value.items()}}
    return value if isinstance(value, str | int | float | None) else str(value)


def described(error: BaseException) -> dict[str, Any]:
    """An error for Java: the nearest of our kinds, then it and its causes, each with its frames."""
    kind = next((base for base in type(error).__mro__ if base.__module__ == errors.__name__), None)
    chain: list[dict[str, Any]] = []
    link: BaseException | None = error
    while link is not None and len(chain) < _MAX_CAUSES:
        frames = traceback.extract_tb(link.__traceback__)
        chain.append(
            {
                "type": f"{type(link).__module__}.{type(link).__qualname__}".removeprefix("builtins."),
                "message": str(link),
                # A library's own words may quote a prompt, so Java keeps them out of its traces.
                "printable": link is error or isinstance(link, FlinkMemoryError),
                "frames": [(frame.name, frame.filename, frame.lineno or 0) for frame in reversed(frames)],
            }
        )
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return {"kind": kind and kind.__name__, "chain": chain}


def raised(kind: str | None, java_class: str, text: str) -> FlinkMemoryError:
    """What a Java action threw, as an error that reads like it and is retried as its `kind` would be."""
    base = getattr(errors, kind) if kind else FlinkMemoryError
    return type(java_class, (base,), {"__module__": "builtins"})(text)
