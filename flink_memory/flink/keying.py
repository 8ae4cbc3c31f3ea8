"""Gives each record its canonical key before `keyBy`. PyFlink's own would partition by pickled bytes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from pyflink.common import Row
from pyflink.datastream import KeySelector, MapFunction, RuntimeContext

from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats import payloads

Selector: TypeAlias = Callable[[Any], Any] | KeySelector


def keyed(record: Any, selector: Selector) -> tuple[str, bytes]:
    """A record with no usable key fails as a run does: by `error-handling-strategy`."""
    try:
        key = canonical_key(
            selector.get_key(record) if isinstance(selector, KeySelector) else selector(record)
        )
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        return payloads.malformed_record("The key selector failed", problem, ascii(record))
    return key, payloads.pickled_record(record)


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
