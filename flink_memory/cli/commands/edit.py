"""`correct`, `forget` and `announce`. A job that is running, or is restored later, undoes none of them."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from flink_memory.cli import lookup, options
from flink_memory.cli.exits import NotFoundError
from flink_memory.cli.job_memory import opened
from flink_memory.cli.output import confirm, counted, json_line, note, progress, say
from flink_memory.cli.tables import print_memories
from flink_memory.errors import InputError
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog, corrections
from flink_memory.memory.admin.catalog import CatalogItem, StoredSet
from flink_memory.memory.autocommit import AutocommitMemory
from flink_memory.memory.long_term import LongTermMemory


def correct(
    where: options.MemoryOptions,
    which: options.SetOptions,
    key: options.Key,
    what: Annotated[str, Argument(metavar="MEMORY", help="An id, or an attribute that has one value.")],
    value: Annotated[str | None, Argument(metavar="VALUE", help="What it should say.")] = None,
    pinned: Annotated[
        bool | None,
        Option("--pin/--unpin", help="A pinned memory is in every context, and never expires."),
    ] = None,
    retract: Annotated[
        bool, Option("--retract", help="The fact no longer holds. Keep it as history.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Change, pin or end a memory. The old value stays in its history.

    \b
    Examples:
      flink-memory correct job.yaml priya city Hamburg
      flink-memory correct job.yaml priya 3f9c01ab --pin
      flink-memory correct job.yaml priya diet --retract
    """
    if retract == (value is not None or pinned is not None):
        raise InputError("Give a new VALUE, --pin or --unpin; or else --retract alone.")
    with opened(where, embeds=True) as memory:
        whose = lookup.find_key(memory, key, which.key_type, to_change=True)
        found = _the_one(memory, lookup.chosen_sets(memory, whose, which), what, whose)
        if retract:
            changed = wait(corrections.retract(memory, found, whose))
        else:
            changed = wait(corrections.correct(memory, found, whose, value, pinned))
        wait(memory.engine.store.flush())
    if json:
        json_line(changed.plain())
    else:
        print_memories([changed])


def _the_one(memory: AutocommitMemory, sets: list[StoredSet], what: str, key: str) -> CatalogItem:
    found = lookup.find_by_id(memory, sets, what) or [
        one for one in lookup.find_by_attribute(memory, sets, what) if corrections.holds_now(memory, one)
    ]
    if not found:
        raise lookup.no_such_memory(key)
    if len(found) > 1:
        ids = ", ".join(lookup.short_id(one.item.id) for one in found[:10])
        raise InputError(f"That attribute has {len(found)} values. Name one by its id: {ids}.")
    return found[0]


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
) -> None:
    """Erase all that a key has, or one of its sets or memories. History goes too.

    \b
    Examples:
      flink-memory forget job.yaml priya
      flink-memory forget job.yaml priya --id 3f9c01ab
      flink-memory forget job.yaml priya --set notes --yes
      flink-memory forget job.yaml --tenant acme
    """
    if tenant is not None:
        if ids or which.shared or which.set_name is not None:
            raise InputError("--tenant erases whole keys. Leave out --id, --set and --shared.")
        _forget_tenant(where, key, tenant, yes=yes, json=json)
        return
    if key is None:
        raise InputError("Say whose memory to erase: a KEY, or --tenant NAME.")
    with opened(where) as memory:
        whose = lookup.find_key(memory, key, which.key_type, to_change=True)
        name = lookup.key_name(whose)
        sets = lookup.chosen_sets(memory, whose, which)
        had_any = True
        if ids:
            found = [_by_id(memory, sets, one, whose) for one in dict.fromkeys(ids)]
            erased = counted(count := len(found), "memory")
            if not yes and not json:
                print_memories(found)
            confirm(f"Erase {erased} of {name}, with earlier wordings and source texts?", yes=yes)
            for one in found:
                wait(corrections.erase(memory, one))
        else:
            every = (one for stored in sets for one in wait(catalog.versions(memory, stored)))
            erased = counted(count := sum(one.key == whose for one in every), "memory")
            if which.shared:
                confirm(f"Erase {erased} that {name} wrote for all keys?", yes=yes)
                for stored in sets:
                    wait(stored.handle(memory, whose, write=True)).delete()
                had_any = count > 0
            elif which.set_name is not None:
                confirm(f"Erase the set {which.set_name!r} of {name}, with its {erased}?", yes=yes)
                LongTermMemory(memory.session(whose)).delete_memory_set(which.set_name)
            else:
                had_any = _forget_key(memory, whose, f"{erased} in {counted(len(sets), 'set')}", yes)
        wait(memory.engine.store.flush())
    if json:
        json_line({**catalog.plain_key(whose), "erased": count})
    elif had_any:
        say(f"Erased {erased} of {name}. `purge` removes erased text from the store's files.")
    if not had_any:
        note(
            f"The store has nothing of {name}{' in shared sets' if which.shared else ''}, so there was "
            "nothing to erase. Check the spelling, --key-type and --job-identifier."
        )


def _forget_tenant(
    where: options.MemoryOptions, key: str | None, tenant: str, *, yes: bool, json: bool
) -> None:
    with opened(where) as memory:
        keys = lookup.find_keys(memory, key, tenant, None) or []
        whose = f"{counted(len(keys), 'key')} of the tenant {tenant!r}"
        if keys:
            confirm(f"Erase all that the {whose} have?", yes=yes)
        with progress("Erasing", len(keys)) as done:
            for count, one in enumerate(keys, 1):
                LongTermMemory(memory.session(one)).forget()
                done(count)
        wait(memory.engine.store.flush())
    if json:
        json_line({"tenant": tenant, "keys": len(keys)})
    elif keys:
        say(f"Erased {whose}. `purge` removes erased text from the store's files.")


def announce(
    where: options.MemoryOptions,
    key: Annotated[str | None, Argument(metavar="KEY", help="Only this key. By default, all.")] = None,
    key_type: options.KeyType = None,
    tenant: options.Tenant = None,
) -> None:
    """Have the job put every current memory on its change feed, for a reader that starts late.

    \b
    Example, once the job has run with 'changes:':
      flink-memory announce job.yaml
    """
    with opened(where) as memory:
        chosen = lookup.find_keys(memory, key, tenant, key_type)
        keys = wait(catalog.keys(memory.engine)) if chosen is None else chosen
        with progress("Asking", len(keys)) as done:
            for count, one in enumerate(keys, 1):
                wait(corrections.announce(memory, one))
                done(count)
        wait(memory.engine.store.flush())
    say(f"The job will announce the memory of {counted(len(keys), 'key')}, now or when it next runs.")


def _by_id(memory: AutocommitMemory, sets: list[StoredSet], what: str, key: str) -> CatalogItem:
    found = lookup.find_by_id(memory, sets, what)
    if not found or found[0].key != key:
        raise NotFoundError(f"No memory of {lookup.key_name(key)} has the id {what!r}. Nothing was erased.")
    return found[0]


def _forget_key(memory: AutocommitMemory, key: str, holdings: str, yes: bool) -> bool:
    """A key with nothing in the store is forgotten all the same: a job may hold more in its state."""
    name = lookup.key_name(key)
    confirm(
        f"Erase all of {name}: {holdings}, its chat and short-term memory, and its shared writes?", yes=yes
    )
    return LongTermMemory(memory.session(key)).forget()
