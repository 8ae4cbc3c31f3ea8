"""The one ranking function. It sees candidates, not where they are kept.

Meaning and keywords each count in standard deviations among the candidates, and so does every weight here.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from flink_memory.memory.retrieval.dialogue import is_dialogue, speakers_of, turns
from flink_memory.memory.retrieval.query import Query
from flink_memory.memory.retrieval.query_dates import Period, asks_time, tells_time
from flink_memory.memory.storage.records import FACT, Record
from flink_memory.stores.matches import Masks

Hit = tuple[Record, float]
Scores = NDArray[np.float64]

#: The weight of likeness to the best matches, beside meaning and keywords.
_LIKENESS = 1.0
#: A text that is over so many times as long as the median candidate has more keywords by chance.
_LONG = 3
#: Two texts match about equally if one has this share of the other's cosine and of its keyword score.
_ABOUT = 0.8
#: A newer text can draw level with so many of the best.
_UPDATED = 10
#: The query names the record's speaker.
_SPEAKER = 2.0
#: The record is from a period that the query names. From just outside it, this counts half.
_PERIOD = 4.0
#: The query asks when, and the turn says when.
_TIME = 2.0
#: The share of a question's score that its reply gets.
_REPLY = 0.5
#: The share that a keyword counts for, when only a neighbouring turn has it.
_CONTEXT = 0.5
#: The record has an exact code that the query has.
_CODE = 4.0
#: The lowest that meaning scores, so that a text which the embedder cannot read is still found by keyword.
_FARTHEST = -2.0
#: A turn shorter than the first length loses the logarithm of the ratio, down to the second length.
_FULL_TURN, _SHORTEST_TURN = 200, 25
#: The reranker's weight beside this ranking's.
_RERANKER = 1.0

_HOUR = 3600 * 10**6
_DAY = 24 * _HOUR


def widened(period: Period) -> Period:
    """People tell of a day during the week after it, and in another time zone."""
    return period[0] - _DAY, period[1] + 7 * _DAY


class Rarity:
    """The keyword score of a mask: the summed rarity of its words, within one set."""

    def __init__(self, query: Query, masks: Masks, counts: Masks | None, documents: int) -> None:
        """Of the set's `documents`, so many have each mask; or one each, without `counts`."""
        self._bits = np.arange(len(query.words))
        has = masks[:, None] >> self._bits & 1
        frequencies = (has.sum(axis=0) if counts is None else counts @ has).tolist()
        documents = max([documents, *frequencies])
        weights = [math.log((documents + 1) / (n + 0.5)) for n in frequencies]
        # In whole thousandths, so that equal scores are equal whichever words add up to them.
        self._weights = np.array([round(weight * 1000) for weight in weights], np.int64)

    def __call__(self, masks: Masks) -> Scores:
        return (masks[:, None] >> self._bits & 1) @ self._weights / 1000


class Ranking:
    """Scores on the scale of one pool of candidates, first without their bodies and then with them."""

    def __init__(
        self, query: Query, periods: Sequence[Period], rarity: Rarity, cosines: Scores, masks: Masks
    ) -> None:
        self._query = query
        self._periods = periods
        self._rarity = rarity
        # The floors keep candidates that hardly differ from being spread over the whole scale.
        self._cosine_mean, self._cosine_unit = _scale(cosines, 0.01)
        self._keyword_mean, self._keyword_unit = _scale(rarity(masks), 0.5)
        self._likeness: dict[str, float] = {}

    def use_likeness(self, cosines: Mapping[str, float]) -> None:
        """Favour what is like the best matches: it is on their topic, whatever its words. By point id."""
        if cosines:
            mean, unit = _scale(np.array(list(cosines.values())), 0.01)
            self._likeness = {i: _LIKENESS * max(cosine - mean, 0) / unit for i, cosine in cosines.items()}

    def estimates(
        self, ids: Sequence[str], cosines: Scores, masks: Masks, in_period: Sequence[bool] | None
    ) -> Scores:
        """Good enough to choose the bodies that are worth loading."""
        scores = self._matches(cosines, masks, self._rarity(masks))
        scores += self._by_speaker(masks) + self._by_likeness(ids)
        return scores if in_period is None else scores + _PERIOD * np.array(in_period)

    def rank(self, records: Sequence[Record], cosines: Scores, masks: Masks) -> list[Hit]:
        """Best first. Of equals, the newest leads."""
        if not records:
            return []
        keywords = self._rarity(masks)
        matches = self._matches(cosines, masks, keywords * _keyword_shares(records))
        relevance, own = matches.tolist(), masks.tolist()
        extra = [_PERIOD * self._nearness(r) for r in records] if self._periods else [0.0] * len(records)
        nearby = [0] * len(records)
        speakers = speakers_of(records)
        wants_time = bool(speakers) and asks_time(self._query.text)
        for i, around, question in turns(records, speakers):
            record = records[i]
            for j in around:
                nearby[i] |= own[j]
            if question is not None:
                extra[i] += _REPLY * max(relevance[question], 0)
                self._query.replies_to[record.id] = records[question]
            # Bytes, because a character of Chinese says as much as several letters.
            if len(record.text) < _FULL_TURN and (length := len(record.text.encode())) < _FULL_TURN:
                extra[i] += math.log(max(length, _SHORTEST_TURN) / _FULL_TURN)
            if wants_time and tells_time(record.text):
                extra[i] += _TIME
        scores = matches + self._by_likeness([r.point.id for r in records if r.point])
        if not is_dialogue(records, speakers):
            scores = self._with_updates(records, scores, cosines, masks, keywords)
        scores += self._by_speaker(masks) + extra
        if any(nearby):
            scores += self._rarity(np.array(nearby, np.int64) & ~masks) * (_CONTEXT / self._keyword_unit)
        hits = zip(records, scores.round(3).tolist(), strict=True)
        return sorted(hits, key=lambda h: (h[1], h[0].valid_from, h[0].position, h[0].id), reverse=True)

    def _matches(self, cosines: Scores, masks: Masks, keywords: Scores) -> Scores:
        scores = np.maximum((cosines - self._cosine_mean) / self._cosine_unit, _FARTHEST)
        scores += (keywords - self._keyword_mean) / self._keyword_unit
        if self._query.codes:
            scores += _CODE * (masks & self._query.code_mask != 0)
        return scores

    def _with_updates(
        self, records: Sequence[Record], scores: Scores, cosines: Scores, masks: Masks, keywords: Scores
    ) -> Scores:
        """A text scores as an older one that it may bring up to date: it matches as well, or contradicts."""
        dates = [record.valid_from for record in records if record.role != FACT]
        contradicting = [(place, i) for place, r in enumerate(records) for i in r.contradicts]
        if not dates or (max(dates) < min(dates) + _HOUR and not contradicting):
            return scores
        texts = np.array([record.role != FACT for record in records])
        times = np.array([record.valid_from for record in records])
        # A row for each of the best texts, and a column for each record that may update it.
        best = np.flatnonzero(texts & (scores >= np.sort(scores)[-_UPDATED:][0]))
        old = best[:, None]
        alike = (
            (times >= times[old] + _HOUR)
            & (keywords >= _ABOUT * keywords[old])
            # Some models put every cosine near 1, and only the distances from 1 tell texts apart.
            & (cosines >= np.maximum(_ABOUT * cosines[old], 1 - (1 - cosines[old]) / _ABOUT))
        )
        places = {record.id: place for place, record in enumerate(records)}
        for pair in ((place, places[i]) for place, i in contradicting if i in places):
            earlier, later = sorted(pair, key=times.__getitem__)
            alike[best == earlier, later] |= times[later] > times[earlier]
        same_words = (masks & masks[old] != 0) & (masks[old] & ~masks & self._query.code_mask == 0)
        offered = np.where(texts & alike & same_words, scores[old], -np.inf)
        return np.maximum(scores, offered.max(axis=0, initial=-np.inf))

    def _by_likeness(self, ids: Sequence[str]) -> Scores | float:
        if not self._likeness:
            return 0.0
        return np.array([self._likeness.get(i, 0) for i in ids], float)

    def _by_speaker(self, masks: Masks) -> Scores:
        return _SPEAKER * (masks >> len(self._query.words) != 0)

    def _nearness(self, record: Record) -> float:
        first, last = record.span or (record.valid_from, record.valid_from)
        if any(start <= last and first < end for start, end in self._periods):
            return 1
        return 0.5 * any(start <= last and first < end for start, end in map(widened, self._periods))


def blend(ours: Sequence[float], reranker: Sequence[float]) -> list[float]:
    """A reranker reads texts well, but knows nothing of speakers, dates or rarity. So it gets one vote."""
    total = np.zeros(len(ours))
    for scores, weight in ((np.array(ours, float), 1), (np.array(reranker, float), _RERANKER)):
        mean, unit = _scale(scores, 1e-9)
        total += weight * (scores - mean) / unit
    return total.round(3).tolist()


def _keyword_shares(records: Sequence[Record]) -> Scores | float:
    lengths = [len(record.text.encode()) for record in records]
    longest_usual = _LONG * max(statistics.median(lengths), _FULL_TURN)
    return np.maximum(np.array(lengths) / longest_usual, 1) ** -0.5 if max(lengths) > longest_usual else 1.0


def _scale(scores: Scores, floor: float) -> tuple[float, float]:
    """The mean and the standard deviation. Exact sums make them the same in any order of the scores."""
    listed = scores.tolist()
    mean = math.fsum(listed) / len(listed)
    return mean, max(math.sqrt(math.fsum([(s - mean) * (s - mean) for s in listed]) / len(listed)), floor)
