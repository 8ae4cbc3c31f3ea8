import pytest

from flink_memory import ChatMessage, CompactionConfig, Fact, MemoryClient, ModelError
from flink_memory.testing import HashingEmbedder
from tests.conftest import day, values


@pytest.fixture
def blocking(tmp_path, model, clock):
    with MemoryClient(
        tmp_path / "b", HashingEmbedder(), model, clock=clock, async_compaction=False
    ) as client:
        yield client


def test_a_full_set_becomes_a_summary_with_a_time_range(client, memory, model):
    model.replies = "Three repairs"
    log = memory.get_or_create_memory_set("log", capacity=3)
    for number, text in enumerate(["roof", "gate", "lift"]):
        client.flush()
        assert model.calls == []
        log.add(text, {"site": "north", "n": number}, at=day(number))
    client.flush()
    (summary,) = log.get()
    assert (summary.value, summary.compacted) == ("Three repairs", True)
    assert (summary.created_time.start, summary.created_time.end) == (day(0), day(2))
    assert summary.additional_metadata == {"site": "north"}
    assert values(log.search("roof")) == ["Three repairs"]


def test_limit_allows_several_summaries_and_unclaimed_items_stay(blocking, model):
    model.replies = {"summaries": [{"text": "ab", "entries": [1, 2]}, {"text": "cd", "entries": [3, 4, 99]}]}
    log = blocking.for_key(1).get_or_create_memory_set("log", ChatMessage, 5, CompactionConfig(limit=2))
    log.add([ChatMessage("user", text) for text in "abcde"])
    assert [item.value.content for item in log.get()] == ["ab", "cd", "e"]


@pytest.mark.parametrize("reply", ["", " ... ", "<think>hm", ModelError("down"), RuntimeError("odd")])
def test_a_failed_or_empty_summary_loses_nothing(blocking, model, reply):
    model.replies = reply
    log = blocking.for_key(1).get_or_create_memory_set("log", capacity=5)
    log.add(list("abcdef"))
    assert values(log.get()) == list("abcdef")
    assert blocking.metrics.counters["background.failures"] == 1
    model.replies = "All of it"
    log.add("g")
    assert values(log.get()) == ["All of it"]


def test_blocking_compaction_ends_below_capacity_however_much_was_added(job, model):
    model.replies = "Summary"
    job.engine.async_compaction = False
    with job.using("log", infer=False, capacity=3) as log:
        log.add([f"{number} " + "-" * 20_000 for number in range(9)])
        assert log.size < 3
    assert len(model.calls) > 1
    assert job.tasks() == []


def test_adds_go_on_during_compaction_and_pinned_facts_stay(job, model):
    model.replies = "Summary"
    with job.using("log", infer=False, capacity=4) as log:
        log.add([Fact("allergy", "sesame", pinned=True), "a", "b", "c"])
    prepared = job.prepare()
    with job.using("log") as log:
        log.add("meanwhile")
        assert log.size == 5
    job.finish(*prepared)
    with job.using("log") as log:
        assert values(log.get()) == ["allergy: sesame", "Summary", "meanwhile"]
    assert "sesame" not in str(model.calls)


@pytest.mark.parametrize("change", [lambda log: log.delete("a"), lambda log: log.update("a", "reworded")])
def test_a_summary_of_what_changed_meanwhile_is_dropped(job, model, change):
    model.replies = ["Stale summary", "Fresh summary"]
    with job.using("log", infer=False, capacity=2) as log:
        log.add(["marker", "b", "c"], ids=list("abc"))
    prepared = job.prepare()
    with job.using("log") as log:
        change(log)
    job.finish(*prepared)
    job.work()
    with job.using("log") as log:
        assert values(log.get()) == ["Fresh summary"]
    assert "marker" not in str(model.calls[1])


def test_reads_set_the_last_access(memory, clock):
    log = memory.get_or_create_memory_set("log", capacity=9)
    log.add(["roof", "gate"])
    clock.set(day(3))
    log.search("roof", limit=1)
    seen = memory.get_memory_set("log", read_only=True).get()
    assert [(item.last_accessed_time, item.updated_at) for item in seen] == [
        (day(3), day(0)),
        (day(0), day(0)),
    ]
    assert values(log.search("roof", limit=1)) == ["roof"]
