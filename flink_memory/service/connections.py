"""Keeps callers that stall from using up a server's connections. The API and the inspector both use it."""

from __future__ import annotations

import contextlib
import resource
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

#: Seconds in which a caller must send a whole request, or read a whole answer.
PATIENCE = 60.0
#: Open files that are left for the store, the models, and connections that are just being accepted.
_OTHER_FILES = 256


class Connections:
    """A server's open connections, for any thread.

    At each moment, either the server works for a connection, or it waits for the caller. Only the second kind
    is ever dropped: after `PATIENCE`, or when a new one needs its place and it has waited the longest.
    """

    def __init__(self, most: int) -> None:
        allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
        if allowed < most + _OTHER_FILES:
            allowed = min(most + _OTHER_FILES, ceiling)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, ceiling))
        self.most = min(most, max(allowed - _OTHER_FILES, allowed // 4))
        self._drops: dict[Hashable, Callable[[], None]] = {}
        self._waiting_since: OrderedDict[Hashable, float] = OrderedDict()
        self._lock = threading.RLock()

    def opened(self, connection: Hashable, drop: Callable[[], None]) -> None:
        with self._lock:
            self._drops[connection] = drop
            self.waits(connection)
            if len(self._drops) > self.most:
                self._drop_first()

    def works(self, connection: Hashable) -> None:
        with self._lock:
            self._waiting_since.pop(connection, None)

    def waits(self, connection: Hashable) -> None:
        with self._lock:
            self.works(connection)
            if connection in self._drops:
                self._waiting_since[connection] = time.monotonic()

    def closed(self, connection: Hashable) -> None:
        with self._lock:
            self.works(connection)
            self._drops.pop(connection, None)

    def drop_stalled(self) -> None:
        overdue = time.monotonic() - PATIENCE
        with self._lock:
            while self._waiting_since and next(iter(self._waiting_since.values())) < overdue:
                self._drop_first()

    def _drop_first(self) -> None:
        with contextlib.suppress(OSError):
            self._drops.pop(self._waiting_since.popitem(last=False)[0])()
