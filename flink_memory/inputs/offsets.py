"""The offset from UTC of a record's event time, which Flink's timestamp does not carry."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from typing import Any

from flink_memory.errors import InputError
from flink_memory.inputs import fields
from flink_memory.inputs.times import TimeReader


def stated_offset(record: Any, path: str) -> int:
    """In seconds, from a field that holds a datetime or a written time. It is 0 if the record states none."""
    value = _field(record, path)
    if isinstance(value, str):
        with suppress(InputError):
            value = TimeReader().read(value)
    offset = value.utcoffset() if isinstance(value, datetime) else None
    return int(offset.total_seconds()) if offset else 0


def zone_offset(zone: tzinfo, seconds: float) -> int:
    """A zone's offset at a time since 1970. It is 0 for a time outside the years 1 to 9999."""
    with suppress(ValueError, OverflowError, OSError):
        if offset := datetime.fromtimestamp(seconds, timezone.utc).astimezone(zone).utcoffset():
            return int(offset.total_seconds())
    return 0


def _field(record: Any, path: str) -> Any:
    """A dict is searched as a source's `time` is. Any other record is read by attribute."""
    if isinstance(record, dict):
        found = fields.find({name: value for name, value in record.items() if isinstance(name, str)}, path)
        return found[0][found[1]] if found else None
    name, _, rest = path.partition(".")
    value = getattr(record, name, None)
    return _field(value, rest) if rest else value
