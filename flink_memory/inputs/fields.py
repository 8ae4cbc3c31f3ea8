"""The names of a record's fields, and how the job file's `key` and `time` find theirs."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

_SEPARATORS = re.compile(r"[\s_\ufeff-]")


def loose(name: str) -> str:
    """A field's name without letter case, spaces, hyphens and underscores."""
    return (name if name.isalnum() else _SEPARATORS.sub("", name)).casefold()


def named(fields: dict[str, Any], declared: tuple[str, ...]) -> dict[str, Any]:
    """The fields under their normal names. One whose normal name is taken keeps its own."""
    names = _new_names(tuple(fields), declared)
    return dict(zip(names, fields.values(), strict=True)) if names else fields


@lru_cache(16)
def _new_names(names: tuple[str, ...], declared: tuple[str, ...]) -> tuple[str, ...] | None:
    """None if no name changes. Most records have the names of the one before, so this is cached."""
    taken, result = set(names), []
    for name in names:
        normal = _normal(name, declared) if len(name) <= 200 else name
        result.append(name if normal in taken else normal)
        taken.add(normal)
    return tuple(result) if len(taken) > len(names) else None


@lru_cache(1024)
def _normal(name: str, declared: tuple[str, ...]) -> str:
    """The name Full Text becomes full_text, and camelCase stays. The key and time follow the job file."""
    if name in declared:
        return name
    for field in declared:
        if loose(name) == loose(field):
            return field
    words = name.split()
    return words[0] if len(words) == 1 and re.search("[a-z][A-Z]", name) else "_".join(words).lower()


def find(fields: dict[str, Any], path: str) -> tuple[dict[str, Any], str] | None:
    """The object that holds a field, and the field's name in it.

    The path `user.id` is the field of that very name if there is one, and otherwise `id` inside `user`.
    """
    if (name := _spelling(fields, path)) is not None:
        return fields, name
    dot = -1
    while (dot := path.find(".", dot + 1)) >= 0:
        name = _spelling(fields, path[:dot])
        inner = None if name is None else fields[name]
        if isinstance(inner, dict) and (found := find(inner, path[dot + 1 :])):
            return found
    return None


def _spelling(fields: dict[str, Any], name: str) -> str | None:
    if name in fields:
        return name
    wanted = loose(name)
    return next((other for other in fields if loose(other) == wanted), None)
