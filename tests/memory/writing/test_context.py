"""What the model is shown of the conversation, and which of its words can become facts."""

from datetime import timedelta

import pytest

from flink_memory import ChatMessage, ConfigError, Fact, InputError
from flink_memory.testing import facts_reply
from tests.conftest import day, values

QUESTION = ChatMessage("assistant", "What kind of food?")


def shown(model):
    return "\n".join(message.content for message in model.calls[-1])


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("calls", [[[QUESTION, "Thai"]], [[QUESTION], ["Thai"]]])
def test_an_answer_is_read_after_its_question(client, memory, model, small, background, calls):
    model.small, model.replies = small, "cuisine: Thai" if small else facts_reply(Fact("cuisine", "Thai"))
    wishes = memory.get_memory_set("wishes", attributes=["cuisine"])
    for items in calls:
        wishes.add(items, background=background)
    client.flush()
    assert len(model.calls) == 1 and QUESTION.content in shown(model)
    assert values(wishes.get()) == ["cuisine: Thai"]


def test_turns_stay_with_their_key_and_set(client, memory, profile, model):
    profile.add(QUESTION)
    for other in (client.for_key("bo").get_memory_set("profile"), memory.get_memory_set("other")):
        other.add("Thai")
        assert QUESTION.content not in shown(model)


@pytest.mark.parametrize("later", [timedelta(days=1, seconds=1), timedelta(seconds=-1)])
def test_a_turn_is_no_context_before_its_time_or_a_day_after(profile, model, later):
    profile.add(QUESTION, at=day(-5))
    profile.add("Thai", at=day(-5) + later)
    assert QUESTION.content not in shown(model)


def test_only_the_last_four_turns_are_shown(profile, model):
    for number in range(7):
        profile.add(f"turn-{number}")
    assert [number for number in range(7) if f"turn-{number}" in shown(model)] == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("options", [{"keep_sources": "none"}, {"scope": "agent"}])
def test_a_set_that_keeps_no_text_has_context_only_within_a_call(memory, model, stored, options):
    profile = memory.get_memory_set("quiet", **options)
    profile.add([QUESTION, "Thai"])
    assert QUESTION.content in shown(model)
    assert QUESTION.content not in stored()


def test_an_erasure_takes_the_turns_with_it(profile, model, stored):
    model.replies = facts_reply(Fact("illness", "marker"))
    profile.delete(profile.add("I have marker"))
    assert "marker" not in stored()


def test_what_the_assistant_recalled_is_not_learned_again(profile, model):
    model.replies = facts_reply(Fact("city", "Graz"), Fact("cuisine", "Thai"), Fact("diet", "vegan"))
    profile.add([ChatMessage("assistant", "You live in Graz. Are you vegan?"), "Yes, and I want Thai"])
    assert values(profile.get()) == ["cuisine: Thai", "diet: vegan"]


def test_dicts_have_their_parts_names_and_times(profile, model):
    model.replies = facts_reply(Fact("city", "Graz"))
    parts = [{"type": "text", "text": "I live in Graz"}, {"type": "image_url", "image_url": {"url": "x"}}]
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": parts, "name": "Ines"}]
    profile.add(messages, at=[day(-9), day(-3)])
    (fact,) = profile.get()
    assert (fact.valid_from, fact.source.text) == (day(-3), "I live in Graz")
    assert fact.additional_metadata == {"speaker": "Ines"}
    assert "Ines" in shown(model) and "Be brief" not in shown(model)
    with pytest.raises(InputError, match="a list of as many"):
        profile.add(messages, at=[day(0)])


@pytest.mark.parametrize(
    ("small", "keep", "expected"),
    [
        (True, None, {"Thai"}),
        (True, "with-facts", set()),
        (True, "none", set()),
        (False, None, set()),
        (False, "all", {"Thai", QUESTION.content}),
    ],
)
def test_which_texts_are_kept_when_no_fact_is_found(memory, model, clock, small, keep, expected):
    model.small, model.replies = small, "none" if small else facts_reply()
    options = {"keep_sources": keep} if keep else {}
    profile = memory.get_memory_set("kept", retention={"transcripts": "30d"}, **options)
    profile.add([QUESTION, "Thai"])
    assert {item.text for item in profile.search("Thai food")} == expected
    clock.advance(days=31)
    assert profile.search("Thai food") == []


@pytest.mark.parametrize("small", [False, True])
def test_a_set_has_instructions_and_can_take_only_its_attributes(memory, model, small):
    model.small = small
    model.replies = (
        "pet: newt\ncity: Graz" if small else facts_reply(Fact("pet", "newt"), Fact("city", "Graz"))
    )
    pets = memory.get_memory_set("pets", attributes=["pet"], only_declared=True, instructions="No toys.")
    pets.add("My newt lives in Graz")
    assert "No toys." in shown(model)
    assert values(pets.get()) == ["pet: newt"]
    with pytest.raises(InputError, match="only facts about pet"):
        pets.add(Fact("city", "Graz"))
    with pytest.raises(ConfigError, match="declares no attributes"):
        memory.get_memory_set("empty", only_declared=True)
