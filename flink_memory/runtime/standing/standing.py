"""The store's record of a job's inputs and of its unfinished passes over them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from flink_memory.memory.storage.ids import BOOKKEEPING, owner_of, point_id
from flink_memory.memory.txn.lineage import Lineage, has_read_input
from flink_memory.runtime.standing import bookmarks
from flink_memory.runtime.standing.bookmarks import Bookmark, Offsets
from flink_memory.runtime.standing.inputs import FILE, PLACES, PROGRAM, TABLE, Input, input_of
from flink_memory.stores.base import VectorStore
from flink_memory.stores.point import Point


@dataclass
class Pass:
    """A start and the restores that descend from it, until they come to the end of their inputs."""

    lineage: str
    inputs: list[str]
    spool: str | None = None
    #: The number of its latest start, and the checkpoint folders of its last few, the latest first.
    start: int = 0
    folders: list[str] = field(default_factory=list)
    #: The last checkpoint that it has committed; 0 before the first.
    checkpoint: int = 0
    stateful: bool = False
    #: The number of its first start.
    first: int = 0
    #: As in `Start`.
    sinks_name: str = ""


@dataclass
class Standing:
    """Each start writes this once, as it opens. The bookmarks say what has happened since."""

    #: Counts the job's starts.
    start: int = 0
    start_id: str = ""
    key_groups: int = 0
    inputs: dict[str, Input] = field(default_factory=dict)
    passes: list[Pass] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._marks: list[Bookmark] = []
        self._by_input: dict[str, dict[str, Offsets]] = {}
        #: Whether the memory does not say how far it has read: it is from an earlier release, or imported.
        self.unrecorded = self.imported = False
        #: Whether a commit has begun and not ended.
        self.partial = False

    @classmethod
    async def load(cls, store: VectorStore, job: str, start_id: str | None = None) -> Standing:
        """Read it as of the last commit. The start `start_id` is not over, whatever its bookmarks say."""
        # In this order, no bookmark is of a later start than the record.
        marks, lineage = await bookmarks.stored(store, job), await Lineage.stored(store, job)
        points = await store.get([point_id("standing", job)])
        if not points:
            standing = cls()
            standing.unrecorded = await has_read_input(store, job)
            standing.imported = standing.unrecorded and lineage is None
            return standing
        fields = bookmarks.decoded(points[0].body)
        inputs = {name: Input(**one) for name, one in fields.pop("inputs").items()}
        passes = [Pass(**one) for one in fields.pop("passes")]
        standing = cls(**fields, inputs=inputs, passes=passes)
        standing._catch_up(marks, lineage, is_over=standing.start_id != start_id)
        return standing

    async def write(self, store: VectorStore, job: str) -> None:
        body = bookmarks.encoded({name: getattr(self, name) for name in self.__dataclass_fields__})
        await store.write(
            [Point(point_id("standing", job), self.start, BOOKKEEPING, owner_of(job, None), body)]
        )

    def offsets(self, first: int, last: int) -> dict[str, Offsets]:
        """What the bookmarks say of some key groups, by partition."""
        merged: defaultdict[str, Offsets] = defaultdict(Offsets)
        for low, high, mark in bookmarks.newest(self._marks, self.key_groups):
            if mark and low <= last and first <= high:
                for name, offsets in mark.partitions.items():
                    if (known := self.inputs.get(input_of(name))) and mark.start >= (known.since or 0):
                        merged[name].add(offsets, max(low, first), min(high, last))
        return dict(merged)

    def partitions(self, name: str) -> dict[str, Offsets]:
        """What the bookmarks say of one input, by the partition's number."""
        return self._by_input.get(name, {})

    def least_unfinished(self, name: str) -> dict[str, int]:
        """Where each partition of an input must be read from, as far as that is known."""
        base = self.inputs[name].base
        least = dict(base or {})
        for number, offsets in self.partitions(name).items():
            found = offsets.least_unfinished(self.key_groups, of_all=base is not None)
            least[number] = max(least.get(number, 0), found)
        return least

    def has_read(self, name: str) -> bool:
        """Whether the memory may hold anything of an input."""
        known = self.inputs[name]
        if known.base is None or known.kind == TABLE:
            return known.begun
        return bool(self.partitions(name)) or known.finished or known.left_out > 0

    def overlapping(self, names: Collection[str]) -> list[Pass]:
        """The passes over any of these inputs. A program's input may be any but a file."""

        def streams(inputs: Collection[str]) -> bool:
            return any(not name.startswith(FILE) for name in inputs)

        return [
            one
            for one in self.passes
            if not set(one.inputs).isdisjoint(names)
            or (PROGRAM in (*names, *one.inputs) and streams(names) and streams(one.inputs))
        ]

    @property
    def folders(self) -> list[str]:
        """The checkpoint folders that a later start may need."""
        return [folder for one in self.passes for folder in one.folders]

    @property
    def newest_bookmark(self) -> int:
        return max((mark.version for mark in self._marks), default=0)

    def pass_of(self, lineage: str) -> Pass | None:
        return next((one for one in self.passes if one.lineage == lineage), None)

    def _catch_up(self, marks: list[Bookmark], lineage: Lineage | None, *, is_over: bool) -> None:
        self.partial = any(mark and mark.ahead for *_, mark in bookmarks.newest(marks, self.key_groups))
        self._marks = [mark for mark in marks if not mark.ahead]
        for name, offsets in self.offsets(0, self.key_groups - 1).items():
            self._by_input.setdefault(input_of(name), {})[name.rpartition("/")[2]] = offsets
        if lineage and (writer := self.pass_of(lineage.id)):
            writer.checkpoint = lineage.checkpoint
            for name in writer.inputs:
                self.inputs[name].begun = True
        if last := next((one for one in self.passes if one.start == self.start), None):
            newest = [mark for *_, mark in bookmarks.newest(self._marks, self.key_groups)]
            own = [mark for mark in newest if mark and mark.start == self.start]
            last.stateful |= any(mark.stateful for mark in own)
            if is_over and len(own) == len(newest) and all(mark.ended for mark in own):
                self._finish(last)

    def _finish(self, ended: Pass) -> None:
        """The bookmarks of a finished pass shrink to one offset for each partition."""
        self.passes.remove(ended)
        for name in ended.inputs:
            known, partitions = self.inputs[name], self._by_input.pop(name, {})
            known.finished, known.since = True, self.start + 1
            if known.kind == FILE:
                known.base = {"0": known.records}
            elif known.kind == TABLE:
                known.whole = ended.first
            elif known.base is not None:
                for number, offsets in partitions.items():
                    known.base[number] = max(known.base.get(number, 0), offsets.next + -offsets.next % PLACES)
        self.inputs.pop(PROGRAM, None)
