"""`flink-memory run` after an interruption, and what it says on the way."""

import functools
import json
import os
import signal
import subprocess
import sys
from collections import Counter

import psutil
import pytest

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
        (folder / "noter.py").write_text(AGENT)
        (folder / "job.yaml").write_text(JOB)
        self.write(NOTES)

    def write(self, records):
        (self.folder / "notes.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def start(self, *arguments):
        line = [sys.executable, "-m", "flink_memory", "run", self.folder / "job.yaml", *arguments]
        variables = os.environ | {"TMPDIR": str(self.temporary)}
        # A shell starts a background job with Ctrl-C ignored, and children would inherit that.
        heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(line, env=variables, stderr=subprocess.PIPE, text=True, preexec_fn=heed)

    def run(self, *arguments):
        (self.folder / "gate").touch()
        process = self.start(*arguments)
        return process.communicate()[1], process.returncode

    def interrupt(self, how):
        """Stop a run once the records before the gate are committed."""
        process = self.start()
        until(lambda: len(self.outputs()) == 4 * len(USERS) or process.poll())
        if how != signal.SIGKILL:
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
def test_a_killed_run_resumes_and_a_finished_one_runs_again_with_a_warning(project):
    project.interrupt(signal.SIGKILL)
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
    assert (code, "has been run to its end before" in said) == (0, True)
    assert project.notes() == texts(NOTES * 2)


@pytest.mark.flink
def test_after_ctrl_c_a_changed_input_starts_at_its_first_record(project):
    said, code = project.interrupt(signal.SIGINT)
    assert (code, "The same command goes on" in said) == (130, True)
    assert not list(project.temporary.glob("flink-memory*"))

    changed = [note | {"text": note["text"].upper()} for note in NOTES]
    project.write(changed)
    said, code = project.run()
    assert (code, "its input differs" in said) == (0, True)
    assert project.outputs() == project.notes() == texts(NOTES[:12] + changed)
    assert not project.leftovers()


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


def started(tmp_path, run, own=None):
    """Note a start, and give the folder of its checkpoints and that of its markers."""
    settings = run.start(own or {}, [])
    checkpoints = settings["execution.checkpointing.dir"].removeprefix("file://")
    markers = settings["flink-memory.ended-markers"]
    return tmp_path / checkpoints / settings["$internal.pipeline.job-id"], tmp_path / markers


def complete(folder, number):
    (folder / f"chk-{number}").mkdir(parents=True)
    (folder / f"chk-{number}" / "_metadata").touch()
    return folder / f"chk-{number}"


@pytest.mark.parametrize("own_folder", [False, True])
def test_the_latest_complete_checkpoint_of_any_start_is_resumed(tmp_path, own_folder):
    own = {"execution.checkpointing.dir": f"file://{tmp_path}/my own"} if own_folder else {}
    with JobFolder(tmp_path / "job.yaml", None, "job").run_of("input", bounded=True) as run:
        first, _ = started(tmp_path, run, own)
        assert first.is_relative_to(tmp_path / ("my own" if own_folder else ".flink-memory"))
        assert run.checkpoint() is None
        latest = [complete(first, 9), complete(first, 10)][1]
        (first / "chk-11").mkdir()
        assert run.start(own, [])["execution.state-recovery.path"] == str(latest)
        assert run.checkpoint() == latest


def test_a_kill_just_after_flink_has_finished_repeats_nothing(tmp_path):
    with JobFolder(tmp_path / "job.yaml", None, "job").run_of("input", bounded=True) as run:
        complete(started(tmp_path, run)[0], 3)
        _, markers = started(tmp_path, run)
        (markers / "0-of-2").touch()
        assert not run.reached_its_end
        (markers / "1-of-2").touch()
        assert run.reached_its_end


def test_one_input_runs_once_at_a_time_and_is_not_dropped_meanwhile(tmp_path):
    folder = JobFolder(tmp_path / "job.yaml", None, "job")
    with folder.run_of("input", bounded=True) as run:
        started(tmp_path, run)
        with (
            pytest.raises(Exception, match="running on this input already"),
            folder.run_of("input", bounded=True),
        ):
            pass
        assert folder.drop_others() == 0
    assert folder.drop_others() == 1
