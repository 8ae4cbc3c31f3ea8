"""What every store must do. Set QDRANT_URL (and QDRANT_API_KEY) to run it against a real server."""

import asyncio
import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from flink_memory.errors import InputError, StoreError
from flink_memory.loop import wait
from flink_memory.stores import schema
from flink_memory.stores.base import StoreInfo
from flink_memory.stores.filters import All, Compare, Ids, Owner, Scope, Tagged
from flink_memory.stores.point import EXPIRES, ORDER
from tests.stores.points import (
    INFO,
    SCOPES,
    assert_reads_agree,
    id_of,
    images,
    point,
    random_point,
    random_where,
    scanned,
    unchanged,
    unit,
)


def test_open_creates_nothing(connect):
    store = connect()
    assert wait(store.open()) is None
    assert wait(connect().open()) is None
    with pytest.raises(StoreError, match="not open"):
        wait(store.count(All()))


def test_of_many_creators_the_first_wins(connect):
    stores = [connect() for _ in range(4)]

    async def race():
        assert await asyncio.gather(*(store.open() for store in stores)) == [None] * 4
        return await asyncio.gather(*(s.create(StoreInfo(f"m{i}", 8 + i)) for i, s in enumerate(stores)))

    (info,) = set(wait(race()))
    wait(stores[3].write([point(1, vector=unit(1, info.dimensions))]))
    assert wait(stores[0].count(All())) == 1
    assert wait(connect().open()) == info


def test_close_is_safe_twice_and_without_open(connect, store):
    other = connect()
    wait(other.close())
    wait(other.open())
    wait(other.close())
    wait(other.close())
    assert wait(store.count(All())) == 0
    with pytest.raises(StoreError, match="not open"):
        wait(other.get([id_of(1)]))


def test_points_come_back_whole_after_reopening(connect, store):
    random = Random(1)
    points = [random_point(random, number) for number in range(50)]
    points.append(point(50, 2**53, body='"\\u0000 \x00 é 😀"', terms=frozenset({0, 2**32 - 1})))
    wait(store.write(points))
    wait(store.flush())
    wait(store.close())
    for again in (connect(), store):
        assert wait(again.open()) == INFO
        assert images(wait(again.get([each.id for each in points], whole=True))) == images(points)
        assert images(scanned(again, whole=True)) == images(points)


def test_numbers_are_kept_and_compared_to_the_last_bit(store):
    random = Random(3)
    numbers = [random.uniform(-2e9, 2e9) for _ in range(60)]
    points = [point(i, numbers={EXPIRES: number, "other": number}) for i, number in enumerate(numbers)]
    wait(store.write(points))
    assert images(scanned(store, whole=True)) == images(points)
    for number in numbers:
        for name in (EXPIRES, "other"):
            assert wait(store.count(Compare(name, "gte", number) & Compare(name, "lte", number))) == 1


def test_a_plain_read_fills_only_the_plain_fields(store):
    wait(store.write([point(1, tags=frozenset("a"), numbers={EXPIRES: 1}, terms=frozenset({1}))]))
    assert images(wait(store.get([id_of(1)]))) == images(scanned(store)) == images([point(1, vector=None)])


def test_get_skips_ids_that_are_missing_repeated_or_malformed(store):
    wait(store.write([point(1), point(2)]))
    ids = [id_of(1), id_of(1), id_of(3), id_of(2).upper(), "7", ""]
    assert [each.id for each in wait(store.get(ids))] == [id_of(1)]
    assert wait(store.get([])) == []


@pytest.mark.parametrize("held", [5, 2**53 - 1])
def test_only_a_higher_version_replaces_a_point(store, held):
    wait(store.write([point(number, held, body="old") for number in range(3)]))
    wait(store.write([point(number, held - 1 + number % 3, body="new") for number in range(4)]))
    bodies = {each.id: each.body for each in scanned(store)}
    assert [bodies[id_of(number)] for number in range(4)] == ["old", "old", "new", "new"]


def test_a_tombstone_replaces_everything_and_outlasts_a_replay(store):
    first = point(1, tags=frozenset("a"), numbers={EXPIRES: 5}, terms=frozenset({7}))
    tombstone = point(1, 2, body="", vector=None)
    wait(store.write([first]))
    assert wait(store.containing([7], Scope("s"))) == {first.id: 1}
    wait(store.write([tombstone]))
    wait(store.write([first]))
    assert images(wait(store.get([first.id], whole=True))) == images([tombstone])
    assert wait(store.nearest(first.vector, Scope("s"), 5)) == {}
    assert wait(store.containing([7], Scope("s"))) == {}
    assert wait(store.count(Tagged({"a"}))) == 0


def test_remove_leaves_no_tombstone(store):
    wait(store.write([point(1, 9), point(2, 9, owner="bob")]))
    wait(store.remove(Ids([])))
    wait(store.remove(Owner("ann")))
    assert [each.id for each in scanned(store)] == [id_of(2)]
    wait(store.write([point(1, 1)]))
    assert wait(store.count(All())) == 2


@pytest.mark.parametrize("size", [256, 257, 1100])
def test_no_read_stops_at_a_page(store, size, monkeypatch):
    monkeypatch.setattr(schema, "MATCHES", 16)
    ids = sorted(map(id_of, range(size)))
    wait(store.write([point(number, 1 + number % 7, terms=frozenset({3})) for number in range(size)]))
    assert [each.id for each in scanned(store, Scope("s"))] == ids
    assert sorted(each.id for each in wait(store.get(ids))) == ids
    assert wait(store.containing([4, 3], Scope("s"))) == dict.fromkeys(ids, 2)
    assert sorted(wait(store.nearest(unit(0), Scope("s"), 5000))) == ids
    wait(store.remove(Scope("s")))
    assert wait(store.count(Scope("s"))) == 0


def test_a_scan_survives_writes_between_its_pages(store):
    wait(store.write([point(number, tags=frozenset("a")) for number in range(700)]))

    async def retag():
        seen = []
        async for page in store.scan(Tagged({"a"}), whole=True):
            seen += [each.id for each in page]
            await store.write([dataclasses.replace(each, version=2, tags=frozenset()) for each in page])
        return seen

    assert wait(retag()) == sorted(map(id_of, range(700)))
    assert wait(store.count(Tagged({"a"}))) == 0


def test_nearest_finds_a_far_match_among_many_near_strangers(store):
    query = unit(0)
    strangers = [point(number, scope="other", vector=query) for number in range(1, 600)]
    wait(store.write([*strangers, point(0, vector=-query)]))
    assert wait(store.nearest(query, Scope("s"), 3)) == {id_of(0): pytest.approx(-1)}


def test_empty_requests_give_empty_results(store):
    wait(store.write([]))
    assert scanned(store) == []
    wait(store.write([point(1, terms=frozenset({1}))]))
    assert wait(store.nearest(unit(1), Scope("s"), 0)) == {}
    assert wait(store.containing([], Scope("s"))) == {}


def test_reads_agree_with_matches_through_writes_removals_and_a_rebuild(store):
    random, held = Random(7), {}
    for step in range(8):
        points = [random_point(random, n, random.randint(1, 2 + step)) for n in random.sample(range(150), 90)]
        wait(store.write(points))
        held |= {p.id: p for p in points if p.id not in held or p.version > held[p.id].version}
        doomed = Owner("bob") & random_where(random)
        wait(store.remove(doomed))
        held = {id: each for id, each in held.items() if not doomed.matches(each)}
        if step == 5:
            wait(store.rebuild(INFO, unchanged))
        for _ in range(15):
            where = random_where(random)
            assert_reads_agree(store, held.values(), where, random)
            assert_reads_agree(store, held.values(), Scope(random.choice(SCOPES)) & where, random)


def test_many_threads_lose_nothing(connect, store):
    def work(thread):
        mine = connect()
        wait(mine.open())
        for step in range(150):
            wait(mine.write([point(1 + thread * 150 + step), point(0, 1 + step * 6 + thread)]))
            if step % 30 == 0:
                assert wait(mine.nearest(unit(step), Scope("s"), 3))
        wait(mine.close())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert wait(store.count(Scope("s"))) == 901
    assert wait(store.get([id_of(0)]))[0].version == 900


def test_a_bad_point_is_refused_before_anything_is_written(store):
    for bad in [
        point(2, vector=unit(2, 9)),
        point(2, vector=unit(2) * math.nan),
        point(2, 0),
        point(2, numbers={EXPIRES: math.inf}),
        point(2, numbers={"a.b": 1}),
        point(2, terms=frozenset({2**32})),
        dataclasses.replace(point(2), id="2"),
    ]:
        with pytest.raises(InputError):
            wait(store.write([point(1), bad]))
    assert wait(store.count(All())) == 0
    with pytest.raises(InputError, match="a-model"):
        wait(store.nearest(unit(1, 9), All(), 1))


def test_rebuild_converts_every_point_and_changes_the_model(connect, store):
    random, wider, reports = Random(2), StoreInfo("a-wider-model", 12), []
    points = [random_point(random, number, 3) for number in range(600)]
    wait(store.write(points))

    async def widen(page):
        return [dataclasses.replace(each, vector=unit(1, 12)) for each in page if each.owner != "bob"]

    wait(store.rebuild(wider, widen, reports.append))
    assert reports == [256, 512, 600]
    assert images(scanned(store, whole=True)) == images(wait(widen(points)))
    wait(store.write([point(600, vector=unit(2, 12))]))
    wait(store.close())
    again = connect()
    assert wait(again.open()) == wider
    assert list(wait(again.nearest(unit(2, 12), Scope("s"), 1))) == [id_of(600)]


def test_a_failed_rebuild_changes_nothing_and_can_be_run_again(connect, store):
    points, pages = [point(number) for number in range(600)], []
    wait(store.write(points))

    async def fail_on_the_second_page(page):
        pages.append(page)
        if len(pages) == 2:
            raise TimeoutError
        return []

    with pytest.raises(TimeoutError):
        wait(store.rebuild(StoreInfo("another", 8), fail_on_the_second_page))
    assert wait(store.open()) == INFO
    wait(store.rebuild(INFO, unchanged))
    assert images(scanned(store, whole=True)) == images(points)


def test_an_empty_store_can_be_rebuilt(store):
    wait(store.rebuild(StoreInfo("another", 8), unchanged))
    wait(store.write([point(1)]))
    assert wait(store.count(All())) == 1


@pytest.mark.parametrize("descending", [False, True])
def test_a_sorted_read_gives_the_first_points_even_across_a_tie(store, descending):
    random = Random(5)
    times = [-(10**15), 0, 1_790_000_000_000_001, 1_790_000_000_000_002, 253_402_300_799 * 10**6]
    points = [
        point(
            n, scope=random.choice("st"), numbers=dict(zip(ORDER, (random.choice(times), place), strict=True))
        )
        for n, place in enumerate(random.sample(range(10**15, 10**15 + 999), 120))
    ]
    wait(store.write(points))
    wanted = sorted(
        filter(Scope("s").matches, points), key=lambda p: [*p.numbers.values()], reverse=descending
    )
    for limit in (1, 7, 12, 30, len(wanted), 200):
        found = wait(store.first(Scope("s"), limit, descending=descending))
        assert {(each.id, each.body) for each in found} == {(each.id, each.body) for each in wanted[:limit]}


def test_reads_that_are_made_at_once_each_get_their_own_answer(store):
    sizes = {f"scope {size}": size for size in (0, 1, 5, schema.PAGE, schema.PAGE + 1, 600)}
    scopes = [scope for scope, size in sizes.items() for _ in range(size)]
    wait(store.write([point(n, scope=scope, terms=frozenset({n % 3})) for n, scope in enumerate(scopes)]))

    async def read(scope):
        ids = [each.id async for page in store.scan(Scope(scope)) for each in page]
        return (
            ids,
            await store.count(Scope(scope)),
            list(await store.nearest(unit(1), Scope(scope), 3)),
            await store.containing([1], Scope(scope)),
            images(await store.get(ids[:3], whole=len(ids) % 2 == 0)),
        )

    async def together():
        return await asyncio.gather(*map(read, sizes))

    alone = [wait(read(scope)) for scope in sizes]
    assert [(len(ids), count) for ids, count, *_ in alone] == [(size, size) for size in sizes.values()]
    assert wait(together()) == alone
