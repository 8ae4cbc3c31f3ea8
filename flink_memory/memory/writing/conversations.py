"""The option `extract_after`: which conversation a message belongs to, and when that is over.

The messages wait in their set, marked with the id of their conversation's first one. Flink's state has a
timer for the conversation that is still open, and another while any that is over has yet to be read.
"""

from __future__ import annotations

from typing import NamedTuple

from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.txn.transaction import Task, Transaction
from flink_memory.memory.types.settings import MAX_CONVERSATION
from flink_memory.memory.types.timers import Timer
from flink_memory.memory.types.times import micros

#: Kinds of timer, each for one set.
OPEN, OVER = "conversation", "conversation over"
#: A message that is late by more starts a conversation: else all would join one with a mistyped year.
_LATEST = micros("1d")


class Conversation(NamedTuple):
    """The payload of the timer `OPEN`."""

    id: str
    messages: int
    last_at: int


def apply_to(open_set: OpenSet) -> bool:
    """Only a job has timers."""
    return open_set.settings.extract_after is not None and not open_set.tx.outside


def open_one(tx: Transaction, set_name: str) -> Conversation | None:
    timer = tx.timers.get(Task(OPEN, set_name))
    return Conversation(*timer.payload) if timer else None


def join(open_set: OpenSet, at: int, message_id: str | None) -> str | None:
    """Note a turn, and return its conversation's id. An assistant's turn has no id, and starts none."""
    tx, rule = open_set.tx, open_set.settings.extract_after
    assert rule is not None
    going, gap = open_one(tx, open_set.name), None if rule.idle is None else micros(rule.idle)
    if going and gap is not None and not -max(gap, _LATEST) < at - going.last_at < gap:
        close(tx, open_set.name)
        going = None
    if going is None:
        if message_id is None:
            return None
        going = Conversation(message_id, 0, at)
    going = Conversation(going.id, going.messages + (message_id is not None), max(at, going.last_at))
    timer, before = Timer.after(gap, tx.now, tx.arrival), tx.timers.get(Task(OPEN, open_set.name))
    # A late record does not bring the end forward.
    time = max(timer.time, before.time) if before and not before.is_for_the_end else timer.time
    tx.timers[Task(OPEN, open_set.name)] = Timer(time, timer.wall_time, tuple(going))
    if going.messages >= (rule.messages or MAX_CONVERSATION):
        close(tx, open_set.name)
    return going.id


def close(tx: Transaction, set_name: str) -> None:
    tx.timers.pop(Task(OPEN, set_name), None)
    read_next(tx, set_name)


def read_next(tx: Transaction, set_name: str) -> None:
    tx.timers.setdefault(Task(OVER, set_name), Timer(tx.expiry_clock, 0))
