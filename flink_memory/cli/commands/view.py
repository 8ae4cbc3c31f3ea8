"""`show`, `search` and `history`. They write nothing, and make no store, key or set."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from flink_memory.chat.listing import stored_messages
from flink_memory.cli import lookup, options
from flink_memory.cli.exits import NoStoreError
from flink_memory.cli.job_memory import opened
from flink_memory.cli.output import json_line, note, say
from flink_memory.cli.tables import print_memories, print_messages
from flink_memory.errors import InputError
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import CatalogItem
from flink_memory.memory.autocommit import AutocommitMemory


def show(
    where: options.MemoryOptions,
    which: options.SetOptions,
    key: Annotated[str | None, Argument(metavar="KEY", help="Whose memory. By default, everyone's.")] = None,
    as_of: options.AsOf = None,
    json: options.Json = False,
    chat: Annotated[
        bool | None,
        Option(
            "--chat/--no-chat",
            help="List only the chat history, or leave it out. By default, it is left out only with --json.",
            show_default=False,
        ),
    ] = None,
    tenant: options.Tenant = None,
) -> None:
    """List what is remembered now: memories, and chat history.

    \b
    Examples:
      flink-memory show job.yaml
      flink-memory show job.yaml priya --as-of 2025-03-01
      flink-memory show job.yaml priya --json | jq -r .value
      flink-memory show job.yaml priya --chat --json
    """
    names_sets = which.shared or which.set_name is not None
    if chat and names_sets:
        raise InputError("A chat history is in no set. Leave out --chat, or --set and --shared.")
    with_chat = not json and not names_sets if chat is None else chat
    moment = lookup.moment(as_of)
    try:
        with opened(where) as memory:
            chosen = lookup.find_keys(memory, key, tenant, which.key_type)
            whose = chosen[0] if chosen and key is not None else None
            everyone, writers = whose is None and not which.shared, set(chosen or ())
            owners: list[str | None] = [None] if which.shared else [whose]
            if everyone:
                owners = [*(wait(catalog.keys(memory.engine)) if chosen is None else chosen), None]
            shown = 0
            for owner in owners:
                sets = lookup.find_sets(memory, owner, None if everyone else which.set_name)
                sets = [stored for stored in sets if which.set_name in (None, stored.name) and not chat]
                found = [one for stored in sets for one in wait(catalog.current(memory, stored, moment))]
                found = [one for one in found if chosen is None or one.key in writers]
                _print(found, json)
                shown += len(found)
                if with_chat and owner is not None:
                    shown += _print_chat(memory, owner, moment, json)
            if not shown and chat:
                note(f"There is no chat history{f' for {lookup.key_name(whose)}' if whose else ''}.")
            elif not shown and tenant is None:
                _note_nothing(memory, whose)
    except NoStoreError as error:
        note(str(error))


def keys(where: options.MemoryOptions, tenant: options.Tenant = None, json: options.Json = False) -> None:
    """List the keys that have a memory, each as the other commands take it.

    \b
    Examples:
      flink-memory keys job.yaml
      flink-memory keys job.yaml --tenant acme
    """
    with opened(where) as memory:
        found = lookup.find_keys(memory, None, tenant, None)
        found = wait(catalog.keys_and_writers(memory.engine)) if found is None else found
        not_text = {key[2:] for key in found if key[0] != "s"}
        for key in found:
            if json:
                json_line(catalog.plain_key(key))
            else:
                say(catalog.key_text(key, quoted=key[2:] in not_text))


def search(
    where: options.MemoryOptions,
    which: options.SetOptions,
    key: options.Key,
    query: Annotated[str, Argument(metavar="QUERY", help="What to look for, by meaning and by keyword.")],
    limit: Annotated[int, Option("--limit", "-n", min=1, max=10_000, help="Matches from each set.")] = 5,
    context: Annotated[
        bool, Option("--context", help="Print the text that context() gives an agent for this query.")
    ] = False,
    as_of: options.AsOf = None,
    json: options.Json = False,
) -> None:
    """Search a key's memory as its agent would, and show the scores.

    \b
    Examples:
      flink-memory search job.yaml priya "dinner near me"
      flink-memory search job.yaml priya "dinner near me" --context
    """
    moment = lookup.moment(as_of)
    if context and moment:
        raise InputError("An agent's context is always of the present. Leave out --as-of or --context.")
    with opened(where, embeds=True) as memory:
        whose = lookup.find_key(memory, key, which.key_type)
        found: list[CatalogItem] = []
        sets = lookup.chosen_sets(memory, whose, which)
        for stored in sets:
            handle = wait(stored.handle(memory, whose))
            if not context:
                found += wait(catalog.attributed(memory, stored, handle.search(query, limit, as_of=moment)))
            elif json:
                json_line({**catalog.plain_key(whose), "set": stored.name, "context": handle.context(query)})
            else:
                if len(sets) > 1:
                    note(f"Set {stored.name!r}:", "bold")
                say(handle.context(query))
        _print(found, json)
        if not sets:
            _note_nothing(memory, whose)
        elif not found and not context:
            note("Nothing matches.")


def history(
    where: options.MemoryOptions,
    which: options.SetOptions,
    key: options.Key,
    what: Annotated[
        str | None, Argument(metavar="MEMORY", help="An id or an attribute. By default, all of them.")
    ] = None,
    json: options.Json = False,
) -> None:
    """List every value that was remembered, and when each held.

    \b
    Examples:
      flink-memory history job.yaml priya
      flink-memory history job.yaml priya city
    """
    with opened(where) as memory:
        whose = lookup.find_key(memory, key, which.key_type)
        sets = lookup.chosen_sets(memory, whose, which)
        if what is None:
            found = [one for stored in sets for one in wait(catalog.versions(memory, stored))]
        elif named := lookup.find_by_id(memory, sets, what):
            stored = named[0].set
            items = wait(stored.handle(memory, whose)).history(named[0].item.id)
            found = wait(catalog.attributed(memory, stored, items))
        elif not (found := lookup.find_by_attribute(memory, sets, what)):
            raise lookup.no_such_memory(whose)
        _print(found, json, until=True)
        if not found:
            _note_nothing(memory, whose)


def _print(found: Sequence[CatalogItem], json: bool, *, until: bool = False) -> None:
    if json:
        for one in found:
            json_line(one.plain())
    elif found:
        print_memories(found, until=until)


def _print_chat(memory: AutocommitMemory, key: str, until: datetime | None, json: bool) -> int:
    """Returns how many messages there are."""
    found = [one for one in wait(stored_messages(memory.session(key))) if until is None or one.at <= until]
    if json:
        for one in found:
            json_line({**catalog.plain_key(key), **one.plain()})
    elif found:
        print_messages(key, found)
    return len(found)


def _note_nothing(memory: AutocommitMemory, key: str | None) -> None:
    engine = memory.engine
    text = f"Nothing is remembered for {lookup.key_name(key) if key else f'the job {engine.job!r}'}."
    empty = not wait(engine.store.count(catalog.headers(engine)))
    if empty and (others := [job for job in wait(catalog.jobs(engine.store)) if job != engine.job]):
        text += f" The store has other jobs, for --job-identifier: {', '.join(others[:10])}."
    note(text)
