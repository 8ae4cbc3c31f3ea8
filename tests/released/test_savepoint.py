"""What the released commit has stored, and its savepoint, go on with this code."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.conftest import values
from tests.flink.jobs import stored
from tests.flink.streaming import StreamingJob
from tests.flink.test_expiry import saved
from tests.flink.test_resuming import NOTES, Project, texts
from tests.released import streaming_job

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", params=[1, 2], ids="format {}".format)
def built(request, releases):
    folder = releases(request.param)
    subprocess.run([sys.executable, "java-bridge/build_jar.py"], cwd=folder, check=True)
    return request.param, folder


def test_a_savepoint_and_a_store_go_on(tmp_path, built):
    version, release = built
    shutil.copy(streaming_job.__file__, release / "leave_savepoint.py")
    line = [sys.executable, "leave_savepoint.py", tmp_path]
    subprocess.run(line, cwd=release, env=os.environ | {"PYTHONPATH": str(release)}, check=True)
    agent = streaming_job.Counting(tmp_path)
    assert agent.log()[0][-1].startswith(str(release))
    # Format 1 has a timer for each note.
    assert saved(tmp_path / "savepoint").count(b"gone-key") > (6 if version == 1 else 3)

    (tmp_path / "gate").touch()
    with StreamingJob(agent, tmp_path, timed=True, parallelism=1, restore=tmp_path / "savepoint") as job:
        job.feed([*streaming_job.records([6], receipt="0"), streaming_job.records([7], forget=True)[1]])
        job.until(lambda: len(agent.log()) == 17)
        job.checkpoint(3)
        state = saved(job.stop_with_savepoint())

    assert [entry[1:4] for entry in agent.log()[10:] if entry[0] == "kept-key"] == [
        [n] * 3 for n in (4, 5, 6)
    ]
    assert (state.count(b"kept-key"), state.count(b"gone-key")) == (3, 0)
    with stored(tmp_path) as client:
        assert values(client.for_key("kept-key").get_memory_set("notes").get()) == [
            f"note {n}" for n in range(6)
        ]
        assert client.for_key("gone-key").list_memory_sets() == []


def test_an_interrupted_run_is_resumed_and_its_input_is_not_read_again(tmp_path, releases):
    release, project = releases(2), Project(tmp_path)
    subprocess.run([sys.executable, "java-bridge/build_jar.py"], cwd=release, check=True)
    project.variables = {"PYTHONPATH": str(release)}
    project.interrupt(signal.SIGKILL)
    assert json.loads(next(tmp_path.glob(".flink-memory/runs/*/*/run.json")).read_text())["format"] == 1
    project.variables = {}

    project.write(NOTES[:1], "other.jsonl")
    said, code = project.run("--input", "other.jsonl")
    assert (code, "an earlier release wrote the memory" in said) == (1, True), said
    said, code = project.run()
    assert (code, said.startswith("Resuming the interrupted run")) == (0, True), said
    said, code = project.run()
    assert (code, "Nothing is left to do" in said) == (0, True), said
    assert project.outputs() == project.notes() == texts(NOTES)
