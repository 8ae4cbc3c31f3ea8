"""The header of a forgotten key, which holds its generation.

A tenant has a header too, as if it were a key. Forgetting a tenant raises that one header, and thereby the
generation of each of its keys, known to the store or not. A key's own header catches up at its next commit.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import orjson

from flink_memory.memory.storage.changes import Change, VersionStep
from flink_memory.memory.storage.generations import RAISED
from flink_memory.memory.storage.ids import BOOKKEEPING, key_header_id
from flink_memory.stores.point import Point

#: A client raises a generation by this much, and so passes the raises that wait in a job's journal.
OUTSIDE_RAISE = VersionStep.ERASE // VersionStep.OUTSIDE


@dataclass(frozen=True)
class KeyHeader:
    """Formats 1 and 2 have only the generation."""

    generation: int = 0
    #: The version of the key's cutoff, which was written just before this.
    cutoff_version: int = 0
    #: The tenant's generation, which `generation` includes.
    tenant_generation: int = 0
    #: Whether the last raise was the tenant's, so that nobody has told the change feed about this key.
    inherited: bool = False

    @classmethod
    def read(cls, point: Point | None) -> KeyHeader:
        return cls(**orjson.loads(point.body)) if point else _UNRAISED

    def change(self, owner: str, version: int) -> Change:
        body = orjson.dumps(self).decode()
        return Change(key_header_id(owner), version, BOOKKEEPING, owner, body, frozenset(RAISED.tags))


_UNRAISED = KeyHeader()


def caught_up(owner: str, stored: Point | None, tenant: Point) -> Change | None:
    """A key's header once it includes its tenant's, or None if it does. Every writer works out the same."""
    header, wanted = KeyHeader.read(stored), KeyHeader.read(tenant).generation
    if (behind := wanted - header.tenant_generation) <= 0:
        return None
    header = replace(header, generation=header.generation + behind, tenant_generation=wanted, inherited=True)
    return header.change(owner, (stored.version if stored else 0) + behind * VersionStep.OUTSIDE)
