"""Points that are written but not yet in the store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from enum import IntEnum

from flink_memory.stores.filters import Compare, Ids, Not, Scope, Tagged, Where, conjuncts
from flink_memory.stores.point import Point

#: The tag of a tombstone that was written from outside the job.
ERASED_OUTSIDE = "erased-outside"
#: The highest version that every store holds exactly.
MAX_VERSION = 2**53


class VersionStep(IntEnum):
    """How far a write raises a point's version, and so which of two racing writes the store keeps.

    A job's journal cannot see a correction made meanwhile, nor can a client see the journal. With these
    steps the correction wins, an erasure wins over both, and noting a read wins over nothing.
    """

    TOUCH = 1
    JOB = 2**8
    OUTSIDE = 2**28
    UNQUOTE = 2**32
    ERASE = 2**33


@dataclass(slots=True, eq=False)
class Change(Point):
    #: No earlier version exists, so no store can hold another image of this point.
    fresh: bool = False
    #: The ids and versions of the points that this one was derived from.
    parents: dict[str, int] | None = None


class Changes:
    """The latest change of each point, indexed so that a lookup does not read them all."""

    def __init__(self) -> None:
        self.by_id: dict[str, Change] = {}
        #: The ids of the changes that are not fresh.
        self.rewritten: set[str] = set()
        self._by_label: defaultdict[str, set[str]] = defaultdict(set)
        self._number_names: set[str] = set()
        # Most changes are committed before anything looks for them, so indexing waits for a lookup.
        self._unindexed: set[str] = set()

    def put(self, change: Change) -> None:
        self.discard(change.id)
        self.by_id[change.id] = change
        self._unindexed.add(change.id)
        if not change.fresh:
            self.rewritten.add(change.id)

    def discard(self, point_id: str) -> None:
        if change := self.by_id.pop(point_id, None):
            self.rewritten.discard(point_id)
            if point_id in self._unindexed:
                self._unindexed.remove(point_id)
                return
            for label in (change.scope, *change.tags):
                self._by_label[label].discard(point_id)
                if not self._by_label[label]:
                    del self._by_label[label]

    def matching(self, where: Where) -> list[Change]:
        if not self.by_id:
            return []
        self._index()
        groups: list[AbstractSet[str]] = []
        tests = []
        for part in conjuncts(where):
            if isinstance(part, Ids):
                groups.append(self.by_id.keys() & part.ids)
            elif isinstance(part, Scope):
                groups.append(self._by_label.get(part.scope, frozenset()))
            elif isinstance(part, Tagged):
                tagged = [self._by_label[tag] for tag in part.tags if tag in self._by_label]
                groups.append(tagged[0] if len(tagged) == 1 else set().union(*tagged))
            elif not self._always_holds(part):
                tests.append(part)
        ids, *others = sorted(groups, key=len) or [self.by_id.keys()]
        for group in others:
            ids = ids & group
        found = [self.by_id[i] for i in ids]
        for test in tests:
            found = list(filter(test.matches, found))
        return found

    def _always_holds(self, part: Where) -> bool:
        """As "not expired" does, where nothing expires."""
        return isinstance(part, Not) and any(map(self._never_holds, conjuncts(part.part)))

    def _never_holds(self, part: Where) -> bool:
        if isinstance(part, Tagged):
            return self._by_label.keys().isdisjoint(part.tags)
        return isinstance(part, Compare) and part.name not in self._number_names

    def _index(self) -> None:
        for point_id in self._unindexed:
            change = self.by_id[point_id]
            self._number_names.update(change.numbers)
            for label in (change.scope, *change.tags):
                self._by_label[label].add(point_id)
        self._unindexed.clear()
