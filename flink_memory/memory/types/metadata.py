"""Users' metadata, and filters on it.

Both become hashed tags and numbers, so a name or a value is never read as a store's own syntax.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

import orjson
from dateutil.parser import isoparse

from flink_memory.errors import InputError
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.limits import MAX_DEPTH, MAX_FILTER_TERMS, MAX_METADATA_BYTES
from flink_memory.memory.types.times import to_micros
from flink_memory.models.surrogates import well_formed, well_formed_values
from flink_memory.stores.filters import All, AnyOf, Compare, Tagged, Where

_OPERATORS = "eq, ne, in, nin, gt, gte, lt, lte and exists"
_PLAIN = "Use text, finite numbers, bools, None, lists and dicts: isoformat() for a time, str() for a UUID."
_REPEATS_KEPT = 32
#: A point has one number under a name, so the values of repeats are known by their two extremes.
_LOWEST, _HIGHEST = "_min", "_max"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def checked_metadata(metadata: object) -> dict[str, Any]:
    """A copy that will come back from a store unchanged."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise InputError(f"Metadata is a dict, not {type(metadata).__name__}.")
    return checked_json(dict(metadata), "Metadata", MAX_METADATA_BYTES)


def checked_json(value: Any, what: str, limit: int) -> Any:
    _check_plain(value, what, MAX_DEPTH)
    try:
        encoded = orjson.dumps(well_formed_values(value))
    except TypeError as error:
        raise InputError(f"{what} cannot be kept as JSON ({error}). {_PLAIN}") from None
    if len(encoded) > limit:
        raise InputError(f"{what} has {len(encoded):,} bytes as JSON, and the limit is {limit:,}.")
    return orjson.loads(encoded)


def _check_plain(value: Any, what: str, depth: int) -> None:
    """Refuse what JSON would write, but not give back as it was."""
    if isinstance(value, dict | list | tuple):
        if depth == 0:
            raise InputError(f"{what} is nested more than {MAX_DEPTH} levels deep.")
        for part in value.values() if isinstance(value, dict) else value:
            _check_plain(part, what, depth - 1)
    elif not (math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int | None)):
        raise InputError(f"{what} holds a {type(value).__name__} that JSON cannot keep. {_PLAIN}")


def with_repeat(
    first: Mapping[str, Any], repeats: Mapping[str, list[Any]], again: Mapping[str, Any]
) -> dict[str, list[Any]]:
    """By name, the other values with which a fact was stated again, once it is stated with `again` too.

    Each name keeps its latest values, so one that differs every time does not push out those of another.
    """
    merged = {name: list(values) for name, values in repeats.items()}
    for name, value in again.items():
        tag = _equal(name, value)
        if name not in first or _equal(name, first[name]) != tag:
            others = [other for other in merged.get(name, ()) if _equal(name, other) != tag]
            merged[name] = [*others, value][-_REPEATS_KEPT:]
    sizes = {name: len(orjson.dumps({name: values})) for name, values in merged.items()}
    while sum(sizes.values()) > 2 * MAX_METADATA_BYTES:
        name = max(sizes, key=sizes.__getitem__)
        del merged[name][0]
        sizes[name] = len(orjson.dumps({name: merged[name]})) if merged[name] else 0
    return {name: values for name, values in merged.items() if values}


def index(metadata: Mapping[str, Any], repeats: Mapping[str, list[Any]]) -> tuple[set[str], dict[str, float]]:
    """The tags and numbers by which filters find this metadata, and the values of its repeats."""
    tags, numbers = _index(metadata)
    for name, values in repeats.items():
        for value in values:
            more_tags, more_numbers = _index({name: value})
            tags |= more_tags
            for ordered, number in more_numbers.items():
                numbers[ordered + _HIGHEST] = max(number, numbers.get(ordered + _HIGHEST, number))
                numbers[ordered + _LOWEST] = min(number, numbers.get(ordered + _LOWEST, number))
    return tags, numbers


def _index(metadata: Mapping[str, Any]) -> tuple[set[str], dict[str, float]]:
    tags: set[str] = set()
    numbers: dict[str, float] = {}
    for path, value in _walk(metadata, ""):
        tags.add(_equal(path, value))
        if isinstance(value, list):
            tags.update(_equal(path, element) for element in value)
        if value is not None:
            tags.add(_present(path))
        if ordered := _ordered(path, value):
            numbers[ordered[0]] = ordered[1]
    return tags, numbers


def _walk(metadata: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in metadata.items():
        yield prefix + name, value
        if isinstance(value, dict):
            yield from _walk(value, f"{prefix}{name}.")


def _equal(path: str, value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        value = int(value)
    return "=" + digest(path, orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode(), size=12)


def _present(path: str) -> str:
    return "?" + digest(path, size=8)


def _ordered(path: str, value: Any) -> tuple[str, float] | None:
    """Numbers compare with numbers, and ISO 8601 times with times."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return "n_" + digest(path, size=8), float(value)
    moment = time_of(value)
    return None if moment is None else ("t_" + digest(path, size=8), float(moment))


def time_of(value: Any) -> int | None:
    """The microseconds since 1970 of an ISO 8601 time, or None for any other value."""
    if isinstance(value, str) and _ISO_DATE.match(value):
        try:
            return to_micros(isoparse(value))
        except (ValueError, OverflowError):
            pass
    return None


def any_equal(paths: Iterable[str], values: list[Any]) -> Where:
    return Tagged({_equal(path, value) for path in paths for value in values})


def has_key(path: str) -> Where:
    return Tagged({_present(path), _equal(path, None)})


def is_unordered(path: str, bound: Any) -> Where:
    """There is a value that cannot be compared with this bound."""
    ordered = _ordered(path, bound)
    comparable = [Compare(ordered[0], op, 0) for op in ("lt", "gte")] if ordered else []
    return Tagged({_present(path)}) & ~AnyOf(tuple(comparable))


class Condition(NamedTuple):
    """One checked condition of a filter. Only `in` and `nin` have other than one operand."""

    name: str
    op: str
    operands: list[Any]


def compile_filters(filters: Mapping[str, Any] | None, instead: Callable[[Condition], Where | None]) -> Where:
    """Each condition is one on metadata, unless `instead` returns another for it."""
    if filters is None:
        return All()
    return _Compiler(instead).mapping(filters, MAX_DEPTH)


class _Compiler:
    def __init__(self, instead: Callable[[Condition], Where | None]) -> None:
        self._instead = instead
        self._left = MAX_FILTER_TERMS

    def mapping(self, filters: Any, depth: int) -> Where:
        if not isinstance(filters, Mapping) or not all(isinstance(name, str) for name in filters):
            raise InputError('A filter is a dict, such as {"topic": "work"}.')
        if depth == 0:
            raise InputError(f"A filter is nested more than {MAX_DEPTH} levels deep.")
        self._spend(1)
        parts: list[Where] = []
        for name, condition in filters.items():
            if name in ("AND", "OR", "NOT"):
                if not isinstance(condition, list | tuple):
                    raise InputError(f"{name} takes a list of filters.")
                inner = tuple(self.mapping(part, depth - 1) for part in condition)
                parts.append(All(inner) if name == "AND" else AnyOf(inner) if name == "OR" else ~AnyOf(inner))
            elif isinstance(condition, Mapping) and condition:
                parts.extend(self._condition(name, op, operand) for op, operand in condition.items())
            else:
                parts.append(self._condition(name, "eq", condition))
        return All(tuple(parts))

    def _condition(self, path: str, op: Any, operand: Any) -> Where:
        self._spend(1)
        path = well_formed(path)
        if op in ("eq", "ne", "in", "nin"):
            if op in ("eq", "ne"):
                operand = [operand]
            elif not isinstance(operand, list | tuple | set | frozenset):
                raise InputError(f"The filter operator {op} takes a list.")
            self._spend(len(operand) - 1)
            values = [_operand(value) for value in operand]
            equal = any_equal([path], values)
            return self._instead(Condition(path, op, values)) or (equal if op in ("eq", "in") else ~equal)
        if op == "exists":
            if not isinstance(operand, bool):
                raise InputError("The filter operator exists takes true or false.")
            present = Tagged({_present(path)})
            return self._instead(Condition(path, op, [operand])) or (present if operand else ~present)
        if op in ("gt", "gte", "lt", "lte"):
            if not (ordered := _ordered(path, _operand(operand))):
                raise InputError(f"The filter operator {op} takes a number, a datetime or an ISO 8601 time.")
            name, bound = ordered
            repeats = Compare(name + (_HIGHEST if op in ("gt", "gte") else _LOWEST), op, bound)
            return (
                self._instead(Condition(path, op, [_operand(operand)])) or Compare(name, op, bound) | repeats
            )
        raise InputError(
            f"Unknown filter operator {op!r}. There are {_OPERATORS}. "
            "For nested metadata, write 'outer.inner'."
        )

    def _spend(self, terms: int) -> None:
        self._left -= terms
        if self._left < 0:
            raise InputError(f"A filter has more than {MAX_FILTER_TERMS} terms. Split the call.")


def _operand(value: Any) -> Any:
    if isinstance(value, datetime | date):
        return value.isoformat()
    return checked_json(value, "A filter's value", MAX_METADATA_BYTES)
