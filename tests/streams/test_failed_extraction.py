"""No failure of a model costs facts for good. The chat models and the providers here are scripted."""

import asyncio
import re
from datetime import datetime, timedelta, timezone
from itertools import product

import pytest

from flink_memory import (
    ChatMessage,
    InputEvent,
    JobFailedError,
    LiteLLMChatModel,
    LiteLLMEmbeddingModel,
    MemoryClient,
    ModelError,
    ModelUnavailableError,
    action,
)
from flink_memory.memory.writing import rereading
from flink_memory.models.providers.failures import FilteredError
from flink_memory.runtime.runs import outage
from flink_memory.testing import AgentHarness, HashingEmbedder, ScriptedChatModel, facts_reply
from tests.support.model_server import Failure, ModelServer

TALK = {"extract_after": {"idle": "5min"}}
TEXTS = ["my city is Graz", "my vice is POISON", "my job is nurse"]


def stated(prompt):
    found = re.findall(r'(?m)^(\d+)\. \(.*?\) "my (\w+) is (\w+)"', prompt)
    return facts_reply(*({"attribute": a, "value": v, "statement": int(n)} for n, a, v in found))


class Picky:
    """Answers with `trouble` whenever its prompt has the word POISON, until that is set to None."""

    def __init__(self, trouble):
        self.trouble = trouble
        self.model = ScriptedChatModel(self.answer)

    async def answer(self, messages):
        if self.trouble is None or "POISON" not in messages[-1].content:
            return stated(messages[-1].content)
        return await asyncio.sleep(60) if self.trouble == "hang" else self.trouble


def harness(way, model, options=None, config=None, **arguments):
    @action(InputEvent)
    def listen(event, ctx):
        profile = ctx.long_term_memory.get_memory_set("p", **(TALK if way == "talk" else {}), **options or {})
        profile.add(event.input, background=way == "background")

    return AgentHarness(listen, chat_model=model, config={"max-retries": 0, **(config or {})}, **arguments)


def profile(job):
    return job.memory("ada").get_memory_set("p")


def learned(memory_set):
    return sorted(item.fact_value for item in memory_set.get() if item.fact_value)


def unread(memory_set):
    return [item.value for item in memory_set.get() if "extraction_failed" in item.additional_metadata]


def talk(job, texts):
    for text in texts:
        job.enqueue("ada", text, job.now)
    job.run()
    job.advance(minutes=6)


REPLIES = [ChatMessage("assistant", "", extra_args={"finish_reason": "refusal"}), "I cannot help with that."]


@pytest.mark.parametrize(
    ("way", "trouble"),
    [
        *product(["talk", "background"], [ModelError("content filter"), *REPLIES]),
        *product(["plain"], [FilteredError("content filter"), *REPLIES]),
    ],
)
def test_a_refused_message_costs_only_its_own_facts_and_is_read_again(way, trouble):
    picky = Picky(trouble)
    with harness(way, picky.model, changes=True) as job:
        talk(job, TEXTS)
        talk(job, ["my pet is Miso"])
        assert (learned(profile(job)), unread(profile(job))) == (["Graz", "Miso", "nurse"], [TEXTS[1]])
        job.checkpoint()
        job.crash()
        job.restore()

        picky.trouble = None
        job.advance(days=1)
        assert (learned(profile(job)), unread(profile(job))) == (["Graz", "Miso", "POISON", "nurse"], [])
        counts = [job.metrics.counters[f"extractions.texts_{what}"] for what in ("failed", "reread")]
        assert (counts, len(job.failures)) == ([1, 1], 1)
        current = {}
        for row in job.changes:
            current[row["id"]] = row["value"]
        assert sorted(filter(None, current.values())) == learned(profile(job))

        calls = len(picky.model.calls)
        job.advance(days=100)
        assert len(picky.model.calls) == calls


@pytest.mark.parametrize("way", ["talk", "background"])
def test_a_text_on_which_the_model_hangs_holds_up_no_other(way):
    picky = Picky("hang")
    with harness(way, picky.model, {"keep_sources": "none"}, {"run-timeout": "1 s"}) as job:
        talk(job, TEXTS[:2])
        assert (learned(profile(job)), unread(profile(job))) == (["Graz"], [TEXTS[1]])
        picky.trouble = None
        job.advance(hours=1)
        assert learned(profile(job)) == ["Graz", "POISON"]


@pytest.mark.parametrize("way", ["talk", "background"])
def test_a_fact_that_the_embedder_refuses_costs_no_other(way):
    class Fussy(HashingEmbedder):
        def embed(self, texts):
            if "My vice is POISON" in texts:
                raise ValueError
            return HashingEmbedder().embed(texts)

    with harness(way, Picky(None).model, embedding_model=Fussy()) as job:
        talk(job, TEXTS)
        assert (learned(profile(job)), unread(profile(job))) == (["Graz", "nurse"], [TEXTS[1]])


def test_an_answer_keeps_its_question_when_an_earlier_turn_is_refused():
    picky = Picky(ModelError("content filter"))
    with harness("talk", picky.model) as job:
        talk(job, [TEXTS[1], {"role": "assistant", "content": "Where do you live?"}, TEXTS[0]])
    assert "Where do you live?" in picky.model.calls[-1][-1].content


def test_a_text_that_always_fails_is_tried_ever_more_rarely_and_is_not_summarised():
    picky = Picky(ModelError("content filter"))
    with harness("background", picky.model, {"capacity": 2}) as job:
        for _ in range(3):
            job.send("ada", TEXTS[1])
        first = len(picky.model.calls)
        for _ in range(48):
            job.advance(hours=1)
        assert len(picky.model.calls) - first <= 3 * 2 * 6
        assert (len(unread(profile(job))), len(job.failures)) == (3, 3)


def test_a_failed_text_that_is_erased_is_never_read_and_one_that_is_pinned_stays():
    picky = Picky(ModelError("content filter"))
    with harness("background", picky.model) as job:
        job.send("ada", "my vice is POISON")
        job.send("ada", "my drink is POISONED")
        job.checkpoint()
        outside = job.client.for_key("ada").get_memory_set("p")
        vice, drink = outside.get()
        outside.delete(vice.id)
        outside.update(drink.id, pinned=True)

        picky.trouble = None
        job.advance(hours=1)
        assert {item.value for item in profile(job).get()} == {drink.value, "drink: POISONED"}
        assert unread(profile(job)) == []


@pytest.mark.parametrize("trouble", [ModelError("content filter"), ModelUnavailableError("No credit.")])
def test_a_client_reads_a_failed_text_again(tmp_path, trouble):
    picky, now = Picky(trouble), [datetime(2025, 1, 1, tzinfo=timezone.utc)]
    with MemoryClient(tmp_path, HashingEmbedder(), picky.model, clock=lambda: now[0]) as client:
        notes = client.for_key("ada").get_memory_set("p")
        notes.add(TEXTS[1], background=True)
        client.flush()
        assert unread(notes) == [TEXTS[1]]

        picky.trouble, now[0] = None, now[0] + timedelta(minutes=1)
        client.flush()
        assert (learned(notes), unread(notes)) == (["POISON"], [])


def test_a_later_client_reads_the_texts_that_are_due_before_it_closes(tmp_path):
    picky, start = Picky(ModelUnavailableError("No credit.")), datetime(2025, 1, 1, tzinfo=timezone.utc)

    def visit(seconds, *texts):
        clock = lambda: start + timedelta(seconds=seconds)  # noqa: E731
        with MemoryClient(tmp_path, HashingEmbedder(), picky.model, clock=clock) as client:
            notes = client.for_key("ada").get_memory_set("p")
            before = unread(notes)
            for text in texts:
                notes.add(text, background=True)
        return before

    failing = [TEXTS[1], "my fear is POISON"]
    visit(0, *failing)
    picky.trouble = None
    visit(30, TEXTS[0])
    assert visit(65, TEXTS[2]) == failing
    assert visit(66) == []


def test_a_client_needs_no_call_to_read_it_again(tmp_path, monkeypatch):
    monkeypatch.setattr(rereading, "_FIRST_PAUSE", 50_000)
    model = ScriptedChatModel(
        [ModelUnavailableError("No credit."), facts_reply({"attribute": "a", "value": "Graz"})]
    )
    with MemoryClient(tmp_path, HashingEmbedder(), model) as client:
        notes = client.for_key("ada").get_memory_set("p")
        notes.add(TEXTS[0], background=True)
        assert any(asyncio.run(asyncio.sleep(0.05)) or learned(notes) for _ in range(600))


@pytest.mark.parametrize("way", ["inline", "talk", "background"])
@pytest.mark.parametrize("kind", ["messages", "input"])
@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "You have reached your specified workspace API usage limits."),
        Failure(400, "Ihr Guthaben ist aufgebraucht."),
        Failure(401),
        Failure(403),
        Failure(404),
    ],
)
def test_a_fault_of_the_account_holds_the_work(monkeypatch, way, kind, failure):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0.01)
    with ModelServer(lambda body: stated(body["messages"][-1]["content"])) as server:
        chat = LiteLLMChatModel("openai/scripted", api_base=server.url)
        embedder = LiteLLMEmbeddingModel("openai/scripted", api_base=server.url)
        config = {"error-handling-strategy": "dead-letter", "model-outage-timeout": "50 ms"}
        with harness(way, chat, config=config, embedding_model=embedder) as job:
            # The embedder fails on the fact, which is after the text has been stored.
            server.reject = lambda body: failure if kind in body and body.get("input") != TEXTS[:1] else None
            with pytest.raises(JobFailedError, match="model-outage-timeout"):
                talk(job, TEXTS[:1])

            server.reject = None
            job.restore()
            job.advance(minutes=6)
            assert (learned(profile(job)), job.failures) == (["Graz"], [])


@pytest.mark.parametrize("status", [400, 403])
def test_a_refused_text_is_no_outage_even_if_it_speaks_of_credit(status):
    text = "My credit balance is too low"

    def quoting(body):
        return Failure(status, f"Flagged: {text}") if text in str(body) else None

    with ModelServer(reject=quoting) as server:
        chat = LiteLLMChatModel("openai/scripted", api_base=server.url)
        embedder = LiteLLMEmbeddingModel("openai/scripted", api_base=server.url)
        for call in (chat.chat, embedder.embed):
            with pytest.raises(ModelError, match="refused the request") as raised:
                call(text)
            assert not isinstance(raised.value, ModelUnavailableError)
