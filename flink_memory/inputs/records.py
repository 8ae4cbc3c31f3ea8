"""Keyed, timed records from JSON Lines and CSV, as people really save them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from flink_memory.errors import InputError
from flink_memory.inputs import debezium, fields, files
from flink_memory.inputs.formats import read_rows
from flink_memory.inputs.rows import BadRecord, Row
from flink_memory.inputs.source import FileSource, Source
from flink_memory.inputs.times import AmbiguousDateError, TimeReader, epoch_millis, order_shown_by
from flink_memory.memory.types.keys import as_type

__all__ = ["BadRecord", "SourceRecord", "read_records"]

Key = str | int | tuple[str | int, ...]

#: A long number as a spreadsheet shortens it: 4.91512E+12 or 5E+15, but not a hexadecimal id such as 5e15.
_ROUNDED = re.compile(r"[-+]?[0-9]([.,][0-9]+[Ee]\+?|[Ee]\+)[0-9]{2,3}")


@dataclass(slots=True)
class SourceRecord:
    """One input record. In `value`, field names are normalised and the time is ISO 8601."""

    key: Key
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
            records = _records(row, source, times, path)
        except AmbiguousDateError as error:
            times = replace(times, date_order=_date_order(source))
            try:
                records = _records(row, source, times, path)
            except AmbiguousDateError:
                raise InputError(f"{path}, line {row.line}: The time {error}") from None
        yield from records


def _rows(source: FileSource) -> Iterator[tuple[Path, Row | BadRecord]]:
    for path in files.listed(source.path):
        for row in read_rows(replace(source, path=path)):
            yield path, row


def _date_order(source: FileSource) -> str | None:
    """The one order that the source's dates show. A pipe cannot be read twice, so it shows none."""
    if source.time is None or not all(path.is_file() for path in files.listed(source.path)):
        return None
    orders = set()
    places = (
        [f"{row}.{source.time}" for row in ("after", "payload.after")] if source.changes else [source.time]
    )
    for (_, row), place in ((row, place) for row in _rows(source) for place in places):
        if isinstance(row, Row) and (found := fields.find(fields.named(row.fields, source.declared), place)):
            holder, name = found
            orders.add(order_shown_by(holder[name]))
    orders.discard(None)
    return orders.pop() if len(orders) == 1 else None


def _records(row: Row, source: Source, times: TimeReader, path: Path) -> Sequence[SourceRecord | BadRecord]:
    """Only a change event can give more than one record, or none."""
    try:
        if source.changes:
            return [SourceRecord(*parts, row.line, path) for parts in _changes(row.fields, source, times)]
        value = fields.named(row.fields, source.declared)
        return [SourceRecord(_key(value, source), _time(value, source, times), value, row.line, path)]
    except AmbiguousDateError:
        raise
    except InputError as error:
        return [BadRecord.of(row.line, row.text, str(error), path)]


def _changes(
    message: dict[str, Any], source: Source, times: TimeReader
) -> Iterator[tuple[Key, int | None, debezium.Change]]:
    if (change := debezium.unwrap(message)) is None:
        return
    for side in ("before", "after"):
        change[side] = change[side] and fields.named(change[side], source.declared)
    # A deleted row's own time is that of its last update.
    dated = change["ts_ms"] is not None and (source.time is None or change["after"] is None)
    time = change["ts_ms"] if dated else _time(debezium.row(change), source, times)
    key, before = _key(debezium.row(change), source), change["before"]
    had_key = before and all(_filled(before, name) for name in source.keys)
    if had_key and (old_key := _key(before, source)) != key:
        deleted, change = debezium.split(change)
        yield old_key, time, deleted
    yield key, time, change


def _key(value: dict[str, Any], source: Source) -> Key:
    parts = []
    for field_name, key_type in zip_longest(source.keys, source.key_types):
        holder, name = _required(value, "key", field_name)
        _check_key(holder[name], field_name)
        parts.append(as_type(holder[name], key_type))
    return tuple(parts) if len(parts) > 1 else parts[0]


def _time(value: dict[str, Any], source: Source, times: TimeReader) -> int | None:
    """Also respells the field, in ISO 8601."""
    if source.time is None:
        return None
    holder, name = _required(value, "time", source.time)
    try:
        moment = times.read(holder[name])
    except AmbiguousDateError:
        raise
    except InputError as error:
        raise InputError(f"The time {error}") from None
    holder[name] = moment.isoformat()
    return epoch_millis(moment)


def _filled(value: dict[str, Any], name: str) -> tuple[dict[str, Any], str] | None:
    found = (value, name) if name in value else fields.find(value, name)
    return None if found is None or found[0][found[1]] in (None, "") else found


def _required(value: dict[str, Any], role: str, name: str) -> tuple[dict[str, Any], str]:
    """The object that holds the key or the time, and the field's name in it."""
    if (found := _filled(value, name)) is None:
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
