"""The *fence*: one point by which a rebuild keeps writers out of the store that it is copying.

Afterwards it names the embedding model, so that a process which still has the earlier one stops.
"""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass, replace

import orjson

from flink_memory.errors import StoreError, StoreUnavailableError
from flink_memory.memory.storage.ids import point_id
from flink_memory.memory.txn.engine import Engine
from flink_memory.stores.base import CHANGING
from flink_memory.stores.point import Point

FENCE_ID = point_id("rebuild")
#: For how many seconds a fence stands, unless its rebuild renews it.
LEASE = 15.0


@dataclass(frozen=True)
class Fence:
    """A store that was never rebuilt has one of version 0."""

    version: int = 0
    embedding_model: str = ""
    #: By the wall clock, in seconds.
    until: float = 0
    nonce: str = ""

    @classmethod
    def read(cls, point: Point | None) -> Fence:
        return cls(**orjson.loads(point.body)) if point else _NONE

    def next(self, embedding_model: str, *, stands: bool, step: int = 1) -> Fence:
        until, nonce = time.time() + LEASE if stands else 0, secrets.token_hex(8)
        return replace(
            self, version=self.version + step, embedding_model=embedding_model, until=until, nonce=nonce
        )

    def point(self) -> Point:
        return Point(FENCE_ID, self.version, CHANGING, CHANGING, orjson.dumps(self).decode())

    @property
    def stands(self) -> bool:
        return time.time() < self.until

    def admits(self, embedding_model: str) -> bool:
        return self.embedding_model in ("", embedding_model)

    def check_model(self, engine: Engine) -> None:
        """An engine that makes no vectors may have any model."""
        if engine.dimensions is not None and not self.admits(engine.encoder.vectors_name):
            raise StoreError(
                f"`reindex` has moved the store to the embedding model {self.embedding_model!r}, "
                f"and this process still has {engine.embedder.name!r}. Start it again with the new model."
            )

    def check_writing(self, engine: Engine) -> None:
        self.check_model(engine)
        if self.stands:
            raise StoreUnavailableError(
                "`purge` or `reindex` is rebuilding the store, which takes no write until that has ended."
            )


_NONE = Fence()
