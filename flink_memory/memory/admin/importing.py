"""From a file to the store, in batches. What the store has already, or has erased, is left as it is."""

from __future__ import annotations

import asyncio
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, TextIO, cast

import orjson

from flink_memory.errors import ConfigError, InputError
from flink_memory.loop import wait
from flink_memory.memory.admin.catalog import NOBODY
from flink_memory.memory.admin.exporting import Export, ExportedRecord, ExportedSet, Line, LineReader
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.storage import tombstones
from flink_memory.memory.storage.changes import VersionStep
from flink_memory.memory.storage.cutoffs import Cutoff, cutoff_id
from flink_memory.memory.storage.ids import BOOKKEEPING, key_header_id, owner_of, point_id
from flink_memory.memory.storage.records import Record
from flink_memory.memory.temporal import timeline
from flink_memory.memory.txn import lineage
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.open_set import OpenSet, SetRef
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.memory.types.redaction import redact_contact_details
from flink_memory.memory.types.settings import missing_mask
from flink_memory.memory.types.times import to_datetime
from flink_memory.stores.point import Point

#: The most characters in a line, or in a JSON document that is spread over lines.
MAX_LINE = 64 * 2**20
_TOO_LARGE = "It is larger than 64 MiB. Write one memory on each line, and the file can have any size."
_BATCH = 512
_BATCH_CHARACTERS = 2 * 2**20


#: One key's records, by their set and by the generation that the key had.
_Groups = defaultdict[tuple[ExportedSet, int], list[ExportedRecord]]


@dataclass
class ImportCounts:
    """What became of a file's memories. History, sources and chat documents count as memories."""

    imported: int = 0
    already_there: int = 0
    erased: int = 0
    #: Left out, since their sets have erased something after the file was written, and no longer know what.
    maybe_erased: int = 0
    expired: int = 0
    #: Of keys and tenants that were forgotten.
    cutoffs: int = 0


def read(
    file: TextIO,
    name: str,
    foreign: Callable[[Any], Iterable[ExportedRecord]],
    position: Callable[[Line], None] = lambda line: None,
) -> Iterator[ExportedRecord | Cutoff]:
    """What a file holds. `foreign` reads the JSON that is not of an export, and `position` a `read` line."""
    lines, empty = LineReader(), True
    for number, value in _json_values(file, name):
        empty = False
        try:
            if not isinstance(value, dict) or not (lines.open or ("type" in value and "memory" not in value)):
                yield from foreign(value)
            elif lines.open and value.get("type") == "read":
                position(value)
            elif exported := lines.read(value):
                yield exported
        except (InputError, ConfigError) as error:
            raise InputError(f"{name}, line {number}: {error}") from None
    if empty:
        raise InputError(f"{name} is empty.")
    if lines.open:
        raise InputError(f"{name} was cut short: its `end` line is missing. Export it again.")


def _json_values(file: TextIO, name: str) -> Iterator[tuple[int, Any]]:
    """Each line's JSON with its number; or, if the first line only opens a document, that document."""
    first = True
    for number in itertools.count(1):
        if not (text := file.readline(MAX_LINE + 1)):
            return
        # Files that were joined have a byte-order mark at each seam.
        text = text.removeprefix("\ufeff")
        if len(text) <= MAX_LINE and not text.strip():
            continue
        if first and text.rstrip().endswith(("{", "[", ",")):
            text += file.read(max(MAX_LINE + 1 - len(text), 0))
        first = False
        if len(text) > MAX_LINE:
            raise InputError(f"{name}, line {number}: {_TOO_LARGE}")
        try:
            value = orjson.loads(text.rstrip())
        except orjson.JSONDecodeError as error:
            problem = f"This is not JSON: {error.msg}."
            if "surrogates" in error.msg or "\0" in text:
                problem = "This is not UTF-8 text. Unpack the file, or save it as UTF-8."
            raise InputError(f"{name}, line {number + error.lineno - 1}: {problem}") from None
        yield number, value


class Importer:
    """Each key's part of a batch is one transaction, so an import can be stopped and run again."""

    def __init__(self, engine: Engine, now: int, *, maybe_erased: bool = False) -> None:
        self.counts = ImportCounts()
        self._engine = engine
        self._memory = AutocommitMemory(engine, lambda: to_datetime(now))
        self._now, self._takes_maybe_erased = now, maybe_erased
        self._outdated: dict[Export, bool] = {}

    def run(
        self, exported: Iterable[ExportedRecord | Cutoff], progress: Callable[[], None] = lambda: None
    ) -> None:
        """If `exported` raises `InputError`, all that came before the error is imported."""
        try:
            for batch in _batches(exported):
                if cutoffs := [one for one in batch if isinstance(one, Cutoff)]:
                    wait(self._write_cutoffs(cutoffs))
                wait(self._write([one for one in batch if isinstance(one, ExportedRecord)]))
                progress()
        except InputError:
            wait(self._engine.store.flush())
            raise
        wait(self._engine.store.flush())

    async def _write_cutoffs(self, cutoffs: list[Cutoff]) -> None:
        job, store = self._engine.job, self._engine.store
        held = {point.id: point for point in await store.get({cutoff_id(job, one.hash) for one in cutoffs})}
        changed = {}
        for one in cutoffs:
            base = held.get(cutoff_id(job, one.hash))
            joined = (
                Cutoff.read(base) if base else Cutoff(one.hash, one.tenant, numbers=one.numbers)
            ).joined(one)
            # It beats a job's uncommitted cutoff, and loses to that of a `forget` at the same moment.
            change = joined.change(job, (base.version if base else 0) + VersionStep.OUTSIDE - 1)
            if not base or change.body != base.body:
                held[change.id] = changed[change.id] = change
        if changed:
            await store.write(list(changed.values()))
        self.counts.cutoffs += len(cutoffs)

    async def _write(self, batch: list[ExportedRecord]) -> None:
        for export in dict.fromkeys(one.set.export for one in batch if one.set.export not in self._outdated):
            self._outdated[export] = await self._note(export)
        by_key: defaultdict[str, _Groups] = defaultdict(lambda: defaultdict(list))
        for one in batch:
            if (key := one.set.key) is not None:
                by_key[key][one.set, one.set.key_generation].append(one)
            else:
                by_key[(one.record and one.record.writer) or NOBODY][one.set, one.writer_generation].append(
                    one
                )
        # Side by side, so that the embedding model and the store get the texts of many keys in one call.
        results = await asyncio.gather(*starmap(self._write_key, by_key.items()), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
            for name, count in result.items():
                setattr(self.counts, name, getattr(self.counts, name) + count)

    async def _note(self, export: Export) -> bool:
        """Returns whether a later export of that job was imported. What that one lacked was erased."""
        job, store = self._engine.job, self._engine.store
        latest_id = point_id("latest export", job, export.job)
        if export.from_job:
            await store.write([lineage.imported(job)])
        if export.whole and export.at > 0:
            await store.write(
                [Point(latest_id, min(export.at, self._now), BOOKKEEPING, owner_of(job, None), "{}")]
            )
        return any(latest.version > export.at for latest in await store.get([latest_id]))

    async def _write_key(self, key: str, groups: _Groups) -> Counter[str]:
        session = self._memory.session(key, flushes=False)

        async def write() -> Counter[str]:
            outcomes: Counter[str] = Counter()
            for (exported, key_generation), group in groups.items():
                async with session.operation() as tx:
                    outcomes.update(await self._write_set(tx, exported, key_generation, group))
            return outcomes

        return await session.transact(write)

    async def _write_set(
        self, tx: Transaction, exported: ExportedSet, key_generation: int, group: list[ExportedRecord]
    ) -> list[str]:
        """Returns what became of each record, as a field of `ImportCounts`."""
        memories = [(one, copy(one.record)) for one in group if one.record]
        # A store keeps no function, and the job's `redact` may be newer than the set or the file.
        mask = self._engine.settings(exported.name).redact
        wanted = replace(exported.settings, redact=mask) if mask else exported.settings
        ref = SetRef(exported.name, wanted, exported.key is None, masks=(mask,) if mask else ())
        open_set = await OpenSet.open(tx, ref)
        if not (
            (await tx.cutoff()).forgotten_at <= exported.export.at
            and await self._unerased(tx, key_header_id(tx.owner), key_generation, open_set.key_generation)
            and await self._unerased(tx, open_set.header_id, exported.generation, open_set.header.generation)
        ):
            return ["erased"] * len(memories)
        is_outdated = self._outdated[exported.export] and not self._takes_maybe_erased
        if is_outdated and not open_set.exists:
            return ["maybe_erased"] * len(memories)
        open_set.create()
        if not open_set.shared and open_set.header.added < exported.added:
            open_set.header.added = exported.added - 1
            open_set.next_position()
        related = {i for _, r in memories for i in (r.id, r.revision_of, *r.sources[:1]) if i}
        held = await tx.get({open_set.point_id(i) for i in related}) if related else {}
        in_doubt = bool(memories and not self._takes_maybe_erased) and await tombstones.removed_since(
            self._engine.store, open_set.scope, tx.owner, exported.export.at
        )
        outcomes = [
            self._save(open_set, one, record, held, in_doubt or is_outdated) for one, record in memories
        ]
        open_set.close()
        return outcomes

    def _save(
        self, open_set: OpenSet, one: ExportedRecord, record: Record, held: dict[str, Point], in_doubt: bool
    ) -> str:
        def erased(record_id: str | None) -> bool:
            point = held.get(open_set.point_id(record_id)) if record_id else None
            return point is not None and not point.body

        record.point = held.get(open_set.point_id(record.id))
        version = record.point.version if record.point else 0
        if erased(record.id) or erased(record.revision_of):
            return "erased"
        if version >= one.version:
            return "already_there"
        # A function of the user's has seen the records already, and might not leave its own results alone.
        seen = (
            one.set.settings.redact is missing_mask and open_set.settings.redact is not redact_contact_details
        )
        if one.foreign or not seen:
            open_set.admit(record)
        open_set.admitted.add(record.id)
        if one.foreign and record.expires_at is None:
            timeline.set_expiry(open_set, record)
        if open_set.expired(record):
            return "expired"
        if in_doubt:
            return "maybe_erased"
        if one.foreign:
            record.position = open_set.next_position()
        if record.sources and erased(record.sources[0]):
            record.source_text = None
        # The point gets the version that it had, so a later export can overtake an earlier one.
        open_set.save(record, step=cast(VersionStep, one.version - version))
        assert record.point is not None
        held[record.point.id] = record.point
        return "imported"

    async def _unerased(self, tx: Transaction, header_id: str, exported: int, current: int) -> bool:
        """Whether a key or set has not been erased since the file was written, or was first imported.

        A file may have seen more erasures than this store has. Then the first import notes the store's
        own count, and later ones compare with that.
        """
        if not exported:
            return not current
        mark_id = point_id("imported", header_id, exported)
        if marks := await self._engine.store.get([mark_id]):
            return current <= orjson.loads(marks[0].body)["found"]
        if current < exported:
            mark = Point(mark_id, 1, BOOKKEEPING, tx.owner, f'{{"found":{current}}}')
            await self._engine.store.write([mark])
        return current <= exported


def _batches(exported: Iterable[ExportedRecord | Cutoff]) -> Iterator[list[ExportedRecord | Cutoff]]:
    batch: list[ExportedRecord | Cutoff] = []
    characters = 0
    try:
        for one in exported:
            batch.append(one)
            if isinstance(one, ExportedRecord) and (record := one.record):
                characters += len(record.text) + len(record.source_text or "")
                characters += 0 if record.data is None else len(orjson.dumps(record.data))
            if len(batch) == _BATCH or characters >= _BATCH_CHARACTERS:
                yield batch
                batch, characters = [], 0
    except InputError:
        yield batch
        raise
    yield batch
