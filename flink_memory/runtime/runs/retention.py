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
from flink_memory.runtime.runs.timers import by_wall_clock

_SECOND = 10**6
RETRY_AFTER = 3600 * _SECOND


async def expire(run: Run, request: Request, options: Options) -> None:
    """Erase what has expired. This comes first in a run, and is a part of its transaction."""
    state, clock = run.state, min(request.now, 1000 * request.arrival)
    timed_out = request.kind == wire.EXPIRY and request.timestamp is not None
    if request.kind not in (wire.RECORD, wire.TIMER) and not timed_out:
        return
    if (ends := _short_term_end(state, options)) is not None and ends <= clock:
        state.short_term.clear()
    if not timed_out:
        # A timer does not renew what a record has left.
        if state.last_seen is None or request.kind == wire.RECORD or not state.short_term:
            state.last_seen = max(clock, state.last_seen or clock)
        if options.short_term_ttl is None:
            state.last_seen = None
        # A record that is dated earlier may still come, and must find what held at its time.
        clock = min(clock, 1000 * request.watermark)
    if not run.has_memory:
        state.next_expiry = None
    elif timed_out or (state.next_expiry is not None and state.next_expiry <= clock):
        state.next_expiry = await expiry.expire(run.transaction(), clock)


def timer(run: Run, request: Request, options: Options) -> int:
    """The key's timer after a run."""
    ends = [end for end in (run.state.next_expiry, _short_term_end(run.state, options)) if end is not None]
    unchanged = not run.forgotten and run.state.next_expiry == run.expiry_before
    if unchanged and (
        request.kind == wire.ALARM or (request.kind == wire.EXPIRY and request.timestamp is None)
    ):
        return wire.SAME_TIMER
    if not ends:
        return wire.NO_TIMER if run.had_timer or run.forgotten else wire.SAME_TIMER
    arrival = 1000 * request.arrival
    return _due(by_wall_clock(min(ends), arrival, arrival if request.kind == wire.EXPIRY else run.state.now))


def retry_timer(request: Request) -> int:
    """The key's timer after a run that failed. A timer whose own run failed is set again."""
    return _due(1000 * request.arrival + RETRY_AFTER) if request.kind == wire.EXPIRY else wire.SAME_TIMER


def _short_term_end(state: KeyState, options: Options) -> int | None:
    if not state.short_term or state.last_seen is None or options.short_term_ttl is None:
        return None
    return state.last_seen + int(options.short_term_ttl * _SECOND)


def _due(moment: int) -> int:
    """Rounded up to a second, so that most runs leave the timer as it is."""
    return -(-moment // _SECOND) * 1000
