"""A real model on a real server, named by CHAT_MODEL (such as openai/NAME) and CHAT_MODEL_URL."""

import json
import os

import jsonschema
import pytest

from flink_memory import LiteLLMChatModel, MemoryClient
from flink_memory.loop import wait
from flink_memory.memory.extraction.prompts import open_prompt, reply_schema
from flink_memory.memory.types.facts import Statement
from flink_memory.testing import HashingEmbedder
from tests.conftest import day

pytestmark = pytest.mark.skipif("CHAT_MODEL" not in os.environ, reason="needs a model: set CHAT_MODEL")
SAID = "I live in Graz."


@pytest.fixture
def model(request):
    name, url = os.environ["CHAT_MODEL"], os.environ.get("CHAT_MODEL_URL")
    model = LiteLLMChatModel(name, url, small=getattr(request, "param", False), timeout=500, temperature=0)
    yield model
    wait(model.aclose())


def test_the_server_holds_its_model_to_the_schema(model):
    reply = model.chat(open_prompt([Statement(SAID, day(0))], [], [], None, False), schema=reply_schema())
    jsonschema.validate(json.loads(reply.content), reply_schema())
    assert not any("schema" in line for line in model.advice())


@pytest.mark.parametrize("model", [False, True], ids=["open", "small"], indirect=True)
def test_a_fact_is_extracted_and_found(tmp_path, model):
    with MemoryClient(tmp_path, HashingEmbedder(), model) as client:
        profile = client.for_key("ada").get_memory_set("profile")
        profile.add(SAID)
        facts = [item for item in profile.search("Graz") if item.fact_value]
    assert any("Graz" in (fact.fact_value if model.small else fact.text) for fact in facts)
