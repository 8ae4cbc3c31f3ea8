"""Crashes of a standalone cluster that reads and writes Kafka."""

import re
import statistics

import psutil
import pytest

from tests.cluster.jobs import USERS, records
from tests.cluster.processes import kill, until
from tests.support.postgres_server import Postgres

pytestmark = pytest.mark.cluster
KEYS = len(USERS)


def checkpoint_with_work_in_flight(job):
    """For each key it holds records 0 and 1 in the journal, 2 in mid-run, and 3 and 4 in the inbox."""
    job.send(records([0, 1]) + records([2], hold="go") + records([3, 4]))
    until(lambda: len(job.attempts(2)) == KEYS)
    job.wait_for(runs__in_flight=KEYS, inbox__depth=3 * KEYS, journal__entries=2 * KEYS)
    return job.checkpoint()


def run_past_the_checkpoint(job):
    """Records 2 to 5 finish, and no checkpoint knows of it."""
    job.send(records([5]))
    (job.folder / "go").touch()
    until(lambda: len(job.attempts(5)) == KEYS)
    job.wait_for(inbox__depth=0, journal__entries=4 * KEYS)


def test_killing_the_task_manager_of_an_embedded_store_on_the_heap(flink, broker, job):
    flink.resize(1)
    job.on_kafka(broker)
    job.settings["state.backend.type"] = "hashmap"
    job.start(flink)
    checkpoint = checkpoint_with_work_in_flight(job)
    run_past_the_checkpoint(job)

    flink.resize(0)
    flink.resize(1)
    until(lambda: len(job.attempts(5)) == 2 * KEYS)

    assert job.restored() == checkpoint
    assert [len(job.attempts(n)) for n in range(6)] == [KEYS] * 2 + [2 * KEYS] * 4
    job.finish(6)
    job.check(6)


def test_killing_one_of_two_task_managers_on_rocksdb_and_a_server(flink, broker, server, job):
    flink.resize(2)
    job.on_kafka(broker)
    job.store = server.options
    job.settings |= {"state.backend.type": "rocksdb", "parallelism.default": 4}
    job.start(flink)
    checkpoint = checkpoint_with_work_in_flight(job)
    assert {attempt["pid"] for attempt in job.attempts()} == {worker.pid for worker in flink.workers}
    run_past_the_checkpoint(job)

    kill(flink.workers.pop())
    flink.resize(2)
    until(lambda: len(job.attempts(5)) >= 2 * KEYS)

    assert job.restored() == checkpoint
    assert "RocksDB" in job.get("/checkpoints/config")["state_backend"]
    job.finish(6)
    job.check(6)


def test_killing_a_task_manager_and_postgres(flink, broker, job):
    with Postgres() as database:
        flink.resize(2)
        job.on_kafka(broker)
        job.store = database.options
        job.settings |= {"state.backend.type": "rocksdb", "parallelism.default": 4}
        job.start(flink)
        job.send(records([0, 1]) + records([2], hold="go") + records([3, 4]))
        until(lambda: len(job.attempts(2)) == KEYS)
        job.wait_for(runs__in_flight=KEYS, inbox__depth=3 * KEYS, journal__entries=2 * KEYS)
        assert {attempt["pid"] for attempt in job.attempts()} == {worker.pid for worker in flink.workers}

        # Both die while the checkpoint's commit waits in the database, so only a restore can finish it.
        with database.holding_writes() as is_waited_for:
            checkpoint = job.checkpoint()
            until(is_waited_for)
            kill(flink.workers.pop())
            database.down()
        (job.folder / "go").touch()
        job.send(records([5]))
        flink.resize(2)
        until(lambda: job.restored() == checkpoint)
        database.up()
        job.commit(6)

        # Now Flink has forgotten those changes, so only the database's log can bring them back.
        database.down()
        job.send(records([6, 7]))
        database.up()
        job.finish(8)
        assert [len(job.attempts(n)) for n in range(2)] == [KEYS, KEYS]
        job.check(8)


def test_an_embedded_store_across_two_task_managers_is_refused(flink, job):
    flink.resize(2)
    job.on_files(records([0]))
    job.settings |= {"parallelism.default": 4, "restart-strategy.type": "fixed-delay"}

    result = job.submit(flink)

    assert result.returncode == 1
    assert re.search(r"several TaskManagers.*server", result.stderr), result.stderr
    assert len(job.failures()) == 1
    assert not job.attempts()


def test_a_store_that_is_down_for_a_while_holds_the_job_back(flink, broker, server, job):
    flink.resize(1)
    job.on_kafka(broker)
    job.store = server.options
    job.options |= {"max-inbox": 10}
    job.start(flink)
    job.send(records([0, 1]))
    job.wait_for(journal__entries=2 * KEYS)

    server.down()
    job.send(records(range(2, 30)))
    until(lambda: job.metrics()["inbox.age_ms"] > 8000)
    assert 10 <= job.metrics()["inbox.depth"] <= 2 * 10
    assert len(job.attempts()) == 2 * KEYS
    server.up()
    job.wait_for(journal__entries=30 * KEYS)

    server.down()
    job.checkpoint()
    before = job.metrics()["commit.lag_ms"]
    until(lambda: job.metrics()["commit.lag_ms"] > before + 6000)
    assert job.metrics()["journal.entries"] == 30 * KEYS
    server.up()

    job.finish(30)
    assert not job.failures()
    job.check(30)


def test_a_store_that_stays_down_fails_the_job_and_a_restore_loses_nothing(flink, broker, server, job):
    flink.resize(1)
    job.on_kafka(broker)
    job.store = server.options
    job.options["commit-timeout"] = "3 s"
    job.settings["restart-strategy.type"] = "none"
    job.start(flink)
    job.send(records([0, 1]) + records([2], hold="go") + records([3]))
    until(lambda: len(job.attempts(2)) == KEYS)
    job.wait_for(inbox__depth=2 * KEYS, journal__entries=2 * KEYS)

    server.down()
    checkpoint = job.checkpoint()
    until(lambda: job.get()["state"] == "FAILED")
    assert "down for longer than commit-timeout" in job.failures()[0]

    server.up()
    (job.folder / "go").touch()
    job.start(flink, "--from-savepoint", flink.home / "checkpoints" / job.id / f"chk-{checkpoint}")
    assert job.restored() == checkpoint
    job.finish(4)
    assert [len(job.attempts(n)) for n in range(4)] == [KEYS, KEYS, 2 * KEYS, KEYS]
    job.check(4)


def test_an_upgrade_by_savepoint_runs_the_new_code_on_the_old_state(flink, broker, job):
    flink.resize(1)
    job.on_kafka(broker)
    job.start(flink)
    job.send(records([0, 1]) + records([2], hold="go") + records([3]))
    until(lambda: len(job.attempts(2)) == KEYS)

    stopped = flink.cli("stop", job.id)
    assert stopped.returncode == 0, stopped.stderr
    (job.folder / "ledger" / "edition.txt").write_text("second")
    (job.folder / "go").touch()
    job.settings["parallelism.default"] = 1
    job.start(flink, "--from-savepoint", re.search(r"Path: (\S+)", stopped.stdout)[1])

    job.finish(4)
    job.check(4)
    editions = {(output["n"], output["edition"]) for output in job.outputs()}
    assert editions == {(0, "first"), (1, "first"), (2, "second"), (3, "second")}


def test_a_restore_commits_the_memories_and_outputs_that_were_still_waiting(flink, broker, job):
    """Flink tells no task that a plain savepoint has completed, as if they had crashed right after it."""
    flink.resize(1)
    job.on_kafka(broker)
    job.start(flink)
    job.send(records([0, 1]) + records([2], hold="go"))
    job.wait_for(inbox__depth=KEYS, journal__entries=2 * KEYS)
    saved = flink.cli("savepoint", job.id)
    assert saved.returncode == 0, saved.stderr
    flink.cancel_all()
    assert not job.outputs()

    (job.folder / "go").touch()
    job.start(flink, "--from-savepoint", re.search(r"Path: (\S+)", saved.stdout)[1])

    job.finish(3)
    assert [len(job.attempts(n)) for n in range(2)] == [KEYS, KEYS]
    job.check(3)


def test_ten_failovers_leave_threads_and_memory_flat(flink, broker, job):
    flink.resize(1)
    worker = psutil.Process(flink.workers[0].pid)
    job.on_kafka(broker)
    job.start(flink)
    usage = []
    for n in range(10):
        job.send(records([n], USERS[1:]) + records([n], USERS[:1], hold=f"go-{n}", fail=f"failed-{n}"))
        until(lambda n=n: len(job.attempts(n)) == KEYS)
        checkpoint = job.checkpoint()
        usage.append((worker.num_threads(), worker.num_fds(), outside_the_heap(worker)))
        (job.folder / f"go-{n}").touch()
        until(lambda n=n: sum(attempt["user"] == USERS[0] for attempt in job.attempts(n)) == 2)
        until(lambda checkpoint=checkpoint: job.restored() == checkpoint)

    job.finish(10)
    job.check(10)
    assert len(job.failures()) == 10
    assert {(attempt["pid"], attempt["edition"]) for attempt in job.attempts()} == {(worker.pid, "first")}
    # Flink's own pools fill up during the first few. A leak of one thread a subtask would add ten.
    (threads, files, memory) = (
        statistics.median(series[7:]) - statistics.median(series[2:5]) for series in zip(*usage, strict=True)
    )
    assert threads < 10 and files < 10 and memory < 50 << 20, usage


def outside_the_heap(worker):
    """The JVM touches ever more of its fixed heap, which is no leak. It has the only large mappings."""
    sizes = sorted((mapping.size, mapping.rss) for mapping in worker.memory_maps(grouped=False))
    return sum(rss for size, rss in sizes if size < 100 << 20)
