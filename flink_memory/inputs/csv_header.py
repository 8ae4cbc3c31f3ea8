"""Finds a CSV file's header, and the later headers of files that were joined."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator

from flink_memory.errors import InputError
from flink_memory.inputs.fields import loose
from flink_memory.inputs.rows import Lines, fault
from flink_memory.inputs.source import FileSource
from flink_memory.inputs.times import AmbiguousDateError

#: How many lines with text may stand above the first header.
MAX_TITLE_LINES = 50

_DELIMITERS = ",;\t|"


class Header:
    """The separator and the columns of the rows below one header line."""

    def __init__(self, source: FileSource, line: int, delimiter: str, names: list[str]) -> None:
        self._source = source
        self.delimiter = delimiter
        self.width = max(at for at, name in enumerate(names) if name) + 1
        self.names = names[: self.width]
        self._spellings = {loose(name): name for name in names if name}
        if len(self._spellings) < sum(map(bool, names)):
            raise InputError(f"{source.path}, line {line}: Two columns have one name. Rename one.")
        self._key_at = names.index(self._spellings[loose(source.keys[0])])
        self._time_at = names.index(self._spellings[loose(source.time)]) if source.time else None

    def is_record(self, cells: list[str]) -> bool:
        """Whether the cells fill the columns, with a key, and with a time if the source has one."""
        if len(cells) < self.width or any(cells[self.width :]) or not cells[self._key_at]:
            return False
        try:
            if self._time_at is not None:
                self._source.times.read(cells[self._time_at])
        except InputError as error:
            return isinstance(error, AmbiguousDateError)
        return True

    def replacement(self, line: int, text: str, cells: list[str] | None) -> Header | None:
        """The header that a later row is, or None for a row of data.

        A column's name in a cell proves little: `user` is also what a column of roles holds.
        """
        if cells and len(cells) >= self.width and not any(cells[self.width :]):
            if self._time_at is None:
                if loose(cells[self._key_at]) not in self._spellings:
                    return None
            elif cells[self._time_at][:1].isdigit() or self.is_record(cells):
                return None
        source, known = self._source, self._spellings.keys()
        for delimiter, names in _readings(text.partition("\n")[0], self.delimiter + _DELIMITERS):
            if _lacking(names, source):
                continue
            found = {loose(name) for name in names if name}
            shared = len(found & known)
            if source.time or found == known or 1 < shared == min(len(found), len(known)):
                spelt = [name and self._spellings.get(loose(name), name) for name in names]
                return Header(source, line, delimiter, spelt)
            if shared > max(1, len(known) / 2):
                raise InputError(
                    f"{source.path}, line {line}: This looks like a second header, with other columns. "
                    "Give both headers the same names, or keep the files apart in one folder."
                )
        return None


def first_header(lines: Lines, source: FileSource) -> Header:
    """The first line that names the key and the time."""
    delimiters = _DELIMITERS
    lacking, where = _lacking([], source), ""
    for number, text in itertools.islice(
        (line for line in lines if line[1].strip(",;\t \n")), MAX_TITLE_LINES + 1
    ):
        if declared := re.fullmatch(r'"?sep=([^"\n])"?[,;\t ]*\n?', text, re.IGNORECASE):
            delimiters = declared[1]
            continue
        if problem := fault(text, source.encoding):
            raise InputError(f"{source.path}, line {number}: {problem}")
        for delimiter, names in _readings(text, delimiters):
            if not (absent := _lacking(names, source)):
                return Header(source, number, delimiter, names)
            if len(absent) < len(lacking):
                lacking, where = absent, f", line {number}"
    columns = " and a column ".join(map(repr, lacking))
    raise InputError(
        f"{source.path}{where}: There is no header with a column {columns}. "
        "Name the columns in a row above the data, or change the source's key and time."
    )


def _readings(text: str, delimiters: str) -> Iterator[tuple[str, list[str]]]:
    """A line's cells by each separator."""
    for delimiter in delimiters:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        yield delimiter, [cell.strip() for cell in cells]


def _lacking(names: list[str], source: FileSource) -> list[str]:
    """Those of the source's key and time that are not among the names."""
    found = {loose(name) for name in names if name}
    return [name for name in dict.fromkeys(source.declared) if loose(name) not in found]
