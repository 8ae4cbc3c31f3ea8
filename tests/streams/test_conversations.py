"""`extract_after`, with a scripted model that finds one fact in each statement."""

import re
from datetime import datetime, timedelta, timezone

import pytest

from flink_memory import InputEvent, MemoryClient, action
from flink_memory.testing import AgentHarness, HashingEmbedder, ScriptedChatModel, facts_reply

START = datetime(2025, 1, 1, tzinfo=timezone.utc)


def answer(messages):
    words = re.findall(r"(?m)^\d+\. .*(thing\d+)", messages[-1].content.partition("Statements:\n")[2])
    return facts_reply(*({"attribute": w, "value": "liked", "statement": n} for n, w in enumerate(words, 1)))


@action(InputEvent)
def listen(event, ctx):
    ctx.long_term_memory.get_memory_set("profile").add(f"I like thing{event.input}.", {"n": event.input})


def harness(**rule):
    model = ScriptedChatModel(answer)
    config = {"long-term-memory.sets.profile.extract_after": rule}
    return AgentHarness(listen, chat_model=model, config=config), model


def minute(n):
    return START + timedelta(minutes=n)


def facts(job):
    return job.memory("ada").get_memory_set("profile").get()


@pytest.mark.parametrize("backfill", [False, True])
def test_twelve_messages_in_two_conversations_cost_two_calls(backfill):
    job, model = harness(idle="5min", messages=20)
    times = [minute(n + 60 * (n >= 6)) for n in range(12)]
    with job:
        if backfill:
            job.advance(days=100)
        for n, time in enumerate(times):
            (job.enqueue if backfill else job.send)("ada", n, time)
        job.end_input() if backfill else job.advance(minutes=6)

        assert len(model.calls) == 2
        assert [(f.valid_from, f.source.text, f.additional_metadata) for f in facts(job)] == [
            (time, f"I like thing{n}.", {"n": n}) for n, time in enumerate(times)
        ]


def test_a_count_alone_ends_a_conversation_and_so_does_the_end_of_input():
    job, model = harness(messages=3)
    with job:
        for n in range(7):
            job.send("ada", n, minute(1000 * n))
        assert (len(model.calls), len(facts(job))) == (2, 6)
        job.end_input()
        assert (len(model.calls), len(facts(job))) == (3, 7)


def test_waiting_messages_are_found_by_search_and_survive_a_crash():
    job, model = harness(idle="5min")
    with job:
        job.send("ada", 1)
        job.checkpoint()
        job.send("ada", 2)
        job.crash()
        job.restore()
        assert job.memory("ada").get_memory_set("profile").search("thing2")[0].value == "I like thing2."
        assert not model.calls

        job.advance(minutes=6)
        assert (len(model.calls), len(facts(job))) == (1, 2)


def test_a_forgotten_keys_waiting_messages_never_reach_the_model():
    job, model = harness(idle="5min")
    with job:
        job.send("ada", 1)
        job.checkpoint()
        job.client.for_key("ada").forget()
        job.advance(minutes=6)
        assert (model.calls, facts(job)) == ([], [])


def test_a_client_extracts_at_once(tmp_path):
    with MemoryClient(tmp_path, HashingEmbedder(), ScriptedChatModel(answer)) as client:
        profile = client.for_key("ada").get_memory_set("profile", extract_after={"idle": "5min"})
        profile.add("I like thing1.")
        assert [fact.attribute for fact in profile.get()] == ["thing1"]


def test_a_mistyped_year_neither_merges_the_later_conversations_nor_takes_their_context():
    job, model = harness(idle="5min")
    with job:
        job.advance(days=1000)
        job.enqueue("ada", 0, START.replace(year=2026))
        for n, time in enumerate([0, 60, 120], 1):
            job.enqueue("ada", n, minute(time))
        job.end_input()
    assert len(model.calls) == 4
    assert "thing2" in next(c[-1].content for c in model.calls if "thing3" in c[-1].content)
