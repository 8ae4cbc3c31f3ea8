"""The bytes that cross between Java and Python. `Wire.java` and `Protocol.java` are the other half.

Numbers are big-endian. A byte string is its length and its bytes, and the length -1 stands for None.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flink_memory.errors import RestoreError
from flink_memory.memory.storage.changes import Change
from flink_memory.memory.txn.transaction import Task

#: The version of an inbox entry, as written by this release.
INBOX_FORMAT = 1
NO_TIMESTAMP = -(2**63)
#: In place of a time for the key's timer: leave it as it is, or delete it.
SAME_TIMER, NO_TIMER = -(2**63), 2**63 - 1

#: The timestamp of the `ALARM` that comes when a bounded input has ended.
END_OF_INPUT = 2**63 - 1

#: Kinds of inbox entry, and the request to do a key's background work. An `EXPIRY` without a timestamp
#: expires nothing: like every run, it catches up with what clients have edited or forgotten. An `ALARM` says
#: that timers may be due: by the wall clock, or because the input has ended.
#: A `TAKE_UP` reads from the store what the key's state lacks.
RECORD, OUTCOME, EXPIRY, WORK, ALARM, TAKE_UP = range(6)
#: The run of one timer. Java never sees this kind.
TIMER = -1
#: Kinds of message to Java.
FINISHED, WORKED, FATAL, METRICS, FORGOTTEN, EDITED = range(6)
#: Kinds of metric.
COUNTER, GAUGE, SAMPLE = range(3)

_INT = struct.Struct(">i")
_LONG = struct.Struct(">q")
_POSITION, _TABLE_ROW = b"O", b"R"
_ENTRY = struct.Struct(">BBqq")
_FINISHED = struct.Struct(">Bqqqqq??q")


def blob(data: bytes | None) -> bytes:
    return _INT.pack(-1) if data is None else _INT.pack(len(data)) + data


def blobs(parts: Iterable[bytes]) -> bytes:
    listed = [blob(part) for part in parts]
    return _INT.pack(len(listed)) + b"".join(listed)


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def more(self) -> bool:
        return self._at < len(self._data)

    def long(self) -> int:
        self._at += 8
        return _LONG.unpack_from(self._data, self._at - 8)[0]

    def blob(self) -> bytes:
        """None reads as empty."""
        start = self._at + 4
        self._at = start + max(_INT.unpack_from(self._data, self._at)[0], 0)
        return self._data[start : self._at]

    def text(self) -> str:
        return self.blob().decode()


class TableRow(NamedTuple):
    """What a row of a table that ends has in place of a position."""

    table: str
    hash: int


@dataclass(slots=True)
class Request:
    """The head of a key's inbox, with the key's state."""

    ticket: int
    key: str
    state: bytes
    kind: int
    #: Event time in milliseconds.
    timestamp: int | None
    #: When the entry came to the operator. It is kept with the entry, so a restore does not change it.
    arrival: int
    payload: bytes
    #: No later record of this key is dated before this, if the source's watermark is right.
    watermark: int = NO_TIMESTAMP
    #: The offset from UTC, in seconds, of a time that was given beside the record, as the harness takes it.
    offset: int = 0
    #: When a record first arrived, in microseconds, if that is known of one that comes again.
    first_arrival: int | None = None
    #: A time by which the record was in its file, in microseconds.
    written_at: int | None = None
    #: For a row of a table that ends: which one, and then what the store is to note of it.
    row: TableRow | None = None
    marks: Sequence[Change] = ()
    #: For a `TIMER`, which one.
    timer: Task | None = None

    @property
    def now(self) -> int:
        """The run's clock, in microseconds."""
        return 1000 * (self.arrival if self.timestamp is None else self.timestamp)


def position(partition: str, offset: int) -> bytes:
    """What goes before a record's payload, as in `Position.java`."""
    return _POSITION + blob(partition.encode()) + offset.to_bytes(8, "big")


def split_position(data: bytes) -> tuple[str, int, bytes]:
    """A record's partition and offset, if it has a position, and its payload."""
    return _split(data) if data[:1] == _POSITION else ("", 0, data)


def _split(data: bytes) -> tuple[str, int, bytes]:
    end = 5 + _INT.unpack_from(data, 1)[0]
    return data[5:end].decode(), _LONG.unpack_from(data, end)[0], data[end + 8 :]


def requests(data: bytes, written_at: Callable[[str, int], int | None]) -> Iterator[Request]:
    """`written_at` gives the time of a file's record, by its partition and offset."""
    reader = Reader(data)
    while reader.more():
        ticket, watermark = reader.long(), reader.long()
        key, state, entry = reader.text(), reader.blob(), reader.blob()
        version, kind, timestamp, arrival = _ENTRY.unpack_from(entry)
        if version > INBOX_FORMAT:
            raise RestoreError(f"This inbox has format {version}, from a later flink-memory. Upgrade to it.")
        partition, offset, row, payload = "", 0, None, entry[_ENTRY.size :]
        if kind == RECORD and payload[:1] == _TABLE_ROW:
            table, row_hash, payload = _split(payload)
            row = TableRow(table, row_hash)
        elif kind == RECORD:
            partition, offset, payload = split_position(payload)
        yield Request(
            ticket,
            key,
            state,
            kind,
            None if timestamp == NO_TIMESTAMP else timestamp,
            arrival,
            payload,
            watermark,
            written_at=written_at(partition, offset) if partition else None,
            row=row,
        )


@dataclass(slots=True)
class Finished:
    """All that the operator does, in one mailbox step, when a run ends."""

    #: The key's new state: None if it is unchanged, and empty if there is none.
    state: bytes | None = None
    entry: bytes | None = None
    entry_number: int = 0
    outputs: list[bytes] = field(default_factory=list)
    failure: bytes | None = None
    changes: list[bytes] = field(default_factory=list)
    #: Rows for the view `facts` alone, which follow the changes.
    restated: list[bytes] = field(default_factory=list)
    #: When the key's memories are to expire, in milliseconds of processing time.
    timer: int = SAME_TIMER
    #: When the key's first timer is due, in event time and in processing time. The latter is 0 for at once.
    alarms: tuple[int, int] = (SAME_TIMER, SAME_TIMER)
    #: Whether this was a timer's run, so that the head of the inbox has yet to run.
    of_timer: bool = False
    #: Whether the record did not run, because an earlier start had read it.
    passed_over: bool = False
    #: The event time of a timer's outputs.
    timestamp: int | None = None

    def encode(self, ticket: int) -> bytes:
        timestamp = NO_TIMESTAMP if self.timestamp is None else self.timestamp
        flags = self.of_timer, self.passed_over
        head = _FINISHED.pack(
            FINISHED, ticket, self.entry_number, self.timer, *self.alarms, *flags, timestamp
        )
        lists = blobs(self.outputs), blobs(self.changes), blobs(self.restated)
        return b"".join((head, blob(self.state), blob(self.entry), blob(self.failure), *lists))


@dataclass(slots=True)
class Worked:
    """The first half of a background task has ended. Its outcome goes into the key's inbox."""

    outcome: bytes

    def encode(self, ticket: int) -> bytes:
        return bytes([WORKED]) + _LONG.pack(ticket) + blob(self.outcome)


def fatal(message: str, *, lasting: bool = False) -> bytes:
    """Fails the job. A restart cannot mend a `lasting` failure, so Flink makes none."""
    return bytes([FATAL, lasting]) + blob(message.encode(errors="replace"))


def edited(keys: Iterable[str]) -> bytes:
    return bytes([EDITED]) + blobs(key.encode() for key in keys)


def metric(kind: int, name: str, value: float) -> bytes:
    return bytes([METRICS, kind]) + blob(name.encode(errors="replace")) + struct.pack(">d", value)
