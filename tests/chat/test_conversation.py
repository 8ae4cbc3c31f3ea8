"""Extraction from a chat sees the question, the speaker, the time and the set's instructions."""

import json
from datetime import datetime

import pytest

from flink_memory import AgentMemoryExtension, ChatMessage, Fact, FactExtractionMemoryBlock
from flink_memory.testing import facts_reply
from tests.chat.parts import pairs_extractor, prompt
from tests.conftest import day, values

QUESTION = ChatMessage("assistant", "What kind of food?")
EVENING = datetime.fromisoformat("2024-12-30T22:00:00-08:00")


def script(model, *facts):
    """Returns the list in which the prompts that ask for facts are gathered."""
    prompts = []

    def reply(messages):
        if '"facts"' not in messages[0].content:
            return "Noted."
        prompts.append(prompt(messages))
        return json.dumps({"reply": "Noted.", **json.loads(facts_reply(*facts))})

    model.replies = reply
    return prompts


def learn(way, client, messages, **options):
    memory = client.for_key("ada")
    profile = memory.get_memory_set("profile", **options)
    if way == "block":
        history = memory.chat_memory(memory_blocks=[FactExtractionMemoryBlock(name="profile")])
        history.put_messages(messages)
        history.flush()
    else:
        AgentMemoryExtension(profile, extraction_mode=way).chat(messages)
        client.flush()
    return profile


@pytest.mark.parametrize("way", ["inline", "out_of_band", "block"])
def test_a_short_answer_is_read_with_its_question_its_time_and_the_instructions(way, client, model):
    prompts = script(model, Fact("food", "Thai"))
    answer = ChatMessage("user", "Thai", at=EVENING)
    question = ChatMessage("assistant", QUESTION.content, at=EVENING) if way == "block" else QUESTION
    profile = learn(way, client, [question, answer], instructions="Keep only tastes.")
    (asked,) = prompts
    assert (
        QUESTION.content in asked and "2024-12-30 22:00 UTC-08:00" in asked and "Keep only tastes." in asked
    )
    (fact,) = profile.get()
    assert (fact.text, fact.valid_from, fact.source.text) == ("food: Thai", EVENING, "Thai")


@pytest.mark.parametrize("way", ["inline", "out_of_band", "block"])
def test_two_speakers_stay_two(way, client, model):
    prompts = script(model)
    said = [
        ChatMessage("user", "I am in Graz", name="Ines"),
        ChatMessage("user", "I am in Pune", name="Omar"),
    ]
    learn(way, client, said)
    (asked,) = prompts
    assert 'speaker "Ines") "I am in Graz"' in asked and 'speaker "Omar") "I am in Pune"' in asked


@pytest.mark.parametrize("way", ["inline", "out_of_band", "block"])
def test_what_only_the_assistant_said_is_not_learned(way, client, model):
    script(model, Fact("city", "Graz"))
    assert learn(way, client, [ChatMessage("assistant", "You live in Graz."), "Thanks"]).get() == []


@pytest.mark.parametrize("way", ["inline", "out_of_band", "block"])
@pytest.mark.parametrize("only", [False, True])
def test_a_model_may_invent_attributes_only_if_the_set_would_keep_them(way, only, client, model):
    prompts = script(model, Fact("home_town", "Graz"), Fact("other", "newt"))
    profile = learn(
        way, client, ["My newt and I are from Graz"], attributes=["Home Town"], only_declared=only
    )
    (schema,) = [options["schema"] for options in model.options if "schema" in options]
    attribute = schema["properties"]["facts"]["items"]["properties"]["attribute"]
    assert attribute.get("enum") == (["home_town", "other"] if only else None)
    assert ("others of your own" in prompts[0], "Leave out" in prompts[0]) == (not only, only)
    assert {item.attribute for item in profile.get()} == {"home_town", *([] if only else ["other"])}


def test_a_block_has_the_question_from_an_earlier_overflow_and_both_instructions(memory, model):
    prompts = script(model, Fact("food", "Thai", subject="Ines"))
    memory.get_memory_set("facts", instructions="Keep only tastes.")
    block = FactExtractionMemoryBlock(name="facts", prompt="Name the cuisine.", fields=["food"])
    history = memory.chat_memory(memory_blocks=[block])
    for message in (QUESTION, ChatMessage("user", "Thai", name="Ines")):
        history.put(message)
        history.flush()
    (asked,) = prompts
    assert all(part in asked for part in (QUESTION.content, "Keep only tastes.", "Name the cuisine."))
    assert history.memory_blocks[0].field_values == {"food": "Thai"}


def test_messages_that_overflow_together_keep_their_own_times(client, model):
    model.replies = pairs_extractor
    said = [ChatMessage("user", "city=Pune", at=day(-0.2)), ChatMessage("user", "city=Graz", at=day(-0.1))]
    profile = learn("block", client, said)
    assert values(profile.get(as_of=day(-0.15))) == ["city: Pune"]
