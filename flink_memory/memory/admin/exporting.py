"""The export format: JSON Lines that hold all of a job's memory, and nothing erased or expired.

A file is one `export` line, the `cutoff` lines, each `set` line followed by its `memory` lines, any `read`
lines, and an `end` line. It holds no vectors, so it fits a store with any embedding model.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, get_type_hints

import orjson
import pydantic

from flink_memory.errors import InputError
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import StoredSet
from flink_memory.memory.storage import cutoffs, generations, records
from flink_memory.memory.storage.cutoffs import NEVER, Cutoff
from flink_memory.memory.storage.ids import key_header_id, owner_of
from flink_memory.memory.storage.records import LISTED, SEARCHED, Record
from flink_memory.memory.txn import heads, lineage
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.memory.types.keys import tenant_key
from flink_memory.memory.types.limits import (
    MAX_DOCUMENT_BYTES,
    MAX_NAME,
    MAX_TEXT,
    checked_id,
    checked_name,
    checked_text,
)
from flink_memory.memory.types.metadata import checked_json, checked_metadata
from flink_memory.memory.types.settings import SetSettings
from flink_memory.memory.types.times import to_datetime, to_micros
from flink_memory.memory.writing.learning import ExtractionOptions
from flink_memory.models.messages import ChatMessage
from flink_memory.stores.filters import Compare, Owner, Scope, Where
from flink_memory.stores.point import EXPIRES, Point

#: The version of the lines, as written by this release. Formats 1 and 2 have no cutoffs.
FORMAT = 3

Line = dict[str, Any]

_TIMES = ("created_at", "updated_at", "accessed_at", "valid_from", "valid_to", "expires_at", "announced_at")
_CUTOFF_TIMES = ("time", "forgotten_at", "tenant_lifted")
_TIME_LISTS = ("mentions", "span")
_ROLES = (records.FACT, records.ITEM, records.SOURCE, records.RETRACTION, records.MERGED, records.DOCUMENT)
#: Erasing a memory erases its source, and erasing a summarised item erases the summary. So a source is
#: written before its facts, and a summary before its items: an import that was cut short then holds
#: all that such an erasure must reach.
_PASSES = (SEARCHED & ~LISTED, LISTED, ~SEARCHED)
_SORTED_IN_MEMORY = 256


@dataclass(frozen=True)
class Export:
    """What a file's first line says."""

    job: str = ""
    #: When the file was written.
    at: int = NEVER
    #: Whether a job had read input into the memory, and whether the file has all of its keys.
    from_job: bool = False
    whole: bool = False


_UNKNOWN = Export()


@dataclass(frozen=True)
class ExportedSet:
    #: The canonical key, or None for a shared set.
    key: str | None
    name: str
    settings: SetSettings = dataclasses.field(compare=False)
    #: How often the set had been emptied, and its key forgotten, when the file was written.
    generation: int = 0
    key_generation: int = 0
    added: int = 0
    export: Export = _UNKNOWN


@dataclass(slots=True)
class ExportedRecord:
    """One record of a set; or, with no record, the set alone."""

    set: ExportedSet
    record: Record | None = None
    version: int = 1
    #: In a shared set, how often the record's writer had been forgotten.
    writer_generation: int = 0
    #: From another system: the set's mask and retention have yet to be applied.
    foreign: bool = False


# Writing


async def export(
    engine: Engine, now: int, keys: Collection[str] | None = None, tenant: str | None = None
) -> AsyncIterator[list[Line]]:
    """The lines of the job, or of some keys with their writes to shared sets, a few at a time.

    `tenant` says that `keys` are all of that tenant's.
    """
    await heads.settle_all(engine.store)
    first = {"type": "export", "format": FORMAT, "job": engine.job, "exported_at": to_datetime(now)}
    yield [
        first | {"from_job": await lineage.has_read_input(engine.store, engine.job), "whole": keys is None}
    ]
    async for found in _cutoffs(engine, now, keys, tenant):
        yield list(map(_cutoff_line, found))
    sets = memories = 0
    owners = None if keys is None else [owner_of(engine.job, key) for key in keys]
    for whose in [None] if owners is None else [*owners, owner_of(engine.job, None)]:
        async for page in catalog.set_pages(engine, whose):
            for stored in page:
                where = Scope(stored.scope) & ~Compare(EXPIRES, "lte", now)
                whole = owners is None or stored.key is not None
                sets += 1
                yield [_set_line(stored)]
                for part in [where] if whole else [where & Owner(owner) for owner in owners or ()]:
                    async for points in _in_order(engine, part):
                        lines = await _memory_lines(engine, stored, points, now)
                        memories += len(lines)
                        yield lines
    yield [{"type": "end", "sets": sets, "memories": memories}]


async def _cutoffs(
    engine: Engine, now: int, keys: Collection[str] | None, tenant: str | None
) -> AsyncIterator[list[Cutoff]]:
    if keys is None or tenant is not None:
        whose = None if tenant is None else cutoffs.hash_of(tenant_key(tenant))
        async for page in engine.store.scan(cutoffs.of_job(engine.job)):
            yield [one for one in map(Cutoff.read, page) if not whose or whose in (one.hash, one.tenant)]
        return
    # A key that goes alone takes its tenant's cutoff as its own, which leaves the target's other keys alone.
    for key in keys:
        if (found := await Transaction(engine, key, now).cutoff()) is not cutoffs.NONE:
            blank = Cutoff.blank(key)
            yield [dataclasses.replace(found, hash=blank.hash, tenant=blank.tenant, numbers=blank.numbers)]


def _cutoff_line(cutoff: Cutoff) -> Line:
    line: Line = {"type": "cutoff", "hash": cutoff.hash, "tenant": cutoff.tenant, "numbers": cutoff.numbers}
    line |= {name: to_datetime(at) for name in _CUTOFF_TIMES if (at := getattr(cutoff, name)) != NEVER}
    return line | {"spans": [[*map(to_datetime, span)] for span in cutoff.spans]}


async def _in_order(engine: Engine, where: Where) -> AsyncIterator[list[Point]]:
    """A small set is read once, and sorted later. A large one is read in passes."""
    few: list[Point] = []
    async for page in engine.store.scan(where):
        few += page
        if len(few) > _SORTED_IN_MEMORY:
            break
    else:
        yield few
        return
    for part in _PASSES:
        async for page in engine.store.scan(where & part):
            yield page


def _set_line(stored: StoredSet) -> Line:
    return {
        "type": "set",
        "key": stored.key,
        "set": stored.name,
        "settings": orjson.loads(stored.header.settings or "{}"),
        "generation": stored.header.generation,
        "key_generation": stored.key_generation,
        "added": stored.header.added,
    }


async def _memory_lines(engine: Engine, stored: StoredSet, points: list[Point], now: int) -> list[Line]:
    writers: dict[str, int] = {}
    if stored.key is None:
        # A process can die between forgetting a key and removing its points.
        for key_header in await engine.store.get({key_header_id(point.owner) for point in points}):
            writers[key_header.owner] = generations.generation(key_header)
            if erased := generations.erased_by(key_header):
                gone = {p.id async for page in engine.store.scan(Scope(stored.scope) & erased) for p in page}
                points = [point for point in points if point.id not in gone]
    found = [(Record.read(point), point) for point in points if point.body]
    found.sort(key=lambda pair: (pair[0].role != records.SOURCE, not pair[0].searched, pair[0].order))
    lines = []
    retention = SetSettings.from_stored(stored.header.settings or "{}").retention
    for record, point in found:
        record.bound_quote(retention, now)
        record.quote_expires_at = record.due = None  # The set that imports it decides.
        fields = record.body()
        fields.update({name: to_datetime(fields[name]) for name in _TIMES if name in fields})
        fields.update({name: [*map(to_datetime, fields[name])] for name in _TIME_LISTS if name in fields})
        line = {"type": "memory", "key": stored.key, "set": stored.name, **fields, "version": point.version}
        if point.owner in writers:
            line["writer_generation"] = writers[point.owner]
        lines.append(line)
    return lines


# Reading

_Count = Annotated[int, pydantic.Field(ge=0, le=2**53)]
_Hash = Annotated[str, pydantic.Field(pattern="^[0-9a-f]{32}$")]


class _FirstLine(pydantic.BaseModel):
    job: str = ""
    exported_at: datetime | None = None
    from_job: bool = True
    whole: bool = False


class _CutoffLine(pydantic.BaseModel, extra="forbid"):
    type: str
    hash: _Hash
    tenant: _Hash | None = None
    numbers: list[Literal["number", "text"] | None] = pydantic.Field([], max_length=1024)
    time: datetime | None = None
    forgotten_at: datetime | None = None
    tenant_lifted: datetime | None = None
    spans: list[tuple[datetime, datetime]] = pydantic.Field([], max_length=cutoffs.MAX_SPANS)


@functools.cache
def _models() -> tuple[type[pydantic.BaseModel], type[pydantic.BaseModel]]:
    """What a `set` line and a `memory` line may hold. The latter follows `Record`."""
    config = pydantic.ConfigDict(extra="forbid")
    place: dict[str, Any] = {"type": (str, ...), "key": (str | None, ...), "set": (str, ...)}
    counts: dict[str, Any] = dict.fromkeys(("generation", "key_generation", "added"), (_Count, 0))
    hints = get_type_hints(Record)
    fields: dict[str, Any] = {name: (hint, None) for name, hint in hints.items() if name != "point"}
    fields |= {name: (datetime if hints[name] is int else datetime | None, None) for name in _TIMES}
    fields |= {
        "id": (str, ...),
        "role": (Literal[_ROLES], ...),
        "mentions": (list[datetime], None),
        "span": (tuple[datetime, datetime] | None, None),
        "position": (_Count, 0),
        "offset": (Annotated[int, pydantic.Field(gt=-86_400, lt=86_400)], 0),
        "reusability": (Annotated[int, pydantic.Field(ge=0, le=10)] | None, None),
        "version": (Annotated[int, pydantic.Field(ge=1, le=2**52)], 1),
        "writer_generation": (_Count, 0),
    }
    return (
        pydantic.create_model("SetLine", __config__=config, settings=(dict[str, Any], {}), **place, **counts),
        pydantic.create_model("MemoryLine", __config__=config, **place, **fields),
    )


class LineReader:
    """Checks an export's lines, in order."""

    def __init__(self) -> None:
        #: Whether an `export` line has been read, and its `end` line has not.
        self.open = False
        self._set: ExportedSet | None = None
        self._export = _UNKNOWN

    def read(self, line: Mapping[str, Any]) -> ExportedRecord | Cutoff | None:
        kind = line.get("type")
        if kind == "export":
            if self.open:
                raise InputError("Another export starts here, but the one above was cut short.")
            if line.get("format") not in range(1, FORMAT + 1):
                raise InputError(
                    f"Its format is not 1 to {FORMAT}. If a later release wrote it, upgrade to that."
                )
            known = {name: line[name] for name in _FirstLine.model_fields if name in line}
            first = _FirstLine(**_checked(_FirstLine, known))
            written = to_micros(first.exported_at) if first.exported_at else NEVER
            self.open, self._export = True, Export(first.job, written, first.from_job, first.whole)
        elif kind == "cutoff":
            return _read_cutoff(_checked(_CutoffLine, line), self._export.at)
        elif kind == "end":
            self.open, self._set = False, None
        elif kind == "set":
            self._set = _read_set(_checked(_models()[0], line) | {"export": self._export})
            return ExportedRecord(self._set)
        elif kind == "memory":
            fields = _checked(_models()[1], line)
            key, name = fields.pop("key"), fields.pop("set")
            if self._set is None or (key, name) != (self._set.key, self._set.name):
                raise InputError("A memory must come under the `set` line with the same key and set.")
            return _read_memory(self._set, fields)
        else:
            raise InputError("Its type is none of export, cutoff, set, memory, read and end.")
        return None


def _checked(model: type[pydantic.BaseModel], line: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that the line has. The error quotes none of their values."""
    try:
        checked = model.model_validate(line)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"The field {str(first['loc'][0])[:40]!r} is wrong. {first['msg']}.") from None
    return {name: getattr(checked, name) for name in line if name != "type"}


def _checked_key(key: str) -> str:
    if catalog.is_canonical(key):
        return key
    raise InputError('A key is a type tag, a colon and a value, such as "s:priya" or "i:42".')


def _read_cutoff(fields: dict[str, Any], exported_at: int) -> Cutoff:
    times = {name: to_micros(fields[name]) for name in _CUTOFF_TIMES if fields.get(name)}
    # The file's own memories are later than the `forget`, whatever two machines' clocks say.
    times["forgotten_at"] = min(times.get("forgotten_at", NEVER), exported_at)
    spans = [sorted(map(to_micros, span)) for span in fields.get("spans", ())]
    return Cutoff(
        fields["hash"], fields.get("tenant"), spans=spans, numbers=fields.get("numbers", ()), **times
    )


def _read_set(fields: dict[str, Any]) -> ExportedSet:
    key, name = fields.pop("key"), checked_id(fields.pop("set"), "A set's name", MAX_NAME)
    try:
        # `from_stored` imports nothing, whatever the file says of `redact`.
        settings = SetSettings.from_stored(orjson.dumps(fields.pop("settings", {})).decode())
        _ = settings.stored
    except (TypeError, AttributeError, OverflowError):
        raise InputError("The field 'settings' is wrong.") from None
    return ExportedSet(None if key is None else _checked_key(key), name, settings, **fields)


def _read_memory(exported: ExportedSet, fields: dict[str, Any]) -> ExportedRecord:
    version, writer_generation = fields.pop("version", 1), fields.pop("writer_generation", 0)
    fields.update({name: to_micros(fields[name]) for name in _TIMES if fields.get(name)})
    fields.update({name: [*map(to_micros, fields[name])] for name in _TIME_LISTS if fields.get(name)})
    record = Record(**fields)
    checked_name(record.id, "An id")
    # A fact reads as its value and some words around it.
    checked_text(record.text, limit=3 * MAX_TEXT)
    if record.role == records.FACT and not (record.text and record.value):
        raise InputError("A fact needs the fields 'text' and 'value'.")
    if record.metadata:
        checked_metadata(record.metadata)
    for name, values in record.repeat_metadata.items():
        for value in values:
            checked_metadata({name: value})
    if record.data is not None:
        checked_json(record.data, "A document", MAX_DOCUMENT_BYTES)
    if (record.writer is None) != (exported.key is not None):
        raise InputError("A memory has a writer if its set is shared, and not otherwise.")
    if record.writer is not None:
        _checked_key(record.writer)
    try:
        if record.message is not None:
            ChatMessage(content=record.text, **record.message)
        ExtractionOptions(**record.pending or {})
    except (TypeError, ValueError):
        raise InputError("The field 'message' or 'pending' is wrong.") from None
    return ExportedRecord(exported, record, version, writer_generation)
