"""The folder of an embedded store, whatever its engine: its lock, its manifest, and the engine's shards.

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
from typing import Any

import filelock

from flink_memory.errors import ConfigError, StoreError, StoreInUseError
from flink_memory.loop import after_fork
from flink_memory.stores import disk
from flink_memory.stores.base import FORMAT, StoreInfo
from flink_memory.stores.schema import info_of

MANIFEST = "store.json"
_DRAFT = "store.json.new"
_LOCK = "store.lock"
_SHARED_WITH_GROUP = stat.S_ISGID | stat.S_IWGRP
_is_shard = re.compile(r"shard-[0-9a-f]{32}").fullmatch
#: As a `Path`, an address has lost its second slash. A folder of its name would show its password.
is_address = re.compile(r"(https?|postgres(ql)?(\+\w+)?):/").match


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or not str(path).strip():
        raise ConfigError("An embedded store needs `path`, the name of its folder.")
    if is_address(str(path)):
        raise ConfigError("`path` names a folder. Give a server's address as `url`.")
    return Path(path).expanduser()


def engine_at(path: Path) -> str:
    """The `clazz` of the store in a folder, which is the default one unless its manifest names another."""
    try:
        return str(json.loads((path / MANIFEST).read_bytes())["engine"])
    except (OSError, ValueError, LookupError, TypeError):
        return "qdrant"


class Shards:
    """One object at a time holds a folder, in this process or any other."""

    def __init__(self, path: Path, engine: str) -> None:
        self.path, self._engine = path.resolve(), engine
        #: What the store is for, and its live shard. Both are None until it has been created.
        self.info: StoreInfo | None = None
        self.live: Path | None = None
        #: Whether this is a forked process's copy of a folder that its parent holds.
        self.inherited = False
        self._lock = filelock.FileLock(self.path / _LOCK, thread_local=False)
        after_fork(self, lambda shards: setattr(shards, "inherited", True))

    def take(self, *, make: bool) -> bool:
        """Lock the folder. Without `make`, returns False where no store was ever begun."""
        if not _begun(self.path) and not make:
            return False
        disk.require_room(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StoreInUseError(
                f"Another process holds the embedded store at {self.path}. Stop the job or script that holds "
                "it, or use a store on a server (`url` instead of `path`), which many processes can share."
            ) from None
        try:
            self._keep_others_out()
            if (self.path / MANIFEST).exists():
                self._read_manifest()
            elif not (self.path / _DRAFT).exists() and any(map(_is_shard, os.listdir(self.path))):
                raise StoreError(
                    f"The store at {self.path} has lost its {MANIFEST}. Restore it from a backup."
                )
        except BaseException:
            self.release()
            raise
        return True

    def release(self) -> None:
        if not self.inherited:
            self._lock.release()

    def new(self) -> Path:
        """An empty shard. It is a leftover until `adopt` has taken it."""
        (self.path / _DRAFT).touch()
        (shard := self.path / f"shard-{uuid.uuid4().hex}").mkdir()
        self._keep_others_out()
        return shard

    def adopt(self, shard: Path, info: StoreInfo) -> None:
        """Make a shard the live one. The one before it becomes a leftover."""
        engine = {} if self._engine == "qdrant" else {"engine": self._engine}
        with open(self.path / _DRAFT, "w", encoding="utf-8") as draft:
            json.dump({**dataclasses.asdict(info), "shard": shard.name, **engine}, draft, indent=2)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(self.path / _DRAFT, self.path / MANIFEST)
        self.live, self.info = shard, info
        disk.sync(self.path)

    def raise_format(self) -> None:
        """Come before a write, so that an earlier release refuses the store that it could not read."""
        if self.info and self.live and self.info.format < FORMAT:
            self.adopt(self.live, dataclasses.replace(self.info, format=FORMAT))

    def delete_leftovers(self) -> None:
        """Call this only once the live shard has been found to be sound."""
        for entry in self.path.iterdir():
            if _is_shard(entry.name) and entry != self.live:
                shutil.rmtree(entry)
        (self.path / _DRAFT).unlink(missing_ok=True)

    def lost_shard(self) -> StoreError:
        return StoreError(f"The store at {self.path} has lost its shard folder. Restore it from a backup.")

    def _read_manifest(self) -> None:
        try:
            manifest: Any = json.loads((self.path / MANIFEST).read_bytes())
        except ValueError:
            manifest = None
        self.info = info_of(manifest, f"The folder {self.path}")
        if (engine := engine_at(self.path)) != self._engine:
            raise StoreError(
                f"The folder {self.path} holds a {engine} store, and not a {self._engine} one. "
                f"Give it `clazz: {engine}`, or choose another folder."
            )
        if not _is_shard(name := str(manifest.get("shard"))):
            raise self.lost_shard()
        self.live = self.path / name

    def _keep_others_out(self) -> None:
        """An engine makes its files by the umask, so the folders above them are closed instead.

        Each shard's is closed too, since the store's own may be somebody else's, as the top of a volume is. A
        folder that is set up for a group to write in stays open to that group.
        """
        shared = self.path.stat().st_mode & _SHARED_WITH_GROUP == _SHARED_WITH_GROUP
        others = stat.S_IRWXO if shared else stat.S_IRWXO | stat.S_IRWXG
        for folder in (self.path, *(entry for entry in self.path.iterdir() if _is_shard(entry.name))):
            mode = stat.S_IMODE(folder.stat().st_mode)
            if mode & others and not mode & stat.S_ISVTX:  # A sticky folder is everybody's, as /tmp is.
                # Only its owner can, and does so when it opens it.
                with contextlib.suppress(PermissionError):
                    folder.chmod(mode & ~others)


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
