"""The ids and scopes of points. Each is a hash, so no id, filter or text can name another scope."""

from __future__ import annotations

import functools

from flink_memory.memory.types.hashing import digest

#: Names in `Point.numbers`.
KEY_GENERATION = "key_generation"
SET_GENERATION = "set_generation"
#: On the header of a key that was forgotten from outside its job: when, by the wall clock.
FORGOTTEN_AT = "forgotten_at"

#: The scope of key headers, heads, lineages, writer claims and commit counters.
BOOKKEEPING = "bookkeeping"


def point_id(*parts: object) -> str:
    h = digest(*parts)
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"


def owner_of(job: str, key: str | None) -> str:
    """None stands for the job itself, which owns the headers of shared sets."""
    return digest("owner", job, key)


@functools.lru_cache(64)
def catalog_of(job: str) -> str:
    """The scope of a job's set headers."""
    return digest("catalog", job)


def key_header_id(owner: str) -> str:
    return point_id("fence", owner)  # The word is part of the stored format.


def head_id(owner: str) -> str:
    return point_id("edits", owner)


@functools.lru_cache(4096)
def set_header_id(owner: str, key_generation: int, name: str) -> str:
    return point_id("header", owner, key_generation, name)
