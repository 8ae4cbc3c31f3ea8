"""Times are kept as whole microseconds since 1970, and shown as datetimes in UTC."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone

from flink_memory.errors import ConfigError, InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = (
    (t.replace(tzinfo=timezone.utc) - _EPOCH) // _MICROSECOND for t in (datetime.min, datetime.max)
)
_UNITS = {
    spelling: timedelta(**{unit: 1})
    for unit, spellings in {
        "microseconds": "µs us micro micros microsecond microseconds",
        "milliseconds": "ms milli millis millisecond milliseconds",
        "seconds": "s sec secs second seconds",
        "minutes": "m min mins minute minutes",
        "hours": "h hour hours",
        "days": "d day days",
        "weeks": "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_ISO_DURATION = re.compile(
    r"p(?=.*\d)(?:(\d{1,8})d)?(?:t(?:(\d{1,9})h)?(?:(\d{1,9})m)?(?:(\d{1,9}(?:\.\d+)?)s)?)?"
)


def utc_now() -> datetime:
    return datetime.now(timezone.utc)


def to_micros(moment: datetime) -> int:
    """A datetime with no zone is in UTC, so that every machine reads it alike."""
    if not isinstance(moment, datetime):
        raise InputError(f"A time must be a datetime, not {type(moment).__name__}.")
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=timezone.utc)
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(micros: int) -> datetime:
    """A time outside the years 1 to 9999, as an expiry can be, is shown as the nearest one inside."""
    return _EPOCH + _MICROSECOND * (micros if _FIRST <= micros <= _LAST else _FIRST if micros < 0 else _LAST)


def offset_of(moment: datetime) -> int:
    """A datetime's offset from UTC, in seconds."""
    return int((moment.utcoffset() or timedelta(0)).total_seconds())


def local_time(micros: int, offset: int) -> datetime:
    """The time as a clock with that offset from UTC showed it."""
    return to_datetime(micros + offset * 10**6).replace(tzinfo=timezone(timedelta(seconds=offset)))


def micros(given: timedelta | str) -> int:
    """A duration in microseconds."""
    return duration(given) // _MICROSECOND


def duration(given: object) -> timedelta:
    """A timedelta, or a duration as Flink spells it: `500 ms`, `5s`, `30 days`, `PT5M`."""
    if isinstance(given, timedelta):
        return given
    spelt = str(given).strip().lower()
    if spelt == "0":
        return timedelta(0)
    if match := _ISO_DURATION.fullmatch(spelt):
        parts = zip(match.groups(), "dhms", strict=True)
        return sum((float(count or 0) * _UNITS[unit] for count, unit in parts), timedelta(0))
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?)\s*([a-zµ]+)", spelt)
    if not match or match[2] not in _UNITS:
        raise ConfigError(f"{given!r} is not a duration. Give a number and a unit, such as 30s, 12h or 180d.")
    try:
        return float(match[1]) * _UNITS[match[2]]
    except OverflowError:
        raise ConfigError(f"The duration {given!r} is too long.") from None
