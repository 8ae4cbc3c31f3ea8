"""What the readers need to know about a source."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from flink_memory.inputs.times import TimeReader

if TYPE_CHECKING:
    from flink_memory.inputs.column_facts import ColumnFacts


class _Fields:
    """Each kind of source has these among its own arguments."""

    #: The field that says whose record it is, or the fields of a composite key.
    key: str | tuple[str, ...]
    time: str | None
    times: TimeReader


@dataclass(frozen=True, kw_only=True)
class Source(_Fields):
    """Any source of records: `key` and `time` name their fields, and `times` reads the latter."""

    #: Its name in `sources:`.
    name: str | None = None
    #: For each field of the key, its `key-type`. Empty if the source gives none.
    key_types: tuple[str, ...] = ()
    #: Whether each record is a Debezium change event, with the key and the time in its row.
    changes: bool = False
    facts: ColumnFacts | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.key,) if isinstance(self.key, str) else self.key

    @property
    def declared(self) -> tuple[str, ...]:
        """The fields that every record must have."""
        return (*self.keys, self.time) if self.time else self.keys

    @property
    def is_timed(self) -> bool:
        return self.changes or self.time is not None


@dataclass(frozen=True)
class FileSource(Source):
    """A JSON Lines or CSV file, or a folder of them."""

    path: Path
    key: str | tuple[str, ...]
    time: str | None = None
    #: "jsonl" or "csv". None goes by the file's name, or else by its first line.
    format: str | None = None
    times: TimeReader = field(default_factory=TimeReader)
    encoding: str = "utf-8"
    #: Whether quotes enclose CSV values. None takes it that they do, but refuses a row that is in doubt.
    quoting: bool | None = None
