"""How long a chat's messages last, in reads and in the store."""

from datetime import timedelta

import pytest

from flink_memory import ChatMessage, ConfigError, InputEvent, LongTermMemoryOptions, OutputEvent, action
from flink_memory.chat.listing import stored_messages
from flink_memory.loop import wait
from flink_memory.memory.chat_api import session_of
from flink_memory.stores.filters import All
from flink_memory.testing import AgentHarness
from tests.chat.parts import Recorder, call, calling, contents
from tests.conftest import day


def listed(memory):
    return [one.message.content for one in wait(stored_messages(session_of(memory)))]


def in_store(memory):
    async def bodies():
        return "".join([p.body async for page in session_of(memory).engine.store.scan(All(())) for p in page])

    return wait(bodies())


def test_each_message_lasts_from_its_own_time_and_the_opening_with_the_newest(memory, clock):
    history = memory.chat_memory(retention="10d")
    history.put_messages([ChatMessage("system", "Be brief."), "first"])
    clock.set(day(6))
    history.put_messages(["second", ChatMessage("user", "from long ago", at=day(-20))])
    expected = {9: ["Be brief.", "first", "second"], 10: ["Be brief.", "second"], 16: []}
    for number, left in expected.items():
        clock.set(day(number))
        assert contents(history.get()) == contents(memory.chat_memory().get_all()) == listed(memory) == left
    history.put("anew")
    assert contents(history.get()) == listed(memory) == ["anew"]


def test_a_new_retention_covers_what_is_there_stays_and_brings_nothing_back(memory, clock):
    for number in (0, 5, 9):
        clock.set(day(number))
        memory.chat_memory().put(f"day {number}")
    memory.chat_memory(retention=timedelta(days=7)).put("bounded")
    assert "day 0" not in in_store(memory)
    clock.set(day(12))
    memory.chat_memory().put("not given")
    assert listed(memory) == ["day 9", "bounded", "not given"]
    clock.set(day(16))
    memory.chat_memory(retention="forever").put("lifted")
    clock.set(day(9000))
    assert contents(memory.chat_memory().get()) == ["not given", "lifted"]


def test_reading_writes_nothing(memory, clock):
    memory.chat_memory().put("first")
    clock.set(day(5))
    before, history = in_store(memory), memory.chat_memory(retention="1d", memory_blocks=[Recorder()])
    assert history.get() == history.get_all() == history.memory_blocks[0].seen == []
    assert in_store(memory) == before


def test_a_tools_result_goes_with_its_call(memory, clock):
    history = memory.chat_memory(retention="10d")
    history.put_messages(["Where is it?", calling(call("find", {}))])
    clock.set(day(5))
    history.put_messages([{"role": "tool", "content": "Graz", "tool_call_id": "call-1"}, "Thanks"])
    clock.set(day(11))
    assert contents(history.get()) == ["Thanks"]


def test_what_waits_for_a_failing_block_expires_too(memory, clock):
    class Failing(Recorder):
        async def _aput(self, messages):
            raise RuntimeError

    history = memory.chat_memory(retention="10d", memory_blocks=[Failing(name="block")])
    history.put("old")
    with pytest.raises(RuntimeError):
        history.flush()
    clock.set(day(5))
    history.put("new")
    assert listed(memory) == ["old", "new"]
    clock.set(day(11))
    mended = memory.chat_memory(memory_blocks=[Recorder(name="block")])
    mended.flush()
    assert contents(mended.memory_blocks[0].seen) == ["new"]


@action(InputEvent)
def chat(event, ctx):
    history = ctx.chat_memory("session")
    history.put(event.input)
    ctx.send_event(OutputEvent(contents(history.get())))


@pytest.mark.parametrize("retention", ["10d", timedelta(days=10)])
def test_a_job_removes_expired_messages_from_the_store_with_no_further_record(retention):
    with AgentHarness(chat, config={LongTermMemoryOptions.CHAT_RETENTION: retention}) as job:
        job.send("ada", "first words")
        job.advance(days=6)
        assert job.send("ada", "second words") == [["first words", "second words"]]
        job.checkpoint()
        job.crash()
        job.restore()
        job.advance(days=5)
        job.checkpoint()
        stored = in_store(job.client.for_key("ada"))
        assert "first words" not in stored and "second words" in stored
        job.advance(days=6)
        job.checkpoint()
        assert "session" not in in_store(job.client.for_key("ada"))


@pytest.mark.parametrize("retention", [30, "30", "0", "soon", "40000d", False, timedelta(days=-1)])
def test_a_wrong_retention_is_refused(memory, retention):
    with pytest.raises(ConfigError, match="30"):
        memory.chat_memory(retention=retention)
    with pytest.raises(ConfigError, match="chat-retention must be a duration"):
        AgentHarness(chat, config={"long-term-memory.chat-retention": retention})
