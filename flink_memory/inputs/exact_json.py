"""JSON whose whole numbers keep every digit. Past 64 bits, orjson alone rounds or refuses them."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from flink_memory.errors import InputError
from flink_memory.models.surrogates import well_formed

#: Java's parser has the same limit.
MAX_DIGITS = 1000

_DIGITS_AS_ZEROS = bytes.maketrans(b"-123456789", b"0" * 10)
#: The shortest number past 64 bits has 20 digits, or a sign and 19.
_LONG_NUMBER = b"0" * 20
#: JSON may spell half of a surrogate pair, which orjson refuses.
SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")


def loads(data: bytes) -> Any:
    """The value, with None for `NaN`, which is how pandas spells a missing value.

    Raises `orjson.JSONDecodeError` for what is not JSON, and `InputError` for a number past the limit.
    """
    if _LONG_NUMBER not in data.translate(_DIGITS_AS_ZEROS):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            if b"NaN" not in data and not SURROGATE.search(data):
                raise
    try:
        return _DECODER.decode(data.decode())
    except InputError:
        raise
    except (ValueError, RecursionError):
        # orjson says what is wrong. What it would stop at wrongly is swapped for text of the same length.
        orjson.loads(SURROGATE.sub(b"ufffd_", data.replace(b"NaN", b"0.0")))
        raise InputError("This is not valid JSON, or is nested too deeply.") from None


def _whole_number(text: str) -> int:
    if len(text.lstrip("-")) > MAX_DIGITS:
        raise InputError(f"A number has more than {MAX_DIGITS:,} digits. Shorten it, or write it as text.")
    return int(text)


def _finite_number(text: str) -> float | None:
    if math.isinf(number := float(text)):
        raise ValueError
    return None if math.isnan(number) else number


_DECODER = json.JSONDecoder(
    parse_int=_whole_number, parse_float=_finite_number, parse_constant=_finite_number
)


def dumps(value: Any, default: Callable[[Any], Any] | None = None, option: int = 0) -> bytes:
    """As `orjson.dumps`, for whole numbers of any size that Python will print, and for half an emoji."""
    try:
        return orjson.dumps(value, default, option)
    except TypeError:
        with suppress(ValueError, RecursionError):
            return orjson.dumps(_spelt(value), default and (lambda other: _spelt(default(other))), option)
        raise


def _name(key: Any) -> Any:
    """Half of a pair stays as its escape in a name, so that two names do not become one."""
    if isinstance(key, str):
        return key.encode(errors="backslashreplace").decode()
    return str(key) if type(key) is int else key


def _spelt(value: Any) -> Any:
    """The value, with each long number as ready-made JSON, and its text well formed."""
    if isinstance(value, str):
        return well_formed(value)
    if type(value) is int and value.bit_length() >= 64:
        return orjson.Fragment(str(value))
    if isinstance(value, dict):
        return {_name(key): _spelt(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_spelt(inner) for inner in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if not field.name.startswith("_"))
        return {name: _spelt(getattr(value, name)) for name in names}
    return value
