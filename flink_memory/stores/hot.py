"""Copies in memory of the scopes that are searched often, for the embedded store.

The engine checks a filter point by point, and each id that it returns costs microseconds. Arrays give
the same answers several times faster. A copy is never stale, because every write to an embedded store
passes through this process.
"""

from __future__ import annotations

import operator
import sys
import time
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flink_memory.errors import ConfigError
from flink_memory.stores.filters import All, AnyOf, Compare, Ids, Not, Owner, Scope, Tagged, Where, conjuncts
from flink_memory.stores.matches import Masks, Matches
from flink_memory.stores.point import Point, Vector
from flink_memory.stores.schema import MASK_BITS, unknown_condition

#: A scope is copied once it has had this many search calls, if it has at least `SMALLEST` points.
SEARCHES = 12
SMALLEST = 16
#: A copy gives way to another only when it has been unused for this long, so that copies never thrash.
IDLE_SECONDS = 30
_COUNTED_SCOPES = 1024
#: In bytes of memory. Longer bodies stay in the engine.
_LONGEST_BODY = 768
#: The masks of this many common tags are kept from one write to the next.
_KEPT_MASKS = 8
_COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}

_NO_NUMBERS: dict[str, float] = {}

Mask = NDArray[np.bool_]


def cache_bytes(cache_mb: float) -> float:
    if type(cache_mb) not in (int, float) or not cache_mb >= 0:
        raise ConfigError("An embedded store's `cache_mb` must be a number of megabytes, 0 or more.")
    return cache_mb * 2**20


def scope_of(where: Where) -> str | None:
    """The one scope that a condition is confined to, if any."""
    for part in conjuncts(where):
        if isinstance(part, Scope):
            return part.scope
    return None


def _rows() -> array[int]:
    return array("i")


class _RowMatches(Matches):
    def __init__(self, by_row: Masks, ids: NDArray[np.object_], row_of: dict[str, int]) -> None:
        """The last of `by_row` is a 0, which stands for unknown points and those written since."""
        self._by_row, self._ids, self._row_of = by_row, ids, row_of
        self._rows = np.flatnonzero(by_row != 0)
        self.masks = by_row[self._rows]

    def ids(self, chosen: Mask) -> list[str]:
        return self._ids[self._rows[chosen]].tolist()

    def of(self, ids: Collection[str]) -> Masks:
        row_of, unknown = self._row_of.get, len(self._by_row)
        return self._by_row.take(np.array([row_of(id, unknown) for id in ids], np.intp), mode="clip")


class ScopeCopy:
    """One scope without its long bodies. Rows are only appended; a replaced or removed one is marked dead."""

    def __init__(self, scope: str, capacity: int, dimensions: int, plain: dict[str, Point]) -> None:
        self.scope = scope
        self.capacity = capacity
        self.used_at = time.monotonic()
        #: Whether every point has been read in; and until then, the id at which reading goes on.
        self.complete = False
        self.offset: Any = None
        self._plain = plain
        self._tag_masks: dict[str, Mask] = {}
        self._row_of: dict[str, int] = {}
        self._ids = np.empty(capacity, dtype=object)
        self._size = 0
        self._alive = np.zeros(capacity, dtype=bool)
        self._has_vector = np.zeros(capacity, dtype=bool)
        self._vectors = np.zeros((capacity, dimensions), dtype=np.float32)
        self._owners: dict[str, array[int]] = defaultdict(_rows)
        self._tags: dict[str, array[int]] = defaultdict(_rows)
        self._terms: dict[int, array[int]] = defaultdict(_rows)
        self._numbers: dict[str, tuple[array[int], array[float]]] = {}

    def put(self, point: Point) -> bool:
        """Returns False, and does nothing, if the copy is full."""
        row = self._size
        if row == self.capacity:
            return False
        self.discard(point.id)
        self._size += 1
        self._tag_masks.clear()
        if sys.getsizeof(point.body) <= _LONGEST_BODY:
            self._plain[point.id] = Point(
                point.id, point.version, self.scope, sys.intern(point.owner), point.body, numbers=_NO_NUMBERS
            )
        self._row_of[point.id] = row
        self._ids[row] = point.id
        self._alive[row] = True
        if point.vector is not None:
            self._has_vector[row] = True
            self._vectors[row] = point.vector
        self._owners[point.owner].append(row)
        for tag in point.tags:
            self._tags[tag].append(row)
        for term in point.terms:
            self._terms[term].append(row)
        for name, number in point.numbers.items():
            rows, numbers = self._numbers.get(name) or self._numbers.setdefault(name, (_rows(), array("d")))
            rows.append(row)
            numbers.append(number)
        return True

    def discard(self, id: str) -> None:
        if (row := self._row_of.pop(id, None)) is not None:
            self._alive[row] = False
            self._plain.pop(id, None)

    def release(self) -> None:
        """Its rows stay as they are, since a search may still hold its matches."""
        for id in self._row_of:
            self._plain.pop(id, None)

    def remove(self, where: Where) -> None:
        if any(isinstance(part, Owner) and part.owner not in self._owners for part in conjuncts(where)):
            return
        for id in self._ids[np.flatnonzero(self._matching(where))]:
            self.discard(id)

    def count(self, where: Where) -> int:
        return int(np.count_nonzero(self._matching(where)))

    def nearest(self, vector: Vector, where: Where, limit: int) -> dict[str, float]:
        rows = np.flatnonzero(self._matching(where) & self._has_vector[: self._size])
        # Unlike `@`, einsum starts no threads, and gives equal vectors equal scores whatever their rows.
        if len(rows) * 4 < self._size:
            scores = np.einsum("ij,j->i", self._vectors[rows], vector)
        else:
            scores = np.einsum("ij,j->i", self._vectors[: self._size], vector)[rows]
        best = np.argpartition(-scores, limit)[:limit] if limit < len(rows) else np.arange(len(rows))
        best = best[np.argsort(-scores[best])]
        return dict(zip(self._ids[rows[best]].tolist(), scores[best].tolist(), strict=True))

    def containing(self, terms: Sequence[int], where: Where) -> dict[str, int]:
        masks = np.zeros(self._size, dtype=np.int32 if len(terms) <= MASK_BITS else object)
        for bit, term in enumerate(terms):
            if term in self._terms:
                masks[np.array(self._terms[term])] += 1 << bit
        rows = np.flatnonzero(self._matching(where) & (masks != 0))
        return dict(zip(self._ids[rows].tolist(), masks[rows].tolist(), strict=True))

    def matches(self, terms: Sequence[int], where: Where) -> Matches:
        masks = np.zeros(self._size + 1, dtype=np.int64)
        for bit, term in enumerate(terms):
            if term in self._terms:
                masks[np.array(self._terms[term], np.intp)] += 1 << bit
        masks[:-1] *= self._matching(where)
        return _RowMatches(masks, self._ids, self._row_of)

    def _matching(self, where: Where) -> Mask:
        return self._mask(where) & self._alive[: self._size]

    def _mask(self, where: Where) -> Mask:
        mask = np.zeros(self._size, dtype=bool)
        match where:
            case All(parts):
                mask[:] = True
                for part in parts:
                    mask &= self._mask(part)
            case Scope(scope):
                mask[:] = scope == self.scope
            case Tagged(tags):
                few = _rows()
                for tag in tags:
                    if len(rows := self._tags.get(tag, ())) * 8 > self._size:
                        mask |= self._common(tag)
                    else:
                        few.extend(rows)
                if few:
                    mask[np.array(few)] = True
            case Not(part):
                mask = ~self._mask(part)
            case Compare(name, op, bound):
                if name in self._numbers:
                    holders, numbers = self._numbers[name]
                    where_held = slice(None) if len(holders) == self._size else np.array(holders)
                    mask[where_held] = _COMPARE[op](np.frombuffer(numbers), bound)
            case Ids(ids):
                mask[[self._row_of[id] for id in ids if id in self._row_of]] = True
            case Owner(owner):
                if owner in self._owners:
                    mask[np.array(self._owners[owner])] = True
            case AnyOf(parts):
                for part in parts:
                    mask |= self._mask(part)
            case _:
                raise unknown_condition(where)
        return mask

    def _common(self, tag: str) -> Mask:
        if (mask := self._tag_masks.get(tag)) is None:
            mask = np.zeros(self._size, dtype=bool)
            mask[np.array(self._tags[tag])] = True
            if len(self._tag_masks) < _KEPT_MASKS:
                self._tag_masks[tag] = mask
        return mask


class HotScopes:
    """Chooses the scopes to copy, within a budget of memory, and keeps their copies current."""

    def __init__(self) -> None:
        #: The one that was used longest ago comes first.
        self.copies: OrderedDict[str, ScopeCopy] = OrderedDict()
        #: The copies' points that have short bodies, as a plain read gives them.
        self._plain: dict[str, Point] = {}
        self._rows = 0
        self._searches: dict[str, int] = {}

    def is_due(self, scope: str) -> bool:
        """Count a search call on a scope that has no copy, and say whether to consider one."""
        searches = self._searches.pop(scope, 0) + 1
        if searches >= SEARCHES:
            return True
        self._searches[scope] = searches
        if len(self._searches) > _COUNTED_SCOPES:
            del self._searches[next(iter(self._searches))]
        return False

    def admit(self, scope: str, points: int, dimensions: int, budget: float) -> ScopeCopy | None:
        """An empty copy with room to grow, if the scope deserves one and `budget` bytes allow it."""
        capacity = points + points // 4 + min(points + 8, 256)
        most_rows = budget // (4 * dimensions + 1500)  # A row is its vector, and about 1.5 KB more.
        if points < SMALLEST or capacity > most_rows:
            return None
        idle_since = time.monotonic() - IDLE_SECONDS
        while self.copies and (oldest := next(iter(self.copies.values()))).used_at <= idle_since:
            self._drop(oldest)
        if scope not in self.copies and self._rows + capacity <= most_rows:
            self.copies[scope] = ScopeCopy(scope, capacity, dimensions, self._plain)
            self._rows += capacity
        return self.copies.get(scope)

    def use(self, copy: ScopeCopy) -> None:
        copy.used_at = time.monotonic()
        self.copies.move_to_end(copy.scope)

    def get(self, ids: Collection[str]) -> tuple[list[Point], Collection[str]]:
        """The plain points that the copies have, and the other ids."""
        wanted = set(ids)
        held = self._plain.keys() & wanted
        return [self._plain[id] for id in held], wanted - held

    def put(self, points: Iterable[Point]) -> None:
        for point in points:
            copy = self.copies.get(point.scope)
            if copy is not None and not copy.put(point):
                self._drop(copy)  # Later searches make a new one, without the dead rows.

    def discard(self, scope: str, id: str) -> None:
        if scope in self.copies:
            self.copies[scope].discard(id)

    def remove(self, where: Where) -> None:
        for copy in self.copies.values():
            copy.remove(where)

    def _drop(self, copy: ScopeCopy) -> None:
        del self.copies[copy.scope]
        self._rows -= copy.capacity
        copy.release()
