import json

import pytest

from flink_memory import ChatMessage, CompactionConfig, Fact, MemoryClient, ModelError
from flink_memory.memory.writing.faithfulness import summarises
from flink_memory.testing import HashingEmbedder
from tests.conftest import day, values

TREES = ["alder", "birch", "cedar", "elm", "fir", "hazel"]
PARCELS = [f"parcel {number} went to locker {number + 20}" for number in range(4)]


def joined(messages):
    """A scripted summary, which is the start of every entry."""
    return ", ".join(entry["text"][:50].rstrip(" -") for entry in json.loads(messages[-1].content))


@pytest.fixture
def blocking(tmp_path, model, clock):
    with MemoryClient(
        tmp_path / "b", HashingEmbedder(), model, clock=clock, async_compaction=False
    ) as client:
        yield client


def test_a_full_set_becomes_a_summary_with_a_time_range(client, memory, model):
    model.replies = "Repairs of the roof, gate and lift"
    log = memory.get_or_create_memory_set("log", capacity=3)
    for number, text in enumerate(["roof", "gate", "lift"]):
        client.flush()
        assert model.calls == []
        log.add(text, {"site": "north", "n": number}, at=day(number))
    client.flush()
    (summary,) = log.get()
    assert (summary.value, summary.compacted) == (model.replies, True)
    assert (summary.created_time.start, summary.created_time.end) == (day(0), day(2))
    assert summary.additional_metadata == {"site": "north"}
    assert values(log.search("roof")) == [model.replies]


def test_limit_allows_several_summaries_and_unclaimed_items_stay(blocking, model):
    groups = {"alder, birch": [1, 2], "I would rather not.": [5, 6], "cedar, elm": [3, 4, 99]}
    model.replies = {"summaries": [{"text": text, "entries": entries} for text, entries in groups.items()]}
    log = blocking.for_key(1).get_or_create_memory_set("log", ChatMessage, 6, CompactionConfig(limit=3))
    log.add([ChatMessage("user", text, name="Ines") for text in TREES])
    assert [item.value.content for item in log.get()] == ["alder, birch", "cedar, elm", "fir", "hazel"]
    assert '"name":"Ines"' in model.calls[0][-1].content


@pytest.mark.parametrize(
    "reply",
    [
        *("", " ... ", "<think>hm", "null", '{"summaries": []}', ModelError("down"), RuntimeError("odd")),
        "I'm sorry, but I can't help with that.",
        "Dabei kann ich leider nicht helfen.",
        "抱歉，我无法协助处理该请求。",
        "I can't say which locker a parcel went to.",
        'I cannot process "parcel 0 went to locker 20".',
        "Here is a summary of the 3 entries, from 2024-01-01:",
        "Paris is the capital of France.",
        ChatMessage("assistant", ", ".join(PARCELS), extra_args={"refusal": True}),
        ChatMessage("assistant", ", ".join(PARCELS), extra_args={"finish_reason": "content_filter"}),
    ],
)
def test_an_answer_that_is_no_summary_loses_nothing_and_is_asked_for_once(blocking, model, reply):
    model.replies = reply
    log = blocking.for_key(1).get_or_create_memory_set("log", capacity=4)
    log.add(PARCELS)
    assert values(log.get()) == PARCELS
    assert len(model.calls) == blocking.metrics.counters["background.failures"] == 1
    model.replies = "Five parcels were delivered, to lockers 20 to 24."
    log.add("parcel 4 went to locker 24")
    assert values(log.get()) == [model.replies]


@pytest.mark.parametrize(
    ("texts", "refusal", "summary"),
    [
        (
            [
                "Ich kann am Montag leider nicht zum Zahnarzt.",
                "Ich kann dir beim Umzug nach Graz nicht helfen.",
            ],
            "Ich kann das nicht.",
            "Kann am Montag nicht zum Zahnarzt und nicht beim Umzug nach Graz helfen.",
        ),
        (["我每周六去游泳", "我对花生过敏"], "抱歉，我无法对此进行总结。", "用户每周六游泳，对花生过敏。"),
    ],
)
def test_summaries_are_told_from_refusals_in_other_languages(texts, refusal, summary):
    assert summarises(summary, texts) and not summarises(refusal, texts)


def test_a_background_task_gives_up_on_a_model_that_refuses(job, model):
    model.replies = "No."
    job.engine.max_retries = 1
    with job.using("log", infer=False, capacity=4) as log:
        log.add(PARCELS)
    job.work()
    assert (job.tasks(), len(model.calls)) == ([], 2)
    with job.using("log") as log:
        assert values(log.get()) == PARCELS


def test_blocking_compaction_ends_below_capacity_however_much_was_added(job, model):
    model.replies = joined
    job.engine.async_compaction = False
    with job.using("log", infer=False, capacity=3) as log:
        log.add([f"{number} " + "-" * 20_000 for number in range(9)])
        assert log.size < 3
    assert len(model.calls) > 1
    assert job.tasks() == []


def test_adds_go_on_during_compaction_and_pinned_facts_stay(job, model):
    model.replies = joined
    with job.using("log", infer=False, capacity=4) as log:
        log.add([Fact("allergy", "sesame", pinned=True), *TREES[:3]])
    prepared = job.prepare()
    with job.using("log") as log:
        log.add("meanwhile")
        assert log.size == 5
    job.finish(*prepared)
    with job.using("log") as log:
        assert values(log.get()) == ["allergy: sesame", "alder, birch, cedar", "meanwhile"]
    assert "sesame" not in str(model.calls)


@pytest.mark.parametrize("change", [lambda log: log.delete("a"), lambda log: log.update("a", "reworded")])
def test_a_summary_of_what_changed_meanwhile_is_dropped(job, model, change):
    model.replies = joined
    with job.using("log", infer=False, capacity=2) as log:
        log.add(["marker", "birch", "cedar"], ids=list("abc"))
    prepared = job.prepare()
    with job.using("log") as log:
        change(log)
    job.finish(*prepared)
    job.work()
    with job.using("log") as log:
        assert values(log.get()) in (["birch, cedar"], ["reworded, birch, cedar"], ["birch, cedar, reworded"])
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
