"""The guards around a small model. The scripted replies are what a careless one would write."""

from datetime import datetime, timezone

import pytest

from flink_memory.errors import ExtractionError
from flink_memory.loop import wait
from flink_memory.memory.extraction.extractor import extract
from flink_memory.memory.types.facts import Attribute, KnownFact, Statement
from flink_memory.testing import ScriptedChatModel

AT = datetime(2021, 3, 10, tzinfo=timezone.utc)


def run(texts, reply, known=(), attributes=()):
    statements = [Statement(text, AT) for text in ([texts] if isinstance(texts, str) else texts)]
    return wait(extract(ScriptedChatModel(reply, small=True), statements, known, attributes))


def read(*arguments, **options):
    return " | ".join("-" * p.ended + p.fact.readable for p in run(*arguments, **options).proposals)


@pytest.mark.parametrize(
    ("text", "reply", "expected"),
    [
        ("hm, ok", "none", ""),
        ("hm, ok", "city: Tucson\njob: not stated", ""),
        ("I live in Graz", "```\n- City: Graz.\n```", "city: Graz"),
        ("I live in Graz, Austria", "city: Graz, Austria", "city: Graz"),
        ("I live in St. Louis", "city: St. Louis", "city: St. Louis"),
        ("Graz is home now.", "city: Graz", "city: Graz"),
        ("This is Ines from Graz", "name: Ines", "name: Ines"),
        ("我每周六去游泳", "hobby: 游泳", "hobby: 游泳"),
        ("我每周六去游泳", "hobby: swimming", ""),
        ("find thali places in Graz", "city: Graz\nlikes: thali", ""),
        ("Can I get vegan food in Graz?", "diet: vegan\ncity: Graz", ""),
        ("Any good bars in Graz", "city: Graz", ""),
        ("I'm vegan, can you suggest a cafe in Graz?", "diet: vegan\ncity: Graz", "diet: vegan"),
        ("Can you remember that I'm vegan?", "diet: vegan", "diet: vegan"),
        ("Book a table for my family in Graz", "city: Graz", ""),
        ("Thank you! Just so you know, vegan here.", "diet: vegan", "diet: vegan"),
        ("If I lived in Graz I would ski", "city: Graz", ""),
        ("I love Graz", "city: Graz\nlikes: Graz", "likes: Graz"),
        ("I had a salad for lunch", "diet: salad", ""),
        ("I want to move to Graz", "city: Graz", ""),
        ("The weather in Graz is bad", "city: Graz", ""),
        ("My brother lives in Lyon", "city: Lyon", "brother's city: Lyon"),
        ("I called my aunt. She is a pilot.", "job: pilot", "aunt's job: pilot"),
        ("Tom lives in Lyon", "city: Lyon", "Tom's city: Lyon"),
        ("My dog is allergic to beef", "allergy: beef\npet: dog", "dog's allergy: beef | pet: dog"),
        ("My wife and I live in Lyon", "city: Lyon", "city: Lyon"),
        ("I live with my sister in Lyon", "city: Lyon", "city: Lyon"),
        ("I'm not vegetarian any more", "diet: vegetarian", "-diet: vegetarian"),
        ("I’m no longer a nurse", "job: not nurse", "-job: nurse"),
        ("I can't stand jogging now", "hobby: jogging", "-hobby: jogging"),
        ("I don't like Graz any more", "city: Graz", ""),
        ("I'm not in Graz this week", "city: Graz", ""),
        ("I can't eat soy any more", "allergy: soy", "allergy: soy"),
        ("I'm not allergic to soy", "allergy: soy", "-allergy: soy"),
        ("I'm vegan, so no meat for me", "allergy: no meat\ndiet: vegan", "diet: vegan"),
        ("I moved from Porto to Graz", "city: Porto\ncity: Graz", "city: Graz"),
        ("I moved from Porto to Graz", "city: from Porto to Graz", "city: Graz"),
        ("I moved from Porto to Bad Ischl in May", "city: Porto", "city: Bad Ischl"),
        ("I moved to Graz in May", "city: Graz", "city: Graz"),
        ("I'm from Porto but live in Graz", "city: Porto, Graz", "city: Graz"),
        ("I quit Bosch and joined Nokia", "employer: Bosch, Nokia", "employer: Nokia"),
        ("I'm allergic to soy and kiwi", "allergies: soy and kiwi", "allergy: soy | allergy: kiwi"),
        ("I have a soy allergy", "allergy: a soy allergy", "allergy: soy"),
        ("I adopted a cat yesterday", "pet: cat", "pet: cat (2021-03-09)"),
    ],
)
def test_only_what_the_statement_bears_out_is_proposed(text, reply, expected):
    assert read(text, reply) == expected


def test_the_examples_of_the_prompt_are_never_stored():
    def parrot(messages):
        return "\n".join(message.content for message in messages if message.role == "assistant")

    for attributes in ([], [Attribute("shoe size"), Attribute("city")]):
        extraction = run("hm, ok", parrot, attributes=attributes)
        assert extraction.proposals == [] and extraction.slips > 0


def test_only_declared_attributes_are_kept_as_they_are_declared():
    attributes = [Attribute("Shoe Size", many=True, pinned=True)]
    [proposal] = run("I wear 43 in Graz", "shoe size: 43\ncity: Graz", attributes=attributes).proposals
    assert (proposal.fact.attribute, proposal.fact.many, proposal.fact.pinned) == ("shoe_size", True, True)


def test_each_value_belongs_to_the_statement_that_holds_it():
    proposals = run(["I live in Porto", "ok", "I moved to Graz"], "city: Graz\ncity: Porto").proposals
    assert [(p.statement, p.fact.value) for p in proposals] == [(0, "Porto"), (2, "Graz")]


def test_a_dislike_replaces_the_liking_and_nothing_else():
    known = [KnownFact("a", "likes: jogging", "likes", "user"), KnownFact("b", "likes: tea", "likes", "user")]
    assert run("I can't stand jogging now", "dislikes: jogging", known).proposals[0].replaces == ("a",)


def test_a_known_value_keeps_its_spelling():
    known = [KnownFact("a", "allergy: walnuts", "allergy", "user")]
    assert read("My walnut allergy is bad", "allergy: walnut", known) == "allergy: walnuts"


def test_a_fact_at_the_end_of_a_long_text_is_found():
    assert read("la " * 13_000 + "\nI live in Graz", "city: Graz") == "city: Graz"


@pytest.mark.parametrize("reply", ["", "Happy to help", "<think>city: Graz"])
def test_an_unreadable_reply_is_an_error(reply):
    with pytest.raises(ExtractionError):
        run("I live in Graz", reply)
