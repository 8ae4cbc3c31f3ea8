"""From texts to facts, with a scripted model: what the memory does with a model's proposals."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from flink_memory import ChatMessage, ExtractionError, Fact, MemoryClient, ModelError
from flink_memory.testing import HashingEmbedder, facts_reply
from tests.conftest import day, values


def said(attribute, value, **rest):
    return {"attribute": attribute, "value": value, **rest}


@pytest.fixture
def learn(profile, model, clock):
    """Adds a text a day later, to which the model replies with these facts."""

    def learn(text, *facts, **options):
        clock.advance(days=1)
        model.replies = facts_reply(*facts)
        return profile.add(text, **options)

    return learn


def test_a_fact_keeps_its_text_session_and_kind(profile, learn, model):
    learn("I flew to Oslo", said("trip", "Oslo", kind="episodic", reusability=4), metadatas={"session": 3})
    (fact,) = profile.get()
    assert (fact.source.text, fact.source.session) == ("I flew to Oslo", 3)
    assert (fact.attribute, fact.kind, fact.reusability) == ("trip", "episodic", 4)
    assert len(model.calls) == 1


def test_nothing_to_remember_and_a_failed_model_differ(client, profile, model, stored):
    assert profile.add("hm, ok") == []
    model.replies = ChatMessage("assistant", '{"facts": [{"te', extra_args={"finish_reason": "length"})
    with pytest.raises(ExtractionError):
        profile.add([Fact("given", "marker"), "I live in marker"])
    assert "marker" not in stored()
    assert [client.metrics.counters[f"extractions.{name}"] for name in ("empty", "failed")] == [1, 1]


def test_an_invented_id_touches_nothing(client, profile, learn):
    profile.add([Fact("city", "Graz"), Fact("job", "vet")])
    learn("I own a kayak", said("boat", "kayak", replaces=[41]))
    assert values(profile.get()) == ["city: Graz", "job: vet", "boat: kayak"]
    assert client.metrics.counters["extractions.slips"] == 1


def test_a_contradiction_leaves_the_new_fact_and_the_old_in_history(profile, learn):
    learn("I enjoy jogging", said("likes", "jogging", many=True))
    (new,) = learn("I can't stand jogging now", said("dislikes", "jogging", many=True, replaces=[1]))
    assert values(profile.get()) == ["dislikes: jogging"]
    assert not {"likes: jogging", "I enjoy jogging"} & set(values(profile.search("enjoy jogging")))
    assert values(profile.history(new)) == ["likes: jogging", "dislikes: jogging"]


def test_a_model_cannot_retire_unrelated_facts(profile, learn):
    learn("I am allergic to sesame", said("allergy", "sesame", many=True))
    learn("My brother lives in Lyon", said("city", "Lyon", subject="brother"))
    profile.add(Fact(None, "Carries an adrenaline pen", pinned=True))
    learn("I like rain", {"text": "Likes rain", "replaces": [1, 2, 3]})
    learn("I moved to Graz", said("city", "Graz", replaces=[1, 2, 3], same_as=2))
    assert profile.size == 5


@pytest.mark.parametrize("known", [Fact("allergy", "sesame", many=True), Fact("city", "Graz", pinned=True)])
def test_a_model_cannot_pass_off_news_as_a_repeat_or_a_replacement(profile, learn, known):
    profile.add(known)
    learn("Also allergic to kiwi", said("allergy", "kiwi", replaces=[1], same_as=1))
    assert values(profile.get()) == [known.readable, "allergy: kiwi"]


def test_paraphrases_make_one_memory(profile, learn):
    learn("I drink tea without sugar", said("drink", "tea without sugar"))
    assert learn("No sugar in my tea", said("drink", "tea", same_as=1)) == []
    assert learn("I take my tea plain", said("tea_habit", "plain", same_as=1)) == []
    assert learn("Tea without sugar for me", said("drink", "Tea without sugar")) == []
    assert values(profile.search("tea")) == ["drink: tea without sugar"]


def test_a_text_can_retract(profile, learn):
    (diet,) = learn("I am vegetarian", said("diet", "vegetarian"))
    assert learn("I'm not vegetarian any more", said("diet", "vegetarian", ended=True)) == []
    assert profile.get() == profile.search("vegetarian") == []
    assert profile.history(diet)[0].valid_to == day(2)


def test_a_superseded_text_is_never_offered_as_current(profile, learn):
    learn("I moved to leafy Graz", said("city", "Graz"))
    learn("I live in sunny Porto", said("city", "Porto"), at=day(-5))
    learn("I moved to Turku", said("city", "Turku"))
    assert values(profile.search("sunny Porto, leafy Graz")) == ["city: Turku"]


def test_the_model_is_given_the_event_time_and_the_text_as_written(profile, learn, model):
    learn("我每周六去游泳", said("hobby", "游泳", text="每周六去游泳"), at=datetime(2021, 3, 10))
    assert "2021-03-10" in model.calls[0][-1].content
    assert "我每周六去游泳" in model.calls[0][-1].content
    assert [(item.value, item.created_at.year) for item in profile.get()] == [("每周六去游泳", 2021)]


def test_only_the_users_words_are_learned(profile, learn, model):
    profile.add(Fact("city", "Graz"))
    turn = [ChatMessage("system", "Known: secret"), ChatMessage("assistant", "You said marker")]
    for _ in range(20):
        learn([*turn, ChatMessage("user", "thanks")], said("word", "marker"))
    assert len(profile.search("thanks marker", limit=50)) == 1
    assert "secret" not in str(model.calls)


def test_a_fact_at_the_end_of_a_long_text_is_kept(profile, learn, model):
    learn("Nothing much. " * 2900 + "I live in Graz.", said("city", "Graz"))
    assert "I live in Graz." in model.calls[0][-1].content
    assert values(profile.get()) == ["city: Graz"]


@pytest.mark.parametrize(("keep", "kept"), [("with-facts", 1), ("all", 2), ("none", 0)])
def test_keep_sources_chooses_the_texts_that_stay_searchable(memory, model, keep, kept):
    model.replies = [facts_reply(said("city", "Graz")), facts_reply()]
    profile = memory.get_memory_set("new", keep_sources=keep)
    profile.add("The tram got me home to Graz")
    profile.add("The tram was late")
    assert sum(hit.is_source for hit in profile.search("tram")) == kept
    assert profile.size == 1


def test_reusability_has_a_floor_on_saving_and_on_recall(memory):
    profile = memory.get_memory_set("new", min_reusability=4)
    profile.add([Fact(f"fact {n}", "x", reusability=n) for n in (3, 4, 8, None)])
    profile.add(Fact("fact pinned", "x", reusability=0, pinned=True))
    assert [item.reusability for item in profile.get()] == [4, 8, None, 0]
    assert {hit.reusability for hit in profile.search("fact", min_reusability=5)} == {8, None, 0}


def test_two_threads_that_add_one_sentence_make_one_memory(profile, model):
    barrier = threading.Barrier(2, timeout=60)
    model.replies = lambda _: (barrier.wait(), facts_reply(said("city", "Graz")))[1]
    with ThreadPoolExecutor(2) as pool:
        added = list(pool.map(profile.add, ["I live in Graz"] * 2))
    assert sorted(map(len, added)) == [0, 1]
    assert len(profile.search("live Graz", limit=9)) <= 2
    assert profile.size == 1


def test_a_slow_add_stays_under_its_own_key(client, profile, model):
    other = client.for_key("bob").get_memory_set("profile")

    async def meanwhile(_):
        await other.aadd(Fact("city", "Turku"))
        return facts_reply(said("city", "Graz"))

    model.replies = meanwhile
    profile.add("I live in Graz")
    assert (values(profile.get()), values(other.get())) == (["city: Graz"], ["city: Turku"])


def test_a_failed_embedding_adds_nothing_and_a_retry_adds_all(tmp_path):
    class Flaky(HashingEmbedder):
        failures = 1

        async def avectors(self, texts, **options):
            if self.failures and "two" in str(texts):
                self.failures -= 1
                raise ModelError("The embedder is down.")
            return await super().avectors(texts, **options)

    facts = [Fact("a", "one"), Fact("b", "two"), Fact("c", "three")]
    with MemoryClient(tmp_path, Flaky()) as client:
        profile = client.for_key("ada").get_memory_set("profile")
        with pytest.raises(ModelError):
            profile.add(facts)
        assert profile.size == 0
        assert len(profile.add(facts)) == profile.size == 3


def test_waiting_texts_share_one_call(job, model):
    model.replies = facts_reply(said("city", "Graz", statement=1), said("city", "Turku", statement=2))
    for number, text in enumerate(["I live in Graz", "I moved to Turku"]):
        with job.using("profile", at=day(number)) as profile:
            profile.add(text, background=True)
            assert text in values(profile.search(text))
    assert model.calls == []
    job.work()
    assert len(model.calls) == 1
    with job.using("profile") as profile:
        assert [(fact.value, fact.valid_from) for fact in profile.get()] == [("city: Turku", day(1))]


def test_a_failed_background_extraction_keeps_the_text_and_logs_none_of_it(client, profile, model, caplog):
    model.replies = RuntimeError("Could not read: I live in marker")
    profile.add("I live in marker", background=True)
    client.flush()
    (item,) = profile.get()
    assert (item.value, item.additional_metadata) == ("I live in marker", {"extraction_failed": True})
    assert client.metrics.counters["background.failures"] == 1
    assert "RuntimeError" in caplog.text
    assert "marker" not in caplog.text
