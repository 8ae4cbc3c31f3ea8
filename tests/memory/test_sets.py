"""Sets and items: the calls of Flink Agents' two long-term memory APIs, and what we add to them."""

import asyncio
import threading
from datetime import datetime, timedelta, timezone

import pytest

from flink_memory import (
    ChatMessage,
    CompactionConfig,
    ConfigError,
    Fact,
    InputError,
    ModelError,
    ReadOnlyError,
)
from flink_memory.testing import facts_reply
from tests.conftest import day, values


def test_the_calls_of_flink_agents_0_2(memory):
    config = CompactionConfig(model="summariser", limit=1)
    log = memory.get_or_create_memory_set(name="log", item_type=str, capacity=50, compaction_config=config)
    assert len(log.add("the boiler hums")) == 1
    assert len(set(log.add(["the lift is stuck", "the roof leaks", "the gate squeaks"]))) == 3
    assert log.add(items=["paint the hall", "mow the lawn"], ids=["t1", "t2"]) == ["t1", "t2"]

    log = memory.get_memory_set(name="log")
    assert (log.name, log.item_type, log.capacity, log.compaction_config) == ("log", str, 50, config)
    assert log.size == len(log.get()) == 6
    assert values(log.get(ids=["t2", "t1", "unknown"])) == ["paint the hall", "mow the lawn"]
    (item,) = log.get(ids="t1")
    assert (item.memory_set_name, item.id, item.compacted) == ("log", "t1", False)
    assert item.created_time == item.last_accessed_time == day(0)
    assert values(log.search(query="who mends the roof", limit=1)) == ["the roof leaks"]
    assert memory.delete_memory_set(name="log") is True
    assert memory.delete_memory_set(name="log") is False


def test_the_calls_of_flink_agents_0_3(memory, model):
    model.replies = [
        facts_reply(Fact("editor", "Vim")),
        facts_reply(Fact("drink", "tea"), Fact("desk", "standing")),
        facts_reply(Fact("deadline", "March")),
    ]
    talk = memory.get_memory_set(name="talk")
    (editor,) = talk.add(items="I edit in Vim")
    drink, desk = talk.add(items=["I drink tea", "My desk is a standing one"])
    (deadline,) = talk.add(items="It is due in March", metadatas={"category": "work"})

    assert [item.id for item in talk.get()] == [editor, drink, desk, deadline]
    (item,) = talk.get(filters={"category": "work"})
    assert (item.id, item.value, item.created_at, item.updated_at) == (
        deadline,
        "deadline: March",
        day(0),
        day(0),
    )
    assert item.additional_metadata == {"category": "work"}
    assert talk.search(query="which editor", limit=5)[0].id == editor
    assert values(talk.search(query="editor", limit=5, filters={"category": "work"})) == ["deadline: March"]
    talk.delete(ids=editor)
    talk.delete(ids=[drink, desk])
    assert [item.id for item in talk.get()] == [deadline]
    talk.delete()
    assert talk.get() == []
    assert memory.delete_memory_set(name="talk")


def test_every_call_has_an_awaitable_twin(memory):
    async def calls():
        notes = await memory.aget_or_create_memory_set("notes")
        (fact,) = await notes.aadd(Fact("city", "Graz"))
        await notes.aupdate(fact, "Linz")
        assert values(await notes.aget()) == values(await notes.asearch("city")) == ["city: Linz"]
        assert await notes.acontext("city") == "- city: Linz (2025-01-01)"
        assert await notes.aretract("city") == [fact]
        assert len(await notes.ahistory(fact)) == 2
        await notes.adelete()
        assert await notes.asize() == 0
        assert await memory.adelete_memory_set("notes")
        await memory.aforget()
        return await memory.alist_memory_sets()

    assert asyncio.run(calls()) == []


def test_nothing_is_capped_at_a_page(notes):
    texts = [f"note {number}" for number in range(257)]
    notes.add(texts)
    assert values(notes.get()) == texts
    assert values(notes.get(limit=2)) == texts[:2]
    assert len(notes.search("note", limit=10**12)) == 257
    notes.delete()
    assert notes.get() == []


def test_empty_arguments_do_nothing(notes, profile, model):
    notes.add("kept")
    assert notes.add([]) == profile.add(["", "  "]) == model.calls == []
    assert notes.get([]) == notes.get(limit=0) == notes.search("kept", 0) == notes.search(" ") == []
    assert notes.history("unknown") == notes.retract("city") == []
    notes.delete([])
    notes.delete("unknown")
    assert values(notes.get(filters={})) == ["kept"]


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.add(None),
        lambda s: s.add(["fine", 7]),
        lambda s: s.add(b"bytes"),
        lambda s: s.add(["fine", "x" * 100_001]),
        lambda s: s.add("text", ids="half a pair \ud83d"),
        lambda s: s.add(["a", "b"], [{}]),
        lambda s: s.add("a", "metadata"),
        lambda s: s.add(["a", "b"], ids="one"),
        lambda s: s.add(["a", "b"], ids={"x", "y"}),
        lambda s: s.add("a", ids=""),
        lambda s: s.add("a", ids=7),
        lambda s: s.add("a", ids="x", infer=True),
        lambda s: s.add("a", infer="no"),
        lambda s: s.add(Fact("city", "Graz"), ids="x"),
        lambda s: s.add(ChatMessage("user", "not of this set's type")),
        lambda s: s.add("a", at="2025-01-01"),
        lambda s: s.add("a", idempotency_key=""),
        lambda s: s.add(Fact("city", "")),
        lambda s: s.add(Fact("city", None)),
        lambda s: s.add(Fact("city", "Graz", kind="other")),
        lambda s: s.add(Fact("city", "Graz", reusability=11)),
        lambda s: s.add(Fact("city", "Graz", many="no")),
        lambda s: s.get(limit=-1),
        lambda s: s.get(ids=[None]),
        lambda s: s.get(as_of=0),
        lambda s: s.search(None),
        lambda s: s.search("a", limit=None),
        lambda s: s.context("a", token_limit=-1),
        lambda s: s.update("unknown", "a"),
        lambda s: s.retract(""),
        lambda s: s.retract(" "),
        lambda s: s.history(None),
    ],
)
def test_a_bad_argument_is_refused_and_changes_nothing(notes, call):
    with pytest.raises(InputError):
        call(notes)
    assert notes.get() == []


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"retension": {}}, "Did you mean 'retention'"),
        ({"retention": "30d"}, "facts, transcripts"),
        ({"retention": {"facts": 30}}, "a number and a unit"),
        ({"retention": {"facts": "0s"}}, "above zero"),
        ({"retention": {"facts": "999999999 weeks"}}, "too long"),
        ({"on_conflict": "replace"}, "supersede, append"),
        ({"capacity": 1}, "above the compaction limit"),
        ({"item_type": int}, "str or ChatMessage"),
        ({"attributes": ["City", "city"]}, "same name"),
        ({"attributes": [{"many": True}]}, "needs a name"),
        ({"redact": 7}, "a function"),
    ],
)
def test_a_bad_option_is_explained(memory, options, advice):
    with pytest.raises(ConfigError, match=advice):
        memory.get_memory_set("new", **options)
    assert memory.list_memory_sets() == []


@pytest.mark.parametrize("erase", [lambda m: m.forget(), lambda m: m.delete_memory_set("log")])
def test_a_handle_makes_its_erased_set_again_as_it_was(memory, erase):
    memory.get_or_create_memory_set("log", redact=True, retention={"transcripts": "1d"})
    log = memory.get_memory_set("log")
    erase(memory)
    assert log.get() == memory.list_memory_sets() == []
    log.add("write to ada@example.org")
    assert [(item.value, item.expires_at) for item in log.get()] == [("write to [email]", day(1))]


def test_chat_messages_come_back_whole(memory):
    log = memory.get_or_create_memory_set("log", ChatMessage)
    messages = [
        ChatMessage("user", "What is the weather? 🌦"),
        ChatMessage("assistant", "", tool_calls=[{"id": "1", "function": {"name": "weather"}}]),
        ChatMessage("tool", "rain", extra_args={"tool_call_id": "1"}),
    ]
    ids = log.add(messages)
    assert values(log.get()) == messages
    assert log.search("rain", 1)[0].text == "rain"
    assert log.update(ids[2], "snow").value == messages[2].model_copy(update={"content": "snow"})


def test_metadata_is_one_dict_for_all_or_one_each(notes):
    notes.add(["a", "b"], {"n": 0})
    notes.add(("c", "d"), [{"n": 1}, None])
    assert [item.additional_metadata for item in notes.get()] == [{"n": 0}, {"n": 0}, {"n": 1}, {}]


def test_an_update_keeps_the_id_and_the_old_version(notes, clock):
    notes.add("draft", {"topic": "work", "rank": 1}, ids="a")
    clock.set(day(2))
    item = notes.update("a", "final", {"rank": 2})
    assert [item] == notes.get()
    assert (item.id, item.created_at, item.updated_at) == ("a", day(0), day(2))
    assert item.additional_metadata == {"topic": "work", "rank": 2}
    assert values(notes.history("a")) == ["draft", "final"]
    assert values(notes.search("draft")) == ["final"]
    assert values(notes.get("a", as_of=day(1))) == ["draft"]


def test_an_id_added_again_gets_a_version_by_event_time(notes):
    for text, number in [("first", 1), ("last", 8), ("last", 10), ("second", 3), ("third", 5), ("blip", 9)]:
        notes.add(text, ids="a", at=day(number))
    held = [values(notes.get(as_of=day(number))) for number in (0, 2, 4, 6, 8, 9, 11)]
    assert held == [[], ["first"], ["second"], ["third"], ["last"], ["blip"], ["last"]]
    assert values(notes.get()) == ["last"]


def test_a_pinned_item_stays_pinned_when_its_id_is_added_again(notes):
    notes.add("first", ids="a")
    notes.update("a", pinned=True)
    notes.add("second", ids="a")
    assert notes.get()[0].pinned


def test_a_repeated_idempotency_key_adds_nothing(profile, model):
    model.replies = [facts_reply(Fact("city", "Graz"))]
    first = profile.add("I live in Graz", idempotency_key="event-1")
    assert profile.add("I live in Graz", idempotency_key="event-1") == first
    profile.delete(first)
    profile.add("I live in Graz", idempotency_key="event-1")
    assert profile.get() == []


def test_a_read_only_handle_changes_nothing(memory, notes):
    notes.add("kept", ids="a")
    reader = memory.get_memory_set("notes", read_only=True)
    for call in (reader.delete, lambda: reader.add("b"), lambda: reader.update("a", "b")):
        with pytest.raises(ReadOnlyError):
            call()
    assert values(reader.get()) == ["kept"]
    assert memory.get_memory_set("absent", read_only=True).get() == []
    assert memory.list_memory_sets() == ["notes"]


def test_times_with_no_zone_are_utc_and_any_year_works(memory):
    log = memory.get_or_create_memory_set("log", retention={"transcripts": "36500d"})
    log.add("naive", at=datetime(2025, 3, 1, 12))
    log.add("zoned", at=datetime(2025, 3, 1, 13, tzinfo=timezone(timedelta(hours=2))))
    log.add("last", at=datetime.max)
    log.add(Fact("born", "long ago"), at=datetime.min.replace(tzinfo=timezone(timedelta(hours=5))))
    items = log.get()
    assert values(items) == ["born: long ago", "zoned", "naive", "last"]
    assert items[2].created_at == datetime(2025, 3, 1, 12, tzinfo=timezone.utc)


def test_a_failed_call_in_a_run_leaves_no_item_and_no_task(job, monkeypatch):
    async def fail(texts, **options):
        raise ModelError("The embedder is down.")

    with job.using("log", capacity=2) as log:
        with monkeypatch.context() as patch:
            patch.setattr(job.engine.embedder, "avectors", fail)
            for options in ({"infer": False}, {"background": True}):
                with pytest.raises(ModelError):
                    log.add(["one", "two", "three"], idempotency_key="k", **options)
        log.add("retried", infer=False, idempotency_key="k")
        assert values(log.search("one two")) == ["retried"]
    assert job.tasks() == []


def test_keys_sets_and_ids_are_isolated(client):
    keys = ["Aa", "BB", 1, "1", True, b"1", ("a", "b"), ("a,b",), ""]
    sets = [client.for_key(key).get_or_create_memory_set("notes") for key in keys]
    ids = [notes.add(repr(key))[0] for key, notes in zip(keys, sets, strict=True)]
    sets[0].delete(ids[1:])
    for key, notes in zip(keys, sets, strict=True):
        assert values(notes.get(ids)) == values(notes.search("Aa BB 1")) == [repr(key)]
        assert client.for_key(key).key == key
        assert client.for_key(key).get_memory_set("other").get(ids) == []


def test_metadata_cannot_change_the_owner(client, notes):
    names = ["scope", "owner", "key", "user_id", "writer", "version", "tags", "key_generation", "expires"]
    notes.add("mine", dict.fromkeys(names, "bob"))
    assert client.for_key("bob").get_memory_set("notes").get(filters={"owner": "bob"}) == []
    assert values(notes.get(filters={"owner": "bob"})) == ["mine"]


def test_a_mask_that_cannot_be_copied_is_accepted(memory):
    class Masker:
        def __init__(self):
            self.lock = threading.Lock()

        def mask(self, text):
            return text.upper()

    log = memory.get_or_create_memory_set("log", redact=Masker().mask)
    log.add("quiet")
    assert values(log.get()) == ["QUIET"]
