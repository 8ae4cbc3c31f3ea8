"""SQL tables at the edges of a job: their types, a start with no state, and rows that they cannot take."""

import random
from collections import defaultdict
from datetime import datetime

import pytest

from flink_memory import Fact, MemoryClient
from tests.flink.test_run_command import command
from tests.streams.jobs import CUSTOMERS, MEMORY, change, read_lines, row, write_job, write_lines
from tests.streams.test_on_flink import succeeded, table

pytestmark = pytest.mark.flink

ECHO = [{"name": "a", "actions": [{"name": "echo", "function": "echo:echo", "listen_to": ["input"]}]}]


def write_echo(folder):
    (folder / "echo.py").write_text(
        "from flink_memory import OutputEvent\n"
        "def echo(event, ctx):\n"
        "    ctx.send_event(OutputEvent(event.input))\n"
    )


def profiles(name, **columns):
    """A table with a row for each key. Each column is SQL around `{}`, the value of its attribute."""
    values = [sql.format(f"MAX(`value`) FILTER (WHERE attribute = '{c}')") for c, sql in columns.items()]
    types = "".join(f"`{c}` {'INT' if 'INT' in sql else 'STRING'}, " for c, sql in columns.items())
    key = "PRIMARY KEY (tenant, id) NOT ENFORCED"
    return {
        "table": table(name, f"tenant STRING, id STRING, {types}{key}", name, "debezium-json"),
        "query": f"SELECT key_parts[1], key_parts[2], {', '.join(values)} FROM facts "
        "WHERE `set` = 'profile' GROUP BY key_parts[1], key_parts[2]",
    }


def written(folder):
    """Every row that the table has had, in order, by id."""
    rows = defaultdict(list)
    for event in read_lines(folder):
        if event["after"]:
            _, key, *values = event["after"].values()
            rows[key].append(tuple(values))
    return rows


def remember(job, facts):
    with MemoryClient.from_yaml(job) as client:
        for key, values in facts.items():
            client.for_key(key).get_memory_set("profile").add(
                [Fact(*fact) for fact in values.items()], at=datetime(2023, 1, 1)
            )


#: These end in the middle of runs: after every second row, and whenever the clock has moved.
MINI_BATCH = {"table.exec.mini-batch": {"enabled": True, "allow-latency": "1ms", "size": 2}}
ONE_PHASE = {"table.optimizer.agg-phase-strategy": "ONE_PHASE"}
UNCHAINED = {"pipeline.operator-chaining.enabled": False}


@pytest.mark.parametrize(
    "flink",
    [{}, UNCHAINED, MINI_BATCH | ONE_PHASE, MINI_BATCH | UNCHAINED],
    ids=["plain", "unchained", "mini-batch in one phase", "mini-batch in two, unchained"],
)
def test_a_start_with_no_state_gives_each_profile_whole_and_no_column_is_ever_empty(tmp_path, flink):
    ids, moved = range(60), range(0, 60, 2)
    write_lines(tmp_path / "customers.jsonl", [change("u", row(id=n), row("Graz", id=n), 1) for n in moved])
    cities = table("cities", "id STRING, city STRING", "cities", "debezium-json")
    job = write_job(
        tmp_path,
        flink={"parallelism.default": 2, "execution.checkpointing.interval": "200ms"} | flink,
        source=CUSTOMERS,
        changes={"path": "feed"},
        sinks={
            "short": profiles("short", city="{}", plan="{}"),
            "long": profiles("long_ones", plan="{}", city="UPPER({})", diet="{}"),
            "log": {
                "table": cities,
                "query": "SELECT key_parts[2], `value` FROM facts WHERE attribute = 'city'",
            },
        },
    )
    remember(job, {("acme", n): {"city": "Porto", "plan": "pro", "diet": "vegan"} for n in ids})
    succeeded(command(tmp_path, "run"))

    lived = {str(n): ["Porto", "Graz"] if n in moved else ["Porto"] for n in ids}
    for name, wanted in {
        "short": {n: [(city, "pro") for city in lived[n]] for n in lived},
        "long_ones": {n: [("pro", city.upper(), "vegan") for city in lived[n]] for n in lived},
    }.items():
        rows = written(tmp_path / name)
        if "table.exec.mini-batch" in flink:  # One may hold both of a key's runs, and then writes the last.
            wanted = {n: states[-len(rows[n]) :] for n, states in wanted.items()}
        assert rows == wanted
    assert [r["kind"] for r in read_lines(tmp_path / "feed")] == ["replaced"] * len(moved)
    log = [e["op"] for e in read_lines(tmp_path / "cities") if (e["after"] or e["before"])["id"] == "0"]
    assert log == ["c", "d", "c"]


def test_what_a_client_removes_between_two_runs_leaves_the_table(tmp_path):
    write_lines(tmp_path / "customers.jsonl", [change("c", None, row(id=n), 0) for n in range(4)])
    job = write_job(
        tmp_path, source=CUSTOMERS, sinks={"profiles": profiles("profiles", city="{}", plan="{}")}
    )
    remember(job, {("acme", n): {"plan": "pro"} for n in (2, 3)})
    succeeded(command(tmp_path, "run"))
    with MemoryClient.from_yaml(job) as client:
        client.for_key(("acme", 0)).forget()
        for n in (1, 2):
            profile = client.for_key(("acme", n)).get_memory_set("profile")
            profile.delete([fact.id for fact in profile.get() if fact.attribute == "city"])
    write_lines(tmp_path / "customers.jsonl", [change("c", None, row("Oslo", id=4), 1)])
    succeeded(command(tmp_path, "run"))

    rows = {(e["after"] or e["before"])["id"]: e["after"] for e in read_lines(tmp_path / "profiles")}
    assert {key: row and (row["city"], row["plan"]) for key, row in rows.items()} == {
        "0": None,
        "1": None,
        "2": (None, "pro"),
        "3": ("Porto", "pro"),
        "4": ("Oslo", None),
    }


def test_a_row_that_a_table_cannot_take_goes_to_the_failure_output(tmp_path):
    write_lines(tmp_path / "customers.jsonl", [change("u", row(id=n), row("Graz", id=n), 1) for n in (1, 2)])
    job = write_job(
        tmp_path,
        source=CUSTOMERS,
        failures={"path": "failures"},
        changes={"table": table("feed", "`value` INT", "feed")},
        sinks={"profiles": profiles("profiles", city="{}", age="CAST({} AS INT)")},
    )
    remember(
        job,
        {
            "visitor": {"city": "Oslo"},
            ("acme", 1): {"city": "Porto", "age": "forty"},
            ("acme", 2): {"city": "Porto", "age": "40"},
        },
    )
    done = succeeded(command(tmp_path, "run"))

    assert written(tmp_path / "profiles") == {
        "1": [("Porto", None), ("Graz", None)],
        "2": [("Porto", 40), ("Graz", 40)],
    }
    failures = read_lines(tmp_path / "failures")
    records = [list(failure["record"].values()) for failure in failures]
    assert [sum(value in record for record in records) for value in ("Oslo", "forty", "replaced")] == [
        1,
        2,
        2,
    ]
    assert len(failures) == 5 and "5 rows that a table could not take" in done.stderr


def test_a_row_whose_primary_key_fails_is_reported_once_with_its_values(tmp_path):
    write_lines(tmp_path / "customers.jsonl", [change("c", None, row(id=n), 0) for n in (1, "bob")])
    columns = "id INT, city STRING, PRIMARY KEY (id) NOT ENFORCED"
    cities = {
        "table": table("cities", columns, "cities", "debezium-json"),
        "query": "SELECT CAST(key_parts[2] AS INT), MAX(`value`) FROM facts GROUP BY key_parts[2]",
    }
    write_job(tmp_path, source=CUSTOMERS, failures={"path": "failures"}, sinks={"cities": cities})
    succeeded(command(tmp_path, "run"))

    assert [event["after"] for event in read_lines(tmp_path / "cities")] == [{"id": 1, "city": "Porto"}]
    [failure] = read_lines(tmp_path / "failures")
    assert set(failure["record"].values()) == {"bob", "Porto"}
    assert "With NULL in its place, the row was left out. Column 'id'" in failure["error"]


@pytest.mark.parametrize("create", ["CREATE", "create temporary"])
def test_a_text_that_is_too_long_for_its_column_is_not_cut_to_another_keys(tmp_path, create):
    write_lines(tmp_path / "customers.jsonl", [change("c", None, row("Graz", id="1234"), 0)])
    columns = (
        "tenant STRING, id VARCHAR(4), city VARCHAR(4), pet STRING, PRIMARY KEY (tenant, id) NOT ENFORCED"
    )
    ddl = table("profiles", columns, "profiles", "debezium-json").replace("CREATE", create)
    sink = profiles("profiles", city="{}", pet="{}") | {"table": ddl}
    job = write_job(tmp_path, source=CUSTOMERS, failures={"path": "failures"}, sinks={"profiles": sink})
    remember(
        job,
        {
            ("acme", "12345-678"): {"city": "Oslo"},
            ("acme", "2"): {"city": "Porto", "pet": "cat"},
            ("acme", "3"): {"city": "\N{PARTY POPPER}" * 4},
        },
    )
    succeeded(command(tmp_path, "run"))

    assert written(tmp_path / "profiles") == {
        "1234": [("Graz", None)],
        "2": [(None, "cat")],
        "3": [("\N{PARTY POPPER}" * 4, None)],
    }
    assert sorted(failure["error"] for failure in read_lines(tmp_path / "failures")) == [
        "A table cannot take this row. It was left out. Column 'id' takes at most 4 characters.",
        "A table cannot take this row. It went on with NULL for what did not fit. Column 'city' takes at "
        "most 4 characters.",
    ]
    assert {failure["record"]["id"] for failure in read_lines(tmp_path / "failures")} == {"12345-678", "2"}


def test_no_text_is_cut_in_a_table_without_a_key_nor_to_fit_a_char(tmp_path):
    write_lines(tmp_path / "customers.jsonl", [change("c", None, row("Graz", id="1"), 0)])
    cities = "SELECT key_parts[2], `value` FROM facts WHERE attribute = 'city'"
    columns = {
        "plain": "id STRING, city VARCHAR(4)",
        "twin": "id STRING, city VARCHAR(4)",
        "strict": "id STRING, city VARCHAR(4) NOT NULL",
        "padded": "id STRING, city CHAR(4)",
        "nested": "id STRING, city ARRAY<ROW<names MAP<STRING, VARCHAR(4)>>>",
        "fixed": "id CHAR(2), city CHAR(4)",
        "keyed": "id CHAR(2), city CHAR(4), PRIMARY KEY (id) NOT ENFORCED",
    }
    sinks = {n: {"table": table(n, c, n, "debezium-json"), "query": cities} for n, c in columns.items()}
    sinks["nested"]["query"] = cities.replace("`value`", "ARRAY[ROW(MAP['en', `value`])]")
    job = write_job(tmp_path, source=CUSTOMERS, failures={"path": "failures"}, sinks=sinks)
    remember(
        job,
        {("acme", "2"): {"city": "Porto"}, ("acme", "3"): {"city": "Ulm"}, ("acme", "456"): {"city": "Rom"}},
    )
    succeeded(command(tmp_path, "run"))

    rows = {name: dict(event["after"].values() for event in read_lines(tmp_path / name)) for name in columns}
    assert rows["plain"] == rows["twin"] == {"1": "Graz", "2": None, "3": "Ulm", "456": "Rom"}
    assert rows["keyed"] == {"1 ": "Graz", "2 ": None, "3 ": "Ulm "}
    assert rows["fixed"] == rows["keyed"] | {None: "Rom "}
    assert (rows["padded"]["3"], list(rows["strict"]).count("2")) == ("Ulm ", 0)
    assert {id: city[0]["names"]["en"] for id, city in rows["nested"].items()} == rows["plain"]
    failures = read_lines(tmp_path / "failures")
    assert all("takes at most" in failure["error"] for failure in failures)
    (shared,) = (failure for failure in failures if "twin" in failure["traceback"])
    assert "the row was left out of strict." in shared["error"]


def test_an_output_that_is_too_long_or_loses_its_offset_in_a_key_is_set_aside(tmp_path):
    write_echo(tmp_path)
    at = "2024-03-01T10:00:00"
    outputs = [(at, "Graz"), (f"{at}.5Z", "Ulm"), (f"{at}+02:00", "Rom"), (f"{at}.7", "Porto")]
    write_lines(tmp_path / "in.jsonl", [{"user": "ada", "at": at, "city": city} for at, city in outputs])
    for name, key in (("keyed", ", PRIMARY KEY (`at`) NOT ENFORCED"), ("plain", "")):
        write_job(
            tmp_path,
            agents=ECHO,
            agent=MEMORY["agent"] | {"error-handling-strategy": "dead-letter", "job-identifier": name},
            source={"path": "in.jsonl", "key": "user"},
            sink={"table": table(name, f"`at` TIMESTAMP(3), city VARCHAR(4){key}", name, "debezium-json")},
            failures={"path": f"{name}-failures"},
        )
        succeeded(command(tmp_path, "run"))

    assert [event["after"]["city"] for event in read_lines(tmp_path / "keyed")] == ["Graz", "Ulm", None]
    assert [event["after"]["city"] for event in read_lines(tmp_path / "plain")] == ["Graz", "Ulm", "Rom"]
    assert "the table in 'sink:'" in read_lines(tmp_path / "keyed-failures")[0]["error"]
    assert [failure["record"]["city"] for failure in read_lines(tmp_path / "plain-failures")] == ["Porto"]


def test_an_output_is_never_changed_to_fit_but_for_the_rounding_of_a_value_outside_the_key(tmp_path):
    write_echo(tmp_path)
    at = "2024-03-01T10:00:00"
    fitting = [
        {"id": 1, "size": 0.1, "n": 2.7, "price": 0.126, "paid": "True", "at": f"{at}+02:00"},
        {"id": 2.0, "size": 5, "n": "3", "price": 99.99, "parts": [{"weights": {"a": 0.5}}, None]},
    ]
    unfit = [("id", 1.4), ("id", 2**31), ("size", 2**24 + 1), ("n", 1e19), ("price", 99.999), ("paid", 1)]
    unfit += [("price", "1e99999999"), ("parts", [{"weights": {"a": 10**400}}]), ("at", f"+99999{at}")]
    outputs = fitting + [{"id": 1, "size": 0.1, column: value} for column, value in unfit]
    write_lines(tmp_path / "in.jsonl", [output | {"user": "ada"} for output in outputs])
    columns = (
        "id INT, size FLOAT, n BIGINT, price DECIMAL(4, 2), paid BOOLEAN, `at` TIMESTAMP(3), "
        "parts ARRAY<ROW<weights MAP<STRING, DOUBLE>>>, PRIMARY KEY (id, size) NOT ENFORCED"
    )
    write_job(
        tmp_path,
        agents=ECHO,
        agent=MEMORY["agent"] | {"error-handling-strategy": "dead-letter"},
        source={"path": "in.jsonl", "key": "user"},
        sink={"table": table("orders", columns, "orders", "debezium-json")},
        failures={"path": "failures"},
    )
    succeeded(command(tmp_path, "run"))

    assert [list(event["after"].values()) for event in read_lines(tmp_path / "orders")] == [
        [1, 0.1, 2, 0.13, True, "2024-03-01 10:00:00", None],
        [2, 5, 3, 99.99, None, None, [{"weights": {"a": 0.5}}, None]],
    ]
    named = [failure["error"].partition(" Column ")[2] for failure in read_lines(tmp_path / "failures")]
    assert named == [f"'{column}' cannot hold its value." for column, _ in unfit]


def test_every_float_of_python_fits_a_double_in_the_key(tmp_path):
    write_echo(tmp_path)
    chance = random.Random(0)
    ids = [chance.uniform(-10, 10) for _ in range(500)] + [2.0**n for n in range(-60, 60)] + [0.0, 2e23]
    write_lines(tmp_path / "in.jsonl", [{"user": "ada", "id": id} for id in ids])
    sink = {"table": table("points", "id DOUBLE, PRIMARY KEY (id) NOT ENFORCED", "points", "debezium-json")}
    write_job(tmp_path, agents=ECHO, source={"path": "in.jsonl", "key": "user"}, sink=sink)
    succeeded(command(tmp_path, "run"))

    assert [float(event["after"]["id"]) for event in read_lines(tmp_path / "points")] == ids


TYPES = {
    "DATE '1990-05-17'": "1990-05-17",
    "TIME '08:30:00'": "08:30:00",
    "TIMESTAMP '2024-03-01 10:00:00.120'": "2024-03-01T10:00:00.12",
    "TO_TIMESTAMP_LTZ(1709287200000, 3)": "2024-03-01T10:00:00Z",
    "INTERVAL '0 01:30:00' DAY TO SECOND": "PT1H30M",
    "INTERVAL '2-0' YEAR TO MONTH": "P24M",
    "CAST(12.5 AS DECIMAL(10, 2))": 12.5,
    "CAST(12.5 AS DECIMAL(38, 18))": 12.5,
    "ARRAY[CAST('12345678901234567890.0123456789' AS DECIMAL(30, 10))]": ["12345678901234567890.0123456789"],
    "CAST('123456789012345678901234567890' AS DECIMAL(30, 0))": 123456789012345678901234567890,
    "CAST(0.1 AS FLOAT)": 0.1,
    "CAST(7 AS TINYINT)": 7,
    "TRUE": True,
    "x'00ff'": "AP8=",
    "CAST(NULL AS DATE)": None,
    "ARRAY[DATE '2024-02-29', CAST(NULL AS DATE)]": ["2024-02-29", None],
    "ARRAY[1, 2]": [1, 2],
    "MAP[1, TIME '23:59:59']": {"1": "23:59:59"},
    "MAP[DATE '2024-01-01', 'a\"b']": {"2024-01-01": 'a"b'},
    "CAST(ROW(ARRAY[ROW(DATE '2024-01-02')]) AS ROW<stays ARRAY<ROW<since DATE>>>)": {
        "stays": [{"since": "2024-01-02"}]
    },
}


def test_a_source_table_may_have_columns_of_any_type(tmp_path):
    write_echo(tmp_path)
    (tmp_path / "people.csv").write_text("1,1990-05-17,08:30:00\n")
    computed = ", ".join(f"c{n} AS {sql}" for n, sql in enumerate(TYPES))
    people = table("people", f"id INT, `date` DATE, wakes TIME, {computed}", "people.csv", "csv")
    write_job(tmp_path, agents=ECHO, source={"table": people, "key": "id"}, sink={"path": "out"})
    succeeded(command(tmp_path, "run"))

    wanted = {f"c{n}": value for n, value in enumerate(TYPES.values())}
    assert read_lines(tmp_path / "out") == [{"id": 1, "date": "1990-05-17", "wakes": "08:30:00"} | wanted]
