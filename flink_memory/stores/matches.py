"""Which of a query's terms each point has, in a form that needs no Python loop over a large scope."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

#: Bit i stands for term i, so there are at most 63 terms.
Masks = NDArray[np.int64]


class Matches(ABC):
    """The result of a keyword search: which of the query's terms each point has.

    Attributes:
        masks: One mask for each point that was found, in any order. Bit `i` stands for term `i`.
    """

    masks: Masks

    @abstractmethod
    def ids(self, chosen: NDArray[np.bool_]) -> list[str]:
        """Find out which points some of the masks belong to.

        Args:
            chosen: One bool for each entry of `masks`.

        Returns:
            The ids of the points at the places where `chosen` is true.
        """

    @abstractmethod
    def of(self, ids: Collection[str]) -> Masks:
        """Look up the masks of some points.

        Args:
            ids: The points' ids.

        Returns:
            Their masks in the same order, with 0 for a point that was not found.
        """


class ListedMatches(Matches):
    def __init__(self, by_id: Mapping[str, int]) -> None:
        self._by_id = by_id
        self.masks = np.fromiter(by_id.values(), np.int64, len(by_id))

    def ids(self, chosen: NDArray[np.bool_]) -> list[str]:
        ids = list(self._by_id)
        return [ids[place] for place in np.flatnonzero(chosen).tolist()]

    def of(self, ids: Collection[str]) -> Masks:
        return np.array([self._by_id.get(id, 0) for id in ids], np.int64)


class JoinedMatches(Matches):
    """Two groups of matches with no point in common."""

    def __init__(self, first: Matches, second: Matches) -> None:
        self._first, self._second = first, second
        self.masks = np.concatenate((first.masks, second.masks))

    def ids(self, chosen: NDArray[np.bool_]) -> list[str]:
        split = len(self._first.masks)
        return self._first.ids(chosen[:split]) + self._second.ids(chosen[split:])

    def of(self, ids: Collection[str]) -> Masks:
        return self._first.of(ids) | self._second.of(ids)
