"""What a reply is told of a key's memory, and which of a model's facts are the user's own words."""

from __future__ import annotations

import re
from collections.abc import Sequence

from flink_memory.memory.chat_api import dated_item, keywords, pack, pinned_items
from flink_memory.memory.items import MemorySetItem
from flink_memory.memory.sets import MemorySet
from flink_memory.memory.types.facts import Proposal, attribute_name

_MATCHES = 20
_DATE = re.compile(r"\d{4}-\d\d(?:-\d\d)?")


async def matches(
    sets: Sequence[MemorySet], query: str, limit: int, min_reusability: int
) -> list[MemorySetItem]:
    """Each set's best match, then each set's second, and so on: scores of two sets cannot be compared."""
    ranked: list[tuple[int, MemorySetItem]] = []
    for memory_set in sets:
        found = await memory_set.asearch(query, limit, min_reusability=min_reusability)
        # A text has no score of its own, and would bring back the facts that the floor keeps out.
        ranked += enumerate(item for item in found if not (min_reusability and item.is_source))
    return [item for _, item in sorted(ranked, key=lambda pair: pair[0])]


async def recall(
    sets: Sequence[MemorySet], query: str, token_limit: int, min_reusability: int
) -> list[MemorySetItem]:
    """Every pinned fact, then the best matches that fit."""
    pinned = [item for memory_set in sets for item in await pinned_items(memory_set)]
    return pack(
        pinned, await matches(sets, query, _MATCHES, min_reusability), token_limit, dated_item, overhead=3
    )


class UserWords:
    """Tells the user's words from what a model has merely read, which a prompt alone cannot ensure."""

    def __init__(self, said: str, recalled: Sequence[MemorySetItem]) -> None:
        self._said = _words(said)
        self._recalled = [(item, _words(item.text)) for item in recalled]

    def has_said(self, value: str) -> bool:
        """Whether most of a value's words were said. A date may have been worked out."""
        words = _words(_DATE.sub(" ", value))
        return 2 * len(words & self._said) > len(words)

    def confirms(self, proposal: Proposal) -> bool:
        """The user gave the value, and it is not a recalled one under a new attribute."""
        fact = proposal.fact
        if not self.has_said(fact.value):
            return False
        if proposal.same_as or proposal.ended:
            return True
        words, attribute = _words(fact.value), fact.attribute and attribute_name(fact.attribute)
        holders = [item for item, known in self._recalled if words <= known and not item.is_source]
        return not holders or any(item.attribute == attribute for item in holders)

    def is_echo(self, proposal: Proposal) -> bool:
        """Nothing in the fact comes from the user, and it repeats a recalled memory."""
        fact = proposal.fact
        if proposal.ended or proposal.replaces or _words(fact.readable) & self._said:
            return False
        words = _words(fact.value)
        return proposal.same_as is not None or any(words & known for _, known in self._recalled)


def _words(text: str) -> set[int]:
    return set(keywords(text)) - _FILLER


_FILLER = set(keywords("user"))
