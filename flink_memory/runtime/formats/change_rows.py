"""A row of the change feed as JSON. `CurrentFacts.java` reads it, and so do users."""

from __future__ import annotations

import time
from typing import Any

from flink_memory.inputs import exact_json
from flink_memory.memory.txn.feed import Row
from flink_memory.memory.types.times import to_datetime
from flink_memory.runtime.formats.payloads import encode_output

#: The version of a row, as written by this release.
FORMAT = 1
_last_sequence = 0


def encode(row: Row, key: Any, source: str | None, **more: Any) -> bytes:
    """`sequence` is the wall clock in microseconds, made to rise, so it orders rows across restarts too."""
    global _last_sequence
    _last_sequence = max(_last_sequence + 1, time.time_ns() // 1000)
    fields = {
        "version": FORMAT,
        "key": _plain(key),
        "set": row.set,
        "id": row.id,
        "kind": row.kind,
        "subject": row.subject,
        "attribute": row.attribute,
        "value": row.value,
        "previous_id": row.previous_id,
        "previous_value": row.previous_value,
        "event_time": to_datetime(row.time).isoformat().replace("+00:00", "Z"),
        "cause": row.cause,
        "source": None if row.cause in ("outside", "expiry") else source,
        "sequence": _last_sequence,
    }
    return encode_output(fields | more, "json")


def decode(data: bytes | str) -> dict[str, Any]:
    """A composite key is a tuple again, as an action sees it."""
    row = exact_json.loads(data.encode() if isinstance(data, str) else data)
    return row | {"key": _tuples(row["key"])}


def _tuples(key: Any) -> Any:
    return tuple(map(_tuples, key)) if isinstance(key, list) else key


def _plain(key: Any) -> Any:
    """Bytes are in hex, as on the command line, since decoding them could make two keys one."""
    if isinstance(key, tuple):
        return list(map(_plain, key))
    return key.hex() if isinstance(key, bytes) else key
