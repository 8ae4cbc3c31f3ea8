import random
import sys
import unicodedata

import pytest

from flink_memory.memory.types import normalizing
from flink_memory.memory.types.normalizing import normalized

#: Every character that is a combining mark, or decomposes into marks.
MARKS = [
    c
    for c in map(chr, range(sys.maxunicode + 1))
    if unicodedata.combining(unicodedata.normalize("NFKD", c)[0])
]


@pytest.mark.parametrize("form", ["NFKC", "NFD"])
def test_the_result_is_unicodes_own(form):
    chance = random.Random(1)
    for _ in range(300):
        pool = [*chance.sample(MARKS, 30), *chance.sample("aé한하\u034f\u200d™…ｶ🌦", 2)]
        text = "e" + "".join(chance.choices(pool, k=chance.randrange(200)))
        assert normalized(form, text) == unicodedata.normalize(form, text)


def test_a_pile_of_any_marks_is_sorted_before_the_slow_sort_sees_it(monkeypatch):
    given, normalize = [], unicodedata.normalize
    monkeypatch.setattr(normalizing.unicodedata, "normalize", lambda f, t: given.append(t) or normalize(f, t))
    normalized("NFKC", "a" + "".join(reversed(MARKS)))
    assert unicodedata.is_normalized("NFKD", given[-1])
