"""A job on Kafka, with default options, is killed and started again in each of the three ways."""

import glob
import shutil
import sys

import confluent_kafka
import psutil
import pytest
from confluent_kafka.admin import AdminClient
from filelock import FileLock

from flink_memory import MemoryClient
from tests.cluster.jobs import FREQUENT, USERS, records
from tests.cluster.processes import Flink, command, kill, spawn, until

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]
KEYS = len(USERS)


class Local:
    def __init__(self, job, flink=None):
        self.job, self.flink = job, flink
        self.checkpoints = flink.home / "checkpoints" if flink else job.folder / ".flink-memory" / "runs"

    def start(self, *flags):
        (self.job.folder / "said").unlink(missing_ok=True)
        line = [sys.executable, "-m", "flink_memory", "run", self.job.write(), *flags]
        self.process = spawn(line, self.job.folder / "said")

    def said(self):
        return (self.job.folder / "said").read_text()

    def refusal(self):
        return command("run", self.job.write()).stderr

    def stop(self):
        for member in psutil.Process(self.process.pid).children(recursive=True):
            member.kill()
        kill(self.process)

    def completed(self):
        """Unlike `Path.glob`, this bears with a folder that Flink deletes meanwhile."""
        return set(glob.glob("**/chk-*/_metadata", root_dir=self.checkpoints, recursive=True))

    def kill_after(self, count, users=USERS):
        """Once so many records of each user are committed."""
        until(lambda: len(self.job.outputs()) >= count * len(users))
        seen = self.completed()
        # By the next checkpoint, the memory has been committed as well as the outputs.
        until(lambda: self.completed() - seen)
        self.kill()

    def kill(self):
        self.stop()
        with FileLock(self.job.folder / "memory" / "store.lock", timeout=60):
            pass  # The JVM has ended.


class Submitted(Local):
    def start(self, *flags):
        self.flink.resize(1)
        self.result = self.job.submit(self.flink, *flags)
        assert self.result.returncode == 0, self.result.stderr
        assert "is being written by the job" in self.refusal()

    def said(self):
        return self.result.stderr

    def refusal(self):
        return self.job.submit(self.flink).stderr

    def stop(self):
        self.flink.resize(0)
        self.flink.cancel_all()


class Application(Local):
    def start(self, *flags):
        self.launch(*flags)
        self.flink.resize(1)

    def launch(self, *flags):
        (self.flink.home / "standalone-job.out").unlink(missing_ok=True)
        driver = "org.apache.flink.client.python.PythonDriver"
        self.flink.start_application(driver, "-pym", "flink_memory", "submit", self.job.write(), *flags)

    def said(self):
        return (self.flink.home / "standalone-job.out").read_text()

    def refusal(self):
        self.launch()
        until(lambda: "allow-store-mismatch" in self.said())
        self.stop()
        return self.said()

    def stop(self):
        self.flink.close()


@pytest.fixture(params=["run", "submit", "application"])
def way(request, job, broker, flink, tmp_path_factory):
    job.on_kafka(broker)
    job.settings = {"parallelism.default": 2}
    flink.resize(0)
    if request.param == "application":
        own = Flink(tmp_path_factory.mktemp("application"), start=False)
        request.addfinalizer(own.close)
        return Application(job, own)
    return Submitted(job, flink) if request.param == "submit" else Local(job)


def test_a_second_start_is_exact_with_its_checkpoint_or_without_or_else_refused(way, job):
    job.action["config"]["stateless"] = True
    job.sections["source"]["kafka"] |= {"group": job.input, "start": "committed"}
    job.send(records([0, 1]) + records([2], hold="first") + records([3]))
    way.start()
    way.kill_after(2)

    shutil.rmtree(way.checkpoints)
    (job.folder / "first").touch()
    job.send(records([4], hold="second") + records([5]))
    job.settings["parallelism.default"] = 1
    way.start()
    way.kill_after(4)
    assert "Going on from where the memory stands" in way.said()
    job.check(4)

    (job.folder / "second").touch()
    job.action["config"]["stateless"] = False
    way.start()
    way.kill_after(6)
    assert "Resuming the interrupted run" in way.said()
    assert [len(job.attempts(n)) for n in (0, 1, 3, 5)] == [KEYS] * 4

    shutil.rmtree(way.checkpoints)
    refusal = way.refusal()
    assert "short-term memory" in refusal and "--from-savepoint" in refusal and "--fresh" in refusal
    with MemoryClient.from_yaml(job.path) as client:
        for user in USERS:
            stored = client.for_key(user).get_memory_set("ledger").get()
            assert [item.value for item in stored] == [f"{user} {n}" for n in range(6)]
            assert [output["n"] for output in job.outputs() if output["user"] == user] == list(range(6))


def test_a_start_with_one_more_topic_aborts_the_transactions_that_would_hide_its_outputs(job, broker):
    job.on_kafka(broker)
    job.settings["parallelism.default"] = 1
    job.send(records([0]))
    way = Local(job)
    way.start()
    until(lambda: broker.read(job.output, "read_uncommitted"))
    way.kill()
    assert not way.completed()

    job.sections["source"]["kafka"]["topics"].append(broker.topic())
    job.settings = FREQUENT | {"parallelism.default": 1}
    way.start()
    way.kill_after(1)
    job.check(1)


@pytest.mark.parametrize("start", ["2023-01-01", "latest"])
def test_a_restore_whose_offset_has_aged_out_reads_all_that_the_topic_still_has(job, broker, start):
    job.on_kafka(broker)
    job.input = job.sections["source"]["kafka"]["topics"][0] = broker.topic(1)
    job.sections["source"]["kafka"]["start"] = start
    job.settings = {"parallelism.default": 1, "execution.checkpointing.interval": "500 ms"}
    way = Local(job)
    way.start()
    until(way.completed)
    job.send(records([0], ["ada"]))
    way.kill_after(1, ["ada"])

    job.send(records([0], ["aged out"]) + records([1, 2], ["ada"]))
    admin = AdminClient(broker._client)
    for deleted in admin.delete_records([confluent_kafka.TopicPartition(job.input, 0, 2)]).values():
        deleted.result()
    way.start()
    way.kill_after(3, ["ada"])

    assert "Kafka has deleted 1 of the messages" in way.said()
    job.check(3, ["ada"])


def test_a_topic_that_was_endless_is_read_to_its_end_once_it_is_bounded_and_then_further(job, broker):
    job.on_kafka(broker)
    job.action["config"]["stateless"] = True
    job.settings = {"parallelism.default": 2, "execution.checkpointing.interval": "500 ms"}
    job.send(records([0]))
    way = Local(job)
    way.start()
    way.kill_after(1)

    job.sections["source"]["kafka"]["bounded"] = True
    for n in (1, 2):
        job.send(records([n]))
        result = command("run", job.write())
        assert result.returncode == 0 and f"Finished {KEYS} records" in result.stderr, result.stderr
    job.check(3)
