"""What a job file's sinks are given before the job starts."""

import itertools

import pytest

from flink_memory.config.job_file import JobFile
from flink_memory.errors import ConfigError
from flink_memory.flink import sinks
from flink_memory.flink.connectors import table_options
from flink_memory.flink.starting import sinks_name
from tests.cluster.jobs import Job

TOPIC = {"bootstrap-servers": "127.0.0.1:1"}


def table(**options):
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE t (`with (` STRING COMMENT 'with (') -- isn't\nWITH ({listed})"


def loaded(job):
    file = JobFile.load(job.write(), import_actions=False)
    return file, file.plan()


def test_no_sinks_transactional_ids_start_like_anothers(tmp_path):
    prefixes = []
    choices = itertools.product(("a", "a-1"), ("memory", "other"), ("in", "other"))
    for identifier, store, topic in [*choices, ("a", "memory", "in")]:
        job = Job(tmp_path)
        job.options["job-identifier"], job.store["path"] = identifier, store
        job.sections["source"] = {"kafka": TOPIC | {"topics": topic}, "key": "user"}
        file, plan = loaded(job)
        for section, given in itertools.product(("sink", "failures"), (None, "job", "job-1")):
            prefixes.append(sinks.transactions_prefix(sinks_name(file), plan, section, "out", given))
            assert prefixes[-1].startswith(given or "flink-memory.")
    assert prefixes[:6] == prefixes[-6:]
    assert not any(f"{one}-0-0".startswith(other) for one, other in itertools.permutations(prefixes[:-6], 2))


def test_a_stores_table_changes_the_transactional_ids_and_its_password_does_not(tmp_path):
    def prefix(password, **options):
        job = Job(tmp_path)
        job.store = {"clazz": "postgres", "url": f"postgresql://ada:{password}@127.0.0.1:1/db", **options}
        job.sections["source"] = {"kafka": TOPIC | {"topics": "in"}, "key": "user"}
        return sinks.transactions_prefix("", loaded(job)[1], "sink", "out", None)

    assert prefix("old") == prefix("new") != prefix("old", table="other")


@pytest.mark.parametrize(
    ("section", "given", "message"),
    [
        ("agent", {"error-handling-strategy": "dead-letter"}, "needs a place for its failed records"),
        ("flink", {"s3": {"secret-key": "${V}"}}, "V would be copied .* 'flink:'"),
        ("sink", {"table": table(connector="jdbc", password="${V}")}, "V would be copied .* table's"),
        ("sink", {"table": table(connector="jdbc", url="jdbc:x://h?password=${V}")}, "V would be copied"),
        ("source", {"table": table(connector="kafka", x="${secret:V}"), "key": "k"}, "V would be copied"),
    ],
)
def test_a_job_that_would_expose_something_on_a_cluster_is_refused(
    tmp_path, monkeypatch, section, given, message
):
    monkeypatch.setenv("V", "hunter2")
    job = Job(tmp_path)
    job.sections[section] = given
    file, plan = loaded(job)
    assert sinks.prepare(None, file, plan, on_cluster=False) == plan
    with pytest.raises(ConfigError, match=message) as refusal:
        sinks.prepare(None, file, plan, on_cluster=True)
    assert "hunter2" not in str(refusal.value)


def test_kafka_reads_a_tables_secrets_itself_and_other_connectors_get_them_filled_in(tmp_path, monkeypatch):
    monkeypatch.setenv("V", "hunter'2")
    job = Job(tmp_path)
    job.sections["sink"] = {"table": table(connector="kafka", **{"properties.ssl.key.password": "${V}"})}
    job.sections["failures"] = {"table": table(connector="jdbc", password="${V}")}
    job.settings["s3.secret-key"] = "${V}"
    file, _ = loaded(job)
    assert "hunter" not in table_options.for_flink(file.sink.ddl)
    assert table_options.copied_secrets(file.sink.ddl) == []
    assert table_options.for_flink(file.failures.ddl) == table(connector="jdbc", password="hunter''2")
    assert file.flink["s3.secret-key"] == "hunter'2"


def test_a_table_keeps_the_delivery_that_it_states():
    def prefix(topic, given):
        return f"{given}.{topic}"

    for ddl in (table(connector="jdbc"), table(connector="kafka", **{"sink.delivery-guarantee": "none"})):
        assert table_options.exactly_once(ddl, prefix) == ddl
    own = {"sink.transactional-id-prefix": "mine", "properties.transaction.timeout.ms": "5"}
    ddl = table_options.exactly_once(table(connector="upsert-kafka", topic="out", **own), prefix)
    assert ddl.startswith(table()[:-1]) and "'sink.delivery-guarantee' = 'exactly-once'" in ddl
    assert ddl.count("timeout.ms") == ddl.count("""prefix' = 'mine.out'""") == 1
