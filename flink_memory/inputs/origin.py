"""What a run must know of the source that its record came from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from flink_memory.inputs import files
from flink_memory.inputs.source import FileSource, Source
from flink_memory.memory.types.hashing import digest


@dataclass(frozen=True)
class Origin:
    #: Tells this input from the job's other sources, and from a file that is read in its place.
    id: str
    #: The fields of the key, and for each its `key-type`, or None if the source gives none.
    fields: tuple[str, ...]
    key_types: tuple[str | None, ...]
    #: Whether it is a folder with files of several formats.
    mixed: bool = False


def origins_of(sources: Sequence[Source]) -> dict[str | None, Origin]:
    """By the name of the source."""
    return {source.name: _origin(source) for source in sources}


def _origin(source: Source) -> Origin:
    path = source.path if isinstance(source, FileSource) else None
    listed = [file for file in files.listed(path) if file.is_file()] if path else []
    return Origin(
        digest(source.name, str(path), getattr(source, "topics", None), getattr(source, "ddl", None)),
        source.keys,
        source.key_types or (None,) * len(source.keys),
        len(set(map(files.suffix, listed))) > 1,
    )
