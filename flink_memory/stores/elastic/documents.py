"""How a point becomes a document, and a condition a query. All of this is part of the stored format."""

from __future__ import annotations

import base64
import functools
import hashlib
import struct
from typing import Any

import numpy as np

from flink_memory.stores.filters import All, AnyOf, Compare, Ids, Not, Owner, Scope, Tagged, Where
from flink_memory.stores.point import ORDER, Point

Json = dict[str, Any]

#: The fields that find a document, apart from `vector`. `plain` and `whole` are not indexed.
FIELDS: Json = {
    "id": {"type": "keyword"},
    **{name: {"type": "keyword", "doc_values": False} for name in ("scope", "owner", "tags", "terms")},
    "numbers": {"type": "ip"},
    **{name: {"type": "double", "index": False} for name in ORDER},
}
#: A server refuses a keyword of more than 32,766 bytes.
_LONGEST_KEYWORD = 256
#: By default a server takes 1,024 clauses, nested 20 deep, and one condition can make three.
_MOST_CONDITIONS, _DEEPEST = 300, 15
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1


class TooLarge(Exception):
    """A server would refuse the query for this condition."""


def document(point: Point) -> Json:
    numbers = {name: float(number) for name, number in point.numbers.items()}
    whole: Json = {"tags": list(map(_kept, point.tags)), "numbers": numbers}
    fields = {
        "id": point.id,
        "scope": _keyword(point.scope),
        "owner": _keyword(point.owner),
        "tags": list(map(_keyword, point.tags)),
        "numbers": [_address(name, _rank(number)) for name, number in numbers.items()],
        "terms": list(point.terms),
        "plain": [_kept(point.scope), _kept(point.owner), _kept(point.body)],
        "whole": whole,
        **{name: numbers[name] + 0.0 for name in ORDER if name in numbers},
    }
    if point.vector is not None:
        fields["vector"] = vector = np.ascontiguousarray(point.vector, "<f4")
        # Some servers leave an indexed vector out of what they return.
        whole["vector"] = base64.b64encode(vector.tobytes()).decode()
    return fields


def sources(whole: bool) -> list[str]:
    """The fields that `point` needs."""
    return ["plain", "whole", "terms"] if whole else ["plain"]


def point(hit: Json) -> Point:
    source = hit["_source"]
    scope, owner, body = map(_text, source["plain"])
    # A server drops what is empty when it picks fields.
    found = Point(hit["_id"], hit["_version"], scope, owner, body)
    if terms := source.get("terms"):
        found.terms = frozenset(terms)
    if whole := source.get("whole"):
        found.tags, found.numbers = frozenset(map(_text, whole.get("tags", ()))), whole.get("numbers", {})
        if "vector" in whole:
            found.vector = np.frombuffer(base64.b64decode(whole["vector"]), "<f4").copy()
    return found


def query(where: Where) -> Json:
    """The query for a simplified condition. It may give scores, so it belongs in a filter."""
    left = _MOST_CONDITIONS

    def translated(where: Where, depth: int) -> Json:
        nonlocal left
        left -= 1
        if left < 0 or depth > _DEEPEST:
            raise TooLarge
        match where:
            case Scope(scope):
                return {"term": {"scope": _keyword(scope)}}
            case Owner(owner):
                return {"term": {"owner": _keyword(owner)}}
            case Tagged(tags):
                return {"terms": {"tags": list(map(_keyword, tags))}}
            case Ids(ids):
                return {"terms": {"id": list(ids)}}
            case Compare(name, op, bound):
                rank = _rank(bound) + (op == "gt") - (op == "lt")
                low, high = (rank, _ALL_BITS) if op in ("gt", "gte") else (0, rank)
                return {"range": {"numbers": {"gte": _address(name, low), "lte": _address(name, high)}}}
            case Not(part):
                return {"bool": {"must_not": translated(part, depth + 1)}}
            case All(parts):
                wanted = [translated(p, depth + 1) for p in parts if not isinstance(p, Not)]
                unwanted = [translated(p.part, depth + 1) for p in parts if isinstance(p, Not)]
                return {"bool": {"filter": wanted, "must_not": unwanted}}
            case AnyOf(parts):
                return {"bool": {"should": [translated(p, depth + 1) for p in parts]}}
        raise TypeError(f"Unknown condition {type(where).__name__}.")

    return translated(where, 0)


def _keyword(text: str) -> str:
    if len(text) <= _LONGEST_KEYWORD and text.isascii() and not text.startswith("#"):
        return text
    return "#" + hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def _kept(text: str) -> str | Json:
    """JSON cannot carry half of a surrogate pair through a server."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return {"bytes": base64.b64encode(text.encode("utf-8", "surrogatepass")).decode()}
    return text


def _text(kept: str | Json) -> str:
    return kept if isinstance(kept, str) else base64.b64decode(kept["bytes"]).decode("utf-8", "surrogatepass")


def _rank(number: float) -> int:
    """The place of a number among all float64s. Both zeros have the same."""
    bits = int.from_bytes(struct.pack(">d", number + 0.0), "big")
    return bits ^ (_ALL_BITS if bits & _SIGN else _SIGN)


def _address(name: str, rank: int) -> str:
    """A hash of a number's name and then its rank, as an IPv6 address.

    That is the only type of 128 bits that both servers compare exactly. So one field holds the numbers of any
    number of names, where a mapping has at most 1,000 fields, and nested pairs would cost a document each.
    """
    return (_hashed(name) + rank.to_bytes(8, "big")).hex(":", 2)


@functools.lru_cache(1024)
def _hashed(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()[:8]
