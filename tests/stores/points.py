"""Points and conditions for the store tests, and blocking helpers."""

from flink_memory.loop import wait
from flink_memory.stores.filters import All
from flink_memory.testing.points import (  # noqa: F401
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


def scanned(store, where=None, whole=False):
    async def collect():
        return [each async for page in store.scan(where or All(), whole=whole) for each in page]

    return wait(collect())


def assert_reads_agree(store, points, where, random):
    """Every read gives what `Where.matches` and plain arithmetic give."""
    matches = [each for each in points if where.matches(each)]
    query, terms = unit(random.randrange(2**32)), random.sample(range(80), random.choice([3, 30, 70]))
    scores = {each.id: float(each.vector @ query) for each in matches if each.vector is not None}
    masks = {each.id: sum(1 << i for i, term in enumerate(terms) if term in each.terms) for each in matches}

    found = wait(store.nearest(query, where, 10))
    assert list(found) == sorted(scores, key=scores.get, reverse=True)[:10], where
    assert all(abs(score - scores[id]) < 1e-5 for id, score in found.items())
    assert wait(store.containing(terms, where)) == {id: mask for id, mask in masks.items() if mask}, where
    assert wait(store.count(where)) == len(matches), where
    assert [each.id for each in scanned(store, where)] == sorted(each.id for each in matches), where
