"""Reads for `PythonReader.java` what only Python can of a Kafka message: times and encoded columns."""

from __future__ import annotations

import json
import pickle
import re
import struct
import unicodedata
from decimal import Decimal
from functools import lru_cache

from flink_memory.errors import InputError
from flink_memory.inputs import debezium, exact_json
from flink_memory.inputs.times import TimeReader, epoch_millis
from flink_memory.runtime.formats import wire

#: Java prints 1741944600.5 as 1.7419446005E9. In a file, that is a number which a spreadsheet has rounded.
_EXPONENT = re.compile(r"-?\d{1,40}(\.\d{1,40})?[eE][-+]?\d\d?")
#: XML Schema's date, 2025-03-14-05:00. In a file, a date that is followed by -05:00 is at five o'clock.
_DATE_AND_ZONE = re.compile(
    r"(\d{1,4}([-/.]) ?\d\d?\2 ?\d{1,4}|[a-z, ]{0,30}\d\d?[a-z, ]{1,15}\d{4})"
    r"[t_, ]{0,3}(?P<zone>[-+]\d\d(:?\d\d){0,2}|z|utc|gmt)",
    re.IGNORECASE,
)

_unpickled = lru_cache(64)(pickle.loads)


def read_time(data: bytes) -> bytes:
    """From a pickled `TimeReader` and a text: the timestamp and ISO 8601, or no timestamp and the problem."""
    request = wire.Reader(data)
    reader: TimeReader = _unpickled(request.blob())
    text = request.text()
    try:
        moment = reader.read(text if reader.time_format else _as_in_a_file(text))
        timestamp, reply = epoch_millis(moment), moment.isoformat()
    except InputError as error:
        timestamp, reply = wire.NO_TIMESTAMP, f"The time {error}"
    return struct.pack(">q", timestamp) + wire.blob(reply.encode())


def read_change(message: bytes) -> bytes:
    """From Debezium's JSON: the change with its columns decoded, or no change and the problem."""
    try:
        return wire.blob(json.dumps(debezium.unwrap(exact_json.loads(message))).encode())
    except InputError as error:
        return wire.blob(None) + wire.blob(str(error).encode(errors="replace"))


def _as_in_a_file(text: str) -> str:
    """Respell the two forms that mean something else in a message."""
    plain = unicodedata.normalize("NFKC", text.strip()[:101])
    if _EXPONENT.fullmatch(plain):
        return f"{Decimal(plain):f}"
    if found := _DATE_AND_ZONE.fullmatch(plain):
        return f"{found[1]} 00:00{found['zone']}"
    return text
