"""Generations, which erase a whole key or set with one write.

Each key and each set has a *header*: a point whose body holds its generation. Ids and scopes include the
generations, so raising one hides everything older at once.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import orjson

from flink_memory.memory.storage.ids import BOOKKEEPING, KEY_GENERATION, SET_GENERATION
from flink_memory.memory.types.hashing import digest
from flink_memory.stores.filters import Compare, Owner, Tagged, Where
from flink_memory.stores.point import Point

#: On every header that has been raised.
RAISED = Tagged({"raised"})
#: How a `member_tag` starts.
MEMBER = "m"


@dataclass
class SetHeader:
    name: str
    #: The canonical key, or None for a shared set.
    key: str | None
    #: `SetSettings.stored`, or None once the set is deleted.
    settings: str | None
    generation: int = 0
    #: How many records this generation has been given: the next position.
    added: int = 0
    #: The latest time in a key's own set that was not in the future for its writer. Format 1 lacks it.
    present: int | None = None
    #: Whether every record of this generation has the numbers for a sorted read. Those of format 1 lack them.
    ordered: bool = False

    @classmethod
    def read(cls, point: Point) -> SetHeader:
        return cls(**orjson.loads(point.body))

    def body(self) -> str:
        return orjson.dumps(self).decode()


def generation(header: Point | None) -> int:
    return 0 if header is None else orjson.loads(header.body)["generation"]


@functools.lru_cache(4096)
def scope_of(header_id: str, set_generation: int) -> str:
    return digest("scope", header_id, set_generation)


def member_tag(header_id: str) -> str:
    """On every point of a set, whatever its generation."""
    return MEMBER + header_id[:18]


@functools.lru_cache(256)
def masked(job: str, set_name: str) -> Tagged:
    """On the header of each key's set of that name, if it has a mask."""
    return Tagged({"k" + digest("masked", job, set_name, size=8)})


def erased_by(header: Point) -> Where | None:
    """The points that a header has made obsolete."""
    if not (current := generation(header)):
        return None
    if header.scope == BOOKKEEPING:
        return Owner(header.owner) & Compare(KEY_GENERATION, "lt", current)
    return Owner(header.owner) & Tagged({member_tag(header.id)}) & Compare(SET_GENERATION, "lt", current)
