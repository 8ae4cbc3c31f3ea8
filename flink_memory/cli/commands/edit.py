"""`correct` and `announce`. A job that is running, or is restored later, undoes neither."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from flink_memory.cli import lookup, options
from flink_memory.cli.job_memory import opened
from flink_memory.cli.output import counted, json_line, progress, say
from flink_memory.cli.tables import print_memories
from flink_memory.errors import InputError
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog, corrections
from flink_memory.memory.admin.catalog import CatalogItem, StoredSet
from flink_memory.memory.autocommit import AutocommitMemory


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
