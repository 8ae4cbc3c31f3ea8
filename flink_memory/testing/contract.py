"""What every store must do. pytest runs it, but it does not import pytest."""

from __future__ import annotations

import asyncio
import json
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any
from unittest import SkipTest

from flink_memory.errors import StoreInUseError
from flink_memory.loop import wait
from flink_memory.stores.base import PAGE, StoreInfo, VectorStore
from flink_memory.stores.checked import Checked
from flink_memory.stores.filters import EVERYTHING, Compare, Ids, Owner, Scope, Tagged, Where
from flink_memory.stores.memory import InMemoryStore
from flink_memory.stores.point import EXPIRES, ORDER, Point
from flink_memory.testing.points import (
    AWKWARD,
    INFO,
    SCOPES,
    id_of,
    images,
    point,
    random_point,
    random_where,
    unchanged,
    unit,
)


def _rule(check: Callable[[Any], Coroutine[Any, Any, None]]) -> Callable[[Any], None]:
    """Make a test that runs on the memory's loop, against a store of its own."""

    async def run(contract: StoreContract, folder: Path) -> None:
        contract._folder, contract._handles = folder, []
        try:
            await check(contract)
        finally:
            for handle in contract._handles:
                await handle.close()

    def test(self: StoreContract) -> None:
        with tempfile.TemporaryDirectory() as parent:
            folder = Path(parent, f"contract_{uuid.uuid4().hex}")
            folder.mkdir()
            try:
                wait(run(self, folder))
            finally:
                self.delete(folder)

    # Not `functools.wraps`, with which pytest would find the coroutine function.
    test.__name__, test.__doc__ = check.__name__, check.__doc__
    return test


class StoreContract(ABC):
    """The tests that a store must pass. Subclass this in a test file, implement `connect`, and run pytest.

    Each test gets a new store, and calls it as the memory does: on the process's one event loop, with valid
    points and simplified conditions. The tests of `rebuild` are skipped if the store does not implement it.

    Example:
        ```python
        from flink_memory.stores.qdrant import qdrant
        from flink_memory.testing import StoreContract

        class TestMyStore(StoreContract):
            def connect(self, folder): return qdrant(path=folder)
        ```
    """

    _folder: Path
    _handles: list[VectorStore]

    @abstractmethod
    def connect(self, folder: Path) -> VectorStore:
        """Make a handle to this test's store. A test calls this several times, with the same folder.

        Args:
            folder: A folder that was empty when the test began. Its `name` is unique, and is made of
                lower-case letters, digits and underscores, so it can name a table on a server.

        Returns:
            The store, not yet opened.
        """

    def delete(self, folder: Path) -> None:  # noqa: B027
        """Delete what a test has left on a server. Its handles are closed by then.

        Args:
            folder: As `connect` was given it.
        """

    def _handle(self) -> Checked:
        self._handles.append(handle := Checked(self.connect(self._folder)))
        return handle

    async def _created(self) -> Checked:
        store = self._handle()
        assert await store.open() is None
        assert await store.create(INFO) == INFO
        return store

    async def _opened(self, info: StoreInfo = INFO) -> Checked:
        store = self._handle()
        assert await store.open() == info
        return store

    async def _rebuildable(self) -> Checked:
        if not _rebuilds(store := await self._created()):
            raise SkipTest(f"{type(store.store).__name__} does not implement `rebuild`.")
        return store

    @_rule
    async def test_open_creates_nothing(self) -> None:
        """Until `create` is called, `open` returns None through every handle."""
        assert await self._handle().open() is None
        assert await self._handle().open() is None

    @_rule
    async def test_of_many_creators_one_wins(self) -> None:
        """Handles that create a store at once all get the same one."""
        stores = [self._handle() for _ in range(4)]
        assert await asyncio.gather(*(store.open() for store in stores)) == [None] * 4
        wanted = [StoreInfo(f"m{i}", 8 + i) for i in range(4)]
        made = await asyncio.gather(*(store.create(info) for store, info in zip(stores, wanted, strict=True)))
        assert made[0] in wanted
        assert made == [made[0]] * 4
        await stores[3].write([point(1, vector=unit(1, made[0].dimensions))])
        assert await stores[0].count(EVERYTHING) == 1
        await self._opened(made[0])

    @_rule
    async def test_close_is_safe_twice_and_without_open(self) -> None:
        """Closing one handle does nothing to another."""
        store, other = await self._created(), self._handle()
        await other.close()
        await other.open()
        await other.close()
        await other.close()
        assert await store.count(EVERYTHING) == 0

    @_rule
    async def test_points_come_back_whole_after_reopening(self) -> None:
        """Every field is kept exactly, and a handle that was closed can be opened again."""
        store, random = await self._created(), Random(1)
        points = [random_point(random, number) for number in range(50)]
        points.append(point(50, 2**53, terms=frozenset({0, 2**31, 2**32 - 1})))
        points.append(point(51, numbers=dict(zip(ORDER, (1_790_000_000_000_001, 7), strict=True))))
        await store.write(points)
        await store.flush()
        await store.close()
        for again in (self._handle(), store):
            assert await again.open() == INFO
            for whole in (True, False):
                wanted = images(points, whole=whole)
                assert images(await again.get([p.id for p in points], whole=whole), whole=whole) == wanted
                assert images(await _scanned(again, whole=whole), whole=whole) == wanted
        assert await store.containing([2**32 - 1, 2**31 - 1, 2**31], Scope("s")) == {id_of(50): 0b101}

    @_rule
    async def test_awkward_text_stays_text(self) -> None:
        """Bodies, tags, scopes and owners may hold NUL, quotes and wildcards, or be very long."""
        store = await self._created()
        points = []
        for n, text in enumerate(AWKWARD):
            body = f'{{"b":  {json.dumps(text, ensure_ascii=n % 2 == 0)}, "a": 1.0, "raw": "\x00"}}'
            points.append(point(n, body=body, tags=frozenset({text}), scope=text[-99:], owner=text[-99:]))
        points.append(point(99, tags=frozenset(AWKWARD), body=json.dumps("游泳 " * 100_000)))
        await store.write(points)
        assert images(await _scanned(store, whole=True)) == images(points)
        for each in points[:-1]:
            assert await _ids(store, Tagged(each.tags)) == sorted([each.id, id_of(99)]), repr(each.scope)
            assert await _ids(store, Scope(each.scope) | Owner(each.owner)) == [each.id], repr(each.scope)

    @_rule
    async def test_numbers_are_kept_and_compared_to_the_last_bit(self) -> None:
        """A number is a 64-bit float, and always equals itself."""
        store, random = await self._created(), Random(3)
        numbers = [random.uniform(-2e9, 2e9) for _ in range(40)]
        points = [point(i, numbers={EXPIRES: number, "other": number}) for i, number in enumerate(numbers)]
        await store.write(points)
        assert images(await _scanned(store, whole=True)) == images(points)
        for number in numbers:
            for name in (EXPIRES, "other"):
                assert await store.count(Compare(name, "gte", number) & Compare(name, "lte", number)) == 1

    @_rule
    async def test_numbers_may_have_any_number_of_names(self) -> None:
        """Each numeric field of users' metadata gets a name of its own."""
        store = await self._created()
        await store.write([point(n, numbers={f"n{n}_{i}": i for i in range(30)}) for n in range(50)])
        assert await _ids(store, Compare("n49_29", "gt", 28)) == [id_of(49)]

    @_rule
    async def test_get_passes_over_missing_ids(self) -> None:
        """An id that no point has is no error."""
        store = await self._created()
        assert await store.get([id_of(1)]) == []
        await store.write([point(1), point(2)])
        assert [each.id for each in await store.get([id_of(1), id_of(3)])] == [id_of(1)]

    @_rule
    async def test_only_a_higher_version_replaces_a_point(self) -> None:
        """A write that comes too late is ignored, and the other points of its call are written."""
        store = await self._created()
        for held in (5, 2**53 - 1):
            await store.write([point(number, held, body="old") for number in range(3)])
            await store.write([point(number, held - 1 + number % 3, body="new") for number in range(4)])
            bodies = {each.id: each.body for each in await _scanned(store)}
            assert [bodies[id_of(number)] for number in range(4)] == ["old", "old", "new", "new"]

    @_rule
    async def test_of_concurrent_writes_of_one_version_one_stays(self) -> None:
        """It stays whole, and from the moment a write returns, every handle reads that one."""
        stores, random = [await self._created(), *[await self._opened() for _ in range(3)]], Random(4)
        ids = [id_of(number) for number in range(6)]

        async def write_and_read(store: Checked, points: list[Point]) -> list[tuple[Any, ...]]:
            await store.write(points)
            return images(await store.get(ids, whole=True))

        for version in range(1, 9):
            rivals = [[random_point(random, n, version) for n in random.sample(range(6), 6)] for _ in stores]
            kept, *others = await asyncio.gather(*map(write_and_read, stores, rivals))
            assert others == [kept] * 3
            written = images(each for points in rivals for each in points)
            assert len(kept) == 6
            assert [image for image in kept if image not in written] == []
            for store in stores:
                assert images(await _scanned(store, whole=True)) == kept

    @_rule
    async def test_concurrent_writers_lose_nothing(self) -> None:
        """Whatever order writes arrive in, the highest version stays."""
        store = await self._created()

        async def work(writer: int) -> None:
            mine = await self._opened()
            for step in range(20):
                await mine.write([point(1 + writer * 20 + step), point(0, 1 + step * 6 + writer)])
                if step % 10 == 0:
                    assert await mine.nearest(unit(step), Scope("s"), 3)
            await mine.close()

        await asyncio.gather(*map(work, range(6)))
        assert await store.count(Scope("s")) == 121
        assert [each.version for each in await store.get([id_of(0)])] == [120]

    @_rule
    async def test_a_write_replaces_a_point_whole(self) -> None:
        """A tombstone keeps nothing of the point before it, and outlasts a replay of that point."""
        store = await self._created()
        first = point(1, tags=frozenset("a"), numbers={EXPIRES: 5, "rank": 1}, terms=frozenset({7}))
        tombstone = point(1, 2, body="", vector=None)
        await store.write([first])
        assert await store.containing([7], Scope("s")) == {first.id: 1}
        await store.write([tombstone])
        await store.write([first])
        assert images(await store.get([first.id], whole=True)) == images([tombstone])
        assert await store.nearest(unit(1), Scope("s"), 5) == {}
        assert await store.containing([7], Scope("s")) == {}
        assert await store.count(Tagged({"a"}) | Compare(EXPIRES, "gt", 0) | Compare("rank", "gt", 0)) == 0

    @_rule
    async def test_a_removed_point_can_be_written_again_at_any_version(self) -> None:
        """`remove` leaves no tombstone, and no memory of the version."""
        store, other = await self._created(), await self._opened()
        await store.write([point(1, 9), point(2, 9, owner="bob")])
        for version in (9, 1, 2**53, 3):
            await store.remove(Owner("ann") if version % 2 else Ids([id_of(1)]))
            assert await other.get([id_of(1)]) == []
            assert await _ids(other, EVERYTHING) == [id_of(2)]
            await other.write([again := point(1, version, body=str(version))])
            assert images(await store.get([again.id], whole=True)) == images([again])

    @_rule
    async def test_no_read_stops_at_a_page(self) -> None:
        """Scans, searches and removals reach every match, however many there are."""
        store = await self._created()
        for size in (PAGE, PAGE + 1, 1100):
            ids = sorted(map(id_of, range(size)))
            await store.write([point(n, 1 + n % 7, terms=frozenset({3})) for n in range(size)])
            assert await _ids(store, Scope("s")) == ids
            assert await store.count(Ids(ids)) == size
            assert sorted(each.id for each in await store.get(ids)) == ids
            assert await store.containing([4, 3], Scope("s")) == dict.fromkeys(ids, 2)
            assert sorted(await store.nearest(unit(0), Scope("s"), 20_000)) == ids
            await store.remove(Scope("s"))
            assert await store.count(Scope("s")) == 0

    @_rule
    async def test_a_scan_survives_writes_between_its_pages(self) -> None:
        """It gives each match once, in order of id, while the caller changes what it has read."""
        store, seen = await self._created(), []
        await store.write([point(number, tags=frozenset("a")) for number in range(700)])
        async for page in store.scan(Tagged({"a"}), whole=True):
            seen += [each.id for each in page]
            await store.write([replace(each, version=2, tags=frozenset()) for each in page])
        assert seen == sorted(map(id_of, range(700)))
        assert await store.count(Tagged({"a"})) == 0

    @_rule
    async def test_nearest_finds_a_far_match_among_many_near_strangers(self) -> None:
        """The condition is applied before the search, and a score may be negative."""
        store, query = await self._created(), unit(0)
        strangers = [point(number, scope="other", vector=query) for number in range(1, 600)]
        await store.write([*strangers, point(0, vector=-query)])
        found = await store.nearest(query, Scope("s"), 3)
        assert {id: round(score, 4) for id, score in found.items()} == {id_of(0): -1}

    @_rule
    async def test_first_gives_the_first_points_even_across_a_tie(self) -> None:
        """It may give more than it was asked for, but passes over none."""
        store, random = await self._created(), Random(5)
        times = [-(10**15), 0, 1_790_000_000_000_001, 1_790_000_000_000_002, 253_402_300_799 * 10**6]
        orders = [(random.choice(times), place) for place in random.sample(range(10**15, 10**15 + 999), 120)]
        points = [
            point(n, scope=random.choice("st"), numbers=dict(zip(ORDER, order, strict=True)))
            for n, order in enumerate(orders)
        ]
        await store.write(points)
        for descending in (False, True):
            wanted = [each for each in points if each.scope == "s"]
            wanted.sort(key=lambda each: [*each.numbers.values()], reverse=descending)
            for limit in (1, 7, 12, 30, len(wanted), 200):
                found = await store.first(Scope("s"), limit, descending=descending)
                assert images(found, whole=False) == images(wanted[: max(limit, len(found))], whole=False)

    @_rule
    async def test_reads_that_are_made_at_once_each_get_their_own_answer(self) -> None:
        """A store that batches its reads does not mix them up."""
        store = await self._created()
        sizes = {f"scope {size}": size for size in (0, 1, 5, PAGE, PAGE + 1, 600)}
        scopes = [scope for scope, size in sizes.items() for _ in range(size)]
        await store.write([point(n, scope=s, terms=frozenset({n % 3})) for n, s in enumerate(scopes)])

        async def read(scope: str) -> tuple[Any, ...]:
            ids = await _ids(store, Scope(scope))
            whole = len(ids) % 2 == 0
            return (
                ids,
                await store.count(Scope(scope)),
                list(await store.nearest(unit(1), Scope(scope), 3)),
                await store.containing([1], Scope(scope)),
                images(await store.get(ids[:3], whole=whole), whole=whole),
            )

        alone = [await read(scope) for scope in sizes]
        assert [(len(ids), count) for ids, count, *_ in alone] == [(size, size) for size in sizes.values()]
        assert await asyncio.gather(*map(read, sizes)) == alone

    @_rule
    async def test_random_operations_give_what_the_reference_gives(self) -> None:
        """After seeded writes, removals and a rebuild, every read agrees with `InMemoryStore`."""
        store, reference, random = await self._created(), Checked(InMemoryStore()), Random(7)
        await reference.create(INFO)
        for step in range(8):
            numbers = random.sample(range(150), 90)
            points = [random_point(random, number, random.randint(1, 2 + step)) for number in numbers]
            doomed = Owner("bob") & random_where(random)
            for each in (store, reference):
                await each.write(points)
                await each.remove(doomed)
            if step == 5 and _rebuilds(store):
                await store.rebuild(INFO, unchanged)
            assert images(await _scanned(store, whole=True)) == images(await _scanned(reference)), doomed
            for _ in range(12):
                where = random_where(random)
                await _assert_reads_agree(store, reference, where, random)
                await _assert_reads_agree(store, reference, Scope(random.choice(SCOPES)) & where, random)

    @_rule
    async def test_rebuild_converts_every_point_and_changes_the_model(self) -> None:
        """It keeps what `convert` returns, with its versions, and reports its progress."""
        store, random, wider = await self._rebuildable(), Random(2), StoreInfo("a-wider-model", 12)
        await store.write(points := [random_point(random, number, 3) for number in range(600)])

        async def widen(page: list[Point]) -> list[Point]:
            return [replace(each, vector=unit(1, 12)) for each in page if each.owner != "bob"]

        reports: list[int] = []
        await store.rebuild(wider, widen, reports.append)
        assert reports == sorted(reports)
        assert reports[-1:] == [600]
        assert images(await _scanned(store, whole=True)) == images(await widen(points))
        await store.write([point(600, vector=unit(2, 12))])
        await store.close()
        again = await self._opened(wider)
        assert list(await again.nearest(unit(2, 12), Scope("s"), 1)) == [id_of(600)]

    @_rule
    async def test_a_failed_rebuild_changes_nothing(self) -> None:
        """It raises the error that stopped it, and can be run again."""
        store, read = await self._rebuildable(), []
        await store.write(points := [point(number) for number in range(600)])

        async def fail_late(page: list[Point]) -> list[Point]:
            read.extend(page)
            if len(read) > 300:
                raise ZeroDivisionError
            return [replace(each, version=2, body="0") for each in page]

        (outcome,) = await asyncio.gather(
            store.rebuild(StoreInfo("another", 8), fail_late), return_exceptions=True
        )
        assert isinstance(outcome, ZeroDivisionError)
        assert await store.open() == INFO
        await store.rebuild(INFO, unchanged)
        assert images(await _scanned(store, whole=True)) == images(points)

    @_rule
    async def test_a_rebuild_loses_no_write(self) -> None:
        """If a point is written meanwhile, either that write or the rebuild raises `StoreInUseError`."""
        store, wanted = await self._rebuildable(), [point(1)]
        await store.write(wanted)

        async def write_meanwhile(page: list[Point]) -> list[Point]:
            await store.write([point(1, 2)])
            wanted[:] = [point(1, 2)]
            return page

        (outcome,) = await asyncio.gather(store.rebuild(INFO, write_meanwhile), return_exceptions=True)
        assert outcome is None or isinstance(outcome, StoreInUseError)
        assert images(await _scanned(store, whole=True)) == images(wanted)

    @_rule
    async def test_an_empty_store_can_be_rebuilt(self) -> None:
        """It can be written to afterwards."""
        store = await self._rebuildable()
        await store.rebuild(StoreInfo("another", 8), unchanged)
        await store.write([point(1)])
        assert await store.count(EVERYTHING) == 1


def _rebuilds(store: Checked) -> bool:
    return type(store.store).rebuild is not VectorStore.rebuild


async def _scanned(store: VectorStore, where: Where = EVERYTHING, whole: bool = False) -> list[Point]:
    return [each async for page in store.scan(where, whole=whole) for each in page]


async def _ids(store: VectorStore, where: Where) -> list[str]:
    return [each.id for each in await _scanned(store, where)]


async def _assert_reads_agree(store: Checked, reference: Checked, where: Where, random: Random) -> None:
    query, terms = unit(random.randrange(2**32)), random.sample(range(80), random.choice([3, 30, 70]))
    assert await _ids(store, where) == await _ids(reference, where), where
    assert await store.count(where) == await reference.count(where), where
    found, wanted = await store.nearest(query, where, 10), await reference.nearest(query, where, 10)
    assert list(found) == list(wanted), where
    assert all(abs(found[id] - wanted[id]) < 1e-5 for id in found), where
    assert await store.containing(terms, where) == await reference.containing(terms, where), where
    matches, masks = await store.matches(terms[:63], where), await reference.containing(terms[:63], where)
    assert dict(zip(matches.ids(matches.masks != 0), matches.masks.tolist(), strict=True)) == masks, where
    assert matches.of([*masks, id_of(-1)]).tolist() == [*masks.values(), 0], where
