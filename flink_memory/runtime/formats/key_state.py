"""What Flink keeps for a key between runs, besides its inbox and journal."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgpack

from flink_memory.errors import RestoreError
from flink_memory.memory.txn.transaction import Task
from flink_memory.memory.types.timers import Timer

#: The version of the state's bytes, as written by this release.
FORMAT = 2
#: The bits of the second byte, of which Java reads two. A derived state holds nothing that an action has set.
_TASKS, _TIMERS, _DERIVED = 1, 2, 4


def has_tasks(state: bytes) -> bool:
    return bool(state and state[1] & _TASKS)


def has_timers(state: bytes) -> bool:
    return bool(state and state[1] & _TIMERS)


@dataclass(slots=True)
class KeyState:
    #: The key's generation when this was saved. Once the key is forgotten, older state is dropped.
    generation: int = 0
    short_term: dict[str, bytes] = field(default_factory=dict)
    tasks: dict[Task, None] = field(default_factory=dict)
    #: The clock of the key's latest record, which tasks and timers go by, and whether it is event time.
    now: int = 0
    event_time: bool = False
    #: When the first of the key's memories expires, as far as this job knows.
    next_expiry: int | None = None
    #: The time of the key's latest record, from which `short-term-ttl` counts. None without that option.
    last_seen: int | None = None
    #: The timers of actions, and those of the long-term memory, which its transaction changes.
    timers: dict[Task, Timer] = field(default_factory=dict)
    memory_timers: dict[Task, Timer] = field(default_factory=dict)

    def encode(self) -> bytes:
        if self.is_empty:
            return b""
        clock = (self.now, self.event_time) if self.has_work else (0, False)
        times = (*clock, self.next_expiry, self.last_seen if self.short_term else None)
        timers = (list(self.timers.items()), list(self.memory_timers.items()))
        fields = (self.generation, self.short_term, list(self.tasks), *times, *timers)
        derived = not self.short_term and not self.timers
        bits = _TASKS * bool(self.tasks) | _TIMERS * any(timers) | _DERIVED * derived
        return bytes([FORMAT, bits]) + msgpack.packb(fields)

    @classmethod
    def decode(cls, data: bytes) -> KeyState:
        """Format 1 ends before `next_expiry`."""
        if not data:
            return cls()
        if data[0] > FORMAT:
            raise RestoreError(f"This state has format {data[0]}, from a later flink-memory. Upgrade to it.")
        generation, short_term, tasks, *rest = msgpack.unpackb(data[2:])
        timers = ({Task(*task): Timer(*timer) for task, timer in listed} for listed in rest[4:])
        return cls(generation, short_term, {Task(*task): None for task in tasks}, *rest[:4], *timers)

    @property
    def all_timers(self) -> dict[Task, Timer]:
        return self.timers | self.memory_timers

    @property
    def has_work(self) -> bool:
        return bool(self.tasks or self.timers or self.memory_timers)

    @property
    def is_empty(self) -> bool:
        return not self.short_term and not self.has_work and self.next_expiry is None
