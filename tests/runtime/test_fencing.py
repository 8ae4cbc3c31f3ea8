"""One writer for each job identifier, and a store that must not go back in time."""

import pytest

from flink_memory import RestoreError
from flink_memory.loop import wait
from flink_memory.memory.txn.fencing import FencedError, RolledBackError, ZombieError
from flink_memory.stores.filters import All
from flink_memory.stores.server import QdrantServer
from tests.conftest import values
from tests.memory.job import SimulatedJob, new_subtask
from tests.support.qdrant_server import RealServer


def add(job, text):
    with job.using("notes", infer=False) as notes:
        notes.add(text)


def read(job):
    with job.using("notes") as notes:
        return values(notes.get())


def another_subtask(job, index, start_id=None):
    start_id = start_id or job.subtask.committer._writer.start_id
    return new_subtask(job._act, job.engine, job._options, start_id, index)


@pytest.mark.parametrize("pending", [True, False])
def test_a_second_job_stops_the_first_at_its_next_checkpoint(job, tmp_path, model, pending):
    add(job, "first")
    saved = job.checkpoint()
    if pending:
        add(job, "fenced")
    with SimulatedJob(tmp_path / "store", model) as second:
        with pytest.raises(FencedError, match="'default' was started after this one"):
            job.checkpoint()
        with pytest.raises(FencedError):  # A failover does not take the memory back.
            wait(another_subtask(job, 0).open(saved))
        add(second, "second")
        second.checkpoint()
        assert read(second) == ["first", "second"]


def test_a_refused_restore_does_not_stop_the_running_job(job):
    add(job, "first")
    early = job.checkpoint()
    add(job, "second")
    job.checkpoint()
    with pytest.raises(RestoreError):
        wait(another_subtask(job, 0, "a mistake").open(early))
    add(job, "third")
    job.checkpoint()


def test_a_subtask_that_was_replaced_commits_no_more(job, stored):
    add(job, "marker")
    wait(another_subtask(job, 0).open())
    with pytest.raises(ZombieError):
        job.checkpoint()
    assert "marker" not in stored()


async def copy_of(store):
    return [point async for page in store.scan(All(), whole=True) for point in page]


async def put_back(store, points):
    await store.remove(All())
    await store.write(points)


def test_a_rollback_is_noticed_although_another_subtask_commits_first(job):
    add(job, "kept")
    job.checkpoint()
    first, second = job.subtask, another_subtask(job, 1)
    wait(second.open())
    backup = wait(copy_of(job.store))
    add(job, "lost")
    job.checkpoint()
    wait(put_back(job.store, backup))

    job.subtask = second
    with job.using("notes", "bo", infer=False) as notes:
        notes.add("of the other subtask")
    job.checkpoint()
    job.subtask = first
    saved = job.snapshot()
    with pytest.raises(RolledBackError, match="older snapshot"):
        wait(job.anotify(saved))
    with pytest.raises(RestoreError, match="older than the checkpoint"):
        job.restore(saved)


@pytest.mark.parametrize("write", range(4))
def test_a_rollback_in_the_middle_of_a_commit_is_noticed(job, write):
    add(job, "kept")
    job.checkpoint()
    backup = wait(copy_of(job.store))
    add(job, "lost")
    job.checkpoint()
    add(job, "under way")

    async def count_down(left=write):
        if left:
            job.store.before["write"] = lambda: count_down(left - 1)
        else:
            await put_back(job.store, backup)

    job.store.before["write"] = count_down
    with pytest.raises(RolledBackError):
        job.checkpoint()


def test_a_real_server_that_is_put_back_to_a_snapshot_stops_the_job(model):
    with RealServer.given() as server, SimulatedJob(None, model, store=QdrantServer(**server.options)) as job:
        add(job, "kept")
        job.checkpoint()
        backup = server.snapshot()
        add(job, "lost")
        job.checkpoint()
        server.put_back(backup)
        add(job, "later")
        with pytest.raises(RolledBackError):
            job.checkpoint()
