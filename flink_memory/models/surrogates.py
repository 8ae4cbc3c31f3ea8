"""Text that was cut in the middle of an emoji. JSON and Java can hold it, and UTF-8 cannot."""

from __future__ import annotations

from typing import Any

from flink_memory.errors import InputError


def well_formed(text: str) -> str:
    """The text with U+FFFD in place of each half of a surrogate pair that lacks its other half."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def well_formed_values(value: Any) -> Any:
    """The same for each text in lists and dicts, keys included."""
    if isinstance(value, dict):
        mended = {
            well_formed(name) if isinstance(name, str) else name: well_formed_values(part)
            for name, part in value.items()
        }
        if len(mended) < len(value):
            raise InputError("Two fields' names differ only in half of a surrogate pair. Rename one.")
        return mended
    if isinstance(value, list | tuple):
        return [well_formed_values(part) for part in value]
    return well_formed(value) if isinstance(value, str) else value
