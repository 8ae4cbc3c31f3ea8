"""What the released commit has stored, and its savepoint, go on with this code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import values
from tests.flink import released
from tests.flink.jobs import stored
from tests.flink.streaming import StreamingJob
from tests.flink.test_expiry import saved

pytestmark = pytest.mark.cluster
RELEASED = "27f7f23"


@pytest.fixture
def release(tmp_path):
    """The released source, with its jar built."""
    archive = subprocess.run(["git", "archive", RELEASED], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's Git history")
    (folder := tmp_path / "release").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    subprocess.run([sys.executable, "java-bridge/build_jar.py"], cwd=folder, check=True)
    return folder


def test_a_savepoint_and_a_store_of_format_1_go_on(tmp_path, release):
    shutil.copy(released.__file__, release / "leave_savepoint.py")
    line = [sys.executable, "leave_savepoint.py", tmp_path]
    subprocess.run(line, cwd=release, env=os.environ | {"PYTHONPATH": str(release)}, check=True)
    agent = released.Counting(tmp_path)
    assert agent.log()[0][-1].startswith(str(release))
    assert saved(tmp_path / "savepoint").count(b"gone-key") > 6  # It has a timer for each note.

    (tmp_path / "gate").touch()
    with StreamingJob(agent, tmp_path, timed=True, parallelism=1, restore=tmp_path / "savepoint") as job:
        job.feed([*released.records([6], receipt="0"), released.records([7], forget=True)[1]])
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
