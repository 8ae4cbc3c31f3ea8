"""Power cuts, on a real ext4 in a file. A copy of that file lacks what the kernel had not yet written."""

import asyncio
import contextlib
import os
import subprocess
from random import Random

import pytest

from flink_memory import Fact, MemoryClient, StoreError
from flink_memory.loop import wait
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import Ids, Scope
from flink_memory.testing import HashingEmbedder
from tests.cli.conftest import Job, fill
from tests.conftest import values
from tests.stores.points import INFO, assert_reads_agree, images, point, scanned, unchanged
from tests.stores.test_embedded import killed


class Disk:
    def __init__(self, folder):
        self._image, self.path = folder / "image", folder / "disk"

    @contextlib.contextmanager
    def mounted(self):
        with self._image.open("wb") as image:
            image.truncate(2 << 30)
        subprocess.run(["mkfs.ext4", "-q", "-J", "size=16", self._image], check=True)
        with _mounted(self._image, self.path):
            yield self

    @contextlib.contextmanager
    def after_a_power_cut(self):
        copy = self._image.with_name("copy")
        subprocess.run(["cp", "--sparse=always", self._image, copy], check=True)
        with _mounted(copy, self.path.with_name("after")) as path:
            yield path
        copy.unlink()


@contextlib.contextmanager
def _mounted(image, path):
    path.mkdir(exist_ok=True)
    # The journal is committed only when somebody asks, and so is not while the image is copied.
    subprocess.run(["mount", "-o", "loop,commit=600,noinit_itable", image, path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@pytest.fixture
def disk(tmp_path):
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(Disk(tmp_path).mounted())
        except (FileNotFoundError, subprocess.CalledProcessError):
            pytest.skip("needs mkfs.ext4, and the right to mount a file")
        yield made


def notes_after_a_cut(disk):
    with disk.after_a_power_cut() as path, MemoryClient(path / "a/store", HashingEmbedder()) as client:
        return values(client.for_key("ada").get_memory_set("notes").get())


def points_after_a_cut(disk):
    with disk.after_a_power_cut() as path:
        store = EmbeddedQdrant(path / "store")
        wait(store.open())
        try:
            points = scanned(store, whole=True)
            assert_reads_agree(store, points, Scope("s"), Random(0))
            return images(points)
        finally:
            wait(store.close())


def test_the_cut_loses_what_was_not_flushed(disk, closing):
    store = closing(EmbeddedQdrant(disk.path / "store"))
    wait(store.create(INFO))
    wait(store.write([point(1)]))
    assert points_after_a_cut(disk) == []
    wait(store.flush())
    assert points_after_a_cut(disk) == images([point(1)])
    wait(store.close())


def test_a_clients_adds_and_erasures_survive(disk):
    with MemoryClient(disk.path / "a/store", HashingEmbedder()) as client:
        notes = client.for_key("ada").get_memory_set("notes", infer=False)
        first, _ = notes.add(["first", "second"])
        assert notes_after_a_cut(disk) == ["first", "second"]
        notes.delete(first)
        assert notes_after_a_cut(disk) == ["second"]
        client.for_key("ada").forget()
        assert notes_after_a_cut(disk) == []
        client.for_key(("acme", 1)).get_memory_set("notes", infer=False).add("third")
        client.forget_tenant("acme")
        with disk.after_a_power_cut() as path:
            assert "third" not in str(images_in(path / "a/store"))


def images_in(path):
    store = EmbeddedQdrant(path)
    wait(store.open())
    try:
        return images(scanned(store))
    finally:
        wait(store.close())


def test_what_goes_through_the_holder_survives(disk, tmp_path):
    job, exported = fill(Job(disk.path / "job")), fill(Job(tmp_path / "other"))("export", "omar").stdout

    def after_a_cut():
        with disk.after_a_power_cut() as path:
            return job.values("--store", path / "job/store")

    with job.process("mcp", "priya", stdin=subprocess.PIPE) as holder:
        try:
            # Its answer shows that it holds the store, which it then keeps for as long as it is used.
            holder.stdin.write('{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
            holder.stdin.flush()
            assert holder.stdout.readline()
            with job.client() as client:
                assert client._memory.engine.store._guest
                client.for_key("priya").forget()
                client.for_key("lena").get_memory_set("profile").add(Fact("city", "Graz"))
                assert sorted(after_a_cut()) == ["Plays the oud", "city: Graz"]
                job("import", "-", input=exported + "not JSON\n", code=2)
                assert sorted(after_a_cut()) == ["Plays the oud", "Plays the oud", "city: Graz"]
        finally:
            holder.kill()


def test_what_a_killed_process_wrote_is_durable_once_it_can_be_read(disk, closing):
    """A caller who tries again is told that its write is there, and nothing is written then."""
    killed(disk.path / "store", "wait(store.create(INFO)); wait(store.write([point(1)])); die()")
    store = closing(EmbeddedQdrant(disk.path / "store"))
    wait(store.open())
    assert points_after_a_cut(disk) == images([point(1)])
    wait(store.close())


def test_a_log_of_several_files_survives(disk, closing):
    store = closing(EmbeddedQdrant(disk.path / "store"))
    wait(store.create(INFO))
    large = [point(n, body=str(n % 10) * 2**20) for n in range(40)]
    for half in (large[:20], large[20:]):
        for each in half:
            wait(store.write([each]))
        wait(store.flush())
    assert list(disk.path.glob("store/shard-*/wal/closed-*"))
    assert points_after_a_cut(disk) == images(large)
    wait(store.close())


@pytest.mark.parametrize("seed", range(2))
def test_the_log_mends_whichever_other_files_the_kernel_had_written(disk, closing, seed):
    random, store = Random(seed), closing(EmbeddedQdrant(disk.path / "store"))
    held = {n: point(n) for n in range(200)}
    wait(store.create(INFO))
    wait(store.write(list(held.values())))
    wait(store.rebuild(INFO, unchanged))
    for version in range(2, 6):
        for n in random.sample(range(300), 60):
            terms = frozenset(random.sample(range(80), 3))
            held[n] = point(n, version, body="x" * random.randrange(900), scope="st"[n % 2], terms=terms)
            wait(store.write([held[n]]))
        wait(store.remove(Ids([held.pop(n).id for n in random.sample(sorted(held), 20)])))
        wait(store.flush())
        files = sorted(file for file in disk.path.glob("store/shard-*/segments/**/*") if file.is_file())
        for file in random.sample(files, len(files) // 2):
            with file.open() as opened:
                os.fsync(opened)
        assert points_after_a_cut(disk) == images(held.values())
    wait(store.close())


def test_callers_at_one_moment_share_a_sync_and_so_do_a_tenants_keys(client, monkeypatch):
    sets = [client.for_key(("acme", n)).get_memory_set("notes", infer=False) for n in range(30)]
    syncs = []
    monkeypatch.setattr("flink_memory.stores.disk.sync", lambda *files: syncs.append(files))

    async def add_to_all():
        await asyncio.gather(*(notes.aadd("hello") for notes in sets))

    wait(add_to_all())
    assert len(syncs) == 1
    assert sets[0].search("hello") and len(syncs) == 1
    assert client.forget_tenant("acme") == 30 and len(syncs) == 3  # The erasure, and then the sweep.


def test_a_write_whose_sync_fails_is_not_acknowledged(client, monkeypatch):
    def fail(descriptor):
        raise OSError(5, "Input/output error")

    notes = client.for_key("ada").get_memory_set("notes", infer=False)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="Input/output error"):
        patch.setattr(os, "fdatasync", fail)
        notes.add("first")
