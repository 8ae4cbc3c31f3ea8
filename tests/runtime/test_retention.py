"""Whose clock ends a memory, and what is left of it afterwards."""

from datetime import timedelta

import pytest

from flink_memory import Fact
from flink_memory.loop import wait
from flink_memory.memory.admin import maintenance
from flink_memory.memory.types.times import to_micros
from flink_memory.runtime.outside import Outside
from flink_memory.testing import facts_reply
from tests.conftest import day, values
from tests.memory.job import SimulatedJob, has_found_forgotten, millis

BRIEF = {"infer": False, "retention": {"transcripts": "10d"}}


def add(job, text, at, key="ada", **times):
    with job.run(key, at, **times) as memory:
        notes = memory.get_memory_set("notes", **BRIEF)
        found = values(notes.get())
        notes.add(text)
    return found


def test_a_record_from_the_future_ends_nothing_that_the_wall_clock_keeps(job, stored):
    add(job, "old", day(0))
    add(job, "recent", day(8))
    assert add(job, "mistyped", day(9000), arrival=day(12), watermark=day(9000)) == ["recent"]
    job.checkpoint()
    assert ("old" in stored(), "recent" in stored()) == (False, True)
    assert job.timer() == millis(day(18))


def test_a_backfill_goes_by_its_own_time_and_keeps_what_a_late_record_needs(job, stored):
    today = {"arrival": day(700)}
    add(job, "first", day(0), **today)
    assert job.timer() == millis(day(701))
    assert add(job, "second", day(20), watermark=day(5), **today) == []
    assert add(job, "late", day(5), watermark=day(5), **today) == ["first", "second"]
    add(job, "third", day(21), watermark=day(21), **today)
    job.checkpoint()
    assert [word in stored() for word in ("first", "late", "second")] == [False, False, True]


def test_a_key_with_a_background_task_expires_too(job, model, stored):
    add(job, "marker", day(0))
    with job.using("profile") as profile:
        profile.add("I live in Graz", background=True)
    assert job.tasks()
    assert job.expire(day(10)) == 2  # The item, and the recent turns.
    job.checkpoint()
    assert "marker" not in stored()


@pytest.mark.parametrize("ending", ["expiry", "forget"])
def test_nothing_of_a_key_stays_in_flink_once_its_memories_are_gone(job, ending):
    for number in range(5):
        add(job, "a note", day(number))
    if ending == "expiry":
        assert job.expire(day(14)) == 5
    else:
        with job.run(at=day(5)) as memory:
            memory.get_memory_set("notes").add("forgotten in its own run")
            memory.forget()
    assert (job.state.keys, job.state.timers) == ({}, {})


def test_short_term_memory_ends_when_its_key_has_been_quiet_for_its_ttl(tmp_path, model):
    def visit(at, **times):
        with job.context(at=at, **times) as ctx:
            ctx.short_term_memory.set("visits", visits := ctx.short_term_memory.get("visits", 0) + 1)
        return visits

    with SimulatedJob(tmp_path, model, options={"short-term-ttl": "3 d"}) as job:
        assert [visit(day(number)) for number in (0, 2, 4, 7)] == [1, 2, 3, 1]
        assert visit(day(9000), arrival=day(8)) == 2
        assert job.timer() == millis(day(11))
        job.expire(day(11))
        assert (job.state.keys, job.state.timers) == ({}, {})


def test_a_clients_forget_is_found_once(job, client):
    watch = Outside(job.subtask.environment, restored=False)
    assert not wait(has_found_forgotten(watch))
    client.for_key("ada").forget()
    assert wait(has_found_forgotten(watch))
    assert ("s:ada" in watch, "s:bo" in watch) == (True, False)
    assert not wait(has_found_forgotten(watch))


def tombstones(job):
    return sum(not point.body for point in job.stored_points())


def test_tombstones_go_after_their_ttl_and_only_after_a_later_checkpoint(job, clock):
    job.engine.wall_clock = clock
    job.restore(None)

    def churn(**wait):
        clock.advance(**wait)
        with job.using("scratch", infer=False) as scratch:
            scratch.delete(scratch.add("gone at once"))
        job.checkpoint()
        return tombstones(job)

    assert [churn(hours=0), churn(hours=5), churn(minutes=30)] == [1, 2, 2]
    assert max(churn(minutes=30) for _ in range(20)) == 4


def test_a_purge_drops_old_tombstones_unless_a_job_may_need_them(job, tmp_path, client):
    def purge(**later):
        now = to_micros(job.engine.wall_clock() + timedelta(**later))
        wait(maintenance.purge(job.store, wait(job.store.open()), now))
        return tombstones(job)

    notes = client.for_key("ada").get_memory_set("notes", infer=False)
    notes.delete(notes.add("first"))
    client.close()
    assert [purge(hours=1), purge(days=2)] == [2, 0]  # Of the item, and of any recent turns.
    with job.using("notes") as notes:
        notes.delete(notes.add("second"))
    job.checkpoint()
    assert purge(days=2) == 1


def receipts(job):
    job.checkpoint()
    return job.stored_text().count('"receipt"')


def test_a_receipt_expires_with_its_memories(job):
    with job.using("notes", **BRIEF) as notes:
        first = notes.add("a note", idempotency_key="1")
    with job.using("notes", at=day(9)) as notes:
        assert notes.add("a note", idempotency_key="1") == first
    assert receipts(job) == 1
    job.expire(day(10))
    assert receipts(job) == 0


def test_a_receipt_lasts_while_one_of_its_memories_does_and_thirty_days_more(job, model):
    model.replies = facts_reply()
    with job.using("profile") as profile:
        ids = profile.add([Fact("city", "Graz"), Fact("pet", "gecko")], idempotency_key="facts")
        assert profile.add("Nothing to learn", idempotency_key="nothing") == []
        profile.delete(ids[0])
    job.expire(day(100))
    assert receipts(job) == 1
    with job.using("profile", at=day(100)) as profile:
        profile.delete(ids[1])
        assert profile.add(Fact("city", "Graz"), idempotency_key="facts") == ids
        assert profile.get() == []
    job.expire(day(130))
    assert receipts(job) == 0
