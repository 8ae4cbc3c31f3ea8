"""A disk that fills up: one line that names the folder, and a store that opens whole."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from flink_memory import MemoryClient, StoreError
from flink_memory.testing import HashingEmbedder
from tests.conftest import values
from tests.flink.test_resuming import AGENT, JOB
from tests.stores.test_embedded import in_another_process, killed


def test_a_write_is_refused_before_the_disk_is_full(tmp_path, client, monkeypatch):
    monkeypatch.setattr("flink_memory.stores.disk.holes", lambda folder: 0)  # Wherever `tmp_path` is.
    notes = client.for_key("ada").get_memory_set("notes", infer=False)
    notes.add("kept")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=60 << 20))
    with pytest.raises(StoreError, match=f"^The disk that holds {tmp_path}/store is full: 60 MB are free"):
        notes.add("refused")
    client.close()
    with MemoryClient(tmp_path / "store", HashingEmbedder()) as again:
        assert values(again.for_key("ada").get_memory_set("notes").get()) == ["kept"]


@pytest.fixture
def disk(tmp_path):
    """A small file system of its own."""
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=215m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def leave_free(disk, megabytes):
    size = shutil.disk_usage(disk).used + (megabytes << 20)
    subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)


def test_on_a_tmpfs_where_reading_takes_room_opening_asks_for_enough(disk):
    killed(disk, "wait(store.create(INFO)); wait(store.write([point(1)])); die()")
    leave_free(disk, 52)
    refusal = in_another_process(disk, "")
    assert refusal.returncode == 1 and "DiskFullError" in refusal.stderr
    leave_free(disk, int(re.search(r"(\d+) MB are needed", refusal.stderr)[1]) + 1)
    assert in_another_process(disk, "print(len(scanned(store, whole=True)))").stdout == "1\n"


def test_a_rebuild_asks_for_the_room_that_all_its_steps_need(disk):
    leave_free(disk, 1000)
    points = "[point(n, body=os.urandom(5_000).hex()) for n in range(3000)]"
    assert in_another_process(disk, f"wait(store.create(INFO)); wait(store.write({points}))").returncode == 0
    rebuild = "async def same(points): return points\nwait(store.rebuild(INFO, same))"
    leave_free(disk, 150)
    refusal = in_another_process(disk, rebuild)
    leave_free(disk, int(re.findall(r"(\d+) MB are needed", refusal.stderr)[-1]) + 1)
    assert in_another_process(disk, rebuild).stderr == ""


def test_a_store_that_has_filled_a_tmpfs_still_opens(disk):
    filling = "for n in range(1000): wait(store.write([point(n, body=os.urandom(200_000).hex())]))"
    assert "DiskFullError" in in_another_process(disk, f"wait(store.create(INFO))\n{filling}").stderr
    assert int(in_another_process(disk, "print(len(scanned(store)))").stdout) > 10


@pytest.mark.flink
def test_a_run_that_fills_its_disk_says_so_and_resumes_when_there_is_room(tmp_path, disk):
    (tmp_path / "noter.py").write_text(AGENT)
    (tmp_path / "gate").touch()
    (tmp_path / "job.yaml").write_text(JOB)
    records = [{"user": f"u{n % 50}", "n": n, "text": f"{n} " + "x" * 20_000} for n in range(1000)]
    (tmp_path / "notes.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def run():
        line = [sys.executable, "-m", "flink_memory", "run", tmp_path / "job.yaml", "--store", disk / "store"]
        done = subprocess.run(line, capture_output=True, text=True)
        return done.returncode, [line for line in done.stderr.splitlines() if "records done" not in line]

    def size():
        with MemoryClient(disk / "store", HashingEmbedder(), job_identifier="test") as client:
            return sum(
                client.for_key(f"u{n}").get_memory_set("notes", read_only=True).size for n in range(50)
            )

    code, (said,) = run()
    assert code == 5
    assert said.startswith(f"Error: The disk that holds {disk}/store is full")
    assert size() < 1000

    subprocess.run(["mount", "-o", "remount,size=600m", disk], check=True)
    assert run()[0] == 0
    assert size() == 1000
