"""The package beside other releases of Flink. FLINK_VERSIONS names them; by default it is the oldest."""

import os
import subprocess
import sys
from importlib import metadata

import pytest

from tests.cluster.jobs import records
from tests.test_packaging import ROOT, UV, call

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(1800)]

TOOLS = ("pytest", "pytest-timeout", "psutil", "confluent-kafka", "hypothesis")
TESTS = (
    "tests/cluster/test_recovery.py::test_killing_one_of_two_task_managers_on_rocksdb_and_a_server",
    "tests/cluster/test_submit.py::test_flink_run_works_twice_and_refuses_changed_files",
    "tests/cluster/test_messages.py",
    "tests/streams/test_on_flink.py::test_tables_are_a_source_and_sinks",
    "tests/flink/test_backpressure.py::test_checkpoints_are_unaligned_only_where_flink_allows_it",
)


@pytest.mark.parametrize("version", os.environ.get("FLINK_VERSIONS", "1.20.0").split())
def test_a_job_fails_over_on_another_flink(tmp_path, shared_flink, job, version):
    shared_flink.resize(0)
    python = tmp_path / "venv" / "bin" / "python"
    too_new = sys.version_info >= (3, 12) and version < "2.1"
    call(UV, "venv", "--python", ">=3.10,<3.12" if too_new else sys.executable, tmp_path / "venv")
    call(UV, "pip", "install", "--python", python, ROOT, f"apache-flink=={version}", *TOOLS)

    variables = {name: value for name, value in os.environ.items() if "FLINK_" not in name}
    variables["PATH"] = f"{python.parent}{os.pathsep}{variables['PATH']}"
    if version.split(".")[:2] != metadata.version("apache-flink").split(".")[:2]:
        job.on_files(records([0]))
        [flink] = tmp_path.glob("venv/lib/*/site-packages/pyflink/bin/flink")
        for line in (
            [python, "-m", "flink_memory", "submit", job.write(), "--cluster", shared_flink.address],
            [flink, "run", "-m", shared_flink.address, "-py", job.folder / "program.py", job.folder, "0"],
        ):
            done = subprocess.run(line, cwd=tmp_path, env=variables, capture_output=True, text=True)
            assert f"this Python has {version}. Run: pip install apache-flink==" in done.stdout + done.stderr

    line = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "tests", *TESTS]
    done = subprocess.run(line, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-10_000:]
