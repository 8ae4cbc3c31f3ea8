"""An export brings back nothing that was erased, even once the tombstones have gone."""

import json
from datetime import timedelta

import pytest

from flink_memory import ChatMessage, Fact
from flink_memory.cli import exits
from flink_memory.loop import wait
from flink_memory.memory.admin import maintenance
from flink_memory.memory.storage import tombstones
from flink_memory.memory.types.times import to_micros, utc_now
from flink_memory.stores.filters import All
from tests.cli.conftest import Job, fill
from tests.cli.test_exports import MEM0, lines
from tests.stores.points import scanned


def purge(job):
    with job.client() as client:
        store = client._memory.engine.store
        wait(maintenance.purge(store, wait(store.open()), to_micros(utc_now() + timedelta(days=2))))


def remove(job):
    with job.client() as client:
        where = tombstones.of_job("assistant")
        wait(tombstones.remove(client._memory.engine.store, where, to_micros(utc_now())))


def points(job):
    with job.client() as client:
        return scanned(client._memory.engine.store, All())


def erase_a_fact(memory):
    memory.get_memory_set("profile").delete(memory.get_memory_set("profile").search("vegetarian")[0].id)


ERASURES = {
    "fact": erase_a_fact,
    "item": lambda memory: memory.get_memory_set("notes").delete("own"),
    "shared set": lambda memory: memory.get_memory_set("desk", scope="agent").delete(),
    "chat": lambda memory: memory.chat_memory("s1").reset(),
}


@pytest.fixture
def backup(either):
    with fill(either).client() as client:
        priya = client.for_key("priya")
        for text in ("secret", "more secret"):
            priya.get_memory_set("notes").add(text, infer=False, ids="own")
        priya.get_memory_set("desk", scope="agent").add(Fact("closes", "ten"))
        priya.chat_memory("s1").put(ChatMessage("user", "hello"))
    return either("export").stdout


@pytest.mark.parametrize("drop_tombstones", [purge, remove])
@pytest.mark.parametrize("erase", ERASURES.values(), ids=ERASURES)
def test_what_was_erased_stays_erased(either, backup, erase, drop_tombstones):
    with either.client() as client:
        erase(client.for_key("priya"))
    drop_tombstones(either)
    assert all(point.body for point in points(either))
    purge(either)
    before = lines(either)
    assert "--maybe-erased" in either("import", "-", input=backup, code=exits.BAD_INPUT).stderr
    assert lines(either) == before != sorted(backup.split("\n")[1:])
    either("import", "-", "--maybe-erased", input=backup)
    assert lines(either) == sorted(backup.split("\n")[1:])


def test_an_erased_text_does_not_replace_the_next_under_its_id(either, backup):
    with either.client() as client:
        client.for_key("priya").get_memory_set("notes").delete("own")
    remove(either)
    with either.client() as client:
        client.for_key("priya").get_memory_set("notes").add("new", infer=False, ids="own")
    either("import", "-", input=backup, code=exits.BAD_INPUT)
    assert "secret" not in either("export").stdout


def test_a_jobs_erasure_that_was_committed_after_the_export_stays(job):
    checkpoint = job.uncommitted("priya", erase_a_fact)
    backup = job("export").stdout
    job.restore(checkpoint)
    remove(job)
    job("import", "-", input=backup, code=exits.BAD_INPUT)
    assert "vegetarian" in backup and "vegetarian" not in job("export").stdout


def test_mem0s_memory_stays_erased(empty):
    empty("import", MEM0)
    gone = empty.json("show", "noor")[0]
    empty("forget", "noor", "--id", gone["id"], "--yes")
    purge(empty)
    empty("import", MEM0, code=exits.BAD_INPUT)
    assert gone["value"] not in empty.values()


def test_a_merge_waits_only_for_the_sets_that_erased_something_after_the_export(job, tmp_path):
    other = fill(Job(tmp_path / "other"))
    old = other("export").stdout
    with job.client() as client:
        erase_a_fact(client.for_key("priya"))
    remove(job)
    counts = json.loads(job("import", "-", "--json", input=old, code=exits.BAD_INPUT).stdout)
    assert (counts["imported"], counts["maybe_erased"]) == (1, 3)
    job("import", "-", input=other("export").stdout)
    assert "diet: vegetarian" in job.values("priya")


def test_a_set_keeps_one_point_for_all_its_erasures_until_it_is_emptied(job):
    def size_after(erasures):
        with job.client() as client:
            notes = client.for_key("omar").get_memory_set("notes")
            notes.delete(notes.add([f"note {n}" for n in range(erasures)], infer=False))
        purge(job)
        return len(points(job))

    assert size_after(1) == size_after(600)
    before = {point.id for point in points(job)}
    with job.client() as client:
        client.for_key("omar").get_memory_set("notes").delete()
    assert len(before - {point.id for point in points(job)}) == 2  # With the set's one item.


def test_what_a_job_erased_stays_erased_after_tombstone_ttl(job, clock):
    backup = job("export").stdout
    with job.running() as running:
        clock.set(utc_now())
        running.engine.wall_clock = clock
        running.restore(None)
        with running.run("priya", clock()) as memory:
            erase_a_fact(memory)
        for _ in range(3):
            with running.using("scratch", infer=False) as scratch:
                scratch.add("more")
            running.checkpoint()
            clock.advance(hours=2)
    assert all(point.body for point in points(job))
    job("import", "-", input=backup, code=exits.BAD_INPUT)
    assert "vegetarian" not in job("export").stdout


@pytest.mark.parametrize("erase", [erase_a_fact, lambda memory: memory.delete_memory_set("profile")])
def test_an_erasure_holds_in_the_store_that_the_memory_has_moved_to(job, empty, erase):
    backup = job("export").stdout
    with job.client() as client:
        erase(client.for_key("priya"))
    empty("import", "-", input=job("export").stdout)
    moved = empty("export").stdout.splitlines()[1:]
    empty("import", "-", input=backup, code=exits.BAD_INPUT)
    assert sorted(empty("export").stdout.splitlines()[1:]) == sorted(moved)
    empty("import", "-", "--maybe-erased", input=backup)
    assert "vegetarian" in empty("export").stdout
