"""Avro through a table source. Maven fetches the format's jar, and fastavro writes the data."""

import io
import subprocess
from datetime import date, datetime, time, timezone
from decimal import Decimal
from importlib import metadata

import fastavro
import pytest

from flink_memory import MemoryClient
from flink_memory.flink.connector import MAVEN_PLUGIN
from tests.flink.test_run_command import command
from tests.streams.jobs import write_job
from tests.streams.test_on_flink import succeeded

pytestmark = pytest.mark.cluster

FIELDS = {
    "id": "long",
    "city": "string",
    "born": {"type": "int", "logicalType": "date"},
    "wakes": {"type": "int", "logicalType": "time-millis"},
    "credit": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
    "changed": {"type": "long", "logicalType": "timestamp-millis"},
}
SCHEMA = {
    "type": "record",
    "name": "record",
    "fields": [{"name": n, "type": ["null", t]} for n, t in FIELDS.items()],
}
COLUMNS = "id BIGINT, city STRING, born DATE, wakes TIME(3), credit DECIMAL(10, 2), changed TIMESTAMP(3)"


def customer(n, city, day):
    changed = datetime(2024, 3, day, tzinfo=timezone.utc)
    return dict(zip(FIELDS, (n, city, date(1990, 5, 17), time(8, 30), Decimal("12.5"), changed), strict=True))


def source(name, options):
    ddl = f"CREATE TABLE {name} ({COLUMNS}) WITH ({', '.join(f'{k!r} = {v!r}' for k, v in options.items())})"
    facts = {"set": "profile", "columns": ["city", "born", "wakes", "credit"]}
    return {"table": ddl, "key": "id", "time": "changed", "facts": facts}


def test_avro_files_and_messages_become_facts(tmp_path, broker):
    artifact = f"org.apache.flink:flink-sql-avro:{metadata.version('apache-flink')}"
    fetch = ["mvn", "-B", "-q", f"{MAVEN_PLUGIN}:copy", f"-Dartifact={artifact}", "-DoutputDirectory=."]
    subprocess.run(fetch, cwd=tmp_path, check=True)
    [jar] = tmp_path.glob("*.jar")
    with (tmp_path / "customers.avro").open("wb") as file:
        fastavro.writer(file, SCHEMA, [customer(1, "Porto", 1), customer(2, "Lyon", 1)])
    topic, message = broker.topic(), io.BytesIO()
    fastavro.schemaless_writer(message, SCHEMA, customer(1, "Graz", 2))
    broker.write(topic, [message.getvalue()])
    kafka = {"connector": "kafka", "topic": topic, "properties.bootstrap.servers": broker.address}
    kafka |= {"scan.startup.mode": "earliest-offset", "scan.bounded.mode": "latest-offset"}
    kafka |= {"properties.enable.metrics.push": "false"}
    for name, value in broker.PROPERTIES:
        kafka[f"properties.{name}"] = value.replace(
            "org.apache.", "org.apache.flink.kafka.shaded.org.apache."
        )
    job = write_job(
        tmp_path,
        flink={"pipeline.jars": jar.as_uri()},
        sources={
            "files": source("files", {"connector": "filesystem", "path": "customers.avro", "format": "avro"}),
            "messages": source("messages", kafka | {"format": "avro"}),
        },
    )
    succeeded(command(tmp_path, "run"))

    with MemoryClient.from_yaml(job) as client:
        for key, city in ((1, "Graz"), (2, "Lyon")):
            facts = {f.attribute: f.fact_value for f in client.for_key(key).get_memory_set("profile").get()}
            assert facts == {"city": city, "born": "1990-05-17", "wakes": "08:30:00", "credit": "12.5"}
