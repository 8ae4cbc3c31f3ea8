"""Keyed, timed records from JSON Lines and CSV, as people really save them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flink_memory.errors import InputError
from flink_memory.inputs import fields, files
from flink_memory.inputs.formats import read_rows
from flink_memory.inputs.rows import BadRecord, Row
from flink_memory.inputs.source import FileSource, Source
from flink_memory.inputs.times import AmbiguousDateError, TimeReader, epoch_millis, order_shown_by

__all__ = ["BadRecord", "SourceRecord", "read_records"]

#: A long number as a spreadsheet shortens it: 4.91512E+12 or 5E+15, but not a hexadecimal id such as 5e15.
_ROUNDED = re.compile(r"[-+]?[0-9]([.,][0-9]+[Ee]\+?|[Ee]\+)[0-9]{2,3}")


@dataclass(slots=True)
class SourceRecord:
    """One input record. In `value`, field names are normalised and the time is ISO 8601."""

    key: str | int
    #: Epoch milliseconds, or None if the source names no time field.
    timestamp: int | None
    value: dict[str, Any] = field(repr=False)
    line: int
    #: The file that holds the line.
    path: Path | None = field(default=None, compare=False)


def read_records(source: FileSource) -> Iterator[SourceRecord | BadRecord]:
    """The records of a file, or of a folder's files, in order and in flat memory.

    Raises `InputError` for a fault of a whole file: it is unreadable or cut short, has no header, or never
    shows whether its dates put the day first.
    """
    times = source.times
    for path, row in _rows(source):
        if isinstance(row, BadRecord):
            yield replace(row, path=path)
            continue
        try:
            record = _record(row, source, times, path)
        except AmbiguousDateError as error:
            times = replace(times, date_order=_date_order(source))
            try:
                record = _record(row, source, times, path)
            except AmbiguousDateError:
                raise InputError(f"{path}, line {row.line}: The time {error}") from None
        yield record


def _rows(source: FileSource) -> Iterator[tuple[Path, Row | BadRecord]]:
    for path in files.listed(source.path):
        for row in read_rows(replace(source, path=path)):
            yield path, row


def _date_order(source: FileSource) -> str | None:
    """The one order that the source's dates show. A pipe cannot be read twice, so it shows none."""
    if source.time is None or not all(path.is_file() for path in files.listed(source.path)):
        return None
    orders = set()
    for _, row in _rows(source):
        if isinstance(row, Row) and (found := fields.find(fields.named(row.fields, source), source.time)):
            holder, name = found
            orders.add(order_shown_by(holder[name]))
    orders.discard(None)
    return orders.pop() if len(orders) == 1 else None


def _record(row: Row, source: Source, times: TimeReader, path: Path) -> SourceRecord | BadRecord:
    value = fields.named(row.fields, source)
    try:
        holder, name = _required(value, "key", source.key)
        key = holder[name]
        time = None if source.time is None else _required(value, "time", source.time)
        _check_key(key, source.key)
    except InputError as error:
        return BadRecord.of(row.line, row.text, str(error), path)
    if time is None:
        return SourceRecord(key, None, value, row.line, path)
    holder, name = time
    try:
        moment = times.read(holder[name])
    except AmbiguousDateError:
        raise
    except InputError as error:
        return BadRecord.of(row.line, row.text, f"The time {error}", path)
    holder[name] = moment.isoformat()
    return SourceRecord(key, epoch_millis(moment), value, row.line, path)


def _required(value: dict[str, Any], role: str, name: str) -> tuple[dict[str, Any], str]:
    """The object that holds the key or the time, and the field's name in it."""
    found = (value, name) if name in value else fields.find(value, name)
    if found is None or found[0][found[1]] in (None, ""):
        raise InputError(f"The {role} field {name!r} is missing or empty.")
    return found


def _check_key(key: Any, name: str) -> None:
    if type(key) is str:
        if _ROUNDED.fullmatch(key):
            raise InputError(
                f"The key field {name!r} holds a number that a spreadsheet rounded, in the form 1.23E+12, "
                "so different keys may have become one. Export the data again with that column as text."
            )
    elif type(key) is not int:
        raise InputError(f"The key field {name!r} must be text or a whole number.")
