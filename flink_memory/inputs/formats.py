"""Tells a file's format, and hands the file to that format's reader."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from flink_memory.errors import InputError
from flink_memory.inputs import csv_rows, files, json_rows
from flink_memory.inputs.rows import BadRecord, Row, wrong_encoding
from flink_memory.inputs.source import FileSource

_FORMATS = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}
#: A list of objects, or an object spread over lines, below any comments.
_JSON_DOCUMENT = re.compile(r"\ufeff?\s*((#|//|```).*\n\s*)*(\[\s*[{\]]|\{[ \t]*[\r\n])")


def read_rows(source: FileSource) -> Iterator[Row | BadRecord]:
    """The rows of a source that is one file."""
    with files.opened(source.path, source.encoding) as file:
        kind = source.format or _FORMATS.get(files.suffix(source.path))
        if kind != "csv" and _JSON_DOCUMENT.match(files.start_of(file)):
            yield from json_rows.read_document(file, source)
            return
        lines = itertools.dropwhile(lambda line: _is_filler(line[1]) and not kind, files.lines_of(file))
        if (first := next(lines, None)) is None:
            return
        if "\0" in first[1]:
            raise InputError(
                f"{source.path}: {wrong_encoding(source.encoding)} "
                "Save a workbook as CSV, and unpack any archive but a file named *.gz."
            )
        if kind == "jsonl" or (kind is None and first[1].lstrip().startswith("{")):
            for number, text in itertools.chain([first], lines):
                if not _is_filler(text):
                    yield json_rows.read_object(number, text, source)
        else:
            yield from csv_rows.read(itertools.chain([first], lines), source)


def _is_filler(text: str) -> bool:
    """Whether a line is empty, a comment or a Markdown fence."""
    start = text.lstrip()
    return not start or start.startswith(("#", "//", "```"))
