"""Free space. Qdrant's engine writes through mapped files, where a full disk kills the process outright."""

from __future__ import annotations

import shutil
from pathlib import Path

from flink_memory.errors import DiskFullError

#: What must be free for a store to be opened, or a local job to go on, in bytes.
LEAST_FREE = 48 << 20
#: What must be free for a write. It is more, so that a store which has filled its disk still opens.
FREE_FOR_WRITING = 96 << 20


def require_room(folder: Path, needed: int = LEAST_FREE) -> None:
    """Raise `DiskFullError` unless the disk of `folder`, which need not exist, has `needed` bytes free."""
    free = shutil.disk_usage(
        next(path for path in (folder, *folder.absolute().parents) if path.exists())
    ).free
    if free < needed:
        raise DiskFullError(
            f"The disk that holds {folder} is full: {free >> 20} MB are free, and {needed >> 20} MB are "
            "needed. Nothing is lost. Free some space, and try again."
        )
