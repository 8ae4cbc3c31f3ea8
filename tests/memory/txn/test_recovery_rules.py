"""Each rule of recovery, and each step of a commit, has a test here that fails without it."""

import random
import zlib

import msgpack
import numpy as np
import pytest

from flink_memory import EmbeddingModel, Fact, RestoreError, RunClosedError
from flink_memory.loop import wait
from flink_memory.memory.txn.journal import Entry
from flink_memory.runtime.committer import Identity
from flink_memory.testing import facts_reply
from tests.conftest import day, values
from tests.memory.job import Crash, SimulatedJob


def add(job, text, item_id="a"):
    with job.using("notes") as notes:
        notes.add(text, ids=item_id)


def read(job):
    with job.using("notes") as notes:
        return values(notes.get())


def test_the_store_holds_only_what_a_completed_checkpoint_holds(job, notes):
    add(job, "first")
    snapshot = job.snapshot()
    add(job, "second", "b")
    assert notes.get() == []
    wait(job.anotify(snapshot))
    assert values(notes.get()) == ["first"]
    assert read(job) == ["first", "second"]
    job.restore(snapshot)
    assert read(job) == ["first"]


def test_a_failed_run_leaves_nothing_and_its_handles_refuse(job):
    with pytest.raises(Crash), job.using("notes") as notes:
        notes.add("lost", ids="a")
        raise Crash
    assert read(job) == []
    for call in (notes.get, notes.delete, lambda: notes.add("late", ids="b"), lambda: notes.search("x")):
        with pytest.raises(RunClosedError):
            call()


# Versions and tombstones


def test_a_zombie_does_not_undo_a_later_change(job):
    add(job, "old")
    early = job.checkpoint()
    add(job, "new")
    job.checkpoint()
    job.zombie_commits(early)
    assert read(job) == ["new"]


def test_a_zombie_does_not_bring_back_a_deleted_item(job, stored):
    add(job, "marker")
    early = job.checkpoint()
    with job.using("notes") as notes:
        notes.delete("a")
    job.checkpoint()
    job.zombie_commits(early)
    assert read(job) == []
    assert "marker" not in stored()


def test_an_id_can_be_used_again_after_its_deletion(job):
    add(job, "old")
    with job.using("notes") as notes:
        notes.delete("a")
    job.checkpoint()
    add(job, "new")
    job.checkpoint()
    assert read(job) == ["new"]


# The view of the journal


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("call", ["scan", "count", "nearest"])
def test_a_commit_during_a_read_hides_nothing_and_revives_nothing(job, call, moment):
    add(job, "deleted", "a")
    job.checkpoint()
    with job.using("notes") as notes:
        notes.delete("a")
        notes.add("kept", ids="b")
    snapshot = job.snapshot()
    with job.using("notes") as notes:
        getattr(job.store, moment)[call] = lambda: job.anotify(snapshot)
        if call == "count":
            assert notes.size == 1
        else:
            assert values(notes.get() if call == "scan" else notes.search("kept deleted")) == ["kept"]
    assert len(job.journal) == 0


@pytest.mark.parametrize("moment", ["before", "after", "later"])
def test_the_first_commit_of_a_set_during_a_run_hides_nothing(job, moment):
    add(job, "kept")
    snapshot = job.snapshot()
    if moment != "later":
        getattr(job.store, moment)["get"] = lambda: job.anotify(snapshot)
    with job.using("notes") as notes:
        if moment == "later":
            job.store.before["nearest"] = lambda: pytest.fail("The store cannot hold this set yet.")
            assert values(notes.search("kept")) == ["kept"]
            job.store.before.clear()
            wait(job.anotify(snapshot))
        assert values(notes.search("kept")) == values(notes.get()) == values(notes.get(limit=1)) == ["kept"]
        assert (notes.size, len(job.journal)) == (1, 0)


def test_a_commit_while_a_run_reads_its_guards_does_not_hide_a_forget(job):
    add(job, "marker")
    job.checkpoint()
    with job.run(at=day(1)) as memory:
        memory.forget()
    snapshot = job.snapshot()
    job.store.after["get"] = lambda: job.anotify(snapshot)
    with job.run(at=day(2)) as memory:
        memory.get_or_create_memory_set("notes").add("afterwards", ids="b")
    job.checkpoint()
    assert read(job) == ["afterwards"]


class NoTies(EmbeddingModel):
    def embed(self, text):
        if not isinstance(text, str):
            return [self.embed(one) for one in text]
        return np.random.default_rng(zlib.crc32(text.encode())).normal(size=16).tolist()


def test_search_results_do_not_depend_on_when_a_commit_happens(tmp_path, model):
    rng, words = random.Random(0), [f"w{n}" for n in range(40)]
    queries = [" ".join(rng.sample(words, 3)) for _ in range(8)]

    def results():
        with job.using("notes") as notes:
            hits = [hit for query in queries for hit in notes.search(query, limit=6)]
        return [hit.id for hit in hits], [hit.score for hit in hits]

    with SimulatedJob(tmp_path / "other", model, NoTies()) as job:
        snapshots = []
        for turn in range(4):
            with job.using("notes") as notes:
                for n in rng.sample(range(90), 30):
                    notes.add(" ".join(rng.sample(words, 5)), ids=str(n))
                notes.add(Fact("city", words[turn]))
                notes.delete([str(n) for n in rng.sample(range(90), 5)])
            snapshots.append(job.snapshot())
        ids, scores = results()
        for snapshot in snapshots:
            job.zombie_commits(snapshot)
            assert results() == (ids, pytest.approx(scores, abs=1e-3))
            wait(job.anotify(snapshot))
            assert results() == (ids, pytest.approx(scores, abs=1e-3))


# Generations

ERASURES = {
    "forget": lambda memory: memory.forget(),
    "delete the set": lambda memory: memory.delete_memory_set("notes"),
    "delete all": lambda memory: memory.get_memory_set("notes").delete(),
}
each_erasure = pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)


@each_erasure
def test_an_erasure_hides_at_once_and_is_swept_at_its_commit(job, stored, erase):
    add(job, "marker")
    job.checkpoint()
    with job.run() as memory:
        erase(memory)
    assert read(job) == []
    assert "marker" in stored()
    job.checkpoint()
    assert "marker" not in stored()


@each_erasure
def test_a_zombie_never_writes_what_has_been_erased(job, stored, erase):
    add(job, "marker")
    early = job.checkpoint()
    with job.run() as memory:
        erase(memory)
    job.checkpoint()

    async def die(where):
        raise Crash

    job.store.remove = die  # Nothing that it writes will be swept.
    with pytest.raises(Crash):
        job.zombie_commits(early)
    assert "marker" not in stored()


@each_erasure
def test_an_erasure_in_the_middle_of_a_commit_is_swept(job, stored, erase):
    add(job, "marker")
    early = job.snapshot()
    with job.run() as memory:
        erase(memory)
    later = job.snapshot()
    job.store.before["write"] = lambda: job.acommit(later)
    job.zombie_commits(early)
    assert "marker" not in stored()


def test_a_sweep_that_a_crash_cut_off_is_made_up_at_restore(job, stored):
    add(job, "marker")
    job.checkpoint()
    with job.run() as memory:
        memory.forget()
    snapshot = job.snapshot()
    job.store.fuse = 3  # The commit's counter, the lineage and the key header.
    with pytest.raises(Crash):
        wait(job.anotify(snapshot))
    job.store.fuse = None
    assert "marker" in stored()
    job.restore(snapshot)
    assert "marker" not in stored()


def test_a_commit_that_is_cut_short_leaves_no_points_without_their_header(job, client):
    with job.using("notes") as notes:
        notes.add("first", ids="a")
    with job.using("other") as other:
        other.add("second", ids="a")
    job.store.fuse = 2
    with pytest.raises(Crash):
        job.zombie_commits(job.snapshot())
    assert client.for_key("ada").list_memory_sets() == ["notes", "other"]


@each_erasure
def test_pending_extraction_does_not_write_an_erased_fact_back(job, model, stored, erase):
    model.replies = facts_reply(Fact("secret", "marker"))
    with job.using("notes") as notes:
        notes.add("My secret is marker", background=True)
    prepared = job.prepare()
    with job.run() as memory:
        erase(memory)
    job.finish(*prepared)
    job.checkpoint()
    assert "marker" not in stored()
    assert job.tasks() == []


def test_a_task_survives_a_restore(job, model):
    model.replies = facts_reply(Fact("city", "Graz"))
    with job.using("notes") as notes:
        notes.add("I live in Graz", background=True)
    snapshot = job.snapshot()
    job.work()
    job.restore(snapshot)
    assert read(job) == []
    job.work()
    assert read(job) == ["city: Graz"]


def test_a_replay_sees_the_same_items_expired(job):
    with job.using("notes", at=day(0), retention={"transcripts": "10d"}) as notes:
        notes.add("short-lived", ids="a")
    snapshot = job.checkpoint()
    for _ in range(2):
        with job.using("notes", at=day(9)) as notes:
            assert notes.size == 1
        assert job.expire(day(10)) == 1
        job.restore(snapshot)


# Lineage


def test_a_restore_behind_the_store_is_refused_unless_allowed(job):
    add(job, "first")
    early = job.checkpoint()
    add(job, "future", "b")
    job.checkpoint()
    with pytest.raises(RestoreError, match=r"behind the store.*allow-store-mismatch"):
        job.restore(early)
    job.restore(early, allow_mismatch=True)
    assert read(job) == ["first", "future"]
    add(job, "third", "c")
    job.restore(job.checkpoint())


def test_checkpoints_that_changed_nothing_leave_a_savepoint_usable(job):
    add(job, "first")
    savepoint = job.checkpoint()
    assert read(job) == ["first"]
    job.checkpoint()
    job.restore(savepoint)
    assert read(job) == ["first"]


def test_a_fresh_start_keeps_the_memory_and_outdates_earlier_savepoints(job):
    add(job, "first")
    savepoint = job.checkpoint()
    job.restore(None)
    add(job, "second", "b")
    job.checkpoint()
    assert read(job) == ["first", "second"]
    wait(Identity.decode(savepoint.identity).lineage.record(job.store, 99))  # A zombie of the first start.
    with pytest.raises(RestoreError, match="a later start"):
        job.restore(savepoint)


def test_a_restore_onto_another_store_or_an_old_backup_is_refused(job, tmp_path, model):
    add(job, "first")
    early = job.checkpoint()
    add(job, "second", "b")
    job.checkpoint()
    savepoint = job.snapshot()
    with SimulatedJob(tmp_path / "other", model) as other:
        with pytest.raises(RestoreError, match="lacks what the job had committed"):
            other.restore(savepoint)
        other.restore(early)
        with pytest.raises(RestoreError, match="older than the checkpoint"):
            other.restore(savepoint)


def test_a_journal_from_a_later_release_is_refused():
    with pytest.raises(RestoreError, match="later flink-memory"):
        Entry.decode(msgpack.packb([99, "whatever follows"]))
