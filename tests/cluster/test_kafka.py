"""`flink-memory run` against a real broker."""

import json
import sys
import time

import psutil
import pytest
from filelock import FileLock

from tests.cluster.jobs import FREQUENT, USERS, records
from tests.cluster.processes import command, kill, spawn, until

pytestmark = pytest.mark.cluster


def test_malformed_messages_go_to_the_failure_topic_with_their_place(broker, job):
    job.on_kafka(broker)
    failures = broker.topic(1)
    source = job.sections["source"]["kafka"]
    source |= {"bounded": True, "group": "readers", "start": {0: 1}}
    job.sections["failures"] = broker.endpoint(topic=failures)
    job.options["error-handling-strategy"] = "dead-letter"
    job.settings = FREQUENT
    first, second, third = records(range(3), ["ada"])
    messages = [b"before the start", first, b"{broken", b"", b'{"user": "ada"}', None, second]
    broker.write(job.input, messages, partition=0)

    result = command("run", job.write())

    assert result.returncode == 0, result.stderr
    job.check(2, ["ada"])
    failed = [json.loads(message.value()) for message in broker.read(failures)]
    assert [failure["record"] for failure in failed] == ["{broken", "", '{"user": "ada"}']
    for offset, failure in enumerate(failed, 2):
        assert f"Topic {job.input}, partition 0, offset {offset}: " in failure["error"]
    # Dated by the events, years ago, they would be past the topic's retention.
    assert all(message.timestamp()[1] / 1000 > time.time() - 3600 for message in broker.read(job.output))

    source["start"] = "committed"
    broker.write(job.input, [third], partition=0)
    result = command("run", job.write())

    assert result.returncode == 0, result.stderr
    assert [attempt["n"] for attempt in job.attempts()] == [0, 1, 2]
    assert len(broker.read(failures)) == 3


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("sesame", "barley", "Invalid username or password"),
        ("password=", "barley ", "sasl.jaas.config cannot be read"),
        ("TOPIC", "chats", "has no topic 'chats'"),
    ],
)
def test_a_mistake_in_the_source_is_named_before_the_job_starts(broker, job, right, wrong, message):
    job.on_kafka(broker)
    job.path.write_text(job.write().read_text().replace(right.replace("TOPIC", job.input), wrong))

    result = command("run", job.path)

    assert result.returncode == 2
    assert message in result.stderr
    assert "barley" not in result.stderr and "sesame" not in result.stderr


def test_a_local_run_of_a_topic_resumes_at_its_offsets(broker, job):
    job.on_kafka(broker)
    job.settings, checkpoints = {}, ".flink-memory/runs/*/*/checkpoints/*/chk-*"
    job.sections["sink"] = {"path": "out"}
    for count in (2, 4):
        job.send(records([count - 2, count - 1]))
        process = spawn([sys.executable, "-m", "flink_memory", "run", job.write()], job.folder / "said")
        until(lambda count=count: len(job.outputs()) >= count * len(USERS))
        seen = set(job.folder.glob(checkpoints))
        # By the next checkpoint, the memory has been committed as well as the outputs.
        until(lambda seen=seen: set(job.folder.glob(checkpoints)) - seen)
        for member in psutil.Process(process.pid).children(recursive=True):
            member.kill()
        kill(process)
        with FileLock(job.folder / "memory" / "store.lock", timeout=60):
            pass  # The JVM has ended.
    assert "Resuming the interrupted run" in (job.folder / "said").read_text()
    job.check(4)
