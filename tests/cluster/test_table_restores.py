"""Tables over the view `facts`, with Kafka: through restores, and as values are replaced."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from flink_memory import MemoryClient
from tests.cluster.processes import until
from tests.flink.test_run_command import command
from tests.streams.jobs import CUSTOMERS, change, read_lines, row, write_job, write_lines
from tests.streams.test_on_flink import succeeded
from tests.streams.test_tables import profiles, written

pytestmark = pytest.mark.cluster

IDS = range(4)


def send(broker, topic, n, day, **columns):
    broker.write(topic, [json.dumps(change("u", None, {"tenant": "acme", "id": n, **columns}, day)).encode()])


@contextmanager
def running(folder):
    process = subprocess.Popen([sys.executable, "-m", "flink_memory", "run", "job.yaml"], cwd=folder)
    try:
        yield lambda condition: until(lambda: condition() or process.poll() is not None, 90)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(60)


def rolling(name, **columns):
    sink = profiles(name, **columns)
    return sink | {"table": sink["table"].replace("WITH (", "WITH ('sink.rolling-policy.file-size' = '1b', ")}


def latest(folder):
    rows = {(e["after"] or e["before"])["id"]: e["after"] for e in read_lines(folder)}
    return {key: (row["city"], row["plan"]) for key, row in rows.items() if row}


def test_a_new_view_a_backfill_and_a_new_query_are_taken_up_at_a_restore(tmp_path, broker):
    topic, table = broker.topic(), tmp_path / "profiles"
    source = {name: CUSTOMERS[name] for name in ("format", "key")} | broker.endpoint(topics=[topic])
    sections = {
        "source": source | {"facts": {"set": "profile", "columns": ["city", "plan"]}},
        "flink": {"parallelism.default": 2, "execution.checkpointing.interval": "500ms"},
        "changes": {"path": "feed"},
    }
    write_job(tmp_path, **sections)
    for n in IDS:
        send(broker, topic, n, 0, city="Porto", plan="pro")
    with running(tmp_path) as wait_for:
        wait_for(lambda: len(read_lines(tmp_path / "feed")) == 8)

    job = write_job(tmp_path, **sections, sinks={"profiles": rolling("profiles", city="{}", plan="{}")})
    send(broker, topic, 0, 1, city="Graz", plan="pro")
    wanted = {str(n): ("Porto" if n else "Graz", "pro") for n in IDS}
    with running(tmp_path) as wait_for:
        wait_for(lambda: latest(table) == wanted)
    assert latest(table) == wanted

    write_lines(
        tmp_path / "old.jsonl",
        [change("u", None, {"tenant": "acme", "id": 1, "city": "Porto", "plan": "gold"}, 2)],
    )
    with MemoryClient.from_yaml(job) as client:
        client.for_key(("acme", 2)).forget()
    succeeded(command(tmp_path, "run", "--input", tmp_path / "old.jsonl"))
    send(broker, topic, 1, 3, city="Oslo")
    wanted = {"0": ("Graz", "pro"), "1": ("Oslo", "gold"), "3": ("Porto", "pro")}
    with running(tmp_path) as wait_for:
        wait_for(lambda: latest(table) == wanted)

    assert latest(table) == wanted
    assert all(None not in values for key in wanted for values in written(table)[key])
    assert [r["kind"] for r in read_lines(tmp_path / "feed")].count("added") == 8
    assert len(read_lines(tmp_path / "feed")) == 12

    sections["flink"]["execution.state-recovery.ignore-unclaimed-state"] = True
    sinks = {
        name: rolling(name, city="{}", plan="{}", **more)
        for name, more in (("profiles", {}), ("wide", {"diet": "{}"}))
    }
    write_job(tmp_path, **sections, sinks=sinks)
    send(broker, topic, 1, 4, city="Lima")
    wanted["1"] = ("Lima", "gold")
    with running(tmp_path) as wait_for:
        wait_for(lambda: latest(table) == latest(tmp_path / "wide") == wanted)
    assert latest(table) == latest(tmp_path / "wide") == wanted


def test_a_table_of_attributes_deletes_no_row_to_replace_its_value(tmp_path, broker):
    topic, cities = broker.topic(), ["Porto", "Graz", "Oslo"]
    write_lines(
        tmp_path / "customers.jsonl", [change("u", None, row(c), day) for day, c in enumerate(cities)]
    )
    options = {"connector": "upsert-kafka", "topic": topic, "key.format": "json", "value.format": "json"}
    properties = {
        "bootstrap.servers": broker.address,
        "enable.metrics.push": "false",
        **dict(broker.PROPERTIES),
    }
    for name, value in properties.items():
        options[f"properties.{name}"] = value.replace(
            "org.apache.", "org.apache.flink.kafka.shaded.org.apache."
        )
    columns = "k STRING, a STRING, v STRING, PRIMARY KEY (k, a) NOT ENFORCED"
    ddl = f"CREATE TABLE t ({columns}) WITH ({', '.join(f'{k!r} = {v!r}' for k, v in options.items())})"
    sink = {"table": ddl, "query": "SELECT `key`, attribute, `value` FROM facts"}
    write_job(tmp_path, source=CUSTOMERS, sinks={"attributes": sink})
    succeeded(command(tmp_path, "run"))

    assert [message.value() and json.loads(message.value())["v"] for message in broker.read(topic)] == cities
