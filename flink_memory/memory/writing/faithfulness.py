"""Whether a model's answer is a summary of the texts that it was given, judged by the words that they share.

A refusal, an apology or an answer to some other question can be worded in any way. What they have in common
is that they carry next to nothing of the texts, so no list of phrases is needed, and no one language.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

from flink_memory.memory.storage.keywords import keywords

_HAS_DIGIT = re.compile(r"\d").search


def summarises(answer: str, texts: Sequence[str], labels: str = "") -> bool:
    """`labels` is what the model was shown beside the texts, such as dates. It counts neither way."""
    each = [set(keywords(text)) for text in texts]
    spread = Counter(word for words in each for word in words)
    said = set(keywords(answer)) - (set(keywords(labels)) - spread.keys())
    shared = said & spread.keys()
    # What most of the texts have is their topic, which a refusal can name too.
    details = [own for words in each if (own := {w for w in words if 2 * spread[w] <= len(each)})]
    # A fair summary gives a series of numbers by its ends, so numbers do not raise the demand.
    vocabulary = len(keywords(" ".join(w for text in texts for w in text.split() if not _HAS_DIGIT(w))))
    return (
        # It is made of the texts' words,
        len(shared) >= max(0.4 * len(said), 1)
        # of more of them than any sentence in their language would have,
        and len(shared) >= min(vocabulary / 3, 1.5 * math.sqrt(vocabulary))
        # from most of the texts,
        and 2 * sum(not said.isdisjoint(words) for words in each if words) >= sum(map(bool, each))
        # and it keeps the details of more than one.
        and sum(not said.isdisjoint(own) for own in details) >= min(len(details), 2)
    )
