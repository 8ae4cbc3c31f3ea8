"""Finds a query's candidates with few calls to the store, and loads only the bodies that could be offered."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from flink_memory.memory.retrieval.dialogue import AROUND
from flink_memory.memory.retrieval.query import Query
from flink_memory.memory.retrieval.query_dates import Period, periods_named_in
from flink_memory.memory.retrieval.ranking import Hit, Ranking, Rarity, Scores, widened
from flink_memory.memory.storage.records import FACT, VALID_FROM, Record, position_tag
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.stores.filters import AnyOf, Compare, Ids, Scope, Tagged, Where
from flink_memory.stores.matches import JoinedMatches, ListedMatches, Masks, Matches

#: The fewest candidates that are taken by meaning, by keyword and by period.
_POOL = 48
#: The fewest bodies that are loaded, and the best of them whose neighbours are loaded too.
_LOADED = 20
_FOLLOWED = 8
#: Keywords are read from the bodies of a set with no more text than this, which saves a call.
_FEW_CHARACTERS = 1000
_MOST_LOADED = 1024
#: A store and the journal sum in different orders, so a cosine's later digits differ between them.
_DIGITS = 4
#: How far past a limit a search looks for equal cosines: always, and if that is not far enough.
_SPARE, _MOST_EQUALS = 4, 1000


class Candidates:
    """One search of one set. `where` holds for every candidate, neighbours included."""

    def __init__(self, open_set: OpenSet, query: Query, where: Where, limit: int) -> None:
        self._open_set = open_set
        self._query = query
        self._where = where
        self._wanted = max(_LOADED, limit + limit // 2)
        self._pool = max(_POOL, self._wanted + 1)
        #: By point id.
        self._cosines: dict[str, float] = {}
        self._records: dict[str, Record] = {}
        #: Whether the hits are all the records that meet the condition.
        self.exhaustive = False

    async def ranked(self) -> list[Hit]:
        found = len(await self._nearest(self._where, self._pool))
        named = (
            periods_named_in(self._query.text, self._open_set.tx.now, self._open_set.tx.offset)
            if found > 1
            else []
        )
        self.exhaustive = found <= self._wanted
        if self.exhaustive:
            return await self._rank_all(named)

        matches = await self._matches()
        documents = found if found < self._pool else await self._open_set.tx.count(self._where)
        distinct, counts = np.unique(matches.masks, return_counts=True)
        rarity = Rarity(self._query, distinct, counts, documents)
        dated = await self._nearest(self._where & _during(named), self._pool) if named else {}
        if found == self._pool:
            await self._add_by_keyword(matches, distinct, counts, rarity(distinct))
        # In order of id, so that the same ones among equals are loaded wherever they are kept.
        pool = sorted(self._cosines)
        cosines, masks = self._cosines_of(pool), matches.of(pool)
        ranking = Ranking(self._query, named, rarity, cosines, masks)
        estimates = ranking.estimates(cosines, masks, [i in dated for i in pool] if dated else None)
        best = [pool[place] for place in np.argsort(-estimates, kind="stable")[: self._wanted].tolist()]
        records = self._records = await self._open_set.load_points(best)
        if not self._open_set.shared:
            await self._add_neighbours([records[i] for i in best[:_FOLLOWED] if i in records])
        return ranking.rank(list(records.values()), self._cosines_of(records), matches.of(records))

    async def load(self, where: Where, most: int = _MOST_LOADED) -> list[Record]:
        """More records, whose cosines are then known too."""
        ids = await self._nearest(where, most)
        self._records |= await self._open_set.load_points(ids.keys() - self._records.keys())
        return [self._records[i] for i in ids if i in self._records]

    def cosine(self, record: Record) -> float:
        assert record.point
        return round(self._cosines[record.point.id], _DIGITS)

    async def _rank_all(self, named: Sequence[Period]) -> list[Hit]:
        records = await self._open_set.load_points(self._cosines)
        if len(records) < 2:
            return [(record, 0.0) for record in records.values()]
        if sum(len(record.text) for record in records.values()) <= _FEW_CHARACTERS:
            # A point from the journal comes with its keywords.
            terms = [(r.point and r.point.terms) or r.terms() for r in records.values()]
            masks = np.array(list(map(self._query.mask, terms)), np.int64)
        else:
            masks = (await self._matches()).of(records)
        cosines = self._cosines_of(records)
        ranking = Ranking(self._query, named, Rarity(self._query, masks, None, len(records)), cosines, masks)
        return ranking.rank(list(records.values()), cosines, masks)

    async def _add_by_keyword(self, matches: Matches, distinct: Masks, counts: Masks, scores: Scores) -> None:
        """The best matches by keyword. Where equals do not all fit, those that are nearest in meaning."""
        order = np.argsort(-scores)
        too_many = order[counts[order].cumsum() > self._pool]
        cut = scores[too_many[0]] if len(too_many) else 0
        scope = Scope(self._open_set.scope)
        room = self._pool - int(counts[scores > cut].sum())
        if cut > 0 and room:
            tied = distinct[scores == cut]
            if np.count_nonzero(_among(matches.of(self._cosines), tied)) < room:
                await self._nearest(scope & Ids(set(matches.ids(_among(matches.masks, tied)))), room)
        better = matches.ids(_among(matches.masks, distinct[scores > cut]))
        if missing := set(better) - self._cosines.keys():
            await self._nearest(scope & Ids(missing), len(missing))

    async def _add_neighbours(self, records: list[Record]) -> None:
        positions = {r.position + step for r in records if r.role != FACT and r.speaker for step in AROUND}
        if positions := positions - {record.position for record in self._records.values()}:
            await self.load(self._where & Tagged(set(map(position_tag, positions))))

    async def _matches(self) -> Matches:
        tx, terms = self._open_set.tx, self._query.terms
        if not terms:
            return ListedMatches({})
        pending, rest = tx.split(self._where)
        masks = {c.id: self._query.mask(c.terms) for c in pending if not c.terms.isdisjoint(terms)}
        if not masks:
            return await tx.engine.store.matches(terms, rest)
        # A change is in the store too between its commit and its release.
        return JoinedMatches(ListedMatches(masks), await tx.engine.store.matches(terms, rest & ~Ids(masks)))

    async def _nearest(self, where: Where, limit: int) -> dict[str, float]:
        """A store cuts through equals wherever it likes. So ask for more, and cut by id."""
        tx, vector = self._open_set.tx, self._query.vector
        found = await tx.nearest(vector, where, limit + _SPARE)
        if len(found) > limit:
            cosines = list(found.values())
            cut = round(cosines[limit - 1], _DIGITS)
            if round(cosines[limit], _DIGITS) < cut:
                found = dict(islice(found.items(), limit))
            else:
                if len(found) == limit + _SPARE and round(cosines[-1], _DIGITS) == cut:
                    found = await tx.nearest(vector, where, limit + _MOST_EQUALS)
                found = dict(sorted(found.items(), key=lambda hit: (-round(hit[1], _DIGITS), hit[0]))[:limit])
        self._cosines.update(found)
        return found

    def _cosines_of(self, ids: Collection[str]) -> Scores:
        return np.array([self._cosines[i] for i in ids], float).round(_DIGITS)


def _among(masks: Masks, wanted: Masks) -> np.ndarray:
    """Like `np.isin` for sorted `wanted`, without its cost for each call."""
    if not len(wanted):
        return np.zeros(len(masks), bool)
    return wanted.take(wanted.searchsorted(masks), mode="clip") == masks


def _during(named: Sequence[Period]) -> Where:
    return AnyOf(
        tuple(
            Compare(VALID_FROM, "gte", start) & Compare(VALID_FROM, "lt", end)
            for start, end in map(widened, named)
        )
    )
