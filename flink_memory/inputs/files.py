"""Finds the files of a source, and opens each as text."""

from __future__ import annotations

import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flink_memory.errors import InputError
from flink_memory.inputs.rows import MAX_RECORD_BYTES, Lines, wrong_encoding

#: Once a `.gz` file has given `_ALWAYS_UNPACKED` bytes, it may give only so many for each of its own.
MAX_GZIP_RATIO = 200
_ALWAYS_UNPACKED = 16 << 20

#: Hidden files, such as Flink's unfinished parts; markers, such as _SUCCESS; what editors and Windows leave.
_PASSED_OVER = re.compile(r"[._].*|~\$.*|.*~|Thumbs\.db|desktop\.ini", re.DOTALL)


def is_passed_over(name: str) -> bool:
    return bool(_PASSED_OVER.fullmatch(name))


def listed(path: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The file itself, or the files of a folder and its subfolders, in the order of their names."""
    try:
        if not path.is_dir():
            yield path
            return
        if (folder := path.resolve()) in above:
            raise InputError(f"{path} is a link to a folder that holds it. Remove the link.")
        entries = [entry for entry in path.iterdir() if not is_passed_over(entry.name)]
    except OSError as error:
        raise _unreadable(path, error) from None
    for entry in sorted(entries, key=_name_order):
        yield from listed(entry, (*above, folder))


def _name_order(path: Path) -> tuple[list[str | int], str]:
    """Numbers count by their value, so part-2 comes before part-10."""
    parts = re.split("([0-9]+)", path.name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path.name


def suffix(path: Path) -> str:
    """The suffix that tells the format: `.csv` for both chats.csv and chats.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """The file's text. A byte that does not fit the encoding becomes a surrogate, and spoils one record."""
    packed = path.suffix.lower() == ".gz"
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        # A pipe cannot be read twice.
        if packed and path.is_file():
            _check_ratio(path)
        with (gzip.open if packed else open)(path, "rt", encoding=codec, errors="surrogateescape") as file:
            yield file
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise InputError(
            f"{path} is cut short, damaged, or not packed with gzip. Copy it again, or correct its suffix."
        ) from None
    except UnicodeError:
        raise InputError(f"{path}: {wrong_encoding(encoding)}") from None
    except OSError as error:
        raise _unreadable(path, error) from None


def _check_ratio(path: Path) -> None:
    """Unpacking is much faster than reading records, so a pass of its own refuses a bomb at once."""
    with path.open("rb") as packed, gzip.open(packed) as unpacked:
        while unpacked.read(1 << 20):
            if unpacked.tell() > max(_ALWAYS_UNPACKED, MAX_GZIP_RATIO * packed.tell()):
                raise InputError(
                    f"{path} unpacks to more than {MAX_GZIP_RATIO} times its size. "
                    "If that is as it should be, unpack it first."
                )


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {path}: {error.strerror}.")


def start_of(file: io.TextIOWrapper) -> str:
    """The first of the text, which stays unread."""
    return file.buffer.peek(1).decode(file.encoding, "replace")  # type: ignore[attr-defined]


def lines_of(file: io.TextIOWrapper) -> Lines:
    """Numbered lines. Of a line past the limit, only enough is kept to show that it is."""
    for number in itertools.count(1):
        text = rest = file.readline(MAX_RECORD_BYTES + 2)
        if not text:
            return
        while rest and not rest.endswith("\n"):
            rest = file.readline(MAX_RECORD_BYTES)
        # Files that were joined have a byte-order mark at each seam.
        yield number, text.removeprefix("\ufeff")
