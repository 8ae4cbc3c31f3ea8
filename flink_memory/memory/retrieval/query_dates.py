"""The stretches of time that a query names: `8 May 2023`, `in July`, `2023-05`, `yesterday`, `last week`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from flink_memory.memory.types.times import local_time, to_micros

#: Microseconds since 1970: the start, and the first moment after the end.
Period = tuple[int, int]

#: A date without a year stands for that date in each of so many years.
_YEARS = 10
_MOST_MENTIONS = 4
_READ = 2000

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_MONTH = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_YEAR = r"(?:19|20)\d\d"
_NTH = r"(?:st|nd|rd|th)?"
_COUNT = rf"\d{{1,3}}|an?|{'|'.join(_NUMBERS)}"
_UNIT = "day|week|month|year"
_BEFORE = r"in|of|during|around|on|from|since|last|this|early|mid|late|between|and"

# A month or a year alone needs a word before it, or `may`, `June` and order number 2019 would be dates.
_DATES = [
    re.compile(rf"(?<![a-z0-9/.#-])(?:{pattern})(?![a-z0-9]|[/.-]\d)")
    for pattern in (
        rf"(?P<year>{_YEAR})[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?)(?:t[\d:.]+z?)?)?",
        rf"(?P<year>{_YEAR})[年년] ?(?:(?P<month>\d\d?)[月월] ?(?:(?P<day>\d\d?)[日号일])?)?",
        rf"(?P<either>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>{_YEAR})",
        rf"(?P<day>\d\d?){_NTH}[ .-]*(?:of )?(?P<month>{_MONTH})(?:[ ,.-]+(?P<year>{_YEAR}))?",
        rf"(?P<month>{_MONTH})[ .]+(?:the )?(?P<day>\d\d?){_NTH}(?:[ ,]+(?P<year>{_YEAR}))?",
        rf"(?P<month>{_MONTH})[ ,.]+(?:of )?(?P<year>{_YEAR})",
        rf"(?P<before>{_BEFORE})[ -](?P<month>{_MONTH})(?!['\u2019])",
        rf"(?:{_BEFORE}|spring|summer|autumn|fall|winter)[ -](?P<year>{_YEAR})",
    )
]
_RELATIVE = re.compile(
    r"\b(?:(?P<today>today|tonight|this (?:morning|afternoon|evening))"
    r"|(?P<eve>day before )?(?P<yesterday>yesterday|last night)"
    rf"|(?P<ago>{_COUNT}) (?P<ago_unit>{_UNIT})s? ago"
    rf"|(?:past|last) (?P<past>{_COUNT}) (?P<past_unit>{_UNIT})s"
    rf"|(?P<which>this|last|past) (?P<unit>weekend|{_UNIT})(?! of\b)"
    rf"|(?:on|last) (?P<weekday>{'|'.join(_WEEKDAYS)}))\b"
)
# "What did I eat today?" is about what was said today. "What shall I cook today?" is not.
_PAST = re.compile(r"yesterday|ago|last|past").search
_PAST_TENSE = re.compile(
    r"\b(?:did|was|were|had|said|told|happened|mentioned|discussed|asked|earlier)\b"
).search
_MAY_BE_DATED = re.compile(rf"{_YEAR}|\b(?:{_MONTH})\b").search
_MAY_BE_RELATIVE = re.compile(r"day|night|this|ago|last|past").search
_TIME_WORDS = frozenset(
    f"""yesterday today tonight tomorrow ago recently since night morning days weekend week weeks month months
    year years summer autumn winter january february march april june july august september october november
    december {" ".join(_WEEKDAYS)}""".encode().split()
)
_LETTERS_ONLY = bytes(byte if chr(byte).isalpha() else ord(" ") for byte in range(256))
_TIME_IN_DIGITS = re.compile(r"[0-9](?:[0-9]{3}\b|:[0-9]{2}| ?[ap]m\b|(?:st|nd|rd|th)\b|[/-][0-9])").search
_ASKS_TIME = re.compile(
    r"\W*(?:when|how long|since when|(?:(?:in|on|at) )?(?:what|which) (?:year|month|week|day|date|time))\b"
).match


def asks_time(query: str) -> bool:
    return bool(_ASKS_TIME(query[:_READ].lower()))


def tells_time(text: str) -> bool:
    text = text[:_READ].lower()
    words = text.encode("ascii", "replace").translate(_LETTERS_ONLY).split()
    return not _TIME_WORDS.isdisjoint(words) or bool(_TIME_IN_DIGITS(text))


def periods_named_in(query: str, now: int, offset: int) -> list[Period]:
    """Days begin at the `offset` from UTC, and relative dates count back from `now`.

    Words about the future name no time of writing.
    """
    text = " ".join(query[:_READ].lower().split())
    if not _MAY_BE_DATED(text) and not _MAY_BE_RELATIVE(text):
        return []
    today = local_time(now, offset).replace(hour=0, minute=0, second=0, microsecond=0)
    mentions: list[Iterator[tuple[datetime, datetime]]] = []
    if _MAY_BE_DATED(text):
        for pattern in _DATES:
            mentions += [_dated(match.groupdict(), today) for match in pattern.finditer(text)]
            text = pattern.sub("|", text)
    # In "the last week before 3 May", the clock has no say.
    mentions = mentions or [
        _relative(match, today) for match in _RELATIVE.finditer(text) if _PAST(match[0]) or _PAST_TENSE(text)
    ]
    found = []
    for mention in mentions[:_MOST_MENTIONS]:
        try:
            found += [(to_micros(start), to_micros(end)) for start, end in mention]
        except (ValueError, OverflowError):
            continue  # It lies outside the calendar.
    return found


def _dated(parts: dict[str, str | None], today: datetime) -> Iterator[tuple[datetime, datetime]]:
    year, month, day = parts.get("year"), parts.get("month"), parts.get("day")
    # 3/4/2024 is in March or in April, by where the writer lives.
    readings = [(month, day)]
    if "either" in parts:
        readings = [(parts["either"], parts["other"]), (parts["other"], parts["either"])]
    length = relativedelta(days=1) if readings[0][1] else relativedelta(months=1 if month else 12)
    for month, day in readings:
        number = 1 if not month else int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        years = [int(year)] if year else list(range(today.year, today.year - _YEARS, -1))
        if parts.get("before") in ("this", "last"):
            years = [today.year - (parts["before"] == "last" and number >= today.month)]
        for each in years:
            try:
                start = today.replace(year=each, month=number, day=int(day or 1))
            except ValueError:
                continue
            yield start, start + length


def _relative(match: re.Match[str], today: datetime) -> Iterator[tuple[datetime, datetime]]:
    day = timedelta(days=1)
    if match["past"] or match["which"] == "past":
        unit = (match["past_unit"] or match["unit"]).removesuffix("end")
        yield today - _length(unit) * _count(match["past"] or "1"), today + day
    elif match["weekday"]:
        start = today - day * ((today.weekday() - _WEEKDAYS.index(match["weekday"])) % 7 or 7)
        yield start, start + day
    elif match["unit"] == "weekend":
        saturday = _start("week", today) + day * (5 if match["which"] == "this" else -2)
        yield saturday, saturday + 2 * day
    else:
        unit = match["ago_unit"] or match["unit"] or "day"
        back = bool(match["yesterday"]) + bool(match["eve"]) + (match["which"] == "last")
        start = _start(unit, today) - _length(unit) * (_count(match["ago"]) if match["ago"] else back)
        yield start, start + _length(unit)


def _count(word: str) -> int:
    return int(word) if word.isdigit() else _NUMBERS.index(word) + 1 if word in _NUMBERS else 1


def _length(unit: str) -> relativedelta:
    return relativedelta(
        days={"day": 1, "week": 7}.get(unit, 0), months={"month": 1, "year": 12}.get(unit, 0)
    )


def _start(unit: str, today: datetime) -> datetime:
    if unit == "week":
        return today - timedelta(days=today.weekday())
    return today if unit == "day" else today.replace(month=today.month if unit == "month" else 1, day=1)
