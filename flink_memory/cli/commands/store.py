"""`export`, `import`, `reindex` and `purge`: the commands that go through all of a job's memory."""

from __future__ import annotations

import io
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import IO, Annotated, TextIO

import orjson
from typer import Argument, Option

from flink_memory.cli import lookup, options
from flink_memory.cli.job_memory import JobMemory, opened
from flink_memory.cli.output import confirm, counted, json_bytes, json_line, note, progress, say
from flink_memory.errors import InputError
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog, exporting, importing, maintenance
from flink_memory.memory.admin.mem0 import Mem0Reader
from flink_memory.memory.types.times import to_micros, utc_now
from flink_memory.runtime.standing import moving
from flink_memory.runtime.standing.standing import Standing
from flink_memory.stores.filters import All

_MEM0 = "From Mem0"


class Mem0Id(str, Enum):
    USER = "user_id"
    AGENT = "agent_id"
    RUN = "run_id"


def export(
    where: options.MemoryOptions,
    key: Annotated[str | None, Argument(metavar="KEY", help="Only this key. By default, all.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    key_type: options.KeyType = None,
    tenant: options.Tenant = None,
) -> None:
    """Write everything, with history and settings, as JSON Lines.

    \b
    Examples:
      flink-memory export job.yaml -o memory.jsonl
      flink-memory export job.yaml | gzip > memory.jsonl.gz
      flink-memory export job.yaml priya -o priya.jsonl
      flink-memory export job.yaml --tenant acme -o acme.jsonl
    """
    with opened(where) as memory, _destination(output) as file:
        engine = memory.engine
        whose = lookup.find_keys(memory, key, tenant, key_type)

        async def write(done: Callable[[int], None]) -> exporting.Line:
            sets, standing = 0, await Standing.load(engine.store, engine.job)
            async for lines in exporting.export(engine, to_micros(utc_now()), whose, tenant):
                if whose is None and lines and lines[0]["type"] == "end":
                    async for line in moving.lines(engine.store, engine.job, standing):
                        file.write(json_bytes(line))
                file.write(b"".join(map(json_bytes, lines)))
                if lines and lines[0]["type"] == "set":
                    done(sets := sets + 1)
            return lines[0]

        total = None if whose is not None else wait(engine.store.count(catalog.headers(engine)))
        with progress("Exporting", total, hidden=file.isatty()) as done:
            end = wait(write(done))
    note(f"Exported {counted(end['memories'], 'record')} in {counted(end['sets'], 'set')}.")


@contextmanager
def _destination(path: Path | None) -> Iterator[IO[bytes]]:
    """A file appears whole or not at all, and only its owner can read it."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
    elif path.is_dir() or not path.parent.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    elif path.is_symlink() or (path.exists() and not path.is_file()):
        with path.open("wb") as device:
            yield device
    else:
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                yield draft
                draft.flush()
                os.fsync(draft.fileno())
            os.replace(draft.name, path)


def import_(
    where: options.MemoryOptions,
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="An export, or the JSON of Mem0's get_all. - is standard input."),
    ],
    json: options.Json = False,
    maybe_erased: Annotated[
        bool, Option("--maybe-erased", help="Also add what this store may have erased since the export.")
    ] = False,
    set_name: Annotated[
        str | None,
        Option(
            "--set",
            metavar="NAME",
            help="The set to fill. By default the job's only configured set, or else mem0.",
            rich_help_panel=_MEM0,
        ),
    ] = None,
    key_from: Annotated[
        Mem0Id | None,
        Option(
            metavar="ID", help="The key: user_id (the default), agent_id or run_id.", rich_help_panel=_MEM0
        ),
    ] = None,
    key_type: Annotated[
        options.KeyKind | None,
        Option(
            metavar="TYPE", case_sensitive=False, help="The type of the job's keys.", rich_help_panel=_MEM0
        ),
    ] = None,
) -> None:
    """Add the memories of an export, or of Mem0. Safe to stop, and to run again.

    \b
    Examples:
      flink-memory import job.yaml memory.jsonl
      gunzip -c memory.jsonl.gz | flink-memory import job.yaml -
      flink-memory import job.yaml get_all.json --set profile
    """
    for_mem0 = set_name is not None or key_from or key_type not in (None, options.KeyKind.TEXT)
    now = to_micros(utc_now())
    with JobMemory(where) as target, _source(file) as (text, size), tempfile.TemporaryFile() as positions:

        def hold_back(line: exporting.Line) -> None:
            """It is true only once all the memories are in the store."""
            moving.check(line)
            positions.write(json_bytes(line))

        mem0 = Mem0Reader(target.engine, now, set_name, key_from.value if key_from else None)
        mem0.key_of = lambda given: catalog.key_from(given, (key_type or options.KeyKind.TEXT).value)
        name = "Standard input" if str(file) == "-" else str(file)
        exported = importing.read(text, name, mem0.read, hold_back)
        # A file that is wrong from its start leaves no new store behind.
        first = list(itertools.islice(exported, 1))
        foreign = any(isinstance(one, exporting.ExportedRecord) and one.foreign for one in first)
        if first and for_mem0 and not foreign:
            raise InputError("An export names its own keys and sets. Leave out the options for Mem0.")
        wait(target.open(embeds=True, create=True))
        is_untyped = foreign and key_type is None
        if is_untyped and wait(catalog.number_type(target.engine, 1, 0, preferred="text")) == "number":
            raise InputError("The job has number keys, and Mem0 has text. Add --key-type int, or text.")
        importer = importing.Importer(target.engine, now, maybe_erased=maybe_erased)
        try:
            with progress("Importing", size) as done:
                importer.run(
                    itertools.chain(first, exported), lambda: done(text.buffer.tell() if size else 0)
                )
        except InputError as error:
            raise InputError(f"{error}\nAll before that is imported, and a second run skips it.") from None
        positions.seek(0)
        wait(moving.adopt(target.engine.store, target.engine.job, map(orjson.loads, positions)))
        wait(target.engine.store.flush())
    counts = importer.counts
    if json:
        json_line(asdict(counts))
    else:
        say(_imported(counts))
    if counts.maybe_erased:
        raise InputError(
            f"Left out {counted(counts.maybe_erased, 'record')} that this store may have erased after the "
            "file was written. To merge another store, export it again. To add them even if they were "
            "erased, give --maybe-erased."
        )


def _imported(counts: importing.ImportCounts) -> str:
    skipped = {
        "already there": counts.already_there,
        "erased in this store": counts.erased,
        "expired": counts.expired,
    }
    reasons = ", ".join(f"{number:,} {reason}" for reason, number in skipped.items() if number)
    cutoffs = f" and {counted(counts.cutoffs, 'cutoff')}" if counts.cutoffs else ""
    return f"Imported {counted(counts.imported, 'record')}{cutoffs}." + (
        f" Skipped: {reasons}." if reasons else ""
    )


@contextmanager
def _source(path: Path) -> Iterator[tuple[TextIO, int | None]]:
    """The file's text, and its size in bytes if it has one."""
    try:
        binary = sys.stdin.buffer if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    with io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape") as text:
        yield text, path.stat().st_size if str(path) != "-" and path.is_file() else None


def reindex(
    where: options.MemoryOptions,
    force: Annotated[
        bool, Option("--force", help="Embed again even if the model's name is the same.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Move the store to the embedding model that the job file names now.

    Stop every job that uses the store first. If this is interrupted, the store stays as it was.

    \b
    Example, after changing the model in job.yaml:
      flink-memory reindex job.yaml
    """
    with JobMemory(where) as target:
        before = wait(target.open()).embedding_model
        engine, embedded = target.engine, None
        if force or before != engine.embedder.vectors_name:
            with progress("Embedding", wait(engine.store.count(All()))) as done:
                embedded = wait(maintenance.reindex(engine.store, engine.embedder, done))
    if json:
        json_line({"from": before, "to": engine.embedder.vectors_name, "embedded": embedded or 0})
    elif embedded is None:
        say(f"The store already uses {before}. To move it, name another embedding model in {where.job}.")
    else:
        say(f"Moved {counted(embedded, 'memory')} from {before} to {engine.embedder.vectors_name}.")


def purge(where: options.MemoryOptions, yes: options.Yes = False, json: options.Json = False) -> None:
    """Remove erased and expired text from the store's files.

    Stop every job that uses the store first. If this is interrupted, the store stays as it was.

    \b
    Example:
      flink-memory forget job.yaml priya --yes && flink-memory purge job.yaml --yes
    """
    with JobMemory(where) as target:
        info = wait(target.open())
        confirm(f"Rewrite the store {target.place} without what is erased, or has expired by now?", yes=yes)
        vectors = target.engine.store
        with progress("Purging", wait(vectors.count(All()))) as done:
            purged = wait(maintenance.purge(vectors, info, to_micros(utc_now()), done))
        target.delete_leftovers(stopped=True)
    if json:
        json_line(asdict(purged))
    else:
        say(f"Erased text is gone from the store's files. Expired records dropped: {purged.expired:,}.")
