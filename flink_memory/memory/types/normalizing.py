"""Unicode's normal forms in linear time."""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from typing import Literal

#: Every character that is or opens with a combining mark is among these. No script stacks 32 of them.
_PILE = re.compile(r"(?:[^\w\x00-\u02ff]|[\uff9e\uff9f]){32,}")


def normalized(form: Literal["NFKC", "NFD"], text: str) -> str:
    """What `unicodedata.normalize` gives, whose own sorting of a letter's marks takes quadratic time."""
    if text.isascii():
        return text
    decompose = functools.partial(unicodedata.normalize, "NFKD" if form == "NFKC" else "NFD")

    def in_order(pile: re.Match[str]) -> str:
        characters = "".join(map(decompose, pile[0]))
        runs = itertools.groupby(characters, lambda character: unicodedata.combining(character) > 0)
        return "".join(itertools.chain(*(sorted(run, key=unicodedata.combining) for _, run in runs)))

    return unicodedata.normalize(form, _PILE.sub(in_order, text))
