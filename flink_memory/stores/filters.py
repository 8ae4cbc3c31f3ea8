"""Conditions on points. Each store translates them; `matches` gives the same answer in memory."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from flink_memory.stores.point import Point, is_name, possible_ids

COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Where:
    """A condition on points. Combine conditions with `&`, `|` and `~`.

    A store translates a condition into its own filter, which must give the same answer as `matches`.

    Example:
        ```python
        import uuid

        from flink_memory.stores.filters import Compare, Scope, Tagged
        from flink_memory.stores.point import Point

        point = Point(str(uuid.uuid4()), 1, "notes", "user-1", "{}", numbers={"rank": 3})
        where = Scope("notes") & (Tagged({"pinned"}) | ~Compare("rank", "lt", 2))
        assert where.matches(point)
        ```
    """

    __slots__ = ()

    def matches(self, point: Point) -> bool:
        """Test one point in memory.

        Args:
            point: The point. For a condition on tags or numbers, it must have been read with `whole=True`.

        Returns:
            Whether the point meets the condition.
        """
        raise NotImplementedError

    def __and__(self, other: Where) -> Where:
        return All((*conjuncts(self), *conjuncts(other)))

    def __or__(self, other: Where) -> Where:
        return AnyOf((self, other))

    def __invert__(self) -> Where:
        return Not(self)


@dataclass(frozen=True, slots=True)
class Scope(Where):
    """Matches the points of one scope.

    Attributes:
        scope: What `Point.scope` must be.
    """

    scope: str

    def matches(self, point: Point) -> bool:
        return point.scope == self.scope


@dataclass(frozen=True, slots=True)
class Owner(Where):
    """Matches the points of one owner, in every scope.

    Attributes:
        owner: What `Point.owner` must be.
    """

    owner: str

    def matches(self, point: Point) -> bool:
        return point.owner == self.owner


@dataclass(frozen=True, slots=True)
class Tagged(Where):
    """Matches the points that have at least one of some tags.

    Attributes:
        tags: The tags. With none, nothing matches.
    """

    tags: Collection[str]

    def matches(self, point: Point) -> bool:
        return not point.tags.isdisjoint(self.tags)


@dataclass(frozen=True, slots=True)
class Ids(Where):
    """Matches the points that have one of some ids.

    Attributes:
        ids: The ids. With none, nothing matches.
    """

    ids: Collection[str]

    def matches(self, point: Point) -> bool:
        return point.id in self.ids


@dataclass(frozen=True, slots=True)
class Compare(Where):
    """Matches the points in which a number is above or below a bound.

    Attributes:
        name: The name in `Point.numbers`. A point that lacks this number does not match.
        op: `"gt"`, `"gte"`, `"lt"` or `"lte"`, for a number that is `>`, `>=`, `<` or `<=` the bound.
        bound: What the number is compared with.
    """

    name: str
    op: Literal["gt", "gte", "lt", "lte"]
    bound: float

    def matches(self, point: Point) -> bool:
        number = point.numbers.get(self.name)
        return number is not None and COMPARE[self.op](number, self.bound)


@dataclass(frozen=True, slots=True)
class All(Where):
    """Matches the points that meet every one of some conditions. `a & b` makes one.

    Attributes:
        parts: The conditions. With none, everything matches.
    """

    parts: tuple[Where, ...] = ()

    def matches(self, point: Point) -> bool:
        return all(part.matches(point) for part in self.parts)


@dataclass(frozen=True, slots=True)
class AnyOf(Where):
    """Matches the points that meet at least one of some conditions. `a | b` makes one.

    Attributes:
        parts: The conditions. With none, nothing matches.
    """

    parts: tuple[Where, ...]

    def matches(self, point: Point) -> bool:
        return any(part.matches(point) for part in self.parts)


@dataclass(frozen=True, slots=True)
class Not(Where):
    """Matches the points that do not meet a condition. `~a` makes one.

    Attributes:
        part: The condition.
    """

    part: Where

    def matches(self, point: Point) -> bool:
        return not self.part.matches(point)


def conjuncts(where: Where) -> tuple[Where, ...]:
    """Split a condition at its outermost `&`, so that a store can look for a part that it has an index for.

    Args:
        where: The condition.

    Returns:
        The parts of an `All`. For any other condition, that condition alone.
    """
    return where.parts if isinstance(where, All) else (where,)


EVERYTHING, NOTHING = All(), AnyOf(())


def simplified(where: Where, *, negated: bool = False, only_leaves_negated: bool = False) -> Where:
    """Rewrite a condition so that it has none of the cases that databases treat differently.

    Unless the result is `EVERYTHING` or `NOTHING`, each `All` and `AnyOf` in it has two parts or more, none
    of its own kind. No `Not` holds a `Not`, no `Tagged` or `Ids` is empty, each id is a UUID, and each bound
    is finite. A store is given only such conditions, and never `NOTHING`.

    Args:
        where: The condition.
        negated: Whether to give its opposite.
        only_leaves_negated: Whether to move each `Not` inside `All` and `AnyOf`, for a database that cannot
            negate a group.

    Returns:
        A condition that matches the same points.
    """
    # Every search passes here, and a `match` statement is slower.
    if isinstance(where, Tagged):
        where = where if where.tags else NOTHING
    elif isinstance(where, Not):
        return simplified(where.part, negated=not negated, only_leaves_negated=only_leaves_negated)
    elif isinstance(where, (All, AnyOf)):
        inside = negated and only_leaves_negated
        joined = All if isinstance(where, All) != inside else AnyOf
        parts = [simplified(p, negated=inside, only_leaves_negated=only_leaves_negated) for p in where.parts]
        where, negated = _joined(joined, parts), negated and not inside
    elif isinstance(where, Compare):
        if not is_name(where.name) or math.isnan(where.bound):
            where = NOTHING
        elif math.isinf(where.bound):
            holds = COMPARE[where.op](0, where.bound)
            where = Compare(where.name, "gte", -sys.float_info.max) if holds else NOTHING
    elif isinstance(where, Ids):
        where = Ids(frozenset(possible)) if (possible := possible_ids(where.ids)) else NOTHING
    if not negated:
        return where
    if where is EVERYTHING or where is NOTHING:
        return NOTHING if where is EVERYTHING else EVERYTHING
    return where.part if isinstance(where, Not) else Not(where)


def _joined(kind: type[All | AnyOf], parts: Iterable[Where]) -> Where:
    neutral, deciding = (EVERYTHING, NOTHING) if kind is All else (NOTHING, EVERYTHING)
    flat: list[Where] = []
    for part in parts:
        if part is deciding:
            return deciding
        flat += part.parts if isinstance(part, kind) else (part,)
    return kind(tuple(flat)) if len(flat) > 1 else flat[0] if flat else neutral
