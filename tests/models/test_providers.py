"""The requests that litellm really builds, on servers that hold each provider's rules."""

import json
import re
from contextlib import ExitStack

import pytest

from flink_memory import AgentMemoryExtension, ExtractionError, MemoryClient, ModelError
from flink_memory.errors import is_outage
from flink_memory.loop import wait
from flink_memory.memory.extraction.prompts import fact_instructions, reply_schema
from flink_memory.models.litellm import LiteLLMChatModel
from flink_memory.models.providers.requests import is_strict
from flink_memory.testing import HashingEmbedder
from tests.conftest import values
from tests.support import providers
from tests.support.model_server import Failure, ModelServer
from tests.support.providers import Refused

PROVIDERS = {
    "openai/gpt-6-luna": providers.OpenAI,
    "openai/a-model-of-next-year": providers.OpenAI,
    "openai/responses/gpt-6-luna": providers.OpenAIResponses,
    "anthropic/claude-haiku-5-5": providers.Anthropic,
    "anthropic/claude-haiku-4-5": providers.Anthropic,
    "gemini/gemini-3.8-flash": providers.Gemini,
    "bedrock/us.amazon.nova-pro-v1:0": providers.Bedrock,
    "ollama_chat/qwen3": providers.Ollama,
    "hosted_vllm/qwen3": providers.VLLM,
    "openai/qwen3": providers.VLLM,
}
OPENAI, ANTHROPIC, GEMINI = "openai/gpt-6-luna", "anthropic/claude-haiku-5-5", "gemini/gemini-3.8-flash"
OLLAMA = "ollama_chat/qwen3"
PROMPT_ORDER = re.findall(r"^(\w+): ", fact_instructions([], True, False), re.MULTILINE)
FIELDS = {
    "text": "Ines lives in Graz",
    "attribute": "city",
    "value": "Graz",
    "subject": "Ines",
    "many": False,
}
FACT = {name: FIELDS[name] for name in PROMPT_ORDER if name in FIELDS}


@pytest.fixture
def connect(tmp_path):
    """Gives a provider's server, a model on it, and a key's memory with that model."""
    with ExitStack() as stack:

        def connect(name, reply="Hello", **arguments):
            server = stack.enter_context(PROVIDERS[name](reply))
            model = LiteLLMChatModel(name, **server.options, **{"max_retries": 0, **arguments})
            stack.callback(lambda: wait(model.aclose()))
            client = MemoryClient(tmp_path, HashingEmbedder(), model, async_compaction=False)
            return server, model, stack.enter_context(client).for_key("ada")

        yield connect


def test_the_schema_has_the_prompts_order_and_is_strict():
    assert list(reply_schema()["properties"]["facts"]["items"]["properties"]) == PROMPT_ORDER
    assert is_strict(reply_schema())
    assert not is_strict(reply_schema() | {"required": []})
    assert not is_strict(reply_schema() | {"properties": {"facts": {"$ref": "#/$defs/Fact"}}})


@pytest.mark.parametrize("name", PROVIDERS)
def test_extraction_is_one_request_with_a_schema_and_keeps_the_subject(connect, name):
    server, _, memory = connect(name, {"facts": [FACT]})
    profile = memory.get_memory_set("profile")
    profile.add("My sister Ines lives in Graz")
    assert [(item.subject, item.fact_value) for item in profile.get()] == [("Ines", "Graz")]
    (request,) = server.requests
    assert '"reusability": {"type": "integer"}' in json.dumps(request)
    assert ('"strict": true' in json.dumps(request)) >= name.startswith("openai")


@pytest.mark.parametrize("name", PROVIDERS)
def test_the_only_attributes_of_a_set_reach_the_provider_in_its_schema(connect, name):
    server, _, memory = connect(name, {"facts": [FACT]})
    profile = memory.get_memory_set("profile", attributes=["city", "other"], only_declared=True)
    profile.add("My sister Ines lives in Graz")
    assert values(profile.get()) == ["Ines lives in Graz"]
    (request,) = server.requests
    assert '"enum": ["city", "other"]' in json.dumps(request)
    assert ('"strict": true' in json.dumps(request)) >= name.startswith("openai")


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_reply_with_tools_calls_them_returns_its_reasoning_and_learns(connect, name):
    asked = []

    def weather(town: str):
        """The weather in a town."""
        asked.append(town)
        return "rain"

    thinking = {"reasoning_effort": "low"} if name.startswith("anthropic") else {}
    server, model, memory = connect(name, {"reply": "It rains.", "facts": [FACT]}, **thinking)
    profile = memory.get_memory_set("profile")
    reply = AgentMemoryExtension(profile, model, tools=[weather]).chat(
        "Ines lives in Graz. Does it rain there?"
    )
    assert (reply.content, asked, values(profile.get())) == ("It rains.", ["Graz"], ["Ines lives in Graz"])
    assert (len(server.requests), server.refusals) == (2, 0)


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_model_that_refuses_a_temperature_is_asked_without_from_then_on(connect, name):
    server, model, _ = connect(name, temperature=0)
    assert [model.chat("Hi").content for _ in range(2)] == ["Hello", "Hello"]
    assert server.refusals <= 1
    sent = '"temperature": 0' in json.dumps(server.requests[-1])
    assert sent != any("remove that argument" in line for line in model.advice())
    assert sent == name.startswith(("bedrock", "ollama", "hosted_vllm", "openai/qwen3"))


@pytest.mark.parametrize("name", PROVIDERS)
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "refused the request"),
        (401, "refused the key"),
        (402, "out of credit"),
        (404, "not found"),
        (429, "rate limit"),
        (451, "refused the request"),
        (503, "could not be reached"),
    ],
)
def test_a_provider_that_fails_every_request_is_waited_for(connect, name, status, words):
    server, model, _ = connect(name)
    server.failure = Refused("my private words", status)
    with pytest.raises(ModelError, match=words) as raised:
        model.chat("my private words")
    assert is_outage(raised.value) and "private" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "failure", "words"),
    [
        (
            OPENAI,
            Refused("See your plan.", 429, code="insufficient_quota"),
            "credit.*code insufficient_quota",
        ),
        (ANTHROPIC, Refused("Your credit balance is too low to access the API."), "out of credit"),
        (
            OPENAI,
            Refused("The prompt was filtered.", code="content_filter"),
            "content filter.*code content_f",
        ),
        (
            OPENAI,
            Refused("No.", code="unknown_parameter", param="seed"),
            "code unknown_parameter.*param seed",
        ),
        (ANTHROPIC, Refused("No.", 403, code="permission_error"), "type permission_error"),
        (GEMINI, Refused("Not here.", code="FAILED_PRECONDITION"), "status FAILED_PRECONDITION"),
    ],
)
def test_an_error_names_its_cause_and_is_not_retried(connect, name, failure, words):
    server, model, _ = connect(name, max_retries=3)
    server.failure = failure
    with pytest.raises(ModelError, match=words) as raised:
        model.chat("Hi")
    # A refusal is followed by one request with a harmless text.
    assert len(server.requests) == 1 + ("harmless" in str(raised.value))
    assert is_outage(raised.value) == ("filter" not in words)


@pytest.mark.parametrize("status", [400, 403, 406, 418, 451])
def test_a_refusal_of_one_text_is_no_outage_whatever_its_status(status):
    with ModelServer(reject=lambda body: Failure(status) if "Rex" in json.dumps(body) else None) as server:
        model = LiteLLMChatModel("openai/m", api_base=server.url, api_key="x")
        with pytest.raises(ModelError, match="refused the request") as raised:
            model.chat("My dog is Rex")
        wait(model.aclose())
    assert not is_outage(raised.value) and len(server.requests) == 2


def test_a_prompt_that_an_error_quotes_is_not_taken_for_its_code(connect):
    server, model, _ = connect(ANTHROPIC)
    server.failure = Refused('Bad input: {"code": "hunter2"} and ' + str({"param": "hunter2"}))
    with pytest.raises(ModelError) as raised:
        model.chat("Hi")
    assert "hunter2" not in str(raised.value)


def test_the_users_max_tokens_goes_before_a_small_models_budget(connect):
    server, _, memory = connect(OPENAI, "city: Graz", small=True, max_completion_tokens=5000)
    memory.get_memory_set("profile").add("I live in Graz")
    assert server.requests[0]["max_completion_tokens"] == 5000


def test_ollama_is_given_room_for_a_long_text_and_keeps_it(connect):
    server, model, _ = connect(OLLAMA)
    for words in (10, 5000, 10):
        model.chat("word " * words)
    assert [request["options"].get("num_ctx") for request in server.requests] == [None, 8192, 8192]
    assert server.cut == 0


def test_a_summary_fits_ollamas_default_context(connect):
    server, _, memory = connect(OLLAMA, "Parcel 1, 2 and each other went to a locker by the north gate.")
    log = memory.get_or_create_memory_set("log", capacity=300)
    log.add([f"Parcel {n} went to a locker by the north gate, as each parcel does." for n in range(300)])
    assert server.cut == 0 and "num_ctx" not in server.requests[0]["options"]
    summarised = len(json.loads(server.requests[0]["messages"][-1]["content"]))
    assert 20 < summarised < 100 and log.size == 300 - summarised + 1


def test_a_refusal_has_its_own_message(connect):
    server, _, memory = connect(OPENAI)
    refusal = {"role": "assistant", "content": None, "refusal": "I cannot help with that."}
    server.write = lambda *_: {
        "id": "1",
        "choices": [{"index": 0, "message": refusal, "finish_reason": "stop"}],
    }
    with pytest.raises(ExtractionError, match="refused to answer"):
        memory.get_memory_set("profile").add("I live in Graz")
