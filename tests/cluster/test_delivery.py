"""What a job's Kafka sinks deliver with their default settings."""

import base64
import gzip
import json
import random
import re
import time

import pytest
from pyflink.java_gateway import get_gateway

from flink_memory.config.job_file import JobFile
from flink_memory.flink import sinks
from flink_memory.flink.connectors import kafka
from flink_memory.flink.job import build
from flink_memory.flink.starting import sinks_name
from tests.cluster.jobs import FREQUENT, records
from tests.cluster.processes import Broker, command, until

pytestmark = pytest.mark.cluster

AGENT = """
from flink_memory import OutputEvent

def act(event, ctx):
    record = event.input
    if "bad" in record:
        raise ValueError("This record is bad.")
    ctx.long_term_memory.get_or_create_memory_set("notes").add(record["note"])
    note = record["note"][:10] * record.get("times", 1)
    ctx.send_event(OutputEvent({"note": note, "at": ctx.timestamp}, sink=record.get("to")))
"""


def table(broker, topic, jaas=Broker.JAAS, columns="`user` STRING, n INT, note STRING", **properties):
    properties = dict(Broker.PROPERTIES) | {"bootstrap.servers": broker.address, **properties}
    options = {f"properties.{key}": value for key, value in (properties | {"sasl.jaas.config": jaas}).items()}
    options |= {"connector": "kafka", "topic": topic, "format": "json"}
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return {"table": f"CREATE TABLE t{topic} ({columns}) WITH ({listed})"}


def entries(broker, topic, limit):
    """A topic's entries, put together as the reference says."""
    found, parts = [], {}
    for message in broker.read(topic):
        assert len(message.value()) < limit
        entry = json.loads(message.value())
        if overflow := entry.get("overflow"):
            so_far = parts.setdefault(overflow["id"], {}) | {overflow["part"]: overflow["data"]}
            parts[overflow["id"]] = so_far
            if len(so_far) < overflow["parts"]:
                continue
            data = base64.b64decode("".join(so_far[number] for number in sorted(so_far)))
            entry = json.loads(gzip.decompress(data))
        found.append(entry)
    return found


def test_nothing_too_large_for_a_topic_stops_the_job_or_is_lost(broker, job, tmp_path):
    job.on_kafka(broker)
    (job.folder / "noting.py").write_text(AGENT)
    job.action["function"] = "noting:act"
    job.options["error-handling-strategy"] = "dead-letter"
    job.settings = FREQUENT
    small = {"max.message.bytes": "20000"}
    failures, changes, rows = broker.topic(1), broker.topic(2, small), broker.topic(1, small)
    compacted = broker.topic(1, {"cleanup.policy": "compact"})
    (tmp_path / "jaas").write_text(Broker.JAAS + "\n")

    def endpoint(jaas, **settings):
        return broker.endpoint(properties=dict(Broker.PROPERTIES) | {"sasl.jaas.config": jaas}, **settings)

    job.sections |= {
        "source": endpoint("${secret:LOGIN}", topics=[job.input], bounded=True) | {"key": "user"},
        "sink": endpoint(f"${{secret:{tmp_path}/jaas}}", topic=job.output, key="note"),
        "failures": endpoint(Broker.JAAS.replace("sesame", "${WORD}"), topic=failures),
        "changes": broker.endpoint(topic=changes),
        "sinks": {
            "rows": table(broker, rows, "${LOGIN}"),
            "latest": broker.endpoint(topic=compacted, key="missing"),
        },
    }
    noise = "".join(random.Random(1).choices([chr(n) for n in range(93, 127)], k=1_048_300))
    refused = [
        {"user": "ada", "bad": noise},
        {"user": "ada", "note": "half as key", "times": 60_000},
        {"user": "ada", "note": "a long row", "times": 2_000, "to": "rows"},
        {"user": "ada", "note": "no key", "to": "latest"},
    ]
    taken = [{"user": "ada", "note": noise[:90_000]}, {"user": "ada", "note": "row", "to": "rows"}]
    framed = b"\0\0\0\0\7" + json.dumps({"user": "bo", "note": "framed"}).encode()
    then = (int(time.time()) - 3 * 86_400) * 1000
    broker.write(job.input, [*refused, None, *taken, framed], partition=0, timestamp=then)

    result = command("run", job.write(), LOGIN=Broker.JAAS, WORD="sesame")

    assert result.returncode == 0, result.stderr
    failed = entries(broker, failures, 1 << 20)
    assert [failure["record"] for failure in failed] == refused
    for failure, words in zip(
        failed, ("is bad", "takes 1,048,448", "takes 19,872", "compacted"), strict=True
    ):
        assert words in failure["error"]
    notes = sorted(row["value"] for row in entries(broker, changes, 20_000))
    assert notes == sorted([noise[:90_000], "row", "framed"])
    outputs = {(output["note"], output["at"]) for output in entries(broker, job.output, 1 << 20)}
    assert outputs == {(noise[:10], then), ("framed", then)}
    assert [row["note"] for row in entries(broker, rows, 20_000)] == ["row"]


def test_a_table_on_kafka_is_given_nothing_too_large_for_its_topic(broker, job):
    bad = ['"' * 9_000, "f" + random.Random(0).randbytes(40_000).hex()]
    given = [*({"bad": text} for text in bad), *({"note": n * "x"} for n in (30_000, 3))]
    job.on_files([{"user": "ada"} | record for record in given])
    (job.folder / "noting.py").write_text(AGENT)
    job.action["function"] = "noting:act"
    job.options["error-handling-strategy"] = "dead-letter"
    del job.sections["source"]["time"]
    failures, changes = (broker.topic(1, {"max.message.bytes": "20000"}) for _ in range(2))
    overflow = "overflow ROW<id STRING, part INT, parts INT, data STRING>"
    job.sections["failures"] = table(broker, failures, columns=f"record STRING, {overflow}")
    job.sections["changes"] = table(broker, changes, columns="`value` STRING")

    result = command("run", job.write())

    assert result.returncode == 0, result.stderr
    assert entries(broker, changes, 20_000) == [{"value": "xxx"}]
    failed = [entry["record"] for entry in entries(broker, failures, 20_000)]
    assert sorted(record.get("bad") or record["value"] for record in failed) == [*bad, "x" * 30_000]


def test_a_password_in_a_login_may_have_any_character(broker, job):
    job.on_kafka(broker)
    job.settings = FREQUENT
    login = Broker.JAAS.replace("ada", "bo").replace("sesame", "${WORD}")
    job.sections["source"]["kafka"]["bounded"] = True
    job.sections["source"]["kafka"]["properties"]["sasl.jaas.config"] = login
    job.sections["sink"] = table(broker, job.output, login)
    job.send(records([0], ["ada"]))

    result = command("run", job.write(), WORD=Broker.ODD_PASSWORD)

    assert result.returncode == 0, result.stderr
    assert numbers(job) == [0]


def write_with(job, properties, kind="kafka"):
    job.sections["sink"] = (
        table(job.broker, job.output, **properties)
        if kind == "table"
        else job.broker.endpoint(topic=job.output, properties=dict(Broker.PROPERTIES) | properties)
    )


def numbers(job, isolation="read_committed"):
    return [json.loads(message.value())["n"] for message in job.broker.read(job.output, isolation)]


def start_with_an_open_transaction(flink, broker, job, properties, kind="kafka"):
    flink.resize(1)
    job.on_kafka(broker)
    job.output, job.settings["parallelism.default"] = broker.topic(1), 1
    write_with(job, properties, kind)
    job.start(flink)
    job.send(records([0], ["ada"]))
    until(lambda: numbers(job, "read_uncommitted"))


def test_no_checkpoint_completes_on_a_transaction_that_has_timed_out(flink, broker, job):
    start_with_an_open_transaction(flink, broker, job, {"transaction.timeout.ms": 1000})
    broker.write(job.output, [b'{"n": -1}'])
    until(lambda: numbers(job) == [-1])  # The transaction before it has ended.

    flink.send("POST", f"/jobs/{job.id}/checkpoints", {})

    assert "Nothing is lost" in until(job.failures)[0]
    until(lambda: numbers(job, "read_uncommitted") == [0, -1, 0])
    assert job.get("/checkpoints")["latest"]["completed"] is None


@pytest.mark.parametrize("kind", ["kafka", "table"])
def test_a_transaction_that_is_aborted_before_its_checkpoint_is_written_again(flink, broker, job, kind):
    start_with_an_open_transaction(flink, broker, job, {}, kind)
    file = JobFile.load(job.path, import_actions=False)
    prefix = sinks.transactions_prefix(sinks_name(file), file.plan(), "sink", job.output, None)
    broker.fence(f"{prefix}-0-{0 if kafka.can_pool() else 1}")
    job.send(records(range(1, 200), ["ada"]))

    assert "TaskExecutor is shutting down" not in until(job.failures)[0]
    until(lambda: numbers(job, "read_uncommitted")[-1:] == [199])
    until(lambda: job.checkpoint() and numbers(job) == list(range(200)))


@pytest.mark.parametrize("kind", ["kafka", "table"])
def test_a_fenced_transaction_fails_the_job_until_its_loss_is_accepted(flink, broker, job, kind):
    def failed():
        return job.get()["state"] == "FAILED" and "Kafka has aborted a transaction" in job.failures()[0]

    start_with_an_open_transaction(flink, broker, job, {}, kind)
    file = JobFile.load(job.path, import_actions=False)
    prefix = sinks.transactions_prefix(sinks_name(file), file.plan(), "sink", job.output, None)
    # A pooled id ends with 0, and any other with its checkpoint's number.
    broker.fence(f"{prefix}-0-{0 if kafka.can_pool() else 1}")

    flink.send("POST", f"/jobs/{job.id}/checkpoints", {})
    until(failed)
    checkpoint = job.get("/checkpoints")["latest"]["completed"]["external_path"]
    job.submit(flink, "--from-savepoint", checkpoint, "--detach")
    until(failed)
    [lost] = broker.read(job.output, "read_uncommitted")
    assert f"One of them is in partition 0 at offset {lost.offset()}." in job.failures()[0]

    # With this change the checkpoint does not fit, and the store alone must not let the job go on.
    job.sections["source"]["kafka"]["bounded"] = True
    refusal = job.submit(flink).stderr
    assert re.search(r"middle of a commit(.|\n)*`bounded`", refusal), refusal
    del job.sections["source"]["kafka"]["bounded"]

    write_with(job, {"flink-memory.allow-lost-transactions": "true"}, kind)
    job.start(flink, "--from-savepoint", checkpoint)
    job.send(records([1], ["ada"]))
    until(lambda: job.checkpoint() and numbers(job) == [1])

    job.send(records([2], ["ada"]))
    until(lambda: numbers(job, "read_uncommitted") == [0, 1, 2])
    for number in range(job.get("/checkpoints")["latest"]["completed"]["id"] + 2):
        broker.fence(f"{prefix}-0-{number}")
    flink.send("POST", f"/jobs/{job.id}/checkpoints", {})
    until(failed)
    job.submit(flink, "--detach")
    until(failed)
    assert "allow-lost-transactions: again." in job.failures()[0]

    write_with(job, {"flink-memory.allow-lost-transactions": "again"}, kind)
    job.start(flink)
    job.send(records([3], ["ada"]))
    until(lambda: job.checkpoint() and numbers(job) == [1, 3])


def test_the_job_graph_holds_no_credential_from_a_variable(job, monkeypatch):
    monkeypatch.setenv("V", "hunter2")
    topic = {"bootstrap-servers": "127.0.0.1:1", "properties": {"sasl.jaas.config": "${V}"}}
    options = "'properties.bootstrap.servers' = '127.0.0.1:1', 'properties.ssl.key.password' = '${V}'"
    ddl = f"CREATE TABLE %s (k STRING) WITH ('connector'='kafka', 'topic'='t', 'format'='json', {options}%s)"
    job.store = {"url": "http://127.0.0.1:1", "api_key": "${V}"}
    job.action["config"]["token"] = "${V}"
    job.sections = {
        "source": {"table": ddl % ("a", ", 'scan.startup.mode' = 'earliest-offset'"), "key": "k"},
        "sink": {"table": ddl % ("b", "")},
        "failures": {"kafka": topic | {"topic": "failed"}},
    }
    file = JobFile.load(job.write())

    env = build(file, file.plan(), file.flink, None, None, None)

    graph = env._generate_stream_graph(False, "job").getJobGraph()
    stored = get_gateway().jvm.org.apache.flink.util.InstantiationUtil.serializeObject(graph)
    assert b"hunter2" not in stored and stored.count(b"${flink-memory:V}") >= 3
