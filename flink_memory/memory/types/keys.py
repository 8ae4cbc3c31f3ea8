"""The one string that stands for a key in Flink's partitioning, in the store and on the command line.

It is a type tag, a colon and the value: `s:priya`, `i:1`, `b:true`, `x:00ff` for bytes, `u:` for a UUID,
and `t:` with a JSON list of such strings for a tuple. Java builds the same strings.
"""

from __future__ import annotations

import operator
import re
from typing import Any
from uuid import UUID

import orjson

from flink_memory.errors import InputError

MAX_KEY_LENGTH = 1024
_TOO_LONG = f"A key is at most {MAX_KEY_LENGTH} characters long. Use a shorter id, or a hash."
#: Text that is exactly how a whole number is printed. "007" is not, so it never counts as 7.
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,999}")


def canonical_key(key: Any) -> str:
    if isinstance(key, str):
        text = "s:" + key
    elif isinstance(key, bool):
        text = "b:true" if key else "b:false"
    elif hasattr(key, "__index__"):
        number = operator.index(key)
        # Python refuses to print a number of thousands of digits. A digit takes less than four bits.
        if number.bit_length() > 4 * MAX_KEY_LENGTH:
            raise InputError(_TOO_LONG)
        text = f"i:{number}"
    elif isinstance(key, bytes | bytearray):
        text = "x:" + key.hex()
    elif isinstance(key, UUID):
        text = f"u:{key}"
    elif isinstance(key, tuple | list):
        text = "t:" + orjson.dumps([canonical_key(part) for part in key]).decode()
    else:
        raise InputError(
            f"A key cannot be of type {type(key).__name__}. "
            "Use text, a whole number, a bool, bytes, a UUID, or a tuple of those."
        )
    if len(text) > MAX_KEY_LENGTH + 2:
        raise InputError(_TOO_LONG)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(
            "A key holds half of a surrogate pair, as when an emoji is cut in two. Remove it."
        ) from None
    return text


def key_value(canonical: str) -> Any:
    """The key that a canonical string stands for."""
    tag, value = canonical[0], canonical[2:]
    if tag == "s":
        return value
    if tag == "i":
        return int(value)
    if tag == "b":
        return value == "true"
    if tag == "x":
        return bytes.fromhex(value)
    if tag == "u":
        return UUID(value)
    return tuple(key_value(part) for part in orjson.loads(value))


def key_parts(canonical: str) -> list[str]:
    """The canonical parts of a composite key. Any other key is its own one part."""
    return orjson.loads(canonical[2:]) if canonical[0] == "t" else [canonical]


def number_types(canonical: str) -> list[str | None]:
    """For each part, whether it is a whole number as a "number" or as "text". None if it is neither."""
    return [
        "number" if part[0] == "i" else "text" if part[0] == "s" and WHOLE_NUMBER.fullmatch(part, 2) else None
        for part in key_parts(canonical)
    ]


def as_type(part: str | int, key_type: str | None) -> str | int:
    """A field of a record's key under its source's `key-type`."""
    if key_type == "number" and isinstance(part, str) and WHOLE_NUMBER.fullmatch(part):
        return int(part)
    return str(part) if key_type == "text" else part


def tenant_key(tenant: str) -> str:
    """What stands for a tenant where a key would. No real key has its tag."""
    return "g:" + tenant


def tenant_of(canonical: str) -> str | None:
    """The `tenant_key` of a composite key: its first part as it is spelt, be that text or a number."""
    parts = key_parts(canonical) if canonical[0] == "t" else ()
    return tenant_key(parts[0][2:]) if parts else None
