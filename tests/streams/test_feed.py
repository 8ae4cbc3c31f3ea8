"""The change feed, on the runtime that a job uses."""

from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from flink_memory import CompactionConfig, Fact, InputEvent, action
from flink_memory.loop import wait
from flink_memory.memory.admin import maintenance
from flink_memory.memory.types.times import to_micros
from flink_memory.testing import AgentHarness, ScriptedChatModel, facts_reply
from tests.support.feed import fold, value_of

START = datetime(2025, 1, 1, tzinfo=timezone.utc)


@action(InputEvent)
def obey(event, ctx):
    """A record is the set's options, a method's name, its argument, and any further arguments."""
    options, method, argument, more = event.input
    memory = ctx.long_term_memory
    if method == "forget":
        memory.forget()
    else:
        getattr(memory.get_memory_set("profile", **options), method)(argument, **more)


def do(job, method, argument=None, at=None, key="ada", options=None, **more):
    before = len(job.changes)
    job.send(key, (options or {}, method, argument, more), at)
    return job.changes[before:]


def brief(rows):
    return [(row["kind"], row["value"], row["previous_value"], row["cause"]) for row in rows]


def client_set(job, key="ada"):
    return job.client.for_key(key).get_memory_set("profile")


@pytest.fixture
def model():
    return ScriptedChatModel(facts_reply(Fact("pet", "cat")))


@pytest.fixture
def job(model):
    with AgentHarness(obey, changes=True, chat_model=model) as job:
        yield job


def test_a_new_value_names_the_old_one_and_a_repeat_or_a_late_fact_says_nothing(job):
    [porto] = do(job, "add", Fact("city", "Porto"), "2025-02-01")
    [graz] = do(job, "add", Fact("city", "Graz"), "2025-03-01")

    assert brief([porto]) == [("added", "Porto", None, "action")]
    assert graz | {"id": "", "sequence": 0} == {
        "version": 1,
        "key": "ada",
        "set": "profile",
        "id": "",
        "kind": "replaced",
        "subject": "user",
        "attribute": "city",
        "value": "Graz",
        "previous_id": porto["id"],
        "previous_value": "Porto",
        "event_time": "2025-03-01T00:00:00Z",
        "cause": "action",
        "source": None,
        "sequence": 0,
    }
    assert graz["sequence"] > porto["sequence"]
    assert do(job, "add", Fact("city", "Graz"), "2025-04-01") == []
    assert do(job, "add", Fact("city", "Lima"), "2025-01-15") == []
    assert brief(do(job, "retract", "city", "2025-05-01")) == [("ended", None, "Graz", "action")]


@pytest.mark.parametrize("background", [False, True])
def test_extraction_is_a_cause(job, background):
    assert brief(do(job, "add", "I have a cat.", background=background)) == [
        ("added", "cat", None, "extraction")
    ]


def test_expiry_erases_with_no_text(job):
    [added] = do(job, "add", "secret", options={"infer": False, "retention": {"transcripts": "2d"}})
    job.advance(days=5)

    [erased] = job.changes[1:]
    assert (erased["kind"], erased["cause"], erased["id"]) == ("erased", "expiry", added["id"])
    assert "secret" not in str(erased)


def test_an_expired_item_that_a_purge_took_first_is_still_announced(job):
    do(job, "add", "secret", options={"infer": False, "retention": {"transcripts": "2d"}})
    job.checkpoint()
    job.checkpoint()  # This one has no journal to write the item back from.
    job.crash()
    job.advance(days=5)
    store = job._engine.store
    assert wait(maintenance.purge(store, wait(store.open()), to_micros(job.now))).expired == 1
    job.restore()
    job.run()

    assert job.changes and not fold(job.changes)


def test_compaction_is_a_cause(job, model):
    model.replies = "alder, birch, cedar and elm"
    options = {"infer": False, "capacity": 2, "compaction_config": CompactionConfig()}
    for text in ("alder", "birch", "cedar", "elm"):
        do(job, "add", text, options=options)

    assert {row["cause"] for row in job.changes if row["kind"] != "added"} == {"compaction"}
    assert sorted(fold(job.changes).values()) == sorted(
        i.value for i in job.memory("ada").get_memory_set("profile").get()
    )


def test_a_fact_dated_ahead_is_announced_when_it_begins(job):
    do(job, "add", Fact("city", "Porto"))
    job.send("ada", ({}, "add", Fact("city", "Graz"), {"at": START + timedelta(days=10)}))
    assert list(fold(job.changes).values()) == ["Porto"]

    job.advance(days=11)
    assert brief(job.changes[1:]) == [("replaced", "Graz", "Porto", "schedule")]


def test_a_clients_edits_are_announced_once_through_a_crash(job):
    do(job, "add", Fact("city", "Porto"))
    job.checkpoint()
    job.advance(hours=1)
    client_set(job).add(Fact("city", "Graz"))
    job.run()
    job.crash()
    job.restore()
    job.run()
    job.checkpoint()
    job.run()
    assert brief(job.changes[1:]) == [("replaced", "Graz", "Porto", "outside")]

    job.client.for_key("ada").forget()
    job.run()
    [erased] = job.changes[2:]
    assert (erased["kind"], erased["set"], erased["id"], erased["cause"]) == ("erased", None, None, "outside")


ATTRIBUTES = st.sampled_from(["city", "pet"])
FACTS = st.builds(
    lambda name, value: Fact(name, value, many=name == "pet"), ATTRIBUTES, st.sampled_from("abc")
)
STEPS = st.one_of(
    st.tuples(st.sampled_from(["add", "add", "outside"]), FACTS, st.integers(-5, 5)),
    st.tuples(st.just("retract"), ATTRIBUTES, st.integers(-5, 5)),
    st.tuples(st.sampled_from(["delete", "delete outside", "forget", "crash", "checkpoint", "wait"])),
)


@seed(15)
@settings(max_examples=60, deadline=None, database=None)
@given(st.lists(STEPS, min_size=5, max_size=14))
def test_folding_the_feed_gives_the_current_memory(steps):
    with AgentHarness(obey, changes=True) as job:
        for step, *arguments in steps:
            job.advance(hours=1)
            when = {"at": job.now + timedelta(days=arguments.pop())} if arguments else {}
            if step in ("add", "retract", "forget"):
                job.send("ada", ({}, step, arguments and arguments[0], when))
            elif step == "delete":
                do(job, "delete", [at[2] for at in fold(job.changes)][:1] or ["none"])
            elif step == "crash":
                job.crash()
                job.restore()
            elif step == "wait":
                job.advance(days=2)
            else:
                job.checkpoint()
                if step == "outside":
                    client_set(job).add(arguments[0], **when)
                elif step == "delete outside":
                    client_set(job).delete([item.id for item in client_set(job).get()][:1] or ["none"])
        job.advance(days=20)
        job.checkpoint()

        stored = {("ada", "profile", item.id): value_of(item) for item in client_set(job).get()}
        assert fold(job.changes) == stored
