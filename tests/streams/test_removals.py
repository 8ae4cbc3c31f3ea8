"""What clients remove between two runs leaves the tables, though the second run starts with no state."""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime, timezone

import pytest
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.table import StreamTableEnvironment

from flink_memory import AgentsExecutionEnvironment, Fact, JobFailedError, MemoryClient
from tests.cluster.processes import Broker
from tests.flink.test_run_command import command, json_lines
from tests.streams.jobs import CUSTOMERS, change, read_lines, row, write_job, write_lines
from tests.streams.test_on_flink import learn, note, succeeded, table
from tests.support.feed import fold

pytestmark = pytest.mark.flink

WHO = "key_parts[1] || key_parts[2]"
CITY = "MAX(`value`) FILTER (WHERE attribute = 'city')"
#: By name: the columns, how many of them are the primary key, the query, and the same in Python.
TABLES = {
    "all_facts": (
        "who STRING, s STRING, id STRING, v STRING NOT NULL, size INT NOT NULL",
        3,
        f"SELECT {WHO}, `set`, id, `value`, CHAR_LENGTH(`value`) FROM facts",
        lambda facts: [(f.who, f.set, f.id, f.value, len(f.value)) for f in facts],
    ),
    "cities": (
        "who STRING, city STRING",
        1,
        f"SELECT {WHO}, `value` FROM facts WHERE attribute = 'city' AND `set` <> 'a ], value'",
        lambda facts: [(f.who, f.value) for f in facts if f.attribute == "city"],
    ),
    "own": (
        "who STRING, id STRING, v STRING",
        2,
        f"SELECT {WHO}, id, `value` FROM facts WHERE subject = 'user' AND `set` = 'rare'",
        lambda facts: [(f.who, f.id, f.value) for f in facts if (f.subject, f.set) == ("user", "rare")],
    ),
    "mias": (
        "who STRING, v STRING",
        1,
        f"SELECT {WHO}, `value` FROM facts WHERE subject = 'Mia'",
        lambda facts: [(f.who, f.value) for f in facts if f.subject == "Mia"],
    ),
    "others": (
        "who STRING, v STRING",
        1,
        f"SELECT {WHO}, `value` FROM facts WHERE subject <> 'user'",
        lambda facts: [(f.who, f.value) for f in facts if f.subject != "user"],
    ),
    "homes": (
        "who STRING, city STRING NOT NULL",
        1,
        f"SELECT {WHO}, {CITY} FROM facts WHERE attribute = 'city' GROUP BY {WHO}",
        lambda facts: [(f.who, f.value) for f in facts if f.attribute == "city"],
    ),
    "sizes": (
        "who STRING, s STRING, n BIGINT",
        2,
        f"SELECT {WHO}, `set`, COUNT(*) FROM facts GROUP BY {WHO}, `set`",
        lambda facts: counted((f.who, f.set) for f in facts),
    ),
    "tallies": (
        "a STRING, n BIGINT",
        1,
        "SELECT attribute, COUNT(*) FROM facts GROUP BY attribute",
        lambda facts: counted((f.attribute,) for f in facts),
    ),
    "by_value": (
        "who STRING, v STRING",
        2,
        f"SELECT {WHO}, COALESCE(UPPER(`value`), 'none') FROM facts",
        lambda facts: [(f.who, f.value.upper()) for f in facts],
    ),
    "in_porto": (
        "who STRING",
        1,
        f"SELECT {WHO} FROM facts WHERE `value` = 'Porto'",
        lambda facts: [(f.who,) for f in facts if f.value == "Porto"],
    ),
    "rich": (
        "who STRING",
        1,
        f"SELECT {WHO} FROM facts GROUP BY {WHO} HAVING COUNT(*) > 3",
        lambda facts: [(who,) for who, n in counted((f.who,) for f in facts) if n > 3],
    ),
    "joined": (
        "who STRING, id STRING",
        2,
        f"SELECT {WHO}, id FROM facts JOIN (VALUES ('city'), ('pet')) AS t (a) ON attribute = a",
        lambda facts: [(f.who, f.id) for f in facts if f.attribute in ("city", "pet")],
    ),
}
KEYS = [*(("acme", n) for n in range(8)), ("gone", 0)]
#: Whose rows each table cannot find: the value was erased, or the subject too, or other facts decide.
ERASED, ENDED = {"acme0", "acme1", "acme2", "acme7", "gone0"}, {"acme3", "acme4", "acme5"}
REPORTED = {
    "mias": {"acme0", "acme1", "gone0"},
    "by_value": ERASED,
    "in_porto": ERASED,
    "rich": ERASED | ENDED,
    "joined": ERASED | ENDED,
}
MINI_BATCH = {
    "table.exec.mini-batch.enabled": True,
    "table.exec.mini-batch.allow-latency": "1s",
    "table.exec.mini-batch.size": 1000,
}


class Known:
    def __init__(self, key, set_name, item):
        self.who, self.set, self.id = f"{key[0]}{key[1]}", set_name, item.id
        self.subject, self.attribute, self.value = item.subject, item.attribute, item.fact_value


def counted(groups):
    return [(*group, n) for group, n in Counter(groups).items()]


def sink(name):
    columns, size, query, _ = TABLES[name]
    key = ", ".join(column.split()[0] for column in columns.split(", ")[:size])
    ddl = table(name, f"{columns}, PRIMARY KEY ({key}) NOT ENFORCED", name, "debezium-json")
    return {"table": ddl, "query": query}


def stored(client):
    return [
        Known(key, name, item)
        for key in [*KEYS, ("acme", 9)]
        for name in client.for_key(key).list_memory_sets()
        for item in client.for_key(key).get_memory_set(name).get()
    ]


def apply(rows, name, events):
    """As a database would. Returns the keys that were deleted."""
    deleted = set()
    for event in events:
        values = tuple((event["after"] or event["before"]).values())
        key = values[: TABLES[name][1]]
        if event["after"]:
            rows[key] = values
        else:
            rows.pop(key, None)
            deleted.add(key)
    return deleted


def remove(client):
    def profile(n):
        return client.for_key(("acme", n)).get_memory_set("profile")

    def city(n):
        return next(fact.id for fact in profile(n).get() if fact.attribute == "city")

    client.for_key(("acme", 0)).forget()
    client.for_key(("acme", 1)).delete_memory_set("rare")
    profile(2).delete(city(2))
    profile(3).retract("city")
    profile(4).add(Fact("city", "Graz"))
    profile(5).update(city(5), "Lima")
    profile(6).add(Fact("brief", "never announced"))
    profile(6).delete([fact.id for fact in profile(6).get() if fact.attribute == "brief"])
    profile(7).delete()
    client.forget_tenant("gone")


@pytest.mark.parametrize(
    "flink",
    [
        {"parallelism.default": 2},
        MINI_BATCH,
        MINI_BATCH
        | {"table.optimizer.agg-phase-strategy": "ONE_PHASE", "pipeline.operator-chaining.enabled": False},
    ],
    ids=["plain", "mini-batch", "one phase"],
)
def test_each_table_loses_exactly_the_removed_rows_or_is_named_in_the_failure_output(tmp_path, flink):
    write_lines(tmp_path / "customers.jsonl", [change("c", None, row(tenant=t, id=n), 0) for t, n in KEYS])
    sinks = {name: sink(name) for name in TABLES}
    job = write_job(tmp_path, flink=flink, source=CUSTOMERS, failures={"path": "failures"}, sinks=sinks)
    at = datetime(2023, 1, 1, tzinfo=timezone.utc)
    with MemoryClient.from_yaml(job) as client:
        for key in KEYS:
            facts = [Fact("pet", "cat"), Fact("age", "7", subject="Mia"), Fact(f"only_{key[1]}", "yes")]
            client.for_key(key).get_memory_set("rare").add(facts, at=at)
    succeeded(command(tmp_path, "run"))
    tables = {name: {} for name in TABLES}
    for name, rows in tables.items():
        apply(rows, name, read_lines(tmp_path / name))
        (tmp_path / name).rename(tmp_path / f"first {name}")
    with MemoryClient.from_yaml(job) as client:
        before = stored(client)
        remove(client)
    assert {name: set(rows.values()) for name, rows in tables.items()} == {
        name: set(oracle(before)) for name, (*_, oracle) in TABLES.items()
    }

    write_lines(tmp_path / "customers.jsonl", [change("c", None, row("Oslo", id=9), 1)])
    succeeded(command(tmp_path, "run"))

    with MemoryClient.from_yaml(job) as client:
        after = stored(client)
    failures = read_lines(tmp_path / "failures")
    reported = {name: set() for name in TABLES}
    for failure in failures:
        for stale in failure["record"]:
            reported[stale["table"]].add("".join(map(str, failure["key"])))
    assert {name: keys for name, keys in reported.items() if keys} == REPORTED
    assert [f["record"] for f in failures if f["key"] == ["acme", 3]] == [
        [{"table": name, "set": "profile"} for name in ("joined", "rich")]
    ]
    for name, (_, size, _, oracle) in TABLES.items():
        rows, wanted, events = tables[name], set(oracle(after)), read_lines(tmp_path / name)
        deleted = apply(rows, name, events)
        assert wanted <= set(rows.values()), name
        assert {who for who, *_ in set(rows.values()) - wanted} <= reported[name], name
        if name != "tallies":  # Its counts rise as the keys are filled.
            assert {tuple(e["after"].values()) for e in events if e["after"]} <= wanted, name
        if name == "homes":
            assert deleted.isdisjoint(values[:size] for values in wanted)


def two_runs(folder, between, **sections):
    """Two customers of Porto, then a call with the job file, and then a start with no state."""
    write_lines(folder / "customers.jsonl", [change("c", None, row(id=n), 0) for n in (1, 2)])
    job = write_job(folder, source=CUSTOMERS, failures={"path": "failures"}, **sections)
    succeeded(command(folder, "run"))
    between(job)
    write_lines(folder / "customers.jsonl", [change("c", None, row("Oslo", id=9), 1)])
    succeeded(command(folder, "run"))
    return [(failure["key"], failure["record"]) for failure in read_lines(folder / "failures")]


def forget_one_and_move_the_other(job):
    succeeded(command(job.parent, "forget", '["acme", 1]', "--yes"))
    with MemoryClient.from_yaml(job) as client:
        client.for_key(("acme", 2)).get_memory_set("profile").add(Fact("city", "Graz"))


def test_a_table_with_no_primary_key_needs_the_whole_row(tmp_path):
    queries = {"names": "attribute", "towns": "`value`"}
    sinks = {
        name: {
            "table": table(name, "who STRING, what STRING", name, "debezium-json"),
            "query": f"SELECT {WHO}, {column} FROM facts",
        }
        for name, column in queries.items()
    }
    failures = two_runs(tmp_path, forget_one_and_move_the_other, sinks=sinks)

    def left(name):
        rows = []
        for event in read_lines(tmp_path / name):
            rows.append(event["after"]) if event["after"] else rows.remove(event["before"])
        return sorted(tuple(row.values()) for row in rows)

    assert left("names") == [("acme2", "city"), ("acme9", "city")]
    assert left("towns") == [("acme1", "Porto"), ("acme2", "Graz"), ("acme9", "Oslo")]
    assert failures == [(["acme", 1], [{"table": "towns", "set": "profile"}])]


def test_a_programs_group_is_deleted_and_its_other_reader_is_reported(tmp_path):
    job = write_job(tmp_path)

    def run(city):
        env = StreamExecutionEnvironment.get_execution_environment()
        env.set_parallelism(1)
        tables = StreamTableEnvironment.create(env)
        agents = AgentsExecutionEnvironment.get_execution_environment(env, tables)
        agents.load_yaml(job)
        people = tables.from_elements([(city.lower(), city)], ["who", "city"])
        builder = agents.from_table(people, lambda row: row.who).apply(learn)
        tables.create_temporary_view("facts", builder.facts())
        for name, query in (
            ("groups", f"SELECT `key`, {CITY} FROM facts GROUP BY `key`"),
            ("rows", "SELECT `key`, id FROM facts"),
        ):
            tables.to_changelog_stream(tables.sql_query(query)).map(
                lambda row, name=name: note(tmp_path / name, [row.get_row_kind().name, row[0]])
            )
        builder.failures().map(lambda failure: note(tmp_path / "failures", failure["record"]))
        agents.execute()

    run("Porto")
    with MemoryClient.from_yaml(job) as client:
        client.for_key("porto").forget()
    run("Oslo")

    groups, rows, failures = (json_lines((tmp_path / n).read_text()) for n in ("groups", "rows", "failures"))
    assert sorted(groups) == [["DELETE", "porto"], ["INSERT", "oslo"], ["INSERT", "porto"]]
    assert rows == [["INSERT", "porto"], ["INSERT", "oslo"]]
    assert failures == [[{"table": "a reader of facts", "set": "profile"}]]


def test_a_programs_tables_go_by_their_keys_and_one_that_keeps_a_row_needs_a_failure_output(tmp_path):
    job = write_job(tmp_path)

    def run(*cities, reads_failures=False):
        env = StreamExecutionEnvironment.get_execution_environment()
        env.set_parallelism(1)
        tables = StreamTableEnvironment.create(env)
        tables.get_config().set("table.exec.sink.require-on-conflict", "false")
        agents = AgentsExecutionEnvironment.get_execution_environment(env, tables)
        agents.load_yaml(job)
        people = tables.from_elements([(f"of {city}", city) for city in cities], ["who", "city"])
        builder = agents.from_table(people, lambda row: row.who).apply(learn)
        tables.create_temporary_view("facts", builder.facts())
        inserts = tables.create_statement_set()
        for key, zone in (("who", "CHAR_LENGTH({})"), ("district", "CAST({} AS INT)")):
            columns = f"who STRING, district INT, PRIMARY KEY ({key}) NOT ENFORCED"
            tables.execute_sql(table(f"by_{key}", columns, tmp_path / key, "debezium-json"))
            inserts.add_insert_sql(
                f"INSERT INTO by_{key} SELECT `key`, {zone.format(CITY)} FROM facts GROUP BY `key`"
            )
        inserts.attach_as_datastream()
        if reads_failures:
            builder.failures().map(lambda failure: note(tmp_path / "failures", failure["record"]))
        agents.execute()

    run("0", "7")
    with MemoryClient.from_yaml(job) as client:
        client.for_key("of 7").get_memory_set("profile").add(Fact("pet", "cat"))
        client.for_key("of 7").forget()
    with pytest.raises(JobFailedError, match=r"call failures\(\)"):
        run("8")
    run("8", reads_failures=True)

    by_who, by_district = (
        [event["before"]["who"] for event in read_lines(tmp_path / key) if not event["after"]]
        for key in ("who", "district")
    )
    assert (by_who, by_district) == (["of 7"], [])
    assert json_lines((tmp_path / "failures").read_text()) == [[{"table": "by_district", "set": "profile"}]]


def test_a_notice_of_format_1_is_announced_and_its_tables_are_named(tmp_path, releases):
    def forget_as_released(job):
        script = (
            "import sys; from flink_memory import MemoryClient\n"
            "with MemoryClient.from_yaml(sys.argv[1]) as client:\n"
            "    client.for_key(('acme', 1)).forget()\n"
            "    client.for_key(('acme', 2)).get_memory_set('profile').retract('city')"
        )
        subprocess.run([sys.executable, "-c", script, job], cwd=releases(2), check=True)

    failures = two_runs(
        tmp_path, forget_as_released, changes={"path": "feed"}, sinks={"cities": sink("cities")}
    )

    assert list(fold(read_lines(tmp_path / "feed")).values()) == ["Oslo"]
    assert sorted(failures, key=str) == [
        (["acme", 1], [{"table": "cities", "set": None}]),
        (["acme", 2], [{"table": "cities", "set": "profile"}]),
    ]


@pytest.mark.cluster
def test_an_upsert_table_deletes_no_row_that_a_new_fact_fills(tmp_path, tmp_path_factory):
    with closing(Broker(tmp_path_factory.mktemp("kafka"))) as broker:
        topic = broker.topic()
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
        columns = "who STRING, city STRING NOT NULL, PRIMARY KEY (who) NOT ENFORCED"
        ddl = f"CREATE TABLE t ({columns}) WITH ({', '.join(f'{k!r} = {v!r}' for k, v in options.items())})"
        sinks = {"cities": {"table": ddl, "query": TABLES["cities"][2]}}
        assert two_runs(tmp_path, forget_one_and_move_the_other, sinks=sinks) == []

        cities = defaultdict(list)
        for message in broker.read(topic):
            cities[json.loads(message.key())["who"]].append(
                message.value() and json.loads(message.value())["city"]
            )
    assert cities == {"acme1": ["Porto", None], "acme2": ["Porto", "Graz"], "acme9": ["Oslo"]}
