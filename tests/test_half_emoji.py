"""Text that was cut inside an emoji is mended wherever it enters. A key or an id is refused instead."""

import json

import pytest

from flink_memory import AgentMemoryExtension, ChatMessage, Fact, InputError
from flink_memory.runtime.formats.payloads import encode_output
from tests.conftest import values

CUT, MENDED = "bees \ud83d", "bees \ufffd"
TWINS = dict.fromkeys(["\ud83d", "\ud83e"], 1)


def test_texts_metadata_and_queries_are_mended_alike(memory):
    notes = memory.get_or_create_memory_set("notes")
    (note,) = notes.add(CUT, {CUT: [CUT]})
    assert values(notes.search(CUT, filters={CUT: CUT})) == [MENDED]
    assert notes.get()[0].additional_metadata == {MENDED: [MENDED]}
    assert notes.update(note, "\udc1d and \ud83d\udc1d").value == "\ufffd and 🐝"
    with pytest.raises(InputError, match="Rename one"):
        notes.add("text", TWINS)


def test_a_fact_is_mended_and_can_be_retracted_in_the_same_words(memory):
    profile = memory.get_memory_set("profile")
    ids = profile.add(Fact(CUT, CUT, subject=CUT, text=CUT))
    assert values(profile.get()) == [MENDED]
    assert profile.retract(CUT, CUT, subject=CUT) == ids


def test_a_name_is_refused_so_that_it_stands_for_no_other(client, memory):
    notes = memory.get_or_create_memory_set("notes")
    notes.add("kept", ids=MENDED)
    calls = [
        client.for_key,
        memory.get_memory_set,
        memory.chat_memory,
        notes.get,
        notes.delete,
        notes.history,
    ]
    calls += [lambda name: notes.update(name, "new"), lambda name: notes.add("new", idempotency_key=name)]
    for call in calls:
        with pytest.raises(InputError, match="half of a surrogate pair"):
            call(CUT)
    assert values(notes.get()) == ["kept"]


def test_a_chat_is_mended(memory, model):
    history = memory.chat_memory()
    call = {"id": "c", "function": {"name": "f", "arguments": CUT}}
    history.put_messages(
        [
            ChatMessage("assistant", tool_calls=[call], extra_args={"a": CUT}),
            ChatMessage("user", CUT, name=CUT),
        ]
    )
    assert history.get()[1] == ChatMessage("user", MENDED, name=MENDED)
    model.replies = json.dumps({"reply": CUT, "facts": []})
    assert AgentMemoryExtension(memory.get_memory_set("profile")).chat(CUT).content == MENDED


def test_an_output_is_mended():
    output = {"text": [CUT], **TWINS}
    assert json.loads(encode_output(output, "json")) == {"text": [MENDED], "\\ud83d": 1, "\\ud83e": 1}
