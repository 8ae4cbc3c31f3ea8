"""Finds a query's candidates with few calls to the store, and loads only the bodies that could be offered."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from flink_memory.memory.retrieval.dialogue import AROUND, is_dialogue, speakers_of
from flink_memory.memory.retrieval.query import Query
from flink_memory.memory.retrieval.query_dates import Period, periods_named_in
from flink_memory.memory.retrieval.ranking import Hit, Ranking, Rarity, Scores, widened
from flink_memory.memory.storage.records import FACT, LISTED, SOURCE, VALID_FROM, Record, position_tag
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.stores.filters import AnyOf, Compare, Ids, Scope, Tagged, Where
from flink_memory.stores.matches import JoinedMatches, ListedMatches, Masks, Matches
from flink_memory.stores.point import Point

#: The fewest candidates that are taken by meaning, by keyword and by period.
_POOL = 48
#: The neighbours of so many of the best candidates are loaded too.
_FOLLOWED = 8
#: So many of the best candidates show what the query is about.
_LEADERS = 3
#: A leader that scores this much less than the best weighs e times less.
_SPREAD = 2.0
#: Keywords are read from the bodies of a set with no more text than this, which saves a call.
_FEW_CHARACTERS = 1000
_MOST_LOADED = 1024
#: A store and the journal sum in different orders, so a cosine's later digits differ between them.
_DIGITS = 4
#: How far past a limit a search looks for equal cosines: always, and if that is not far enough.
_SPARE, _MOST_EQUALS = 4, 1000


class _Keywords(NamedTuple):
    """Who has the query's words: so many points have each distinct mask."""

    matches: Matches
    distinct: Masks
    points: Masks
    rarity: Rarity


class Candidates:
    """One search of one set, which can be asked to go deeper. `where` holds for neighbours too."""

    def __init__(self, open_set: OpenSet, query: Query, where: Where) -> None:
        self._open_set = open_set
        self._query = query
        self._where = where
        self._periods = periods_named_in(query.text, open_set.tx.now, open_set.tx.offset)
        #: By point id.
        self._cosines: dict[str, float] = {}
        self._records: dict[str, Record] = {}
        #: The first call of `ranked` works these out, so that every call scores on one scale.
        self._keywords: _Keywords | None = None
        self._ranking: Ranking | None = None
        #: Whether the hits are all the records that meet the condition and are similar enough.
        self.exhaustive = False

    async def ranked(self, places: int) -> list[Hit]:
        """Enough hits, best first, to fill so many places well."""
        wanted = 2 * places - places // 2
        size = max(_POOL, wanted + 1)
        nearest = await self._nearest(self._where, size)
        self.exhaustive = len(nearest) <= wanted
        if self.exhaustive and not self._ranking:
            hits = await self._rank_all()
        else:
            hits = await self._rank_best(len(nearest), size, wanted)
        if (floor := self._query.min_similarity) is not None:
            similar = {i for i, cosine in nearest.items() if round(cosine, _DIGITS) >= floor}
            self.exhaustive |= len(similar) < len(nearest) and similar <= self._records.keys()
        return [hit for hit in hits if self._is_similar(hit[0])]

    async def load(self, where: Where, most: int = _MOST_LOADED) -> list[Record]:
        """More records that are similar enough. Their cosines are then known too."""
        return [r for r in await self._load(await self._nearest(where, most)) if self._is_similar(r)]

    def cosine(self, record: Record) -> float:
        return round(
            self._cosines[record.point.id if record.point else self._open_set.point_id(record.id)], _DIGITS
        )

    def _is_similar(self, record: Record) -> bool:
        return self._query.min_similarity is None or self.cosine(record) >= self._query.min_similarity

    async def _load(self, ids: Collection[str]) -> list[Record]:
        if missing := [i for i in ids if i not in self._records]:
            self._records |= await self._open_set.load_points(missing)
        return [self._records[i] for i in ids if i in self._records]

    async def _rank_best(self, found: int, size: int, wanted: int) -> list[Hit]:
        if not self._keywords:
            matches = await self._matches()
            documents = found if found < size else await self._open_set.tx.count(self._where)
            distinct, counts = np.unique(matches.masks, return_counts=True)
            self._keywords = _Keywords(
                matches, distinct, counts, Rarity(self._query, distinct, counts, documents)
            )
        matches, rarity = self._keywords.matches, self._keywords.rarity
        dated = await self._nearest(self._where & _during(self._periods), size) if self._periods else {}
        if found == size:
            await self._add_by_keyword(self._keywords, size)
        pool = self._cosines
        ranking = self._ranking or Ranking(
            self._query, self._periods, rarity, self._cosines_of(pool), matches.of(pool)
        )

        def best(ids: Collection[str], count: int) -> dict[str, float]:
            # In order of id, so that the same ones among equals are loaded wherever they are kept.
            ids = sorted(ids)
            in_period = [i in dated for i in ids] if dated else None
            estimates = ranking.estimates(ids, self._cosines_of(ids), matches.of(ids), in_period)
            return {ids[i]: float(estimates[i]) for i in np.argsort(-estimates, kind="stable")[:count]}

        loaded = await self._load(best(pool, wanted))
        if not self.exhaustive and not self._open_set.shared:
            await self._add_neighbours(loaded[:_FOLLOWED])
        # A turn of a dialogue has its neighbours for context, and is like whatever else its speaker said.
        known = list(self._records.values())
        if not self._ranking and not is_dialogue(known, speakers_of(known)):
            ranking.use_likeness(await self._likeness_to(best(pool, _LEADERS)))
            loaded = await self._load(best(pool, wanted))
        self._ranking = ranking
        # However many source texts match better, the best facts are among the hits.
        if not self.exhaustive and 2 * sum(record.role == SOURCE for record in loaded) > wanted:
            await self._load(best(await self._nearest(self._where & LISTED, size), wanted // 2))
        records = self._records
        return ranking.rank(list(records.values()), self._cosines_of(records), matches.of(records))

    async def _likeness_to(self, leaders: dict[str, float]) -> dict[str, float]:
        """Each candidate's cosine with the mean of the leaders' vectors, weighted by their scores."""
        tx, scope = self._open_set.tx, Scope(self._open_set.scope)
        points: dict[str, Point] = {change.id: change for change in tx.split(scope & Ids(leaders))[0]}
        if stored := [i for i in leaders if i not in points]:
            points |= {point.id: point for point in await tx.engine.store.get(stored, whole=True)}
        vectors = {i: point.vector for i, point in sorted(points.items()) if point.vector is not None}
        top = max(leaders.values())
        total = np.sum([math.exp((leaders[i] - top) / _SPREAD) * v for i, v in vectors.items()], axis=0)
        if not (length := np.linalg.norm(total)):
            return {}
        found = await tx.nearest(total / length, scope & Ids(set(self._cosines)), len(self._cosines))
        return {i: round(cosine, _DIGITS) for i, cosine in found.items()}

    async def _rank_all(self) -> list[Hit]:
        records = self._records = await self._open_set.load_points(self._cosines)
        if len(records) < 2:
            return [(record, 0.0) for record in records.values()]
        # A point from the journal comes with its keywords.
        if sum(len(r.text) for r in records.values() if not (r.point and r.point.terms)) <= _FEW_CHARACTERS:
            terms = [(r.point and r.point.terms) or r.terms() for r in records.values()]
            masks = np.array(list(map(self._query.mask, terms)), np.int64)
        else:
            masks = (await self._matches()).of(records)
        cosines = self._cosines_of(records)
        rarity = Rarity(self._query, masks, None, len(records))
        ranking = Ranking(self._query, self._periods, rarity, cosines, masks)
        return ranking.rank(list(records.values()), cosines, masks)

    async def _add_by_keyword(self, keywords: _Keywords, size: int) -> None:
        """The best matches by keyword. Where equals do not all fit, those that are nearest in meaning."""
        matches, distinct, counts, rarity = keywords
        scores = rarity(distinct)
        order = np.argsort(-scores)
        too_many = order[counts[order].cumsum() > size]
        cut = scores[too_many[0]] if len(too_many) else 0
        scope = Scope(self._open_set.scope)
        room = size - int(counts[scores > cut].sum())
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
            await self._load(
                await self._nearest(self._where & Tagged(set(map(position_tag, positions))), _MOST_LOADED)
            )

    async def _matches(self) -> Matches:
        tx, terms = self._open_set.tx, self._query.terms
        if not terms:
            return ListedMatches({})
        pending, rest = tx.split(self._where)
        masks = {c.id: self._query.mask(c.terms) for c in pending if not c.terms.isdisjoint(terms)}
        if rest is None:
            return ListedMatches(masks)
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
