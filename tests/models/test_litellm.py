import asyncio
import logging
import subprocess
import sys
import traceback
from datetime import datetime, timezone

import pytest
from aiohttp import web

from flink_memory import Memory
from flink_memory.errors import ConfigError, ExtractionError, ModelError
from flink_memory.loop import wait
from flink_memory.memory.extraction.extractor import extract
from flink_memory.memory.types.facts import Fact, Statement
from flink_memory.models.litellm import LiteLLMChatModel, LiteLLMEmbeddingModel
from flink_memory.models.messages import ChatMessage
from flink_memory.testing import facts_reply
from tests.support.model_server import Failure, ModelServer

SAID = [Statement("I own a kayak", datetime(2024, 1, 1, tzinfo=timezone.utc))]


@pytest.fixture
def make():
    models = []

    def model(server, kind=LiteLLMChatModel, **arguments):
        models.append(kind("openai/unlisted-1.5", api_base=server.url, **arguments))
        return models[-1]

    yield model
    for made in models:
        wait(made.aclose())


async def together(calls):
    return await asyncio.gather(*calls, return_exceptions=True)


def test_a_reply_is_counted_and_parameters_pass_through(make):
    with ModelServer("Hello there") as server:
        model = make(server, temperature=0.25)
        assert model.chat([ChatMessage("user", "Hi")], max_tokens=7).content == "Hello there"
    assert (server.requests[0]["temperature"], server.requests[0]["max_tokens"]) == (0.25, 7)
    assert model.metrics.counters["model.openai/unlisted-1_5.completion_tokens"] == 2


def test_numbers_from_the_environment_reach_the_provider_as_numbers(make):
    with ModelServer("Hello there") as server:
        model = make(server, temperature="0.25", max_tokens="256", presence_penalty="-1", stop="007")
        model.chat([ChatMessage("user", "Hi")])
        for seed in (-1, 2**53 + 1):
            make(server, seed=str(seed)).chat([ChatMessage("user", "Hi")])
            assert server.requests[-1]["seed"] == seed
        with pytest.raises(ConfigError, match="max_tokens must be a number"):
            make(server, max_tokens="many")
    sent = [server.requests[0][name] for name in ("temperature", "max_tokens", "presence_penalty", "stop")]
    assert (sent, model.max_tokens) == ([0.25, 256, -1, "007"], 256)


def test_a_password_in_the_address_is_refused_and_its_header_is_sent(make):
    with pytest.raises(ConfigError, match="extra_headers") as refusal:
        LiteLLMChatModel("openai/any", api_base="http://bo:sesame@127.0.0.1:1")
    assert "sesame" not in str(refusal.value)
    with ModelServer("Hello there") as server:
        make(server, extra_headers={"Authorization": "Basic Ym86c2VzYW1l"}).chat([ChatMessage("user", "Hi")])
    assert server.last_headers.getall("Authorization") == ["Basic Ym86c2VzYW1l"]


def test_a_model_missing_from_the_table_extracts_with_a_schema(make):
    with ModelServer(facts_reply(Fact("boat", "kayak"))) as server:
        assert wait(extract(make(server), SAID, [], [])).proposals[0].fact.value == "kayak"
    assert [request["response_format"]["type"] for request in server.requests] == ["json_schema"]


def formats_asked(server):
    return [request.get("response_format", {}).get("type") for request in server.requests]


@pytest.mark.parametrize(("message", "times"), [("response_format is not supported", 1), ("Bad request", 2)])
def test_a_server_without_json_modes_is_soon_asked_without(make, message, times):
    with ModelServer(
        reject=lambda body: Failure(400, message) if "response_format" in body else None
    ) as server:
        model = make(server)
        for _ in range(3):
            assert wait(extract(model, SAID, [], [])).proposals == []
    assert formats_asked(server) == ["json_schema", "json_object", None] * times + [None] * (3 - times)


def test_unrelated_refusals_do_not_change_the_format(make):
    none = '{"facts": []}'
    with ModelServer([Failure(400), none, none, Failure(400), Failure(400), none]) as server:
        model = make(server)
        for _ in range(4):
            wait(extract(model, SAID, [], []))
    firsts = ["json_schema", "json_object", "json_schema"]
    assert formats_asked(server) == [*firsts, "json_schema", "json_object", None, "json_schema"]


def test_a_cut_off_reply_is_an_error(make):
    cut = ChatMessage("assistant", '{"facts": [{"text": "ow', extra_args={"finish_reason": "length"})
    with ModelServer(cut) as server, pytest.raises(ExtractionError, match="cut off"):
        wait(extract(make(server), SAID, [], []))


def test_tool_calls_and_results_cross_unchanged(make):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    tool = {"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}
    with ModelServer([ChatMessage("assistant", tool_calls=[call]), "Found."]) as server:
        model = make(server)
        reply = model.chat("Look", tools=[tool])
        model.chat([reply, ChatMessage("tool", "a kayak", extra_args={"tool_call_id": "c1"})], tools=[tool])
    assert reply.tool_calls == [call]
    assert server.requests[0]["tools"] == [tool]
    assert server.requests[1]["messages"][1] == {"role": "tool", "content": "a kayak", "tool_call_id": "c1"}


def test_names_and_images_reach_the_provider_in_a_form_that_it_takes(make):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    with ModelServer("Hello") as server:
        make(server).chat(
            [ChatMessage("user", "Hi", name="Ines"), ChatMessage("user", ["See", image], name="Zoë B")]
        )
    assert server.requests[0]["messages"] == [
        {"role": "user", "name": "Ines", "content": "Ines: Hi"},
        {"role": "user", "content": [{"type": "text", "text": "Zoë B: See"}, image]},
    ]


class MessageServer(ModelServer):
    """Answers with a whole message, in the provider's own form."""

    async def _completion(self, request, body, reply):
        choice = {"index": 0, "message": {"role": "assistant", **reply}, "finish_reason": "stop"}
        return web.json_response({"id": "1", "object": "chat.completion", "model": "m", "choices": [choice]})


def test_reasoning_goes_back_with_its_tool_calls_also_from_a_history(make):
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    reasoning = {
        "reasoning_content": "Look.",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}],
    }
    blocks = [{"type": "thinking", "thinking": "Look.", "signature": "abc"}]
    history = Memory.from_defaults()
    with MessageServer({"tool_calls": [call], "thinking_blocks": blocks, **reasoning}) as server:
        model = make(server)
        history.put_messages(
            ["Look", model.chat("Look"), {"role": "tool", "tool_call_id": "c1", "content": "no"}]
        )
        model.chat(history.get())
    assert history.get()[1].extra_args["thinking_blocks"] == blocks
    assert reasoning.items() <= server.requests[1]["messages"][1].items()
    assert "provider_specific_fields" not in server.requests[1]["messages"][1]


def test_a_refusal_is_marked(make):
    with MessageServer({"content": None, "refusal": "I cannot."}) as server:
        reply = make(server).chat("Hi")
    assert (reply.content, reply.extra_args["refusal"]) == ("I cannot.", True)


def test_a_stream_comes_in_pieces_and_gives_its_slot_back_when_abandoned(make):
    with ModelServer("one two three") as server:
        model = make(server, max_concurrency=1)
        assert list(model.stream("Count")) == ["one ", "two ", "three"]
        assert model.metrics.counters["model.openai/unlisted-1_5.completion_tokens"] == 3
        pieces = model.stream("Count")
        next(pieces)
        pieces.close()
        assert model.chat("Again").content == "one two three"


def test_a_retry_waits_as_long_as_the_server_asks(make):
    with ModelServer([Failure(503), Failure(429, headers={"Retry-After": "2"}), "ok"]) as server:
        assert make(server).chat("Hi").content == "ok"
    assert len(server.times) == 3
    assert server.times[2] - server.times[1] >= 2


@pytest.mark.parametrize(("status", "requests"), [(401, 1), (403, 2), (404, 1), (400, 2), (500, 2)])
def test_only_passing_failures_are_retried_and_none_leaks(make, status, requests, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    prompt, key = "my private words", "sk-private-key"
    with ModelServer(Failure(status, f"{prompt} {key}")) as server, pytest.raises(ModelError) as raised:
        make(server, api_key=key, max_retries=1).chat(prompt)
    assert len(server.requests) == requests
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert prompt not in shown and key not in shown
    assert capsys.readouterr().out == ""


def test_a_slow_server_times_out(make):
    with ModelServer(delay=3) as server, pytest.raises(ModelError, match="timeout"):
        make(server, timeout=0.2, max_retries=0).chat("Hi")


def test_concurrency_is_limited(make):
    with ModelServer(delay=0.2) as server:
        model = make(server, max_concurrency=2)
        wait(together(model.achat("Hi") for _ in range(6)))
    assert (len(server.requests), server.most_at_once) == (6, 2)


def test_requests_are_spread_over_the_minute(make):
    with ModelServer() as server:
        model = make(server, requests_per_minute=60)
        wait(together(model.achat("Hi") for _ in range(4)))
    assert server.times[-1] - server.times[1] > 1.2


def test_check_names_an_unknown_provider_and_a_missing_key(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ConfigError, match="no provider"):
        LiteLLMChatModel("opnai/some-model").check()
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        LiteLLMChatModel("openai/gpt-4o-mini").check()
    LiteLLMChatModel("openai/gpt-4o-mini", api_key="given").check()


@pytest.mark.parametrize("wrong", [{"timeout": "soon"}, {"max_concurrency": 0}, {"api_base": "localhost"}])
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        LiteLLMChatModel("openai/any", **wrong)


def test_embeddings_of_concurrent_callers_share_a_request(make):
    with ModelServer(dimensions=16) as server:
        model = make(server, LiteLLMEmbeddingModel)
        texts = ["a long red kayak", "tea", "green tea"]
        vectors = wait(together(model.aembed(text) for text in texts))
        assert wait(model.adimensions()) == 16
    assert [request["input"] for request in server.requests] == [["tea", "green tea", "a long red kayak"]]
    assert vectors == [pytest.approx(server.embedder.embed(text)) for text in texts]


def test_a_text_too_long_for_the_server_is_shortened(make):
    with ModelServer(reject=lambda body: Failure(400) if len(body["input"][0]) > 3000 else None) as server:
        assert len(make(server, LiteLLMEmbeddingModel).embed("word " * 8000)) == 64


def test_a_server_that_is_down_is_not_asked_text_by_text(make):
    with ModelServer(reject=lambda body: Failure(503)) as server, pytest.raises(ModelError):
        make(server, LiteLLMEmbeddingModel, max_retries=0).embed(list("abcdefgh"))
    assert len(server.requests) == 1


def test_litellm_is_imported_late_quietly_and_without_the_network(monkeypatch):
    monkeypatch.delenv("LITELLM_LOCAL_MODEL_COST_MAP", raising=False)
    script = """
import socket, sys
attempts = []
def refuse(*arguments, **options):
    attempts.append(arguments)
    raise OSError
socket.socket.connect = socket.getaddrinfo = refuse
from flink_memory.models import litellm, local, reranker, sentence_transformers
model = litellm.LiteLLMChatModel("openai/gpt-4o-mini", api_key="given")
local.LocalChatModel().check(), sentence_transformers.SentenceTransformerEmbedder().check()
model.check()
assert not {"litellm", "torch", "transformers"} & set(sys.modules)
litellm.LiteLLMChatModel("gpt-4o-mini", api_key="given").check()
assert "litellm" in sys.modules and not attempts, attempts
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
