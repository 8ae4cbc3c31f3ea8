"""A real model on a real server, named by CHAT_MODEL (such as openai/NAME) and CHAT_MODEL_URL."""

import json
import os

import jsonschema
import pytest

from flink_memory import LiteLLMChatModel, MemoryClient
from flink_memory.loop import wait
from flink_memory.memory.extraction.prompts import REPLY_SCHEMA, open_prompt
from flink_memory.memory.types.facts import Statement
from flink_memory.testing import HashingEmbedder
from tests.conftest import day

pytestmark = pytest.mark.skipif("CHAT_MODEL" not in os.environ, reason="needs a model: set CHAT_MODEL")
SAID = "I live in Graz."


@pytest.fixture
def model():
    name, url = os.environ["CHAT_MODEL"], os.environ.get("CHAT_MODEL_URL")
    model = LiteLLMChatModel(name, url, timeout=500, temperature=0, max_tokens=1000)
    yield model
    wait(model.aclose())


def test_the_server_holds_its_model_to_the_schema(model):
    reply = model.chat(open_prompt([Statement(SAID, day(0))], [], [], None, False), schema=REPLY_SCHEMA)
    jsonschema.validate(json.loads(reply.content), REPLY_SCHEMA)
    assert not any("schema" in line for line in model.advice())


def test_a_fact_is_extracted_and_found(tmp_path, model):
    with MemoryClient(tmp_path, HashingEmbedder(), model) as client:
        profile = client.for_key("ada").get_memory_set("profile")
        profile.add(SAID)
        assert any("Graz" in item.text and item.fact_value for item in profile.search("Graz"))
