"""The last turns of a set's conversation, which are kept for a day so that the next one can be understood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple

from flink_memory.memory.storage.records import DOCUMENT, Record
from flink_memory.memory.txn.open_set import OpenSet
from flink_memory.memory.types.facts import Turn
from flink_memory.memory.types.hashing import digest

ID = digest(DOCUMENT, "recent turns")

TURNS = 4
#: Of a longer turn, the end is kept, since that is what the next turn answers.
CHARACTERS = 500
_LIFETIME = 86_400 * 10**6


def kept_by(open_set: OpenSet) -> bool:
    """Other keys read a shared set, and `keep_sources="none"` asks for no text to be kept."""
    return not open_set.shared and open_set.settings.keep_sources != "none"


def before(turns: Sequence[Turn], at: int) -> list[Turn]:
    """The context of what is said at a time. A late message has none from the turns that followed it."""
    return [turn for turn in turns if at - _LIFETIME < turn.at <= at][-TURNS:]


async def read(open_set: OpenSet) -> list[Turn]:
    found = await open_set.load([ID]) if open_set.exists and kept_by(open_set) else []
    return [Turn(*fields) for record in found for fields in record.data]


async def append(open_set: OpenSet, turns: Sequence[Turn]) -> None:
    if not turns or not kept_by(open_set):
        return
    point = await open_set.stored_point(ID)
    old = Record.read(point) if point and point.body else None
    earlier = [Turn(*fields) for fields in old.data] if old and not open_set.expired(old) else []
    ordered = sorted([*earlier, *turns], key=lambda turn: turn.at)
    # One turn with a mistyped year must not push out all that follow it, nor a late turn the current ones.
    now = open_set.tx.engine.wall_time()
    newest = max((turn.at for turn in ordered if turn.at <= now), default=ordered[-1].at)
    kept = {id(turn) for at in (turns[-1].at, newest) for turn in before(ordered, at)}
    latest = [turn for turn in ordered if id(turn) in kept]
    ends = open_set.tx.expiry_clock + _LIFETIME
    retained = open_set.settings.retention.expiry(latest[0].at, fact=False)
    record = Record(ID, DOCUMENT, data=[astuple(turn) for turn in latest], point=point)
    record.expires_at = ends if retained is None else min(ends, retained)
    open_set.save(record)


async def erase(open_set: OpenSet) -> None:
    """Any turn may hold the words of an erased memory. A job may have turns that the store lacks as yet."""
    if open_set.shared:
        return
    point = await open_set.stored_point(ID)
    if open_set.tx.outside or (point and point.body):
        open_set.erase(Record(ID, DOCUMENT, point=point))
