"""Input as `SpoolSource.java` reads it: checked, keyed and timed before the job starts."""

from __future__ import annotations

import hashlib
import heapq
import itertools
import json
import math
import tempfile
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from flink_memory.config.endpoints import FileSource
from flink_memory.errors import InputError
from flink_memory.inputs import exact_json
from flink_memory.inputs.records import BadRecord, SourceRecord, read_records
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats import payloads

#: A record's canonical key, payload and event time.
Entry = tuple[str, bytes, int | None]


@dataclass
class Spool:
    path: Path
    records: int = 0
    #: How far any record's event time is behind an earlier one's, in milliseconds; -1 with no event times.
    disorder: int = -1


def line(key: str, payload: bytes, timestamp: int = 0) -> bytes:
    return b"%d\t%s\t%s\n" % (timestamp, b64encode(key.encode()), b64encode(payload))


def write(source: FileSource | Sequence[FileSource], folder: Path, *, keep_malformed: bool) -> Spool:
    """A malformed record stops the job here, or goes on to the failure output.

    The spool is named by its content, so that a restored job finds the file that its checkpoint names.
    """
    sources = [source] if isinstance(source, FileSource) else source
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    digest = hashlib.sha256()
    latest: int | None = None
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        spool = Spool(Path(scratch, "spool"), disorder=0 if sources[0].is_timed else -1)
        with spool.path.open("wb") as out:
            for key, payload, timestamp in entries(sources, keep_malformed):
                if timestamp is not None:
                    latest = timestamp if latest is None else max(latest, timestamp)
                    spool.disorder = max(spool.disorder, latest - timestamp)
                data = line(key, payload, (latest or 0) if timestamp is None else timestamp)
                out.write(data)
                digest.update(data)
                spool.records += 1
        spool.path = spool.path.replace(folder / f"{digest.hexdigest()[:32]}.spool")
    return spool


def entries(sources: Sequence[FileSource], keep_malformed: bool) -> Iterator[Entry]:
    """The sources' records, merged by time. Those of one source keep their order."""
    shapes: dict[str | None, set[tuple[type, ...]]] = {}
    streams = [_entries(source, keep_malformed, shapes.setdefault(source.name, set())) for source in sources]
    yield from heapq.merge(*streams, key=lambda entry: -math.inf if entry[2] is None else entry[2])
    for (one, ones), (other, others) in itertools.combinations(shapes.items(), 2):
        if ones.isdisjoint(others) and {*map(len, ones)} & {*map(len, others)}:
            raise InputError(
                f"Of the sources {one or 'source'} and {other}, one has numbers in its keys where the "
                "other has text, so 42 and '42' would get a memory each. Give both 'key-type: text'."
            )


def _entries(source: FileSource, keep_malformed: bool, shapes: set[tuple[type, ...]]) -> Iterator[Entry]:
    """`shapes` is filled with the types in the keys."""
    unseen = None
    for record in read_records(source):
        if isinstance(record, SourceRecord):
            shapes.add(tuple(map(type, record.key)) if isinstance(record.key, tuple) else (type(record.key),))
            if source.facts and unseen != frozenset():
                missing = source.facts._missing_in(record.value)
                unseen = missing if unseen is None else unseen & missing
        yield _entry(record, source.name, keep_malformed)
    if unseen:
        raise InputError(
            f"{source.path}: No record has a field {min(unseen)!r}. Correct the columns under 'facts'."
        )


def _entry(record: SourceRecord | BadRecord, source: str | None, keep_malformed: bool) -> Entry:
    if not isinstance(record, BadRecord):
        try:
            payload = payloads.from_source(source, payloads.JSON + exact_json.dumps(record.value))
            return canonical_key(record.key), payload, record.timestamp
        except (InputError, TypeError) as error:
            record = BadRecord.of(record.line, json.dumps(record.value), str(error), record.path)
    where = f"{record.path}, line {record.line}"
    if not keep_malformed:
        raise InputError(
            f"{where}: {record.problem}\nNothing was run. Mend the record, or send such records to the "
            "failure output with agent.error-handling-strategy: dead-letter."
        )
    return *payloads.malformed_record(where, record.problem, record.text), None
