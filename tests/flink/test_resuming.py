"""`flink-memory run` after an interruption, and what it says on the way."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

from flink_memory.errors import StoreUnavailableError
from flink_memory.flink.resuming import JobFolder
from tests.conftest import values
from tests.flink.jobs import stored, until

AGENT = """
import asyncio, pathlib
from flink_memory import OutputEvent, ResourceType

async def note(event, ctx):
    record, here = event.input, pathlib.Path(__file__).parent
    with open(here / "runs", "a") as runs:
        print(record["n"], file=runs)
    while record["n"] == 4 and not (here / "gate").exists():
        await asyncio.sleep(0.05)
    await ctx.get_resource("chat", ResourceType.CHAT_MODEL).achat(record["text"])
    notes = await ctx.long_term_memory.aget_memory_set("notes", infer=False)
    await notes.aadd(record["text"])
    ctx.send_event(OutputEvent(record["text"]))
"""
JOB = """
agents:
  - name: noter
    actions: [{name: note, function: "noter:note", listen_to: [input]}]
    chat_model_setups: [{name: chat, clazz: flink_memory.testing.ScriptedChatModel}]
    embedding_model_setups: [{name: embedder, clazz: flink_memory.testing.HashingEmbedder}]
    vector_stores: [{name: store, clazz: qdrant, path: store}]
agent:
  job-identifier: test
  error-handling-strategy: dead-letter
  long-term-memory: {embedding-model-setup: embedder, vector-store: store}
source: {path: notes.jsonl, key: user}
sink: {path: out}
"""
USERS = ["ada", "bo", "cy"]
NOTES = [{"user": user, "n": n, "text": f"{user} {n}"} for n in range(8) for user in USERS]


class Project:
    def __init__(self, folder):
        self.folder, self.temporary = folder, folder / "tmp"
        self.temporary.mkdir()
        self.variables = {}
        (folder / "noter.py").write_text(AGENT)
        (folder / "job.yaml").write_text(JOB)
        self.write(NOTES)

    def write(self, records, name="notes.jsonl"):
        (self.folder / name).write_text("".join(json.dumps(record) + "\n" for record in records))

    def start(self, *arguments, command="run"):
        line = [sys.executable, "-m", "flink_memory", command, self.folder / "job.yaml", *arguments]
        variables = os.environ | {"TMPDIR": str(self.temporary)} | self.variables
        return subprocess.Popen(line, env=variables, cwd=self.folder, stderr=subprocess.PIPE, text=True)

    def run(self, *arguments):
        (self.folder / "gate").touch()
        process = self.start(*arguments)
        return process.communicate()[1], process.returncode

    def interrupt(self, how, settled=True):
        """Stop a run once the records before the gate are committed."""
        process = self.start()
        until(lambda: len(self.outputs()) == 4 * len(USERS) or process.poll())
        if settled:
            # Outputs can be committed a moment before the memory, which only a resumed run makes up for.
            checkpoints = ".flink-memory/runs/*/*/checkpoints/*/chk-*"
            seen = set(self.folder.glob(checkpoints))
            until(lambda: set(self.folder.glob(checkpoints)) - seen)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for member in family if how == signal.SIGKILL else family[:1]:
            member.send_signal(how)
        said = process.communicate()[1]
        until(lambda: not any(map(is_alive, family)))
        return said, process.returncode

    def outputs(self):
        files = (self.folder / "out").glob("part-*")
        return Counter(json.loads(line) for file in files for line in file.read_text().splitlines())

    def notes(self):
        with stored(self.folder) as client:
            return Counter(
                v for user in USERS for v in values(client.for_key(user).get_memory_set("notes").get())
            )

    def leftovers(self):
        places = [*self.temporary.glob("flink-memory*"), *(self.folder / "out").glob(".*")]
        return places + list(self.folder.glob(".flink-memory/runs/*/*/*"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def texts(records):
    return Counter(record["text"] for record in records)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.flink
def test_a_killed_run_resumes_and_a_finished_one_reads_only_what_is_new(project):
    project.interrupt(signal.SIGKILL, settled=False)
    said, code = project.run()

    assert code == 0, said
    assert said.startswith("Resuming the interrupted run")
    assert said.endswith(
        f"Finished 24 records: 24 outputs in {project.folder}/out, 0 set aside, 24 model calls.\n"
    )
    assert project.outputs() == project.notes() == texts(NOTES)
    assert Counter((project.folder / "runs").read_text().split())["3"] == len(USERS)
    assert not project.leftovers()

    said, code = project.run()
    assert (code, said.endswith("Nothing is left to do.\n")) == (0, True), said

    later = [{"user": "ada", "n": 8, "text": "later"}]
    project.write(NOTES + later)
    said, code = project.run()
    assert (code, "Finished 1 record:" in said) == (0, True), said
    assert project.outputs() == project.notes() == texts(NOTES + later)


@pytest.mark.flink
def test_a_run_that_is_told_to_end_leaves_only_a_private_checkpoint(project):
    folder = project.folder / "elsewhere"
    with (project.folder / "job.yaml").open("a") as job:
        job.write(f"flink: {{execution.checkpointing.dir: '{folder.as_uri()}'}}\n")
    said, code = project.interrupt(signal.SIGTERM, settled=False)
    assert (code, "The same command goes on" in said) == (130, True)
    assert not list(project.temporary.glob("flink-memory*"))
    assert [start.stat().st_mode & 0o077 for start in folder.iterdir()] == [0]

    said = project.start("--yes", command="purge").communicate()[1]
    assert "checkpoint may still hold erased text" in " ".join(said.split())


@pytest.mark.flink
def test_another_input_leaves_the_checkpoint_of_an_interrupted_run(project):
    said, code = project.interrupt(signal.SIGINT)
    assert (code, "The same command goes on" in said) == (130, True)
    assert not list(project.temporary.glob("flink-memory*"))

    old = [note | {"text": note["text"].upper()} for note in NOTES]
    project.write(old, "old.jsonl")
    said, code = project.run("--input", "old.jsonl")
    assert code == 0, said
    said, code = project.run()
    assert (code, said.startswith("Resuming the interrupted run")) == (0, True), said
    assert project.outputs() == project.notes() == texts(NOTES + old)
    assert not project.leftovers()


@pytest.mark.flink
def test_a_killed_run_leaves_no_text_after_a_forget_and_goes_on_in_a_file_that_was_mended(project):
    project.interrupt(signal.SIGKILL)
    assert list(project.temporary.glob("flink-memory*/*.spool"))
    assert project.start("nobody", "--yes", command="forget").wait() == 0
    assert not list(project.temporary.glob("flink-memory*"))

    mended = [
        {"user": "ada", "n": 8, "text": "added"},
        *NOTES[:12],
        NOTES[12] | {"text": "mended"},
        *NOTES[14:],
    ]
    project.write(mended)
    said, code = project.run()
    assert (code, "Finished 12 records" in said, "12 of the input's" in said) == (0, True, True), said
    assert project.outputs() == project.notes() == texts(mended)
    assert not project.leftovers()


@pytest.mark.flink
def test_a_newer_file_does_not_bring_back_a_key_that_was_forgotten_after_an_older_one(project):
    (project.folder / "in").mkdir()
    project.write(NOTES, "in/old.jsonl")
    with stored(project.folder) as client:
        client.for_key("ada").forget()
    time.sleep(0.05)  # A file's time is that of the kernel's last tick.
    later = [{"user": "ada", "n": 8, "text": "later"}]
    project.write(later, "in/new.jsonl")
    said, code = project.run("--input", "in")
    assert (code, "8 records left no memory" in said) == (0, True), said
    assert project.notes() == texts(note for note in NOTES if note["user"] != "ada") + texts(later)


@pytest.mark.flink
def test_a_file_that_grows_after_a_forget_brings_back_only_its_new_records_when_it_is_read_again(project):
    assert project.run()[1] == 0
    with stored(project.folder) as client:
        client.for_key("ada").forget()
    time.sleep(0.05)
    project.write([*NOTES, {"user": "ada", "n": 8, "text": "later"}])
    said, code = project.run("--fresh")
    assert (code, "8 records left no memory" in said) == (0, True), said
    with stored(project.folder) as client:
        assert values(client.for_key("ada").get_memory_set("notes").get()) == ["later"]


def read_as_table(project):
    """The job reads the folder `in` through Flink SQL. One column is computed anew at each reading."""
    (project.folder / "in").mkdir()
    table = (
        "CREATE TABLE notes (`user` STRING, n INT, text STRING, seen AS CURRENT_TIMESTAMP) "
        f"WITH ('connector' = 'filesystem', 'path' = '{project.folder}/in', 'format' = 'json')"
    )
    job = JOB.replace("path: notes.jsonl", f"table: {json.dumps(table)}")
    (project.folder / "job.yaml").write_text(job)
    project.write(NOTES, "in/first.json")
    return job


@pytest.mark.flink
def test_a_table_goes_on_without_its_checkpoint_and_then_gives_only_its_new_rows(project):
    job = read_as_table(project)
    project.interrupt(signal.SIGKILL)
    shutil.rmtree(project.folder / ".flink-memory")
    said, code = project.run()
    assert (code, "Finished 12 records" in said, "12 passed over" in said) == (0, True, True), said
    assert project.outputs() == project.notes() == texts(NOTES)

    with stored(project.folder) as client:
        client.for_key("cy").forget()
    added = [{"user": "ada", "n": 8, "text": "later"}, NOTES[0], {"n": 9, "text": "of nobody"}]
    project.write(added, "in/second.json")
    said, code = project.run()
    assert (code, "Finished 3 records" in said, "1 set aside" in said) == (0, True, True), said
    kept = [note for note in NOTES + added[:2] if note["user"] != "cy"]
    assert (project.outputs(), project.notes()) == (texts(NOTES + added[:2]), texts(kept))

    (project.folder / "job.yaml").write_text(job.replace("n INT", "n INT, more INT"))
    said, code = project.run()
    assert (code, "give it another name" in said) == (1, True), said

    (project.folder / "job.yaml").write_text(job)
    said, code = project.run("--fresh")
    assert (code, "8 records left no memory" in said) == (0, True), said
    assert project.notes() == texts(kept + kept)


@pytest.mark.flink
def test_an_undated_table_that_may_have_changed_back_is_refused_without_its_checkpoint(project):
    read_as_table(project)
    earlier = [{"user": "ada", "n": 0, "text": "in Graz"}]
    project.write(earlier, "in/first.json")
    assert project.run()[1] == 0
    (project.folder / "gate").unlink()
    shutil.rmtree(project.folder / "out")
    project.write(NOTES, "in/first.json")
    project.interrupt(signal.SIGKILL)
    shutil.rmtree(project.folder / ".flink-memory")
    project.write(earlier, "in/first.json")

    said, code = project.run()
    assert (code, "has changed back" in said) == (1, True), said


@pytest.mark.flink
def test_fresh_starts_over(project):
    project.interrupt(signal.SIGTERM)
    said, code = project.run("--fresh")
    assert (code, said.startswith("Starting over")) == (0, True)
    assert project.notes() == texts(NOTES[:12] + NOTES)


@pytest.mark.flink
def test_a_run_that_sets_every_record_aside_fails(project):
    project.write([{"user": "ada", "n": 0}, {"user": "bo", "n": 0}])
    said, code = project.run()
    assert code == 1
    assert "0 outputs" in said and "2 set aside" in said and "Every record was set aside" in said


def started(run, own=None):
    """Note a start, and give the folder of its checkpoints."""
    settings = run.settings(own or {})
    run.start(settings, run.folder.parent / "flink-memory-x" / "scratch", [], restores=True)
    return Path(
        settings["execution.checkpointing.dir"].removeprefix("file://"), settings["$internal.pipeline.job-id"]
    )


def complete(folder, number):
    (folder / f"chk-{number}").mkdir(parents=True)
    (folder / f"chk-{number}" / "_metadata").touch()
    return folder / f"chk-{number}"


@pytest.mark.parametrize("own_folder", [False, True])
def test_the_latest_complete_checkpoint_of_any_start_is_resumed(tmp_path, own_folder):
    own = {"execution.checkpointing.dir": f"file://{tmp_path}/my own"} if own_folder else {}
    with JobFolder(tmp_path / "job.yaml", None, "job").run_of("input") as run:
        first = started(run, own)
        assert first.is_relative_to(tmp_path / ("my own" if own_folder else ".flink-memory"))
        assert run.checkpoint() is None
        latest = [complete(first, 9), complete(first, 10)][1]
        (first / "chk-11").mkdir()
        started(run, own)
        assert run.checkpoint() == str(latest)


def test_one_input_runs_once_at_a_time_and_is_dropped_only_when_the_store_needs_it_no_more(tmp_path):
    folder = JobFolder(tmp_path / "job.yaml", None, "job")
    with folder.run_of("input") as run:
        checkpoint = complete(started(run), 1)
        with pytest.raises(Exception, match="running on this input already"), folder.run_of("input"):
            pass
        folder.drop_outdated(list)
    folder.drop_outdated(lambda: [checkpoint.parent.as_uri()])
    folder.drop_outdated(Mock(side_effect=StoreUnavailableError("The store is down.")))
    assert checkpoint.exists()
    folder.drop_outdated(list)
    assert not checkpoint.exists()


@pytest.mark.flink
@pytest.mark.parametrize("source", ["files", "table"])
def test_a_job_goes_on_in_the_store_that_its_memory_has_moved_to(project, source):
    read_as_table(project)
    if source == "files":
        (project.folder / "job.yaml").write_text(JOB.replace("notes.jsonl", "in"))
    assert project.run()[1] == project.start("-o", "moved.jsonl", command="export").wait() == 0
    shutil.rmtree(project.folder / "store")
    assert project.start("moved.jsonl", command="import").wait() == 0
    later = [{"user": "ada", "n": 8, "text": "later"}]
    project.write(later, "in/second.json")
    said, code = project.run()
    assert (code, "Finished 1 record:" in said) == (0, True), said
    assert project.outputs() == project.notes() == texts(NOTES + later)
