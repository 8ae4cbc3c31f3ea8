"""Conditions that Qdrant's planner gets wrong unless they are put in the right way."""

import pytest

from flink_memory.loop import wait
from flink_memory.stores.checked import Checked
from flink_memory.stores.filters import All, Compare, Ids, Owner, Scope, Tagged
from flink_memory.stores.point import ORDER
from tests.stores.points import INFO, id_of, point, scanned, unit
from tests.support import stores

SAME = [
    Scope("s"),
    Owner("ann"),
    Tagged({"a"}),
    Tagged({"a", "b"}),
    Ids({id_of(0)}),
    Compare(ORDER[0], "lt", 1),
]


@pytest.mark.parametrize("kind", ["qdrant", "qdrant_server"])
def test_nothing_meets_a_condition_and_its_opposite(kind, tmp_path, closing):
    with stores.fresh(kind, tmp_path) as entry:
        store = closing(Checked(stores.build(entry)))
        wait(store.open()) or wait(store.create(INFO))
        others = [point(n, scope="t", owner="bob") for n in range(1, 200)]
        wait(store.write([point(0, tags=frozenset("a"), numbers={ORDER[0]: 0}), *others]))
        for same in SAME:
            for where in (same & ~same, same & same & ~(same | same)):
                found = (
                    scanned(store, where),
                    wait(store.count(where)),
                    wait(store.nearest(unit(0), where, 1)),
                )
                assert found == ([], 0, {}), where
                wait(store.remove(where))
        assert wait(store.count(All())) == 200
        wait(store.close())
