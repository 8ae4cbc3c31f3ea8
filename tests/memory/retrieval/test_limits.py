"""What a limit and a floor on similarity cut from a ranking, and what they leave as it is."""

import numpy as np
import pytest

from flink_memory import Fact, InputError, MemoryClient, Reranker
from flink_memory.testing import HashingEmbedder, facts_reply
from tests.conftest import day, values
from tests.memory.retrieval.texts import sentences


class ByLength(Reranker):
    name = "by length"

    async def ascore(self, query, texts):
        return [float(len(text)) for text in texts]


@pytest.mark.parametrize("reranker", [None, ByLength()])
@pytest.mark.parametrize("scope", ["entity", "agent"])
@pytest.mark.parametrize("count", [8, 120])
def test_a_smaller_limit_gives_the_first_of_the_same_results(tmp_path, model, reranker, scope, count):
    with MemoryClient(tmp_path, HashingEmbedder(), model, reranker=reranker) as client:
        memories = client.for_key("ada").get_memory_set("mixed", scope=scope, keep_sources="all")
        for number, text in enumerate(sentences(count)):
            model.replies = facts_reply(*[Fact(f"topic {number % 7}", text.split()[0])][: number % 2])
            memories.add(text, infer=number % 3 > 0, at=day(number))
        for query in ("garden train", "topic"):
            everything = [(item.id, item.score) for item in memories.search(query, 10**9)]
            assert [score for _, score in everything] == sorted((s for _, s in everything), reverse=True)
            for limit in (1, 5, 13, 14, 31, 60):
                assert [(i.id, i.score) for i in memories.search(query, limit)] == everything[:limit]


@pytest.mark.parametrize("others", [0, 200])
@pytest.mark.parametrize("floor", [-1, 0.2, 0.5, 1])
def test_a_floor_keeps_exactly_the_items_with_that_cosine(notes, others, floor):
    texts = list(dict.fromkeys(["garden train", "I play the oboe", *sentences(others)]))
    notes.add(texts)
    embedder = HashingEmbedder()
    cosines = np.round(np.array(embedder.embed(texts)) @ embedder.embed("garden train"), 4)
    expected = {text: cosine for text, cosine in zip(texts, cosines, strict=True) if cosine >= floor}
    found = notes.search("garden train", 1000, min_similarity=floor)
    assert {item.text: item.similarity for item in found} == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("options", [{}, {"capacity": 50}, {"scope": "agent"}])
def test_an_unrelated_query_finds_only_what_is_pinned(memory, options):
    profile = memory.get_memory_set("profile", **options)
    profile.add([Fact("instrument", "oboe"), Fact("allergy", "kiwi", pinned=True)])
    assert profile.search("tungsten boiling point", min_similarity=0.3) == []
    assert profile.context("tungsten boiling point", min_similarity=0.3) == "- allergy: kiwi (2025-01-01)"
    (found,) = profile.search("instrument oboe", min_similarity=0.3)
    assert found.similarity > 0.3
    assert profile.get(found.id)[0].similarity is None


def test_a_fact_below_the_floor_does_not_hide_its_text(profile, model):
    model.replies = facts_reply(Fact("city", "Graz"))
    profile.add("I live in Graz")
    assert values(profile.search("I live in Graz", min_similarity=0.99)) == ["I live in Graz"]


@pytest.mark.parametrize("floor", [1.5, -2, float("nan"), "0.3"])
def test_a_floor_that_is_no_cosine_is_refused(notes, floor):
    with pytest.raises(InputError, match="from -1 to 1"):
        notes.search("", min_similarity=floor)
