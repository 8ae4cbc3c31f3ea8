"""What the reader of each format gives back, and the limits of one record."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

MAX_RECORD_BYTES = 1 << 20
MAX_RECORD_DEPTH = 32

#: Lines of text with their numbers.
Lines = Iterator[tuple[int, str]]


class Row(NamedTuple):
    line: int
    text: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class BadRecord:
    """What could not be read. `text` is the user's, cut at the size limit; `problem` is safe to log."""

    line: int
    text: str = field(repr=False)
    problem: str
    #: The file that holds the line.
    path: Path | None = field(default=None, compare=False)

    @classmethod
    def of(cls, line: int, text: str, problem: str, path: Path | None = None) -> BadRecord:
        printable = text[:MAX_RECORD_BYTES].rstrip("\n").encode("utf-8", "backslashreplace")
        return cls(line, printable[:MAX_RECORD_BYTES].decode("utf-8", "ignore"), problem, path)


def fault(text: str, encoding: str) -> str | None:
    """Why a record's text cannot be used. Bytes that did not fit `encoding` are surrogates in it."""
    try:
        if len(text.encode()) - text.endswith("\n") > MAX_RECORD_BYTES:
            return "The record is larger than 1 MiB. Split its text over several records."
    except UnicodeEncodeError:
        return wrong_encoding(encoding)
    return None


def is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(MAX_RECORD_DEPTH):
        inner = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        level = [value for value in inner if isinstance(value, (dict, list))]
    return bool(level)


def wrong_encoding(encoding: str) -> str:
    return (
        f"The text is not {encoding.upper()}. Set the source's encoding, or --encoding, to the one that "
        "the file was saved in, such as cp1252 or utf-16."
    )
