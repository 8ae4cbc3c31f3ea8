"""Readers for single settings, and advice on misspelt names.

A reader takes a value as YAML, the environment or code gives it. Its error completes "NAME ...".
"""

from __future__ import annotations

import codecs
import difflib
import io
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from typing import Any

from flink_memory.errors import ConfigError
from flink_memory.memory.types import times

_BYTES = {
    name: 1024**power
    for power, names in enumerate(
        ["b bytes", "k kb kib kibibytes", "m mb mib mebibytes", "g gb gib gibibytes", "t tb tib tebibytes"]
    )
    for name in names.split()
}
_QUANTITY = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) *([a-z]*)")


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `name` most likely stands for."""
    by_form = {choice.lower().replace("_", "-"): choice for choice in choices}
    found = difflib.get_close_matches(name[:200].lower().replace("_", "-"), by_form, 1, cutoff)
    return by_form[found[0]] if found else None


def advice(name: str, choices: Iterable[str]) -> str:
    """A sentence that leads from a wrong name to a right one."""
    choices = sorted(choices)
    if best := nearest(name, choices):
        return f"Did you mean {best!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "None is declared."


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int)) or not str(value).strip():
        raise ConfigError("must be text, and not empty.")
    return str(value)


def boolean(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise ConfigError("must be true or false.")
    return word in ("true", "yes", "on")


def count(least: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if not re.fullmatch(r"\d{1,10}", str(value).strip()) or not least <= int(value) < 2**31:
            raise ConfigError(f"must be a whole number from {least} to {2**31 - 1}.")
        return int(value)

    return read


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        word = str(value.value if isinstance(value, Enum) else value).strip().lower().replace("_", "-")
        if word not in choices:
            raise ConfigError(f"cannot be {word[:60]!r}. {advice(word, choices)}")
        return word

    return read


def duration(value: Any) -> float:
    """Seconds. A bare number is refused: Flink would take it for milliseconds, and most people would not."""
    with suppress(ConfigError):
        if (seconds := times.duration(value).total_seconds()) >= 0:
            return seconds
    raise ConfigError("must be a duration with a unit, such as 500 ms, 30 s, 10 min or 2 h.")


def timeout(value: Any) -> float:
    if (seconds := duration(value)) <= 0:
        raise ConfigError("must be longer than 0 s.")
    return seconds


def size(value: Any) -> int:
    """Bytes. As in Flink, a kb is 1,024 of them."""
    found = _QUANTITY.fullmatch(str(value).strip().lower())
    amount = int(float(found[1]) * _BYTES.get(found[2] or "b", 0)) if found else 0
    if not 0 < amount < 2**63:
        raise ConfigError("must be a size, such as 512 kb, 64 mb or 1 gb.")
    return amount


def encoding(value: Any) -> str:
    """Python's own name for an encoding."""
    name = text(value).strip()
    try:
        # Unlike `codecs.lookup`, this refuses codecs that do not give text, such as base64.
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise ConfigError(
            f"cannot be {name[:60]!r}. Name an encoding such as utf-8, cp1252, utf-16 or shift_jis."
        ) from None
    return codecs.lookup(name).name
