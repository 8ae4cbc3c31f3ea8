"""When a key's timers fire. Each that is due gets a run of its own, ahead of the head of the key's inbox.

A timer is due before the key's first record that is dated at or after it, and when a bounded input ends.
Neither counts beyond the wall clock. For a key that has gone quiet, it is due once its wait has passed in
real time. No other key's timestamps count, and so no watermark does.
"""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from flink_memory.errors import InputError
from flink_memory.memory.txn.transaction import CLOCK_SKEW, Task
from flink_memory.memory.types.limits import MAX_METADATA_BYTES, checked_name
from flink_memory.memory.types.metadata import checked_json
from flink_memory.memory.types.timers import NEVER, Timer
from flink_memory.memory.types.times import micros, to_micros
from flink_memory.memory.writing import conversations
from flink_memory.runtime.formats import wire
from flink_memory.runtime.formats.key_state import KeyState, has_timers
from flink_memory.runtime.formats.wire import Request

#: An action's timer, and the feed's for a dated fact. `conversations` and `rereading` have the other kinds.
ACTION, DATE = "action", "date"
MAX_TIMERS = 1000
_LONGEST_WAIT = micros("36500d")
#: A key whose records arrive late, as in a backfill, must be quiet for as long as they were late before
#: the wall clock dates its memories, but for no more than this.
LONGEST_QUIET = micros("1d")


def set_for_action(
    state: KeyState,
    request: Request,
    name: str,
    after: timedelta | str | None,
    at: datetime | None,
    payload: Any,
) -> None:
    if after is not None and at is None:
        wait = micros(after)
    elif at is not None and after is None:
        wait = to_micros(at) - state.now
    else:
        raise InputError("Give a timer either after, such as '3d', or at.")
    if not 0 < wait <= _LONGEST_WAIT:
        raise InputError("A timer must be due after the time of the run that sets it, and within 100 years.")
    task = Task(ACTION, checked_name(name, "A timer's name"))
    if task not in state.timers and len(state.timers) >= MAX_TIMERS:
        raise InputError(f"A key has at most {MAX_TIMERS:,} timers. Reuse a name, or cancel some.")
    kept = checked_json(payload, "A timer's payload", MAX_METADATA_BYTES)
    state.timers[task] = Timer.after(wait, state.now, _came_due(request) or 1000 * request.arrival, kept)


def set_for_date(state: KeyState, request: Request, due: int) -> None:
    """A key has one such timer, whose run finds the next date."""
    quiet = request.kind == wire.EXPIRY or _came_due(request)
    timer = Timer(due, due if quiet else by_wall_clock(due, 1000 * request.arrival, state.now))
    state.memory_timers[Task(DATE, "")] = min(timer, state.memory_timers.get(Task(DATE, ""), timer))


def _came_due(request: Request) -> int | None:
    """For the run of a timer whose wait has passed in real time, when it did. The next counts from then."""
    if request.timer is None or request.timer.kind not in (ACTION, DATE):
        return None
    wall_time = KeyState.decode(request.state).all_timers[request.timer].wall_time
    return wall_time if wall_time <= 1000 * request.arrival else None


def by_wall_clock(moment: int, arrival: int, now: int) -> int:
    """When a moment has come for a quiet key, whose last run had that arrival and that event time."""
    return max(moment, arrival + min(max(arrival - now, 0), LONGEST_QUIET))


def run_before(request: Request) -> Request | None:
    """The run of the earliest timer that is due, if any is."""
    if request.kind not in (wire.RECORD, wire.ALARM) or not has_timers(request.state):
        return None
    state = KeyState.decode(request.state)
    due = [(timer.time, task) for task, timer in state.all_timers.items() if _is_due(task, timer, request)]
    if not due:
        return None
    time, task = min(due)
    # A conversation is read as of the key's latest record, as a background task would read it.
    timestamp = _millis(time if task.kind in (ACTION, DATE) else state.now) if state.event_time else None
    return replace(request, kind=wire.TIMER, timestamp=timestamp, payload=b"", timer=task)


def _is_due(task: Task, timer: Timer, request: Request) -> bool:
    arrival = 1000 * request.arrival
    ending = request.kind == wire.ALARM and request.timestamp == wire.END_OF_INPUT
    # A record from the future does not tell how long its key was silent. It does end a conversation, which
    # must be read before that record's clock lets it expire.
    misdated = request.kind == wire.RECORD and request.now > arrival + CLOCK_SKEW and task.kind == ACTION
    if misdated or (request.kind == wire.ALARM and not ending):
        return timer.wall_time <= arrival
    return (
        timer.wall_time == 0
        or timer.time <= min(request.now, arrival)
        or (ending and task.kind == conversations.OPEN)
    )


def alarms(before: bytes, after: bytes) -> tuple[int, int]:
    """A key's alarms, given its state around a run.

    The first is the earliest event time of a timer's outputs, which the output's watermark stays behind. The
    second is when to wake the key, by the wall clock.
    """
    if not has_timers(after):
        return (wire.NO_TIMER, wire.NO_TIMER) if has_timers(before) else (wire.SAME_TIMER, wire.SAME_TIMER)
    state = KeyState.decode(after)
    first_output = min((timer.time for timer in state.timers.values()), default=NEVER)
    return _millis(first_output), _millis(min(timer.wall_time for timer in state.all_timers.values()))


def _millis(moment: int) -> int:
    """Rounded up, so that a timer is due when its alarm comes."""
    return -(-moment // 1000)
