"""Input as `SpoolSource.java` reads it: checked, keyed and timed before the job starts."""

from __future__ import annotations

import hashlib
import json
import tempfile
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

from flink_memory.config.endpoints import FileSource
from flink_memory.errors import InputError
from flink_memory.inputs import exact_json
from flink_memory.inputs.records import BadRecord, SourceRecord, read_records
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.formats import payloads


@dataclass
class Spool:
    path: Path
    records: int = 0
    #: How far any record's event time is behind an earlier one's, in milliseconds; -1 with no event times.
    disorder: int = -1


def line(key: str, payload: bytes, timestamp: int = 0) -> bytes:
    return b"%d\t%s\t%s\n" % (timestamp, b64encode(key.encode()), b64encode(payload))


def write(source: FileSource, folder: Path, *, keep_malformed: bool) -> Spool:
    """A malformed record stops the job here, or goes on to the failure output.

    The spool is named by its content, so that a restored job finds the file that its checkpoint names.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    digest = hashlib.sha256()
    latest: int | None = None
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        spool = Spool(Path(scratch, "spool"), disorder=0 if source.time else -1)
        with spool.path.open("wb") as out:
            for record in read_records(source):
                key, payload, timestamp = entry(record, keep_malformed)
                if timestamp is not None:
                    latest = timestamp if latest is None else max(latest, timestamp)
                    spool.disorder = max(spool.disorder, latest - timestamp)
                data = line(key, payload, (latest or 0) if timestamp is None else timestamp)
                out.write(data)
                digest.update(data)
                spool.records += 1
        spool.path = spool.path.replace(folder / f"{digest.hexdigest()[:32]}.spool")
    return spool


def entry(record: SourceRecord | BadRecord, keep_malformed: bool) -> tuple[str, bytes, int | None]:
    """A record's canonical key, payload and event time."""
    if not isinstance(record, BadRecord):
        try:
            return canonical_key(record.key), payloads.JSON + exact_json.dumps(record.value), record.timestamp
        except (InputError, TypeError) as error:
            record = BadRecord.of(record.line, json.dumps(record.value), str(error), record.path)
    where = f"{record.path}, line {record.line}"
    if not keep_malformed:
        raise InputError(
            f"{where}: {record.problem}\nNothing was run. Mend the record, or send such records to the "
            "failure output with agent.error-handling-strategy: dead-letter."
        )
    return *payloads.malformed_record(where, record.problem, record.text), None
