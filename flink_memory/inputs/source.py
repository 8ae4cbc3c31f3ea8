"""What the readers need to know about a source."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from flink_memory.inputs.times import TimeReader


class Source(Protocol):
    """Any source of records: `key` and `time` name their fields, and `times` reads the latter."""

    @property
    def key(self) -> str: ...

    @property
    def time(self) -> str | None: ...

    @property
    def times(self) -> TimeReader: ...


@dataclass(frozen=True)
class FileSource:
    """A JSON Lines or CSV file, or a folder of them. `key` and `time` name fields of the records."""

    path: Path
    key: str
    time: str | None = None
    #: "jsonl" or "csv". None goes by the file's name, or else by its first line.
    format: str | None = None
    times: TimeReader = field(default_factory=TimeReader)
    encoding: str = "utf-8"
    #: Whether quotes enclose CSV values. None takes it that they do, but refuses a row that is in doubt.
    quoting: bool | None = None
