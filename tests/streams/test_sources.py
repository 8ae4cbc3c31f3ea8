"""Several sources and sinks, composite keys, change events and columns as facts, without Flink."""

import pytest

from flink_memory import ConfigError, InputError, OutputEvent
from flink_memory.config.job_file import JobFile
from flink_memory.testing import AgentHarness
from tests.streams.jobs import CUSTOMERS, change, row, write_job, write_lines

TABLE = "CREATE TABLE t (a STRING) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json')"


def current(job, key=("acme", 1)):
    return sorted(fact.fact_value for fact in job.memory(key).get_memory_set("profile").get())


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([("u", row(), row("Graz"))], ["Graz"]),
        ([("u", None, row("Graz"))], ["Graz"]),
        ([("u", row(), row(None))], []),
        ([("u", None, row(None))], []),
        ([("r", None, row(None))], ["Porto"]),
        ([("u", None, row("__debezium_unavailable_value"))], ["Porto"]),
        ([("d", row(), None)], []),
        ([("d", row(""), None)], []),
        ([("d", {"tenant": "acme", "id": 1}, None)], []),
        ([("d", row(), None), ("c", None, row())], ["Porto"]),
        (
            [("u", row(), row(tags=["a", "b"])), ("u", row(tags=["a", "b"]), row(tags=["b", 3]))],
            ["3", "Porto", "b"],
        ),
        ([("u", None, row(tags=["a", "b"])), ("u", None, row(tags=["b"]))], ["Porto", "b"]),
        ([("u", row(), row(False))], ["false"]),
    ],
)
def test_an_update_replaces_a_fact_and_a_delete_ends_it(tmp_path, events, expected):
    changes = [change(*event, day) for day, event in enumerate([("c", None, row()), *events])]
    write_lines(tmp_path / "customers.jsonl", changes)
    with AgentHarness.from_yaml(write_job(tmp_path, source=CUSTOMERS)) as job:
        job.send_file()
        assert current(job) == expected


def test_wrapped_events_tombstones_and_a_row_that_moves_to_another_key(tmp_path):
    wrapped = {"schema": {}, "payload": change("c", None, row(), 0)}
    moved = change("u", row(), row(id=2), 1)
    write_lines(tmp_path / "customers.jsonl", [wrapped, None, {"schema": None, "payload": None}, moved])
    with AgentHarness.from_yaml(
        write_job(tmp_path, sources={"crm": CUSTOMERS}, changes={"path": "feed"})
    ) as job:
        job.send_file()
        assert (current(job), current(job, ("acme", 2))) == ([], ["Porto"])
        assert [(c["key"], c["kind"], c["source"], c["event_time"][:10]) for c in job.changes] == [
            (("acme", 1), "added", "crm", "2024-01-01"),
            (("acme", 1), "ended", "crm", "2024-01-02"),
            (("acme", 2), "added", "crm", "2024-01-02"),
        ]


def answer(event, ctx):
    known = [fact.fact_value for fact in ctx.long_term_memory.get_memory_set("profile").get()]
    ctx.send_event(OutputEvent([event.source, ctx.key, known], sink=event.input.get("to") or None))


AGENTS = [{"name": "a", "actions": [{"name": "x", "function": f"{__name__}:answer", "listen_to": ["input"]}]}]
CHATS = {"path": "chats.csv", "key": ["tenant", "user"], "time": "time"}


def two_sources(folder, **both):
    write_lines(folder / "customers.jsonl", [change("c", None, row(), 0), change("u", row(), row("Graz"), 9)])
    (folder / "chats.csv").write_text("Tenant;User;Time;To\nacme;1;2024-01-05;\nacme;1;2024-02-01;desk\n")
    sources = [{"name": "chats", **CHATS, **both}, {"name": "crm", **CUSTOMERS, **both}]
    return write_job(folder, agents=AGENTS, sources=sources, sinks={"desk": {"path": "desk"}})


def test_files_are_merged_by_time_and_an_output_chooses_its_sink(tmp_path):
    with AgentHarness.from_yaml(two_sources(tmp_path, **{"key-type": "text"})) as job:
        job.send_file()
        assert job.outputs == [["chats", ["acme", "1"], ["Porto"]]]
        assert job.outputs_to("desk") == [["chats", ["acme", "1"], ["Graz"]]]


def test_numbers_in_one_sources_keys_and_text_in_anothers_are_refused(tmp_path):
    with (
        AgentHarness.from_yaml(two_sources(tmp_path)) as job,
        pytest.raises(InputError, match="key-type: text"),
    ):
        job.send_file()


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"op": "t"}, "line 1: This is not a Debezium change"),
        (change("c", None, {"tenant": "acme"}, 0), "line 1: The key field 'id' is missing"),
        (
            change("c", None, {"tenant": "acme", "id": 1, "town": "Graz", "tags": []}, 0),
            "No record has a field 'city'",
        ),
    ],
)
def test_events_that_cannot_be_used_are_named(tmp_path, event, message):
    write_lines(tmp_path / "customers.jsonl", [event])
    job = AgentHarness.from_yaml(write_job(tmp_path, source=CUSTOMERS))
    with job, pytest.raises(InputError, match=message):
        job.send_file()


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"sources": {"crm": CUSTOMERS, "chats": CHATS}}, "Nothing takes the records of chats"),
        (
            {"sources": {"crm": CUSTOMERS, "chats": CHATS | {"time": None}}, "agents": AGENTS},
            "needs a 'time' too",
        ),
        ({"sources": {"a b": CUSTOMERS}}, "letters, digits"),
        ({"source": CUSTOMERS | {"key": ["id", "id"]}}, "different fields"),
        ({"source": CUSTOMERS | {"facts": {"set": "s", "columns": "a", "many": "b"}}}, "many names 'b'"),
        (
            {"source": CUSTOMERS, "sinks": {"s": {"path": "out", "query": "SELECT 1"}}},
            "A query fills a table",
        ),
        ({"source": CUSTOMERS, "changes": {"table": "DROP TABLE t"}}, "one CREATE TABLE"),
        ({"source": CUSTOMERS, "changes": {"path": "a", "table": TABLE}}, "exactly one of"),
        ({"source": {"table": TABLE, "key": "id", "idleness": "1 min"}}, "need 'time'"),
        ({"source": CUSTOMERS, "agent": {}}, "needs long-term memory"),
    ],
)
def test_a_job_that_could_not_work_is_refused(tmp_path, sections, message):
    for name in ("customers.jsonl", "chats.csv"):
        (tmp_path / name).touch()
    with pytest.raises(ConfigError, match=message):
        JobFile.load(write_job(tmp_path, **sections)).plan()


def test_a_feed_to_kafka_is_keyed_and_exactly_once_and_a_tables_path_starts_at_the_job(tmp_path):
    topic = {"kafka": {"bootstrap-servers": "127.0.0.1:1", "topic": "feed"}}
    job = JobFile.load(write_job(tmp_path, changes=topic, sink={"table": TABLE}))

    assert (job.changes.key, job.changes.delivery_guarantee) == ("key", "exactly-once")
    assert f"'path' = '{tmp_path / 'out'}'" in job.sink.ddl
