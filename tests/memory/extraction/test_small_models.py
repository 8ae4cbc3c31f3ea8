"""What is made of a small model's lines. The scripted replies are a careless one's; the judge is real."""

from datetime import datetime, timezone

import pytest

from flink_memory.errors import ExtractionError, InputError
from flink_memory.loop import wait
from flink_memory.memory.extraction.extractor import extract
from flink_memory.memory.types.facts import Attribute, KnownFact, Statement, Turn
from flink_memory.models.entailment import EntailmentModel
from flink_memory.testing import ScriptedChatModel

AT = datetime(2021, 3, 10, tzinfo=timezone.utc)


def run(texts, reply, known=(), attributes=(), *, judged=False, after=None):
    context = (Turn("assistant", after),) if after else ()
    statements = [
        Statement(text, AT, None, context) for text in ([texts] if isinstance(texts, str) else texts)
    ]
    model = ScriptedChatModel(reply, small=True)
    model.judge = EntailmentModel() if judged else None
    return wait(extract(model, statements, known, attributes))


def read(*arguments, **options):
    proposals = run(*arguments, **options).proposals
    return " | ".join("-" * p.ended + p.fact.readable for p in proposals if p.allowed)


def known(attribute, value):
    return KnownFact(value, f"{attribute}: {value}", attribute, "user", value)


@pytest.mark.parametrize(
    ("text", "reply", "expected"),
    [
        ("hm, ok", "none", ""),
        ("hm, ok", "city: Tucson\njob: not stated", ""),
        ("I live in Graz", "```\n- City: Graz.\n```", "city: Graz"),
        ("I live in Graz, Austria", "city: Graz, Austria", "city: Graz"),
        ("I live in St. Louis", "city: St. Louis", "city: St. Louis"),
        ("我每周六去游泳", "hobby: 游泳", "hobby: 游泳"),
        ("我每周六去游泳", "hobby: swimming", ""),
        ("My brother lives in Lyon", "brother's city: Lyon", "brother's city: Lyon"),
        ("I’m no longer a nurse", "job: not nurse", "-job: nurse"),
        ("I'm allergic to soy and kiwi", "allergies: soy, kiwi", "allergy: soy | allergy: kiwi"),
        ("I left Porto for Graz", "city: Graz", "city: Graz"),
    ],
)
def test_with_no_judge_a_value_that_the_text_holds_is_believed(text, reply, expected):
    assert read(text, reply) == expected


@pytest.mark.parametrize(
    ("text", "reply", "expected"),
    [
        ("Graz is home now.", "city: Graz", "city: Graz"),
        ("This is Ines from Graz", "name: Ines", "name: Ines"),
        ("I am left-handed and vegan", "diet: vegan", "diet: vegan"),
        ("I left Porto for Graz", "city: Porto, Graz", "city: Graz"),
        ("I quit Bosch to join Nokia", "employer: Nokia, Bosch", "employer: Nokia"),
        ("I'm flying from Porto to Graz for the weekend", "city: Porto, Graz", ""),
        ("Ich wohne in Graz", "city: Graz", "city: Graz"),
        ("Abito a Graz", "city: Graz", "city: Graz"),
        ("My wife and I live in Lyon", "city: Lyon", "city: Lyon"),
        ("I'm vegan, can you suggest a cafe in Graz?", "diet: vegan\ncity: Graz", "diet: vegan"),
        ("Any good bars in Graz", "city: Graz", ""),
        ("I want to move to Graz", "city: Graz", ""),
        ("The weather in Graz is bad", "city: Graz", ""),
        ("I had a salad for lunch", "diet: salad", ""),
        ("My brother lives in Lyon", "city: Lyon", ""),
        ("Tom lives in Lyon", "city: Lyon", ""),
        ("I'm not vegetarian any more", "diet: vegetarian", ""),
        ("I’m no longer a nurse", "job: not nurse", "-job: nurse"),
    ],
)
def test_the_judge_keeps_only_what_the_statement_bears_out(text, reply, expected):
    assert read(text, reply, judged=True) == expected


@pytest.mark.parametrize("text", ["Ich wohne nicht in Graz", "Non abito a Graz", "I don't live in Graz"])
def test_a_denial_is_no_yes_in_any_language(text):
    assert read(text, "city: Graz", judged=True) in ("", "-city: Graz")


@pytest.mark.parametrize(
    ("text", "reply", "fact", "expected"),
    [
        ("I've stopped being vegan", "none", known("diet", "vegan"), "-diet: vegan"),
        ("Ich wohne nicht mehr in Graz", "none", known("city", "Graz"), "-city: Graz"),
        ("I left Pune for Graz", "city: Graz", known("city", "Pune"), "-city: Pune | city: Graz"),
        ("Graz is lovely in spring", "none", known("city", "Graz"), ""),
        ("I can't stand tea now", "dislikes: tea", known("likes", "tea"), "-likes: tea | dislikes: tea"),
    ],
)
def test_the_judge_ends_a_known_fact_that_the_statement_ends(text, reply, fact, expected):
    assert read(text, reply, [fact, known("likes", "jogging")], judged=True) == expected


@pytest.mark.parametrize(
    ("question", "answer", "expected"),
    [
        ("Where do you live?", "Graz", "city: Graz"),
        ("Do you live in Graz?", "Yes, I do.", "city: Graz"),
        ("Do you live in Graz?", "No.", ""),
        ("You live in Graz.", "Yes, I do.", ""),
    ],
)
def test_a_short_answer_is_read_with_its_question(question, answer, expected):
    assert read(answer, "city: Graz", judged=True, after=question) == expected


def test_an_attributes_claim_decides_what_is_kept():
    claimed, plain = [Attribute("car", claim="I drive a {}.")], [Attribute("car")]
    assert read("I drive a Fiat to work", "car: Fiat", attributes=claimed, judged=True) == "car: Fiat"
    assert read("What does a Fiat cost?", "car: Fiat", attributes=claimed, judged=True) == ""
    assert read("I am looking for a Fiat", "car: Fiat", attributes=plain, judged=True) == "car: Fiat"
    with pytest.raises(InputError, match="for the value"):
        Attribute("car", claim="I drive")


def test_the_examples_of_the_prompt_are_never_stored():
    def parrot(messages):
        return "\n".join(message.content for message in messages if message.role == "assistant")

    for attributes in ([], [Attribute("shoe size"), Attribute("city")]):
        extraction = run("hm, ok", parrot, attributes=attributes)
        assert extraction.proposals == [] and extraction.slips > 0


def test_only_declared_attributes_are_kept_as_they_are_declared():
    attributes = [Attribute("Shoe Size", many=True, pinned=True)]
    proposal, other = run("I wear 43 in Graz", "shoe size: 43\ncity: Graz", attributes=attributes).proposals
    assert proposal.allowed and not other.allowed
    assert (proposal.fact.attribute, proposal.fact.many, proposal.fact.pinned) == ("shoe_size", True, True)


def test_each_value_belongs_to_the_statement_that_holds_it():
    proposals = run(["I live in Porto", "ok", "I moved to Graz"], "city: Graz\ncity: Porto").proposals
    assert [(p.statement, p.fact.value) for p in proposals] == [(0, "Porto"), (2, "Graz")]


def test_a_known_value_keeps_its_spelling():
    assert (
        read("My walnut allergy is bad", "allergy: walnut", [known("allergy", "walnuts")])
        == "allergy: walnuts"
    )


def test_a_fact_at_the_end_of_a_long_text_is_found():
    assert read("It rained all day. " * 2_000 + "I live in Graz", "city: Graz", judged=True) == "city: Graz"


@pytest.mark.parametrize("reply", ["", "Happy to help", "<think>city: Graz"])
def test_an_unreadable_reply_is_an_error(reply):
    with pytest.raises(ExtractionError):
        run("I live in Graz", reply)
