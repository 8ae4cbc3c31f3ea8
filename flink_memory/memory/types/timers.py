"""A time at which something is to be done for a key."""

from __future__ import annotations

from typing import Any, NamedTuple

#: Later than any time, and still a whole number for Flink.
NEVER = 2**62


class Timer(NamedTuple):
    """Times are microseconds since 1970."""

    #: The event time at which it is due.
    time: int
    #: The real time at which it is due if no record of its key has come to say so, and 0 for at once.
    wall_time: int
    payload: Any = None

    @classmethod
    def after(cls, wait: int | None, now: int, arrival: int, payload: Any = None) -> Timer:
        """Set by a run of that event time and that real time. With no `wait`, it is for the input's end."""
        return cls(NEVER, NEVER, payload) if wait is None else cls(now + wait, arrival + wait, payload)

    @property
    def is_for_the_end(self) -> bool:
        return self.time == NEVER
