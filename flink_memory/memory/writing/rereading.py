"""What becomes of a text whose extraction has failed: it is listed as an item until a later try succeeds.

The text carries the time of its next try, and the key has one timer for each set with such texts.
"""

from __future__ import annotations

from dataclasses import replace

from flink_memory.memory.storage.changes import VersionStep
from flink_memory.memory.storage.ids import catalog_of
from flink_memory.memory.storage.records import FAILED, ITEM, REREAD_AT, UNREAD, Record
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.txn.transaction import Task
from flink_memory.memory.types.timers import NEVER, Timer
from flink_memory.memory.types.times import micros
from flink_memory.memory.writing.learning import ExtractionOptions
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import AnyOf, Compare, Owner, Scope

#: The kind of the timer, and of the task.
REREAD = "read a text again"
#: The metadata that marks such an item.
MARK = "extraction_failed"
#: Each pause is four times the last, so a text that always fails costs few calls.
_FIRST_PAUSE, _LONGEST_PAUSE = micros("1min"), micros("30d")


def put_off(open_set: OpenSet, text: Record) -> None:
    how, tx = ExtractionOptions(**text.pending or {}), open_set.tx
    due = tx.arrival + min(_FIRST_PAUSE * 4 ** min(how.failures, 10), _LONGEST_PAUSE)
    text.pending = replace(how, alone=True, failures=how.failures + 1, reread_at=due).stored()
    text.role, text.metadata = ITEM, {**text.metadata, MARK: True}
    timeline.set_expiry(open_set, text)
    open_set.save(text)
    tx.make_rows("extraction")
    if timer := tx.timers.get(Task(REREAD, open_set.name)):
        tx.timers[Task(REREAD, open_set.name)] = min(timer, Timer(NEVER, due))


async def next_due(open_set: OpenSet) -> list[Record]:
    """The oldest text whose time has come, if there is one."""
    return await open_set.first(open_set.visible & FAILED & Compare(REREAD_AT, "lte", open_set.tx.arrival), 1)


async def set_timer(open_set: OpenSet, *, at_once: bool) -> None:
    """Unless the set has one. `at_once` allows that for a text that is due."""
    tx, task = open_set.tx, Task(REREAD, open_set.name)
    if at_once and await next_due(open_set):
        tx.timers[task] = Timer(NEVER, 0)
    elif task not in tx.timers and (failed := await open_set.find(open_set.visible & FAILED)):
        due = min((text.pending or {})[REREAD_AT] for text in failed)
        tx.timers[task] = Timer(NEVER, max(due, tx.arrival + _FIRST_PAUSE))


async def make_due(open_set: OpenSet) -> None:
    for text in await open_set.find(open_set.visible & FAILED):
        text.pending = {**(text.pending or {}), REREAD_AT: 1}
        open_set.save(text, step=VersionStep.TOUCH)


async def any_unread(store: VectorStore, job: str) -> bool:
    """Whether a job's memory has a text that waits or has failed. A point names only its owner."""
    async for page in store.scan(UNREAD):
        owners = tuple(map(Owner, {point.owner for point in page}))
        if owners and await store.count(Scope(catalog_of(job)) & AnyOf(owners)):
            return True
    return False
