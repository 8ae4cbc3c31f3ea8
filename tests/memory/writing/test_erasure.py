import pytest

from flink_memory import Fact
from flink_memory.testing import facts_reply
from tests.conftest import day, values


def test_forget_leaves_the_marker_in_no_memory_history_or_later_prompt(client, memory, model, stored):
    model.replies = facts_reply(Fact("secret", "marker"))
    profile = memory.get_memory_set("marker set")
    (fact,) = profile.add("My secret is marker", {"note": "marker"}, idempotency_key="marker")
    profile.update(fact, "another marker")
    memory.get_memory_set("shared", scope="agent").add("Everyone's secret is marker")
    other = client.for_key("bob").get_or_create_memory_set("notes")
    other.add("kept")

    memory.forget()
    assert "marker" not in stored()
    assert "ada" not in stored().replace("metadata", "")
    assert memory.list_memory_sets() == profile.history(fact) == profile.search("marker") == []
    model.replies, model.calls = facts_reply(Fact("city", "Graz")), []
    profile.add("I live in Graz")
    assert "marker" not in str(model.calls)
    assert (values(profile.get()), values(other.get())) == (["city: Graz"], ["kept"])


def test_deleting_a_fact_erases_its_versions_its_text_and_the_quotes_of_it(profile, model, stored):
    model.replies = facts_reply(Fact("secret", "marker"), Fact("city", "Graz"))
    secret, _ = profile.add("My secret is marker, and I live in Graz")
    profile.update(secret, "marker two")
    profile.delete(secret)
    assert "marker" not in stored()
    assert [(hit.value, hit.source.text) for hit in profile.search("Graz")] == [("city: Graz", None)]


def test_deleting_a_value_does_not_revive_the_one_before(profile, clock):
    clock.set(day(1))
    (old,) = profile.add(Fact("city", "Porto"))
    profile.delete(profile.add(Fact("city", "Graz"), at=day(1)))
    assert profile.get() == []
    assert values(profile.history(old)) == ["city: Porto"]


def test_deleting_a_text_erases_its_facts(client, profile, model, stored):
    model.replies = facts_reply(Fact("secret", "marker"))
    ids = profile.add("My secret is marker", background=True)
    client.flush()
    assert profile.size == 1
    profile.delete(ids)
    assert "marker" not in stored()


def test_deleting_a_summarised_item_erases_every_summary_of_it(client, memory, model, stored):
    model.replies = "A summary with the marker"
    log = memory.get_or_create_memory_set("log", capacity=2)
    for item_id in "abc":
        log.add("marker" if item_id == "a" else "other", ids=item_id)
        client.flush()
    log.delete("a")
    assert "marker" not in stored()


def test_deleting_a_summary_erases_the_texts_behind_it(client, memory, model, stored):
    model.replies = [facts_reply(Fact("secret", "marker")), "Secret marker, city Graz", "Marker, Graz, vet"]
    profile = memory.get_memory_set("small", capacity=2)
    for item in ("My secret is marker", Fact("city", "Graz"), Fact("job", "vet")):
        profile.add(item)
        client.flush()
    (summary,) = profile.get()
    profile.delete(summary.id)
    assert "marker" not in stored()


def test_an_expired_item_can_still_be_erased(memory, clock, stored):
    log = memory.get_or_create_memory_set("log", retention={"transcripts": "1d"})
    shared = memory.get_or_create_memory_set("log", scope="agent", retention={"transcripts": "1d"})
    log.add("marker", ids="a")
    shared.add("marker")
    clock.set(day(2))
    log.delete("a")
    shared.delete()
    assert "marker" not in stored()


@pytest.mark.parametrize("background", [False, True])
def test_a_forget_while_the_model_reads_wins(client, memory, profile, model, stored, background):
    async def meanwhile(_):
        await memory.aforget()
        return facts_reply(Fact("secret", "marker"))

    model.replies = meanwhile
    profile.add("My secret is marker", background=background)
    client.flush()
    assert len(model.calls) == 1
    assert "marker" not in stored()


def test_deleting_one_waiting_text_has_the_others_read_again(job, model, stored):
    model.replies = [
        facts_reply({"attribute": "city", "value": "Graz, with marker", "statement": 2}),
        facts_reply(Fact("city", "Graz")),
    ]
    with job.using("profile") as profile:
        secret, _ = profile.add(["My secret is marker", "I live in Graz"], background=True)
    prepared = job.prepare()
    with job.using("profile") as profile:
        profile.delete(secret)
    job.finish(*prepared)
    job.work()
    job.checkpoint()
    assert "Graz" in stored()
    assert "marker" not in stored()


def test_what_a_run_adds_after_its_own_forget_stays(job, stored):
    with job.run() as memory:
        notes = memory.get_or_create_memory_set("notes")
        notes.add("marker")
        memory.forget()
        notes.add("afterwards")
    assert b"marker" not in b"".join(job.checkpoint().journal.values())
    assert "afterwards" in stored()
