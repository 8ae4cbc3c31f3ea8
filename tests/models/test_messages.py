import pickle
from datetime import datetime, timedelta, timezone

import pytest
from pydantic import BaseModel

from flink_memory import ChatMessage, InputError, Memory, VectorMemoryBlock
from flink_memory.models.messages import as_message, as_messages

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,+4915123456789/"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}


def test_text_parts_are_joined_and_other_parts_are_kept():
    parts = [{"type": "text", "text": "I keep bees."}, IMAGE, {"type": "input_text", "text": "Two hives."}]
    message = as_message({"role": "user", "content": parts})
    assert message == ChatMessage("user", parts)
    assert (message.content, message.extra_args) == ("I keep bees.\nTwo hives.", {"other_parts": [IMAGE]})


def test_a_name_and_a_time_are_plain_json_in_extra_args():
    at = datetime(2025, 3, 10, 23, 30, tzinfo=timezone(timedelta(hours=-8)))
    message = ChatMessage("user", "Hi", name="Ines", at=at, extra_args={"own": 1})
    assert message.extra_args == {"own": 1, "name": "Ines", "at": "2025-03-10T23:30:00-08:00"}
    for same in (pickle.loads(pickle.dumps(message)), as_message(message.model_dump(mode="json"))):
        assert (same.name, same.at, same.at.utcoffset()) == ("Ines", at, timedelta(hours=-8))
    assert ChatMessage(at="2025-03-10").at == datetime(2025, 3, 10, tzinfo=timezone.utc)
    other = ChatMessage(extra_args={"name": 7, "at": "the office"})
    assert other.name is other.at is None


def test_the_other_roles_and_the_older_function_calls_are_read():
    rule, asked, answered = as_messages(
        [
            {"role": "developer", "content": "Be brief."},
            {"role": "assistant", "content": None, "function_call": CALL["function"]},
            {"role": "function", "name": "look", "content": "rain"},
        ]
    )
    assert [rule.role, asked.role, answered.role] == ["system", "assistant", "tool"]
    assert asked.tool_calls[0]["id"] == answered.extra_args["tool_call_id"]


@pytest.mark.parametrize("fields", [{"refusal": "No."}, {"content": [{"type": "refusal", "refusal": "No."}]}])
def test_a_refusal_is_said_and_marked(fields):
    assert as_message({"role": "assistant", **fields}) == ChatMessage(
        "assistant", "No.", extra_args={"refusal": True}
    )


def test_the_object_of_an_sdk_is_one_message():
    class Reply(BaseModel):
        role: str = "assistant"
        content: str | None = None
        tool_calls: list[dict] = [CALL]

    assert as_messages(Reply()) == [ChatMessage("assistant", tool_calls=[CALL])]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (7, "not int"),
        ({"content": "secret"}, "needs a role"),
        ({"role": ["secret"]}, "needs a role"),
        ({"role": "user", "text": "secret"}, "no content"),
        ({"role": "user", "content": 7}, "content is text or a list of parts, not int"),
        ({"role": "user", "content": ["secret", {"text": "secret"}]}, "Part 2 .* no type"),
        ({"role": "user", "content": [{"type": "text"}]}, "Part 1 .* 'text'"),
        ({"role": "user", "content": "secret", "name": 7}, "name is text"),
        ({"role": "user", "content": "secret", "at": "secret"}, "at is a datetime"),
        ({"role": "assistant", "tool_calls": "secret"}, "tool_calls is malformed"),
    ],
)
def test_an_error_names_the_cause_and_quotes_nothing(given, cause):
    with pytest.raises(InputError, match=cause) as raised:
        as_message(given)
    assert "secret" not in str(raised.value)


def test_names_and_times_survive_the_history_and_its_blocks():
    memory = Memory.from_defaults(memory_blocks=[VectorMemoryBlock(name="old")], redact=True)
    memory.put({"role": "user", "name": "Ines", "at": "2020-05-01T10:00+02:00", "content": "I keep bees"})
    memory.put({"role": "user", "name": "tomas@example.org", "content": ["I sail", IMAGE]})
    assert [message.name for message in memory.get()] == ["Ines", "[email]"]
    assert memory.get()[1].extra_args["other_parts"] == [IMAGE]
    memory.flush()
    assert "(2020-05-01) user: Ines: I keep bees" in memory.get("bees")[0].content


def test_reasoning_is_masked_or_if_it_is_signed_left_out():
    def kept(thought):
        signed = [{"type": "thinking", "thinking": thought, "signature": "+4915123456789"}]
        memory = Memory.from_defaults(redact=True)
        reasoning = {"reasoning_content": thought, "thinking_blocks": signed}
        memory.put({"role": "assistant", "tool_calls": [CALL], **reasoning})
        return memory.get()[0].extra_args

    assert kept("Ask ada@example.org") == {"reasoning_content": "Ask [email]"}
    assert kept("Look it up")["thinking_blocks"][0]["signature"] == "+4915123456789"
