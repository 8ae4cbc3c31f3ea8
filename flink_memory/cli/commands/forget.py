"""`forget`. Neither a job that is running, nor a restore or a backfill, undoes it."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Argument, Option

from flink_memory.chat.listing import stored_messages
from flink_memory.cli import lookup, options
from flink_memory.cli.exits import NotFoundError
from flink_memory.cli.job_memory import opened
from flink_memory.cli.output import confirm, counted, json_line, note, progress, say
from flink_memory.cli.tables import print_memories
from flink_memory.client import KeyMemory
from flink_memory.errors import InputError
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog, corrections, tenants
from flink_memory.memory.admin.catalog import CatalogItem, StoredSet
from flink_memory.memory.autocommit import AutocommitMemory

_PURGE = "`purge` removes erased text from the store's files."
_CHECK = "Check the spelling, --key-type and --job-identifier."
_CUT_OFF = "What a job has not stored yet is erased too, and records dated before now will leave no memory."
#: What the store can have of a key, by its name in --json.
_HOLDINGS = {
    "erased": "memory",
    "sets": "set",
    "chat_messages": "chat message",
    "shared_writes": "shared write",
}


def forget(
    where: options.MemoryOptions,
    which: options.SetOptions,
    key: Annotated[str | None, Argument(metavar="KEY", help="Whose memory.", show_default=False)] = None,
    ids: Annotated[
        list[str] | None,
        Option("--id", metavar="ID", help="Erase only this memory. Can be given several times."),
    ] = None,
    yes: options.Yes = False,
    json: options.Json = False,
    tenant: options.Tenant = None,
    lift: Annotated[
        bool, Option("--lift", help="Erase nothing, and learn again from the records before a forget.")
    ] = False,
) -> None:
    """Erase all that a key has, or one of its sets or memories. History goes too.

    \b
    Examples:
      flink-memory forget job.yaml priya
      flink-memory forget job.yaml priya --id 3f9c01ab
      flink-memory forget job.yaml priya --set notes --yes
      flink-memory forget job.yaml --tenant acme
      flink-memory forget job.yaml priya --lift
    """
    in_part = bool(ids or which.shared or which.set_name is not None)
    if in_part and (lift or tenant is not None):
        flag = "--lift" if lift else "--tenant"
        raise InputError(f"{flag} is for whole keys. Leave out --id, --set and --shared.")
    lookup.refuse_both(key, tenant)
    if key is None and tenant is None:
        raise InputError("Say whose memory to erase: a KEY, or --tenant NAME.")
    with opened(where, erases=not lift) as memory:
        if tenant is not None:
            fields, sentence = _lift_tenant(memory, tenant) if lift else _forget_tenant(memory, tenant, yes)
        else:
            keys = lookup.possible_keys(memory, str(key), which.key_type, to_change=True)
            if in_part:
                fields, sentence = _forget_part(memory, keys[0], which, ids, yes=yes, json=json)
            else:
                fields, sentence = _lift_key(memory, keys) if lift else _forget_key(memory, keys, yes)
            fields = catalog.plain_key(keys[0]) | fields
    if json:
        json_line(fields)
    elif sentence:
        say(sentence)


#: What was done: for --json, and as a sentence unless it was nothing.
_Report = tuple[dict[str, Any], str]


def _forget_key(memory: AutocommitMemory, keys: list[str], yes: bool) -> _Report:
    """A key with nothing in the store is forgotten all the same, in each type that a job may hold it in."""
    name, held = lookup.key_name(keys[0]), _holdings(memory, keys)
    confirm(f"Erase all of {name}: {_spelt(held)}, and its short-term memory?", yes=yes)
    had_any = [KeyMemory(memory.session(key)).forget() for key in keys]
    if not any(had_any):
        note(f"The store has nothing of {name}, so it had nothing to erase. {_CHECK} {_CUT_OFF}")
        return held, ""
    return held, f"Erased {_spelt(held)} of {name}, and its short-term memory.\n{_CUT_OFF} {_PURGE}"


def _forget_tenant(memory: AutocommitMemory, tenant: str, yes: bool) -> _Report:
    keys = wait(tenants.keys(memory, tenant))
    held = _holdings(memory, keys)
    confirm(f"Erase all of the tenant {tenant!r}: {counted(len(keys), 'key')}, with {_spelt(held)}?", yes=yes)
    with progress("Erasing", len(keys)) as done:
        count = wait(tenants.forget(memory, tenant, keys, done))
    fields = {"tenant": tenant, "keys": count, **held}
    if not count:
        note(f"No composite key in the store starts with {tenant!r}. `keys` lists them. {_CUT_OFF}")
        return fields, ""
    erased = f"{counted(count, 'key')} of the tenant {tenant!r}, with {_spelt(held)}"
    return fields, f"Erased {erased}.\n{_CUT_OFF} {_PURGE}"


def _holdings(memory: AutocommitMemory, keys: list[str]) -> dict[str, int]:
    held = dict.fromkeys(_HOLDINGS, 0)
    shared = lookup.find_sets(memory, None, None)
    for key in keys:
        sets = lookup.find_sets(memory, key, None)
        held["erased"] += sum(len(wait(catalog.versions(memory, stored))) for stored in sets)
        held["sets"] += len(sets)
        held["chat_messages"] += len(wait(stored_messages(memory.session(key))))
        held["shared_writes"] += sum(wait(catalog.written_by(memory.engine, key, one)) for one in shared)
    return held


def _spelt(held: dict[str, int]) -> str:
    memories, sets, messages, writes = map(counted, held.values(), _HOLDINGS.values())
    return f"{memories} in {sets}, {messages} and {writes}"


def _lift_key(memory: AutocommitMemory, keys: list[str]) -> _Report:
    lifted = [KeyMemory(memory.session(key)).lift_forget() for key in keys]
    return _lifted(lookup.key_name(keys[0]), any(lifted))


def _lift_tenant(memory: AutocommitMemory, tenant: str) -> _Report:
    fields, sentence = _lifted(f"the tenant {tenant!r}", wait(tenants.lift(memory, tenant)))
    return {"tenant": tenant, **fields}, sentence


def _lifted(name: str, lifted: bool) -> _Report:
    if not lifted:
        note(f"No forget is in force for {name}, so there was nothing to lift. {_CHECK}")
    sentence = f"Earlier records of {name} are learned from again, if a job reads them anew."
    return {"lifted": lifted}, sentence if lifted else ""


def _forget_part(
    memory: AutocommitMemory,
    key: str,
    which: options.SetOptions,
    ids: list[str] | None,
    *,
    yes: bool,
    json: bool,
) -> _Report:
    name, sets = lookup.key_name(key), lookup.chosen_sets(memory, key, which)
    if ids:
        found = [_by_id(memory, sets, one, key) for one in dict.fromkeys(ids)]
    else:
        found = [one for stored in sets for one in wait(catalog.versions(memory, stored)) if one.key == key]
    erased = counted(len(found), "memory")
    if ids:
        if not yes and not json:
            print_memories(found)
        confirm(f"Erase {erased} of {name}, with earlier wordings and source texts?", yes=yes)
        for one in found:
            wait(corrections.erase(memory, one))
    elif which.shared:
        confirm(f"Erase {erased} that {name} wrote for all keys?", yes=yes)
        for stored in sets:
            wait(stored.handle(memory, key, write=True)).delete()
        if not found:
            note(f"The store has nothing of {name} in shared sets, so there was nothing to erase. {_CHECK}")
            return {"erased": 0}, ""
    else:
        confirm(f"Erase the set {which.set_name!r} of {name}, with its {erased}?", yes=yes)
        KeyMemory(memory.session(key)).delete_memory_set(str(which.set_name))
    return {"erased": len(found)}, f"Erased {erased} of {name}. {_PURGE}"


def _by_id(memory: AutocommitMemory, sets: list[StoredSet], what: str, key: str) -> CatalogItem:
    found = lookup.find_by_id(memory, sets, what)
    if not found or found[0].key != key:
        raise NotFoundError(f"No memory of {lookup.key_name(key)} has the id {what!r}. Nothing was erased.")
    return found[0]
