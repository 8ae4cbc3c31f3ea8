"""One key's row that a real connector would fail on stops no job."""

import json
import os
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.cluster.processes import maven_jar
from tests.cluster.test_delivery import table
from tests.flink.test_run_command import command
from tests.streams.jobs import read_lines, write_job, write_lines
from tests.streams.test_on_flink import succeeded

pytestmark = pytest.mark.cluster

JDBC = [
    "org.apache.flink:flink-connector-jdbc-core:4.0.0-2.0",
    "org.apache.flink:flink-connector-jdbc-postgres:4.0.0-2.0",
    "org.postgresql:postgresql:42.7.4",
]


def run(folder, people, ddl, **sections):
    write_lines(folder / "in.jsonl", [{"id": key, "notes": notes} for key, notes in people.items()])
    source = {"path": "in.jsonl", "key": "id", "facts": {"set": "profile", "columns": ["notes"]}}
    query = "SELECT `key`, LISTAGG(`value` || `value` || `value`) FROM facts GROUP BY `key`"
    sinks = {"people": {"table": ddl, "query": query}}
    write_job(folder, source=source, failures={"path": "failures"}, sinks=sinks, **sections)
    return command(folder, "run")


def errors(folder):
    return sorted(failure["error"] for failure in read_lines(folder / "failures"))


def test_a_row_that_is_too_large_for_its_topic_goes_on_without_its_large_value(tmp_path, broker):
    topic = broker.topic(1, {"max.message.bytes": "20000"})
    ddl = table(broker, topic, columns="id STRING, notes STRING, PRIMARY KEY (id) NOT ENFORCED")["table"]
    ddl = ddl.replace("'kafka'", "'upsert-kafka'").replace(
        "'format'", "'key.format' = 'json', 'value.format'"
    )
    people = {"ada": "x" * 5000, "bo": "x" * 7000, "cy": "\N{PARTY POPPER}" * 600}

    succeeded(run(tmp_path, people, ddl))

    rows = dict(json.loads(message.value()).values() for message in broker.read(topic))
    assert rows == {"ada": "x" * 15000, "bo": None, "cy": None}
    assert ["Its topic takes messages of at most" in error for error in errors(tmp_path)] == [True] * 2


@pytest.fixture
def postgres(tmp_path):
    """Gives a database with the table `people`, and runs a job that fills it."""
    if not (url := os.environ.get("POSTGRES_URL")):
        pytest.skip("needs a PostgreSQL: set POSTGRES_URL")
    server, name = urlsplit(url), f"people_{os.getpid()}"
    options = {
        "connector": "jdbc",
        "url": f"jdbc:postgresql://{server.hostname}:{server.port}{server.path}",
        "username": server.username,
        "password": server.password,
        "table-name": name,
        "sink.max-retries": "0",
    }
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    flink = {"pipeline.jars": [maven_jar(artifact).as_uri() for artifact in JDBC]}

    def fill(key_type, people):
        ddl = f"CREATE TABLE t (id {key_type}, notes STRING, PRIMARY KEY (id) NOT ENFORCED) WITH ({listed})"
        done = run(tmp_path, people, ddl, flink=flink)
        return done, dict(database.execute(f"SELECT * FROM {name}").fetchall())

    with psycopg.connect(url, autocommit=True) as database:
        database.execute(f"CREATE TABLE {name} (id VARCHAR(4) PRIMARY KEY, notes TEXT)")
        yield fill
        database.execute(f"DROP TABLE {name}")


def test_postgres_is_given_no_text_that_it_refuses(tmp_path, postgres):
    done, rows = postgres("VARCHAR(4)", {"adam": "a", "adams": "b", "b\0o": "c", "cy": "d\0e"})

    succeeded(done)
    assert rows == {"adam": "aaa", "cy": None}
    assert [error.partition(" Column ")[2] for error in errors(tmp_path)] == [
        "'id' takes at most 4 characters.",
        "'id' takes no character U+0000.",
        "'notes' takes no character U+0000.",
    ]


def test_a_databases_own_error_is_the_one_that_run_gives(postgres):
    done, _ = postgres("STRING", {"adams": "b"})

    assert done.returncode == 1 and "value too long for type character varying(4)" in done.stderr, done.stderr
