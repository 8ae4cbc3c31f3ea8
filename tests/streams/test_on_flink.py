"""The change feed, SQL tables and tenants, through `flink-memory run` and the Python API."""

import json
import re

import pytest
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment

from flink_memory import (
    AgentsExecutionEnvironment,
    ColumnFacts,
    InputEvent,
    action,
)
from tests.flink.test_run_command import command, json_lines
from tests.streams.jobs import CUSTOMERS, change, read_lines, row, write_job, write_lines
from tests.support.feed import fold

pytestmark = pytest.mark.flink

EVENTS = [
    change("c", None, row(), 0),
    change("c", None, row("Lyon", tenant="globex"), 0),
    change("c", None, row("Brno", id=2), 1),
    change("u", row(), row("Graz"), 2),
    change("d", row("Brno", id=2), None, 3),
]


def table(name, columns, path, format="json"):
    options = f"'connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}'"
    if format == "json":
        options += ", 'json.timestamp-format.standard' = 'ISO-8601'"
    return f"CREATE TABLE {name} ({columns}) WITH ({options});"


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done


def test_a_tenants_keys_are_listed_exported_and_forgotten_and_the_next_run_announces_it(tmp_path):
    write_lines(tmp_path / "customers.jsonl", EVENTS)
    write_job(tmp_path, source=CUSTOMERS, changes={"path": "feed"})
    done = succeeded(command(tmp_path, "run"))

    assert done.stderr == "Finished 5 records: 0 outputs, 0 set aside, 5 changes, 0 model calls.\n"
    assert sorted(fold(read_lines(tmp_path / "feed")).values()) == ["Graz", "Lyon"]
    assert command(tmp_path, "keys", "--tenant", "acme").stdout == '["acme", 1]\n["acme", 2]\n'
    for whose in (["--tenant", "acme"], ['["acme", 1]']):
        assert [i["value"] for i in json_lines(command(tmp_path, "show", *whose, "--json").stdout)] == [
            "city: Graz"
        ]
    exported = command(tmp_path, "export", "--tenant", "acme").stdout
    assert "Porto" in exported and "Brno" in exported and "Lyon" not in exported

    succeeded(command(tmp_path, "forget", "--tenant", "acme", "--yes"))
    succeeded(command(tmp_path, "announce"))
    assert command(tmp_path, "keys").stdout == '["globex", 1]\n'
    write_lines(tmp_path / "customers.jsonl", [change("c", None, row("Oslo", tenant="initech"), 4)])
    succeeded(command(tmp_path, "run"))

    rows = read_lines(tmp_path / "feed")
    assert sorted(fold(rows).values()) == sorted(fold(rows[5:]).values()) == ["Lyon", "Oslo"]


def test_tables_are_a_source_and_sinks(tmp_path):
    write_lines(tmp_path / "customers.jsonl", EVENTS)
    (tmp_path / "plans.csv").write_text("acme,1,gold,2024-03-01 10:00:00\n")
    (tmp_path / "echo.py").write_text(
        "from flink_memory import OutputEvent\n"
        "def echo(event, ctx):\n"
        "    ctx.send_event(OutputEvent(event.input))\n"
    )
    columns = "tenant STRING, id INT, city STRING, tags ARRAY<STRING>"
    crm = {name: CUSTOMERS[name] for name in ("key", "facts")}
    crm["table"] = table("crm", columns, "customers.jsonl", "debezium-json")
    plans = table("plans", "tenant STRING, id INT, `plan` STRING, `since` TIMESTAMP(3)", "plans.csv", "csv")
    write_job(
        tmp_path,
        agents=[
            {"name": "a", "actions": [{"name": "echo", "function": "echo:echo", "listen_to": ["input"]}]}
        ],
        sources={"crm": crm, "plans": {"table": plans, "key": ["tenant", "id"], "time": "since"}},
        sink={"table": table("echoes", "`plan` STRING, id BIGINT, `since` TIMESTAMP_LTZ(3)", "echoes")},
        changes={"table": table("feed", "`value` STRING, kind STRING, event_time TIMESTAMP_LTZ(6)", "feed")},
        sinks={
            "cities": {
                "table": table("cities", "tenant STRING, city STRING", "cities", "debezium-json"),
                "query": "SELECT key_parts[1], `value` FROM facts",
            },
            "moves": {
                "table": table("moves", "was STRING, city STRING", "moves"),
                "query": "SELECT previous_value, `value` FROM changes WHERE kind = 'replaced'",
            },
        },
    )
    succeeded(command(tmp_path, "run"))

    assert read_lines(tmp_path / "echoes") == [{"plan": "gold", "id": 1, "since": "2024-03-01T10:00:00Z"}]
    assert len(read_lines(tmp_path / "feed")) == 5
    assert read_lines(tmp_path / "moves") == [{"was": "Porto", "city": "Graz"}]
    cities = []
    for event in read_lines(tmp_path / "cities"):
        cities.append(event["after"]) if event["op"] == "c" else cities.remove(event["before"])
    assert sorted(map(json.dumps, cities)) == [
        '{"tenant": "acme", "city": "Graz"}',
        '{"tenant": "globex", "city": "Lyon"}',
    ]


def test_check_names_a_mistake_in_a_table_without_its_password(tmp_path):
    write_lines(tmp_path / "customers.jsonl", EVENTS)
    ddl = "CREATE TABLE t (a STRING) WITH ('connector' = 'jdbc', 'url' = 'user:sesame@db')"
    write_job(tmp_path, source=CUSTOMERS, changes={"table": ddl})
    done = command(tmp_path, "check")

    assert done.returncode == 2
    assert re.search("FAILED +tables .*Could not find any factory for identifier 'jdbc'", done.stdout)
    assert "sesame" not in done.stdout + done.stderr


@action(InputEvent)
def learn(event, ctx):
    ColumnFacts("profile", ["city"]).apply(ctx.long_term_memory, event.input)


def test_in_python_the_feed_is_a_stream_and_the_facts_are_a_table_to_join(tmp_path):
    write_lines(tmp_path / "customers.jsonl", EVENTS)
    env = StreamExecutionEnvironment.get_execution_environment()
    env.set_parallelism(1)
    tables = StreamTableEnvironment.create(env)
    tables.execute_sql(
        table("crm", "tenant STRING, id INT, city STRING", tmp_path / "customers.jsonl", "debezium-json")
    )
    agents = AgentsExecutionEnvironment.get_execution_environment(env, tables)
    agents.load_yaml(write_job(tmp_path))
    builder = agents.from_table(tables.from_path("crm"), lambda row: (row.tenant, row.id)).apply(learn)
    tables.create_temporary_view("facts", builder.facts())
    joined = tables.sql_query(
        "SELECT country, key_parts[1] FROM facts "
        "JOIN (VALUES ('Graz', 'AT'), ('Porto', 'PT')) AS c (city, country) ON `value` = city"
    )
    tables.to_changelog_stream(joined).map(
        lambda row: note(tmp_path / "joined", [row.get_row_kind().name, *row])
    )
    builder.changes().map(lambda change: note(tmp_path / "part-0", change))
    agents.execute()

    assert {at[0]: value for at, value in fold(read_lines(tmp_path)).items()} == {
        ("acme", 1): "Graz",
        ("globex", 1): "Lyon",
    }
    joined = json_lines((tmp_path / "joined").read_text())
    assert [(kind in ("INSERT", "UPDATE_AFTER"), country) for kind, country, _ in joined] == [
        (True, "PT"),
        (False, "PT"),
        (True, "AT"),
    ]


def note(path, value):
    with path.open("a") as file:
        print(json.dumps(value), file=file)
