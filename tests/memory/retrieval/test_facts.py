"""Facts beside their source texts, with the real MiniLM and a scripted chat model."""

import pytest

from flink_memory import Fact, MemoryClient, SentenceTransformerEmbedder
from flink_memory.testing import facts_reply
from tests.conftest import day, values
from tests.memory.retrieval.texts import sentences

HOME = "I just moved to Berlin with my cat Miso, into flat 4711-B above a bakery with a green door"


@pytest.fixture
def priya(tmp_path, model, clock):
    with MemoryClient(tmp_path, SentenceTransformerEmbedder(), model, clock=clock) as client:
        yield client.for_key("priya").get_memory_set("profile")


def tell(memories, model, text, *facts, at=None):
    model.replies = facts_reply(*facts)
    memories.add(text, at=at)


@pytest.mark.parametrize("others", [0, 60])
def test_the_fact_answers_its_own_question_and_the_text_a_detail(priya, model, others):
    priya.add(sentences(others), infer=False)
    tell(priya, model, HOME, Fact("city", "Berlin"))
    tell(priya, model, "I work as a nurse, mostly night shifts", Fact("job", "nurse"))
    for query, first in {
        "where do I live": "city: Berlin",
        "what is my job?": "job: nurse",
        "what is my cat called?": HOME,
        "what colour is my door?": HOME,
        "4711-B": HOME,
        "which shifts do I work?": "I work as a nurse, mostly night shifts",
    }.items():
        assert values(priya.search(query, 1)) == [first], query


def test_a_fact_leads_even_when_only_its_text_has_the_words(profile, model):
    tell(profile, model, "I live in Berlin", Fact("city", "Berlin"))
    assert values(profile.search("where do I live")) == ["city: Berlin", "I live in Berlin"]
    assert values(profile.search("Berlin")) == ["city: Berlin"]


def test_three_sessions_later_the_current_facts_are_recalled(priya, model, clock):
    city, diet = Fact("city", "Pune"), Fact("diet", "vegetarian")
    tell(priya, model, "Hi, I'm Priya. I live in Pune and I'm vegetarian.", city, diet, at=day(1))
    tell(priya, model, "Any good thali places in Pune?", at=day(1))
    tell(priya, model, "By the way, I'm allergic to peanuts.", Fact("allergy", "peanuts"), at=day(40))
    tell(priya, model, "I moved to Berlin last week.", Fact("city", "Berlin"), at=day(200))
    clock.set(day(230))
    query = "recommend a dinner place near me"
    assert set(values(priya.search(query, 3))) == {"city: Berlin", "diet: vegetarian", "allergy: peanuts"}
    assert not any("Pune" in text for text in values(priya.search("I live in Pune", 50)))
    assert values(priya.search("where do I live", 1, as_of=day(100))) == ["city: Pune"]


def test_context_does_not_repeat_a_fact_in_the_words_that_it_came_from(profile, model):
    model.replies = facts_reply(Fact("city", "Graz"))
    profile.add("Last spring I finally moved from Porto to Graz")
    assert profile.context("somewhere for dinner") == "- city: Graz (2025-01-01)"
    assert "Last spring" in profile.context("what happened last spring?")


@pytest.mark.parametrize("count", [6, 150])
def test_kept_texts_leave_room_for_facts_and_are_found_themselves(memory, model, count):
    profile = memory.get_memory_set("kept", keep_sources="all")
    tell(profile, model, "Graz is home", Fact("city", "Graz"))
    tell(profile, model, "No meat for me", Fact("diet", "vegetarian"))
    tell(profile, model, [f"Which city is good for dinner, {text}?" for text in sentences(count)])
    tell(profile, model, "The kayak leaks")
    found = profile.search("Which city is good for dinner?")
    assert [item.is_source for item in found] == [True, False, True, False, True]
    assert values(found[1::2]) == ["city: Graz", "diet: vegetarian"]
    assert values(profile.search("kayak", 1)) == ["The kayak leaks"]


def test_a_fact_and_its_text_take_one_place(priya, model):
    hobbies = ["chess", "rowing", "pottery", "archery", "knitting"]
    for hobby in hobbies:
        tell(priya, model, f"I enjoy {hobby} as a hobby", Fact("hobby", hobby, many=True))
    found = priya.search("Which hobby is mine now? I enjoy some as well", 5)
    assert {item.fact_value for item in found} == set(hobbies)
