"""A job's inputs as the store knows them, and what a start says that it will read."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field

FILE, TOPIC, TABLE, PROGRAM = "file", "topic", "table", "program"
#: As in `Position.java`, each message of a topic has room for two records.
PLACES = 2


@dataclass
class Input:
    """One file, topic or table, or all that a PyFlink or Java program reads."""

    kind: str
    #: The file's path, or the name of the topic or table.
    label: str
    #: A hash of the settings that make records of it.
    settings: str = ""
    #: For each partition, the offset below which nothing is left to read. None if that is not known.
    #: A table whose rows have marks has no partitions.
    base: dict[str, int] | None = None
    #: The start from which bookmarks count. None asks for the input to be taken as unread.
    since: int | None = None
    #: Whether a start that read it has committed anything, and whether one has come to its end.
    begun: bool = False
    finished: bool = False
    #: What tells it from another of its name: a hash of a file's records, or a topic's id.
    identity: str | None = None
    #: Of a file: how many records it has, how many of those the memory had from another, and the first and
    #: the last of their times.
    records: int = 0
    left_out: int = 0
    times: list[int] | None = None
    #: For each size that it has been read at: its records, and when it had last been changed then.
    written: list[list[int]] = field(default_factory=list)
    #: A hash of its records' keys and times.
    outline: str = ""
    #: Of a topic: the `start:` that gave its base, and whether it is read only to an end.
    start: str = ""
    bounded: bool = False
    #: Of a table: as in `rows.Reading`.
    first: int = 0
    whole: int = 0
    #: Of a table: whether its rows lack an event time.
    undated: bool = False

    def may_be(self, other: Input) -> bool:
        """Whether another of this name is not known to be a different one."""
        return self.identity == other.identity or None in (self.identity, other.identity)


@dataclass
class Start:
    """What the client found out for one submission of a job file."""

    inputs: dict[str, Input] = field(default_factory=dict)
    #: Names the records of the job's files that are to be read.
    spool: str | None = None
    #: Those of the files that the store does not have yet.
    fingerprints: dict[str, bytes] = field(default_factory=dict)
    #: What its Kafka sinks' transactional ids are made from. A start that takes a pass over keeps its.
    sinks_name: str = ""
    #: The interrupted files of which it reads later versions, and the newest bookmark that this went by.
    replaces: list[str] = field(default_factory=list)
    seen_bookmark: int = 0
    fresh: bool = False
    #: The number of the last start when the client looked at the store. None if it could not look.
    seen: int | None = None
    #: Whether it is a PyFlink or Java program, of whose input nothing is known but whether it ends.
    program: bool = False

    @property
    def is_bounded_program(self) -> bool:
        return self.program and not self.inputs

    @property
    def takes_over(self) -> list[str]:
        """The inputs whose unfinished passes this start ends."""
        return [*self.inputs, *self.replaces]

    def written_at(self, partition: str, place: int) -> int | None:
        """A time by which a record was in its file."""
        file = self.inputs.get(input_of(partition))
        sizes = file.written if file else []
        at = bisect.bisect(sizes, place, key=lambda size: size[0])
        return sizes[at][1] if at < len(sizes) else None

    @classmethod
    def of_program(cls, *, endless: bool) -> Start:
        return cls({PROGRAM: Input(PROGRAM, "")} if endless else {}, program=True)


def partition(name: str, number: int | str = 0) -> str:
    """As `Position.java` names it."""
    return f"{name}/{number}"


def input_of(partition: str) -> str:
    return partition.rpartition("/")[0]
