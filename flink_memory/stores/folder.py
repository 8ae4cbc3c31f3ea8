"""The folder of an embedded store: its lock, its manifest, and the one shard that a process shares.

`store.json` names the live shard, and is replaced in one step. So a shard is either complete and named
there, or is a leftover of an interrupted creation or rebuild, which the next holder deletes. The draft
of the manifest appears before a new shard does, which tells an unfinished store from a damaged one.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import shutil
import stat
import uuid
from pathlib import Path
from typing import Any, ClassVar

import filelock
import qdrant_edge as edge

from flink_memory.errors import StoreError, StoreInUseError
from flink_memory.loop import after_fork
from flink_memory.stores import disk
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.hot import HotScopes
from flink_memory.stores.point import ORDER
from flink_memory.stores.schema import DENSE, EXPIRES_KEY, KEYWORD_SCAN, TERMS, info_of
from flink_memory.stores.sharing import Host

MANIFEST = "store.json"
_DRAFT = "store.json.new"
_LOCK = "store.lock"
#: Only the engine's own flush trims the write-ahead log, which a load would otherwise replay in full.
_FLUSH_EVERY = 20_000
#: With so many bytes to spare, a write does not take the time to measure the shard's holes.
_PLENTY = 1 << 30
_SHARED_WITH_GROUP = stat.S_ISGID | stat.S_IWGRP
_is_shard = re.compile(r"shard-[0-9a-f]{32}").fullmatch


class Folder:
    """A locked folder. Only the loop's thread uses one, so it needs no lock within the process."""

    _held: ClassVar[dict[Path, Folder]] = {}

    def __init__(self, path: Path) -> None:
        self.path = path
        self.holders = 0
        self.rebuilding = False
        self._unflushed = 0
        self._unsynced = True
        self.info: StoreInfo | None = None
        self.shard: edge.EdgeShard | None = None
        self.hot = HotScopes()
        #: Whether the shard has the indexes for sorted reads. One of format 1 gets them when it is rebuilt.
        self.sorts = False
        self._live = ""
        self._holes_take_room = disk.reading_fills_holes(path)
        #: What answers other processes, and those of the holders that `shared_folder` manages.
        self.host: Host | None = None
        self.stores: set[Any] = set()
        self._lock = filelock.FileLock(path / _LOCK, thread_local=False)
        #: Whether this is a forked process's copy of a folder that its parent holds.
        self.inherited = False
        after_fork(self, Folder._leave_to_parent)

    def _leave_to_parent(self) -> None:
        self.inherited, self.shard = True, None
        self._held.pop(self.path, None)

    @classmethod
    def hold(cls, path: Path, *, make: bool, hosts: bool = False) -> Folder | None:
        """Take a share of the folder. Without `make`, returns None where no store was ever begun."""
        path = path.resolve()
        folder = cls._held.get(path)
        if folder is None:
            if not _begun(path) and not make:
                return None
            disk.require_room(path)
            path.mkdir(parents=True, exist_ok=True)
            folder = cls(path)
            folder._load(hosts)
            cls._held[path] = folder
        if folder.rebuilding:
            raise StoreInUseError(f"The store at {path} is being rebuilt. Try again when that has finished.")
        folder.holders += 1
        return folder

    @classmethod
    def is_held_here(cls, path: Path) -> bool:
        return path.resolve() in cls._held

    def release(self) -> None:
        self.holders -= 1
        if self.holders == 0 and not self.inherited:
            del self._held[self.path]
            shard, self.shard = self.shard, None
            try:
                if shard is not None:
                    shard.close()
            finally:
                self._unlock()

    def _unlock(self) -> None:
        if self.host:
            self.host.close()
        self._lock.release()

    def require_room(self, more: int = 0) -> None:
        """For a write of `more` bytes, after which the store must still open."""
        needed = disk.FREE_FOR_WRITING + more
        if disk.free_space(self.path) < needed + _PLENTY:
            disk.require_room(self.path, needed + self._room_for_loading(self.path))

    def _room_for_loading(self, shards: Path) -> int:
        return disk.holes(shards) if self._holes_take_room else 0

    def _keep_others_out(self) -> None:
        """The engine makes its files by the umask, so the folders above them are closed instead.

        Each shard's is closed too, since the store's own may be somebody else's, as the top of a volume is. A
        folder that is set up for a group to write in stays open to that group.
        """
        shared = self.path.stat().st_mode & _SHARED_WITH_GROUP == _SHARED_WITH_GROUP
        others = stat.S_IRWXO if shared else stat.S_IRWXO | stat.S_IRWXG
        for folder in (self.path, *(entry for entry in self.path.iterdir() if _is_shard(entry.name))):
            mode = stat.S_IMODE(folder.stat().st_mode)
            if mode & others and not mode & stat.S_ISVTX:  # A sticky folder is everybody's, as /tmp is.
                with contextlib.suppress(
                    PermissionError
                ):  # Only its owner can, and does so when it opens it.
                    folder.chmod(mode & ~others)

    def new_shard(self, info: StoreInfo) -> tuple[str, edge.EdgeShard]:
        """An empty shard and its name. It is a leftover until `adopt` has taken it."""
        self.require_room()
        name = f"shard-{uuid.uuid4().hex}"
        (self.path / _DRAFT).touch()
        (self.path / name).mkdir()
        self._keep_others_out()
        config = edge.EdgeConfig(
            vectors={DENSE: edge.EdgeVectorParams(info.dimensions, edge.Distance.Dot)},
            sparse_vectors={TERMS: edge.EdgeSparseVectorParams(full_scan_threshold=KEYWORD_SCAN)},
            # Searches are exact, so no graph is built.
            hnsw_config=edge.HnswIndexConfig(m=0, ef_construct=100, full_scan_threshold=10_000, payload_m=0),
            optimizers=edge.EdgeOptimizersConfig(default_segment_number=1),
            max_search_threads=1,
        )
        shard = edge.EdgeShard.create(str(self.path / name), config)
        indexes: dict[str, Any] = {
            "scope": edge.KeywordIndexParams(is_tenant=True),
            "owner": edge.KeywordIndexParams(),
            "tags": edge.KeywordIndexParams(),
            EXPIRES_KEY: edge.FloatIndexParams(),
            **{name: edge.IntegerIndexParams(lookup=False, range=True) for name in ORDER},
        }
        for field, schema in indexes.items():
            shard.update(edge.UpdateOperation.create_field_index(field, schema))
        return name, shard

    def adopt(self, name: str, shard: edge.EdgeShard, info: StoreInfo) -> None:
        """Make a new shard the live one, and delete the one before it."""
        self._flush(shard)
        self._write_manifest(name, info)
        old, self.shard, self.info, self._live = self.shard, shard, info, name
        self.hot, self.sorts = HotScopes(), True
        disk.sync(self.path)
        if old is not None:
            old.close()
        self.delete_leftovers()

    def raise_format(self) -> None:
        """Come before a write, so that an earlier release refuses the store that it could not read."""
        if self.info and self._live and self.info.format < FORMAT:
            raised = dataclasses.replace(self.info, format=FORMAT)
            self._write_manifest(self._live, raised)
            self.info = raised

    def _write_manifest(self, shard_name: str, info: StoreInfo) -> None:
        with open(self.path / _DRAFT, "w", encoding="utf-8") as draft:
            json.dump({**dataclasses.asdict(info), "shard": shard_name}, draft, indent=2)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(self.path / _DRAFT, self.path / MANIFEST)

    def note_written(self, shard: edge.EdgeShard, points: int) -> None:
        self._unsynced = True
        self._unflushed += points
        if self._unflushed >= _FLUSH_EVERY:
            self._flush(shard)

    def sync(self) -> None:
        """Make the changes so far durable. A load replays the log, so no other file has to reach the disk."""
        if self._unsynced:
            log = self.path / self._live / "wal"
            disk.sync(*(log / name for name in os.listdir(log) if name.startswith(("open-", "closed-"))))
            self._unsynced = False

    def _flush(self, shard: edge.EdgeShard) -> None:
        shard.flush()
        self._unflushed = 0

    def delete_leftovers(self) -> None:
        for entry in self.path.iterdir():
            if _is_shard(entry.name) and entry.name != self._live:
                shutil.rmtree(entry)
        (self.path / _DRAFT).unlink(missing_ok=True)

    def _load(self, hosts: bool) -> None:
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StoreInUseError(
                f"Another process holds the embedded store at {self.path}. Stop the job that holds it, "
                "or use a Qdrant server (`url` instead of `path`), which many processes can share."
            ) from None
        try:
            self._keep_others_out()
            # For as long as the lock is held, so that others can tell a host that is loading from no host.
            self.host = Host(self.path) if hosts else None
            if (self.path / MANIFEST).exists():
                self._load_shard()
            elif not (self.path / _DRAFT).exists() and any(map(_is_shard, os.listdir(self.path))):
                raise StoreError(
                    f"The store at {self.path} has lost its {MANIFEST}. Restore it from a backup."
                )
        except BaseException:
            self._unlock()
            raise

    def _load_shard(self) -> None:
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
        except ValueError:
            manifest = None
        self.info = info_of(manifest, f"The folder {self.path}")
        self._live = str(manifest.get("shard"))
        if not _is_shard(self._live) or not (self.path / self._live / "segments").is_dir():
            raise StoreError(f"The store at {self.path} has lost its shard folder. Restore it from a backup.")
        disk.require_room(self.path, disk.LEAST_FREE + self._room_for_loading(self.path / self._live))
        self.shard = edge.EdgeShard.load(str(self.path / self._live))
        self.sync()  # A killed holder may not have, and its writes are about to be read.
        self.sorts = set(ORDER) <= set(map(str, self.shard.info().payload_schema))
        self.delete_leftovers()


def _begun(path: Path) -> bool:
    """Whether a store was begun at `path`. Refuses a place that holds something else."""
    if not path.exists():
        return False
    if not path.is_dir():
        raise StoreError(f"{path} is a file, but an embedded store is a folder. Choose another `path`.")
    # Hidden files and lost+found are what file managers, Git and fresh volumes put in an empty folder.
    names = {name for name in os.listdir(path) if not name.startswith(".") and name != "lost+found"}
    if MANIFEST in names:
        return True
    others = sorted(name for name in names - {_LOCK, _DRAFT} if not _is_shard(name))
    if others:
        raise StoreError(
            f"The folder {path} holds other things, such as {others[0]!r}, and no flink-memory store. "
            "Choose a new or empty folder."
        )
    return bool(names)
