"""Filters on an item's own fields, such as `created_at`.

Most of these fields are only in a record's body, so the bodies are read and the condition becomes a list
of ids.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from flink_memory.errors import InputError
from flink_memory.memory.storage.records import FACT, SOURCE, VALID_FROM, Record
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.types.masking import MASKED_NUMBERS, RANGE_OVER_MASKED, Mask
from flink_memory.memory.types.metadata import (
    Condition,
    any_equal,
    compile_filters,
    has_key,
    is_unordered,
    time_of,
)
from flink_memory.stores.filters import COMPARE, Compare, Ids, Where

#: Before a field's name, this says that the field is meant even if the set's metadata uses that name.
_MARK = "$"


@dataclass(frozen=True)
class _Field:
    read: Callable[[Record], Any]
    is_time: bool = False
    optional: bool = False
    #: Whether the set's mask applies to it.
    has_words: bool = False


_FIELDS = {
    "id": _Field(lambda r: r.id),
    "text": _Field(lambda r: r.text, has_words=True),
    "value": _Field(lambda r: r.text, has_words=True),
    "created_at": _Field(lambda r: r.created_at, is_time=True),
    "updated_at": _Field(lambda r: r.created_at if r.updated_at is None else r.updated_at, is_time=True),
    "valid_from": _Field(lambda r: r.valid_from, is_time=True),
    "valid_to": _Field(lambda r: r.valid_to, is_time=True, optional=True),
    "expires_at": _Field(lambda r: r.expires_at, is_time=True, optional=True),
    "last_accessed_time": _Field(lambda r: r.accessed_at or r.created_at, is_time=True),
    "attribute": _Field(lambda r: r.attribute, optional=True),
    "subject": _Field(lambda r: r.subject if r.role == FACT else None, optional=True, has_words=True),
    "fact_value": _Field(lambda r: r.value, optional=True, has_words=True),
    "many": _Field(lambda r: r.many),
    "kind": _Field(lambda r: r.kind),
    "reusability": _Field(lambda r: r.reusability, optional=True),
    "pinned": _Field(lambda r: r.pinned),
    "compacted": _Field(lambda r: r.span is not None),
    "is_source": _Field(lambda r: r.role == SOURCE),
}


class Filter:
    """A caller's filter. It is checked at once, and becomes a condition on points within a set."""

    def __init__(self, given: Any) -> None:
        self._given = given
        conditions: list[Condition] = []
        self._on_metadata = compile_filters(given, conditions.append)
        self._ranges = [condition for condition in conditions if condition.op in COMPARE]
        self._on_fields = [condition for condition in conditions if _field(condition)]

    async def within(self, open_set: OpenSet, among: Where, as_of: int | None) -> Where:
        """`among`, narrowed by the filter. A name that any of the set's metadata has means that metadata."""
        names = {condition.name for condition in self._on_fields}
        own = {name for name in names if not await open_set.tx.count(open_set.visible & has_key(name))}
        if not own and not open_set.mask:
            return among & self._on_metadata
        for condition in self._ranges if open_set.mask else ():
            if condition.name not in own:
                await _check_range(open_set, open_set.valid_at(as_of) & among, condition)
        records: list[Record] = []
        if any(each.name in own and not _by_index(each) for each in self._on_fields):
            records = await open_set.find(open_set.valid_at(as_of) & among)

        def on_field(condition: Condition) -> Where | None:
            if condition.name not in own or not (field := _field(condition)):
                return _masked(open_set.mask, condition)
            if field.has_words and condition.op != "exists" and condition.op not in COMPARE:
                condition = condition._replace(operands=open_set.mask.operands(condition.operands))
            if _by_index(condition):
                return Compare(VALID_FROM, condition.op, next(_operands(condition, field)))  # type: ignore[arg-type]
            passes = _test(condition, field)
            return Ids({open_set.point_id(r.id) for r in records if passes(field.read(r))})

        return among & compile_filters(self._given, on_field)


async def _check_range(open_set: OpenSet, among: Where, condition: Condition) -> None:
    """A number that was masked is in no range, so its item would be left out unnoticed."""
    path, mask = _path(open_set.mask, condition.name), open_set.mask
    bound = condition.operands[0]
    masked = any_equal([path], MASKED_NUMBERS) if mask.is_built_in else is_unordered(path, bound)
    if await open_set.tx.count(among & masked):
        raise InputError(RANGE_OVER_MASKED.format(path))


def _path(mask: Mask, name: str) -> str:
    return ".".join(map(mask.at_hand.name, name.split(".")))


def _masked(mask: Mask, condition: Condition) -> Where | None:
    """A condition on metadata, for that metadata as the mask has left it."""
    if not mask or condition.name == "session":
        return None
    name, op, operands = condition
    path = _path(mask, name)
    if op == "exists" or op in COMPARE:
        return compile_filters({path: {op: operands[0]}}, lambda condition: None)
    equal = any_equal(dict.fromkeys((name, path)), mask.operands(operands))
    return equal if op in ("eq", "in") else ~equal


def _field(condition: Condition) -> _Field | None:
    field = _FIELDS.get(condition.name.removeprefix(_MARK))
    # Every item has a `kind`, so whether one exists is a question about metadata.
    if field and condition.op == "exists" and not field.optional and not condition.name.startswith(_MARK):
        return None
    return field


def _by_index(condition: Condition) -> bool:
    ranged = condition.name.removeprefix(_MARK) == VALID_FROM and condition.op in COMPARE
    return ranged and time_of(condition.operands[0]) is not None


def _test(condition: Condition, field: _Field) -> Callable[[Any], bool]:
    op = condition.op
    if op == "exists":
        return lambda value: (value is not None) == condition.operands[0]
    operands = list(_operands(condition, field))
    if op in COMPARE:
        (bound,) = operands
        return lambda value: type(value) is int and not isinstance(bound, str) and COMPARE[op](value, bound)
    return lambda value: (value in operands) == (op in ("eq", "in"))


def _operands(condition: Condition, field: _Field) -> Iterator[Any]:
    for operand in condition.operands:
        if not field.is_time or operand is None:
            yield operand
        else:
            # As in metadata, a time equals no other kind of value, and is neither above nor below one.
            yield math.nan if (moment := time_of(operand)) is None else moment
