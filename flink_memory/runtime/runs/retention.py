"""When a key's expired memories are erased. Only the key's own records and the wall clock decide it.

A record erases what has expired by its own time, or by its arrival if it is dated later than that. For
a key that has gone quiet, one timer does the same by the wall clock. Times here are microseconds, except
for those of timers and requests, which are Flink's milliseconds.
"""

from __future__ import annotations

from flink_memory.config.options import Options
from flink_memory.memory.txn import expiry
from flink_memory.runtime.formats import wire
from flink_memory.runtime.formats.key_state import KeyState
from flink_memory.runtime.formats.wire import Request
from flink_memory.runtime.runs.run import Run

_SECOND = 10**6
#: A key whose records arrive late, as in a backfill, must be quiet for as long as they were late before
#: the wall clock counts, but for no more than this.
LONGEST_QUIET = 86_400 * _SECOND
_RETRY_AFTER = 3600 * _SECOND


async def expire(run: Run, request: Request, options: Options) -> None:
    """Erase what has expired. This comes first in a run, and is a part of its transaction."""
    state, clock = run.state, min(request.now, 1000 * request.arrival)
    timed_out = request.kind == wire.EXPIRY and request.timestamp is not None
    if request.kind != wire.RECORD and not timed_out:
        return
    if (ends := _short_term_end(state, options)) is not None and ends <= clock:
        state.short_term.clear()
    if request.kind == wire.RECORD:
        seen = clock if state.last_seen is None else max(clock, state.last_seen)
        state.last_seen = None if options.short_term_ttl is None else seen
        # A record that is dated earlier may still come, and must find what held at its time.
        clock = min(clock, 1000 * request.watermark)
    if not run.has_memory:
        state.next_expiry = None
    elif timed_out or (state.next_expiry is not None and state.next_expiry <= clock):
        state.next_expiry = await expiry.expire(run.transaction(), clock)


def timer(run: Run, request: Request, options: Options) -> int:
    """The key's timer after a run."""
    ends = [end for end in (run.state.next_expiry, _short_term_end(run.state, options)) if end is not None]
    if request.kind == wire.EXPIRY and request.timestamp is None and not run.forgotten:
        return wire.SAME_TIMER
    if not ends:
        return wire.NO_TIMER if run.had_timer or run.forgotten else wire.SAME_TIMER
    arrival = 1000 * request.arrival
    lateness = 0 if request.kind == wire.EXPIRY else max(arrival - run.state.now, 0)
    return _due(max(min(ends), arrival + min(lateness, LONGEST_QUIET)))


def retry_timer(request: Request) -> int:
    """The key's timer after a run that failed. A timer whose own run failed is set again."""
    return _due(1000 * request.arrival + _RETRY_AFTER) if request.kind == wire.EXPIRY else wire.SAME_TIMER


def _short_term_end(state: KeyState, options: Options) -> int | None:
    if not state.short_term or state.last_seen is None or options.short_term_ttl is None:
        return None
    return state.last_seen + int(options.short_term_ttl * _SECOND)


def _due(moment: int) -> int:
    """Rounded up to a second, so that most runs leave the timer as it is."""
    return -(-moment // _SECOND) * 1000
