import random

import pytest

from flink_memory import ChatMessage, EmbeddingModel, Fact, MemoryClient, Reranker
from flink_memory.testing import HashingEmbedder, facts_reply
from tests.conftest import day, values
from tests.memory.retrieval.texts import sentences


class Blind(EmbeddingModel):
    """Its vectors have nothing to do with the words, so only keywords can find a text."""

    name = "blind"

    def embed(self, texts):
        return [[rng.gauss(0, 1) for _ in range(64)] for rng in map(random.Random, texts)]


@pytest.fixture
def blind(tmp_path):
    with MemoryClient(tmp_path / "blind", Blind()) as client:
        yield client.for_key("ada").get_or_create_memory_set("notes")


@pytest.fixture(params=[0, 120], ids=["small", "large"])
def notes(client, request):
    notes = client.for_key("ada").get_or_create_memory_set("notes")
    notes.add(sentences(request.param), at=day(-400))
    return notes


def talk(memories, lines, form="both", session=1, at=None):
    for line in lines:
        speaker, text = line.split(": ")
        metadata = None if form == "text" else {"speaker": speaker, "session": session}
        memories.add(text if form == "metadata" else line, metadata, at=at)


def score(memories, query, ending, **options):
    return next((i.score for i in memories.search(query, 200, **options) if i.text.endswith(ending)), None)


def test_keywords_alone_find_a_word_in_an_unspaced_sentence(blind):
    blind.add([f"我每周{day}去{place}" for day in "一二三四五" for place in "山海家店城村河湖园校"])
    blind.add("我每周六去游泳")
    assert values(blind.search("游泳", 1)) == ["我每周六去游泳"]


@pytest.mark.parametrize("code", ["XK-42", "AB12/9", "100237"])
def test_an_exact_code_is_found_among_near_identical_ones(blind, code):
    codes = [f"{letters}-{n}" for letters in ("XK", "XJ", "KX") for n in range(20, 70)]
    codes += ["XK-420", "XK-4/2", "AB12/9", "AB1/29", "AB9/12", "AB12/8", *map(str, range(100200, 100300))]
    blind.add([f"Order {each} has shipped" for each in codes])
    assert values(blind.search(f"has order {code.lower()} shipped?", 1)) == [f"Order {code} has shipped"]


def test_a_word_that_many_have_is_still_found_by_keyword(blind):
    blind.add([f"kayak {text}" for text in sentences(60, seed=1)] + sentences(600))
    assert sum("kayak" in text for text in values(blind.search("kayak", 10))) >= 7


@pytest.mark.parametrize("form", ["both", "text", "metadata"])
def test_a_reply_is_found_by_the_question_before_it(notes, form):
    lines = ["Ann: morning", "Bob: hello there", "Ann: which instrument do you play?", "Bob: The oboe, badly"]
    talk(notes, [*lines, "Ann: nice", "Bob: bye"], form)
    talk(notes, ["Bob: off to bed", "Ann: sleep well", "Bob: thanks"], form, 2, day(3))
    assert any("oboe" in text for text in values(notes.search("Which instrument does Bob play?", 2)))


@pytest.mark.parametrize("form", ["both", "text", "metadata"])
def test_a_named_speaker_comes_before_somebody_who_is_only_addressed(notes, form):
    talk(notes, ["Bob: I adopted a parrot, Ann"], form, 1, day(1))
    talk(notes, ["Ann: I adopted a parrot, Bob"], form, 2, day(2))
    assert notes.search("what did Bob adopt")[0].value.endswith("Ann")
    assert notes.search("what did Ann adopt")[0].value.endswith("Bob")


def test_chat_messages_are_turns(client):
    chat = client.for_key("ada").get_or_create_memory_set("chat", ChatMessage)
    lines = ["Which instrument do you play?", "The oboe", "Good", "Bye", "Bye now", "So long"]
    chat.add([ChatMessage(("assistant", "user")[i % 2], line) for i, line in enumerate(lines)])
    assert [item.text for item in chat.search("instrument", 2)] == lines[:2]


def test_nothing_is_inherited_across_sessions_or_a_long_silence(notes):
    talk(notes, ["Bob: so long", "Ann: bye", "Ann: which instrument?"], session=1)
    talk(notes, ["Bob: aaa"], session=2)
    talk(notes, ["Ann: which instrument?"], "text", at=day(1))
    talk(notes, ["Bob: bbb"], "text", at=day(2))
    talk(notes, ["Bob: ccc"], session=3)
    assert len({score(notes, "instrument", ending) for ending in ("aaa", "bbb", "ccc")}) == 1


@pytest.mark.parametrize("texts", [["Which instrument?", "aaa"], ["todo: which instrument?", "city: aaa"]])
def test_items_that_were_merely_added_in_a_row_do_not_help_each_other(notes, texts):
    notes.add([*texts, "x", "y", "z", "colour: bbb"])
    assert score(notes, "instrument", "aaa") == score(notes, "instrument", "bbb")


def test_filters_and_as_of_hold_for_neighbours(notes):
    notes.add("which instrument?", {"speaker": "Ann", "session": 1}, at=day(1))
    notes.add("the oboe", {"speaker": "Bob", "session": 1, "private": True}, at=day(2))
    assert "the oboe" in values(notes.search("instrument", 10))
    assert "the oboe" not in values(notes.search("instrument", 10, {"private": {"exists": False}}))
    assert "the oboe" not in values(notes.search("instrument", 10, as_of=day(1.5)))


def test_an_erased_question_no_longer_leads_to_its_reply(notes):
    talk(notes, ["Ann: which instrument?", "Bob: aaa"])
    talk(notes, ["Bob: bbb"], session=2)
    assert score(notes, "instrument", "aaa") > score(notes, "instrument", "bbb")
    notes.delete(notes.search("instrument", 1)[0].id)
    assert score(notes, "instrument", "aaa") == score(notes, "instrument", "bbb")


@pytest.mark.parametrize(
    ("when", "dish"), [("yesterday", "soup"), ("in February", "curry"), ("on 2025-01-11", "pasta")]
)
def test_a_date_in_the_query_prefers_that_time(notes, clock, when, dish):
    for number, each in ((10, "pasta"), (45, "curry"), (99, "soup"), (80, "rice")):
        notes.add(f"We cooked {each}", at=day(number))
    clock.set(day(100))
    assert values(notes.search(f"what was cooked {when}?", 1)) == [f"We cooked {dish}"]


def test_of_equal_matches_the_newest_leads(notes):
    ids = [notes.add("the kayak leaks", at=day(number))[0] for number in (2, 3, 1)]
    assert [item.id for item in notes.search("kayak", 3)] == [ids[1], ids[0], ids[2]]


@pytest.mark.parametrize("limit", [1, 20, 21, 49, 130, 500])
def test_a_search_fills_its_limit_best_first(blind, limit):
    blind.add(sentences(130))
    scores = [item.score for item in blind.search("garden train", limit)]
    assert len(scores) == min(limit, 130)
    assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("query", ["the", "???", "\u0301", "x" * 5000, "a1-" * 2000, "游泳" * 900])
def test_odd_queries_are_answered(notes, query):
    notes.add(["one", "two"])
    assert len(notes.search(query, 2)) == 2


def test_old_values_in_a_shared_set_do_not_crowd_out_the_rest(client, clock):
    clock.set(day(100))
    facts = client.for_key("ada").get_memory_set("common", scope="agent")
    facts.add(Fact("mascot", "otter"), at=day(0))
    for number in range(70):
        facts.add(Fact("release", f"number {number}"), at=day(number))
    assert values(facts.search("release", 2)) == ["release: number 69", "mascot: otter"]


class Prefers(Reranker):
    name = "scripted"

    def __init__(self, word):
        self.word = word

    async def ascore(self, query, texts):
        return [float(self.word in text) for text in texts]


def test_a_reranker_decides_between_close_matches(tmp_path):
    with MemoryClient(tmp_path, HashingEmbedder(), reranker=Prefers("red")) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        notes.add(["a kayak, old and red", "a kayak", *sentences(40)])
        assert values(notes.search("kayak", 2)) == ["a kayak, old and red", "a kayak"]


def test_a_reranker_does_not_put_a_text_before_the_fact_that_speaks_for_it(tmp_path, model):
    model.replies = facts_reply(Fact("city", "Graz"))
    with MemoryClient(tmp_path, HashingEmbedder(), model, reranker=Prefers("live")) as client:
        profile = client.for_key("ada").get_memory_set("profile")
        profile.add("I live in Graz, by the river")
        profile.add(sentences(5), infer=False)
        assert values(profile.search("where do I live", 1)) == ["city: Graz"]


def test_a_later_text_that_matches_about_as_well_leads(notes, clock):
    clock.set(day(30))
    old, new = "my kayak club has nine paddlers", "my kayak club has twelve paddlers now"
    notes.add(old, at=day(1))
    notes.add(new, at=day(9))
    notes.add("my chess club has six players", at=day(20))
    assert values(notes.search("kayak club paddlers", 2)) == [new, old]
    assert values(notes.search("kayak club nine paddlers", 1)) == [old]
    assert values(notes.search("kayak club paddlers on 2 January 2025", 1)) == [old]


def test_a_text_like_the_best_matches_is_found_without_the_querys_words(client):
    notes = client.for_key("ada").get_or_create_memory_set("notes")
    notes.add([f"boat {text}" for text in sentences(40)])
    notes.add([f"leaking boat hull resin patch {place}" for place in ("bow", "stern", "keel")])
    notes.add("boat hull resin patch sanded smooth today")
    assert values(notes.search("leaking boat", 4))[3] == "boat hull resin patch sanded smooth today"


def test_a_very_long_text_does_not_win_by_having_every_word(tmp_path):
    class Flat(EmbeddingModel):
        def embed(self, texts):
            return [[1.0, 0.0] for _ in texts]

    with MemoryClient(tmp_path, Flat()) as client:
        notes = client.for_key("ada").get_or_create_memory_set("notes")
        notes.add(["the kayak leaks", " ".join([*sentences(400), "kayak leaks badly"]), *sentences(5)])
        assert values(notes.search("kayak leaks badly", 1)) == ["the kayak leaks"]
