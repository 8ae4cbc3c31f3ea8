"""What Flink keeps for a key between runs, besides its inbox and journal."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgpack

from flink_memory.errors import RestoreError
from flink_memory.memory.txn.transaction import Task

#: The version of the state's bytes, as written by this release.
FORMAT = 2


@dataclass(slots=True)
class KeyState:
    #: The key's generation when this was saved. Once the key is forgotten, older state is dropped.
    generation: int = 0
    short_term: dict[str, bytes] = field(default_factory=dict)
    tasks: dict[Task, None] = field(default_factory=dict)
    #: The clock of the key's latest record, which background work goes by, and whether it is event time.
    now: int = 0
    event_time: bool = False
    #: When the first of the key's memories expires, as far as this job knows.
    next_expiry: int | None = None
    #: The time of the key's latest record, from which `short-term-ttl` counts. None without that option.
    last_seen: int | None = None

    def encode(self) -> bytes:
        """Java reads the second byte, to know whether there is background work."""
        if self.is_empty:
            return b""
        clock = (self.now, self.event_time) if self.tasks else (0, False)
        times = (*clock, self.next_expiry, self.last_seen if self.short_term else None)
        fields = (self.generation, self.short_term, list(self.tasks), *times)
        return bytes([FORMAT, bool(self.tasks)]) + msgpack.packb(fields)

    @classmethod
    def decode(cls, data: bytes) -> KeyState:
        """Format 1 ends before `next_expiry`."""
        if not data:
            return cls()
        if data[0] > FORMAT:
            raise RestoreError(f"This state has format {data[0]}, from a later flink-memory. Upgrade to it.")
        generation, short_term, tasks, *times = msgpack.unpackb(data[2:])
        return cls(generation, short_term, {Task(*task): None for task in tasks}, *times)

    @property
    def is_empty(self) -> bool:
        return not self.short_term and not self.tasks and self.next_expiry is None
