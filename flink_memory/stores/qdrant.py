"""What `clazz: qdrant` means in a job file."""

from __future__ import annotations

import difflib
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

from flink_memory.errors import ConfigError
from flink_memory.stores.base import VectorStore


def qdrant(
    path: str | os.PathLike[str] | None = None, url: str | Sequence[str] | None = None, **options: Any
) -> VectorStore:
    """Make a Qdrant store, embedded or on a server. This is what `clazz: qdrant` calls.

    Args:
        path: The folder of an embedded store.
        url: The REST address of a server, or a list of those of a cluster's nodes.
        **options: The other arguments of `EmbeddedQdrant` for `path`, or of `QdrantServer` for `url`.

    Returns:
        The store, which is not open yet. A `MemoryClient` or a job opens it.

    Raises:
        ConfigError: Both of `path` and `url` are given, or neither is, or an option is unknown or wrong.

    Example:
        ```python
        from flink_memory.stores.qdrant import qdrant

        embedded = qdrant(path="memory")
        shared = qdrant(url="http://localhost:6333", collection="assistant")
        ```
    """
    if (path is None) == (url is None):
        raise ConfigError("A Qdrant store needs exactly one of `path` (a folder) and `url` (a server).")
    if url is None:
        from flink_memory.stores.embedded import EmbeddedQdrant
        from flink_memory.stores.shared import Shared

        return Shared(_build(EmbeddedQdrant, path=path, **options))
    from flink_memory.stores.server import QdrantServer

    return _build(QdrantServer, url=url, **options)


def _build(store: Callable[..., VectorStore], /, **options: Any) -> VectorStore:
    place, *known = inspect.signature(store).parameters
    for name in options:
        if name != place and name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean `{nearest[0]}`?" if nearest else f"It takes: {', '.join(known)}."
            raise ConfigError(f"A Qdrant store with `{place}` has no option `{name}`. {advice}")
    return store(**options)
