"""Debezium's change events. `ChangeEvents.java` reads those from Kafka in the same way."""

from __future__ import annotations

from typing import Any

from flink_memory.errors import InputError
from flink_memory.inputs.debezium_types import decoded

Change = dict[str, Any]
_FIELDS = {"op", "before", "after", "ts_ms"}


def unwrap(message: dict[str, Any]) -> Change | None:
    """Only `op`, `before`, `after`, and `ts_ms`: when the database made the change. A tombstone is None."""
    event: Any = message["payload"] if "op" not in message and "payload" in message else message
    if event is None:
        return None
    op = event.get("op") if isinstance(event, dict) else None
    if op not in ("c", "r", "u", "d") or not isinstance(event.get("before" if op == "d" else "after"), dict):
        raise InputError(
            "This is not a Debezium change of one row: it needs an op of c, r, u or d, and that row in after "
            "or before."
        )
    event = decoded(event, message.get("schema") if event is not message else None)
    made = event["source"].get("ts_ms") if isinstance(event.get("source"), dict) else None
    time = made if type(made) is int and made > 0 else event.get("ts_ms")
    return {
        "op": op,
        "before": event["before"] if isinstance(event.get("before"), dict) else None,
        "after": None if op == "d" else event["after"],
        "ts_ms": time if type(time) is int and abs(time) < 2**63 else None,
    }


def is_change(record: Any) -> bool:
    return isinstance(record, dict) and record.keys() == _FIELDS


def row(change: Change) -> dict[str, Any]:
    """The row that has the key."""
    return change["before"] if change["after"] is None else change["after"]


def split(update: Change) -> tuple[Change, Change]:
    """An update that moves a row to another key, as a delete for the one and an insert for the other."""
    return update | {"op": "d", "after": None}, update | {"op": "c", "before": None}
