import asyncio

import numpy as np
import pytest

from flink_memory.errors import ModelError
from flink_memory.loop import wait
from flink_memory.models import embedding
from flink_memory.models.embedding import EmbeddingModel
from flink_memory.models.sentence_transformers import SentenceTransformerEmbedder
from flink_memory.testing import HashingEmbedder


class Recording(EmbeddingModel):
    def __init__(self):
        self.batches = []

    async def aembed(self, texts):
        self.batches.append(texts)
        await asyncio.sleep(0.01)
        if "bad" in texts:
            raise ValueError
        return [[len(text), 4] for text in texts]


async def each(model, texts):
    return await asyncio.gather(*(model.avectors([text]) for text in texts), return_exceptions=True)


def test_callers_share_a_batch_sorted_by_length_and_nothing_is_embedded_twice():
    model = Recording()
    vectors = wait(each(model, ["abc", "a", "abc"]))
    wait(model.avectors(["abc"], query=True))
    assert model.batches == [["a", "abc"]]
    assert vectors[0][0].dtype == np.float32
    assert vectors[0][0].tolist() == pytest.approx([0.6, 0.8])


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(embedding, "CACHED_VECTORS", 2)
    model = Recording()
    for text in "abca":
        wait(model.avectors([text]))
    assert len(model.batches) == 4


def test_a_bad_text_fails_only_its_own_caller():
    results = wait(each(Recording(), ["a", "bad", "bb", "cccc"]))
    assert [isinstance(result, ModelError) for result in results] == [False, True, False, False]


def test_a_cancelled_caller_leaves_the_others_their_vectors():
    async def scenario():
        first, second = (asyncio.ensure_future(model.avectors(["same"])) for _ in range(2))
        while not model.batches:  # noqa: ASYNC110
            await asyncio.sleep(0)
        first.cancel()
        return await second

    model = Recording()
    assert len(wait(scenario())) == 1


def test_a_blocking_subclass_may_call_its_parent():
    class Counting(HashingEmbedder):
        calls = 0

        def embed(self, text):
            self.calls += 1
            return super().embed(text)

    model = Counting(8)
    assert wait(model.avectors(["tea"]))[0].tolist() == HashingEmbedder(8).embed("tea")
    assert (wait(model.adimensions()), model.calls) == (8, 1)


@pytest.mark.parametrize("rows", [[], [1.0, 2.0], [[float("nan"), 1]], [[1, 2], [3, 4]], None])
def test_vectors_of_the_wrong_shape_are_refused(rows):
    model = type("Wrong", (EmbeddingModel,), {"embed": lambda self, texts: rows})()
    with pytest.raises(ModelError, match="one vector"):
        wait(model.avectors(["a"]))


def test_prefixes_are_added_and_long_texts_clipped():
    model = Recording()
    model.query_prefix, model.passage_prefix, model.max_text_tokens = "q: ", "p: ", 2
    wait(model.avectors(["one two three"], query=True))
    wait(model.avectors(["one"]))
    assert model.batches == [["q: one two "], ["p: one"]]


def test_the_name_changes_only_when_the_vectors_would():
    def name(**arguments):
        return SentenceTransformerEmbedder("intfloat/e5-small-v2", **arguments).name

    assert SentenceTransformerEmbedder("intfloat/e5-small-v2").query_prefix == "query: "
    assert name() == name(backend="onnx") == name(dtype="bfloat16") == name(query_prefix="query: ")
    assert len({name(), name(dimensions=128), name(query_prefix="")}) == 3


def test_hashed_texts_are_closer_when_they_share_words():
    query, near, far, empty = np.array(HashingEmbedder().embed(["Green tea", "tea please", "a kayak", ""]))
    assert query @ near > query @ far
    assert np.linalg.norm(empty) == pytest.approx(1)
