"""What the released commit has stored, and its savepoint, go on with this code."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import values
from tests.flink.jobs import stored
from tests.flink.streaming import StreamingJob
from tests.flink.test_expiry import saved
from tests.released import streaming_job

pytestmark = pytest.mark.cluster


def test_a_savepoint_and_a_store_of_format_1_go_on(tmp_path, release):
    subprocess.run([sys.executable, "java-bridge/build_jar.py"], cwd=release, check=True)
    shutil.copy(streaming_job.__file__, release / "leave_savepoint.py")
    line = [sys.executable, "leave_savepoint.py", tmp_path]
    subprocess.run(line, cwd=release, env=os.environ | {"PYTHONPATH": str(release)}, check=True)
    agent = streaming_job.Counting(tmp_path)
    assert agent.log()[0][-1].startswith(str(release))
    assert saved(tmp_path / "savepoint").count(b"gone-key") > 6  # It has a timer for each note.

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
