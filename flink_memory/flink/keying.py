"""Gives each record its canonical key before `keyBy`. PyFlink's own would partition by pickled bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from pyflink.common import Row, RowKind
from pyflink.datastream import FlatMapFunction, KeySelector, MapFunction, RuntimeContext

from flink_memory.inputs import debezium
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats import payloads

Selector: TypeAlias = Callable[[Any], Any] | KeySelector


def keyed(record: Any, selector: Selector, change: debezium.Change | None = None) -> tuple[str, bytes]:
    """A `change` of the record is sent in its place. With no usable key, it fails as a run does."""
    try:
        key = canonical_key(
            selector.get_key(record) if isinstance(selector, KeySelector) else selector(record)
        )
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        return payloads.malformed_record("The key selector failed", problem, ascii(record))
    return key, payloads.pickled_record(change or record)


class Keying(MapFunction):
    def __init__(self, selector: Selector) -> None:
        self._selector = selector

    def open(self, runtime_context: RuntimeContext) -> None:
        if isinstance(self._selector, KeySelector):
            self._selector.open(runtime_context)

    def map(self, value: Any) -> Row:
        return Row(*keyed(value, self._selector))

    def close(self) -> None:
        if isinstance(self._selector, KeySelector):
            self._selector.close()


class ChangeKeying(Keying, FlatMapFunction):
    """Makes one change of an update's two rows, which Flink sends one after the other."""

    _before: Row | None = None

    def flat_map(self, row: Row) -> Iterator[Row]:
        kind, before, self._before = row.get_row_kind(), self._before, None
        if kind == RowKind.UPDATE_BEFORE:
            self._before = row
            return
        sides = {"before": row, "after": None} if kind == RowKind.DELETE else {"before": before, "after": row}
        op = {RowKind.INSERT: "c", RowKind.DELETE: "d"}.get(kind, "u")
        changes: tuple[debezium.Change, ...] = ({"op": op, **sides, "ts_ms": None},)
        if before is not None and keyed(before, self._selector)[0] != keyed(row, self._selector)[0]:
            changes = debezium.split(changes[0])
        for change in changes:
            yield Row(*keyed(debezium.row(change), self._selector, change))
