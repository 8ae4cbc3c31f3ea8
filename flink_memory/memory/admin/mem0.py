"""Reads what Mem0's `get_all` returns. Each memory becomes a fact with no attribute, under its old id."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from dateutil.parser import isoparse

from flink_memory.errors import InputError
from flink_memory.memory.admin.exporting import ExportedRecord, ExportedSet
from flink_memory.memory.storage.changes import VersionStep
from flink_memory.memory.storage.records import FACT, Record
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.types.keys import canonical_key
from flink_memory.memory.types.limits import checked_name, checked_text
from flink_memory.memory.types.metadata import checked_metadata
from flink_memory.memory.types.settings import UNDECIDED
from flink_memory.memory.types.times import to_datetime, to_micros

#: The ids under which Mem0 keeps a memory. It has at least one of them.
OWNERS = ("user_id", "agent_id", "run_id")
_KEPT_AS_METADATA = (*OWNERS, "actor_id", "role", "attributed_to", "categories")


@dataclass
class Mem0Reader:
    engine: Engine
    #: The time of a memory that has none.
    now: int
    #: By default, the job's only configured set, or else `mem0`.
    set_name: str | None = None
    #: Which of `OWNERS` is the key. By default, the first that a memory has.
    key_from: str | None = None
    #: From Mem0's id, which is text, to a canonical key.
    key_of: Callable[[str], str] = canonical_key

    def read(self, value: Any) -> Iterator[ExportedRecord]:
        """From a whole result, its list of memories, or one of them."""
        found = value.get("results", value) if isinstance(value, Mapping) else value
        if not isinstance(found, list):
            yield self._memory(found)
            return
        for number, memory in enumerate(found, 1):
            try:
                yield self._memory(memory)
            except InputError as error:
                raise InputError(f"Memory {number:,} of the list: {error}") from None

    def _memory(self, memory: Any) -> ExportedRecord:
        if not isinstance(memory, Mapping) or "memory" not in memory:
            raise InputError("It is neither a line of an export nor a memory from Mem0's get_all.")
        text = checked_text(memory["memory"], "The field 'memory'")
        if not text.strip():
            raise InputError("The field 'memory' is empty.")
        key_field = self.key_from or next((name for name in OWNERS if memory.get(name)), OWNERS[0])
        key = self.key_of(_name(memory, key_field))
        name = self.set_name or (next(iter(self.engine.sets)) if len(self.engine.sets) == 1 else "mem0")

        kept = {n: memory[n] for n in _KEPT_AS_METADATA if n != key_field and memory.get(n) is not None}
        if "run_id" in kept:
            kept["session"] = kept["run_id"]
        metadata = checked_metadata(kept | checked_metadata(memory.get("metadata")))
        created, updated = _time(memory, "created_at"), _time(memory, "updated_at")
        created = created or updated or self.now
        record = Record(_name(memory, "id"), FACT, text, created, updated, value=text, metadata=metadata)
        record.kind, record.valid_from = "semantic", updated or created
        # Mem0 keeps a memory until that day is over.
        record.expires_at = _time(memory, "expiration_date", timedelta(days=1))
        settings = UNDECIDED.changed(self.engine.given(checked_name(name, "A set's name"), {}))
        return ExportedRecord(ExportedSet(key, name, settings), record, VersionStep.JOB, foreign=True)


def _name(memory: Mapping[str, Any], field: str) -> str:
    if (value := memory.get(field)) is None:
        raise InputError(f"It has no {field}.")
    return checked_name(str(value) if type(value) is int else value, f"The field {field!r}")


def _time(memory: Mapping[str, Any], field: str, later: timedelta = timedelta()) -> int | None:
    if not memory.get(field):
        return None
    try:
        return to_micros(to_datetime(to_micros(isoparse(memory[field]) + later)))
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"The field {field!r} is not an ISO 8601 time, such as 2025-03-14T09:30Z.") from None
