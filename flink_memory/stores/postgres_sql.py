"""How points are kept in a PostgreSQL table, and how conditions on them become SQL."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import orjson

from flink_memory.stores.filters import All, AnyOf, Compare, Ids, Not, Owner, Scope, Tagged, Where, conjuncts
from flink_memory.stores.point import ORDER, Point, Vector

COLUMNS = ("id", "version", "scope", "owner", "body", "tags", "marks", "numbers", "terms", "embedding")
_SORT_KEYS = [f"((numbers -> '{name}')::numeric)" for name in ORDER]
_HAS_ORDER = f"numbers ? '{ORDER[0]}'"
_OPERATORS = {"gt": ">", "gte": ">=", "lt": "<", "lte": "<="}

#: What `text` cannot hold is kept as U+FFFF, which is no character, and four hexadecimal digits.
_UNFIT, _ESCAPED = re.compile("[\0\ud800-\udfff\uffff]"), re.compile("\uffff([0-9a-f]{4})")


def definition(table: str, pgvector: str, dimensions: int) -> list[str]:
    """The statements that make a table. `pgvector` is the extension's schema."""
    # The size is no part of the column's type, or a view could not move to a table of another size. The cast
    # fails before the check can, which would put the row's text into the server's log.
    sized = f"embedding::{pgvector}.vector({dimensions:d})"
    return [
        # A row stays in one piece if it fits a page, so that a search need not fetch vectors from elsewhere.
        f"""CREATE TABLE {table} (
            id uuid PRIMARY KEY,
            version bigint NOT NULL,
            scope text COLLATE "C" NOT NULL,
            owner text COLLATE "C" NOT NULL,
            body text NOT NULL,
            tags text[] COLLATE "C" NOT NULL,
            marks integer[] NOT NULL,
            numbers jsonb NOT NULL,
            terms bigint[] NOT NULL,
            embedding {pgvector}.vector CHECK ({pgvector}.vector_dims({sized}) > 0)
        ) WITH (toast_tuple_target = 8160)""",
        # Statistics are samples, which would keep erased text in the catalog's files after a purge.
        f"ALTER TABLE {table} ALTER embedding SET STORAGE MAIN, "
        + ", ".join(f"ALTER {c} SET STATISTICS 0" for c in COLUMNS if c not in ("id", "marks")),
        f"CREATE INDEX ON {table} ({_key('scope')}, id)",
        f"CREATE INDEX ON {table} ({_key('owner')}, id)",
        f"CREATE INDEX ON {table} ({_key('scope')}, {', '.join(_SORT_KEYS)}) WHERE {_HAS_ORDER}",
        # With `fastupdate`, every search would read the latest writes of all keys.
        f"CREATE INDEX ON {table} USING gin (marks) WITH (fastupdate = off)",
    ]


def rows_of(points: Sequence[Point]) -> bytes:
    """The JSON that `json_populate_recordset` reads."""
    rows = [
        {
            "id": point.id,
            "version": point.version,
            "scope": _escaped(point.scope),
            "owner": _escaped(point.owner),
            "body": _escaped(point.body),
            "tags": (tags := list(map(_escaped, point.tags))),
            "marks": _marks(tags, None) + _marks(tags, point.scope),
            "numbers": {name: float(number) for name, number in point.numbers.items()},
            "terms": list(point.terms),
            "embedding": None if point.vector is None else np.ascontiguousarray(point.vector, np.float32),
        }
        for point in points
    ]
    return orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)


def fields(whole: bool, pgvector: str) -> str:
    """The JSON of a row, as `point_of` reads it."""
    rest = f", tags, numbers, terms, encode({pgvector}.vector_send(embedding), 'base64')" if whole else ""
    return f"json_build_array(id, version, scope, owner, body{rest})"


def point_of(row: list[Any]) -> Point:
    point = Point(row[0], row[1], _unescaped(row[2]), _unescaped(row[3]), _unescaped(row[4]))
    if len(row) > 5:
        tags, numbers, terms, vector = row[5:]
        point.tags, point.terms = frozenset(map(_unescaped, tags)), frozenset(terms)
        point.numbers = {name: float(number) for name, number in numbers.items()}
        if vector is not None:
            point.vector = np.frombuffer(base64.b64decode(vector), ">f4", offset=4).astype(np.float32)
    return point


class Parameters(list[bytes]):
    """The values of one statement. Each method adds some, and gives the SQL that refers to them."""

    def add(self, value: bytes, type: str) -> str:
        self.append(value)
        return f"${len(self)}::{type}"

    def text(self, text: str) -> str:
        return self.add(_escaped(text).encode(), "text")

    def array(self, plain: Iterable[object], type: str) -> str:
        """Of ids or whole numbers, which need no quotes."""
        return self.add(f"{{{','.join(map(str, plain))}}}".encode(), f"{type}[]")

    def vector(self, vector: Vector, pgvector: str) -> str:
        text = orjson.dumps(np.ascontiguousarray(vector, np.float32), option=orjson.OPT_SERIALIZE_NUMPY)
        return self.add(text, f"{pgvector}.vector")

    def where(self, where: Where) -> str:
        """The planner is shown only the indexes whose cost does not grow with the number of other keys.

        Those narrow the rows down. The condition itself then decides, inside a `coalesce`, which hides it.
        """
        parts = conjuncts(where)
        if ids := next((part for part in parts if isinstance(part, Ids)), None):
            others = All(tuple(part for part in parts if part is not ids))
            return f"{self._exact(ids)} AND coalesce({self._exact(others)}, false)"
        scope = next((part.scope for part in parts if isinstance(part, Scope)), None)
        owner = next((part.owner for part in parts if isinstance(part, Owner)), None)
        narrowing = []
        if owner is not None:  # The one scope that has a point of every key is always read by owner.
            narrowing.append(f"{_key('owner')} = {_key(self.text(owner))}")
        elif scope is not None:
            narrowing.append(f"{_key('scope')} = {_key(self.text(scope))}")
        if scope is not None or owner is None:
            for part in parts:
                if isinstance(part, Tagged):
                    marks = _marks(map(_escaped, part.tags), scope)
                    narrowing.append(f"marks && {self.array(marks, 'integer')}")
        return " AND ".join([*narrowing, f"coalesce({self._exact(where)}, false)"])

    def page(self, where: Where, after: str | None, limit: int) -> str:
        """What follows WHERE to choose the first matches in order of id."""
        if after is not None:
            return (
                f"{self.where(where)} AND id > {self.add(after.encode(), 'uuid')} ORDER BY id LIMIT {limit:d}"
            )
        # The planner overrates a rare tag, and would walk all the ids in the hope of filling a page early.
        tagged = any(isinstance(part, Tagged) for part in conjuncts(where))
        return f"{self.where(where)} ORDER BY {'uuid_send(id)' if tagged else 'id'} LIMIT {limit:d}"

    def first(self, where: Where, limit: int, descending: bool) -> str:
        """What follows WHERE to choose the first matches by `ORDER`."""
        kinds = set(map(type, conjuncts(where)))
        # This admits the sorted index, which the planner would read whole if it were not given the scope.
        indexed = f"AND {_HAS_ORDER}" if kinds & {Scope, Owner, Ids} == {Scope} else ""
        order = ", ".join(key + " DESC" * descending for key in _SORT_KEYS)
        return f"{self.where(where)} {indexed} ORDER BY {order} LIMIT {limit:d}"

    def _exact(self, where: Where) -> str:
        """It is never null, so NOT gives its opposite."""
        match where:
            case Scope(scope):
                return f"scope = {self.text(scope)}"
            case Owner(owner):
                return f"owner = {self.text(owner)}"
            case Ids(ids):
                return f"id = ANY({self.array(ids, 'uuid')})"
            case Tagged(tags):
                quoted = (_escaped(tag).replace("\\", "\\\\").replace('"', '\\"') for tag in tags)
                return "tags && " + self.array((f'"{tag}"' for tag in quoted), "text")
            case Compare(name, op, bound):
                # A float's shortest decimal, which is what is stored, sorts as the float itself does.
                limit = self.add(repr(float(bound)).encode(), "numeric")
                return f"coalesce((numbers -> {self.text(name)})::numeric {_OPERATORS[op]} {limit}, false)"
            case Not(part):
                return f"NOT ({self._exact(part)})"
            case All(parts):
                return f"({' AND '.join(map(self._exact, parts)) or 'true'})"
            case AnyOf(parts):
                return f"({' OR '.join(map(self._exact, parts)) or 'false'})"
        raise TypeError(f"{type(where).__name__} is not a condition that a store knows.")


def _key(text: str) -> str:
    """An entry of an index has at most 2,704 bytes."""
    return f"left({text}, 200)"


def _marks(tags: Iterable[str], scope: str | None) -> list[int]:
    """Hashes of tags, over all scopes or within one, so that a tag which every key has is still rare."""
    seed = 0 if scope is None else zlib.crc32(scope.encode(errors="surrogatepass") + b"\0")
    return [zlib.crc32(tag.encode(), seed) >> 1 for tag in tags]


def _escaped(text: str) -> str:
    if text.isascii() and "\0" not in text:
        return text
    return _UNFIT.sub(lambda found: f"\uffff{ord(found[0]):04x}", text)


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text) if "\uffff" in text else text
