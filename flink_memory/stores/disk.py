"""Free space, and syncing. Qdrant's engine writes through mapped files, so a full disk kills the process."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
from pathlib import Path

from flink_memory.errors import DiskFullError

#: What must be free for a store to be opened, or a local job to go on, in bytes.
LEAST_FREE = 48 << 20
#: What must be free for a write. It is more, so that a store which has filled its disk still opens.
FREE_FOR_WRITING = 96 << 20
#: The folders of a shard whose files the engine reads only as far as they were written.
_READ_IN_PART = {"wal", "payload_storage"}


def sync(*paths: Path) -> None:
    """Wait until the disk has these files and folders."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fdatasync(descriptor)
        finally:
            os.close(descriptor)


def free_space(folder: Path) -> int:
    """The bytes that are free on the disk of `folder`, which need not exist."""
    return shutil.disk_usage(
        next(path for path in (folder, *folder.absolute().parents) if path.exists())
    ).free


def reading_fills_holes(folder: Path) -> bool:
    """Whether reading a mapped sparse file takes space, as on a tmpfs and on whatever is laid over one."""
    with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        file.truncate(mmap.PAGESIZE)
        before = os.fstat(file.fileno()).st_blocks
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped.read_byte()
        return os.fstat(file.fileno()).st_blocks > before


def taken(folder: Path) -> int:
    """The bytes of the disk that the folder's files take."""
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))


def holes(folder: Path) -> int:
    """The bytes that loading the folder's shards may read, and that have no place on the disk yet."""
    total = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = set(folders) - _READ_IN_PART
        for name in files:
            found = os.stat(os.path.join(parent, name))
            total += max(found.st_size - 512 * found.st_blocks, 0)
    return total


def require_room(folder: Path, needed: int = LEAST_FREE) -> None:
    """Raise `DiskFullError` unless the disk of `folder` has `needed` bytes free."""
    free = free_space(folder)
    if free < needed:
        raise DiskFullError(
            f"The disk that holds {folder} is full: {free >> 20} MB are free, and {needed >> 20} MB are "
            "needed for the next step. Nothing is lost. Free some space, and try again."
        )
