import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flink_memory import ChatMessage, ConfigError, InputError, Memory, MemoryClient, StoreError
from flink_memory.chat import documents
from flink_memory.testing import HashingEmbedder
from tests.chat.parts import Recorder, call, calling, contents, size, turn


def test_a_memory_needs_no_job_client_or_configuration():
    memory = Memory.from_defaults(session_id="my_session", token_limit=40000)
    memory.put_messages(turn(1))
    assert memory.get() == turn(1)
    assert Memory.from_defaults(session_id="my_session").get() == []


def test_the_twins_work_from_another_event_loop():
    async def talk():
        memory = Memory.from_defaults()
        await asyncio.gather(*(memory.aput(f"message {n}") for n in range(10)))
        return await memory.aget()

    assert sorted(contents(asyncio.run(talk()))) == [f"message {n}" for n in range(10)]


def test_history_belongs_to_a_key_and_a_session_and_outlives_the_client(tmp_path):
    places = [("Aa", "one"), ("Aa", "two"), ("Aa", None), ("BB", "one"), (1, "one"), ("1", "one")]
    with MemoryClient(tmp_path, HashingEmbedder()) as client:
        for key, session in places:
            client.for_key(key).chat_memory(session).put(repr((key, session)))
    with MemoryClient(tmp_path, HashingEmbedder()) as client:
        for key, session in places:
            assert contents(client.for_key(key).chat_memory(session).get()) == [repr((key, session))]


def test_without_blocks_the_oldest_turns_go_and_the_opening_system_message_stays():
    memory = Memory.from_defaults(token_limit=60)
    memory.put(ChatMessage("system", "Be brief."))
    for number in range(30):
        memory.put_messages(turn(number))
        assert size(memory.get()) <= 60
    kept = memory.get()
    assert [message.role for message in kept[:2]] == ["system", "user"]
    assert kept[-2:] == turn(29) and size(kept) > 40
    assert memory.get_all() == kept


def test_the_newest_message_is_kept_whole_even_past_the_limit():
    memory = Memory.from_defaults(token_limit=10)
    memory.put_messages([*turn(1), "word " * 50])
    assert contents(memory.get()) == ["word " * 50]


def test_a_smaller_limit_shortens_the_prompt_and_not_the_store(client):
    ada = client.for_key("ada")
    ada.chat_memory().put_messages([message for number in range(20) for message in turn(number)])
    assert size(ada.chat_memory(token_limit=30).get()) <= 30
    assert len(ada.chat_memory().get()) == 40


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    steps=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 900)), min_size=1, max_size=12),
    limit=st.integers(5, 4000),
)
def test_overflow_loses_nothing_and_never_parts_a_tool_call_from_its_results(steps, limit):
    messages = []
    for number, (calls, words) in enumerate(steps):
        ids = [f"{number}-{n}" for n in range(calls)]
        messages.append(ChatMessage("user", f"{number} " + "lengthy " * words))
        messages += [calling(*(call("look", {}, id) for id in ids))] if ids else []
        messages += [ChatMessage("tool", "result " * words, extra_args={"tool_call_id": id}) for id in ids]
        messages.append(ChatMessage("assistant", "done"))
    memory = Memory.from_defaults(token_limit=limit, memory_blocks=[Recorder()])
    for message in messages:
        memory.put(message)
    (recorder,) = memory.memory_blocks
    assert recorder.seen + memory.get_all() == messages
    for part in [*recorder.batches, memory.get()]:
        asked = [call["id"] for message in part for call in message.tool_calls]
        assert asked == [message.extra_args["tool_call_id"] for message in part if message.role == "tool"]


def test_flush_holds_back_a_tool_call_whose_result_is_awaited():
    memory = Memory.from_defaults(memory_blocks=[Recorder()])
    memory.put_messages(["look it up", calling(call("look", {}))])
    memory.flush()
    assert memory.get() == [calling(call("look", {}))]


def test_a_turn_writes_a_small_part_of_a_long_history(client, monkeypatch):
    memory = client.for_key("ada").chat_memory()
    memory.put_messages([message for number in range(200) for message in turn(number, "word " * 100)])
    written = []
    write = documents.write_documents

    async def counting(session, by_name, expiries, **options):
        written.append(len(json.dumps(by_name)))
        await write(session, by_name, expiries, **options)

    monkeypatch.setattr(documents, "write_documents", counting)
    memory.put_messages(turn(200))
    assert len(memory.get()) == 402
    assert len(written) == 1 and written[0] < 12_000


def test_threads_that_share_a_key_lose_no_message(client):
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: client.for_key("ada").chat_memory().put(str(n)), range(30)))
    assert sorted(map(int, contents(client.for_key("ada").chat_memory().get()))) == list(range(30))


def test_reset_erases_one_session_and_forget_all_of_them(client):
    ada = client.for_key("ada")
    first, second = ada.chat_memory("first"), ada.chat_memory("second")
    first.put("one")
    second.put("two")
    first.reset()
    assert (first.get(), contents(second.get())) == ([], ["two"])
    ada.forget()
    assert second.get() == []
    second.put("three")
    assert contents(second.get()) == ["three"]


def test_redact_masks_messages_and_tool_arguments_before_they_are_stored(client):
    ada = client.for_key("ada")
    message = calling(call("send", {"to": "ada@example.org", "phone": 4915112345678, "copies": 2}))
    ada.chat_memory(redact=True).put_messages(["Write to ada@example.org", message])
    asked, sent = ada.chat_memory().get_all()
    assert asked.content == "Write to [email]"
    arguments = json.loads(sent.tool_calls[0]["function"]["arguments"])
    assert arguments["to"] == "[email]" and arguments["copies"] == 2 and "4915" not in arguments["phone"]
    assert "ada@example.org" in str(message.tool_calls)


@pytest.mark.parametrize(
    "bad", [7, None, {"role": "narrator"}, {"text": "hi"}, "x" * 100_001, ChatMessage(extra_args={"a": {1}})]
)
def test_one_bad_message_refuses_the_whole_call(bad):
    memory = Memory.from_defaults()
    with pytest.raises(InputError):
        memory.put_messages(["fine", bad])
    assert memory.get() == []


@pytest.mark.parametrize(
    "options",
    [
        {"token_limit": 0},
        {"insert_method": "assistant"},
        {"chat_history_token_ratio": 2},
        {"token_flush_size": -1},
        {"memory_blocks": [Recorder]},
        {"memory_blocks": [Recorder(), Recorder()]},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigError):
        Memory.from_defaults(**options)


def test_a_later_format_is_refused(client, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(documents, "FORMAT", documents.FORMAT + 1)
        client.for_key("ada").chat_memory().put("hello")
    with pytest.raises(StoreError, match="later release"):
        client.for_key("ada").chat_memory().get()
