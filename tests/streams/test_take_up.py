"""A job that starts with no state on a memory that exists. Its chat model is scripted."""

from datetime import timedelta

import pytest

from flink_memory import Fact
from flink_memory.loop import wait
from flink_memory.memory.txn import notices
from flink_memory.memory.types.keys import canonical_key
from flink_memory.runtime.runs import take_up
from flink_memory.testing import AgentHarness, ScriptedChatModel, facts_reply
from tests.streams.test_conversations import START
from tests.streams.test_feed import brief, do, obey

BRIEF = {"infer": False, "retention": {"transcripts": "10d"}}
KEYS = ["ada", ("acme", 2)]


@pytest.fixture
def start(tmp_path):
    def start(**more):
        model = ScriptedChatModel(facts_reply(Fact("pet", "cat")))
        config = {"job-identifier": "j"}
        return AgentHarness(obey, store=tmp_path, chat_model=model, config=config, changes=True, **more)

    return start


def test_a_waiting_conversation_is_read_with_no_record_of_its_key(start):
    with start() as job:
        for key in KEYS:
            do(job, "add", "I have a cat.", key=key, options={"extract_after": {"idle": "5min"}})
        assert not job.changes
    with start() as job:
        job.advance(minutes=6)
        assert brief(job.changes) == [("added", "cat", None, "extraction")] * 2


def test_a_text_whose_task_was_lost_is_read(start):
    with start() as job:
        for key in KEYS:
            job.enqueue(key, ({}, "add", "I have a cat.", {"background": True}))
        job.run(background=False)
    with start() as job:
        assert brief(job.changes) == [("added", "cat", None, "extraction")] * 2


def test_a_fact_dated_ahead_begins_and_the_feed_repeats_nothing(start):
    with start() as job:
        do(job, "add", Fact("city", "Porto"))
        job.send("ada", ({}, "add", Fact("city", "Graz"), {"at": START + timedelta(days=10)}))
    with start() as job:
        assert not job.changes
        job.advance(days=11)
        assert brief(job.changes) == [("replaced", "Graz", "Porto", "schedule")]


def test_memories_expire_but_a_backfill_first_has_its_quiet_time(start):
    with start() as job:
        for key in KEYS:
            do(job, "add", "A note.", at=START, key=key, options=BRIEF)
    with start(start=START + timedelta(days=700)) as job:
        job.advance(hours=23)
        assert not job.changes
        job.advance(hours=2)
        assert brief(job.changes) == [("erased", None, None, "expiry")] * 2


def test_only_a_view_needs_the_keys_that_have_nothing_waiting(start):
    with start() as job:
        do(job, "add", Fact("city", "Porto"), key="settled")
        do(job, "add", "A note.", key="expiring", options=BRIEF)
        do(job, "add", "A note.", key="sharing", options=BRIEF | {"scope": "agent"})
        do(job, "add", "A note.", key="forgotten", options=BRIEF)
        do(job, "forget", key="forgotten")
        job.checkpoint()
        waiting = {canonical_key("expiring"), canonical_key("sharing")}

        assert wait(take_up.keys(job._engine, for_view=False)) == waiting
        assert wait(take_up.keys(job._engine, for_view=True)) == waiting | {canonical_key("settled")}


ERASURES = {
    "key": lambda client, memory, _: memory.forget(),
    "tenant": lambda client, memory, _: client.forget_tenant("acme"),
    "set": lambda client, memory, _: memory.delete_memory_set("profile"),
    "all": lambda client, memory, _: memory.get_memory_set("profile").delete(),
    "ids": lambda client, memory, ids: memory.get_memory_set("profile").delete(ids),
}


@pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)
def test_a_notice_outlines_the_current_facts_and_keeps_no_text(start, erase):
    async def told(store):
        return [point async for page in store.scan(notices.of_job("j")) for point in page]

    with start() as job:
        for fact in (Fact("city", "Porto"), Fact("city", "Graz"), Fact("pet", "gecko", subject="Mia")):
            do(job, "add", fact, key=KEYS[1])
            job.advance(hours=1)
        job.checkpoint()
        ids = [row["id"] for row in job.changes]
        erase(job.client, job.client.for_key(KEYS[1]), ids)
        [point] = wait(told(job._engine.store))

    outlined = {(o.set, o.id, o.subject, o.attribute) for o in notices.Notice.read(point).removed}
    assert outlined == {("profile", ids[1], "user", "city"), ("profile", ids[2], None, "pet")}
    assert not any(text in point.body for text in ("Porto", "Graz", "gecko", "Mia"))
