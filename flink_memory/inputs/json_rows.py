"""Rows from JSON: one object, or a document that holds many."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import TextIO

import orjson

from flink_memory.errors import InputError
from flink_memory.inputs import exact_json
from flink_memory.inputs.fields import find
from flink_memory.inputs.rows import MAX_RECORD_BYTES, MAX_RECORD_DEPTH, BadRecord, Row, fault, is_too_deep
from flink_memory.inputs.source import FileSource
from flink_memory.memory.types.limits import checked_id
from flink_memory.models.surrogates import well_formed_values

#: Commas and spaces, the byte-order marks of files that were joined, comments and Markdown fences.
_FILLER = re.compile(r"[\s,\ufeff]+|(?:#|//|```).*")


def read_object(line: int, text: str, source: FileSource) -> Row | BadRecord:
    if problem := fault(text, source.encoding):
        return BadRecord.of(line, text, problem)
    try:
        fields = exact_json.loads(data := text.strip().encode())
    except orjson.JSONDecodeError as error:
        return BadRecord.of(line, text, f"This is not valid JSON: {error.msg}, at column {error.pos + 1}.")
    except InputError as error:
        return BadRecord.of(line, text, str(error))
    if fields is None and source.changes:
        fields = {"payload": None}  # The tombstone that follows a delete.
    if not isinstance(fields, dict):
        return BadRecord.of(line, text, "A record must be a JSON object, in braces.")
    if text.count("{") + text.count("[") > MAX_RECORD_DEPTH and is_too_deep(fields):
        return BadRecord.of(line, text, f"The record is nested more than {MAX_RECORD_DEPTH} levels deep.")
    if exact_json.SURROGATE.search(data):
        try:
            rows = ("before.", "after.", "payload.before.", "payload.after.") if source.changes else ("",)
            for row, name in itertools.product(rows, source.keys):
                if (key := find(fields, row + name)) and isinstance(given := key[0][key[1]], str):
                    checked_id(given, f"The key field {name!r}", MAX_RECORD_BYTES)
            fields = well_formed_values(fields)
        except InputError as error:
            return BadRecord.of(line, text, str(error))
    return Row(line, text, fields)


def read_document(file: TextIO, source: FileSource) -> Iterator[Row | BadRecord]:
    """The objects of a JSON document, one at a time. After broken JSON there is no telling where to go on."""
    # This decoder only finds where an object ends, so it leaves the numbers unread.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    window, at = "", 0
    line = last_line = 1
    open_lists = 0
    while True:
        if len(window) - at <= MAX_RECORD_BYTES and (more := file.read(2 * MAX_RECORD_BYTES)):
            window, at = window[at:] + more, 0
        if at == len(window):
            break
        first, end = window[at], at + 1
        if first in "[]":
            open_lists += 1 if first == "[" else -1
            if open_lists < 0:
                raise InputError(
                    f"{source.path}, line {line}: A list ends here that never began, so records may be "
                    "missing. Copy the file again, or remove the ]."
                )
        elif first != "{" and (filler := _FILLER.match(window, at)):
            end = filler.end()
        else:
            try:
                end = decoder.raw_decode(window, at)[1]
            except (ValueError, RecursionError):
                raise InputError(
                    f"{source.path}, line {line}: The record that starts here is not valid JSON, "
                    f"or is past the limits of 1 MiB and {MAX_RECORD_DEPTH} levels."
                ) from None
            yield read_object(line, window[at:end], source)
            last_line = line
        at, line = end, line + window.count("\n", at, end)
    if open_lists:
        raise InputError(
            f"{source.path}, line {last_line}: The file ends after this record with a list still open, so it "
            "may be cut short. Copy it again, or add the ] if no record is missing."
        )
