"""Memories as tables for people."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime

from rich import box
from rich.table import Table
from rich.text import Text

from flink_memory.chat.listing import StoredMessage
from flink_memory.cli.lookup import short_id
from flink_memory.cli.output import harmless, out
from flink_memory.memory.admin import catalog
from flink_memory.memory.admin.catalog import CatalogItem


def print_memories(memories: Sequence[CatalogItem], *, until: bool = False) -> None:
    """The memories of one key, or of the shared sets, under a heading."""
    columns = {
        "Score": ["" if m.item.score is None else f"{m.item.score:.2f}" for m in memories],
        "Id": [short_id(m.item.id) for m in memories],
        "Set": [m.set.name for m in memories],
        "Memory": [m.item.text for m in memories],
        "Since": [_day(m.item.valid_from) for m in memories],
        "Until": [_day(m.item.valid_to) or ("now" if until else "") for m in memories],
        "Notes": [_notes(m) for m in memories],
    }
    _print_table(_heading(memories[0].set.key), columns)


def print_messages(key: str, messages: Sequence[StoredMessage]) -> None:
    columns = {
        "Session": [m.session or "" for m in messages],
        "Time": [f"{_day(m.at)} {m.at:%H:%M}" for m in messages],
        "Role": [m.message.role.value for m in messages],
        "Name": [m.message.name or "" for m in messages],
        "Message": [m.message.content for m in messages],
        "Tool calls": [
            json.dumps(m.message.tool_calls, ensure_ascii=False) if m.message.tool_calls else ""
            for m in messages
        ],
        "Expires": [_day(m.expires_at) for m in messages],
    }
    _print_table(f"{_heading(key)}: chat history", columns)


def _print_table(heading: str, columns: dict[str, list[str]]) -> None:
    """A column with no text is left out."""
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    rows = [[harmless(" ".join(cell.split())) for cell in row] for row in zip(*shown.values(), strict=True)]
    out.print(Text(harmless(heading), "bold"), soft_wrap=True)
    if out.is_terminal:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
        for name in shown:
            fixed = name in ("Score", "Since", "Until", "Time", "Expires")
            style = "" if name in ("Memory", "Message") else "dim"
            table.add_column(name, overflow="fold", no_wrap=fixed, style=style)
        for row in rows:
            table.add_row(*map(Text, row))
        out.print(table)
    else:
        _print_plain([list(shown), *rows])
    out.print()


def _print_plain(rows: list[list[str]]) -> None:
    """For a pipe or a file: one line for each memory, so that `grep` finds whole values."""
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    for row in rows:
        out.file.write("  ".join(map(str.ljust, row, widths)).rstrip() + "\n")


def _heading(key: str | None) -> str:
    if key is None:
        return "Shared by all keys"
    return catalog.key_text(key) + ("" if key[0] == "s" else f" ({catalog.key_type(key)})")


def _day(moment: datetime | None) -> str:
    return "" if moment is None else moment.date().isoformat()


def _notes(memory: CatalogItem) -> str:
    item = memory.item
    quoted_until = item.source.expires_at if item.source else None
    notes = {
        "pinned": item.pinned,
        "summary": item.compacted,
        "source text": item.is_source,
        f"expires {_day(item.expires_at)}": item.expires_at,
        f"quotes its source until {_day(quoted_until)}": quoted_until,
        f"by {catalog.key_text(memory.key or 's:')}": memory.key and memory.set.key is None,
    }
    return ", ".join(text for text, applies in notes.items() if applies)
