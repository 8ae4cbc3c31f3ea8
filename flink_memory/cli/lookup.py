"""From what was typed to the key, set, memory or time that it means."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from datetime import datetime

from flink_memory.cli.exits import NotFoundError
from flink_memory.cli.options import KeyKind, SetOptions
from flink_memory.cli.output import note
from flink_memory.config import values
from flink_memory.errors import InputError
from flink_memory.inputs.times import TimeReader
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import CatalogItem, StoredSet
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.types.facts import attribute_name
from flink_memory.memory.types.keys import canonical_key
from flink_memory.memory.types.limits import checked_id

#: How much of an id that the memory made up is shown in tables, and is the least that names it.
SHORT_ID = 8


def short_id(record_id: str) -> str:
    return record_id[:SHORT_ID] if re.fullmatch("[0-9a-f]{32}", record_id) else record_id


def key_name(key: str) -> str:
    """For a sentence. Text is in quotes, and any other type is named."""
    text = catalog.key_text(key)
    return repr(text) if key[0] == "s" else f"the {catalog.key_type(key)} key {text}"


def find_key(memory: AutocommitMemory, text: str, kind: KeyKind | None, *, to_change: bool = False) -> str:
    """The canonical key. With no type given it is text, unless the store knows only another reading.

    A forgotten key stays known, so a command that is run twice never moves on to another key.
    """
    if kind is not None:
        return typed_key(text, kind)
    readings = [canonical_key(text)]
    for other in (KeyKind.INT, KeyKind.BOOL, KeyKind.BYTES, KeyKind.UUID, KeyKind.TUPLE):
        with suppress(InputError):
            key = typed_key(text, other)
            if other is KeyKind.TUPLE or catalog.key_text(key) == text.lower():
                readings.append(key)
    known = [key for key in readings if wait(catalog.is_known(memory.engine, key))] or readings[:1]
    if len(known) > 1:
        both = " and ".join(map(key_name, known))
        choice = " or ".join(f"--key-type {catalog.key_type(key)}" for key in known)
        if to_change:
            raise InputError(f"The store knows both {both}. Choose with {choice}.")
        known.sort(key=lambda key: not wait(catalog.sets_of(memory.engine, key)))
        note(f"The store knows both {both}. This is {key_name(known[0])}; choose with {choice}.")
    return known[0]


def find_keys(
    memory: AutocommitMemory, key: str | None, tenant: str | None, kind: KeyKind | None
) -> list[str] | None:
    """The one key, or all of a tenant's. None if neither is given."""
    if tenant is None:
        return None if key is None else [find_key(memory, key, kind)]
    if key is not None:
        raise InputError(
            f"--tenant stands for many keys. For one, give it whole: '{json.dumps([tenant, key])}'."
        )
    every = wait(catalog.keys_and_writers(memory.engine))
    if not (found := [one for one in every if catalog.is_of_tenant(one, tenant)]):
        note(f"No composite key in the store starts with {tenant!r}. `keys` lists them.")
    return found


def typed_key(text: str, kind: KeyKind) -> str:
    return catalog.key_from(text, kind.value)


def find_sets(memory: AutocommitMemory, key: str | None, name: str | None) -> list[StoredSet]:
    """A key's sets, or for None the shared ones: all of them, or the one that is named."""
    sets = wait(catalog.sets_of(memory.engine, key))
    named = [stored for stored in sets if name in (None, stored.name)]
    if name is not None and not named:
        missing = f"There is no set {name!r} for {key_name(key)}." if key else f"No set {name!r} is shared."
        raise NotFoundError(
            f"{missing} {values.advice(name, [s.name for s in sets]) if sets else ''}".strip()
        )
    return named


def chosen_sets(memory: AutocommitMemory, key: str, which: SetOptions) -> list[StoredSet]:
    return find_sets(memory, None if which.shared else key, which.set_name)


def find_by_id(memory: AutocommitMemory, sets: list[StoredSet], what: str) -> list[CatalogItem]:
    """The memory with this id, or whose id starts so; or nothing."""
    checked_id(what)
    found = [one for stored in sets if (one := wait(catalog.by_id(memory, stored, what)))]
    if not found and len(what) >= SHORT_ID:
        every = (one for stored in sets for one in wait(catalog.versions(memory, stored)))
        found = [
            one for one in every if one.item.id.startswith(what) and short_id(one.item.id) != one.item.id
        ]
    if len(found) > 1:
        raise InputError(f"{len(found)} memories have that id. Give all of it, and name the set with --set.")
    return found


def find_by_attribute(memory: AutocommitMemory, sets: list[StoredSet], what: str) -> list[CatalogItem]:
    """Every value that the attribute has had."""
    every = (one for stored in sets for one in wait(catalog.versions(memory, stored)))
    return [one for one in every if one.item.attribute == attribute_name(what)]


def no_such_memory(key: str) -> NotFoundError:
    return NotFoundError(f"No memory of {key_name(key)} has that id or attribute. `show` lists them.")


def moment(text: str | None) -> datetime | None:
    try:
        return None if text is None else TimeReader().read(text)
    except InputError:
        raise InputError(
            "--as-of is not a clear date. Write it like 2025-03-14, or 2025-03-14T09:30:00+01:00."
        ) from None
