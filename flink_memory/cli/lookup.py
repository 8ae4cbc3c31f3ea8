"""From what was typed to the key, set, memory or time that it means."""

from __future__ import annotations

import json
import re
from datetime import datetime

from flink_memory.cli.exits import NotFoundError
from flink_memory.cli.options import KeyKind, SetOptions
from flink_memory.cli.output import note
from flink_memory.config import values
from flink_memory.errors import InputError
from flink_memory.inputs.times import TimeReader
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog, tenants
from flink_memory.memory.admin.catalog import CatalogItem, StoredSet
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.types.facts import attribute_name
from flink_memory.memory.types.keys import as_type, canonical_key, key_value, number_types
from flink_memory.memory.types.limits import checked_id

#: How much of an id that the memory made up is shown in tables, and is the least that names it.
SHORT_ID = 8


def short_id(record_id: str) -> str:
    return record_id[:SHORT_ID] if re.fullmatch("[0-9a-f]{32}", record_id) else record_id


def key_name(key: str) -> str:
    """For a sentence. Text is in quotes, and any other type is named."""
    text = catalog.key_text(key)
    if key[0] == "s":
        return f"'{text}'" if text == key[2:] else text
    return f"the {catalog.key_type(key)} key {text}"


def find_key(memory: AutocommitMemory, text: str, kind: KeyKind | None, *, to_change: bool = False) -> str:
    """The canonical key that the store knows, or else the one that the job would make of this text."""
    return possible_keys(memory, text, kind, to_change=to_change)[0]


def possible_keys(memory: AutocommitMemory, text: str, kind: KeyKind | None, *, to_change: bool) -> list[str]:
    """One key, unless none of the text's readings has a memory and the store cannot tell which is meant.

    A forgotten key stays known, so a command that is run twice never moves on to another key.
    """
    engine, readings = memory.engine, catalog.readings(text, kind and kind.value)
    if len(readings) == 1:
        return readings
    if not (known := [key for key in readings if wait(catalog.is_known(engine, key))]):
        if readings[0][0] == "t":
            _check_parts(memory, readings[0], to_change=to_change)
        return _like_the_others(memory, readings)
    if len(known) == 1 or text.startswith('"'):
        return known[:1]
    if not (filled := [key for key in known if wait(catalog.has_memory(engine, key))]):
        return _like_the_others(memory, known)
    both = " and ".join(map(key_name, known))
    choice = " or ".join(f"--key-type {catalog.key_type(key)}" for key in known)
    if to_change:
        raise InputError(f"The store knows both {both}. Choose with {choice}.")
    chosen = min(filled, key=lambda key: key[0] == "s")  # Text can be given in quotes, as `keys` prints it.
    note(f"The store knows both {both}. This is {key_name(chosen)}; choose with {choice}.")
    return [chosen]


def _like_the_others(memory: AutocommitMemory, readings: list[str]) -> list[str]:
    """A new key has the type of the store's other keys that are printed like it. With none, it has any."""
    if readings[0][0] == "t" or not (typed := [key for key in readings if key[0] not in "st"]):
        return readings[:1]
    usual = wait(catalog.plain_types(memory.engine, {key[0] for key in typed}))
    if found := [key for key in readings if key[0] in usual]:
        return found[:1] if found[0][0] == "s" else found
    # Many a word and number is also hex, so bytes are tried only where the store gives no hint at all.
    return [key for key in readings if key[0] != "x" or not usual]


def _check_parts(memory: AutocommitMemory, key: str, *, to_change: bool) -> None:
    """A new composite key with "2" where the store's keys have 2, or the reverse, is likely a slip."""
    types = number_types(key)
    usual = [
        kind and wait(catalog.number_type(memory.engine, len(types), at, preferred=kind))
        for at, kind in enumerate(types)
    ]
    parts = zip(key_value(key), usual, strict=True)
    if (meant := canonical_key([as_type(part, kind) if kind else part for part, kind in parts])) != key:
        problem = f"The store has no key like {catalog.key_text(key)}. Do you mean {catalog.key_text(meant)}?"
        if to_change:
            raise InputError(f"{problem} If not, add --key-type tuple.")
        note(problem)


def key_without_store(text: str, kind: KeyKind | None) -> str:
    """For a command that opens no store, and so cannot see whether the job's 42 is a number or text."""
    readings = catalog.readings(text, kind and kind.value)
    if kind is None and (typed := [catalog.key_type(key) for key in readings if key[0] not in "st"]):
        raise InputError(
            f"The key {text} can be of several types. Say which the job has, with "
            f"--key-type {', '.join(typed)} or text."
        )
    return readings[0]


def find_keys(
    memory: AutocommitMemory, key: str | None, tenant: str | None, kind: KeyKind | None
) -> list[str] | None:
    """The one key, or all of a tenant's. None if neither is given."""
    if tenant is None:
        return None if key is None else [find_key(memory, key, kind)]
    refuse_both(key, tenant)
    if not (found := wait(tenants.keys(memory, tenant))):
        note(f"No composite key in the store starts with {tenant!r}. `keys` lists them.")
    return found


def refuse_both(key: str | None, tenant: str | None) -> None:
    if key is not None and tenant is not None:
        raise InputError(
            f"--tenant stands for many keys. For one, give it whole: '{json.dumps([tenant, key])}'."
        )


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
