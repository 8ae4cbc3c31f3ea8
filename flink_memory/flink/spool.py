"""Input as `SpoolSource.java` reads it: checked, keyed and timed before the job starts."""

from __future__ import annotations

import hashlib
import heapq
import itertools
import json
import math
import secrets
import tempfile
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgpack
import orjson

from flink_memory.config.endpoints import FileSource
from flink_memory.errors import InputError
from flink_memory.flink.known_files import KnownFiles, ReadFile
from flink_memory.inputs import exact_json
from flink_memory.inputs.records import BadRecord, SourceRecord, read_records
from flink_memory.memory.types.hashing import digest
from flink_memory.memory.types.keys import canonical_key, number_types
from flink_memory.runtime.formats import payloads, wire
from flink_memory.runtime.standing.inputs import Input, partition

#: A record's canonical key, payload and event time.
Entry = tuple[str, bytes, int | None]


class _Read(NamedTuple):
    """An entry, with where it is from. `value` is what it has in common with the same record elsewhere."""

    entry: Entry
    source: FileSource
    path: Path | None
    value: object


@dataclass
class Spool:
    path: Path
    #: A hash of the records alone.
    id: str = ""
    records: int = 0
    #: How far any record's event time is behind an earlier one's, in milliseconds; -1 with no event times.
    disorder: int = -1
    #: The files that have records in it, and how many records it leaves out because the memory has them.
    inputs: dict[str, Input] = field(default_factory=dict)
    read_before: int = 0
    #: How many records were left out because another of its files has them too.
    shared: int = 0
    #: By source and `number_types`, the first key that has a whole number.
    numbered_keys: dict[tuple[str | None, tuple[str | None, ...]], str] = field(default_factory=dict)
    #: As in `Start`.
    fingerprints: dict[str, bytes] = field(default_factory=dict)
    replaces: list[str] = field(default_factory=list)

    def drop_positions(self) -> None:
        """Make it the spool that a checkpoint from before positions names, to the byte."""
        with self.path.open("rb") as lines, (plain := self.path.with_stem(self.id)).open("wb") as out:
            for timestamp, key, payload in map(bytes.split, lines):
                *_, record = wire.split_position(b64decode(payload))
                out.write(line(b64decode(key).decode(), record, int(timestamp)))
        self.path.unlink()
        self.path = plain


def prefix(job: str) -> str:
    """How the names of a job's spools begin, so that they can be told from other jobs' in one folder."""
    return f"{digest(job, size=4)}-"


def line(key: str, payload: bytes, timestamp: int = 0) -> bytes:
    return b"%d\t%s\t%s\n" % (timestamp, b64encode(key.encode()), b64encode(payload))


def write(
    source: FileSource | Sequence[FileSource],
    folder: Path,
    *,
    keep_malformed: bool,
    known: KnownFiles | None = None,
) -> Spool:
    """A malformed record stops the job here, or goes on to the failure output.

    With `known`, each record gets its position, and those that a finished run has read are left out. The
    spool is named by its content, so that a restored job finds the file that its checkpoint names.
    """
    sources = [source] if isinstance(source, FileSource) else source
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    spool = Spool(folder / f".{secrets.token_hex(8)}.spool", disorder=0 if sources[0].is_timed else -1)
    records_hash, latest = hashlib.sha256(), None
    try:
        with spool.path.open("wb") as out:
            read = _read(sources, keep_malformed)
            unread = _unread(read, known, spool) if known else ((b"", one.entry) for one in read)
            for position, (key, payload, timestamp) in unread:
                if timestamp is not None:
                    latest = timestamp if latest is None else max(latest, timestamp)
                    spool.disorder = max(spool.disorder, latest - timestamp)
                timestamp = (latest or 0) if timestamp is None else timestamp
                records_hash.update(plain := line(key, payload, timestamp))
                out.write(line(key, position + payload, timestamp) if position else plain)
                spool.records += 1
    except BaseException:
        spool.path.unlink(missing_ok=True)
        raise
    spool.id = records_hash.hexdigest()[:32]
    name = prefix(known.job) + digest(spool.id, list(spool.inputs)) if known else spool.id
    spool.path = spool.path.replace(folder / f"{name}.spool")
    return spool


def _unread(read: Iterable[_Read], known: KnownFiles, spool: Spool) -> Iterator[tuple[bytes, Entry]]:
    """Which file is which shows only at its end, so the entries wait in a file that has no name."""
    numbers: dict[tuple[str | None, Path | None], int] = {}
    files: list[ReadFile] = []
    with tempfile.TemporaryFile(dir=spool.path.parent) as waiting:
        pack = msgpack.Packer().pack
        for entry, source, path, value in read:
            if (number := numbers.setdefault((source.name, path), len(files))) == len(files):
                files.append(ReadFile(source, path))
            place = files[number].add(exact_json.dumps(value, None, orjson.OPT_SORT_KEYS), entry[0], entry[2])
            waiting.write(pack((number, place, entry)))
        known.identify(files)
        used = set()
        waiting.seek(0)
        for number, place, entry in msgpack.Unpacker(waiting, use_list=False):
            if files[number].is_new(place, entry[0]):
                used.add(number)
                if any(types := number_types(entry[0])):
                    spool.numbered_keys.setdefault((files[number].source, tuple(types)), entry[0])
                yield wire.position(partition(files[number].name), place), entry
            else:
                spool.read_before += 1
    for file in (file for number, file in enumerate(files) if number in used or file.is_accepted):
        spool.inputs[file.name] = file.described()
        if file.records != file.input.records:
            spool.fingerprints[file.name] = file.fingerprints.tobytes()
    spool.replaces, spool.shared = known.replaced, known.shared
    spool.read_before -= known.shared


def entries(sources: Sequence[FileSource], keep_malformed: bool) -> Iterator[Entry]:
    """The sources' records, merged by time. Those of one source keep their order."""
    return (one.entry for one in _read(sources, keep_malformed))


def _read(sources: Sequence[FileSource], keep_malformed: bool) -> Iterator[_Read]:
    shapes: dict[str | None, set[tuple[type, ...]]] = {}
    streams = [_entries(source, keep_malformed, shapes.setdefault(source.name, set())) for source in sources]
    yield from heapq.merge(*streams, key=lambda one: -math.inf if one.entry[2] is None else one.entry[2])
    for (one, ones), (other, others) in itertools.combinations(shapes.items(), 2):
        if ones.isdisjoint(others) and {*map(len, ones)} & {*map(len, others)}:
            raise InputError(
                f"Of the sources {one or 'source'} and {other}, one has numbers in its keys where the "
                "other has text, so 42 and '42' would get a memory each. Give both 'key-type: text'."
            )


def _entries(source: FileSource, keep_malformed: bool, shapes: set[tuple[type, ...]]) -> Iterator[_Read]:
    """`shapes` is filled with the types in the keys."""
    unseen = None
    for record in read_records(source):
        if isinstance(record, SourceRecord):
            shapes.add(tuple(map(type, record.key)) if isinstance(record.key, tuple) else (type(record.key),))
            if source.facts and unseen != frozenset():
                missing = source.facts._missing_in(record.value)
                unseen = missing if unseen is None else unseen & missing
        yield _entry(record, source, keep_malformed)
    if unseen:
        raise InputError(
            f"{source.path}: No record has a field {min(unseen)!r}. Correct the columns under 'facts'."
        )


def _entry(record: SourceRecord | BadRecord, source: FileSource, keep_malformed: bool) -> _Read:
    if not isinstance(record, BadRecord):
        try:
            payload = payloads.from_source(source.name, payloads.JSON + exact_json.dumps(record.value))
            return _Read(
                (canonical_key(record.key), payload, record.timestamp), source, record.path, record.value
            )
        except (InputError, TypeError) as error:
            record = BadRecord.of(record.line, json.dumps(record.value), str(error), record.path)
    where = f"{record.path}, line {record.line}"
    if not keep_malformed:
        raise InputError(
            f"{where}: {record.problem}\nNothing was run. Mend the record, or send such records to the "
            "failure output with agent.error-handling-strategy: dead-letter."
        )
    entry = (*payloads.malformed_record(where, record.problem, record.text), None)
    return _Read(entry, source, record.path, record.text)
