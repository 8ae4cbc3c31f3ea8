"""Keeps what a transaction's records were before it wrote them, for the change feed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from flink_memory.memory.storage.changes import VersionStep
from flink_memory.memory.storage.records import Record
from flink_memory.memory.txn import feed
from flink_memory.memory.txn.feed import Cause, Edit, Row
from flink_memory.memory.txn.notices import Noted, Outline, outlines
from flink_memory.memory.types.facts import attribute_name
from flink_memory.memory.types.masking import Mask
from flink_memory.stores.point import Point


class Recorder:
    """In a job, this makes rows. Outside, it makes the records of a notice."""

    def __init__(self, written: Mapping[str, Point]) -> None:
        self.rows: list[Row] = []
        #: Whether the job is to announce every current memory of the key.
        self.everything = False
        #: The facts of the sets that a client has emptied.
        self.emptied: list[Outline] = []
        #: The name of each of the key's own sets that has been opened, by scope. The feed has no others.
        self.sets: dict[str, str] = {}
        #: Whether the operation under way is a memory block's, which follows the masks of the key's sets.
        self.for_block = False
        #: The ids of the records that such blocks have saved, by the set's name and whether it is shared.
        self.by_blocks: dict[tuple[str, bool], set[str]] = {}
        self._written = written
        self._before: dict[str, tuple[str, Point | None]] = {}

    def note(self, change: Point, record_id: str, base: Point | None) -> None:
        if change.scope in self.sets:
            self._before.setdefault(change.id, (record_id, base))

    def make_rows(self, cause: Cause, now: int) -> None:
        """For all that was written since the last call."""
        if self._before:
            edits = [edit for edit, _, _ in self._edits() if edit.after or _was_listed(edit)]
            self.rows += feed.rows(edits, cause, now)
            self._before.clear()

    def roll_back(self, rows: int) -> None:
        del self.rows[rows:]
        self._before.clear()

    def mask_rows(self, mask: Mask, set_name: str, ids: Collection[str]) -> None:
        """These records have just been masked. Their rows are to read as if they always had been."""
        self._before.clear()
        for index, row in enumerate(self.rows):
            if row.set == set_name and (row.id in ids or row.previous_id in ids):
                self.rows[index] = replace(
                    row,
                    subject=row.subject and mask.text(row.subject),
                    attribute=row.attribute and attribute_name(mask.attribute(row.attribute)),
                    value=row.value and mask.text(row.value),
                    previous_value=row.previous_value and mask.text(row.previous_value),
                )

    def noted(self) -> list[Noted]:
        found = list(self._edits())
        old_values = {(p.scope, e.after.revision_of, e.after.text): e.id for e, p, _ in found if e.after}
        noted = []
        for edit, point, base in found:
            if edit.after is None:
                # The job may have made an item of a text that waited, or of an id that the store lacks.
                matters = edit.before is None or edit.before.pending is not None or _was_listed(edit)
            elif base and point.version - base.version < VersionStep.JOB:
                matters = bool(edit.was_current) != feed.is_current(edit.after)
            else:
                matters = edit.was_current or feed.is_listed(edit.after)
            if matters:
                holder = old_values.get((point.scope, edit.id, edit.before.text)) if edit.before else None
                noted.append(Noted(point.scope, edit.id, edit.was_current, holder or edit.id))
        return noted

    def removed(self) -> list[Outline]:
        """The facts whose rows in the view have gone or changed."""
        found = list(self.emptied)
        for edit, point, _ in self._edits():
            if edit.before and _in_view(edit.before) != _in_view(edit.after):
                found += outlines(point.scope, edit.set, [edit.before])
        return found

    def _edits(self) -> Iterator[tuple[Edit, Point, Point | None]]:
        for point_id, (record_id, base) in self._before.items():
            if point := self._written.get(point_id):
                before, after = (Record.read(p) if p and p.body else None for p in (base, point))
                was_current = None if before is None else feed.is_current(before)
                yield Edit(self.sets[point.scope], record_id, was_current, before, after), point, base


def _in_view(record: Record | None) -> Row | None:
    return feed.stated("", record, "kept", "outside") if record and feed.is_current(record) else None


def _was_listed(edit: Edit) -> bool:
    return edit.before is not None and feed.is_listed(edit.before)
