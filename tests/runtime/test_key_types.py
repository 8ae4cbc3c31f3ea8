"""42 from one input and "42" from another never become two keys unasked."""

from dataclasses import replace
from uuid import uuid4

import pytest

from flink_memory import ConfigError, Fact
from flink_memory.config.endpoints import TableSource
from flink_memory.config.job_file import JobFile
from flink_memory.inputs.origin import origins_of
from flink_memory.inputs.records import read_records
from flink_memory.inputs.source import FileSource
from flink_memory.loop import wait
from flink_memory.memory.admin import catalog
from flink_memory.memory.types.keys import canonical_key, key_value
from flink_memory.runtime.formats import payloads, wire
from flink_memory.runtime.runs.key_types import KeyTypes
from flink_memory.runtime.runs.runner import JobFailure
from tests.flink.test_run_command import command
from tests.memory.job import new_subtask
from tests.streams.jobs import write_job, write_lines

PAIRS = [(42, "42"), ("42", 42), (("acme", 42), ("acme", "42")), (("7", "42"), ("7", 42))]


async def learn(event, ctx):
    await (await ctx.long_term_memory.aget_memory_set("profile")).aadd(Fact("city", "Graz"))


class Start:
    """One start of a job, which reads these sources with a subtask for each."""

    def __init__(self, job, *sources):
        self.subtasks, self.engine, start_id = {}, job.engine, uuid4().hex
        for index, source in enumerate(sources):
            options = {"error-handling-strategy": "dead-letter"}
            subtask = self.subtasks[source.name] = new_subtask(learn, job.engine, options, start_id, index)
            environment = subtask.environment
            environment.plan = replace(environment.plan, origins=origins_of(sources))
            environment.key_types = KeyTypes(job.engine, environment.plan.origins)
            wait(subtask.open())

    def refusal(self, key, source=None):
        """It fails the job even with dead-letter, so that the mended source can read the record."""
        subtask, payload = self.subtasks[source], payloads.from_source(source, b"J{}")
        subtask.add(canonical_key(key), wire.RECORD, 0, 0, payload)
        try:
            wait(subtask.run(canonical_key(key)))
        except JobFailure as failure:
            assert failure.lasting
            return str(failure)
        assert not subtask.receive().failure

    def keys(self):
        for subtask in self.subtasks.values():
            wait(subtask.notify(subtask.snapshot(1).checkpoint))
        return set(map(key_value, wait(catalog.keys(self.engine))))


@pytest.fixture
def source(tmp_path):
    def make(file, like=42, **options):
        return FileSource(tmp_path / file, ("tenant", "id") if isinstance(like, tuple) else "id", **options)

    return make


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_the_second_of_two_sources_is_refused_before_either_has_committed(job, source, first, second):
    start = Start(job, source("a", first, name="a"), source("b", first, name="b"))
    assert not start.refusal(first, "a") and "key field 'id'" in start.refusal(second, "b")
    assert not start.refusal(first, "b") and start.keys() == {first}


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_second_start_is_refused_with_the_option_that_joins_the_keys(job, source, tmp_path, first, second):
    start = Start(job, source("a", first))
    assert not start.refusal(first) and start.keys() == {first}
    option = Start(job, source("b", first)).refusal(second).split("'key-type: ")[1].partition("'")[0]

    fields = source("b", first).keys
    write_lines(
        tmp_path / "b.jsonl", [dict(zip(fields, second if len(fields) > 1 else [second], strict=True))]
    )
    path = write_job(tmp_path, source={"path": "b.jsonl", "key": list(fields), "key-type": "OPTION"})
    path.write_text(path.read_text().replace("OPTION", option))
    (advised,) = JobFile.load(path, import_actions=False).sources
    assert [record.key for record in read_records(advised)] == [first]
    assert not Start(job, advised).refusal(first)


def test_a_table_that_takes_anothers_place_is_refused_the_other_type(job):
    old, new = (TableSource(f"CREATE TABLE t (id {kind})", "id") for kind in ("INT", "STRING"))
    start = Start(job, old)
    assert not start.refusal(42) and start.keys() == {42}
    assert Start(job, new).refusal("42")


def test_a_store_from_before_the_check_decides_by_its_keys(job, source):
    with job.run(42) as memory:
        memory.get_memory_set("profile")
    job.checkpoint()
    assert Start(job, source("a")).refusal("7") and Start(job, source("a", key_types=("text",))).refusal("7")
    assert not any(map(Start(job, source("a")).refusal, ["007", "ada", "4.2", 7]))


def test_a_stray_key_of_the_other_type_does_not_let_a_whole_input_of_them_in(job, source):
    for key in (1, 2, 3, "2"):
        with job.run(key) as memory:
            memory.get_memory_set("profile")
    job.checkpoint()
    assert "'key-type: number'" in Start(job, source("a")).refusal("3")
    assert not Start(job, source("b")).refusal(4)


def test_a_store_that_has_both_types_takes_both(job, source):
    start = Start(
        job, source("a", name="a", key_types=("as-is",)), source("b", name="b", key_types=("as-is",))
    )
    assert not start.refusal(42, "a") and not start.refusal("42", "b") and start.keys() == {42, "42"}
    assert not Start(job, source("c")).refusal(42) and not Start(job, source("d")).refusal("42")


def test_one_input_may_have_both_types_unless_it_is_a_folder_of_csv_and_json(job, source, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("a.csv", "b.jsonl"):
        (tmp_path / "folder" / name).touch()
    start = Start(job, source("folder", ("acme", 1)))
    assert not start.refusal(("acme", "1")) and start.refusal(("acme", 1))
    start = Start(job, source("a.jsonl"))
    assert not start.refusal(1) and not start.refusal("1")


def test_a_list_of_types_must_match_the_key(tmp_path):
    path = write_job(tmp_path, source={"path": "a.csv", "key": "id", "key-type": ["text", "number"]})
    with pytest.raises(ConfigError, match="one for each field"):
        JobFile.load(path, import_actions=False).sources  # noqa: B018


@pytest.mark.flink
def test_a_csv_backfill_joins_the_numbers_once_told_to_and_leaves_out_who_was_forgotten(tmp_path):
    write_lines(tmp_path / "live.jsonl", [{"id": 42, "city": "Graz"}, {"id": 7, "city": "Oslo"}])
    (tmp_path / "old.csv").write_text("id,pet,city\nada,fish,Linz\n42,cat,\n7,dog,\n")
    live = {"path": "live.jsonl", "key": "id", "facts": {"set": "profile", "columns": ["city"]}}
    write_job(tmp_path, source=live)
    assert command(tmp_path, "run").returncode == command(tmp_path, "forget", "7", "--yes").returncode == 0

    refused = command(tmp_path, "run", "--input", tmp_path / "old.csv")
    assert refused.returncode and "'key-type: number'" in refused.stderr, refused.stderr
    assert "ada" not in command(tmp_path, "keys").stdout

    write_job(tmp_path, source=live | {"key-type": "number"})
    assert "1 record left no memory" in command(tmp_path, "run", "--input", tmp_path / "old.csv").stderr
    assert sorted(command(tmp_path, "keys", "--json").stdout.split()) == [
        '{"key":"ada","key_type":"text"}',
        '{"key":42,"key_type":"int"}',
    ]
