"""A standalone history is copied whole. What holds an open store says why it cannot be."""

import copy
import pickle
import subprocess
import sys

import pytest

from flink_memory import (
    AgentMemoryExtension,
    BaseMemoryBlock,
    ConfigError,
    Fact,
    FactExtractionMemoryBlock,
    Memory,
    VectorMemoryBlock,
)
from flink_memory.loop import wait
from flink_memory.models.litellm import LiteLLMChatModel
from flink_memory.testing import HashingEmbedder, ScriptedChatModel, facts_reply
from tests.support.model_server import ModelServer


class Counter(BaseMemoryBlock[str]):
    count: int = 0
    label: str = "seen"

    async def _aput(self, messages):
        self.count += len(messages)

    async def _aget(self, messages=None, **block_kwargs):
        return f"{self.label} {self.count}"


@pytest.mark.parametrize("copied", [lambda memory: pickle.loads(pickle.dumps(memory)), copy.deepcopy])
def test_a_copy_has_the_history_the_blocks_and_the_mask_and_goes_its_own_way(copied):
    blocks = [
        Counter(),
        FactExtractionMemoryBlock(llm=ScriptedChatModel(facts_reply(Fact("city", "Graz")))),
        VectorMemoryBlock(name="by_keyword"),
        VectorMemoryBlock(name="by_meaning", embed_model=HashingEmbedder()),
    ]
    original = Memory.from_defaults("monday", memory_blocks=blocks, redact=True)
    original.put("I live in Graz")
    original.flush()
    original.put("What is on in Graz?")
    original.memory_blocks[0].label = "counted"

    twin = copied(original)
    assert twin.session_id == "monday" and twin.get() == original.get()
    prompt = twin.get()[0].content
    assert "counted 1" in prompt and "city: Graz" in prompt and prompt.count("I live in Graz") == 2
    twin.put("Write to ada@example.com")
    assert "ada@example.com" not in twin.get_all()[-1].content
    assert (len(twin.get_all()), len(original.get_all())) == (2, 1)


def test_a_hosted_model_that_was_used_works_in_another_process():
    with ModelServer(facts_reply(Fact("city", "Graz"))) as server:
        model = LiteLLMChatModel("openai/any", api_base=server.url, requests_per_minute=6000)
        model.chat("Hi")
        history = Memory.from_defaults(memory_blocks=[FactExtractionMemoryBlock(llm=model)])
        history.put("I live in Graz")
        program = (
            "import pickle, sys; history = pickle.load(sys.stdin.buffer); "
            "history.flush(); print(history.memory_blocks[0].facts)"
        )
        printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(history))
        wait(model.aclose())
    assert printed == b"['city: Graz']\n"


def test_what_holds_an_open_store_is_refused_with_advice(client, memory, profile):
    for handle in (client, memory, profile, memory.chat_memory(), AgentMemoryExtension(profile)):
        with pytest.raises(ConfigError, match="Pass on the key instead"):
            pickle.dumps(handle)
