"""Seeded points and conditions, drawn from the values that databases treat differently."""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterable
from random import Random
from typing import Any

import numpy as np

from flink_memory.stores.base import StoreInfo
from flink_memory.stores.filters import All, AnyOf, Compare, Ids, Not, Owner, Scope, Tagged, Where
from flink_memory.stores.point import EXPIRES, Point, Vector

INFO = StoreInfo("a-model", 8)
SCOPES = ["s", "S", "", 'é "s"/\\ 游泳']
OWNERS = ["ann", "bob", "1"]
TAGS = ["current", "Current", "kind:a b", "1", ""]
NAMES = [EXPIRES, "rank", "2nd_try"]
NUMBERS = [
    *(-1e300, -1.5, -1.5000000000000002, -0.0, 0.0, 5e-324, 0.1 + 0.2, 0.3, 3),
    *(1_790_000_000.123456, 1_790_000_000.1234562, 2.0**53, 1e300),
]
_LONG = Random(0).randbytes(20_000).hex()  # It does not compress, so it fits in no index's entry.
#: Texts that are easily cut short, taken for a query's syntax, or taken for one another.
AWKWARD = [
    *("", " ", "a", "A", "a ", "a b", "a\n", "a\x00", "a\x00b", "a\\u0000", "\x00", "\x01", "\x7f"),
    *("'", '"', "\\", "\\\\", "%", "_", "*", "a*", "?", "a,b", "a.b", "{a}", '["a"]', "$1", "%s", "$and"),
    *("#a", "' OR '1'='1", "null", "NULL", "true", "1", "1.0", "01", "2025-01-01"),
    *("\u00e9", "e\u0301", "\u2028", "\ufeff", "\uffff", "😀", "😁", _LONG + "a", _LONG + "b"),
]


def id_of(number: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


def unit(seed: int, dimensions: int = INFO.dimensions) -> Vector:
    vector = np.random.default_rng(seed).standard_normal(dimensions).astype(np.float32)
    return vector / np.linalg.norm(vector)


def point(number: int, version: int = 1, **fields: Any) -> Point:
    fields = {"scope": "s", "owner": "ann", "body": f'"{number}"', "vector": unit(number), **fields}
    return Point(id_of(number), version, **fields)


def images(points: Iterable[Point], *, whole: bool = True) -> list[tuple[Any, ...]]:
    """What a read must fill in, in order of id and in a form that can be compared."""

    def image(p: Point) -> tuple[Any, ...]:
        plain = p.id, p.version, p.scope, p.owner, p.body
        vector = None if p.vector is None else p.vector.tolist()
        return (*plain, p.tags, dict(p.numbers), vector, p.terms) if whole else plain

    return [image(each) for each in sorted(points, key=lambda each: each.id)]


async def unchanged(points: list[Point]) -> list[Point]:
    return points


def random_point(random: Random, number: int, version: int = 1) -> Point:
    return point(
        number,
        version,
        scope=random.choice(SCOPES),
        owner=random.choice(OWNERS),
        body=f'"{random.random()}"',
        tags=frozenset(random.sample(TAGS, random.randrange(3))),
        numbers={name: random.choice(NUMBERS) for name in random.sample(NAMES, random.randrange(4))},
        vector=unit(random.randrange(2**32)) if random.random() < 0.8 else None,
        terms=frozenset(random.sample(range(40), random.randrange(5))),
    )


def random_where(random: Random, depth: int = 3) -> Where:
    match random.randrange(9 if depth else 6):
        case 0:
            return Scope(random.choice(SCOPES))
        case 1:
            return Owner(random.choice(OWNERS))
        case 2:
            return Tagged(set(random.sample([*TAGS, "unused"], random.randrange(3))))
        case 3:
            odd = ["no id", id_of(0).upper()]
            return Ids([*map(id_of, random.sample(range(150), random.choice([0, 1, 60]))), *odd])
        case 4 | 5:
            op: Any = random.choice(["gt", "gte", "lt", "lte"])
            bound = random.choice([*NUMBERS, math.inf, -math.inf, math.nan])
            return Compare(random.choice([*NAMES, "unused", "no such"]), op, bound)
        case 6:
            return Not(random_where(random, depth - 1))
    parts = tuple(random_where(random, depth - 1) for _ in range(random.randrange(4)))
    return All(parts) if random.random() < 0.5 else AnyOf(parts)
