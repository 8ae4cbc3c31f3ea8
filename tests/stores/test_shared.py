"""The sharing of an embedded store that is not Qdrant. Each handle here stands for a process of its own.

`tests/service/test_beside_a_job.py` has real processes.
"""

import asyncio
from random import Random

import pytest

from flink_memory.errors import InputError, StoreError, StoreInUseError
from flink_memory.loop import wait
from flink_memory.stores import shared
from flink_memory.stores.base import StoreInfo, VectorStore
from flink_memory.stores.filters import All
from flink_memory.stores.memory import InMemoryStore
from flink_memory.stores.shared import Role, Shared
from flink_memory.testing import StoreContract
from tests.stores.points import INFO, id_of, point, scanned, unchanged, unit


class Disk:
    def __init__(self, path):
        self.path, self.data, self.holder = path, InMemoryStore(), None


class Locking(VectorStore):
    """Admits one holder, and lets other tasks run in the middle of each call."""

    def __init__(self, disk):
        self.disk, self.path = disk, disk.path

    async def open(self):
        if self.disk.holder not in (None, self):
            raise StoreInUseError("Another process holds it.")
        self.disk.holder = self
        return await (await self._data()).open()

    async def create(self, info):
        return await (await self._data()).create(info)

    async def get(self, ids, *, whole=False):
        return await (await self._data()).get(ids)

    async def scan(self, where, *, whole=False):
        for points in [page async for page in (await self._data()).scan(where)]:
            for start in range(0, len(points), 100):
                await self._data()
                yield points[start : start + 100]

    async def write(self, points):
        await (await self._data()).write(points)

    async def remove(self, where):
        await (await self._data()).remove(where)

    async def rebuild(self, *arguments):
        await (await self._data()).rebuild(*arguments)

    async def close(self):
        await asyncio.sleep(0)
        if self.disk.holder is self:
            self.disk.holder = None

    async def _data(self):
        await asyncio.sleep(0)
        if self.disk.holder is not self:
            raise StoreError("It is not open.")
        return self.disk.data


def process(disk, role):
    store = Shared(Locking(disk))
    store.role = role
    return store


@pytest.fixture(autouse=True)
def _no_handle_knows_of_another(monkeypatch):
    monkeypatch.setattr(shared._Place, "of", shared._Place)


@pytest.fixture
def disk(tmp_path):
    return Disk(tmp_path / "store")


@pytest.fixture
def opened(disk, closing):
    def open_(role=Role.VISITOR):
        store = closing(process(disk, role))
        wait(store.open()) or wait(store.create(INFO))
        return store

    return open_


class TestAmongServices(StoreContract):
    @pytest.fixture(autouse=True)
    def _on_one_disk(self, disk):
        self.disk = disk

    def connect(self, folder):
        return process(self.disk, Role.SERVICE)


@pytest.mark.parametrize("second", Role)
@pytest.mark.parametrize("first", Role)
def test_who_holds_the_folder_when_two_want_it(disk, opened, first, second):
    holder = opened(first)
    wait(holder.write([point(1)]))
    if first is Role.VISITOR or first is second is Role.JOB:
        with pytest.raises(StoreInUseError):
            opened(second)
    else:
        other = opened(second)
        assert wait(other.count(All())) == 1
        assert disk.holder is (other if second is Role.JOB else holder).store
    assert wait(holder.count(All())) == 1


def test_a_guest_takes_over_from_its_host_and_gives_way_to_a_job(disk, opened):
    host, guest = opened(Role.JOB), opened()
    wait(host.close())
    wait(guest.write([point(1)]))
    assert disk.holder is guest.store
    job = opened(Role.JOB)
    assert wait(guest.count(All())) == 1 and disk.holder is job.store


@pytest.mark.parametrize("remembered", [1, 256])
def test_scans_go_on_under_the_next_holder(opened, monkeypatch, remembered):
    monkeypatch.setattr(shared, "_MOST_SCANS", remembered)
    service, guest = opened(Role.SERVICE), opened()
    wait(guest.write([point(n) for n in range(450)]))
    scans, seen = [store.scan(All()) for store in (service, guest)], [[], []]

    async def next_pages():
        for scan, ids in zip(scans, seen, strict=True):
            ids += [each.id for each in await anext(scan, [])]

    for step in range(6):
        wait(next_pages())
        if step == 1:
            opened(Role.JOB)
    assert seen == [sorted(map(id_of, range(450)))] * 2


def test_a_rebuild_takes_the_folder_from_a_service_but_not_from_a_job(opened):
    service, command = opened(Role.SERVICE), opened()
    wait(service.write([point(1)]))

    async def widen(page):
        with pytest.raises(StoreInUseError, match="being rebuilt"):
            await service.write([point(2)])
        return [point(1, vector=unit(1, 12))]

    wait(command.rebuild(StoreInfo("wider", 12), widen))
    wait(command.close())
    with pytest.raises(InputError, match="vectors of 12 numbers"):
        wait(service.write([point(2)]))
    opened(Role.JOB)
    with pytest.raises(StoreInUseError):
        wait(service.rebuild(INFO, unchanged))
    assert [each.id for each in scanned(service)] == [id_of(1)]


@pytest.mark.parametrize("seed", range(3))
def test_no_call_fails_and_no_write_is_lost_while_jobs_come_and_go(disk, opened, seed):
    random, writers, written = Random(seed), [opened(Role.SERVICE), opened(Role.SERVICE), opened()], []

    async def write(store, jobs):
        while not jobs.done():
            written.append(new := point(len(written)))
            await store.write([new])
            assert len(await store.get([new.id])) == 1

    async def come_and_go():
        for _ in range(5):
            await (job := process(disk, Role.JOB)).open()
            for _ in range(random.randrange(300)):
                await asyncio.sleep(0)
            await job.close()
            await writers[2].count(All())

    async def together():
        jobs = asyncio.ensure_future(come_and_go())
        await asyncio.gather(jobs, *(write(store, jobs) for store in writers * 2))

    wait(together())
    assert wait(writers[0].count(All())) == len(written)
