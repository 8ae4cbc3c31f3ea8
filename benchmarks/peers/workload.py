"""The messages that every system gets, and the lines that carry them. Needs only the standard library."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
#: The arguments of our embedder for each way to run MiniLM. A new job file has the first.
EMBEDDERS = {
    "int8": {
        "backend": "onnx",
        "onnx_model": "Xenova/all-MiniLM-L6-v2",
        "onnx_file": "onnx/model_quantized.onnx",
    },
    "torch": {},
}
SEARCH_LIMIT = 5
TRIVIAL_DIMENSIONS = 64

_THINGS = (
    "pottery class",
    "ferry crossing",
    "dentist visit",
    "piano lesson",
    "cabin",
    "wine tasting",
    "flight",
)
_TOWNS = ("Porto", "Graz", "Turku", "Lyon", "Ghent", "Split", "Bergen", "Cork", "Leeds", "Malaga", "Krakow")
_PEOPLE = ("my sister", "two colleagues", "my neighbour", "the children", "an old school friend")
_ENDINGS = ("", " I am looking forward to it.", " Please keep that in mind when you plan the week for me.")
_CODE = re.compile(r"\bR(\d{7})\b")


def _booking(number: int) -> str:
    return f"a {_THINGS[number % 7]} in {_TOWNS[number % 11]} with {_PEOPLE[number // 77 % 5]}"


def code(number: int) -> str:
    return f"R{number:07}"


def message(number: int) -> str:
    """No two are alike, so no cache can stand in for the work."""
    return f"I just booked {_booking(number)}, and the reference is {code(number)}.{_ENDINGS[number % 3]}"


def fact(number: int) -> str:
    """What the scripted model draws from that message."""
    return f"Booked {_booking(number)}, reference {code(number)}"


def numbers_in(text: str) -> list[int]:
    return [int(digits) for digits in _CODE.findall(text)]


def key_of(number: int, keys: int, set_size: int = 0) -> str:
    """The keys take turns. With a `set_size`, a key that has had that many messages gives way to a new one.

    They do so at different turns, so that a fast system and a slow one meet the same mix of sizes.
    """
    turn, lane = divmod(number, keys)
    return f"user{lane}x{(turn + lane) // set_size}" if set_size else f"user{lane}"


def parse(line: str) -> dict[str, str]:
    """A record with an empty `text` asks for an audit of its key, and is not timed."""
    return dict(zip(("id", "key", "text"), line.rstrip("\n").split("\t"), strict=True))


def answer(record: dict[str, str], number: int) -> str:
    """`number` is how many memories the search found, or the result of an audit."""
    return f"{record['id']}\t{number}\n"


def audit(texts: Iterable[str]) -> int:
    """One number for how many memories there are, and for which messages they came from."""
    return sum(10**12 + numbers_in(text)[0] for text in texts)


def trivial_vector(text: str) -> list[float]:
    vector = [0.0] * TRIVIAL_DIMENSIONS
    for word in text.split():
        vector[zlib.crc32(word.encode()) % TRIVIAL_DIMENSIONS] += 1
    return vector
