"""What a store keeps. It knows nothing of facts or sets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]

#: The name in `Point.numbers` that stores index, for expiry.
EXPIRES = "expires"
#: The names in `Point.numbers` by which `VectorStore.first` sorts. The second breaks ties of the first.
ORDER = ("order_time", "order_place")

is_id = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}").fullmatch
is_name = re.compile(r"[a-z0-9_]+").fullmatch


def possible_ids(ids: Iterable[str]) -> list[str]:
    """The distinct ids that a point could have. A store would refuse, or respell, the others."""
    return list(filter(is_id, set(ids)))


@dataclass(slots=True, eq=False)
class Point:
    """The unit that a store keeps. It is always written whole. Treat it as immutable.

    A read fills `id`, `version`, `scope`, `owner` and `body`. It fills the rest only with `whole=True`.

    Attributes:
        id: A UUID, in lower case and with hyphens.
        version: A number from 1 to `2**53`. A store accepts only a higher version than it holds.
        scope: The group of points that one search ranges over, such as one set of one key.
        owner: Who wrote the point, so that one key's points can be found in every scope.
        body: JSON text, which the store does not read. It is empty in a tombstone.
        tags: Strings that `Tagged` can test.
        numbers: Finite numbers that `Compare` can test. Their names are lower-case letters, digits and
            underscores.
        vector: A float32 array of length 1, so that a dot product is a cosine; or None.
        terms: The ids of the point's keywords, each from 0 to `2**32 - 1`.
    """

    id: str
    version: int
    scope: str
    owner: str
    body: str
    tags: frozenset[str] = frozenset()
    numbers: Mapping[str, float] = field(default_factory=dict)
    vector: Vector | None = None
    terms: frozenset[int] = frozenset()
