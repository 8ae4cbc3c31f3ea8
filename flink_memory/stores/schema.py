"""How points, conditions and `StoreInfo` are laid out in Qdrant, whether embedded or on a server."""

from __future__ import annotations

import math
import struct
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from flink_memory.errors import InputError, StoreError
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.filters import All, AnyOf, Compare, Ids, Not, Owner, Scope, Tagged, Where
from flink_memory.stores.point import EXPIRES, ORDER, Point, Vector

DENSE = "dense"
TERMS = "terms"
EXPIRES_KEY = f"numbers.{EXPIRES}.high"
#: The payload that a plain read needs.
PLAIN = ["version", "scope", "owner", "body"]
#: A score is a float32, which holds this many bits exactly.
MASK_BITS = 24
#: The limit of a keyword query. A query that reaches it is repeated with a higher one.
MATCHES = 65_536
#: Up to this many points, a keyword query visits those that the filter admits, and not every point that
#: has a term. Its cost then follows the size of the scope, and not that of the store.
KEYWORD_SCAN = 1_000_000


def _halves(number: float) -> dict[str, int]:
    """A float as two 32-bit integers that sort as it does.

    Qdrant's JSON reader gets the last bit of about one float in seven wrong, so that a number stored
    as it is would not always equal itself. Small integers come back exactly.
    """
    (bits,) = struct.unpack("<q", struct.pack("<d", abs(number)))
    high, low = divmod(-bits if number < 0 else bits, 2**32)
    return {"high": high, "low": low}


def _number(high: int, low: int) -> float:
    bits = high * 2**32 + low
    return math.copysign(struct.unpack("<d", struct.pack("<q", abs(bits)))[0], bits)


def payload_of(point: Point) -> dict[str, Any]:
    return {
        # A sorted read needs an index on one whole number, so these two are stored as they are.
        **{name: int(point.numbers[name]) for name in ORDER if name in point.numbers},
        "version": point.version,
        "scope": point.scope,
        "owner": point.owner,
        "body": point.body,
        "tags": sorted(point.tags),
        "numbers": {name: _halves(value) for name, value in point.numbers.items() if name not in ORDER},
    }


def vectors_of(point: Point, dense: Callable[[Vector], Any], sparse: Any) -> dict[str, Any]:
    """The named vectors of a point, in the forms that `dense` and `sparse` make."""
    vectors = {}
    if point.vector is not None:
        vectors[DENSE] = dense(point.vector)
    if point.terms:
        vectors[TERMS] = sparse(indices=sorted(point.terms), values=[1.0] * len(point.terms))
    return vectors


def plain_point(id: str, payload: dict[str, Any]) -> Point:
    return Point(id, payload["version"], payload["scope"], payload["owner"], payload["body"])


def whole_point(id: str, payload: dict[str, Any], vector: Any, terms: Iterable[int]) -> Point:
    point = plain_point(id, payload)
    point.tags, point.terms = frozenset(payload["tags"]), frozenset(terms)
    point.numbers = {name: _number(**halves) for name, halves in payload["numbers"].items()}
    point.numbers.update((name, payload[name]) for name in ORDER if name in payload)
    point.vector = None if vector is None else np.array(vector, dtype=np.float32)
    return point


async def first(
    read: Callable[[Where, str, int], Awaitable[list[tuple[str, dict[str, Any]]]]], where: Where, limit: int
) -> list[Point]:
    """Qdrant sorts by one field. So a second read, by the other, settles a tie across the limit.

    `read(where, field, limit)` gives the ids and payloads of the first points by a field.
    """
    time, place = ORDER
    found = await read(where, time, limit + 1)
    if len(found) > limit and (last := found[limit][1][time]) == found[limit - 1][1][time]:
        found = [record for record in found if record[1][time] != last]
        found += await read(
            where & Compare(time, "gte", last) & Compare(time, "lte", last), place, limit - len(found)
        )
    return [plain_point(*record) for record in found[:limit]]


def mask_queries(terms: Sequence[int], sparse: Any) -> Iterator[tuple[int, Any]]:
    """Sparse vectors whose scores are masks of the terms, each with the bit at which its mask starts."""
    for shift in range(0, len(terms), MASK_BITS):
        group = sorted((term, 2.0**bit) for bit, term in enumerate(terms[shift : shift + MASK_BITS]))
        yield shift, sparse(indices=[term for term, _ in group], values=[weight for _, weight in group])


def add_masks(masks: dict[str, int], hits: Iterable[tuple[str, float]], shift: int) -> None:
    for id, score in hits:
        masks[id] = masks.get(id, 0) | int(score) << shift


def unknown_condition(where: Where) -> InputError:
    return InputError(f"A Qdrant store does not know the condition {type(where).__name__}.")


def info_of(stored: Any, place: str) -> StoreInfo:
    """Read back the fields of a `StoreInfo`. `place` names the store in errors."""
    match stored:
        case {"format": int(found)} if found > FORMAT:
            raise StoreError(
                f"{place} has format {found}, and this release reads up to {FORMAT}. Upgrade flink-memory."
            )
        case {"format": int(found), "embedding_model": str(model), "dimensions": int(dimensions)}:
            return StoreInfo(model, dimensions, found)
    raise StoreError(f"{place} is not a flink-memory store, or is damaged. Use another, or restore a backup.")


class Filters:
    """Translates simplified conditions into the engine's classes, or into the dictionaries of a request."""

    def __init__(self, library: Any, has_id: Callable[[list[str]], Any], bounds: Callable[..., Any]) -> None:
        self._library = library
        self.has_id = has_id
        self.range = bounds

    def translate(self, where: Where) -> Any:
        """One flat filter, so that Qdrant can start from the most selective index."""
        must: list[Any] = []
        must_not: list[Any] = []
        pending, kinds = [where], set[type]()
        while pending:
            part = pending.pop()
            if isinstance(part, All):
                pending.extend(reversed(part.parts))
            elif isinstance(part, Not):
                must_not += self._alternatives(part.part)
                kinds.add(type(part.part))
            else:
                must.append(self._condition(part))
                kinds.add(type(part))
        if must and must_not and len(kinds - {AnyOf}) == 1:
            # Qdrant 1.19 takes `a & ~a` for `a`: it checks no further if each condition is the one that it
            # has looked up in an index. It does check a filter within the filter.
            must, must_not = [*must, self._library.Filter(must_not=must_not)], []
        return self._library.Filter(must=must or None, must_not=must_not or None)

    def _condition(self, where: Where) -> Any:
        match self._alternatives(where):
            case [only]:
                return only
            case several:
                return self._library.Filter(should=several)

    def _alternatives(self, where: Where) -> list[Any]:
        """Conditions of which a point must meet one. Each filter within a filter is costly to build."""
        match where:
            case Scope(scope):
                return [self._keyword("scope", [scope])]
            case Tagged(tags):
                return [self._keyword("tags", list(tags))]
            case Compare(name, op, bound) if name in ORDER:
                return [self._bounded(name, **{op: bound})]
            case Compare(name, op, bound):
                return self._compare(f"numbers.{name}", op, **_halves(bound))
            case All() | Not():
                return [self.translate(where)]
            case AnyOf(parts) if parts:  # Qdrant would take an empty `should` to admit every point.
                return [condition for part in parts for condition in self._alternatives(part)]
            case Owner(owner):
                return [self._keyword("owner", [owner])]
            case Ids(ids):
                return [self.has_id(list(ids))]
        raise unknown_condition(where)

    def _compare(self, key: str, op: str, high: int, low: int) -> list[Any]:
        """The high half decides, and the low half breaks a tie."""
        tie = [self._bounded(f"{key}.high", gte=high, lte=high), self._bounded(f"{key}.low", **{op: low})]
        return [self._bounded(f"{key}.high", **{op[:2]: high}), self._library.Filter(must=tie)]

    def _bounded(self, key: str, **bounds: float) -> Any:
        return self._library.FieldCondition(key=key, range=self.range(**bounds))

    def _keyword(self, key: str, values: list[str]) -> Any:
        library = self._library
        match = library.MatchValue(value=values[0]) if len(values) == 1 else library.MatchAny(any=values)
        return library.FieldCondition(key=key, match=match)
