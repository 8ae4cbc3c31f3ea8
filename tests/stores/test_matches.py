"""The embedded store's short cuts for search give what its plain reads give."""

from random import Random

import pytest

from flink_memory.loop import Lease, wait
from flink_memory.stores import hot
from flink_memory.stores.checked import Checked
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import Ids, Scope
from tests.stores.points import INFO, id_of, point, random_point, random_where, unit


@pytest.fixture(params=[0, 256], ids=["engine", "copy"])
def store(tmp_path, monkeypatch, request):
    monkeypatch.setattr(hot, "SEARCHES", 1)
    monkeypatch.setattr(hot, "SMALLEST", 0)
    store = Checked(EmbeddedQdrant(tmp_path, cache_mb=request.param))
    with Lease():
        wait(store.create(INFO))
        yield store
        wait(store.close())


def test_matches_are_what_containing_finds(store):
    random, ids = Random(3), [id_of(number) for number in range(100)]
    for version in range(1, 6):
        points = [random_point(random, number, version) for number in random.sample(range(90), 60)]
        wait(store.write(points))
        for size in (1, 30, 63):
            terms, where = random.sample(range(80), size), Scope(points[0].scope) & random_where(random)
            expected, matches = wait(store.containing(terms, where)), wait(store.matches(terms, where))
            assert dict(zip(matches.ids(matches.masks != 0), matches.masks, strict=True)) == expected
            assert matches.of(ids).tolist() == [expected.get(id, 0) for id in ids]


def test_a_read_by_id_follows_every_write_and_removal(store):
    def bodies():
        return {each.id: each.body for each in wait(store.get(list(map(id_of, range(5)))))}

    wait(store.write([point(number, body="short") for number in range(4)]))
    wait(store.nearest(unit(0), Scope("s"), 1))
    wait(
        store.write([point(0, 2, body="long " * 500), point(1, 2, body=""), point(2, 2, scope="t", body="t")])
    )
    wait(store.remove(Ids([id_of(3)])))
    assert bodies() == {id_of(0): "long " * 500, id_of(1): "", id_of(2): "t"}
