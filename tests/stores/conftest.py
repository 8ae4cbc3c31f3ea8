import pytest

from flink_memory.loop import Lease, wait
from tests.support import stores
from tests.support.qdrant_standin import QdrantStandIn


@pytest.fixture
def closing():
    """`closing(store)` returns the store, and closes it after the test."""
    made = []
    with Lease():
        yield lambda store: made.append(store) or store
        for store in made:
            wait(store.close())


@pytest.fixture
def standin():
    with QdrantStandIn() as server:
        yield server


@pytest.fixture(params=stores.STORES)
def entry(request, tmp_path):
    """The job-file entry of a new store, of each kind in turn."""
    with stores.fresh(request.param, tmp_path) as entry:
        yield entry
