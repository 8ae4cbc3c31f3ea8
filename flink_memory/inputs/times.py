"""Times as people and programs write them. An ambiguous one is refused, never guessed."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone, tzinfo
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from dateutil import parser

from flink_memory.errors import ConfigError, InputError

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
DATE_ORDERS = ("day-first", "month-first", "year-first")
#: What a plain number counts, and from when.
_COUNTS = {
    "epoch-seconds": (EPOCH, timedelta(seconds=1)),
    "epoch-millis": (EPOCH, timedelta(milliseconds=1)),
    "spreadsheet": (datetime(1899, 12, 30), timedelta(days=1)),
}
#: Hours from UTC, for abbreviations with one common meaning. IST, CST and BST each have several.
_ABBREVIATIONS = {
    **{"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
    **{"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
}
#: What a change event's schema has made of a count.
_DECODED = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?)?")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_COMPACT = re.compile(r"(19|20)\d{6}(\d{4}|\d{6})?")
_NUMERIC_DATE = re.compile(r"(?<![\d:.])(\d{4}|\d\d?)([-/.年]) ?(\d\d?)(?:\2|月) ?(\d{4}|\d\d?)(?![\d:])日?")
_EXAMPLE = "Write it like 2025-03-14T09:30:00Z, or set the source's time-format."


class AmbiguousDateError(InputError):
    """A date such as 01/02/2025, with nothing to say which number is the day."""


def epoch_millis(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(milliseconds=1)


def zone(name: Any) -> tzinfo:
    """A zone from its IANA name, or an offset such as +05:30."""
    spelt = str(name).strip()
    if offset := re.fullmatch(r"(?:UTC|GMT)?([-+])([01]?\d)(?::?([0-5]\d))?", spelt):
        span = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(span if offset[1] == "+" else -span)
    if spelt.upper() in ("UTC", "GMT", "Z"):
        return timezone.utc
    if re.fullmatch(r"[A-Za-z]+(/[\w+-]+)+", spelt):
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(spelt)
    raise ConfigError("must be a zone such as Europe/Berlin, or an offset such as +05:30.")


def time_format(value: str) -> str:
    if "%" not in value:
        if (unit := value.strip().lower().replace("_", "-")) in _COUNTS:
            return unit
        raise ConfigError(f"must be {', '.join(_COUNTS)}, or a pattern like '%d/%m/%Y %H:%M'.")
    try:
        datetime.strptime(EPOCH.strftime(value), value)
    except (ValueError, re.error):
        raise ConfigError("is not a pattern that Python's strptime can read.") from None
    return value


def order_shown_by(value: Any) -> str | None:
    """The order of day and month, if this value allows only one."""
    found = _NUMERIC_DATE.search(value) if isinstance(value, str) and len(value) <= 100 else None
    if not found or len(found[1]) == 4 or (found[2] == "-" and len(found[4]) < 4):
        return None
    first, second = int(found[1]), int(found[3])
    return (
        "day-first" if second <= 12 < first <= 31 else "month-first" if first <= 12 < second <= 31 else None
    )


@dataclass(frozen=True)
class TimeReader:
    """How one source spells its times."""

    date_order: str | None = None
    time_format: str | None = None
    #: The zone of times that name none.
    timezone: tzinfo = timezone.utc

    def read(self, value: Any) -> datetime:
        """The moment, with a zone. The error completes "The time ...", and quotes only digits and signs."""
        text = str(value).strip() if type(value) in (str, int, float) else ""
        try:
            if not 0 < len(text) <= 100:
                raise ValueError
            moment = self._read(unicodedata.normalize("NFKC", text))
            if moment.tzinfo is None:
                # In the hour that a change of clocks skips or repeats, the earlier instant counts.
                folds = (moment.replace(tzinfo=self.timezone, fold=fold) for fold in (0, 1))
                moment = min(folds, key=datetime.timestamp)
            moment.astimezone(timezone.utc)
            return moment
        except InputError:
            raise
        except (ValueError, ArithmeticError):
            shown = f"{text} " if re.fullmatch(r"[\d\-+:/., TZE]{1,40}", text) else ""
            fix = f"It must fit the time-format {self.time_format!r}." if self.time_format else _EXAMPLE
            raise InputError(f"{shown}is not a readable date. {fix}") from None

    def _read(self, text: str) -> datetime:
        if self.time_format in _COUNTS and _DECODED.fullmatch(text):
            return replace(self, time_format=None)._read(text)
        if self.time_format in _COUNTS:
            start, unit = _COUNTS[self.time_format]
            return start + timedelta(milliseconds=round(float(text) * (unit / timedelta(milliseconds=1))))
        if self.time_format:
            return datetime.strptime(re.sub("z$", "Z", text), self.time_format)
        if _NUMBER.fullmatch(text):
            return _from_number(text)
        with suppress(ValueError):
            return datetime.fromisoformat(text.replace("Z", "+00:00"))
        # dateutil reads GMT+2 as POSIX does, two hours behind; and JavaScript adds the zone's name.
        text = re.sub(r"(GMT|UTC)(?=[-+]\d)| \([A-Za-z ]+\)$", "", text)
        # It knows UTC only in capitals, and not straight after AM or PM.
        text = re.sub(r"(?<=[\dm]) ?(z|utc|gmt)$", " UTC", text, flags=re.IGNORECASE)
        if found := _NUMERIC_DATE.search(text):
            text = f"{text[: found.start()]} {self._iso_date(found)} {text[found.end() :].lstrip('T_')}"
        elif not re.search(r"[A-Za-z]{3}|^\d{8}T", text):
            raise ValueError
        # dateutil fills gaps from a default, so two defaults show whether the date is whole.
        moment, other = (
            parser.parse(text, default=default, tzinfos=self._named_zone)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 15))
        )
        if moment.date() != other.date():
            raise ValueError
        return moment

    def _iso_date(self, found: re.Match[str]) -> str:
        first, _, second, third = found.groups()
        order = "year-first" if len(first) == 4 else self.date_order or order_shown_by(found[0])
        if order is None and (int(first) != int(second) or (found[2] == "-" and len(third) < 4)):
            if min(int(first), int(second)) > 12:
                raise ValueError
            orders = DATE_ORDERS if len(third) < 4 else DATE_ORDERS[:2]
            raise AmbiguousDateError(
                f"{found[0]} could be {' or '.join(orders)}. Set the source's date-order to the right one."
            )
        year, month, day = {"year-first": (first, second, third), "month-first": (third, first, second)}.get(
            order or "", (third, second, first)
        )
        date = datetime.strptime(f"{year} {month} {day}", "%Y %m %d" if len(year) == 4 else "%y %m %d").date()
        return date.isoformat()

    def _named_zone(self, name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name is None or name in (self.timezone.tzname(datetime(2024, month, 1)) for month in (1, 7)):
            return None
        if name in _ABBREVIATIONS:
            return timezone(timedelta(hours=_ABBREVIATIONS[name]))
        raise InputError("has a zone abbreviation of unclear meaning. Set the source's timezone to its zone.")


def _from_number(text: str) -> datetime:
    if _COMPACT.fullmatch(text):
        with suppress(ValueError):
            return datetime.strptime(text.ljust(14, "0"), "%Y%m%d%H%M%S")
    number = Fraction(text) if "." in text else int(text)
    # Seconds, milliseconds, microseconds and nanoseconds do not overlap between 1973 and 5138.
    for per_second in (1, 10**3, 10**6, 10**9):
        if 10**8 * per_second <= number < 10**11 * per_second:
            return EPOCH + timedelta(microseconds=round(Fraction(number * 10**6, per_second)))
    raise InputError(
        f"{text[:40]} could count several things. Set the source's time-format: {', '.join(_COUNTS)}."
    )
