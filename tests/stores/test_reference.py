"""What the contract suite takes on trust, checked against `Where.matches` and plain arithmetic."""

import dataclasses
import math
import subprocess
import sys
from random import Random

import pytest

from flink_memory.errors import InputError, StoreError
from flink_memory.loop import wait
from flink_memory.stores.checked import Checked
from flink_memory.stores.filters import (
    EVERYTHING,
    NOTHING,
    All,
    AnyOf,
    Compare,
    Ids,
    Not,
    Scope,
    Tagged,
    simplified,
)
from flink_memory.stores.memory import InMemoryStore
from flink_memory.stores.point import EXPIRES, is_id
from flink_memory.testing import StoreContract
from tests.stores.points import (
    INFO,
    assert_reads_agree,
    id_of,
    images,
    point,
    random_point,
    random_where,
    scanned,
    unit,
)


class InPages(InMemoryStore):
    async def scan(self, where, *, whole=False):
        async for found in super().scan(where):
            for start in range(0, len(found), 7):
                yield found[start : start + 7]


@pytest.fixture(params=[InMemoryStore, InPages])
def store(request, closing):
    store = closing(Checked(request.param()))
    wait(store.create(INFO))
    return store


def test_the_reference_and_the_defaults_agree_with_matches(store):
    random, held = Random(11), {}
    for step in range(8):
        points = [random_point(random, n, random.randint(1, 2 + step)) for n in random.sample(range(150), 90)]
        wait(store.write(points))
        held |= {p.id: p for p in points if p.id not in held or p.version > held[p.id].version}
        wait(store.remove(doomed := Scope("s") & random_where(random)))
        held = {id: each for id, each in held.items() if not doomed.matches(each)}
        assert images(scanned(store, whole=True)) == images(held.values())
        for _ in range(25):
            assert_reads_agree(store, held.values(), random_where(random), random)


def assert_simple(where, only_leaves_negated):
    match where:
        case All(parts) | AnyOf(parts):
            assert len(parts) >= 2
            for part in parts:
                assert type(part) is not type(where)
                assert_simple(part, only_leaves_negated)
        case Not(part):
            assert not isinstance(part, (Not, All, AnyOf) if only_leaves_negated else Not)
            assert_simple(part, only_leaves_negated)
        case Tagged(tags):
            assert tags
        case Ids(ids):
            assert ids
            assert all(map(is_id, ids))
        case Compare(bound=bound):
            assert math.isfinite(bound)


@pytest.mark.parametrize("negated", [False, True])
@pytest.mark.parametrize("only_leaves_negated", [False, True])
def test_a_simplified_condition_is_simple_and_matches_the_same_points(negated, only_leaves_negated):
    random = Random(12)
    points = [random_point(random, number) for number in range(60)]
    for _ in range(1500):
        where = random_where(random, 4)
        simple = simplified(where, negated=negated, only_leaves_negated=only_leaves_negated)
        assert [simple.matches(p) for p in points] == [where.matches(p) != negated for p in points], where
        if simple is not EVERYTHING and simple is not NOTHING:
            assert_simple(simple, only_leaves_negated)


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


def test_odd_and_empty_requests_are_answered(store):
    wait(store.write([]))
    wait(store.write([point(1, terms=frozenset({1})), point(2)]))
    wait(store.remove(Ids([])))
    assert [p.id for p in wait(store.get([id_of(1), id_of(1), id_of(2).upper(), "7", ""]))] == [id_of(1)]
    assert wait(store.get([])) == []
    assert wait(store.nearest(unit(1), Scope("s"), 0)) == wait(store.containing([], Scope("s"))) == {}


def test_a_store_that_is_not_open_says_so(store):
    wait(store.close())
    with pytest.raises(StoreError, match="not open"):
        wait(store.get([id_of(1)]))


class LastWriteWins(InMemoryStore):
    async def write(self, points):
        self._points.update({p.id: p for p in points if p.version >= self._points.get(p.id, p).version})


class RemembersRemovals(InMemoryStore):
    removed = frozenset()

    async def remove(self, where):
        self.removed |= {p.id for p in self._matching(where)}
        await super().remove(where)

    async def write(self, points):
        await super().write([p for p in points if p.version > 1 or p.id not in self.removed])


class CutsTags(InMemoryStore):
    def _matching(self, where):
        if isinstance(where, Tagged):
            return [p for p in self._points.values() if {t[:256] for t in p.tags} & set(where.tags)]
        return super()._matching(where)


class NegatesAsSqlDoes(InMemoryStore):
    def _matching(self, where):
        unknown = isinstance(where, Not) and isinstance(where.part, Compare)
        return [p for p in super()._matching(where) if not unknown or where.part.name in p.numbers]


@pytest.mark.parametrize(
    ("faulty", "rule"),
    [
        (LastWriteWins, "test_of_concurrent_writes_of_one_version_one_stays"),
        (RemembersRemovals, "test_a_removed_point_can_be_written_again_at_any_version"),
        (CutsTags, "test_awkward_text_stays_text"),
        (NegatesAsSqlDoes, "test_random_operations_give_what_the_reference_gives"),
    ],
)
def test_the_suite_finds_a_fault(faulty, rule):
    store = faulty()

    class Contract(StoreContract):
        def connect(self, folder):
            return store

    with pytest.raises(AssertionError):
        getattr(Contract(), rule)()


def test_the_suite_is_imported_without_pytest():
    script = "import sys, flink_memory.testing; sys.exit('pytest' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
