"""Reads a correction of a fact, which is either its new value or its text with the new value in it."""

from __future__ import annotations

import re
from dataclasses import replace
from difflib import SequenceMatcher

from flink_memory.errors import InputError
from flink_memory.memory.storage.keywords import UNSPACED, keywords
from flink_memory.memory.types.facts import Fact, attribute_name

_LETTER = rf"[^\W{UNSPACED}]"
_WORDS = re.compile(rf"{_LETTER}+|\w").finditer
#: Longer texts are not aligned word by word, since that takes cubic time.
_ALIGNED = 1000
_UNCLEAR = (
    "The new text changes the words next to the fact's value too, so the new value cannot be told. "
    "Change only the value in the text, or give the value alone, as in 'attribute: value'."
)


def corrected(fact: Fact, given: str) -> Fact:
    """The fact as corrected by `Graz`, by `city: Graz`, or by its own sentence with Graz for the old city."""
    plain = replace(fact, text=None)
    for label in (replace(plain, value="-").readable[:-1], f"{fact.attribute}:") if fact.attribute else ():
        *start, rest = given.split(":", label.count(":"))
        if start and attribute_name(":".join(start)) == attribute_name(label.rstrip()[:-1]):
            return replace(plain, value=rest.strip())
    if fact.readable != plain.readable and (value := _value_in(given, fact)):
        return replace(fact, value=value, text=given)
    return replace(plain, value=given)


def _value_in(edited: str, fact: Fact) -> str | None:
    """What stands in the old value's place, or None if `edited` is no edit of the fact's sentence."""
    if max(len(edited), len(fact.readable)) > _ALIGNED:
        return _value_in_long(edited, fact)
    value = re.escape(fact.value)
    as_words = re.compile(rf"(?<!{_LETTER}){value}(?!{_LETTER})", re.IGNORECASE)
    pattern = as_words if as_words.search(fact.readable) else re.compile(value, re.IGNORECASE)
    around = pattern.split(fact.readable)
    # The sentence's words, with an empty one wherever the value stood.
    old = [word for part in around for word in ("", *(m[0].casefold() for m in _WORDS(part)))][1:]
    found = list(_WORDS(edited))
    new = [match[0].casefold() for match in found]
    changes = SequenceMatcher(None, old, new).get_opcodes()
    kept = sum(end - start for change, start, end, _, _ in changes if change == "equal")
    same_start = old[:1] == new[:1] and keywords(old[0])
    if 2 * kept <= len(old) - old.count("") and not same_start:
        return None
    for change, start, end, first, last in changes:
        if change == "replace" and old[start:end] == [""]:
            place = old[:start].count("")
            between = edited[found[first - 1].end() if first else 0 : _start(found, last, len(edited))]
            before, after = re.split(r"\w", around[place])[-1], re.split(r"\w", around[place + 1])[0]
            if not as_words.fullmatch(filling := between.removeprefix(before).removesuffix(after).strip()):
                return filling
    if as_words.search(edited):
        return fact.value
    if fact.attribute is None:
        return None
    raise InputError(_UNCLEAR)


def _value_in_long(edited: str, fact: Fact) -> str | None:
    """The same by the texts' common start and end, in linear time."""
    before, value, after = fact.readable.partition(fact.value)
    framed = value and edited.startswith(before) and edited.removeprefix(before).endswith(after)
    if framed and (filling := edited.removeprefix(before).removesuffix(after).strip()):
        return filling
    around = set(keywords(f"{before} {after}"))
    if 2 * len(around.intersection(keywords(edited))) <= len(around):
        return None
    if fact.value.casefold() in edited.casefold():
        return fact.value
    if fact.attribute is None:
        return None
    raise InputError(_UNCLEAR)


def _start(words: list[re.Match[str]], index: int, end: int) -> int:
    return words[index].start() if index < len(words) else end
