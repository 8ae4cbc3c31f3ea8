"""What a local job loads while Flink starts."""

import pickle
import threading

from flink_memory import LiteLLMChatModel, SentenceTransformerEmbedder
from flink_memory.runtime import bridge, preload
from flink_memory.testing import HashingEmbedder


def test_only_built_in_models_that_can_be_sent_go_ahead():
    embedder = SentenceTransformerEmbedder()
    assert [model.name for model in pickle.loads(preload.encode([HashingEmbedder(), embedder]))] == [
        embedder.name
    ]
    assert preload.encode([HashingEmbedder()]) == b""
    assert preload.encode([LiteLLMChatModel("openai/any", client=threading.Lock())]) == b""


def test_a_subtasks_own_model_finds_the_weights_that_went_ahead():
    arguments = {"backend": "onnx", "onnx_model": "Xenova/all-MiniLM-L6-v2", "onnx_threads": 3}
    assert not SentenceTransformerEmbedder(**arguments)._weights.loaded
    assert bridge.call(0, "preload", preload.encode([SentenceTransformerEmbedder(**arguments)])) == b"\0"
    assert SentenceTransformerEmbedder(**arguments)._weights.loaded


def test_a_model_that_cannot_load_leaves_the_job_free_to_start():
    assert bridge.call(0, "preload", preload.encode([LiteLLMChatModel("no-such-provider/model")])) != b"\0"
    assert not preload.loading.locked()
