"""The one shard of Qdrant's engine that all the `EmbeddedQdrant` objects of a folder and a process share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, ClassVar

import qdrant_edge as edge

from flink_memory.errors import StoreInUseError
from flink_memory.loop import after_fork
from flink_memory.stores import disk
from flink_memory.stores.base import StoreInfo
from flink_memory.stores.hot import HotScopes
from flink_memory.stores.point import ORDER
from flink_memory.stores.schema import DENSE, EXPIRES_KEY, KEYWORD_SCAN, TERMS
from flink_memory.stores.shards import Shards

#: Only the engine's own flush trims the write-ahead log, which a load would otherwise replay in full.
_FLUSH_EVERY = 20_000
#: With so many bytes to spare, a write does not take the time to measure the shard's holes.
_PLENTY = 1 << 30


class Folder(Shards):
    """A locked folder. Only the loop's thread uses one, so it needs no lock within the process."""

    _held: ClassVar[dict[Path, Folder]] = {}

    def __init__(self, path: Path) -> None:
        super().__init__(path, "qdrant")
        self.holders = 0
        self.rebuilding = False
        self._unflushed = 0
        self._unsynced = True
        self.shard: edge.EdgeShard | None = None
        self.hot = HotScopes()
        #: Whether the shard has the indexes for sorted reads. One of format 1 gets them when it is rebuilt.
        self.sorts = False
        self._holes_take_room = False
        after_fork(self, Folder._leave_to_parent)

    def _leave_to_parent(self) -> None:
        self.inherited, self.shard = True, None
        self._held.pop(self.path, None)

    @classmethod
    def hold(cls, path: Path, *, make: bool) -> Folder | None:
        """Take a share of the folder. Without `make`, returns None where no store was ever begun."""
        folder = cls._held.get(path.resolve())
        if folder is None:
            folder = cls(path)
            if not folder.take(make=make):
                return None
            try:
                folder._load()
            except BaseException:
                folder.release()
                raise
            cls._held[folder.path] = folder
        if folder.rebuilding:
            raise StoreInUseError(f"The store at {path} is being rebuilt. Try again when that has finished.")
        folder.holders += 1
        return folder

    def leave(self) -> None:
        """Give a share back."""
        self.holders -= 1
        if self.holders == 0 and not self.inherited:
            del self._held[self.path]
            shard, self.shard = self.shard, None
            try:
                if shard is not None:
                    shard.close()
            finally:
                self.release()

    def require_room(self, more: int = 0) -> None:
        """For a write of `more` bytes, after which the store must still open."""
        needed = disk.FREE_FOR_WRITING + more
        if disk.free_space(self.path) < needed + _PLENTY:
            disk.require_room(self.path, needed + self._room_for_loading(self.path))

    def room_for_rebuild(self) -> int:
        """For a copy as large as the shard, which is written twice, and must open beside it."""
        return disk.FREE_FOR_WRITING + 2 * (disk.taken(self.path) + self._room_for_loading(self.path))

    def _room_for_loading(self, shards: Path) -> int:
        return disk.holes(shards) if self._holes_take_room else 0

    def new_shard(self, info: StoreInfo) -> tuple[Path, edge.EdgeShard]:
        """An empty shard and its place. It is a leftover until `switch` has taken it."""
        self.require_room()
        place = self.new()
        config = edge.EdgeConfig(
            vectors={DENSE: edge.EdgeVectorParams(info.dimensions, edge.Distance.Dot)},
            sparse_vectors={TERMS: edge.EdgeSparseVectorParams(full_scan_threshold=KEYWORD_SCAN)},
            # Searches are exact, so no graph is built.
            hnsw_config=edge.HnswIndexConfig(m=0, ef_construct=100, full_scan_threshold=10_000, payload_m=0),
            optimizers=edge.EdgeOptimizersConfig(default_segment_number=1),
            max_search_threads=1,
        )
        shard = edge.EdgeShard.create(str(place), config)
        indexes: dict[str, Any] = {
            "scope": edge.KeywordIndexParams(is_tenant=True),
            "owner": edge.KeywordIndexParams(),
            "tags": edge.KeywordIndexParams(),
            EXPIRES_KEY: edge.FloatIndexParams(),
            **{name: edge.IntegerIndexParams(lookup=False, range=True) for name in ORDER},
        }
        for field, schema in indexes.items():
            shard.update(edge.UpdateOperation.create_field_index(field, schema))
        return place, shard

    def switch(self, place: Path, shard: edge.EdgeShard, info: StoreInfo) -> None:
        """Make a new shard the live one, and delete the one before it."""
        self._flush(shard)
        try:
            self.adopt(place, info)
        finally:
            if self.live == place:  # The manifest names it, even if the disk has failed since.
                old, self.shard = self.shard, shard
                self.hot, self.sorts = HotScopes(), True
                if old is not None:
                    old.close()
        self.delete_leftovers()

    def note_written(self, shard: edge.EdgeShard, points: int) -> None:
        self._unsynced = True
        self._unflushed += points
        if self._unflushed >= _FLUSH_EVERY:
            self._flush(shard)

    def sync(self) -> None:
        """Make the changes so far durable. A load replays the log, so no other file has to reach the disk."""
        if self._unsynced and self.live:
            log = self.live / "wal"
            disk.sync(*(log / name for name in os.listdir(log) if name.startswith(("open-", "closed-"))))
            self._unsynced = False

    def _flush(self, shard: edge.EdgeShard) -> None:
        shard.flush()
        self._unflushed = 0

    def _load(self) -> None:
        self._holes_take_room = disk.reading_fills_holes(self.path)
        if self.live is None:
            return
        if not (self.live / "segments").is_dir():
            raise self.lost_shard()
        disk.require_room(self.path, disk.LEAST_FREE + self._room_for_loading(self.live))
        self.shard = edge.EdgeShard.load(str(self.live))
        self.sync()  # A killed holder may not have, and its writes are about to be read.
        self.sorts = set(ORDER) <= set(map(str, self.shard.info().payload_schema))
        self.delete_leftovers()
