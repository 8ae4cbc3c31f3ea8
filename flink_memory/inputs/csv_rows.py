"""Rows from CSV, with any of the usual separators."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterator

from flink_memory.inputs.csv_header import Header, first_header
from flink_memory.inputs.fields import loose
from flink_memory.inputs.rows import MAX_RECORD_BYTES, BadRecord, Lines, Row, fault
from flink_memory.inputs.source import FileSource

_FENCE = re.compile(r"```\w*\s*")
_QUOTED = re.compile(r'"[^"]*"')
#: Up to so many words can be somebody's name, and so a key.
_NAME_WORDS = 4
_OPEN_QUOTE = 'A quote is not closed. Inside a quoted value, write " as "".'
_NO_QUOTING = "Set the source's quoting to false if quotes in this file are ordinary text"


def read(lines: Lines, source: FileSource) -> Iterator[Row | BadRecord]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES + 4))
    header = first_header(lines, source)
    splitter = _Splitter(lines, header.delimiter, quoting=source.quoting is not False)
    for number, text, cells in splitter:
        width = header.width
        if problem := fault(text, source.encoding):
            yield BadRecord.of(number, text, problem)
        elif cells is not None and (not any(cells) or _FENCE.fullmatch(text)):
            continue
        elif later := header.replacement(number, text, cells):
            header, splitter.delimiter = later, later.delimiter
        elif cells is None:
            advice = f" {_NO_QUOTING}." if header.delimiter == "\t" else ""
            yield BadRecord.of(number, text, _OPEN_QUOTE + advice)
        elif source.quoting is None and (folded := _folded_lines(text, cells, header, source)):
            problem = (
                f"A quoted value runs on to line {number + folded - 1}, which looks like a row of its own. "
                f"{_NO_QUOTING}, or to true if this is one value."
            )
            yield BadRecord.of(number, text, problem)
        elif len(cells) < width or any(cells[width:]):
            fix = f" Put quotes around a value that holds {header.delimiter!r}." if len(cells) > width else ""
            yield BadRecord.of(
                number, text, f"The header has {width} columns; this row has {len(cells)}.{fix}"
            )
        else:
            named = enumerate(zip(header.names, cells, strict=False), 1)
            yield Row(
                number, text, {name or f"column_{at}": cell for at, (name, cell) in named if name or cell}
            )


def _folded_lines(text: str, cells: list[str], header: Header, source: FileSource) -> int:
    """How many lines two stray quotes seem to have folded into one row, or 0.

    The sign is that the first line and a later one are each a whole record. Prose is full of commas, so
    unless a tab or a readable time shows that, the later line must not read as prose either.
    """
    if text.find("\n", 0, -1) < 0:
        return 0
    first, *later = text.removesuffix("\n").split("\n")
    separator, is_plain = re.escape(header.delimiter), header.delimiter == "\t" or source.time
    key_at = [*map(loose, header.names)].index(loose(source.keys[0]))
    own_key = "".join(cells[key_at : key_at + 1])
    # The commas of "thanks, bye" and "1,000" separate nothing, unless the row's own separators look the same.
    tight = separator
    if not re.search(separator + r"[^\S\n]", _QUOTED.sub('"', text)):
        tight += r"(?!\s)"
    if not own_key[-1:].isdigit():
        tight += r"(?!(?<=\d.)\d{3}\b)"

    def is_row(line: str) -> bool:
        if is_plain and header.is_record(_parts(line, separator)):
            return True
        parts = _parts(line, tight)
        return header.is_record(parts) and not _is_prose(parts, key_at, own_key)

    opens_a_row = header.is_record(_parts(first, separator if is_plain else tight)[: header.width])
    return 1 + len(later) if opens_a_row and any(map(is_row, later)) else 0


def _parts(line: str, separator: str) -> list[str]:
    return [part.strip(' "') for part in re.split(separator, line)]


def _is_prose(parts: list[str], key_at: int, own_key: str) -> bool:
    """Whether a line that fills the columns is rather "Thanks,", a sentence, punctuation, or "f(a,b)"."""
    key = parts[key_at]
    return (
        not any(parts[1:] or parts)
        or not any(map(str.isalnum, key))
        or len(key.split()) > max(_NAME_WORDS, len(own_key.split()))
        or any(key.count(left) != key.count(right) for left, right in ("()", "[]", "{}"))
    )


class _Splitter:
    """CSV rows as (line, text, cells). The cells of a row with broken quotes are None.

    A stray quote swallows the lines after it, so these are read again. Each is read again only once,
    which keeps the time linear.
    """

    def __init__(self, lines: Lines, delimiter: str, *, quoting: bool) -> None:
        self.delimiter = delimiter
        self._lines = lines
        self._quote = '"' if quoting else None
        self._again: deque[tuple[int, str]] = deque()
        self._taken: list[tuple[int, str]] = []
        self._size = 0

    def _feed(self) -> Iterator[str]:
        while self._size <= MAX_RECORD_BYTES + 1:
            line = self._again.popleft() if self._again else next(self._lines, None)
            if line is None:
                return
            self._taken.append(line)
            self._size += len(line[1])
            yield line[1]

    def _reader(self, lines: Iterator[str]) -> Iterator[list[str]]:
        return csv.reader(
            lines, delimiter=self.delimiter, quotechar=self._quote, skipinitialspace=True, strict=True
        )

    def __iter__(self) -> Iterator[tuple[int, str, list[str] | None]]:
        delimiter = None
        while True:
            rereading = bool(self._again)
            self._taken, self._size = [], 0
            if delimiter != self.delimiter:
                delimiter, reader = self.delimiter, self._reader(self._feed())
            cells = _cells(reader)
            if not self._taken:
                return
            taken = self._taken
            text = taken[0][1] if len(taken) == 1 else "".join(line for _, line in taken)
            if cells is None:
                # The reader may have run its lines dry, so the next row gets a new one.
                delimiter = None
                padding = rf'(?<!")" +(?={re.escape(self.delimiter)}|$)'
                cells = _cells(self._reader(iter([re.sub(padding, '"', text)])))
            if cells is None and not rereading:
                text = taken[0][1]
                self._again.extend(taken[1:])
            yield taken[0][0], text, cells


def _cells(reader: Iterator[list[str]]) -> list[str] | None:
    try:
        return [cell.strip() for cell in next(reader, [])]
    except csv.Error:
        return None
