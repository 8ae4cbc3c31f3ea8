"""A client corrects and erases while a job runs. Neither the job nor a restore undoes that."""

import pytest

from flink_memory import Fact
from flink_memory.loop import wait
from flink_memory.testing import facts_reply
from tests.conftest import day, values
from tests.memory.txn.test_recovery_rules import add, each_erasure, read


@pytest.fixture(params=["commit", "restore", "read, then commit"])
def settle(request, job):
    """Brings what the job has in its journal to the store, and gives what the job then reads."""

    def settle():
        snapshot = job.snapshot()
        seen = read(job) if request.param.startswith("read") else None
        job.restore(snapshot) if request.param == "restore" else wait(job.anotify(snapshot))
        assert seen in (None, read(job))
        job.restore(snapshot)
        return read(job)

    return settle


def test_a_correction_wins_over_a_change_in_the_journal(job, notes, settle):
    notes.add("first", ids="a")
    add(job, "the job's")
    notes.update("a", "corrected")
    assert settle() == ["corrected"]
    add(job, "the job's next")
    assert settle() == ["the job's next"]


def test_a_deletion_wins_over_a_change_in_the_journal(job, notes, settle, stored):
    notes.add("marker one", ids="a")
    add(job, "marker two")
    notes.delete("a")
    assert settle() == []
    assert "marker" not in stored()


def test_a_deletion_wins_over_a_run_that_is_under_way(job, notes, settle, stored):
    notes.add("marker one", ids="a")
    add(job, "other", "b")
    with job.using("notes") as own:
        own.add("marker two", ids="a")
        notes.delete("a")
        assert read(job) == ["other"]  # As a background task may, beside the run.
    assert settle() == ["other"]
    assert "marker" not in stored()


def test_an_id_from_the_jobs_output_can_be_deleted_before_its_commit(job, model, memory, settle, stored):
    model.replies = facts_reply(Fact("secret", "marker"))
    with job.using("notes") as own:
        ids = own.add("My secret is marker")
    memory.get_memory_set("notes").delete(ids)
    assert settle() == []
    assert "marker" not in stored()


@each_erasure
def test_an_erasure_covers_what_is_only_in_the_journal(job, memory, clock, settle, stored, erase):
    add(job, "marker")
    erase(memory)
    assert settle() == []
    assert "marker" not in stored()
    with job.using("notes", at=clock.advance(seconds=1)) as notes:
        notes.add("afterwards", ids="a")
    assert settle() == ["afterwards"]


@each_erasure
def test_an_erasure_covers_what_follows_the_jobs_own_erasure(job, memory, settle, stored, erase):
    add(job, "first")
    job.checkpoint()
    with job.run() as own:
        erase(own)
    add(job, "marker")
    erase(memory)
    assert settle() == []
    assert "marker" not in stored()


def test_many_adds_by_a_client_do_not_undo_the_jobs_erasure(job, notes, stored):
    notes.add("marker")
    with job.using("notes") as own:
        own.delete()
        own.add("afterwards")
    for number in range(40):
        notes.add(f"note {number}")
    job.checkpoint()
    assert "afterwards" in read(job)
    assert "marker" not in stored()


def test_extracted_facts_die_with_a_text_that_a_client_deletes(job, model, memory, settle, stored):
    model.replies = facts_reply(Fact("secret", "marker"))
    with job.using("notes") as own:
        ids = own.add("My secret is marker", background=True)
    job.checkpoint()
    job.work()
    memory.get_memory_set("notes").delete(ids)
    assert settle() == []
    assert "marker" not in stored()


@pytest.fixture
def summarised(job, model, memory):
    """A committed item, which is in a summary of a summary in the job's journal."""
    model.replies = "The marker and the other"
    with job.using("notes", infer=False, capacity=2) as own:
        own.add("marker", ids="a")
    job.checkpoint()
    for item_id in "bc":
        add(job, "other", item_id)
        job.work()
    assert len(model.calls) == 2
    return memory.get_memory_set("notes")


def test_summaries_die_with_an_item_that_a_client_deletes(summarised, settle, stored):
    summarised.delete("a")
    assert settle() == []
    assert "marker" not in stored()


def test_a_summary_of_a_deleted_item_is_never_written(job, summarised, stored):
    summarised.delete("a")
    write, seen = job.store.write, []

    async def watch(points):
        await write(points)
        seen.extend(values(await summarised.aget()))

    job.store.write = watch
    job.checkpoint()
    assert seen == []


def test_a_summary_dies_with_an_item_deleted_in_the_middle_of_the_commit(job, summarised, stored):
    job.store.before["write"] = lambda: summarised.adelete("a")
    job.zombie_commits(job.snapshot())
    assert "marker" not in stored()


def test_a_restore_keeps_the_other_facts_of_a_deleted_facts_text(job, model, memory, stored):
    model.replies = facts_reply(Fact("secret", "marker"), Fact("city", "Graz"))
    with job.using("notes") as own:
        secret, _ = own.add("My secret is marker and I live in Graz")
    snapshot = job.checkpoint()
    memory.get_memory_set("notes").delete(secret)
    job.restore(snapshot)
    assert read(job) == ["city: Graz"]
    assert "marker" not in stored()


def test_pinning_wins_over_an_expiry_in_the_journal(job, memory, settle):
    notes = memory.get_memory_set("notes", retention={"facts": "10d"})
    (fact,) = notes.add(Fact("allergy", "sesame"))
    assert job.expire(day(10)) == 1
    notes.update(fact, pinned=True)
    assert settle() == ["allergy: sesame"]


def test_a_clients_read_does_not_win_over_the_jobs_change(job, memory, clock, settle):
    notes = memory.get_or_create_memory_set("notes", capacity=10)
    notes.add("first", ids="a")
    add(job, "the job's")
    clock.advance(days=1)
    notes.get()
    assert settle() == ["the job's"]


def test_two_values_written_unseen_are_settled_by_the_next_statement(job, memory):
    with job.using("notes") as own:
        own.add(Fact("city", "Graz"))
    memory.get_memory_set("notes").add(Fact("city", "Turku"))
    job.checkpoint()
    with job.using("notes", at=day(1)) as own:
        own.add(Fact("city", "Graz"))
    assert read(job) == ["city: Graz"]


def test_a_clients_add_replaces_the_same_id_that_is_only_in_the_journal(job, notes):
    add(job, "the job's")
    notes.add("the client's", ids="a")
    assert read(job) == ["the client's"]
    with job.using("notes", at=day(1)) as own:
        own.add("the job's again", ids="a")
    job.checkpoint()
    assert values(notes.get()) == ["the job's again"]


def test_a_clients_delete_reaches_an_id_that_the_journal_uses_anew(job, notes, settle):
    notes.delete("a")
    add(job, "marker")
    notes.delete("a")
    assert settle() == []
