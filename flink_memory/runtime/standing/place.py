"""One subtask's place in the job's inputs, between `Positions.java` and the store."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import orjson

from flink_memory.runtime.standing import fingerprints, rules
from flink_memory.runtime.standing.bookmarks import Bookmark, Offsets, Span
from flink_memory.runtime.standing.inputs import FILE, TABLE, Start, input_of
from flink_memory.runtime.standing.rows import Reading
from flink_memory.runtime.standing.standing import Standing
from flink_memory.stores.base import VectorStore


class Place:
    """`key_groups` are the subtask's first and last, and how many the job has."""

    def __init__(
        self, store: VectorStore, job: str, start: Start, key_groups: tuple[int, int, int], folder: str | None
    ) -> None:
        self._store = store
        self._job = job
        self.start = start
        self._folder = folder
        #: What the subtask took over as it opened.
        self._opened = Bookmark(*key_groups)
        self._inputs: set[str] | None = None
        self._spool: str | None = None
        self._noted = b""
        #: The last checkpoint whose commit has begun, until a bookmark says that it has ended.
        self._announced: int | None = None
        #: Those of its tables, by their names.
        self.readings: dict[str, Reading] = {}

    async def look(self, start_id: str, *, checks: bool) -> Standing:
        """Read the standing. With `checks`, refuse a start that needs a checkpoint."""
        standing = await Standing.load(self._store, self._job, start_id)
        if checks and standing.start_id != start_id:
            rules.check(standing, self.start, self._opened.key_groups)
        return standing

    async def enter(self, standing: Standing, start_id: str, lineage: str, *, restored: bool) -> None:
        """Note this start, unless another subtask or an earlier attempt has, and take its bookmarks over."""
        mark = self._opened
        if standing.start_id != start_id:
            spools, before = {one.spool for one in standing.passes}, set(standing.inputs)
            standing.start, standing.start_id = standing.start + 1, start_id
            rules.begin(standing, self.start, lineage, self._folder, mark.key_groups, restored=restored)
            entered = {
                name: data
                for name, data in self.start.fingerprints.items()
                if name in standing.inputs
                and standing.inputs[name].identity == self.start.inputs[name].identity
            }
            await fingerprints.write(self._store, self._job, standing.start, entered)
            await standing.write(self._store, self._job)
            await fingerprints.remove(self._store, self._job, before - standing.inputs.keys())
            _delete(spools - {one.spool for one in standing.passes})
        if (own := standing.pass_of(lineage)) is None:
            return  # A program whose input ends has no place to keep.
        self._inputs, self._spool = set(own.inputs), own.spool
        for name in own.inputs:
            self.readings[name] = Reading(own.first, standing.inputs[name].first, standing.inputs[name].whole)
        mark.start, mark.partitions = standing.start, standing.offsets(mark.first, mark.last)
        for offsets in self._own().values():
            # What waited is in the restored inboxes, or else was lost with them.
            offsets.holes, offsets.waiting = (
                sorted({*offsets.holes, *([] if restored else offsets.waiting)}),
                [],
            )

    def recall(self, records: Iterable[tuple[str, int, int]]) -> bytes:
        """Add the restored records, since their checkpoint may have left no bookmark.

        Each is a partition, an offset and a key group. Returns what the operator is to pass over.
        """
        finished = orjson.dumps(self._own(), default=list)
        nexts: dict[str, dict[int, int]] = {}
        offsets_in_state: dict[str, set[int]] = {}
        for name, offset, group in records:
            by_group = nexts.setdefault(name, {})
            by_group[group] = max(by_group.get(group, 0), offset + 1)
            offsets_in_state.setdefault(name, set()).add(offset)
        for name, by_group in nexts.items():
            offsets = self._opened.partitions.setdefault(name, Offsets())
            offsets.spans += [Span(at, at, end) for at, end in by_group.items() if end > offsets.next_of(at)]
            offsets.holes = [hole for hole in offsets.holes if hole[0] not in offsets_in_state[name]]
        return finished

    def has_moved(self, report: bytes) -> bool:
        """Whether the store's newest bookmark is not the one for this report."""
        is_noted = report == self._noted and self._announced is None
        return self._inputs is not None and bool(report) and not is_noted

    async def announce(self, checkpoint: int) -> None:
        """Say that a commit begins."""
        if self._inputs is not None:
            self._announced = max(checkpoint, self._announced or 0)
            ahead = replace(self._opened, checkpoint=checkpoint, ahead=True, partitions={})
            await ahead.write(self._store, self._job)

    async def note(self, checkpoint: int, report: bytes) -> None:
        """Say how far the subtask had come at a checkpoint, all of whose changes are in the store."""
        if self._inputs is None:
            return
        mark, fields = self._opened, orjson.loads(report)
        partitions = dict(mark.partitions)
        for name in {*self._own(), *fields["next"], *fields["waiting"]}:
            if input_of(name) in self._inputs:
                received = Span(mark.first, mark.last, fields["next"].get(name, 0))
                waiting = fields["waiting"].get(name, [])
                partitions[name] = partitions.get(name, Offsets()).after(received, waiting)
        # A drained job has finished all that it read, but that is not all of a file or a table.
        cut_short = fields["stopped"] and any(name.startswith((FILE, TABLE)) for name in self._inputs)
        flags = {"stateful": fields["stateful"], "ended": fields["ended"] and not cut_short}
        await replace(mark, checkpoint=checkpoint, partitions=partitions, **flags).write(
            self._store, self._job
        )
        self._noted = report
        if checkpoint >= (self._announced or 0):
            self._announced = None
        if flags["ended"]:
            _delete([self._spool])

    def _own(self) -> dict[str, Offsets]:
        """The other partitions are only carried along, for the passes that read them."""
        inputs = self._inputs or ()
        return {name: one for name, one in self._opened.partitions.items() if input_of(name) in inputs}


def _delete(spools: Iterable[str | None]) -> None:
    """A spool holds the input's text, so it goes once no checkpoint needs it. The client may have left."""
    for spool in filter(None, spools):
        with suppress(OSError):
            os.unlink(spool)
