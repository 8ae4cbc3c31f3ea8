"""The rows of the change feed, worked out from what a record was and what it has become."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from flink_memory.memory.storage.records import FACT, ITEM, MERGED, Record

Kind = Literal["added", "replaced", "kept", "ended", "erased"]
Cause = Literal["action", "extraction", "compaction", "expiry", "schedule", "outside"]


@dataclass(frozen=True, slots=True)
class Row:
    """An erasure with no `id` is of the whole set, and one with no `set` of the whole key."""

    kind: Kind
    cause: Cause
    time: int
    set: str | None = None
    id: str | None = None
    subject: str | None = None
    attribute: str | None = None
    value: str | None = None
    previous_id: str | None = None
    previous_value: str | None = None


@dataclass(slots=True)
class Edit:
    """What became of one record."""

    set: str
    id: str
    #: None if the record is new.
    was_current: bool | None
    #: The record with its old value, if that is still to be had.
    before: Record | None
    #: None if it was erased.
    after: Record | None


def is_current(record: Record | None) -> bool:
    """As the feed has announced it. Unlike a read, this depends on no clock: see `Record.due`."""
    if record is None or record.role not in (FACT, ITEM):
        return False
    return record.valid_to is None if record.due is None else record.valid_from < record.due


def is_listed(record: Record) -> bool:
    """Whether the feed may have named the record at some time."""
    return is_current(record) or (record.role in (FACT, ITEM, MERGED) and record.revision_of is None)


def value_of(record: Record | None) -> str | None:
    return None if record is None else record.value if record.role == FACT else record.text or None


def rows(edits: Iterable[Edit], cause: Cause, now: int) -> Iterator[Row]:
    """The rows for edits that were made together: first what has gone, then what has come.

    An edit from outside may have overtaken one of the job's, so the row states its result even if the
    writer saw no change.
    """
    outside = cause == "outside"
    ended: list[Edit] = []
    current: list[tuple[Edit, Record]] = []
    for edit in edits:
        if edit.after is None:
            expiry = edit.before.expires_at if edit.before and cause == "expiry" else None
            yield Row("erased", cause, now if expiry is None else expiry, edit.set, edit.id)
        elif is_current(edit.after):
            current.append((edit, edit.after))
        elif edit.was_current or (outside and edit.was_current is not None):
            ended.append(edit)
    by_slot = {slot: edit for edit in ended if edit.was_current and (slot := _slot(edit.set, edit.before))}
    come, superseded = [], set()
    for edit, record in current:
        row = stated(edit.set, record, "added", cause)
        if old := edit if edit.was_current else by_slot.pop(_slot(edit.set, record), None):
            superseded.add((old.set, old.id))
            row = replace(row, kind="replaced", previous_id=old.id, previous_value=value_of(old.before))
        if row.previous_id != row.id or row.previous_value != row.value:
            come.append(row)
        elif outside:
            come.append(replace(row, kind="kept"))
    for edit in ended:
        if (edit.set, edit.id) not in superseded:
            time = now if edit.after is None or edit.after.valid_to is None else edit.after.valid_to
            about = _about(edit.before)
            yield Row("ended", cause, time, edit.set, edit.id, *about, previous_value=value_of(edit.before))
    yield from come


def stated(set_name: str, record: Record, kind: Kind, cause: Cause) -> Row:
    return Row(kind, cause, record.valid_from, set_name, record.id, *_about(record), value_of(record))


def _about(record: Record | None) -> tuple[str | None, str | None]:
    return (record.subject, record.attribute) if record and record.role == FACT else (None, None)


def _slot(set_name: str, record: Record | None) -> tuple[str, ...]:
    """Where a fact has the one value. Empty for any other record."""
    return (set_name, record.slot_tag) if record and record.attribute and not record.many else ()
