"""What a job has in its store: keys, sets, and every version of their memories. Nothing here writes."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any
from uuid import UUID

import orjson

from flink_memory.errors import InputError
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.items import DatetimeRange, MemorySetItem
from flink_memory.memory.long_term import set_for_caller
from flink_memory.memory.retrieval import reading
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.storage import cutoffs, generations
from flink_memory.memory.storage.generations import SetHeader
from flink_memory.memory.storage.ids import BOOKKEEPING, catalog_of, key_header_id, owner_of, set_header_id
from flink_memory.memory.storage.records import FACT, LISTED, Record
from flink_memory.memory.temporal import shared
from flink_memory.memory.txn.engine import Engine
from flink_memory.memory.txn.open_set import DOCUMENTS, SetRef, opened
from flink_memory.memory.types.keys import (
    MAX_KEY_LENGTH,
    canonical_key,
    key_parts,
    key_value,
    number_types,
    tenant_key,
    tenant_of,
)
from flink_memory.memory.types.settings import SetSettings
from flink_memory.memory.types.times import to_micros
from flink_memory.stores.base import VectorStore
from flink_memory.stores.filters import Owner, Scope, Where

#: The key under which a shared set is read when no key is meant. Nothing is ever stored for it.
NOBODY = canonical_key(UUID(int=0))
#: Once one type of key leads by so many sets, the rest are not read. They come in no particular order.
_CLEAR_LEAD = 100

_KEY_TYPES = {"s": "text", "i": "int", "b": "bool", "x": "bytes", "u": "uuid", "t": "tuple"}
#: What breaks a line, or what a terminal would obey and not show.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ITEM_FIELDS = [field.name for field in fields(MemorySetItem)]


@dataclass(frozen=True, slots=True)
class StoredSet:
    """A set that exists."""

    header: SetHeader
    header_id: str
    key_generation: int

    @property
    def key(self) -> str | None:
        """The canonical key, or None for a shared set."""
        return self.header.key

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def scope(self) -> str:
        return generations.scope_of(self.header_id, self.header.generation)

    async def handle(
        self, memory: AutocommitMemory, key: str | None = None, *, write: bool = False
    ) -> MemorySet:
        """`key` is who opens a shared set."""
        session = memory.session(self.key or key or NOBODY)
        return await set_for_caller(session, self.name, shared=not self.key, write=write)


@dataclass(frozen=True, slots=True)
class CatalogItem:
    """A memory, with its set and the key that it belongs to: in a shared set, its writer."""

    item: MemorySetItem
    set: StoredSet
    key: str | None
    #: If this is an earlier version of a memory, that memory's id.
    revision_of: str | None = None

    def plain(self) -> dict[str, Any]:
        """What `orjson` can write: the key, the set and every field of the item."""
        item = self.item
        found = {
            **plain_key(self.key),
            "set": self.set.name,
            "shared": self.set.key is None,
            **{name: getattr(item, name) for name in _ITEM_FIELDS},
            "value": item.text,
            "role": None if isinstance(item.value, str) else item.value.role.value,
            "revision_of": self.revision_of,
        }
        if isinstance(item.created_time, DatetimeRange):
            found["created_time"] = item.created_time._asdict()
        return found


def is_canonical(key: str) -> bool:
    try:
        return canonical_key(key_value(key)) == key
    except (ValueError, LookupError, TypeError, RecursionError):
        return False


def key_type(key: str) -> str:
    return _KEY_TYPES[key[0]]


def key_text(key: str, *, quoted: bool = False) -> str:
    """A canonical key on one line, as `readings` takes it. Text is quoted only where it has to be."""
    text = key[2:]
    if key[0] == "s":
        unclear = _UNPRINTABLE.search(text) or text != text.strip() or text.startswith(('"', "["))
        return _quoted(text) if quoted or unclear else text
    return _tuple_text(key) if key[0] == "t" else text


def readings(text: str, kind: str | None = None) -> list[str]:
    """The canonical keys that a person can mean by this. Where no store decides, the first counts.

    A JSON list is a composite key, and JSON text is that text. Anything else is text, or the key of another
    type that is printed so.
    """
    if kind is not None:
        return [key_from(text, kind)]
    spelt, printed = [], []
    with suppress(InputError):
        spelt.append(key_from(text, "tuple"))
    with suppress(InputError, ValueError):
        spelt += [canonical_key(json.loads(text))] if text.startswith('"') else []
    for other in ("int", "bool", "bytes", "uuid"):
        with suppress(InputError):
            printed += [key] if (key := key_from(text, other))[2:] == text.lower() else []
    literal = [] if spelt and len(text) > MAX_KEY_LENGTH else [canonical_key(text)]
    return [*spelt, *literal, *printed]


def plain_key(key: str | None) -> dict[str, Any]:
    """Text, numbers and bools stand for themselves. Other keys are spelt as on the command line."""
    if key is None:
        return {"key": None, "key_type": None}
    value = key_value(key)
    exact = isinstance(value, int) and -(2**63) <= value < 2**64
    return {"key": value if exact or key[0] == "s" else key_text(key), "key_type": key_type(key)}


def key_from(given: Any, kind: str | None) -> str:
    """The canonical key for a JSON value, or for text that spells another type. It undoes `plain_key`."""
    try:
        key = canonical_key(_READERS[kind](given) if kind and isinstance(given, str) else given)
        if kind in (None, key_type(key)):
            return key
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        if len(given) > MAX_KEY_LENGTH:  # Python refuses to read a number of thousands of digits.
            canonical_key(given)  # Raises the error for a key that is too long.
    raise InputError(f"The key is not of the type {kind}. Check --key-type, or key_type.")


def _json_list(text: str) -> list[Any]:
    if not isinstance(parts := json.loads(text, object_hook=_typed_part), list):
        raise ValueError
    return parts


def _typed_part(part: dict[str, Any]) -> Any:
    """JSON has no bytes and no UUID, so a composite key spells them as in `{"bytes": "00ff"}`."""
    ((kind, text),) = part.items()
    if kind not in ("bytes", "uuid"):
        raise ValueError
    return _READERS[kind](text)


_READERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "int": int,
    "bool": lambda text: {"true": True, "false": False}[text.lower()],
    "bytes": bytes.fromhex,
    "uuid": UUID,
    "tuple": _json_list,
}


def key_order(key: str) -> tuple[str, int, str]:
    """Sorts text whatever its letter case, and numbers by size."""
    return ("", int(key[2:]), key) if key[0] == "i" else (key[2:].casefold(), 0, key)


def _tuple_text(key: str) -> str:
    parts = [
        f'{{"{key_type(part)}": "{part[2:]}"}}' if part[0] in "xu" else key_text(part, quoted=True)
        for part in key_parts(key)
    ]
    return f"[{', '.join(parts)}]"


def _quoted(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", orjson.dumps(text).decode())


async def jobs(store: VectorStore) -> list[str]:
    """The identifiers of the jobs that have committed to the store."""
    bodies = (p.body async for page in store.scan(Scope(BOOKKEEPING)) for p in page if p.body)
    return sorted({note["job"] async for body in bodies if "job" in (note := orjson.loads(body))})


async def key_generations(store: VectorStore, owners: Collection[str]) -> dict[str, int]:
    """How often each of the owners has been forgotten, for those that have been."""
    key_headers = await store.get({key_header_id(owner) for owner in owners})
    return {key_header.owner: generations.generation(key_header) for key_header in key_headers}


def headers(engine: Engine) -> Where:
    return Scope(catalog_of(engine.job))


async def set_pages(engine: Engine, owner: str | None = None) -> AsyncGenerator[list[StoredSet], None]:
    """The job's sets, or one owner's, in no order. The hidden sets of documents are among them."""
    where = headers(engine) if owner is None else Owner(owner) & headers(engine)
    async for page in engine.store.scan(where):
        generations = await key_generations(engine.store, {point.owner for point in page})
        found = []
        for point in page:
            if point.body and (header := SetHeader.read(point)).settings is not None:
                generation = generations.get(point.owner, 0)
                if not generation or point.id == set_header_id(point.owner, generation, header.name):
                    found.append(StoredSet(header, point.id, generation))
        yield found


async def sets_of(engine: Engine, key: str | None, *, hidden: bool = False) -> list[StoredSet]:
    """A key's sets, or for None the shared ones, by name. With `hidden`, that of its documents too."""
    found = [s async for page in set_pages(engine, owner_of(engine.job, key)) for s in page]
    return sorted((s for s in found if hidden or s.name != DOCUMENTS), key=lambda s: s.name)


async def keys(engine: Engine) -> list[str]:
    """Every key that has a set or chat memory, sorted."""
    return sorted({s.key async for page in set_pages(engine) for s in page if s.key}, key=key_order)


async def keys_and_writers(engine: Engine) -> list[str]:
    """`keys`, and those that wrote only to shared sets."""
    return sorted({*await keys(engine), *[key async for key, _ in shared_writers(engine)]}, key=key_order)


def is_of_tenant(key: str, tenant: str) -> bool:
    """Whether it is a composite key whose first part is spelt so, be that text or a number."""
    return tenant_of(key) == tenant_key(tenant)


async def number_type(engine: Engine, size: int, at: int, *, preferred: str) -> str | None:
    """Whether keys of that many parts have whole numbers at that place as a "number" or as "text".

    The more common one counts, so a stray key decides nothing. It is `preferred` if they are as common, and
    None if there is neither. Forgotten keys count last.
    """
    counts: Counter[str | None] = Counter()

    def count(all_types: Iterable[Sequence[str | None]]) -> int:
        counts.update(types[at] for types in all_types if len(types) == size and types[at])
        return abs(counts["number"] - counts["text"])

    async with aclosing(set_pages(engine)) as pages:
        async for page in pages:
            if count(number_types(stored.key) for stored in page if stored.key) >= _CLEAR_LEAD:
                break
    if not counts:
        async for points in engine.store.scan(cutoffs.of_job(engine.job)):
            count(cutoffs.Cutoff.read(point).numbers for point in points)
    return max(counts, key=lambda kind: (counts[kind], kind == preferred), default=None)


async def plain_types(engine: Engine, tags: set[str]) -> set[str]:
    """The type tags of the store's keys, as far as they tell a key of one of `tags` from its text.

    It has "s" only for text that is printed like such a key, and "?" for any other text.
    """
    found: set[str] = set()
    # Any number of even length is hex too, which says nothing of how the store keeps numbers.
    tags = tags - {"x"} or tags
    async with aclosing(set_pages(engine)) as pages:
        async for page in pages:
            for key in {stored.key for stored in page if stored.key}:
                is_unlike = key[0] == "s" and tags.isdisjoint(one[0] for one in readings(key[2:]))
                found.add("?" if is_unlike else key[0])
            if "s" in found:
                break
    return found


async def is_known(engine: Engine, key: str) -> bool:
    """Whether the store has anything of the key's, if only the note that it was forgotten."""
    return await engine.store.count(Owner(owner_of(engine.job, key))) > 0


async def has_memory(engine: Engine, key: str) -> bool:
    """Whether the store has more of the key's than such notes."""
    return await engine.store.count(Owner(owner_of(engine.job, key)) & ~Scope(BOOKKEEPING)) > 0


async def current(
    memory: AutocommitMemory, stored: StoredSet, as_of: datetime | None = None
) -> list[CatalogItem]:
    """What `MemorySet.get` gives."""
    async with opened(memory.session(stored.key or NOBODY), ref_of(stored)) as open_set:
        records = await reading.listed(open_set, LISTED, None if as_of is None else to_micros(as_of))
    return [listed(record, stored) for record in records]


async def versions(memory: AutocommitMemory, stored: StoredSet) -> list[CatalogItem]:
    """The current memories and all of their history, oldest first."""
    async with opened(memory.session(stored.key or NOBODY), ref_of(stored)) as open_set:
        records = await open_set.find(open_set.visible & LISTED)
        if open_set.shared:
            records = [*await shared.timelines(open_set, records), *(r for r in records if r.role != FACT)]
    records.sort(key=lambda record: (record.valid_from, record.valid_to is None, record.order))
    return [listed(record, stored) for record in records]


async def by_id(memory: AutocommitMemory, stored: StoredSet, record_id: str) -> CatalogItem | None:
    """A memory of any age, or a text that facts were drawn from."""
    async with opened(memory.session(stored.key or NOBODY), ref_of(stored)) as open_set:
        records = await open_set.load([record_id])
    return next((listed(record, stored) for record in records if record.searched), None)


async def as_listed(memory: AutocommitMemory, stored: StoredSet, record_id: str) -> CatalogItem | None:
    """As `by_id`, but a shared fact has the period that its set's other writers leave it."""
    found = await by_id(memory, stored, record_id)
    if found is None or stored.key is not None or found.item.fact_value is None:
        return found
    async with opened(memory.session(NOBODY), ref_of(stored)) as open_set:
        timeline = await shared.timelines(open_set, await open_set.load([record_id]))
    return next((listed(record, stored) for record in timeline if record.id == record_id), found)


async def shared_writes(engine: Engine, key: str) -> list[StoredSet]:
    """The shared sets to which a key has written."""
    return [stored for stored in await sets_of(engine, None) if await written_by(engine, key, stored)]


async def written_by(engine: Engine, key: str, stored: StoredSet) -> int:
    """How many of a shared set's memories are that key's."""
    return await engine.store.count(Scope(stored.scope) & Owner(owner_of(engine.job, key)) & LISTED)


async def shared_writers(engine: Engine) -> AsyncIterator[tuple[str, str]]:
    """Each key that wrote to a shared set, with the set's name. This reads all of the shared sets."""
    for stored in await sets_of(engine, None):
        seen = set()
        async for page in engine.store.scan(Scope(stored.scope) & LISTED):
            for point in page:
                if point.body and point.owner not in seen and (writer := Record.read(point).writer):
                    seen.add(point.owner)
                    yield writer, stored.name


async def attributed(
    memory: AutocommitMemory, stored: StoredSet, items: list[MemorySetItem]
) -> list[CatalogItem]:
    """The items of a search or a history, each with its key."""
    async with opened(memory.session(stored.key or NOBODY), ref_of(stored)) as open_set:
        records = {record.id: record for record in await open_set.load(item.id for item in items)}
    return [
        CatalogItem(item, stored, stored.key or record.writer, record.revision_of)
        for item in items
        if (record := records.get(item.id))
    ]


def ref_of(stored: StoredSet) -> SetRef:
    return SetRef(stored.name, SetSettings(read_only=True), shared=stored.key is None)


def listed(record: Record, stored: StoredSet) -> CatalogItem:
    key = stored.key or record.writer
    return CatalogItem(MemorySetItem.of(record, stored.name, key), stored, key, record.revision_of)
