"""Stores as their authors would write them: one from today's manual, and one from the released manual."""

import pickle
import sqlite3

from flink_memory import StoreError, VectorStore
from flink_memory.stores.filters import All, AnyOf, Compare, Ids, Not, Owner, Scope, Tagged
from flink_memory.stores.point import Point


class SevenMethods(VectorStore):
    def __init__(self, path):
        self.path, self.db = path, None

    async def open(self):
        self.db = self.db or sqlite3.connect(self.path)
        self.db.execute("CREATE TABLE IF NOT EXISTS info (one PRIMARY KEY, info)")
        self.db.execute("CREATE TABLE IF NOT EXISTS points (id PRIMARY KEY, version, point)")
        return next((pickle.loads(info) for (info,) in self.db.execute("SELECT info FROM info")), None)

    async def create(self, info):
        with self.db:
            self.db.execute("INSERT OR IGNORE INTO info VALUES (1, ?)", [pickle.dumps(info)])
        return await self.open()

    async def get(self, ids, *, whole=False):
        rows = (row for id in ids for row in self.db.execute("SELECT point FROM points WHERE id = ?", [id]))
        return [pickle.loads(point) for (point,) in rows]

    async def scan(self, where, *, whole=False):
        after, query = "", "SELECT id, point FROM points WHERE id > ? ORDER BY id LIMIT 100"
        while rows := self.db.execute(query, [after]).fetchall():
            after = rows[-1][0]
            if page := list(filter(where.matches, (pickle.loads(point) for _, point in rows))):
                yield page

    async def write(self, points):
        with self.db:
            self.db.executemany(
                "INSERT INTO points VALUES (?1, ?2, ?3) "
                "ON CONFLICT (id) DO UPDATE SET version = ?2, point = ?3 WHERE version < ?2",
                [(point.id, point.version, pickle.dumps(point)) for point in points],
            )

    async def remove(self, where):
        async for page in self.scan(where):
            with self.db:
                self.db.executemany("DELETE FROM points WHERE id = ?", [[point.id] for point in page])

    async def close(self):
        if self.db:
            self.db.close()
        self.db = None


class FromTheReleasedManual(VectorStore):
    """Has the eleven methods that were required, translates conditions itself, and never calls `__init__`."""

    embedded = True

    def __init__(self, database):
        self.database, self.is_open = database, False

    def _points(self, where=None):
        if not self.is_open or "info" not in self.database:
            raise StoreError("The store is not open.")
        held = self.database["points"]
        return held if where is None else [held[id] for id in sorted(held) if _holds(where, held[id])]

    async def open(self):
        self.is_open = True
        return self.database.get("info")

    async def create(self, info):
        self.database.setdefault("points", {})
        return self.database.setdefault("info", info)

    async def get(self, ids, *, whole=False):
        return [_read(self._points()[id], whole) for id in set(ids) if id in self._points()]

    async def scan(self, where, *, whole=False):
        found = self._points(where)
        for start in range(0, len(found), 64):
            yield [_read(point, whole) for point in found[start : start + 64]]

    async def count(self, where):
        return len(self._points(where))

    async def nearest(self, vector, where, limit):
        scores = {p.id: float(p.vector @ vector) for p in self._points(where) if p.vector is not None}
        return {id: scores[id] for id in sorted(scores, key=scores.get, reverse=True)[:limit]}

    async def containing(self, terms, where):
        masks = {p.id: sum((t in p.terms) << i for i, t in enumerate(terms)) for p in self._points(where)}
        return {id: mask for id, mask in masks.items() if mask}

    async def write(self, points):
        held = self._points()
        held.update({p.id: p for p in points if p.id not in held or p.version > held[p.id].version})

    async def remove(self, where):
        for point in self._points(where):
            del self._points()[point.id]

    async def flush(self):
        self._points()

    async def close(self):
        self.is_open = False


def _read(point, whole):
    return point if whole else Point(point.id, point.version, point.scope, point.owner, point.body)


def _holds(where, point):
    match where:
        case Scope(scope=scope):
            return point.scope == scope
        case Owner(owner=owner):
            return point.owner == owner
        case Tagged(tags=tags):
            return any(tag in point.tags for tag in tags)
        case Ids(ids=ids):
            return point.id in ids
        case Compare(name=name, op=op, bound=bound):
            n = point.numbers.get(name, float("nan"))
            return {"gt": n > bound, "gte": n >= bound, "lt": n < bound, "lte": n <= bound}[op]
        case All(parts=parts):
            return all(_holds(part, point) for part in parts)
        case AnyOf(parts=parts):
            return any(_holds(part, point) for part in parts)
        case Not(part=part):
            return not _holds(part, point)
    raise AssertionError(f"The released manual has no such condition: {where}")
